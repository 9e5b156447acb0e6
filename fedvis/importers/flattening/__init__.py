"""Stage 2: all becomes whole arrays of one set, which carry the epoch and party that their file states."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Table
from fedvis.importers.flattening.sets import of_one_set
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.kinds import check_names, kind_by_name
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.places import names_an_epoch
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.values import folded
from fedvis.words import natural

Item = TypeVar("Item", Array, Table)
_SHARD = re.compile(rf"(^|[_. -])({'|'.join(sorted(w.SHARD))})[_-]?\d+(-.*)?$", re.IGNORECASE)


def flatten(found: Sequence[Array | Table], job: Job) -> list[Array]:
    job.seen.update(item.path for item in found)
    tables = [item for item in found if isinstance(item, Table)]
    arrays = []
    for array in (item for item in found if isinstance(item, Array)):
        if is_called(array.path, job.ignore):
            job.leave_out(array, "--ignore")
        elif 0 in array.shape:
            job.leave_out(array, "empty")
        else:
            arrays.append(array)
    arrays = [_concatenated(path, parts) for path, parts in _shards(arrays)]
    long_groups = _long_groups(arrays, job)
    if tables or long_groups:
        from fedvis.importers.flattening.tables import joined, split, table_of  # Arrow is slow to import.

        taken = {array for group in long_groups for array in group}
        arrays = [array for array in arrays if array not in taken]
        for path, parts in _shards([*tables, *map(table_of, long_groups)]):
            arrays += split(parts[0] if len(parts) == 1 else joined(path, parts), job)
    arrays = of_one_set(_with_statements(arrays, job), job)
    check_names(job, {table.path for table in tables})
    return arrays


def _shards(items: Sequence[Item]) -> Iterator[tuple[tuple[str, ...], list[Item]]]:
    """Group `batch_0`, `batch_1`, ... under the path that they have in common. Any other stays alone."""
    wholes = defaultdict(list)
    for item in items:
        path = tuple(filter(None, (_SHARD.sub("", part) for part in item.path))) or ("scores",)
        wholes[path, None if any(map(_SHARD.search, item.path)) else id(item)].append(item)
    for (path, _), parts in wholes.items():
        yield path, sorted(parts, key=lambda part: natural("/".join(part.path)))


def _concatenated(path: tuple[str, ...], parts: list[Array]) -> Array:
    first = parts[0]
    if len(parts) == 1 or not first.shape:
        return replace(first, path=path)
    for part in parts:
        if not part.shape or (part.shape[1:], part.is_text) != (first.shape[1:], first.is_text):
            raise FedvisError(
                f"{part} has the shape {part.shape}, so it cannot follow {first}, {first.shape}."
            )
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    return replace(first, path=path, shape=shape, load=lambda: np.concatenate([p.load() for p in parts]))


def _long_groups(arrays: Sequence[Array], job: Job) -> list[list[Array]]:
    """Arrays that are the columns of a long table: one of them repeats epochs or parties."""

    def is_key(array: Array) -> bool:
        if array.ndim > 1 or kind_by_name(array.path, job) not in (Kind.EPOCH, Kind.PARTY):
            return False
        return not array.has_fractions and len(array.distinct()) < array.shape[0]

    groups = defaultdict(list)
    for array in arrays:
        if array.ndim in (1, 2):
            groups[array.home, array.shape[0]].append(array)
    return [group for group in groups.values() if len(group) > 1 and any(map(is_key, group))]


def _with_statements(arrays: list[Array], job: Job) -> list[Array]:
    """Let a scalar such as `"round": 3` or `"client": "north"` speak for the arrays beside and below it."""
    statements: dict[tuple[str, str], dict[tuple[str, ...], int | str]] = defaultdict(dict)
    first_spellings: dict[str, int | str] = {}
    for array in arrays:
        if statement := _statement(array, job):
            field, value = statement
            if isinstance(value, str):
                value = first_spellings.setdefault(folded(value), value)
            statements[field, array.name][array.home] = value

    def precedence(key: tuple[str, str]) -> tuple[bool, bool]:
        return not w.ROUND & w.said(key[1]), kind_of(key[1]) is not Kind.PARTY

    spent: set[tuple[str, ...]] = set()
    for field, name in sorted(statements, key=precedence):
        by_home = statements[field, name]
        in_records = all(home and home[-1].startswith("[") for home in by_home)
        if len(set(by_home.values())) < 2 and not in_records:
            continue  # a setting of the whole experiment
        if field == "epoch":
            job.say("epoch", f'from "{name}"')
        spent.update((*home, name) for home in by_home)
        for index, array in enumerate(arrays):
            above = (array.path[:depth] for depth in range(len(array.path), -1, -1))
            home = next((path for path in above if path in by_home), None)
            if home is not None and getattr(array, field) in (None, ""):
                arrays[index] = replace(array, **{field: by_home[home]})  # type: ignore[arg-type]
    return [array for array in arrays if array.path not in spent]


def _statement(array: Array, job: Job) -> tuple[str, int | str] | None:
    """The field of `Array` that a scalar gives, and its value. A plural such as `rounds` is only a count."""
    if array.shape or array.epoch is not None or array.party or array.name.lower().endswith("s"):
        return None
    kind = kind_by_name(array.path, job)
    if kind is Kind.EPOCH and not names_an_epoch(array.home):
        text = array.texts()[0]
        return ("epoch", int(text)) if re.fullmatch(r"-?[0-9]{1,18}", text) else None
    is_name = kind in (Kind.PARTY, Kind.OWNER) or array.name == "name"
    if is_name and not any(map(w.is_party_name, array.home)) and not array.has_fractions:
        return "party", array.texts()[0]
    return None
