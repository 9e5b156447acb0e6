"""KDPFedAvg, reconstructed: clients and servers distil each other's logits, and servers gossip weights.

Clients keep their own models, and upload logits on their server's public rows. A server distils these,
averages its weights with its neighbours', and returns logits for its clients to distil. Each server is a
global party, and `federated` scores an instance by the one that serves its site.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.simulate.aggregation import ModelState, weighted_average
from fedvis.simulate.devices import SERVER_LINK
from fedvis.simulate.federation import Client, Federation, PartyResult, synchronous_round
from fedvis.simulate.tasks.dataset import Dataset

_TEMPERATURE = 2
_SERVER_PASSES = 5
_PUBLIC_ROWS = 500  # the most that a server holds


def kdpfedavg(federation: Federation) -> Iterator[list[PartyResult]]:
    settings, trainer, clients = federation.settings, federation.trainer, federation.clients
    count = settings.servers
    names = [f"server-{number}" for number in range(1, count + 1)]
    hubs = {name: clients[server::count] for server, name in enumerate(names)}
    links = adjacency_matrix(settings.topology, count, federation.rng("topology"))
    federation.note_hubs(hubs, [(names[a], names[b]) for a, b in np.argwhere(np.triu(links, 1))])
    public = [rows[:_PUBLIC_ROWS] for rows in np.array_split(federation.task.split.public.inputs, count)]
    servers, personal = [federation.start] * count, dict.fromkeys(clients, federation.start)
    traffic = (links.sum(axis=1) - 1) * federation.model_bytes
    seconds = traffic / SERVER_LINK

    def soft_labels(model: ModelState, server: int) -> NDArray[np.float32]:
        return trainer.soft_labels(model, public[server], _TEMPERATURE)

    def upload(client: Client, epoch: int) -> PartyResult:
        server = client.number % count
        result = federation.local_update(client, personal[client], epoch)
        personal[client] = result.model
        size = 4 * len(public[server]) * len(federation.task.classes)
        rows = settings.passes * len(client.data) + len(public[server])
        return result.with_metrics(**client.device.cost(epoch, rows, size, size, len(hubs[names[server]])))

    def distil_to_server(server: int, epoch: int) -> ModelState:
        uploads = [soft_labels(personal[client], server) for client in hubs[names[server]]]
        targets = Dataset(public[server], np.mean(uploads, axis=0))
        rng = federation.rng("server", server, epoch)
        return trainer.train(servers[server], targets, rng, _SERVER_PASSES, temperature=_TEMPERATURE)[0]

    def distil_to_client(client: Client, epoch: int) -> None:
        server = client.number % count
        targets = Dataset(public[server], soft_labels(servers[server], server))
        rng = federation.rng("distil", client.number, epoch)
        personal[client], _ = trainer.train(personal[client], targets, rng, temperature=_TEMPERATURE)

    def server_result(server: int) -> PartyResult:
        result = PartyResult.of_server(servers[server], names[server], examples=len(public[server]))
        return result.with_metrics(
            bytes_up=traffic[server], bytes_down=traffic[server], seconds=seconds[server]
        )

    for epoch in federation.epochs:
        results = federation.parallel_map(partial(upload, epoch=epoch), clients)
        distilled = federation.parallel_map(partial(distil_to_server, epoch=epoch), range(count))
        servers[:] = gossip_average(distilled, links, [len(rows) for rows in public])
        federation.parallel_map(partial(distil_to_client, epoch=epoch), clients)
        hub_results = federation.score(map(server_result, range(count)))
        routed = federation.route_by_site(hubs, hub_results)
        *results, global_result = synchronous_round(results, routed, server_seconds=seconds.max())
        yield [*(result.from_own_model(epoch) for result in (*results, *hub_results)), global_result]


def adjacency_matrix(kind: str, count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return which servers are linked in this topology. Each is linked to itself."""
    a, b = np.indices((count, count))
    if kind.startswith("random"):
        links = np.triu(rng.random((count, count)) < int(kind.removeprefix("random-")) / 100)
    else:
        links = {"ring": b == (a + 1) % count, "star": a == 0, "full": a < b}[kind]
    return links | links.T | (a == b)


def gossip_average(
    models: Sequence[ModelState], links: NDArray[np.bool_], sizes: Sequence[int]
) -> list[ModelState]:
    """Average each server's weights with its neighbours', by the sizes of their public sets."""
    return [weighted_average(models, row * sizes) for row in links]
