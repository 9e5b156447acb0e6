"""The table of slices by party."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedvis.analysis.metrics import rate
from fedvis.analysis.statistics import Estimate
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded, ink_on, shade, shaded
from fedvis.charts.guides import Span, colour_bar, column_labels, column_room, widest
from fedvis.charts.party_rows import with_interval
from fedvis.charts.scene import Rect, Target
from fedvis.queries.counts import errors
from fedvis.queries.performance import NAMES
from fedvis.queries.slices import TRUTH, Slices
from fedvis.view.selection import Selection, all_of
from fedvis.view.state import change, focus_on, reveal
from fedvis.view.words import counted, percent

SOURCE = "slices"
ORDERS = WORST, LARGEST, GIVEN = "worst first", "largest first", "in order"
_LOWER_IS_BETTER = ("fpr", "fnr")
_MOST_ROWS = 300
_MOST_NUMBERS = 1_200  # cells that show their value


@dataclass(frozen=True)
class _Table:
    """The first row is all slices together, and has the index -1."""

    result: Slices
    metric: str
    rows: list[int]
    parties: list[str]
    found: Estimate  # (rows, parties)
    total: str  # what the first row is called

    @property
    def name(self) -> str:
        return "recall" if self.result.by == TRUTH and not self.result.sided else NAMES[self.metric]

    def label(self, row: int) -> str:
        return self.result.labels[self.rows[row]] if row else self.total

    def size(self, row: int) -> int:
        return int(self.result.sizes[self.rows[row]] if row else self.result.sizes.sum())

    def selection(self, row: int) -> Selection | None:
        return self.result.selections[self.rows[row]] if row else None

    def cell_at(self, grid: Rect, rows: range, x: float, y: float) -> Target:
        place, column = grid.locate(x, y, len(rows), len(self.parties))
        result, row, party = self.result, rows[place], self.parties[column]
        found, rect = self.found[row, column], grid.cell(place, column, len(rows), len(self.parties))
        tip = f"{party} on {self.label(row)}\n{self.name} {with_interval(found)} of {found.n:,}"
        tip += f"\n{percent(self.found.value[0, column], 2)} on {self.total}" if row else ""
        wrong = errors(result.sided, self.metric, result.epoch, party, result.threshold, result.positive)
        if not result.reachable or not found.n or found.value == (self.metric not in _LOWER_IS_BETTER):
            return Target(rect, tip, lights=party)
        click = reveal(all_of(result.selection, self.selection(row), wrong) or wrong)
        return Target(rect, f"{tip}\nClick to cluster its errors here.", click, lights=party)


def _table(result: Slices, parties: Mapping[str, int], metric: str, order: str) -> _Table:
    counts = result.counts[:, list(parties.values())]
    found = rate(metric, np.concatenate([counts, counts.sum(axis=0, keepdims=True)]))
    rows = np.flatnonzero(result.sizes)
    if (
        order != GIVEN
    ):  # A slice is as bad as its interval shows it to be, so a tiny one does not lead by luck.
        goodness = 1 - found.low if metric in _LOWER_IS_BETTER else found.high
        keys = np.nan_to_num(goodness, nan=1.001).mean(axis=1) if order == WORST else -result.sizes
        rows = rows[np.argsort(keys[rows], kind="stable")]
    kept = [-1, *rows[:_MOST_ROWS].tolist()]
    total = "all" if (counts.sum(axis=(0, 2)) == result.sizes.sum()).all() else "as scored"
    return _Table(result, metric, kept, list(parties), found[kept], total)


def slice_table(
    canvas: Canvas,
    result: Slices,
    parties: Mapping[str, int],
    *,
    metric: str,
    order: str,
    clause: Selection | None,
    picks_class: bool,
) -> None:
    """A long table scrolls, and repeats its heading on every screenful."""
    table = _table(result, parties, metric, order)
    values, size = table.found.value, len(table.rows)
    if np.isnan(values).all():
        canvas.message(f"The {table.name} is n/a on every slice.")
        return
    low, high = np.floor(np.nanmin(values) * 20) / 20, np.ceil(np.nanmax(values) * 20) / 20
    span = Span(table.name, min(low, 0.95), max(high, min(low, 0.95) + 0.05), percent=True)
    names = widest([result.by, *map(table.label, range(size))], canvas.rect.width * 0.24)
    left = names + widest(["instances", f"{table.size(0):,}"], 90) + 26 + 58 * picks_class
    pitch, most = min(max(canvas.rect.width - left - 76, 1) / len(parties), 130), canvas.rect.height * 0.2
    head = column_room(table.parties, pitch, most) + 5
    right = left + pitch * len(parties)
    colour_bar(canvas, canvas.rect._replace(top=head - 7, right=right + 76), span)
    height = min(max((canvas.rect.height - head) // size, 16), 76)
    screenful, top = max(int((canvas.rect.height - head) // height), 10), 0.0
    for first in range(0, size, screenful):
        rows = range(first, min(first + screenful, size))
        grid = Rect(left, top + head, right, top + head + height * len(rows))
        _heading(canvas, table, grid, names, most, picks_class)
        _cells(canvas, table, grid, rows, span)
        for place, row in enumerate(rows):
            rect = grid._replace(left=0, right=left - 5).cell(place, 0, len(rows), 1)
            _row(canvas, table, rect, row, names, clause, picks_class)
        top = grid.bottom + 12
    if left_out := int(np.count_nonzero(result.sizes)) - size + 1:
        top = canvas.note(4, top, f"and {counted(left_out, 'more slice')}").bottom + 12
    canvas.extend(int(top - 12))


def _heading(canvas: Canvas, table: _Table, grid: Rect, names: float, most: float, picks_class: bool) -> None:
    pitch = grid.width / len(table.parties)
    xs = [grid.left + pitch * (column + 0.5) for column in range(len(table.parties))]
    colours = [canvas.parties[party].colour for party in table.parties]
    column_labels(canvas, xs, grid.top - 4, table.parties, pitch, most, colours, above=True)
    canvas.note(4, grid.top - 5, table.result.by, at="left bottom", room=names)
    canvas.note(grid.left - 9 - 58 * picks_class, grid.top - 5, "instances", at="right bottom")


def _cells(canvas: Canvas, table: _Table, grid: Rect, rows: range, span: Span) -> None:
    values, columns = table.found.value[rows], len(table.parties)
    pitch = grid.width / columns
    if pitch < 33 or table.found.value.size > _MOST_NUMBERS:
        canvas.box(grid, faded(canvas.theme.raised, 0.5))
        canvas.cells(grid, shaded(span.share(values)))
    else:
        for (place, column), value in np.ndenumerate(values):
            rect, undefined = grid.cell(place, column, len(rows), columns, gap=2), np.isnan(value)
            colour = canvas.theme.raised if undefined else shade(span.share(value))
            canvas.box(rect, colour, rounding=2)
            ink = canvas.theme.muted if undefined else ink_on(colour)
            text = percent(value, 1) if pitch > 48 or undefined else f"{value:.0%}"
            (x, y), found = rect.middle, table.found[rows[place], column]
            if rect.height >= 36 and pitch > 52 and not undefined:
                digits = int(found.high - found.low < 0.05 and pitch > 62)
                ends = f"{100 * found.low:.{digits}f}–{100 * found.high:.{digits}f}"
                canvas.text(x, y + 8, ends, faded(ink, 0.7), size=10, at="centre middle")
                y -= 6
            canvas.text(x, y, text, ink, size=SMALL if pitch > 48 else 10, at="centre middle")
    if rows[0] == 0:  # A gap sets the total apart.
        y = grid.top + grid.height / len(rows)
        canvas.rule((grid.left, y), (grid.right, y), canvas.theme.card, 4)
    canvas.region(grid, partial(table.cell_at, grid, rows))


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
    own = rect.inset(right=58 * picks_class)
    if selection and selection == clause:
        canvas.box(own, faded(canvas.theme.accent, 0.25), rounding=3)
    canvas.text(4, y, label, size=SMALL, room=room + 10 * (not row), bold=not row)
    canvas.note(own.right - 4, y, f"{table.size(row):,}", at="right middle")
    if not selection:
        return
    tip = f"{label}\n{counted(table.size(row), 'labelled instance')}\nClick to focus on them."
    canvas.target(own, tip=tip, click=focus_on(SOURCE, selection))
    if picks_class:
        button, chosen = rect.inset(left=own.width + 4), table.result.positive == table.rows[row]
        words, tip = (
            ("vs rest ×", "Back to all classes") if chosen else ("vs rest", f"Set {label} against the rest.")
        )
        canvas.text(*button.middle, words, canvas.theme.accent, size=SMALL, at="centre middle")
        canvas.target(button, tip=tip, click=change(positive=None if chosen else table.rows[row]))
