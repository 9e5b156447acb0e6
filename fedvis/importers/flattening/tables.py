"""Split a table into named arrays: one for each column, and in a long table for each epoch and party."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MOST_ARRAYS, Array, Table
from fedvis.importers.flattening.gathering import Column, Gathered
from fedvis.importers.flattening.keys import Keys
from fedvis.importers.flattening.row_sets import row_filter
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.kinds import kind_by_name
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.words import IdRank, Kind
from fedvis.importers.values import Values, folded, same, spelled
from fedvis.words import listed


@dataclass(frozen=True)
class _Groups:
    order: Values | None  # of the rows; None if each group lies together already
    bounds: list[tuple[int, int]]  # in that order; the group whose first row comes first is first

    def ordered(self, values: Values) -> Values:
        return values if self.order is None else values.take(self.order)

    def firsts(self, values: Values) -> Values:
        """The value in each group's first row."""
        starts = np.array([start for start, _ in self.bounds])
        return values[starts if self.order is None else self.order[starts]]


def table_of(arrays: Sequence[Array]) -> Table:
    columns = {}
    for array in arrays:
        values = array.load().reshape(array.shape[0], -1)
        for i, column in enumerate(values.T):
            columns[array.name if values.shape[1] == 1 else f"{array.name}_{i}"] = pa.array(column)
    return Table.of(arrays[0].home or ("arrays",), pa.record_batch(columns))


def joined(path: tuple[str, ...], shards: Sequence[Table]) -> Table:
    def batches() -> Iterator[pa.RecordBatch]:
        names: list[str] = []
        for shard in shards:
            for batch in shard.read(list):
                names = names or batch.schema.names
                if sorted(names) != sorted(batch.schema.names):
                    raise FedvisError(f"{'/'.join(shard.path)} has other columns than the parts before it.")
                yield batch if names == batch.schema.names else batch.select(names)

    return Table(path, lambda consume: consume(batches()))


def split(table: Table, job: Job) -> list[Array]:
    where = "/".join(table.path)

    def kind(name: str) -> Kind | None:
        path = (*table.path, name)
        return None if is_called(path, job.ignore) else kind_by_name(path, job)

    try:
        gathered: Gathered = table.read(lambda batches: Gathered(batches, kind))
        if wanted_rows := row_filter(gathered, table.path, job):
            del gathered
            gathered = table.read(lambda batches: Gathered(map(wanted_rows, batches), kind))
        if not gathered.rows:
            job.leave_out(where, "no rows")
            return []
        job.seen.update((*table.path, column.name) for column in gathered.columns)
        return list(_arrays(gathered, Keys(gathered, table.path, job), table.path, job))
    except (FedvisError, pa.ArrowException) as error:
        names_it = re.search(rf"(^|[/\\]){re.escape(table.path[-1])}[./]", str(error))
        raise FedvisError(str(error) if names_it else f"{where}: {error}") from None


def _arrays(table: Gathered, keys: Keys, home: tuple[str, ...], job: Job) -> Iterator[Array]:
    codes = {key: _codes(key, table.by_row(key)) for key in keys.all}
    groups = _group_rows(list(codes.values()), table.rows)
    if len(groups.bounds) * len(keys.all + keys.others) > MOST_ARRAYS:
        names = listed(key.name for key in keys.all)
        raise FedvisError(f"{names} split it into too many pieces ({len(groups.bounds):,}).")

    def names_by(columns: Sequence[Column]) -> list[str]:
        cells = [
            _cells(key, groups.firsts(codes[key] if key.count else table.by_row(key))) for key in columns
        ]
        return [_name(columns, [each[group] for each in cells]) for group in range(len(groups.bounds))]

    epochs: Sequence[int | None] = [None] * len(groups.bounds)
    if keys.epoch:
        epochs = list(map(_epoch, names_by([keys.epoch])))
        job.say("epoch", f'from the column "{keys.epoch.name}"')
    if keys.parties:
        job.say("party", "from the column " + listed(f'"{key.name}"' for key in keys.parties))
    pieces = list(zip(groups.bounds, epochs, names_by(keys.parties), names_by(keys.measured), strict=True))

    ids = rows = None
    if keys.ids:
        ids = Array.of((*home, keys.ids.name), keys.ids.decoder()(np.arange(keys.ids.count)), column=True)
        rows = groups.ordered(keys.ids.by_row) if keys.ids_repeat or keys.all else None

    for column in keys.others:
        decode = column.decoder()
        if column.kind is Kind.ID and w.id_rank(column.name) is not IdRank.OF_OTHER:
            job.leave_out(column.name, "an index")
        elif ids and column.by_id is not None and keys.ids_repeat and not (keys.all and _is_a_partys(column)):
            yield Array.of((*home, column.name), decode(column.by_id), column=True, ids=ids)
        else:
            values = groups.ordered(table.by_row(column))
            is_text = decode(values[:0]).dtype == object
            is_logged = _is_logged(column, values, keys, groups)
            for (start, stop), epoch, party, measured in pieces:
                path = (*home, _suffixed(column, measured))
                stated: dict[str, Any] = {"epoch": epoch, "party": party or None}
                if is_logged:
                    yield Array.of(path, decode(values[start : start + 1]).reshape(()), **stated)
                else:
                    stated |= {"column": True, "ids": ids, "rows": None if rows is None else rows[start:stop]}
                    yield Array(path, (stop - start,), is_text, partial(decode, values[start:stop]), **stated)


def _codes(key: Column, values: Values) -> Values:
    """Values that differ only in letter case get one code."""
    if key.dictionary is None:
        return np.unique(values, return_inverse=True)[1]
    first: dict[str, int] = {}
    merged = [first.setdefault(folded(name), code) for code, name in enumerate(key.names())]
    return values if len(first) == len(merged) else np.array([*merged, -1], values.dtype).take(values)


def _cells(key: Column, values: Values) -> list[str]:
    """As text, which is empty for what is missing."""
    if key.dictionary is None:
        return [spelled(value) if value == value else "" for value in values.tolist()]
    names = [*key.names(), ""]
    return [names[code] for code in values.tolist()]


def _name(columns: Sequence[Column], cells: list[str]) -> str:
    """The cells `local` and `north` give `north`, and `north` and `seed1` give `north/seed1`."""
    parts = [cell for cell in cells if cell]
    if columns and not parts:
        raise FedvisError(f'a row has nothing in "{columns[0].name}".')
    return "/".join([part for part in parts if part != "local"] or parts)


def _epoch(cell: str) -> int:
    found = w.epoch_in(cell)
    if not found or (found[0] not in w.EPOCH and len(found[0]) > 2):
        raise FedvisError(f'the epoch "{cell}" is not a whole number.')
    return found[1]


def _is_a_partys(column: Column) -> bool:
    """Whether it is about a party, even if all parties agree on each instance."""
    return column.kind in (Kind.SCORE, Kind.ROLE, Kind.EXAMPLES) or w.is_party_name(column.name)


def _is_logged(column: Column, values: Values, keys: Keys, groups: _Groups) -> bool:
    """Whether the column has one value for each epoch and party, as a logged loss does."""
    if not keys.all:
        return False
    if len(groups.bounds) == len(values) and not keys.ids:
        return True
    return column.kind in (Kind.METRIC, Kind.EXAMPLES, Kind.ROLE) and all(
        same(values[start : stop - 1], values[start + 1 : stop]) for start, stop in groups.bounds
    )


def _suffixed(column: Column, measured: str) -> str:
    """The name of a column in the rows of one class or metric."""
    if measured and w.words(column.name) == ("value",):
        return f"score_{measured}" if measured.isdigit() else measured
    return f"{column.name}_{measured}" if measured and column.kind is not Kind.LABEL else column.name


def _group_rows(keys: Sequence[Values], rows: int) -> _Groups:
    """`keys` are codes from -1 up."""
    if not keys:
        return _Groups(None, [(0, rows)])
    changes = np.zeros(rows - 1, bool)
    for key in keys:
        changes |= key[1:] != key[:-1]
    if np.count_nonzero(changes) < min(MOST_ARRAYS, rows // 8):
        groups = _Groups(None, _bounds(changes))
        if len(set(zip(*(groups.firsts(key).tolist() for key in keys), strict=True))) == len(groups.bounds):
            return groups
    combined, count = np.zeros(rows, np.uint8), 1
    for key in keys:
        size = int(key.max()) + 2
        count *= size
        if count >= 2**63:
            raise FedvisError("The table's epoch and party columns have too many different values.")
        small = np.min_scalar_type(count)  # numpy sorts up to 16 bits by radix
        combined = combined.astype(small) * small.type(size) + (key.astype(small) + small.type(1))
    order = np.argsort(combined, kind="stable")
    combined.sort(kind="stable")
    return _Groups(order, sorted(_bounds(combined[1:] != combined[:-1]), key=lambda bound: order[bound[0]]))


def _bounds(changes: Values) -> list[tuple[int, int]]:
    return list(pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(changes) + 1]))
