"""One HTML file that needs nothing else: no script, no font, no network."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.results import evaluation, metric_of
from fedvis.features.contributions.replay import with_dropped
from fedvis.features.federation.compute import compaction, constituent_runs, reconstruction, size_summary
from fedvis.features.findings.compute import Findings, findings, summary
from fedvis.features.findings.deployed import as_deployed
from fedvis.features.findings.final_model import final_model
from fedvis.features.findings.finding import FEWEST, Finding
from fedvis.features.findings.sites import site_table, table_note
from fedvis.features.gate.rules import TargetRate
from fedvis.features.gate.thresholds import JudgedModel
from fedvis.features.gate.verdicts import Gate
from fedvis.files import atomic_write
from fedvis.frontends.matplotlib import figure
from fedvis.progress import steps
from fedvis.report import one_site, verdict
from fedvis.report.cohorts import held_out_cohort, site_cohorts, subgroup_cohorts, subgroup_keys
from fedvis.report.demographics import demographic_columns
from fedvis.report.evidence import ReportEvidence, operating_words
from fedvis.report.limits import checklist, limits
from fedvis.report.naming import allowed_keys, source_column
from fedvis.report.options import ReportOptions
from fedvis.report.sections import Chart, Section, sections
from fedvis.report.small_groups import DisclosureControl
from fedvis.report.tables import all_metrics, reportable_metrics
from fedvis.run import Run
from fedvis.run.metrics import BALANCED_ACCURACY
from fedvis.run.task import Binary
from fedvis.run.views import as_recorded, at_epoch, at_site, own_models
from fedvis.view.state import ViewState
from fedvis.words import counted, listed

SUFFIXES = (".html", ".htm")
_NARROW, _WIDE = 460, 960
_KEPT_OF_STATE = "metric", "threshold", "thresholded", "positive", "value", "lineup", "k"
# The sections that show a kind of finding, the best first. Any other is shown by the performance charts.
_SHOWN_BY = {
    "suspect": ("audit",),
    "personalisation": ("personal",),
    "site-loses": ("personal", "sites"),
    "site-gains": ("sites",),
    "averaging-loss": ("instances", "slices"),
    "label-errors": ("instances", "threshold"),
    "worst-class": ("slices", "threshold"),
    "calibration": ("calibration",),
    "bias": ("results",),
    "trivial": ("results",),
    "worst-site": ("results",),
    "worst-slice": ("subgroups", "slices"),
    "forgotten-class": ("federation",),
}


@dataclass(frozen=True)
class _Figure:
    chart: Chart
    address: str  # a data URI


def write_report(
    run: Run,
    state: ViewState,
    path: Path,
    *,
    sites: bool = False,
    instances: bool = False,
    name_values: Sequence[str] = (),
    min_group: int = FEWEST,
    gate: Gate | None = None,
    target: TargetRate | None = None,
    metric: str | None = None,
) -> None:
    """Write the run as it stood at the state's epoch: a verdict, the evidence for it, and charts.

    The verdict is that of `gate`, if given. Decisions are at the state's threshold, or one for `target`.
    Findings go by `metric` if it has a direction, and otherwise by the one that fits the task.
    Raw instances get in only with `instances`. The state's selection never does: it may be one of them.
    `name_values` are columns and features whose values may be named, even if they could be people.
    With the state's site, it is for that site: about its instances, its own models and the global ones.
    """
    if path.suffix.lower() not in SUFFIXES:
        raise FedvisError(f"{path}: a report is a web page, so its name must end in .html.")
    site = state.site
    run = at_epoch(as_recorded(run), state.epoch)
    # The average without a party bears that party's name, which is not for another site to see.
    run = with_dropped(run, state.dropped) if site is None else at_site(run, site)
    run = as_deployed(run)
    named = allowed_keys(run, [*name_values, *(["site"] if site else [])])
    options = ReportOptions(site is not None, sites, instances, named, min_group)
    if site and (size := evaluation(run, task=state.task(run)).units) < _fewest(run, options):
        few = counted(size, "labelled instance" if run.groups is None else "group")
        raise FedvisError(
            f"{run.name} has {few}, which a report would single out. fedvis report --instances allows that."
        )
    kept = {name: getattr(state, name) for name in _KEPT_OF_STATE}
    page = _page(run, ViewState(state.epoch, theme="light", **kept), options, gate, target, metric)
    with atomic_write(path) as scratch:
        scratch.write_bytes(page.encode(errors="replace"))


def _fewest(run: Run, options: ReportOptions) -> int:
    """Give the smallest group that may have figures. What is differentially private stays so in any form."""
    is_private = run.summaries and all(each.epsilon is not None for each in run.summaries.values())
    return 1 if options.instances or is_private else options.min_group


def _at_target(run: Run, state: ViewState, target: TargetRate) -> ViewState:
    """Move the threshold to where the target puts it, so that findings and charts follow."""
    task = state.task(run)
    if not (isinstance(task, Binary) and (final := final_model(run, task))):
        hint = " With many classes, add --class." * (len(run.classes) > 2)
        raise FedvisError(f"A threshold for a {target.rate} takes a model's scores for two sides.{hint}")
    model = JudgedModel(run, final.epoch, final.party, task, target)
    if target.per_site:
        return state
    if lack := model.lack(None):
        raise FedvisError(f"The threshold cannot be chosen: {lack}.")
    return state.with_threshold(next(point.threshold for point in model.points().values() if point))


def _findings_metric(run: Run, state: ViewState, name: str | None) -> str | None:
    """Findings take no single class, so a metric of one is only charted."""
    if name is None:
        return state.value
    metric = metric_of(run, name, state.task(run))
    return metric.key if metric.sign and evaluation(run).answers(metric) else state.value


def _page(
    run: Run,
    state: ViewState,
    options: ReportOptions,
    gate: Gate | None,
    target: TargetRate | None,
    metric: str | None,
) -> str:
    everyone, run = run, own_models(run) if options.one_site else run
    state = _at_target(run, state, target) if target else state
    metric, tuned = _findings_metric(run, state, metric), bool(target and not target.per_site)
    ask = partial(findings, threshold=state.chosen_threshold, metric=metric, tuned=tuned)
    result = one_site.own_findings(everyone, run, ask) if options.one_site else ask(run)
    result = replace(result, findings=_declared(result.findings), further=_declared(result.further))
    final, everything = result.final, (*result.findings, *result.further)
    control = DisclosureControl(
        run, final, state, _fewest(run, options), 1 if options.instances else options.min_group
    )
    if not control.by_class:  # What a test could have missed is a figure of the small class too.
        kept = (null for null in result.null_results if not (null.answered and null.tests))
        result = replace(result, null_results=tuple(kept))
    mentioned = [by for finding in everything if finding.redaction for by in finding.redaction.by]
    unnamed = (by for by in (*mentioned, *["site"] * bool(run.site_names)) if not options.may_name(run, by))
    withheld = {by: source_column(run, by) for by in unnamed}
    # Of two groups that nearly coincide the first gets its figures, so the order is that of importance.
    required = list(verdict.requirements(run, gate, control, options)) if gate is not None else []
    redacted = [_redacted(finding, withheld, control) for finding in everything]
    model = JudgedModel(run, final.epoch, final.party, state.task(run), target) if final else None
    evidence = _evidence(model, control, options, mentioned) if model else None
    main = _drawn(run, evidence.sections(state) if evidence else ())
    appendix = _drawn(run, sections(run, state, result, options, control))
    compared = [row for row in result.comparisons if control.allows_row(row)]
    header, rows = site_table(final, compared)
    for cells, row in zip(rows, (row for row in compared if row.site), strict=False):
        if not control.allows_figures(row):  # A verdict is no figure.
            cells[-4:-1] = "", "", "withheld"
    anchors = {"findings": "Findings"} | {part.key: part.title for part, _ in main}
    if rows:
        anchors["sites"] = (
            "Against the site's own models" if options.one_site else "Was it worth it for each site?"
        )
    anchors["limits"] = "What this evidence cannot tell"
    anchors |= {part.key: part.title for part, _ in appendix} | {"settings": "Settings"}
    noted = [] if options.one_site else list(_noted_settings(run))
    covered = [*anchors, *["by-site"] * bool(evidence and evidence.sites[1:]), *["training"] * bool(noted)]
    compared_at = final.task.at(None).threshold if final and tuned and final.has_given_threshold else None
    loader = PackageLoader("fedvis.report", ".")
    pages = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return pages.get_template("report.html").render(
        name=run.name,
        about=size_summary(as_recorded(run), for_report=True),
        reconstruction=reconstruction(run),
        compaction=compaction(run),
        instances=options.instances and run.size > 0,
        one_site=options.one_site,
        conclusions=_conclusions(result, evidence, control, options, gate, compared_at),
        requirements=required,
        figures=evidence.key_figures() if evidence else (),
        operating_point=operating_words(model) if model else "",
        federating="" if options.one_site else verdict.federating_words(run, result),
        result=result,
        summary=summary(run, final, control.by_class) if final else result.summary,
        compared_at=compared_at,
        shared_threshold=state.threshold if target and target.per_site else None,
        findings=[(finding, _anchor(finding, anchors)) for finding in redacted],
        withheld=listed(withheld.values()),
        fewest=_limit_words(run, options.min_group),
        left_out=list(_left_out(run, options, control)),
        metrics=all_metrics(evidence.model, evidence.sites[0], evidence.reportable) if evidence else (),
        anchors=anchors,
        header=header,
        rows=rows,
        note=table_note(compared, sum(bool(row.site) for row in result.comparisons) - len(rows)),
        main=main,
        appendix=appendix,
        limits=list(limits(evidence)),
        checklist=checklist(covered),
        settings=[
            *_settings(result),
            *(() if options.one_site else _of_the_federation(run, state)),
            *noted,
        ],
    )


def _evidence(
    model: JudgedModel, control: DisclosureControl, options: ReportOptions, mentioned: Sequence[str]
) -> ReportEvidence | None:
    if model.party in control.parties or model.party not in model.results().parties:
        return None
    final = control.final
    headline = model.results().default_metric()
    if final and final.task == model.task:
        headline = final.metric_against_constant
    if model.target and not (final and final.metric_is_chosen):
        headline = BALANCED_ACCURACY
    keys = subgroup_keys(model, options, mentioned)
    sites, held_out = site_cohorts(model, control, options), held_out_cohort(model, control)
    subgroups = [cohort for by in keys for cohort in subgroup_cohorts(model, control, by)]
    smallest = min(model.results(cohort.selection).units for cohort in (*sites, *subgroups))
    metrics = reportable_metrics(model, has_tenths=control.fewest == 1 or smallest >= 10 * control.fewest)
    demographics = demographic_columns(model, control, keys, sites, subgroups)
    return ReportEvidence(
        model, metrics, headline, sites, held_out, subgroups, demographics, options.one_site
    )


def _conclusions(
    result: Findings,
    evidence: ReportEvidence | None,
    control: DisclosureControl,
    options: ReportOptions,
    gate: Gate | None,
    compared_at: float | None,
) -> list[verdict.Conclusion]:
    """Give the gate's verdict and the site's answer; with neither, the evidence's."""
    stated = [verdict.gate_conclusion(gate)] if gate is not None else []
    if options.one_site and (
        answer := one_site.conclusion(control.run, result, control.allows_figures, compared_at)
    ):
        stated.append(answer)
    return stated or [verdict.evidence_conclusion(result, evidence)]


def _drawn(run: Run, parts: Iterable[Section]) -> list[tuple[Section, list[_Figure]]]:
    """Draw each section's charts, and leave out a section that is then empty."""
    drawn = (
        (
            part,
            list(filter(None, (_figure(run, chart) for chart in steps(part.charts, "Drawing the report")))),
        )
        for part in parts
    )
    return [(part, pictures) for part, pictures in drawn if pictures or part.table]


def _declared(candidates: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drop each finding that does not say what it discloses, since it may name anyone."""
    return tuple(finding for finding in candidates if finding.discloses is not None)


def _figure(run: Run, chart: Chart) -> _Figure | None:
    try:
        scene = chart.panel.scene(run, chart.state, _WIDE if chart.wide else _NARROW, chart.height)
    except MissingData:
        return None
    return _Figure(chart, f"data:image/svg+xml;base64,{b64encode(figure(scene, 'light', 'svg')).decode()}")


def _redacted(finding: Finding, withheld: Mapping[str, str], control: DisclosureControl) -> Finding:
    """Remove what a finding may not tell. `withheld` maps the keys that it may not name to their columns."""
    finding = finding.redacted(withheld)
    if finding.discloses is not None and control.allows(finding.discloses):
        return finding
    limit = _limit_words(control.run, control.fewest)
    return replace(finding, detail=f"Its figures could give away a group of fewer than {limit}.")


def _limit_words(run: Run, fewest: int) -> str:
    """In a run with groups, it is they that disclosure control counts."""
    return counted(fewest, "instance") if run.groups is None else f"{fewest:,} patients or users"


def _left_out(run: Run, options: ReportOptions, control: DisclosureControl) -> Iterator[str]:
    """Yield what a reader would miss. Of the sites only the parties' are named, as they are anyway."""
    if not options.one_site and (holders := listed(control.small_holders())):
        yield f"the classes held by {holders}"
    if not control.final or control.fewest == 1:
        return
    trained, joined = [run.party(name).site for name in run.parties], set(run.site_names) - set(control.sites)
    if sites := listed(site for site in trained if site in joined):
        yield f"the instances of {sites}"
    if columns := listed(by for by in sorted(options.named - {"site"}) if not control.slices_shown(by).any()):
        yield f"the values of {columns}"
    if control.parties:
        yield f"the scores of {listed(control.parties)}"
    if not control.by_class:
        yield "each class" if run.binary or not control.classes else "the rarest classes"
        return
    if sites := listed(site for site in trained if site in control.sites.keys() - control.sites_by_class):
        yield f"each class at {sites}"
    if parties := listed(name for name in control.partial_by_class(None) if name not in control.parties):
        yield f"each class under {parties}"


def _anchor(finding: Finding, anchors: Mapping[str, str]) -> str | None:
    """Give the section that shows a finding."""
    wanted = _SHOWN_BY.get(finding.kind, ())
    if finding.kind not in ("gap", "suspect"):
        wanted += ("performance",)
    return next((key for key in wanted if key in anchors), None)


def _settings(result: Findings) -> Iterator[tuple[str, str]]:
    yield "made with", f"fedvis {version('fedvis')}"
    if result.final:
        yield "findings are about", f"{result.final.party} at epoch {result.final.epoch}"


def _of_the_federation(run: Run, state: ViewState) -> Iterator[tuple[str, str]]:
    if state.lineup.hidden:
        yield "parties hidden in the charts", ", ".join(state.lineup.hidden)
    if run.summaries:
        yield "pooled from the counts of", ", ".join(run.site_names)


def _noted_settings(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the training's settings. Notes other than "settings" may hold paths, so none is told."""
    for name, source in constituent_runs(run).items():
        noted = source.notes.get("settings")
        for key, value in noted.items() if isinstance(noted, dict) else ():
            yield f"{name}: {key}" if run.compared else key, _spelled(value)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
