"""A line for each party over the epochs: the frame of every chart of that kind."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Plot, Span, axes
from fedvis.charts.scene import Point, Rect, Step, Target
from fedvis.run import Role
from fedvis.view.state import Action, change

_MOST_POINTS = 2_000  # past this, the lines of all but the global models are one raster
_MOST_DOTS = 150
CROWD = 16  # parties; past this, all but the global models and the best step back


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
    xs: ArrayLike,
    parties: Sequence[str],
    values: NDArray,
    faint: bool = False,
    best: Sequence[str] = (),
) -> None:
    """(points, parties) values, at `xs` that they share or of the same shape. NaN leaves a gap.

    Global models lie on top, and in a crowd the `best` stand out with them.
    A party's line stands out while the pointer `lights` its name.
    """
    ys = plot.y(values)
    across = np.broadcast_to(plot.x(xs).reshape(len(ys), -1), ys.shape)
    columns = sorted(range(len(parties)), key=lambda c: canvas.parties[parties[c]].role is Role.GLOBAL)
    strokes = [_simplified(across[:, column], ys[:, column]) for column in range(len(parties))]
    leading = [c for c in columns[-3:] if canvas.parties[parties[c]].role is Role.GLOBAL and not faint]
    leading = [*(c for c in map(parties.index, best[::-1]) if c not in leading), *leading]
    columns = [*(c for c in columns if c not in leading), *leading]
    crowded = len(parties) > CROWD
    opacity = 0.25 if faint else 0.6 if crowded else 1
    if sum(len(xs) for xs, _ in strokes) > _MOST_POINTS:
        colours = {c: faded(canvas.party_stroke(parties[c])[0], opacity) for c in columns if c not in leading}
        canvas.lines(plot.rect, [(*strokes[c], colour) for c, colour in colours.items()])
        columns = leading
    for column in columns:
        colour, width = canvas.party_stroke(parties[column])
        if parties[column] in best:
            colour, width = canvas.parties[parties[column]].colour, 2.2
        if len(strokes[column][0]) > plot.rect.width / 3:  # The sharp turns of a thick line would spike.
            width = min(width, 2 if parties[column] in best else 1.4)
        if column not in leading and opacity < 1:
            colour, width = faded(colour, opacity), 1
        elif crowded:
            canvas.line(*strokes[column], canvas.theme.card, width + 3)
        canvas.line(*strokes[column], colour, width)
        if values.size <= _MOST_DOTS and not faint:
            for x, y in zip(across[:, column].tolist(), ys[:, column].tolist(), strict=True):
                if np.isfinite(y):
                    canvas.party_dot(x, y, parties[column], 2.6)

    def light(overlay: Canvas, lit: object) -> None:
        if not faint and lit in parties:
            for colour, width in ((overlay.theme.card, 5), (overlay.parties[str(lit)].colour, 2.6)):
                overlay.line(*strokes[parties.index(lit)], colour, width)

    canvas.light(light)


def _simplified(xs: NDArray, ys: NDArray) -> tuple[NDArray, NDArray]:
    """Without the points that lie within a few pixels of the one before: they only fray a thick line."""
    along = np.nancumsum(np.hypot(np.diff(xs, prepend=np.nan), np.diff(ys, prepend=np.nan))) // 4
    ends = np.isnan(np.diff(xs + ys, prepend=np.nan) + np.diff(xs + ys, append=np.nan))
    kept = ends | (np.diff(along, prepend=-1) > 0)
    return xs[kept], ys[kept]


def point_targets(
    canvas: Canvas,
    plot: Plot,
    epochs: Sequence[int],
    values: NDArray,
    tip: Callable[[int, int], str],
    double_click: Callable[[int, int], Step | None] = lambda row, column: None,
    parties: Sequence[str] = (),
) -> None:
    """The nearest of (epochs, series) values answers the pointer. A click or a drag chooses the epoch."""
    xs, ys = plot.x(epochs), plot.y(values)

    def row_at(x: float) -> int:
        return int(np.abs(xs - x).argmin())

    def drag(start: Point, now: Point) -> Action:
        return change(epoch=epochs[row_at(now[0])])

    def at(x: float, y: float) -> Target:
        row = row_at(x)
        click = change(epoch=epochs[row])
        if not np.isfinite(ys[row]).any():
            return Target(plot.rect, f"Epoch {epochs[row]}: n/a", click, drag=drag, outlined=False)
        column = int(np.nanargmin(np.abs(ys[row] - y)))
        spot, party = Rect.around(xs[row], ys[row, column], 5), parties[column] if parties else None
        again = double_click(row, column)
        return Target(spot, tip(row, column), click, double_click=again, drag=drag, lights=party)

    canvas.region(plot.rect.grown(4), at)
