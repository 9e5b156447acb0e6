"""Opening a run, and following it while its recorder goes on."""

import os
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedvis.errors import FedvisError
from fedvis.run.epochs import Epoch, Moved
from fedvis.run.limits import check_unpacked
from fedvis.run.snapshot import Run, Shelf
from fedvis.run.storage.disk import Signature, Source
from fedvis.run.storage.hdf5 import opened
from fedvis.run.storage.parts import Contents, parts_folder
from fedvis.run.storage.stored import RunFile

T = TypeVar("T")
ATTEMPTS = 5  # A recorder replaces the file only when it closes or resumes, so two tries nearly always do.


def read_run(path: str | os.PathLike[str]) -> Run:
    """Open a format 1 run, finished or not. Only its description and its labels are read now."""
    contents = read_contents(Path(path).resolve(), os.fspath(path))
    return StoredRun(contents, _Trail(contents))


def is_run_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file is HDF5 and claims to be a run, of whatever format and in whatever state."""
    if not Path(path).is_file():
        return False
    try:
        with opened(Source(Path(path), os.fspath(path))) as root:
            return bool(root.word("fedvis_format"))
    except (FedvisError, Moved):
        return False


def read_contents(path: Path, label: str) -> Contents:
    for _ in range(ATTEMPTS):
        source = _source(path, label)
        try:
            return Contents.of(RunFile(source))
        except Moved:
            if source.unchanged():
                raise FedvisError(
                    f"{label} is an unfinished run, and its parts are missing or cut short.\n"
                    f"Its epochs are in the folder {parts_folder(path).name}, which must lie beside it. "
                    "Copy that too, or first make one file of both with: fedvis import RUN -o WHOLE.h5"
                ) from None
    raise FedvisError(f"{label} keeps changing while it is read. Try again when its writer has finished.")


def _source(path: Path, label: str) -> Source:
    try:
        signature = Signature.of(path.stat())
    except FileNotFoundError:
        raise FedvisError(f"{label}: no such file.") from None
    except OSError as error:
        raise FedvisError(f"{label} cannot be read: {error.strerror}.") from error
    if not path.is_file():
        raise FedvisError(f"{label} is not a file, so it is not a run.")
    return Source(path, label, signature)


class _Trail:
    """What all snapshots of one run share: where its bytes were last seen, and its loaded arrays."""

    def __init__(self, contents: Contents) -> None:
        self.latest = contents
        self.key: Hashable = (contents.file.source.path, contents.file.source.signature)
        self.shelf = Shelf({key: partial(self._load, key) for key in contents.file.loaders})

    def _load(self, key: str) -> Any:
        return self.read(self.latest, lambda contents: contents.file.loaders[key]())

    def read(self, contents: Contents, action: Callable[[Contents], T]) -> T:
        """Do `action`, and where the recorder has moved the bytes meanwhile, do it again there."""
        label = contents.file.source.label
        for _ in range(ATTEMPTS):
            try:
                return action(contents)
            except Moved:
                contents = self.advance()
            except MemoryError:
                raise FedvisError(f"{label} holds an array that does not fit into memory.") from None
        raise FedvisError(f"{label} was changed or cut short while it was open. Open it again.")

    def advance(self) -> Contents:
        old = self.latest
        source = old.file.source
        try:
            if not source.unchanged():
                raise Moved
            new = old.caught_up()
        except Moved:
            if not source.path.exists():
                raise FedvisError(f"{source.label} was deleted or moved while it was open.") from None
            new = read_contents(source.path, source.label)
            if not _continues(old, new):
                raise FedvisError(
                    f"{source.label} was replaced or changed while it was open. Open it again."
                ) from None
        self.latest = new
        return new


def _continues(old: Contents, new: Contents) -> bool:
    """Whether `new` is a later state of the same run: from its recorder, or with epochs added by h5py."""
    was, now = old.file, new.file
    assert was.source.signature and now.source.signature
    if now.edition:
        later = was.identity == now.identity and was.edition != now.edition
    else:
        later = was.source.signature.inode == now.source.signature.inode and len(new.epochs) > len(old.epochs)
    same_instances = np.array_equal(was.labels, now.labels) and was.loaders.keys() == now.loaders.keys()
    return later and same_instances and all(_kept(e, new.epochs.get(n)) for n, e in old.epochs.items())


def _kept(before: Epoch, after: Epoch | None) -> bool:
    if after is None:
        return False
    return set(before.names) <= set(after.names) and before.classes in (None, after.classes)


class StoredRun(Run):
    def __init__(self, contents: Contents, trail: _Trail) -> None:
        file = contents.file
        super().__init__(file.source.label, contents.epochs, trail.shelf)
        self._contents, self._trail = contents, trail
        self.path, self.name = file.source.path, file.source.path.stem
        self.finished, self.notes = file.finished, contents.notes
        self.labels, self.classes = file.labels, class_names(contents)
        self.feature_names, self.categories = file.feature_names, file.categories
        self.column_names, self.encoding = file.column_names, file.encoding

    def refreshed(self) -> Run:
        contents = self._trail.advance()
        if contents is self._contents:
            return self
        run = StoredRun(contents, self._trail)
        run.name, run.sources = self.name, self.sources
        return run

    def stamp(self, epoch: int) -> Hashable:
        return self._trail.key, epoch, self._epoch(epoch).revision or self._contents.file.identity

    def _check_size(self, place: str, size: int) -> None:
        signature = self._contents.file.source.signature
        assert signature
        check_unpacked(place, size, signature.size + self._contents.data_size)

    def _read(self, epoch: int, action: Callable[[Epoch], T]) -> T:
        self._epoch(epoch)
        return self._trail.read(self._contents, lambda contents: action(contents.epochs[epoch]))


def class_names(contents: Contents) -> list[str]:
    """The classes of a run, after checking that its names, its scores and its labels agree on them."""
    file = contents.file
    label, highest = file.source.label, int(file.labels.max(initial=0))
    claims = {
        epoch.classes: f"the scores of epoch {n}" for n, epoch in contents.epochs.items() if epoch.classes
    }
    if file.classes:
        claims[len(file.classes)] = "the names in /classes"
    if len(claims) > 1:
        (one, first), (other, second), *_ = claims.items()
        raise FedvisError(f"{label}: {first} are for {one} classes, but {second} are for {other}.")
    count = next(iter(claims), max(2, highest + 1))
    if highest >= count:
        raise FedvisError(
            f"{label}: /labels has the class {highest} at instance {file.labels.argmax()}, "
            f"but {claims[count]} are for {count} classes (0 to {count - 1})."
        )
    return file.classes or [str(index) for index in range(count)]
