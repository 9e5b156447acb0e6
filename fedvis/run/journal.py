"""The writing side of a run's parts."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.disk import sync_folder, write_all
from fedvis.run.parts import Parts, parts_folder

_claims: "WeakValueDictionary[Path, Claim]" = WeakValueDictionary()


class Claim:
    """The sole right to write a run. The system takes it back when the process ends, however it ends.

    Within one process the newest claim wins, so that a notebook cell that failed can be run again.
    """

    def __init__(self, path: Path, label: str) -> None:
        self.folder = parts_folder(path)
        if older := _claims.get(path):
            older.release()
        self.folder.mkdir(exist_ok=True)
        self._file = (self.folder / "lock").open("a+b")
        try:
            _lock(self._file.fileno())
        except (BlockingIOError, PermissionError):
            self._file.close()
            raise FedvisError(
                f"{label} is being recorded by another process.\n"
                "A run has one recorder: log from one process, or give each its own file."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        _claims[path] = self

    @property
    def held(self) -> bool:
        return not self._file.closed

    def release(self) -> None:
        self._file.close()

    def clear(self, keep: str | None = None) -> None:
        """Delete the parts of every edition but one."""
        for path in self.folder.iterdir():
            if path.suffix in (".index", ".data", ".merged", ".scratch") and path.stem != keep:
                with suppress(OSError):  # On Windows a viewer may be reading it.
                    path.unlink()

    def leave(self) -> None:
        """Give up the claim, and remove the folder if it holds nothing else."""
        self.release()
        if [path.name for path in self.folder.iterdir()] == ["lock"]:
            shutil.rmtree(self.folder, ignore_errors=True)


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Unlike flock, forked workers do not keep it.


class Journal:
    """Appends calls to the parts. The sizes say how much of each file holds finished calls."""

    def __init__(self, parts: Parts, index_size: int = 0, data_size: int = 0) -> None:
        self.parts, self.data_size = parts, data_size
        for path, size in ((parts.index.path, index_size), (parts.data.path, data_size)):
            with path.open("ab") as file:
                file.truncate(size)
        sync_folder(parts.folder)

    def append(self, call: Mapping[str, Any], arrays: Iterable[NDArray[Any]] = ()) -> None:
        """Write the arrays and then the line that makes them count. After a failure, neither does."""
        line = json.dumps(call, separators=(",", ":")).encode() + b"\n"
        with self.parts.data.path.open("r+b", buffering=0) as data:
            data.seek(self.data_size)
            _append(data, arrays)
            self.data_size = data.tell()
        with self.parts.index.path.open("r+b", buffering=0) as index:
            index.seek(0, 2)
            _append(index, [line])


def _append(file: Any, buffers: Iterable[Any]) -> None:
    start = file.tell()
    try:
        for buffer in buffers:
            write_all(file, buffer)
    except BaseException:
        file.truncate(start)
        raise
    if file.tell() > start:
        os.fsync(file.fileno())
