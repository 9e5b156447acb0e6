"""The write-ahead log, which is the folder `<run>.parts` beside an unfinished run, and the epochs in it.

Each recorder appends to a segment of its own, so two never write to one file. A segment is two append-only
files: a data file of the logged arrays, and an index with a line of JSON for each commit. A site's
instances and its summary are attachments: files of their own, which a line names.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.compact.scores import read_compact_scores
from fedvis.run.epochs import SCORES, Blob, Epoch, Party, Role, Span, StaleRead, main_global_of
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.epoch_groups import StoredEpoch, epoch_at
from fedvis.run.storage.hdf5 import opened
from fedvis.run.storage.stored_instances import instance_count

_STORED_BLOBS = dict.fromkeys(Blob, (None,))


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


class WriteAheadLog:
    """The files of the log that belongs to one edition of a run file."""

    def __init__(self, path: Path, edition: str, label: str) -> None:
        if not edition.isalnum():
            raise FedvisError(f"{label} is marked as unfinished, but it does not name its parts.")
        self.folder, self.label, self._edition = parts_folder(path), label, edition
        self._files: dict[tuple[int, str], FileRef] = {}
        self.merged = self._file(0, "merged")  # the finished file, while closing fills it

    def index(self, segment: int) -> FileRef:
        return self._file(segment, "index")

    def data(self, segment: int) -> FileRef:
        return self._file(segment, "data")

    def attachment(self, token: str) -> FileRef:
        if not token.isalnum():
            raise ValueError("not the name of an attachment")
        return self._file(0, f"{token}.attachment")

    def count_segments(self) -> int:
        return next(segment for segment in count() if not self.index(segment).path.exists())

    def _file(self, segment: int, kind: str) -> FileRef:
        if (segment, kind) not in self._files:
            path = self.folder / f"{self._edition}{f'.{segment}' if segment else ''}.{kind}"
            if path.is_symlink() or path.is_fifo():
                raise FedvisError(f"{self.label}: its part {path.name} is a pipe or a link to another file.")
            self._files[segment, kind] = FileRef(path, self.label)
        return self._files[segment, kind]


class Extent(NamedTuple):
    """A byte range of a data file. Scores lie after their int64 positions and before any log-odds."""

    segment: int
    start: int
    stop: int
    rows: int | None = None  # how many positions there are; None where all instances so far were scored
    log_odds: bool = False
    span: Span | None = None  # around those positions, if it is known
    listed: bool = True  # Otherwise the positions are those of the span, and are not stored.

    @classmethod
    def parse(cls, segment: int, fields: Sequence[Any]) -> "Extent":
        """Build an extent from the fields that a line of the segment's index holds."""
        extent = cls(segment, *fields)
        extent = extent._replace(span=extent.span and Span(*extent.span))
        sizes = extent.start, extent.stop, 0 if extent.rows is None else extent.rows, *(extent.span or ())
        if not all(type(n) is int and 0 <= n < 2**62 for n in sizes) or extent.start > extent.stop:
            raise ValueError("not a stretch of bytes")
        if not (isinstance(extent.log_odds, bool) and isinstance(extent.listed, bool)):
            raise ValueError("not a flag")
        if not extent.listed and not (extent.span and extent.span.size == extent.rows):
            raise ValueError("neither positions nor their span")
        return extent


@dataclass(frozen=True, slots=True)
class LoggedParty:
    """All that was logged for one party in one epoch."""

    party: Party
    layers: Mapping[str, tuple[Extent, ...]] = field(default_factory=dict)  # later ones lie on top
    # Each is the run file's blob, which None stands for, and then these extents, one after another.
    blobs: Mapping[Blob, tuple[Extent | None, ...]] = field(default_factory=dict)
    stored: frozenset[str] = frozenset()  # the layers that the run file has, which lie under the extents

    @classmethod
    def of_stored(cls, party: Party) -> "LoggedParty":
        layers = frozenset(filter(party.has, (SCORES, *party.values)))
        return cls(party, blobs=_STORED_BLOBS, stored=layers)


def layer_extents(record: Mapping[str, Any], segment: int) -> dict[str, Extent]:
    """Parse where the scores and values of one party's record in an index lie."""
    layers = ({SCORES: record["scores"]} if "scores" in record else {}) | record.get("values", {})
    return {name_of(layer): Extent.parse(segment, fields) for layer, fields in layers.items()}


def blob_extents(record: Mapping[str, Any], segment: int) -> dict[Blob, Extent]:
    """Parse where the weights and the compact arrays of one party's record in an index lie."""
    return {blob: Extent.parse(segment, record[blob]) for blob in Blob if blob in record}


class LoggedEpoch(Epoch):
    """An epoch that the log creates or changes. It is mutated only while an index is replayed.

    `path` is its place in the finished file, and `size` how many instances the run had when it last changed.
    It starts with the parties of `before`, or with `only` those.
    """

    def __init__(
        self,
        path: str,
        wal: WriteAheadLog,
        size: int,
        before: Epoch | None,
        only: Collection[str] | None = None,
    ) -> None:
        self.path, self.wal, self.size = path, wal, size
        self.revision = before.revision if before else None
        self.classes = before.classes if before else None
        self.stored: Epoch | None = before.stored if isinstance(before, LoggedEpoch) else before
        if isinstance(before, LoggedEpoch):
            entries = before.entries
        else:
            entries = {p.name: LoggedParty.of_stored(p) for p in (before.parties() if before else ())}
        self.entries: dict[str, LoggedParty] = {k: v for k, v in entries.items() if only is None or k in only}
        self._site_metrics: dict[str, dict[str, dict[str, float]]] = {}

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self.entries)

    @cached_property
    def main_global(self) -> str | None:  # type: ignore[override]
        return main_global_of((party.name, party.role) for party in self.parties())

    @cached_property
    def value_names(self) -> list[str]:  # type: ignore[override]
        return list(dict.fromkeys(name for party in self.parties() for name in party.values))

    def add(self, record: Mapping[str, Any], segment: int) -> None:
        name = name_of(record["party"])
        entry = self.entries.get(name) or LoggedParty(Party(name))
        old, layers, stored = entry.party, dict(entry.layers), entry.stored
        for layer, extent in layer_extents(record, segment).items():
            if extent.rows is None:
                layers[layer], stored = (), stored - {layer}
            layers[layer] = (*layers.get(layer, ()), extent)
        blobs, added = dict(entry.blobs), blob_extents(record, segment)
        for blob, extent in added.items():  # Other frames may refer to a compact one, so none is dropped.
            blobs[blob] = (extent,) if blob is Blob.WEIGHTS else (*blobs.get(blob, ()), extent)
        if "classes" in record:
            self.classes = int(record["classes"])
        metrics = {name_of(key): float(value) for key, value in record.get("metrics", {}).items()}
        if on := name_of(record.get("on")):
            if name not in self._site_metrics:  # One copy takes the records of all sites.
                self._site_metrics[name] = {key: dict(values) for key, values in old.site_metrics.items()}
            for key, value in metrics.items():
                self._site_metrics[name].setdefault(key, {})[on] = value
        party = Party(
            name,
            Role(record.get("role", old.role)),
            name_of(record.get("site", old.site)) or None,
            name_of(record.get("parent", old.parent)) or None,
            hard=bool(record.get("hard", old.hard)),
            scored=old.scored or SCORES in layers or Blob.COMPACT_SCORES in added,
            has_weights=old.has_weights or Blob.WEIGHTS in added or Blob.COMPACT_WEIGHTS in added,
            examples=int(record["examples"]) if "examples" in record else old.examples,
            metrics=old.metrics if on else {**old.metrics, **metrics},
            site_metrics=self._site_metrics.get(name, old.site_metrics),
            values=tuple(layer for layer in dict.fromkeys((*old.values, *layers)) if layer != SCORES),
        )
        self.entries[name] = LoggedParty(party, layers, blobs, stored)

    def parties(self) -> list[Party]:
        return [entry.party for entry in self.entries.values()]

    @property
    def keeps_stored_arrays(self) -> bool:
        """Whether the log adds no party and no array to the run file's epoch, but only metrics or fields."""
        entries = self.entries.values()
        are_stored = all(not entry.layers and entry.blobs == _STORED_BLOBS for entry in entries)
        return are_stored and self.stored is not None and self.names == list(self.stored.names)

    @cached_property
    def is_sparse(self) -> bool:  # type: ignore[override]
        extents = (e for entry in self.entries.values() for own in entry.layers.values() for e in own)
        is_compact = any(self.blob_size(Blob.COMPACT_SCORES, name) for name in self.entries)
        return is_compact or any(e.span for e in extents) or bool(self.stored and self.stored.is_sparse)

    def span(self, layer: str, name: str) -> Span | None:
        entry = self.entries[name]
        spans = [extent.span for extent in entry.layers.get(layer, ())]
        spans += [self.stored.span(layer, name)] if layer in entry.stored and self.stored else []
        if not spans or None in spans:
            return None
        filled = [span for span in spans if span and span.size] or [Span(0, 0)]
        return Span(min(span.start for span in filled), max(span.stop for span in filled))

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        for position, name in enumerate(names):
            entry, row = self.entries[name], out[position : position + 1]
            extents = entry.layers.get(layer, ())
            if layer == SCORES and self.blob_size(Blob.COMPACT_SCORES, name):
                read_compact_scores(self, [name], row, first, f"{self.wal.label}: /{self.path}")
            elif layer in entry.stored and self.stored:
                self.stored.read_layer(layer, [name], first, row)
            elif not extents or extents[0].rows is not None:
                row.fill(np.nan)
            try:
                for extent in extents:
                    self._read_extent(extent, row[0], first)
            except StaleRead:
                self._merged().read_layer(layer, [name], first, row)

    def has_log_odds(self, name: str) -> bool:
        entry = self.entries[name]
        under = SCORES in entry.stored and self.stored is not None and self.stored.has_log_odds(name)
        return under or any(extent.log_odds for extent in entry.layers.get(SCORES, ()))

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        entry = self.entries[name]
        out.fill(np.nan)
        if SCORES in entry.stored and self.stored:
            self.stored.read_log_odds(name, out)
        try:
            for extent in entry.layers.get(SCORES, ()):
                self._read_extent(extent, out, 0, log_odds=True)
        except StaleRead:
            self._merged().read_log_odds(name, out)

    def _read_extent(
        self, extent: Extent, out: NDArray[np.float32], first: int, log_odds: bool = False
    ) -> None:
        """Overlay `out`, which begins at the instance `first`, with the extent's scores or its log-odds."""
        damaged = FedvisError(f"{self.wal.label}: the parts of /{self.path} are damaged.")
        start, width = extent.start + 8 * extent.listed * (extent.rows or 0), 4 * math.prod(out.shape[1:])
        count, rest = divmod(extent.stop - start, 2 * width if extent.log_odds else width)
        span = extent.span or Span(0, count if extent.rows is None else self.size)
        if rest or count < 0 or max(count, span.stop) > self.size or extent.rows not in (None, count):
            raise damaged

        def read(values: NDArray[np.float32], skipped: int) -> None:
            if log_odds and not extent.log_odds:
                values.fill(np.nan)
            else:
                self.wal.data(extent.segment).read_into(values, start + (count * log_odds + skipped) * width)

        part = span.within(first, len(out))
        if extent.rows is None:
            part.blank_around(out, first)
        if not (part.size and count):
            return
        if extent.rows is None or not extent.listed:
            read(part.cut(out, first), part.start - span.start)
            return
        read(values := np.empty((count, *out.shape[1:]), np.float32), 0)
        rows = read_rows(self.wal, extent)
        if rows.min() < span.start or rows.max() >= span.stop:
            raise damaged
        wanted = (rows >= part.start) & (rows < part.stop) if part != span else slice(None)
        out[rows[wanted] - first] = values[wanted]

    def _pieces(self, blob: Blob, name: str) -> list[tuple[Extent | None, int]]:
        """List the pieces of a blob with their sizes."""
        stored = self.stored.blob_size(blob, name) if self.stored else 0
        pieces = self.entries[name].blobs.get(blob, ()) if name in self.entries else ()
        return [(extent, extent.stop - extent.start if extent else stored) for extent in pieces]

    def blob_size(self, blob: Blob, name: str) -> int:
        return sum(size for _, size in self._pieces(blob, name))

    def read_blob(self, blob: Blob, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        out, base = np.empty(stop - start, np.uint8), 0
        for extent, size in self._pieces(blob, name):
            low, high = max(start - base, 0), min(stop - base, size)
            part, base = out[base + low - start :][: max(high - low, 0)], base + size
            if len(part) and extent:
                try:
                    self.wal.data(extent.segment).read_into(part, extent.start + low)
                except StaleRead:
                    return self._merged().read_blob(blob, name, start, stop)
            elif len(part) and self.stored:
                part[...] = self.stored.read_blob(blob, name, low, high)
        if stop > base:
            raise StaleRead
        return out

    def _merged(self) -> StoredEpoch:
        """Open this epoch in the merged file, which has whatever was truncated from the data files."""
        with opened(self.wal.merged) as root:
            return epoch_at(root, self.path, instance_count(root))


def read_rows(wal: WriteAheadLog, extent: Extent) -> NDArray[np.int64]:
    if extent.span and not extent.listed:
        return np.arange(*extent.span)
    rows = np.empty(extent.rows or 0, np.int64)
    wal.data(extent.segment).read_into(rows, extent.start)
    return rows
