"""The one value that says what the window shows. Panels read it and propose the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Generic, TypeVar

from fedvis.run import Kind, Run
from fedvis.run.compare import is_sweep, members
from fedvis.run.task import Task, task_of
from fedvis.sample import sample_tab
from fedvis.view.selection import Grouping, Instances, Selection, ValueIn, Vector, all_of, parts_of

T = TypeVar("T")
Scalar = bool | int | float | str | None

MOST_CLUSTERS = 100


class PartyOrder(StrEnum):
    RECORDED = "as recorded"
    NAME = "by name"
    ACCURACY = "by accuracy"
    SIMILARITY = "by similarity"


@dataclass(frozen=True)
class Lineup:
    """Which parties show, and in which order."""

    hidden: tuple[str, ...] = ()
    order: PartyOrder = PartyOrder.RECORDED


@dataclass(frozen=True)
class Axis:
    """One axis of a parallel-coordinates plot."""

    kind: str  # "party", "truth" or "distance"
    name: str = ""  # the party, or the cluster's number


@dataclass(frozen=True)
class Clause:
    source: str  # the panel that owns it
    selection: Selection


@dataclass(frozen=True)
class Member:
    """The one run of a sweep that is shown in its place."""

    name: str
    above: ViewState  # the view of the whole sweep, to go back to

    def within(self, sweep: Run) -> Run:
        return members(sweep).get(self.name, sweep)


@dataclass(frozen=True)
class ViewState:
    epoch: int
    tab: str = "overview"
    theme: str = "dark"
    metric: str = "accuracy"
    threshold: float = 0.5
    thresholded: bool = False  # The user chose the threshold, even if it is the usual one.
    positive: int | None = None  # with many classes, the one set against the rest
    value: str | None = None  # the value of each instance that is judged, in place of scores
    lineup: Lineup = Lineup()
    k: int = 3
    seeds: tuple[int, ...] = ()
    vector: Vector = Vector.TRUE_CLASS
    site: str | None = None  # only its instances count, whatever else is selected or cleared
    scope: Selection | None = None  # what is clustered
    focus: tuple[Clause, ...] = ()  # what stands out within the scope
    pins: tuple[Selection, ...] = ()
    dropped: tuple[str, ...] = ()  # parties whose absence from the average is shown as another party
    member: Member | None = None
    instance: int | None = None  # the one that is followed and explained
    hidden_clusters: tuple[int, ...] = ()
    hidden_axes: tuple[Axis, ...] = ()
    axis_order: tuple[Axis, ...] = ()
    first_row: int = 0
    settings: tuple[tuple[str, Scalar], ...] = ()  # what only one panel cares about; see `Setting`

    @property
    def whole(self) -> Selection | None:
        """The instances that count: the site's, or else all."""
        return None if self.site is None else ValueIn("site", (self.site,))

    @property
    def chosen_threshold(self) -> float | None:
        """The threshold or pass line that the user set. None leaves it to the task."""
        return self.threshold if self.thresholded or self.threshold != 0.5 else None

    @property
    def cutoff(self) -> float | None:
        """The threshold that decides. A class that is set against the rest has none until one is chosen."""
        return self.threshold if self.positive is None else self.chosen_threshold

    def member_of(self, run: Run) -> Run:
        """Give the run of a sweep that this view has gone down to, or else `run` itself."""
        return self.member.within(run) if self.member else run

    def task(self, run: Run) -> Task:
        return task_of(run, self.chosen_threshold, None if run.binary else self.positive, self.value)

    @property
    def grouping(self) -> Grouping:
        scope, hidden = all_of(self.whole, self.scope), self.lineup.hidden
        return Grouping(
            self.epoch, self.k, scope, self.positive, hidden, self.vector, self.seeds, self.whole, self.value
        )

    def clause(self, source: str) -> Selection | None:
        return next((clause.selection for clause in self.focus if clause.source == source), None)

    def focused(self, but: str | None = None) -> Selection | None:
        """All clauses of the focus. A panel passes its own name, as it is not filtered by its own clause."""
        return all_of(*(clause.selection for clause in self.focus if clause.source != but))

    def selected(self, but: str | None = None) -> Selection | None:
        """The focus within the scope, within the site."""
        return all_of(self.whole, self.scope, self.focused(but))

    def part(self) -> Selection | None:
        """What is selected, or None if that is the whole."""
        return self.selected() if self.scope or self.focus else None

    def with_clause(self, source: str, selection: Selection | None) -> ViewState:
        clauses = {clause.source: clause.selection for clause in self.focus} | {source: selection}
        focus = tuple(Clause(name, each) for name, each in clauses.items() if each is not None)
        return replace(self, focus=focus, first_row=self.first_row if source == "table" else 0)

    def with_scope(self, scope: Selection | None) -> ViewState:
        """The clusters start afresh, and the focus with them. The site is kept out of the scope."""
        if self.whole in parts_of(scope):
            scope = all_of(*(part for part in parts_of(scope) if part != self.whole))
        return replace(self, scope=scope, focus=(), seeds=(), hidden_clusters=(), first_row=0)

    def with_site(self, site: str | None) -> ViewState:
        """The seeds and the followed instance may be another site's, so they go."""
        if site == self.site:
            return self
        return replace(self, site=site, seeds=(), instance=None, hidden_clusters=(), first_row=0)

    def with_member(self, name: str, epoch: int) -> ViewState:
        """Go down to one run of a sweep. Whatever rests on the parties or instances of all runs goes."""
        kept = {
            field: getattr(self, field) for field in ("theme", "metric", "threshold", "thresholded", "value")
        }
        return ViewState(epoch, member=Member(name, self), **kept)

    def with_tab(self, tab: str) -> ViewState:
        """From one run of a sweep, the Compare tab leads back to the view of them all."""
        if tab == "compare" and self.member:
            return replace(self.member.above, tab=tab, theme=self.theme)
        return replace(self, tab=tab)

    def with_threshold(self, threshold: float | None) -> ViewState:
        """None goes back to the model's own decision."""
        return replace(
            self, threshold=0.5 if threshold is None else threshold, thresholded=threshold is not None
        )

    def with_judged(self, positive: int | None, value: str | None) -> ViewState:
        """Judge another class, label or value. Another value has another scale and other metrics."""
        state = (
            self
            if value == self.value
            else replace(self.with_threshold(None), metric=value or ViewState.metric)
        )
        return replace(state, positive=positive, value=value)

    def with_k(self, k: int) -> ViewState:
        return replace(self, k=min(max(k, 1), MOST_CLUSTERS), seeds=(), hidden_clusters=())

    def with_seeds(self, seeds: tuple[int, ...]) -> ViewState:
        seeds = tuple(dict.fromkeys(seeds))[:MOST_CLUSTERS]
        return replace(self, k=len(seeds) or self.k, seeds=seeds, hidden_clusters=())

    def with_dropped(self, dropped: tuple[str, ...]) -> ViewState:
        """An earlier replayed party leaves the run, and with it the selection, which may rest on it."""
        return replace(self.with_scope(None) if self.dropped else self, dropped=dropped)

    def with_parties(self, hidden: tuple[str, ...]) -> ViewState:
        return replace(self, lineup=replace(self.lineup, hidden=tuple(sorted(hidden))))


def first_state(run: Run) -> ViewState:
    """The last epoch. With only one, the run is a comparison of models, so the best come first."""
    order = PartyOrder.ACCURACY if len(run.epochs) == 1 and run.finished else PartyOrder.RECORDED
    tab = "compare" if is_sweep(run) else "sites" if run.summaries and not run.size else "overview"
    tab = sample_tab(run.path) or tab
    metric = "f1" if run.kind is Kind.MULTILABEL else ViewState.metric
    return ViewState(run.epochs[-1] if run.epochs else 0, tab, metric=metric, lineup=Lineup(order=order))


Action = Callable[[ViewState], ViewState]


def clear(state: ViewState) -> ViewState:
    """Without the scope and the focus."""
    return state.with_scope(None)


def change(**fields: Any) -> Action:
    return lambda state: replace(state, **fields)


def set_threshold(threshold: float | None) -> Action:
    return lambda state: state.with_threshold(threshold)


def focus_on(source: str, selection: Selection) -> Action:
    """Make `selection` the clause of `source`, or drop it if it already is."""
    return lambda state: state.with_clause(source, None if state.clause(source) == selection else selection)


def choose_instance(source: str, row: int) -> Action:
    """Follow one instance and focus on it. A second time, it leaves the focus."""
    return lambda state: replace(focus_on(source, Instances((row,)))(state), instance=row)


def reveal(selection: Selection, **fields: Any) -> Action:
    """Go to the overview with `selection` as the scope: the way from a number to the instances behind it."""
    return lambda state: replace(state.with_scope(selection), **{"tab": "overview", **fields})


def toggle_party(party: str) -> Action:
    """Hide a party everywhere, or show it again."""
    return lambda state: state.with_parties(toggled(state.lineup.hidden, party))


def toggle_dropped(party: str) -> Action:
    return lambda state: state.with_dropped(toggled(state.dropped, party))


def pin(state: ViewState) -> ViewState:
    selected = state.part()
    if selected is None or selected in state.pins:
        return state
    return replace(state, pins=(*state.pins, selected))


def toggled(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    return tuple(each for each in items if each != item) if item in items else (*items, item)


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A named scalar in the view state, declared beside the panel that uses it."""

    name: str
    default: T

    def of(self, state: ViewState) -> T:
        """A value of another type, which only an edited file can hold, counts as none."""
        value = dict(state.settings).get(self.name)
        return value if isinstance(value, type(self.default)) else self.default

    def put(self, state: ViewState, value: T) -> ViewState:
        settings: dict[str, Any] = {**dict(state.settings), self.name: value}
        if value == self.default:
            del settings[self.name]
        return replace(state, settings=tuple(sorted(settings.items())))

    def to(self, value: T) -> Action:
        return lambda state: self.put(state, value)


FOLLOWED = Setting("followed party", "")  # of the panels that show only one; by default a global model
