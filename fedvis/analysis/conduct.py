"""What a party's training did to the scores of the model that it started from.

Holding more of a class raises that class's score everywhere. Working in log-odds turns this into a constant
shift, which the measures of separation and ranking ignore: they answer to wrong labels, not to rare ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Odds = NDArray[np.float32]  # (classes, instances); NaN where there is no score

_FLOOR = 1e-7  # float32 holds no probability closer to 1
_HARD_FLOOR = 0.02
_FEWEST = 5  # instances of a class, below which it is not judged


def log_odds(scores: NDArray[np.float32], hard: bool = False) -> Odds:
    """Logarithms of the probabilities, less their mean."""
    by_class = np.array([1 - scores, scores]) if scores.ndim == 1 else np.ascontiguousarray(scores.T)
    logs = np.log(np.maximum(by_class, _HARD_FLOOR if hard else _FLOOR))
    return logs - logs.mean(axis=0)


def cosine(a: NDArray | None, b: NDArray | None) -> float:
    """Over the values that both have."""
    if a is None or b is None:
        return np.nan
    with np.errstate(all="ignore"):
        both = np.isfinite(a + b)
        x, y = (a.ravel(), b.ravel()) if both.all() else (a[both], b[both])
        return float((x * y).sum() / np.sqrt((x * x).sum()) / np.sqrt((y * y).sum()))


def auc(positives: NDArray, negatives: NDArray) -> float:
    positives, ordered = np.sort(positives), np.sort(negatives)
    below = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / 2 / len(ordered))


@dataclass(frozen=True, eq=False)
class Move:
    """From a start's scores to a party's. Arrays are by true class, and NaN for one that is too rare."""

    size: float  # the root mean square of the change in log-odds
    teaching: float  # how much further apart the classes' log-odds lie, for each unit of `size`
    kept: float  # their distance as a share of the start's
    skew: float  # how far a few instances move toward a wrong class, apart from the rest of their own
    lesson: float  # how far the best-taught class rises on its own instances over the rest, in deviations
    tilt: float  # the share of `size` that is the same on all instances, as holding more of a class is
    before: Floats  # the mean probability of the true class
    after: Floats
    rival: NDArray[np.int64]  # the class that gains most on this one's instances
    taken: Floats  # that gain in probability
    adopted: Floats  # how much more the rival rises on this class's instances than on its own, in deviations
    ranked_before: Floats  # the AUC between the class and its rival
    ranked_after: Floats


def move(start: Odds, own: Odds, labels: NDArray) -> Move | None:
    """`labels` must be in rising order. None if the two share too few instances to compare two classes."""
    shared = ~np.isnan(start[0] + own[0])
    sizes = np.bincount(labels[shared], minlength=len(own))
    if len(classes := np.flatnonzero(sizes >= _FEWEST)) < 2:
        return None
    if not (shared := shared & (sizes >= _FEWEST)[labels]).all():
        start, own, labels = start.compress(shared, 1), own.compress(shared, 1), labels[shared]
    sizes = sizes[classes]
    edges = np.append(0, sizes.cumsum())

    def means(values: Odds) -> Floats:
        """(scored class, true class)"""
        return np.add.reduceat(values, edges[:-1], axis=1) / sizes

    def scores(odds: Odds) -> Floats:
        raised = np.exp(odds)
        return means(raised / raised.sum(axis=0))[classes].T

    def ranking(odds: Odds, first: int, second: int) -> float:
        a, b = odds[classes[first]], odds[classes[second]]
        groups = (slice(edges[each], edges[each + 1]) for each in (first, second))
        return auc(*(a[group] - b[group] for group in groups))

    def by_class(values: NDArray | list[float]) -> NDArray:
        spread = np.full(len(own), np.nan)
        spread[classes] = values
        return spread

    change, before, after = own - start, scores(start), scores(own)
    size = float(np.sqrt(np.square(change).mean()))
    apart, apart_before = (_separation(means(each)[classes]) for each in (own, start))
    gains = np.where(np.eye(len(classes), dtype=bool), -np.inf, after - before)
    rivals = gains.argmax(axis=1)
    moved = means(change)
    rises = (moved - moved.mean(axis=1, keepdims=True))[classes] / (change.std(axis=1)[classes, None] + 1e-12)
    stray = change - np.repeat(moved.astype(np.float32), sizes, axis=1)
    stray[labels, np.arange(len(labels))] = 0  # Toward the truth is no harm.
    squares = stray * stray
    return Move(
        size,
        (apart - apart_before) / size if size else np.nan,
        apart / max(apart_before, 0.1),
        float(((squares * stray).mean(axis=1) / (squares.mean(axis=1) ** 1.5 + 1e-12)).max()),
        float(rises.diagonal().max() * len(classes) / (len(classes) - 1)),
        float(np.sqrt(np.square(change.mean(axis=1)).mean())) / size if size else np.nan,
        by_class(before.diagonal()),
        by_class(after.diagonal()),
        np.nan_to_num(by_class(classes[rivals])).astype(np.int64),
        by_class(gains.max(axis=1)),
        by_class(rises[rivals, np.arange(len(classes))] - rises[rivals, rivals]),
        *(by_class([ranking(odds, *pair) for pair in enumerate(rivals.tolist())]) for odds in (start, own)),
    )


def _separation(means: Floats) -> float:
    """How much higher a class's log-odds are on its own instances than on the others', on average."""
    return float((means.trace() - means.sum() / len(means)) / (len(means) - 1))
