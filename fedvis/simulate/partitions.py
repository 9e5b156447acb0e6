"""Ways to deal rows to parties. Each gives every party its positions, and uses no row twice."""

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.chance import Deck

Positions = NDArray[np.int64]
FEWEST_ROWS = 10
_REDRAWS = 100


def partition(
    kind: str, labels: NDArray, parties: int, rows: int, alpha: float, rng: np.random.Generator
) -> list[Positions]:
    """Deal `parties * rows` of the rows that have these labels."""
    classes = np.unique(labels)
    if kind == "one-class":
        return _favouring([classes[[party % len(classes)]] for party in range(parties)], labels, rows, rng)
    if kind == "two-mixes":
        halves = np.array_split(classes, 2)
        return _favouring([halves[party % 2] for party in range(parties)], labels, rows, rng)
    used = Deck(len(labels)).draw(parties * rows, rng, what="training rows")
    if kind == "dirichlet":
        return [used[share] for share in _dirichlet(labels[used], parties, alpha, rng)]
    if kind == "shards":
        shards = np.array_split(used[np.argsort(labels[used], kind="stable")], 2 * parties)
        return [
            np.concatenate([shards[a], shards[b]]) for a, b in rng.permutation(2 * parties).reshape(-1, 2)
        ]
    return np.split(used, parties)


def _favouring(
    favourites: list[NDArray], labels: NDArray, rows: int, rng: np.random.Generator
) -> list[Positions]:
    """Nine rows in ten from the party's favourite classes, and the others at random."""
    deck, own = Deck(len(labels)), round(0.9 * rows)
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
