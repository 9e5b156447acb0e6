from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fedvis.cli.audit_options import Clean, Known, informed_run
from fedvis.cli.compiling import begin_if_cache_is_empty
from fedvis.cli.outputs import Force, clear_output
from fedvis.cli.sources import print_mapping, takes_source
from fedvis.cli.terminal import Epoch
from fedvis.cli.views import K, MetricName, Positive, Site, Threshold, Value, View, chosen_view
from fedvis.errors import FedvisError
from fedvis.importers.options import Options, flag
from fedvis.importers.sources import RunSource

if TYPE_CHECKING:
    from fedvis.run import Run
    from fedvis.view.state import ViewState

_SMALL = 1 << 26  # bytes of scores

Tab = Annotated[str | None, typer.Option(help="The tab or page to start on, by its title.")]
ThemeName = Annotated[Literal["dark", "light"] | None, typer.Option(help="Dark by default.")]


@takes_source
def command(
    source: RunSource | None,
    epoch: Epoch = None,
    k: K = None,
    threshold: Threshold = None,
    positive: Positive = None,
    site: Site = None,
    metric: MetricName = None,
    value: Value = None,
    tab: Tab = None,
    view: View = None,
    theme: ThemeName = None,
    known: Known = None,
    clean: Clean = None,
    size: Annotated[str | None, typer.Option(help="The window in pixels, such as 1920x1080.")] = None,
    scale: Annotated[
        float | None, typer.Option(min=0.5, max=4, help="Zoom; the desktop's by default.")
    ] = None,
    screenshot: Annotated[
        Path | None, typer.Option(help="Save the window as PNG once drawn, and exit.")
    ] = None,
    force: Force = False,
) -> None:
    """Open the window. With no RUN, it offers a file picker and the samples."""
    begin_if_cache_is_empty()
    from fedvis.frontends.dearpygui.display import find_screen

    pixels = _pixels(size) if size else None
    chosen = initial_view(tab, theme, view, epoch, k, threshold, positive, site, metric, value)
    run, question = None, None
    try:
        run = informed_run(open_checked(source), known, clean) if source else None
    except FedvisError as error:
        if screenshot or not (source and asks_for_option(source, error) and _has_screen()):
            raise
        question = error
        print_mapping(str(error).splitlines())
    state = chosen(run) if run else None
    if screenshot:
        clear_output(screenshot, run, force)
    screen = find_screen()

    from fedvis.frontends.dearpygui.window import Window

    with Window(replace(screen, scale=scale or screen.scale), pixels, source) as window:
        if run:
            window.app.show(run, state)
        elif source and question:
            window.app.files.ask_about(source, question, chosen)
        if not screenshot:
            window.run()
            return
        window.screenshot(screenshot)
        if failures := window.app.failures():
            raise FedvisError("\n".join(failures))


def initial_view(tab: str | None, theme: str | None, *options: Any) -> Callable[[Run], ViewState]:
    """Give the view to start on, for a run that may open later. `options` are those of `chosen_view`."""
    from fedvis.features.tabs import tab_named

    def chosen(run: Run) -> ViewState:
        state = chosen_view(run, *options)
        return replace(state, tab=page or state.tab, theme=theme or state.theme)

    page = tab_named(tab) if tab else None
    return chosen


def asks_for_option(source: RunSource, error: FedvisError) -> bool:
    """Say whether the import form can mend an error."""
    from fedvis.run import is_run_file

    asks = any(flag(option.name) in str(error) for option in fields(Options))
    return asks and all(path.exists() for path in source.paths) and not all(map(is_run_file, source.paths))


def _has_screen() -> bool:
    from fedvis.frontends.dearpygui.display import find_screen

    try:
        return bool(find_screen())
    except FedvisError:
        return False


def open_checked(source: RunSource) -> Run:
    """A small run's scores are read at once, so that a fault in them is an error here and not in a panel."""
    from fedvis.evaluation.scores import epoch_bytes
    from fedvis.features.performance.compute import outcome_counts
    from fedvis.run.task import task_of

    run = source.open()
    if run.path not in source.paths:
        print_mapping(run.mapping)
    if run.epochs and epoch_bytes(run, run.epochs[-1]) * len(run.epochs) < _SMALL:
        outcome_counts(run, task_of(run), None)
    return run


def _pixels(size: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{3,4})[xX](\d{3,4})", size)
    if match and int(match[1]) >= 640 and int(match[2]) >= 480:
        return int(match[1]), int(match[2])
    raise FedvisError(
        f'--size is "{size}", but must be a width and a height from 640x480 up, such as 1920x1080.'
    )
