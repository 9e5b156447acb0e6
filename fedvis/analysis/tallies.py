"""Scores counted at fixed thresholds, which is all that a site has to share."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Counts

# Every hundredth, and finer toward the ends, where a low false-positive rate is decided.
_TAIL = [digit * 10.0**power for power in (-5, -4, -3) for digit in (1, 2, 5)]
_ENDS = [round(t, 5) for tail in _TAIL for t in (tail, 1 - tail)]
THRESHOLDS = tuple(sorted([step / 100 for step in range(101)] + _ENDS))


def reaching(scores: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(2, thresholds): the negatives and the positives at or above each. NaN counts nowhere."""
    bounds = np.array([*THRESHOLDS, np.inf], np.float32)
    below = np.array([np.searchsorted(np.sort(scores[side]), bounds) for side in (~positives, positives)])
    return below[:, -1:] - below[:, :-1]


def histograms(scores: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(2, thresholds): the negatives and the positives from each threshold up to the next."""
    return -np.diff(reaching(scores, positives), append=0)


def paired(first: NDArray[np.float32], second: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(thresholds, 4): both right, only the first, only the second, neither; where both have a score."""
    shared = ~np.isnan(first + second)
    first, second, positives = first[shared], second[shared], positives[shared]
    a, b, both = (reaching(scores, positives) for scores in (first, second, np.minimum(first, second)))
    says = np.stack([both, a - both, b - both, a[:, :1] - a - b + both], axis=-1)
    return says[1] + says[0, :, ::-1]  # On a negative, saying no is right.
