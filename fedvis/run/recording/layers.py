"""What a party gives for each instance, checked against the run's task: scores, predictions and values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.epochs import SCORES, Span
from fedvis.run.kinds import FEW_CLASSES, FEW_INSTANCES, VALUES_ADVICE, Kind, could_be_quantity
from fedvis.run.limits import check_limit
from fedvis.run.log_odds import log_odds_from_probabilities, of_logits
from fedvis.run.positive import QUANTITY_ADVICE
from fedvis.run.recording.truth import LabelEncoder, ambiguous_positive
from fedvis.run.recording.validation import (
    as_array,
    as_column,
    as_numbers,
    one_axis,
    table_columns,
)
from fedvis.run.scores import (
    label_probabilities,
    narrow,
    plainly_valid,
    probabilities,
    saturated,
    score_shape,
    settle,
    ties_classes,
)
from fedvis.run.storage.replay import RunState


@dataclass(frozen=True)
class Layer:
    values: NDArray[np.float32]
    rows: NDArray[np.int64] | None
    log_odds: NDArray[np.float32] | None = None
    classes: int | None = None  # how many the scores of a classifier are for
    hard: bool = False
    frame: list[NDArray[np.uint8]] | None = None  # In a compact run, this is stored in place of the values.

    @cached_property
    def span(self) -> Span | None:
        if self.rows is None:
            return None
        return Span(int(self.rows.min()), int(self.rows.max()) + 1) if len(self.rows) else Span(0, 0)

    @cached_property
    def is_listed(self) -> bool:
        """Whether its span does not tell its rows."""
        return self.rows is None or not self.span or not np.array_equal(self.rows, np.arange(*self.span))

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """The arrays in the order in which the log stores them."""
        stored = self.frame or (self.values, self.log_odds)
        return [array for array in (self.rows if self.is_listed else None, *stored) if array is not None]


@dataclass
class LayerValidator:
    """Checks scores against the run's instances. Without class names, the first scores fix the classes."""

    labels: NDArray[np.int16]
    encoder: LabelEncoder
    kind: Kind | None  # None is a classification that nobody has called one
    min_classes: int
    classes: int | None

    @property
    def size(self) -> int:
        return len(self.labels)

    @classmethod
    def of(cls, state: RunState, encoder: LabelEncoder) -> "LayerValidator":
        file = state.instances
        settled = next((epoch.classes for epoch in state.by_path().values() if epoch.classes), None)
        fewest = max(2, int(file.labels.max(initial=0)) + 1)
        return cls(
            file.labels, encoder, file.kind, fewest, len(file.classes or encoder.names or ()) or settled
        )

    @property
    def _is_assumed(self) -> bool:
        """Whether nothing but the labels being whole numbers says that they are classes."""
        return self.kind is None and not self.encoder.names

    def read(
        self,
        place: str,
        scores: Any = None,
        logits: Any = None,
        predictions: Any = None,
        values: Any = None,
        rows: Any = None,
        site_rows: Callable[[], NDArray[np.int64]] | None = None,
    ) -> dict[str, Layer]:
        """Validate these arguments of `Recorder.log`, and return each layer by name.

        If they are on one site's instances, `site_rows` gives the positions of those.
        """
        outputs = sum(output is not None for output in (scores, logits, predictions))
        if outputs > 1 or (rows is not None and not outputs and values is None):
            raise FedvisError(f"{place}: pass exactly one of scores=, logits= and predictions=.")
        if not outputs and values is None:
            return {}
        positions = site_rows() if site_rows else None
        if not self.size:
            raise FedvisError(
                f"{place} has {'scores' if outputs else 'values'}, but the run has no instances.\n"
                "Pass labels=, targets= or ids= to the Recorder, or to add_site."
            )
        if rows is not None:
            within = _as_rows(rows, self.size if positions is None else len(positions), f"{place}: rows=")
            positions = within if positions is None else positions[within]
        layers = {} if values is None else self._values(values, positions, place)
        if not outputs:
            return layers
        read = {
            Kind.REGRESSION: self._regression,
            Kind.MULTILABEL: self._multilabel,
            Kind.VALUES: self._refuse_scores,
        }.get(self.kind or Kind.CLASSIFICATION, self._classification)
        return {SCORES: read(scores, logits, predictions, positions, place), **layers}

    def _values(self, values: Any, rows: NDArray[np.int64] | None, place: str) -> dict[str, Layer]:
        if not (isinstance(values, Mapping) or hasattr(values, "columns")):
            raise FedvisError(f'{place}: values= must map names to arrays, as in values={{"dice": ...}}.')
        table = table_columns(values, f"{place}: values=")
        check_limit(f"{place}: values=", len(table), "columns")
        if any("\0" in name for name in table):
            raise FedvisError(f"{place}: the name of a value cannot hold a NUL character.")
        return {
            name: self._numbers(numbers, rows, f'{place}: "{name}"')
            for name, numbers in table.items()
            if numbers is not None
        }

    def _numbers(self, numbers: Any, rows: NDArray[np.int64] | None, place: str) -> Layer:
        array = one_axis(as_numbers(numbers, place), place)
        self._check_count(len(array), rows, place, "values")
        return Layer(_rounded(array), rows)

    def _refuse_scores(self, scores: Any, logits: Any, predictions: Any, rows: Any, place: str) -> Layer:
        raise FedvisError(
            f"{place} has scores or predictions, but the run has no truth to judge them by.\n"
            f"For a measure, {VALUES_ADVICE}. Otherwise give the Recorder labels= or targets=, "
            'or task="classification" for instances with no labels.'
        )

    def _regression(self, scores: Any, logits: Any, predictions: Any, rows: Any, place: str) -> Layer:
        if predictions is None:
            raise FedvisError(
                f"{place} has scores or logits, which are a classifier's, but the run is a regression.\n"
                "Pass the predicted quantities as predictions=."
            )
        return self._numbers(predictions, rows, f"{place}: predictions=")

    def _multilabel(self, scores: Any, logits: Any, predictions: Any, rows: Any, place: str) -> Layer:
        numbers = as_numbers(next(x for x in (scores, logits, predictions) if x is not None), place)
        if numbers.shape[1:] != (self.classes,):
            raise FedvisError(
                f"{place} has scores of shape {numbers.shape}, not (instances, {self.classes})."
            )
        self._check_count(len(numbers), rows, place)
        if predictions is not None and ((numbers != 0) & (numbers != 1) & (numbers == numbers)).any():
            raise FedvisError(f"{place}: predictions= must be zeros and ones. Pass probabilities as scores=.")
        values = _checked(numbers if logits is None else label_probabilities(numbers), place)
        return Layer(values, rows, hard=predictions is not None)

    def _classification(self, scores: Any, logits: Any, predictions: Any, rows: Any, place: str) -> Layer:
        log_odds = None
        if predictions is not None:
            values = self._one_hot(predictions, rows, place)
        else:
            numbers = self._shaped(as_numbers(logits if scores is None else scores, place), rows, place)
            if scores is not None:
                self._check_not_measure(numbers, place)
            values = _checked(probabilities(numbers) if scores is None else numbers, place)
            values = np.ascontiguousarray(values[:, 1]) if values.shape[1:] == (2,) else values
            if scores is None and self._may_tie(values, rows):
                log_odds = of_logits(numbers, values)
            elif scores is not None and numbers.itemsize > 4:
                exact = log_odds_from_probabilities(numbers, values)
                log_odds = exact if not np.isnan(exact).all() and self._may_tie(values, rows) else None
        classes = values.shape[1] if values.ndim == 2 else 2
        return Layer(values, rows, log_odds, classes, hard=predictions is not None)

    def _may_tie(self, scores: NDArray[np.float32], rows: NDArray[np.int64] | None) -> bool:
        """Whether float32 may tie different classes. Partial scores may tie with those of another call."""
        return ties_classes(scores, self.labels) if rows is None else bool(saturated(scores).any())

    def _check_count(
        self, count: int, rows: NDArray[np.int64] | None, place: str, what: str = "scores"
    ) -> None:
        if rows is not None and count != len(rows):
            raise FedvisError(
                f"{place} has {count:,} {what}, but rows= or on= names {len(rows):,} instances."
            )
        if rows is None and count != self.size:
            raise FedvisError(
                f"{place} has {count:,} {what}, but the run has {self.size:,} instances.\n"
                "If it scored only some of them, pass their positions as rows=."
            )

    def _shaped(self, values: NDArray[Any], rows: NDArray[np.int64] | None, place: str) -> NDArray[Any]:
        expected = self.size if rows is None else len(rows)
        if values.ndim not in (1, 2) or (len(values) != expected and values.shape[1:] == (expected,)):
            raise FedvisError(
                f"{place} has scores of shape {values.shape}, not ({expected},) or ({expected}, classes)."
            )
        self._check_count(len(values), rows, place)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        classes = values.shape[1] if values.ndim == 2 else 2
        check_limit(place, classes, "classes")
        if values.ndim == 1 and self.encoder.ambiguous:
            raise ambiguous_positive(f"{place} has one score for the classes", self.encoder.names or ())
        if classes != (self.classes or classes) or classes < self.min_classes:
            raise FedvisError(
                f"{place} has scores of shape {values.shape}, which is for {classes} classes, "
                f"but the run has {self.classes or self.min_classes}.\n"
                "Give one column for each class, or pass hard labels as predictions=. If the labels do not "
                "count from 0, give the Recorder their values, such as classes=[1, 2]. " + QUANTITY_ADVICE
            )
        return values

    def _one_hot(self, predictions: Any, rows: NDArray[np.int64] | None, place: str) -> NDArray[np.float32]:
        indices = self.encoder.indices(predictions, f"{place}: predictions=")
        self._check_count(len(indices), rows, place)
        self._check_not_quantity(indices, rows, place)
        self._check_numbering(predictions, indices, rows, f"{place}: predictions=")
        needed = int(indices.max(initial=0)) + 1
        classes = self.classes or max(self.min_classes, needed)
        if needed > classes:
            raise FedvisError(
                f"{place} predicts the class {needed - 1}, but the run has {classes} classes.\n"
                "Name all of them with classes= when you make the Recorder."
            )
        if classes == 2:
            values = indices.astype(np.float32)
        else:
            values = np.zeros(score_shape(len(indices), classes), np.float32)
            values[np.arange(len(indices)), indices] = 1
        values[indices < 0] = np.nan
        return values

    def _check_not_measure(self, scores: NDArray[Any], place: str) -> None:
        is_suspect = self._is_assumed and self.size >= FEW_INSTANCES and self.labels.min() == 1
        if is_suspect and scores.ndim == 1 and ((scores > 0) & (scores < 1)).any():
            raise FedvisError(
                f"{place} has one score for each instance, and every label is 1. "
                "These could be a classifier's probabilities or a measure such as Dice.\n"
                'For probabilities, give the Recorder task="classification". '
                f"For a measure, give it ids= in place of labels=, and {VALUES_ADVICE}."
            )

    def _check_not_quantity(
        self, indices: NDArray[np.int16], rows: NDArray[np.int64] | None, place: str
    ) -> None:
        if not self._is_assumed or self.min_classes <= FEW_CLASSES:
            return
        labels = self.labels if rows is None else self.labels[rows]
        both = (labels >= 0) & (indices >= 0)
        if both.any() and could_be_quantity(labels[both], indices[both]):
            raise FedvisError(
                f"{place}: the labels are whole numbers up to {self.min_classes - 1:,}, which could be "
                "classes or a quantity.\n"
                f'For classes, give the Recorder task="classification". {QUANTITY_ADVICE}'
            )

    def _check_numbering(
        self, predictions: Any, indices: NDArray[np.int16], rows: NDArray[np.int64] | None, place: str
    ) -> None:
        """Refuse predictions that seem to number the classes otherwise than the labels do."""
        predicted = set(np.flatnonzero(np.bincount(indices[indices >= 0])).tolist())
        gaps = (indices < 0) & ((self.labels if rows is None else self.labels[rows]) >= 0)
        if gaps.any() and predicted <= {0, 1} and len(predicted) < (self.classes or self.min_classes):
            values = as_column(as_array(predictions, place).reshape(-1)[gaps], place, categorical=True)
            if "-1" in (values.categories or ()):
                raise FedvisError(
                    f"{place} has -1, which could mean a class or no prediction.\n"
                    "Spell the classes as the labels do, such as (predictions + 1) // 2 for -1 and 1. "
                    "Where there is no prediction, pass NaN or None."
                )
        if self.encoder.names or not (known := self.labels[self.labels >= 0]).size:
            return
        top = self.min_classes - 1
        from_one = top + 1 in predicted and 0 not in predicted and not self.classes
        from_zero = 0 in predicted and top > 1 and top not in predicted and known.min() == 1
        if from_one or from_zero:
            raise FedvisError(
                f"{place} has the classes {min(predicted)} to {max(predicted)}, but the labels are "
                f"{known.min()} to {known.max()}, so one of them may count from 1.\n"
                "Spell both alike. If they are, name all classes with classes= when you make the Recorder."
            )


def _as_rows(rows: Any, size: int, place: str) -> NDArray[np.int64]:
    rows = np.arange(size)[rows] if isinstance(rows, slice) else rows
    array = one_axis(as_numbers(rows, place), place)
    if array.dtype == bool and len(array) == size:
        return np.flatnonzero(array)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= size):
        raise FedvisError(f"{place} must be positions from 0 to {size - 1:,}, or a mask of all instances.")
    ordered = np.sort(array)
    twice = ordered[1:][np.diff(ordered) == 0]
    if twice.size:
        raise FedvisError(f"{place} names the instance {twice[0]} more than once.")
    return np.ascontiguousarray(array, np.int64)


def _rounded(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32)


def _checked(values: NDArray[Any], place: str) -> NDArray[np.float32]:
    """Validate probabilities and convert them to float32. The caller's array is never changed."""
    if not (values.dtype == np.float32 and values.flags.c_contiguous and plainly_valid(values)):
        original, values = values, np.empty(values.shape, np.float32)
        narrow(original, values)
        settle(values, place)
    return values
