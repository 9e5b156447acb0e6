"""What a report opens with: whether the stated requirements hold or, with none, what the evidence shows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from fedvis.evaluation.evaluation import TRUTH, slice_keys
from fedvis.evaluation.results import metric_title
from fedvis.features.findings.compute import Findings
from fedvis.features.findings.sites import unjudged_sites
from fedvis.features.findings.suspects import Suspects
from fedvis.features.gate.verdicts import Failure, Gate, Verdict
from fedvis.report.evidence import ReportEvidence
from fedvis.report.options import ReportOptions
from fedvis.report.small_groups import MOST_ROWS, DisclosureControl
from fedvis.report.tables import EMPTY, WITHHELD, Cell, estimate_cell, format_value
from fedvis.run import Run
from fedvis.view.selection import parts_of
from fedvis.words import counted, listed

_OUTCOMES = {
    None: "met",
    Failure.VALUE: "not met",
    Failure.INTERVAL: "unproven: the interval is too wide",
    Failure.NOISE: "unproven: the summaries leave it in doubt",
    Failure.UNDEFINED: "unproven: there is no value",
    Failure.INCOMPLETE: "unproven: results are missing",
}
_PAID = {1: "paid for", -1: "did not pay for", 0: "made no proven difference for"}


@dataclass(frozen=True)
class Conclusion:
    tone: str  # "gain", "loss" or empty, as the page colours it
    headline: str
    detail: str


@dataclass(frozen=True)
class Requirement:
    """One row of the table of requirements: a rule, on one slice or on several that may not show."""

    rule: str
    on: str
    value: Cell
    note: str  # beside the outcome
    outcome: str
    passed: bool


def gate_conclusion(gate: Gate) -> Conclusion:
    rules = {verdict.rule for verdict in gate.verdicts}
    failed = {verdict.rule for verdict in gate.verdicts if not verdict.passed}
    broken = {verdict.rule for verdict in gate.verdicts if verdict.failure is Failure.VALUE}
    total, unproven = counted(len(rules), "requirement"), len(failed - broken)
    if not failed:
        headline = f"Passed: all {total} are met." if len(rules) > 1 else "Passed: the requirement is met."
    else:
        parts = [f"{len(broken)} not met"] * bool(broken) + [f"{unproven} unproven"] * bool(unproven)
        headline = f"Not passed: {' and '.join(parts)}, of {total}."
    doubts = {
        "Some are met by the value, but not over its whole interval.": any(map(_is_marginal, gate.verdicts)),
        "A threshold was chosen on the instances that it is judged on.": any(
            v.in_sample for v in gate.verdicts
        ),
    }
    return Conclusion("loss" if failed else "gain", headline, " ".join(filter(doubts.get, doubts)))


def _is_marginal(verdict: Verdict) -> bool:
    return verdict.passed and bool(verdict.subject and verdict.subject.is_marginal)


def evidence_conclusion(result: Findings, evidence: ReportEvidence | None) -> Conclusion:
    """Say how the model stands to the best prediction that ignores the instance."""
    unstated = "No requirement was stated, so this is neither a pass nor a fail."
    for finding in (*result.findings, *result.further):
        if isinstance(finding.evidence, Suspects):
            who = counted(len(finding.evidence.parties), "party", "parties")
            return Conclusion("loss", f"The audit suspects {who}, so the results may not be sound.", unstated)
    if not result.final and result.summary:
        return Conclusion("", "The run holds logged metrics alone, with no interval to judge by.", unstated)
    if not evidence:
        return Conclusion("", "The run holds too little to judge its model.", unstated)
    model = evidence.model
    if model.lack(None):
        return Conclusion("", "Not every site has a threshold that reaches the aim.", unstated)
    if (metric := evidence.headline).by_class and not evidence.by_class:
        return Conclusion("", "One class has too few instances to judge the model here.", unstated)
    estimate, baseline = model.estimate(metric), model.results().baseline(metric)
    if math.isnan(estimate.value):
        return Conclusion("", "The run holds too little to judge its model.", unstated)
    name, value = metric_title(model.run, metric, model.task), format_value(metric, float(estimate.value))
    if not (baseline and metric.sign) or math.isnan(estimate.low):
        return Conclusion("", f"The model's {name} is {value}.", unstated)
    worst, best = sorted(metric.sign * (end - baseline.value) for end in (estimate.low, estimate.high))
    standing = "clearly better than" if worst > 0 else "worse than" if best < 0 else "not clearly better than"
    return Conclusion(
        "" if worst > 0 else "loss", f"In {name}, the model is {standing} {baseline.words}.", unstated
    )


def federating_words(run: Run, result: Findings) -> str:
    """Say for which sites federating paid, by their own instances and their hardest standalone model."""
    rows = [row for row in result.comparisons if row.is_primary and row.site]
    verdicts = {row.site: row.verdict for row in sorted(rows, key=lambda row: -row.verdict) if row.site}
    unjudged = (
        unjudged_sites(run, rows) if result.final and result.final.is_global and not run.compared else []
    )
    parts = [
        f"{words} {sites}"
        for verdict, words in _PAID.items()
        if (
            sites := listed(site for site, own in verdicts.items() if own == verdict and site not in unjudged)
        )
    ]
    parts += [f"cannot be judged for {listed(unjudged)}"] * bool(unjudged)
    return f"Against training alone, federating {'; it '.join(parts)}." if parts else ""


def requirements(
    run: Run, gate: Gate, control: DisclosureControl, options: ReportOptions
) -> Iterator[Requirement]:
    """Yield a row for each verdict. Slices that may not be named, or are too many, share one."""
    for _, group in groupby(gate.verdicts, key=lambda verdict: verdict.rule):
        verdicts = list(group)
        own = sorted(verdicts, key=bool)[:MOST_ROWS] if len(verdicts) > MOST_ROWS else verdicts
        named, valued = _allowed(run, own, control, options)
        rows = {
            id(verdict): _row(verdict, figures, with_reason=bool(run.summaries) and control.fewest == 1)
            for verdict, name, figures in zip(own, named, valued, strict=True)
            if name
        }
        yield from rows.values()
        if rest := [verdict for verdict in verdicts if id(verdict) not in rows]:
            failing = sum(not verdict.passed for verdict in rest)
            outcome = f"not met, or unproven, on {failing:,}" if failing else "met"
            on = (
                counted(len(rest), f"{'other ' * bool(rows)}value")
                + f" of {rest[0].subject and rest[0].subject.each}"
            )
            yield Requirement(rest[0].rule, on, WITHHELD, "", outcome, not failing)


def _allowed(
    run: Run, verdicts: Sequence[Verdict], control: DisclosureControl, options: ReportOptions
) -> tuple[list[bool], list[bool]]:
    """Say of one rule's verdicts whose slice may be named, and whose figures may be given."""
    subjects = [verdict.subject for verdict in verdicts if verdict.subject]
    each = next((subject.each for subject in subjects), None)
    valued = control.allows_all([v.subject.discloses if v.subject else None for v in verdicts])
    if each is None:
        return [True] * len(verdicts), valued
    keys, trained = slice_keys(run), {run.party(name).site for name in run.parties}
    by = next((key for key in (each, f"feature: {each}", TRUTH) if key in keys), None)
    nameable = by is None or (each == "site" and not run.site_names) or options.may_name(run, by)
    named = []
    for verdict in verdicts:
        selections = verdict.subject.discloses.selections if verdict.subject else ()
        value = parts_of(selections[0])[-1] if selections else None
        is_party = each == "site" and str(verdict.slice).removeprefix("site = ") in trained
        named.append(is_party or (nameable and (value is None or control.is_large(value))))
    return named, valued


def _row(verdict: Verdict, with_figures: bool, with_reason: bool) -> Requirement:
    """The gate's own reason for a missing value may hold any figure, so it shows only `with_reason`."""
    value, note = EMPTY, verdict.remark * (with_reason and verdict.failure is Failure.UNDEFINED)
    if subject := verdict.subject:
        estimate = verdict.estimate
        value = estimate_cell(subject.metric, estimate) if with_figures else WITHHELD
        if with_figures and subject.has_rival and not math.isnan(verdict.bound):
            note = f"against {format_value(subject.metric, verdict.bound)}"
        elif with_figures and _is_marginal(verdict):
            note = "but not over its whole interval"
    return Requirement(
        verdict.rule,
        (verdict.slice or "").removeprefix("site = "),
        value,
        note,
        _OUTCOMES[verdict.failure],
        verdict.passed,
    )
