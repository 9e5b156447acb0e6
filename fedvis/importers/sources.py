"""From paths to a `Run`: a format 1 file as it is, anything else through a temporary run."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fedvis.errors import FedvisError
from fedvis.importers.options import Options

if TYPE_CHECKING:
    from fedvis.run import Run


@dataclass(frozen=True)
class Source:
    """What the user asked to see. Making one touches no file.

    Several runs or folders are set side by side. Several loose files are the parts of one run.
    """

    paths: tuple[Path, ...]
    options: Options = field(default_factory=Options)

    def open(self) -> Run:
        from fedvis.run import is_run_file, read_run, side_by_side

        for path in self.paths:
            if not path.exists():
                raise FedvisError(f"{path}: there is no such file or folder.")
        if len(self.paths) == 1 and is_run_file(self.paths[0]):
            return read_run(self.paths[0])
        if len(self.paths) > 1 and any(path.is_dir() or is_run_file(path) for path in self.paths):
            return side_by_side([Source((path,), self.options).open() for path in self.paths])
        from fedvis.importers.convert import convert

        target = _private_folder() / f"{self.paths[0].resolve().stem}.h5"
        convert(self, target)
        return read_run(target)


def open_run(*paths: str | os.PathLike[str], **options: str | None) -> Run:
    """Open a run, or any source that `fedvis import` understands. `options` are the fields of `Options`."""
    if not paths:
        raise FedvisError("open_run needs the path of a run, or of results to import.")
    return Source(tuple(map(Path, paths)), Options(**options)).open()


def _private_folder() -> Path:
    """A new folder that only this user can read, removed at exit."""
    folder = tempfile.mkdtemp(prefix="fedvis-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
