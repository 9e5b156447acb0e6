"""Reading the user's text files, plain or compressed: tables, and a list of domain names."""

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
_SEPARATORS = ",;\t|"
_NAME_COLUMNS = ("domain", "host", "name", "text")
_LABEL_COLUMNS = ("label", "class", "is_dga", "isdga")
_FAMILY_COLUMNS = ("family", "subclass")
_LABELS = {
    **dict.fromkeys(("benign", "legit", "0", "false"), False),
    **dict.fromkeys(("dga", "malicious", "1", "true"), True),
}


def read_once(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Keep the last file read while it is unchanged, or a sweep of small federations would do little else."""
    kept = lru_cache(maxsize=1)(lambda path, _: read(path))

    def read_or_recall(path: Path) -> T:
        return kept(path, (path.resolve(), path.stat().st_mtime_ns)) if path.is_file() else read(path)

    return read_or_recall


def _lines(path: Path) -> Iterator[str]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            if path.suffix.lower() in _OPENERS:
                check_stream(file.buffer, str(path), path.stat().st_size)
            yield from file
    except UnicodeDecodeError:
        raise FedvisError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FedvisError(f"{path} cannot be read: {error}") from None


def table(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and trimmed cells of each line that is not empty."""
    lines = _lines(path)
    top = list(islice(lines, 50))
    reader = csv.reader(chain(top, lines), delimiter=max(_SEPARATORS, key="".join(top).count))
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise FedvisError(f"{path}, line {reader.line_num}: {error}.") from None


def read_domains(path: Path) -> tuple[NDArray, NDArray[np.bool_], NDArray]:
    """The distinct names, whether each is generated, and its family."""
    if path.is_dir():
        path = min(path.glob("domains.*"), default=path / "domains.csv")
    rows = table(path)
    name, label, family = _domain_columns(path, rows)
    found: dict[str, tuple[bool, str]] = {}
    for line, cells in rows:
        cells += [""] * (max(name, label, family or 0) + 1 - len(cells))
        generated = _LABELS.get(cells[label].lower())
        if generated is None or not cells[name]:
            raise FedvisError(
                f"{path}, line {line}: expected a name and a label ({', '.join(_LABELS)}), "
                f"but found {cells[name]!r} and {cells[label]!r}."
            )
        named = "" if family is None else cells[family].lower()
        kind = (named or "dga") if generated else "benign"
        found.setdefault(cells[name].lower(), (generated, kind))  # A repeat could leak into the evaluation.
    labels = np.array([generated for generated, _ in found.values()], dtype=bool)
    if labels.all() or not labels.any():
        raise FedvisError(f"{path} must hold both benign and dga names.")
    return np.array(list(found), object), labels, np.array([kind for _, kind in found.values()], object)


def _domain_columns(path: Path, rows: Iterator[tuple[int, list[str]]]) -> tuple[int, int, int | None]:
    """Read up to the header, past any title."""
    for _, cells in islice(rows, 20):
        header = [cell.lower() for cell in cells]
        name, label, family = (
            next((header.index(word) for word in words if word in header), None)
            for words in (_NAME_COLUMNS, _LABEL_COLUMNS, _FAMILY_COLUMNS)
        )
        if name is not None and label is not None:
            return name, label, family
    raise FedvisError(f"{path} has no header with the columns domain and label (family is optional).")
