"""CSV and TSV, gzipped or not."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedvis.errors import FedvisError
from fedvis.importers.arrays import NamedArray
from fedvis.importers.formats.cells import MISSING, arrow_type, header_row, is_header, number_formats, typed
from fedvis.importers.formats.file import DataFile, NamedTable
from fedvis.importers.names.vocabulary import CLASS, DataKind, has_only, kind_of
from fedvis.kernels.threads import prefetched
from fedvis.progress import report
from fedvis.run.limits import check_compression
from fedvis.words import counted

_BLOCK = 2**22  # bytes that one thread parses at a time
_LONGEST_ROW = 2**24  # bytes
_SMALL = 2**18  # bytes of file below which every cell is looked at before any is typed
_HEADINGS = CLASS | {"id", "index", "label", "name", "names"}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    skip: int  # lines before the first row of values
    header: list[str] | None
    sample: list[list[str]]  # the first rows of values, which are all of one width
    width: int


def read(file: DataFile) -> Iterator[NamedArray | NamedTable]:
    if names := _class_names(file):
        yield NamedArray.of(file.path, np.array(names))
        return
    with file.errors_named(csv.Error, pa.ArrowException):
        dialect = _sniff(file)
        table = dialect and (_parse_quickly(file, dialect) or _parse_carefully(file, dialect))
    if not dialect or not table:
        file.report.leave_out("/".join([*file.path[:-1], file.location.name]), "empty")
    elif dialect.header and (not _counts(dialect.header) or not dialect.header[0]):
        yield NamedTable(file.path, table.rename_columns(dialect.header))
    else:
        values = np.column_stack([np.asarray(column) for column in table.columns])
        doubtful = not dialect.header and _counts(dialect.sample[0])
        yield NamedArray.of(
            file.path, values[:, 0] if dialect.width == 1 else values, may_have_header=doubtful
        )


def _class_names(file: DataFile) -> list[str]:
    """Read a file such as `classes.txt`, with no header and `cat` or `0 cat` on each line."""
    if file.suffix != ".txt" or file.is_gzipped or file.size > _SMALL:
        return []
    if kind_of(file.location.stem) is not DataKind.CLASSES:
        return []
    with file.text() as stream:
        lines = filter(None, map(str.strip, stream))
        names = [re.sub(rf"^{index}[\s:,]+", "", line) for index, line in enumerate(lines)]
    is_table = any("\t" in name or name[0].isdigit() or has_only(name, _HEADINGS) for name in names)
    return names if len(set(names)) == len(names) > 1 and not is_table else []


def _counts(cells: list[str]) -> bool:
    return cells == [str(index) for index in range(len(cells))]


def _sniff(file: DataFile) -> Dialect | None:
    with file.text() as stream:
        head = stream.read(_BLOCK // 4) + stream.readline(_LONGEST_ROW)
    if head.count("\0") > len(head) / 4:  # UTF-16 without its mark is valid UTF-8, but nonsense.
        raise UnicodeError
    return sniff(head, "\t;|, " if file.suffix == ".txt" else "\t;|,")


def sniff(head: str, delimiters: str = "\t;|,") -> Dialect | None:
    """Take the delimiter that gives most of a file's first rows one number of cells. None if it is empty."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_ROW))
    has_hint = head.lstrip('"').startswith("sep=")  # Excel's line that names the delimiter
    delimiters = head.lstrip('"')[4:5] if has_hint else delimiters
    lines, best, dialect = io.StringIO(head, newline=""), (False, 0.0), None
    for delimiter in delimiters:
        try:
            quoted, rows = True, _first_rows(lines, has_hint, delimiter=delimiter, strict=delimiter == "\t")
        except csv.Error:  # Many tools write TSV with no quoting, so a quote is an ordinary character.
            quoted, rows = False, _first_rows(lines, has_hint, delimiter=delimiter, quoting=csv.QUOTE_NONE)
        for width, count in Counter(map(len, reversed(rows.values()))).most_common(1):
            if (evenness := (width > 1, count / len(rows))) > best:
                line = header_row(rows, width)
                first = [cell.strip() for cell in rows[line][:width]]
                first[0] = first[0].removeprefix("# ")  # as numpy.savetxt writes a header
                below = [row for later, row in rows.items() if later > line and len(row) == width]
                best, dialect = evenness, Dialect(delimiter, quoted, line, first, below, width)
    if dialect and dialect.header and not is_header(dialect.header, dialect.sample):
        return replace(dialect, skip=dialect.skip - 1, header=None, sample=[dialect.header, *dialect.sample])
    return dialect


def _first_rows(lines: io.StringIO, has_hint: bool, **dialect: Any) -> dict[int, list[str]]:
    """Give them by the line on which each ends, without empty ones and comments."""
    lines.seek(0)
    reader = csv.reader(lines, **dialect)
    rows = [(reader.line_num, row) for row in islice(reader, has_hint, 200) if "".join(row).strip()]
    return {line: row for line, row in rows if len(row) > 1 or not row[0].startswith("# ")}


def _blocks(file: DataFile) -> Iterator[bytes]:
    """Yield the file as UTF-8, in pieces that end at a line feed outside quotes, or are far too long."""
    label, unpacked, size = f"Reading {file.location.name}", 0, file.size
    with pa.OSFile(os.fsencode(file.location)) as raw:
        source = pa.CompressedInputStream(raw, "gzip") if file.is_gzipped else raw
        stream = io.BufferedReader(
            pa.transcoding_input_stream(source, file.foreign_encoding or "utf8", "utf8")
        )
        while block := stream.read(_BLOCK):
            lines = [block]
            quotes = block.count(b'"') if b'"' in block else 0  # Finding is much faster than counting.
            while (quotes % 2 or not lines[-1].endswith(b"\n")) and len(lines) < 30:
                lines.append(stream.readline(_BLOCK))
                quotes += lines[-1].count(b'"')
            unpacked += sum(map(len, lines))
            check_compression(f"The start of {file.location}", unpacked, raw.tell())
            report(label, min(raw.tell(), size - 1), size)
            yield b"".join(lines)
    report(label, size, size)


def _parse(data: Any, dialect: Dialect, skip: int, converting: Any, **parsing: Any) -> pa.Table:
    """Arrow gets no thread of its own: one that calls Python can abort the program as it ends."""
    names = list(map(str, range(dialect.width)))  # A header may hold a name twice.
    reading = pa.csv.ReadOptions(column_names=names, skip_rows=skip, use_threads=False)
    reading.block_size = min(len(data), _LONGEST_ROW) + 1
    options = pa.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quoted and '"', **parsing)
    return pa.csv.read_csv(pa.BufferReader(data), reading, options, converting)


def _parse_quickly(file: DataFile, dialect: Dialect) -> pa.Table | None:
    """Parse a large file on all cores, straight to the types of its first rows. None on any surprise."""
    if file.size <= _SMALL or not dialect.sample:
        return None
    sample = [pa.array(cells) for cells in zip(*dialect.sample, strict=True)]
    formats = number_formats(sample)
    if any(form.endswith("groups") for form in formats) or not {"whole", "point", "comma"} & set(formats):
        return None
    types = {str(i): arrow_type(form, sample[i]) for i, form in enumerate(formats)}
    point = "," if "comma" in formats else "."
    converting = pa.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=point)

    def parse(numbered: tuple[int, bytes]) -> pa.Table:
        block, skip = numbered[1], 0 if numbered[0] else dialect.skip
        has_quotes = dialect.quoted and b'"' in block
        table = _parse(block, dialect, skip, converting, newlines_in_values=has_quotes)
        if all(map(_has_gaps, table.columns)) or (has_quotes and _swallows_rows(table, dialect)):
            raise pa.ArrowInvalid("There may be empty rows, or a stray quote.")
        return pa.table(list(map(_narrowed, table.columns)), names=table.column_names)

    with suppress(pa.ArrowInvalid):
        tables = list(prefetched(parse, enumerate(_blocks(file))))
        return pa.concat_tables(tables, promote_options="permissive")
    return None


def _has_gaps(column: pa.ChunkedArray) -> bool:
    return bool(
        column.null_count if pa.types.is_primitive(column.type) else pc.any(pc.equal(column, "")).as_py()
    )


def _narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_integer(column.type) or column.null_count or not len(column):
        return column
    values = np.asarray(column)
    largest = max(int(values.max()), -int(values.min()))
    return pa.array(values.astype(np.min_scalar_type(-min(largest + 1, 2**63))))


def _swallows_rows(table: pa.Table, dialect: Dialect) -> bool:
    """Whether a cell holds what looks like a further row, as after a quote that was not meant as one."""
    row = rf"[\r\n]([^\r\n]*\x{ord(dialect.delimiter):02x}){{{min(max(dialect.width - 1, 1), 50)}}}"
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    texts = (getattr(c, "dictionary", c) for c in chunks if not pa.types.is_primitive(c.type))
    broken = (column.filter(pc.match_substring_regex(column, r"[\r\n]")) for column in texts)
    return any(pc.any(pc.match_substring_regex(column, row)).as_py() for column in broken)


def _parse_carefully(file: DataFile, dialect: Dialect) -> pa.Table | None:
    """Read all cells as text, and type each column by all of its cells."""
    buffer, has_quotes = pa.BufferOutputStream(), False
    for block in _blocks(file):
        buffer.write(block)
        has_quotes |= b'"' in block
    data = buffer.getvalue()
    table, fault = _cells(data, dialect)
    if dialect.quoted and has_quotes and (fault or (table and _swallows_rows(table, dialect))):
        unquoted, still_ragged = _cells(data, replace(dialect, quoted=False))
        table, fault = (table, fault) if still_ragged else (unquoted, None)
    if fault:
        raise FedvisError(f"{file.location}: {fault}\nIs it cut short? Mend that row, or remove it.")
    for unwanted in filter(None, [dialect.header, [""] * dialect.width]):  # Joining files repeats the header.
        if table:
            cells = map(pc.utf8_trim_whitespace, table.columns)
            table = table.filter(np.any(list(map(np.asarray, map(pc.not_equal, cells, unwanted))), axis=0))
    return typed(table) if table else None


def _cells(data: pa.Buffer, dialect: Dialect) -> tuple[pa.Table | None, str | None]:
    """Give the rows as text, or else what is wrong with the first that has another number of cells."""
    faults = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a") or row.text.startswith("#"):
            return "skip"
        cells = counted(row.actual_columns, "cell")
        faults.append(f"a row has {cells} where the table has {dialect.width}: {row.text[:120]!r}")
        return "error"

    converting = pa.csv.ConvertOptions(column_types={str(i): pa.string() for i in range(dialect.width)})
    try:
        parsing = {"newlines_in_values": True, "invalid_row_handler": on_ragged}
        return _parse(data, dialect, dialect.skip, converting, **parsing), None
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        return None, faults[0] if faults else str(error)[:200] if dialect.sample else None
