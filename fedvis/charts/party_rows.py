"""A row for each party: the frame of every chart of that kind. It scrolls when there are many."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.statistics import Estimate
from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Plot, Span, widest
from fedvis.charts.scene import Rect
from fedvis.words import listed, percent

HEAD = 32  # the room that `row_scale` takes above the rows


def party_rows(canvas: Canvas, rect: Rect, parties: Sequence[str], share: float = 0.34) -> list[Rect]:
    """Name the parties in at most `share` of the width, and give the rest of each row."""
    pitch = min(max(rect.height / len(parties), 17), 34)
    room = widest(parties, rect.width * share)
    canvas.extend(int(rect.top + pitch * len(parties)))
    rows = []
    for index, party in enumerate(parties):
        top = rect.top + pitch * index
        canvas.party_dot(rect.left + 5, top + pitch / 2, party, 4)
        canvas.text(rect.left + 15, top + pitch / 2, party, room=room)
        rows.append(Rect(rect.left + room + 25, top, rect.right, top + pitch))
    return rows


def row_scale(canvas: Canvas, rect: Rect, span: Span) -> Plot:
    """An axis above `rect`, where it stays in sight, with a quiet grid down through it."""
    plot = Plot(rect, span, span)
    canvas.note(rect.middle[0], rect.top - HEAD, span.name, at="centre top", room=rect.width + 20)
    label_width = widest([label for _, label in span.ticks(4)])
    for value, label in span.ticks(rect.width / (label_width + 18)):
        x = round(float(plot.x(value)))
        canvas.rule((x, rect.top), (x, rect.bottom), faded(canvas.theme.border, 0.7))
        canvas.note(min(x, canvas.rect.right - label_width / 2), rect.top - 2, label, at="centre bottom")
    return plot


def whisker(canvas: Canvas, plot: Plot, y: float, party: str, found: Estimate) -> None:
    """One value, on the line of its interval."""
    if np.isfinite(found.low):
        ends = [(float(plot.x(end)), y) for end in (found.low, found.high)]
        canvas.rule(ends[0], ends[1], faded(canvas.parties[party].colour, 0.55), 2)
    if np.isfinite(found.value):
        canvas.party_dot(float(plot.x(found.value)), y, party, 4)


def with_interval(found: Estimate) -> str:
    """One share in words."""
    if np.isnan(found.value):
        return "n/a"
    value, low, high = (percent(float(each), 2) for each in (found.value, found.low, found.high))
    return f"{value} ({low} to {high})"


def partial_words(labelled: int, parties: Sequence[str]) -> str:
    """The caution for parties whose numbers are not of all instances, if there are any."""
    return f"Scored only a part of the {labelled:,} instances: {listed(parties, 3)}" if parties else ""


def caution_partial(canvas: Canvas, parties: Sequence[str], scored: NDArray, labelled: int) -> Rect:
    """Name those that `scored` fewer than all labelled instances, and give the room that is left."""
    partial = [party for party, count in zip(parties, scored, strict=True) if count < labelled]
    return canvas.caution(canvas.rect, partial_words(labelled, partial))
