"""Take in a table batch by batch, keeping no more of it than the run will need."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Values, narrowed, same
from fedvis.importers.words import Kind, id_rank

KEYS = (Kind.EPOCH, Kind.PARTY, Kind.OWNER)
_CELLS = 2**20  # taken in at once


class _Dictionary:
    """Codes for values in order of first appearance, the same in every batch; -1 for what is missing."""

    def __init__(self) -> None:
        self._known: pa.Array | None = None
        self._codes: Values = np.empty(0, np.int8)  # by value, for small whole numbers
        self._tabled = 0  # how many known values that table has seen

    def __len__(self) -> int:
        return 0 if self._known is None else len(self._known)

    def values(self) -> Values:
        return np.empty(0, object) if self._known is None else self._known.to_numpy(zero_copy_only=False)

    def decoder(self) -> Callable[[Values], Values]:
        if (many := self._known) is not None and len(
            many
        ) > 2**16:  # Python's strings are large: make them late
            return lambda codes: _numbers(many.take(pa.array(codes, mask=codes < 0)))
        known = self.values()
        padded = np.append(known, np.array([None if known.dtype == object else np.nan]))
        return lambda codes: (known if codes.min(initial=0) >= 0 else padded).take(codes)

    def codes(self, column: pa.Array) -> Values:
        if pa.types.is_dictionary(column.type):
            codes = _compact(np.append(self.codes(column.dictionary), -1))
            if len(codes) == 2 and not column.null_count:
                return np.full(len(column), codes[0])
            return codes.take(_numbers(column.indices.fill_null(-1) if column.null_count else column.indices))
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        elif not pa.types.is_integer(column.type):
            column = pc.utf8_trim(column.cast(pa.string()), " \t\r\n\0\N{NO-BREAK SPACE}")
            column = pc.if_else(pc.equal(column, ""), None, column)
        if self._known is None:
            self._known = column[:0]
        column = column.cast(self._known.type)
        codes = self._find(column)
        if codes.min(initial=0) < 0 and len(new := column.filter(codes < 0).drop_null().unique()):
            self._known = pa.concat_arrays([self._known, new])
            codes = self._find(column)
        return codes

    def _find(self, column: pa.Array) -> Values:
        if pa.types.is_integer(column.type) and not column.null_count and len(column):
            values = _numbers(column)
            low, high = int(values.min()), int(values.max())
            if low >= 0 and high < 64 * len(values):  # a look-up table beats hashing
                table = self._table(high)
                return np.full(len(values), table[low]) if low == high else table.take(values)
        return _numbers(pc.index_in(column, self._known).fill_null(-1))

    def _table(self, high: int) -> Values:
        if high >= len(self._codes) or self._tabled != len(self):
            known = self.values()
            self._codes = np.full(max(high + 1, len(self._codes)), -1, _holding(len(known)))
            inside = np.flatnonzero((known >= 0) & (known < len(self._codes)))
            self._codes[known[inside]] = inside
            self._tabled = len(known)
        return self._codes


@dataclass(eq=False)
class Column:
    """For as long as every id has one value in it, a column is kept by id and not by row."""

    name: str
    kind: Kind | None
    dictionary: _Dictionary | None
    by_id: Values | None = None
    by_row: Values = field(default_factory=lambda: np.empty(0, bool))

    def extend(self, values: Values) -> None:
        """Growing in place spares the second copy that joining pieces would need."""
        self.by_row = self.by_row.astype(np.result_type(self.by_row, values), copy=False)
        self.by_row.resize(len(self.by_row) + len(values), refcheck=False)
        self.by_row[len(self.by_row) - len(values) :] = values

    def read(self, column: pa.Array) -> Values:
        if self.dictionary is not None:
            return self.dictionary.codes(column).astype(_holding(len(self.dictionary)), copy=False)
        if not _is_numeric(column.type):
            raise FedvisError(f'The column "{self.name}" holds numbers in one file and text in another.')
        values = _numbers(column.cast(pa.float64()) if column.null_count or _is_decimal(column) else column)
        if values.dtype.kind == "f":
            return narrowed(values) if self.kind is Kind.SCORE else values
        return _compact(values)

    def missing(self, values: Values) -> NDArray[np.bool_]:
        return values != values if self.dictionary is None else values < 0

    def decoder(self) -> Callable[[Values], Values]:
        return self.dictionary.decoder() if self.dictionary is not None else lambda values: values

    def cells(self, values: Values) -> list[object]:
        """As Python's own values, which round no number; None or NaN where missing."""
        known = None if self.dictionary is None else [*self.dictionary.values().tolist(), None]
        return [known[value] if known else value for value in values.tolist()]


@dataclass
class Gathered:
    columns: list[Column] = field(default_factory=list)
    ids: Column | None = None
    rows: int = 0

    def by_row(self, column: Column) -> Values:
        return column.by_id.take(self.ids.by_row) if column.by_id is not None and self.ids else column.by_row

    def add(self, table: pa.Table, kind_of: Callable[[str], Kind | None]) -> None:
        arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if not self.columns:
            self._begin(table.column_names, arrays, kind_of)
        known = len(self.ids.dictionary or ()) if self.ids else 0
        values = [column.read(array) for column, array in zip(self.columns, arrays, strict=True)]
        values = self._without_blank_rows(values)
        self.rows += len(values[0])
        if self.ids is None:
            for column, part in zip(self.columns, values, strict=True):
                column.extend(part)
            return
        ids = values[self.columns.index(self.ids)]
        if ids.min(initial=0) < 0:
            row = self.rows - len(ids) + int(ids.argmin()) + 1
            raise FedvisError(f'Row {row:,} has nothing in the column "{self.ids.name}".')
        fresh = np.flatnonzero(ids >= known)
        examples = np.empty(len(self.ids.dictionary or ()) - known, np.intp)
        examples[ids[fresh].astype(np.intp) - known] = fresh
        for column, part in zip(self.columns, values, strict=True):
            if column.by_id is not None:
                column.by_id = np.concatenate([column.by_id, part[examples]]) if known else part[examples]
                if same(column.by_id.take(ids), part):
                    continue
                column.by_row = self.by_row(column)
                column.by_id = None
            if column is not self.ids:
                column.extend(part)
        self.ids.extend(ids)

    def _begin(self, names: list[str], arrays: list[pa.Array], kind_of: Callable[[str], Kind | None]) -> None:
        names = [name.strip() or f"Unnamed: {i}" for i, name in enumerate(names)]
        if len(set(names)) < len(names):
            raise FedvisError(f'Two columns are called "{max(names, key=names.count)}". Rename one of them.')
        for name, array in zip(names, arrays, strict=True):
            kind = kind_of(name)
            if kind in (Kind.ID, Kind.PARTY, Kind.OWNER) and _has_fractions(array):
                kind = None
            is_coded = kind in (*KEYS, Kind.ID) or not _is_numeric(array.type)
            self.columns.append(Column(name, kind, _Dictionary() if is_coded else None))
        candidates = [c for c, a in zip(self.columns, arrays, strict=True) if a.null_count < len(a)]
        self.ids = min(
            (c for c in candidates if c.kind is Kind.ID), key=lambda c: id_rank(c.name), default=None
        )
        for column in self.columns:
            if self.ids and column is not self.ids:
                column.by_id = np.empty(0)

    def _without_blank_rows(self, values: list[Values]) -> list[Values]:
        blank = np.ones(len(values[0]), bool)
        for column, part in zip(self.columns, values, strict=True):
            blank &= column.missing(part)
            if not blank.any():
                return values
        return [part[~blank] for part in values]


def gather(batches: Iterator[pa.RecordBatch], kind_of: Callable[[str], Kind | None]) -> Gathered:
    """One thread takes in a stretch of rows while this one reads the next."""
    gathered = Gathered()
    with ThreadPoolExecutor(1) as pool:
        busy: Future[None] | None = None
        for stretch in _stretches(batches):
            if busy:
                busy.result()
            busy = pool.submit(gathered.add, stretch, kind_of)
        if busy:
            busy.result()
    return gathered


def _stretches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    cells = 0
    for batch in batches:
        if waiting and batch.schema != waiting[0].schema:
            yield pa.Table.from_batches(waiting)
            waiting, cells = [], 0
        if len(batch) and batch.num_columns:
            waiting.append(batch)
            cells += len(batch) * batch.num_columns
        if cells >= _CELLS:
            yield pa.Table.from_batches(waiting)
            waiting, cells = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _numbers(column: pa.Array) -> Values:
    return column.to_numpy(zero_copy_only=False)


def _is_decimal(column: pa.Array) -> bool:
    return bool(pa.types.is_decimal(column.type))


def _is_numeric(kind: pa.DataType) -> bool:
    tests: Sequence[Callable[[pa.DataType], bool]]
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _has_fractions(column: pa.Array) -> bool:
    return bool(pa.types.is_floating(column.type) and (np.modf(_numbers(column))[0] > 0).any())


def _compact(values: Values) -> Values:
    if values.dtype.kind != "i":
        return values
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return values.astype(_holding(largest), copy=False)


def _holding(largest: int) -> np.dtype[np.signedinteger]:
    return np.min_scalar_type(-min(largest + 1, 2**63))
