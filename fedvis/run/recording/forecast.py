"""`SizeForecast`: saying after a run's first whole epoch what the run will weigh."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedvis.run.compact import scores, updates
from fedvis.run.epochs import SCORES, Role
from fedvis.run.recording.records import PartyRecord
from fedvis.words import byte_size, counted

_ASSUMED_EPOCHS = 100
_LARGE = 10**9  # bytes, from which the message is a warning, which Python shows unless it is told otherwise


class SizeForecast:
    """Adds up the first epoch that holds more than a starting model."""

    def __init__(self, path: Path, label: str) -> None:
        self._path, self._label, self._is_said = path, label, False
        self._epoch: int | None = None
        self._size = self._compact_size = 0
        self._has_trained = False

    def add(self, epoch: int, records: Sequence[PartyRecord]) -> None:
        """Take note of records that were committed. A later epoch's show that the one before is whole."""
        if self._is_said or (self._epoch is not None and epoch < self._epoch):
            return
        if epoch != self._epoch:
            self.announce(None)
            self._has_trained = self._epoch is not None
            self._epoch, self._size, self._compact_size = epoch, 0, 0
        for record in records:
            self._size += sum(array.nbytes for array in record.arrays)
            self._compact_size += _compact_size(record)
            self._has_trained |= epoch > 0 and record.fields.get("role") is not Role.GLOBAL

    def silence(self) -> None:
        self._is_said = True

    def announce(self, epochs: int | None) -> None:
        """Say it, once, if the epoch at hand has arrays. `epochs` are those from this one on, if known."""
        if self._is_said or not (self._has_trained and self._size):
            return
        self._is_said, count, free = True, epochs or _ASSUMED_EPOCHS, None
        with suppress(OSError):
            free = shutil.disk_usage(self._path.parent).free
        total, compact = count * self._size, count * self._compact_size
        sentences = [
            f"{self._label}: epoch {self._epoch} took {byte_size(self._size)}, so "
            f"{counted(count, 'epoch')} {'will' if epochs else 'would'} take about {byte_size(total)}."
        ]
        if is_short := free is not None and total - self._size > free:
            assert free is not None
            sentences.append(f"Its disk has {byte_size(free)} free, enough for {free // self._size:,} more.")
        if compact < total / 2:
            sentences.append(f"Recorded with compact=True, which is lossy, it is about {byte_size(compact)}.")
        level = logging.WARNING if is_short or total >= _LARGE else logging.INFO
        logging.getLogger("fedvis").log(level, "%s", " ".join(sentences))


def _compact_size(record: PartyRecord) -> int:
    """Estimate what a record would take in a compact run, unless it is compact already."""
    size = sum(map(len, record.weights)) if record.compact else updates.encoded_size(record.tensors)
    for name, layer in record.layers.items():
        shrinks = name == SCORES and not layer.frame and (layer.classes or 0) > scores.MAX_EXACT_CLASSES
        size += scores.encoded_size(*layer.values.shape) if shrinks else sum(a.nbytes for a in layer.arrays)
    return size
