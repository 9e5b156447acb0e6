"""The federation itself: who took part, what they hold, what it cost, and what it bought."""

from collections.abc import Sequence

from fedvis.charts.federation import class_holdings, progress_lines, remark, rota_cells
from fedvis.charts.performance import performance_lines
from fedvis.charts.topology import topology_graph
from fedvis.panels.controls import Choice, Control, choice, chosen
from fedvis.panels.panel import Context, Drawing, Lane, Panel, Split, across, down, say, show
from fedvis.queries import federation
from fedvis.queries.cache import ask
from fedvis.queries.performance import LOGGED, metrics, performance
from fedvis.run import Run
from fedvis.view.state import Setting, ViewState

COST = Setting("cost", "seconds")
AGAINST = Setting("against", "epochs")
_AXES = ("epochs", "seconds", "bytes")


def _participation(view: Context) -> Drawing:
    found = ask(federation.participation, view.state.lineup.hidden)
    return show(rota_cells, found, epoch=view.state.epoch, stragglers=False)


def _holdings(view: Context) -> Drawing:
    return show(class_holdings, ask(federation.holdings, view.state.epoch, view.state.lineup.hidden))


def _cost(run: Run, state: ViewState) -> tuple[str, Sequence[str]]:
    offered = federation.logged_costs(run)
    return chosen(COST, state, offered or ("seconds",)), offered


def _costs(view: Context) -> Drawing:
    metric = _cost(view.run, view.state)[0]
    found = ask(federation.costs, metric, view.state.lineup.hidden)
    return show(rota_cells, found, epoch=view.state.epoch, stragglers="seconds" in metric)


def _cost_controls(run: Run, state: ViewState) -> list[Control]:
    metric, offered = _cost(run, state)
    labels = tuple(federation.cost_name(run, name) for name in offered)
    return [Choice(COST.name, metric, tuple(offered), COST.put, labels)] if offered else []


def _progress(view: Context) -> Drawing:
    state, offered = view.state, metrics(view.run, view.state.positive)
    if not offered:
        return say("To see what the training buys, log scores=, or a metric such as accuracy.")
    metric, against = state.metric if state.metric in offered else offered[0], chosen(AGAINST, state, _AXES)
    found = ask(federation.progress, metric, against, state.threshold, state.positive, state.lineup.hidden)
    return show(progress_lines, found, epoch=state.epoch)


def _privacy(view: Context) -> Drawing:
    if LOGGED + "epsilon" not in metrics(view.run):
        return say('If the training is private, log the total so far as metrics={"epsilon": …}.')
    shown = tuple(name for name in view.run.parties if name not in view.state.lineup.hidden)
    return show(
        performance_lines, ask(performance, LOGGED + "epsilon"), None, order=shown, epoch=view.state.epoch
    )


PARTICIPATION = Panel(
    "participation",
    "Participation",
    "Who trained in which epoch, on how many examples. Click to choose the epoch.",
    _participation,
    lane=Lane.WIDE,
)
HOLDINGS = Panel(
    "holdings",
    "Classes held",
    "Each party's training examples. An empty cell is a class it lacks.",
    _holdings,
    lane=Lane.WIDE,
)
COSTS = Panel(
    "costs",
    "Cost",
    f"A straggler takes over {federation.STRAGGLING} times the median time of the others.",
    _costs,
    _cost_controls,
    Lane.WIDE,
)
PROGRESS = Panel(
    "progress",
    "Progress",
    "What the training bought, against what it had used by then.",
    _progress,
    lambda run, state: [choice(AGAINST, state, _AXES, "What to set it against")],
    Lane.WIDE,
)
PRIVACY = Panel("privacy", "Privacy spent", "Epsilon so far. Lower protects more.", _privacy, lane=Lane.WIDE)
TOPOLOGY = Panel(
    "topology",
    "Groups and servers",
    "Who trains with whom. Hollow: no model in this epoch.",
    lambda view: show(topology_graph, ask(federation.topology, view.state.epoch)),
)
_RECONSTRUCTION = Panel(
    "reconstruction", "", "", lambda view: show(remark, text=federation.reconstruction(view.run))
)


def layout(run: Run, state: ViewState) -> Split:
    graph = [(3.6, TOPOLOGY)] if federation.has_topology(run) else []
    privacy = 3.6 if LOGGED + "epsilon" in metrics(run) else 2
    said = [(22, _RECONSTRUCTION)] if federation.reconstruction(run) else []
    if run.compared:  # Its parties are whole runs, which neither take part nor hold examples.
        held = ((COSTS, federation.logged_costs(run)), (PRIVACY, LOGGED + "epsilon" in metrics(run)))
        below = [(1, panel) for panel, logged in held if logged]
        return down(*said, (5, PROGRESS), *([(3, across(*below))] if below else []))
    return down(
        *said,
        (1, across((5, PARTICIPATION), (4, HOLDINGS), *graph)),
        (1, across((5, COSTS), (4, PROGRESS), (privacy, PRIVACY))),
    )
