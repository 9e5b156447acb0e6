"""`Session`: one recorder's hold on a run, from taking its lock to closing it."""

import logging
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import Any

from fedvis.errors import FedvisError
from fedvis.run.epochs import StaleRead
from fedvis.run.instances import EvaluationSet
from fedvis.run.recording.compaction import Compactor
from fedvis.run.recording.constraints import Constraints
from fedvis.run.recording.forecast import SizeForecast
from fedvis.run.recording.interruption import interruption_cause
from fedvis.run.recording.log_writer import create_run, resume_run
from fedvis.run.recording.records import PartyRecord
from fedvis.run.recording.rollback import RollbackTracker
from fedvis.run.storage.disk import write_errors
from fedvis.run.storage.lock import WriterLock
from fedvis.run.storage.reading import Follower, StoredRun, read_for_writing
from fedvis.run.storage.saving import merge_log

DISK_ADVICE = "All that was logged before is safe. Make room, then go on, or use resume=True."


def refuse_existing(path: Path, label: str, allowed: bool) -> None:
    if path.exists() and not (allowed and path.is_file()):
        raise FedvisError(
            f"{label} exists already.\n"
            "Choose another name, or pass resume=True to go on with it or overwrite=True to replace it."
        )


class Session:
    """Commits valid records to the run `old`, or else to a new one of `instances`."""

    def __init__(
        self,
        path: Path,
        label: str,
        old: StoredRun | None,
        instances: EvaluationSet,
        *,
        overwrite: bool,
        compact: bool,
    ) -> None:
        self._path, self._label = path, label
        with write_errors(label):
            self.lock = WriterLock(path, label)
            try:
                refuse_existing(path, label, bool(old) or overwrite)
                state, self.writer = (
                    resume_run(self.lock, old._state) if old else create_run(self.lock, instances, compact)
                )
                self.lock.check()
            except BaseException:
                self.lock.close()
                raise
        self.follower = Follower(state)
        earlier = StoredRun(state, self.follower)
        self.constraints = Constraints(label, self.writer.wal, earlier)
        self.was_finished = bool(old and old.finished)
        self.forecast = SizeForecast(path, label)
        self._rollback = RollbackTracker(earlier, self.was_finished)
        self._compactor = Compactor(label, self.follower) if earlier.compact else None
        self.mutex = RLock()  # A signal handler may log or close in the middle of another call.
        self._closed = self._closing = False
        self._interruption: str | None = None
        self._older_error = sys.exception()  # One that is older than the recorder did not end its job.

    def commit(self, change: Mapping[str, Any]) -> None:
        with self.committing():
            self.writer.commit(change)

    def log(self, epoch: int, records: Sequence[PartyRecord], change: Mapping[str, Any]) -> None:
        with self.committing():
            self.constraints.check(epoch, records)
            if len({record.fields["classes"] for record in records if "classes" in record.fields}) > 1:
                raise FedvisError(
                    f"{self._label}: the parties of epoch {epoch} differ in their number of classes."
                )
            self._rollback.observe(epoch, records)
            self._record_abandoned()  # first, so that no crash leaves an epoch with parties of two jobs
            with (
                self._compactor.encoding(epoch, records)
                if self._compactor
                else nullcontext(records) as stored
            ):
                extents = self.writer.log(epoch, stored, change)
        for record, extent in zip(records, extents, strict=True):
            self.constraints.add(epoch, record, extent)
        self.forecast.add(epoch, stored)

    def add_summary(self, site: str, content: bytes) -> None:
        with self.committing(), self.writer.attaching({"summary": site}) as attachment:
            attachment.path.write_bytes(content)

    def resume_from(self, epoch: int) -> None:
        with self.mutex:
            if (latest := self.constraints.latest()) is not None and latest > epoch:
                raise FedvisError(
                    f"{self._label}: this recorder has logged epoch {latest}, and cannot go back.\n"
                    "Make a new Recorder with resume=True, and call resume_from before logging."
                )
            self._rollback.resume_from(epoch)
            with self.committing():
                self._record_abandoned()

    def detach(self) -> None:
        with self.mutex:
            self._closed = True
            self.lock.release()

    def discard(self) -> None:
        """Delete the log of a temporary run."""
        self.detach()
        shutil.rmtree(self.lock.folder, ignore_errors=True)

    def close(self) -> None:
        """End with the exception that is propagating, if any."""
        error = sys.exception()
        self.end(None if error is self._older_error else error)

    def end(self, error: BaseException | None, interruption: str | None = None) -> None:
        """Merge the log. The job is unfinished after an `error`, or for the reason `interruption`."""
        with self.mutex, write_errors(self._label, DISK_ADVICE):
            if self._closing or not self.lock.held:
                return
            try:
                self._closing = True
                if not self._closed:
                    has_logged = self.constraints.latest() is not None
                    only_adds = has_logged and not (self._rollback.trains or self.was_finished)
                    earlier = "its job did not come to its end" if only_adds else interruption
                    self._interruption, self._closed = interruption_cause(error) or earlier, True
                self._merge()
            finally:
                self._closing = False

    def _merge(self) -> None:
        self.lock.check()
        if not self.writer.wal.merged.path.exists():
            self._rollback.finish(interrupted=bool(self._interruption))
            self._record_abandoned()
            if final := self._compactor and self._compactor.final_model():
                self.writer.log(final[0], [final[1]], {})
        state = read_for_writing(self._path, self._label, self.follower.latest)
        merge_log(state, self.lock, self._interruption)
        self.lock.close()

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Guard a commit, which counts only if the run is still this recorder's after it was written."""
        with self.mutex, write_errors(self._label, DISK_ADVICE):
            self._check_open()
            try:
                yield
            except (FileNotFoundError, StaleRead):
                self._check_open()
                raise
            self._check_open()

    def _record_abandoned(self) -> None:
        with self._rollback.abandoning() as abandoned:
            if abandoned:
                self.writer.commit({"abandon": abandoned})
                logging.getLogger("fedvis").warning(
                    "%s: the job has gone back to an earlier epoch. Its earlier results from epoch %d on are "
                    "kept as abandoned, and no longer count.",
                    self._label,
                    min(abandoned),
                )

    def _check_open(self) -> None:
        if self._closed:
            raise FedvisError(f"{self._label} is closed. To go on with it, make a Recorder with resume=True.")
        if not self.lock.held:
            raise FedvisError(
                f"{self._label} belongs to a newer Recorder or to the process that made this one.\n"
                "A run has one recorder: log through that."
            )
        self.lock.check()
