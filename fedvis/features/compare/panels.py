"""The Compare tab."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fedvis.evaluation.cache import Query, ask, cached
from fedvis.features.compare import charts
from fedvis.features.compare.charts import PAIR, chosen_pair
from fedvis.features.compare.compute import Disagreement, Question, compare, disagreements, trials_of
from fedvis.features.compare.history import metric_keys
from fedvis.features.gate.rules import number_in
from fedvis.features.panel import (
    Context,
    Control,
    Drawing,
    Dropdown,
    Lane,
    Panel,
    Split,
    TextBox,
    Toggle,
    across,
    chosen,
    down,
    dropdown,
    into,
    say,
    show,
)
from fedvis.features.personalisation.compute import is_personalised
from fedvis.run import Run
from fedvis.run.compare import members
from fedvis.run.metrics import LOGGED
from fedvis.view.state import Setting, ViewState

BY = Setting("compare.by", "")
REFERENCE = Setting("compare.reference", "")
DIRECTION = Setting("compare.direction", "")
TARGET = Setting("compare.target", "")
PERSONAL = Setting("compare.personal", True)
_DIRECTIONS = {"": None, "higher is better": True, "lower is better": False}


@cached
def _metrics(run: Run) -> list[str]:
    return metric_keys(members(run).values())


@cached
def _any_personalised(run: Run) -> bool:
    return any(map(is_personalised, members(run).values()))


def _references(run: Run, state: ViewState) -> list[str]:
    return ["", *dict.fromkeys(trial.method for trial in trials_of(run, BY.of(state) or None))]


def _question(run: Run, state: ViewState) -> Question:
    """At the last epoch, each run is judged at its own."""
    return Question(
        metric=state.metric if state.metric in _metrics(run) else None,
        by=BY.of(state) or None,
        reference=chosen(REFERENCE, state, _references(run, state)) or None,
        higher_is_better=_DIRECTIONS.get(DIRECTION.of(state)),
        target=number_in(TARGET.of(state).strip()),
        epoch=None if [state.epoch] == run.epochs[-1:] or not run.epochs else state.epoch,
        threshold=state.chosen_threshold,
        positive=state.positive,
        site=state.site,
        personal=PERSONAL.of(state),
    )


def _compared(view: Context, weights: bool = False) -> Query:
    return ask(compare, _question(view.run, view.state), weights)


def _curves(view: Context) -> Drawing:
    """Draw the curves past the chosen epoch too, so that stepping does not move the axes."""
    question = _question(view.run, view.state)
    return show(
        charts.method_curves, ask(compare, replace(question, epoch=None), False), cursor=question.epoch
    )


def _metric_controls(run: Run, state: ViewState) -> list[Control]:
    keys = _metrics(run) or [state.metric]
    labels = tuple(key.removeprefix(LOGGED) if key.removeprefix(LOGGED) not in keys else key for key in keys)
    shown = state.metric if state.metric in keys else keys[0]
    return [
        Dropdown("metric", shown, tuple(keys), _choose_metric, labels),
        dropdown(DIRECTION, state, list(_DIRECTIONS), label=lambda word: word or "direction by its name"),
    ]


def _choose_metric(state: ViewState, key: str) -> ViewState:
    """The direction and the target were another metric's."""
    return TARGET.put(DIRECTION.put(into("metric")(state, key), ""), "")


def _table_controls(run: Run, state: ViewState) -> list[Control]:
    tip = "The settings that make a method, as in method,lr\nOr a pattern for the names: {method}_s{seed}_*"
    controls: list[Control] = [
        TextBox("Group by", BY.of(state), BY.put, 200, tip),
        TextBox("Target", TARGET.of(state), TARGET.put, 70, "By default, the weakest method's mean"),
    ]
    if _any_personalised(run):
        tip = "Judge what each site deploys, on its own data. Otherwise the global models are compared."
        controls.append(Toggle("Personal models", PERSONAL.of(state), PERSONAL.put, tip))
    return controls


def _reference_control(run: Run, state: ViewState) -> list[Control]:
    tip = "With a reference, p is corrected for fewer tests. Choose it before you see the results."
    return [
        dropdown(REFERENCE, state, _references(run, state), tip, lambda name: name or "against the leader")
    ]


def _instances(run: Run, question: Question, wanted: str) -> tuple[Disagreement, ...]:
    pair = chosen_pair(compare(run, question, False), wanted)
    return disagreements(run, question, *pair) if pair else ()


def _reasons(view: Context) -> Drawing:
    instances = ask(_instances, _question(view.run, view.state), PAIR.of(view.state))
    return show(charts.reasons, _compared(view, weights=True), instances, chosen=PAIR.of(view.state))


def _save_tables(run: Run, state: ViewState, path: Path) -> None:
    replace(compare(run, _question(run, state), False), run=run).save(path)


_panel = partial(Panel, lane=Lane.WIDE, save_tables=_save_tables)
CURVES = _panel(
    "method curves",
    "Methods",
    "Mean ± sd over seeds. Click to open the nearest run.",
    _curves,
    _metric_controls,
)
DIFFERENCES = _panel(
    "differences",
    "Differences",
    "Each 95% interval stands alone, and p is corrected. A ring is no proven difference.",
    lambda view: show(charts.differences, _compared(view), chosen=PAIR.of(view.state)),
    _reference_control,
)
SUMMARY = _panel(
    "method table",
    "Summary",
    "Mean ± sd over seeds. Point at a method for its runs and settings.",
    lambda view: show(charts.summary_table, _compared(view)),
    _table_controls,
)
REASONS = Panel(
    "reasons", "Why", "Click a row under Differences to choose the pair.", _reasons, lane=Lane.SLOW
)
_NO_SWEEP = Panel(
    "no sweep",
    "Compare",
    "Methods over their seeds.",
    lambda view: say(
        "This is one run. To compare methods, open a folder of runs, or a framework's logs of a sweep."
    ),
)


def layout(run: Run, state: ViewState) -> Panel | Split:
    if len(members(run)) < 2:
        return _NO_SWEEP
    return down((1.1, across((3, CURVES), (2, DIFFERENCES))), (1, across((3, SUMMARY), (1.1, REASONS))))
