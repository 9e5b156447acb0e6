"""The columns of an Arrow table as named arrays: numbers, text as codes, or lists of one length."""

from collections.abc import Iterator
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvis.errors import FedvisError
from fedvis.importers.arrays import ArrayPath, NamedArray
from fedvis.importers.formats.file import NamedTable
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Factors, Values
from fedvis.kernels.threads import CORES, parallel_chunks, parallel_map

_SHORTEST_STRETCH = 2**21  # rows of text that one core encodes
_SHORTEST_PERIODIC = 10_000  # rows of text in which a period is looked for


def columns_of(table: NamedTable, report: ImportReport) -> Iterator[NamedArray]:
    names = [name.strip() or f"Unnamed: {i}" for i, name in enumerate(table.rows.column_names)]
    if len(set(names)) < len(names):
        raise FedvisError(f'{"/".join(table.path)}: Two columns are called "{mode(names)}". Rename one.')
    paths = [(*table.path, name) for name in names]

    def convert(index: int) -> NamedArray | None:
        try:
            return _array(paths[index], table.rows.column(index))
        except (pa.ArrowException, UnicodeError):
            return None

    for path, array in zip(paths, parallel_map(convert, range(len(paths))), strict=True):
        if array:
            yield array
        else:
            report.leave_out("/".join(path), "neither numbers, text nor lists of numbers of one length")


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _array(path: ArrayPath, column: pa.ChunkedArray) -> NamedArray | None:
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.combine_chunks().storage
    if pa.types.is_struct(column.type) and {"indices", "values"} <= {field.name for field in column.type}:
        column = pc.struct_field(column, "values")  # Spark's vector
    if pa.types.is_dictionary(column.type) and _is_numeric(column.type.value_type):
        column = column.cast(column.type.value_type)
    if _is_numeric(column.type):
        return NamedArray.of(path, _numbers(column), is_column=True)
    if is_list(column.type) and _is_numeric(column.type.value_type):
        widths = pc.list_value_length(column).unique().drop_null().to_pylist()
        if len(widths) != 1:
            return None
        values = np.full((len(column), widths[0]), np.nan)
        values[np.asarray(column.is_valid())] = _numbers(pc.list_flatten(column)).reshape(-1, widths[0])
        return NamedArray.of(path, values, is_column=True)
    if pa.types.is_nested(column.type):
        return None
    return NamedArray.of(path, np.empty(0), is_column=True).with_texts(_text_factors(column))


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _numbers(column: pa.ChunkedArray) -> Values:
    is_native = not column.null_count and not pa.types.is_decimal(column.type)
    return np.asarray(column if is_native else column.cast(pa.float64()))


def _dictionary_encoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each core takes a long stretch of rows, since their dictionaries must be merged afterwards."""
    if not pa.types.is_string(column.type) or column.nbytes >= 2**31:
        column = column.cast(pa.large_string())

    def encode(start: int, stop: int) -> pa.Array:
        return column[start:stop].dictionary_encode().combine_chunks()

    return pa.chunked_array(
        parallel_chunks(encode, len(column), max(_SHORTEST_STRETCH, len(column) // CORES + 1))
    )


def _period(column: pa.ChunkedArray) -> int | None:
    """Find after how many rows the column starts over, as ids do in each epoch. Comparing beats hashing."""
    if not pa.types.is_string(column.type) or len(column) < _SHORTEST_PERIODIC or column.null_count:
        return None
    period = pc.index(column[1:], column[0]).as_py() + 1
    return period if period and column[period:].equals(column[:-period]) else None


def _text_factors(column: pa.ChunkedArray) -> Factors:
    """Cells are trimmed, and an empty one is missing."""
    if period := _period(column):
        codes, levels = _text_factors(column[:period])
        return Factors(np.tile(codes, -(-len(column) // period))[: len(column)], levels)
    if not pa.types.is_dictionary(column.type):
        column = _dictionary_encoded(column)
    cells = column.combine_chunks()
    texts = cells.dictionary.cast(pa.large_string())
    codes = np.asarray(cells.indices.fill_null(-1) if cells.null_count else cells.indices)
    trimmed = pc.utf8_trim(texts, " \t\r\n\0\N{NO-BREAK SPACE}")
    levels = pc.if_else(pc.equal(trimmed, ""), None, trimmed).dictionary_encode()
    if len(levels.dictionary) < len(texts):
        codes = np.append(levels.indices.fill_null(-1), -1)[codes]
    narrow = codes.astype(np.min_scalar_type(-len(texts) - 1), copy=False)
    return Factors(narrow, np.asarray(levels.dictionary, object))
