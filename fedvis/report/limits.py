"""What the evidence cannot tell, and which items of the reporting guideline TRIPOD+AI a run can answer."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from fedvis.features.findings.deployed import deployed_name
from fedvis.features.personalisation.compute import is_personalised
from fedvis.report.evidence import ReportEvidence
from fedvis.run import Role
from fedvis.run.task import Binary, Multilabel, Regression

_ENOUGH_EVENTS = 100  # of each side: the usual rule of thumb for validating a model


class ChecklistItem(NamedTuple):
    numbers: str  # in the guideline
    topic: str
    section: str | None = None  # the anchor of the section that can answer it
    rest: str = ""  # what remains for the authors even then


_CHECKLIST = (
    ChecklistItem("3, 4", "Purpose, intended users and target population"),
    ChecklistItem("5, 6, 16", "Sources, dates and eligibility; how training and evaluation data differ"),
    ChecklistItem("7, 9, 11", "The inputs, their preparation, and missing values"),
    ChecklistItem("8", "How the outcome was defined and measured"),
    ChecklistItem("10", "Why the study has this size"),
    ChecklistItem("12a–c, 13, 22", "How the model was built", "training", "the model itself and its tuning"),
    ChecklistItem("12d, 23b", "Differences between sites", "by-site"),
    ChecklistItem("12e", "Calibration", "calibration"),
    ChecklistItem("12e", "Usefulness for decisions", "benefit"),
    ChecklistItem("14, 23a", "Fairness across subgroups", "subgroups", "which groups matter, and any remedy"),
    ChecklistItem("15", "The output and its threshold", "results", "the reasons for that threshold"),
    ChecklistItem("17 to 19", "Ethics, funding, protocol, sharing, and public involvement"),
    ChecklistItem("20, 21", "Participants and outcomes", "cohort", "exclusions, and other characteristics"),
    ChecklistItem("23a", "Performance, with intervals", "results"),
    ChecklistItem(
        "25 to 27", "Interpretation, limits and use in practice", "limits", "judgement of the field"
    ),
)


def checklist(sections: Collection[str]) -> list[ChecklistItem]:
    """Give the guideline's topics, each with its section only if the report has that."""
    return [item if item.section in sections else item._replace(section=None, rest="") for item in _CHECKLIST]


def limits(evidence: ReportEvidence | None) -> Iterator[str]:
    """Yield what stands between these figures and a claim about new data, the gravest first."""
    if evidence is None:
        yield (
            "The run holds no judged results of single instances or sites' summaries, so there is no cohort, "
            "interval, calibration, net benefit or subgroup. Logged metrics are shown as they were logged."
        )
        return
    yield from _of_the_threshold(evidence)
    yield from _of_the_sample(evidence)
    yield from _not_measured(evidence)
    yield (
        "A run does not show whether these instances were kept out of training, or guided the choice of the "
        "epoch or the settings. If they did, the figures are too good."
    )
    yield (
        "The intervals cover the chance of this sample. They do not cover another training seed, or drift"
        " over time."
    )


def _of_the_threshold(evidence: ReportEvidence) -> Iterator[str]:
    model = evidence.model
    if model.is_in_sample(None):
        apart = " One row of the performance table leaves those out." * bool(evidence.held_out)
        yield (
            "The threshold was chosen on instances that it is judged on. On new ones, the rate that it was "
            f"chosen for may lie anywhere in its interval.{apart}"
        )
    elif isinstance(model.task, Binary) and model.task == model.task.at(None):
        yield (
            "The threshold is the model's default. Nothing shows that it fits the costs of a miss and of "
            "a false alarm."
        )
    elif model.task != model.task.at(None):
        yield (
            f"The {model.task.threshold_name} was given. If it was chosen on these instances, new ones may "
            "fare worse."
        )


def _of_the_sample(evidence: ReportEvidence) -> Iterator[str]:
    model, run = evidence.model, evidence.model.run
    trained = {party.site for party in map(run.party, run.parties) if party.role is Role.LOCAL}
    if not run.site_names:
        yield (
            "The instances name no site, so the figures are pooled, and may hide a site where the model "
            "fails."
        )
    elif trained.issuperset(run.site_names) and not evidence.one_site:
        yield "Every site here also trained the model. How it does at a site that did not is untested."
    if isinstance(model.task, Binary) and (counts := model.counts()) is not None:
        tp, fp, tn, fn = counts
        if min(tp + fn, fp + tn) < _ENOUGH_EVENTS:
            yield (
                f"One of the two classes has fewer than {_ENOUGH_EVENTS} instances, commonly taken as the "
                "least for judging calibration."
            )
    if model.results().noisy:
        yield (
            "The sites added noise for privacy. The intervals include it, and counts marked ≈ are not exact. "
            "Each table has its own noise, so their figures need not agree."
        )
    elif run.groups is None:
        yield (
            "The intervals take the instances as independent. If one person or source has many, they are "
            "too narrow."
        )


def _not_measured(evidence: ReportEvidence) -> Iterator[str]:
    model = evidence.model
    if is_personalised(model.run) and model.party != deployed_name(model.run):
        yield (
            f"The tables are about {model.party}. Sites that deploy a personal model are judged by that only "
            "in the findings and against their own models."
        )
    if not evidence.by_class:
        yield "One class is so small that all figures by class are withheld, and calibration with them."
    if not evidence.subgroup_table:
        lack = "No subgroup, such as one by age or sex, has figures, so unequal performance would not show."
        way_out = "It takes such columns in the run, and --name-values for any that could hold people."
        if model.run.summaries and evidence.subgroups:
            way_out = "The sites counted theirs at other thresholds. fedvis counts --threshold adds one."
        elif model.run.summaries:
            way_out = "The sites name theirs with subgroups= in fedvis.site.log, or fedvis counts --subgroup."
        yield lack if evidence.one_site else f"{lack} {way_out}"
    if not isinstance(model.task, Binary):
        one = " A report on one class against the rest has them." * bool(model.run.classes)
        yield f"Sensitivity, specificity and net benefit take two sides, which this task does not have.{one}"
    if not evidence.has_calibration and isinstance(model.task, Multilabel):
        yield "There is no calibration of all labels together. A report on one label has it."
    elif isinstance(model.task, Regression):
        yield "Of the calibration, only the bias is measured: the mean of the prediction less the true value."
    elif not evidence.has_calibration:
        yield (
            "There is no calibration: it takes one probability for each prediction, and these results "
            "give none."
        )
    elif isinstance(model.task, Binary) and model.run.summaries:
        yield "Summaries give no calibration slope or intercept. Each site has them in its own run."
