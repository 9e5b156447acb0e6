"""How many instances each pair of parties treats alike."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Bits
from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks

_WORDS = 1 << 10  # 8 KB a set: one party's words and the sides stay in the first cache


@kernel
def _ones(word: np.uint64) -> np.uint64:
    """The compiler knows this way of counting bits, and puts one instruction in its place."""
    pairs = np.uint64(0x5555555555555555)
    nibbles = np.uint64(0x3333333333333333)
    octets = np.uint64(0x0F0F0F0F0F0F0F0F)
    word = word - ((word >> np.uint64(1)) & pairs)
    word = (word & nibbles) + ((word >> np.uint64(2)) & nibbles)
    return (((word + (word >> np.uint64(4))) & octets) * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _intersections(
    first: Bits, second: Bits, sides: tuple[Bits, Bits], start: int, stop: int, mirrored: bool
) -> NDArray[np.int64]:
    counts = np.zeros((len(first), len(second), 2), np.int64)
    one, other = sides[0][start:stop], sides[1][start:stop]
    for row in range(len(first)):
        a = first[row, start:stop]
        for column in range(row if mirrored else 0, len(second)):
            b = second[column, start:stop]
            in_one = in_other = np.uint64(0)
            for word in range(len(a)):
                in_one += _ones(a[word] & b[word] & one[word])
                in_other += _ones(a[word] & b[word] & other[word])
            counts[row, column, 0], counts[row, column, 1] = in_one, in_other
            if mirrored:
                counts[column, row, 0], counts[column, row, 1] = in_one, in_other
    return counts


def intersections(first: Bits, second: Bits, sides: tuple[Bits, Bits]) -> NDArray[np.int64]:
    """(i, j, side): the size of every `first[i] & second[j] & sides[side]`."""
    words = _WORDS if len(first) > 12 else _WORDS * 32  # With few parties, a task costs more than it does.
    parts = chunks(
        lambda a, b: _intersections(first, second, sides, a, b, first is second), first.shape[1], words
    )
    return np.sum(parts, axis=0)


@kernel
def _equal(classes: NDArray[np.int16], start: int, stop: int) -> NDArray[np.int64]:
    counts = np.zeros((len(classes), len(classes)), np.int64)
    for row in range(len(classes)):
        a = classes[row, start:stop]
        for column in range(row, len(classes)):
            b = classes[column, start:stop]
            total = np.int16(0)
            for i in range(len(a)):
                total = np.int16(total + ((a[i] == b[i]) & (a[i] >= 0)))
            counts[row, column] = counts[column, row] = total
    return counts


def same_class(classes: NDArray[np.int16]) -> NDArray[np.int64]:
    """For (parties, instances) classes, how often each pair names the same one. -1 matches nothing."""
    return np.sum(chunks(lambda a, b: _equal(classes, a, b), classes.shape[1], 1 << 14), axis=0)
