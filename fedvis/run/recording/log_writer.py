"""Writing the write-ahead log: opening it on a new or a resumed run, and appending commits."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from numpy.typing import NDArray

from fedvis.run.epochs import SCORES, Blob
from fedvis.run.instances import EvaluationSet
from fedvis.run.recording.records import PartyRecord
from fedvis.run.storage.disk import FileRef, copy_file, fsync, fsync_file, fsync_folder, write_all
from fedvis.run.storage.hdf5_writer import edit_hdf5, mark_compact, write_header
from fedvis.run.storage.lock import WriterLock
from fedvis.run.storage.reading import NOT_CLOSED, read_for_writing
from fedvis.run.storage.replay import RunState
from fedvis.run.storage.saving import merge_log
from fedvis.run.storage.wal import Extent, WriteAheadLog

MAX_SEGMENTS = 32  # Each recorder replays all of them, so a job that resumes often merges them now and then.


class LogWriter:
    """Appends commits to one segment of the write-ahead log.

    A signal handler may log while another commit is half written, and that one may or may not go on
    afterwards. So no byte of the data file is written twice, and a line enters the index in one write.
    """

    def __init__(self, wal: WriteAheadLog, segment: int) -> None:
        self.wal, self._segment = wal, segment
        self._unfinished = 0  # bytes that calls in progress may yet write past the end of the data file

    def log(
        self, epoch: int, records: Sequence[PartyRecord], change: Mapping[str, Any]
    ) -> list[dict[str, Extent]]:
        """Write the arrays, then the line that commits them and `change`. Return where each layer lies."""
        end = self._append([array for record in records for array in record.arrays])
        parties, extents = [], list[dict[str, Extent]]()
        for record in records:
            fields = dict(record.fields)
            extents.append({})
            for name, layer in record.layers.items():
                rows = None if layer.rows is None else len(layer.rows)
                start, end = end, end + _size(layer.arrays)
                extents[-1][name] = extent = Extent(
                    self._segment, start, end, rows, layer.log_odds is not None, layer.span, layer.is_listed
                )
                if layer.frame:  # The positions before it serve only to find rows that are logged twice.
                    fields[Blob.COMPACT_SCORES] = end - _size(layer.frame), end
                elif name == SCORES:
                    fields["scores"] = extent[1:]
                else:
                    fields.setdefault("values", {})[name] = extent[1:]
            if record.weights:
                blob = Blob.COMPACT_WEIGHTS if record.compact else Blob.WEIGHTS
                fields[blob] = end, (end := end + _size(record.weights))
            parties.append(fields)
        self.commit({"epoch": epoch, "parties": parties, **change})
        return extents

    @contextmanager
    def attaching(self, change: Mapping[str, Any]) -> Iterator[FileRef]:
        """Yield a new file to write. If the block ends well, commit it together with `change`."""
        token = token_hex(8)
        target = self.wal.attachment(token).path
        partial = target.with_suffix(".partial")  # A backup must find the whole attachment or none.
        try:
            yield FileRef(partial, self.wal.label)
            fsync_file(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        fsync_folder(self.wal.folder)
        self.commit({**change, "attachment": token})

    def commit(self, change: Mapping[str, Any]) -> None:
        line = json.dumps(change, separators=(",", ":")).encode() + b"\n"
        path = self.wal.index(self._segment).path
        with open(path, "ab", buffering=0, opener=_existing) as index:
            start = index.tell()
            try:
                write_all(index, line)
            except OSError:
                index.truncate(start)  # The next line must not follow half of this one.
                raise
            fsync(index.fileno())

    def _append(self, arrays: Sequence[NDArray[Any]]) -> int:
        """Write the arrays one after another, and return the offset of the first."""
        if not arrays:
            return 0
        interrupted = self._unfinished
        try:
            self._unfinished = interrupted + _size(arrays)
            with self.wal.data(self._segment).path.open("r+b", buffering=0) as data:
                start = data.seek(interrupted, os.SEEK_END)
                for array in arrays:
                    write_all(data, array)
                fsync(data.fileno())
        finally:
            self._unfinished = interrupted
        return start


def _size(arrays: Sequence[NDArray[Any]]) -> int:
    return sum(array.nbytes for array in arrays)


def _existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)


def create_run(lock: WriterLock, instances: EvaluationSet, compact: bool) -> tuple[RunState, LogWriter]:
    """Publish a new run file with an empty log."""
    with lock.temporary() as temp:
        with edit_hdf5(temp, "w") as file:
            edition = write_header(file, token_hex(8), finished=False)
            mark_compact(file, compact)
            instances.write(file)
        return _publish(temp, edition, lock)


def resume_run(lock: WriterLock, known: RunState) -> tuple[RunState, LogWriter]:
    """Take over an existing run by adding a segment to its log. `known` is the run as it was last read."""
    while lock.edition and lock.edition.isalnum():
        wal = WriteAheadLog(lock.path, lock.edition, lock.label)
        segment = lock.begin_segment(wal)
        lock.fence()
        state, writer = read_for_writing(lock.path, lock.label, known), LogWriter(wal, segment)
        if segment:
            writer.commit({"follows": state.index_sizes[:segment]})
        if segment < MAX_SEGMENTS and not wal.merged.path.exists():
            return state, writer
        merge_log(state, lock, NOT_CLOSED)
    identity = known.file.identity  # A file from elsewhere has no edition to name a log by.
    with lock.temporary() as temp:
        copy_file(lock.path, temp)
        with edit_hdf5(temp, "r+") as file:
            edition = write_header(file, identity, finished=False)
        return _publish(temp, edition, lock)


def _publish(temp: Path, edition: str, lock: WriterLock) -> tuple[RunState, LogWriter]:
    wal = WriteAheadLog(lock.path, edition, lock.label)
    segment = lock.begin_segment(wal)  # The log exists before the file that names it.
    lock.publish(temp, edition)
    return read_for_writing(lock.path, lock.label), LogWriter(wal, segment)
