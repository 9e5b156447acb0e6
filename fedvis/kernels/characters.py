"""Counting, finding and sorting in texts held as one UTF-8 buffer with offsets."""

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Mask, Rows
from fedvis.kernels.jit import In1, Out1, kernel
from fedvis.kernels.threads import parallel_chunks

Bytes = NDArray[np.uint8]

ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789-_."
SYMBOLS = (*ALPHABET, "other")
POSITIONS = 253

_CONTINUATION = len(SYMBOLS)  # a byte inside a character, which takes no position
_SYMBOL_OF = np.full(256, len(ALPHABET), np.uint8)
_SYMBOL_OF[list(ALPHABET.encode())] = range(len(ALPHABET))
_SYMBOL_OF[0x80:0xC0] = _CONTINUATION
_BATCH = 128  # texts
_LANES = 32  # A loop over a multiple of this many bytes runs in whole vectors.


@kernel
def _count(
    data: In1[np.uint8],
    offsets: In1[np.int64],
    rows: In1[np.int64],
    members: In1[np.int16],
    k: int,
    width: int,
    queue: Out1[np.uint32],
    counts: Out1[np.int32],
) -> None:
    """Count into flat (k + 1, width, symbols) cells.

    A loop over a text's bytes ends at a branch that no processor predicts. So ASCII texts are copied
    in whole vectors into a queue, each byte with its position's first cell, and are counted from there.
    """
    symbols = _CONTINUATION + 1
    for first in range(0, len(rows), _BATCH):
        queued = 0
        for index in range(first, min(first + _BATCH, len(rows))):
            row = np.uint64(rows[index])
            start, stop = offsets[row], offsets[row + np.uint64(1)]
            cell = (members[row] if members[row] >= 0 else k) * width * symbols
            length = min(stop - start, width)
            padded = (length + _LANES - 1) & -_LANES
            bits = np.uint8(0x80 if start + padded > len(data) else 0)
            for position in range(0 if bits else padded):
                byte = data[np.uint64(start + position)]
                queue[np.uint64(queued + position)] = (cell + position * symbols) << 8 | byte
                bits = np.uint8(bits | byte)
            if bits < 0x80:
                queued += length
                continue
            position = 0
            while start < stop and position < width:
                symbol = _SYMBOL_OF[data[np.uint64(start)]]
                counts[np.uint64(cell + position * symbols + symbol)] += 1
                start, position = start + 1, position + (symbol != _CONTINUATION)
        for index in range(queued):
            counts[np.uint64((queue[index] >> 8) + _SYMBOL_OF[np.uint8(queue[index])])] += 1


def character_counts(
    data: Bytes, offsets: Rows, chosen: Mask, members: NDArray[np.int16], k: int, width: int
) -> NDArray[np.int64]:
    """Count the chosen texts' symbols as (k + 1, width, symbols). Those outside every group come last."""

    def count(start: int, stop: int) -> NDArray[np.int32]:
        counts = np.zeros((k + 1, width, _CONTINUATION + 1), np.int32)
        queue = np.empty(_BATCH * width + _LANES, np.uint32)
        rows = np.flatnonzero(chosen[start:stop])
        _count(data, offsets[start:], rows, members[start:], k, width, queue, counts.reshape(-1))
        return counts

    parts = parallel_chunks(count, len(chosen))
    return np.array(parts, np.int64).sum(axis=0)[..., :_CONTINUATION]


@kernel
def _has_symbol(
    data: In1[np.uint8], offsets: In1[np.int64], position: int, symbol: int, out: Out1[np.bool_]
) -> None:
    for row in range(len(out)):
        out[row], left = False, position
        if offsets[row + 1] - offsets[row] > position:
            for at in range(offsets[row], offsets[row + 1]):
                if _SYMBOL_OF[data[at]] != _CONTINUATION:
                    if left == 0:
                        out[row] = _SYMBOL_OF[data[at]] == symbol
                        break
                    left -= 1


def has_symbol(data: Bytes, offsets: Rows, position: int, symbol: str) -> Mask:
    """Which texts have one of `SYMBOLS` at a position counted from 0."""
    out, code = np.empty(len(offsets) - 1, bool), SYMBOLS.index(symbol)
    parallel_chunks(lambda a, b: _has_symbol(data, offsets[a : b + 1], position, code, out[a:b]), len(out))
    return out


@kernel
def _contains(
    data: In1[np.uint8],
    offsets: In1[np.int64],
    lower: In1[np.uint8],
    upper: In1[np.uint8],
    out: Out1[np.bool_],
) -> None:
    for row in range(len(out)):
        out[row] = False
        for start in range(offsets[row], offsets[row + 1] - len(lower) + 1):
            as_lower = as_upper = True
            for j in range(len(lower)):
                if _SYMBOL_OF[lower[j]] != _CONTINUATION:  # Each character may take either case.
                    as_lower = as_upper = True
                byte = data[np.uint64(start + j)]
                as_lower, as_upper = as_lower & (byte == lower[j]), as_upper & (byte == upper[j])
                if not (as_lower | as_upper):
                    break
            if as_lower | as_upper:
                out[row] = True
                break


def contains(data: Bytes, offsets: Rows, needle: str) -> Mask:
    """Which texts hold `needle`, in any letter case."""

    def spelled(cased: list[str]) -> Bytes:
        letters = [
            (c.encode(errors="replace"), n.encode(errors="replace"))
            for c, n in zip(cased, needle, strict=True)
        ]
        return np.frombuffer(b"".join(c if len(c) == len(n) else n for c, n in letters), np.uint8)

    lower, upper = spelled([c.lower() for c in needle]), spelled([c.upper()[:1] for c in needle])
    out = np.empty(len(offsets) - 1, bool)
    parallel_chunks(lambda a, b: _contains(data, offsets[a : b + 1], lower, upper, out[a:b]), len(out))
    return out


@kernel
def _keys(
    data: In1[np.uint8],
    offsets: In1[np.int64],
    rows: In1[np.int64],
    ties: In1[np.int64],
    depth: int,
    width: int,
    keys: Out1[np.uint64],
) -> None:
    """Pack each row's tie group and `width` of its bytes from `depth` on into one sort key."""
    for i, row in enumerate(rows):
        key = np.uint64(ties[i])
        for at in range(offsets[row] + depth, offsets[row] + depth + width):
            key = (key << np.uint64(8)) | np.uint64(data[at] if at < offsets[row + 1] else 0)
        keys[i] = key


def alphabetical_ranks(data: Bytes, offsets: Rows) -> NDArray[np.int32]:
    """Rank the texts by code point, with an MSD radix sort. Equal texts share a rank."""
    ranks = np.zeros(len(offsets) - 1, np.int32)
    rows = places = np.arange(len(ranks))
    ties, depth = np.zeros(len(ranks), np.int64), 0
    while len(rows):
        width = (64 - int(ties[-1]).bit_length()) // 8
        keys = np.empty(len(rows), np.uint64)
        _keys(data, offsets, rows, ties, depth, width, keys)
        order = np.argsort(keys)
        rows, keys, depth = rows[order], keys[order], depth + width
        first = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        sizes = np.diff(first, append=len(rows))
        ranks[rows] = np.repeat(places[first], sizes)
        unsettled = (sizes > 1) & np.logical_or.reduceat(offsets[rows + 1] - offsets[rows] > depth, first)
        keep = np.repeat(unsettled, sizes)
        rows, places, ties = rows[keep], places[keep], np.repeat(np.arange(unsettled.sum()), sizes[unsettled])
    return ranks
