"""The controls that every tab obeys: the epoch, the threshold, the class and the search."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from fedvis.panels.controls import Button, Choice, Control, Slider, TextBox
from fedvis.panels.filters import SIDEBAR_OPEN
from fedvis.queries.scores import evaluated, two_sided
from fedvis.run import Run
from fedvis.run.counted import CountedRun
from fedvis.view.selection import TextContains
from fedvis.view.state import Action, ViewState


def stepped(run: Run, by: int) -> Action:
    """Move through the epochs, and stop at either end."""

    def step(state: ViewState) -> ViewState:
        place = min(max(bisect_left(run.epochs, state.epoch) + by, 0), len(run.epochs) - 1)
        return replace(state, epoch=run.epochs[place]) if run.epochs else state

    return step


def _search(state: ViewState, needle: str) -> ViewState:
    return state.with_clause("search", TextContains(needle) if needle else None)


def _threshold(run: Run, state: ViewState, value: float) -> ViewState:
    if isinstance(run, CountedRun):
        return replace(state, threshold=float(run.thresholds[abs(run.thresholds - value).argmin()]))
    return replace(state, threshold=min(max(float(f"{value:.7g}"), 0), 1))


def shared_controls(run: Run, state: ViewState) -> list[Control]:
    controls: list[Control] = []
    if len(epochs := run.epochs) > 1:
        place, text = bisect_left(epochs, state.epoch), f"epoch {state.epoch}"

        def choose(state: ViewState, place: int) -> ViewState:
            return replace(state, epoch=epochs[min(max(place, 0), len(epochs) - 1)])

        controls.append(
            Slider("epoch", place, 0, len(epochs) - 1, choose, text, 330, "The arrow keys step too.")
        )
    if not run.binary and evaluated(run):
        options, labels = (
            (None, *range(len(run.classes))),
            ("all classes", *(f"{c} against the rest" for c in run.classes)),
        )
        controls.append(
            Choice("class", state.positive, options, lambda s, new: replace(s, positive=new), labels)
        )
    if two_sided(run, state.positive) and evaluated(run):
        tip = "A score at or above it is positive. Ctrl-click to type one."
        controls.append(
            Slider("threshold", float(state.threshold), 0, 1, partial(_threshold, run), "threshold", 190, tip)
        )
        if state.threshold != 0.5:
            controls.append(
                Button("0.5", lambda state: replace(state, threshold=0.5), "Back to the usual threshold")
            )
    return controls


def filter_controls(run: Run, state: ViewState) -> list[Control]:
    clause, hidden, is_open = state.clause("search"), len(state.lineup.hidden), SIDEBAR_OPEN.of(state)
    search = TextBox(
        "Search the text", clause.needle if isinstance(clause, TextContains) else "", _search, 190
    )
    name = f"Filter ({hidden:,} hidden)" if hidden else "Filter"
    sidebar = Button(
        name, SIDEBAR_OPEN.to(not is_open), "Hide parties, or select by a column (F)", lit=is_open
    )
    return [search, sidebar] if run.has_text else [sidebar]
