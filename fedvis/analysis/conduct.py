"""What a party's training did to the scores of the model that it started from.

Holding more of a class raises that class's score everywhere. Working in log-odds turns this into a constant
shift, which the measures of separation and ranking ignore: they answer to wrong labels, not to rare ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_FLOOR = 1e-7  # float32 holds no probability closer to 1
_HARD_FLOOR = 0.02
_FEWEST = 5  # instances of a class, below which it is not judged


def log_odds(scores: NDArray[np.float32], hard: bool = False) -> Floats:
    """(instances, classes): logarithms of the probabilities, less their mean."""
    wide = scores.astype(float)
    logs = np.log(
        np.maximum(
            np.column_stack([1 - wide, wide]) if wide.ndim == 1 else wide, _HARD_FLOOR if hard else _FLOOR
        )
    )
    return logs - logs.mean(axis=1, keepdims=True)


def cosine(a: NDArray | None, b: NDArray | None) -> float:
    """Over the values that both have."""
    if a is None or b is None:
        return np.nan
    both = np.isfinite(a) & np.isfinite(b)
    x, y = a[both].astype(float), b[both].astype(float)
    return float(x @ y / lengths) if (lengths := np.sqrt((x @ x) * (y @ y))) else np.nan


def auc(positives: Floats, negatives: Floats) -> float:
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / 2 / len(ordered))


@dataclass(frozen=True, eq=False)
class Move:
    """From a start's scores to a party's. Arrays are by true class, and NaN for one that is too rare."""

    size: float  # the root mean square of the change in log-odds
    teaching: float  # how much further apart the classes' log-odds lie, for each unit of `size`
    kept: float  # their distance as a share of the start's
    skew: float  # how far a few instances move toward one class, apart from the rest of their own
    before: Floats  # the mean probability of the true class
    after: Floats
    rival: NDArray[np.int64]  # the class that gains most on this one's instances
    taken: Floats  # that gain in probability
    elsewhere: Floats  # the rival's mean gain on the other classes' instances
    ranked_before: Floats  # the AUC between the class and its rival
    ranked_after: Floats


def move(start: Floats, own: Floats, labels: NDArray) -> Move | None:
    """None if the two share too few instances to compare two classes."""
    shared = ~np.isnan(start[:, 0] + own[:, 0])
    classes = np.flatnonzero(np.bincount(labels[shared], minlength=1) >= _FEWEST)
    if len(classes) < 2:
        return None
    groups = [np.flatnonzero(shared & (labels == each)) for each in classes]

    def means(values: Floats) -> Floats:
        """(true class, scored class)"""
        return np.array([values[group].mean(axis=0)[classes] for group in groups])

    def by_class(values: NDArray | list[float]) -> NDArray:
        spread = np.full(own.shape[1], np.nan)
        spread[classes] = values
        return spread

    change, count = own - start, len(classes)
    size = float(np.sqrt(np.square(change[shared]).mean()))
    apart, apart_before = (_separation(means(each)) for each in (own, start))
    before, after = (means(np.exp(each) / np.exp(each).sum(axis=1, keepdims=True)) for each in (start, own))
    gains = np.where(np.eye(count, dtype=bool), np.nan, after - before)
    rivals = np.nanargmax(gains, axis=1)
    taken = gains[np.arange(count), rivals]
    ranked = [
        [
            auc(*(each[groups[g], classes[c]] - each[groups[g], classes[r]] for g in (c, r)))
            for c, r in enumerate(rivals)
        ]
        for each in (start, own)
    ]
    stray = np.concatenate([change[group] - change[group].mean(axis=0) for group in groups])
    return Move(
        size,
        (apart - apart_before) / size if size else np.nan,
        apart / max(apart_before, 0.1),
        float(((stray * stray * stray).mean(axis=0) / (stray.std(axis=0) ** 3 + 1e-30)).max()),
        by_class(before.diagonal()),
        by_class(after.diagonal()),
        np.nan_to_num(by_class(classes[rivals])).astype(np.int64),
        by_class(taken),
        by_class((np.nansum(gains, axis=0)[rivals] - taken) / max(count - 2, 1)),
        *map(by_class, ranked),
    )


def _separation(means: Floats) -> float:
    """How much higher a class's log-odds are on its own instances than on the others', on average."""
    return float((means.trace() - means.sum() / len(means)) / (len(means) - 1))
