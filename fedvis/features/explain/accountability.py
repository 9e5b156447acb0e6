"""How far explanations can be relied on, by the four measures of Sandeepa et al. 2024."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.features.explain.attribution import Attribution, AttributionMethod
from fedvis.features.explain.compute import attribution
from fedvis.features.explain.inputs import background_instances, input_kind
from fedvis.features.explain.models import PartyChoice, explained_class, for_each_model
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.view.explaining import Case, Explainer

INSTANCES = 20  # currentness is the time to explain so many
TOP = 5
PAIRS = tuple(combinations(AttributionMethod, 2))
LIME_SAMPLES = (250, 500, 1_000, 2_000, 4_000, 8_000, 16_000)


@dataclass(frozen=True)
class Accountability:
    currentness: Mapping[AttributionMethod, float]  # seconds for 20 instances
    lime_score: float  # the mean R² of LIME's regressions
    consistency: Mapping[tuple[AttributionMethod, AttributionMethod], float]  # from 0, alike, to 2, opposite
    compacity: Mapping[AttributionMethod, float]

    @property
    def mean_consistency(self) -> float:
        return defined_mean(np.array(list(self.consistency.values())))


@dataclass(frozen=True)
class TimedAttribution:
    attribution: Attribution
    seconds: float


def accountability(explained: Mapping[AttributionMethod, TimedAttribution]) -> Accountability:
    """Compute the measures from each method's explanation of the same instances under one model."""
    values = {method: timed.attribution.values for method, timed in explained.items()}
    return Accountability(
        currentness={
            method: timed.seconds * INSTANCES / len(values[method]) for method, timed in explained.items()
        },
        lime_score=defined_mean(explained[AttributionMethod.LIME].attribution.fit),
        consistency={(one, other): consistency(values[one], values[other]) for one, other in PAIRS},
        compacity={method: compacity(matrix) for method, matrix in values.items()},
    )


def consistency(first: NDArray, second: NDArray) -> float:
    """The mean distance between two explanations (instances, parts), each scaled to length 1."""
    with np.errstate(invalid="ignore"):
        one, other = (values / np.linalg.norm(values, axis=1, keepdims=True) for values in (first, second))
    return defined_mean(np.linalg.norm(one - other, axis=1))


def compacity(values: NDArray, top: int = TOP) -> float:
    """The mean share of an explanation's total magnitude that its `top` largest parts hold."""
    sizes = np.sort(np.abs(values), axis=1)
    with np.errstate(invalid="ignore"):
        return defined_mean(sizes[:, -top:].sum(axis=1) / sizes.sum(axis=1))


def defined_mean(values: NDArray) -> float:
    """The mean over instances, without those for which the measure is undefined."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


class Across(StrEnum):
    PARTIES = "parties"
    EPOCHS = "epochs"
    SAMPLES = "samples"


@dataclass(frozen=True)
class AccountabilityRow:
    epoch: int
    party: str
    lime_samples: int
    measures: Accountability


@dataclass(frozen=True)
class AccountabilityTable:
    across: Across
    samples: int  # of the two SHAP methods
    instances: int
    rows: tuple[AccountabilityRow, ...]
    left_out: tuple[str, ...]


def accountability_table(
    run: Run,
    across: Across,
    epoch: int,
    parties: PartyChoice = None,
    explainer: Explainer = Explainer(),  # noqa: B008
    positive: int | None = None,
) -> AccountabilityTable:
    """Explain the same 20 instances by all three methods. Runs set side by side are parties here."""
    input_kind(run)
    counts = LIME_SAMPLES if across == Across.SAMPLES else (explainer.samples,)

    def work(epoch: int, party: str) -> list[AccountabilityRow]:
        def measure(lime_samples: int) -> Accountability:
            ways = {method: replace(explainer, method=method) for method in AttributionMethod}
            ways[AttributionMethod.LIME] = replace(ways[AttributionMethod.LIME], samples=lime_samples)
            return accountability(
                {way: timed_explanations(run, epoch, party, ways[way], positive) for way in AttributionMethod}
            )

        return [AccountabilityRow(epoch, party, count, measure(count)) for count in counts]

    epochs = run.epochs if across == Across.EPOCHS else [epoch]
    results, left_out = for_each_model(run, epochs, parties, work, "Measuring accountability")
    rows = tuple(row for of_model in results.values() for row in of_model)
    instances = len(background_instances(run, INSTANCES))
    return AccountabilityTable(across, explainer.samples, instances, rows, left_out)


@cached
def timed_explanations(
    run: Run, epoch: int, party: str, explainer: Explainer, positive: int | None
) -> TimedAttribution:
    """Explain the 20 instances afresh, after a warm-up, so that the time taken is the real one."""
    instances = background_instances(run, INSTANCES).tolist()
    cases = [(Case(instance), explained_class(run, instance, positive)) for instance in instances]
    attribution(run, epoch, party, *cases[0], replace(explainer, samples=64))
    start = perf_counter()
    results = [attribution(run, epoch, party, *case, explainer) for case in steps(cases, explainer.method)]
    seconds = perf_counter() - start
    arrays = zip(*((each.values, each.scores, each.base, each.fit) for each in results), strict=True)
    return TimedAttribution(Attribution(*map(np.concatenate, arrays)), seconds)
