"""The folder beside an unfinished run, and how a reader sees the run plus its parts.

The parts are two files that only grow: the arrays that were logged, and an index with a line of JSON for
each call. A call counts once its line is whole.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.epochs import Epoch, Moved, Party, Role, main_global_of
from fedvis.run.limits import check_limit
from fedvis.run.storage.disk import Source
from fedvis.run.storage.hdf5 import opened
from fedvis.run.storage.stored import RunFile
from fedvis.run.storage.stored_epochs import StoredEpoch


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


class Parts:
    """The files that belong to one edition of a run."""

    def __init__(self, path: Path, edition: str, label: str) -> None:
        self.folder = parts_folder(path)
        if not edition.isalnum():
            raise FedvisError(f"{label} is marked as unfinished, but it does not name its parts.")
        self.index = Source(self.folder / f"{edition}.index", label)
        self.data = Source(self.folder / f"{edition}.data", label)
        self.merged = Source(self.folder / f"{edition}.merged", label)  # the finished file, as it is filled
        for part in (self.index.path, self.data.path, self.merged.path):
            if part.is_symlink() or part.is_fifo():
                raise FedvisError(f"{label}: its part {part.name} is a pipe or a link to another file.")


class Piece(NamedTuple):
    """Bytes in the data file. Scores lie after their int64 positions and before their log-odds, if any."""

    start: int
    stop: int
    rows: int | None = None  # how many positions there are; None where all instances were scored
    log_odds: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    """All that was logged for one party in one epoch."""

    party: Party
    scores: tuple[Piece, ...] = ()  # later ones lie over earlier ones
    weights: Piece | None = None
    stored_scores: bool = False  # the run file has scores, which lie under the pieces


class LoggedEpoch(Epoch):
    """An epoch that the parts begin or add to. It changes only while the index is replayed."""

    def __init__(self, number: int, parts: Parts, before: Epoch | None) -> None:
        self.number, self.parts = number, parts
        self.classes = before.classes if before else None
        self.stored: Epoch | None = before.stored if isinstance(before, LoggedEpoch) else before
        self.entries: dict[str, Entry] = {}
        if isinstance(before, LoggedEpoch):
            self.entries = dict(before.entries)
        elif before:
            self.entries = {
                party.name: Entry(party, stored_scores=party.scored) for party in before.parties()
            }

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self.entries)

    @cached_property
    def main_global(self) -> str | None:  # type: ignore[override]
        return main_global_of((party.name, party.role) for party in self.parties())

    def add(self, record: Mapping[str, Any]) -> None:
        name = name_of(record["party"])
        entry = self.entries.get(name) or Entry(Party(name))
        old, scores, stored_scores = entry.party, entry.scores, entry.stored_scores
        if "scores" in record:
            piece = _piece(record["scores"])
            if piece.rows is None:
                scores, stored_scores = (), False
            scores = (*scores, piece)
            self.classes = int(record["classes"])
        party = Party(
            name,
            Role(record.get("role", old.role)),
            name_of(record.get("site", old.site)) or None,
            name_of(record.get("parent", old.parent)) or None,
            hard=bool(record.get("hard", old.hard)),
            scored=old.scored or bool(scores),
            has_weights=old.has_weights or "weights" in record,
            examples=int(record["examples"]) if "examples" in record else old.examples,
            metrics={**old.metrics, **{name_of(k): float(v) for k, v in record.get("metrics", {}).items()}},
        )
        weights = _piece(record["weights"]) if "weights" in record else entry.weights
        self.entries[name] = Entry(party, scores, weights, stored_scores)

    def parties(self) -> list[Party]:
        return [entry.party for entry in self.entries.values()]

    def read_scores(self, names: Sequence[str], out: NDArray[np.float32]) -> None:
        for position, name in enumerate(names):
            entry, row = self.entries[name], out[position : position + 1]
            if entry.stored_scores and self.stored:
                self.stored.read_scores([name], row)
            elif not entry.scores or entry.scores[0].rows is not None:
                row.fill(np.nan)
            try:
                for piece in entry.scores:
                    self._read_piece(piece, row[0])
            except Moved:
                self._merged().read_scores([name], row)

    def has_log_odds(self, name: str) -> bool:
        entry = self.entries[name]
        under = entry.stored_scores and self.stored is not None and self.stored.has_log_odds(name)
        return under or any(piece.log_odds for piece in entry.scores)

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        entry = self.entries[name]
        out.fill(np.nan)
        if entry.stored_scores and self.stored:
            self.stored.read_log_odds(name, out)
        try:
            for piece in entry.scores:
                self._read_piece(piece, out, log_odds=True)
        except Moved:
            self._merged().read_log_odds(name, out)

    def _read_piece(self, piece: Piece, out: NDArray[np.float32], log_odds: bool = False) -> None:
        """Lay the piece's scores, or its log-odds, over `out`."""
        damaged = FedvisError(f"{self.parts.data.label}: the parts of epoch {self.number} are damaged.")
        count = len(out) if piece.rows is None else piece.rows
        size = 4 * count * math.prod(out.shape[1:])
        start = piece.start + 8 * (piece.rows or 0)
        if count > len(out) or piece.stop - start != (2 * size if piece.log_odds else size):
            raise damaged
        values = out if piece.rows is None else np.empty((count, *out.shape[1:]), np.float32)
        if log_odds and not piece.log_odds:
            values.fill(np.nan)
        else:
            self.parts.data.read_into(values, start + size if log_odds else start)
        if piece.rows:
            rows = read_rows(self.parts, piece)
            if rows.min() < 0 or rows.max() >= len(out):
                raise damaged
            out[rows] = values

    def weights_size(self, name: str) -> int:
        if piece := self.entries[name].weights:
            return piece.stop - piece.start
        return self.stored.weights_size(name) if self.stored else 0

    def read_weights(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        if not (piece := self.entries[name].weights):
            assert self.stored
            return self.stored.read_weights(name, start, stop)
        out = np.empty(stop - start, np.uint8)
        try:
            self.parts.data.read_into(out, piece.start + start)
        except Moved:
            return self._merged().read_weights(name, start, stop)
        return out

    def _merged(self) -> StoredEpoch:
        """This epoch in the file that is being filled, which has whatever the data file has lost."""
        with opened(self.parts.merged) as root:
            labels, epochs = root.array("labels", "numbers", 1), root.group("epochs")
            if not (group := epochs and epochs.group(str(self.number))):
                raise Moved
            return StoredEpoch(group, labels.shape[0] if labels else 0)


def _piece(fields: Sequence[Any]) -> Piece:
    piece = Piece(*fields)
    sizes = piece.start, piece.stop, 0 if piece.rows is None else piece.rows
    if not all(type(n) is int and 0 <= n < 2**62 for n in sizes) or piece.start > piece.stop:
        raise ValueError("not a stretch of bytes")
    return piece


def read_rows(parts: Parts, piece: Piece) -> NDArray[np.int64]:
    rows = np.empty(piece.rows or 0, np.int64)
    parts.data.read_into(rows, piece.start)
    return rows


@dataclass(frozen=True)
class Contents:
    """A run file with as much of its index as has been read."""

    file: RunFile
    parts: Parts | None
    epochs: Mapping[int, Epoch]
    notes: Mapping[str, Any] = field(default_factory=dict)
    index_size: int = 0
    data_size: int = 0

    @classmethod
    def of(cls, file: RunFile) -> "Contents":
        parts = None if file.finished else Parts(file.source.path, file.edition, file.source.label)
        return cls(file, parts, file.epochs, file.notes).caught_up()

    def caught_up(self) -> "Contents":
        """With the calls that were logged since; itself where there are none."""
        if not self.parts:
            return self
        with self.parts.index.opened() as index:
            if index.seek(0, 2) < self.index_size:
                raise Moved
            index.seek(self.index_size)
            lines = index.read().split(b"\n")[:-1]
        if not lines and self.index_size:
            return self
        try:
            contents = self._with(lines)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise FedvisError(
                f"{self.file.source.label}: its index {self.parts.index.path} is damaged."
            ) from error
        with self.parts.data.opened() as data:
            present = data.seek(0, 2)
        if present < contents.data_size:  # Only a merge may take bytes from the data file.
            with self.parts.merged.opened() as merged:
                contents = replace(contents, data_size=min(contents.data_size, present + merged.seek(0, 2)))
        return contents if lines else self

    def _with(self, lines: list[bytes]) -> "Contents":
        assert self.parts
        notes, index_size, data_size = dict(self.notes), self.index_size, self.data_size
        changed: dict[int, LoggedEpoch] = {}
        for line in lines:
            call = json.loads(line)
            index_size += len(line) + 1
            notes.update(call.get("notes", {}))
            for record in call.get("parties", ()):
                if (number := int(call["epoch"])) not in changed:
                    changed[number] = LoggedEpoch(number, self.parts, self.epochs.get(number))
                changed[number].add(record)
                changed[number].revision = f"{self.file.edition}-{index_size}"
                data_size = max(data_size, *(record.get(key, (0, 0))[1] for key in ("scores", "weights")))
        for epoch in changed.values():
            check_limit(self.file.source.label, len(epoch.entries), "parties in one epoch")
            check_limit(self.file.source.label, epoch.classes or 0, "classes")
        epochs = dict(sorted({**self.epochs, **changed}.items()))
        return replace(self, epochs=epochs, notes=notes, index_size=index_size, data_size=data_size)
