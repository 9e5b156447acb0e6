"""Tell from the start of a CSV file what parts its cells, and where its header is."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from fedvis.importers.reading import File
from fedvis.importers.reading.cells import forms_of

_HEAD = 2**20  # characters

Rows = dict[int, list[str]]  # by the line on which each ends


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    skip: int  # lines before the first row of values
    header: list[str] | None
    width: int

    @property
    def names(self) -> list[str]:
        return self.header or _counting(self.width)


def dialect_of(file: File) -> Dialect | None:
    """The delimiter is the one that gives most rows the same number of cells. None for an empty file."""
    with file.reading(csv.Error), file.text() as stream:
        head = stream.read(_HEAD)
        if head.count("\0") > len(head) / 4:  # UTF-16 without its mark is valid UTF-8, but nonsense.
            raise UnicodeError
        lines = io.StringIO(head if len(head) < _HEAD else head[: head.rfind("\n")], newline="")
        delimiters = "\t;|, " if file.suffix == ".txt" else "\t;|,"
        readings = {delimiter: rows for delimiter in delimiters if (rows := _rows(lines, delimiter))}
    if not readings:
        return None
    delimiter = max(readings, key=lambda delimiter: _evenness(readings[delimiter]))
    rows = readings[delimiter]
    width = _usual_width(rows)
    line = _first_full_row(rows, width)
    cells = [cell.strip() for cell in rows[line]]
    below = [row for later, row in rows.items() if later > line]
    if _is_header(cells, below):
        cells[0] = cells[0].removeprefix("# ")  # as numpy.savetxt writes it
        return Dialect(delimiter, line, cells[:width], width)
    # Above an array of fractions, pandas writes 0, 1, 2.
    is_counting = (
        below and cells == _counting(len(cells)) and not any(c.strip().isdigit() for r in below for c in r)
    )
    return Dialect(delimiter, line if is_counting else line - 1, None, width)


def _rows(lines: io.StringIO, delimiter: str) -> Rows:
    """Without empty ones and comments."""
    lines.seek(0)
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(reader.line_num, row) for row in islice(reader, 200) if "".join(row).strip()]
    return {line: row for line, row in rows if len(row) > 1 or not row[0].startswith("# ")}


def _usual_width(rows: Rows) -> int:
    return Counter(map(len, reversed(rows.values()))).most_common(1)[0][0]


def _evenness(rows: Rows) -> tuple[bool, float]:
    width = _usual_width(rows)
    return width > 1, sum(len(row) == width for row in rows.values()) / len(rows)


def _first_full_row(rows: Rows, width: int) -> int:
    """A title may be padded with empty cells to the table's width."""
    filled = {
        line: sum(bool(cell.strip()) for cell in row) for line, row in rows.items() if len(row) >= width
    }
    most = max(filled.values())
    return next(line for line, count in filled.items() if count > most / 2 or count == most - 1 > 0)


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    if len(cells) == 1 and cells in below:
        return False
    return not cells[0] or forms_of([pa.record_batch([pa.array(cells)], names=["row"])], 1) == ["text"]


def _counting(width: int) -> list[str]:
    return [str(index) for index in range(width)]
