"""Which labels are likely wrong: a mixture model of a classifier's scores and of label noise.

The true class follows a multinomial logistic regression on the model's log scores. That recalibrates them,
and undoes the bias toward some classes which a federation's skew leaves. A label is the true class, except at
a rate that is fitted along with the regression.

Two classes give a single score, on which a sound label that the model misses looks just like a wrong one.
Other models' scores tell many of those apart, so they join the regression that ranks the labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Floats, Rows
from fedvis.kernels.threads import on_one_thread

_MOST_CELLS = 200_000  # instances times classes, to fit on
_FEWEST_FITTED = 2_000  # instances, however many classes there are
_COMPONENTS = 20  # principal components of the log scores, which may shift each class
_RIDGE = 3.0
_FLOOR = 1e-7  # Single precision keeps no smaller distance from 1.
# What the list's precision counts beside its recall, with two classes and with ten or more. Checking a sound
# label costs little, but the fewer the classes, the more of the model's own mistakes resemble a wrong label.
_PRECISION_WEIGHTS = 0.3, 0.12


@dataclass(frozen=True, eq=False)
class LabelNoise:
    """A fitted model of the noise in some labels."""

    rate: float  # the share of wrong labels
    error: float  # its standard error
    statistic: float  # twice the log of the likelihood ratio, against no noise at all
    rows: Rows  # the instances worth checking, the likeliest error first


@dataclass(frozen=True, eq=False)
class _Regression:
    """Turns (classes, instances) log scores, and any rows of covariates below them, into class chances."""

    classes: int
    centre: Floats
    whitening: Floats  # (components, rows)
    scale: float

    @classmethod
    def of(cls, logs: Floats, classes: int) -> "_Regression":
        variances, axes = (each[..., ::-1] for each in np.linalg.eigh(np.cov(logs)))
        kept = min(
            np.count_nonzero(variances > 1e-5 * variances[0]), _COMPONENTS, logs.shape[1] // (5 * classes)
        )
        whitening = (axes[:, :kept] / np.sqrt(variances[:kept] + 1e-3 * variances[0])).T.astype(np.float32)
        return cls(classes, logs.mean(axis=1, keepdims=True), whitening, float(logs[:classes].std()) or 1.0)

    def inputs(self, logs: Floats) -> Floats:
        """The whitened components, and a constant that is large so that the ridge leaves it nearly free."""
        return np.vstack([self.whitening @ (logs - self.centre), np.full_like(logs[:1], 3)])

    def chances(self, parameters: NDArray, logs: Floats, inputs: Floats) -> Floats:
        """The parameters are the logs' slope, the noise rate's logit, and each class's weights."""
        weights = parameters[2:].reshape(self.classes, -1).astype(np.float32)
        logits = np.float32(parameters[0] / self.scale) * logs[: self.classes] + weights @ inputs
        odds = np.exp(logits - logits.max(axis=0))
        return odds / odds.sum(axis=0)


def label_noise(
    scores: Floats,
    labels: NDArray[np.integer],
    least_rate: float,
    other_scores: Callable[[], Sequence[Floats]] = tuple,
) -> LabelNoise:
    """Fit (instances, classes) scores. Below `least_rate` nothing is tested or listed.

    The test rests on `scores` alone. `other_scores` gives other models' scores of the second of two classes,
    which refine the ranking and can only lower the rate. It is called only if there is something to list.
    """
    from scipy.special import expit

    size, classes = scores.shape
    fitted = max(_MOST_CELLS // classes, _FEWEST_FITTED)
    sample = np.random.default_rng(0).choice(size, min(fitted, size), replace=False)
    logs = _centred_logs(scores[sample])
    with on_one_thread():
        regression = _Regression.of(logs, classes)
        parameters, loss = _fit(regression, logs, labels[sample], noisy=True)
        rate = float(expit(parameters[1]))
        chances = regression.chances(parameters, logs, regression.inputs(logs))
        error = _standard_error(chances, logs, max(rate, least_rate))
        if rate < least_rate:
            return LabelNoise(rate, error, 0, np.empty(0, np.int64))
        statistic = 2 * (_fit(regression, logs, labels[sample], noisy=False)[1] - loss)
        others = other_scores()

        def with_others(rows: Rows | slice) -> Floats:
            clipped = (np.clip(each[rows], _FLOOR, 1 - _FLOOR) for each in others)
            return np.vstack([_centred_logs(scores[rows]), *(np.log(p / (1 - p)) / 2 for p in clipped)])

        if others:
            regression = _Regression.of(logs := with_others(sample), classes)
            parameters, _ = _fit(regression, logs, labels[sample], noisy=True)
            chances = regression.chances(parameters, logs, regression.inputs(logs))
            rate = min(rate, float(expit(parameters[1])))
        transitions = _transitions(chances, labels[sample], max(rate, least_rate))
        doubts = np.empty(size)
        for part in (slice(start, start + fitted) for start in range(0, size, fitted)):
            logs = with_others(part)
            posterior = _posterior(
                regression.chances(parameters, logs, regression.inputs(logs)), labels[part], transitions
            )
            doubts[part] = 1 - posterior[labels[part], np.arange(logs.shape[1])]
    return LabelNoise(rate, error, max(statistic, 0), _worth_checking(doubts, classes))


def _centred_logs(scores: Floats) -> Floats:
    logs = np.log(np.maximum(scores.T, _FLOOR if scores.shape[1] == 2 else _FLOOR**2, order="C"))
    return logs - logs.mean(axis=0)


def _fit(regression: _Regression, logs: Floats, labels: NDArray, noisy: bool) -> tuple[NDArray, float]:
    """Minimise the penalised negative log likelihood, with all wrong labels equally likely."""
    from scipy.optimize import minimize
    from scipy.special import expit

    classes, size, inputs = regression.classes, len(labels), regression.inputs(logs)
    given, logs = (labels, np.arange(size)), logs[:classes]

    def objective(parameters: NDArray) -> tuple[float, NDArray]:
        chances, rate = regression.chances(parameters, logs, inputs), expit(parameters[1]) * noisy + 1e-12
        own = chances[given].astype(float)
        likelihoods = (1 - rate) * own + rate * (1 - own) / (classes - 1)
        pull = ((1 - rate * classes / (classes - 1)) * own / likelihoods).astype(np.float32)
        slopes = chances * pull  # of the loss, by each logit
        slopes[given] -= pull
        by_rate = ((own - (1 - own) / (classes - 1)) / likelihoods).sum() * rate * (1 - rate) * noisy
        weights = parameters[2:]
        by_weight = (slopes @ inputs.T).ravel() + _RIDGE * weights
        loss = _RIDGE / 2 * weights @ weights - np.log(likelihoods).sum()
        return loss / size, np.r_[np.vdot(slopes, logs) / regression.scale, by_rate, by_weight] / size

    start = np.r_[regression.scale, -3.5, np.zeros(classes * len(inputs))]
    bounds = [(0, None), (-12, -1), *[(None, None)] * (len(start) - 2)]
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100})
    return best.x, best.fun * size


def _standard_error(chances: Floats, logs: Floats, rate: float) -> float:
    """From the expected information on the rate, less what a change of the logs' slope would mimic."""
    classes = len(chances)
    of_labels = (1 - rate) * chances + rate * (1 - chances) / (classes - 1)
    by_rate = (1 - chances) / (classes - 1) - chances
    by_slope = chances * (logs - (chances * logs).sum(axis=0))
    own, shared, other = (
        float((a * b / of_labels).sum(dtype=float))
        for a, b in ((by_rate, by_rate), (by_rate, by_slope), (by_slope, by_slope))
    )
    return max(own - shared**2 / max(other, 1e-12), 1) ** -0.5


def _posterior(chances: Floats, labels: NDArray, transitions: NDArray) -> NDArray[np.float64]:
    joint = chances * transitions[:, labels]
    return joint / joint.sum(axis=0)


def _transitions(chances: Floats, labels: NDArray, rate: float) -> NDArray[np.float64]:
    """Estimate by EM how often each true class gets each label, from a prior of one error of each kind."""
    classes = len(chances)
    prior = np.where(np.eye(classes), (classes - 1) * (1 - rate) / rate, 1)
    counts = prior
    for _ in range(10):
        posterior = _posterior(chances, labels, counts / counts.sum(axis=1, keepdims=True))
        counts = prior + [np.bincount(labels, row, classes) for row in posterior]
    return counts / counts.sum(axis=1, keepdims=True)


def _worth_checking(doubts: NDArray[np.float64], classes: int) -> Rows:
    """Cut the ranking where a weighted geometric mean of the expected recall and precision is highest."""
    rows = np.flatnonzero(doubts > 0.01)
    rows = rows[np.argsort(-doubts[rows], kind="stable")]
    errors, weight = doubts[rows].cumsum(), np.interp(1 / classes, (1 / 10, 1 / 2), _PRECISION_WEIGHTS[::-1])
    merit = errors * (errors / np.arange(1, len(rows) + 1)) ** weight
    return rows[: np.argmax(np.r_[0, merit])]
