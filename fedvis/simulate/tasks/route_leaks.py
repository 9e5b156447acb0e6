"""The route-leaks task: five autonomous systems (ASes) learn to detect leaked BGP routes.

Each knows only its own business relationships, which come from CAIDA's file or from a synthetic graph.
The model sees only the bits of a path's three AS numbers. It memorises the relationships, so federating gives
them no privacy. The party `repository` looks them up instead.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.partitions import FIXED_SEED, spawn_rng
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.dataset import (
    Dataset,
    DataSplit,
    Preprocessing,
    SplitSizes,
    TaskData,
    federate,
    hold_out,
)
from fedvis.simulate.tasks.tables import read_records

# Each party's (neighbours, customers). Sizes differ in 1 and 3; classes are lopsided in 1 and 2.
EXPERIMENTS = {
    1: ((84, 5), (65, 2), (9, 3), (44, 3), (21, 1)),
    2: ((60, 1), (60, 2), (60, 13), (60, 5), (60, 10)),
    3: ((45, 13), (90, 26), (100, 29), (50, 15), (20, 6)),
    4: ((50, 15),) * 5,
}
_BITS = 16
_ONE_IN = 5  # triples is held out
_MAX_NEIGHBOURS = 500
SYNTHETIC_ASES = 2_000
_TIER_1 = 10
_RELATIONSHIP = re.compile(r"\d{1,10}\|\d{1,10}\|(-1|0)")  # An AS number has 32 bits.
_DEPLOYED = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


@dataclass
class AutonomousSystem:
    customers: set[int] = field(default_factory=set)
    peers: set[int] = field(default_factory=set)
    providers: set[int] = field(default_factory=set)

    @property
    def neighbours(self) -> list[int]:
        return sorted(self.customers | self.peers | self.providers)

    def leaks(self, before: int, after: int) -> bool:
        """Apply the valley-free rule: a route may pass only if it comes from or goes to a customer."""
        return before not in self.customers and after not in self.customers


class ASGraph(defaultdict[int, AutonomousSystem]):
    def __init__(self) -> None:
        super().__init__(AutonomousSystem)

    def add_customer(self, provider: int, customer: int) -> None:
        self[provider].customers.add(customer)
        self[customer].providers.add(provider)

    def add_peering(self, one: int, other: int) -> None:
        self[one].peers.add(other)
        self[other].peers.add(one)

    def triples(self, number: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return every path (a, number, c) through one AS, and whether each is a leak."""
        pairs = list(permutations(self[number].neighbours, 2))
        paths = np.array([(a, number, c) for a, c in pairs], np.int64)
        return paths, np.array([self[number].leaks(a, c) for a, c in pairs], np.int64)

    def deployment(self) -> dict[str, list[float]]:
        """Return the share of all leaks covered as ASes join in order of peers, customers or providers."""
        others = np.array([len((s.peers | s.providers) - s.customers) for s in self.values()])
        leaks, deployed = others * (others - 1), np.ceil(np.multiply(_DEPLOYED, len(self))).astype(int)
        curves: dict[str, list[float]] = {"joined": list(_DEPLOYED)}
        for kind in ("peers", "customers", "providers"):
            order = np.argsort([-len(getattr(system, kind)) for system in self.values()], kind="stable")
            curves[kind] = (np.cumsum(leaks[order])[deployed - 1] / max(1, leaks.sum())).tolist()
        return curves


def read_caida(path: Path) -> ASGraph:
    """Read lines of `provider|customer|-1` and `peer|peer|0`. Comments start with #."""
    graph = ASGraph()
    for line, cells in read_records(path):
        if cells[0].startswith("#"):
            continue
        if len(cells) < 3 or not _RELATIONSHIP.fullmatch("|".join(cells[:3])):
            raise FedvisError(f"{path}, line {line}: expected CAIDA's provider|customer|-1 or peer|peer|0.")
        link = graph.add_customer if cells[2] == "-1" else graph.add_peering
        link(int(cells[0]), int(cells[1]))
    return graph


def synthetic_graph(rng: np.random.Generator) -> ASGraph:
    """Grow a graph from a tier-1 clique by preferential attachment, and add heavy-tailed peering."""
    graph, numbers = ASGraph(), (1 + rng.choice(2**16 - 1, SYNTHETIC_ASES, replace=False)).tolist()
    for one, other in permutations(numbers[:_TIER_1], 2):
        graph.add_peering(one, other)
    candidates = numbers[:_TIER_1]  # once for each customer, so that a draw prefers the large
    for number in numbers[_TIER_1:]:
        providers = {candidates[place] for place in rng.integers(len(candidates), size=rng.geometric(0.55))}
        for provider in providers:
            graph.add_customer(provider, number)
        candidates += [*sorted(providers), number]
    weights = rng.pareto(1.2, SYNTHETIC_ASES)
    for one, other in rng.choice(numbers, (3 * SYNTHETIC_ASES, 2), p=weights / weights.sum()).tolist():
        if one != other and other not in graph[one].customers | graph[one].providers:
            graph.add_peering(one, other)
    return graph


def load(settings: Settings) -> TaskData:
    rng, wanted = spawn_rng(FIXED_SEED, "internet"), EXPERIMENTS[settings.experiment]
    if settings.data:
        graph = read_caida(settings.data)
        numbers = _closest_systems(graph, wanted, settings.data)
    else:
        graph = synthetic_graph(rng)
        numbers = [_add_system(graph, neighbours, customers, rng) for neighbours, customers in wanted]
    involved = sorted({*numbers, *(other for number in numbers for other in graph[number].neighbours)})
    short = involved
    if involved[-1] >= 2**_BITS:  # Today's AS numbers can take 32 bits. Where one does, all get new ones.
        short = rng.choice(2**_BITS, len(involved), replace=False).tolist()
    codes = dict(zip(involved, short, strict=True))
    owned = {f"AS{number}": _triples(graph, number, codes) for number in numbers}
    split = _split({name: hold_out(rows, len(rows) // _ONE_IN) for name, rows in owned.items()}, settings)
    assert split.evaluation.text is not None
    paths = (map(int, text.split()) for text in split.evaluation.text)
    return TaskData(
        ("regular", "leak"),
        split,
        tabular=Preprocessing.fit(np.outer([-1, 1], np.ones(3 * _BITS))),  # Signs need none.
        feature_names=[f"{place} bit {bit}" for place in ("from", "via", "to") for bit in range(_BITS)],
        # What the parties could do if they gave up their secrets: look the relationships up.
        baselines={"repository": np.array([graph[via].leaks(a, c) for a, via, c in paths], np.int64)},
        notes={"deployment": graph.deployment()},
    )


def _triples(graph: ASGraph, number: int, codes: dict[int, int]) -> Dataset:
    paths, leaks = graph.triples(number)
    bits: NDArray = np.vectorize(codes.get)(paths)[..., None] >> np.arange(_BITS) & 1
    text = np.array([" ".join(map(str, path)) for path in paths.tolist()], object)
    signs = (2 * bits - 1).reshape(len(paths), -1).astype(np.float32)
    return Dataset(signs, leaks, text, site=np.full(len(paths), f"AS{number}", object))


def _split(owned: dict[str, tuple[Dataset, Dataset]], settings: Settings) -> DataSplit:
    training, evaluation = (Dataset.concatenate(parts) for parts in zip(*owned.values(), strict=True))
    if settings.partition != "sites":
        return federate(training, evaluation, SplitSizes(len(training), len(evaluation), 500, 500), settings)
    rng, parties, reserved = spawn_rng(settings.seed, "split"), {}, []
    for name, (rows, _) in owned.items():
        # No triple is public, so a run that needs some takes a tenth of each party's for each purpose.
        rows = rows[rng.permutation(len(rows))]
        tenth = math.ceil(len(rows) / 10)
        first = tenth if settings.pretraining else 0
        second = first + tenth if settings.distils else first
        parties[name] = rows[second:][: settings.rows]
        reserved.append((rows[:first], rows[first:second]))
    _, evaluation = hold_out(evaluation, min(settings.instances or len(evaluation), len(evaluation)))
    return DataSplit(parties, evaluation, *map(Dataset.concatenate, zip(*reserved, strict=True)))


def _add_system(graph: ASGraph, neighbours: int, customers: int, rng: np.random.Generator) -> int:
    """Add an AS with just so many neighbours, two of them providers, and give its number."""
    number = int(rng.choice(np.setdiff1d(np.arange(1, 2**_BITS), list(graph))))
    others = rng.choice(list(graph)[:SYNTHETIC_ASES], neighbours, replace=False).tolist()
    for place, other in enumerate(others):
        if place < customers:
            graph.add_customer(number, other)
        elif place < customers + 2:
            graph.add_customer(other, number)
        else:
            graph.add_peering(number, other)
    return number


def _closest_systems(graph: ASGraph, wanted: tuple[tuple[int, int], ...], path: Path) -> list[int]:
    """Pick for each client the real AS whose counts of customers and other neighbours are nearest."""
    candidates = {}
    for number, system in sorted(graph.items()):
        customers, others = len(system.customers), len(system.neighbours) - len(system.customers)
        if customers and others > 1 and customers + others <= _MAX_NEIGHBOURS:
            candidates[number] = np.log1p([customers, others])
    if len(candidates) < len(wanted):
        raise FedvisError(
            f"{path} has {len(candidates)} ASes with a customer and two other neighbours; "
            f"route-leaks needs {len(wanted)}."
        )
    chosen = []
    for neighbours, customers in wanted:
        ideal = np.log1p([customers, neighbours - customers])
        distances = np.abs(np.array(list(candidates.values())) - ideal).sum(axis=1)
        chosen.append(list(candidates)[distances.argmin()])
        del candidates[chosen[-1]]
    return chosen
