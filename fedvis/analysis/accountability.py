"""How far explanations can be relied on, by the four measures of Sandeepa et al. 2024."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution import Attribution, Method

INSTANCES = 20  # currentness is the time to explain so many
TOP = 5
PAIRS = tuple(combinations(Method, 2))


@dataclass(frozen=True)
class Accountability:
    currentness: Mapping[Method, float]  # seconds for 20 instances
    lime_score: float  # the mean R² of LIME's regressions
    consistency: Mapping[tuple[Method, Method], float]  # a distance: 0 is the same, 2 is opposite
    compacity: Mapping[Method, float]

    @property
    def mean_consistency(self) -> float:
        return defined_mean(np.array(list(self.consistency.values())))


@dataclass(frozen=True)
class Timed:
    attribution: Attribution
    seconds: float


def timed(explain: Callable[[], Attribution]) -> Timed:
    start = perf_counter()
    attribution = explain()
    return Timed(attribution, perf_counter() - start)


def accountability(explained: Mapping[Method, Timed]) -> Accountability:
    """The measures, from each method's explanation of the same instances under one model."""
    values = {method: each.attribution.values for method, each in explained.items()}
    return Accountability(
        currentness={
            method: each.seconds * INSTANCES / len(values[method]) for method, each in explained.items()
        },
        lime_score=defined_mean(explained[Method.LIME].attribution.fit),
        consistency={(one, other): consistency(values[one], values[other]) for one, other in PAIRS},
        compacity={method: compacity(each) for method, each in values.items()},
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
