"""Reductions over the labels of each instance. A label of -1 is unknown, and is left out."""

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Floats, Reals
from fedvis.kernels.jit import In1, In2, Out1, Out2, kernel
from fedvis.kernels.threads import parallel_map

LabelMatrix = NDArray[np.int8]  # (instances, labels)


_BLOCK = 512  # instances, whose cells stay in the first caches
_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))


@kernel
def _worst_labels(
    scores: In1[np.float32],
    truth: In1[np.int8],
    threshold: np.float32,
    cells: Out1[np.float32],
    ordered: In1[np.uint32],
    least: Out1[np.uint32],
) -> None:
    """Work on flat cells, so that the loops vectorise however few the labels are.

    `ordered` is a view of the bits of `cells`, which sort as the floats do, with NaN last.
    """
    labels, half = len(cells) // _BLOCK, np.float32(0.5)
    for start in range(0, len(least), _BLOCK):
        own, block = least[start : start + _BLOCK], slice(start * labels, (start + _BLOCK) * labels)
        given, sides = scores[block], truth[block]
        for i in range(len(given)):
            likelihood = given[i] if sides[i] > 0 else np.float32(1) - given[i]
            right = (given[i] >= threshold) == (sides[i] > 0)
            likelihood = max(likelihood, half) if right else min(likelihood, _BELOW_HALF)
            cells[i] = likelihood if (sides[i] >= 0) & (given[i] == given[i]) else np.float32(np.nan)
        for i in range(len(own)):
            lowest = ordered[np.uint64(i * labels)]
            for label in range(1, labels):
                lowest = min(lowest, ordered[np.uint64(i * labels + label)])
            own[i] = lowest


def least_likelihoods(scores: Floats, truth: LabelMatrix, threshold: float = 0.5) -> Floats:
    """From (parties, instances, labels) scores: the least probability of any label's true side, or NaN.

    It is at least a half exactly where every label is decided rightly. Another threshold keeps only that.
    """
    out, sides = np.empty(scores.shape[:2], np.float32), truth.ravel()

    def reduce(row: int) -> None:
        cells, least = np.empty(_BLOCK * scores.shape[2], np.float32), out[row].view(np.uint32)
        _worst_labels(scores[row].ravel(), sides, np.float32(threshold), cells, cells.view(np.uint32), least)

    parallel_map(reduce, range(len(out)))
    return out


def score_histogram(scores: Floats, truth: LabelMatrix, weights: Reals, edges: Floats) -> Reals:
    """(2, edges): the weight of the negatives and of the positives between even edges from 0 to 1."""
    sums = np.zeros((2, len(edges)))
    _score_histogram(scores, truth, weights, edges, sums)
    return sums


@kernel
def _score_histogram(
    scores: In2[np.float32],
    truth: In2[np.int8],
    weights: In1[np.float64],
    edges: In1[np.float32],
    sums: Out2[np.float64],
) -> None:
    last = len(edges) - 1
    for i in range(len(weights)):
        for label in range(truth.shape[1]):
            score = scores[i, label]
            if truth[i, label] >= 0 and score == score:
                nearest = int(score * last + 0.5)
                sums[truth[i, label], nearest - (score < edges[nearest])] += weights[i]
