"""How often each interval holds the truth, and how often each test rejects a true null, by simulation.

Run `python -m scripts.interval_coverage`. The truth is the metric on a large population.
Each trial draws whole groups from the same distribution.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from fedvis.kernels.curves import Curve
from fedvis.kernels.influence import outcome_weights, paired_gap, unpaired_gap
from fedvis.kernels.statistics import Estimate
from fedvis.run.metrics import METRICS, Area, Calibration, Metric, Rate, Recalibration
from fedvis.run.observations import Observations
from fedvis.run.quantity_metrics import REGRESSION_METRICS, _value_metrics
from fedvis.run.task import Binary, Classification, Multiclass, Multilabel, Regression, Task, Values

TASKS: dict[str, Task] = {
    "two classes": Binary(("no", "yes"), 0.5),
    "four classes": Multiclass(tuple("abcd")),
    "multi-label": Multilabel(tuple("abcd"), 0.5),
    "regression": Regression((), 1.5),
    "log-normal values": Values((), 3.0, value="loss", higher_is_better=False),
    "Dice": Values((), 0.7, value="dice"),
}


def metrics_of(task: Task) -> list[Metric]:
    if task.value:
        return list(_value_metrics(task.value, task.value, task.higher_is_better, ""))
    every = *METRICS, *REGRESSION_METRICS
    return [
        metric
        for metric in every
        if metric.applies(task) and not isinstance(metric, Calibration | Recalibration)
    ]


def draw(task: Task, units: int, grouped: bool, rng: np.random.Generator) -> Observations:
    """Draw three models: the first two are equally good, and the third is worse.

    A group has 1 to 9 instances, with unequal weights. They share their class and half of their difficulty.
    """
    groups = np.repeat(np.arange(units, dtype=np.int32), rng.integers(1, 10, units) if grouped else 1)
    size = len(groups)

    def noise(*shape: int) -> np.ndarray:
        of_group = rng.normal(size=(units, *shape)) + 0.5 * rng.normal(size=(3, units, *shape))
        own = rng.normal(size=(size, *shape)) + 0.5 * rng.normal(size=(3, size, *shape))
        return np.einsum("m,m...->m...", [1, 1, 1.2], of_group[:, groups] + own) / np.sqrt(2.5)

    truth: np.ndarray = np.zeros(size, np.int16)
    if isinstance(task, Binary):
        truth = (rng.random(units) < 0.3)[groups].astype(np.int16)
        outputs = expit(3 * truth - 1.5 + 1.5 * noise())
    elif isinstance(task, Multiclass):
        truth = rng.choice(4, units, p=[0.4, 0.25, 0.2, 0.15])[groups].astype(np.int16)
        outputs = softmax(2 * np.eye(4)[truth] + noise(4), axis=-1)
    elif isinstance(task, Multilabel):
        truth = (rng.random((units, 4)) < [0.5, 0.3, 0.2, 0.15])[groups].astype(np.int8)
        outputs = expit(3 * truth - 1.5 + 1.5 * noise(4))
    elif isinstance(task, Regression):
        truth, outputs = rng.normal(0, 3, units)[groups], np.sinh(0.6 * noise()) / 0.6 + 0.2
    else:
        outputs = expit(1.5 + noise()) if task.higher_is_better else np.exp(noise())
    weights = rng.uniform(0.2, 1, size) if grouped else np.ones(size)
    return Observations(
        task, np.ascontiguousarray(outputs, np.float32), truth, weights, groups if grouped else None
    )


def estimate(metric: Metric, observed: Observations) -> Estimate:
    """Give the interval that a user gets: for a classifier on independent instances, the classical one."""
    task = observed.task
    if observed.groups is None and isinstance(task, Classification) and isinstance(metric, Rate):
        counts = outcome_weights(observed.outcomes(metric.is_macro(task)), observed.weights, 4).astype(
            np.int64
        )
        return (
            metric.macro_average(counts)
            if metric.is_macro(task)
            else metric(counts[:, 0, : len(task.outcomes)])
        )
    if observed.groups is None and isinstance(task, Binary) and isinstance(metric, Area):
        return metric.of(np.array([Curve.of(observed.scores[0], task.target(observed.truth)).sums()]))
    return metric.estimate(observed)


@dataclass(frozen=True)
class Rates:
    metric: str
    covered: float  # by the interval of one model
    gap_covered: float  # by the interval of the difference between two unequal models
    paired_alarms: float  # p < 0.05 between two equally good models
    contrast_alarms: float  # p < 0.05 between a random fifth of the units and the rest


def simulate(
    task: Task, units: int, grouped: bool, trials: int, population: int = 400_000
) -> Iterator[Rates]:
    rng, metrics = np.random.default_rng(0), metrics_of(task)
    whole = draw(task, population, grouped, rng)
    truths = [metric.linearise(whole).value for metric in metrics]
    hits = np.zeros((len(metrics), 4))
    for _ in range(trials):
        sample = draw(task, units, grouped, rng)
        one = sample.of_models(slice(1))
        inside = np.arange(units) < units // 5
        inside = inside if sample.groups is None else inside[sample.groups]
        parts = [one.take(np.flatnonzero(rows)) for rows in (inside, ~inside)]
        for row, (metric, truth) in enumerate(zip(metrics, truths, strict=True)):
            own, models = estimate(metric, one)[0], metric.linearise(sample)
            gap, _ = paired_gap(models[0], models[2], sample.groups)
            _, paired = paired_gap(models[0], models[1], sample.groups)
            _, contrast = unpaired_gap(
                metric.linearise(parts[0]), metric.linearise(parts[1]), models[0], sample.groups
            )
            covered = own.low <= truth[0] <= own.high, gap.low <= truth[0] - truth[2] <= gap.high
            hits[row] += *covered, paired < 0.05, contrast < 0.05
    for metric, rates in zip(metrics, hits / trials, strict=True):
        yield Rates(metric.key, *rates)


def main(trials: int = 500) -> None:
    print(
        "| task | units | metric | covered | gap covered | paired alarms | contrast alarms |\n"
        + "| --- " * 7
        + "|"
    )
    for name, task in TASKS.items():
        for units, grouped in (40, False), (400, False), (40, True), (200, True):
            for rates in simulate(task, units, grouped, trials, 100_000 * (1 if grouped else 4)):
                figures = " | ".join(f"{rate:.1%}" for rate in list(vars(rates).values())[1:])
                print(
                    f"| {name} | {units}{' groups' * grouped} | {rates.metric} | {figures} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
