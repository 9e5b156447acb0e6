"""Several runs seen as one, and the runs that one log of a whole sweep holds."""

import re
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from fedvis.errors import FedvisError
from fedvis.run.differences import first_difference, first_unequal, instances_of
from fedvis.run.epochs import Party, Role, main_global_of
from fedvis.run.kinds import Kind
from fedvis.run.snapshot import LoadCache, Run
from fedvis.run.views import _INHERITED, BorrowedEpoch

_FEW_RUNS = 12  # Of more, each is checked against the first alone.
_Current = Callable[[Sequence[Run]], list[Run]]


def side_by_side(runs: Sequence[Run]) -> Run:
    """A run whose parties are the main global models of `runs`, each named after its file."""
    if not runs:
        raise FedvisError("Name at least one run to compare.")
    if difference := _instance_difference(runs):
        raise FedvisError(
            f"{difference}.\n"
            "Only runs that were scored on the same instances, in the same order, can be set side by side.\n"
            "To compare their methods, use fedvis compare, or open the folder that holds them.\n"
            "To pool sites that each have their own, give their files from fedvis counts."
        )
    for run in runs:
        if run.finished and not any(_model(run, epoch) for epoch in run.epochs):
            raise FedvisError(
                f'{run._label} has no global model to compare.\nLog the aggregate with role="global".'
            )
    return _Compared(dict(zip(_names(runs), runs, strict=True)))


def as_sweep(runs: Sequence[Run], folder: Path | None = None, current: _Current = list) -> Run:
    """Set any runs side by side. Unless all share their instances, the result has only their logged metrics.

    The runs themselves stay whole, in its `compared`. At each refresh, `current` is given the runs so far,
    and gives those that the sweep has now.
    """
    named = dict(zip(_names(runs), runs, strict=True))
    return _Compared(named, sweep=_Sweep(folder, not _instance_difference(runs), current))


def members(run: Run) -> Mapping[str, Run]:
    """The single runs within this one, by name: those side by side, those of a log, or else itself."""
    if "_members" not in vars(run):  # It lives as long as the run, and each member's results with it.
        vars(run).setdefault("_members", _split(run))
    return vars(run)["_members"] or {run.name: run}


def party_runs(run: Run) -> Mapping[str, Run]:
    """Each party as a run of its own."""
    return {party: _Member(run, party, [party], {}) for party in run.parties}


def _split(run: Run) -> dict[str, Run]:
    if run.compared:
        parts = {name: members(each) for name, each in run.compared.items()}
        return {
            f"{outer}/{inner}" if len(within) > 1 else outer: member
            for outer, within in parts.items()
            for inner, member in within.items()
        }
    by_settings: dict[str, list[str]] = {}
    settings = _party_settings(run)
    for party, own in settings.items():
        by_settings.setdefault(repr(own), []).append(party)
    if len(by_settings) < 2:
        return {}
    return {
        (name := _common_name(parties)): _Member(run, name, parties, settings[parties[0]])
        for parties in by_settings.values()
    }


def _party_settings(run: Run) -> dict[str, Mapping[str, Any]]:
    """A reader of logs notes which run each party is of. In imported scores, names with seeds say so."""
    noted = run.notes.get("party settings")
    if isinstance(noted, dict) and all(isinstance(own, dict) for own in noted.values()):
        return {party: noted[party] for party in run.parties if party in noted}
    if all(re.search(r"(?i)seed[_= -]?\d", party) for party in run.parties):
        return {party: {"source": party} for party in run.parties}
    return {}


def _common_name(parties: Sequence[str]) -> str:
    """The parties of one run are named as in "FedAvg seed 1" and "FedAvg seed 1/north"."""
    folders = takewhile(
        lambda names: len(set(names)) == 1, zip(*(p.split("/") for p in parties), strict=False)
    )
    return "/".join(names[0] for names in folders) or parties[0]


def _instance_difference(runs: Sequence[Run]) -> str | None:
    pairs = combinations(runs, 2) if len(runs) <= _FEW_RUNS else ((runs[0], run) for run in runs[1:])
    for one, other in pairs:
        if difference := first_difference(instances_of(one, model=False), instances_of(other, model=False)):
            return f"{one._label} and {other._label} are over different instances: {difference}"
    return None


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


def _split_columns(runs: Mapping[str, Run]) -> dict[str, dict[str, str]]:
    """Seeds may share a test set and yet split it among their sites differently. Each then keeps its own."""
    split = {}
    for column in {name for run in runs.values() for name in run.column_names}:
        owners = {party: run.column(column) for party, run in runs.items() if column in run.column_names}
        first, *others = owners.values()
        if any(first_unequal(first, other) is not None for other in others):
            split[column] = {party: f"{column} in {party}" for party in owners}
    return split


class _Sweep(NamedTuple):
    folder: Path | None
    shares_instances: bool
    current: _Current


class _ComparedEpoch(BorrowedEpoch):
    def __init__(self, number: int, runs: Mapping[str, Run], scored: bool) -> None:
        models = {name: _model(run, number) for name, run in runs.items() if number in run._epochs}
        origins = {name: (runs[name], model) for name, model in models.items() if model is not None}
        super().__init__(number, origins)
        self.main_global, self._scored = self.names[-1] if self.names else None, scored
        self.revision = (scored, *((name, runs[name].stamp(number)) for name in self.names))

    def parties(self) -> list[Party]:
        own = {name: run._member(self.number, model) for name, (run, model) in self.origins.items()}
        if not self._scored:
            own = {name: replace(party, scored=False, values=()) for name, party in own.items()}
        return [replace(p, name=name, role=Role.GLOBAL, site=None, parent=name) for name, p in own.items()]


class _Compared(Run):
    def __init__(
        self,
        runs: Mapping[str, Run],
        split_columns: Mapping[str, Mapping[str, str]] | None = None,
        sweep: _Sweep | None = None,
    ) -> None:
        self.compared, self._sweep = runs, sweep
        folder, shared, _ = sweep or (None, True, list)
        self.name = folder.resolve().name if folder else f"{len(runs)} runs" if sweep else " vs ".join(runs)
        numbers = sorted({epoch for run in runs.values() for epoch in run.epochs})
        epochs = {n: epoch for n in numbers if (epoch := _ComparedEpoch(n, runs, shared)).names}
        first, loaders = next(iter(runs.values())), dict[str, Callable[[], Any]]()
        if shared:
            loaders = self._share_instances(runs, split_columns)
        super().__init__(self.name, epochs, LoadCache(loaders))
        self.path = first.path
        self.kind = first.kind if shared else Kind.CLASSIFICATION
        alike = [run for run in runs.values() if run.kind is self.kind]
        self.classes = max(alike, key=lambda run: run.named).classes if alike else ["0", "1"]
        self.higher_is_better = dict(ChainMap(*(dict(run.higher_is_better) for run in runs.values())))
        self.sources = tuple(path for run in runs.values() for path in run.sources or (run.path,))
        unfinished = (f"in {name}, {run.interruption}" for name, run in runs.items() if run.interruption)
        self.interruption, self.compact = next(unfinished, None), any(run.compact for run in runs.values())
        self.notes = {"compared": {name: dict(run.notes) for name, run in runs.items()}}

    def _share_instances(
        self, runs: Mapping[str, Run], split_columns: Mapping[str, Mapping[str, str]] | None
    ) -> dict[str, Callable[[], Any]]:
        """Take each thing from the first run that has it, and give the loaders of the large ones."""
        first = next(iter(runs.values()))
        owners = {key: run for run in reversed(list(runs.values())) for key in run._loaded.loaders}
        loaders: dict[str, Callable[[], Any]] = {k: partial(run._loaded.get, k) for k, run in owners.items()}
        self.split_columns = _split_columns(runs) if split_columns is None else split_columns
        columns: list[str] = []
        for column in dict.fromkeys(name for run in runs.values() for name in run.column_names):
            names = self.split_columns.get(column, {})
            columns += names.values() or [column]
            if names:
                del loaders[f"column {column}"]
                loaders |= {
                    f"column {name}": partial(runs[party].column, column) for party, name in names.items()
                }
        described, self.labels, self.column_names = owners.get("features", first), first.labels, columns
        self.feature_names, self.categories = described.feature_names, described.categories
        self.encoding = owners.get("model", first).encoding
        return loaders

    def refreshed(self) -> Run:
        sweep, before = self._sweep, list(self.compared.values())
        current = sweep.current(before) if sweep else before
        runs = [run.refreshed() for run in current]
        if runs == before:
            return self
        # A run that has only begun may not have all of its sites yet, and come to share the instances.
        if sweep and (current != before or not sweep.shares_instances):
            return as_sweep(runs, sweep.folder, sweep.current)
        return _Compared(dict(zip(self.compared, runs, strict=True)), self.split_columns, sweep)

    def stamp(self, epoch: int) -> Hashable:
        return self._epoch(epoch).revision


def is_sweep(run: Run) -> bool:
    """Whether it was opened as a sweep, or is a log of several runs."""
    return bool(getattr(run, "_sweep", None)) or len(members(run)) > max(len(run.compared), 1)


class _MemberEpoch(BorrowedEpoch):
    def __init__(self, number: int, run: Run, parties: Sequence[str]) -> None:
        roster = run._roster(number)
        self._parties = [replace(roster[name], parent=None) for name in parties if name in roster]
        super().__init__(number, {party.name: (run, party.name) for party in self._parties})
        self.main_global = main_global_of((party.name, party.role) for party in self._parties)

    def parties(self) -> list[Party]:
        return self._parties


class _Member(Run):
    """Some parties of a run, which are a run of their own."""

    def __init__(self, run: Run, name: str, parties: Sequence[str], settings: Mapping[str, Any]) -> None:
        epochs = {n: epoch for n in run.epochs if (epoch := _MemberEpoch(n, run, parties)).names}
        super().__init__(name, epochs, run._loaded)
        vars(self).update({attribute: getattr(run, attribute) for attribute in _INHERITED})
        self.name, self.notes, self._identity = name, {"settings": settings}, object()

    def refreshed(self) -> Run:
        return self  # The run that holds it is followed, and gives new members.

    def stamp(self, epoch: int) -> Hashable:
        return self._identity, epoch
