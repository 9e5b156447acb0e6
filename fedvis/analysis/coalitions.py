"""What each player adds to a game whose value is an array."""

from collections.abc import Callable
from itertools import accumulate
from math import comb

import numpy as np
from numpy.typing import NDArray

from fedvis.progress import steps

Game = Callable[[int], NDArray[np.float64]]  # from a set of players, as bits

MOST_EXACT = 10
ORDERS = 100


def leave_one_out(value: Game, players: int) -> NDArray[np.float64]:
    everyone = (1 << players) - 1
    return value(everyone) - np.array(
        [value(everyone ^ 1 << i) for i in steps(range(players), "Leaving each out")]
    )


def shapley(value: Game, players: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Values and standard errors: exact for few players, else from random orders and their reverses."""
    if players <= MOST_EXACT:
        sets = np.arange(1 << players)
        values = np.array([value(each) for each in steps(sets.tolist(), "Scoring every coalition")])
        chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
        withouts = [sets[sets >> i & 1 == 0] for i in range(players)]
        shares = np.array([
            np.tensordot(chances[np.bitwise_count(rest)], values[rest | 1 << i] - values[rest], 1)
            for i, rest in enumerate(withouts)
        ])  # fmt: skip
        return shares, np.zeros_like(shares)
    rng = np.random.default_rng(0)
    orders = [rng.permutation(players).tolist() for _ in range(ORDERS)]
    walks = [walk for order in orders for walk in (order, order[::-1])]
    chains = [list(accumulate((1 << i for i in walk), initial=0)) for walk in walks]
    needed = sorted({each for chain in chains for each in chain})
    known = {each: value(each) for each in steps(needed, "Scoring a sample of coalitions")}
    gains = np.array([
        np.diff([known[each] for each in chain], axis=0)[np.argsort(walk)]
        for walk, chain in zip(walks, chains, strict=True)
    ])  # fmt: skip
    pairs = (gains[::2] + gains[1::2]) / 2
    return pairs.mean(axis=0), pairs.std(axis=0, ddof=1) / ORDERS**0.5
