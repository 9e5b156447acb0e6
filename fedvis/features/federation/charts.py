"""Who took part, what an epoch cost them, the classes that they hold, and the topology."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from string import digits

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.values import number
from fedvis.features.federation.compute import (
    STRAGGLER_FACTOR,
    ClassDistribution,
    LearningCurves,
    ParticipationMatrix,
    Topology,
    has_failed,
)
from fedvis.features.federation.crowd_charts import class_share_boxes, sampling_charts
from fedvis.features.performance.charts import caution_incomplete
from fedvis.plot.axes import (
    LEAST_PITCH,
    Span,
    axes,
    colour_bar,
    column_labels,
    column_room,
    row_labels,
    widest,
)
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded, ink_on, shaded
from fedvis.plot.crowds import MOST_ROWS, PartyLines
from fedvis.plot.heatmap import cell_box, is_roomy, shade_cells
from fedvis.plot.party_charts import CROWD, epoch_axes, party_lines
from fedvis.plot.scene import Colour, Point, Rect, Target
from fedvis.plot.text_metrics import shortened, width
from fedvis.view.state import change, reveal
from fedvis.words import counted, percent

_TALLEST = 64
_FAILED, _STRAGGLER = (214, 69, 80, 255), (255, 110, 220, 255)  # Viridis has neither hue.
_HUB = 9  # the radius of a hub
_MAX_NAMES = 40
_MAX_HUB_NAMES = 4  # More, if numbered, show only their numbers.


def _in_units(name: str, most: float) -> tuple[str, float]:
    """A name with kB, MB or GB in place of many bytes, and how many bytes that unit is."""
    power = min(int(np.log10(most) // 3), 4) if "bytes" in name and 1 <= most < np.inf else 0
    return name.replace("bytes", ("bytes", "kB", "MB", "GB", "TB")[power]), 1000.0**power


def _top(values: NDArray) -> float:
    """Give the top of a colour scale. Values that are all equal take its middle, not its brightest end."""
    least, most = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    return (2 * most if least == most else most) if most > 0 else 1


def _frame(canvas: Canvas, rect: Rect, parties: Sequence[str], foot: float) -> Rect:
    """Name the rows, and give the room of their cells."""
    left = widest(parties, rect.width * 0.3)
    grid = rect.inset(left + 7, 6, 0, foot)
    grid = grid.inset(bottom=max(grid.height - _TALLEST * len(parties), 0))
    ys = grid.row_middles(len(parties))
    row_labels(canvas, grid.left - 6, ys, parties, left, canvas.party_colours(parties))
    return grid


def _pixels(grid: Rect, values: NDArray) -> NDArray:
    """Resample to about one value a pixel. Cells that share one show their maximum, so no outlier is lost."""
    for axis, room in enumerate((grid.height, grid.width)):
        starts = np.arange(0, values.shape[axis], math.ceil(values.shape[axis] / int(room)))
        values = np.fmax.reduceat(values, starts, axis)
        values = np.repeat(values, int(room) // values.shape[axis], axis)
    return values


def _tint(canvas: Canvas, grid: Rect, where: NDArray[np.bool_], colour: Colour, ends: bool = False) -> None:
    """Colour whole cells, or only their two `ends`, between which the value still shows."""
    if where.any():
        shown = _pixels(grid, where)
        if ends and (width := shown.shape[1] // where.shape[1]) >= 3:
            inward = np.minimum(np.arange(width), np.arange(width)[::-1])
            shown &= np.tile(inward < min(max(width // 5, 1), 5), where.shape[1])
        pixels = np.tile(np.divide(colour, 255).astype(np.float32), (*shown.shape, 1))
        pixels[~shown, 3] = 0
        canvas.cells(grid, pixels)


def _heat(canvas: Canvas, grid: Rect, shares: NDArray, label: Callable[[int, int], str]) -> None:
    if is_roomy(grid, shares.shape):
        shade_cells(canvas, grid, shares, text=lambda *at: "" if np.isnan(shares[at]) else label(*at))
    else:
        canvas.cells(grid, shaded(_pixels(grid, shares)))


def _fill(canvas: Canvas, grid: Rect, where: NDArray[np.bool_], colour: Colour, sign: str = "") -> None:
    if not is_roomy(grid, where.shape):
        _tint(canvas, grid, where, colour)
        return
    for row, column in np.argwhere(where).tolist():
        box = cell_box(grid, where.shape, row, column)
        canvas.box(box, colour, rounding=2)
        if box.height >= 13 and width(sign, SMALL) <= box.width:
            canvas.text(*box.middle, sign, ink_on(colour) if colour[3] == 255 else None, at="centre")


def _names_every_row(canvas: Canvas, rows: int) -> bool:
    """Say whether a matrix has room to name this many parties. If not, they are drawn as a distribution."""
    return rows <= max(MOST_ROWS, (canvas.rect.height - 56) // LEAST_PITCH)


def _in_order(parties: Collection[str], order: Sequence[str]) -> list[str]:
    known = set(parties)
    return [name for name in order if name in known]


def participation_chart(
    canvas: Canvas, matrix: ParticipationMatrix, order: Sequence[str], *, epoch: int
) -> None:
    if _names_every_row(canvas, len(matrix.table.parties)):
        _participation_cells(canvas, matrix, _in_order(matrix.table.parties, order), epoch, stragglers=False)
    else:
        sampling_charts(canvas, matrix, epoch)


def cost_chart(
    canvas: Canvas,
    matrix: ParticipationMatrix,
    order: Sequence[str],
    *,
    epoch: int,
    stragglers: bool,
    chosen: tuple[str, ...] = (),
) -> None:
    table = matrix.table
    if _names_every_row(canvas, len(table.parties)):
        _participation_cells(canvas, matrix, _in_order(table.parties, order), epoch, stragglers)
        return
    lines, rect = PartyLines.of(canvas, table, order, chosen, higher_is_better=False), canvas.rect
    name, unit = _in_units(matrix.name, lines.extent.max(initial=0))
    if stragglers and (slow := table.where(matrix.straggling)).rows.size:
        share = percent(len(slow.rows) / np.isfinite(table.values).sum())
        rect = canvas.caution(
            rect, f"{share} of the updates straggled, from {counted(len(slow.present), 'client')}."
        )
    up = Span.around(name, [0, lines.extent.max(initial=0) / unit], 0)
    plot = epoch_axes(canvas, lines.legend(canvas, rect), table.epochs, up, epoch)
    plot = replace(plot, up=replace(up, high=up.high * unit))
    lines.draw(canvas, plot, table.epochs)
    lines.targets(canvas, plot, table.epochs, partial(_participation_tip, matrix), spelled=number)


def _participation_cells(
    canvas: Canvas, matrix: ParticipationMatrix, parties: Sequence[str], epoch: int, stragglers: bool
) -> None:
    theme, table = canvas.theme, matrix.table
    present, failed, straggling = (
        table.with_values(cells).dense(parties, False).T
        for cells in (np.ones(len(table.rows), bool), matrix.failed, matrix.straggling & stragglers)
    )
    values = table.where(np.isfinite(table.values) & ~matrix.failed).dense(parties).T
    shape, unknown = values.shape, present & ~failed & np.isnan(values)
    keys = {
        "took part": (unknown & np.isnan(values).all(), faded(theme.accent, 0.55), None),
        "not logged": (unknown & ~np.isnan(values).all(), faded(theme.muted, 0.4), None),
        "absent": (~present, faded(theme.raised, 0.6), None),
        "failed": (failed, _FAILED, None),
        "straggler": (straggling, None, _STRAGGLER),
    }
    x = 0.0
    for name, (where, fill, edge) in keys.items():
        if where.any():
            canvas.box(Rect(x + 1, 2, x + 11, 12), fill, edge, 2, 2)
            x = canvas.text(x + 16, 7, name, room=canvas.rect.right - x - 16).right + 12
    rect, most = canvas.rect.inset(top=16 if x else 0), np.fmax.reduce(values, None)
    name, unit = _in_units(matrix.name, most)
    span = Span(name, 0, _top(values) / unit)
    if not np.isnan(most):
        rect = colour_bar(canvas, rect.inset(bottom=26), span)._replace(bottom=rect.bottom)
    grid = _frame(canvas, rect, parties, 34)
    _heat(canvas, grid, span.share(values / unit), lambda *at: _short(values[at] / unit))
    for key, (where, fill, _) in keys.items():
        if fill:
            _fill(canvas, grid, where, fill, {"failed": "×", "not logged": "?"}.get(key, ""))
    if is_roomy(grid, shape):
        for row, column in np.argwhere(straggling).tolist():
            canvas.box(cell_box(grid, shape, row, column).grown(-0.5), None, _STRAGGLER, 3, 2)
    else:
        _tint(canvas, grid, straggling, _STRAGGLER, ends=True)
    _epoch_labels(canvas, grid, table.epochs, epoch)

    def target(cell: Rect, row: int, column: int) -> Target:
        return Target(
            cell, _participation_tip(matrix, column, parties[row]), change(epoch=table.epochs[column])
        )

    canvas.cell_targets(grid, shape, target)


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"


def _epoch_labels(canvas: Canvas, grid: Rect, epochs: Sequence[int], chosen: int) -> None:
    pitch, room = grid.width / len(epochs), widest([str(epochs[0]), str(epochs[-1])], 80) + 8
    steps = (factor * 10**power for power in range(7) for factor in (1, 2, 5))
    every = next(step for step in steps if step * pitch >= room)
    for column in range(-epochs[0] % min(every, len(epochs)), len(epochs), every):
        x = min(grid.left + (column + 0.5) * pitch, canvas.rect.right - room / 2 + 3)
        canvas.note(x, grid.bottom + 6, str(epochs[column]), at="centre top")
    if chosen in epochs:
        x = grid.left + epochs.index(chosen) * pitch
        canvas.box(
            Rect(x, grid.bottom + 2, x + max(pitch - 1, 3), grid.bottom + 4), canvas.theme.text, rounding=1
        )
    canvas.note(grid.middle[0], grid.bottom + 20, "epoch", at="centre top")


def _participation_tip(matrix: ParticipationMatrix, row: int, party: str) -> str:
    lines = [f"{party}, epoch {matrix.table.epochs[row]}"]
    if (cell := matrix.table.cell(row, party)) is None:
        return f"{lines[0]}\nIt took no part."
    if matrix.failed[cell]:
        lines.append("It was asked, and gave no model.")
    lines.append(f"{matrix.name}: {number(matrix.table.values[cell])}")
    if matrix.straggling[cell]:
        lines.append(f"A straggler: over {STRAGGLER_FACTOR} times the median time of the others.")
    return "\n".join(lines)


def class_distribution_cells(canvas: Canvas, distribution: ClassDistribution, order: Sequence[str]) -> None:
    if not _names_every_row(canvas, len(distribution.parties)):
        class_share_boxes(canvas, distribution)
        return
    parties = _in_order(distribution.parties, order)
    counts = distribution.counts[[distribution.parties.index(name) for name in parties]]
    shape, totals = counts.shape, counts.sum(axis=1, keepdims=True)
    shares = np.where(counts > 0, counts / np.where(totals > 0, totals, np.nan), np.nan)
    span = Span("of the party's examples", 0, min(_top(shares), 1), percent=True)
    rect = colour_bar(canvas, canvas.rect.inset(bottom=26), span)._replace(bottom=canvas.rect.bottom)
    pitch = max(rect.width - widest(parties, rect.width * 0.3) - 7, 1) / shape[1]
    most = rect.height * 0.25
    labels = column_room(distribution.classes, pitch, most)
    grid = _frame(canvas, rect, parties, labels + 20)
    _fill(canvas, grid, np.isnan(shares), faded(canvas.theme.raised, 0.6))
    _heat(canvas, grid, span.share(shares), lambda *at: number(counts[at]))
    column_labels(canvas, grid.column_middles(shape[1]), grid.bottom + 5, distribution.classes, pitch, most)
    canvas.note(grid.middle[0], grid.bottom + labels + 6, "class", at="centre top")

    def target(cell: Rect, row: int, column: int) -> Target:
        count, selection = counts[row, column], distribution.selections[column]
        tip = (
            f"{parties[row]}, class {distribution.classes[column]}\n"
            f"{number(count)} training examples: "
            f"{percent(np.nan_to_num(shares[row, column]))} of the party's, and "
            f"{percent(count / (counts[:, column].sum() or np.nan))} of the class's"
        )
        if selection is None:
            return Target(cell, tip)
        tip += "\nClick to cluster the instances of this class."
        return Target(cell, tip, click=reveal(selection))

    canvas.cell_targets(grid, shape, target)


def learning_curve_lines(
    canvas: Canvas, curves: LearningCurves, order: Sequence[str], *, epoch: int, chosen: tuple[str, ...] = ()
) -> None:
    result, (name, unit) = curves.result, _in_units(curves.name, np.nanmax(curves.spent))
    spent, as_share, table = curves.spent / unit, result.definition.percent, result.table
    shared = spent.shape[1] == 1  # Runs side by side each spend at their own pace, and so are never pooled.
    parties, limit = _in_order(curves.parties, order), CROWD if shared else len(curves.parties)
    lines = PartyLines.of(canvas, table, parties, chosen, result.definition.higher_is_better, limit=limit)
    across = Span.around(name, spent, min(np.nanmin(spent), 0), whole=curves.against == "epochs")
    limits = (0, 1) if as_share else (-np.inf, np.inf)
    up = Span.around(result.name, lines.extent, *limits, percent=as_share)
    rect = caution_incomplete(canvas, canvas.rect, result, parties)
    plot, named = axes(canvas, lines.legend(canvas, rect), across, up), list(lines.named)
    lines.draw_bands(canvas, plot, spent[:, 0])
    if not named:
        return
    spent = spent[:, [0 if shared else curves.parties.index(party) for party in named]]
    values = np.where(np.isnan(spent), np.nan, table.dense(named))
    party_lines(canvas, plot, spent, named, values)
    xs, ys = plot.x(spent), plot.y(values)
    if epoch in result.epochs and len(named) <= CROWD:
        row = result.epochs.index(epoch)
        for column in np.flatnonzero(np.isfinite(ys[row])):
            canvas.dot(xs[row, column], ys[row, column], 6, None, canvas.parties[named[column]].colour)

    def target(spot: Rect, row: int, column: int) -> Target:
        value = percent(values[row, column], 2) if as_share else number(values[row, column])
        tip = f"{named[column]}, epoch {result.epochs[row]}\n{result.name} {value}"
        tip += "" if curves.against == "epochs" else f"\n{number(spent[row, column])} {name}"
        return Target(spot, tip, click=change(epoch=result.epochs[row]))

    canvas.nearest_targets(plot.rect.grown(4), xs, ys, target, np.inf)


def banner(canvas: Canvas, *, text: str) -> None:
    """Draw a line of text across the top of a tab."""
    canvas.box(canvas.rect, faded(canvas.theme.warning, 0.13), rounding=6)
    canvas.text(10, canvas.rect.middle[1], text, canvas.theme.warning, room=canvas.rect.width - 20)


def topology_graph(canvas: Canvas, graph: Topology) -> None:
    theme, rect = canvas.theme, canvas.rect
    named = sum(len(served) for _, served in graph.hubs) <= _MAX_NAMES
    if graph.remark:
        canvas.note(0, rect.bottom - 1, "A reconstruction", at="left bottom", room=rect.width)
    rect = rect.inset(70, 22, 70, 30) if named else rect.inset(14, 8, 14, 22)

    def place(turn: float, reach: float) -> Point:
        x, y = np.sin(2 * np.pi * turn) * rect.width / 2, np.cos(2 * np.pi * turn) * rect.height / 2
        return rect.middle[0] + reach * x, rect.middle[1] - reach * y

    seats = np.cumsum([0, *(len(served) + 1 for _, served in graph.hubs)])
    hubs: dict[str, Point] = {}
    parties: list[tuple[str, str, float]] = []
    for (hub, served), start in zip(graph.hubs, seats - seats[1] / 2, strict=False):
        hubs[hub] = place((start + (len(served) + 1) / 2) / seats[-1], 0.5 if len(graph.hubs) > 1 else 0)
        parties += [(name, hub, (start + seat) / seats[-1]) for seat, name in enumerate(served, 1)]
    for a, b in graph.links:
        canvas.rule(hubs[a], hubs[b], faded(theme.muted, 0.8), 2)
    for name, hub, turn in parties:
        canvas.rule(hubs[hub], place(turn, 1), faded(theme.muted, 0.45 if name in graph.roster else 0.15))
    for hub, served in graph.hubs:
        _node(canvas, graph, hub, hubs[hub], _HUB, f"serves {counted(len(served), 'party', 'parties')}")
    for name, hub, turn in parties:
        _node(canvas, graph, name, place(turn, 1), 5 if len(parties) < 80 else 2.5, f"belongs to {hub}")
    occupied = [Rect.around(*point, _HUB) for point in hubs.values()]
    _name_hubs(canvas, graph, hubs, occupied, rect.width)
    if named:
        for name, _, turn in parties:
            (x, y), half = place(turn, 1), min(width(name, SMALL), 61) / 2
            out, up = np.sin(2 * np.pi * turn), np.cos(2 * np.pi * turn)
            _name(canvas, occupied, name, (x + np.clip(2 * out, -1, 1) * (half + 8), y - 13 * up), 61)


def _name_hubs(
    canvas: Canvas, graph: Topology, hubs: dict[str, Point], occupied: list[Rect], room: float
) -> None:
    first = graph.hubs[0][0]
    stem = first.rstrip(digits)
    if len(hubs) > _MAX_HUB_NAMES and all(re.fullmatch(re.escape(stem) + r"\d\d?", hub) for hub in hubs):
        key = f"{first.removeprefix(stem)} is {first}"
        canvas.note(canvas.rect.right, canvas.rect.bottom - 1, key, at="right bottom", room=room)
        for hub, point in hubs.items():
            ink = canvas.theme.card if hub in graph.roster else None
            canvas.text(*point, hub.removeprefix(stem), ink, at="centre", bold=True)
        return
    for hub, (x, y) in hubs.items():
        for spot in ((x, y + _HUB + 10), (x, y - _HUB - 10), (x + 56, y), (x - 56, y)):
            if _name(canvas, occupied, hub, spot, 90, bold=True):
                break


def _node(canvas: Canvas, graph: Topology, name: str, point: Point, radius: float, tie: str) -> None:
    """Draw a party or a hub, which is hollow if it gave no model in this epoch."""
    party, style = graph.roster.get(name), canvas.parties.get(name)
    colour = style.colour if style else canvas.theme.muted
    state = "took no part" if party is None else "failed" if has_failed(party) else ""
    canvas.dot(*point, radius, canvas.theme.card if state else colour, colour)
    lines = [name, tie, *([f"{state} in this epoch"] if state else [])]
    lines += [f"{party.examples:,} examples"] if party and party.examples is not None else []
    canvas.target(Rect.around(*point, radius + 3), tip="\n".join(lines))


def _name(
    canvas: Canvas, occupied: list[Rect], name: str, middle: Point, room: float, bold: bool = False
) -> bool:
    """Write a label and say whether it fitted. One that would cover another is left to the tooltip."""
    half = width(shortened(name, room, SMALL, bold), SMALL, bold) / 2 + 2
    box = Rect(middle[0] - half, middle[1] - 7, middle[0] + half, middle[1] + 7)
    if any(map(box.meets, occupied)):
        return False
    occupied.append(box)
    canvas.box(box, faded(canvas.theme.card, 0.85), rounding=3)
    canvas.text(*middle, name, None if bold else canvas.theme.muted, at="centre", room=room, bold=bold)
    return True
