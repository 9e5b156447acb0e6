"""Which charts a report holds. Unless instances are asked for, only panels that draw counts get in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from fedvis.charts.metrics.slices import GIVEN, slice_table
from fedvis.errors import FedvisError
from fedvis.panels import clustering
from fedvis.panels.confusion import CONFUSION
from fedvis.panels.findings import at_place
from fedvis.panels.panel import Context, Drawing, Panel, show
from fedvis.panels.performance import PERFORMANCE
from fedvis.panels.tabs import federation as hub
from fedvis.panels.tabs import slices, threshold
from fedvis.queries import federation
from fedvis.queries.cache import Query, ask
from fedvis.queries.findings import Findings
from fedvis.queries.findings.finding import FEWEST
from fedvis.queries.metrics.counts import counted_parties
from fedvis.queries.metrics.lineup import shown_rows
from fedvis.queries.metrics.performance import LOGGED, metrics, performance, simulated
from fedvis.queries.metrics.slices import TRUTH, Slices, slice_keys, worst_slices
from fedvis.queries.scores import two_sided
from fedvis.report.naming import is_safe_to_name
from fedvis.run import Run
from fedvis.run.at_site import at_all_sites
from fedvis.view.selection import ValueIn
from fedvis.view.state import FOLLOWED, Lineup, ViewState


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
    all_sites: bool = False  # even in the report of one


@dataclass(frozen=True)
class Extras:
    """What a report holds only on request."""

    sites: bool = False  # a page for each
    instances: bool = False
    named: frozenset[str] = frozenset()  # the `slice_keys` whose values it may name

    def may_name(self, run: Run, by: str) -> bool:
        return self.instances or by in self.named or is_safe_to_name(run, by, sites=self.sites)


def _global_first(run: Run, epoch: int, lineup: Lineup) -> dict[str, int]:
    """On a phone only the first columns of a table are in sight."""
    rows, main = shown_rows(run, epoch, lineup), run.main_global(epoch)
    return {party: rows[party] for party in sorted(rows, key=lambda party: party != main)}


def _slice_table(view: Context, found: Query[Slices]) -> Drawing:
    rows = ask(_global_first, view.state.epoch, view.state.lineup)
    return show(slice_table, found, rows, metric="accuracy", order=GIVEN, clause=None, picks_class=False)


def sections(run: Run, state: ViewState, found: Findings, extras: Extras) -> list[Section]:
    """`state` selects nothing. A chart that the run lacks the data for is dropped when it is drawn."""
    if not run.epochs:
        return []
    state = FOLLOWED.put(state, found.final.party) if found.final else state
    at = f" at epoch {state.epoch}"
    parts = [
        Section("performance", "Performance", tuple(_performance(run, state, found))),
        Section("slices", f"Classes, sites and slices{at}", tuple(_slices(run, state, found, extras))),
        Section("threshold", f"Errors and thresholds{at}", tuple(_threshold(run, state))),
        Section("audit", "Audit", tuple(_audit(state, found)), all_sites=True),
        Section("federation", "The federation", tuple(_federation(run, state)), all_sites=True),
    ]
    if extras.instances:
        parts.append(Section("instances", f"Instances{at}", tuple(_instances(run, state, found))))
    if extras.sites:
        parts += _sites(run, state, extras)
    return parts


def _performance(run: Run, state: ViewState, found: Findings) -> Iterator[Chart]:
    offered = metrics(run, state.positive)
    usual = ("accuracy", "fpr", "fnr") if "accuracy" in offered else offered[:2]
    spoken = [finding.place.metric for finding in (*found.findings, *found.further)]
    for metric in dict.fromkeys(name for name in (*usual, *spoken, state.metric) if name in offered):
        name = performance(run, metric, threshold=state.threshold, positive=state.positive).name
        yield Chart(name[0].upper() + name[1:], PERFORMANCE, replace(state, metric=metric))
    if len(run.parties) > 1:
        hint = "How the column's party treats the instances of the row's."
        yield Chart(f"Overlap at epoch {state.epoch}", clustering.OVERLAP, state, hint)


def _slices(run: Run, state: ViewState, found: Findings, extras: Extras) -> Iterator[Chart]:
    """By class, by site, by what the findings speak of, and by what was asked for."""
    if not (scored := counted_parties(run, state.epoch)):
        return
    spoken = [each.discreet.by for each in (*found.findings, *found.further) if each.discreet]
    keys = [*(() if run.binary else [TRUTH]), "site", *spoken, *sorted(extras.named)]
    keys = [by for by in keys if by != "site" or len(run.site_names) != 1]
    wanted = run.main_global(state.epoch), found.final and found.final.party, scored[0]
    party = next(name for name in wanted if name in scored)
    fewest, hint = 1, f"The worst for {party} first."
    if not extras.instances:
        fewest, hint = FEWEST, f"{hint} A value is named from {FEWEST} instances up."
    for by in dict.fromkeys(keys):
        if by in slice_keys(run) and extras.may_name(run, by):
            table = ask(worst_slices, state.epoch, by, state.threshold, state.positive, party, fewest)
            panel = replace(slices.SLICES, draw=partial(_slice_table, found=table))
            height = 130 + 20 * len(table(run).labels)
            yield Chart(f"Accuracy by {by}", panel, state, hint, wide=True, height=height)


def _threshold(run: Run, state: ViewState) -> Iterator[Chart]:
    yield Chart("Confusion", CONFUSION, state, "Rows are the truth, columns what the party says.", wide=True)
    if two_sided(run, state.positive):
        yield Chart("ROC", threshold.ROC, state, "Dots mark the threshold.")
        yield Chart("Precision and recall", threshold.PRECISION_RECALL, state, "Dots mark the threshold.")
        hint = "What each party catches."
        yield Chart("Threshold for a false-positive rate", threshold.OPERATING, state, hint)
    yield Chart("Calibration", threshold.CALIBRATION, state, threshold.CALIBRATION.hint)


def _audit(state: ViewState, found: Findings) -> Iterator[Chart]:
    from fedvis.panels.tabs import audit

    for finding in found.findings:
        if finding.place.tab == "audit":
            yield Chart("Evidence", audit.EVIDENCE, audit.PARTY.put(state, finding.place.party))


def _federation(run: Run, state: ViewState) -> Iterator[Chart]:
    if len(run.epochs) > 1:
        yield Chart("Participation", hub.PARTICIPATION, state, "Who trained in which epoch.")
    yield Chart("Classes held", hub.HOLDINGS, state, hub.HOLDINGS.hint)
    yield Chart("Groups and servers", hub.TOPOLOGY, state, hub.TOPOLOGY.hint)
    for metric, against in (("seconds", "seconds"), ("bytes_up", "bytes")):
        if metric in federation.logged_costs(run):
            title = f"Cost in {federation.cost_name(run, metric)}"
            yield Chart(title, hub.COSTS, hub.COST.put(state, metric))
        if metrics(run):
            spent = f"simulated {against}" if simulated(run, metric) else against
            yield Chart(f"Progress against {spent}", hub.PROGRESS, hub.AGAINST.put(state, against))
    if LOGGED + "epsilon" in metrics(run):
        yield Chart("Privacy spent", hub.PRIVACY, state, hub.PRIVACY.hint)


def _instances(run: Run, state: ViewState, found: Findings) -> Iterator[Chart]:
    if at_all_sites(run) is not run:
        state = state.with_scope(ValueIn("site", run.site_names))
    yield Chart("Clusters", clustering.CLUSTERS, state, "Instances that are scored alike.")
    if run.has_text or run.has_features or run.has_images:
        yield Chart("In common", clustering.PORTRAIT, state, "What the instances look like.")
    yield Chart("Parallel coordinates", clustering.LINES, state, "A line for each instance.", wide=True)
    yield Chart("Seeds", clustering.SEEDS, state, clustering.SEEDS.hint)
    yield Chart("Where the parties disagree most", clustering.TABLE, state)
    for number, finding in enumerate(found.findings, 1):
        if finding.kind in ("averaging-loss", "label-errors"):
            there = at_place(state, finding.place)
            yield Chart(f"Behind finding {number}", clustering.TABLE, there, finding.headline)


def _sites(run: Run, state: ViewState, extras: Extras) -> Iterator[Section]:
    if not (names := run.site_names):
        raise FedvisError(f"{run.name} has no column site, so it has no sites to give a page each.")
    if not extras.may_name(run, "site"):
        trained = {run.party(name).site for name in run.parties}
        names = tuple(name for name in names if name in trained)
    for number, site in enumerate(names, 1):
        own = replace(state, metric="accuracy").with_scope(ValueIn("site", (site,)))
        if performance(run, selection=own.scope).instances.max() >= FEWEST:
            charts = (
                Chart("Accuracy on its instances", PERFORMANCE, own, "Faint: on all that it scored."),
                Chart(f"Confusion on its instances at epoch {state.epoch}", CONFUSION, own),
            )
            yield Section(f"site-{number}", f"Site {site}", charts, site)
