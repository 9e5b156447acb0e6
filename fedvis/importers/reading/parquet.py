"""Parquet, read as a stream."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedvis.importers.arrays import Array, Table
from fedvis.importers.reading import File
from fedvis.importers.reading.documents import is_instance, unfolded
from fedvis.progress import report
from fedvis.run.limits import check_compression

_CELLS = 2**20  # in a batch


def read(file: File) -> Iterator[Array | Table]:
    with file.reading(pa.ArrowException):
        with _opened(file) as parquet:
            _check_declared(parquet, file)
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        lists = [field.name for field in schema if _is_list(field.type)]
        first = next(_batches(file, 1), None) if lists else None
        widths = {name: len(first[name][0].values or ()) for name in lists} if first else {}
        if first and not is_instance(first.to_pylist()[0], rows):
            yield from unfolded([row for batch in _batches(file, 16) for row in batch.to_pylist()], file.path)
            return

    def read_table(consume: Callable[[Iterator[pa.RecordBatch]], Any]) -> Any:
        with file.reading(pa.ArrowException):
            batches = _batches(file, _CELLS // (len(schema) + sum(widths.values()) or 1) + 1)
            return consume(_flat(batch, widths, file) for batch in batches)

    yield Table(file.path, read_table)


@contextmanager
def _opened(file: File) -> Iterator[pa.parquet.ParquetFile]:
    """With all text as dictionaries, so that a long string that comes again and again is unpacked once."""
    with pa.OSFile(os.fsencode(file.location)) as stream:
        about = pa.parquet.read_metadata(stream)
        texts = [column.path for column in about.schema if column.physical_type == "BYTE_ARRAY"]
        yield pa.parquet.ParquetFile(stream, metadata=about, read_dictionary=texts, pre_buffer=False)


def _check_declared(parquet: pa.parquet.ParquetFile, file: File) -> None:
    groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    size = sum(max(group.num_rows * group.num_columns, group.total_byte_size) for group in groups)
    check_compression(str(file.location), size, file.size)
    if lists := [index for index, column in enumerate(parquet.schema) if column.max_repetition_level]:
        parquet.scan_contents()  # This raises an error for damage on which `column` would abort the program.
        values = sum(group.column(index).num_values for group in groups for index in lists)
        check_compression(str(file.location), 4 * values, file.size)


def _batches(file: File, rows: int) -> Iterator[pa.RecordBatch]:
    done = size = 0
    with _opened(file) as parquet:
        for batch in parquet.iter_batches(rows):
            done, size = done + len(batch), size + sum(map(_size, batch.columns))
            check_compression(str(file.location), size, file.size)
            report(f"Reading {file.location.name}", done, parquet.metadata.num_rows)
            yield batch


def _size(column: pa.Array) -> int:
    """The bytes of its text, were each cell spelled out."""
    if pa.types.is_struct(column.type):
        return sum(map(_size, column.flatten()))
    if _is_list(column.type):
        return _size(column.flatten())
    if not pa.types.is_dictionary(column.type):
        return 0
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _flat(batch: pa.RecordBatch, widths: dict[str, int], file: File) -> pa.RecordBatch:
    """Spread each column of lists over numbered columns."""
    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in widths and not pa.types.is_nested(column.type.value_type):
            names += [f"{name}_{i}" for i in range(widths[name])]
            columns += [pc.list_element(column, i) for i in range(widths[name])]
        elif pa.types.is_nested(column.type):
            file.job.leave_out(name, "neither numbers nor text")
        else:
            names.append(name)
            columns.append(column)
    return pa.record_batch(columns, names=names)
