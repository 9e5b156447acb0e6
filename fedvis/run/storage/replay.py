"""Replaying the write-ahead log over the run file, as readers and recovering writers do.

Each line of an index is one commit, which counts once the line is whole and its arrays are there. It holds
some of these fields:

- `epoch` and `parties`: what was logged;
- `notes` and `higher_is_better`;
- `site` or `summary`, with `attachment`: the site's name, and the file with its instances or its summary;
- `abandon`: by epoch, the parties whose earlier results no longer belong to the run;
- `follows`, as the first line of every segment but the first: how many bytes of each earlier index count.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.epochs import Epoch, StaleRead
from fedvis.run.limits import check_limit
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.epoch_groups import epoch_path
from fedvis.run.storage.hdf5 import opened
from fedvis.run.storage.joined_instances import JoinedInstances
from fedvis.run.storage.run_file import RunFile
from fedvis.run.storage.stored_instances import InstanceCatalog, StoredInstances
from fedvis.run.storage.wal import LoggedEpoch, WriteAheadLog, blob_extents, layer_extents

UNMERGED = "unmerged"  # in a merged file: how many bytes the data files still had when it was last written
Epochs = Mapping[int, Epoch]


@dataclass(frozen=True)
class Segment:
    """The replayed state of one segment of the log, which holds one recorder's commits."""

    earlier: Epochs  # the run as this recorder found it
    attempt: int  # the number under which it keeps what it abandons of that
    index_size: int = 0
    data_size: int = 0
    records: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # what it added to `earlier` epochs


@dataclass(frozen=True)
class _Commit:
    fields: Mapping[str, Any]
    line_size: int
    data_size: int  # how long the data file must be to hold its arrays
    attachment: FileRef | None

    def is_whole(self, data_size: int) -> bool:
        return self.data_size <= data_size and (not self.attachment or self.attachment.path.is_file())


@dataclass(frozen=True)
class RunState:
    """A run file plus as much of its write-ahead log as has been replayed."""

    file: RunFile
    wal: WriteAheadLog | None
    epochs: Epochs
    abandoned: Sequence[Epochs]
    notes: Mapping[str, Any]
    higher_is_better: Mapping[str, bool]
    instances: InstanceCatalog
    summaries: Mapping[str, Callable[[], bytes]]  # by site: what reads the one that it sent
    segments: tuple[Segment, ...] = ()
    wal_size: int = 0  # bytes on disk

    @classmethod
    def of(cls, file: RunFile) -> "RunState":
        wal = _log_of(file)
        state = cls(
            file,
            wal,
            file.epochs,
            file.abandoned,
            file.notes,
            file.higher_is_better,
            file.instances,
            file.summaries,
        )
        for limit in _index_limits(wal) if wal else ():
            begun = Segment(state.epochs, len(state.abandoned))
            state = replace(state, segments=(*state.segments, begun))._replayed(limit)
        return state

    @property
    def index_sizes(self) -> list[int]:
        return [segment.index_size for segment in self.segments]

    def by_path(self) -> dict[str, Epoch]:
        """Map each epoch's path in the finished file to the epoch, abandoned ones included."""
        attempts = [(None, self.epochs), *enumerate(self.abandoned)]
        return {epoch_path(n, key): epoch for key, epochs in attempts for n, epoch in epochs.items()}

    def catch_up(self) -> "RunState":
        """Replay the commits that were logged since. Return this very state if there are none."""
        if not self.wal:
            return RunState.of(self.file) if _log_of(self.file) else self
        if self.segments[-1].index_size and not self.wal.index(len(self.segments)).path.exists():
            return self._replayed(None)
        fresh = RunState.of(self.file)  # A new segment says where the earlier ones end.
        return self if fresh.index_sizes == self.index_sizes else fresh

    def _replayed(self, limit: int | None) -> "RunState":
        """Replay the rest of the last segment. If `limit` ends its index, all of it must be there."""
        assert self.wal
        number, done = len(self.segments) - 1, self.segments[-1].index_size
        with self.wal.index(number).opened() as index:
            if index.seek(0, 2) < (limit or done):
                raise StaleRead
            index.seek(done)
            lines = index.read()[:limit].split(b"\n")[:-1]
        if not lines:
            return self
        present = [sum(segment.data_size for segment in self.segments[:-1]), self.wal.data(number).size()]
        with _parsing(self.wal, number):
            commits = [_parse_commit(line, self.wal, number) for line in lines]
            whole = list(takewhile(lambda commit: commit.is_whole(present[-1]), commits))
        if len(whole) < len(commits):
            if self.wal.merged.path.exists():
                _check_merged(self.wal)
                whole, present = commits, [*present, self.wal.merged.size()]
            elif limit is not None or not self.file.source.unchanged():
                raise StaleRead
            # Otherwise this is a copy, whose data file was taken before its index.
        with _parsing(self.wal, number):
            return replace(self._applied(whole), wal_size=sum(present)) if whole else self

    def _applied(self, commits: Sequence[_Commit]) -> "RunState":
        replay, notes, directions = _Replay(self), dict(self.notes), dict(self.higher_is_better)
        summaries = dict(self.summaries)
        for commit in commits:
            notes.update(commit.fields.get("notes", {}))
            directions |= {k: bool(v) for k, v in commit.fields.get("higher_is_better", {}).items()}
            if commit.attachment and "summary" in commit.fields:
                summaries[name_of(commit.fields["summary"])] = partial(_read_summary, commit.attachment)
            replay.apply(commit)
        instances, label = self.instances, self.file.source.label
        for epoch in replay.changed.values():
            check_limit(self.file.source.label, len(epoch.entries), "parties in one epoch")
            check_limit(self.file.source.label, epoch.classes or 0, "classes")
        emptied = {number for number, epoch in replay.changed.items() if not epoch.entries}
        epochs = {
            n: epoch for n, epoch in sorted({**self.epochs, **replay.changed}.items()) if n not in emptied
        }
        abandoned = [*self.abandoned[: replay.segment.attempt]]
        abandoned += [dict(sorted(replay.abandoned.items()))] if replay.abandoned else []
        segments = (*self.segments[:-1], replay.segment)
        return replace(
            self,
            epochs=epochs,
            abandoned=abandoned,
            notes=notes,
            higher_is_better=directions,
            instances=JoinedInstances(instances, replay.sites, label) if replay.sites else instances,
            summaries=summaries,
            segments=segments,
        )


class _Replay:
    """Applies commits of the last segment to copies of the epochs that they change."""

    def __init__(self, state: RunState) -> None:
        assert state.wal
        self._state, self._wal, self._number = state, state.wal, len(state.segments) - 1
        self._records = dict(state.segments[-1].records)
        self.segment = replace(state.segments[-1], records=self._records)
        self.changed: dict[int, LoggedEpoch] = {}
        self.sites: dict[str, StoredInstances] = {}
        self._size = state.instances.size
        self.abandoned = dict(next(iter(state.abandoned[self.segment.attempt :]), {}))

    def apply(self, commit: _Commit) -> None:
        index_size = self.segment.index_size + commit.line_size
        data_size = max(self.segment.data_size, commit.data_size)
        self.segment = replace(self.segment, index_size=index_size, data_size=data_size)
        revision = f"{self._state.file.edition}-{self._number}-{index_size}"
        if commit.attachment and "site" in commit.fields:
            self._add_site(name_of(commit.fields["site"]), commit.attachment)
        for epoch, names in commit.fields.get("abandon", {}).items():
            self._abandon(int(epoch), set(names), revision)
        if records := commit.fields.get("parties"):
            number = int(commit.fields["epoch"])
            if number not in self.changed:
                before = self._state.epochs.get(number)
                self.changed[number] = LoggedEpoch(epoch_path(number), self._wal, self._size, before)
            if number in self.segment.earlier:
                self._records[number] = [*self._records.get(number, ()), *records]
            self._add(number, records, revision)

    def _add_site(self, site: str, attachment: FileRef) -> None:
        if site not in self.sites and site not in self._state.instances.added:  # A signal handler may race.
            self.sites[site] = read_site(attachment)
            self._size += self.sites[site].size

    def _abandon(self, number: int, names: set[str], revision: str) -> None:
        """Set aside what earlier recorders logged for these parties. What this one added stays."""
        earlier = self.segment.earlier[number]
        names.update(self.abandoned[number].names if number in self.abandoned else ())
        self.abandoned[number] = LoggedEpoch(
            epoch_path(number, self.segment.attempt), self._wal, self._size, earlier, names
        )
        self.abandoned[number].revision = revision
        self.changed[number] = LoggedEpoch(
            epoch_path(number), self._wal, self._size, earlier, set(earlier.names) - names
        )
        self._add(number, self._records.get(number, ()), revision)

    def _add(self, number: int, records: Sequence[Any], revision: str) -> None:
        self.changed[number].revision, self.changed[number].size = revision, self._size
        for record in records:
            self.changed[number].add(record, self._number)


def read_site(attachment: FileRef) -> StoredInstances:
    with opened(attachment) as root:
        return StoredInstances(root)


def _read_summary(attachment: FileRef) -> bytes:
    check_limit(attachment.label, attachment.size(), "bytes in a site's summary")
    with attachment.opened() as file:
        return file.read()


def _log_of(file: RunFile) -> WriteAheadLog | None:
    """An unfinished file needs its log. A finished one has a log only if a recorder has resumed it."""
    if file.finished and not file.edition.isalnum():
        return None
    wal = WriteAheadLog(file.source.path, file.edition, file.source.label)
    if not file.finished:
        return wal
    with suppress(OSError):  # The folder's name may be too long, or not the reader's to look into.
        if wal.index(0).path.exists():
            return wal
    if not file.source.unchanged():  # Closing may have removed the log just now.
        raise StaleRead
    return None


def _index_limits(wal: WriteAheadLog) -> list[int | None]:
    """List how many bytes of each segment's index count; None where no later segment says so."""
    count = max(1, wal.count_segments())
    for segment in reversed(range(1, count)):
        with wal.index(segment).opened() as index, _parsing(wal, segment):
            if (line := index.readline()).endswith(b"\n"):
                sizes = [int(size) for size in json.loads(line)["follows"][:segment]]
                return [*sizes, *[None] * (count - len(sizes))]
    return [None] * count


def _parse_commit(line: bytes, wal: WriteAheadLog, segment: int) -> _Commit:
    fields = json.loads(line)
    records = fields.get("parties", ())
    extents = [extent for record in records for extent in layer_extents(record, segment).values()]
    extents += [extent for record in records for extent in blob_extents(record, segment).values()]
    attachment = wal.attachment(fields["attachment"]) if "attachment" in fields else None
    return _Commit(fields, len(line) + 1, max((extent.stop for extent in extents), default=0), attachment)


def _check_merged(wal: WriteAheadLog) -> None:
    """Refuse a backup that copied the merged file before the data files: some arrays are in neither."""
    present = sum(wal.data(segment).size() for segment in range(wal.count_segments()))
    with opened(wal.merged) as root:
        if (unmerged := root.dataset(UNMERGED, "whole numbers", 1)) and (unmerged.read() > present).any():
            raise StaleRead


@contextmanager
def _parsing(wal: WriteAheadLog, segment: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise FedvisError(f"{wal.label}: its index {wal.index(segment).path} is damaged.") from error
