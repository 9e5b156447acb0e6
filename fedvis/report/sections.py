"""Which charts a report holds. Unless instances are asked for, only panels that draw counts get in."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import ask
from fedvis.evaluation.evaluation import TRUTH, slice_keys
from fedvis.evaluation.results import (
    counted_parties,
    logged_metrics,
    metric_title,
    offered_metrics,
    simulated,
)
from fedvis.features.clusters.panels import CLUSTERS, PORTRAIT
from fedvis.features.clusters.summaries import looks
from fedvis.features.confusion.panels import CONFUSION
from fedvis.features.curves.panels import CALIBRATION, OPERATING, PRECISION_RECALL, ROC
from fedvis.features.distributions.panels import AGREEMENT, DISTRIBUTIONS
from fedvis.features.federation.compute import cost_name, logged_costs
from fedvis.features.federation.panels import (
    AGAINST,
    CLASS_DISTRIBUTION,
    COST,
    COSTS,
    PARTICIPATION,
    PRIVACY,
    PROGRESS,
    TOPOLOGY,
)
from fedvis.features.findings.compute import Findings
from fedvis.features.findings.panels import with_view
from fedvis.features.instance_table.panels import SEEDS, TABLE
from fedvis.features.labels.panels import LABELS
from fedvis.features.overlap.panels import OVERLAP
from fedvis.features.panel import Context, Drawing, Panel, show
from fedvis.features.parallel_coordinates.panels import LINES
from fedvis.features.parties.compute import shown_order
from fedvis.features.performance.panels import PERFORMANCE, logged_panels, shown_metric
from fedvis.features.personalisation.compute import is_personalised
from fedvis.features.personalisation.panels import PERSONALISATION
from fedvis.features.slices.charts import GIVEN, slice_table
from fedvis.features.slices.compute import Slices
from fedvis.features.slices.panels import SLICES, slices_panel
from fedvis.plot.crowds import NAMED
from fedvis.plot.party_charts import CROWD
from fedvis.report.options import ReportOptions
from fedvis.report.small_groups import DisclosureControl
from fedvis.report.tables import ReportTable
from fedvis.run import Run
from fedvis.run.task import Binary, Classification, Multiclass, Multilabel, OneVsRest, Quantity
from fedvis.view.selection import TruthIs, ValueIn
from fedvis.view.state import FOLLOWED, ViewState

_FEW_PARTIES = 6  # whose overlap fits half a page


@dataclass(frozen=True)
class Chart:
    title: str
    panel: Panel
    state: ViewState
    hint: str = ""
    wide: bool = False
    height: int = 300


@dataclass(frozen=True)
class Section:
    key: str  # its anchor in the page
    title: str
    charts: tuple[Chart, ...]
    site: str | None = None
    lead: str = ""  # the paragraph that it opens with
    table: ReportTable | None = None
    beside: bool = False  # Its table and its chart share the width.


def _slice_table(view: Context, table: Slices) -> Drawing:
    """The global model comes first, since on a phone only the first columns of a table are in sight."""
    run, state = view.run, view.state
    order = sorted(
        shown_order(run, state.epoch, state.lineup), key=lambda p: p != run.main_global(state.epoch)
    )
    return show(
        slice_table, ask(lambda _: table), lineup=tuple(order), order=GIVEN, clause=None, picks_class=False
    )


def hiding(state: ViewState, parties: Iterable[str]) -> ViewState:
    hidden = tuple(dict.fromkeys([*state.lineup.hidden, *parties]))
    return replace(state, lineup=replace(state.lineup, hidden=hidden))


def sections(
    run: Run, state: ViewState, result: Findings, options: ReportOptions, control: DisclosureControl
) -> list[Section]:
    """List the sections, for a `state` that selects nothing. Charts without data are dropped later."""
    if not run.epochs:
        return []
    state = FOLLOWED.put(state, result.final.party) if result.final else state
    scored, at = hiding(state, control.parties), f" at epoch {state.epoch}"
    if not control.by_class and (metric := shown_metric(run, state)) and metric.by_class:
        state, scored = (replace(each, metric=control.metric.key) for each in (state, scored))
    by_class = hiding(scored, control.partial_by_class(None)) if control.by_class else None
    parts = [
        Section("personal", f"Personal models{at}", tuple(_personal(run, scored, control))),
        Section(
            "performance",
            "Every model, by epoch",
            tuple(_performance(run, scored, by_class, result, options)),
        ),
        Section(
            "slices", f"Classes, sites and slices{at}", tuple(_slices(run, scored, result, options, control))
        ),
        Section("threshold", f"Errors and thresholds{at}", tuple(_threshold(run, scored, by_class, control))),
    ]
    if not options.one_site:
        parts.append(Section("audit", "Audit", tuple(_audit(state, result))))
        parts.append(Section("federation", "The federation", tuple(_federation(run, state, control))))
    if options.instances:
        parts.append(Section("instances", f"Instances{at}", tuple(_instances(run, state, result, options))))
    if options.sites:
        parts += _sites(run, scored, options, control)
    return parts


def _is_one_point(run: Run) -> bool:
    """Say whether the sites counted the global model in one of several epochs alone, which gives no curve."""
    if not (run.summaries and run.epochs[1:]):
        return False
    return sum(run.main_global(epoch) in counted_parties(run, epoch, None) for epoch in run.epochs) == 1


def _personal(run: Run, state: ViewState, control: DisclosureControl) -> Iterator[Chart]:
    """A site gets a row only if it may have figures of its own, and so may each of its models."""
    if not is_personalised(run) or (control.final and control.final.party in control.parties):
        return
    if control.final:
        withheld = {run.party(name).site for name in state.lineup.hidden if name in run.parties}
        withheld |= {run.party(name).site for name in run.parties} - set(control.sites)
        hidden = [name for name in run.parties if run.party(name).site in withheld]
        state = replace(hiding(state, hidden), metric=control.metric.key)
    yield Chart("On each site's own test set", PERSONALISATION, state, wide=True, height=200)


def _performance(
    run: Run, state: ViewState, by_class: ViewState | None, result: Findings, options: ReportOptions
) -> Iterator[Chart]:
    """Yield the metrics' charts. Those that tell classes apart take `by_class`, or are left out."""
    offered = offered_metrics(run, task := state.task(run))
    usual = (
        ("accuracy", "fpr", "fnr")
        if isinstance(task, Classification) and "accuracy" in offered
        else tuple(offered)[:2]
    )
    mentioned = [finding.view.metric for finding in (*result.findings, *result.further)]
    wanted = () if _is_one_point(run) else (*usual, *mentioned, state.metric)
    for metric in dict.fromkeys(name for name in wanted if name in offered):
        if view := by_class if offered[metric].by_class else state:
            name = metric_title(run, offered[metric], task)
            yield Chart(_capital(name), PERFORMANCE, replace(view, metric=metric))
    if not result.final:
        by_site = [] if (matrix := slices_panel(run, state)) is SLICES else [matrix]
        panels = [panel for panel in logged_panels(run, state) if panel.name != "second-metric"]
        yield from (
            Chart(panel.title, panel, state, panel.hint, wide=panel in by_site)
            for panel in (*by_site, *panels)
        )
    view = by_class if isinstance(task, Binary) else state
    if (
        view
        and (shown := len(set(counted_parties(run, state.epoch, task)) - set(view.lineup.hidden))) > 1
        and not options.one_site
    ):
        hint = "How the column's party treats the instances of the row's."
        wide, title = shown > _FEW_PARTIES, f"Overlap at epoch {state.epoch}"
        yield Chart(title, OVERLAP, view, hint, wide, height=560 if wide else 300)


def _slices(
    run: Run, state: ViewState, result: Findings, options: ReportOptions, control: DisclosureControl
) -> Iterator[Chart]:
    """Yield tables by class, by site, by what the findings speak of, and by what was asked for."""
    scored = [
        name for name in counted_parties(run, state.epoch, control.task) if name not in state.lineup.hidden
    ]
    if not (scored and result.final):
        return
    mentioned = [
        by for each in (*result.findings, *result.further) if each.redaction for by in each.redaction.by
    ]
    keys = [
        *([TRUTH] if isinstance(control.task, Multiclass | OneVsRest) else ()),
        "site",
        *mentioned,
        *sorted(options.named),
    ]
    keys = [by for by in keys if by != "site" or len(run.site_names) != 1]
    wanted = result.final.party, run.main_global(state.epoch), scored[0]
    party = next(name for name in wanted if name in scored)
    hint = f"The worst for {party} first."
    if control.fewest > 1:
        hint += f" No row has fewer than {control.fewest} instances."
    for by in dict.fromkeys(keys):
        if by in slice_keys(run) and options.may_name(run, by) and (table := _worst(control, by, party)):
            panel = replace(SLICES, draw=partial(_slice_table, table=table))
            yield Chart(
                f"{_capital(table.name if by != TRUTH else 'accuracy')} by {by}",
                panel,
                state,
                hint,
                wide=True,
                height=130 + 20 * len(table.labels),
            )


def _worst(control: DisclosureControl, by: str, party: str) -> Slices | None:
    try:
        return control.worst_slices(by, party)
    except MissingData:  # A site's summary holds only the tables that it chose.
        return None


def _noise_words(run: Run) -> str:
    return " The counts hold privacy noise." * any(site.epsilon for site in run.summaries.values())


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _threshold(
    run: Run, state: ViewState, by_class: ViewState | None, control: DisclosureControl
) -> Iterator[Chart]:
    rows = "Rows are the truth, columns what the party says." + _noise_words(run)
    if isinstance(control.task, Multilabel):
        if len(control.classes) == len(run.classes):
            yield Chart(LABELS.title, LABELS, state, wide=True, height=130 + 20 * min(len(run.classes), 30))
    elif isinstance(control.task, Multiclass):
        if control.classes:
            shown = by_class or state.with_scope(TruthIs(control.classes))
            yield Chart("Confusion", CONFUSION, shown, rows, wide=True)
        yield Chart("Calibration", CALIBRATION, state, CALIBRATION.hint)
    elif by_class and isinstance(control.task, Binary):
        yield Chart("Confusion", CONFUSION, by_class, rows, wide=True)
        yield Chart("ROC", ROC, by_class, "Dots mark the threshold.")
        yield Chart("Precision and recall", PRECISION_RECALL, by_class, "Dots mark the threshold.")
        hint = "What each party catches."
        yield Chart("Threshold for a false-positive rate", OPERATING, by_class, hint)
        yield Chart("Calibration", CALIBRATION, by_class, CALIBRATION.hint)


def _audit(state: ViewState, result: Findings) -> Iterator[Chart]:
    from fedvis.features.audit.charts import PARTY
    from fedvis.features.audit.panels import EVIDENCE

    for finding in result.findings:
        if finding.view.tab == "audit":
            yield Chart("Evidence", EVIDENCE, PARTY.put(state, finding.view.party))


def _federation(run: Run, state: ViewState, control: DisclosureControl) -> Iterator[Chart]:
    if len(run.epochs) > 1:
        yield Chart("Participation", PARTICIPATION, state, "Who trained in which epoch.")
    yield Chart(
        "Classes held", CLASS_DISTRIBUTION, hiding(state, control.small_holders()), CLASS_DISTRIBUTION.hint
    )
    yield Chart("Groups and servers", TOPOLOGY, state, TOPOLOGY.hint)
    for metric, against in (("seconds", "seconds"), ("bytes_up", "bytes")):
        if metric in logged_costs(run):
            title = f"Cost in {cost_name(run, metric)}"
            yield Chart(title, COSTS, COST.put(state, metric))
        if shown_metric(run, state) and not _is_one_point(run):
            spent = f"simulated {against}" if simulated(run, metric) else against
            yield Chart(f"Progress against {spent}", PROGRESS, AGAINST.put(state, against))
    if "epsilon" in logged_metrics(run):
        yield Chart("Privacy spent", PRIVACY, state, PRIVACY.hint)


def _instances(run: Run, state: ViewState, result: Findings, options: ReportOptions) -> Iterator[Chart]:
    if options.one_site:
        state = state.with_site(run.site_names[0])
    if isinstance(task := state.task(run), Quantity):  # Their extremes are single instances.
        panels = (DISTRIBUTIONS,) if task.value else (AGREEMENT, DISTRIBUTIONS)
        yield from (Chart(panel.title, panel, state) for panel in panels)
    yield Chart("Clusters", CLUSTERS, state, "Instances that are scored alike.")
    if looks(run):
        yield Chart("In common", PORTRAIT, state, "What the instances look like.")
    yield Chart("Parallel coordinates", LINES, state, "A line for each instance.", wide=True)
    yield Chart("Seeds", SEEDS, state, SEEDS.hint)
    yield Chart("Where the parties disagree most", TABLE, state)
    for number, finding in enumerate(result.findings, 1):
        if finding.kind in ("averaging-loss", "label-errors"):
            there = with_view(state, finding.view)
            yield Chart(f"Behind finding {number}", TABLE, there, finding.headline)


def _sites(
    run: Run, state: ViewState, options: ReportOptions, control: DisclosureControl
) -> Iterator[Section]:
    if not (names := run.site_names):
        raise FedvisError(f"{run.name} has no column site, so it has no sites to give a page each.")
    if not options.may_name(run, "site"):
        trained = {run.party(name).site for name in run.parties}
        names = tuple(name for name in names if name in trained)
    parties = [run.party(name) for name in run.parties]
    for number, site in enumerate(names, 1):
        if control.sites.get(site, 0) >= options.min_group:
            scope = ValueIn("site", (site,))
            own = replace(hiding(state, control.sparse(scope)), metric=control.metric.key).with_scope(scope)
            its_own = [party.name for party in parties if party.site == site]
            own = NAMED.put(own, json.dumps(its_own[:CROWD]))
            charts = [
                Chart(
                    f"{_capital(control.metric.title(control.task))} on its instances",
                    PERFORMANCE,
                    own,
                    "Faint: on all that it scored.",
                )
            ] * (not _is_one_point(run))
            if site in control.sites_by_class and isinstance(control.task, Classification):
                others = [p.name for p in parties if p.site not in (None, site) and len(parties) > CROWD]
                by_class = hiding(own, [*control.partial_by_class(scope), *others])
                charts.append(
                    Chart(
                        f"Confusion on its instances at epoch {state.epoch}",
                        CONFUSION,
                        by_class,
                        _noise_words(run).strip(),
                    )
                )
            yield Section(f"site-{number}", f"Site {site}", tuple(charts), site)
