"""What every reader gives: named arrays, and tables that are still to be split into such arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.values import Values, class_key, coded, has_fractions, is_number, plain, spelled
from fedvis.run.limits import MOST

if TYPE_CHECKING:
    import pyarrow as pa

MOST_ARRAYS = 1_000_000


@dataclass(frozen=True, eq=False)
class Array:
    """Values under a path of folders, file, groups and name. They are read when `load` is called."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    is_text: bool
    load: Callable[[], Values]
    column: bool = False  # of a table, where anything may stand beside the scores
    axes: tuple[str, ...] | None = None  # as the file names them
    # What a key column or a coordinate states, rather than the path:
    epoch: int | None = None
    party: str | None = None
    classes: tuple[str, ...] | None = None  # the class of each column of scores
    ids: Array | None = None
    rows: NDArray[np.int32] | None = None  # positions in `ids`; all of them by default

    @classmethod
    def of(cls, path: tuple[str, ...], values: Values, **stated: Any) -> Array:
        values = plain(values, "/".join(path))
        return cls(path, values.shape, values.dtype == object, lambda: values, **stated)

    def holding(self, values: Values, **changes: Any) -> Array:
        is_text = values.dtype == object
        return replace(self, shape=values.shape, is_text=is_text, load=lambda: values, **changes)

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def home(self) -> tuple[str, ...]:
        """The table, group or folder that it lies in."""
        return self.path[:-1]

    @property
    def where(self) -> str:
        return "/".join(self.path)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        stated = [] if self.epoch is None else [f"epoch {self.epoch}"]
        if self.party:
            stated.append(f'"{self.party}"')
        return f"{self.where} ({', '.join(stated)})" if stated else self.where

    def texts(self) -> list[str]:
        return [spelled(value) for value in self.load().ravel().tolist()]

    def distinct(self) -> list[Any]:
        """In order of first appearance, without what is missing."""
        return coded(self.load().ravel())[1]

    @cached_property
    def has_fractions(self) -> bool:
        return not self.is_text and has_fractions(self.load())

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The classes that occur in it, each by its key and as it is first written."""
        values = self.distinct()
        if len(values) > MOST["classes"]:
            raise FedvisError(f"{self} has {len(values):,} different values, too many for classes.")
        found: dict[str, str] = {}
        for value in values:
            if (key := class_key(value)) is not None:
                found.setdefault(key, key if is_number(key) else _without_quotes(spelled(value)))
        return found


@dataclass(frozen=True)
class Table:
    """Rows that come in batches. `read` hands them to a consumer, which it may have to start again."""

    path: tuple[str, ...]
    read: Callable[[Callable[[Iterator[pa.RecordBatch]], Any]], Any]

    @classmethod
    def of(cls, path: tuple[str, ...], batch: pa.RecordBatch) -> Table:
        return cls(path, lambda consume: consume(iter([batch])))


def spellings(arrays: Iterable[Array]) -> dict[str, str]:
    """The classes that occur in any of them."""
    found: dict[str, str] = {}
    for array in arrays:
        for key, name in array.spellings.items():
            found.setdefault(key, name)
    return found


def _without_quotes(text: str) -> str:
    """Bytes that were saved with `str` read b'spam'."""
    return text[2:].removesuffix("'") if text.startswith("b'") else text
