"""Exact t-SNE (van der Maaten and Hinton 2008), on scikit-learn's schedule.

For a few hundred points, going through all pairs is quicker than a tree, and than importing scikit-learn.
"""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.compiled import kernel

_STEPS = 250  # in each of the two phases
_PHASES = ((12, 0.5), (1, 0.8))  # how far the affinities are exaggerated, and the momentum
_RATE = 50


def tsne(points: NDArray, perplexity: float) -> NDArray[np.float32]:
    """Places (points, 2) at which neighbours stay neighbours."""
    wanted = affinities(points, perplexity)
    places = np.random.default_rng(0).normal(0, 1e-4, (2, len(points))).astype(np.float32)
    for exaggeration, momentum in _PHASES:
        step, gains = np.zeros_like(places), np.ones_like(places)
        for _ in range(_STEPS):
            slope = _slope(places[0], places[1], wanted, exaggeration)
            gains = np.maximum(np.where(step * slope < 0, gains + 0.2, gains * 0.8), 0.01)
            step = momentum * step - _RATE * gains * slope
            places += step
    return np.ascontiguousarray(places.T)


def affinities(points: NDArray, perplexity: float) -> NDArray[np.float32]:
    """(points, points), summing to 1. A point's Gaussian is as wide as gives it `perplexity` neighbours."""
    count = len(points)
    others = ~np.eye(count, dtype=bool)
    gaps = _squared_distances(np.ascontiguousarray(points, np.float64))[others].reshape(count, -1)
    gaps -= gaps.min(axis=1, keepdims=True)
    gaps = (gaps / (gaps.max() or 1)).astype(np.float32)
    sharpness = np.full((count, 1), 2.0**40, np.float32)
    for leap in 32 / 2 ** np.arange(18):  # a bisection of its logarithm
        scaled = np.minimum(sharpness * gaps, 60)  # Smaller weights would be denormal, which is slow.
        weights = np.exp(-scaled)
        totals = weights.sum(axis=1)
        entropy = np.log(totals) + np.einsum("ij,ij->i", weights, scaled) / totals
        sharpness *= 2 ** np.where(entropy > np.log(perplexity), leap, -leap)[:, None]
    found = np.zeros((count, count), np.float32)
    found[others] = (weights / totals[:, None]).ravel()
    return np.maximum((found + found.T) / (2 * count), np.float32(1e-16))


@kernel
def _squared_distances(points: NDArray[np.float64]) -> NDArray[np.float64]:
    found = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for j in range(i):
            total = 0.0
            for axis in range(points.shape[1]):
                total += (points[i, axis] - points[j, axis]) ** 2
            found[i, j] = found[j, i] = total
    return found


@kernel
def _slope(
    x: NDArray[np.float32], y: NDArray[np.float32], wanted: NDArray[np.float32], exaggeration: int
) -> NDArray[np.float32]:
    """(2, points): the gradient of the map's divergence from the `wanted` affinities."""
    pull, push, total = np.empty((2, len(x))), np.empty((2, len(x))), 0.0
    for i in range(len(x)):
        pull_x = pull_y = push_x = push_y = nearness = np.float32(0)
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            near = np.float32(1) / (np.float32(1) + dx * dx + dy * dy)
            nearness += near
            pull_x += wanted[i, j] * near * dx
            pull_y += wanted[i, j] * near * dy
            push_x += near * near * dx
            push_y += near * near * dy
        pull[0, i], pull[1, i], push[0, i], push[1, i] = pull_x, pull_y, push_x, push_y
        total += float(nearness) - 1  # less the point itself
    return (4 * (exaggeration * pull - push / total)).astype(np.float32)
