"""Making one finished file: from any run, or from a run file and its parts."""

import os
import shutil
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
from fedvis.run.epochs import Epoch, Party
from fedvis.run.scores import score_shape
from fedvis.run.snapshot import Run
from fedvis.run.storage.claim import Claim
from fedvis.run.storage.creating import editing, mark, put_json
from fedvis.run.storage.disk import Source, publish, sync, write_all, writing
from fedvis.run.storage.hdf5 import opened
from fedvis.run.storage.parts import Contents, LoggedEpoch
from fedvis.run.storage.reading import class_names
from fedvis.run.storage.stored_epochs import StoredEpoch, epoch_groups, lay_out, leave_gaps

BLOCK = 8 << 20  # bytes that are copied before the parts give back their room


@dataclass(frozen=True)
class _Gap:
    """Room in a file that was laid out, for one of a party's arrays."""

    epoch: int
    party: str
    kind: Literal["scores", "log_odds", "weights"]
    offset: int


def _gaps(number: int, epoch: StoredEpoch) -> Iterator[_Gap]:
    for position, name in enumerate(epoch.names):
        if epoch.scores and epoch.scores.offset is not None:
            yield _Gap(number, name, "scores", epoch.scores.offset_of(position))
        if epoch.log_odds and name in epoch.log_odds_rows:
            yield _Gap(number, name, "log_odds", epoch.log_odds.offset_of(epoch.log_odds_rows[name]))
        if epoch.weights and epoch.weights_size(name):
            yield _Gap(number, name, "weights", epoch.weights.offset_of(epoch.weight_offsets[position]))


def _find_gaps(source: Source, size: int, numbers: Iterable[int]) -> list[_Gap]:
    with opened(source) as root:
        parent = root.group("epochs")
        groups = {number: parent and parent.group(str(number)) for number in numbers}
        return [gap for n, group in groups.items() if group for gap in _gaps(n, StoredEpoch(group, size))]


def _fill(file: IO[bytes], gap: _Gap, epoch: Epoch, shape: tuple[int, ...]) -> None:
    file.seek(gap.offset)
    if gap.kind == "weights":
        size = epoch.weights_size(gap.party)
        for start in range(0, size, BLOCK):
            write_all(file, epoch.read_weights(gap.party, start, min(start + BLOCK, size)))
        return
    values = np.empty(shape, np.float32)
    if gap.kind == "scores":
        epoch.read_scores([gap.party], values[None])
    else:
        epoch.read_log_odds(gap.party, values)
    write_all(file, values)


def save_run(run: Run, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Copy any run, finished or not, into one finished file. Its scores are checked on the way."""
    label, target = os.fspath(path), Path(path).resolve()
    if target.exists() and not overwrite:
        raise FedvisError(f"{label} exists already. Choose another name, or pass --force to replace it.")
    with writing(label):
        claim = Claim(target, label)
        try:
            if not target.exists():
                claim.set_aside()
            with claim.scratch() as scratch:
                _copy(run, Source(scratch, label))
                publish(scratch, target)
            claim.clear()
        finally:
            claim.leave()


def _copy(run: Run, target: Source) -> None:
    shape = score_shape(run.size, len(run.classes))
    with editing(target.path, "w") as hdf5:
        mark(hdf5, token_hex(8), finished=True)
        instances_of(run).write(hdf5)
        put_json(hdf5, "notes", dict(run.notes))
        for number in run.epochs:
            group, parties = hdf5.create_group(f"epochs/{number}"), list(run._logged(number).values())
            lay_out(group, parties, "1")
            leave_gaps(group, parties, run._epoch(number), shape, [_tied(run, number, p) for p in parties])
    with target.path.open("r+b", buffering=0) as file:
        for gap in steps(_find_gaps(target, run.size, run.epochs), "Saving the run"):
            if gap.kind == "scores":
                scored = run._member(gap.epoch, gap.party).scored
                file.seek(gap.offset)
                write_all(file, run.scores(gap.epoch, gap.party) if scored else np.full(shape, np.nan, "f4"))
            else:
                run._read(gap.epoch, partial(_fill, file, gap, shape=shape))


def _tied(run: Run, epoch: int, party: Party) -> bool:
    if not (party.scored and run._epoch(epoch).has_log_odds(party.name)):
        return False
    return run.log_odds(epoch, party.name, run.scores(epoch, party.name)) is not None


def merge(contents: Contents, claim: Claim) -> None:
    """Make a run file and its parts one finished file, going on with a merge that was cut short.

    The finished file is laid out whole beside the parts, with gaps that take no disk. They are filled from
    the end of the data file, which is cut back as they are. So each array is in one of the two at every
    moment, and HDF5's own structures are never written in a file that anyone depends on.
    """
    parts, size = contents.parts, len(contents.file.labels)
    assert parts
    shape = score_shape(size, len(class_names(contents)))
    logged = {n: epoch for n, epoch in contents.epochs.items() if isinstance(epoch, LoggedEpoch)}
    if not parts.merged.path.exists():
        with claim.scratch() as scratch:
            _lay_out_merged(contents, scratch, logged, shape)
            publish(scratch, parts.merged.path)

    def end_in_data(gap: _Gap) -> int:
        entry = logged[gap.epoch].entries[gap.party]
        if gap.kind == "weights":
            return entry.weights.stop if entry.weights else 0
        return entry.scores[-1].stop if entry.scores else 0

    worth_cutting = min(BLOCK, max(BLOCK // 32, contents.data_size // 8))  # bytes; each cut costs a sync
    with parts.merged.path.open("r+b", buffering=0) as file, parts.data.path.open("r+b", buffering=0) as data:
        kept = data.seek(0, 2)
        gaps = [gap for gap in _find_gaps(parts.merged, size, logged) if end_in_data(gap) <= kept]
        for gap in steps(sorted(gaps, key=end_in_data, reverse=True), "Closing the run"):
            end = end_in_data(gap)
            if kept - end >= worth_cutting:
                sync(file.fileno())
                kept = data.truncate(end)
            _fill(file, gap, logged[gap.epoch], shape)
    publish(parts.merged.path, contents.file.source.path)


def _lay_out_merged(
    contents: Contents, scratch: Path, logged: Mapping[int, LoggedEpoch], shape: tuple[int, ...]
) -> None:
    source = contents.file.source
    with opened(source) as root:
        old_groups = epoch_groups(root)
    shutil.copy(source.path, scratch)
    with editing(scratch, "r+") as hdf5:
        mark(hdf5, contents.file.identity, finished=True)
        put_json(hdf5, "notes", contents.notes)
        groups: h5py.Group = hdf5.require_group("epochs")
        for number, epoch in logged.items():
            if number in old_groups:
                del groups[old_groups[number]]
            group, parties = groups.create_group(str(number)), epoch.parties()
            lay_out(group, parties, str(epoch.revision))
            leave_gaps(group, parties, epoch, shape, [epoch.has_log_odds(party.name) for party in parties])
