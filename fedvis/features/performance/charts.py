"""A metric for each party, over the epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.results import errors
from fedvis.evaluation.values import number
from fedvis.features.performance.compute import Performance
from fedvis.features.result import preview
from fedvis.plot.axes import Span, widest
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import faded
from fedvis.plot.crowds import (
    PartyLines,
    box_row,
    quantile_words,
    role_groups,
    shortlist,
    window_means,
)
from fedvis.plot.party_charts import (
    CROWD,
    HEAD,
    epoch_axes,
    partial_words,
    party_rows,
    row_scale,
    style_sites,
    whisker,
)
from fedvis.plot.scene import Rect
from fedvis.run import Role, Run
from fedvis.run.metrics import Logged
from fedvis.view.selection import whole_words
from fedvis.view.state import Action, reveal
from fedvis.words import counted, listed, percent

_MOST_INTERVALS = 3  # parties whose confidence intervals are drawn as bands


@dataclass(frozen=True)
class _PerformanceView:
    """A result as it is worded and clicked."""

    result: Performance
    whole: Performance | None  # beside a selection's result

    def span(self, *values: NDArray) -> Span:
        name = f"{self.result.name} of the selection" if self.whole else self.result.name
        every = np.concatenate([array.ravel() for array in values])
        return Span.around(
            name, every, *self.result.definition.bounds, percent=self.result.definition.percent
        )

    def format(self, value: float) -> str:
        return percent(value, 2) if self.result.definition.percent else number(value)

    def intervals(self, parties: Sequence[str]) -> NDArray[np.float64]:
        """Give the (windows, parties, 2) ends of the confidence intervals."""
        estimates = self.result.cell_estimates
        ends = self.result.table.with_values(np.column_stack([estimates.low, estimates.high]))
        return window_means(ends.dense(parties))

    def tip(self, row: int, party: str) -> str:
        result, lines = self.result, [f"{party}, epoch {self.result.epochs[row]}"]
        cell = result.table.cell(row, party)
        assert cell is not None
        value, low, high, instances = result.cell_estimates[cell].arrays
        lines.append(f"{result.name} {self.format(float(value))}")
        if instances:
            interval = f"{self.format(float(low))} to {self.format(float(high))}"
            lines.append(f"95% interval {interval}, on {counted(int(instances), 'instance')}")
        if (scored := result.cell_scored[cell]) < result.labelled and not np.isnan(value):
            lines.append(f"It scored only {scored:,} of {result.labelled:,} labelled instances.")
        if self.whole:
            overall = self.format(self.whole.table.value(row, party))
            lines.append(f"{overall} on {whole_words(self.whole.selection)}")
        if result.has_instances:
            lines.append("Double-click to cluster its errors.")
        return "\n".join(lines)

    def errors(self, row: int, party: str) -> Action | None:
        result, epoch = self.result, self.result.epochs[row]
        wrong = errors(result.definition, result.task, epoch, party).within(result.selection)
        return reveal(wrong, epoch=epoch) if result.has_instances else None


def performance_lines(
    canvas: Canvas,
    whole: Performance,
    part: Performance | None,
    order: Sequence[str],
    *,
    epoch: int,
    chosen: tuple[str, ...] = (),
    limit: int = CROWD,
    noun: str = "",
) -> None:
    """Draw a metric. With a selection, `part` is drawn and the `whole` stays faintly behind it.

    More than `limit` parties are a crowd, which the legend calls by `noun` or else by their role.
    """
    view, better = _PerformanceView(part or whole, part and whole), whole.definition.higher_is_better
    lines = PartyLines.of(canvas, view.result.table, order, chosen, better, limit=limit, noun=noun)
    if not order or (isinstance(whole.definition, Logged) and not len(lines.extent)):
        canvas.message("Every party with this metric is hidden. Show one under Filter.")
    elif not len(lines.extent):
        lacks = whole.definition.undefined
        subject = (
            "it" if lacks.startswith("needs") else "the selection" if part else whole_words(whole.selection)
        )
        canvas.message(f"The {whole.name} is n/a: {subject} {lacks}.")
    elif len(whole.epochs) == 1:
        scored = set(whole.table.where(~np.isnan(whole.table.values)).present)
        rect = caution_incomplete(canvas, canvas.rect, view.result, order)
        _one_epoch(canvas, rect, view, [name for name in order if name in scored], chosen)
    else:
        rect = lines.legend(canvas, caution_incomplete(canvas, canvas.rect, view.result, order))
        _over_epochs(canvas, rect, view, lines, epoch)


def caution_incomplete(canvas: Canvas, rect: Rect, result: Performance, order: Sequence[str]) -> Rect:
    """Name the parties whose values are infinite, or not of all instances. Give the room that is left."""
    infinite = set(result.table.where(np.isinf(result.table.values)).present)
    if names := listed((name for name in order if name in infinite), 3):
        rect = canvas.caution(rect, f"Not drawn where it is infinite: {names}")
    if not (cells := result.partial_cells).any():
        return rect
    table = result.table
    partial, defined = table.where(cells), table.where(~np.isnan(table.values)).sizes
    columns = {name: table.position[name] for name in order if partial.sizes[table.position[name]]}
    always = [name for name, column in columns.items() if partial.sizes[column] == defined[column]]
    at_times = [name for name, column in columns.items() if partial.sizes[column] < defined[column]]
    for index, name in enumerate(at_times[:3]):  # The warning names no more.
        epochs = [table.epochs[row] for row in partial.rows[partial.columns == columns[name]]]
        at_times[index] = f"{name} (epoch {listed(epochs, 2)})"
    return canvas.caution(rect, partial_words(result.labelled, at_times + always))


def _over_epochs(canvas: Canvas, rect: Rect, view: _PerformanceView, lines: PartyLines, epoch: int) -> None:
    """Intervals show for a few parties, or else for the global ones, and for the one under the pointer."""
    names, epochs = list(lines.named), view.result.epochs
    behind = view.whole and PartyLines.of(canvas, view.whole.table, names)
    few = len(names) <= _MOST_INTERVALS and not lines.bands
    banded = [name for name in names if few or canvas.parties[name].role is Role.GLOBAL][-_MOST_INTERVALS:]
    span = view.span(lines.extent, view.intervals(banded), *([behind.extent] if behind else []))
    plot = epoch_axes(canvas, rect, epochs, span, epoch)

    def interval(on: Canvas, party: object) -> None:
        if isinstance(party, str) and party in names:
            low, high = np.clip(plot.y(view.intervals([party])[:, 0].T), plot.rect.top, plot.rect.bottom)
            xs = plot.x(window_means(np.array(epochs, float)))
            on.band(xs, low, high, faded(on.parties[party].colour, 0.14))
            known = np.pad(np.isfinite(low + high), 1)
            for at in np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:]):  # A lone point has no band.
                on.rule((xs[at], low[at]), (xs[at], high[at]), faded(on.parties[party].colour, 0.45), 2)

    for name in banded:
        interval(canvas, name)
    canvas.light(interval)
    if behind:
        behind.draw(canvas, plot, epochs, faint=True)
    lines.draw(canvas, plot, epochs)
    lines.targets(canvas, plot, epochs, view.tip, view.errors, view.format)


def _one_epoch(
    canvas: Canvas, rect: Rect, view: _PerformanceView, parties: Sequence[str], chosen: tuple[str, ...]
) -> None:
    """Draw a row for each party. A crowd is headed by a box plot, and a large one lists only its worst."""
    result, table = view.result, view.result.table
    cells = table.columns.searchsorted([table.position[name] for name in parties])
    estimates, groups = result.cell_estimates[cells], role_groups(canvas, parties)
    badness = estimates.value * (1 if result.definition.higher_is_better is False else -1)
    kept, rect = shortlist(canvas, rect, parties, badness, chosen)
    headings = [(group.label, group.colour) for group in groups]
    rows = party_rows(canvas, rect.inset(top=HEAD), [parties[at] for at in kept], 0.4, headings)
    numbers = [view.format(estimates.value[at]) for at in kept]
    rect = rows[0]._replace(bottom=rows[-1].bottom).inset(right=widest(numbers, 90) + 12)
    plot = row_scale(canvas, rect, view.span(estimates.value, estimates.low[kept], estimates.high[kept]))
    for group, (label, colour), row in zip(groups, headings, rows, strict=False):
        quantiles = box_row(
            canvas, plot, row.middle[1], table.values[table.of_parties(group.parties)], colour
        )
        canvas.note(row.right - 2, row.middle[1], view.format(quantiles[2]), at="right")
        canvas.target(row._replace(left=0), tip=f"{label}\n{quantile_words(quantiles, view.format)}")
    for at, text, row in zip(kept, numbers, rows[len(groups) :], strict=True):
        party = parties[at]
        whisker(canvas, plot, row.middle[1], party, estimates[at])
        canvas.note(row.right - 2, row.middle[1], text, at="right")
        canvas.target(row._replace(left=0), tip=view.tip(0, party), double_click=view.errors(0, party))


def pinned_lines(
    canvas: Canvas,
    pins: Sequence[tuple[str, Performance]],
    order: Sequence[str],
    *,
    epoch: int,
    chosen: tuple[str, ...] = (),
) -> None:
    """Draw one chart under another, each headed by its selection in words, under one legend."""
    charts = [PartyLines.of(canvas, result.table, order, chosen) for _, result in pins]
    named = {name: reason for lines in charts for name, reason in lines.named.items()}
    fullest = max(charts, key=lambda lines: len(lines.bands))
    rect = PartyLines(fullest.table, named, fullest.bands).legend(canvas, canvas.rect)
    height = max(rect.height / len(pins), 125)
    canvas.extend(int(rect.top + height * len(pins)))
    for index, ((words, result), lines) in enumerate(zip(pins, charts, strict=True)):
        place = rect._replace(top=rect.top + height * index, bottom=rect.top + height * (index + 1))
        canvas.text(0, place.top + 9, words, bold=True, room=place.width)
        if len(lines.extent):
            room = caution_incomplete(canvas, place.inset(top=17), result, order)
            _over_epochs(canvas, room, _PerformanceView(result, None), lines, epoch)
        else:
            canvas.message("No party that shows has scored a labelled instance of it.", place)


def site_lines(
    canvas: Canvas,
    result: Performance,
    *,
    epoch: int,
    hidden: tuple[str, ...],
    chosen: tuple[str, ...] = (),
    limit: int = CROWD,
) -> None:
    """Draw one model on each site's data."""
    style_sites(canvas, result.parties)
    order = [site for site in result.parties if site not in hidden]
    performance_lines(canvas, result, None, order, epoch=epoch, chosen=chosen, limit=limit, noun="sites")


@preview.register
def _preview(result: Performance, canvas: Canvas, run: Run) -> None:
    performance_lines(canvas, result, None, result.parties, epoch=result.epochs[-1])
