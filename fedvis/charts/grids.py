"""A labelled heatmap with a colour bar, whose cells carry their value where there is room."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import VIRIDIS, ink_on, shade, shaded
from fedvis.charts.guides import Span, colour_bar, column_labels, column_room, row_labels, widest
from fedvis.charts.scene import Colour, Rect, Step, Target

_MOST_BOXES = 400


def heat_grid(
    canvas: Canvas,
    rect: Rect,
    values: NDArray,
    span: Span,
    rows: Sequence[str],
    columns: Sequence[str],
    cell: Callable[[int, int], tuple[str, Step | None]],
    *,
    ramp: NDArray[np.float32] = VIRIDIS,
    written: Callable[[float], str] | None = None,
    row_colours: Sequence[Colour] = (),
    column_colours: Sequence[Colour] = (),
) -> Rect:
    """`cell` gives a cell's tooltip and what a click on it does. Returns the room that the cells take."""
    shape = len(rows), len(columns)
    left = widest(rows, rect.width * 0.3)
    pitch, most = max(rect.width - left - 84, 1) / shape[1], rect.height * 0.26
    top = column_room(columns, pitch, most) + 3
    grid = colour_bar(canvas, rect.inset(top=top - 7), span, ramp).inset(left + 7, 7, bottom=5)
    grid = grid._replace(right=min(grid.right, grid.left + pitch * shape[1]))
    grid = grid.inset(bottom=max(grid.height - 56 * shape[0], 0))
    ys = [grid.cell(row, 0, *shape).middle[1] for row in range(shape[0])]
    xs = [grid.cell(0, column, *shape).middle[0] for column in range(shape[1])]
    row_labels(canvas, grid.left - 6, ys, rows, left, row_colours)
    column_labels(canvas, xs, grid.top - 3, columns, pitch, most, column_colours, above=True)
    shares = np.where(np.isfinite(values), span.share(values), np.nan)
    if values.size > _MOST_BOXES:
        canvas.cells(grid, shaded(shares, ramp))
    else:
        texts = ["n/a" if np.isnan(value) else written(value) for value in values.flat] if written else []
        room = grid.cell(0, 0, *shape, gap=1)
        legible = texts and room.height >= 13 and widest(texts, np.inf, SMALL - 1) + 1 <= room.width
        for index, share in enumerate(shares.flat):
            box = grid.cell(*divmod(index, shape[1]), *shape, gap=1)
            colour = canvas.theme.card if np.isnan(share) else shade(share, ramp)
            canvas.box(box, colour, rounding=1.5)
            if legible:
                canvas.text(*box.middle, texts[index], ink_on(colour), size=SMALL - 1, at="centre middle")

    def at(x: float, y: float) -> Target:
        row, column = grid.locate(x, y, *shape)
        return Target(grid.cell(row, column, *shape), *cell(row, column))

    canvas.region(grid, at)
    return grid
