"""Two estimates of Shapley values (Lundberg and Lee 2017; Štrumbelj and Kononenko 2010).

Both take the mean answer on each background row and on the instance, and give (players, outputs).
"""

from itertools import combinations
from math import comb

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution.parts import Game, random_masks
from fedvis.analysis.threads import on_one_thread


def kernel_shap(game: Game, empty: NDArray, full: NDArray, samples: int, rng: np.random.Generator) -> NDArray:
    """Fit the values by weighted least squares. They are exact once `samples` covers every mask."""
    masks, weights = _kernel_masks(len(game.players), samples, rng)
    base = empty.mean(axis=0)
    share = (full - base) / len(game.players)
    # Start from equal shares and fit only changes that sum to 0. With too few samples to fix
    # every value, the smallest such change favours no player.
    sizes = masks.sum(axis=1, keepdims=True)
    design = masks - sizes / len(game.players)
    target = game.against_all(masks) - base - sizes * share
    weighted = design.T * weights
    with on_one_thread():
        return share + np.linalg.lstsq(weighted @ design, weighted @ target, rcond=1e-11)[0]


def _kernel_masks(players: int, samples: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Masks, each with its complement, and their weights: whole sizes while they fit, then draws."""
    sizes = np.arange(1, players // 2 + 1)
    mass = np.where(2 * sizes == players, 1, 2) / (sizes * (players - sizes))
    pairs = max(1, samples // 2)
    masks, weights = [], []
    while len(sizes):
        size = int(sizes[0])
        count = comb(players, size) // (2 if 2 * size == players else 1)
        if count > pairs * mass[0] / mass.sum() + 1e-9:
            break
        # In the middle size, the first half of the combinations are the complements of the second.
        members = np.array(list(combinations(range(players), size))[:count])
        listed = np.zeros((count, players), bool)
        np.put_along_axis(listed, members, True, axis=1)
        masks.append(listed)
        weights.append(np.full(count, mass[0] / count))
        pairs, sizes, mass = pairs - count, sizes[1:], mass[1:]
    if len(sizes) and pairs:
        masks.append(random_masks(rng, rng.choice(sizes, pairs, p=mass / mass.sum()), players))
        weights.append(np.full(pairs, mass.sum() / pairs))
    half = np.concatenate(masks)
    return np.concatenate([half, ~half]), np.tile(np.concatenate(weights), 2)


def sampling_shap(
    game: Game, empty: NDArray, full: NDArray, samples: int, rng: np.random.Generator
) -> NDArray:
    """Average each player's effect over random orders, in about 2 * `samples` rows of the model.

    Walks take the background rows in turn, and every second round reverses the orders of the one before.
    """
    players, rows = len(game.players), len(empty)
    walks = max(2, round(2 * samples / (players - 1)))
    rounds, turns = np.divmod(np.arange(walks), rows)
    sources = rng.permutation(rows)[turns]
    ranks = rng.random((walks, players)).argsort(axis=1)
    backward = np.flatnonzero(rounds % 2)
    ranks[backward] = players - 1 - ranks[backward - rows]

    ends = np.broadcast_to(full, (walks, 1, len(full)))
    path = np.concatenate([empty[sources, None], game.along(ranks, sources), ends], axis=1)
    effects = np.take_along_axis(np.diff(path, axis=1), ranks[:, :, None], axis=1)
    values = np.average(effects, axis=0, weights=1 / np.bincount(sources)[sources])

    # Background rows that no walk reached leave a gap in the sum. It goes to the least certain players.
    doubt = effects.var(axis=0) + 1e-30
    return values + (full - empty.mean(axis=0) - values.sum(axis=0)) * doubt / doubt.sum(axis=0)
