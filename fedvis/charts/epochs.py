"""A line for each party over the epochs: the frame of every chart of that kind."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Plot, Span, axes
from fedvis.charts.scene import Rect, Step, Target
from fedvis.run import Role
from fedvis.view.state import change

_MOST_POINTS = 2_000  # past this, the lines of all but the global models are one raster
_MOST_DOTS = 150


def epoch_axes(canvas: Canvas, rect: Rect, epochs: Sequence[int], up: Span, chosen: int | None) -> Plot:
    """Axes with a band on the chosen epoch."""
    half = float(np.diff(epochs).min()) / 2 if len(epochs) > 1 else 0.5
    plot = axes(canvas, rect, Span("epoch", epochs[0] - half, epochs[-1] + half, whole=True), up)
    if chosen is not None and epochs[0] <= chosen <= epochs[-1]:
        x = float(plot.x(chosen))
        reach = min(max(float(plot.x(chosen + half)) - x, 1.5), 24)
        canvas.box(
            Rect(x - reach, plot.rect.top, x + reach, plot.rect.bottom), faded(canvas.theme.text, 0.09)
        )
    return plot


def party_lines(
    canvas: Canvas,
    plot: Plot,
    xs: Sequence[float],
    parties: Sequence[str],
    values: NDArray,
    faint: bool = False,
) -> None:
    """(points, parties) values. NaN leaves a gap, and global models lie on top."""
    across, ys = plot.x(xs), plot.y(values)
    columns = sorted(range(len(parties)), key=lambda c: canvas.parties[parties[c]].role is Role.GLOBAL)
    if values.size > _MOST_POINTS:
        globals_ = [c for c in columns[-3:] if canvas.parties[parties[c]].role is Role.GLOBAL]
        rest = [(across, ys[:, c], canvas.party_stroke(parties[c])[0]) for c in columns if c not in globals_]
        canvas.lines(plot.rect, rest)
        columns = globals_
    for column in columns:
        colour, width = canvas.party_stroke(parties[column])
        canvas.line(across, ys[:, column], *((faded(colour, 0.25), 1) if faint else (colour, width)))
        if values.size <= _MOST_DOTS and not faint:
            for x, y in zip(across.tolist(), ys[:, column].tolist(), strict=True):
                if np.isfinite(y):
                    canvas.party_dot(x, y, parties[column], 2.6)


def point_targets(
    canvas: Canvas,
    plot: Plot,
    epochs: Sequence[int],
    values: NDArray,
    tip: Callable[[int, int], str],
    double_click: Callable[[int, int], Step | None] = lambda row, column: None,
) -> None:
    """The nearest of (epochs, series) values answers the pointer. A click or a drag chooses the epoch."""
    xs, ys = plot.x(epochs), plot.y(values)

    def row_at(x: float) -> int:
        return int(np.abs(xs - x).argmin())

    def at(x: float, y: float) -> Target:
        row = row_at(x)
        moves = {
            "click": change(epoch=epochs[row]),
            "drag": lambda _, now: change(epoch=epochs[row_at(now[0])]),
        }
        if not np.isfinite(ys[row]).any():
            return Target(plot.rect, f"Epoch {epochs[row]}: n/a", outlined=False, **moves)  # type: ignore[arg-type]
        column = int(np.nanargmin(np.abs(ys[row] - y)))
        spot = Rect(xs[row], ys[row, column], xs[row], ys[row, column]).grown(5)
        return Target(spot, tip(row, column), double_click=double_click(row, column), **moves)  # type: ignore[arg-type]

    canvas.region(plot.rect.grown(4), at)
