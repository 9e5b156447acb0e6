"""Writing one finished file: a copy of any run, or the merge of a run file and its write-ahead log."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import IO, Literal

import h5py
import numpy as np

from fedvis.errors import FedvisError
from fedvis.progress import steps
from fedvis.run.differences import instances_of
from fedvis.run.epochs import SCORES, Blob, Epoch, Party, Span, StaleRead
from fedvis.run.instances import ROOT_MEMBERS
from fedvis.run.scores import score_shape
from fedvis.run.snapshot import Run
from fedvis.run.storage.disk import FileRef, copy_file, copy_mode, fsync, write_all, write_errors
from fedvis.run.storage.epoch_groups import (
    StoredEpoch,
    epoch_at,
    epoch_path,
    lay_out_epoch,
    numbered_groups,
    write_parties,
)
from fedvis.run.storage.hdf5 import opened, root_attribute
from fedvis.run.storage.hdf5_writer import (
    edit_hdf5,
    fixed_strings,
    link_name,
    mark_compact,
    write_header,
    write_json,
)
from fedvis.run.storage.lock import WriterLock
from fedvis.run.storage.reading import StoredRun, class_names, kind_of
from fedvis.run.storage.replay import UNMERGED, RunState
from fedvis.run.storage.wal import LoggedEpoch
from fedvis.run.views import RunView

BLOCK = 8 << 20  # bytes that are copied before the data files are truncated


@dataclass(frozen=True)
class _Hole:
    """The unwritten byte range for one of a party's arrays, in a file that was laid out."""

    path: str  # of its epoch
    party: str
    kind: Literal["layer", "log_odds"] | Blob
    offset: int
    layer: str = SCORES
    span: Span | None = None  # of a layer or log-odds


def _holes(path: str, epoch: StoredEpoch) -> Iterator[_Hole]:
    for layer, table in epoch.layers().items():
        if table.array.offset is not None:
            yield from (_Hole(path, n, "layer", table.offset_of(n), layer, table.span(n)) for n in table.rows)
    for position, name in enumerate(epoch.names):
        if (odds := epoch.log_odds) and odds.array.offset is not None and name in odds.rows:
            yield _Hole(path, name, "log_odds", odds.offset_of(name), SCORES, odds.span(name))
        for blob, (array, offsets) in epoch.blobs.items():
            if epoch.blob_size(blob, name):
                yield _Hole(path, name, blob, array.offset_of(offsets[position]))


def _find_holes(source: FileRef, size: int, paths: Iterable[str]) -> list[_Hole]:
    with opened(source) as root:
        return [hole for path in paths for hole in _holes(path, epoch_at(root, path, size))]


def _fill(file: IO[bytes], hole: _Hole, epoch: Epoch, shape: tuple[int, ...]) -> None:
    file.seek(hole.offset)
    if isinstance(hole.kind, Blob):
        size = epoch.blob_size(hole.kind, hole.party)
        for start in range(0, size, BLOCK):
            write_all(file, epoch.read_blob(hole.kind, hole.party, start, min(start + BLOCK, size)))
        return
    assert hole.span
    if hole.kind == "layer":
        values = np.empty((hole.span.size, *(shape[1:] if hole.layer == SCORES else ())), np.float32)
        epoch.read_layer(hole.layer, [hole.party], hole.span.start, values[None])
    else:
        epoch.read_log_odds(hole.party, whole := np.empty(shape, np.float32))
        values = hole.span.cut(whole, 0)
    write_all(file, values)


def save_run(run: Run, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Copy any run, finished or not, into one finished file. Its scores are checked on the way."""
    label, target = os.fspath(path), Path(path).resolve()
    if target.exists() and not overwrite:
        raise FedvisError(f"{label} exists already. Choose another name, or pass --force to replace it.")
    if run.compact:
        run = _whole(run)
    with write_errors(label):
        lock = WriterLock(target, label)
        try:
            with lock.temporary() as temp:
                lock.publish(temp, _copy(run, FileRef(temp, label)))
        finally:
            lock.close()


def _whole(run: Run) -> StoredRun:
    """Compact models are made of each other, so they are copied together. Computed scores are left out."""
    stored = run.base if isinstance(run, RunView) and run.view.scorer else run
    if not isinstance(stored, StoredRun):
        raise FedvisError(f"{run.name} is a view of a compact run, which can only be copied whole.")
    if stored._attempt is not None and any(p.has_weights for n in stored.epochs for p in stored.roster(n)):
        raise FedvisError(
            f"The abandoned weights of {run.name} rest on its other epochs, so it can only be copied whole."
        )
    return stored


def _copy(run: Run, target: FileRef) -> str:
    """Write the run with its abandoned attempts, and return the new file's edition."""
    shape = score_shape(run.size, len(run.classes), run.kind)
    attempts = [(None, run), *enumerate(run.abandoned)]
    epochs = {epoch_path(n, attempt): (source, n) for attempt, source in attempts for n in source.epochs}
    with edit_hdf5(target.path, "w") as hdf5:
        edition = write_header(hdf5, token_hex(8), finished=True, interruption=run.interruption)
        mark_compact(hdf5, run.compact)
        instances_of(run).write(hdf5)
        write_json(hdf5, "notes", dict(run.notes))
        write_json(hdf5, "higher_is_better", dict(run.higher_is_better))
        for site, content in run.received.items():
            _write_summary(hdf5, site, content)
        for path, (source, number) in epochs.items():
            group, parties = hdf5.create_group(path), list(source._logged(number).values())
            has_log_odds = [_needs_log_odds(source, number, party) for party in parties]
            lay_out_epoch(group, "1", parties, source._epoch(number), shape, has_log_odds)
    with target.path.open("r+b", buffering=0) as file:
        for hole in steps(_find_holes(target, run.size, epochs), "Saving the run"):
            source, number = epochs[hole.path]
            file.seek(hole.offset)
            if hole.kind != "layer":
                source._read(number, partial(_fill, file, hole, shape=shape))
            elif source._member(number, hole.party).has(hole.layer):
                write_all(file, source._layer(number, hole.layer, (hole.party,), hole.span).values)
            elif hole.span and hole.span.size:
                write_all(file, np.full(shape, np.nan, np.float32))
    return edition


def _write_summary(file: h5py.File, site: str, content: bytes) -> None:
    group = file.require_group("summaries")
    group.pop(link_name(site), None)
    group.create_dataset(link_name(site), data=np.frombuffer(content, np.uint8)).attrs["name"] = (
        fixed_strings(site)
    )


def _needs_log_odds(run: Run, epoch: int, party: Party) -> bool:
    if not (party.scored and run._epoch(epoch).has_log_odds(party.name)):
        return False
    return run.log_odds(epoch, party.name, run.scores(epoch, party.name)) is not None


def merge_log(state: RunState, lock: WriterLock, interruption: str | None) -> None:
    """Merge a run file and its log into one finished file, or go on with a merge that was cut short.

    The finished file is laid out whole beside the log, with holes that take no disk. They are filled from the
    end of the data files, which are truncated meanwhile. So each array is in one of the two at every moment,
    and HDF5's own structures are never written in a file that anyone depends on.
    """
    lock.check()
    if not (wal := state.wal):
        return
    shape = score_shape(state.instances.size, len(class_names(state)), kind_of(state))
    amended = {epoch.path for epoch in _amended(state).values()}
    logged = {  # After new sites, the arrays of every epoch are longer.
        path: epoch if isinstance(epoch, LoggedEpoch) else LoggedEpoch(path, wal, shape[0], epoch)
        for path, epoch in state.by_path().items()
        if (isinstance(epoch, LoggedEpoch) and path not in amended) or state.instances.added
    }
    try:
        if not wal.merged.path.exists():
            with lock.temporary() as temp:
                lock.check()
                for number, segment in enumerate(state.segments):  # Drop the data of failed commits.
                    os.truncate(wal.data(number).path, segment.data_size)
                _lay_out_merged(state, temp, logged, shape, interruption)
                lock.rename(temp, wal.merged.path)
        _fill_merged(state, lock, logged, shape)
    except (StaleRead, FileNotFoundError):
        lock.check()
        raise FedvisError(f"{lock.label} was changed while it was being closed. Close it again.") from None
    lock.publish(wal.merged.path, root_attribute(wal.merged, "edition"))


def _amended(state: RunState) -> dict[int, LoggedEpoch]:
    """Find the changed epochs whose arrays can stay. Only a group that fedvis wrote has a revision."""
    return {
        number: epoch
        for number, epoch in state.epochs.items()
        if isinstance(epoch, LoggedEpoch) and epoch.keeps_stored_arrays and state.file.epochs[number].revision
    }


def _lay_out_merged(
    state: RunState,
    temp: Path,
    logged: Mapping[str, LoggedEpoch],
    shape: tuple[int, ...],
    interruption: str | None,
) -> None:
    is_rewritten = bool(state.instances.added)  # A copy would keep the room of all that it replaces.
    (copy_mode if is_rewritten else copy_file)(state.file.source.path, temp)
    with edit_hdf5(temp, "w" if is_rewritten else "r+") as hdf5:
        if is_rewritten:
            _copy_foreign_members(state.file.source, hdf5)
            state.instances.load().write(hdf5)
        else:
            _amend_or_drop_epochs(state, hdf5)
        write_header(hdf5, state.file.identity, finished=True, interruption=interruption)
        write_json(hdf5, "notes", state.notes)
        write_json(hdf5, "higher_is_better", state.higher_is_better)
        hdf5.require_dataset(UNMERGED, (1,), "<i8")[0] = sum(s.data_size for s in state.segments)
        for site, read in state.summaries.items():
            if read is not state.file.summaries.get(site):
                _write_summary(hdf5, site, read())
        for path, epoch in logged.items():
            group, has_log_odds = hdf5.create_group(path), [epoch.has_log_odds(name) for name in epoch.names]
            lay_out_epoch(group, str(epoch.revision), epoch.parties(), epoch, shape, has_log_odds)


def _amend_or_drop_epochs(state: RunState, hdf5: h5py.File) -> None:
    with opened(state.file.source) as root:
        stored = numbered_groups(root.group("epochs"))
    groups, amended = hdf5.require_group("epochs"), _amended(state)
    for number, name in stored.items():
        if epoch := amended.get(number):
            write_parties(groups[name], str(epoch.revision), epoch.parties())
        elif state.epochs.get(number) is not state.file.epochs[number]:
            del groups[name]


def _copy_foreign_members(source: FileRef, hdf5: h5py.File) -> None:
    """Keep what the user has put at the root of the file. Links are not followed."""
    with opened(source) as root:
        hdf5.attrs.update(h5py.Group(root.id).attrs)
        for name in root.members - {member.encode() for member in (*ROOT_MEMBERS, "epochs", "abandoned")}:
            if root.id.links.get_info(name).type == h5py.h5l.TYPE_HARD:
                h5py.h5o.copy(root.id, name, hdf5.id, name)


def _fill_merged(
    state: RunState, lock: WriterLock, logged: Mapping[str, LoggedEpoch], shape: tuple[int, ...]
) -> None:
    wal = state.wal
    assert wal

    def end(hole: _Hole) -> tuple[int, int]:
        """Return the segment and the offset at which the last extent for this hole ends."""
        entry = logged[hole.path].entries[hole.party]
        extents = entry.blobs[hole.kind] if isinstance(hole.kind, Blob) else entry.layers.get(hole.layer, ())
        return max(((extent.segment, extent.stop) for extent in extents if extent), default=(0, 0))

    with opened(wal.merged) as root:
        counter = root.dataset(UNMERGED, "whole numbers", 1)
        counter_offset = counter and counter.later().offset
    kept = [wal.data(number).size() for number in range(len(state.segments))]
    min_truncation = min(BLOCK, max(BLOCK // 32, sum(kept) // 8))  # bytes; each truncation costs an fsync
    holes = sorted(_find_holes(wal.merged, state.instances.size, logged), key=end, reverse=True)
    with wal.merged.path.open("r+b", buffering=0) as file:
        for hole in steps([hole for hole in holes if end(hole)[1] <= kept[end(hole)[0]]], "Closing the run"):
            segment, stop = end(hole)
            needed = [*kept[:segment], stop, *[0] * len(kept[segment + 1 :])]
            if sum(kept) - sum(needed) >= min_truncation:
                if counter_offset:
                    file.seek(counter_offset)
                    write_all(file, np.array([sum(needed)], "<i8"))
                fsync(file.fileno())
                for number in range(segment, len(kept)):
                    os.truncate(wal.data(number).path, needed[number])
                kept = needed
                lock.check()  # If a newer writer had truncated further, this has put zeros there.
            _fill(file, hole, logged[hole.path], shape)
