"""Labels and scores in the terms of the run's classes."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import NamedArray, class_spellings
from fedvis.importers.loading.join import InstanceIndex
from fedvis.importers.loading.scores import ScoreArray, ScoreScale, to_probabilities
from fedvis.importers.names.selectors import split_names
from fedvis.importers.options import Options
from fedvis.importers.values import (
    MISSING_LABELS,
    MISSING_WORDS,
    Values,
    class_key,
    equal,
    is_integer,
    sums_to_one,
)
from fedvis.run.scores import BELOW_HALF
from fedvis.words import listed


def flat_labels(array: NamedArray) -> NamedArray:
    """Give one class for each instance, from a column, one-hot rows, or a copy for each epoch or party."""
    if array.ndim == 1:
        return array
    values = np.atleast_1d(array.load().squeeze())
    is_tall = values.ndim == 2 and not array.is_text and len(values) >= values.shape[1]
    if is_tall and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return array.with_values(values.argmax(axis=1))
    copies = np.moveaxis(values, int(np.argmax(values.shape)), -1).reshape(-1, max(values.shape))
    if all(equal(copy, copies[0]) for copy in copies):
        return array.with_values(copies[0])
    raise FedvisError(f"{array} has the shape {array.shape}, but labels are one class for each instance.")


def class_numbers(keys: Collection[str], count: int) -> list[str] | None:
    """List the number of each of `count` classes in order, if the labels' `keys` leave only one choice."""
    if not all(map(is_integer, set(keys) - MISSING_WORDS)):
        return None
    marked = {int(key) for key in keys if is_integer(key)}
    numbers = marked - {-1, -100}
    if -1 in marked and 0 not in marked and numbers <= {1} and count == 2:
        return ["-1", "1"]
    if len(marked) == count > 2 and marked == set(range(-1, count - 1)):
        return list(map(str, sorted(marked)))
    if numbers <= set(range(count)):
        return list(map(str, range(count)))
    return list(map(str, sorted(numbers))) if len(numbers) == count else None


class ClassEncoder:
    """Turns labels and scores into those of the run, whose positive class of two comes last."""

    def __init__(self, labels: Sequence[NamedArray], plan: Options) -> None:
        self._names = names = split_names(plan.class_names)  # in the order of the scores' columns
        self._key = partial(class_key, exact=labels[0].exact if labels else ())
        self._by_name = {self._key(name): index for index, name in enumerate(names)}
        if not 1 < len(names) == len(self._by_name):
            raise FedvisError(
                f"--class-names must name two classes or more, once each, not {plan.class_names}."
            )
        self._of_labels = dict(self._by_name)
        keys = class_spellings(labels).keys()
        if not keys - MISSING_LABELS <= self._by_name.keys():  # Numbers may stand for the names.
            self._of_labels = {
                key: i for i, key in enumerate(class_numbers(keys, len(names)) or self._by_name)
            }
        codes = {self._key(code): index for index, code in enumerate(split_names(plan.prediction_codes))}
        if codes and len(codes) != len(names):
            raise FedvisError(f"--prediction-codes needs one for each class: {listed(names)}.")
        self._of_predictions = self._by_name | self._of_labels | codes
        self._gaps = MISSING_LABELS if codes else MISSING_WORDS  # among predictions
        self.positive = (self._of_labels | self._by_name).get(self._key(plan.positive_class or names[-1]))
        if plan.positive_class and (self.positive is None or len(names) > 2):
            raise FedvisError(f"--positive-class takes one of two classes, and these are {listed(names)}.")
        self.names = names[::-1] if self.positive == 0 else names

    def labels(self, array: NamedArray) -> Values:
        """Give the run's class for each row, NaN where it is unknown."""
        return self._encode(array, self._of_labels, MISSING_LABELS)

    def predictions(self, array: NamedArray) -> Values:
        return self._encode(array, self._of_predictions, self._gaps)

    def column_classes(self, array: NamedArray) -> list[int] | None:
        """Give the class of each column, where the columns' names tell."""
        keys = list(map(self._key, array.classes or ()))
        positions = {str(index): index for index in range(len(self.names))} if len(keys) == 1 else {}
        indices = [(positions | self._of_labels | self._by_name).get(key, -1) for key in keys]
        return indices if keys and min(indices) >= 0 and len(set(indices)) == len(indices) else None

    def scores(self, score: ScoreArray, instances: InstanceIndex, labels: Values) -> Values:
        """Give logits as logits and all else as probabilities, for each instance, NaN where there is none.

        They are (instances, classes), or with two classes (instances,) for the positive one.
        """
        values = instances.spread(score.array, self._values(score))
        if score.scale is ScoreScale.CONFIDENCE:
            if not score.predicted or instances.rows_of(score.predicted) is None:
                raise FedvisError(
                    f"{score.array} is read as a confidence, but has no predicted class beside it."
                )
            of = instances.spread(score.predicted, self.predictions(score.predicted))
            values = np.where(of == 1, np.maximum(values, 0.5), np.minimum(1 - values, BELOW_HALF)) + 0 * of
        elif score.scale is ScoreScale.TRUE_CLASS:
            values = np.where(labels == 1, values, 1 - values) + 0 * labels
        return values

    def _encode(self, array: NamedArray, index: dict[str, int], gaps: Collection[str]) -> Values:
        if unknown := [
            n for key, n in class_spellings([array]).items() if key not in index and key not in gaps
        ]:
            raise FedvisError(
                f'{array} has the class "{unknown[0]}", but the classes are {listed(self._names)}.'
            )
        classes = np.full(len(array.factors.levels) + 1, np.nan, np.float32)
        classes[:-1][array.factors.used()] = [
            index.get(self._key(c), np.nan) for c in array.distinct.tolist()
        ]
        return (1 - classes if self.positive == 0 else classes).take(array.factors.codes)

    def _values(self, score: ScoreArray) -> Values:
        array, count = score.array, len(self.names)
        if score.is_hard and array.ndim == 1:
            classes = self.predictions(array)
            return classes if count == 2 else (classes[:, None] == np.arange(count)) + 0 * classes[:, None]
        if array.is_text or (array.shape[1] if array.ndim > 1 else 2) != count:
            raise FedvisError(f"{array} has the shape {array.shape}, but the run has {count} classes.")
        is_logits, columns = score.scale is ScoreScale.LOGITS, self.column_classes(array)
        values = array.load()
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        values = values if is_logits else to_probabilities(array, values, score.scale)
        if values.ndim > 1 and not is_logits and not sums_to_one(values, 1):
            raise FedvisError(
                f"The {values.shape[1]} columns of {array} are read as classes, but do not add up to 1.\n"
                "Say what they are with --axes or --scores-are logits."
            )
        if array.ndim == 1:
            if columns and columns[0] != self.positive:
                return -values if is_logits else 1 - values.astype(np.float64)
            return values
        values = values[:, np.argsort(columns)] if columns else values
        if count > 2:
            return values
        negative, positive = values.T[:: 1 if self.positive else -1]
        return positive.astype(np.float64) - negative if is_logits else positive
