"""k-means++ that fits on a weighted sample and assigns every instance exactly. Coordinates may be missing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels import counting as groups
from fedvis.kernels.arrays import Floats, Rows
from fedvis.kernels.counting import within
from fedvis.kernels.jit import In1, In2, Out1, Out2, kernel
from fedvis.kernels.threads import parallel_chunks, parallel_map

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
        """Gather some instances as (dimensions, rows)."""
        out, coordinates = np.empty((self.dimensions, len(rows)), np.float32), [*self.scores, *self.truth]
        parallel_map(lambda d: coordinates[d].take(rows, out=out[d], mode="wrap"), range(len(out)))
        return out


def _scratch(k: int) -> Floats:
    return np.full((k + 1, BLOCK), np.nan, np.float32)


@kernel
def _assign(
    scores: In2[np.float32],
    truth: In2[np.float32],
    centres: In2[np.float32],
    start: int,
    scratch: Out2[np.float32],
    members: Out1[np.int16],
    nearest: Out1[np.float32],
    apart: Out2[np.float32],
) -> None:
    """From instance `start` on, write each one's nearest centre and squared distance, or -1 and NaN.

    A distance is scaled up for the missing coordinates. `apart` has no rows, or gets those to every centre.
    """
    zero, one, nan = np.float32(0), np.float32(1), np.float32(np.nan)
    k, dimensions = len(centres), len(scores) + len(truth)
    for first in range(0, len(members), BLOCK):
        size = BLOCK if first + BLOCK < len(members) else len(members) - first
        for d in range(dimensions):  # `scratch[k]` counts the coordinates, and is NaN if none is a score.
            x = scores[d] if d < len(scores) else truth[d - len(scores)]
            initial, none = zero if len(scores) else nan, nan if d == len(scores) - 1 else zero
            for i in range(size):
                value = x[np.uint64(start + first + i)]
                have = (scratch[k, i] if d else initial) + (one if value == value else zero)
                scratch[k, i] = none if have == zero else have
        for d in range(0, dimensions, 3):  # Three at a time, as the sums' loads and stores are the cost.
            e, f = d + 1 if d + 1 < dimensions else d, d + 2 if d + 2 < dimensions else d
            x = scores[d] if d < len(scores) else truth[d - len(scores)]
            y = scores[e] if e < len(scores) else truth[e - len(scores)]
            z = scores[f] if f < len(scores) else truth[f - len(scores)]
            for c in range(k):
                u, v, w = centres[c, d], centres[c, e] if e > d else nan, centres[c, f] if f > d else nan
                for i in range(size):
                    at, total = np.uint64(start + first + i), scratch[c, i] if d else zero
                    for gap in x[at] - u, y[at] - v, z[at] - w:
                        total += gap * gap if gap == gap else zero
                    scratch[c, i] = total
        for c in range(k):
            for i in range(size):
                at, square = np.uint64(first + i), scratch[c, i] * (np.float32(dimensions) / scratch[k, i])
                least, which = nearest[at], members[at]
                closer = (square < least) | (c == 0)
                nearest[at] = square if closer else least
                members[at] = (np.int16(c) if square == square else np.int16(-1)) if closer else which
                scratch[c, i] = square
        for c in range(len(apart)):
            for i in range(size):
                apart[c, np.uint64(first + i)] = np.sqrt(scratch[c, i])


_NO_DISTANCES = np.empty((0, 0), np.float32)


def nearest_centres(points: Points, centres: Floats) -> tuple[NDArray[np.int16], Floats]:
    """Every instance's nearest centre, and its squared distance."""
    members, nearest = np.empty(points.size, np.int16), np.empty(points.size, np.float32)

    def fill(a: int, b: int) -> None:
        scratch = _scratch(len(centres))
        _assign(points.scores, points.truth, centres, a, scratch, members[a:b], nearest[a:b], _NO_DISTANCES)

    parallel_chunks(fill, points.size)
    return members, nearest


def distances_between(points: Points, centres: Floats, start: int, stop: int) -> Floats:
    """Give the (centres, stop - start) distances of a range of instances."""
    members, nearest = np.empty(stop - start, np.int16), np.empty(stop - start, np.float32)
    apart = np.empty((len(centres), stop - start), np.float32)
    _assign(points.scores, points.truth, centres, start, _scratch(len(centres)), members, nearest, apart)
    return apart


def distances(points: Points, centres: Floats) -> Floats:
    """Give the (centres, instances) Euclidean distances."""
    return np.concatenate(
        parallel_chunks(lambda a, b: distances_between(points, centres, a, b), points.size), axis=1
    )


Weights = NDArray[np.float64]
Order = Callable[[Floats], Rows]

EXACT = 65_536  # up to this many instances, all are fitted until no centre moves
_SAMPLE = 24_576
_CORESET = 2_048
_STARTS = 6  # of k-means++; the best on the whole sample is kept


@dataclass(frozen=True, eq=False)
class Fit:
    members: NDArray[np.int16]  # (instances,), -1 outside the scope or with no score
    squares: Floats  # (instances,), squared distance to the nearest centre
    centres: Floats  # (k, dimensions); where no member has a coordinate, the mean of all who have it
    held: NDArray[np.bool_]  # (k, dimensions), whether any member has the coordinate
    seeds: Rows  # (k,)
    sizes: NDArray[np.int64]  # (k,)


@dataclass(frozen=True, eq=False)
class _Sample:
    rows: Rows
    points: Floats  # (dimensions, rows)
    weights: Weights  # how many instances each stands for

    @cached_property
    def scales(self) -> Floats:
        """What makes up for the missing coordinates in each point's squared distances."""
        return np.float32(len(self.points)) / (self.points == self.points).sum(axis=0, dtype=np.float32)

    def means(self) -> Floats:
        middle = np.full(len(self.points), 0.5, np.float32)
        return _lloyd(self, middle[None], middle, 1, np.inf)[0][0]


def _unchanged(centres: Floats) -> Rows:
    return np.arange(len(centres))


def kmeans(
    points: Points,
    k: int,
    scope: NDArray[np.bool_] | None = None,
    seeds: Rows | None = None,
    order: Order = _unchanged,
) -> Fit:
    """Fit at most `k` clusters, fewer if there are fewer distinct points. `seeds` replace k-means++'s.

    `scope` must leave out instances with no score. `order` numbers the clusters by their centres.
    The result depends on the arguments alone.
    """
    sample = _stratified_sample(points, scope)
    if not len(sample.rows):
        nothing = np.empty((0, points.dimensions), np.float32)
        outside = np.full(points.size, -1, np.int16), np.full(points.size, np.nan, np.float32)
        return Fit(*outside, nothing, nothing > 0, sample.rows, sample.rows)
    for _ in range(3):
        fit, fitted = _fit_and_assign(points, sample, k, scope, seeds, order)
        missed = _outliers(fit, sample, fitted, k) if seeds is None else sample.rows[:0]
        if not len(missed):
            break
        taken = missed[:: math.ceil(len(missed) / _CORESET)]
        rows = np.concatenate([sample.rows, taken])
        weights = np.concatenate([sample.weights, np.full(len(taken), len(missed) / len(taken))])
        sample = _Sample(rows, points.take(rows), weights)
    return fit


def inertias(points: Points, most: int, scope: NDArray[np.bool_] | None) -> Weights:
    """The inertia of the sample for each k from 1 to `most`."""
    sample = _stratified_sample(points, scope)
    if not len(sample.rows):
        return np.zeros(most)
    means = sample.means()
    return np.array([_best_start(sample, means, k)[0] for k in range(1, most + 1)])


@cache
def _places() -> Weights:
    return np.arange(_SAMPLE) + np.random.default_rng(0).random(_SAMPLE)


def _stratified_sample(points: Points, scope: NDArray[np.bool_] | None) -> _Sample:
    """Draw a stratified sample: all in scope, or one instance from each of `_SAMPLE` equal ranges."""
    inside = None if scope is None else np.flatnonzero(scope)
    size = points.size if inside is None else len(inside)
    rows = np.arange(size) if size <= EXACT else (_places() * (size / _SAMPLE)).astype(np.int64)
    rows = rows if inside is None else inside[rows]
    return _Sample(rows, points.take(rows), np.full(len(rows), size / max(len(rows), 1)))


def _fit_and_assign(
    points: Points, sample: _Sample, k: int, scope: NDArray[np.bool_] | None, seeds: Rows | None, order: Order
) -> tuple[Fit, Floats]:
    means = sample.means()
    whole = sample.weights[0] == 1
    steps = 300 if whole or seeds is not None else 3  # The best start on a sample is nearly there.
    if seeds is None:
        _, centres, seeds = _best_start(sample, means, k)
    else:
        centres = _imputed(points.take(seeds), means)
    centres, mass, fitted = _lloyd(sample, centres, means, steps, 0.0)
    ranking = order(centres)
    centres, mass, seeds = centres[ranking], mass[ranking], seeds[ranking]
    members, squares = nearest_centres(points, centres)
    if scope is not None:
        members = within(members, scope)
    sizes = groups.sizes(members, len(centres))
    fit = Fit(members, squares, centres, mass > 0, seeds, sizes)
    filled = np.flatnonzero(sizes)
    return (fit if sizes.all() else _renumbered(fit, filled[order(centres[filled])])), fitted


def _renumbered(fit: Fit, order: Rows) -> Fit:
    """Cluster `order[i]` becomes cluster i."""
    numbers = np.full(len(fit.sizes) + 1, -1, np.int16)
    numbers[order] = np.arange(len(order))
    members = numbers[fit.members]
    return Fit(members, fit.squares, fit.centres[order], fit.held[order], fit.seeds[order], fit.sizes[order])


def _outliers(fit: Fit, sample: _Sample, fitted: Floats, k: int) -> Rows:
    """Find outliers that the sample missed, if they would fill a cluster or weigh on the inertia."""
    far = np.flatnonzero(fit.squares > fitted.max() * (1 + 1e-6))
    far = far[fit.members[far] >= 0]
    matter = len(fit.sizes) < k or fit.squares[far].sum() > 0.01 * (fitted * sample.weights).sum()
    return far if matter else far[:0]


def _best_start(sample: _Sample, means: Floats, k: int) -> tuple[float, Floats, Rows]:
    """The inertia, centres and seeds of the best of several starts on a coreset."""
    random = np.random.default_rng(1)
    coreset = _coreset(sample, means, k, random)

    def start(draws: Weights) -> tuple[float, Floats, Rows]:
        chosen, _, _ = _kmeans_plus_plus(coreset, means, draws)
        centres = _imputed(coreset.points[:, chosen], means)
        centres, _, _ = _lloyd(coreset, centres, means, 30, 1e-3)
        _, _, squares = _lloyd(sample, centres, means, 0, 0.0)
        return float((squares * sample.weights).sum()), centres, coreset.rows[chosen]

    trials = 2 + int(np.log(k))
    return min(parallel_map(start, list(random.random((_STARTS, k, trials)))), key=lambda result: result[0])


def _coreset(sample: _Sample, means: Floats, k: int, random: np.random.Generator) -> _Sample:
    """A few thousand points, drawn more often where a rough clustering finds them rare or far out."""
    if len(sample.rows) <= 2 * _CORESET:
        return sample
    _, members, squares = _kmeans_plus_plus(sample, means, random.random((k, 1)))
    mass, cost = np.bincount(members, sample.weights), sample.weights * squares
    chance = sample.weights / (mass[members] * len(mass)) + cost / max(cost.sum(), 1e-30)
    edges = np.cumsum(chance)
    step = edges[-1] / _CORESET
    picks = np.searchsorted(edges, (np.arange(_CORESET) + random.random(_CORESET)) * step)
    picks, times = np.unique(np.minimum(picks, len(edges) - 1), return_counts=True)
    weights = sample.weights[picks] * times * step / chance[picks]
    return _Sample(sample.rows[picks], sample.points.take(picks, axis=1), weights)


def _imputed(columns: Floats, means: Floats) -> Floats:
    """Turn instances into centres, by filling in their missing coordinates."""
    return np.ascontiguousarray(np.where(np.isnan(columns.T), means, columns.T))


def _kmeans_plus_plus(
    sample: _Sample, means: Floats, draws: Weights
) -> tuple[Rows, NDArray[np.int16], Floats]:
    """Greedy k-means++ from (k, trials) uniform draws: the seeds, and each point's seed and its distance."""
    size, seeds = len(sample.rows), np.empty(len(draws), np.int64)
    members, squares = np.zeros(size, np.int16), np.full((3, size), 2.0**126, np.float32)
    found = _choose_seeds(sample.points, sample.weights, sample.scales, means, draws, seeds, members, squares)
    return seeds[:found], members, squares[0]


@kernel
def _choose_seeds(
    points: In2[np.float32],
    weights: In1[np.float64],
    scales: In1[np.float32],
    means: In1[np.float32],
    draws: In2[np.float64],
    seeds: Out1[np.int64],
    members: Out1[np.int16],
    squares: Out2[np.float32],
) -> int:
    """`squares` has the distances to the nearest seed, and to the best and the current candidate."""
    zero, size, total, kept = np.float32(0), len(weights), 0.0, 1
    for i in range(size):
        total += weights[i] * squares[0, i]
    for c in range(len(draws)):
        if total <= 0:
            return c
        least = np.inf
        for attempt in range(draws.shape[1] if c else 1):
            left, pick, trial = draws[c, attempt] * total, 0, np.uint64(3 - kept)
            for i in range(size):
                if squares[0, i] > 0:
                    left, pick = left - weights[i] * squares[0, i], i
                    if left < 0:
                        break
            for d in range(len(points)):
                centre = points[d, pick] if points[d, pick] == points[d, pick] else means[d]
                for i in range(size):
                    gap = points[d, i] - centre
                    squares[trial, i] = (squares[trial, i] if d else zero) + (
                        gap * gap * scales[i] if gap == gap else zero
                    )
            cost = 0.0
            for i in range(size):
                cost += weights[i] * (
                    squares[trial, i] if squares[trial, i] < squares[0, i] else squares[0, i]
                )
            if cost < least:
                least, seeds[c], kept = cost, pick, 3 - kept
        for i in range(size):
            if squares[kept, i] < squares[0, i]:
                members[i], squares[0, i] = c, squares[kept, i]
        total = least
    return len(draws)


def _lloyd(
    sample: _Sample, centres: Floats, means: Floats, steps: int, tolerance: float
) -> tuple[Floats, Weights, Floats]:
    """Move centres to their members' means: the centres, their mass, and each point's squared distance."""
    centres, (sums, mass) = centres.copy(), np.ones((2, *centres.shape))
    members, squares = np.empty(len(sample.rows), np.int16), np.empty(len(sample.rows), np.float32)
    work = _scratch(len(centres)), members, _NO_DISTANCES, sums
    _iterate(sample.points, sample.weights, means, steps, tolerance, *work, centres, mass, squares)
    return centres, mass, squares


@kernel
def _iterate(
    points: In2[np.float32],
    weights: In1[np.float64],
    means: In1[np.float32],
    steps: int,
    tolerance: float,
    scratch: Out2[np.float32],
    members: Out1[np.int16],
    no_distances: Out2[np.float32],
    sums: Out2[np.float64],
    centres: Out2[np.float32],
    mass: Out2[np.float64],
    squares: Out1[np.float32],
) -> None:
    for step in range(steps + 1):
        _assign(points, points[:0], centres, 0, scratch, members, squares, no_distances)
        if step == steps:
            break
        for c in range(len(centres)):
            for d in range(len(points)):
                sums[c, d] = mass[c, d] = 0
        for i in range(points.shape[1]):
            own, weight = np.uint16(members[i]), weights[i]
            for d in range(len(points)):
                if points[d, i] == points[d, i]:
                    sums[own, d] += weight * points[d, i]
                    mass[own, d] += weight
        settled = True
        for c in range(len(centres)):
            for d in range(len(points)):
                mean = np.float32(sums[c, d] / mass[c, d]) if mass[c, d] > 0 else means[d]
                settled, centres[c, d] = settled & (abs(mean - centres[c, d]) <= tolerance), mean
        if settled:
            break
