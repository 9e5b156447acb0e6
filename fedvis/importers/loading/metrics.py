"""What was logged beside the scores: metrics, example counts, roles and weights."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray
from fedvis.importers.loading.scores import Coordinates
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import split_names, subpaths
from fedvis.importers.names.slots import ParsedPath, Slot, names_an_epoch, parse_paths
from fedvis.importers.names.vocabulary import DataKind, kind_of
from fedvis.importers.options import NONE, Options
from fedvis.importers.report import ImportReport
from fedvis.importers.values import as_text
from fedvis.run import Role
from fedvis.words import listed

_WEIGHTS = re.compile(r"(^|[_ .-])(model[_ -])?(weights|params|parameters|state[_ -]?dict)$", re.IGNORECASE)
_AXES = (("epoch",), ("party",), ("epoch", "party"), ("party", "epoch"))


@dataclass
class PartyLog:
    metrics: dict[str, float] = field(default_factory=dict)
    examples: int | None = None
    role: Role | None = None
    weights: dict[str, NamedArray] = field(default_factory=dict)


def is_logged(array: NamedArray) -> bool:
    if _weights_at(array) is not None or not array.shape:
        return True
    is_metric = _metric_at(array) is not None and kind_of(array.name) in (None, DataKind.METRIC)
    return is_metric and not array.is_column


def read_party_logs(
    arrays: Arrays, slots: Sequence[Slot], coordinates: Coordinates, plan: Options, report: ImportReport
) -> dict[Slot, PartyLog]:
    """Assign each logged value to an epoch and a party. `slots` are those with scores."""
    epochs, parties = sorted({epoch for epoch, _ in slots}), dict.fromkeys(party for _, party in slots)
    entries = [entry for array in arrays for entry in _entries(array, epochs, coordinates, report)]
    owners = list(map(_owner, entries))
    path_epoch = ",".join(v.EPOCH) if plan.path_epoch in (None, NONE) else plan.path_epoch
    paths = parse_paths([owner for owner, _ in owners], Options(path_epoch=path_epoch))
    logs: dict[Slot, PartyLog] = defaultdict(PartyLog)
    keys = {key for key in map(v.party_key, parties) if key[1] and not key[1].isdecimal()}  # not of `top_1`
    for array, (_, name), path in zip(entries, owners, paths, strict=True):
        epoch, party = path.epoch, _party(array, path, parties)
        if epoch is None and len(epochs) == 1 and party in parties:
            epoch = epochs[0]
        if party is None:
            party, name = _party_in_name(name, parties, keys)
        if epoch is None:
            report.leave_out(array.where, "of no epoch")
        elif not _enter(array, name, logs, (epoch, party)):
            report.leave_out(array.where, "not a number")
    if names := [name for log in logs.values() for name in log.metrics]:
        report.note("logged metrics", listed(names))
    return dict(logs)


def join_party_logs(
    logs: dict[Slot, PartyLog], slots: Collection[Slot], plan: Options, report: ImportReport
) -> dict[Slot, PartyLog]:
    """Give a party with scores what was logged under another spelling of its name. `slots` have scores."""
    scored = {party for _, party in slots}
    unscored = dict.fromkeys(party for _, party in logs if party not in scored)
    names = _scored_names([name for name in unscored if name not in split_names(plan.global_party)], scored)
    for (epoch, name), log in logs.items():
        if name in names and (own := logs.get((epoch, names[name]))) and _contradict(own, log):
            del names[name]
    joined = {slot: log for slot, log in logs.items() if slot[1] not in names}
    for (epoch, name), log in logs.items():
        if name in names:
            own = joined.get((epoch, names[name]), log)
            examples = log.examples if own.examples is None else own.examples
            joined[epoch, names[name]] = PartyLog(
                log.metrics | own.metrics, examples, own.role or log.role, own.weights or log.weights
            )
    if names:
        report.note("logged as", listed(f"{name} for {party}" for name, party in names.items()))
    if scored and (alone := [name for name in unscored if name not in names]):
        report.note("party", f"no scores for {listed(alone)}")
    return joined


def _scored_names(logged: Collection[str], scored: Collection[str]) -> dict[str, str]:
    """Match names one to one. Numbers match only if they count alike, which 0, 1, 2 and 1, 2, 3 do not."""
    sides: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((logged, scored)):
        for name in names:
            sides[v.party_key(name)][side].append(name)
    numbered = [pair for (_, site), pair in sides.items() if site.isdecimal()]
    count_alike = all(theirs for theirs, _ in numbered) or all(own for _, own in numbered)
    return {
        theirs[0]: own[0]
        for (_, site), (theirs, own) in sides.items()
        if len(theirs) == len(own) == 1 and (count_alike or not site.isdecimal())
    }


def _contradict(first: PartyLog, second: PartyLog) -> bool:
    """Whether they cannot be of one model. A log may round a metric."""
    shared = first.metrics.keys() & second.metrics.keys()
    differ = any(not np.isclose(first.metrics[name], second.metrics[name], 1e-3, 1e-3) for name in shared)
    return differ or bool(first.weights and second.weights)


def _weights_at(array: NamedArray) -> int | None:
    """Find the part of the path that is the group of weights that `array` lies in."""
    if array.is_column or kind_of(array.name) in (DataKind.SCORE, DataKind.LABEL):
        return None
    return next((index for index, name in enumerate(array.parent) if _WEIGHTS.search(name)), None)


def _metric_at(array: NamedArray) -> int | None:
    """Find the part of the path that names a metric. A file's name counts only if it says nothing else."""
    for index, name in reversed(list(enumerate(array.path))):
        is_plain = index == len(array.parent) or v.has_only(name, v.METRIC | v.TESTING | v.TRAINING)
        if kind_of(name) is DataKind.METRIC and is_plain:
            return index
    return None


def _entries(array: NamedArray, epochs: list[int], coordinates: Coordinates, report: ImportReport) -> Arrays:
    """Give a tensor or a scalar as it is, and a series or a matrix by epoch and party as scalars."""
    if _weights_at(array) is not None or not array.shape:
        return [array]
    has_epoch = array.epoch is not None or names_an_epoch(array.path)
    layouts = [axes for axes in _AXES if len(axes) == array.ndim and ("epoch" in axes) != has_epoch]
    layouts = [axes for axes in layouts if all(map(coordinates.of, [array] * 2, axes, array.shape))]
    if len(layouts) == 1:
        return list(coordinates.slices(array, layouts[0], ImportReport()))
    if not (array.is_text or has_epoch or layouts) and array.shape == (len(epochs),):
        return [array.with_values(np.asarray(x), epoch=n) for n, x in zip(epochs, array.load(), strict=True)]
    report.leave_out(array.where, "not one value for each epoch")
    return []


def _owner(array: NamedArray) -> tuple[NamedArray, str]:
    """Give the array under a path that leaves only epoch and party, and the name of what it holds."""
    path = array.path
    if (at := _weights_at(array)) is not None:
        return replace(array, path=(*path[:at], _WEIGHTS.sub("", path[at]))), "/".join(path[at + 1 :])
    at = _metric_at(array)
    if at is None or kind_of(array.name) in (DataKind.EXAMPLES, DataKind.ROLE):
        at = len(path) - 1
    return replace(array, path=path[:at] + path[at + 1 :] or ("",), is_column=False), path[at]


def _party(array: NamedArray, path: ParsedPath, known: Collection[str]) -> str | None:
    if array.party:
        return array.party if array.party in known else path.party
    if party := next((subpath for subpath in subpaths(path.rest) if subpath in known), None):
        return party
    is_named = (path.party or v.is_party_name(path.name)) and not {"metrics", "history"} & v.words(path.name)
    return path.name if is_named else None


def _party_in_name(name: str, known: Collection[str], keys: Collection[tuple[str, str]]) -> tuple[str, str]:
    """`atlas_loss` is the loss of atlas. A metric of nobody is the global model's."""
    (head, _, tail), (front, _, back) = name.rpartition("_"), name.partition("_")
    for party, metric in ((head, tail), (tail, head), (front, back), (back, front)):
        is_known = party in known or v.party_key(party) in keys
        if metric and (is_known or (v.is_party_name(party) and not v.is_standalone(party))):
            return party, metric
    return next((party for party in known if v.is_global(party) or len(known) == 1), "global"), name


def _enter(array: NamedArray, name: str, logs: dict[Slot, PartyLog], slot: Slot) -> bool:
    """Return False if a log has no place for it."""
    if _weights_at(array) is not None and not array.is_text:
        logs[slot].weights[name] = array
        return True
    value = None if array.shape else array.load().item()
    if kind_of(name) is DataKind.ROLE and as_text(value).lower() in list(Role):
        logs[slot].role = Role(as_text(value).lower())
    elif array.is_text or value is None:
        return False
    elif kind_of(name) is DataKind.EXAMPLES and 0 <= value < 10**18 and value % 1 == 0:
        logs[slot].examples = int(value)
    elif value == value and logs[slot].metrics.setdefault(name, float(value)) != value:
        raise FedvisError(f'{array}: "{slot[1]}" has two different values of {name} in epoch {slot[0]}.')
    return True
