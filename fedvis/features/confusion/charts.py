"""Confusion matrices: a small one for each party with two sides, and one party's with many classes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedvis.features.confusion.compute import ClassConfusion, Confusions
from fedvis.kernels.statistics import Estimate, ratio, share_of
from fedvis.plot.axes import LABEL_PITCH, Span, colour_bar, row_labels, told_apart, widest
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded, ink_on, shade
from fedvis.plot.crowds import role_groups, shortlist
from fedvis.plot.heatmap import BAR, beside, labelled_grid, shade_cells
from fedvis.plot.party_charts import caution_partial, with_interval
from fedvis.plot.scene import Rect, Target
from fedvis.plot.text_metrics import shortened, width
from fedvis.run.metrics import ACCURACY
from fedvis.view.selection import HasOutcome, Outcome
from fedvis.view.state import change, reveal
from fedvis.words import percent

# In the order of the counts: the row, which is the truth, and the column, which is what the party says.
_PLACES = {Outcome.TP: (0, 0), Outcome.FP: (1, 0), Outcome.TN: (1, 1), Outcome.FN: (0, 1)}
_LISTED = 190  # pixels for the list of the commonest confusions


def binary_matrices(canvas: Canvas, result: Confusions, *, chosen: tuple[str, ...] = ()) -> None:
    """Draw a 2 by 2 matrix for each party. A crowd's matrices are also summed, by role."""
    rect = caution_partial(canvas, result.parties, result.counts.sum(axis=1), result.labelled)
    kept, rect = shortlist(canvas, rect, result.parties, -ACCURACY(result.counts).value, chosen)
    groups = role_groups(canvas, result.parties)
    sums = [result.counts[np.isin(result.parties, group.parties)].sum(axis=0) for group in groups]
    names = [*(f"{group.label}, summed" for group in groups), *(result.parties[at] for at in kept)]
    counts = np.array([*sums, *result.counts[kept]])
    rect = colour_bar(canvas, rect, Span("share of the true class", 0, 1, percent=True))
    sides, size = result.task.truth_names[::-1], len(names)
    margin = widest(sides, 70)
    rect = rect.inset(left=margin + 6, top=LABEL_PITCH)
    columns = _columns(rect, size, 2 * widest([f"TN {counts.max():,}", *(side[:8] for side in sides)]) + 16)
    rows = math.ceil(size / columns)
    rect = rect._replace(bottom=rect.top + rows * min(max(rect.height / rows, 62), 170))
    canvas.extend(int(rect.bottom))
    shares = share_of(counts, counts + counts[:, ::-1], result.independent)
    for index, party in enumerate(names):
        tile = rect.cell(*divmod(index, columns), rows, columns, gap=8)
        grid = tile.inset(top=18)
        if index < columns:  # The top row names the columns, below its parties.
            tile, room = tile.inset(top=-LABEL_PITCH), grid.width / 2 - 2
            for x, side in zip(grid.column_middles(2), told_apart(sides, room), strict=True):
                canvas.note(x, grid.top - 2, side, at="centre bottom", room=room)
        if index < len(groups):
            canvas.box(Rect.around(tile.left + 5, tile.top + 8, 4), groups[index].colour, rounding=2)
        else:
            canvas.party_dot(tile.left + 5, tile.top + 8, party, 4)
        canvas.text(tile.left + 14, tile.top + 8, party, room=tile.width - 14)
        canvas.target(tile.inset(bottom=tile.height - 17), tip=party, lights=party, outlined=False)
        if index % columns == 0:
            row_labels(canvas, grid.left - 6, grid.row_middles(2), sides, margin)
        for place, outcome in enumerate(_PLACES):
            cell = grid.cell(*_PLACES[outcome], 2, 2, gap=2)
            _outcome(canvas, cell, result, party, outcome, counts[index, place], shares[index, place])


def _columns(rect: Rect, tiles: int, narrowest: float) -> int:
    """Choose as few columns as keep every tile in sight and in good shape, or else as many as fit."""
    columns = min(max(int(rect.width // narrowest), 1), tiles)
    for fewer in range(columns - 1, 0, -1):
        if math.ceil(tiles / fewer) * max(80, 0.55 * rect.width / fewer) > rect.height:
            break
        columns = fewer
    return columns


def _outcome(
    canvas: Canvas, rect: Rect, result: Confusions, party: str, outcome: Outcome, count: int, share: Estimate
) -> None:
    colour = shade(float(share.value)) if count else canvas.theme.raised
    canvas.box(rect, colour, rounding=2)
    ink = ink_on(colour) if count else canvas.theme.muted
    canvas.text(*rect.middle, f"{outcome} {count:,}", ink, at="centre", room=rect.width)
    truth, predicted = (result.task.truth_names[1 - side] for side in _PLACES[outcome])
    tip = f"{party}: {count:,} {outcome}\n"
    if party not in result.parties:  # A sum counts an instance once for each party, so it has no interval.
        canvas.target(
            rect, tip=f"{tip}They say {predicted} for {percent(float(share.value))} of the {truth}."
        )
        return
    tip += f"It says {predicted} for {with_interval(share)} of the {share.n:,} {truth}."
    cell = HasOutcome(party, outcome, result.epoch, result.task.threshold, result.task.positive)
    if count and result.has_instances:
        click = reveal(cell.within(result.selection))
        canvas.target(rect, tip=f"{tip}\nClick to cluster them.", click=click, lights=party)
    else:
        canvas.target(rect, tip=tip, lights=party)


def class_matrix(canvas: Canvas, result: ClassConfusion) -> None:
    """Draw one party's matrix. It is shaded on a log scale, or the diagonal would drown every mistake."""
    if not result.totals.any():
        canvas.message(f"{result.party} scored no labelled, selected instance.")
        return
    names, size = result.names, len(result.names)
    rect = caution_partial(canvas, [result.party], np.array([result.scored]), result.labelled)
    if rect.height > rect.width + 40:
        _commonest(canvas, rect.inset(top=rect.width - 20), result)
        rect = rect._replace(bottom=rect.top + rect.width - 34)
    elif rect.width > rect.height + _LISTED or (size > 20 and rect.width > 2.5 * _LISTED):
        _commonest(canvas, rect.inset(left=rect.width - _LISTED), result)
        rect = rect.inset(right=_LISTED + 14)
    shares = ratio(result.counts, result.totals[:, None])
    least = min(shares[shares > 0].min(initial=1), 0.01)
    span = Span("share of the true class", least, 1, percent=True, log=True)
    grid = labelled_grid(canvas, rect.inset(17, 17, BAR), names, names, tallest=1.1 * rect.width / size)
    colour_bar(canvas, beside(grid), span)
    more = f" ({result.left_out:,} less confused classes are left out)" if result.left_out else ""
    says, colour = f"{result.party} says{more}", canvas.parties[result.party].colour
    canvas.text(grid.middle[0], rect.top, says, colour, at="centre top", room=grid.width, bold=True)
    canvas.note(0, grid.middle[1], "true class", upright=True)
    canvas.box(grid, faded(canvas.theme.raised, 0.5))
    shades = np.where(shares > 0, span.share(shares), np.nan)
    shade_cells(canvas, grid, shades, text=lambda *at: f"{result.counts[at]:,}" if result.counts[at] else "")
    canvas.cell_targets(grid, (size, size), partial(_cell, result))
    canvas.cell_targets(grid._replace(left=16, right=grid.left), (size, 1), partial(_class, result))


def _cell(result: ClassConfusion, rect: Rect, true: int, predicted: int) -> Target:
    count, total = result.counts[true, predicted], result.totals[true]
    tip = f"{result.names[true]}, taken for {result.names[predicted]}\n"
    tip += f"{count:,} of {total:,}: {with_interval(share_of(count, total, result.independent))}"
    if count and result.has_instances:
        return Target(rect, f"{tip}\nClick to cluster them.", reveal(result.instances(true, predicted)))
    return Target(rect, tip)


def _class(result: ClassConfusion, rect: Rect, row: int, _: int) -> Target:
    recall = with_interval(share_of(result.counts[row, row], result.totals[row], result.independent))
    tip = f"{result.names[row]}\nrecall {recall}\nClick to set it against the rest."
    return Target(rect, tip, change(positive=int(result.classes[row])))


def _commonest(canvas: Canvas, rect: Rect, result: ClassConfusion) -> None:
    mistakes = result.counts * ~np.eye(len(result.names), dtype=bool)
    heading = "most often confused" if mistakes.any() else "no mistakes"
    canvas.note(rect.left + 4, rect.top, heading, at="left top")
    listed = min(np.count_nonzero(mistakes), max(int(rect.height - 20) // 20, 0), 40)
    for index, flat in enumerate(np.argsort(-mistakes, axis=None, kind="stable")[:listed].tolist()):
        true, predicted = divmod(flat, len(mistakes))
        row = Rect(rect.left, rect.top + 20 * index + 20, rect.right, rect.top + 20 * index + 38)
        unused = row.width * (1 - mistakes[true, predicted] / mistakes.max())
        canvas.box(row.inset(right=unused), canvas.theme.raised, rounding=3)
        count = canvas.note(row.right - 4, row.middle[1], f"{mistakes[true, predicted]:,}", at="right")
        room = count.left - row.left - 10
        words = " → ".join(shortened(result.names[c], room / 2 - 9, SMALL) for c in (true, predicted))
        canvas.text(row.left + 4, row.middle[1], words, room=room)
        canvas.targets.append(_cell(result, row, true, predicted))


def class_buttons(canvas: Canvas, *, classes: Sequence[str]) -> None:
    """Draw a button for each class, which leads to the views that need two sides."""
    x, y = 0.0, 12
    for index, name in enumerate(classes[:1_000]):
        name = shortened(name, min(160, canvas.rect.width - 20), SMALL)
        if x and x + width(name, SMALL) + 22 > canvas.rect.right:
            x, y = 0, y + 25
        x = canvas.button(x, y, name, change(positive=index), "Set it against the rest.").right + 5
    canvas.extend(y + 12)
