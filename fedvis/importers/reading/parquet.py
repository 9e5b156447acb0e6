"""Parquet, read as a stream."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedvis.importers.arrays import Array, Table
from fedvis.importers.reading import File
from fedvis.importers.reading.documents import is_instance, unfolded
from fedvis.progress import report
from fedvis.run.limits import check_unpacked

_CELLS = 2**20  # in a batch


def read(file: File) -> Iterator[Array | Table]:
    with file.reading(pa.ArrowException), file.location.open("rb") as stream:
        parquet = pa.parquet.ParquetFile(stream)
        schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        check_unpacked(str(file.location), rows * len(schema), file.size)
        first = next(parquet.iter_batches(1), None)
        widths = {f.name: len(first[f.name][0].as_py() or ()) for f in schema if first and _is_list(f.type)}
        if first and widths and not is_instance(first.to_pylist()[0], rows):
            yield from unfolded(parquet.read().to_pylist(), file.path)
            return

    def batches() -> Iterator[pa.RecordBatch]:
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        with pa.OSFile(str(file.location)) as stream:
            done = 0
            reader = pa.parquet.ParquetFile(stream, read_dictionary=texts, pre_buffer=False)
            for batch in reader.iter_batches(_CELLS // (len(schema) + sum(widths.values())) + 1):
                done += len(batch)
                report(f"Reading {file.location.name}", done, rows)
                yield _flat(batch, widths, file)

    def read_table(consume: Callable[[Iterator[pa.RecordBatch]], Any]) -> Any:
        with file.reading(pa.ArrowException):
            return consume(batches())

    yield Table(file.path, read_table)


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
