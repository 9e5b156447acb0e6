"""Kernels that count instances by rank, bin, slice, class and group. A label or group of -1 is left out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.jit import In1, In2, Out1, Out2, Out3, kernel
from fedvis.kernels.outcomes import pack
from fedvis.kernels.threads import CHUNK, parallel_chunks, parallel_map

Running = NDArray[np.int32]  # counts from the top score down
_NO_SCORE = np.uint32(0x7F80_0000 << 1)  # infinity's bits, shifted; those of every NaN lie above
# Which of a word's instances a single bit stands for: the 64 powers of two differ modulo 67.
_PLACE = np.zeros(67, np.int64)
_PLACE[pack(np.eye(64, dtype=bool))[:, 0] % 67] = np.arange(64)


@kernel
def _keys(bits: In1[np.uint32], sides: In1[np.int8], keys: Out1[np.uint32]) -> int:
    size = 0
    for i in range(len(bits)):
        key = np.uint32(bits[i] << 1) | np.uint32(sides[i] & 1)
        keys[np.uint64(size)] = key
        size += (sides[i] >= 0) & (key < _NO_SCORE)
    return size


@kernel
def _accumulate(keys: In1[np.uint32], bits: Out1[np.uint32], tp: Out1[np.int32], fp: Out1[np.int32]) -> int:
    point, positives, last = 0, 0, np.uint32(_NO_SCORE >> 1)
    bits[0], tp[0], fp[0] = last, 0, 0
    for seen in range(1, len(keys) + 1):
        key = keys[np.uint64(len(keys) - seen)]
        point += np.uint32(key >> 1) != last
        last = np.uint32(key >> 1)
        positives += int(key & 1)
        at = np.uint64(point)
        bits[at], tp[at], fp[at] = last, positives, seen - positives
    return point + 1


def ranked(
    scores: NDArray[np.float32], sides: NDArray[np.int8]
) -> tuple[NDArray[np.float32], Running, Running]:
    """Rank the scores: infinity, then each distinct one, with the positives and negatives at or above it.

    A score's bits sort as it does and have no use for their sign, so one integer sort carries the side along.
    """
    keys = np.empty(len(scores), np.uint32)
    keys = keys[: _keys(scores.view(np.uint32), sides, keys)]
    keys.sort()
    bits, tp, fp = np.empty((3, len(keys) + 1), np.int32)
    size = _accumulate(keys, bits.view(np.uint32), tp, fp)
    return bits[:size].view(np.float32), tp[:size], fp[:size]


@kernel
def step_sums(tp: In1[np.int32], fp: In1[np.int32]) -> tuple[float, ...]:
    """Sum along a ROC curve what the AUC, DeLong's variance and the average precision are made of."""
    pairs = by_negative = by_positive = precisions = 0.0
    tp_now, fp_now, negatives = tp[1:], fp[1:], float(fp[-1])
    for i in range(len(tp_now)):
        gained, lost = float(tp_now[i] - tp[i]), float(fp_now[i] - fp[i])
        above, below = tp[i] + gained / 2, negatives - fp[i] - lost / 2
        pairs += lost * above
        by_negative += lost * above * above
        by_positive += gained * below * below
        precisions += gained * tp_now[i] / max(float(tp_now[i]) + fp_now[i], 1.0)
    return float(tp[-1]), negatives, pairs, by_negative, by_positive, precisions


@kernel
def _calibration_sums(
    scores: In1[np.float32],
    sides: In1[np.int8],
    edges: In1[np.float32],
    weights: In1[np.float64],
    sums: Out3[np.float64],
) -> None:
    bins = len(edges) - 1
    for i in range(len(scores)):
        score = scores[i]
        if sides[i] >= 0 and score == score:
            place = np.int64(np.float64(score) * bins) if score < 1 else bins - 1
            copy, row = i & 3, np.uint64(place + (score >= edges[np.uint64(place + 1)]))
            weight = weights[i] if len(weights) else 1.0
            sums[copy, row, 0] += weight
            sums[copy, row, 1] += weight * sides[i]
            sums[copy, row, 2] += weight * score


def calibration_sums(
    scores: NDArray[np.float32],
    sides: NDArray[np.int8],
    edges: NDArray[np.float32],
    weights: NDArray | None = None,
) -> NDArray[np.float64]:
    """(bins, 3): the instances, the positives and the sum of scores. `edges` are even, from 0 to 1."""
    sums = np.zeros(
        (4, len(edges), 3)
    )  # Four copies, so that neighbours in a bin do not wait for each other.
    _calibration_sums(scores, sides, edges, np.empty(0) if weights is None else weights, sums)
    total = sums.sum(axis=0)
    total[-2] += total[-1]
    return total[:-1]


@kernel
def _tally(bits: In1[np.uint64], codes: In1[np.int16], counts: Out1[np.int64]) -> None:
    for index in range(len(bits)):
        word = bits[index]
        while word:
            rest = word & (word - np.uint64(1))
            counts[codes[64 * index + _PLACE[(word ^ rest) % np.uint64(67)]]] += 1
            word = rest


def tally(bits: NDArray[np.uint64], codes: NDArray[np.int16], size: int) -> NDArray[np.int64]:
    """For each code, how many of its instances have their bit set. Only the set bits cost time."""
    counts = np.zeros(size, np.int64)
    _tally(bits, codes, counts)
    return counts


@kernel
def _class_sums(said: In1[np.int16], truth: In1[np.int16], counts: Out2[np.int64]) -> None:
    for i in range(len(said)):
        if said[i] >= 0 and truth[i] >= 0:
            counts[0, said[i]] += said[i] == truth[i]
            counts[1, said[i]] += 1
            counts[2, truth[i]] += 1


def class_sums(said: NDArray[np.int16], truth: NDArray[np.int16], classes: int) -> NDArray[np.int64]:
    """(3, classes): how often each class is said rightly, is said, and is true. -1 leaves an instance out."""
    counts = np.zeros((3, classes), np.int64)
    _class_sums(said, truth, counts)
    return counts


Members = NDArray[np.int16]
_BLOCK = 2_048


def within(members: Members, mask: NDArray[np.bool_]) -> Members:
    """Give `members`, with -1 where `mask` is false."""
    return members | (mask.view(np.int8) - np.int8(1))


@kernel
def _sizes(members: In1[np.int16], counts: Out1[np.int64]) -> None:
    for start in range(0, len(members), _BLOCK):
        block = members[start : start + _BLOCK]
        for group in range(len(counts)):
            total = np.int16(0)
            for i in range(len(block)):
                total = np.int16(total + (block[i] == np.int16(group)))
            counts[group] += total


def sizes(members: Members, k: int) -> NDArray[np.int64]:
    counts = np.zeros(k, np.int64)
    _sizes(members, counts)
    return counts


@kernel
def _moments(
    values: In1[np.float32], members: In1[np.int16], origin: np.float32, totals: Out2[np.float64]
) -> None:
    zero, one = np.float32(0), np.float32(1)
    for start in range(0, len(members), _BLOCK):
        x, block = values[start : start + _BLOCK], members[start : start + _BLOCK]
        for group in range(totals.shape[1]):
            count = first = second = zero
            for i in range(len(block)):
                inside = (block[i] == np.int16(group)) & (x[i] == x[i])
                gap = x[i] - origin
                gap = gap if inside else zero
                count += one if inside else zero
                first += gap
                second += gap * gap
            totals[0, group] += count
            totals[1, group] += first
            totals[2, group] += second


def mean_and_deviation(
    values: NDArray[np.float32], members: Members, k: int, middle: float = 0.5
) -> tuple[NDArray, NDArray]:
    """Give each group's (k, axes) mean and standard deviation of (axes, instances) values, without NaN."""
    about = np.float32(middle)  # Sums of squares about it keep their digits.
    totals = np.zeros((len(values), 3, k))
    parallel_map(lambda axis: _moments(values[axis], members, about, totals[axis]), range(len(values)))
    with np.errstate(invalid="ignore"):
        first, second = totals[:, 1] / totals[:, 0], totals[:, 2] / totals[:, 0]
    return (first + about).T, np.sqrt(np.maximum(second - first**2, 0)).T


@kernel
def _histogram(bins: In1[np.uint8], members: In1[np.int16], counts: Out2[np.int64]) -> None:
    for i in range(len(members)):
        counts[members[i], bins[i]] += 1


def histograms(bins: Sequence[NDArray[np.uint8]], members: Members, k: int) -> NDArray[np.int64]:
    """Count (axes, instances) bins by group, as (axes, k + 1, 256). Those in no group come last."""
    counts = np.zeros((len(bins), k + 1, 256), np.int64)
    parallel_map(lambda axis: _histogram(bins[axis], members, counts[axis]), range(len(bins)))
    return counts


@kernel
def _row_sums(rows: In2[np.float32], members: In1[np.int16], sums: Out2[np.float64]) -> None:
    for i in range(len(members)):
        if members[i] >= 0:
            for j in range(rows.shape[1]):
                sums[members[i], j] += rows[i, j]


def row_sums(rows: NDArray, members: Members, k: int) -> NDArray[np.float64]:
    """Sum (instances, values) rows of any type by group, as (k, values)."""
    step = max(CHUNK // rows.shape[1], 1)  # So many rows stay in the cache as floats.

    def add(start: int, stop: int) -> NDArray[np.float64]:
        sums = np.zeros((k, rows.shape[1]))
        for first in range(start, stop, step):
            block = slice(first, min(first + step, stop))
            _row_sums(rows[block].astype(np.float32, copy=False), members[block], sums)
        return sums

    return np.sum(parallel_chunks(add, len(members)), axis=0)
