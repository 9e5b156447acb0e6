"""What every reader gives: named arrays, and tables that are still to be split into such arrays."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.scores import narrow

if TYPE_CHECKING:
    import pyarrow as pa

Values = NDArray[Any]  # numbers, or objects that are str or None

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
        return replace(
            self, shape=values.shape, is_text=values.dtype == object, load=lambda: values, **changes
        )

    @property
    def name(self) -> str:
        return self.path[-1]

    def __str__(self) -> str:
        stated = [f"epoch {self.epoch}"] * (self.epoch is not None) + [f'"{self.party}"'] * bool(self.party)
        return "/".join(self.path) + (f" ({', '.join(stated)})" if stated else "")

    def is_called(self, names: str | None) -> bool:
        """Whether one of an option's `names` is this array's name, or any stretch of its path."""
        return is_called(self.path, names)


@dataclass(frozen=True)
class Table:
    """Rows that come in batches. `read` hands them to a consumer, which it may have to start again."""

    path: tuple[str, ...]
    read: Callable[[Callable[[Iterator[pa.RecordBatch]], Any]], Any]


@dataclass
class Account:
    """What the importer decided and left out, in lines for the user."""

    decided: dict[str, list[str]] = field(default_factory=dict)
    omitted: dict[str, dict[str, None]] = field(default_factory=dict)
    seen: list[tuple[str, ...]] = field(default_factory=list)  # the path of every column and array

    def say(self, topic: str, text: str) -> None:
        if text not in (said := self.decided.setdefault(topic, [])):
            said.append(text)

    def leave_out(self, what: object, reason: str) -> None:
        name = "/".join(what.path) if isinstance(what, Array) else str(what)
        self.omitted.setdefault(reason, {})[name] = None

    def left_out(self) -> list[str]:
        return [f"left out: {listed(names, 4)} ({reason})" for reason, names in self.omitted.items()]

    def lines(self) -> list[str]:
        order = ["instances", "epoch", "party", "global model", "label", "score", "positive class"]
        topics = [t for t in order if t in self.decided] + [t for t in self.decided if t not in order]
        return [f"{topic}: {listed(self.decided[topic], 4, '; ')}" for topic in topics] + self.left_out()


def listed(items: Iterable[object], most: int = 6, between: str = ", ") -> str:
    names = list(dict.fromkeys(map(str, items)))
    shown = between.join(name if len(name) <= 160 else name[:159] + "…" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def split_option(names: str | None) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def is_called(path: Sequence[str], names: str | None) -> bool:
    if not names:
        return False
    stretches = {"/".join(path[a:b]).lower() for a in range(len(path)) for b in range(a + 1, len(path) + 1)}
    wanted = [without_suffixes(name).lower() for name in [names, *split_option(names)]]
    return any(fnmatchcase(s, w.replace("[", "[[]").replace("?", "[?]")) for w in wanted for s in stretches)


SUFFIXES = frozenset(
    [
        ".h5",
        ".hdf5",
        ".hdf",
        ".nc",
        ".npy",
        ".npz",
        ".json",
        ".jsonl",
        ".ndjson",
        ".csv",
        ".tsv",
        ".txt",
        ".parquet",
        ".pq",
        ".gz",
    ]
)


def without_suffixes(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return without_suffixes(stem) if stem and (dot + suffix).lower() in SUFFIXES else name


def plain(values: Values, where: str) -> Values:
    """`values` as native numbers, or as str objects with None for what is missing."""
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        texts = [v.decode() if isinstance(v, bytes) else v for v in values.ravel().tolist()]
    except UnicodeDecodeError:
        raise FedvisError(f"{where} holds text that is not UTF-8.") from None
    return np.array([None if v is None else str(v) for v in texts], object).reshape(values.shape)


def coded(values: Values) -> tuple[NDArray[np.int32], list[Any]]:
    """Codes into the distinct values, which come in order of first appearance; -1 for None and NaN."""
    if values.dtype == object:
        seen: dict[Any, int] = {None: -1}
        codes = [seen.setdefault(value, len(seen) - 1) for value in values.tolist()]
        return np.array(codes, np.int32), list(seen)[1:]
    present = values == values
    distinct, first, inverse = np.unique(values[present], return_index=True, return_inverse=True)
    order = np.argsort(first)
    result = np.full(len(values), -1, np.int32)
    result[present] = np.argsort(order)[inverse]
    return result, distinct[order].tolist()


def spelled(value: object) -> str:
    """A label, id or party as text: 3, 3.0 and " 3" are one and the same."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def folded(text: str) -> str:
    """One spelling for "Atlas", "ATLAS." and the same in other Unicode forms."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def same(a: Values, b: Values) -> bool:
    """Whether all are equal, NaN included."""
    if a.shape != b.shape:
        return False
    equal = a == b
    return bool(equal.all() or (a.dtype.kind == "f" and (equal | (a != a) & (b != b)).all()))


def narrowed(values: Values) -> NDArray[np.float32]:
    """As float32, with no score rounded up to one half, which would change its outcome."""
    if values.dtype == np.float32:
        return values
    narrow(values, result := np.empty(values.shape, np.float32))
    return result
