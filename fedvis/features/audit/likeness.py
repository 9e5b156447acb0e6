"""How nearly updates copy each other, or are a mix of others, from their inner products alone."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.features.audit.score_shifts import Values, dot, norm
from fedvis.features.weights.compute import cosines

_MAX_SPANNED = 300  # parties, past which inverting their cosines costs too much and tells too little
_RIDGE, _MIX_RIDGE, _REGRESSION_RIDGE = 1e-6, 0.05, 1e-3  # added to cosines before they are inverted


class Likeness(NamedTuple):
    """Each array has a value for each update."""

    nearest: NDArray[np.intp]
    distance: Values  # to the nearest, as a multiple of the median distance between two updates
    share: Values  # the same, as a multiple of its own length
    residual_cosine: Values  # the highest to another update, once the mean is taken from both
    novelty: Values  # the share of its squared length that lies outside the span of the others
    # The sum of the coefficients that mix it from the others, all at one length. Parties with different
    # classes point apart, yet each is a mix with a sum near 1. A negated update's is near -1.
    common: Values


def all_identical(changes: Sequence[NDArray] | NDArray) -> bool:
    """Whether all updates are one and the same, as under secure aggregation, and so identify no party."""
    moved = len(changes) > 1 and bool(changes[0].any())
    return moved and all(np.array_equal(change, changes[0]) for change in changes[1:])


def highest_cosine(gram: NDArray[np.float64]) -> Values:
    """Give each row's highest cosine to another row."""
    pairs = cosines(gram)
    np.fill_diagonal(pairs, np.nan)
    return np.fmax.reduce(pairs, axis=1)


def likeness_of(gram: NDArray[np.float64]) -> Likeness:
    """Measure three or more updates, given the finite matrix of their inner products."""
    squares, others = gram.diagonal(), ~np.eye(len(gram), dtype=bool)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0))
    to_others = np.where(others, distances, np.inf)
    nearest, least = to_others.argmin(axis=1), to_others.min(axis=1)
    novelty, common = np.full((2, len(gram)), np.nan)
    if len(gram) <= _MAX_SPANNED:
        pairs = np.nan_to_num(cosines(gram))
        exact, smooth = (np.linalg.inv(pairs + ridge * ~others) for ridge in (_RIDGE, _MIX_RIDGE))
        novelty = np.where(squares > 0, 1 / exact.diagonal(), np.nan)
        common = np.where(squares > 0, 1 - smooth.sum(axis=1) / smooth.diagonal(), np.nan)
    means = gram.mean(axis=1)
    residual_cosine = highest_cosine(gram - means - means[:, None] + means.mean())
    distance, share = least / np.median(distances[others]), least / np.sqrt(squares)
    return Likeness(nearest, distance, share, residual_cosine, novelty, common)


def peers_mean(changes: NDArray) -> NDArray:
    """Give each of two or more finite updates the mean of the others, none longer than the median one."""
    lengths = norm(changes)
    clipped = changes * np.fmin(np.median(lengths) / lengths, 1)[:, None, None]
    return (clipped.sum(axis=0) - clipped) / (len(changes) - 1)


def regress(changes: NDArray, *regressors: NDArray) -> list[Values]:
    """Fit each finite update by least squares. Give the share left over, and each regressor's coefficient.

    A regressor is one matrix, or one for each update. Where it is all zeros, its coefficient is NaN.

    A stale update and a negated one both oppose the peers'. But the first holds the global steps that it
    missed, with a coefficient of -1, and the second holds the peers' update so.
    """
    vectors, size = (*regressors, changes), len(regressors)
    gram = np.empty((len(changes), size + 1, size + 1))
    for i, j in combinations_with_replacement(range(size + 1), 2):
        gram[:, i, j] = gram[:, j, i] = dot(vectors[i], vectors[j])
    lengths = np.sqrt(gram.diagonal(0, 1, 2))
    pairs = np.nan_to_num(gram / lengths[:, None] / lengths[..., None], posinf=0, neginf=0)
    among_regressors, with_update = pairs[:, :-1, :-1] + _REGRESSION_RIDGE * np.eye(size), pairs[:, :-1, -1]
    fitted = np.linalg.solve(among_regressors, with_update[..., None])[..., 0]
    coefficients = fitted * lengths[:, -1:] / lengths[:, :-1]
    return [1 - (fitted * with_update).sum(axis=1), *coefficients.T]
