"""What was logged beside the scores: metrics, example counts, roles and weights."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.finding.cubes import Coordinates
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import stretches
from fedvis.importers.names.places import Place, places
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.score import Slot
from fedvis.importers.values import spelled
from fedvis.run import Role
from fedvis.words import listed

_WEIGHTS = re.compile(r"(^|[_ .-])(model[_ -])?(weights|params|parameters|state[_ -]?dict)$", re.IGNORECASE)
_ONLY_A_METRIC = w.METRIC | w.TESTING | w.TRAINING | {"distributed", "centralized"}
_AXES = (("epoch",), ("party",), ("epoch", "party"), ("party", "epoch"))


@dataclass
class Log:
    metrics: dict[str, float] = field(default_factory=dict)
    examples: int | None = None
    role: Role | None = None
    weights: dict[str, Array] = field(default_factory=dict)


def is_logged(array: Array) -> bool:
    if _weights_at(array) is not None or not array.shape:
        return True
    return not array.column and _metric_at(array) is not None and kind_of(array.name) in (None, Kind.METRIC)


def read_logs(
    arrays: Sequence[Array], slots: Sequence[Slot], coordinates: Coordinates, job: Job
) -> dict[Slot, Log]:
    """`slots` are those with scores."""
    epochs = sorted({epoch for epoch, _ in slots})
    parties = dict.fromkeys(party for _, party in slots)
    entries = [entry for array in arrays for entry in _entries(array, epochs, coordinates, job)]
    owners = list(map(_owner, entries))
    try:
        found = places([owner for owner, _ in owners]) if owners else []
    except FedvisError:
        if not slots:
            raise
        found = [Place(owner.epoch, owner.path) for owner, _ in owners]  # the scores are welcome all the same
    logs: dict[Slot, Log] = defaultdict(Log)
    for array, (_, name), place in zip(entries, owners, found, strict=True):
        epoch, party = place.epoch, _party(array, place, parties)
        if epoch is None and len(epochs) == 1 and party in parties:
            epoch = epochs[0]
        if party is None:
            party, name = _party_in_name(name, parties)
        if epoch is None:
            job.leave_out(array, "of no epoch")
        elif not _enter(array, name, logs, (epoch, party)):
            job.leave_out(array, "not a number")
    if names := [name for log in logs.values() for name in log.metrics]:
        job.say("logged metrics", listed(names))
    return dict(logs)


def _weights_at(array: Array) -> int | None:
    """Which part of the path is the group of weights that `array` lies in."""
    if array.column or kind_of(array.name) in (Kind.SCORE, Kind.LABEL):
        return None
    return next((index for index, name in enumerate(array.home) if _WEIGHTS.search(name)), None)


def _metric_at(array: Array) -> int | None:
    """Which part of the path names a metric. The name of a file counts only if it says nothing else."""
    for index, name in reversed(list(enumerate(array.path))):
        if kind_of(name) is Kind.METRIC and (index == len(array.home) or w.says_only(name, _ONLY_A_METRIC)):
            return index
    return None


def _entries(array: Array, epochs: list[int], coordinates: Coordinates, job: Job) -> list[Array]:
    """A tensor or a scalar as it is; a series by epoch, or a table by epoch and party, as scalars."""
    shape = array.shape
    if _weights_at(array) is not None or not shape:
        return [array]

    def fits(axes: tuple[str, ...]) -> bool:
        return all(coordinates.of(array, axis, length) for axis, length in zip(axes, shape, strict=True))

    has_epoch = places([array])[0].epoch is not None
    readings = [
        axes for axes in _AXES if len(axes) == len(shape) and fits(axes) and ("epoch" in axes) != has_epoch
    ]
    if len(readings) == 1:
        return list(coordinates.slices(array, readings[0], Job() if epochs else job))
    if not (array.is_text or has_epoch or readings):
        values = array.load()
        if shape[1:] == (2,) and (np.diff(values[:, 0]) > 0).all() and (values[:, 0] % 1 == 0).all():
            # Flower's history holds pairs of a round and a value.
            return [array.holding(np.asarray(value), epoch=int(epoch)) for epoch, value in values]
        numbers = epochs or range(1, shape[0] + 1)
        if shape == (len(numbers),):
            return [array.holding(np.asarray(v), epoch=n) for n, v in zip(numbers, values, strict=True)]
    job.leave_out(array, "not one value for each epoch")
    return []


def _owner(array: Array) -> tuple[Array, str]:
    """The array under a path that leaves only epoch and party, and the name of what it holds."""
    path = array.path
    if (at := _weights_at(array)) is not None:
        return replace(array, path=(*path[:at], _WEIGHTS.sub("", path[at]))), "/".join(path[at + 1 :])
    at = _metric_at(array)
    if at is None or kind_of(array.name) in (Kind.EXAMPLES, Kind.ROLE):
        at = len(path) - 1
    return replace(array, path=path[:at] + path[at + 1 :] or ("",), column=False), path[at]


def _party(array: Array, place: Place, known: Collection[str]) -> str | None:
    if array.party:
        return array.party if array.party in known else place.party
    if party := next((stretch for stretch in stretches(place.rest) if stretch in known), None):
        return party
    if (place.party or w.is_party_name(place.name)) and not {"metrics", "history"} & w.said(place.name):
        return place.name
    return None


def _party_in_name(name: str, known: Collection[str]) -> tuple[str, str]:
    """`atlas_loss` is the loss of atlas. A metric of nobody is the global model's."""
    head, _, tail = name.rpartition("_")
    front, _, back = name.partition("_")
    for party, metric in ((head, tail), (tail, head), (front, back), (back, front)):
        if metric and (party in known or (w.is_party_name(party) and not w.is_standalone(party))):
            return party, metric
    return next((party for party in known if w.is_global(party) or len(known) == 1), "global"), name


def _enter(array: Array, name: str, logs: dict[Slot, Log], slot: Slot) -> bool:
    """False if a log has no place for it."""
    if _weights_at(array) is not None and not array.is_text:
        logs[slot].weights[name] = array
        return True
    value = None if array.shape else array.load().item()
    if kind_of(name) is Kind.ROLE and spelled(value).lower() in list(Role):
        logs[slot].role = Role(spelled(value).lower())
    elif array.is_text or value is None:
        return False
    elif kind_of(name) is Kind.EXAMPLES and 0 <= value < 10**18 and value % 1 == 0:
        logs[slot].examples = int(value)
    elif value == value and logs[slot].metrics.setdefault(name, float(value)) != value:
        raise FedvisError(f'{array}: "{slot[1]}" has two different values of {name} in epoch {slot[0]}.')
    return True
