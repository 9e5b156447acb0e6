"""`WriterLock`: one writer for each run.

A file lock turns a second writer away at once, but many cluster file systems have none. So safety rests on
fencing instead: the newest writer takes the run over, and an older one finds that out at its next step.
"""

import logging
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from weakref import WeakValueDictionary

from fedvis.errors import FedvisError
from fedvis.run.storage.disk import FileRef, fsync_file, fsync_folder, retry
from fedvis.run.storage.hdf5 import root_attribute
from fedvis.run.storage.wal import WriteAheadLog, parts_folder

ONE_RECORDER = "A run has one recorder: log from one process, or give each its own file."
_locks: "WeakValueDictionary[Path, WriterLock]" = WeakValueDictionary()


def _folder_mode(path: Path) -> int:
    """Keep the log from the group and from others where the run file is kept from them."""
    mode = path.stat().st_mode if path.exists() else 0o777
    return 0o700 | (0o070 if mode & stat.S_IRGRP else 0) | (0o007 if mode & stat.S_IROTH else 0)


class WriterLock:
    """The sole right to write a run. The system releases it when the process ends, however it ends.

    Within one process the newest lock wins, so that a notebook cell that failed can be run again.
    """

    def __init__(self, path: Path, label: str) -> None:
        if not path.parent.is_dir():
            raise FedvisError(f"{label}: the folder {path.parent} does not exist.")
        self.path, self.label, self.folder = path, label, parts_folder(path)
        if older := _locks.get(path):
            older.release()
        self.folder.mkdir(_folder_mode(path), exist_ok=True)
        self._file = (self.folder / "lock").open("a+b", buffering=0)
        try:
            _lock_file(self._file.fileno())
        except (BlockingIOError, PermissionError):
            self._file.close()
            raise FedvisError(f"{label} is being recorded by another process.\n{ONE_RECORDER}") from None
        except OSError:
            pass  # This file system has no locks.
        _locks[path] = self
        self._source: FileRef | None = None
        self._next_index: Path | None = None  # the index that the next writer would create
        self.edition = self._pending_edition = self._edition_on_disk()

    @property
    def held(self) -> bool:
        return not self._file.closed

    def release(self) -> None:
        if sys.platform == "win32" and self.held:  # Windows frees the lock of a closed file only in time.
            with suppress(OSError):
                msvcrt.locking(self._file.fileno(), msvcrt.LK_UNLCK, 1)
        self._file.close()

    def close(self) -> None:
        """Release the lock, and remove the log's folder if it holds nothing else."""
        self.release()
        if [path.name for path in self.folder.glob("*")] == ["lock"]:
            with suppress(OSError):  # Another recorder may have begun since.
                (self.folder / "lock").unlink()
                self.folder.rmdir()

    def check(self) -> None:
        """Raise if another writer has begun a later segment, or has replaced the run file."""
        unchanged = self._source and self._source.unchanged()
        replaced = not unchanged and self._edition_on_disk() not in (self.edition, self._pending_edition)
        if replaced or (self._next_index and self._next_index.exists()):
            self._source = None
            raise self._taken_over()

    def begin_segment(self, wal: WriteAheadLog) -> int:
        """Add a segment to the log and return its number. This fences the previous writer off."""
        segment = wal.count_segments()
        wal.data(segment).path.open("ab").close()
        try:
            wal.index(segment).path.open("xb").close()  # Of all who try at once, one succeeds.
        except FileExistsError:
            raise self._taken_over() from None
        fsync_folder(self.folder)
        self._next_index = wal.index(segment + 1).path
        return segment

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """Yield the path of a temporary file, which is deleted unless the block has renamed it."""
        path = self.folder / f"{token_hex(8)}.scratch"
        try:
            path.open("xb").close()
            yield path
        finally:
            path.unlink(missing_ok=True)

    def fence(self, own: Path | None = None) -> None:
        """Delete other writers' temporary files so that they cannot publish, and raise if one has already."""
        for path in set(self.folder.glob("*.scratch")) - {own}:
            with suppress(OSError):
                path.unlink()
        self.check()

    def rename(self, written: Path, target: Path) -> None:
        """Replace `target` atomically and durably: after any crash, the old or the new file is whole."""
        try:
            fsync_file(written)
            self.fence(written)
            retry(lambda: written.replace(target))
        except FileNotFoundError:
            raise self._taken_over() from None
        fsync_folder(target.parent)

    def publish(self, written: Path, edition: str) -> None:
        """Make `written` the run file, and delete the logs of all editions but its own."""
        kinds = ".index", ".data", ".merged", ".attachment", ".partial"
        stale = [p for p in self.folder.iterdir() if p.suffix in kinds and not p.name.startswith(edition)]
        if self.edition is None:
            self.fence(written)
            self._quarantine(stale)
        self._pending_edition = edition  # An exception may come between the next two lines.
        self.rename(written, self.path)
        self.edition, self._source = edition, None
        for path in stale:
            with suppress(OSError):  # What stays does no harm, and the next writer clears it.
                retry(path.unlink)

    def _quarantine(self, stale: list[Path]) -> None:
        """Keep a log whose run file is gone, since the file may only have been renamed and would need it."""
        if any(path.suffix == ".index" and path.stat().st_size for path in stale):
            aside = self.folder.with_suffix(".old-parts")
            aside.mkdir(self.folder.stat().st_mode, exist_ok=True)
            for path in stale:
                path.replace(aside / path.name)
            logging.getLogger("fedvis").warning(
                "The parts of an earlier %s are now in %s.", self.label, aside
            )

    def _edition_on_disk(self) -> str | None:
        """Read the run file's edition, or return None if there is no file."""
        if not self.path.is_file():
            return None
        self._source = FileRef.pinned(self.path, self.label)
        return root_attribute(FileRef(self.path, self.label), "edition")

    def _taken_over(self) -> FedvisError:
        return FedvisError(
            f"{self.label} was taken over by another process, replaced or moved while it was being recorded. "
            f"This call was not recorded.\n{ONE_RECORDER}"
        )


if sys.platform == "win32":
    import msvcrt

    def _lock_file(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock_file(descriptor: int) -> None:
        """Lock with flock, since closing the file anywhere in the process would release a lockf lock."""
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release_in_child() -> None:
        """A forked worker may outlive the job, and must not keep its run locked."""
        for lock in _locks.values():
            lock.release()

    os.register_at_fork(after_in_child=_release_in_child)
