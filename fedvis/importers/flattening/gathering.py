"""Take in a table batch by batch, keeping no more of it than the run will need."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvis.errors import FedvisError
from fedvis.importers.names.words import Kind, id_rank
from fedvis.importers.values import Values, has_fractions, same, spelled

_CELLS = 2**20  # taken in at once
_NAMING = (Kind.ID, Kind.PARTY, Kind.OWNER)


class Dictionary:
    """Codes in order of first appearance, the same in every batch; -1 for what is missing."""

    def __init__(self) -> None:
        self._known: pa.Array = pa.nulls(0)
        self._by_value: Values = np.empty(0, np.int8)  # the codes of small whole numbers

    def __len__(self) -> int:
        return len(self._known)

    def values(self) -> Values:
        return np.asarray(self._known)

    def decoder(self) -> Callable[[Values], Values]:
        if len(self) > 2**16:  # Python's strings are large, so they are made late.
            return lambda codes: np.asarray(self._known.take(pa.array(codes, mask=codes < 0)))
        known = self.values()
        padded = np.append(known, np.array([None if known.dtype == object else np.nan]))
        return lambda codes: (known if codes.min(initial=0) >= 0 else padded).take(codes)

    def codes(self, column: pa.Array) -> Values:
        if pa.types.is_dictionary(column.type):
            codes = _compact(np.append(self.codes(column.dictionary), -1))
            if len(column.dictionary) == 1 and not column.null_count:
                return np.full(len(column), codes[0])
            return codes.take(np.asarray(column.indices.fill_null(-1)))
        column = _with_nulls(column)
        if pa.types.is_null(self._known.type):
            self._known = column[:0]
        column = column.cast(self._known.type)
        codes = self._find(column)
        if codes.min(initial=0) < 0 and len(new := column.filter(codes < 0).drop_null().unique()):
            self._known = pa.concat_arrays([self._known, new])
            self._by_value = self._by_value[:0]
            codes = self._find(column)
        return codes.astype(_type_holding(len(self)), copy=False)

    def _find(self, column: pa.Array) -> Values:
        if pa.types.is_integer(column.type) and not column.null_count and len(column):
            values = np.asarray(column)
            low, high = int(values.min()), int(values.max())
            if low >= 0 and high < 64 * len(values):  # a look-up table beats hashing
                table = self._table(high)
                return np.full(len(values), table[low]) if low == high else table.take(values)
        return np.asarray(pc.index_in(column, self._known).fill_null(-1))

    def _table(self, high: int) -> Values:
        if high >= len(self._by_value):
            known = self.values()
            self._by_value = np.full(high + 1, -1, _type_holding(len(known)))
            inside = np.flatnonzero((known >= 0) & (known <= high))
            self._by_value[known[inside]] = inside
        return self._by_value


def _compact(values: Values) -> Values:
    """Whole numbers in the smallest type that holds them."""
    if values.dtype.kind != "i":
        return values
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return values.astype(_type_holding(largest), copy=False)


def _type_holding(largest: int) -> np.dtype[np.signedinteger]:
    return np.min_scalar_type(-min(largest + 1, 2**63))


def _with_nulls(column: pa.Array) -> pa.Array:
    """Numbers or trimmed text, with null for NaN and for an empty cell."""
    if pa.types.is_integer(column.type):
        return column
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    texts = pc.utf8_trim(column.cast(pa.string()), " \t\r\n\0\N{NO-BREAK SPACE}")
    return pc.if_else(pc.equal(texts, ""), None, texts)


@dataclass(eq=False)
class Column:
    """Numbers, or codes into a dictionary. While every id has one value, they are kept by id, not by row."""

    name: str
    kind: Kind | None
    dictionary: Dictionary | None
    by_id: Values | None = None
    by_row: Values = field(default_factory=lambda: np.empty(0, bool))

    @property
    def count(self) -> int:
        """How many values its dictionary has."""
        return len(self.dictionary or ())

    def names(self) -> list[str]:
        """The text of each code."""
        return list(map(spelled, self.dictionary.values().tolist())) if self.dictionary else []

    def decoder(self) -> Callable[[Values], Values]:
        return self.dictionary.decoder() if self.dictionary is not None else lambda values: values

    def encode(self, column: pa.Array) -> Values:
        if self.dictionary is not None:
            return self.dictionary.codes(column)
        if not _is_numeric(column.type):
            raise FedvisError(f'The column "{self.name}" holds numbers in one file and text in another.')
        is_native = not column.null_count and not pa.types.is_decimal(column.type)
        return _compact(np.asarray(column if is_native else column.cast(pa.float64())))

    def extend(self, values: Values) -> None:
        """Growing in place spares the second copy that joining pieces would need."""
        self.by_row = self.by_row.astype(np.result_type(self.by_row, values), copy=False)
        self.by_row.resize(len(self.by_row) + len(values), refcheck=False)
        self.by_row[len(self.by_row) - len(values) :] = values


class Gathered:
    def __init__(self, batches: Iterator[pa.RecordBatch], kind_of: Callable[[str], Kind | None]) -> None:
        """One thread takes in a stretch of rows while this one reads the next."""
        self.columns: list[Column] = []
        self.ids: Column | None = None
        self.rows = 0
        with ThreadPoolExecutor(1) as pool:
            busy: Future[None] | None = None
            for stretch in _stretches(batches):
                if busy:
                    busy.result()
                else:
                    self._begin(stretch, kind_of)
                busy = pool.submit(self._add, stretch)
            if busy:
                busy.result()
        self.kinds = {column.kind for column in self.columns}

    def by_row(self, column: Column) -> Values:
        return column.by_id.take(self.ids.by_row) if column.by_id is not None and self.ids else column.by_row

    def _begin(self, table: pa.Table, kind_of: Callable[[str], Kind | None]) -> None:
        names = [name.strip() or f"Unnamed: {i}" for i, name in enumerate(table.column_names)]
        if len(set(names)) < len(names):
            raise FedvisError(f'Two columns are called "{mode(names)}". Rename one of them.')
        possible_ids = []
        for name, cells in zip(names, table.columns, strict=True):
            kind = kind_of(name)
            if kind in _NAMING and pa.types.is_floating(cells.type) and has_fractions(np.asarray(cells)):
                kind = None
            is_coded = kind in (*_NAMING, Kind.EPOCH) or not _is_numeric(cells.type)
            self.columns.append(Column(name, kind, Dictionary() if is_coded else None))
            if kind is Kind.ID and cells.null_count < len(cells):
                possible_ids.append(self.columns[-1])
        self.ids = min(possible_ids, key=lambda column: id_rank(column.name), default=None)
        for column in self.columns:
            if self.ids and column is not self.ids:
                column.by_id = np.empty(0)

    def _add(self, table: pa.Table) -> None:
        known = self.ids.count if self.ids else 0
        arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
        parts = {column: column.encode(array) for column, array in zip(self.columns, arrays, strict=True)}
        parts = _without_blank_rows(parts)
        if self.ids:
            self._keep_by_id(parts, self.ids, known)
        for column, part in parts.items():
            if column.by_id is None:
                column.extend(part)
        self.rows += len(parts[self.columns[0]])

    def _keep_by_id(self, parts: dict[Column, Values], key: Column, known: int) -> None:
        """Add the values of ids past the `known` ones. A column that contradicts itself goes on by row."""
        ids = parts[key]
        if ids.min(initial=0) < 0:
            raise FedvisError(f'Row {self.rows + ids.argmin() + 1:,} has nothing in the column "{key.name}".')
        fresh = np.flatnonzero(ids >= known)
        examples = np.empty(key.count - known, np.intp)  # a row for each new id
        examples[ids[fresh].astype(np.intp) - known] = fresh
        for column, part in parts.items():
            if column.by_id is not None:
                column.by_id = np.concatenate([column.by_id, part[examples]]) if known else part[examples]
                if not same(column.by_id.take(ids), part):
                    column.by_row, column.by_id = self.by_row(column), None


def _without_blank_rows(parts: dict[Column, Values]) -> dict[Column, Values]:
    blank: Values = np.array(True)
    for column, part in parts.items():
        blank = blank & (part != part if column.dictionary is None else part < 0)
        if not blank.any():
            return parts
    return {column: part[~blank] for column, part in parts.items()}


def _stretches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    cells = 0
    for batch in batches:
        if waiting and (cells >= _CELLS or batch.schema != waiting[0].schema):
            yield pa.Table.from_batches(waiting)
            waiting, cells = [], 0
        if len(batch) and batch.num_columns:
            waiting.append(batch)
            cells += len(batch) * batch.num_columns
    if waiting:
        yield pa.Table.from_batches(waiting)


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)
