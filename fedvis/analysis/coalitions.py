"""What each player adds to a game whose value is an array."""

from collections.abc import Callable
from functools import cache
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
    without = [value(everyone ^ (1 << player)) for player in steps(range(players), "Leaving each out")]
    return value(everyone) - np.array(without)


def shapley(value: Game, players: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Values and standard errors: exact for few players, else from random orders and their reverses."""
    if players > MOST_EXACT:
        return _sampled(value, players)
    sets = np.arange(1 << players)
    values = np.array([value(each) for each in steps(sets.tolist(), "Scoring every coalition")])
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    shares = np.empty((players, *values.shape[1:]))
    for player in range(players):
        others = sets[sets & (1 << player) == 0]
        gains = values[others | (1 << player)] - values[others]
        shares[player] = np.tensordot(chances[np.bitwise_count(others)], gains, 1)
    return shares, np.zeros_like(shares)


def _sampled(value: Game, players: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rng, known = np.random.default_rng(0), cache(value)

    def gains(order: list[int]) -> NDArray[np.float64]:
        """What each player adds on joining in this order."""
        joined = list(accumulate((1 << player for player in order), initial=0))
        values = [known(each) for each in steps(joined, "Scoring the coalitions")]
        return np.diff(values, axis=0)[np.argsort(order)]

    orders = [rng.permutation(players).tolist() for _ in range(ORDERS)]
    pairs = np.array([(gains(order) + gains(order[::-1])) / 2 for order in steps(orders, "Sampling orders")])
    return pairs.mean(axis=0), pairs.std(axis=0, ddof=1) / ORDERS**0.5
