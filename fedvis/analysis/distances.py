"""Distances from instances to centres, when coordinates may be missing.

A distance uses the coordinates that the instance has, scaled up to the full count.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks

Floats = NDArray[np.float32]
BLOCK = 512  # instances at a time: their coordinates and distances stay in the first cache


@dataclass(frozen=True, eq=False)
class Points:
    """Instances as columns. The two parts stay apart so that an epoch's scores are never copied."""

    scores: Floats  # (score coordinates, instances); an instance with none of them is no point
    truth: Floats  # (truth coordinates, instances)

    @property
    def size(self) -> int:
        return self.scores.shape[1]

    @property
    def dimensions(self) -> int:
        return len(self.scores) + len(self.truth)

    def take(self, rows: NDArray[np.int64]) -> Floats:
        """(dimensions, rows)"""
        return np.concatenate([self.scores.take(rows, axis=1), self.truth.take(rows, axis=1)])


@kernel
def squares(scores: Floats, truth: Floats, centres: Floats, start: int, stop: int, out: Floats) -> None:
    """Fill `out[c]` with the squared distances of one block to centre c; NaN for an instance with no score.

    `out` has one more row than there are centres, for working.
    """
    zero, one, size = np.float32(0), np.float32(1), stop - start
    dimensions = len(scores) + len(truth)
    out[:] = zero
    have = out[len(centres)]
    for d in range(dimensions):
        x = scores[d, start:stop] if d < len(scores) else truth[d - len(scores), start:stop]
        for i in range(size):
            have[i] += one if x[i] == x[i] else zero
        if d == len(scores) - 1:
            for i in range(size):
                have[i] = have[i] if have[i] > zero else np.float32(np.nan)
        for c in range(len(centres)):
            centre = centres[c, d]
            for i in range(size):
                gap = x[i] - centre
                out[c, i] += gap * gap if gap == gap else zero
    for i in range(size):
        have[i] = np.float32(dimensions) / have[i]
    for c in range(len(centres)):
        for i in range(size):
            out[c, i] *= have[i]


@kernel
def assign(
    scores: Floats,
    truth: Floats,
    centres: Floats,
    start: int | np.int64,
    stop: int,
    members: NDArray[np.int16],
    nearest: Floats,
) -> None:
    """Write each instance's nearest centre and its squared distance; -1 and NaN where it has no score."""
    block = np.empty((len(centres) + 1, BLOCK), np.float32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        squares(scores, truth, centres, first, last, block)
        best, chosen = nearest[first:last], members[first:last]
        for i in range(len(best)):
            best[i] = block[0, i]
            chosen[i] = 0 if block[0, i] == block[0, i] else -1
        for c in range(1, len(centres)):
            for i in range(len(best)):
                now, before, was = block[c, i], best[i], chosen[i]
                chosen[i] = np.int16(c) if now < before else was
                best[i] = now if now < before else before


def nearest_centres(points: Points, centres: Floats) -> tuple[NDArray[np.int16], Floats]:
    """Every instance's nearest centre, and its squared distance."""
    members, nearest = np.empty(points.size, np.int16), np.empty(points.size, np.float32)
    chunks(lambda a, b: assign(points.scores, points.truth, centres, a, b, members, nearest), points.size)
    return members, nearest


@kernel
def _measure(scores: Floats, truth: Floats, centres: Floats, start: int, stop: int, out: Floats) -> None:
    block = np.empty((len(centres) + 1, BLOCK), np.float32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        squares(scores, truth, centres, first, last, block)
        for c in range(len(centres)):
            row = out[c, first - start : last - start]
            for i in range(len(row)):
                row[i] = np.sqrt(block[c, i])


def distances_between(points: Points, centres: Floats, start: int, stop: int) -> Floats:
    """(centres, stop - start) distances of a stretch of instances."""
    out = np.empty((len(centres), stop - start), np.float32)
    _measure(points.scores, points.truth, centres, start, stop, out)
    return out


def distances(points: Points, centres: Floats) -> Floats:
    """(centres, instances)"""
    return np.concatenate(chunks(lambda a, b: distances_between(points, centres, a, b), points.size), axis=1)
