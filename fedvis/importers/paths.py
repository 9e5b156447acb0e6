"""The files of a folder of results."""

import os
import re
from contextlib import suppress
from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.words import natural

MAX_FILES = 1_000_000
_NOTES = re.compile(
    r"(readme|licen[sc]e|notes|requirements|manifest|config.*|.*config|args|hparams|settings|truth)\.(json|txt)"
)


def is_note(path: Path) -> bool:
    """Whether a file in a folder of results only describes them."""
    return bool(_NOTES.fullmatch(path.name.lower()))


def files_under(folder: Path) -> list[Path]:
    """List the files below `folder` in natural order, without hidden ones and links that lead outside it."""
    return scan(folder)[0]


def scan(folder: Path, recursive: bool = True) -> tuple[list[Path], list[Path]]:
    """List the files below `folder`, and apart from them the links that lead outside it.

    A link to a folder is never entered: if it stays inside, its files are listed under their own names.
    """
    root = folder.resolve()
    files: list[Path] = []
    outside: list[Path] = []
    waiting = _entries(folder)
    while waiting:
        entry = waiting.pop()
        if entry.name.startswith((".", "~$")) or (entry.name.startswith("__") and Path(entry).is_dir()):
            continue
        if entry.is_dir(follow_symlinks=False):
            waiting += _entries(entry.path) if recursive else []
        elif entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(root):
            outside += [Path(entry)] if recursive or not Path(entry).is_dir() else []
        elif entry.is_file(follow_symlinks=False) or Path(entry).is_file():
            files.append(Path(entry))
        if len(files) > MAX_FILES:
            raise FedvisError(f"{folder} holds more than {MAX_FILES:,} files. Name the folder of one run.")
    return files, sorted(outside)


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """List a folder in reverse natural order. One that cannot be read has no entries."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: natural(entry.name), reverse=True)
    return []
