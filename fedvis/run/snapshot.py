"""`Run`: a federated training as it stood at one moment."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.kernels.threads import parallel_chunks
from fedvis.progress import steps
from fedvis.run.columns import Column
from fedvis.run.compact.scores import MAX_EXACT_CLASSES, detailed_instances
from fedvis.run.encoding import TextEncoding
from fedvis.run.epochs import SCORES, Blob, Epoch, Party, Role, Span
from fedvis.run.kinds import Kind
from fedvis.run.limits import check_limit
from fedvis.run.log_odds import logit
from fedvis.run.scores import EpochScores, plainly_valid, score_shape, settle, ties_classes
from fedvis.run.tensors import Weights
from fedvis.run.texts import Texts
from fedvis.words import listed

if TYPE_CHECKING:
    from fedvis.run.site_counts import SiteCounts, StatedRange

T = TypeVar("T")


class LoadCache:
    """The large things of a run, each read once and then shared by all of its snapshots."""

    def __init__(self, loaders: Mapping[str, Callable[[], Any]]) -> None:
        self.loaders = loaders
        self._locks = {key: Lock() for key in loaders}
        self._loaded: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        if key not in self._locks:
            return None
        with self._locks[key]:
            if key not in self._loaded:
                self._loaded[key] = self.loaders[key]()
            return self._loaded[key]


class Run(ABC):
    """An immutable snapshot, safe to share between threads. Arrays are read when they are asked for.

    Members with an underscore are shared within this package, by the runs that are derived from others.
    """

    path: Path
    name: str
    interruption: str | None = None  # why the run is not finished, as in "its job ended with ValueError"
    until: int | None = None  # the last epoch of a view that hides the later ones; None for a whole run
    compact: bool = False  # Its weights, and its scores of many classes, were recorded with a loss.
    kind: Kind = Kind.CLASSIFICATION
    # (instances,), -1 where the class is unknown, and so throughout a run of another kind.
    labels: NDArray[np.int16] = np.empty(0, np.int16)
    classes: list[str]  # or the labels of a multi-label run; empty for the other kinds
    higher_is_better: Mapping[str, bool] = MappingProxyType({})  # by value or metric, as the user said
    feature_names: Sequence[str] = ()
    # For each categorical feature, what its codes stand for.
    categories: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    column_names: Sequence[str] = ()
    encoding: TextEncoding | None = None
    notes: Mapping[str, Any] = MappingProxyType({})
    summaries: Mapping[str, "SiteCounts"] = MappingProxyType({})  # by site: counts in place of instances
    received: Mapping[str, bytes] = MappingProxyType({})  # by site: the summary that it sent, unparsed
    ranges: Mapping[str | None, "StatedRange"] = MappingProxyType({})  # that the sites clip each value to
    server: "Run | None" = None  # the server's own run, behind one of summaries
    site: str | None = None  # the one whose instances alone count, in a view of a run
    sources: tuple[Path, ...] = ()  # the user's own files, if it was imported from them
    compared: Mapping[str, "Run"] = MappingProxyType({})  # by party: the runs that this one sets side by side
    # For a column whose values differ between those runs: by party, the name under which that run's is here.
    split_columns: Mapping[str, Mapping[str, str]] = MappingProxyType({})

    def __init__(self, label: str, epochs: Mapping[int, Epoch], loaded: LoadCache) -> None:
        self._label, self._epochs, self._loaded = label, epochs, loaded
        self._rosters: dict[int, dict[str, Party]] = {}
        self._latest = {name: number for number, epoch in epochs.items() for name in epoch.names}
        self.epochs = list(epochs)
        self.parties = list(self._latest)

    @abstractmethod
    def refreshed(self) -> "Run":
        """The run as it is on disk now; this very snapshot if nothing has changed."""

    @abstractmethod
    def stamp(self, epoch: int) -> Hashable:
        """A key for caches: equal across snapshots for as long as the epoch's content is unchanged."""

    def _read(self, epoch: int, action: Callable[[Epoch], T]) -> T:
        return action(self._epoch(epoch))

    def _check_size(self, place: str, size: int) -> None:
        check_limit(place, size, "bytes in one array")

    def _of_site(self, site: str) -> "Run":
        """The part of the run that holds a site's results."""
        return self

    def __repr__(self) -> str:
        counts = f"{self.size:,} instances, {len(self.epochs):,} epochs, {len(self.parties):,} parties"
        return f"<Run {self.name}: {counts}{'' if self.finished else ', unfinished'}>"

    @property
    def finished(self) -> bool:
        """Whether its job came to its end and closed it."""
        return self.interruption is None

    @property
    def abandoned(self) -> list["Run"]:
        """For each resumed job that went back to a checkpoint, the epochs that it left behind."""
        return []

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def evaluated(self) -> int:
        """How many instances its figures rest on. Those of the sites' summaries count too."""
        return self.size + sum(counts.instances for counts in self.summaries.values())

    @cached_property
    def class_sizes(self) -> NDArray[np.int64]:
        """(classes,): the instances that are labelled as each."""
        if self.label_matrix is not None:
            return np.count_nonzero(self.label_matrix > 0, axis=0)
        held = np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))
        return np.sum([held, *(counts.class_sizes for counts in self.summaries.values())], axis=0)

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        """(instances,): those whose truth is known, at least in part. Values need none, so there all are."""
        if self.targets is not None:
            return ~np.isnan(self.targets)
        if self.label_matrix is not None:
            return self.label_matrix.max(axis=1) >= 0
        return np.ones(self.size, bool) if self.kind is Kind.VALUES else self.labels >= 0

    @property
    def labelled(self) -> int:
        return sum(counts.labelled for counts in self.summaries.values()) or int(np.count_nonzero(self.known))

    @property
    def targets(self) -> NDArray[np.float64] | None:
        """(instances,): the truth of a regression, NaN where it is unknown."""
        return self._loaded.get("targets")

    @property
    def label_matrix(self) -> NDArray[np.int8] | None:
        """(instances, labels): the truth of a multi-label run as 0 and 1, -1 where it is unknown."""
        return self._loaded.get("label_matrix")

    @property
    def groups(self) -> NDArray[np.int32] | None:
        """(instances,) codes from 0 on. Instances with the same code are not independent."""
        column = self._loaded.get("groups")
        return None if column is None else column.group_codes

    @property
    def sample_weight(self) -> NDArray[np.float64] | None:
        """(instances,): how much each counts in a mean."""
        return self._loaded.get("sample_weight")

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        """What any party measured on each instance, in the order of logging."""
        return tuple(dict.fromkeys(name for epoch in self._epochs.values() for name in epoch.value_names))

    @property
    def site_names(self) -> tuple[str, ...]:
        """The sites that own its instances."""
        return (self.column("site").categories or ()) if "site" in self.column_names else ()

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2 and self.kind is Kind.CLASSIFICATION

    @property
    def has_compact_scores(self) -> bool:
        """Whether only the scores of each instance's likeliest classes and of its true one are exact."""
        return self.compact and self.kind is Kind.CLASSIFICATION and len(self.classes) > MAX_EXACT_CLASSES

    @cached_property
    def detailed(self) -> NDArray[np.bool_]:
        """(instances,): those that have a score of their own for every class, and not a mean of the rest."""
        return detailed_instances(self.labels) if self.has_compact_scores else np.ones(self.size, bool)

    @property
    def named(self) -> bool:
        """Whether the classes have names, other than their indices."""
        return self.classes != [str(index) for index in range(len(self.classes))]

    @property
    def mapping(self) -> list[str]:
        """How the importer understood its source. A note of that name may also be the user's own."""
        lines = self.notes.get("mapping")
        return lines if isinstance(lines, list) and all(isinstance(line, str) for line in lines) else []

    def roster(self, epoch: int) -> tuple[Party, ...]:
        """Everyone who was logged in the epoch, scored or not."""
        return tuple(self._roster(epoch).values())

    def party(self, name: str) -> Party:
        """The latest record of a party."""
        if name not in self._latest:
            raise _absent(self._label, f'party "{name}"', self.parties)
        return self._roster(self._latest[name])[name]

    def main_global(self, epoch: int) -> str | None:
        return self._epoch(epoch).main_global

    def epoch_scores(self, epoch: int) -> EpochScores:
        """The scores, or a regression's predictions, of all parties that have some. Each call reads anew."""
        return self._layer(epoch, SCORES)

    def instance_scores(self, epoch: int, row: int) -> EpochScores:
        """The same for one instance, with an axis of length 1 for it. Only its own scores are read."""
        return self._layer(epoch, SCORES, rows=self._row(row))

    def epoch_values(self, epoch: int, name: str) -> EpochScores:
        """One of `value_names`, as (parties, instances) for the parties that have it in the epoch."""
        return self._layer(epoch, self._value(name))

    def instance_values(self, epoch: int, name: str, row: int) -> EpochScores:
        """The same for one instance, with an axis of length 1 for it."""
        return self._layer(epoch, self._value(name), rows=self._row(row))

    def values(self, epoch: int, party: str, name: str, rows: slice | None = None) -> NDArray[np.float32]:
        """One party's values of that name, (instances,). Only the consecutive `rows` are read, if given."""
        if name not in self._member(epoch, party).values:
            raise FedvisError(f'{self._place(epoch, party)} has no values "{name}".')
        return self._layer(epoch, name, (party,), self._window(rows)).values[0]

    def scores(self, epoch: int, party: str, rows: slice | None = None) -> NDArray[np.float32]:
        """One party's scores: (instances,), with a second axis for many classes or for labels.

        Only the consecutive `rows` are read, if given.
        """
        if not self._member(epoch, party).scored:
            raise FedvisError(f"{self._place(epoch, party)} has no scores.")
        return self._layer(epoch, SCORES, (party,), self._window(rows)).values[0]

    def span(self, epoch: int, party: str, value: str | None = None) -> slice:
        """The instances outside which the party's scores, or those values, are NaN. It may hold NaN too."""
        layer = value or SCORES
        if not self._member(epoch, party).has(layer):
            return slice(0, 0)
        return slice(*(self._epoch(epoch).span(layer, party) or Span(0, self.size)).within(0, self.size))

    def log_odds(self, epoch: int, party: str, scores: NDArray[np.float32]) -> NDArray[np.float32] | None:
        """What ranks the party's equal `scores` among each other, in their shape.

        None unless float32 made a positive and a negative tie, and the run knows better.
        """
        is_ranked = self.kind is Kind.CLASSIFICATION and self._epoch(epoch).has_log_odds(party)
        if not (is_ranked and ties_classes(scores, self.labels)):
            return None
        log_odds = np.empty(scores.shape, np.float32)
        self._read(epoch, lambda stored: stored.read_log_odds(party, log_odds))
        unknown = np.isnan(log_odds)
        if unknown.all():
            return None
        log_odds[unknown] = logit(scores[unknown])
        return log_odds

    def weights(self, epoch: int, party: str) -> Mapping[str, NDArray[Any]] | None:
        """A party's weights in logged order, or None where the epoch has none for it."""
        member = self._roster(epoch).get(party)
        return self._weights(epoch, party) if member and member.has_weights else None

    def _weights(self, epoch: int, party: str) -> Mapping[str, NDArray[Any]]:
        if (borrowed := self._epoch(epoch).borrowed_weights(party)) is not None:
            return borrowed

        def read(start: int, stop: int) -> NDArray[np.uint8]:
            return self._read(epoch, lambda stored: stored.read_blob(Blob.WEIGHTS, party, start, stop))

        return Weights(read, self._epoch(epoch).blob_size(Blob.WEIGHTS, party), self._place(epoch, party))

    @property
    def has_text(self) -> bool:
        return "text" in self._loaded.loaders

    @property
    def has_features(self) -> bool:
        return "features" in self._loaded.loaders

    @property
    def has_images(self) -> bool:
        return "images" in self._loaded.loaders

    @property
    def has_model(self) -> bool:
        return "model" in self._loaded.loaders

    @property
    def text(self) -> Texts | None:
        return self._loaded.get("text")

    @property
    def features(self) -> NDArray[np.floating] | None:
        return self._loaded.get("features")

    @property
    def images(self) -> NDArray[Any] | None:
        return self._loaded.get("images")

    @property
    def model(self) -> bytes | None:
        return self._loaded.get("model")

    @property
    def model_inputs(self) -> NDArray[Any] | None:
        return self._loaded.get("model_inputs")

    def column(self, name: str) -> Column:
        if name not in self.column_names:
            raise _absent(self._label, f'column "{name}"', self.column_names)
        return self._loaded.get(f"column {name}")

    def check(self) -> None:
        """Read everything once, and raise `FedvisError` at the first thing that is wrong."""
        for load in self._loaded.loaders.values():
            load()
        for epoch in steps(self.epochs, "Checking epochs"):
            scores = self.epoch_scores(epoch)
            for name, values in zip(scores.parties, scores.values, strict=True):
                self.log_odds(epoch, name, values)
            for name in self._epoch(epoch).value_names:
                self.epoch_values(epoch, name)
            for party in self.roster(epoch):
                for _ in (self.weights(epoch, party.name) or {}).values():
                    pass

    def _epoch(self, epoch: int) -> Epoch:
        if epoch not in self._epochs:
            span = [f"{self.epochs[0]} to {self.epochs[-1]}"] if len(self.epochs) > 6 else self.epochs
            raise _absent(self._label, f"epoch {epoch}", span)
        return self._epochs[epoch]

    def _place(self, epoch: int, party: str) -> str:
        return f'{self._label}: epoch {epoch}, party "{party}"'

    def _member(self, epoch: int, party: str) -> Party:
        roster = self._roster(epoch)
        if party not in roster:
            raise _absent(f"{self._label}: epoch {epoch}", f'party "{party}"', roster)
        return roster[party]

    def _logged(self, epoch: int) -> dict[str, Party]:
        """The parties of this snapshot, with their defaults left open."""
        known = set(self._epoch(epoch).names)
        parties = self._read(epoch, lambda stored: stored.parties())
        return {party.name: party for party in parties if party.name in known}

    def _roster(self, epoch: int) -> dict[str, Party]:
        if epoch not in self._rosters:
            logged, position = self._logged(epoch), bisect_left(self.epochs, epoch)
            before = self._epochs[self.epochs[position - 1]] if position else None
            main, earlier = (before.main_global, set(before.names)) if before else (None, set())
            self._rosters[epoch] = {name: _with_defaults(p, main, earlier) for name, p in logged.items()}
        return self._rosters[epoch]

    def _row(self, row: int) -> Span:
        if not 0 <= row < self.size:
            raise FedvisError(f"{self._label} has no instance {row}. It has {self.size:,}, counted from 0.")
        return Span(int(row), int(row) + 1)

    def _window(self, rows: slice | None) -> Span | None:
        if rows is None:
            return None
        start, stop, step = rows.indices(self.size)
        if step != 1:
            raise FedvisError(f"{self._label}: rows= must be consecutive instances, without a step.")
        return Span(start, max(start, stop))

    def _value(self, name: str) -> str:
        if name not in self.value_names:
            raise _absent(self._label, f'values "{name}"', self.value_names)
        return name

    def _layer(
        self, epoch: int, layer: str, parties: tuple[str, ...] | None = None, rows: Span | None = None
    ) -> EpochScores:
        """Read and check scores or values, by default of all parties that have them and of all instances."""
        if parties is None:
            parties = tuple(party.name for party in self.roster(epoch) if party.has(layer))
        first, stop = rows or (0, self.size)
        is_probability = layer == SCORES and self.kind.has_probabilities
        own = score_shape(stop - first, len(self.classes), self.kind) if is_probability else (stop - first,)
        shape = len(parties), *own
        self._check_size(f"{self._label}: epoch {epoch}", 4 * math.prod(shape))
        try:
            values = np.empty(shape, np.float32)
            if values.size:
                self._read(epoch, lambda stored: stored.read_layer(layer, parties, first, values))
        except MemoryError:
            raise FedvisError(f"{self._label}: the scores of epoch {epoch} do not fit into memory.") from None
        if not is_probability:
            return EpochScores(parties, values, complete=not np.isnan(values.min(initial=0)))
        flat = values.reshape(-1)
        if all(parallel_chunks(lambda a, b: plainly_valid(flat[a:b]), len(flat), 1 << 20)):
            return EpochScores(parties, values, complete=True)
        places = [self._place(epoch, name) for name in parties]
        complete = [settle(scores, place, first) for scores, place in zip(values, places, strict=True)]
        return EpochScores(parties, values, all(complete))


def _with_defaults(party: Party, main_global: str | None, earlier: set[str]) -> Party:
    """`main_global` and `earlier` are of the epoch before."""
    site = party.site or (party.name if party.role in (Role.LOCAL, Role.PERSONAL) else None)
    start = parent = party.parent or main_global
    if not (party.role.is_federated or party.parent):
        first = main_global if party.role is Role.PERSONAL else None
        start = party.name if party.name in earlier else first
    return replace(party, site=site, parent=parent, start=start)


def _absent(place: str, what: str, present: Iterable[object]) -> FedvisError:
    return FedvisError(f"{place} has no {what}. It has {listed(present) or 'none'}.")
