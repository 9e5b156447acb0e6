"""Recognise the same ids under another name, or in another spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Values, is_called, same, spelled
from fedvis.importers.kinds import kind_by_name
from fedvis.importers.options import Options
from fedvis.importers.words import ROW_INDEX, Kind, id_rank, kind_of

_MAY_BE_KEYS = (None, Kind.TEXT, Kind.OWNER, Kind.ID)
_TRIMMINGS = re.compile(r"^(.*[/\\])?0*(?=.)|\.(png|jpe?g|tiff?|bmp|dcm|wav|npy|txt)$", re.IGNORECASE)


def ids_of(array: Array) -> Values:
    assert array.ids
    return array.ids.load() if array.rows is None else array.ids.load()[array.rows]


def is_position(array: Array) -> bool:
    """Whether the ids are only an index that counts the rows."""
    assert array.ids
    if id_rank(array.ids.name) != ROW_INDEX or array.ids.is_text:
        return False
    return bool((np.diff(ids_of(array)) == 1).all()) and (array.ids.column or ids_of(array)[0] == 0)


def with_shared_keys(arrays: Sequence[Array], options: Options) -> list[Array]:
    """Where a table or group has no ids, a column that holds the ids of another one serves as them."""
    homes = defaultdict(list)
    for array in arrays:
        homes[array.path[:-1], array.epoch, array.party, array.shape[:1]].append(array)
    groups = [group for (*_, shape), group in homes.items() if shape]
    if options.id_column == "row" or len(groups) < 2:
        return list(arrays)

    def of_kind(group: list[Array], kind: Kind) -> list[Array]:
        return [a for a in group if len(a.shape) == 1 and kind_by_name(a.path, options) is kind]

    def own_ids(group: list[Array]) -> Array | None:
        frames = [group[0], *(replace(a, ids=a) for a in of_kind(group, Kind.ID) if not a.column)]
        return next((a.ids for a in frames if a.ids and (options.id_column or not is_position(a))), None)

    def possible_keys(group: list[Array]) -> list[Array]:
        free = (a for a in group if len(a.shape) == 1 and kind_of(a.name) in _MAY_BE_KEYS)
        return [a for a in free if not is_called(a.path[-1:], options.score_columns) and _is_key(a)]

    stated = list(map(own_ids, groups))
    bare = [group for group, ids in zip(groups, stated, strict=True) if not ids and len(group) > 1]
    known = list(dict.fromkeys(filter(None, stated)))
    if not known:  # then the labels' table may have a key that the others call something else
        labelled = next((group for group in bare if of_kind(group, Kind.LABEL)), [])
        known = [key for key in possible_keys(labelled) if kind_of(key.name) is not Kind.TEXT][:1]
    if not known or not bare:
        return list(arrays)
    wanted = {key for ids in known[:: len(known) // 20 + 1] for key in _trimmed(ids)}
    keys: dict[Array, Array] = {}
    for group in bare:
        candidates = possible_keys(group)
        fitting = [a for a in candidates if len(wanted & _trimmed(a)) > 0.8 * min(len(wanted), a.shape[0])]
        if any(not same(fitting[0].load(), other.load()) for other in fitting[1:]):
            raise FedvisError(
                f"Either {fitting[0]} or {fitting[1]} could hold the ids in {known[0]}.\n"
                "Name the ids of all files with --id-column, with commas between."
            )
        if fitting:
            keys |= dict.fromkeys(group, fitting[0])
        elif any(stated) and not options.id_column and of_kind(group, Kind.LABEL):
            _refuse_other_key(candidates, group, known[0])
    if not any(stated) and len({key.name for key in keys.values()}) < 2:
        return list(arrays)
    return [
        replace(array, ids=keys[array], rows=None) if array in keys else array
        for array in arrays
        if keys.get(array) is not array or kind_by_name(array.path, options) is Kind.TEXT
    ]


def _refuse_other_key(candidates: list[Array], table: list[Array], ids: Array) -> None:
    """Labels with a key of their own need not be in the scores' order. Among many it may be a feature."""
    positions = not ids.is_text and ids.load().max() < table[0].shape[0]
    for key in candidates:
        if key.column and kind_of(key.name) is not Kind.TEXT and not (positions and len(table) > 2):
            raise unmatched(key, ids)


def _is_key(array: Array) -> bool:
    start = array.load()[:1_000]
    whole = array.is_text or bool((start % 1 == 0).all())
    return whole and len(set(start.tolist())) > max(3, 0.95 * len(start))


def _trimmed(ids: Array) -> set[str]:
    keys = map(spelled, ids.load().tolist())
    return {_TRIMMINGS.sub("", key) for key in keys} if ids.is_text else set(keys)


def unmatched(one: Array, other: Array) -> FedvisError:
    a, b = (spelled(ids.load()[0]).partition("\0")[0] for ids in (one, other))
    return FedvisError(
        f'No id in {one}, such as "{a}", is among those in {other}, such as "{b}".\n'
        "Make them agree, or name other ids with --id-column. "
        "Only if both list the instances in one order, give --id-column row."
    )


def respellings(scored: set[str], labelled: set[str]) -> dict[str, str]:
    """The label's id for each score's id that differs by a folder, a file ending or leading zeros."""

    def by_core(keys: Iterable[str]) -> dict[str, str]:
        found = defaultdict(list)
        for key in keys:
            found[_TRIMMINGS.sub("", key)].append(key)
        return {core: each[0] for core, each in found.items() if len(each) == 1}

    if scored <= labelled:
        return {}
    ours, theirs = by_core(scored), by_core(labelled)
    pairs = ((key, theirs[core]) for core, key in ours.items() if core in theirs)
    return {a: b for a, b in pairs if a != b and (a in b or b in a)}
