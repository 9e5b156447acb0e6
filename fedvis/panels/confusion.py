"""The confusion panel, and the choice of the one party that some panels show."""

from fedvis.charts.metrics.confusion import class_matrix, two_sided_matrices
from fedvis.errors import Lacking
from fedvis.panels.controls import Button, Choice, Control
from fedvis.panels.panel import Context, Drawing, Panel, show
from fedvis.queries.cache import Query, ask
from fedvis.queries.metrics.classes import class_confusion
from fedvis.queries.metrics.counts import counted_parties, require_counts
from fedvis.queries.metrics.curves import Confusions, shown_confusions
from fedvis.queries.scores import two_sided
from fedvis.run import Run
from fedvis.view.state import FOLLOWED, ViewState, change


def _candidates(run: Run, state: ViewState) -> tuple[str, ...]:
    hidden = set(state.lineup.hidden)
    if parties := tuple(name for name in run.parties if name not in hidden):
        return parties
    raise Lacking("Every party is hidden. Show one under Filter." if hidden else "No party has logged yet.")


def followed_party(run: Run, state: ViewState) -> str:
    """The user's choice, or else the main global model, or else the first with scores."""
    parties = _candidates(run, state)
    scored = counted_parties(run, run.epochs[-1])
    main = run.main_global(run.epochs[-1])
    wanted = FOLLOWED.of(state), main if main in scored else None, *scored
    return next((name for name in wanted if name and name in parties), parties[0])


def party_choice(run: Run, state: ViewState) -> Choice:
    return Choice(
        "party", followed_party(run, state), _candidates(run, state), FOLLOWED.put, tip="The party to follow"
    )


def at_threshold(state: ViewState) -> Query[Confusions]:
    return ask(shown_confusions, state.epoch, state.lineup, state.threshold, state.positive, state.selected())


def _draw(view: Context) -> Drawing:
    run, state = view.run, view.state
    if two_sided(run, state.positive):
        return show(two_sided_matrices, at_threshold(state))
    require_counts(run, state.epoch)
    return show(class_matrix, ask(class_confusion, state.epoch, followed_party(run, state), state.selected()))


def _controls(run: Run, state: ViewState) -> list[Control]:
    if state.positive is not None:
        return [Button("All classes", change(positive=None))]
    return [] if run.binary or not run.classes else [party_choice(run, state)]


CONFUSION = Panel(
    "confusion",
    "Confusion",
    "Rows are the truth, columns what the party says. Click a cell to cluster its instances.",
    _draw,
    _controls,
)
