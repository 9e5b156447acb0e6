"""Decide what the instances are, and which of them each array's rows stand for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Values, coded, listed, same, spelled
from fedvis.importers.keys import ids_of, is_position, respellings, unmatched
from fedvis.importers.kinds import has_fractions
from fedvis.importers.options import Options
from fedvis.importers.scope import Companions
from fedvis.importers.words import Kind, kind_of

Rows = NDArray[np.integer] | slice  # positions in the run; -1 for a row that is no instance of it


@dataclass(frozen=True)
class Instances:
    size: int
    rows_of: Callable[[Array], Rows | None]  # None for an array that cannot be matched
    labels: list[Array]
    how: str
    ids: Values | None = None
    sets: dict[Array, slice] | None = None  # by scores, where parties have instances of their own

    def spread(self, array: Array, values: Values, into: Values, again: bool = True) -> None:
        """Put `values` in their rows of `into`, which is all NaN unless this is done `again`.

        An instance may come twice, but only with one value.
        """
        rows = self.rows_of(array)
        assert rows is not None
        if not isinstance(rows, slice) and rows.min(initial=0) < 0:
            rows, values = rows[rows >= 0], values[rows >= 0]
        before = into[rows].copy() if again else None
        into[rows] = values
        if before is None and np.count_nonzero(into == into) == values.size:
            return  # no gaps, and no row twice
        known = (values == values).reshape(len(values), -1).all(axis=1)
        rows = np.arange(self.size)[rows]
        if before is not None:
            into[rows] = before
            before = before[known]
        rows, values = rows[known], values[known]
        into[rows] = values
        differs = into[rows] != values
        if before is not None:
            differs |= (before == before) & (before != values)
        if differs.any():
            row = rows[np.unravel_index(differs.argmax(), differs.shape)[0]]
            raise Conflict(f"row {row + 1:,}" if self.ids is None else f'the id "{_shown(self.ids[row])}"')


class Conflict(Exception):
    """One instance has two different values."""


def match_instances(
    scores: Sequence[Array],
    labels: Sequence[Array],
    ids: Sequence[Array],
    others: Sequence[Array],
    options: Options,
) -> Instances:
    """Without `ids`, one of the `others` serves as them if it comes several times, in different orders."""
    near = Companions(labels, scores, "--label-column")
    label_of = cache(lambda array: near.of(array, array.shape[0]))

    def keyed_by(keys: Sequence[Array], own: bool) -> Callable[[Array], Array]:
        find = Companions(keys, scores, "--id-column").of
        return cache(lambda a: a if own and a.ids else replace(a, ids=find(a, a.shape[0]), rows=None))

    keyed = keyed_by([a for a in ids if not a.column and len(a.shape) == 1], own=True)
    frames = [frame for array in (*scores, *labels) if (frame := keyed(array)).ids]
    if frames and (options.id_column or not all(map(is_position, frames))):
        return _Join(scores, labels, keyed, label_of, options).instances()
    families = defaultdict(list)
    for array in others if not options.id_column else ():
        if len(array.shape) == 1:
            families[kind_of(array.name) is Kind.TEXT or array.name].append(array)
    for family in filter(_could_be_keys, families.values()):
        keyed = keyed_by([_as_ids(array) for array in family], own=False)
        if all(keyed(score).ids for score in scores):
            return _Join(scores, labels, keyed, label_of, options).instances()
    return _by_position(scores, labels, label_of, options)


def _could_be_keys(family: Sequence[Array]) -> bool:
    first = family[0].load()
    other = next((values for array in family[1:] if not same(values := array.load(), first)), None)
    if other is None or has_fractions(family[0]):
        return False
    a, b = (set(map(spelled, values.tolist())) for values in (first, other))
    is_text = kind_of(family[0].name) is Kind.TEXT
    return is_text or (len(a) > max(2, 0.9 * len(first)) and len(a & b) > 0.5 * min(len(a), len(b)))


def _as_ids(text: Array) -> Array:
    """Text as ids. A text that comes again is another instance."""
    seen: Counter[str] = Counter()
    keys = []
    for value in map(spelled, text.load().tolist()):
        keys.append(f"{value}\0{seen[value]}")
        seen[value] += 1
    return text.holding(np.array(keys, object), ids=None, rows=None)


def _shown(key: object) -> str:
    return spelled(key).partition("\0")[0]


def _by_position(
    scores: Sequence[Array],
    labels: Sequence[Array],
    label_of: Callable[[Array], Array | None],
    options: Options,
) -> Instances:
    """Without ids, equal labels mean the same instances, and other labels mean other instances."""
    sets: dict[frozenset[tuple[str, int]], tuple[Array, list[object], slice]] = {}
    size = 0

    @cache
    def stretch(label: Array) -> slice:
        nonlocal size
        codes, values = coded(label.load())
        names = list(map(spelled, values))
        content: list[object] = [names, codes.tobytes()]
        counts = frozenset(zip(["", *names], np.bincount(codes + 1).tolist(), strict=True))
        first, known, rows = sets.setdefault(counts, (label, content, slice(size, size + len(codes))))
        if content != known:
            raise FedvisError(
                f"{first} and {label} hold the same labels in different orders.\n"
                "Save an id with each row, and name it with --id-column."
            )
        size = max(size, rows.stop)
        return rows

    if not labels:
        size = scores[0].shape[0]
    own = {}
    for score in scores:
        if label := label_of(score):
            own[score] = stretch(label)
        elif labels or score.shape[0] != size:
            other = min(labels or scores[:1], key=lambda label: abs(label.shape[0] - score.shape[0]))
            if other.shape[0] == score.shape[0]:
                raise FedvisError(f"No labels belong to {score}. Name them with --label-column.")
            raise FedvisError(
                f"{score} has {score.shape[0]:,} rows, but {other} has {other.shape[0]:,}.\n"
                "Name ids to match them by with --id-column, or leave it out with --ignore."
            )
    used = list(dict.fromkeys(filter(None, map(label_of, scores))))
    own |= {label: stretch(label) for label in used}

    def rows_of(array: Array) -> Rows | None:
        if len(sets) < 2:
            return slice(None) if array.shape[:1] == (size,) else None
        return own.get(array) or own.get(label_of(array))  # type: ignore[arg-type]

    if len(sets) < 2:
        return Instances(size, rows_of, used, "matched by position")
    return Instances(
        size, rows_of, used, f"in {len(sets):,} separate sets, since their labels differ", sets=own
    )


class _Join:
    """Rows matched by id. The instances are all ids that have a label or a score."""

    def __init__(
        self,
        scores: Sequence[Array],
        labels: Sequence[Array],
        keyed: Callable[[Array], Array],
        label_of: Callable[[Array], Array | None],
        options: Options,
    ) -> None:
        self.scores, self.keyed, self.label_of, self.options = scores, keyed, label_of, options
        near = dict.fromkeys(filter(None, map(label_of, scores)))
        self.labels = [label for label in labels if label in near or keyed(label).ids] or list(labels[:1])
        self.frames = [frame for score in scores if (frame := keyed(score)).ids]
        self.normal = cache(_normal)
        self.positions = cache(self._positions)
        self.frame = cache(self._frame)

    def _frame(self, array: Array) -> Array | None:
        """`array` with the ids of its rows."""
        if (own := self.keyed(array)).ids:
            return own
        length = array.shape[0]
        if array not in self.labels and (label := self.label_of(array)) and self.keyed(label).ids:
            return self.keyed(label)
        if not self.frames:
            return None
        first = ids_of(self.frames[0])
        alike = len(first) == length and all(same(ids_of(frame), first) for frame in self.frames)
        every = [self.normal(ids) for ids in {frame.ids for frame in self.frames}]
        if not all(ids.dtype != object and ids.min() >= 0 and ids.max() < length for ids in every):
            return self.frames[0] if alike else None
        if alike and not same(first, np.arange(length)) and not self.options.id_column:
            raise FedvisError(
                f"{array} has no ids. Its rows may be in the order of {self.frames[0]}, or those ids may be "
                "positions in it.\nFor the first, give --id-column row. For the second, name the ids with it."
            )
        return replace(array, ids=Array.of(("row",), np.arange(length)), rows=None)

    def instances(self) -> Instances:
        ids_by: dict[Array, Array] = {}
        for array in (*self.labels, *self.scores):
            if not (frame := self.frame(array)) or not frame.ids:
                raise FedvisError(
                    f"{array} has no ids, so its rows cannot be matched to those that have.\n"
                    "Save an id with each row, or match all rows by position with --id-column row."
                )
            ids_by[array] = frame.ids
        sources = dict.fromkeys(ids_by.values())
        every = [self.normal(ids) for ids in sources]
        if any(ids.dtype == object for ids in every):
            scored, labelled = ({ids_by[a] for a in arrays} for arrays in (self.scores, self.labels))
            aliases = {} if scored <= labelled else respellings(self._keys(scored), self._keys(labelled))
            keys = dict.fromkeys(key for ids in every for key in _texts(ids) if key not in aliases)
            self.ids = np.array(list(keys), object)
            self.index = {key: row for row, key in enumerate(keys)}
            self.index |= {alias: self.index[key] for alias, key in aliases.items()}
        else:
            self.ids = every[0][:0]
            for start in range(0, len(every), 16):
                merged = np.sort(np.concatenate([self.ids, *every[start : start + 16]]))
                self.ids = merged[np.append(True, merged[1:] != merged[:-1])]
        self._check_overlap(ids_by)
        names = listed(f'"{ids.name}"' for ids in sources)
        if loose := [label for label in self.labels if not self.keyed(label).ids]:
            names += f", but {listed(loose, 2)} by position"
        return Instances(len(self.ids), self.rows_of, self.labels, f"matched by {names}", self.ids)

    def _keys(self, sources: set[Array]) -> set[str]:
        return {key for ids in sources for key in _texts(self.normal(ids))}

    def _check_overlap(self, ids_by: dict[Array, Array]) -> None:
        labelled = np.zeros(len(self.ids), bool)
        for label in self.labels:
            labelled[self.rows_of(label)] = True
        for score in self.scores if self.labels and not labelled.all() else ():
            if not labelled[self.rows_of(score)].any():
                raise unmatched(ids_by[score], ids_by[self.labels[0]])

    def rows_of(self, array: Array) -> Rows | None:
        if not (frame := self.frame(array)):
            return None
        positions = self.positions(frame.ids)
        return positions if frame.rows is None else positions.take(frame.rows)

    def _positions(self, array: Array) -> NDArray[np.intp]:
        ids = self.normal(array)
        if self.ids.dtype == object:
            return np.array([self.index.get(key, -1) for key in _texts(ids)], np.intp)
        if ids.dtype == object:
            ids = np.array([int(key) if key.isdecimal() and len(key) < 19 else -1 for key in ids], np.int64)
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[rows] == ids, rows, -1)


def _normal(array: Array) -> Values:
    """Ids as int64 where that holds them exactly, and else as text."""
    ids = array.load()
    if (ids != ids).any() or (ids.dtype == object and None in ids):
        raise FedvisError(f"{array} has a row without an id.")
    if ids.dtype != object and np.abs(ids.astype(float)).max() < 2**62 and same(ids.astype(np.int64), ids):
        return ids.astype(np.int64, copy=False)
    return np.array([spelled(key) for key in ids.tolist()], object)


def _texts(ids: Values) -> list[str]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))
