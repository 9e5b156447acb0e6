"""Rows of histograms that are cut at the pass line, and the density of predicted against true values."""

import numpy as np
from numpy.typing import ArrayLike

from fedvis.evaluation.values import number
from fedvis.features.distributions.compute import Agreement, Distributions
from fedvis.plot.axes import Entry, Plot, Span, axes, colour_bar, legend, widest
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import VIRIDIS, faded, shaded
from fedvis.plot.crowds import shortlist
from fedvis.plot.party_charts import HEAD, row_scale, with_interval
from fedvis.plot.scene import Colour, Point, Rect, Target
from fedvis.run.task import Quantity, Regression
from fedvis.view.selection import Passes, Selection, ValueRange, all_of
from fedvis.view.state import Action, choose_instance, reveal, set_threshold
from fedvis.words import counted, percent

SOURCE = "agreement"
_MOST_SITES = 30


def party_histograms(canvas: Canvas, result: Distributions, *, chosen: tuple[str, ...] = ()) -> None:
    kept, rect = shortlist(canvas, canvas.rect, result.parties, -result.passing.value, chosen)
    _rows(canvas, rect, result, kept, canvas.party_colours(result.parties))


def site_histograms(canvas: Canvas, result: Distributions) -> None:
    """Draw a row for each site, in the colour of the party of its name. Of many, only some show."""
    rect, kept = canvas.rect, [row for row, each in enumerate(result.histograms) if each.size]
    if len(kept) > _MOST_SITES:
        canvas.note(0, 7, f"The {_MOST_SITES} of {len(kept):,} sites with the lowest share.", room=rect.width)
        rect, kept = rect.inset(top=17), sorted(kept, key=lambda row: result.passing.high[row])[:_MOST_SITES]
    colours = [
        canvas.parties[site].colour if site in canvas.parties else canvas.theme.accent
        for site in result.labels
    ]
    _rows(canvas, rect, result, kept, colours)


def _rows(canvas: Canvas, rect: Rect, result: Distributions, kept: list[int], colours: list[Colour]) -> None:
    task, scale = result.task, result.scale
    if not any(result.histograms[row].size for row in kept):
        canvas.message(f"No selected instance has a {task.score_name}.")
        return
    entries = [Entry(f"solid: {task.condition()}"), Entry("bar: median and middle half")]
    entries += [Entry("dots: the worst cases")] * any(each.worst for each in result.histograms)
    rect = legend(canvas, rect, entries).inset(top=HEAD)
    pitch = min(max(rect.height / len(kept), 24), 84)
    canvas.extend(int(rect.top + pitch * len(kept)))
    room = widest([result.labels[row] for row in kept], rect.width * 0.25)
    inner = Rect(rect.left + room + 16, rect.top, rect.right - 62, rect.top + pitch * len(kept))
    name = task.axis_name + ("; the ends hold the outliers" if scale.clips else "")
    plot = row_scale(canvas, inner, Span(name, scale.low, scale.high))
    canvas.note(rect.right, rect.top - HEAD, "share", at="right top")
    for place, row in enumerate(kept):
        band = inner._replace(top=inner.top + pitch * place, bottom=inner.top + pitch * (place + 1))
        canvas.text(rect.left, band.middle[1], result.labels[row], colours[row], room=room)
        canvas.text(rect.right, band.middle[1], percent(float(result.passing.value[row])), at="right")
        if result.histograms[row].size:
            _row(canvas, plot, band, result, row, colours[row])
    for line in task.lines:
        if scale.low <= line <= scale.high:
            x = round(float(plot.x(line)))
            canvas.rule((x, inner.top), (x, inner.bottom), canvas.theme.text, 1.2)


def _row(canvas: Canvas, plot: Plot, band: Rect, result: Distributions, row: int, colour: Colour) -> None:
    task, histogram, party = result.task, result.histograms[row], result.parties[row]

    def x(values: ArrayLike) -> np.ndarray:
        return plot.x(np.clip(values, result.scale.low, result.scale.high))

    floor, edges = band.bottom - 9, np.linspace(band.left, band.right, len(histogram.weights) + 1).tolist()
    heights = histogram.weights / histogram.weights.max() * (floor - band.top - 4)
    start, stop = x(task.passing).tolist()
    for left, right, height in zip(edges, edges[1:], heights.tolist(), strict=False):
        if height:
            bar = Rect(left, floor - max(height, 1), right - (right - left > 4), floor)
            canvas.box(bar, faded(colour, 0.3))
            if min(bar.right, stop) > max(left, start):
                canvas.box(
                    bar._replace(left=max(left, start), right=min(bar.right, stop)), faded(colour, 0.8)
                )
    lower, median, upper = x(np.nan_to_num(histogram.quartiles)).tolist()
    canvas.rule((lower, floor + 4), (upper, floor + 4), canvas.theme.muted, 2)
    canvas.rule((median, floor + 1), (median, floor + 7), canvas.theme.text, 2)
    failing = Passes(party, False, result.epoch, task.threshold, task.value)
    lines = [
        f"{party} on {result.labels[row]}" if result.parts[row] else party,
        "{}, median {}, middle half {} to {}".format(
            counted(histogram.size, "instance"), *map(number, histogram.quartiles[[1, 0, 2]])
        ),
        f"{task.condition()}: {with_interval(result.passing[row])}",
        f"Drag to move the {task.threshold_name}, double-click to cluster the rest.",
    ]

    def drag(start: Point, now: Point) -> Action:
        return set_threshold(_line_at(plot, task, now[0]))

    cluster = reveal(failing.within(all_of(result.selection, result.parts[row])))
    canvas.target(band._replace(left=0), tip="\n".join(lines), drag=drag, double_click=cluster, lights=party)
    for case in histogram.worst:
        canvas.dot(at := float(x(case.score)), floor + 4, 2.5, colour)
        tip = f"{case.name}\n{party}: {task.score_name} {number(case.score)}\nClick to select it."
        canvas.target(Rect.around(at, floor + 4, 4), tip=tip, click=choose_instance("table", case.row))


def _line_at(plot: Plot, task: Quantity, x: float) -> float:
    """The pass line at a pixel, with no more digits than a pixel has."""
    span, share = plot.across, min(max((x - plot.rect.left) / plot.rect.width, 0), 1)
    line = round(span.low + share * (span.high - span.low), 2 - int(np.floor(np.log10(span.high - span.low))))
    return abs(line) if isinstance(task, Regression) else line


def agreement_density(
    canvas: Canvas, result: Agreement, *, tolerance: float, clause: Selection | None
) -> None:
    """Draw how many instances lie in each cell, with the diagonal and the tolerance around it."""
    theme, scale, counts = canvas.theme, result.scale, result.counts[::-1]
    entries = [Entry(result.party, party=result.party), Entry("mean prediction", theme.warning)]
    rect = legend(canvas, canvas.rect, [*entries, Entry(f"lines: exact, and ±{tolerance:,.7g}")])
    density = Span("instances", 1, max(int(counts.max()), 2), whole=True, log=True)
    ramp = VIRIDIS[np.linspace(*((70, 255) if theme.name == "dark" else (200, 0)), 256).astype(int)]
    spans = Span("true value", scale.low, scale.high), Span("prediction", scale.low, scale.high)
    plot = axes(canvas, colour_bar(canvas, rect, density, ramp), *spans)
    canvas.cells(plot.rect, shaded(np.where(counts > 0, density.share(counts), np.nan), ramp))
    for offset in (0, -tolerance, tolerance) if tolerance < scale.width else (0,):
        ends = np.array([scale.low - min(offset, 0), scale.high - max(offset, 0)])
        canvas.line(plot.x(ends), plot.y(ends + offset), faded(theme.text, 0.4 if offset else 0.8), 1)
    true, predicted = result.means.clip(scale.low, scale.high)
    canvas.line(plot.x(true), plot.y(predicted), theme.warning, 2)
    bins, edges = len(counts), np.linspace(scale.low, scale.high, len(counts) + 1)

    def drag(start: Point, now: Point) -> Action:
        first, last = sorted(
            int(np.clip((x - plot.rect.left) / plot.rect.width * bins, 0, bins - 1)) for x, _ in (start, now)
        )
        return lambda state: state.with_clause(SOURCE, result.true_between(first, last))

    def target(spot: Rect, row: int, column: int) -> Target:
        tip = f"{counted(int(counts[row, column]), 'instance')}\n"
        tip += f"true {number(edges[column])} to {number(edges[column + 1])}, "
        tip += f"predicted {number(edges[-row - 2])} to {number(edges[-row - 1])}"
        clear = (lambda state: state.with_clause(SOURCE, None)) if clause else None
        return Target(spot, f"{tip}\nDrag across to select true values.", clear, drag=drag)

    canvas.cell_targets(plot.rect, counts.shape, target)
    if isinstance(clause, ValueRange):
        ends = plot.x(
            [
                scale.low if clause.low is None else clause.low,
                scale.high if clause.high is None else clause.high,
            ]
        )
        left, right = ends.clip(plot.rect.left, plot.rect.right).tolist()
        canvas.box(plot.rect._replace(left=left, right=right), faded(theme.accent, 0.12), theme.accent)
