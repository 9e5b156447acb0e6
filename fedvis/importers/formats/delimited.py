"""CSV and TSV, gzipped or not, read as a stream."""

import csv
import gzip
import io
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Table
from fedvis.importers.files import File
from fedvis.importers.formats.cells import MISSING, arrow_type, forms_of, typed
from fedvis.progress import report
from fedvis.run.limits import MOST, check_unpacked

_HEAD = 2**20  # characters that show the dialect
_BLOCK = 2**20  # bytes in a batch, which must hold a whole row
_MOST_THREADS = 16
_SMALL = 2**18  # bytes of file below which every cell is looked at before any is typed


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    skip: int  # lines before the first row of values
    header: list[str] | None
    width: int

    @property
    def names(self) -> list[str]:
        return self.header or [str(i) for i in range(self.width)]


def read(file: File) -> Iterator[Array | Table]:
    with file.location.open("rb") as raw, file.reading(csv.Error, LookupError):
        head = io.TextIOWrapper(_unzipped(raw, file), file.encoding, newline="").read(_HEAD)
        if head.count("\0") > len(head) / 4:  # UTF-16 without its mark
            raise UnicodeError
        dialect = _dialect(head, file.suffix)
    if dialect is None:
        file.account.leave_out(file.location.name, "empty")
    elif dialect.header is None:
        yield _bare_array(file, dialect)
    else:
        yield Table(file.path, lambda consume: _read(file, dialect, consume))


def _unzipped(raw: IO[bytes], file: File) -> Any:
    return gzip.open(raw) if file.location.suffix.lower() == ".gz" else raw


def _dialect(head: str, suffix: str) -> _Dialect | None:
    """Choose the delimiter that gives most rows the same number of cells, then find the header."""
    whole = head if len(head) < _HEAD else head[: head.rfind("\n")]
    best: tuple[tuple[bool, float, int], str, list[tuple[int, list[str]]]] | None = None
    for delimiter in "\t;|," + " " * (suffix == ".txt"):
        reader = csv.reader(io.StringIO(whole, newline=""), delimiter=delimiter)
        rows = [(reader.line_num, row) for row in islice(reader, 200) if "".join(row).strip()]
        rows = [(line, row) for line, row in rows if not row[0].startswith("# ") or len(row) > 1]
        if not rows:
            continue
        width, count = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0]
        merit = (width > 1, count / len(rows), width)
        if best is None or merit[:2] > best[0][:2]:
            best = merit, delimiter, rows
    if best is None:
        return None
    (_, _, width), delimiter, rows = best
    # A title may be padded with empty cells to the table's width.
    filled = [sum(bool(cell.strip()) for cell in row) if len(row) >= width else 0 for _, row in rows]
    first = next(
        i for i, count in enumerate(filled) if count > max(filled) / 2 or count == max(filled) - 1 > 0
    )
    line, cells = rows[first]
    cells = [cell.strip() for cell in cells]
    if _is_header(cells, [row for _, row in rows[first + 1 :]]):
        cells[0] = cells[0].removeprefix("# ")  # as numpy.savetxt writes it
        return _Dialect(delimiter, line, cells[:width], width)
    skip = line if _is_counting(cells, [row for _, row in rows[first + 1 :]]) else line - 1
    return _Dialect(delimiter, skip, None, width)


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    if len(cells) == 1 and cells in below:
        return False
    return not cells[0] or forms_of([pa.record_batch([pa.array(cells)], names=["row"])], 1) == ["text"]


def _is_counting(cells: list[str], below: list[list[str]]) -> bool:
    """Whether `cells` are the names 0, 1, 2 that pandas gives to the columns of an array of fractions."""
    fractions = bool(below) and all(not cell.strip().isdigit() for row in below for cell in row)
    return fractions and cells == [str(i) for i in range(len(cells))]


def _bare_array(file: File, dialect: _Dialect) -> Array:
    table = _read(file, dialect, lambda batches: [b.columns for b in batches])
    parts = [np.column_stack([c.to_numpy(zero_copy_only=False) for c in columns]) for columns in table]
    values = np.concatenate(parts)
    return Array.of(file.path, values[:, 0] if dialect.width == 1 else values)


def _read(file: File, dialect: _Dialect, consume: Callable[[Iterator[pa.RecordBatch]], Any]) -> Any:
    """A large file is parsed straight to the types that its start has. Any surprise means the careful way."""
    with file.reading(pa.ArrowException):
        if file.location.stat().st_size > _SMALL and not file.options.file_encoding:
            start = [batch[:1_000] for batch in islice(_cells(file, dialect), 1)]
            forms = forms_of(start, dialect.width)
            if not any(form.endswith("groups") for form in forms):
                with suppress(pa.ArrowInvalid):
                    return consume(_parsed(file, dialect, forms))
        forms = forms_of(_cells(file, dialect), dialect.width)
        return consume(typed(batch, forms) for batch in _cells(file, dialect))


@contextmanager
def _opened(file: File) -> Iterator[tuple[IO[bytes], Callable[[], None]]]:
    """The file's bytes, and a function that reports how far they have been read."""
    size, label = file.location.stat().st_size, f"Reading {file.location.name}"
    with file.location.open("rb") as raw:
        stream = _unzipped(raw, file)

        def tell() -> None:
            if stream is not raw:
                check_unpacked(str(file.location), min(stream.tell(), MOST["bytes in one array"]), size)
            report(label, min(raw.tell(), size - 1), size)

        yield stream, tell
    report(label, size, size)


def _parsed(file: File, dialect: _Dialect, forms: list[str]) -> Iterator[pa.RecordBatch]:
    """Arrow streams on one core only, so blocks of whole rows go to a pool of threads."""
    types = dict(zip(map(str, range(dialect.width)), map(arrow_type, forms, dialect.names), strict=True))
    point = "," if "comma" in forms else "."
    convert = pa.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=point)

    def parse(block: bytes, skip: int) -> list[pa.RecordBatch]:
        table = pa.csv.read_csv(
            pa.BufferReader(block),
            pa.csv.ReadOptions(
                column_names=list(types), skip_rows=skip, block_size=len(block), use_threads=False
            ),
            pa.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=b'"' in block),
            convert,
        )
        return table.rename_columns(dialect.names).to_batches()

    threads = min(pa.cpu_count(), _MOST_THREADS)
    waiting: deque[Future[list[pa.RecordBatch]]] = deque()
    with _opened(file) as (stream, tell), ThreadPoolExecutor(threads) as pool:
        for index, block in enumerate(_blocks(stream)):
            waiting.append(pool.submit(parse, block, 0 if index else dialect.skip))
            tell()
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Stretches that end at a line feed outside quotes."""
    while block := stream.read(_BLOCK):
        lines = [block]
        quotes = block.count(b'"') if b'"' in block else 0
        while (quotes % 2 or not lines[-1].endswith(b"\n")) and (line := stream.readline(_BLOCK)):
            if len(lines) > 100:
                raise pa.ArrowInvalid("A row does not end.")
            quotes += line.count(b'"')
            lines.append(line)
        yield b"".join(lines)


def _cells(file: File, dialect: _Dialect) -> Iterator[pa.RecordBatch]:
    """Rows as text, without empty rows and the copies of the header that joining files leaves."""
    types = {str(i): pa.string() for i in range(dialect.width)}
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a") or row.text.startswith("#"):
            return "skip"
        ragged.append(row)
        return "error"

    encoding = file.options.file_encoding or "utf8"
    reading = pa.csv.ReadOptions(
        column_names=list(types),
        skip_rows=dialect.skip,
        block_size=_BLOCK,
        encoding=encoding,
        use_threads=False,
    )
    parsing = pa.csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    with _opened(file) as (stream, tell):
        try:
            for batch in pa.csv.open_csv(stream, reading, parsing, pa.csv.ConvertOptions(column_types=types)):
                tell()
                yield _without_headers(batch.rename_columns(dialect.names), dialect)
        except pa.ArrowInvalid as error:
            if ragged:
                raise FedvisError(
                    f"{file.location}: a row has {ragged[0].actual_columns} cells where the table has "
                    f"{dialect.width}: {ragged[0].text[:120]!r}"
                ) from None
            if "invalid UTF8" in str(error):
                raise UnicodeError from None
            if "Empty CSV" not in str(error):
                raise


def _without_headers(batch: pa.RecordBatch, dialect: _Dialect) -> pa.RecordBatch:
    differs = np.zeros(len(batch), bool)
    for column, name in zip(batch.columns, dialect.header or (), strict=False):
        differs |= pc.not_equal(column, name).to_numpy(zero_copy_only=False)
        if differs.all():
            return batch
    return batch.filter(differs) if dialect.header else batch
