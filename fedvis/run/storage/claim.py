"""One writer for each run."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from fedvis.errors import FedvisError
from fedvis.run.storage.disk import patiently
from fedvis.run.storage.parts import parts_folder

_claims: "WeakValueDictionary[Path, Claim]" = WeakValueDictionary()


class Claim:
    """The sole right to write a run. The system takes it back when the process ends, however it ends.

    Within one process the newest claim wins, so that a notebook cell that failed can be run again.
    """

    def __init__(self, path: Path, label: str) -> None:
        if not path.parent.is_dir():
            raise FedvisError(f"{label}: the folder {path.parent} does not exist.")
        self.path, self.label, self.folder = path, label, parts_folder(path)
        self._process = os.getpid()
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
        return not self._file.closed and self._process == os.getpid()

    def release(self) -> None:
        if sys.platform == "win32" and self.held:  # Windows frees the lock of a closed file only in time.
            with suppress(OSError):
                msvcrt.locking(self._file.fileno(), msvcrt.LK_UNLCK, 1)
        self._file.close()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A path to write at, which is deleted unless it has been published."""
        scratch = self.folder / "new.scratch"
        try:
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)

    def set_aside(self) -> None:
        """Keep parts whose run file is gone: it may only have been renamed, and they hold its epochs."""
        aside = self.folder.with_suffix(".old-parts")
        for index in self.folder.glob("*.index"):
            if index.stat().st_size:
                aside.mkdir(exist_ok=True)
                for path in self.folder.glob(f"{index.stem}.*"):
                    path.replace(aside / path.name)
                logging.getLogger("fedvis").warning(
                    "The parts of an earlier %s are now in %s.", self.label, aside
                )

    def clear(self, keep: str | None = None) -> None:
        """Delete the parts of every edition but one."""
        for path in self.folder.iterdir():
            if path.suffix in (".index", ".data", ".merged", ".scratch") and path.stem != keep:
                with suppress(OSError):  # What stays does no harm, and the next writer clears it.
                    patiently(path.unlink)

    def leave(self) -> None:
        """Give up the claim, and remove the folder if it holds nothing else."""
        self.release()
        if [path.name for path in self.folder.glob("*")] == ["lock"]:
            with suppress(OSError):  # Another recorder may have begun since.
                (self.folder / "lock").unlink()
                self.folder.rmdir()


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Unlike flock, forked workers do not keep it.
