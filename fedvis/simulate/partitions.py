"""Ways to deal rows to parties. Each gives every party its positions, and uses no row twice."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.chance import Deck

Positions = NDArray[np.int64]
FEWEST_ROWS = 10
_FAVOURED = 0.9  # the share of a party's rows that are of its favourite classes
_REDRAWS = 100


def partition(
    kind: str, labels: NDArray, parties: int, rows: int, alpha: float, rng: np.random.Generator
) -> list[Positions]:
    """Deal `parties * rows` of the rows that have these labels."""
    if favourites := _favourites(kind, labels, parties):
        return _favouring(favourites, labels, rows, rng)
    used = Deck(len(labels)).draw(parties * rows, rng, what="training rows")
    if kind == "dirichlet":
        return [used[share] for share in _dirichlet(labels[used], parties, alpha, rng)]
    if kind == "shards":
        shards = np.array_split(used[np.argsort(labels[used], kind="stable")], 2 * parties)
        pairs = rng.permutation(2 * parties).reshape(-1, 2)
        return [np.concatenate([shards[first], shards[second]]) for first, second in pairs]
    return np.split(used, parties)


def most_rows(kind: str, labels: NDArray, parties: int, wanted: int) -> int:
    """As many of the rows wanted for each party as `partition` can deal."""
    rows = min(wanted, len(labels) // parties)
    for classes, favouring in Counter(_favourites(kind, labels, parties)).items():
        share = np.isin(labels, classes).sum() // favouring
        if round(_FAVOURED * rows) > share:
            rows = int(share / _FAVOURED)
    return rows


def _favourites(kind: str, labels: NDArray, parties: int) -> list[tuple[int, ...]]:
    """Each party's favourite classes, for the kinds that have such."""
    classes = np.unique(labels)
    count = {"one-class": len(classes), "two-mixes": 2}.get(kind)
    if not count:
        return []
    groups = np.array_split(classes, count)
    return [tuple(groups[party % count]) for party in range(parties)]


def _favouring(
    favourites: list[tuple[int, ...]], labels: NDArray, rows: int, rng: np.random.Generator
) -> list[Positions]:
    """Most rows from the party's favourite classes, and the others at random."""
    deck, own = Deck(len(labels)), round(_FAVOURED * rows)
    mostly = [
        deck.draw(own, rng, np.isin(labels, classes), f"rows of class {', '.join(map(str, classes))}")
        for classes in favourites
    ]
    return [np.concatenate([held, deck.draw(rows - own, rng)]) for held in mostly]


def _dirichlet(labels: NDArray, parties: int, alpha: float, rng: np.random.Generator) -> list[Positions]:
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(_REDRAWS):
        ends = rng.dirichlet(np.full(parties, alpha), len(by_class)).cumsum(axis=1)[:, :-1]
        pieces = [
            np.split(held, np.round(cuts * len(held)).astype(int))
            for held, cuts in zip(by_class, ends, strict=True)
        ]
        shares = [np.concatenate(piece) for piece in zip(*pieces, strict=True)]
        if min(map(len, shares)) >= FEWEST_ROWS:
            return shares
    raise FedvisError(
        f"In {_REDRAWS} draws at --alpha {alpha}, some party always got fewer than {FEWEST_ROWS} rows.\n"
        "Raise --alpha or --rows, or lower --parties."
    )
