"""Distances from instances to centres, when coordinates may be missing.

A distance uses the coordinates that the instance has, scaled up to the full count.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Floats
from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks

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
def _gap(value: np.float32, centre: np.float32) -> np.float32:
    return value - centre if value == value else np.float32(0)


@kernel
def squares(scores: Floats, truth: Floats, centres: Floats, start: int, stop: int, out: Floats) -> None:
    """Fill `out[c]` with the squared distances of one block to centre c, before they are scaled up.

    The factor that scales them goes in `out[-2]`; it is NaN for an instance with no score. The last row is
    for working.
    """
    zero, one, size = np.float32(0), np.float32(1), stop - start
    dimensions, have, absent = len(scores) + len(truth), out[-2], out[-1]
    for i in range(size):
        have[i], absent[i] = zero, np.nan
    for d in range(len(scores)):
        x = scores[d, start:stop]
        for i in range(size):
            have[i] += one if x[i] == x[i] else zero
    for i in range(size):
        have[i] += zero if have[i] > zero else np.float32(np.nan)
    for d in range(len(truth)):
        x = truth[d, start:stop]
        for i in range(size):
            have[i] += one if x[i] == x[i] else zero
    for i in range(size):
        have[i] = np.float32(dimensions) / have[i]
    for d in range(0, dimensions, 3):  # Three at a time, as the sums' loads and stores are the cost.
        x = _coordinate(scores, truth, d, start, stop, absent)
        y = _coordinate(scores, truth, d + 1, start, stop, absent)
        z = _coordinate(scores, truth, d + 2, start, stop, absent)
        for c in range(len(centres)):
            last = dimensions - 1
            u, v, w = centres[c, d], centres[c, min(d + 1, last)], centres[c, min(d + 2, last)]
            for i in range(size):
                total = _gap(x[i], u) ** 2 + _gap(y[i], v) ** 2 + _gap(z[i], w) ** 2
                out[c, i] = out[c, i] + total if d else total


@kernel
def _coordinate(scores: Floats, truth: Floats, d: int, start: int, stop: int, absent: Floats) -> Floats:
    if d < len(scores):
        return scores[d, start:stop]
    return truth[d - len(scores), start:stop] if d < len(scores) + len(truth) else absent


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
    block = np.empty((len(centres) + 2, BLOCK), np.float32)
    ordered = block.view(np.int32)  # Floats from 0 up sort as their bits do, and integers need no branch.
    least, which = np.empty(BLOCK, np.int32), np.empty(BLOCK, np.int32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        squares(scores, truth, centres, first, last, block)
        for i in range(last - first):
            least[i], which[i] = ordered[0, i], 0
        for c in range(1, len(centres)):
            for i in range(last - first):
                which[i] = max(which[i], np.int32(c) & np.int32(np.int32(ordered[c, i] - least[i]) >> 31))
                least[i] = min(least[i], ordered[c, i])
        best, chosen, scale = nearest[first:last], members[first:last], block[-2]
        for i in range(len(best)):
            best[i] = np.int32(least[i]).view(np.float32) * scale[i]
            chosen[i] = which[i] if scale[i] == scale[i] else -1


def nearest_centres(points: Points, centres: Floats) -> tuple[NDArray[np.int16], Floats]:
    """Every instance's nearest centre, and its squared distance."""
    members, nearest = np.empty(points.size, np.int16), np.empty(points.size, np.float32)
    chunks(lambda a, b: assign(points.scores, points.truth, centres, a, b, members, nearest), points.size)
    return members, nearest


@kernel
def _measure(scores: Floats, truth: Floats, centres: Floats, start: int, stop: int, out: Floats) -> None:
    block = np.empty((len(centres) + 2, BLOCK), np.float32)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        squares(scores, truth, centres, first, last, block)
        for c in range(len(centres)):
            row = out[c, first - start : last - start]
            for i in range(len(row)):
                row[i] = np.sqrt(block[c, i] * block[-2, i])


def distances_between(points: Points, centres: Floats, start: int, stop: int) -> Floats:
    """(centres, stop - start) distances of a stretch of instances."""
    out = np.empty((len(centres), stop - start), np.float32)
    _measure(points.scores, points.truth, centres, start, stop, out)
    return out


def distances(points: Points, centres: Floats) -> Floats:
    """(centres, instances)"""
    return np.concatenate(chunks(lambda a, b: distances_between(points, centres, a, b), points.size), axis=1)
