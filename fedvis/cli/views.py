"""The options that choose a view of a run, shared by the commands that take one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedvis.run import Run
    from fedvis.view.state import ViewState

K = Annotated[
    int | None, typer.Option("-k", min=1, help="The number of clusters; 3 by default.", show_default=False)
]
Threshold = Annotated[
    float | None,
    typer.Option(
        help="A score at or above it is positive. By default 0.5, or of many classes the likeliest. "
        "For a regression it is the tolerance, and for a value the pass line."
    ),
]
Positive = Annotated[
    str | None, typer.Option("--class", help="With many classes or labels, set this one against the rest.")
]
Value = Annotated[str | None, typer.Option(help="Judge this value of each instance, such as dice.")]
MetricName = Annotated[str | None, typer.Option("--metric", help="The metric to chart, such as auc or f1.")]
Site = Annotated[str | None, typer.Option(help="Only this site's instances.")]
View = Annotated[Path | None, typer.Option(help="A view that was saved from the window.")]


def chosen_view(
    run: Run,
    view: Path | None = None,
    epoch: int | None = None,
    k: int | None = None,
    threshold: float | None = None,
    positive: str | None = None,
    site: str | None = None,
    metric: str | None = None,
    value: str | None = None,
) -> ViewState:
    """The saved view, or else the first one, with each option that was given laid over it."""
    from fedvis.evaluation.results import metric_of
    from fedvis.evaluation.scores import chosen_epoch, chosen_k
    from fedvis.run.task import task_of
    from fedvis.run.views import chosen_site
    from fedvis.view.state import first_state

    state = first_state(run)
    if view:
        from fedvis.view.saved import load_view

        state = load_view(view, run)
        run = state.member_of(run)
    if epoch is not None:
        state = replace(state, epoch=chosen_epoch(run, epoch))
    if k is not None:
        state = state.with_k(chosen_k(run, k))
    if site is not None:
        state = state.with_site(chosen_site(run, site))
    if positive is not None or value is not None:
        task = task_of(run, None, positive, value)
        state = state.with_judged(task.positive, task.value)
    if metric is not None:
        definition = metric_of(run, metric, state.task(run))
        if definition.value and value is None:
            state = state.with_judged(None, definition.value)
        state = replace(state, metric=definition.key)
    state = state if threshold is None else state.with_threshold(threshold)
    state.task(run)  # It refuses a threshold that does not fit.
    return state
