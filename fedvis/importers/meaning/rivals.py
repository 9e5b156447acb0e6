"""Where a party has several arrays in one epoch, keep the one that says most."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.score import Scale, Score, Series
from fedvis.importers.values import same

_HALF = {Scale.PROBABILITIES: 0.5, Scale.PERCENT: 50}


def best_of_each(scores: Sequence[Score], many_classes: bool, job: Job) -> list[Score]:
    """Probabilities come before logits, and logits before predicted classes."""
    slots, soft = defaultdict(list), defaultdict(list)
    for score in scores:
        slots[score.slot].append(score)
        if not score.is_hard:
            soft[score.series].append(score)

    def rank(score: Score) -> tuple[bool, ...]:
        useless = (many_classes and score.width == 2) or score.says(w.CONFIDENCE)
        return useless, score.is_hard, score.array.ndim == 1, score.scale is Scale.LOGITS

    @cache
    def is_confidence(series: Series) -> bool:
        """Scores that are in no epoch below one half are for whichever class was predicted."""
        return all(np.nanmin(score.array.load()) >= _HALF.get(score.scale, np.inf) for score in soft[series])

    chosen = []
    for rivals in slots.values():
        rivals.sort(key=rank)
        best = rivals[0]
        for other in rivals[1:]:
            if rank(other) == rank(best) and not same(best.array.load(), other.array.load()):
                raise FedvisError(
                    f'Both {best.array} and {other.array} would be the scores of "{best.party}" in epoch '
                    f"{best.epoch}.\nChoose with --score-columns, --pattern or --ignore."
                )
        hard = next((score for score in rivals if score.is_hard), None)
        single = next((score for score in rivals if score.array.ndim == 1 and not score.is_hard), None)
        if single and not many_classes and best in (hard, single):
            best = _for_predicted(single, hard) if hard and is_confidence(single.series) else single
        for other in rivals:
            if other.array not in (best.array, best.predicted):
                why = "repeats the argmax of {}" if _is_argmax(other, best) else "{} is used in its place"
                job.leave_out(other.array, why.format(best.array.name))
        if hard and not best.is_hard and not best.predicted:
            best = replace(best, stated=hard.array)
        chosen.append(best)
    return _without_argmax_copies(chosen, job)


def _for_predicted(confidence: Score, hard: Score) -> Score:
    """The two as one score, if they go together row by row. Else the predicted class alone."""
    one, other = confidence.array, hard.array
    aligned = one.shape == other.shape and (one.ids is other.ids or one.home == other.home)
    return replace(confidence, predicted=other) if aligned and len(other.spellings) <= 2 else hard


def _is_argmax(hard: Score, soft: Score) -> bool:
    if not hard.is_hard or hard.array.is_text or soft.is_hard:
        return False
    values, edge = soft.array.load(), 0 if soft.scale is Scale.LOGITS else 0.5
    return np.array_equal(hard.array.load(), values.argmax(axis=1) if values.ndim > 1 else values >= edge)


def _without_argmax_copies(scores: list[Score], job: Job) -> list[Score]:
    """`cnn_classes` or `predicted` beside `cnn` is no party of its own."""
    soft = defaultdict(list)
    for score in scores:
        if not score.is_hard:
            soft[score.epoch, score.array.party].append(score)

    def repeats(hard: Score, other: Score) -> bool:
        akin = hard.party.startswith(other.party) or w.said(hard.array.name) <= w.AROUND_SCORE
        return akin and _is_argmax(hard, other)

    kept = []
    for score in scores:
        others = soft[score.epoch, score.array.party] if score.is_hard else []
        if original := next((other for other in others if repeats(score, other)), None):
            job.leave_out(score.array, f"repeats the argmax of {original.array.name}")
        else:
            kept.append(score)
    return kept
