"""The findings strip, and the way from a finding to its view."""

from dataclasses import replace

from fedvis.charts.findings import findings_strip
from fedvis.panels.panel import Context, Drawing, Lane, Panel, show
from fedvis.queries.cache import ask
from fedvis.queries.federation import reconstruction
from fedvis.queries.findings import findings
from fedvis.queries.findings.finding import Place
from fedvis.view.state import Action, Setting, ViewState

SHOWN = Setting("findings.shown", 0)


def at_place(state: ViewState, place: Place) -> ViewState:
    """Findings speak of accuracy over all classes and of every party, so the view does too."""
    epoch = state.epoch if place.epoch is None else place.epoch
    state = replace(
        state.with_scope(place.scope), tab=place.tab, epoch=epoch, metric="accuracy", positive=None
    )
    if place.by:  # A tab is loaded when it is first wanted.
        from fedvis.panels.tabs import slices

        state = slices.METRIC.put(slices.BY.put(state, place.by), "accuracy")
    if place.party:
        from fedvis.panels.tabs import audit

        state = audit.PARTY.put(state, place.party)
    return state.with_parties(())


def _go(index: int, place: Place) -> Action:
    return lambda state: SHOWN.put(at_place(state, place), index)


def _draw(view: Context) -> Drawing:
    found = ask(findings, view.state.threshold if view.run.binary else 0.5)
    return show(findings_strip, found, shown=SHOWN.of(view.state), go=_go, remark=reconstruction(view.run))


FINDINGS = Panel("findings", "", "", _draw, lane=Lane.ASIDE)
