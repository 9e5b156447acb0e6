"""Attributions that belong to no run, as `fedvis.attribute` gives them."""

import numpy as np
from numpy.typing import NDArray

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import diverging, shade
from fedvis.charts.guides import Span, row_labels
from fedvis.charts.party_rows import HEAD, row_scale
from fedvis.charts.scene import Rect

_MOST_BARS = 15


def importance_bars(canvas: Canvas, values: NDArray[np.float64]) -> None:
    """Of (instances, features[, scores]) values, the strongest features. Over many, their mean size."""
    rows = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
    bars, name = rows[0], "attribution"
    if len(rows) > 1:
        bars, name = np.abs(rows).mean(axis=0), "mean size of the attribution"
    order = np.argsort(-np.abs(bars), kind="stable")[:_MOST_BARS]
    plot = row_scale(canvas, canvas.rect.inset(90, HEAD, 20), Span.around(name, [0, *bars]))
    cells = [plot.rect.cell(row, 0, len(order), 1, gap=5) for row in range(len(order))]
    labels = [f"feature {index}" for index in order]
    row_labels(canvas, plot.rect.left - 8, [cell.middle[1] for cell in cells], labels, 80)
    for cell, value in zip(cells, bars[order], strict=True):
        left, right = sorted(plot.x([0, value]).tolist())
        colour = shade(0.9 if value > 0 else 0.1, diverging(canvas.theme))
        canvas.box(Rect(left, cell.top, right, cell.bottom), colour, rounding=2)
