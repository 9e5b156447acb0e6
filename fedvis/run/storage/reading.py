"""Opening a run, and following it while its recorder goes on."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.compact.frames import decoding
from fedvis.run.compact.models import CompactWeights, DecodeCache, Model, ModelId, ModelStore
from fedvis.run.epochs import Blob, Epoch, Party, Role, StaleRead
from fedvis.run.joining import recode, take
from fedvis.run.kinds import Kind
from fedvis.run.limits import check_limit, check_unpacked
from fedvis.run.snapshot import LoadCache, Run
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.epoch_groups import StoredEpoch
from fedvis.run.storage.hdf5 import root_attribute
from fedvis.run.storage.replay import Epochs, RunState
from fedvis.run.storage.run_file import RunFile
from fedvis.run.storage.stored_instances import InstanceCatalog
from fedvis.run.storage.wal import parts_folder

T = TypeVar("T")
NOT_CLOSED = "its recorder has not closed it"
_SPARSE_GAIN = 16  # lets each of the most parties that an epoch may have score only its own instances
MAX_TRIES = 5  # A recorder replaces the file only when it closes or resumes, so two tries nearly always do.
_resumed: "WeakValueDictionary[tuple[FileRef, str], RunFile]" = WeakValueDictionary()


def read_run(path: str | os.PathLike[str]) -> Run:
    """Open a run, finished or not. Only its description and its labels are read now."""
    return StoredRun(read_state(Path(path).resolve(), os.fspath(path)))


def is_run_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file is HDF5 and claims to be a run, of whatever format and in whatever state."""
    source = FileRef(Path(path), os.fspath(path))
    return source.path.is_file() and bool(root_attribute(source, "fedvis_format"))


def read_state(path: Path, label: str, source: FileRef | None = None) -> RunState:
    """Read a run file and replay its log. `source` is the file as last seen, if it has changed since."""
    for _ in range(MAX_TRIES):
        source = _source(path, label, source)
        try:
            return RunState.of(RunFile(source))
        except StaleRead:
            if source.unchanged():
                raise FedvisError(
                    f"{label} is an unfinished run, and its parts are missing or cut short.\n"
                    f"Its epochs are in the folder {parts_folder(path).name}, which must lie beside it. "
                    "Copy that too, or first make one file of both with: fedvis import RUN -o WHOLE.h5"
                ) from None
    raise FedvisError(f"{label} keeps changing while it is read. Try again when its writer has finished.")


def read_to_resume(path: Path, label: str) -> "StoredRun":
    """Open a run to resume it. While its file is in memory and unchanged, only the log is read."""
    source = _source(path, label, None)
    key = source, root_attribute(source, "edition")
    with suppress(StaleRead):
        if key[1] and (file := _resumed.get(key)):
            return StoredRun(RunState.of(file))
    state = read_state(path, label)
    _resumed[state.file.source, state.file.edition] = state.file
    return StoredRun(state)


def read_for_writing(path: Path, label: str, known: RunState | None = None) -> RunState:
    """Read a run for its writer, which goes by the edition and so must survive a new inode number.

    If the file is still that of the `known` state, only the log is read again.
    """
    if known and known.file.source.unchanged():
        with suppress(StaleRead):
            return known.catch_up()
    return read_state(path, label, _source(path, label, None))


def _source(path: Path, label: str, before: FileRef | None) -> FileRef:
    try:
        if path.exists() and not path.is_file():
            raise FedvisError(f"{label} is not a file, so it is not a run.")
        return FileRef.pinned(path, label, before)
    except FileNotFoundError:
        raise FedvisError(f"{label}: no such file.") from None
    except OSError as error:
        raise FedvisError(f"{label} cannot be read: {error.strerror}.") from error


class Follower:
    """What all snapshots of one run share: its latest known state on disk, and its loaded arrays."""

    def __init__(self, state: RunState) -> None:
        self.latest = state
        self.key: Hashable = (state.file.source.path, state.file.source.signature)
        self._loaded: tuple[int, LoadCache] | None = None
        self._decoded = DecodeCache()

    def loaded(self, state: RunState) -> LoadCache:
        """Snapshots share their arrays until a site adds its instances."""
        latest = self._loaded
        if not latest or latest[0] != state.instances.size:
            loaders = {key: partial(self._load, state.instances, key) for key in state.instances.loaders}
            latest = self._loaded = state.instances.size, LoadCache(loaders)
        return latest[1]

    def _load(self, instances: InstanceCatalog, key: str) -> Any:
        def load(state: RunState) -> Any:
            now = state.instances
            if now.size == instances.size or key == "model":
                return now.loaders[key]()
            value = take(now.loaders[key](), np.arange(instances.size))
            return (
                recode(value, now.feature_names, now.categories, instances.categories)
                if key == "features"
                else value
            )

        return self.read(self.latest, load)

    def models(self, state: RunState) -> ModelStore:
        return ModelStore([state.epochs, *state.abandoned], self._decoded)

    def weights(self, model: Model, place: str) -> CompactWeights:
        """Open a compact model. A run never loses one, so any later state serves."""

        def decode(name: ModelId, tensor: str) -> NDArray[Any]:
            with decoding(f"{place}: its weights"):
                return self.read(self.latest, lambda state: self.models(state).tensor(name, tensor))

        return CompactWeights(model, decode)

    def read(self, state: RunState, action: Callable[[RunState], T]) -> T:
        """Call `action`, and if the recorder has moved the bytes meanwhile, retry it on the new state."""
        label = state.file.source.label
        for _ in range(MAX_TRIES):
            try:
                return action(state)
            except StaleRead:
                state = self.advance()
            except MemoryError:
                raise FedvisError(f"{label} holds an array that does not fit into memory.") from None
        raise FedvisError(f"{label} was changed or cut short while it was open. Open it again.")

    def advance(self) -> RunState:
        old = self.latest
        source = old.file.source
        try:
            if not source.unchanged():
                raise StaleRead
            new = old.catch_up()
        except StaleRead:
            if not source.path.exists():
                raise FedvisError(f"{source.label} was deleted or moved while it was open.") from None
            new = read_state(source.path, source.label, source)
            if not _continues(old, new):
                raise FedvisError(
                    f"{source.label} was replaced or changed while it was open. Open it again."
                ) from None
        self.latest = new
        return new


def _continues(old: RunState, new: RunState) -> bool:
    """Whether `new` is a later state of the same run: from its recorder, or with epochs added by h5py."""
    was, now = old.file, new.file
    assert was.source.signature and now.source.signature
    before, after = was.source.signature, now.source.signature
    if (before.size, before.modified, was.edition) == (after.size, after.modified, now.edition):
        later = True  # Only its inode number is new, which some network file systems do not keep.
    elif now.edition:
        later = was.identity == now.identity and was.edition != now.edition
    else:
        later = before.inode == after.inode and len(new.epochs) > len(old.epochs)
    same_instances = _begins_with(new.instances, old.instances, may_grow=bool(now.edition))
    kept = bool(new.abandoned) or all(_extends(epoch, new.epochs.get(n)) for n, epoch in old.epochs.items())
    return later and same_instances and kept


def _begins_with(new: InstanceCatalog, old: InstanceCatalog, may_grow: bool) -> bool:
    if may_grow and new.size > old.size:
        return np.array_equal(new.labels[: old.size], old.labels) and old.loaders.keys() <= new.loaders.keys()
    return np.array_equal(new.labels, old.labels) and old.loaders.keys() == new.loaders.keys()


def _extends(before: Epoch, after: Epoch | None) -> bool:
    if after is None:
        return False
    return set(before.names) <= set(after.names) and before.classes in (None, after.classes)


class _Received(Mapping[str, bytes]):
    """The sites' summaries, each read when it is asked for."""

    def __init__(self, state: RunState, follower: Follower) -> None:
        self._state, self._follower = state, follower

    def __getitem__(self, site: str) -> bytes:
        return self._follower.read(self._state, lambda state: state.summaries[site]())

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.summaries)

    def __len__(self) -> int:
        return len(self._state.summaries)


class StoredRun(Run):
    """The run in a file, or with `attempt`, the epochs that a resumed job abandoned there."""

    def __init__(self, state: RunState, follower: Follower | None = None, attempt: int | None = None) -> None:
        file, instances = state.file, state.instances
        self._state, self._follower, self._attempt = state, follower or Follower(state), attempt
        super().__init__(file.source.label, self._epochs_in(state), self._follower.loaded(state))
        self.path, self.name, self.notes = file.source.path, file.source.path.stem, state.notes
        self.kind, self.higher_is_better = kind_of(state), state.higher_is_better
        self.labels, self.classes = instances.labels, class_names(state)
        self.feature_names, self.categories = instances.feature_names, instances.categories
        self.column_names, self.encoding = instances.column_names, instances.encoding
        self.compact = file.compact
        self.received = _Received(state, self._follower)
        if attempt is None:
            self.interruption = NOT_CLOSED if state.wal else file.interruption
        else:
            self.interruption = "a resumed job abandoned these epochs"

    @property
    def abandoned(self) -> list[Run]:
        attempts = range(len(self._state.abandoned) if self._attempt is None else 0)
        return [StoredRun(self._state, self._follower, attempt) for attempt in attempts]

    def refreshed(self) -> Run:
        state = self._follower.advance()
        if state is self._state:
            return self
        run = StoredRun(state, self._follower, self._attempt)
        run.name, run.sources = self.name, self.sources
        return run

    def stamp(self, epoch: int) -> Hashable:
        revision = self._epoch(epoch).revision or self._state.file.identity
        return self._follower.key, self._attempt, self.size, epoch, revision

    @cached_property
    def _is_sparse(self) -> bool:
        return any(epoch.is_sparse for epoch in self._epochs.values())

    def _check_size(self, place: str, size: int) -> None:
        files = sum(part.file_size for part in self._state.instances.parts)
        check_unpacked(place, size // (_SPARSE_GAIN if self._is_sparse else 1), files + self._state.wal_size)
        check_limit(place, size, "bytes in one array")

    def _weights(self, epoch: int, party: str) -> Mapping[str, NDArray[Any]]:
        if not self._epoch(epoch).blob_size(Blob.COMPACT_WEIGHTS, party):
            return super()._weights(epoch, party)
        place, store = self._place(epoch, party), self._follower.models(self._state)
        with decoding(f"{place}: its weights"):
            return self._follower.weights(
                self._read(epoch, lambda e: store.logged(e, party))[-1].model, place
            )

    def _logged(self, epoch: int) -> dict[str, Party]:
        parties, main = super()._logged(epoch), self.main_global(epoch)
        return _with_evaluations_moved(parties, main) if main and "flower nodes" in self.notes else parties

    def _epochs_in(self, state: RunState) -> Epochs:
        return state.epochs if self._attempt is None else state.abandoned[self._attempt]

    def _read(self, epoch: int, action: Callable[[Epoch], T]) -> T:
        known = self._epoch(epoch)

        def read(state: RunState) -> T:
            current = self._epochs_in(state).get(epoch)
            since = state.abandoned[len(self._state.abandoned) :] if self._attempt is None else ()
            redone = any(epoch in attempt for attempt in since)
            if current is None or redone or not (current is known or _extends(known, current)):
                raise FedvisError(f"{self._label}: a resumed job has abandoned epoch {epoch}. Open it again.")
            return action(current)

        return self._follower.read(self._state, read)


def _with_evaluations_moved(parties: dict[str, Party], main: str) -> dict[str, Party]:
    """Read a Flower node's `evaluate/` metrics as the global model's on its site, as docs/format.md says."""
    on_sites = {name: dict(values) for name, values in parties[main].site_metrics.items()}
    for party in parties.values():
        if party.role is Role.LOCAL and (moved := {k for k in party.metrics if k.startswith("evaluate/")}):
            for name in sorted(moved):
                on_sites.setdefault(name, {})[party.site or party.name] = party.metrics[name]
            own = {name: value for name, value in party.metrics.items() if name not in moved}
            parties[party.name] = replace(party, metrics=own)
    return parties | {main: replace(parties[main], site_metrics=on_sites)}


def kind_of(state: RunState) -> Kind:
    """A run that does not name its task is a classification, unless values are all that it has."""
    instances, epochs = state.instances, state.by_path().values()
    if instances.kind:
        return instances.kind
    only_values = any(epoch.value_names for epoch in epochs) and not any(epoch.classes for epoch in epochs)
    is_unlabelled = only_values and not instances.classes and instances.labels.max(initial=-1) < 0
    return Kind.VALUES if is_unlabelled else Kind.CLASSIFICATION


def class_names(state: RunState) -> list[str]:
    """Return the classes of a run, after checking that its names, scores and labels agree on them."""
    instances, label, kind = state.instances, state.file.source.label, kind_of(state)
    epochs = [item for attempt in (*state.abandoned, state.epochs) for item in attempt.items()]
    if kind is not Kind.CLASSIFICATION:
        names = (instances.classes or []) if kind is Kind.MULTILABEL else []
        axes: list[tuple[int, ...]] = [(), (1,)] if kind is Kind.REGRESSION else [(len(names),)]
        for number, epoch in epochs:
            if isinstance(epoch, StoredEpoch) and epoch.scores and epoch.scores.axes not in axes:
                raise FedvisError(
                    f"{label}: the scores of epoch {number} have the shape {epoch.scores.array.shape}, "
                    f"which does not fit its task, {kind}."
                )
        return names
    highest = int(instances.labels.max(initial=0))
    sources = {epoch.classes: f"the scores of epoch {n}" for n, epoch in epochs if epoch.classes}
    if instances.classes:
        sources[len(instances.classes)] = "the names in /classes"
    if len(sources) > 1:
        (one, first), (other, second), *_ = sources.items()
        raise FedvisError(f"{label}: {first} are for {one} classes, but {second} are for {other}.")
    count = next(iter(sources), max(2, highest + 1))
    if highest >= count:
        raise FedvisError(
            f"{label}: /labels has the class {highest} at instance {instances.labels.argmax()}, "
            f"but {sources[count]} are for {count} classes (0 to {count - 1})."
        )
    return instances.classes or [str(index) for index in range(count)]
