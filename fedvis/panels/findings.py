"""The findings strip, and the way from a finding to its view."""

from dataclasses import replace

from fedvis.charts.chrome.findings import findings_strip
from fedvis.panels.panel import Context, Drawing, Lane, Panel, show
from fedvis.queries.cache import ask, remembered
from fedvis.queries.federation import reconstruction
from fedvis.queries.findings import Findings, findings
from fedvis.queries.findings.finding import Place
from fedvis.run import Run
from fedvis.view.state import FOLLOWED, Setting, ViewState

SHOWN = Setting("findings.shown", 0)


def at_place(state: ViewState, place: Place) -> ViewState:
    """Findings speak of all classes and of every party, so the view does too."""
    epoch = state.epoch if place.epoch is None else place.epoch
    state = state.with_scope(place.scope).with_parties(())
    state = replace(state, tab=place.tab, epoch=epoch, metric=place.metric, positive=None)
    if place.by:  # A tab is loaded when it is first wanted.
        from fedvis.panels.tabs import slices

        state = slices.METRIC.put(slices.BY.put(state, place.by), "accuracy")
    if place.party:
        from fedvis.panels.tabs import audit

        state = audit.PARTY.put(state, place.party)
    return state


def _go(found: Findings, index: int, state: ViewState) -> ViewState:
    place = found.findings[index].place
    if place.by and found.final:  # The slices are sorted for the model that the finding is about.
        state = FOLLOWED.put(state, found.final.party)
    return SHOWN.put(at_place(state, place), index)


@remembered
def _found(run: Run, threshold: float, site: str | None) -> Findings:
    """A site's run is made anew for each question, so its findings are kept here."""
    return findings(run, threshold, site=site)


def _draw(view: Context) -> Drawing:
    found = ask(_found, view.state.threshold if view.run.binary else 0.5, view.state.site)
    epochs = view.run.epochs
    title = f"Findings at epoch {epochs[-1]}" if len(epochs) > 1 else "Findings"
    shown, remark = SHOWN.of(view.state), reconstruction(view.run)
    return show(findings_strip, found, heading=title, shown=shown, go=_go, remark=remark)


FINDINGS = Panel("findings", "", "", _draw, lane=Lane.ASIDE)
