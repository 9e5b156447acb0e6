"""CSV and TSV, gzipped or not, read as a stream."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Table
from fedvis.importers.reading import File
from fedvis.importers.reading.cells import MISSING, arrow_type, forms_of, typed
from fedvis.importers.reading.dialect import Dialect, dialect_of
from fedvis.progress import report
from fedvis.run.limits import check_compression
from fedvis.words import counted

_BLOCK = 2**20  # bytes in a batch, which must hold a whole row
_MOST_THREADS = 16
_SMALL = 2**18  # bytes of file below which every cell is looked at before any is typed


def read(file: File) -> Iterator[Array | Table]:
    dialect = dialect_of(file)
    if dialect is None:
        file.job.leave_out(file.location.name, "empty")
    elif dialect.header:
        yield Table(file.path, partial(_read, file, dialect))
    else:
        batches = _read(file, dialect, list)
        values = np.concatenate(
            [np.column_stack([np.asarray(c) for c in batch.columns]) for batch in batches]
        )
        yield Array.of(file.path, values[:, 0] if dialect.width == 1 else values)


def _read(file: File, dialect: Dialect, consume: Callable[[Iterator[pa.RecordBatch]], Any]) -> Any:
    """A large file is parsed straight to the types that its start has. Any surprise means the careful way."""
    with file.reading(pa.ArrowException):
        if file.size > _SMALL:
            start = [batch[:1_000] for batch in islice(_cells(file, dialect), 1)]
            forms = forms_of(start, dialect.width)
            if not any(form.endswith("groups") for form in forms):
                with suppress(pa.ArrowInvalid):
                    return consume(_parsed(file, dialect, forms))
        forms = forms_of(_cells(file, dialect), dialect.width)
        return consume(typed(batch, forms) for batch in _cells(file, dialect))


@contextmanager
def _opened(file: File) -> Iterator[tuple[pa.NativeFile, Callable[[int], None]]]:
    """The file as UTF-8, and a function to call with the size of each piece that was read.

    The stream is Arrow's own: a thread that reads ahead in one of Python's can abort the program as it ends.
    """
    label, unpacked = f"Reading {file.location.name}", 0
    with _recoded(file) if file.job.file_encoding else pa.OSFile(os.fsencode(file.location)) as raw:
        size = raw.size()

        def tell(more: int) -> None:
            nonlocal unpacked
            unpacked += more
            check_compression(f"The start of {file.location}", unpacked, raw.tell())
            report(label, min(raw.tell(), size - 1), size)

        is_packed = file.is_gzipped and not file.job.file_encoding
        yield pa.CompressedInputStream(raw, "gzip") if is_packed else raw, tell
    report(label, size, size)


def _recoded(file: File) -> pa.NativeFile:
    recoded = pa.BufferOutputStream()
    with file.text() as stream:
        while block := stream.read(_BLOCK):
            recoded.write(block.encode())
            check_compression(str(file.location), recoded.tell(), file.size)
    return pa.BufferReader(recoded.getvalue())


def _parsed(file: File, dialect: Dialect, forms: list[str]) -> Iterator[pa.RecordBatch]:
    """Arrow streams on one core only, so blocks of whole rows go to a pool of threads."""
    types = {str(i): arrow_type(form, dialect.names[i]) for i, form in enumerate(forms)}
    point = "," if "comma" in forms else "."
    converting = pa.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=point)

    def parse(block: bytes, skip: int) -> list[pa.RecordBatch]:
        parsing = pa.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=b'"' in block)
        table = pa.csv.read_csv(
            pa.BufferReader(block), _reading(types, skip, len(block)), parsing, converting
        )
        return table.rename_columns(dialect.names).to_batches()

    threads = min(pa.cpu_count(), _MOST_THREADS)
    waiting: deque[Future[list[pa.RecordBatch]]] = deque()
    with _opened(file) as (stream, tell), ThreadPoolExecutor(threads) as pool:
        for index, block in enumerate(_blocks(io.BufferedReader(stream))):
            waiting.append(pool.submit(parse, block, 0 if index else dialect.skip))
            tell(len(block))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Stretches that end at a line feed outside quotes."""
    while block := stream.read(_BLOCK):
        lines = [block]
        quotes = block.count(b'"') if b'"' in block else 0  # finding is much faster than counting
        while (quotes % 2 or not lines[-1].endswith(b"\n")) and (line := stream.readline(_BLOCK)):
            if len(lines) > 100:
                raise pa.ArrowInvalid("A row does not end.")
            quotes += line.count(b'"')
            lines.append(line)
        yield b"".join(lines)


def _cells(file: File, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    """Rows as text, without empty rows and the copies of the header that joining files leaves."""
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a") or row.text.startswith("#"):
            return "skip"
        cells = counted(row.actual_columns, "cell")
        ragged.append(f"a row has {cells} where the table has {dialect.width}: {row.text[:120]!r}")
        return "error"

    types = {str(i): pa.string() for i in range(dialect.width)}
    reading = _reading(types, dialect.skip, _BLOCK)
    parsing = pa.csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    with _opened(file) as (stream, tell):
        try:
            for batch in pa.csv.open_csv(stream, reading, parsing, pa.csv.ConvertOptions(column_types=types)):
                tell(batch.nbytes - 3 * len(batch) * dialect.width)  # An offset stands for a delimiter.
                yield _without_header(batch.rename_columns(dialect.names), dialect.header)
        except pa.ArrowInvalid as error:
            if ragged:
                raise FedvisError(
                    f"{file.location}: {ragged[0]}\nIs it cut short? Mend it, or leave it out with --ignore."
                ) from None
            if "invalid UTF8" in str(error):
                raise UnicodeError from None
            if "Empty CSV" not in str(error):
                raise


def _reading(types: dict[str, pa.DataType], skip: int, block: int) -> Any:
    """Columns go by number, since a header may hold a name twice."""
    return pa.csv.ReadOptions(column_names=list(types), skip_rows=skip, block_size=block, use_threads=False)


def _without_header(batch: pa.RecordBatch, header: list[str] | None) -> pa.RecordBatch:
    if not header:
        return batch
    differs = np.zeros(len(batch), bool)
    for column, name in zip(batch.columns, header, strict=True):
        differs |= np.asarray(pc.not_equal(column, name))
        if differs.all():
            return batch
    return batch.filter(differs)
