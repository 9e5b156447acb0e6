"""CAFAML, reconstructed: FedAvg on selected features, then clustered and asynchronous training.

The first phase sees only the inputs with the highest ANOVA F, for five epochs or half of a shorter run.
In the second phase, an epoch is one tick of the clock: the time that the slowest client needs for a round.
Each cluster is a global party, and `federated` scores an instance by the one that serves its site.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.simulate.aggregation import ModelState
from fedvis.simulate.federation import GLOBAL, Client, Federation, PartyResult, synchronous_round

MASKED_EPOCHS = 5


@dataclass
class _ClientCluster:
    name: str
    clients: list[Client]
    model: ModelState
    parent: str = GLOBAL
    rounds_done: int = 0  # since the start of the run
    credit: float = 0  # seconds of the clock that it has not yet spent


def cafaml(federation: Federation) -> Iterator[list[PartyResult]]:
    settings, trainer, clients = federation.settings, federation.trainer, federation.clients
    hubs = {f"group-{number}": group for number, group in enumerate(cluster_clients(federation), 1)}
    federation.note_hubs(hubs)
    ranking = np.argsort(-anova_f([_moments(client, federation) for client in clients]), kind="stable")
    mask = np.argsort(ranking) < max(1, round(settings.key_share * len(ranking)))
    federation.notes["mask"] = np.flatnonzero(mask).tolist()

    # Hidden inputs also lose their weights, so that the recorded model scores as the masked one does.
    model = replace(federation.start, parameters=federation.start.parameters.copy())
    trainer.state_dict(model)["dense1.weight"][:, ~mask] = 0
    masked = min(MASKED_EPOCHS, settings.epochs // 2)
    for epoch in federation.epochs[:masked]:
        with trainer.masked_inputs(mask):
            uploads = federation.train_round(clients, model, epoch)
        model, uploads = federation.aggregate(model, uploads)
        yield synchronous_round(uploads, PartyResult.of_server(model))

    groups = [_ClientCluster(name, group, model, rounds_done=masked) for name, group in hubs.items()]
    for epoch in federation.epochs[masked:]:
        costs = {client: federation.round_cost(client, epoch, len(clients)) for client in clients}
        tick = max(cost["seconds"] for cost in costs.values())
        by_group = [_train_cluster(group, tick, costs, federation) for group in groups]
        hub_results = federation.score(results[-1] for results in by_group)
        parties = [result for results in by_group for result in results[:-1]]
        parties.sort(key=lambda result: result.name)
        yield [*parties, *hub_results, federation.route_by_site(hubs, hub_results).with_metrics(seconds=tick)]


def _train_cluster(
    group: _ClientCluster, tick: float, costs: dict[Client, dict[str, float]], federation: Federation
) -> list[PartyResult]:
    """Run as many rounds of FedAvg as fit in a tick, and return the last one's results, the group's last."""
    duration = max(costs[client]["seconds"] for client in group.clients)
    rounds, group.credit = divmod(group.credit + tick, duration)
    for _ in range(int(rounds)):
        group.rounds_done += 1
        train = partial(federation.local_update, start=group.model, round_=group.rounds_done)
        uploads = federation.parallel_map(train, group.clients)
        group.model, uploads = federation.aggregate(group.model, uploads)
    results: list[PartyResult] = [
        result.with_metrics(
            **{name: rounds * value for name, value in costs[client].items()},
            waiting_seconds=rounds * (duration - costs[client]["seconds"]),
        )
        for client, result in zip(group.clients, uploads, strict=True)
    ]
    results.append(PartyResult.of_server(group.model, group.name).with_metrics(seconds=rounds * duration))
    parent, group.parent = group.parent, group.name
    return [replace(result, parent=parent).with_metrics(rounds=rounds) for result in results]


def cluster_clients(federation: Federation) -> list[list[Client]]:
    """Cluster the clients by k-means on label shares and log speed, each block scaled to unit variance."""
    from sklearn.cluster import KMeans

    clients, classes = federation.clients, len(federation.task.classes)
    shares = np.array([np.bincount(c.data.labels, minlength=classes) / len(c.data) for c in clients])
    speeds = np.log([[client.device.speed] for client in clients])
    points = np.hstack([block / (np.sqrt(block.var(axis=0).sum()) or 1) for block in (shares, speeds)])
    count = min(federation.settings.groups, len(np.unique(points, axis=0)))
    seed = federation.rng("groups").integers(2**32)
    labels = KMeans(count, n_init=10, random_state=seed).fit_predict(points)
    return [[clients[i] for i in np.flatnonzero(labels == label)] for label in dict.fromkeys(labels)]


def _moments(client: Client, federation: Federation) -> NDArray[np.float64]:
    """Return all that a client reveals: each class's count, sum and sum of squares (3, classes, inputs)."""
    inputs = federation.trainer.dense_inputs(client.data.inputs).astype(np.float64)
    classes = np.eye(len(federation.task.classes))[client.data.labels].T
    return np.stack([classes @ inputs**power for power in range(3)])


def anova_f(moments: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Compute each input's ANOVA F statistic from the clients' moments; 0 for an input that never varies."""
    total = np.sum(moments, axis=0)
    counts, sums, squares = total[:, total[0, :, 0] > 0]
    explained = (sums**2 / counts).sum(axis=0)
    between = explained - sums.sum(axis=0) ** 2 / counts.sum(axis=0)
    within = np.maximum(squares.sum(axis=0) - explained, 1e-6)
    return between / max(1, len(counts) - 1) / (within / np.maximum(1, counts.sum(axis=0) - len(counts)))
