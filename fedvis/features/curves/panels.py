"""Choosing a threshold: curves, calibration and confusion."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fedvis.evaluation.cache import ask
from fedvis.features.confusion.charts import class_buttons
from fedvis.features.confusion.panels import at_threshold, errors_panel
from fedvis.features.curves.charts import calibration_lines, operating_points, precision_recall, roc
from fedvis.features.curves.compute import FPRS, calibration, curves
from fedvis.features.distributions import panels as distributions
from fedvis.features.labels import panels as labels
from fedvis.features.panel import Context, Drawing, Panel, Split, Toggle, across, chosen, down, dropdown, show
from fedvis.features.parties.compute import shown_rows
from fedvis.plot.crowds import chosen_parties
from fedvis.run import Run
from fedvis.run.task import Binary, Multilabel, Quantity
from fedvis.view.state import Setting, ViewState

LOG_AXIS = Setting("roc.log", True)
TARGET_FPR = Setting("threshold.fpr", FPRS[0])


def _log_axis(run: Run) -> Setting[bool]:
    """Summaries have few points at low rates, so their axis starts linear."""
    return replace(LOG_AXIS, default=False) if run.summaries else LOG_AXIS


def _curves(chart: Callable[..., None], view: Context, **options: Any) -> Drawing:
    result = ask(curves, view.state.epoch, view.task.at(None), view.state.selected())
    return show(chart, result, at_threshold(view), chosen=chosen_parties(view.state), **options)


ROC = Panel(
    "roc",
    "ROC",
    "Dots mark the threshold. Click a curve to move it.",
    lambda view: _curves(roc, view, log=_log_axis(view.run).of(view.state)),
    lambda run, state: [Toggle("log axis", _log_axis(run).of(state), _log_axis(run).put)],
)
PRECISION_RECALL = Panel(
    "precision-recall",
    "Precision and recall",
    "Dots mark the threshold. Click a curve to move it.",
    lambda view: _curves(precision_recall, view),
)


OPERATING = Panel(
    "operating",
    "Threshold for an FPR",
    "What each party catches within this false-positive rate. Click one to take its threshold.",
    lambda view: _curves(operating_points, view, fpr=chosen(TARGET_FPR, view.state, FPRS)),
    lambda run, state: [
        dropdown(TARGET_FPR, state, sorted(FPRS), label=lambda fpr: f"aim for {100 * fpr:g}%")
    ],
)


def _calibration(view: Context) -> Drawing:
    state = view.state
    result = ask(calibration, state.epoch, view.task.at(None), state.selected())
    return show(
        calibration_lines, result, ask(shown_rows, state.epoch, state.lineup), chosen=chosen_parties(state)
    )


CALIBRATION = Panel(
    "calibration", "Calibration", "On the diagonal, a score means what it says.", _calibration
)
CLASSES = Panel(
    "classes",
    "One class against the rest",
    "Curves and thresholds need two sides. Click the positive class.",
    lambda view: show(class_buttons, classes=tuple(view.run.classes)),
)


def layout(run: Run, state: ViewState) -> Split:
    if isinstance(task := state.task(run), Quantity | Multilabel):
        return (distributions if isinstance(task, Quantity) else labels).layout(run, state)
    if not isinstance(task, Binary):
        return across(
            (4, down((130 if len(run.classes) <= 16 else 2, CLASSES), (3, CALIBRATION))),
            (7, errors_panel(run, state)),
        )
    return down(
        (1.15, across((1, ROC), (1, PRECISION_RECALL), (1, CALIBRATION))),
        (1, across((1, OPERATING), (1, errors_panel(run, state)))),
    )
