"""Whether a slice has more errors than a random draw of its size would: Fisher's exact test, in strata."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.statistics import ratio


def surplus(wrong: NDArray, size: NDArray, all_wrong: NDArray, all_size: NDArray) -> NDArray[np.float64]:
    """One-sided p for (slices, 2) counts, drawn without replacement from each of two strata's totals.

    A slice with no more errors than expected gets 1.
    """
    errors, p = wrong.sum(axis=1), np.ones(len(wrong))
    for index in np.flatnonzero(errors > np.nansum(size * ratio(all_wrong, all_size), axis=1)):
        (first, chances), (second, others) = map(_hypergeometric, all_size, all_wrong, size[index])
        at_least = np.append(others[::-1].cumsum()[::-1], 0)
        p[index] = chances @ at_least[np.clip(errors[index] - first - second[0], 0, len(others))]
    return p


def _hypergeometric(total: int, marked: int, drawn: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """How many of the drawn can be marked, and the chance of each; the vanishing tails are left out."""
    mean = drawn * marked / max(total, 1)
    reach = 12 * np.sqrt(mean) + 40
    fewest, most = max(drawn + marked - total, int(mean - reach), 0), min(drawn, marked, int(mean + reach))
    counts = np.arange(fewest, most + 1)
    k = counts[:-1].astype(float)
    to_next = (marked - k) * (drawn - k) / ((k + 1) * (total - marked - drawn + k + 1))
    logs = np.append(0, np.log(to_next).cumsum())
    chances = np.exp(logs - logs.max())
    return counts, chances / chances.sum()
