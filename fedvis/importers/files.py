"""Find a source's files and hand each to the reader of its kind."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MOST_ARRAYS, Account, Array, Table, Values, is_called, without_suffixes
from fedvis.importers.options import Options
from fedvis.importers.words import natural
from fedvis.progress import steps
from fedvis.run import is_run_file

_READERS = {
    "hdf5": (".h5", ".hdf5", ".hdf", ".nc"),
    "npy": (".npy", ".npz"),
    "documents": (".json", ".jsonl", ".ndjson"),
    "delimited": (".csv", ".tsv", ".txt"),
    "parquet": (".parquet", ".pq"),
}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt")
# In a folder, these tell about an experiment. They are not its results.
_PAPERWORK = "readme,license,licence,notes,requirements,manifest,config*,*config,args,hparams,settings,truth"
# What the libraries raise on a damaged file.
_DAMAGE: tuple[type[Exception], ...] = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    OverflowError,
)


@dataclass(frozen=True)
class File:
    """One file, with all that its reader needs."""

    location: Path
    path: tuple[str, ...]
    suffix: str  # in lower case, without .gz
    options: Options
    account: Account
    handles: ExitStack  # closed when the import ends

    @property
    def encoding(self) -> str:
        return self.options.file_encoding or "utf-8-sig"

    @contextmanager
    def reading(self, *also: type[Exception]) -> Iterator[None]:
        """Turn a library's complaint into an error that names this file."""
        try:
            yield
        except FedvisError:
            raise
        except UnicodeError:
            raise FedvisError(
                f"{self.location} is not {self.options.file_encoding or 'UTF-8'} text. Save it as UTF-8, "
                "or name its encoding, such as --file-encoding utf-16 or cp1252."
            ) from None
        except _DAMAGE + also as error:
            raise FedvisError(f"{self.location} cannot be read: {str(error)[:300]}") from None

    def guarded(self, load: Callable[[], Values]) -> Callable[[], Values]:
        return self.reading(KeyError, TypeError)(load)


def read_files(
    paths: Sequence[Path], options: Options, account: Account, handles: ExitStack
) -> list[Array | Table]:
    in_folder = paths[0].is_dir()
    locations = _walk(paths[0]) if in_folder else list(dict.fromkeys(paths))
    root = paths[0] if in_folder else Path(os.path.commonpath([p.absolute().parent for p in paths]))
    parts = {p: p.absolute().relative_to(root.absolute()).parts for p in locations}
    found: list[Array | Table] = []
    for location in steps(sorted(parts, key=lambda p: [natural(part) for part in parts[p]]), "Reading files"):
        path = (*parts[location][:-1], without_suffixes(location.name))
        suffix = Path(location.name.lower().removesuffix(".gz")).suffix
        file = File(location, path, suffix, options, account, handles)
        if reason := _reason_to_skip(file, in_folder):
            account.leave_out("/".join(parts[location]), reason)
            account.seen += [path] * is_called(path, options.ignore)
            continue
        reader = next(name for name, suffixes in _READERS.items() if suffix in suffixes)
        with file.reading(KeyError, TypeError):
            for item in import_module(f"fedvis.importers.formats.{reader}").read(file):
                found.append(item if isinstance(item, Table) else replace(item, load=file.guarded(item.load)))
                if len(found) > MOST_ARRAYS:
                    raise FedvisError(f"{location}: the limit is {MOST_ARRAYS:,} arrays in one source.")
    return found


def _walk(root: Path) -> list[Path]:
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
    if not file.location.is_file() or not any(file.suffix in each for each in _READERS.values()):
        return "not HDF5, NumPy, JSON, CSV, TSV or Parquet"
    if is_called(file.path, file.options.ignore):
        return "--ignore"
    paperwork = file.suffix in (".json", ".txt") and is_called(file.path[-1:], _PAPERWORK)
    if in_folder and paperwork and not is_called(file.path, file.options.label_column):
        return "a note about the results"
    if file.suffix in _READERS["hdf5"] and is_run_file(file.location):
        return "already a run: open it by its own name"
    return None
