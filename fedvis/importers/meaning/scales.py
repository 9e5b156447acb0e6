"""Decide once for the whole run what the scores are, and bring them into one form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Classes
from fedvis.importers.names import words as w
from fedvis.importers.score import Scale, Score, Slot
from fedvis.importers.values import Values, has_fractions, sums_to_one
from fedvis.progress import steps
from fedvis.run.scores import BELOW_HALF

_ROUNDING = 1e-4


@dataclass(frozen=True)
class _Range:
    low: float = 0
    high: float = 0
    outside: float = 0  # the share of values that are no probabilities
    whole: bool = True
    normalised: bool = False  # over its classes


def with_scales(scores: Sequence[Score], job: Job) -> list[Score]:
    """Scores that are all NaN are dropped: the party was absent."""
    if job.scores_are and job.scores_are not in list(Scale):
        raise FedvisError(f"--scores-are {job.scores_are}: choose from {', '.join(Scale)}.")
    stated = Scale(job.scores_are) if job.scores_are else None
    ranges = {score: extent for score in steps(scores, "Checking scores") if (extent := _range(score.array))}
    # A saturated model gives only 0 and 1 for a while, and is still a probabilistic one.
    soft = {score.series for score, extent in ranges.items() if not extent.whole}

    def own_scale(score: Score, extent: _Range) -> Scale | None:
        if score.array.is_text:
            return Scale.CLASSES
        if stated and not soft:
            return stated
        may_be_hard = score.series not in soft and (extent.normalised or score.array.ndim == 1)
        if may_be_hard and not score.says(w.PROBABILITY | w.LOGIT):
            return Scale.CLASSES
        if stated or score.says(w.LOGIT):
            return stated or Scale.LOGITS
        return Scale.LOG_PROBABILITIES if "log" in w.words(score.array.name) and extent.high <= 0 else None

    scales = {score: own_scale(score, extent) for score, extent in ranges.items()}
    undecided = {score: extent for score, extent in ranges.items() if not scales[score]}
    common = _common_scale(undecided)
    _refuse_confidence(undecided, {score.slot for score in scales if scales[score]})
    return [replace(score, scale=scale or common) for score, scale in scales.items()]


def in_order(score: Score, classes: Classes, single_is: int = 1) -> Values:
    """Logits as logits and all else as probabilities, as exact as the source has them.

    They are (rows, classes) in the order of `classes`; with two classes, (rows,) for the class `single_is`.
    """
    array, count = score.array, len(classes.names)
    if score.is_hard and array.ndim == 1:
        indices = classes.indices(array)
        is_predicted = indices == single_is if count == 2 else indices[:, None] == np.arange(count)
        result = is_predicted.astype(np.float32)
        result[np.isnan(indices)] = np.nan
        return result
    if score.width != count:
        raise FedvisError(f"{array} has the shape {array.shape}, but the run has {count} classes.")
    values, columns = array.load(), classes.columns_of(array)
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    if score.scale is not Scale.LOGITS:
        values = _as_probabilities(array, values, score.scale)
    if score.predicted:
        indices = classes.indices(score.predicted)
        against = np.minimum(opposite(score, values), BELOW_HALF)
        return np.where(indices == single_is, values, np.where(np.isnan(indices), np.nan, against))
    if array.ndim == 1:
        return opposite(score, values) if columns and columns[0] != single_is else values
    values = values[:, np.argsort(columns)] if columns else values
    if count > 2:
        return values
    if score.scale is Scale.LOGITS:
        return values[:, single_is].astype(np.float64) - values[:, 1 - single_is]
    return values[:, single_is]


def opposite(score: Score, values: Values) -> Values:
    """The other class's logits or probabilities."""
    return -values if score.scale is Scale.LOGITS else 1 - values.astype(np.float64)


def _extremes(values: Values) -> tuple[float, float]:
    """NaN only if all are."""
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))


def _range(array: Array) -> _Range | None:
    if array.is_text:
        return _Range()
    values = array.load()
    low, high = _extremes(values)
    if np.isnan(low):
        return None
    outside = 0.0
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        outside = np.count_nonzero((values < 0) | (values > 1)) / np.count_nonzero(values == values)
    normalised = values.ndim > 1 and not outside and sums_to_one(values, 1)
    return _Range(low, high, outside, not has_fractions(values), normalised)


def _common_scale(ranges: dict[Score, _Range]) -> Scale:
    wild = [score for score, extent in ranges.items() if extent.outside]
    if not wild:
        return Scale.PROBABILITIES
    culprit = max(wild, key=lambda score: ranges[score].outside)
    extent = ranges[culprit]
    low, high = min(each.low for each in ranges.values()), max(each.high for each in ranges.values())
    tame = {score.party for score in ranges} - {score.party for score in wild}
    tame |= {score.party for score in ranges if ranges[score].normalised}
    if culprit.says(w.PROBABILITY) or extent.outside < 0.2 or low >= 0 or (low == -1 and high <= 1):
        problem = "which fits neither probabilities nor logits"
    elif tame:
        problem = f'but those of "{min(tame)}" look like probabilities'
    elif high <= 0 and all(score.array.ndim == 1 for score in ranges):
        problem = "so they may be logits or log-probabilities"
    else:
        return Scale.LOGITS
    raise FedvisError(
        f"{culprit.array} has scores from {extent.low:.6g} to {extent.high:.6g}, {problem}.\n"
        "Correct them (a missing score is an empty cell or NaN), "
        "or say what all scores are with --scores-are logits | log-probabilities | percent."
    )


def _refuse_confidence(ranges: dict[Score, _Range], accompanied: set[Slot]) -> None:
    """Scores that are never below one half look like the confidence in a class that is not given."""
    if not ranges or any(score.array.ndim > 1 or score.slot in accompanied for score in ranges):
        return
    first = next(iter(ranges))
    wide = max(extent.high for extent in ranges.values()) > 0.9 and first.array.shape[0] >= 30
    if min(extent.low for extent in ranges.values()) >= 0.5 and (wide or first.says(w.CONFIDENCE)):
        raise FedvisError(
            f"{first.array} is never below 0.5, so it may be the confidence in the predicted class.\n"
            "Save that class beside it, or go on with --scores-are probabilities."
        )


def _as_probabilities(array: Array, values: Values, scale: Scale) -> Values:
    if scale is Scale.LOG_PROBABILITIES:
        values = np.exp(values, dtype=np.float64)
    elif scale is Scale.PERCENT:
        values = values / 100
    low, high = _extremes(values)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        stray = low if low < -_ROUNDING else high
        raise FedvisError(f"{array} is read as {scale}, but has the score {stray:.6g}.")
    if values.ndim > 1 and not sums_to_one(values, 1):
        raise FedvisError(
            f"The {values.shape[1]} columns of {array} are read as classes, but do not add up to 1.\n"
            "Say what they are with --axes or --scores-are logits."
        )
    return values.clip(0, 1) if low < 0 or high > 1 else values
