"""Reading the user's text data: line-based formats, and a table of domain names."""

import bz2
import csv
import gzip
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.archives import check_stream

T = TypeVar("T")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_NAME_COLUMNS = ("domain", "host", "name", "text")
_LABEL_COLUMNS = ("label", "class", "is_dga", "isdga")
_FAMILY_COLUMNS = ("family", "subclass")
_LABELS = {
    **dict.fromkeys(("benign", "legit", "0", "false"), False),
    **dict.fromkeys(("dga", "malicious", "1", "true"), True),
}


def cache_last_file(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache the last file read while it is unchanged, or a sweep of small runs would do little else."""
    cached = lru_cache(maxsize=1)(lambda path, _: read(path))

    def read_cached(path: Path) -> T:
        return cached(path, (path.resolve(), path.stat().st_mtime_ns)) if path.is_file() else read(path)

    return read_cached


def read_records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and trimmed fields of each non-empty line, in a file that may be compressed.

    This is for formats that `read_table` does not take: without a header, ragged, or packed by bzip2.
    """
    from fedvis.importers.formats.delimited import sniff  # Arrow loads only for a run on the user's data.

    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            if path.suffix.lower() in _OPENERS:
                check_stream(file.buffer, str(path), path.stat().st_size)
            head = list(islice(file, 1_000))
            dialect = sniff("".join(line for line in head if not line.startswith("#")))
            delimiter = dialect.delimiter if dialect else ","
            for number, line in enumerate(chain(head, file), 1):
                fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter))]
                if any(fields):
                    yield number, fields
    except UnicodeDecodeError:
        raise FedvisError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise FedvisError(f"{path} cannot be read: {error}") from None


def _table_rows(path: Path) -> Iterator[list[str]]:
    """Return a table's rows as trimmed text, the header first."""
    from fedvis.importers.tables import read_table  # Arrow loads only for a run on the user's names.

    table = read_table(path)
    rows = chain([table.column_names], zip(*(column.to_pylist() for column in table.columns), strict=True))
    return filter(any, (["" if cell is None else str(cell).strip() for cell in row] for row in rows))


def read_domains(path: Path) -> tuple[NDArray, NDArray[np.bool_], NDArray]:
    """Return the distinct names in a table, whether each is generated, and its family."""
    if path.is_dir():
        path = min(path.glob("domains.*"), default=path / "domains.csv")
    try:
        name, label, family = _domain_columns(path, rows := _table_rows(path))
    except FedvisError:
        if path.suffix.lower() in (".parquet", ".xlsx"):
            raise
        rows = (fields for _, fields in read_records(path))  # Real damage is met again, with its own message.
        name, label, family = _domain_columns(path, rows)
    domains: dict[str, tuple[bool, str]] = {}
    for cells in rows:
        cells += [""] * (max(name, label, family or 0) + 1 - len(cells))
        generated = _LABELS.get(cells[label].lower())
        if generated is None or not cells[name]:
            raise FedvisError(
                f"{path}: expected a name and a label ({', '.join(_LABELS)}), "
                f"but found {cells[name]!r} and {cells[label]!r}."
            )
        stated = "" if family is None else cells[family].lower()
        kind = (stated or "dga") if generated else "benign"
        domains.setdefault(cells[name].lower(), (generated, kind))  # A repeat could leak into evaluation.
    labels = np.array([generated for generated, _ in domains.values()], dtype=bool)
    if labels.all() or not labels.any():
        raise FedvisError(f"{path} must hold both benign and dga names.")
    return np.array(list(domains), object), labels, np.array([kind for _, kind in domains.values()], object)


def _domain_columns(path: Path, rows: Iterator[list[str]]) -> tuple[int, int, int | None]:
    """Find the columns of name, label and family, reading past any title and the header."""
    for cells in islice(rows, 20):
        header = [cell.lower() for cell in cells]
        name, label, family = (
            next((header.index(word) for word in words if word in header), None)
            for words in (_NAME_COLUMNS, _LABEL_COLUMNS, _FAMILY_COLUMNS)
        )
        if name is not None and label is not None:
            return name, label, family
    raise FedvisError(f"{path} has no header with the columns domain and label (family is optional).")
