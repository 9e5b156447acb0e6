"""A small network that weighs the audit's measures. It runs on numpy arrays, and is fitted on torch's.

It reads each class of a move, then the move among its party's other moves and its peers', then the party.
No layer depends on the order or the number of classes, epochs or parties.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = Any  # numpy's or torch's
Pool = Callable[[Array, Array, int], tuple[Array, Array]]  # (rows, their groups, groups) to (means, maxima)

LEVELS = np.linspace(-3.2, 3.2, 33)  # A measure is given as its normal score among the fitted federations.


class Sheet(NamedTuple):
    """A *move* is one party's training in one epoch. Groups are numbered from 0, without gaps."""

    moves: Array  # (moves, measures)
    classes: Array  # (rows, measures): a row for each class of each move that has scores
    move_of: Array  # (rows,)
    party_of: Array  # (moves,)
    epoch_of: Array  # (moves,)


def normal_scores(values: NDArray, quantiles: NDArray) -> NDArray[np.float32]:
    """`quantiles` is (measures, levels). A value beyond them counts as the last, and NaN stays NaN."""
    columns = [np.interp(column, each, LEVELS) for column, each in zip(values.T, quantiles, strict=True)]
    return np.array(columns, np.float32).T


def filled(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Each measure with zero for NaN, and then whether it was known."""
    known = ~np.isnan(values)
    return np.hstack([np.where(known, values, 0), known], dtype=np.float32)


def pooled(rows: NDArray, groups: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Of rows that are not negative. An empty group gives zeros."""
    sums, maxima = np.zeros((2, count, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    np.maximum.at(maxima, groups, rows)
    return sums / np.bincount(groups, minlength=count).clip(1)[:, None], maxima


def weigh(weights: Mapping[str, Array], sheet: Sheet, pool: Pool = pooled) -> tuple[Array, Array]:
    """Logits over the kinds of conduct, for each party and for each move."""

    def linear(name: str, *inputs: Array) -> Array:
        return sum((each @ weights[f"{name}.{n}"] for n, each in enumerate(inputs)), weights[name])

    def layer(name: str, *inputs: Array) -> Array:
        return linear(name, *inputs).clip(0)

    moves, parties, epochs = len(sheet.moves), int(sheet.party_of.max()) + 1, int(sheet.epoch_of.max()) + 1
    setting = layer("setting", sheet.moves)
    classes = (linear("class", sheet.classes) + linear("class setting", setting)[sheet.move_of]).clip(0)
    move = layer("move", setting, *pool(layer("class again", classes), sheet.move_of, moves))
    habit, company = pool(move, sheet.party_of, parties)[0], pool(move, sheet.epoch_of, epochs)[0]
    move = layer("move among others", move, habit[sheet.party_of], company[sheet.epoch_of])
    party = layer("party", *pool(move, sheet.party_of, parties))
    return linear("party's conduct", party), linear("move's conduct", move)
