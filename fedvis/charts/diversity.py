"""t-SNE maps of the parties."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Entry, legend
from fedvis.charts.scene import Rect, Target
from fedvis.queries.diversity import Embedding
from fedvis.view.state import change, choose_instance


def embedding_maps(canvas: Canvas, maps: tuple[Embedding, ...], *, epoch: int | None) -> None:
    """With an `epoch` the points are updates, and that epoch's stand out; else they are outputs."""
    names = list(dict.fromkeys(party for each in maps for party in each.parties))
    colours = {
        name: canvas.parties[name].colour if name in canvas.parties else canvas.theme.series(index)
        for index, name in enumerate(names)
    }
    room = legend(canvas, canvas.rect, [Entry(name, colours[name]) for name in names]).inset(bottom=17)
    first = maps[0]
    counts = (
        f"{len(first.keys):,} of {first.total:,} points, perplexity {first.perplexity}; the axes mean nothing"
    )
    canvas.note(0, canvas.rect.bottom - 7, counts, room=canvas.rect.width)
    for index, found in enumerate(maps):
        frame = room.cell(0, index, 1, len(maps), gap=6)
        canvas.box(frame, edge=canvas.theme.border, rounding=4)
        canvas.text(frame.left + 6, frame.top + 10, found.title, size=SMALL, room=frame.width - 12)
        inner = frame.inset(9, 22 if found.title else 9, 9, 9)
        shares = (found.places - found.places.min(axis=0)) / np.maximum(np.ptp(found.places, axis=0), 1e-9)
        points = shares * (inner.width, inner.height) + (inner.left, inner.top)
        for at in np.random.default_rng(0).permutation(len(points)).tolist():  # No party lies on top.
            colour, now = colours[found.parties[at]], found.keys[at] == epoch
            radius = 1.8 if epoch is None else 4.5 if now else 2.6
            x, y = points[at].tolist()
            canvas.dot(x, y, radius, faded(colour, 0.8), canvas.theme.text if now else None)
        canvas.region(frame, partial(_nearest, found, points, epoch is not None))


def _nearest(found: Embedding, points: np.ndarray, by_epoch: bool, x: float, y: float) -> Target | None:
    gaps = np.hypot(*(points - (x, y)).T)
    if gaps[at := int(gaps.argmin())] > 12:
        return None
    key, target = int(found.keys[at]), Target(Rect(*points[at], *points[at]).grown(5))
    if by_epoch:
        return replace(target, tip=f"{found.parties[at]}, epoch {key}", click=change(epoch=key))
    tip = f"{found.parties[at]}, instance {key:,}\nClick to select it."
    return replace(target, tip=tip, click=choose_instance("diversity", key))
