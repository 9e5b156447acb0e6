"""Named arrays, which every format is read into. A table is the arrays of its columns."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.values import Factors, Values, as_text, class_key, equal, factorize, is_integer, native
from fedvis.run.limits import MOST

MAX_ARRAYS = 1_000_000

ArrayPath = tuple[str, ...]  # folders, file, groups and name


@dataclass(frozen=True, eq=False)
class NamedArray:
    """Values under a path. They are read when `load` is called."""

    path: ArrayPath
    shape: tuple[int, ...]
    is_text: bool
    load: Callable[[], Values]
    is_column: bool = False
    axes: tuple[str, ...] | None = None  # as the file names them
    epoch: int | None = None  # as a key column or a coordinate states it, rather than the path
    party: str | None = None  # likewise
    classes: tuple[str, ...] | None = None  # the class of each column of scores
    may_have_header: bool = False  # its first row is 0, 1, ..., which pandas writes above an array
    exact: frozenset[str] = frozenset()  # the classes that only letter case tells apart
    encode: Callable[[], Factors] | None = None  # a quicker way to its factors

    @classmethod
    def of(cls, path: ArrayPath, values: Values, **fields: Any) -> Self:
        values = native(values, "/".join(path))
        return cls(path, values.shape, values.dtype == object, lambda: values, **fields)

    def with_values(self, values: Values, **changes: Any) -> Self:
        is_text = values.dtype == object
        return replace(self, shape=values.shape, is_text=is_text, load=lambda: values, encode=None, **changes)

    def with_texts(self, factors: Factors) -> Self:
        """Hold texts as codes. They are spelled out only if `load` is called."""
        load = cache(lambda: np.append(factors.levels, np.array([None]))[factors.codes])
        return replace(self, shape=factors.codes.shape, is_text=True, load=load, encode=lambda: factors)

    def take(self, rows: Values | slice, **changes: Any) -> Self:
        """Select rows lazily. They share this array's levels, so that ids are looked up only once."""

        def encode() -> Factors:
            codes, levels = self.factors
            return Factors(load() if not self.is_text and codes is self.load() else codes[rows], levels)

        @cache
        def load() -> Values:
            return self.load()[rows]

        length = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        changes |= {"shape": (length, *self.shape[1:]), "encode": encode if self.ndim == 1 else None}
        return replace(self, load=load, **changes)

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def parent(self) -> ArrayPath:
        return self.path[:-1]

    @property
    def where(self) -> str:
        return "/".join(self.path)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def frame(self) -> object:
        """Equal for arrays whose rows lie side by side, in one table or group."""
        return self.parent, self.epoch, self.party, self.shape[:1], self.is_column

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 0

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        keys = [] if self.epoch is None else [f"epoch {self.epoch}"]
        if self.party:
            keys.append(f'"{self.party}"')
        return f"{self.where} ({', '.join(keys)})" if keys else self.where

    def equals(self, other: "NamedArray") -> bool:
        """Whether both hold the same values in the same order."""
        if self.is_text and self.encode and other.encode and self.factors.levels is other.factors.levels:
            return self.factors.repeats(other.factors)
        return equal(self.load(), other.load())

    def texts(self) -> list[str]:
        return [as_text(value) for value in self.load().ravel().tolist()]

    @cached_property
    def factors(self) -> Factors:
        return self.encode() if self.encode else factorize(self.load().ravel())

    @cached_property
    def distinct(self) -> Values:
        """The values that occur, without missing ones."""
        return self.factors.levels[self.factors.used()]

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest number, which are NaN only if all are."""
        values = self.load()
        return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))

    @cached_property
    def has_fractions(self) -> bool:
        if self.is_text or (values := self.load()).dtype.kind != "f":
            return False
        return any((np.abs(np.modf(part)[0]) > 0).any() for part in (values.flat[:100], values))

    @property
    def in_unit_interval(self) -> bool:
        return not self.is_text and not (self.bounds[0] < -1e-4 or self.bounds[1] > 1 + 1e-4)


Arrays = list[NamedArray]


def class_spellings(arrays: Iterable[NamedArray]) -> dict[str, str]:
    """Collect the classes that occur in any of the arrays, each by its key and as it is first written."""
    names: dict[str, str] = {}
    for array in arrays:
        if len(array.distinct) > MOST["classes"]:
            raise FedvisError(f"{array} has {len(array.distinct):,} different values, too many for classes.")
        for value in array.distinct.tolist():
            key = class_key(value, array.exact)
            names.setdefault(key, key if is_integer(key) else as_text(value))
    return names


def grouped(arrays: Iterable[NamedArray], key: Callable[[NamedArray], Any]) -> dict[Any, Arrays]:
    groups = defaultdict(list)
    for array in arrays:
        groups[key(array)].append(array)
    return groups


def frames(arrays: Iterable[NamedArray]) -> dict[Any, Arrays]:
    """Group the arrays that have rows by their `frame`."""
    return grouped((array for array in arrays if array.shape), lambda array: array.frame)


def without(arrays: Iterable[NamedArray], others: Iterable[NamedArray]) -> Arrays:
    excluded = set(others)
    return [array for array in arrays if array not in excluded]
