"""Recognise the same ids under another name, or in another spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import shown
from fedvis.importers.names.kinds import kind_by_name
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.words import IdRank, Kind, id_rank, kind_of
from fedvis.importers.values import Values, same

_MAY_BE_KEYS = (None, Kind.TEXT, Kind.OWNER, Kind.ID)
_TRIMMINGS = re.compile(r"^(.*[/\\])?0*(?=.)|\.(png|jpe?g|tiff?|bmp|dcm|wav|npy|txt)$", re.IGNORECASE)


def ids_of(array: Array) -> Values:
    assert array.ids
    return array.ids.load() if array.rows is None else array.ids.load()[array.rows]


def is_position(array: Array) -> bool:
    """Whether the ids are only an index that counts the rows."""
    assert array.ids
    if id_rank(array.ids.name) is not IdRank.ROW_INDEX or array.ids.is_text:
        return False
    ids = ids_of(array)
    return bool((np.diff(ids) == 1).all()) and (array.ids.column or ids[0] == 0)


def with_shared_keys(arrays: list[Array], job: Job) -> list[Array]:
    """Where a table or group has no ids, a column that holds the ids of another one serves as them."""
    groups = defaultdict(list)
    for array in arrays:
        if array.shape:
            groups[array.home, array.epoch, array.party, array.shape[0]].append(array)
    if job.id_column == "row" or len(groups) < 2:
        return arrays
    own = [_own_ids(group, job) for group in groups.values()]
    bare = [group for group, ids in zip(groups.values(), own, strict=True) if not ids and len(group) > 1]
    known = list(dict.fromkeys(filter(None, own)))
    if not known:  # then the labels' table may have a key that the others call something else
        labelled = next((group for group in bare if _of_kind(group, Kind.LABEL, job)), [])
        known = [key for key in _possible_keys(labelled, job) if kind_of(key.name) is not Kind.TEXT][:1]
    if not known or not bare:
        return arrays
    wanted = {key for ids in known[:: len(known) // 20 + 1] for key in _trimmed(ids)}
    keys: dict[Array, Array] = {}
    for group in bare:
        candidates = _possible_keys(group, job)
        fitting = [a for a in candidates if len(wanted & _trimmed(a)) > 0.8 * min(len(wanted), a.shape[0])]
        for other in fitting[1:]:
            if not same(fitting[0].load(), other.load()):
                raise FedvisError(
                    f"Either {fitting[0]} or {other} could hold the ids in {known[0]}.\n"
                    "Name the ids of all files with --id-column, with commas between."
                )
        if fitting:
            keys |= dict.fromkeys(group, fitting[0])
        elif any(own) and not job.id_column and _of_kind(group, Kind.LABEL, job):
            _refuse_other_key(candidates, group, known[0])
    if not any(own) and len({key.name for key in keys.values()}) < 2:
        return arrays
    return [
        replace(array, ids=keys[array], rows=None) if array in keys else array
        for array in arrays
        if keys.get(array) is not array or kind_by_name(array.path, job) is Kind.TEXT
    ]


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


def unmatched(one: Array, other: Array) -> FedvisError:
    return FedvisError(
        f'No id in {one}, such as "{shown(one.load()[0])}", '
        f'is among those in {other}, such as "{shown(other.load()[0])}".\n'
        "Make them agree, or name other ids with --id-column. "
        "Only if both list the instances in one order, give --id-column row."
    )


def _of_kind(group: Sequence[Array], kind: Kind, job: Job) -> list[Array]:
    return [array for array in group if array.ndim == 1 and kind_by_name(array.path, job) is kind]


def _own_ids(group: Sequence[Array], job: Job) -> Array | None:
    loose = [replace(ids, ids=ids) for ids in _of_kind(group, Kind.ID, job) if not ids.column]
    return next((a.ids for a in [group[0], *loose] if a.ids and (job.id_column or not is_position(a))), None)


def _possible_keys(group: Sequence[Array], job: Job) -> list[Array]:
    """Text or whole numbers that hardly repeat."""

    def is_key(array: Array) -> bool:
        start = array.load()[:1_000]
        is_whole = array.is_text or bool((start % 1 == 0).all())
        return is_whole and len(set(start.tolist())) > max(3, 0.95 * len(start))

    free = (array for array in group if array.ndim == 1 and kind_of(array.name) in _MAY_BE_KEYS)
    return [array for array in free if not is_called([array.name], job.score_columns) and is_key(array)]


def _refuse_other_key(candidates: Sequence[Array], table: Sequence[Array], ids: Array) -> None:
    """Labels with a key of their own need not be in the scores' order. Among many it may be a feature."""
    are_positions = not ids.is_text and ids.load().max() < table[0].shape[0]
    for key in candidates:
        if key.column and kind_of(key.name) is not Kind.TEXT and not (are_positions and len(table) > 2):
            raise unmatched(key, ids)


def _trimmed(ids: Array) -> set[str]:
    return {_TRIMMINGS.sub("", key) for key in ids.texts()} if ids.is_text else set(ids.texts())
