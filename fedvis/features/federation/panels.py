"""The Federation tab: participation, class distributions, costs, learning curves and topology."""

from functools import partial

from fedvis.evaluation.cache import ask
from fedvis.evaluation.results import offered_metrics
from fedvis.features.federation import charts, compute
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
    say,
    show,
)
from fedvis.features.performance.charts import performance_lines
from fedvis.features.performance.compute import performance
from fedvis.features.performance.panels import party_order, shown_metric
from fedvis.plot.crowds import chosen_parties
from fedvis.run import Kind, Run
from fedvis.run.metrics import Logged
from fedvis.run.task import task_of
from fedvis.view.state import Setting, ViewState

COST = Setting("cost", "seconds")
AGAINST = Setting("against", "epochs")
_EPSILON = Logged.named("epsilon")
_AXES = ("epochs", "seconds", "bytes")


def _participation(view: Context) -> Drawing:
    query = ask(compute.participation, view.state.lineup.hidden)
    return show(charts.participation_chart, query, party_order(view.run, view.state), epoch=view.state.epoch)


def _class_distribution(view: Context) -> Drawing:
    query = ask(compute.class_distribution, view.state.epoch, view.state.lineup.hidden)
    return show(charts.class_distribution_cells, query, party_order(view.run, view.state))


def _costs(view: Context) -> Drawing:
    metric = chosen(COST, view.state, compute.logged_costs(view.run) or ("seconds",))
    query = ask(compute.costs, metric, view.state.lineup.hidden)
    order, named = party_order(view.run, view.state), chosen_parties(view.state)
    return show(
        charts.cost_chart, query, order, epoch=view.state.epoch, stragglers="seconds" in metric, chosen=named
    )


def _cost_controls(run: Run, state: ViewState) -> list[Control]:
    offered = compute.logged_costs(run)
    return [dropdown(COST, state, offered, label=partial(compute.cost_name, run))] if offered else []


def _progress(view: Context) -> Drawing:
    state = view.state
    if not (metric := shown_metric(view.run, state)):
        return say("To see what the training buys, log scores=, or a metric such as accuracy.")
    against = chosen(AGAINST, state, _AXES)
    query = ask(compute.learning_curves, metric, against, view.task, state.lineup.hidden)
    return show(
        charts.learning_curve_lines,
        query,
        party_order(view.run, state),
        epoch=state.epoch,
        chosen=chosen_parties(state),
    )


def _privacy(view: Context) -> Drawing:
    if _EPSILON.key not in offered_metrics(view.run, task_of(view.run)):
        return say('If the training is private, log the total so far as the metric "epsilon".')
    return show(
        performance_lines,
        ask(performance, _EPSILON, task_of(view.run)),
        None,
        party_order(view.run, view.state),
        chosen=chosen_parties(view.state),
        epoch=view.state.epoch,
    )


PARTICIPATION = Panel(
    "participation",
    "Participation",
    "Who trained in which epoch, on how many examples. Click to choose the epoch.",
    _participation,
    lane=Lane.WIDE,
)
CLASS_DISTRIBUTION = Panel(
    "holdings",
    "Classes held",
    "Each party's training examples. An empty cell is a class it lacks.",
    _class_distribution,
    lane=Lane.WIDE,
)
COSTS = Panel(
    "costs",
    "Cost",
    f"A straggler needs over {compute.STRAGGLER_FACTOR} times the others' median time.",
    _costs,
    _cost_controls,
    Lane.WIDE,
)
PROGRESS = Panel(
    "progress",
    "Progress",
    "What the training bought, against what it had used by then.",
    _progress,
    lambda run, state: [dropdown(AGAINST, state, _AXES, "What to set it against")],
    Lane.WIDE,
)
PRIVACY = Panel("privacy", "Privacy spent", "Epsilon so far. Lower protects more.", _privacy, lane=Lane.WIDE)
TOPOLOGY = Panel(
    "topology",
    "Groups and servers",
    "Who trains with whom. Hollow: no model in this epoch.",
    lambda view: show(charts.topology_graph, ask(compute.topology, view.state.epoch)),
)
_RECONSTRUCTION = Panel(
    "reconstruction", "", "", lambda view: show(charts.banner, text=compute.reconstruction(view.run))
)


def layout(run: Run, state: ViewState) -> Split:
    private = _EPSILON.key in offered_metrics(run, task_of(run))
    banner = [(22, _RECONSTRUCTION)] if compute.reconstruction(run) else []
    if run.compared:  # Its parties are whole runs, which neither take part nor hold examples.
        below = [(1, COSTS)] if compute.logged_costs(run) else []
        below += [(1, PRIVACY)] if private else []
        return down(*banner, (5, PROGRESS), (3, across(*below))) if below else down(*banner, (1, PROGRESS))
    graph = [(3.6, TOPOLOGY)] if compute.has_topology(run) else []
    classes = [] if run.kind is Kind.REGRESSION else [(4, CLASS_DISTRIBUTION)]
    top = across((5, PARTICIPATION), *classes, *graph)
    return down(*banner, (1, top), (1, across((5, COSTS), (4, PROGRESS), (3.6 if private else 2.4, PRIVACY))))
