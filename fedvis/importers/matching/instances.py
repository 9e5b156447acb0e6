"""The instances of the run, the way from an array's rows to theirs, and their true classes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.values import NO_LABEL, Values, class_key, coded, is_number, spelled
from fedvis.words import listed

Rows = NDArray[np.integer] | slice  # positions in the run; -1 for a row that is no instance of it
Truth = Callable[[Array], Values | None]  # the class of each of an array's rows, NaN where unknown


class Conflict(Exception):
    """One instance has two different values. The message names it."""


@dataclass(frozen=True)
class Instances:
    size: int
    rows_of: Callable[[Array], Rows | None]  # None for an array that cannot be matched
    labels: list[Array]  # those that belong to scores
    how: str
    ids: Values | None = None
    sets: dict[Array, slice] | None = None  # by scores, where parties have instances of their own

    def spread(self, array: Array, values: Values, earlier: Values | None = None) -> Values:
        """The `values` of `array` at their instances, with NaN or the `earlier` values at the others.

        An instance may come twice, but only with one value. `earlier` is filled in place.
        """
        rows = self.rows_of(array)
        assert rows is not None
        if isinstance(rows, slice):
            if earlier is None and len(values) == self.size:
                return values
            rows = np.arange(*rows.indices(self.size))
        result = np.full((self.size, *values.shape[1:]), np.nan, values.dtype) if earlier is None else earlier
        if earlier is None and rows.min() >= 0:
            result[rows] = values
            if np.count_nonzero(result == result) == values.size:
                return result  # no gaps, and no row twice
            result[rows] = np.nan
        known = (rows >= 0) & (values == values).reshape(len(values), -1).all(axis=1)
        rows, values = rows[known], values[known]
        before = result[rows]
        result[rows] = values
        differs = (result[rows] != values) | ((before == before) & (before != values))
        if differs.any():
            row = rows[np.nonzero(differs)[0][0]]
            raise Conflict(f"row {row + 1:,}" if self.ids is None else f'the id "{shown(self.ids[row])}"')
        return result


def shown(key: object) -> str:
    """An id without the number that tells equal texts apart."""
    return spelled(key).partition("\0")[0]


@dataclass(frozen=True)
class Classes:
    names: list[str]  # in the order of the columns of scores
    index: dict[str, int]  # by key
    guessed: bool = False  # only the alphabet says that this is their order

    def indices(self, array: Array) -> NDArray[np.float32]:
        """The class of each row, NaN where it is unknown."""
        codes, distinct = coded(array.load())
        keys = list(map(class_key, distinct))
        for key in keys:
            if key is not None and key not in self.index and key not in NO_LABEL:
                raise FedvisError(f'{array} has the class "{key}", but the classes are {listed(self.names)}.')
        return np.array([*(self.index.get(key or "", np.nan) for key in keys), np.nan], np.float32)[codes]

    def columns_of(self, array: Array) -> list[int] | None:
        """The class of each column, where the columns' names tell."""
        keys = [class_key(name) or "" for name in array.classes or ()]
        if not keys or (self.guessed and all(map(is_number, keys))):
            return None
        found = [self.index.get(key, -1) for key in keys]
        return found if min(found) >= 0 and len(set(found)) == len(found) else None


def merged_labels(instances: Instances, classes: Classes) -> Values:
    """The class of each instance, NaN where it is unknown."""
    merged = np.full(instances.size, np.nan, np.float32)
    for array in instances.labels:
        try:
            instances.spread(array, classes.indices(array), merged)
        except Conflict as which:
            raise FedvisError(
                f"{array}: {which} comes twice, with different labels.\n"
                "Name the true labels with --label-column or the right ids with --id-column. "
                "If every party has its rows in one order, --id-column row goes by position."
            ) from None
    return merged


def truth_of(instances: Instances, labels: Values) -> Truth:
    def truth(array: Array) -> Values | None:
        rows = instances.rows_of(array)
        return None if rows is None else labels[rows]

    return truth
