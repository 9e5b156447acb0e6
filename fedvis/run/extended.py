"""A run with one more global model, whose weights and scores are worked out when they are asked for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedvis.run.epochs import Epoch, Party, Role
from fedvis.run.snapshot import Run
from fedvis.run.tensors import pack


@dataclass(frozen=True)
class Extra:
    """Each function takes the run without the extra party, and an epoch."""

    name: str
    present: Callable[[Run, int], bool]
    weights: Callable[[Run, int], Mapping[str, NDArray]]
    scores: Callable[[Run, int], NDArray[np.float32]]


class _ExtendedEpoch(Epoch):
    def __init__(self, number: int, run: Run, extra: Extra, packed: Callable[[int], NDArray]) -> None:
        self._number, self._run, self._extra, self._packed = number, run, extra, packed
        self.names, self.main_global = list(run._epoch(number).names), run.main_global(number)
        self.classes = len(run.classes)
        if extra.present(run, number):  # It goes before the main global model, which stays the last.
            self.names.insert(self.names.index(self.main_global) if self.main_global else 0, extra.name)

    def parties(self) -> list[Party]:
        added = Party(self._extra.name, Role.GLOBAL, scored=True, has_weights=True)
        recorded = {party.name: party for party in self._run.roster(self._number)}
        return [recorded.get(name, added) for name in self.names]

    def read_scores(self, names: Sequence[str], out: NDArray[np.float32]) -> None:
        run, number = self._run, self._number
        for row, name in zip(out, names, strict=True):
            row[:] = self._extra.scores(run, number) if name == self._extra.name else run.scores(number, name)

    def weights_size(self, name: str) -> int:
        if name == self._extra.name:
            return len(self._packed(self._number))
        return self._run._epoch(self._number).weights_size(name)

    def read_weights(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        if name == self._extra.name:
            return self._packed(self._number)[start:stop].copy()
        return self._run._read(self._number, lambda epoch: epoch.read_weights(name, start, stop))


class Extended(Run):
    def __init__(self, run: Run, extra: Extra) -> None:
        packed = lru_cache(2)(lambda epoch: np.concatenate(pack(extra.weights(run, epoch), extra.name)))
        epochs = {number: _ExtendedEpoch(number, run, extra, packed) for number in run.epochs}
        super().__init__(run._label, epochs, run._shelf)
        self.recorded, self._extra = run, extra
        self.parties.sort(key=lambda name: name == extra.name)  # Last, so that the others keep their colours.
        self.path, self.name, self.finished, self.notes = run.path, run.name, run.finished, run.notes
        self.labels, self.classes, self.encoding = run.labels, run.classes, run.encoding
        self.feature_names, self.categories = run.feature_names, run.categories
        self.column_names, self.compared = run.column_names, run.compared

    def refreshed(self) -> Run:
        run = self.recorded.refreshed()
        return self if run is self.recorded else Extended(run, self._extra)

    def stamp(self, epoch: int) -> Hashable:
        return "extended", self._extra.name, self.recorded.stamp(epoch)
