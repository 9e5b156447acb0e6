"""KDPFedAvg, reconstructed: parties and servers trade logits on public rows; servers mix weights."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.aggregation import average
from fedvis.simulate.clock import SERVER_LINK
from fedvis.simulate.entries import Entry, synchronised
from fedvis.simulate.federation import Federation, Member
from fedvis.simulate.model import Model
from fedvis.simulate.schemes.hubs import by_site, describe_hubs
from fedvis.simulate.tasks.task import Rows

_TEMPERATURE = 2
_SERVER_PASSES = 5
_PUBLIC_ROWS = 500  # the most that a server holds


def kdpfedavg(federation: Federation) -> Iterator[list[Entry]]:
    settings, trainer, members = federation.settings, federation.trainer, federation.members
    count = settings.servers
    names = [f"server-{number}" for number in range(1, count + 1)]
    hubs = {name: members[server::count] for server, name in enumerate(names)}
    links = topology(settings.topology, count, federation.stream("topology"))
    describe_hubs(federation, hubs, [(names[a], names[b]) for a, b in np.argwhere(np.triu(links, 1))])
    public = [rows[:_PUBLIC_ROWS] for rows in np.array_split(federation.task.split.public.inputs, count)]
    servers, own = [federation.start] * count, dict.fromkeys(members, federation.start)
    traffic = (links.sum(axis=1) - 1) * federation.model_bytes
    mixing = traffic / SERVER_LINK  # seconds

    def soft(model: Model, server: int) -> NDArray[np.float32]:
        return trainer.soft_labels(model, public[server], _TEMPERATURE)

    def upload(member: Member, epoch: int) -> Entry:
        server = member.number % count
        entry = federation.contribute(member, own[member], epoch)
        own[member] = entry.model
        size = 4 * len(public[server]) * len(federation.task.classes)
        rows = settings.passes * len(member.rows) + len(public[server])
        return entry.noting(**member.device.cost(epoch, rows, size, size, len(hubs[names[server]])))

    def learn(server: int, epoch: int) -> Model:
        lessons = Rows(public[server], np.mean([soft(own[m], server) for m in hubs[names[server]]], axis=0))
        rng = federation.stream("server", server, epoch)
        return trainer.train(servers[server], lessons, rng, _SERVER_PASSES, temperature=_TEMPERATURE)[0]

    def distil(member: Member, epoch: int) -> None:
        server = member.number % count
        lessons = Rows(public[server], soft(servers[server], server))
        rng = federation.stream("distil", member.number, epoch)
        own[member], _ = trainer.train(own[member], lessons, rng, temperature=_TEMPERATURE)

    def host(server: int) -> Entry:
        entry = Entry(names[server], Role.GLOBAL, servers[server], examples=len(public[server]))
        return entry.noting(bytes_up=traffic[server], bytes_down=traffic[server], seconds=mixing[server])

    for epoch in federation.epochs:
        sent = federation.each(partial(upload, epoch=epoch), members)
        learned = federation.each(partial(learn, epoch=epoch), range(count))
        servers[:] = mixed(learned, links, [len(rows) for rows in public])
        federation.each(partial(distil, epoch=epoch), members)
        hosts = federation.scored(map(host, range(count)))
        *sent, result = synchronised(sent, by_site(federation, hubs, hosts), then=mixing.max())
        yield [*(entry.continuing(epoch) for entry in (*sent, *hosts)), result]


def topology(kind: str, count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Which servers are linked. Each is linked to itself."""
    a, b = np.indices((count, count))
    if kind.startswith("random"):
        links = np.triu(rng.random((count, count)) < int(kind.removeprefix("random-")) / 100)
    else:
        links = {"ring": b == (a + 1) % count, "star": a == 0, "full": a < b}[kind]
    return links | links.T | (a == b)


def mixed(models: Sequence[Model], links: NDArray[np.bool_], sizes: Sequence[int]) -> list[Model]:
    """Each server's mean of its own and its neighbours' old weights, by the sizes of their public sets."""
    return [average(models, row * sizes) for row in links]
