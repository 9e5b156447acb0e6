"""Rows matched by id. The instances are all ids that have a label or a score."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.matching.ids import ids_of, respellings, unmatched
from fedvis.importers.matching.instances import Instances, Rows
from fedvis.importers.values import Values, same
from fedvis.words import listed


class Join:
    """`keyed` gives an array with the ids that lie beside it, if any do."""

    def __init__(
        self,
        scores: Sequence[Array],
        labels: Sequence[Array],
        keyed: Callable[[Array], Array],
        label_of: Callable[[Array], Array | None],
        job: Job,
    ) -> None:
        self._scores, self._keyed, self._label_of, self._job = scores, keyed, label_of, job
        near = set(map(label_of, scores))
        self._labels = dict.fromkeys(
            [each for each in labels if each in near or keyed(each).ids] or labels[:1]
        )
        self._keyed_scores = [score for score in map(keyed, scores) if score.ids]
        self._normal = cache(_normal)
        self._with_ids = cache(self._find_ids)
        self._positions = cache(self._find_positions)
        self._ids: Values = np.empty(0, np.int64)  # of the instances: sorted numbers, or texts
        self._index: dict[str, int] = {}  # their positions, if they are texts

    def instances(self) -> Instances:
        labelled, scored = self._ids_of_each(self._labels), self._ids_of_each(self._scores)
        sources = list(dict.fromkeys([*labelled, *scored]))
        if any(self._normal(ids).dtype == object for ids in sources):
            is_shared = set(scored) <= set(labelled)
            aliases = {} if is_shared else respellings(set(self._texts(scored)), set(self._texts(labelled)))
            keys = [key for key in self._texts(sources) if key not in aliases]
            self._ids = np.array(keys, object)
            self._index = {key: row for row, key in enumerate(keys)}
            self._index |= {alias: self._index[key] for alias, key in aliases.items()}
        else:
            for start in range(0, len(sources), 16):
                merged = np.sort(np.concatenate([self._ids, *map(self._normal, sources[start : start + 16])]))
                self._ids = merged[np.append(True, merged[1:] != merged[:-1])]

        has_label = np.zeros(len(self._ids), bool)
        for label in self._labels:
            has_label[self._rows_of(label)] = True
        if labelled and not has_label.all():
            for score, ids in zip(self._scores, scored, strict=True):
                if not has_label[self._rows_of(score)].any():
                    raise unmatched(ids, labelled[0])

        how = "matched by " + listed(f'"{ids.name}"' for ids in sources)
        if loose := [label for label in self._labels if not self._keyed(label).ids]:
            how += f", but {listed(loose, 2)} by position"
        return Instances(len(self._ids), self._rows_of, list(self._labels), how, self._ids)

    def _ids_of_each(self, arrays: Iterable[Array]) -> list[Array]:
        found = []
        for array in arrays:
            if not (ids := self._with_ids(array).ids):
                raise FedvisError(
                    f"{array} has no ids, so its rows cannot be matched to those that have.\n"
                    "Save an id with each row, or match all rows by position with --id-column row."
                )
            found.append(ids)
        return found

    def _find_ids(self, array: Array) -> Array:
        """Its own ids; else its labels'; else those that all scores have, or its rows' positions."""
        own = self._keyed(array)
        if own.ids:
            return own
        label = None if array in self._labels else self._label_of(array)
        if label and self._keyed(label).ids:
            return self._keyed(label)
        if not self._keyed_scores:
            return own
        first, length = self._keyed_scores[0], array.shape[0]
        order = ids_of(first)
        all_alike = len(order) == length and all(same(ids_of(score), order) for score in self._keyed_scores)
        every = map(self._normal, {score.ids for score in self._keyed_scores})
        if not all(ids.dtype != object and ids.min() >= 0 and ids.max() < length for ids in every):
            return first if all_alike else own
        if all_alike and not same(order, np.arange(length)) and not self._job.id_column:
            raise FedvisError(
                f"{array} has no ids. Its rows may be in the order of {first}, or those ids may be "
                "positions in it.\nFor the first, give --id-column row. For the second, name the ids with it."
            )
        return replace(array, ids=Array.of(("row",), np.arange(length)), rows=None)

    def _texts(self, sources: Iterable[Array]) -> dict[str, None]:
        return dict.fromkeys(str(key) for ids in dict.fromkeys(sources) for key in self._normal(ids).tolist())

    def _rows_of(self, array: Array) -> Rows | None:
        array = self._with_ids(array)
        if not array.ids:
            return None
        positions = self._positions(array.ids)
        return positions if array.rows is None else positions.take(array.rows)

    def _find_positions(self, array: Array) -> NDArray[np.intp]:
        ids = self._normal(array)
        if self._ids.dtype == object:
            return np.array([self._index.get(str(key), -1) for key in ids.tolist()], np.intp)
        if ids.dtype == object:
            ids = np.array([int(key) if key.isdecimal() and len(key) < 19 else -1 for key in ids], np.int64)
        rows = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return np.where(self._ids[rows] == ids, rows, -1)


def _normal(array: Array) -> Values:
    """Ids as int64 where that holds them exactly, and else as text."""
    ids = array.load()
    if (ids != ids).any() or (ids.dtype == object and None in ids):
        raise FedvisError(f"{array} has a row without an id.")
    if ids.dtype != object and np.abs(ids.astype(float)).max() < 2**62 and same(ids.astype(np.int64), ids):
        return ids.astype(np.int64, copy=False)
    return np.array(array.texts(), object)
