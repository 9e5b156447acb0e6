"""Several runs over the same instances, seen as one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.differences import first_difference, instances_of
from fedvis.run.epochs import Epoch, Party, Role
from fedvis.run.snapshot import Run, Shelf


def side_by_side(runs: Sequence[Run]) -> Run:
    """A run whose parties are the main global models of `runs`, each named after its file."""
    if not runs:
        raise FedvisError("Name at least one run to compare.")
    for position, run in enumerate(runs):
        for other in runs[:position]:
            if difference := first_difference(
                instances_of(other, model=False), instances_of(run, model=False)
            ):
                raise FedvisError(
                    f"{other._label} and {run._label} are over different instances: {difference}.\n"
                    "Only runs that were scored on the same instances, in the same order, can be compared.\n"
                    "To pool sites that each have their own, run fedvis counts on each and give those files."
                )
    for run in runs:
        if run.finished and not any(_model(run, epoch) for epoch in run.epochs):
            raise FedvisError(
                f'{run._label} has no global model to compare.\nLog the aggregate with role="global".'
            )
    return _Compared(dict(zip(_names(runs), runs, strict=True)))


def _model(run: Run, epoch: int) -> str | None:
    """The party that stands for the run: its main global model, or the only model that it has."""
    return run.parties[0] if len(run.parties) == 1 and run._epoch(epoch).names else run.main_global(epoch)


def _names(runs: Sequence[Run]) -> list[str]:
    """The names of the runs, with as many of their folders as tell them apart."""
    for depth in range(4):
        names = ["/".join([*run.path.parts[-1 - depth : -1], run.name]) for run in runs]
        if len(set(names)) == len(names):
            return names
    return [f"{run.name} ({position})" for position, run in enumerate(runs, 1)]


class _ComparedEpoch(Epoch):
    def __init__(self, number: int, runs: Mapping[str, Run]) -> None:
        self._number = number
        models = {name: _model(run, number) for name, run in runs.items() if number in run._epochs}
        self._members = {name: (runs[name], model) for name, model in models.items() if model is not None}
        self.names = list(self._members)
        self.main_global = self.names[-1] if self.names else None
        self.revision = tuple((name, run.stamp(number)) for name, (run, _) in self._members.items())

    def parties(self) -> list[Party]:
        return [
            replace(run._member(self._number, model), name=name, role=Role.GLOBAL, site=None, parent=name)
            for name, (run, model) in self._members.items()
        ]

    def read_scores(self, names: Sequence[str], out: NDArray[np.float32]) -> None:
        for row, name in enumerate(names):
            run, model = self._members[name]
            out[row] = run.scores(self._number, model)

    def read_instance(self, names: Sequence[str], row: int, size: int, out: NDArray[np.float32]) -> None:
        for position, name in enumerate(names):
            run, model = self._members[name]
            out[position] = run._scores(self._number, (model,), row).values[0]

    def weights_size(self, name: str) -> int:
        run, model = self._members[name]
        return run._epoch(self._number).weights_size(model)

    def read_weights(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        run, model = self._members[name]
        return run._read(self._number, lambda epoch: epoch.read_weights(model, start, stop))


class _Compared(Run):
    def __init__(self, runs: Mapping[str, Run]) -> None:
        self.compared = runs
        self.name = " vs ".join(runs)
        backwards = list(runs.values())[::-1]  # Each thing comes from the first run that has it.
        owners = {key: run for run in backwards for key in run._shelf.loaders}
        numbers = sorted({epoch for run in backwards for epoch in run.epochs})
        epochs = {number: epoch for number in numbers if (epoch := _ComparedEpoch(number, runs)).names}
        shelf = Shelf({key: partial(run._shelf.get, key) for key, run in owners.items()})
        super().__init__(self.name, epochs, shelf)
        first = backwards[-1]
        described = owners.get("features", first)
        self.path, self.labels = first.path, first.labels
        self.classes = next((run.classes for run in runs.values() if run.named), first.classes)
        self.sources = tuple(path for run in runs.values() for path in run.sources or (run.path,))
        self.finished = all(run.finished for run in backwards)
        self.feature_names, self.categories = described.feature_names, described.categories
        self.column_names = list({name: None for run in runs.values() for name in run.column_names})
        self.encoding = owners.get("model", first).encoding
        self.notes = {"compared": {name: dict(run.notes) for name, run in runs.items()}}

    def refreshed(self) -> Run:
        runs = {name: run.refreshed() for name, run in self.compared.items()}
        return self if runs == self.compared else _Compared(runs)

    def stamp(self, epoch: int) -> Hashable:
        return self._epoch(epoch).revision
