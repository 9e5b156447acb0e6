"""File I/O in which a reader holds nothing open and a writer's bytes are durable."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.epochs import StaleRead

if sys.platform == "darwin":
    import fcntl

_is_durable = ContextVar("is_durable", default=True)


class FileSignature(NamedTuple):
    """The `stat` fields that tell a file from its replacement, or from itself after a change."""

    inode: int  # 0 where the file system gives another number at each opening
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileSignature":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    def matches(self, status: os.stat_result) -> bool:
        now = self.of(status)
        return self == (now if self.inode else now._replace(inode=0))


@dataclass(frozen=True)
class FileRef:
    """A file that is opened anew for each read. With a signature, a read fails if the file has changed."""

    path: Path
    label: str  # for messages: the path as the user gave it
    signature: FileSignature | None = None

    @classmethod
    def pinned(cls, path: Path, label: str, before: "FileRef | None" = None) -> "FileRef":
        """Pin the file as it is now. If only its inode number changed since `before`, ignore inodes."""
        signature = FileSignature.of(path.stat())
        with path.open("rb", buffering=0) as file:
            stable = signature.matches(os.fstat(file.fileno()))
        renumbered = before and before.signature and before.signature[1:] == signature[1:]
        return cls(path, label, signature if stable and not renumbered else signature._replace(inode=0))

    def unchanged(self) -> bool:
        try:
            return bool(self.signature and self.signature.matches(self.path.stat()))
        except OSError:
            return False

    def size(self) -> int:
        with self.opened() as file:
            return file.seek(0, 2)

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb", buffering=0) as file:
                try:
                    yield file
                finally:  # Whatever was read from a file that has changed is void, errors included.
                    if self.signature and not self.signature.matches(os.fstat(file.fileno())):
                        raise StaleRead
        except FileNotFoundError:
            raise StaleRead from None
        except OSError as error:
            raise FedvisError(f"{self.label} cannot be read: {error.strerror or error}.") from error

    def read_into(self, out: NDArray[Any], offset: int) -> None:
        """Fill the C-contiguous `out` with the bytes from `offset` on."""
        with self.opened() as file:
            file.seek(offset)
            count = read_all(file, out.reshape(-1).view(np.uint8))
            if count < out.nbytes or os.fstat(file.fileno()).st_size < offset + out.nbytes:
                raise StaleRead


def read_all(file: Any, buffer: Any) -> int:
    """Fill a buffer from an unbuffered file, which reads at most 2 GiB at a time. Return the count."""
    whole, done = memoryview(buffer), 0
    while done < len(whole) and (count := file.readinto(whole[done:])):
        done += count
    return done


def write_all(file: IO[bytes], data: Any) -> None:
    """Write a C-contiguous buffer to an unbuffered file, which may take less than it is given."""
    rest = memoryview(data)
    rest = rest.cast("B") if rest.nbytes else memoryview(b"")
    while rest:
        rest = rest[file.write(rest) :]


@contextmanager
def without_fsync() -> Iterator[None]:
    """Let this thread write without waiting for the disk, for a scratch file that a crash may spoil."""
    token = _is_durable.set(False)
    try:
        yield
    finally:
        _is_durable.reset(token)


def fsync(descriptor: int) -> None:
    """Wait until what was written is on the disk."""
    if not _is_durable.get():
        return
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There fsync stops at the drive's cache. Not every volume can do more.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def fsync_file(path: Path) -> None:
    with path.open("r+b") as file:
        fsync(file.fileno())


def copy_file(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    copy_mode(source, target)


def copy_mode(source: Path, target: Path) -> None:
    """Keep a private file private, where its file system has modes."""
    with suppress(OSError):
        shutil.copymode(source, target)


def retry(change: Callable[[], object]) -> object:
    """Retry for 10 s, since Windows refuses to replace or delete a file while a viewer reads it."""
    for _ in range(200):
        with suppress(PermissionError):
            return change()
        time.sleep(0.05)
    return change()


def fsync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def write_errors(label: str, advice: str = "") -> Iterator[None]:
    """Turn an `OSError` into a `FedvisError` that names the file."""
    try:
        yield
    except OSError as error:
        message = f"{label} cannot be written: {error.strerror or error}.\n{advice}"
        raise FedvisError(message.strip()) from error
