"""A run with one more global model, whose weights and scores are worked out when they are asked for."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedvis.run.derived import ComputedEpoch, Derived
from fedvis.run.epochs import Party, Role
from fedvis.run.snapshot import Run
from fedvis.run.tensors import pack


@dataclass(frozen=True)
class Extra:
    """Each function takes the run without the extra party, and an epoch."""

    name: str
    present: Callable[[Run, int], bool]
    weights: Callable[[Run, int], Mapping[str, NDArray]]
    scores: Callable[[Run, int], NDArray[np.float32]]
    logits: Callable[[Run, int], NDArray[np.floating] | None] = lambda run, epoch: None


class _ExtendedEpoch(ComputedEpoch):
    def __init__(self, number: int, run: Run, extra: Extra, packed: Callable[[int], NDArray]) -> None:
        super().__init__(
            number, run, lambda *_: extra.scores(run, number), lambda *_: extra.logits(run, number)
        )
        self._added, self._packed = Party(extra.name, Role.GLOBAL, scored=True, has_weights=True), packed
        if extra.present(run, number):  # It goes before the main global model, which stays the last.
            place = self.names.index(self.main_global) if self.main_global else 0
            self.names = [*self.names[:place], extra.name, *self.names[place:]]

    def parties(self) -> list[Party]:
        recorded = self.run._logged(self.number)
        return [recorded.get(name, self._added) for name in self.names]

    def weights_size(self, name: str) -> int:
        return super().weights_size(name) if name in self.origins else len(self._packed(self.number))

    def read_weights(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        if name in self.origins:
            return super().read_weights(name, start, stop)
        return self._packed(self.number)[start:stop].copy()


class Extended(Derived):
    def __init__(self, run: Run, extra: Extra) -> None:
        packed = lru_cache(2)(lambda epoch: np.concatenate(pack(extra.weights(run, epoch), extra.name)))
        super().__init__(run, {number: _ExtendedEpoch(number, run, extra, packed) for number in run.epochs})
        self._extra = extra
        self.parties.sort(key=lambda name: name == extra.name)  # Last, so that the others keep their colours.

    def refreshed(self) -> Run:
        run = self.recorded.refreshed()
        return self if run is self.recorded else Extended(run, self._extra)

    def stamp(self, epoch: int) -> Hashable:
        return "extended", self._extra.name, self.recorded.stamp(epoch)
