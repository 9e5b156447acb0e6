"""Differences that are tested together, and the size of an effect that a test could have missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedvis.evaluation.evaluation import Checkpoint, Evaluation, site_of
from fedvis.features.findings.finding import ALPHA, FEWEST, MIN_EFFECT, MIN_RATIO, gap_words, is_material
from fedvis.kernels.statistics import Difference, Estimate, Z, holm
from fedvis.run.metrics import Metric

_POWER = 0.8


@dataclass(frozen=True, eq=False)
class Superiority:
    """Whether a first model is better than a second."""

    metric: Metric
    difference: Difference
    p: float  # corrected for all that were tested with it; NaN if it could not be tested

    @cached_property
    def gain(self) -> Estimate:
        """By how much the first is better, whichever way the metric points."""
        return self.difference.gap if self.metric.sign > 0 else negated(self.difference.gap)

    @cached_property
    def sign(self) -> int:
        """1 if the first is clearly better, -1 if the second is, and 0 if that is not proven."""
        gain, second = float(self.gain.value), float(self.difference.second.value)
        return int(np.sign(gain)) if self.p < ALPHA and is_material(self.metric, gain, second) else 0

    @property
    def values(self) -> tuple[float, float]:
        return float(self.difference.first.value), float(self.difference.second.value)

    @property
    def value_words(self) -> tuple[str, str]:
        return self.metric.format(self.values[0], 1), self.metric.format(self.values[1], 1)


def paired_test(
    results: Evaluation, metric: Metric, first: Checkpoint, second: Checkpoint
) -> tuple[Metric, Difference]:
    """Compare two models. The gap's `n` is all that both scored, even if the metric rests on fewer."""
    difference = results.compare(metric, first, second)
    size = min(difference.first.n, difference.second.n)
    if size and results.has_instances:
        size = results.paired(first, second).sum()
    elif size and metric.is_micro(results.task) and site_of(results.selection):
        size = np.asarray(results.labelled)
    return metric, replace(difference, gap=replace(difference.gap, n=np.asarray(size)))


def verdicts(tests: Sequence[tuple[Metric, Difference]], searched: int = 0) -> list[Superiority]:
    """Correct by Holm's method or, if these were picked from `searched` others, by Bonferroni's."""
    p = np.array([difference.p for _, difference in tests], float)
    corrected = np.minimum(p * searched, 1) if searched else holm(p)
    return [Superiority(*test, own) for test, own in zip(tests, corrected.tolist(), strict=True)]


def negated(gap: Estimate) -> Estimate:
    return Estimate(-gap.value, -gap.high, -gap.low, gap.n)


def bar_words(metric: Metric) -> str:
    """Say what a clear difference takes."""
    bounded = math.isfinite(metric.bounds[1] - metric.bounds[0])
    least = gap_words(metric, MIN_EFFECT) if bounded else f"{MIN_RATIO:.0%}"
    return f"a difference of {least} or more, and p < {ALPHA:g}"


def not_ruled_out(metric: Metric, lead: float) -> str:
    """Word the largest lead that a set of 95% intervals leaves open."""
    if lead <= 0:
        return " The intervals rule out any lead."
    return f" A lead of up to {gap_words(metric, max(lead, 0.001 * metric.percent))} is not ruled out."


def missable_words(metric: Metric, gap: float) -> str:
    return gap_words(metric, gap) if math.isfinite(gap) else "any amount"


def detectable(metric: Metric, whole: Estimate, share: float, tests: int) -> float:
    """Give the shortfall that a slice with this share of the instances needs to be found four times in five.

    It scales the interval of the whole, so it allows for groups and noise as that does. A share is taken on
    the arcsine scale, where its variance does not depend on its value. It is infinite if such a slice would
    be too small to test.
    """
    from scipy.special import ndtri

    if 0 < share * whole.n < FEWEST:
        return math.inf
    reach = (ndtri(_POWER) - ndtri(ALPHA / max(tests, 1))) / math.sqrt(share * (1 - share))
    if not metric.percent:
        return float(reach * (whole.high - whole.low) / (2 * Z))
    value, low, high = np.arcsin(np.sqrt(np.clip(whole.arrays[:3], 0, 1)))
    worse = np.clip(value - metric.sign * reach * (high - low) / (2 * Z), 0, np.pi / 2)
    return float(abs(np.sin(worse) ** 2 - whole.value))
