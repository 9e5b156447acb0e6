"""t-SNE maps of the parties."""

from functools import partial

import numpy as np

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import Entry, legend
from fedvis.charts.scene import Rect, Target
from fedvis.queries.weights.diversity import Embedding
from fedvis.view.state import change, choose_instance


def embedding_maps(canvas: Canvas, maps: tuple[Embedding, ...], *, epoch: int | None) -> None:
    """With an `epoch` the points are updates, and that epoch's stand out; else they are outputs."""
    names = list(dict.fromkeys(party for each in maps for party in each.parties))
    free = len(canvas.parties)  # A compared run's parties take the colours after ours.
    colours = {
        name: canvas.parties[name].colour if name in canvas.parties else canvas.theme.party(index)
        for index, name in enumerate(names, free)
    }
    entries = [Entry(name, colours[name], name if name in canvas.parties else None) for name in names]
    room = legend(canvas, canvas.rect, entries).inset(bottom=17)
    first = maps[0]
    some = f"{len(first.keys):,} of " if len(first.keys) < first.total else ""
    said = f"{some}{first.total:,} points, perplexity {first.perplexity}"
    canvas.note(0, canvas.rect.bottom - 7, f"{said}; the axes mean nothing", room=canvas.rect.width)
    for index, found in enumerate(maps):
        frame = room.cell(0, index, 1, len(maps), gap=6)
        canvas.box(frame, edge=canvas.theme.border, rounding=4)
        canvas.text(frame.left + 6, frame.top + 10, found.title, room=frame.width - 12)
        inner = frame.inset(9, 22 if found.title else 9, 9, 9)
        shares = (found.places - found.places.min(axis=0)) / np.maximum(np.ptp(found.places, axis=0), 1e-9)
        points = shares * (inner.width, inner.height) + (inner.left, inner.top)
        for at in np.random.default_rng(0).permutation(len(points)).tolist():  # No party lies on top.
            colour, now = colours[found.parties[at]], found.keys[at] == epoch
            radius = 1.8 if epoch is None else 4.5 if now else 2.6
            x, y = points[at].tolist()
            canvas.dot(x, y, radius, faded(colour, 0.8), canvas.theme.text if now else None)
        target = _output if epoch is None else _update
        canvas.nearest_targets(frame, points[:, 0], points[:, 1], partial(target, found), 12)


def _update(found: Embedding, spot: Rect, at: int) -> Target:
    epoch = int(found.keys[at])
    return Target(spot, f"{found.parties[at]}, epoch {epoch}", change(epoch=epoch))


def _output(found: Embedding, spot: Rect, at: int) -> Target:
    row = int(found.keys[at])
    tip = f"{found.parties[at]}, instance {row}\nClick to select it."
    return Target(spot, tip, choose_instance("diversity", row))
