"""What matters in a run, in sentences. Each module asks its questions of the final model."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import task_for
from fedvis.evaluation.results import metric_of
from fedvis.evaluation.scores import chosen_epoch
from fedvis.features.findings import gaps, sites, suspects
from fedvis.features.findings.averaging import averaging_loss
from fedvis.features.findings.bias import systematic_bias
from fedvis.features.findings.calibration import miscalibration
from fedvis.features.findings.deployed import as_deployed
from fedvis.features.findings.final_model import FinalModel, final_model
from fedvis.features.findings.finding import GRAVE, Finding, NullResult, Subgroup
from fedvis.features.findings.forgetting import forgotten_class
from fedvis.features.findings.headline import summary, trivial_model
from fedvis.features.findings.history import decline
from fedvis.features.findings.label_errors import label_errors
from fedvis.features.findings.logged import logged_findings
from fedvis.features.findings.methods import better_method
from fedvis.features.findings.personal import personal_models
from fedvis.features.findings.rivals import best_model, partial_models
from fedvis.features.findings.sites import PartyComparison
from fedvis.features.findings.slices import worst_class, worst_site, worst_slice
from fedvis.features.result import Columns, Result, attribute_columns
from fedvis.run import Run
from fedvis.run.metrics import Logged, Metric
from fedvis.run.task import Task, task_of
from fedvis.run.views import as_recorded, at_epoch, at_site

MOST_FINDINGS = 5
_MOST_OF_A_SITE = 2  # among those: one site's trouble shows in many ways. That it lost is never a repeat.

Question = Callable[[Run, FinalModel], Iterable[Finding | NullResult]]

# Findings of equal cost keep this order.
_QUESTIONS: tuple[Question, ...] = (
    better_method,
    sites.better_run,
    best_model,
    gaps.major_gaps,
    trivial_model,
    personal_models,
    sites.losing_sites,
    sites.gaining_sites,
    decline,
    forgotten_class,
    partial_models,
    averaging_loss,
    worst_slice,
    worst_class,
    worst_site,
    miscalibration,
    systematic_bias,
    label_errors,
    sites.better_party,
)
_ALIKE_AT_ANY_THRESHOLD = miscalibration, systematic_bias, label_errors
_OF_THE_MODEL_ALONE = gaps.major_gaps, trivial_model, worst_slice, worst_class, worst_site
_FOR_ONE_SITE = "site-loses", "site-gains"  # To decide for one site is to ask whether federating paid there.


@dataclass(frozen=True, eq=False)
class Findings(Result):
    """What matters about a run, and what was looked for in vain."""

    summary: str  # how good the final model is
    findings: tuple[Finding, ...]  # a handful at most, the costliest first
    further: tuple[Finding, ...]
    null_results: tuple[NullResult, ...]
    comparisons: tuple[PartyComparison, ...]
    final: FinalModel | None

    def columns(self) -> Columns:
        return attribute_columns(self.findings, ("kind", "text", "test", "cost"))

    def sentences(self) -> list[str]:
        return [self.summary, *(finding.text for finding in self.findings)]


def findings(
    run: Run,
    threshold: float | None = None,
    epoch: int | None = None,
    site: str | None = None,
    metric: str | None = None,
    value: str | None = None,
    tuned: bool = False,
) -> Findings:
    """Find what matters about the final model, as the run stood at an epoch and on one site's instances.

    Without `metric`, models are judged by the one that fits the task and the mix of classes.
    `value` is a value of each instance to judge in place of the scores.
    `tuned` says that the threshold was chosen for the final model's scores. It would be unfair to any other
    model, so models are then compared with each other at their default threshold.
    """
    run = at_site(at_epoch(as_recorded(run), None if epoch is None else chosen_epoch(run, epoch)), site)
    if metric is None:
        return _findings(run, task_of(run, threshold, None, value), None, tuned)
    chosen = metric_of(run, metric, task_of(run))
    if not chosen.sign:
        raise FedvisError(
            f"Neither a higher nor a lower {chosen.name} is known to be better, so findings cannot go by it. "
            "Choose another metric or, for one that you logged, give the Recorder higher_is_better=."
        )
    task = task_of(run, threshold, None, task_for(run, chosen, task_of(run)).value)
    return _findings(run, task, chosen, tuned)


@cached
def _findings(run: Run, task: Task, metric: Metric | None, tuned: bool) -> Findings:
    joined, shared = as_deployed(run), task.at(None) if tuned else task
    compared = None if isinstance(metric, Logged) else final_model(joined, shared, metric)
    final = compared and replace(compared, task=task)
    answers = list(suspects.suspects(run))
    judged = final if final and final.scored(joined) else None
    opening, logged = (
        ("", []) if final else logged_findings(run, metric if isinstance(metric, Logged) else None)
    )
    comparisons: tuple[PartyComparison, ...] = ()
    if judged and compared and judged.metric.sign and not judged.is_infinite(joined):
        models: dict[Question, FinalModel] = dict.fromkeys(_OF_THE_MODEL_ALONE, judged)
        models |= dict.fromkeys(_ALIKE_AT_ANY_THRESHOLD, judged.at_default_threshold)
        for question in _QUESTIONS:
            answers += _asked(joined, question, models.get(question, compared))
        comparisons = sites.comparisons(joined, compared)
    else:
        answers += logged or gaps.major_gaps(joined, final)
    answers += gaps.minor_gaps(joined, final)
    leading, further = _ranked(run, [answer for answer in answers if isinstance(answer, Finding)])
    return Findings(
        summary(joined, judged) if judged else opening,
        leading,
        further,
        tuple(dict.fromkeys(answer for answer in answers if isinstance(answer, NullResult))),
        comparisons,
        judged,
    )


@cached
def _asked(run: Run, question: Question, final: FinalModel) -> list[Finding | NullResult]:
    try:
        return list(question(run, final))
    except MissingData as error:  # The sites' summaries hold only what the sites chose to release.
        return [NullResult(str(error), False)]


def _ranked(run: Run, candidates: list[Finding]) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """Order the findings by their cost, and part the handful that lead from the further ones."""
    one_site = len(run.site_names) == 1
    leading, further, sites = list[Finding](), list[Finding](), Counter[Subgroup]()
    for finding in sorted(
        candidates,
        key=lambda each: (each.cost == GRAVE, one_site and each.kind in _FOR_ONE_SITE, each.cost),
        reverse=True,
    ):
        groups = finding.discloses.groups if finding.discloses else ()
        site = groups if len(groups) == 1 and groups[0].by == "site" and not one_site else ()
        sites.update(site)
        is_repeat = finding.kind != "site-loses" and any(sites[each] > _MOST_OF_A_SITE for each in site)
        (further if is_repeat or len(leading) == MOST_FINDINGS else leading).append(finding)
    return tuple(leading), tuple(further)
