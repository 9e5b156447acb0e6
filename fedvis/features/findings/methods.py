"""Which method of a sweep is better. The seed is the unit, since one run cannot tell method from luck."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedvis.errors import FedvisError
from fedvis.features.compare.compute import Question, compare, trials_of, unsound
from fedvis.features.compare.tables import verdict
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import GRAVE, Disclosure, Evidence, Finding, FindingView, NullResult
from fedvis.run import Run
from fedvis.words import counted, listed

_KIND = "better-method"


@dataclass(frozen=True)
class MethodMeans(Evidence):
    metric: str
    means: dict[str, float]  # over the seeds, the best first


def has_seeds(run: Run) -> bool:
    """Say whether runs are set side by side, of which some repeat a method."""
    methods = [trial.method for trial in trials_of(run, None)] if run.compared else []
    return len(set(methods)) < len(methods)


def better_method(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Give the verdict of `fedvis compare`."""
    if not has_seeds(run):
        return
    threshold = None if final == final.at_default_threshold else final.task.threshold
    try:
        result = compare(run, Question(final.metric.key, threshold=threshold, site=run.site), False)
    except FedvisError as error:
        yield NullResult(str(error), False, kind=_KIND)
        return
    means = (
        f"{final.metric.format(m.mean, 1)} for {m.name} ({counted(len(m.judged), 'run')})"
        for m in result.methods
    )
    doubts = "".join(f"{doubt} " for doubt in unsound(result.methods, None))
    yield Finding(
        _KIND,
        verdict(result),
        f"{doubts}The means are {listed(means, 4)}. fedvis compare gives the tests. "
        f"All else here is about one run, {final.party}.",
        FindingView("compare", final.epoch),
        MethodMeans(final.metric.key, {method.name: method.mean for method in result.methods}),
        cost=GRAVE,
        test="a t test over the seeds, with Holm's correction for every pair of methods",
        discloses=Disclosure(by_class=final.tells_classes(final.metric)),
    )
