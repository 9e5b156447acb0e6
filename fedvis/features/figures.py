"""Saving a chart as a figure, from a result or from a panel of the window."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from fedvis.features.panel import Context, Panel
from fedvis.files import atomic_write
from fedvis.frontends.matplotlib import form_of, page_bytes
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import THEMES, party_styles
from fedvis.plot.paper import FigureOptions, lay_out
from fedvis.run import Run
from fedvis.run.outputs import spare_run
from fedvis.view.state import ViewState


def write_output(path: Path, run: Run | None, content: Callable[[], bytes]) -> None:
    """Write a file whole or not at all, and never over a run or what one is read from."""
    spare_run(run, path)
    with atomic_write(path) as scratch:
        scratch.write_bytes(content())


def save_figure(draw: Callable[[Canvas], None], run: Run | None, path: Path, options: FigureOptions) -> None:
    form, parties = form_of(path), party_styles(run, THEMES[options.theme]) if run else {}
    write_output(path, run, lambda: page_bytes(lay_out(draw, parties, options), form, options))


def save_panel_figure(panel: Panel, run: Run, state: ViewState, path: Path, options: FigureOptions) -> None:
    answer = cache(lambda query: query(run))

    def draw(canvas: Canvas) -> None:
        drawing = panel.draw(Context(run, state, int(canvas.rect.width), int(canvas.rect.height)))
        drawing.chart(
            canvas, *(query and answer(query) for query in drawing.queries), **dict(drawing.options)
        )

    save_figure(draw, run, path, options)
