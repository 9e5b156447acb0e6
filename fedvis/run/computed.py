"""A run whose missing scores are worked out from its weights when they are asked for."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.epochs import Epoch, Party
from fedvis.run.scores import narrow
from fedvis.run.snapshot import Run

Scorer = Callable[[Run, int, str], NDArray[np.floating]]  # (the run as it is stored, epoch, party)


def scored_by(run: Run, scorer: Scorer) -> Run:
    """`run`, with scores from `scorer` for each party that has weights and no scores. Nothing is kept."""
    return _Computed(run, scorer)


class _ComputedEpoch(Epoch):
    def __init__(self, number: int, run: Run, scorer: Scorer) -> None:
        self._number, self._run, self._scorer = number, run, scorer
        self.names, self.main_global = run._epoch(number).names, run.main_global(number)
        self.classes = len(run.classes)

    def parties(self) -> list[Party]:
        return [replace(p, scored=p.scored or p.has_weights) for p in self._run.roster(self._number)]

    def read_scores(self, names: Sequence[str], out: NDArray[np.float32]) -> None:
        run, number = self._run, self._number
        for row, name in zip(out, names, strict=True):
            stored = run._member(number, name).scored
            scores = run.scores(number, name) if stored else self._scorer(run, number, name)
            if scores.shape != row.shape:
                raise FedvisError(
                    f"{run._place(number, name)}: the model gives scores of shape {scores.shape}, "
                    f"but the run has {run.size:,} instances and {len(run.classes)} classes."
                )
            narrow(scores, row)

    def read_instance(self, names: Sequence[str], row: int, size: int, out: NDArray[np.float32]) -> None:
        if all(self._run._member(self._number, name).scored for name in names):
            out[...] = self._run._scores(self._number, tuple(names), row).values
        else:
            super().read_instance(names, row, size, out)

    def weights_size(self, name: str) -> int:
        return self._run._epoch(self._number).weights_size(name)

    def read_weights(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        return self._run._read(self._number, lambda epoch: epoch.read_weights(name, start, stop))


class _Computed(Run):
    def __init__(self, run: Run, scorer: Scorer) -> None:
        super().__init__(run._label, {n: _ComputedEpoch(n, run, scorer) for n in run.epochs}, run._shelf)
        self._run, self._scorer = run, scorer
        self.path, self.name, self.finished, self.notes = run.path, run.name, run.finished, run.notes
        self.sources = run.sources
        self.labels, self.classes, self.encoding = run.labels, run.classes, run.encoding
        self.feature_names, self.categories = run.feature_names, run.categories
        self.column_names, self.compared = run.column_names, run.compared

    def refreshed(self) -> Run:
        run = self._run.refreshed()
        return self if run is self._run else _Computed(run, self._scorer)

    def stamp(self, epoch: int) -> Hashable:
        return "computed", self._run.stamp(epoch)
