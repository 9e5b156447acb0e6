"""Participation and classes of a federation with too many clients for a row each."""

import math

import numpy as np

from fedvis.features.federation.compute import ClassDistribution, ParticipationMatrix
from fedvis.plot.axes import Entry, Span, axes, legend
from fedvis.plot.canvas import Canvas
from fedvis.plot.crowds import box_row, quantile_words, window_means
from fedvis.plot.party_charts import HEAD, epoch_axes, party_rows, point_targets, row_scale
from fedvis.plot.scene import Rect
from fedvis.view.state import reveal
from fedvis.words import counted, listed, percent

_MOST_BARS = 30
_MOST_CLASSES = 100


def sampling_charts(canvas: Canvas, matrix: ParticipationMatrix, epoch: int) -> None:
    """Draw how many clients each epoch had, beside how many epochs each client had."""
    table, rect = matrix.table, canvas.rect
    per_epoch, examples = np.bincount(table.rows, minlength=len(table.epochs)), table.values
    summary = f"{counted(len(table.parties), 'client')}, typically {np.median(per_epoch):,.0f} in an epoch"
    if len(examples := examples[np.isfinite(examples)]):
        least, median, most = np.quantile(examples, [0, 0.5, 1])
        summary += f", each with {median:,.0f} examples"
        summary += f" ({least:,.0f} to {most:,.0f})" if least < most else ""
    canvas.text(0, 7, f"{summary}.", room=rect.width)
    rect = rect.inset(top=20)
    split = rect.left + 0.6 * rect.width
    _clients_by_epoch(canvas, rect._replace(right=split), matrix, epoch)
    _epochs_by_client(canvas, rect._replace(left=split + 8).inset(top=19), matrix)


def _clients_by_epoch(canvas: Canvas, rect: Rect, matrix: ParticipationMatrix, epoch: int) -> None:
    table, theme = matrix.table, canvas.theme
    firsts = table.rows[np.unique(table.columns, return_index=True)[1]]
    asked, joined, failed = (
        np.bincount(rows, minlength=len(table.epochs))
        for rows in (table.rows, firsts, table.rows[matrix.failed])
    )
    series = {"in the epoch": (asked, theme.accent), "seen so far": (joined.cumsum(), theme.text)}
    series |= {"failed": (failed, theme.warning)} if failed.any() else {}
    counts = np.column_stack([values for values, _ in series.values()]).astype(float)
    rect = legend(canvas, rect, [Entry(name, colour) for name, (_, colour) in series.items()])
    means = window_means(counts)
    wide = counts.max() > 20 * np.median(asked)
    up = (
        Span.around("clients", means, log=True)
        if wide
        else Span("clients", 0, 1.05 * counts.max(), whole=True)
    )
    plot = epoch_axes(canvas, rect, table.epochs, up, epoch)
    xs = plot.x(window_means(np.array(table.epochs, float)))
    for ys, (_, colour) in zip(plot.y(means).T, series.values(), strict=True):
        canvas.line(xs, ys, colour, 2)

    def tip(row: int, _: int) -> str:
        names = [table.parties[column] for column in table.columns[table.of_row(row)]]
        figures = ", ".join(f"{values[row]:,} {name}" for name, (values, _) in series.items())
        return f"Epoch {table.epochs[row]}\n{figures}\n{listed(names, 10)}"

    point_targets(canvas, plot, table.epochs, counts, tip)


def _epochs_by_client(canvas: Canvas, rect: Rect, matrix: ParticipationMatrix) -> None:
    sizes = matrix.table.sizes
    least, step = int(sizes.min()), math.ceil((np.ptp(sizes) + 1) / _MOST_BARS)
    bins = (sizes - least) // step
    heights = np.bincount(bins)
    across = Span("epochs taken part in", least - 0.6, least + step * len(heights) - 0.4, whole=True)
    plot = axes(canvas, rect, across, Span("clients", 0, 1.05 * heights.max(), whole=True))
    for index in np.flatnonzero(heights).tolist():
        first, last = least + step * index, least + step * (index + 1) - 1
        left, right = plot.x([first - 0.5, last + 0.5]).tolist()
        top = min(float(plot.y(heights[index])), plot.rect.bottom - 1)
        canvas.box(Rect(left + 0.5, top, right - 0.5, plot.rect.bottom), canvas.theme.accent, rounding=1)
        span = counted(first, "epoch") if first == last else f"{first:,} to {last:,} epochs"
        names = listed([matrix.table.parties[column] for column in np.flatnonzero(bins == index).tolist()])
        tip = f"{counted(int(heights[index]), 'client')} took part in {span}\n{names}"
        canvas.target(Rect(left, plot.rect.top, right, plot.rect.bottom), tip=tip)


def class_share_boxes(canvas: Canvas, distribution: ClassDistribution) -> None:
    """Draw, for each class, how its share of a client's examples is distributed over the clients."""
    counts, colour = distribution.counts, canvas.theme.accent
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, np.nan)
    kept = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CLASSES]).tolist()
    headings = [(distribution.classes[column], colour) for column in kept]
    rows = party_rows(canvas, canvas.rect.inset(top=HEAD), [], 0.3, headings)
    name = f"share of a client's examples, over {counted(len(counts), 'client')}"
    span = Span.around(name, [0, np.fmax.reduce(shares, None)], 0, 1, percent=True)
    plot = row_scale(canvas, rows[0]._replace(bottom=rows[-1].bottom).inset(right=12), span)
    for column, row in zip(kept, rows, strict=True):
        quantiles = box_row(canvas, plot, row.middle[1], shares[:, column], colour)
        holders, selection = int(np.count_nonzero(counts[:, column])), distribution.selections[column]
        tip = f"class {distribution.classes[column]}, held by {counted(holders, 'client')}\n"
        click = None if selection is None else reveal(selection)
        canvas.target(row._replace(left=0), tip=tip + quantile_words(quantiles, percent), click=click)
