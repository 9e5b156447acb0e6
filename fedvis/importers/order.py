"""Which class each column of scores is for, where no name says so: convention, checked against the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Account, listed
from fedvis.importers.classes import Classes, class_key, reversed_classes
from fedvis.importers.labels import Truth
from fedvis.importers.options import Options
from fedvis.importers.scores import Scale, Score, probabilities
from fedvis.run.positive import positive_by_name

_SAMPLE = 12  # arrays of scores, from the last epoch back


@dataclass(frozen=True)
class Order:
    classes: Classes  # in the order of the columns
    positive: int | None  # None with more than two classes
    single: int = 1  # the class that a single score is for

    def probabilities(self, score: Score) -> np.ndarray:
        positive = 1 if self.positive is None else self.positive
        values = probabilities(score, self.classes, positive)
        return 1 - values if _is_single(score, self.classes) and self.single != positive else values

    @property
    def final(self) -> list[int]:
        """The run's classes, the positive one last."""
        return [1, 0] if self.positive == 0 else list(range(len(self.classes.names)))


def _is_single(score: Score, classes: Classes) -> bool:
    unnamed = classes.columns_of(score.array) is None and not score.predicted
    return unnamed and len(score.array.shape) == 1 and score.scale is not Scale.CLASSES


def settle_order(
    classes: Classes, scores: Sequence[Score], truth: Truth, options: Options, account: Account
) -> Order:
    """`truth` gives indices into `classes`."""
    unnamed = [
        s for s in scores if not (s.predicted or s.array).is_text and classes.columns_of(s.array) is None
    ]
    sample = sorted(unnamed, key=lambda score: score.epoch)[-_SAMPLE:]
    if len(classes.names) > 2:
        if options.positive_class:
            raise FedvisError(f"--positive-class needs two classes, but there are {len(classes.names)}.")
        if not options.class_names:
            _check_many(classes, sample, truth)
        return Order(classes, None)

    stated = classes.index.get(class_key(options.positive_class) or "") if options.positive_class else None
    if options.positive_class and stated is None:
        raise FedvisError(
            f"--positive-class {options.positive_class}: the classes are {listed(classes.names)}."
        )
    by_name = positive_by_name(classes.names) if not options.class_names else None
    leaning = _leaning(classes, sample, truth)
    singles = all(_is_single(score, classes) for score in sample)
    if not classes.guessed or not sample or (stated is not None and singles):
        positive = next(p for p in (stated, by_name, 1) if p is not None)
        if leaning == 0 and stated is None:
            account.say(
                "caution", f'high scores go with the label "{classes.names[0]}": see --positive-class'
            )
        return Order(classes, positive, 1 if stated is None else stated)

    # scikit-learn sorts the classes; people put the positive one second.
    conventions = {1, *(p for p in (stated, by_name) if p is not None)}
    second = 1 if leaning is None and by_name == 1 and len(conventions) == 1 else leaning
    if second not in conventions:
        a, b = classes.names
        raise FedvisError(
            f'The scores in {sample[-1].array} could be for "{a}" or for "{b}".\n'
            + ("Name the class that they are for with --positive-class." if singles else "")
            + ("" if singles else "Name the classes in their order with --class-names.")
        )
    positive = next(p for p in (stated, by_name, second) if p is not None)
    if second != positive and singles:
        account.say("score", f'for "{classes.names[second]}", so taken from 1')
    return Order(classes, positive) if second else Order(reversed_classes(classes), 1 - positive)


def _leaning(classes: Classes, scores: Sequence[Score], truth: Truth) -> int | None:
    """The class that high scores clearly go with."""
    correlations, rows = [], 0
    for score in scores:
        if (labels := truth(score.array)) is None:
            continue
        values = probabilities(score, classes)
        known = ~np.isnan(values + labels)
        step = max(1, len(values) // 20_000) | 1
        values, labels = values[known][::step], labels[known][::step]
        if len(values) and values.std() and labels.std():
            correlations.append(np.corrcoef(values, labels)[0, 1])
            rows += len(values)
    mean = float(np.mean(correlations)) if correlations else 0
    return int(mean > 0) if abs(mean) > max(0.1, 2.2 / max(rows, 1) ** 0.5) else None


def _check_many(classes: Classes, scores: Sequence[Score], truth: Truth) -> None:
    """Refuse if another order of the columns would be right far more often, for every model."""
    count = len(classes.names)
    gains = []
    for score in scores if classes.guessed or "0" not in classes.index else ():
        if (labels := truth(score.array)) is None:
            continue
        values = probabilities(score, classes)
        known = ~np.isnan(values[:, 0] + labels)
        predicted, actual = values[known].argmax(axis=1), labels[known].astype(np.intp)
        pairs, counts = np.unique(predicted * count + actual, return_counts=True)
        best = np.zeros(count)
        np.maximum.at(best, pairs // count, counts)
        gain = best.sum() - np.count_nonzero(predicted == actual)
        gains.append(gain > 0.1 * len(actual) and best.sum() > 0.6 * len(actual))
    if gains and sum(gains) > len(gains) / 2:
        raise FedvisError(
            f"The scores in {scores[-1].array} do not fit the classes in the order {listed(classes.names)}.\n"
            "Name the classes in their order with --class-names."
        )
