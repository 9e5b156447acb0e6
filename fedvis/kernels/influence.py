"""Intervals and tests for any statistic, from each instance's influence on it (the delta method).

Influences add up within a group, so the group is the unit wherever there are groups. The difference of two
statistics has the difference of their influences, which gives one paired test for every metric.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.kernels.arrays import Counts, Floats, Groups, Reals
from fedvis.kernels.jit import In1, In2, In3, Out1, Out2, Out3, kernel
from fedvis.kernels.statistics import Estimate, Z, ratio, wilson


@dataclass(frozen=True, eq=False)
class Linearised:
    """A statistic of each of several models, with how every instance moves it."""

    value: Reals  # (models,)
    influence: Floats  # (models, instances), weighted; a row sums to 0
    leverage: Floats  # (models, instances): an instance's share of the weight that the value rests on
    n: Counts  # (models,): the instances with any leverage
    step: Reals | float = 0.0  # for a discrete statistic, how far one unit's change moves it

    def __getitem__(self, row: int) -> "Linearised":
        at, step = slice(row, row + 1), np.broadcast_to(self.step, self.value.shape)
        return Linearised(self.value[at], self.influence[at], self.leverage[at], self.n[at], step[at])


@kernel
def _group_sums(values: In2[np.float32], groups: In1[np.int32], sums: Out2[np.float64]) -> None:
    for row in range(len(values)):
        for i in range(len(groups)):
            sums[row, groups[i]] += values[row, i]


def by_unit(values: Floats, groups: Groups | None) -> Floats:
    """Sum (models, instances) values within each group."""
    if groups is None:
        return values
    sums = np.zeros((len(values), int(groups.max(initial=0)) + 1))
    _group_sums(values, groups, sums)
    with np.errstate(over="ignore"):
        return sums.astype(np.float32)


@kernel
def _power_sums(influence: In2[np.float32], leverage: In2[np.float32], sums: Out2[np.float64]) -> None:
    for row in range(len(influence)):
        shares = second = third = fourth = 0.0
        for i in range(influence.shape[1]):
            share = leverage[row, i]
            # A unit pulls the estimate towards itself, which shrinks its residual (the CR2 correction).
            moved = np.float64(influence[row, i] / np.sqrt(max(np.float32(1) - share, np.float32(1e-6))))
            shares += np.float64(share) * share
            second += moved * moved
            third += moved * moved * moved
            fourth += moved * moved * moved * moved
        sums[0, row], sums[1, row], sums[2, row], sums[3, row] = shares, second, third, fourth


@dataclass(frozen=True, eq=False)
class SamplingError:
    """The sampling distribution of a statistic, for each model. One unit alone gives NaN."""

    variance: Reals
    skewness: Reals  # of the statistic, not of the instances
    degrees: Reals  # of freedom: fewer where a few units carry most of the variance (Satterthwaite)
    units: Reals  # their effective number (Kish)

    @classmethod
    def of(cls, influence: Floats, leverage: Floats, groups: Groups | None) -> "SamplingError":
        sums = np.empty((4, len(influence)))
        _power_sums(by_unit(influence, groups), by_unit(leverage, groups), sums)
        shares, second, third, fourth = sums
        units = ratio(1, shares)
        with np.errstate(all="ignore"):
            degrees = np.fmin(units - 1, ratio(2, fourth / second**2 - shares))
            skewness = np.nan_to_num(third / second**1.5)
        testable = (units > 1.001) & np.isfinite(second)
        return cls(np.where(testable, second, np.nan), skewness, np.fmax(degrees, 1), units)

    @property
    def critical(self) -> Reals:
        """Student's t for a 95% interval."""
        from scipy.special import stdtrit

        return stdtrit(self.degrees, 0.975)

    def interval(self, value: Reals, n: Counts) -> Estimate:
        """Student's interval, stretched towards the long tail by a Cornish-Fisher term and never shrunk."""
        t, error = self.critical, np.sqrt(self.variance)
        stretch = _SKEW * self.skewness * (2 * t**2 + 1)
        below, above = t + np.maximum(-stretch, 0), t + np.maximum(stretch, 0)
        return Estimate(value, value - below * error, value + above * error, n)

    def p(self, value: Reals) -> Reals:
        """The two-sided p that the statistic is 0: the level at which `interval` would just reach it."""
        from scipy.special import stdtr

        with np.errstate(all="ignore"):
            distance = np.where(value == 0, 0 * self.variance, np.abs(value) / np.sqrt(self.variance))
            bend = _SKEW * np.maximum(-np.sign(value) * self.skewness, 0)
            rest = np.maximum(distance - bend, 0)
            t = np.where(bend > 0, 2 * rest / (1 + np.sqrt(1 + 8 * bend * rest)), distance)
        return 2 * stdtr(self.degrees, -t)

    def share_interval(self, share: Reals, n: Counts) -> Estimate:
        """Wilson's interval at the effective sample size (Korn and Graubard 1998), for a value in 0 to 1."""
        implied = np.minimum(ratio(share * (1 - share), self.variance), 1e15)  # Rounding may leave a trace.
        size = np.fmax(implied * (Z / self.critical) ** 2, np.fmin(implied, self.units))
        return replace(wilson(share * size, np.nan_to_num(size)), value=share, n=n)


# The expansion has 1/6. But the samples that miss the truth lack the tail, and so understate the skew.
_SKEW = 1 / 4


@kernel
def _centre(
    terms: In1[np.float64], weights: In1[np.float64], influence: Out1[np.float32], leverage: Out1[np.float32]
) -> tuple[float, float]:
    total = mass = count = 0.0
    for i in range(len(weights)):
        counts = (terms[i] == terms[i]) & (weights[i] > 0)
        total += weights[i] * terms[i] if counts else 0.0
        mass += weights[i] if counts else 0.0
        count += 1.0 if counts else 0.0
    mean, scale = total / mass, 1 / mass
    for i in range(len(weights)):
        counts = (terms[i] == terms[i]) & (weights[i] > 0)
        leverage[i] = weights[i] * scale if counts else 0.0
        influence[i] = weights[i] * scale * (terms[i] - mean) if counts else 0.0
    return mean, count


def weighted_mean(terms: NDArray, weights: Reals) -> Linearised:
    """The mean of each row of (models, instances) terms. NaN is left out."""
    influence, leverage = np.empty((2, *terms.shape), np.float32)
    value, n = np.empty((2, len(terms)))
    for row, own in enumerate(terms):
        value[row], n[row] = _centre(own, weights, influence[row], leverage[row])
    return Linearised(value, influence, leverage, n.astype(np.int64))


def mean_difference(
    terms: ArrayLike, weights: Reals | None = None, groups: Groups | None = None
) -> tuple[Estimate, float]:
    """The mean of one term for each instance, and the two-sided p that it is 0. NaN is left out."""
    row = np.asarray(terms, float)[None]
    mean = weighted_mean(row, np.ones(row.size) if weights is None else weights)
    error = SamplingError.of(mean.influence, mean.leverage, groups)
    return error.interval(mean.value, mean.n)[0], float(error.p(mean.value)[0])


def paired_gap(first: Linearised, second: Linearised, groups: Groups | None) -> tuple[Estimate, float]:
    """The first statistic less the second, both of one model each on the same instances, and its p."""
    with np.errstate(invalid="ignore"):
        error = SamplingError.of(
            first.influence - second.influence, (first.leverage + second.leverage) / 2, groups
        )
    return _gap(first, second, error, np.maximum(first.n, second.n))


def unpaired_gap(
    first: Linearised, second: Linearised, whole: Linearised, groups: Groups | None
) -> tuple[Estimate, float]:
    """The same for two parts of `whole`. `groups` are those of the first part, and then of the second.

    A small part often lacks the tail and looks too sure, so the variance is at least that of a random part.
    """
    leverage = np.hstack([first.leverage, second.leverage])
    error = SamplingError.of(np.hstack([first.influence, -second.influence]), leverage, groups)
    pooled = SamplingError.of(whole.influence, whole.leverage, None)
    random_part = pooled.variance * pooled.units * np.square(leverage, dtype=float).sum()
    error = replace(error, variance=np.maximum(error.variance, random_part))
    return _gap(first, second, error, first.n + second.n)


def _gap(first: Linearised, second: Linearised, error: SamplingError, n: Counts) -> tuple[Estimate, float]:
    """One more unit that differs is assumed, so that no difference in a few instances is not a certain 0."""
    error = replace(error, variance=error.variance + np.maximum(first.step, second.step) ** 2)
    with np.errstate(invalid="ignore"):
        gap = first.value - second.value
    return error.interval(gap, n)[0], float(error.p(gap)[0])


def quantiles(values: Floats, weights: Reals, levels: ArrayLike) -> Reals:
    """Weighted quantiles without NaN. At a step of the distribution, it is the mean of both sides."""
    if weights.min(initial=np.inf) >= weights.max(initial=0):
        ordered = np.sort(values)
        ordered = ordered[: ordered.searchsorted(np.float32(np.nan))]
        cumulative = np.arange(1.0, len(ordered) + 1)
    else:
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        ordered, cumulative = values[order], weights[order].cumsum()
    if not len(ordered):
        return np.full(np.shape(levels), np.nan)
    marks = np.multiply(levels, cumulative[-1])
    sides = [cumulative.searchsorted(marks * factor).clip(max=len(ordered) - 1) for factor in _SIDES]
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(marks), np.nan, ordered[sides].mean(axis=0, dtype=float))


_SIDES = 1 - 1e-12, 1 + 1e-12


@kernel
def _outcome_weights(outcomes: In3[np.int8], weights: In1[np.float64], sums: Out3[np.float64]) -> None:
    for row in range(len(outcomes)):
        for i in range(len(weights)):
            for label in range(outcomes.shape[2]):
                sums[row, label, np.uint8(outcomes[row, i, label] + 1)] += weights[i]


def outcome_weights(outcomes: NDArray[np.int8], weights: Reals, size: int) -> Reals:
    """Sum the weights of (models, instances, labels) outcomes, as (models, labels, size). -1 is left out."""
    sums = np.zeros((len(outcomes), outcomes.shape[2], size + 1))
    _outcome_weights(outcomes, weights, sums)
    return sums[:, :, 1:]


def outcome_influence(
    outcomes: NDArray[np.int8], weights: Reals, gradient: Reals, matters: Reals
) -> tuple[Floats, Floats]:
    """Give each instance's influence, and its weight if any of its outcomes matters.

    `gradient` and `matters` are (models, labels, 1 + outcomes), with the outcome -1 first.
    """
    influence, mass = np.empty((2, len(outcomes), len(weights)), np.float32)
    _outcome_influence(outcomes, weights, gradient, matters, influence, mass)
    return influence, mass


@kernel
def _outcome_influence(
    outcomes: In3[np.int8],
    weights: In1[np.float64],
    gradient: In3[np.float64],
    matters: In3[np.float64],
    influence: Out2[np.float32],
    mass: Out2[np.float32],
) -> None:
    for row in range(len(outcomes)):
        for i in range(len(weights)):
            moved = counts = 0.0
            for label in range(outcomes.shape[2]):
                outcome = np.uint8(outcomes[row, i, label] + 1)
                moved += gradient[row, label, outcome]
                counts += matters[row, label, outcome]
            influence[row, i], mass[row, i] = moved * weights[i], weights[i] if counts else 0.0


def ranking_influence(
    scores: Floats, sides: NDArray[np.int8], weights: Reals, precision: bool
) -> tuple[float, Floats]:
    """Give the weighted AUC, or else the average precision, and each instance's influence on it.

    `sides` are 1 for a positive and 0 for a negative. -1 and NaN are left out.
    """
    rows = np.flatnonzero((sides >= 0) & (scores == scores))
    bits = (scores[rows] + np.float32(0)).view(np.int32).astype(np.int64)
    # One integer sort, with the position in the low half, is several times faster than an argsort.
    keys = np.sort(((bits ^ ((bits >> 31) & 0x7FFF_FFFF)) << 32) | rows)
    signed = np.where(sides == 1, weights, -weights)[keys & 0xFFFF_FFFF]
    influence = np.zeros(len(scores), np.float32)
    positives, negatives = np.maximum(signed, 0).sum(), np.maximum(-signed, 0).sum()
    if not positives or not (negatives or precision):
        return np.nan, influence
    return _rank(keys, signed, positives, negatives, precision, np.empty(len(keys)), influence), influence


@kernel
def _rank(
    keys: In1[np.int64],
    signed: In1[np.float64],
    positives: float,
    negatives: float,
    precision: bool,
    pulls: Out1[np.float64],
    influence: Out1[np.float32],
) -> float:
    """Walk up the sorted scores, a stretch of equals at a time. A negative's weight has a minus sign."""
    tp, fp = positives, negatives
    total = by_positive = by_negative = 0.0
    start = 0
    while start < len(keys):
        stop, gained, lost = start, 0.0, 0.0
        while stop < len(keys) and keys[stop] >> 32 == keys[start] >> 32:
            gained, lost, stop = gained + max(signed[stop], 0.0), lost + max(-signed[stop], 0.0), stop + 1
        if not precision:
            own = (negatives - fp + lost / 2) / negatives
            as_positive, as_negative = own, (tp - gained / 2) / positives
        else:
            own = tp / (tp + fp) if gained else 0.0
            by_positive += gained * fp / (tp + fp) ** 2 if gained else 0.0
            by_negative -= gained * tp / (tp + fp) ** 2 if gained else 0.0
            as_positive, as_negative = own + by_positive, by_negative
        for i in range(start, stop):
            pulls[i] = as_positive if signed[i] > 0 else as_negative
        total, tp, fp, start = total + gained * own, tp - gained, fp - lost, stop
    value = total / positives
    for i in range(len(keys)):
        if signed[i] > 0:
            moved = (pulls[i] - value) / positives
        else:
            moved = pulls[i] / positives if precision else (pulls[i] - value) / negatives
        influence[keys[i] & 0xFFFF_FFFF] = abs(signed[i]) * moved
    return value
