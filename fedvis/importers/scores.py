"""Turn each model's numbers into probabilities, deciding once for the whole run what they are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, Values, narrowed
from fedvis.importers.classes import Classes, spellings
from fedvis.importers.kinds import has_fractions
from fedvis.importers.options import Options
from fedvis.importers.stacks import sums_to_one
from fedvis.progress import steps
from fedvis.run.scores import BELOW_HALF
from fedvis.run.scoring import probabilities as from_logits

_ROUNDING = 1e-4


class Scale(StrEnum):
    PROBABILITIES = "probabilities"
    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    PERCENT = "percent"
    CLASSES = "classes"


_HALF = {Scale.PROBABILITIES: 0.5, Scale.PERCENT: 50}


@dataclass(frozen=True)
class Score:
    array: Array  # (rows,) or (rows, classes)
    epoch: int
    party: str
    scale: Scale = Scale.PROBABILITIES
    predicted: Array | None = None  # the class that each score is for, where it is a confidence

    @property
    def width(self) -> int | None:
        """How many classes it implies."""
        if len(self.array.shape) > 1:
            return self.array.shape[1]
        return None if self.scale is Scale.CLASSES else 2

    @property
    def series(self) -> tuple[str, frozenset[str]]:
        """The same for one party's scores of one kind in every epoch."""
        return self.party, w.SCORE.intersection(w.words(self.array.name))

    def says(self, vocabulary: frozenset[str]) -> bool:
        """Whether the last part of the path that speaks of scores has one of these words."""
        names = (said for name in self.array.path[::-1] if (said := w.SCORE.intersection(w.words(name))))
        return bool(next(names, frozenset()) & vocabulary)


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    outside: float  # the share of values
    whole: bool
    normalised: bool


def _range(array: Array) -> _Range | None:
    values = array.load()
    if array.is_text:
        return _Range(0, 0, 0, whole=True, normalised=False)
    low, high = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    if np.isnan(low):
        return None
    outside = 0.0
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        outside = np.count_nonzero((values < 0) | (values > 1)) / np.count_nonzero(values == values)
    normalised = values.ndim > 1 and not outside and sums_to_one(values, 1)
    return _Range(low, high, outside, not has_fractions(array.holding(values)), normalised)


def with_scales(scores: Sequence[Score], options: Options) -> list[Score]:
    """Scores that are all NaN are dropped: the party was absent."""
    if options.scores_are and options.scores_are not in list(Scale):
        raise FedvisError(f"--scores-are {options.scores_are}: choose from {', '.join(Scale)}.")
    ranges = {score: extent for score in steps(scores, "Checking scores") if (extent := _range(score.array))}
    # A saturated model gives only 0 and 1 for a while, and is still a probabilistic one.
    soft = {score.series for score, extent in ranges.items() if not extent.whole}
    scales: dict[Score, Scale] = {}
    for score, extent in ranges.items():
        if score.array.is_text or (
            score.series not in soft
            and (extent.normalised or len(score.array.shape) == 1)
            and not score.says(w.PROBABILITY | w.LOGIT)
        ):
            scales[score] = Scale.CLASSES
        elif options.scores_are:
            scales[score] = Scale(options.scores_are)
        elif score.says(w.LOGIT):
            scales[score] = Scale.LOGITS
        elif "log" in w.words(score.array.name) and extent.high <= 0:
            scales[score] = Scale.LOG_PROBABILITIES
    if options.scores_are and not soft:
        scales |= {score: Scale(options.scores_are) for score in ranges if not score.array.is_text}
    open_ones = {score: extent for score, extent in ranges.items() if score not in scales}
    scale = _common_scale(open_ones)
    _refuse_confidence(open_ones, {(score.epoch, score.party) for score in scales})
    return [replace(score, scale=scales.get(score, scale)) for score in ranges]


def _refuse_confidence(ranges: dict[Score, _Range], accompanied: set[tuple[int, str]]) -> None:
    """Scores that are never below one half look like the confidence in a class that is not given."""
    if not ranges or any(len(s.array.shape) > 1 or (s.epoch, s.party) in accompanied for s in ranges):
        return
    first = next(iter(ranges))
    wide = max(extent.high for extent in ranges.values()) > 0.9 and first.array.shape[0] >= 30
    if min(extent.low for extent in ranges.values()) >= 0.5 and (wide or first.says(w.CONFIDENCE)):
        raise FedvisError(
            f"{first.array} is never below 0.5, so it may be the confidence in the predicted class.\n"
            "Save that class beside it, or go on with --scores-are probabilities."
        )


def _common_scale(ranges: dict[Score, _Range]) -> Scale:
    wild = [score for score, extent in ranges.items() if extent.outside]
    if not wild:
        return Scale.PROBABILITIES
    extent = ranges[culprit := max(wild, key=lambda score: ranges[score].outside)]
    low, high = min(r.low for r in ranges.values()), max(r.high for r in ranges.values())
    tame = {score.party for score in ranges} - {score.party for score in wild}
    tame |= {score.party for score in ranges if ranges[score].normalised}
    if culprit.says(w.PROBABILITY) or extent.outside < 0.2 or low >= 0 or (low == -1 and high <= 1):
        problem = "which fits neither probabilities nor logits"
    elif tame:
        problem = f'but those of "{min(tame)}" look like probabilities'
    elif high <= 0 and all(len(score.array.shape) == 1 for score in ranges):
        problem = "so they may be logits or log-probabilities"
    else:
        return Scale.LOGITS
    raise FedvisError(
        f"{culprit.array} has scores from {extent.low:.6g} to {extent.high:.6g}, {problem}.\n"
        "Correct them (a missing score is an empty cell or NaN), "
        f"or say what all scores are with --scores-are {' | '.join(list(Scale)[1:4])}."
    )


def best_of_each(scores: Sequence[Score], many_classes: bool, account: Account) -> list[Score]:
    """One array for each epoch and party: probabilities before logits before predicted classes."""

    def rank(score: Score) -> tuple[bool, bool, bool, bool]:
        useless = (many_classes and score.width == 2) or score.says(w.CONFIDENCE)
        return useless, score.scale is Scale.CLASSES, len(score.array.shape) == 1, score.scale is Scale.LOGITS

    @cache
    def is_confidence(series: tuple[str, frozenset[str]]) -> bool:
        """Scores that are in no epoch below one half are for whichever class was predicted."""
        own = (score for score in scores if score.series == series and score.scale is not Scale.CLASSES)
        return all(np.nanmin(score.array.load()) >= _HALF.get(score.scale, np.inf) for score in own)

    slots = defaultdict(list)
    for score in scores:
        slots[score.epoch, score.party].append(score)
    chosen = []
    for best, *others in (sorted(slot, key=rank) for slot in slots.values()):
        for other in others:
            if rank(other) == rank(best) and not np.array_equal(best.array.load(), other.array.load()):
                raise FedvisError(
                    f'Both {best.array} and {other.array} would be the scores of "{best.party}" in epoch '
                    f"{best.epoch}.\nChoose with --score-columns, --pattern or --ignore."
                )
        hard = next((score for score in (best, *others) if score.scale is Scale.CLASSES), None)
        single = next((s for s in (best, *others) if s.width == 2 and len(s.array.shape) == 1), None)
        if single and not many_classes and best in (hard, single):
            best = _for_predicted(single, hard) if hard and is_confidence(single.series) else single
        for other in others:
            if other.array not in (best.array, best.predicted):
                account.leave_out(other.array, _reason(other, best))
        chosen.append(best)
    return _without_argmax_copies(chosen, account)


def _reason(other: Score, best: Score) -> str:
    if other.scale is Scale.CLASSES and _is_argmax(other, best):
        return f"repeats the argmax of {best.array.name}"
    return f"{best.array.name} is used in its place"


def _is_argmax(hard: Score, soft: Score) -> bool:
    if hard.array.is_text or soft.scale is Scale.CLASSES:
        return False
    values, edge = soft.array.load(), 0 if soft.scale is Scale.LOGITS else 0.5
    return np.array_equal(hard.array.load(), values.argmax(axis=1) if values.ndim > 1 else values >= edge)


def _for_predicted(confidence: Score, hard: Score) -> Score:
    one, other = confidence.array, hard.array
    aligned = one.shape == other.shape and (one.ids is other.ids or one.path[:-1] == other.path[:-1])
    return replace(confidence, predicted=other) if aligned and len(spellings([other])) <= 2 else hard


def _without_argmax_copies(scores: list[Score], account: Account) -> list[Score]:
    soft = defaultdict(list)
    for score in scores:
        if score.scale is not Scale.CLASSES:
            soft[score.epoch].append(score)

    def repeats(hard: Score, other: Score) -> bool:
        akin = hard.party.startswith(other.party) or set(w.words(hard.array.name)) <= w.AROUND_SCORE
        return akin and hard.array.party == other.array.party and _is_argmax(hard, other)

    kept = []
    for score in scores:
        others = soft[score.epoch] if score.scale is Scale.CLASSES else ()
        if original := next((other for other in others if repeats(score, other)), None):
            account.leave_out(score.array, f"repeats the argmax of {original.array.name}")
        else:
            kept.append(score)
    return kept


def probabilities(score: Score, classes: Classes, single_is: int = 1) -> NDArray[np.float32]:
    """(rows, classes) in the order of `classes`; with two classes, (rows,) for the class `single_is`."""
    array, values, count = score.array, score.array.load(), len(classes.names)
    if score.scale is Scale.CLASSES and values.ndim == 1:
        indices = classes.indices(array, values)
        hot = indices == single_is if count == 2 else indices[:, None] == np.arange(count)
        result = hot.astype(np.float32)
        result[np.isnan(indices)] = np.nan
        return result
    if score.width != count:
        raise FedvisError(f"{array} has the shape {array.shape}, but the run has {count} classes.")
    columns = classes.columns_of(array)
    if values.ndim > 1 and (columns or count == 2):
        order = np.argsort(columns) if columns else np.arange(count)
        values = values[:, order[::-1] if count == 2 and single_is == 0 else order]
    result = _on_scale(array, values, score.scale)
    if score.predicted:
        indices = classes.indices(score.predicted, score.predicted.load())
        against = np.minimum(1 - result.astype(np.float64), BELOW_HALF)
        return narrowed(np.where(indices == single_is, result, np.where(np.isnan(indices), np.nan, against)))
    if values.ndim == 1 and columns and columns[0] != single_is:
        return narrowed(1 - result.astype(np.float64))
    return narrowed(result[:, 1] if result.shape[1:] == (2,) else result)


def _on_scale(array: Array, values: Values, scale: Scale) -> Values:
    if scale is Scale.LOGITS:
        return from_logits(values)
    with np.errstate(over="ignore"):
        values = np.exp(values) if scale is Scale.LOG_PROBABILITIES else values
    values = values / 100 if scale is Scale.PERCENT else values
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise FedvisError(f"{array} is read as {scale}, but has the score {low if low < 0 else high:.6g}.")
    if values.ndim > 1 and not sums_to_one(values, 1):
        raise FedvisError(
            f"The {values.shape[1]} columns of {array} are read as classes, but do not add up to 1.\n"
            "Say what they are with --axes or --scores-are logits."
        )
    return values.clip(0, 1) if low < 0 or high > 1 else values
