"""`Metric`, and the registry of those that judge classes and labels. `quantity_metrics` has the others.

A metric in `METRICS` is offered by the window, `summary`, the slices, the gate and the report. Its class says
what it is computed from, so an `Evaluation` can tell whether it has the data for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedvis import words
from fedvis.kernels.arrays import Counts, Floats, Mask, Reals
from fedvis.kernels.calibration import ScoreBins, calibration_intercept, calibration_slope
from fedvis.kernels.curves import areas
from fedvis.kernels.influence import (
    Linearised,
    by_unit,
    outcome_influence,
    outcome_weights,
    ranking_influence,
    weighted_mean,
)
from fedvis.kernels.statistics import Estimate, Z, averaged, ratio, wilson
from fedvis.run.directions import direction
from fedvis.run.observations import Observations
from fedvis.run.scores import EpochScores
from fedvis.run.snapshot import Run
from fedvis.run.task import Binary, Classification, Multiclass, Multilabel, Task

LOGGED = "logged "  # before a logged metric's name, it tells that metric from a computed one
_EPSILON = np.finfo(np.float32).eps
MOST_LOSS = -np.log(_EPSILON)  # the log loss of one instance is capped at this


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A measure of how well a model does."""

    key: str  # as it is typed, and as JSON has it
    name: str  # in words
    synonyms: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0, 1)
    higher_is_better: bool | None = True  # None if that is not known
    percent: bool = False  # it reads best as a percentage
    undefined: str = "has no labelled instance with a score"  # said of instances on which it has no value
    errors: tuple[str, ...] = ("FP", "FN")  # the outcomes that count against a model
    by_class: bool = True  # it tells the classes apart, so a report withholds it where one is small
    tasks: tuple[type[Task], ...] = (Binary,)  # those that it is defined for
    value: str | None = None  # the value of each instance that it is about, in place of scores
    per_label: bool = False  # of many labels, it is their mean (macro); others pool all labels (micro)

    thresholded: ClassVar[bool] = False  # it depends on the threshold
    needs_probabilities: ClassVar[bool] = False  # it rests on the exact scores, and not on decisions

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and 0 if neither is known to be."""
        return {True: 1, False: -1, None: 0}[self.higher_is_better]

    def applies(self, task: Task) -> bool:
        return isinstance(task, self.tasks) and task.value == self.value

    def title(self, task: Task) -> str:
        """Its name with the class that it is about."""
        return (
            "micro " * self.is_micro(task) + self.name + (task if self.thresholded else task.at(None)).suffix
        )

    def is_micro(self, task: Task) -> bool:
        """Whether it pools the decisions on all of many labels."""
        return isinstance(task, Multilabel) and self.by_class and not self.per_label

    def linearise(self, observed: Observations) -> Linearised:
        """Its weighted value for each model, with each instance's influence on it."""
        raise NotImplementedError

    def estimate(self, observed: Observations) -> Estimate:
        """Its weighted value for each model, with an interval whose unit is the group."""
        own = self.linearise(observed)
        value, low, high, n = observed.sampling_error(own).interval(own.value, own.n).arrays
        return Estimate(value, np.maximum(low, self.bounds[0]), np.minimum(high, self.bounds[1]), n)

    def format(self, value: Any, digits: int = 2) -> str:
        """A value in words. `digits` are those of a percentage, and a plain number gets two more."""
        if self.percent or np.isnan(value):
            return words.percent(float(value), digits)
        return (
            f"{value:,.0f}" if 10 ** (digits + 2) <= abs(value) + 0.5 < 1e12 else f"{value:,.{digits + 2}g}"
        )


@dataclass(frozen=True, kw_only=True)
class Rate(Metric):
    """A metric of the counts of outcomes. With many classes it is the mean over them of `macro`, if given."""

    of: Callable[..., Estimate]  # takes the counts of each of the task's outcomes
    macro: Callable[..., Estimate] | None = None  # takes each class's TP, FP, TN and FN
    inflation: float = 1  # of the variance of that mean, where one mistake counts against two classes
    among: str = ""  # what its interval rests on, if not on all instances
    binomial: bool = False  # it is a plain share of instances, which exact tests apply to
    percent: bool = True

    thresholded = True

    def applies(self, task: Task) -> bool:
        return (self.is_macro(task) and not self.per_label) or super().applies(task)

    def title(self, task: Task) -> str:
        if isinstance(task, Multilabel) and self is ACCURACY:
            return "exact match"
        return f"mean {self.name}" if self.is_macro(task) and self.macro is self.of else super().title(task)

    def is_macro(self, task: Task) -> bool:
        """Whether it is a mean over many classes."""
        return bool(self.macro) and isinstance(task, Multiclass)

    def __call__(self, counts: NDArray) -> Estimate:
        """Estimate it from (..., outcomes) counts."""
        return self.of(*np.moveaxis(counts, -1, 0))

    def macro_average(self, counts: NDArray) -> Estimate:
        """From (..., classes, 4) counts, the mean over the classes where it is defined."""
        assert self.macro
        mean = averaged(self.macro(*np.moveaxis(counts, -1, 0)))
        low, high = (mean.value + self.inflation**0.5 * (end - mean.value) for end in (mean.low, mean.high))
        return Estimate(
            mean.value,
            np.maximum(low, 0),
            np.minimum(high, 1),
            counts[..., 0, :].sum(axis=-1).round().astype(np.int64),
        )

    def linearise(self, observed: Observations) -> Linearised:
        return self._linearise(observed)[0]

    def estimate(self, observed: Observations) -> Estimate:
        """Shrink the counts to their effective size (Korn and Graubard 1998), and take the usual interval."""
        own, counts, gradient, unit = self._linearise(observed)
        error, weights, task = observed.sampling_error(own), observed.weights, observed.task
        most = ratio(own.leverage.sum(axis=1, dtype=float), own.leverage @ weights)  # what the weights leave
        implied = np.minimum(ratio((counts * gradient**2).sum(axis=(1, 2)), error.variance), most)
        least = np.fmin(implied, ratio(1, unit * (len(task.classes) if self.is_micro(task) else 1)))
        scale = np.nan_to_num(np.fmax(implied * (Z / error.critical) ** 2, least))
        parts = self._of_counts(task, counts * scale[:, None, None])
        mean = averaged(parts) if counts.shape[1] > 1 else parts[:, 0]
        return Estimate(own.value, np.minimum(mean.low, own.value), np.maximum(mean.high, own.value), own.n)

    def _of_counts(self, task: Task, counts: Reals) -> Estimate:
        of = self.macro if self.macro and self.is_macro(task) else self.of
        return of(*np.moveaxis(counts, -1, 0))

    def _linearise(self, observed: Observations) -> tuple[Linearised, Reals, Reals, Reals]:
        """Also give the weighted (models, labels, outcomes) counts, their gradient and a unit's weight."""
        task, weights = observed.task, observed.weights
        by_label = self.is_macro(task) or (isinstance(task, Multilabel) and self.by_class)
        outcomes = observed.outcomes(by_label)
        counts = outcome_weights(outcomes, weights, 4 if by_label else len(task.outcomes))
        counts = counts.sum(axis=1, keepdims=True) if self.is_micro(task) else counts
        parts = self._of_counts(task, counts).value
        defined = ~np.isnan(parts)
        shares = np.nan_to_num(ratio(defined, defined.sum(axis=1, keepdims=True)))[..., None]
        # An outcome that nobody has yet could still move the value, which the smoothed counts show.
        smoothed = counts + 0.5 * weights.sum() / max(len(weights), 1)
        gradient, possible = self._gradient(task, np.array([counts, smoothed])) * shares
        tables = np.zeros((2, len(counts), outcomes.shape[2], counts.shape[2] + 1))
        tables[..., 1:] = np.array([gradient, possible != 0])
        influence, mass = outcome_influence(outcomes, weights, *tables)
        total = mass.sum(axis=1, dtype=float)
        unit = ratio(np.square(by_unit(mass, observed.groups), dtype=float).sum(axis=1), total)
        step = unit * np.abs(possible - possible[..., ::-1]).max(axis=(1, 2))
        mass *= np.nan_to_num(ratio(1, total)).astype(np.float32)[:, None]
        value = ratio(np.nansum(parts, axis=1), defined.sum(axis=1))
        return (
            Linearised(value, influence, mass, np.count_nonzero(mass, axis=1), step),
            counts,
            gradient,
            unit,
        )

    def _gradient(self, task: Task, counts: Reals) -> Reals:
        """Differentiate by each count numerically, so that a rate needs no formula but its own."""
        nudges = 1e-5 * np.eye(counts.shape[-1])
        up, down = (self._of_counts(task, counts[..., None, :] * (1 + by)).value for by in (nudges, -nudges))
        return np.nan_to_num(ratio(up - down, 2e-5 * counts))


@dataclass(frozen=True, kw_only=True)
class Area(Metric):
    """A metric of how the scores rank the instances."""

    of: Callable[[NDArray[np.float64]], Estimate]  # takes (parties, sums), as `Curve.sums` gives them
    of_precision: bool = False  # it lies under the precision-recall curve, and not under the ROC curve
    tasks: tuple[type[Task], ...] = (Binary, Multilabel)
    needs_probabilities = True

    def linearise(self, observed: Observations) -> Linearised:
        scores, sides = observed.two_sided()
        weights, (models, size, labels) = observed.weights, scores.shape
        value, (influence, mass) = np.full(models, np.nan), np.zeros((2, models, size), np.float32)
        problems = np.arange(labels)[:, None] if self.per_label else np.arange(labels)[None]
        for model, own in enumerate(scores):
            areas = []
            for columns in problems:
                cells = own[:, columns].ravel(), sides[:, columns].ravel(), weights.repeat(len(columns))
                area, moved = ranking_influence(*cells, self.of_precision)
                if not np.isnan(area):
                    areas.append(area)
                    influence[model] += moved.reshape(size, -1).sum(axis=1)
            value[model] = np.mean(areas) if areas else np.nan
            influence[model] /= max(len(areas), 1)
            positives, negatives = (((sides == side) & (own == own)).any(axis=1) * weights for side in (1, 0))
            rarer = negatives if negatives.sum() < positives.sum() and not self.of_precision else positives
            mass[model] = rarer / (rarer.sum() or 1)
        n = np.count_nonzero((scores == scores).any(axis=2), axis=1)
        units = np.square(by_unit(mass, observed.groups), dtype=float).sum(axis=1)
        return Linearised(value, influence, mass, n, step=units / 4)

    def estimate(self, observed: Observations) -> Estimate:
        own = self.linearise(observed)
        return observed.sampling_error(own).share_interval(own.value, own.n)


@dataclass(frozen=True, kw_only=True)
class Loss(Metric):
    """The mean of a loss over the instances."""

    of: Callable[[Floats], Floats]  # takes the probability that was given to the truth; NaN stays NaN
    higher_is_better: bool | None = False
    undefined: str = "needs labelled instances, and probabilities rather than classes"
    by_class: bool = False
    needs_probabilities = True

    def terms(self, task: Task, outputs: Floats, truth: NDArray) -> Floats:
        """The loss on each instance. With many labels, it is the mean over the known ones."""
        if not isinstance(task, Multilabel):
            return self.of(task.likelihoods(task.score(EpochScores((), outputs, False), truth).values, truth))
        losses = self.of(Binary(()).likelihoods(outputs, truth))
        return ratio(np.nansum(losses, axis=-1), np.count_nonzero(losses == losses, axis=-1)).astype(
            np.float32
        )

    def linearise(self, observed: Observations) -> Linearised:
        return weighted_mean(self.terms(observed.task, observed.outputs, observed.truth), observed.weights)


@dataclass(frozen=True, kw_only=True)
class Calibration(Metric):
    """A metric of whether the scores mean what they say. With many classes, those of the likeliest."""

    of: Callable[[ScoreBins], Estimate]
    undefined: str = "needs labelled instances, and probabilities rather than classes"
    tasks: tuple[type[Task], ...] = (Classification,)
    needs_probabilities = True

    def estimate(self, observed: Observations) -> Estimate:
        return self.of(observed.score_bins())


@dataclass(frozen=True, kw_only=True)
class Recalibration(Metric):
    """A coefficient of the logistic regression of the truth on the scores' logits (Cox 1958)."""

    of: Callable[[Reals, Mask, Reals], tuple[float, Reals]]  # takes logits, events and weights
    bounds: tuple[float, float] = (-np.inf, np.inf)
    higher_is_better: bool | None = None
    undefined: str = "needs instances of both sides, and probabilities rather than classes"
    needs_probabilities = True

    def linearise(self, observed: Observations) -> Linearised:
        scores, events = observed.scores, observed.task.target(observed.truth) == 1
        value, (influence, mass) = np.full(len(scores), np.nan), np.zeros((2, *scores.shape), np.float32)
        for model, own in enumerate(scores):
            rows = np.flatnonzero(own == own)
            if 0 < np.count_nonzero(events[rows]) < len(rows):
                chances = own[rows].astype(float).clip(_EPSILON, 1 - _EPSILON)
                weights = observed.weights[rows]
                logits = np.log(chances / (1 - chances))
                value[model], influence[model, rows] = self.of(logits, events[rows], weights)
                mass[model, rows] = weights / weights.sum()
        return Linearised(value, influence, mass, np.count_nonzero(mass, axis=1))

    def estimate(self, observed: Observations) -> Estimate:
        """Give the symmetric sandwich interval. The skew of the influences is not that of a coefficient."""
        own = self.linearise(observed)
        error = observed.sampling_error(own)
        return replace(error, skewness=0 * error.skewness).interval(own.value, own.n)


@dataclass(frozen=True, kw_only=True)
class Logged(Metric):
    """A number that the training job logged. It has no interval."""

    source: str  # the name that it was logged under
    bounds: tuple[float, float] = (-np.inf, np.inf)
    undefined: str = "has no logged value"
    by_class: bool = False

    @classmethod
    def named(cls, source: str, run: Run | None = None) -> "Logged":
        """With `run`, it has the direction that the recorder was given."""
        name = LOGGED + source
        return cls(key=name, name=name, source=source, higher_is_better=direction(source, run))

    def applies(self, task: Task) -> bool:
        return True

    def title(self, task: Task) -> str:
        return self.name


def _accuracy(*outcomes: Counts) -> Estimate:
    return wilson(sum(outcomes[::2]), sum(outcomes))


def _precision(tp: Counts, fp: Counts, tn: Counts, fn: Counts) -> Estimate:
    return wilson(tp, tp + fp)


def _recall(tp: Counts, fp: Counts, tn: Counts, fn: Counts) -> Estimate:
    return wilson(tp, tp + fn)


def _f1(tp: Counts, fp: Counts, tn: Counts, fn: Counts) -> Estimate:
    """F1 rises with the share TP / (TP + FP + FN), so that share's interval carries over."""
    share = wilson(tp, tp + fp + fn)
    value, low, high = (2 * each / (1 + each) for each in (share.value, share.low, share.high))
    return Estimate(value, low, high, share.n)


def _balanced_accuracy(tp: Counts, fp: Counts, tn: Counts, fn: Counts) -> Estimate:
    sides = np.stack([tp + fn, tn + fp], axis=-1)
    both = (sides > 0).all(axis=-1, keepdims=True)
    return averaged(wilson(np.stack([tp, tn], axis=-1) * both, sides * both))


def _mcc(*outcomes: Counts) -> Estimate:
    """The interval is the delta method's on Fisher's z, with half an instance added to each outcome."""

    def with_variance(tp: NDArray, fp: NDArray, tn: NDArray, fn: NDArray) -> tuple[NDArray, NDArray]:
        scale = ratio(1, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
        mcc = (tp * tn - fp * fn) * scale
        cells = (tp, tn, fp, fn), (fp, -fn, tp, tn), (tn, tp, fp, fn), (fn, -fp, tp, tn)
        variance = sum(
            own * (opposite * scale - mcc / 2 * (ratio(1, own + row) + ratio(1, own + column))) ** 2
            for own, opposite, row, column in cells
        )
        return mcc, np.asarray(variance)

    counts = np.array(outcomes, float)
    (value, _), (middle, variance) = with_variance(*counts), with_variance(*counts + 0.5)
    low, high = (np.tanh(np.arctanh(middle) + z * np.sqrt(variance) / (1 - middle**2)) for z in (-Z, Z))
    return Estimate(value, np.minimum(low, value), np.maximum(high, value), np.sum(outcomes, axis=0))


def _average_precision(sums: NDArray[np.float64]) -> Estimate:
    """It is a mean of shares over the positives, so it gets a binomial interval (Boyd et al. 2013)."""
    positives, negatives = np.transpose(sums)[:2].astype(np.int64)
    return replace(wilson(np.nan_to_num(areas(sums)[1]) * positives, positives), n=positives + negatives)


_NO_POSITIVE, _NO_NEGATIVE = "has no positive instance", "has no negative instance"

_TWO_SIDED = Binary, Multilabel

ACCURACY = Rate(
    key="accuracy",
    name="accuracy",
    synonyms=("exact_match",),
    of=_accuracy,
    binomial=True,
    by_class=False,
    tasks=(Classification, Multilabel),
)
FPR = Rate(
    key="fpr",
    name="false-positive rate",
    of=lambda tp, fp, tn, fn: wilson(fp, fp + tn),
    binomial=True,
    higher_is_better=False,
    errors=("FP",),
    among="negative",
    undefined=_NO_NEGATIVE,
)
FNR = replace(
    FPR,
    key="fnr",
    name="false-negative rate",
    of=lambda tp, fp, tn, fn: wilson(fn, fn + tp),
    errors=("FN",),
    among="positive",
    undefined=_NO_POSITIVE,
)
LOG_LOSS = Loss(
    key="log_loss",
    name="log loss",
    of=lambda likelihood: -np.log(np.clip(likelihood, _EPSILON, 1 - _EPSILON)),
    bounds=(0, np.inf),
    tasks=(Classification, Multilabel),
)
OE_RATIO = Calibration(
    key="oe_ratio",
    name="O/E ratio",
    synonyms=("oe", "observed_expected"),
    of=lambda bins: bins.oe_ratio,
    bounds=(0, np.inf),
    higher_is_better=None,  # 1 is best
)
CALIBRATION_INTERCEPT = Recalibration(  # 0 is best
    key="calibration_intercept", name="calibration intercept", of=calibration_intercept
)
CALIBRATION_SLOPE = Recalibration(  # 1 is best
    key="calibration_slope",
    name="calibration slope",
    of=calibration_slope,
    undefined="needs instances of both sides, with probabilities that overlap",
)
ECE = Calibration(
    key="ece",
    name="calibration error",
    synonyms=("calibration_error",),
    of=lambda bins: bins.ece,
    higher_is_better=False,
    percent=True,
)
F1 = Rate(
    key="f1",
    name="F1",
    of=_f1,
    macro=_f1,
    inflation=2,
    tasks=_TWO_SIDED,
    undefined=f"{_NO_POSITIVE}, true or predicted",
)
BALANCED_ACCURACY = Rate(
    key="balanced_accuracy",
    name="balanced accuracy",
    of=_balanced_accuracy,
    macro=_recall,
    undefined="needs instances of both sides",
)
AUC = Area(
    key="auc",
    name="AUC",
    synonyms=("auroc", "roc_auc"),
    of=lambda sums: areas(sums)[0],
    undefined="needs instances of both sides, and probabilities rather than classes",
)
AVERAGE_PRECISION = Area(
    key="average_precision",
    name="average precision",
    synonyms=("ap",),
    of=_average_precision,
    of_precision=True,
    undefined="needs positive instances, and probabilities rather than classes",
)


def _macro(metric: Metric) -> Metric:
    """The mean of a metric over the labels of a multi-label run."""
    key, name = f"macro_{metric.key}", f"macro {metric.name}"
    return replace(metric, key=key, name=name, synonyms=(), tasks=(Multilabel,), per_label=True)


MACRO_F1 = _macro(F1)
METRICS: list[Metric] = [
    ACCURACY,
    FPR,
    FNR,
    Rate(
        key="precision",
        name="precision",
        synonyms=("ppv",),
        of=_precision,
        macro=_precision,
        binomial=True,
        tasks=_TWO_SIDED,
        errors=("FP",),
        among="predicted positive",
        undefined="has no instance that a party calls positive",
    ),
    Rate(
        key="recall",
        name="recall",
        synonyms=("tpr", "sensitivity"),
        of=_recall,
        binomial=True,
        tasks=_TWO_SIDED,
        macro=_recall,
        errors=("FN",),
        among="positive",
        undefined=_NO_POSITIVE,
    ),
    Rate(
        key="specificity",
        name="specificity",
        synonyms=("tnr",),
        of=lambda tp, fp, tn, fn: wilson(tn, tn + fp),
        binomial=True,
        errors=("FP",),
        among="negative",
        undefined=_NO_NEGATIVE,
    ),
    Rate(
        key="npv",
        name="negative predictive value",
        of=lambda tp, fp, tn, fn: wilson(tn, tn + fn),
        binomial=True,
        errors=("FN",),
        among="predicted negative",
        undefined="has no instance that a party calls negative",
    ),
    F1,
    MACRO_F1,
    BALANCED_ACCURACY,
    Rate(
        key="mcc",
        name="Matthews correlation",
        of=_mcc,
        bounds=(-1, 1),
        percent=False,
        undefined="needs instances of both sides, true and predicted",
    ),
    AUC,
    _macro(AUC),
    AVERAGE_PRECISION,
    _macro(AVERAGE_PRECISION),
    LOG_LOSS,
    Loss(key="brier", name="Brier score", synonyms=("brier_score",), of=lambda p: np.square(1 - p)),
    CALIBRATION_INTERCEPT,
    CALIBRATION_SLOPE,
    OE_RATIO,
    ECE,
]


def metric_named(name: str) -> Metric | None:
    """The computed metric with this key or synonym, in any letter case."""
    return next((metric for metric in METRICS if name.lower() in (metric.key, *metric.synonyms)), None)


def by_class(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """One party's scores as (instances, classes), also with two classes."""
    return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores


def cross_entropy(logits: NDArray[np.float32], labels: NDArray) -> NDArray[np.float32]:
    """Of each row of (instances, classes) logits. Probabilities would round off to 0 and 1."""
    columns = np.ascontiguousarray(logits.T)  # numpy sums long rows far faster than short ones.
    with np.errstate(all="ignore"):
        columns = columns - columns.max(axis=0)
        return np.log(np.exp(columns).sum(axis=0)) - columns[labels, np.arange(len(labels))]
