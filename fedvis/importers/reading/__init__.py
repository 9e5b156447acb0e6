"""Stage 1: files become named arrays and tables. Each format is a module with a function `read(file)`."""

import gzip
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TextIO

from fedvis.errors import FedvisError
from fedvis.files import is_our_output
from fedvis.importers.arrays import MOST_ARRAYS, Array, Table
from fedvis.importers.job import Job
from fedvis.importers.names.patterns import FORMATS, is_called, without_suffixes
from fedvis.progress import steps
from fedvis.run import is_run_file
from fedvis.run.limits import check_compression
from fedvis.words import natural

_READERS = {suffix: module for module, suffixes in FORMATS.items() for suffix in suffixes}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt")
# In a folder, these tell about an experiment. They are not its results.
_PAPERWORK = "readme,license,licence,notes,requirements,manifest,config*,*config,args,hparams,settings,truth"
# What the libraries raise on a damaged file.
DAMAGE: tuple[type[Exception], ...] = (ValueError, LookupError, TypeError, OverflowError, RuntimeError)
DAMAGE += (OSError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    location: Path
    path: tuple[str, ...]  # that of its arrays begins so
    job: Job

    @property
    def suffix(self) -> str:
        """In lower case, without .gz."""
        return Path(self.location.name.lower().removesuffix(".gz")).suffix

    @property
    def is_gzipped(self) -> bool:
        return self.location.suffix.lower() == ".gz"

    @property
    def size(self) -> int:
        return self.location.stat().st_size

    def text(self) -> TextIO:
        opener = gzip.open if self.is_gzipped else open
        return opener(self.location, "rt", encoding=self.job.file_encoding or "utf-8-sig", newline="")

    @contextmanager
    def reading(self, *also: type[Exception]) -> Iterator[None]:
        """Turn a library's complaint into an error that names this file."""
        try:
            yield
        except FedvisError:
            raise
        except UnicodeError:
            raise FedvisError(
                f"{self.location} is not {self.job.file_encoding or 'UTF-8'} text. Save it as UTF-8, "
                "or name its encoding, such as --file-encoding utf-16 or cp1252."
            ) from None
        except DAMAGE + also as error:
            raise FedvisError(f"{self.location} cannot be read: {str(error)[:300]}") from None


def read_files(paths: Sequence[Path], job: Job) -> list[Array | Table]:
    """`paths` are one folder, or files."""
    in_folder = paths[0].is_dir()
    root = (
        paths[0].absolute() if in_folder else os.path.commonpath([path.absolute().parent for path in paths])
    )
    parts = {
        each: each.absolute().relative_to(root).parts for each in (walk(paths[0]) if in_folder else paths)
    }
    found: list[Array | Table] = []
    values, size = 0, sum(location.stat().st_size for location in parts if location.is_file())
    for location in steps(sorted(parts, key=lambda each: list(map(natural, parts[each]))), "Reading files"):
        file = File(location, (*parts[location][:-1], without_suffixes(location.name)), job)
        if is_called(file.path, job.ignore):
            job.seen.add(file.path)
        if reason := _reason_to_skip(file, in_folder):
            job.leave_out("/".join(parts[location]), reason)
            continue
        with file.reading():
            for item in import_module(f"{__name__}.{_READERS[file.suffix]}").read(file):
                if isinstance(item, Array):
                    values += math.prod(item.shape)
                    check_compression(f"The source, up to {location},", 4 * values, size)  # as in a run
                    item = replace(item, load=file.reading()(item.load))
                found.append(item)
                if len(found) > MOST_ARRAYS:
                    raise FedvisError(f"{location}: the limit is {MOST_ARRAYS:,} arrays in one source.")
    return found


def walk(root: Path) -> list[Path]:
    """The files below `root`, without hidden ones."""
    found = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        found += [Path(folder, name) for name in names if not name.startswith((".", "~$"))]
        if len(found) > MOST_ARRAYS:
            raise FedvisError(f"{root} holds more than {MOST_ARRAYS:,} files. Name the folder of one run.")
    return found


def _reason_to_skip(file: File, in_folder: bool) -> str | None:
    if file.suffix in _PICKLES:
        return "a pickle can run code, so it is never opened: save the arrays with numpy.save"
    if not file.location.is_file() or file.suffix not in _READERS:
        return "not HDF5, NumPy, JSON, CSV, TSV or Parquet"
    if is_called(file.path, file.job.ignore):
        return "--ignore"
    paperwork = file.suffix in (".json", ".txt") and is_called(file.path[-1:], _PAPERWORK)
    if in_folder and paperwork and not is_called(file.path, file.job.label_column):
        return "a note about the results"
    if in_folder and is_our_output(file.location):
        return "fedvis wrote it"
    if file.suffix in FORMATS["hdf5"] and is_run_file(file.location):
        return "already a run: open it by its own name"
    return None
