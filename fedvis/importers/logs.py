"""What was logged beside the scores: metrics, example counts, roles and weights."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, listed, spelled
from fedvis.importers.cubes import Coordinates
from fedvis.importers.paths import Place, places
from fedvis.importers.words import Kind, kind_of, words
from fedvis.run import Role

Slot = tuple[int, str]  # an epoch and a party

_WEIGHTS = re.compile(r"(^|[_ .-])(model[_ -])?(weights|params|parameters|state[_ -]?dict)$", re.IGNORECASE)


@dataclass
class Log:
    metrics: dict[str, float] = field(default_factory=dict)
    examples: int | None = None
    role: Role | None = None
    weights: dict[str, Array] = field(default_factory=dict)


def weights_at(array: Array) -> int | None:
    """Where in its path the group of weights is that `array` lies in."""
    groups = (i for i, name in enumerate(array.path[:-1]) if _WEIGHTS.search(name))
    return None if array.column or kind_of(array.name) in (Kind.SCORE, Kind.LABEL) else next(groups, None)


def is_logged(array: Array) -> bool:
    if weights_at(array) is not None or not array.shape:
        return True
    return not array.column and _metric_at(array) is not None and kind_of(array.name) in (None, Kind.METRIC)


def _metric_at(array: Array) -> int | None:
    """Which part of the path names a metric. The name of a file counts only if it says nothing else."""
    for index, name in reversed(list(enumerate(array.path))):
        plain = set(words(name)) <= w.METRIC | w.TESTING | w.TRAINING | {"distributed", "centralized"}
        if kind_of(name) is Kind.METRIC and (plain or index == len(array.path) - 1):
            return index
    return None


def read_logs(
    arrays: Sequence[Array], slots: Sequence[Slot], coordinates: Coordinates, account: Account
) -> dict[Slot, Log]:
    """`slots` are those with scores."""
    epochs = sorted({epoch for epoch, _ in slots})
    parties = dict.fromkeys(party for _, party in slots)
    entries = [each for array in arrays for each in _entries(array, epochs, coordinates, account)]
    owners = [_owner(array) for array in entries]
    logs: dict[Slot, Log] = defaultdict(Log)
    for array, (_, name), place in zip(entries, owners, _places([o for o, _ in owners], slots), strict=True):
        epoch = place.epoch if place.epoch is not None else epochs[0] if len(epochs) == 1 else None
        party = _party(array, place, parties)
        if epoch is None or (place.epoch is None and party not in parties):
            account.leave_out(array, "of no epoch")
            continue
        if party is None:
            party, name = _party_in_name(name, parties)
        if not _enter(array, name, logs, (epoch, party)):
            account.leave_out(array, "not a number")
    if names := [name for log in logs.values() for name in log.metrics]:
        account.say("logged metrics", listed(names))
    return dict(logs)


def _places(owners: list[Array], slots: Sequence[Slot]) -> list[Place]:
    try:
        return places(owners) if owners else []
    except FedvisError:
        if not slots:
            raise
        return [Place(array.epoch, array.path) for array in owners]


def _entries(array: Array, epochs: list[int], coordinates: Coordinates, account: Account) -> Iterator[Array]:
    """A tensor or a scalar as it is; a series by epoch, or a table by epoch and party, as scalars."""
    shape = array.shape
    if weights_at(array) is not None or not shape:
        yield array
        return
    readings = [
        axes
        for axes in (("epoch",), ("party",), ("epoch", "party"), ("party", "epoch"))
        if len(axes) == len(shape) and all(map(coordinates.of, [array] * 2, axes, shape))
    ]
    has_epoch = array.epoch is not None or places([array])[0].epoch is not None
    readings = [axes for axes in readings if ("epoch" in axes) != has_epoch]
    values = array.load()
    if len(readings) == 1:
        yield from coordinates.slices(array, readings[0], account if not epochs else Account())
    elif array.is_text or has_epoch or readings:
        account.leave_out(array, "not one value for each epoch")
    elif shape[1:] == (2,) and (np.diff(values[:, 0]) > 0).all() and (values[:, 0] % 1 == 0).all():
        yield from (
            array.holding(np.asarray(value), epoch=int(epoch)) for epoch, value in values
        )  # as Flower's
    elif len(shape) == 1 and (not epochs or shape[0] == len(epochs)):
        numbers = epochs or range(1, shape[0] + 1)
        yield from (array.holding(np.asarray(v), epoch=n) for n, v in zip(numbers, values, strict=True))
    else:
        account.leave_out(array, "not one value for each epoch")


def _owner(array: Array) -> tuple[Array, str]:
    """The array under a path that leaves only epoch and party, and the name of what it holds."""
    path = array.path
    if (at := weights_at(array)) is not None:
        return replace(array, path=(*path[:at], _WEIGHTS.sub("", path[at]))), "/".join(path[at + 1 :])
    at = _metric_at(array)
    at = len(path) - 1 if at is None or kind_of(array.name) in (Kind.EXAMPLES, Kind.ROLE) else at
    return replace(array, path=path[:at] + path[at + 1 :] or ("",), column=False), path[at]


def _party(array: Array, place: Place, known: dict[str, None]) -> str | None:
    if array.party:
        return array.party if array.party in known else place.party
    rest = place.rest
    stretches = ("/".join(rest[a : a + n]) for n in range(len(rest), 0, -1) for a in range(len(rest) - n + 1))
    if party := next((stretch for stretch in stretches if stretch in known), None):
        return party
    if (place.party or w.is_party_name(place.name)) and not {"metrics", "history"} & set(words(place.name)):
        return place.name
    return None


def _party_in_name(name: str, known: dict[str, None]) -> tuple[str, str]:
    """`atlas_loss` is the loss of atlas. A metric of nobody is the global model's."""
    head, _, tail = name.rpartition("_")
    front, _, back = name.partition("_")
    for party, metric in ((head, tail), (tail, head), (front, back), (back, front)):
        if metric and (party in known or (w.is_party_name(party) and not w.is_standalone(party))):
            return party, metric
    return next((party for party in known if w.is_global(party) or len(known) == 1), "global"), name


def _enter(array: Array, name: str, logs: dict[Slot, Log], slot: Slot) -> bool:
    if weights_at(array) is not None and not array.is_text:
        logs[slot].weights[name] = array
        return True
    value = array.load().item() if not array.shape else None
    if kind_of(name) is Kind.ROLE and spelled(value).lower() in list(Role):
        logs[slot].role = Role(spelled(value).lower())
    elif array.is_text or value is None:
        return False
    elif kind_of(name) is Kind.EXAMPLES and 0 <= value < 10**18:
        logs[slot].examples = int(value)
    elif value == value and logs[slot].metrics.setdefault(name, float(value)) != value:
        raise FedvisError(f'{array}: "{slot[1]}" has two different values of {name} in epoch {slot[0]}.')
    return True
