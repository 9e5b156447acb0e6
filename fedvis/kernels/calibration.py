"""Calibration: from instances that are counted by bin of their score, and by logistic regression."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Mask, Reals
from fedvis.kernels.statistics import Estimate, Z, ratio, wilson

EDGES = (np.arange(11) / 10).astype(np.float32)  # of the bins, where the run holds instances
_NEWTON_STEPS = 50


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """How many events each bin of the score holds, and how many its scores predict.

    With two sides an event is a positive instance. With many classes it is a right prediction, and the score
    is that of the likeliest class. Every array has the shape (..., bins).
    """

    instances: NDArray[np.float64]
    observed: NDArray[np.float64]
    expected: NDArray[np.float64]  # the sum of the scores
    noise: NDArray[np.float64] | float = 0.0  # the variance that privacy noise adds to observed - expected
    design_effect: NDArray[np.float64] | float = 1.0  # by how much groups inflate the sampling variance

    def __getitem__(self, index: Any) -> "ScoreBins":
        return ScoreBins(*(array[index] for array in np.broadcast_arrays(*vars(self).values())))

    @property
    def scores(self) -> NDArray[np.float64]:
        """Each bin's mean score: the reliability curve's x."""
        return np.clip(ratio(self.expected, self.instances), 0, 1)

    @property
    def shares(self) -> Estimate:
        """Each bin's share of events: the reliability curve's y."""
        size = np.maximum(self.instances, 0).round().astype(np.int64)
        plain = wilson(np.clip(self.observed, 0, size), size)
        noise = ratio(Z**2 * self.noise, size.astype(float) ** 2)
        below, above = (
            np.sqrt(self.design_effect * (end - plain.value) ** 2 + noise) for end in (plain.low, plain.high)
        )
        return replace(plain, low=np.maximum(plain.value - below, 0), high=np.minimum(plain.value + above, 1))

    @property
    def variances(self) -> NDArray[np.float64]:
        """The variance of each bin's observed - expected.

        It is the larger of what the scores claim and what the labels show, so that it holds whether or not
        the model is calibrated.
        """
        chances = np.nan_to_num([self.scores, np.clip(ratio(self.observed, self.instances), 0, 1)])
        binomial = np.maximum(self.instances, 0) * (chances * (1 - chances)).max(axis=0)
        return self.design_effect * binomial + self.noise

    @property
    def size(self) -> NDArray[np.int64]:
        return np.maximum(self.instances.sum(axis=-1), 0).round().astype(np.int64)

    @property
    def oe_ratio(self) -> Estimate:
        """Observed over expected events, which is 1 if calibrated, with an interval of Wilson's form."""
        expected = self.expected.sum(axis=-1)
        observed = np.clip(self.observed.sum(axis=-1), 0, None)
        middle = observed + Z**2 * (0.5 - np.clip(ratio(observed, self.size), 0, 1))
        reach = Z * np.sqrt(self.variances.sum(axis=-1) + Z**2 / 4)
        low, high = np.clip(middle - reach, 0, observed), np.maximum(middle + reach, observed)
        return Estimate(ratio(observed, expected), ratio(low, expected), ratio(high, expected), self.size)

    @property
    def p(self) -> NDArray[np.float64]:
        """The two-sided p-value that the O/E ratio is 1, from a normal test with a continuity correction."""
        from scipy.special import ndtr

        excess = np.maximum(np.abs((self.observed - self.expected).sum(axis=-1)) - 0.5, 0)
        spread = np.sqrt(np.maximum(self.variances.sum(axis=-1), 0.25))
        return np.where(self.size > 0, 2 * ndtr(-excess / spread), np.nan)

    @property
    def ece(self) -> Estimate:
        """The expected calibration error: the mean gap between a bin's score and its share of events.

        Chance alone makes it positive, so the interval's lower end takes off the most that chance adds.
        """
        gaps, variances = np.abs(self.observed - self.expected).sum(axis=-1), self.variances
        reach, bias = Z * np.sqrt(variances.sum(axis=-1) + 1), np.sqrt(2 * variances / np.pi).sum(axis=-1)
        value, low, high = (ratio(end, self.size) for end in (gaps, gaps - bias - reach, gaps + reach))
        return Estimate(np.minimum(value, 1), np.clip(low, 0, 1), np.minimum(high, 1), self.size)

    def errors(self, two_sided: bool) -> "ScoreBins":
        """Take an error as the event: the likelier side, or the likeliest class, is not the true one."""
        flipped = self.scores >= 0.5 if two_sided else True
        observed, expected = (
            np.where(flipped, self.instances - events, events) for events in (self.observed, self.expected)
        )
        return replace(self, observed=observed, expected=expected)


def calibration_intercept(logits: Reals, events: Mask, weights: Reals) -> tuple[float, Reals]:
    """Give the shift of the logits that makes them expect the observed events, and each one's influence."""
    from scipy.optimize import brentq
    from scipy.special import expit

    reach = np.abs(logits).max() + 50
    shift = brentq(lambda by: weights @ (events - expit(logits + by)), -reach, reach, xtol=1e-8)
    chances = expit(logits + shift)
    return shift, weights * (events - chances) / (weights @ (chances * (1 - chances)))


def calibration_slope(logits: Reals, events: Mask, weights: Reals) -> tuple[float, Reals]:
    """Give the slope of a logistic regression of the events on the logits, and each one's influence.

    It is NaN where a threshold parts the two sides, since no slope is then steep enough.
    """
    from scipy.special import expit

    positives, negatives = logits[events], logits[~events]
    if positives.min() < negatives.max() and negatives.min() < positives.max():
        inputs, fitted = np.array([np.ones(len(logits)), logits - logits.mean()]), np.zeros(2)
        for _ in range(_NEWTON_STEPS):
            chances = expit(fitted @ inputs)
            information = inputs * (weights * chances * (1 - chances)) @ inputs.T
            influence = np.linalg.pinv(information) @ inputs * (weights * (events - chances))
            fitted += (step := influence.sum(axis=1))
            if np.abs(step).max() < 1e-6:
                return float(fitted[1]), influence[1]
    return np.nan, np.zeros(len(logits))
