"""The instances of the run, and which of them each array's rows stand for: by id, or else by position."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray, grouped
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.companions import Companions
from fedvis.importers.options import AmbiguousSource, reading
from fedvis.importers.values import (
    Factors,
    Values,
    as_text,
    class_key,
    equal,
    factorize,
    in_order_of_appearance,
)
from fedvis.words import listed

Rows = Values | slice  # positions in the run; -1 for a row that is no instance of it
Lookup = Callable[[NamedArray], NamedArray | None]

BY_POSITION = reading("rows are in one order wherever their labels agree", id_column="row")
_AROUND_AN_ID = re.compile(r"^(.*[/\\])?0*(?=.)|\.(png|jpe?g|tiff?|bmp|dcm|wav|npy|txt)$", re.IGNORECASE)


class DuplicateId(AmbiguousSource):
    """One instance has two different values."""


@dataclass(frozen=True)
class InstanceIndex:
    size: int
    rows_of: Callable[[NamedArray], Rows | None]  # None for an array that cannot be matched
    labels: Arrays  # those that belong to scores
    method: str  # in words
    ids: Values | None = None
    has_own_sets: bool = False  # Parties have instances of their own.

    def spread(self, array: NamedArray, values: Values, earlier: Values | None = None) -> Values:
        """Put the `values` of `array` at their instances, with NaN or the `earlier` values at the others.

        An instance may come twice, but only with one value. `earlier` is filled in place.
        """
        rows = self.rows_of(array)
        assert rows is not None
        if earlier is not None and equal(earlier[rows], values):
            return earlier
        if isinstance(rows, slice):
            if earlier is None and len(values) == self.size:
                return values
            rows = np.arange(*rows.indices(self.size))
        result = np.full((self.size, *values.shape[1:]), np.nan, values.dtype) if earlier is None else earlier
        if earlier is None and rows.min() >= 0:
            result[rows] = values
            if np.count_nonzero(result == result) == values.size:
                return result  # There is no gap, and no row twice.
            result[rows] = np.nan
        known = (rows >= 0) & (values == values).reshape(len(values), -1).all(axis=1)
        rows, values = rows[known], values[known]
        before = result[rows]
        result[rows] = values
        differs = (result[rows] != values) | ((before == before) & (before != values))
        if differs.any():
            row = rows[np.nonzero(differs)[0][0]]
            which = f"row {row + 1:,}" if self.ids is None else f'the id "{_shown(self.ids[row])}"'
            raise DuplicateId(f"{array}: {which} comes twice, with different values.", [BY_POSITION])
        return result

    def merged(
        self, arrays: Iterable[NamedArray], read: Callable[[NamedArray], Values], dtype: type
    ) -> Values:
        """Give each instance the one number that `read` gives for it in any of the arrays, or NaN."""
        result: Values = np.full(self.size, np.nan, dtype)
        last_rows, last_values = None, result
        for array in arrays:
            rows, values = self.rows_of(array), read(array)
            if rows is not last_rows or not equal(values, last_values):
                self.spread(array, values, result)
            last_rows, last_values = rows, values
        return result


def index_instances(scores: Sequence[NamedArray], labels: Sequence[NamedArray], ids: Arrays) -> InstanceIndex:
    label_companions = Companions(labels, scores, "label_column")
    label_of = cache(lambda array: label_companions.of(array, len(array)))
    texts = grouped((a for a in ids if v.kind_of(a.name) is v.DataKind.TEXT), lambda a: id(a.factors.levels))
    numbered = {piece: each for pieces in texts.values() for piece, each in _numbered(pieces)}
    ids = [numbered.get(array, array) for array in ids]
    beside = {array.frame: array for array in ids if array.is_column}
    loose = Companions(
        [array for array in ids if not array.is_column and array.ndim == 1], scores, "id_column"
    )
    own_ids = cache(lambda array: beside.get(array.frame) or loose.of(array, len(array)))
    if any(map(own_ids, [*scores, *labels])):
        return _by_id(scores, labels, own_ids, label_of)
    return _by_position(scores, labels, label_of)


def id_core(key: str) -> str:
    """Strip an id of its folder, its file ending and leading zeros."""
    return _AROUND_AN_ID.sub("", key)


def unmatched_ids(one: NamedArray, other: NamedArray) -> AmbiguousSource:
    ours, theirs = (_shown(ids.load()[0]) for ids in (one, other))
    question = f'No id in {one}, such as "{ours}", is among those in {other}, such as "{theirs}".'
    return AmbiguousSource(question, [reading("both list the instances in one order", id_column="row")])


def _shown(key: object) -> str:
    return as_text(key).partition("\0")[0]


def _numbered(pieces: Arrays) -> Iterator[tuple[NamedArray, NamedArray]]:
    """A text that a piece has again is another instance, so each is numbered behind a null character."""
    texts = [*map(as_text, pieces[0].factors.levels.tolist()), "None"]
    keys = np.concatenate([p.factors.codes + len(texts) * _occurrences(p) + 1 for p in pieces])
    codes, levels = in_order_of_appearance(factorize(keys))
    counts, places = divmod(levels, len(texts))
    names = np.array(
        [f"{texts[at - 1]}\0{n}" for at, n in zip(places.tolist(), counts.tolist(), strict=True)], object
    )
    for piece, own in zip(pieces, np.split(codes, np.cumsum(list(map(len, pieces)))), strict=False):
        yield piece, piece.with_texts(Factors(own, names))


def _occurrences(array: NamedArray) -> Values:
    """Count for each row the earlier ones that have its value."""
    counts = np.zeros(len(array), np.int64)
    if not array.is_unique:
        order = np.argsort(array.factors.codes, kind="stable")
        ordered = array.factors.codes[order]
        counts[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return counts


def _by_position(
    scores: Sequence[NamedArray], labels: Sequence[NamedArray], label_of: Lookup
) -> InstanceIndex:
    """Equal labels mean the same instances, and other labels mean other instances, which follow them."""
    for score in scores:
        if not label_of(score) and (labels or len(score) != len(scores[0])):
            other = min(labels or scores[:1], key=lambda array: abs(len(array) - len(score)))
            if len(other) == len(score):
                raise FedvisError(f"No labels belong to {score}. Name them with --label-column.")
            raise FedvisError(
                f"{score} has {len(score):,} rows, but {other} has {len(other):,}.\n"
                "Save an id with each row, or leave it out with --ignore."
            )
    used = list(dict.fromkeys(filter(None, map(label_of, scores))))
    sets: dict[bytes, slice] = {}
    rows, size = dict[NamedArray | None, slice](), 0
    for label, content in label_contents(used).items():
        rows[label] = sets.setdefault(content, slice(size, size + len(label)))
        size = max(size, rows[label].stop)
    if len(sets) > 1:
        method = f"in {len(sets):,} separate sets, since their labels differ"
        return InstanceIndex(
            size, lambda a: rows.get(a if a in rows else label_of(a)), used, method, None, True
        )
    size = len(scores[0])
    return InstanceIndex(size, lambda a: slice(None) if len(a) == size else None, used, "matched by position")


def label_contents(labels: Sequence[NamedArray]) -> dict[NamedArray, bytes]:
    """Encode the classes of each array as 32-bit numbers that are comparable between them."""
    numbers: dict[str, int] = {}
    contents = {}
    for label in labels:
        if label.has_fractions:  # A regression's targets are too many to spell out.
            contents[label] = label.load().astype(np.float32).tobytes()
            continue
        codes, levels = label.factors
        shared = [numbers.setdefault(class_key(level), len(numbers)) for level in levels.tolist()]
        contents[label] = np.array([*shared, -1], np.int32)[codes].tobytes()
    return contents


def _by_id(
    scores: Sequence[NamedArray], labels: Sequence[NamedArray], own_ids: Lookup, label_of: Lookup
) -> InstanceIndex:
    """The instances are all ids that have a label or a score."""
    near = set(map(label_of, scores))
    used = dict.fromkeys([label for label in labels if label in near or own_ids(label)] or labels[:1])
    score_ids = list(dict.fromkeys(filter(None, map(own_ids, scores))))

    @cache
    def ids_by_position(length: int) -> NamedArray | None:
        """The scores' ids are positions if they can be, and else they must all be in one order."""
        if all(not ids.is_text and 0 <= ids.bounds[0] <= ids.bounds[1] < length for ids in score_ids):
            return NamedArray.of(("row",), np.arange(length)) if score_ids else None
        alike = all(len(ids) == length and ids.equals(score_ids[0]) for ids in score_ids)
        return score_ids[0] if alike else None

    def ids_of(array: NamedArray) -> NamedArray | None:
        label = None if own_ids(array) or array in used else label_of(array)
        return own_ids(array) or (label and own_ids(label)) or ids_by_position(len(array))

    for array in (*used, *scores):
        if not ids_of(array):
            raise AmbiguousSource(f"{array} has no ids, though other arrays have.", [BY_POSITION])
    labelled, scored = (list(filter(None, map(ids_of, arrays))) for arrays in (used, scores))
    table = _IdTable(labelled, scored)

    def rows_of(array: NamedArray) -> Rows | None:
        return table.rows(ids) if (ids := ids_of(array)) else None

    has_label = np.zeros(len(table.ids), bool)
    for ids in labelled:
        if not has_label.all():
            has_label[table.rows(ids)] = True
    for ids in scored if labelled and not has_label.all() else ():
        if not has_label[table.rows(ids)].any():
            raise unmatched_ids(ids, labelled[0])
    method = "matched by " + listed(f'"{ids.name}"' for ids in (*labelled, *scored))
    if loose := [array for array in (*used, *scores) if not own_ids(array)]:
        method += f", but {listed(loose, 2)} by position"
    return InstanceIndex(len(table.ids), rows_of, list(used), method, table.ids)


class _IdTable:
    """The ids of the instances: sorted numbers, or texts in the order of their first appearance."""

    def __init__(self, labelled: Arrays, scored: Arrays) -> None:
        self._positions: dict[int, tuple[Values, Values]] = {}  # Pieces of one column share their levels.
        self._latest: tuple[Factors, Rows] | None = None
        self._aliases: dict[str, str] = {}
        used = _used_levels([*labelled, *scored])
        distinct = [_comparable(levels[mask]) for mask, levels in used]
        mask, levels = used[0]
        if len(used) == 1 and equal(distinct[0], levels[mask]):  # One column needs no lookup.
            self.ids, positions = distinct[0], np.full(len(mask) + 1, -1, np.int32)
            positions[:-1][mask] = np.arange(len(self.ids))
            self._positions[id(levels)] = levels, positions
        elif all(ids.dtype != object for ids in distinct):
            merged = np.sort(np.concatenate(distinct))
            self.ids = merged[np.append(True, merged[1:] != merged[:-1])]
        else:
            keys = dict.fromkeys(str(key) for ids in distinct for key in ids.tolist())
            if (of_labels := _keys(labelled)) and len(of_labels) < len(keys):
                self._aliases = _aliases(_keys(scored), of_labels)
            self.ids = np.array([key for key in keys if key not in self._aliases], object)

    def rows(self, ids: NamedArray) -> Rows:
        """Ids that repeat those of the last call give the very same object."""
        if (latest := self._latest) and latest[0].repeats(ids.factors):
            return latest[1]
        codes, levels = ids.factors
        if id(levels) not in self._positions:
            self._positions[id(levels)] = levels, np.append(self._find(_comparable(levels)), -1)
        rows = self._positions[id(levels)][1].take(codes).astype(np.intp, copy=False)
        is_in_order = rows[0] == 0 and np.array_equal(rows, np.arange(len(self.ids)))
        self._latest = latest = ids.factors, slice(None) if is_in_order else rows
        return latest[1]

    @cached_property
    def _index(self) -> dict[str, int]:
        index = {key: row for row, key in enumerate(self.ids)}
        return index | {alias: index[key] for alias, key in self._aliases.items() if key in index}

    def _find(self, ids: Values) -> Values:
        if self.ids.dtype == object:
            return np.array([self._index.get(str(key), -1) for key in ids.tolist()], np.intp)
        if ids.dtype == object:
            ids = np.array([int(key) if key.isdecimal() and len(key) < 19 else -1 for key in ids], np.int64)
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[rows] == ids, rows, -1)


def _used_levels(arrays: Sequence[NamedArray]) -> list[tuple[Values, Values]]:
    """Give a mask of those that occur, and the levels, for each column that the arrays are pieces of."""
    used: dict[int, tuple[Values, Values]] = {}
    previous = None
    for array in dict.fromkeys(arrays):
        if previous and previous.repeats(array.factors):
            continue
        codes, levels = previous = array.factors
        if codes.min() < 0:
            raise FedvisError(f"{array} has no id in row {codes.argmin() + 1:,}.")
        if id(levels) not in used:
            used[id(levels)] = np.zeros(len(levels), bool), levels
        used[id(levels)][0][codes] = True
    return list(used.values())


def _keys(arrays: Sequence[NamedArray]) -> set[str]:
    return {str(key) for mask, levels in _used_levels(arrays) for key in _comparable(levels[mask]).tolist()}


def _comparable(ids: Values) -> Values:
    """Convert to int64 where that holds them exactly, and else to text."""
    fits = ids.dtype != object and -(2**62) < ids.min(initial=0).item() <= ids.max(initial=0).item() < 2**62
    if fits and equal(whole := ids.astype(np.int64, copy=False), ids):
        return whole
    cells = ids.tolist()
    is_plain = ids.dtype == object and list(map(str.strip, cells)) == cells and "b'" not in "".join(cells)
    return ids if is_plain else np.array(list(map(as_text, cells)), object)


def _aliases(scored: set[str], labelled: set[str]) -> dict[str, str]:
    """Find the label's id for each score's id that differs by a folder, a file ending or leading zeros."""

    def by_core(keys: Iterable[str]) -> dict[str, str]:
        groups = defaultdict(list)
        for key in keys:
            groups[id_core(key)].append(key)
        return {core: group[0] for core, group in groups.items() if len(group) == 1}

    ours, theirs = by_core(scored), by_core(labelled)
    pairs = ((key, theirs[core]) for core, key in ours.items() if core in theirs)
    return {a: b for a, b in pairs if a != b and (a in b or b in a)}
