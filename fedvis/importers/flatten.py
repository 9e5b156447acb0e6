"""Bring what the readers found into one form: whole arrays that carry what their file states about them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, Table, Values, coded, spelled
from fedvis.importers.kinds import has_fractions, kind_by_name
from fedvis.importers.options import Options
from fedvis.importers.paths import names_an_epoch
from fedvis.importers.splits import of_one_set
from fedvis.importers.words import Kind, kind_of, words

Item = TypeVar("Item", Array, Table)
_SHARD = re.compile(rf"(^|[_. -])({'|'.join(sorted(w.SHARD))})[_-]?\d+(-.*)?$", re.IGNORECASE)


def flatten(found: Sequence[Array | Table], options: Options, account: Account) -> list[Array]:
    account.seen += [item.path for item in found]
    arrays = []
    for array in (item for item in found if isinstance(item, Array)):
        if array.is_called(options.ignore):
            account.leave_out(array, "--ignore")
        elif 0 in array.shape:
            account.leave_out(array, "empty")
        else:
            arrays.append(array)
    arrays = [_concatenated(path, parts) for path, parts in _by_whole(arrays)]
    tables = [item for item in found if isinstance(item, Table)]
    long_groups = list(_long_groups(arrays, options))
    if tables or long_groups:
        from fedvis.importers.tables import joined, split, table_of_arrays

        taken = {array for _, group in long_groups for array in group}
        arrays = [array for array in arrays if array not in taken]
        tables += [table_of_arrays(path, group) for path, group in long_groups]
        for path, parts in _by_whole(tables):
            arrays += split(parts[0] if len(parts) == 1 else joined(path, parts), options, account)
    return of_one_set(_with_statements(arrays, options), options, account)


def _by_whole(items: Sequence[Item]) -> Iterator[tuple[tuple[str, ...], list[Item]]]:
    """Group `batch_0`, `batch_1`, ... under the path that they have in common."""
    wholes = defaultdict(list)
    for item in items:
        path = tuple(filter(None, (_SHARD.sub("", part) for part in item.path))) or ("scores",)
        wholes[path, None if any(map(_SHARD.search, item.path)) else id(item)].append(item)
    for (path, _), parts in wholes.items():
        yield path, sorted(parts, key=lambda part: w.natural("/".join(part.path)))


def _concatenated(path: tuple[str, ...], parts: list[Array]) -> Array:
    first = parts[0]
    if len(parts) == 1 or not first.shape:
        return first if path == first.path else replace(first, path=path)
    for part in parts:
        if not part.shape or (part.shape[1:], part.is_text) != (first.shape[1:], first.is_text):
            raise FedvisError(
                f"{part} has the shape {part.shape}, so it cannot follow {first}, {first.shape}."
            )
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    return replace(first, path=path, shape=shape, load=lambda: np.concatenate([p.load() for p in parts]))


def _long_groups(arrays: Sequence[Array], options: Options) -> Iterator[tuple[tuple[str, ...], list[Array]]]:
    """Arrays that are the columns of a long table: one of them repeats epochs or parties."""

    def is_key(array: Array) -> bool:
        if len(array.shape) > 1 or kind_by_name(array.path, options) not in (Kind.EPOCH, Kind.PARTY):
            return False
        return not has_fractions(array) and len(coded(array.load())[1]) < array.shape[0]

    groups = defaultdict(list)
    for array in arrays:
        if len(array.shape) in (1, 2):
            groups[array.path[:-1], array.shape[0]].append(array)
    for (path, _), group in groups.items():
        if len(group) > 1 and any(map(is_key, group)):
            yield path or ("arrays",), group


def _with_statements(arrays: list[Array], options: Options) -> list[Array]:
    """Let a scalar such as `"round": 3` or `"client": "north"` speak for the arrays beside and below it."""
    said: dict[tuple[Kind, str], dict[tuple[str, ...], Array]] = defaultdict(dict)
    for array in arrays:
        if array.shape or array.epoch is not None or array.party or array.name.lower().endswith("s"):
            continue
        kind = kind_by_name(array.path, options)
        if kind is Kind.EPOCH and not names_an_epoch(array.path[:-1]) and _as_epoch(array.load()) is not None:
            said[kind, array.name][array.path[:-1]] = array
        elif kind in (Kind.PARTY, Kind.OWNER) or array.name == "name":
            if any(map(w.is_party_name, array.path[:-1])) or has_fractions(array):
                continue
            said[Kind.PARTY, array.name][array.path[:-1]] = array
    spent: set[Array] = set()
    for (kind, _), scopes in sorted(said.items(), key=lambda item: _precedence(item[0][1])):
        values = {scope: array.load() for scope, array in scopes.items()}
        in_records = all(scope and scope[-1].startswith("[") for scope in scopes)
        if len({value.item() for value in values.values()}) < 2 and not in_records:
            continue  # a setting of the whole experiment
        spent.update(scopes.values())
        for index, array in enumerate(arrays):
            above = (array.path[:depth] for depth in range(len(array.path), -1, -1))
            if (scope := next((path for path in above if path in values), None)) is None:
                continue
            if kind is Kind.EPOCH and array.epoch is None:
                arrays[index] = replace(array, epoch=_as_epoch(values[scope]))
            elif kind is Kind.PARTY and not array.party:
                arrays[index] = replace(array, party=spelled(values[scope].item()))
    paths = {array.path for array in spent}
    return [array for array in arrays if array.path not in paths]


def _precedence(name: str) -> tuple[bool, bool]:
    return not w.ROUND.intersection(words(name)), kind_of(name) is not Kind.PARTY


def _as_epoch(value: Values) -> int | None:
    text = spelled(value.item())
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None
