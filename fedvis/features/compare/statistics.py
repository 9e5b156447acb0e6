"""Means and tests over seeds. Runs of one method and seed count as one observation."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.features.compare.grouping import Trial
from fedvis.kernels.statistics import holm, paired_mean

PAIRED, WELCH = "paired t-test", "Welch's t-test"
ALPHA = 0.05
BySeed = Mapping[str | Trial, float]  # A run of an unknown seed is its own key, and so pairs with none.


def by_seed(values: Iterable[tuple[Trial, float]]) -> BySeed:
    """Average the runs of each seed, and leave out those with no finite value."""
    runs: dict[str | Trial, list[float]] = {}
    for trial, value in values:
        if math.isfinite(value):
            runs.setdefault(trial.seed or trial, []).append(value)
    return {seed: math.fsum(own) / len(own) for seed, own in runs.items()}


@dataclass(frozen=True)
class SeedSummary:
    """The mean and the sample standard deviation over `n` seeds. Each is NaN where there are too few."""

    mean: float = math.nan
    sd: float = math.nan
    n: int = 0

    @classmethod
    def of(cls, seeds: BySeed) -> "SeedSummary":
        values = np.array(list(seeds.values()))
        if not len(values):
            return cls()
        return cls(
            float(values.mean()), float(values.std(ddof=1)) if values[1:].size else math.nan, len(values)
        )

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval of the mean. It is NaN unless the seeds' values vary."""
        reach = math.nan
        if _varies(self.sd, abs(self.mean)):
            reach = _critical(self.n - 1) * self.sd / math.sqrt(self.n)
        return self.mean - reach, self.mean + reach


@dataclass(frozen=True)
class PairwiseTest:
    """The mean of method `a` less that of `b`, with its 95% interval. What cannot be tested is NaN."""

    a: str
    b: str
    difference: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan  # two-sided, with Holm's correction for all pairs that were tested
    uncorrected_p: float = math.nan
    test: str = ""  # or why there is none
    seeds: tuple[int, int] = (0, 0)  # how many of each method it rests on

    @property
    def significant(self) -> bool:
        return self.p < ALPHA

    def reversed(self) -> "PairwiseTest":
        """Give the same test, of `b` less `a`."""
        numbers = -self.difference, -self.high, -self.low, self.p, self.uncorrected_p
        return PairwiseTest(self.b, self.a, *numbers, self.test, self.seeds[::-1])


def pairwise_test(a: str, b: str, first: BySeed, second: BySeed) -> PairwiseTest:
    """Pair by seed if two or more are shared, and at least half of each method's. Else use Welch's test."""
    shared = [seed for seed in first if seed in second]
    paired = len(shared) >= max(2, len(first) / 2, len(second) / 2)
    x, y = (np.array([own[seed] for seed in (shared if paired else own)]) for own in (first, second))
    difference = float(x.mean() - y.mean()) if len(x) and len(y) else math.nan
    result = PairwiseTest(a, b, difference, seeds=(len(x), len(y)))
    if min(result.seeds) < 2:
        return replace(result, test="one seed" if min(result.seeds) else "no value")
    spread = np.ptp(x - y) if paired else max(np.ptp(x), np.ptp(y))
    if not _varies(spread, max(np.abs(x).max(), np.abs(y).max())):
        return replace(result, test="no variation")
    if paired:
        estimate, p = paired_mean(x - y)
        reach = float(estimate.high - estimate.value)
    else:
        reach, p = _welch(x, y)
    test = PAIRED if paired else WELCH
    return PairwiseTest(a, b, difference, difference - reach, difference + reach, p, p, test, result.seeds)


def corrected(tests: Sequence[PairwiseTest]) -> tuple[PairwiseTest, ...]:
    adjusted = holm([test.uncorrected_p for test in tests]).tolist()
    return tuple(replace(test, p=p) for test, p in zip(tests, adjusted, strict=True))


def _varies(spread: float, size: float) -> bool:
    """Say whether values of this size differ by more than rounding, without which there is no t-test.

    Equal values mean that the seed was not used. Equal differences are often ties in a count.
    """
    return spread > 1e-12 * size


def _welch(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Give half the width of the 95% interval of the difference of the means, and the two-sided p."""
    from scipy.special import stdtr

    first, second = x.var(ddof=1) / len(x), y.var(ddof=1) / len(y)
    error, share = math.sqrt(first + second), first / (first + second)
    freedom = 1 / (share**2 / (len(x) - 1) + (1 - share) ** 2 / (len(y) - 1))
    return _critical(freedom) * error, float(2 * stdtr(freedom, -abs(x.mean() - y.mean()) / error))


def _critical(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - ALPHA / 2))
