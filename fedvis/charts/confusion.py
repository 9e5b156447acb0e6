"""Confusion matrices: a small one for each party with two sides, and one party's with many classes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fedvis.analysis.statistics import Estimate, ratio, wilson
from fedvis.charts import lettering
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import ink_on, shade, shaded
from fedvis.charts.guides import Span, colour_bar, column_labels, column_room, row_labels, widest
from fedvis.charts.party_rows import with_interval
from fedvis.charts.scene import Rect, Target
from fedvis.queries.classes import ClassConfusion
from fedvis.queries.curves import Confusions
from fedvis.view.selection import HasOutcome, Outcome
from fedvis.view.state import Action, change, reveal

# In the order of the counts: the row, which is the truth, and the column, which is what the party says.
_PLACES = {Outcome.TP: (0, 0), Outcome.FP: (1, 0), Outcome.TN: (1, 1), Outcome.FN: (0, 1)}
_LISTED = 190  # pixels for the list of the commonest confusions


def two_sided_matrices(canvas: Canvas, result: Confusions) -> None:
    span = Span("share of the true side", 0, 1, percent=True)
    rect, size = colour_bar(canvas, canvas.rect, span), len(result.parties)
    sides = result.sides[::-1]
    rect = rect.inset(left=(margin := widest(sides, 70)) + 6)
    least = 2 * lettering.width(f"TN {result.counts.max():,}", SMALL) + 16
    columns = min(max(int(rect.width // least), 1), size)
    while (
        columns > 1 and -(-size // (columns - 1)) * max(80, 0.55 * rect.width / (columns - 1)) <= rect.height
    ):
        columns -= 1
    rows = -(-size // columns)
    rect = rect._replace(bottom=rows * min(max(rect.height / rows, 62), 170))
    canvas.extend(int(rect.bottom))
    shares = wilson(result.counts, result.counts + result.counts[:, ::-1])
    for index, party in enumerate(result.parties):
        tile = rect.cell(*divmod(index, columns), rows, columns, gap=8)
        canvas.party_dot(tile.left + 5, tile.top + 8, party, 4)
        canvas.text(tile.left + 14, tile.top + 8, party, size=SMALL, room=tile.width - 14)
        canvas.target(tile.inset(bottom=tile.height - 17), tip=party, lights=party, outlined=False)
        grid = tile.inset(top=18)
        if index % columns == 0:
            row_labels(
                canvas, grid.left - 6, [grid.cell(row, 0, 2, 1).middle[1] for row in (0, 1)], sides, margin
            )
        for place, outcome in enumerate(_PLACES):
            cell = grid.cell(*_PLACES[outcome], 2, 2, gap=2)
            _outcome(canvas, cell, result, party, outcome, result.counts[index, place], shares[index, place])


def _outcome(
    canvas: Canvas, rect: Rect, result: Confusions, party: str, outcome: Outcome, count: int, share: Estimate
) -> None:
    colour = shade(float(share.value)) if count else canvas.theme.raised
    canvas.box(rect, colour, rounding=2)
    ink = ink_on(colour) if count else canvas.theme.muted
    canvas.text(*rect.middle, f"{outcome} {count:,}", ink, size=SMALL, at="centre middle", room=rect.width)
    truth, said = (result.sides[1 - each] for each in _PLACES[outcome])
    tip = (
        f"{party}: {count:,} {outcome}\nIt says {said} for {with_interval(share)} of the {share.n:,} {truth}."
    )
    cell = HasOutcome(party, outcome, result.epoch, result.threshold, result.positive)
    if count and result.reachable:
        click = reveal(cell if result.selection is None else result.selection & cell)
        canvas.target(rect, tip=f"{tip}\nClick to cluster them.", click=click, lights=party)
    else:
        canvas.target(rect, tip=tip, lights=party)


def class_matrix(canvas: Canvas, result: ClassConfusion) -> None:
    """Shares are shaded on a log scale, or the diagonal would drown every mistake."""
    if not result.totals.any():
        canvas.message(f"{result.party} scored no labelled, selected instance.")
        return
    names, size, rect = result.names, len(result.names), canvas.rect
    if rect.height > rect.width + 40:
        _commonest(canvas, rect._replace(top=rect.width - 20), result)
        rect = rect._replace(bottom=rect.width - 34)
    elif rect.width > rect.height + _LISTED or (size > 20 and rect.width > 2.5 * _LISTED):
        _commonest(canvas, rect.inset(left=rect.width - _LISTED), result)
        rect = rect.inset(right=_LISTED + 14)
    shares = ratio(result.counts, result.totals[:, None])
    span = Span(
        "share of the true class", min(shares[shares > 0].min(initial=1), 0.01), 1, percent=True, log=True
    )
    left, most = widest(names, rect.width * 0.2) + 24, rect.height * 0.2
    pitch = max(rect.width - left - 78, 1) / size
    top = column_room(names, pitch, most) + 20
    colour_bar(canvas, rect.inset(top=top - 7), span)
    grid = rect.inset(left, top, 78, max(rect.height - top - 1.3 * pitch * size, 5))
    more = f" ({result.left_out:,} less confused classes are left out)" if result.left_out else ""
    canvas.note(grid.middle[0], 0, f"{result.party} says{more}", at="centre top", room=grid.width)
    canvas.note(0, grid.middle[1], "true class", upright=True)
    middles = [grid.cell(index, index, size, size).middle for index in range(size)]
    row_labels(canvas, grid.left - 6, [y for _, y in middles], names, left - 24)
    column_labels(canvas, [x for x, _ in middles], top - 3, names, pitch, most, above=True)
    canvas.box(grid, canvas.theme.raised)
    canvas.cells(grid, shaded(np.where(shares > 0, span.share(shares), np.nan)))
    if widest([f"{result.counts.max():,}"], np.inf, 10) + 2 <= pitch and grid.height / size >= 13:
        for true, said in np.argwhere(result.counts).tolist():
            ink, at = ink_on(shade(span.share(shares[true, said]))), grid.cell(true, said, size, size).middle
            canvas.text(*at, f"{result.counts[true, said]:,}", ink, size=10, at="centre middle")
    canvas.region(grid, partial(_cell_at, result, grid))
    canvas.region(margin := grid._replace(left=16, right=grid.left), partial(_class_at, result, margin))


def _cell_at(result: ClassConfusion, grid: Rect, x: float, y: float) -> Target:
    size = len(result.names)
    true, said = grid.locate(x, y, size, size)
    return Target(grid.cell(true, said, size, size), *_cell(result, true, said))


def _cell(result: ClassConfusion, true: int, said: int) -> tuple[str, Action | None]:
    count, total = result.counts[true, said], result.totals[true]
    tip = f"{result.names[true]}, taken for {result.names[said]}\n"
    tip += f"{count:,} of {total:,}: {with_interval(wilson(count, total))}"
    if count and result.reachable:
        return f"{tip}\nClick to cluster them.", reveal(result.instances(true, said))
    return tip, None


def _class_at(result: ClassConfusion, margin: Rect, x: float, y: float) -> Target:
    row, _ = margin.locate(x, y, len(result.names), 1)
    tip = f"{result.names[row]}\nrecall {with_interval(wilson(result.counts[row, row], result.totals[row]))}"
    click = change(positive=int(result.classes[row]))
    return Target(
        margin.cell(row, 0, len(result.names), 1), f"{tip}\nClick to set it against the rest.", click
    )


def _commonest(canvas: Canvas, rect: Rect, result: ClassConfusion) -> None:
    mistakes = result.counts * ~np.eye(len(result.names), dtype=bool)
    canvas.note(
        rect.left + 4, rect.top, "most often confused" if mistakes.any() else "no mistakes", at="left top"
    )
    listed = min(np.count_nonzero(mistakes), max(int(rect.height - 20) // 20, 0), 40)
    for index, flat in enumerate(np.argsort(-mistakes, axis=None, kind="stable")[:listed].tolist()):
        true, said = divmod(flat, len(mistakes))
        row = Rect(rect.left, rect.top + 20 * index + 20, rect.right, rect.top + 20 * index + 38)
        unused = row.width * (1 - mistakes[true, said] / mistakes.max())
        canvas.box(row.inset(right=unused), canvas.theme.raised, rounding=3)
        count = canvas.note(row.right - 4, row.middle[1], f"{mistakes[true, said]:,}", at="right middle")
        room = count.left - row.left - 10
        words = " → ".join(lettering.shortened(result.names[c], room / 2 - 9, SMALL) for c in (true, said))
        canvas.text(row.left + 4, row.middle[1], words, size=SMALL, room=room)
        tip, click = _cell(result, true, said)
        canvas.target(row, tip=tip, click=click)


def class_buttons(canvas: Canvas, *, classes: Sequence[str]) -> None:
    """The way to the views that need two sides."""
    x, y = 0.0, 12
    for index, name in enumerate(classes[:1_000]):
        name = lettering.shortened(name, min(160, canvas.rect.width - 20), SMALL)
        if x and x + lettering.width(name, SMALL) + 22 > canvas.rect.right:
            x, y = 0, y + 25
        x = canvas.button(x, y, name, change(positive=index), "Set it against the rest.").right + 5
    canvas.extend(y + 12)
