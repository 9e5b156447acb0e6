"""Which class each column of scores is for, where no name says so: convention, checked against the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Classes, Truth
from fedvis.importers.meaning.classes import named_classes
from fedvis.importers.meaning.scales import in_order, opposite
from fedvis.importers.score import Scale, Score
from fedvis.importers.values import Values, class_key
from fedvis.run.positive import positive_by_name
from fedvis.run.scores import probabilities
from fedvis.words import listed

_SAMPLE = 12  # arrays of scores, from the last epoch back


@dataclass(frozen=True)
class Order:
    classes: Classes  # in the order of the columns
    positive: int | None  # None with more than two classes
    single: int = 1  # the class that a single score is for

    @property
    def final_names(self) -> list[str]:
        """The run's classes, the positive one last."""
        return self.classes.names[::-1] if self.positive == 0 else self.classes.names

    def values(self, score: Score) -> Values:
        """Its logits or probabilities, for the run's classes."""
        positive = 1 if self.positive is None else self.positive
        values = in_order(score, self.classes, positive)
        is_for_the_other = _is_single(score, self.classes) and self.single != positive
        return opposite(score, values) if is_for_the_other else values


def settle_order(classes: Classes, scores: Sequence[Score], truth: Truth, job: Job) -> Order:
    """`truth` gives indices into `classes`."""
    unnamed = [s for s in scores if not (s.predicted or s.array).is_text and not classes.columns_of(s.array)]
    sample = sorted(unnamed, key=lambda score: score.epoch)[-_SAMPLE:]
    if len(classes.names) == 2:
        return _order_of_two(classes, sample, truth, job)
    if job.positive_class:
        raise FedvisError(f"--positive-class needs two classes, but there are {len(classes.names)}.")
    if not job.class_names and (classes.guessed or "0" not in classes.index):
        _check_order_of_many(classes, sample, truth)
    return Order(classes, None)


def _order_of_two(classes: Classes, sample: Sequence[Score], truth: Truth, job: Job) -> Order:
    stated = classes.index.get(class_key(job.positive_class or "") or "")
    if job.positive_class and stated is None:
        raise FedvisError(f"--positive-class {job.positive_class}: the classes are {listed(classes.names)}.")
    by_name = None if job.class_names else positive_by_name(classes.names)
    known = [index for index in (stated, by_name) if index is not None]  # to be positive, the surest first
    leaning = _leaning(classes, sample, truth)
    singles = all(_is_single(score, classes) for score in sample)
    if not classes.guessed or not sample or (stated is not None and singles):
        if leaning == 0 and stated is None:
            job.say("caution", f'high scores go with the label "{classes.names[0]}": see --positive-class')
        return Order(classes, known[0] if known else 1, 1 if stated is None else stated)

    # Which class is in the second column? scikit-learn sorts them; people put the positive one second.
    conventions = {1, *known}
    second = 1 if leaning is None and by_name == 1 and conventions == {1} else leaning
    if second is None or second not in conventions:
        hint = (
            "class that they are for with --positive-class"
            if singles
            else "classes in their order with --class-names"
        )
        a, b = classes.names
        raise FedvisError(
            f'The scores in {sample[-1].array} could be for "{a}" or for "{b}".\nName the {hint}.'
        )
    positive = known[0] if known else second
    if second != positive and singles:
        job.say("score", f'for "{classes.names[second]}", so taken from 1')
    if second == 1:
        return Order(classes, positive)
    return Order(named_classes(classes.names[::-1], guessed=True), 1 - positive)


def _is_single(score: Score, classes: Classes) -> bool:
    """Whether it is one probability for each instance, with nothing to say of which class."""
    return score.array.ndim == 1 and not (score.is_hard or score.predicted or classes.columns_of(score.array))


def _leaning(classes: Classes, scores: Sequence[Score], truth: Truth) -> int | None:
    """The class that high scores clearly go with."""
    correlations, rows = [], 0
    for score in scores:
        if (labels := truth(score.array)) is None:
            continue
        values = in_order(score, classes)
        values = probabilities(values) if score.scale is Scale.LOGITS else values
        step = max(1, len(values) // 20_000) | 1
        known = np.flatnonzero(~np.isnan(values + labels))[::step]
        values, labels = values[known], labels[known]
        if len(values) and values.std() and labels.std():
            correlations.append(np.corrcoef(values, labels)[0, 1])
            rows += len(values)
    mean = float(np.mean(correlations)) if correlations else 0
    return int(mean > 0) if abs(mean) > max(0.1, 2.2 / max(rows, 1) ** 0.5) else None


def _check_order_of_many(classes: Classes, scores: Sequence[Score], truth: Truth) -> None:
    """Refuse if another order of the columns would be right far more often, for most models."""
    count = len(classes.names)
    misfits = []
    for score in scores:
        if (labels := truth(score.array)) is None:
            continue
        values = in_order(score, classes)
        known = ~np.isnan(values[:, 0] + labels)
        predicted, actual = values[known].argmax(axis=1), labels[known].astype(np.intp)
        pairs, counts = np.unique(predicted * count + actual, return_counts=True)
        best = np.zeros(count)  # for each column, how often its commonest label comes
        np.maximum.at(best, pairs // count, counts)
        gain = best.sum() - np.count_nonzero(predicted == actual)
        misfits.append(gain > 0.1 * len(actual) and best.sum() > 0.6 * len(actual))
    if sum(misfits) > len(misfits) / 2:
        raise FedvisError(
            f"The scores in {scores[-1].array} do not fit the classes in the order {listed(classes.names)}.\n"
            "Name the classes in their order with --class-names."
        )
