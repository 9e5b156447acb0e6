"""What a party's training did to the scores of the model that it started from.

Holding more of a class raises that class's score everywhere. In log-odds this is a constant: the *prior
shift*, or tilt. The *centred* change, without it, responds to wrong labels, and not to rare ones.

The functions take any leading axes, so that all updates from one start are measured together.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]
LogOdds = NDArray[np.float32]  # (..., classes, instances); NaN where there is no score

_FLOOR = 1e-7  # float32 holds no probability closer to 1
_HARD_FLOOR = 0.02
_MIN_INSTANCES = 5  # instances of a class, below which it is not judged
_EPSILON = 1e-9


def log_odds(scores: NDArray[np.float32], hard: bool = False, binary: bool = False) -> LogOdds:
    """Give the logarithms of the probabilities, less their mean over the classes.

    `binary` scores are (..., instances), and others (..., instances, classes).
    """
    by_class = np.stack([1 - scores, scores], -2) if binary else np.ascontiguousarray(scores.swapaxes(-1, -2))
    logs = np.log(np.maximum(by_class, _HARD_FLOOR if hard else _FLOOR))
    return logs - logs.mean(axis=-2, keepdims=True)


def centred(odds: LogOdds) -> LogOdds:
    """Subtract each class's mean over the instances. An instance without a score gets zeros."""
    means = odds.mean(axis=-1, keepdims=True)
    if not np.isnan(means).any():
        return odds - means
    known = ~np.isnan(odds)
    counts = known.sum(axis=-1, keepdims=True, dtype=np.float32).clip(1)
    return np.where(known, odds - odds.sum(axis=-1, where=known, keepdims=True) / counts, 0)


def dot(x: NDArray, y: NDArray) -> Values:
    return np.einsum("...ij,...ij", x, y)  # BLAS would start threads, which cost more than this does.


def norm(values: NDArray) -> Values:
    """Give the length of each (classes, instances) matrix."""
    return np.sqrt(dot(values, values))


def cosine(a: NDArray, b: NDArray) -> Values:
    """Give the cosine similarity of (classes, instances) matrices, where both are finite."""
    with np.errstate(all="ignore"):
        if not np.isfinite(product := dot(a, b)).all():
            both = np.isfinite(a + b)
            a, b = np.where(both, a, 0), np.where(both, b, 0)
            product = dot(a, b)
        return product / norm(a) / norm(b)


class ClassShifts(NamedTuple):
    """The features of a score shift for each true class, whose *rival* gains most on its instances."""

    instances: Values
    before: Values  # the mean probability of the class on its own instances
    after: Values
    prevalence_before: Values  # and on all instances, as a multiple of an even share
    prevalence_after: Values
    rival_gain: Values  # the probability that the rival gains
    loss_drop: Values  # how much the loss falls
    relative_loss_drop: Values
    slope_before: Values  # how steeply the loss falls along the change, where it begins
    slope_after: Values  # and where it ends: below zero, it overshoots
    prior_shift: Values  # as a share of the whole change
    own_rise: Values  # the rise of the class's log-odds on its own instances, beyond the prior shift
    max_other_rise: Values  # their highest such rise on another class's instances
    min_other_rise: Values  # and their lowest
    rival_excess_rise: Values  # how much more the rival's rise on this class's instances than on its own
    rival_prior_shift: Values
    rival_own_rise: Values
    separation: Values  # how far the class stands from all others at the start, in deviations
    separation_gain: Values
    rival_separation: Values  # and from its rival
    rival_separation_gain: Values
    correlation: Values  # the correlation of the change with the start, on the class's own instances
    other_correlation: Values
    skew: Values  # how far a few instances of other classes move toward it, apart from the rest of their own


@dataclass(frozen=True, eq=False)
class ScoreShift:
    """How a party's scores differ from those of the model that it started from."""

    size: Values  # the root mean square of the change in log-odds
    centred_size: Values  # the same without the prior shift
    margin_gain: Values  # how much further apart the classes' log-odds lie, for each unit of `size`
    margin_ratio: Values  # their distance as a share of the start's
    classes: NDArray[np.int64]  # those with enough instances, in the order of the arrays below
    rivals: NDArray[np.int64]
    by_class: ClassShifts
    confusions: tuple[Values, Values]  # the mean scores, (scored class, true class), before and after


class _ClassGroups:
    """Statistics by true class, over instances that are sorted by class."""

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        self.sizes, self.starts = sizes, sizes.cumsum() - sizes

    def means(self, values: Values) -> Values:
        """Reduce (..., instances) to (..., true classes)."""
        return np.add.reduceat(values, self.starts, axis=-1) / self.sizes

    def own(self, values: Values) -> Values:
        """Reduce (..., classes, instances) to the value of each instance's true class."""
        parts = zip(self.starts, self.starts + self.sizes, strict=True)
        return np.concatenate([values[..., row, start:stop] for row, (start, stop) in enumerate(parts)], -1)

    def moments(self, values: Values) -> tuple[Values, Values]:
        means = self.means(values)
        return means, np.maximum(self.means(values * values) - means * means, _EPSILON)


def _diagonal(square: Values) -> Values:
    return square.diagonal(0, -2, -1)


def _off_diagonal_mean(square: Values) -> Values:
    """Give each row's mean without its entry on the diagonal."""
    return (square.sum(axis=-1) - _diagonal(square)) / (square.shape[-1] - 1)


def _of_rivals(values: Values, rivals: NDArray[np.int64]) -> Values:
    """Give each class its rival's value, from (..., classes) values."""
    return np.take_along_axis(values, rivals, -1)


class _ScoreSummary:
    """Models' scores, summarised in tables of (..., scored class, true class)."""

    def __init__(self, odds: LogOdds, classes: NDArray[np.int64], groups: _ClassGroups) -> None:
        scores = np.exp(odds)
        scores /= scores.sum(axis=-2, keepdims=True)
        kept = slice(None) if len(classes) == odds.shape[-2] else classes
        self.odds, self.scores, self.groups = odds[..., kept, :], scores[..., kept, :], groups
        self.confusion = groups.means(self.scores)
        self.loss = -groups.means(np.log(groups.own(self.scores)))
        self.means, self.variances = groups.moments(self.odds)

    @cached_property
    def margins(self) -> Values:
        """How much higher a class's log-odds are on its own instances than on the others'."""
        return _diagonal(self.means) - _off_diagonal_mean(self.means)

    @property
    def separation(self) -> Values:
        return self.margins / np.sqrt(self.variances.mean(axis=-1) + 1e-4)

    def rival_separation(self, rivals: NDArray[np.int64]) -> Values:
        odds = np.broadcast_to(self.odds, (*rivals.shape, self.odds.shape[-1]))
        means, variances = self.groups.moments(odds - odds[*np.indices(rivals.shape)[:-1], rivals])
        mean, variance = (
            np.take_along_axis(table, rivals[..., None], -1)[..., 0] for table in (means, variances)
        )
        return (_diagonal(means) - mean) / np.sqrt((_diagonal(variances) + variance) / 2 + 1e-4)

    def slope(self, change: LogOdds) -> Values:
        return self.groups.means(self.groups.own(change) - (self.scores * change).sum(axis=-2))


def score_shift(start: LogOdds, own: LogOdds, labels: NDArray) -> ScoreShift | None:
    """Compare models' log-odds with their start's, given sorted `labels`.

    Only instances that all of them scored count. The result is None if those hold fewer than two classes.
    """
    shared = ~np.isnan(start[0] + own[..., 0, :]).reshape(-1, len(labels)).any(axis=0)
    sizes = np.bincount(labels[shared], minlength=len(start))
    if len(classes := np.flatnonzero(sizes >= _MIN_INSTANCES)) < 2:
        return None
    if not (shared := shared & (sizes >= _MIN_INSTANCES)[labels]).all():
        start, own = start.compress(shared, -1), own.compress(shared, -1)
    groups, others = _ClassGroups(sizes[classes]), ~np.eye(len(classes), dtype=bool)
    before, after = _ScoreSummary(start, classes, groups), _ScoreSummary(own, classes, groups)

    change = after.odds - before.odds
    moved, variances = groups.moments(change)
    size, prior_shift = np.sqrt(groups.means(change * change).mean(axis=(-2, -1))), moved.mean(axis=-1)
    beyond_prior = moved - prior_shift[..., None]
    centred_size = np.sqrt((variances + np.square(beyond_prior)).mean(axis=(-2, -1)))
    unit, rises = size[..., None] + _EPSILON, beyond_prior / centred_size[..., None, None]
    gains = np.where(others, after.confusion - before.confusion, -np.inf)
    rivals = gains.argmax(axis=-2)
    covariances = groups.means(change * before.odds) - moved * before.means
    correlation = (covariances / np.sqrt(variances * before.variances)).clip(-1, 1)
    residuals = change - np.repeat(moved.astype(np.float32), groups.sizes, axis=-1)
    residuals *= np.repeat(others, groups.sizes, axis=-1)  # Toward the truth is no harm.
    squares = residuals * residuals
    rival_separation, rival_own_rise = before.rival_separation(rivals), _of_rivals(_diagonal(rises), rivals)
    by_class = ClassShifts(
        instances=groups.sizes.astype(float),
        before=_diagonal(before.confusion),
        after=_diagonal(after.confusion),
        prevalence_before=before.confusion.sum(axis=-1),
        prevalence_after=after.confusion.sum(axis=-1),
        rival_gain=gains.max(axis=-2),
        loss_drop=before.loss - after.loss,
        relative_loss_drop=(before.loss - after.loss) / unit,
        slope_before=before.slope(change) / unit,
        slope_after=after.slope(change) / unit,
        prior_shift=prior_shift / unit,
        own_rise=_diagonal(rises),
        max_other_rise=rises.max(axis=-1, where=others, initial=-np.inf),
        min_other_rise=rises.min(axis=-1, where=others, initial=np.inf),
        rival_excess_rise=np.take_along_axis(rises, rivals[..., None, :], -2)[..., 0, :] - rival_own_rise,
        rival_prior_shift=_of_rivals(prior_shift, rivals) / unit,
        rival_own_rise=rival_own_rise,
        separation=before.separation,
        separation_gain=after.separation - before.separation,
        rival_separation=rival_separation,
        rival_separation_gain=after.rival_separation(rivals) - rival_separation,
        correlation=_diagonal(correlation),
        other_correlation=_off_diagonal_mean(correlation),
        skew=(squares * residuals).mean(axis=-1) / (squares.mean(axis=-1) ** 1.5 + _EPSILON**2),
    )
    widening = after.margins.mean(axis=-1) - (margin_before := before.margins.mean())
    margin_gain, margin_ratio = widening / unit[..., 0], 1 + widening / max(margin_before, 0.1)
    tables = by_class, (before.confusion, after.confusion)
    return ScoreShift(size, centred_size, margin_gain, margin_ratio, classes, classes[rivals], *tables)
