"""The table of slices by party."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.results import errors
from fedvis.evaluation.sparse import grouped_quantiles
from fedvis.features.result import preview
from fedvis.features.slices.compute import Slices
from fedvis.kernels.statistics import Estimate
from fedvis.plot.axes import Span, colour_bar, column_labels, column_room, widest
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded, ink_on, shade, shaded
from fedvis.plot.crowds import RoleGroup, role_groups
from fedvis.plot.heatmap import BAR
from fedvis.plot.scene import Rect, Target
from fedvis.run import Role, Run
from fedvis.run.metrics import Metric
from fedvis.view.selection import Selection, all_of
from fedvis.view.state import FOLLOWED, change, focus_on, reveal
from fedvis.words import counted, natural

SOURCE = "slices"
ORDERS = WORST, LARGEST, GIVEN, BY_NAME = "worst first", "largest first", "in order", "by name"
_PICKER = 58  # the width of "vs rest"
_LEAST_PITCH = 33  # of a column that shows its numbers
_MOST_ROWS = 300
_MOST_NUMBERS = 1_200  # cells that show their value


@dataclass(frozen=True)
class _Table:
    """The first row is all slices together, and has the index -1."""

    result: Slices
    rows: list[int]
    parties: list[str]
    estimate: Estimate  # (rows, parties)
    total: str  # what the first row is called
    groups: Sequence[RoleGroup] = ()  # Their medians are the last columns, after those of the parties.

    @property
    def headings(self) -> list[str]:
        return [*self.parties, *(group.label for group in self.groups)]

    def pooled(self, named: list[str], groups: Sequence[RoleGroup]) -> "_Table":
        """Keep the `named` parties' columns, and add the median of each group."""
        position = {party: column for column, party in enumerate(self.parties)}
        columns = [self.estimate[:, position[party]] for party in named]
        for group in groups:
            values = self.estimate.value[:, [position[party] for party in group.parties]]
            rows = np.nonzero(known := np.isfinite(values))[0]
            medians = Estimate.bare(grouped_quantiles(values[known], rows, len(values), [0.5])[:, 0])
            columns.append(replace(medians, n=known.sum(axis=1)))
        estimate = Estimate(*(array.T for array in Estimate.stacked(columns).arrays))
        return replace(self, parties=named, estimate=estimate, groups=groups)

    def label(self, row: int) -> str:
        return self.result.labels[self.rows[row]] if row else self.total

    def size(self, row: int) -> int:
        return int(
            self.result.sizes[self.rows[row]] if row else self.result.labelled or self.result.sizes.sum()
        )

    def selection(self, row: int) -> Selection | None:
        return self.result.selections[self.rows[row]] if row else None

    def target(self, rows: range, cell: Rect, place: int, column: int) -> Target:
        result, row, party = self.result, rows[place], self.headings[column]
        estimate = self.estimate[row, column]
        metric, (value, low, high) = result.metric, map(result.metric.format, estimate.arrays[:3])
        tip = f"{party} on {self.label(row)}\n{result.name} {value}"
        if column >= len(self.parties):
            return Target(cell, f"{tip}: the median of the {estimate.n:,} with a value there")
        tip += f" ({low} to {high}) of {estimate.n:,}" if estimate.n else ""
        if row:
            tip += f"\n{metric.format(self.estimate.value[0, column])} on {self.total}"
        flawless = metric.bounds[bool(metric.higher_is_better)]
        if not result.has_instances or not estimate.n or estimate.value == flawless:
            return Target(cell, tip, lights=party)
        wrong = errors(metric, result.task, result.epoch, party)
        click = reveal(wrong.within(all_of(result.selection, self.selection(row))))
        return Target(cell, f"{tip}\nClick to cluster its errors here.", click, lights=party)


def _table(result: Slices, parties: list[str], order: str, party: str) -> _Table:
    position = {name: column for column, name in enumerate(result.parties)}
    columns = [position[name] for name in parties]
    estimate, better = result.estimate[:, columns], result.metric.higher_is_better
    rows = np.flatnonzero((result.sizes > 0) | ~np.isnan(estimate.value[:-1]).all(axis=1))
    if order == WORST:  # A slice is as bad as its interval shows, so a tiny one does not lead by luck.
        own = estimate[:, parties.index(party)]
        goodness = np.fmax(own.high, own.value) if better else -np.fmin(own.low, own.value)
        rows = rows[np.argsort(goodness[rows], kind="stable")]
    elif order == LARGEST:
        rows = rows[np.argsort(-result.sizes[rows], kind="stable")]
    elif order == BY_NAME:
        rows = np.array(sorted(rows, key=lambda row: natural(result.labels[row])), int)
    kept = [-1, *rows[:_MOST_ROWS].tolist()]
    complete = (result.counts[:, columns].sum(axis=(0, 2)) == result.sizes.sum()).all()
    total = "their mean" if not result.size_name else "all" if complete else "as scored"
    return _Table(result, kept, parties, estimate[kept], total)


def _span(result: Slices, values: NDArray[np.float64]) -> Span:
    if not result.metric.percent:
        return Span.around(result.name, values.ravel(), *result.metric.bounds)
    low, high = min(np.floor(np.nanmin(values) * 20) / 20, 0.95), np.ceil(np.nanmax(values) * 20) / 20
    return Span(result.name, low, max(high, low + 0.05), percent=True)


def slice_table(
    canvas: Canvas,
    result: Slices,
    lineup: Sequence[str],
    party: str | None = None,
    *,
    order: str,
    clause: Selection | None,
    picks_class: bool,
    pools: bool = True,
    chosen: tuple[str, ...] = (),
) -> None:
    """Draw the table. A long one scrolls, and repeats its heading on every screenful.

    The worst slices are those of `party` if it shows, and else of the first global model or the first party.
    If it `pools`, a crowd whose numbers would have no room shows as one column of medians for each role.
    """
    measured = set(result.parties)
    if not (parties := [name for name in lineup if name in measured]):
        canvas.message(f"Every party of epoch {result.epoch} is hidden. Show one under Filter.")
        return
    order = GIVEN if order == WORST and result.metric.higher_is_better is None else order
    if party is None or party not in parties:
        party = min(parties, key=lambda name: canvas.parties[name].role is not Role.GLOBAL)
    table = _table(result, parties, order, party)
    values, size = table.estimate.value, len(table.rows)
    if np.isnan(values).all():
        canvas.message(f"The {result.name} is n/a on every slice.")
        return
    spare = _PICKER if picks_class else 0
    names = widest([result.by, *map(table.label, range(size))], canvas.rect.width * 0.24)
    left = names + widest([result.size_name, f"{table.size(0):,}"], 90) + 26 + spare
    free = max(canvas.rect.width - left - BAR, 1)
    notes = [f"The worst for {party} come first."] * (order == WORST)
    if pools and free / len(parties) < _LEAST_PITCH and (groups := role_groups(canvas, parties)):
        pooled = {name for group in groups for name in group.parties} - {party, *chosen}
        table = table.pooled([name for name in parties if name not in pooled], groups)
        notes.append("A group shows its median.")
    span = _span(result, table.estimate.value)
    pitch, most = min(free / len(table.headings), 130), canvas.rect.height * 0.2
    head = column_room(table.headings, pitch, most) + 5
    right = left + pitch * len(table.headings)
    top = canvas.note(0, 7, " ".join(notes), room=canvas.rect.width).bottom + 5 if notes else 0.0
    room = canvas.rect.height - top - head
    colour_bar(canvas, canvas.rect._replace(top=top + head - 7, right=right + BAR), span)
    height = min(max(room // size, 16), 76)
    screenful = max(int(room // height), 10)
    for first in range(0, size, screenful):
        rows = range(first, min(first + screenful, size))
        grid = Rect(left, top + head, right, top + head + height * len(rows))
        _heading(canvas, table, grid, most, order == WORST)
        canvas.note(4, grid.top - 5, result.by, at="left bottom", room=names)
        canvas.note(left - 9 - spare, grid.top - 5, result.size_name, at="right bottom")
        _cells(canvas, table, grid, rows, span)
        for place, row in enumerate(rows):
            rect = grid._replace(left=0, right=left - 5).cell(place, 0, len(rows), 1)
            _row(canvas, table, rect, row, names, clause, picks_class)
        top = grid.bottom + 12
    if (left_out := int(np.count_nonzero(result.sizes)) - size + 1) > 0:
        top = canvas.note(4, top, f"and {counted(left_out, 'more slice')}").bottom + 12
    canvas.extend(int(top - 12))


def _heading(canvas: Canvas, table: _Table, grid: Rect, most: float, sorts: bool) -> None:
    parties, headings = table.parties, table.headings
    xs, pitch = grid.column_middles(len(headings)), grid.width / len(headings)
    colours = [*canvas.party_colours(parties), *(group.colour for group in table.groups)]
    rooms = column_labels(canvas, xs, grid.top - 4, headings, pitch, most, colours, above=True)
    if sorts:
        for party, room in zip(parties, rooms, strict=False):
            canvas.target(room, tip=f"{party}\nClick to put its worst first.", click=FOLLOWED.to(party))


def _short(metric: Metric, value: Any, digits: int) -> str:
    if metric.percent:
        return f"{value:.{digits}%}"
    return f"{value:,.0f}" if 10 ** (digits + 1) <= abs(value) < 1e5 else f"{value:.{digits + 2}g}"


def _cells(canvas: Canvas, table: _Table, grid: Rect, rows: range, span: Span) -> None:
    values, columns = table.estimate.value[rows], len(table.headings)
    pitch, metric = grid.width / columns, table.result.metric
    if pitch < _LEAST_PITCH or table.estimate.value.size > _MOST_NUMBERS:
        canvas.box(grid, faded(canvas.theme.raised, 0.5))
        canvas.cells(grid, shaded(span.share(values)))
    else:
        for (place, column), value in np.ndenumerate(values):
            rect, undefined = grid.cell(place, column, len(rows), columns, gap=2), np.isnan(value)
            colour = canvas.theme.raised if undefined else shade(span.share(value))
            canvas.box(rect, colour, rounding=2)
            ink = canvas.theme.muted if undefined else ink_on(colour)
            text = metric.format(value, 1) if pitch > 48 or undefined else _short(metric, value, 0)
            (x, y), estimate = rect.middle, table.estimate[rows[place], column]
            if rect.height >= 36 and pitch > 52 and not np.isnan(estimate.low):
                ends = "–".join(
                    _short(metric, end, int(pitch > 62)).rstrip("%") for end in estimate.arrays[1:3]
                )
                canvas.text(x, y + 8, ends, faded(ink, 0.7), size=10, at="centre")
                y -= 6
            canvas.text(x, y, text, ink, size=SMALL if pitch > 48 else 10, at="centre")
    if rows[0] == 0:  # A gap sets the total apart.
        y = grid.top + grid.height / len(rows)
        canvas.rule((grid.left, y), (grid.right, y), canvas.theme.card, 4)
    canvas.cell_targets(grid, values.shape, partial(table.target, rows))


def _row(
    canvas: Canvas,
    table: _Table,
    rect: Rect,
    row: int,
    room: float,
    clause: Selection | None,
    picks_class: bool,
) -> None:
    selection, label, y = table.selection(row), table.label(row), rect.middle[1]
    own = rect.inset(right=_PICKER if picks_class else 0)
    if selection and selection == clause:
        canvas.box(own, faded(canvas.theme.accent, 0.25), rounding=3)
    canvas.text(4, y, label, room=room if row else room + 10, bold=not row)
    if not table.result.size_name:
        return
    canvas.note(own.right - 4, y, f"{table.size(row):,}", at="right")
    if not selection:
        return
    tip = f"{label}\n{counted(table.size(row), 'labelled instance')}\nClick to focus on them."
    canvas.target(own, tip=tip, click=focus_on(SOURCE, selection))
    if picks_class:
        button, chosen = rect.inset(left=own.width + 4), table.result.task.positive == table.rows[row]
        words = "vs rest ×" if chosen else "vs rest"
        tip = "Back to all classes" if chosen else f"Set {label} against the rest."
        canvas.text(*button.middle, words, canvas.theme.accent, at="centre")
        canvas.target(button, tip=tip, click=change(positive=None if chosen else table.rows[row]))


@preview.register
def _preview(result: Slices, canvas: Canvas, run: Run) -> None:
    slice_table(canvas, result, result.parties, order=WORST, clause=None, picks_class=False)
