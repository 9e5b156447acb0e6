"""How good the final model is, beside what it takes no model to reach."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fedvis.features.federation.compute import group_words
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    FEWEST,
    GRAVE,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    estimate_words,
)
from fedvis.features.findings.sites import baseline_words
from fedvis.kernels.statistics import Estimate
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, FNR, FPR
from fedvis.run.task import Binary
from fedvis.words import counted, percent


@dataclass(frozen=True)
class TrivialModel(Evidence):
    metric: str
    value: Estimate
    baseline: float  # of the best constant prediction


def summary(run: Run, final: FinalModel, by_class: bool = True) -> str:
    """Say how good the final model is. Without `by_class`, give nothing that tells the classes apart."""
    results, hides_classes = final.results(run), not by_class and bool(final.task.classes)
    metric = ACCURACY if hides_classes and final.metric.by_class else final.metric
    basis = counted(scored := final.scored(run), "instance")
    basis = f"the {basis} that it scored" if scored < final.labelled(run) and not results.noisy else basis
    basis += f" in {counted(results.units, 'group')}" * (results.units < results.labelled) + group_words(run)
    model = final.words + " (each site's personal one)" * final.is_deployed
    value = estimate_words(metric, results.estimate(metric, final.party))
    basis = "about " * results.noisy + basis
    text = f"At epoch {final.epoch}, the {final.title(run, metric)} of {model} is {value} on {basis}"
    if hides_classes:
        return f"{text}."
    text += (
        f", against {baseline_words(metric, baseline)}." if (baseline := results.baseline(metric)) else "."
    )
    if not isinstance(final.task, Binary):
        return text
    errors = (float(results.estimate(rate, final.party).value) for rate in (FNR, FPR))
    sensitivity, specificity = ("unknown" if math.isnan(error) else percent(1 - error) for error in errors)
    rates = f"its sensitivity is {sensitivity} and its specificity {specificity}"
    return f"{text} At the threshold {final.task.threshold:g} {rates}."


def trivial_model(run: Run, final: FinalModel) -> Iterator[Finding]:
    """Find a model whose interval does not clear the best constant prediction."""
    results, metric = final.results(run), final.metric_against_constant
    value, baseline = results.estimate(metric, final.party), results.baseline(metric)
    if not baseline or value.n < FEWEST or baseline.value == metric.bounds[metric.sign > 0]:
        return
    worst, best = (value.low, value.high)[:: metric.sign]
    if metric.sign * (worst - baseline.value) <= 0:
        verb = "is worse than" if metric.sign * (best - baseline.value) < 0 else "does not clearly beat"
        yield Finding(
            "trivial",
            f"In {final.title(run, metric)}, {final.words} {verb} a constant prediction.",
            f"It has {estimate_words(metric, value)}, against {baseline_words(metric, baseline)}.",
            FindingView(epoch=final.epoch),
            TrivialModel(metric.key, value, float(baseline.value)),
            cost=GRAVE,
            test="its 95% interval",
            discloses=Disclosure(by_class=bool(final.task.classes)),
        )
