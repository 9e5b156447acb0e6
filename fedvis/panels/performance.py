"""The performance panel."""

from dataclasses import replace

from fedvis.charts.performance import NAMES, performance_lines
from fedvis.panels.controls import Choice, Control
from fedvis.panels.panel import Context, Drawing, Lane, Panel, say, show
from fedvis.queries.cache import ask
from fedvis.queries.performance import metrics, performance
from fedvis.run import Run
from fedvis.view.state import ViewState


def _metric(run: Run, state: ViewState) -> str:
    offered = metrics(run, state.positive)
    return state.metric if state.metric in offered else offered[0]


def _draw(view: Context) -> Drawing:
    run, state = view.run, view.state
    if not run.epochs:
        return say("This run has no epochs yet.")
    whole, part = (
        ask(
            performance,
            _metric(run, state),
            threshold=state.threshold,
            positive=state.positive,
            selection=each,
        )
        for each in (None, state.selected())
    )
    return show(
        performance_lines,
        whole,
        part if state.selected() else None,
        epoch=state.epoch,
        hidden=state.lineup.hidden,
    )


def _controls(run: Run, state: ViewState) -> list[Control]:
    offered = metrics(run, state.positive)
    labels = tuple(NAMES[metric] for metric in offered)
    return [
        Choice("metric", _metric(run, state), offered, lambda state, new: replace(state, metric=new), labels)
    ]


PERFORMANCE = Panel(
    "performance",
    "Performance",
    "A line for each party. Click to choose the epoch.",
    _draw,
    _controls,
    Lane.WIDE,
)
