"""Infer the ids by which rows are joined, and ask where a join by position is in doubt."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from fedvis.importers.arrays import Arrays, NamedArray, frames, without
from fedvis.importers.loading.join import id_core, label_contents, unmatched_ids
from fedvis.importers.names.selectors import select, select_all, selector
from fedvis.importers.names.vocabulary import (
    DataKind,
    IdRank,
    array_kind,
    id_rank,
    is_of_a_model,
    names_people,
)
from fedvis.importers.options import AmbiguousSource, Options, reading
from fedvis.importers.planning.keys import counts_rows
from fedvis.importers.planning.order import check_positions
from fedvis.importers.values import equal

ByFrame = dict[object, NamedArray]


def infer_ids(arrays: Arrays, labels: Arrays, scores: Arrays, plan: Options) -> Options:
    if plan.id_column == "row":
        return Options()
    others = without(arrays, select_all(arrays, plan, "label_column", "score_columns"))
    tables = frames(array for array in others if array.ndim == 1)
    labelled = {label.frame: label for label in labels}
    if plan.id_column:
        ids = _with_shared_keys(select(arrays, plan, "id_column"), tables, labelled, strict=False)
        return Options(id_column=selector(ids, arrays) if ids else "row")
    used = labelled | {score.frame: score for score in scores}
    ids = [array for table in tables.values() for array in _named_ids(table)]
    if _have_own_sets([array for array in ids if array.frame in labelled], labelled):
        return Options(id_column="row")
    ids = _without_counters(ids, [array for array in ids if array.frame in used])
    ids = _with_shared_keys(ids, tables, used, strict=True)
    keyed, last = {array.frame: array for array in ids if array.frame in used}, scores[-1].frame
    _check_no_hidden_key(tables.get(last, []), keyed.get(last), labelled.get(last))
    if not keyed and all(array.is_column for array in ids):
        unscored = without(arrays, select_all(arrays, plan, "score_columns", "value_columns"))
        check_positions(labels, scores, unscored)
    elif last in keyed and last not in labelled and labels:
        _check_row_numbers(keyed, keyed[last], labels[0], selector(ids, arrays))
    return Options(id_column=selector(ids, arrays) if ids else "row")


def _is_row_index(array: NamedArray) -> bool:
    return id_rank(array.name) is IdRank.ROW_INDEX and counts_rows(array)


def _named_ids(table: Arrays) -> Arrays:
    """Take the surest name. An id that repeats is a group's if it says so, or stands beside a unique one."""
    named = [array for array in table if array_kind(array) is DataKind.ID and array.factors.codes.max() >= 0]
    named += [array for array in table if array.is_text and names_people(array.name) and array.is_unique]
    named.sort(key=lambda array: id_rank(array.name))
    for array in named:
        rank = id_rank(array.name)
        is_of_groups = named[1:] and len(array.distinct) <= len(array) / 4 and any(a.is_unique for a in named)
        if (rank < IdRank.OF_OTHER and not is_of_groups) or array.is_unique:
            return [array] if array.is_column else [a for a in named if id_rank(a.name) is rank]
    return []


def _have_own_sets(ids: Arrays, labelled: ByFrame) -> bool:
    """Whether each party numbers its own rows from the start, and gives the same number other labels."""
    if not all(counts_rows(array) and array.load()[0] in (0, 1) for array in ids):
        return False
    contents = sorted(set(label_contents([labelled[array.frame] for array in ids]).values()))
    return any(not longer.startswith(content) for content, longer in pairwise(contents))


def _without_counters(ids: Arrays, used: Arrays) -> Arrays:
    """Numbers that only count the rows, of each table or through all epochs of a long one, are no ids."""
    if not all(map(counts_rows, used)):
        return ids
    runs_on = len({a.epoch for a in used}) > 1 and len({a.load()[0] for a in used}) == len(used)
    ranks = {id_rank(array.name) for array in used}
    are_counters = ranks == {IdRank.ROW_INDEX} or (runs_on and IdRank.OF_INSTANCE not in ranks)
    return without(ids, used) if are_counters else ids


def _with_shared_keys(ids: Arrays, tables: dict[object, Arrays], used: ByFrame, strict: bool) -> Arrays:
    """Where a table has no ids but a row index, a column that holds the ids of another serves as them."""
    true_ids = [array for array in ids if not _is_row_index(array)]
    keyed = {array.frame for array in true_ids}
    bare = {frame: _possible_keys(table) for frame, table in tables.items() if frame not in keyed}
    first = next((bare[frame] for frame in used if bare.get(frame)), [])
    for known in [true_ids] if true_ids and any(bare.values()) else [[key] for key in first]:
        holds_known = _key_test(known)
        keys = {}
        for frame, candidates in bare.items():
            for key in reversed(candidates):
                if holds_known(key):
                    keys[frame] = key
            unmatched = [a for a in candidates if a.is_column and array_kind(a) is not DataKind.TEXT]
            # Labels with a key of their own need not be in the scores' order. Among several it is a feature.
            if strict and true_ids and unmatched and frame in used and frame not in keys:
                are_positions = not known[0].is_text and known[0].bounds[1] < len(unmatched[0])
                if not (are_positions and tables[frame][1:]):
                    raise unmatched_ids(unmatched[0], known[0])
        if true_ids or any(not key.equals(known[0]) for key in keys.values()):
            return [array for array in ids if array.frame not in keys] + list(keys.values())
    return ids


def _key_test(known: Arrays) -> Callable[[NamedArray], bool]:
    """Make the test of whether most values of an array are among the `known` ids."""
    wanted = cache(lambda: {core for array in known[:: len(known) // 20 + 1] for core in _cores(array)})

    def holds_known(key: NamedArray) -> bool:
        ours, theirs = key.factors, known[0].factors
        if ours.levels is theirs.levels and theirs.used()[ours.codes].mean() > 0.8:
            return True  # Pieces of one column need not be spelled out.
        return len(wanted() & _cores(key)) > 0.8 * min(len(wanted()), len(key.distinct))

    return holds_known


def _possible_keys(table: Arrays) -> Arrays:
    """List the texts, and other words or whole numbers that hardly repeat."""
    shares = dict.fromkeys((None, DataKind.SITE, DataKind.PARTY, DataKind.ID), 0.95) | {DataKind.TEXT: 0.5}
    free = [a for a in table if array_kind(a) in shares and not a.has_fractions and not _is_row_index(a)]
    free = [array for array in free if not is_of_a_model(array.name)]
    return [array for array in free if len(array.distinct) > max(3, shares[array_kind(array)] * len(array))]


def _check_row_numbers(keyed: ByFrame, ids: NamedArray, label: NamedArray, option: str) -> None:
    """Shuffled row numbers on one side only may be positions in the other, or left over from a split."""
    theirs = keyed.get(label.frame)
    if ids.is_text or len(ids) != len(label) or (theirs and id_rank(theirs.name) is not IdRank.ROW_INDEX):
        return
    are_alike = all(other.equals(ids) for other in keyed.values() if other is not theirs)
    if (
        are_alike
        and ids.bounds[1] < len(ids) + bool(theirs)
        and counts_rows(ids) != (not theirs or counts_rows(theirs))
    ):
        readings = [
            reading("rows with the same number belong together", id_column=option),
            reading("both list the instances in one order", id_column="row"),
        ]
        raise AmbiguousSource(f"The rows of {label} and {ids} are numbered in different orders.", readings)


def _cores(ids: NamedArray) -> set[str]:
    return set(map(id_core, ids.texts())) if ids.is_text else set(ids.texts())


def _check_no_hidden_key(columns: Arrays, ids: NamedArray | None, label: NamedArray | None) -> None:
    """Ask about a column of an unknown name, for each value of which the same instances come again."""
    witness = ids or label
    if not witness or (ids and ids.is_unique):
        return
    for column in without(columns, [witness]):
        if column.has_fractions or not 1 < len(column.distinct) <= len(column) / (2 if ids else 10):
            continue
        order = np.argsort(column.factors.codes, kind="stable")
        first, second, *_ = np.split(
            witness.factors.codes[order], np.flatnonzero(np.diff(column.factors.codes[order])) + 1
        )
        if np.ptp(first) and (equal(np.sort(first), np.sort(second)) if ids else equal(first, second)):
            readings = [
                reading(f"it is the {key}", **{f"{key}_column": column.name}) for key in ("party", "epoch")
            ]
            readings.append(reading("every row is an instance of its own", id_column="row"))
            raise AmbiguousSource(
                f'The same instances seem to come again for each value of "{column.name}".', readings
            )
