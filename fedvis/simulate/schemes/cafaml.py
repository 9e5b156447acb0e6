"""CAFAML, reconstructed: a masked start together, then groups that do not wait for each other.

After the start, an epoch is one tick of the clock: the time that the slowest party needs for one round.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.entries import GLOBAL, Entry, synchronised
from fedvis.simulate.federation import Federation, Member
from fedvis.simulate.model import Model
from fedvis.simulate.schemes.hubs import by_site, describe_hubs

MASKED_EPOCHS = 5


@dataclass
class _Group:
    name: str
    members: list[Member]
    model: Model
    parent: str = GLOBAL
    turn: int = 0  # rounds done since the start of the run
    credit: float = 0  # seconds of the clock that it has not yet spent


def cafaml(federation: Federation) -> Iterator[list[Entry]]:
    settings, trainer, members = federation.settings, federation.trainer, federation.members
    hubs = {f"group-{number}": group for number, group in enumerate(grouped(federation), 1)}
    describe_hubs(federation, hubs)
    ranking = np.argsort(-anova_f([_moments(member, federation) for member in members]), kind="stable")
    mask = np.argsort(ranking) < max(1, round(settings.key_share * len(ranking)))
    federation.notes["mask"] = np.flatnonzero(mask).tolist()

    # Hidden inputs also lose their weights, so that the recorded model scores as the masked one does.
    model = replace(federation.start, parameters=federation.start.parameters.copy())
    trainer.tensors(model)["dense1.weight"][:, ~mask] = 0
    masked = min(MASKED_EPOCHS, settings.epochs // 2)
    for epoch in federation.epochs[:masked]:
        with trainer.masking(mask):
            sent = federation.exchange(members, model, epoch)
        model, sent = federation.aggregate(model, sent)
        yield synchronised(sent, Entry(GLOBAL, Role.GLOBAL, model))

    groups = [_Group(name, group, model, turn=masked) for name, group in hubs.items()]
    for epoch in federation.epochs[masked:]:
        costs = {member: federation.round_cost(member, epoch, len(members)) for member in members}
        tick = max(cost["seconds"] for cost in costs.values())
        worked = [_work(group, tick, costs, federation) for group in groups]
        leaders = federation.scored(entries[-1] for entries in worked)
        parties = [entry for entries in worked for entry in entries[:-1]]
        parties.sort(key=lambda entry: entry.name)
        yield [*parties, *leaders, by_site(federation, hubs, leaders).noting(seconds=tick)]


def _work(
    group: _Group, tick: float, costs: dict[Member, dict[str, float]], federation: Federation
) -> list[Entry]:
    """As many rounds of FedAvg as fit, at the pace of the group's slowest. Gives the last round's entries."""
    pace = max(costs[member]["seconds"] for member in group.members)
    rounds, group.credit = divmod(group.credit + tick, pace)
    for _ in range(int(rounds)):
        group.turn += 1
        contribute = partial(federation.contribute, start=group.model, turn=group.turn)
        sent = federation.each(contribute, group.members)
        group.model, sent = federation.aggregate(group.model, sent)
    entries: list[Entry] = [
        entry.noting(
            **{name: rounds * value for name, value in costs[member].items()},
            waiting_seconds=rounds * (pace - costs[member]["seconds"]),
        )
        for member, entry in zip(group.members, sent, strict=True)
    ]
    entries.append(Entry(group.name, Role.GLOBAL, group.model).noting(seconds=rounds * pace))
    parent, group.parent = group.parent, group.name
    return [replace(entry, parent=parent).noting(rounds=rounds) for entry in entries]


def grouped(federation: Federation) -> list[list[Member]]:
    """k-means on label shares and log speed, the two blocks scaled to equal variance."""
    from sklearn.cluster import KMeans

    members, classes = federation.members, len(federation.task.classes)
    shares = np.array([np.bincount(m.rows.labels, minlength=classes) / len(m.rows) for m in members])
    speeds = np.log([[member.device.speed] for member in members])
    points = np.hstack([block / (np.sqrt(block.var(axis=0).sum()) or 1) for block in (shares, speeds)])
    count = min(federation.settings.groups, len(np.unique(points, axis=0)))
    seed = federation.stream("groups").integers(2**32)
    found = KMeans(count, n_init=10, random_state=seed).fit_predict(points)
    return [[members[number] for number in np.flatnonzero(found == label)] for label in dict.fromkeys(found)]


def _moments(member: Member, federation: Federation) -> NDArray[np.float64]:
    """All that a party reveals: each class's count, sum and sum of squares, as (3, classes, inputs)."""
    inputs = federation.trainer.dense_inputs(member.rows.inputs).astype(np.float64)
    classes = np.eye(len(federation.task.classes))[member.rows.labels].T
    return np.stack([classes @ inputs**power for power in range(3)])


def anova_f(moments: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Each input's F statistic from the parties' moments; 0 for an input that never varies."""
    total = np.sum(moments, axis=0)
    counts, sums, squares = total[:, total[0, :, 0] > 0]
    explained = (sums**2 / counts).sum(axis=0)
    between = explained - sums.sum(axis=0) ** 2 / counts.sum(axis=0)
    within = np.maximum(squares.sum(axis=0) - explained, 1e-6)
    return between / max(1, len(counts) - 1) / (within / np.maximum(1, counts.sum(axis=0) - len(counts)))
