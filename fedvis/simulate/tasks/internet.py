"""Autonomous systems (ASes) and their business relationships: read from CAIDA's file, or invented."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.tasks.tables import table

INVENTED = 2_000  # ASes
_TOP_TIER = 10
_RELATIONSHIP = re.compile(r"\d{1,10}\|\d{1,10}\|(-1|0)")  # An AS number has 32 bits.
_DEPLOYED = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


@dataclass
class System:
    customers: set[int] = field(default_factory=set)
    peers: set[int] = field(default_factory=set)
    providers: set[int] = field(default_factory=set)

    @property
    def neighbours(self) -> list[int]:
        return sorted(self.customers | self.peers | self.providers)

    def leaks(self, before: int, after: int) -> bool:
        """The valley-free rule: a route may pass through only if it comes from or goes to a customer."""
        return before not in self.customers and after not in self.customers


class Internet(defaultdict[int, System]):
    def __init__(self) -> None:
        super().__init__(System)

    def sell(self, provider: int, customer: int) -> None:
        self[provider].customers.add(customer)
        self[customer].providers.add(provider)

    def peer(self, one: int, other: int) -> None:
        self[one].peers.add(other)
        self[other].peers.add(one)

    def triples(self, number: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Every path (a, number, c) through one AS, and whether each is a leak."""
        pairs = list(permutations(self[number].neighbours, 2))
        paths = np.array([(a, number, c) for a, c in pairs], np.int64)
        return paths, np.array([self[number].leaks(a, c) for a, c in pairs], np.int64)

    def deployment(self) -> dict[str, list[float]]:
        """The share of all leak triples covered as ASes join in order of peers, customers or providers."""
        others = np.array([len((s.peers | s.providers) - s.customers) for s in self.values()])
        leaks, joined = others * (others - 1), np.ceil(np.multiply(_DEPLOYED, len(self))).astype(int)
        curves: dict[str, list[float]] = {"joined": list(_DEPLOYED)}
        for kind in ("peers", "customers", "providers"):
            order = np.argsort([-len(getattr(system, kind)) for system in self.values()], kind="stable")
            curves[kind] = (np.cumsum(leaks[order])[joined - 1] / max(1, leaks.sum())).tolist()
        return curves


def read_caida(path: Path) -> Internet:
    """Lines of `provider|customer|-1` and `peer|peer|0`. Comments start with #."""
    internet = Internet()
    for line, cells in table(path):
        if cells[0].startswith("#"):
            continue
        if len(cells) < 3 or not _RELATIONSHIP.fullmatch("|".join(cells[:3])):
            raise FedvisError(f"{path}, line {line}: expected CAIDA's provider|customer|-1 or peer|peer|0.")
        link = internet.sell if cells[2] == "-1" else internet.peer
        link(int(cells[0]), int(cells[1]))
    return internet


def invented(rng: np.random.Generator) -> Internet:
    """A top tier that all peer; newcomers who prefer large providers; and a few who peer a great deal."""
    internet, numbers = Internet(), (1 + rng.choice(2**16 - 1, INVENTED, replace=False)).tolist()
    for one, other in permutations(numbers[:_TOP_TIER], 2):
        internet.peer(one, other)
    sellers = numbers[:_TOP_TIER]  # once for each customer, so that a draw prefers the large
    for number in numbers[_TOP_TIER:]:
        providers = {sellers[place] for place in rng.integers(len(sellers), size=rng.geometric(0.55))}
        for provider in providers:
            internet.sell(provider, number)
        sellers += [*sorted(providers), number]
    appetite = rng.pareto(1.2, INVENTED)
    for one, other in rng.choice(numbers, (3 * INVENTED, 2), p=appetite / appetite.sum()).tolist():
        if one != other and other not in internet[one].customers | internet[one].providers:
            internet.peer(one, other)
    return internet
