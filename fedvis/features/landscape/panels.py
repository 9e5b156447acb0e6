"""The Landscape tab: the loss around the models, and between them."""

from fedvis.errors import MissingData
from fedvis.evaluation.cache import ask
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.sampling import SAMPLE
from fedvis.features.landscape import compute
from fedvis.features.landscape.charts import interpolation_lines, loss_surface
from fedvis.features.landscape.compute import GRIDS, Scope
from fedvis.features.panel import (
    Context,
    Control,
    Drawing,
    Lane,
    Panel,
    Split,
    across,
    chosen,
    down,
    dropdown,
    show,
)
from fedvis.features.performance.panels import performance_panel
from fedvis.inference.runs import NEEDS_MODEL, lack_of_model
from fedvis.run import Role, Run
from fedvis.view.state import Setting, ViewState

SCOPE = Setting("plane", str(Scope.GLOBAL))
FROM, TO = Setting("interpolate from", ""), Setting("interpolate to", "")

_LABELS = {
    Scope.GLOBAL: "global path",
    Scope.LOCAL: "local models",
    Scope.FINAL: "final models",
    Scope.RANDOM: "random directions",
}
_MAX_LINES = 10
_START = "\n"  # stands for the run's first global model; no party is shown under such a name


def _scopes(run: Run) -> tuple[str, ...]:
    return tuple(str(scope) for scope in Scope if scope is not (Scope.LOCAL if run.compared else Scope.FINAL))


def _surface(view: Context) -> Drawing:
    """Ask for the next finer grid than any at hand. The session asks again when that one has come."""
    run, state = view.run, view.state
    if lack_of_model(run) or not run.epochs:
        raise MissingData(lack_of_model(run) or NEEDS_MODEL)
    scope = Scope(chosen(SCOPE, state, _scopes(run)))
    asked = scope, compute.plane_epoch(scope, state.epoch)
    ready = [index for index, grid in enumerate(GRIDS) if compute.surface.peek(run, *asked, grid, SAMPLE)]
    grid = GRIDS[min(max(ready, default=-1) + 1, len(GRIDS) - 1)]
    return show(loss_surface, ask(compute.surface, *asked, grid, SAMPLE), epoch=state.epoch)


LANDSCAPE = Panel(
    "landscape",
    "Loss landscape",
    "The loss on a plane of weights, with the models projected onto it. Click to choose the epoch.",
    _surface,
    lambda run, state: [dropdown(SCOPE, state, _scopes(run), label=_LABELS.__getitem__)],
    Lane.SLOW,
)


def _models(run: Run, state: ViewState) -> dict[str, Checkpoint]:
    """List the models to interpolate between: the chosen epoch's, global ones first, and then the start."""
    roster = run.roster(state.epoch) if run.epochs else ()
    ordered = sorted(roster, key=lambda party: party.role is not Role.GLOBAL)
    models = {party.name: Checkpoint(state.epoch, party.name) for party in ordered if party.has_weights}
    starts = [path[0] for path in compute.paths_of(run)[:1] if path[0].epoch < state.epoch]
    return models | {_START: starts[0]} if starts else models


def _interpolation(view: Context) -> Drawing:
    if lack := lack_of_model(view.run):
        raise MissingData(lack)
    models = _models(view.run, view.state)
    if len(models) < 2:
        raise MissingData(
            f"Interpolating needs two models with weights, and epoch {view.state.epoch} has fewer."
        )
    start = models.pop(chosen(FROM, view.state, list(models)))
    to = chosen(TO, view.state, ["", *models])
    ends = [models[to]] if to else [end for name, end in models.items() if name != _START] or [models[_START]]
    return show(interpolation_lines, ask(compute.interpolations, start, tuple(ends[:_MAX_LINES])))


def _ends(run: Run, state: ViewState) -> list[Control]:
    if len(names := tuple(_models(run, state))) < 2:
        return []
    start = chosen(FROM, state, names)
    others = ("", *(name for name in names if name != start))
    words = {
        _START: "the start",
        "": "the others" if len(others) <= _MAX_LINES + 2 else f"the first {_MAX_LINES}",
    }
    return [
        dropdown(FROM, state, names, label=lambda name: f"from {words.get(name, name)}"),
        dropdown(TO, state, others, label=lambda name: f"to {words.get(name, name)}"),
    ]


INTERPOLATION = Panel(
    "interpolation",
    "Between models",
    "A hump is a barrier: the two models lie in different basins.",
    _interpolation,
    _ends,
    Lane.SLOW,
)


def layout(run: Run, state: ViewState) -> Split:
    return across((7, LANDSCAPE), (4.2, down((1, performance_panel(run, state)), (1.15, INTERPOLATION))))
