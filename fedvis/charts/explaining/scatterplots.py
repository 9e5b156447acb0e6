"""The scatterplot matrix of the inputs that drive a network."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fedvis.charts import guides
from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Entry
from fedvis.charts.scene import Colour, Rect, Target
from fedvis.queries.explaining.influence import Drivers
from fedvis.queries.values import number
from fedvis.view.state import choose_instance

SOURCE = "scatterplots"
_BINS = 12


def scatterplot_matrix(
    canvas: Canvas, found: Drivers, *, classes: tuple[str, ...], instance: int | None
) -> None:
    """Each pair of inputs, with each one's histogram on the diagonal."""
    colours = [canvas.theme.class_(index) for index in (*range(len(classes)), -1)]
    rect = guides.legend(
        canvas, canvas.rect, [Entry(name, colours[at]) for at, name in enumerate(classes)], 1
    )
    count = len(found.names)
    which = f"The {count} strongest of {found.among:,} inputs" if count < found.among else "All inputs"
    canvas.note(rect.left, rect.top + 6, f"{which}, on {len(found.labels):,} instances", room=rect.width)
    ends = [
        [number(float(f"{end.reduce(each):.3g}")) for end in (np.fmin, np.fmax)] for each in found.values.T
    ]
    margin = guides.widest([end for pair in ends for end in pair], rect.width * 0.15)
    grid = rect.inset(left=margin + 3, top=16, bottom=13)
    for at, (low, high) in enumerate(ends):
        cell = grid.cell(at, at, count, count, 4)
        room = cell.width / 2 - 4
        canvas.note(cell.left + 3, grid.bottom + 6, low, room=room)
        canvas.note(cell.right - 3, grid.bottom + 6, high, at="right", room=room)
        if cell.height >= 26:
            canvas.note(grid.left - 2, cell.bottom - 6, low, at="right", room=margin)
            canvas.note(grid.left - 2, cell.top + 6, high, at="right", room=margin)
    shares, names = zip(*map(_scaled, found.values.T, found.names), strict=True)
    order = np.argsort(-np.bincount(found.labels + 1)[found.labels + 1], kind="stable")  # rare classes on top
    for row, column in np.ndindex(count, count):
        cell = grid.cell(row, column, count, count, 4)
        canvas.box(cell, canvas.theme.background, rounding=3)
        inner = cell.grown(-4)
        if row == column:
            _histograms(canvas, inner.inset(top=14), shares[row], found.labels, colours)
            low, high = (number(extreme.reduce(found.values[:, row])) for extreme in (np.fmin, np.fmax))
            canvas.target(cell, tip=f"{names[row]}\nfrom {low} to {high}", outlined=False)
            canvas.text(cell.middle[0], cell.top + 9, names[row], at="centre", room=cell.width - 2)
        else:
            xs, ys = inner.left + shares[column] * inner.width, inner.bottom - shares[row] * inner.height
            points = np.column_stack([xs, ys])
            _dots(canvas, cell, points[order], [colours[label] for label in found.labels[order].tolist()])
            canvas.nearest_targets(cell, xs, ys, partial(_point, found, (column, row), classes), 10)
            for x, y in np.nan_to_num(points[found.instances == instance], nan=-99).tolist():
                canvas.dot(x, y, 4.5, None, canvas.theme.text)


def _scaled(values: NDArray, name: str) -> tuple[NDArray, str]:
    """From 0 to 1; by logarithm where a long tail would press nearly all into a corner."""
    shifted = values - np.fmin.reduce(values)
    known = shifted[~np.isnan(shifted)]
    if len(known) and known.max() > 100 and np.percentile(known, 95) < known.max() / 20:
        shifted, name = np.log1p(shifted), f"log {name}"
    return shifted / (np.fmax.reduce(shifted) or 1), name


def _histograms(canvas: Canvas, rect: Rect, shares: NDArray, labels: NDArray, colours: list[Colour]) -> None:
    present = np.unique(labels)[:12].tolist()
    counts = np.array([np.histogram(shares[labels == label], _BINS, (0, 1))[0] for label in present])
    heights = counts / counts.sum(axis=1, keepdims=True).clip(1)
    for label, each in zip(present, heights / (heights.max() or 1), strict=True):
        for at in np.flatnonzero(each).tolist():
            bar = rect.cell(0, at, 1, _BINS, 1)._replace(top=rect.bottom - max(each[at] * rect.height, 1))
            canvas.box(bar, faded(colours[label], 0.6))


def _dots(canvas: Canvas, cell: Rect, points: NDArray, colours: list[Colour]) -> None:
    """One raster, drawn at twice the size and then halved, which smooths it."""
    picture = Image.new("RGB", (int(2 * cell.width), int(2 * cell.height)), canvas.theme.background[:3])
    pen, few = ImageDraw.Draw(picture, "RGBA"), len(points) <= 300
    for place, colour in zip((2 * (points - cell[:2])).tolist(), colours, strict=True):
        if not np.isnan(sum(place)):
            pen.circle(place, 4 if few else 2.2, faded(colour, 0.85 if few else 0.55))
    canvas.raster(cell, np.asarray(picture.reduce(2).convert("RGBA"), np.float32) / np.float32(255))


def _point(found: Drivers, pair: tuple[int, int], classes: tuple[str, ...], spot: Rect, at: int) -> Target:
    instance, label = int(found.instances[at]), found.labels[at]
    lines = [f"Instance {instance}: {classes[label] if label >= 0 else 'class unknown'}"]
    lines += [f"{found.names[each]}: {number(found.values[at, each])}" for each in pair]
    return Target(spot, "\n".join(lines), choose_instance(SOURCE, instance))
