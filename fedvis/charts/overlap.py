"""The overlap matrix."""

import numpy as np

from fedvis.charts import lettering
from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded, ink_on, shade, shaded
from fedvis.charts.guides import Span, colour_bar, column_labels, column_room, row_labels, widest
from fedvis.charts.scene import Rect, Target
from fedvis.queries.overlap import Overlap
from fedvis.view.selection import Outcome, PairOutcome, Selection
from fedvis.view.state import Action
from fedvis.view.words import percent

# Where each outcome sits in its cell, as in a confusion matrix, and its label.
_PLACES = {
    Outcome.TP: (0, 0, "TP"),
    Outcome.FP: (0, 1, "FP"),
    Outcome.FN: (1, 0, "FN"),
    Outcome.TN: (1, 1, "TN"),
    PairOutcome.BOTH_RIGHT: (0, 0, "✓✓"),
    PairOutcome.ONLY_FIRST: (0, 1, "✓✗"),
    PairOutcome.WRONG_ALIKE: (1, 0, "✗="),
    PairOutcome.WRONG_OTHERWISE: (1, 1, "✗≠"),
}
_SMALLEST = 30, 22  # a cell below this width or height has no room for four labels


def overlap_matrix(
    canvas: Canvas, whole: Overlap, part: Overlap | None, parties: tuple[str, ...], *, scope: Selection | None
) -> None:
    """`part` counts the selection alone; it shows as a bar along the foot of each rectangle."""
    whole, part, size = whole.among(parties), part and part.among(parties), len(parties)
    colours = [canvas.parties[name].colour for name in parties]
    left = widest(parties, canvas.rect.width * 0.24)
    pitch, most = max(canvas.rect.width - left - 74, 1) / size, canvas.rect.height * 0.24
    top = column_room(parties, pitch, most) + 3
    detailed = pitch >= _SMALLEST[0] and (canvas.rect.height - top) / size >= _SMALLEST[1]
    agreement = whole.agreement
    low = np.floor(np.fmin.reduce(agreement, axis=None, initial=0.95) * 20) / 20
    span = (
        Span("treated alike", 0, 1, percent=True) if detailed else Span("decided alike", low, 1, percent=True)
    )
    colour_bar(canvas, canvas.rect.inset(top=top - 7), span)
    grid = canvas.rect.inset(left + 7, top, 67, 0 if detailed else 5)
    grid = grid.inset(right=max(grid.width - 190 * size, 0), bottom=max(grid.height - 130 * size, 0))
    middles = [grid.cell(index, index, size, size).middle for index in range(size)]
    row_labels(canvas, grid.left - 6, [y for _, y in middles], parties, left, colours)
    column_labels(canvas, [x for x, _ in middles], top - 3, parties, pitch, most, colours, above=True)
    if not detailed:
        canvas.cells(grid, shaded(span.share(agreement)))
        canvas.region(grid, lambda x, y: _pair(whole, grid, *grid.locate(x, y, size, size)))
        return
    for row in range(size):
        for column in range(size):
            cell = grid.cell(row, column, size, size, gap=4 if pitch > 44 else 2)
            _cell(canvas, cell, whole, part, (row, column), scope)


def _scope(selection: Selection) -> Action:
    return lambda state: state.with_scope(None if state.scope == selection else selection)


def _pair(result: Overlap, grid: Rect, row: int, column: int) -> Target:
    alike, compared, size = result.alike[row, column], result.compared[row, column], len(result.parties)
    tip = f"{result.parties[row]} and {result.parties[column]}\n"
    tip += f"decide {alike:,} of {compared:,} alike ({percent(alike / compared if compared else np.nan)})"
    if alike == compared:
        return Target(grid.cell(row, column, size, size), tip)
    tip += f"\nClick to cluster the other {compared - alike:,}."
    return Target(grid.cell(row, column, size, size), tip, _scope(result.disagreement(row, column)))


def _cell(
    canvas: Canvas,
    cell: Rect,
    whole: Overlap,
    part: Overlap | None,
    pair: tuple[int, int],
    scope: Selection | None,
) -> None:
    first, second = (whole.parties[index] for index in pair)
    canvas.box(cell, faded(canvas.theme.raised, 0.5), rounding=2)
    for index, outcome in enumerate(whole.outcomes):
        count, total = int(whole.counts[pair][index]), int(whole.totals[pair][index])
        if not count:
            continue
        down, across, label = _PLACES[outcome]
        rect, colour = cell.cell(down, across, 2, 2, gap=1 if cell.height > 26 else 0), shade(count / total)
        canvas.box(rect, colour, rounding=1.5)
        size = 11 if rect.height >= 17 and rect.width >= 22 else 9
        if lettering.width(f"{label} 99.9%", size) + 4 <= rect.width:
            label += f" {percent(count / total, 0)}"
        canvas.text(*rect.middle, label, ink_on(colour), size=size, at="centre middle", room=rect.width)
        if isinstance(outcome, Outcome):
            tip = f"{first} and {second}: {outcome}\n{count:,} of the {total:,} {outcome} of {first}"
        else:
            side = "right" if index < 2 else "wrong"
            tip = f"{first} beside {second}: {outcome}\n{count:,} of the {total:,} that {first} gets {side}"
        tip += f" ({percent(count / total)})"
        if part and (focused := int(part.counts[pair][index])):
            bar = rect.inset(top=rect.height - 2.5, right=rect.width - max(rect.width * focused / count, 2))
            canvas.box(bar, (255, 92, 138, 255))
            tip += f"\n{focused:,} of them selected (the pink bar)"
        selection = whole.selection(*pair, index)
        if selection == scope:
            canvas.box(rect.grown(1), edge=canvas.theme.text, rounding=2, width=2)
        canvas.target(rect, tip=f"{tip}\nClick to cluster them.", click=_scope(selection))
