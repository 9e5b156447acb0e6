"""A loss surface with the models' paths, and the loss between models."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedvis.features.landscape.compute import Interpolation, Landscape, Plane, Scope
from fedvis.features.result import preview
from fedvis.plot.axes import Entry, Plot, Span, axes, colour_bar, legend, party_legend
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import VIRIDIS, faded, shaded
from fedvis.plot.heatmap import BAR, beside
from fedvis.plot.scene import Box, Rect, Target
from fedvis.run import Role, Run
from fedvis.view.state import change
from fedvis.words import percent

_LEVELS = 18
_FLAT = 5e-4  # A barrier no higher is not one.
_DARK, _LIGHT = (12, 14, 20, 255), (250, 250, 252, 255)
_RAMP = VIRIDIS * np.array([0.72, 0.72, 0.72, 1], np.float32)  # dimmed, so that every party's colour shows


def loss_surface(canvas: Canvas, surface: Landscape, *, epoch: int) -> None:
    plane = surface.plane
    finite = surface.losses[np.isfinite(surface.losses)]
    if not len(finite):
        canvas.message("The loss is not finite anywhere on this plane.")
        return
    low = max(float(finite.min()), 1e-4)
    span = Span("loss", low, max(float(np.quantile(finite, 0.98)), low * 1.01), log=True)
    ends = [plane.models[path[-1]].party for path in plane.paths]
    rect = party_legend(canvas, canvas.rect, ends).inset(bottom=18)
    shares = [f" ({percent(round(share, 3))})" for share in plane.explained or ()] or [", random"] * 2
    spans = [Span(f"direction {n + 1}{shares[n]}", *plane.bounds[n].tolist()) for n in range(2)]
    plot = axes(canvas, rect.inset(right=BAR), spans[0], spans[1], one_scale=True)
    colour_bar(canvas, beside(plot.rect), span, _RAMP)
    canvas.note(
        canvas.rect.middle[0], plot.rect.bottom + 45, surface.words, at="centre", room=canvas.rect.width
    )
    losses = np.nan_to_num(surface.losses, nan=span.high, posinf=span.high)
    canvas.raster(plot.rect, _contours(span.share(losses), plot.rect))
    points = np.column_stack([plot.x(plane.places[:, 0]), plot.y(plane.places[:, 1])])
    _paths(canvas, plot, plane, points, epoch)
    canvas.region(plot.rect, _pointer(surface, plot, points))


def _contours(shares: NDArray, rect: Rect) -> NDArray[np.float32]:
    """Bands of even height with a line between them, smooth between the points of the grid."""
    last, size = len(shares) + 1.5, (max(int(rect.width * 1.5), 2), max(int(rect.height * 1.5), 2))
    continued = np.pad(shares[::-1], 2, "reflect", reflect_type="odd")  # or lines would bend at the edge
    coarse = Image.fromarray(continued.astype(np.float32))
    heights = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC, (2.5, 2.5, last, last))) * _LEVELS
    image = shaded((np.floor(heights.clip(0, _LEVELS - 0.5)) + 0.5) / _LEVELS, _RAMP)
    pixels_off = np.abs(heights - heights.round()) / (np.hypot(*np.gradient(heights)) + 1e-9)
    ink = np.clip(1.1 - pixels_off, 0, 1) * 0.22 * ((heights > 0.5) & (heights < _LEVELS - 0.5))
    image[..., :3] += (1 - image[..., :3]) * ink[..., None]
    return image


def _paths(canvas: Canvas, plot: Plot, plane: Plane, points: NDArray, epoch: int) -> None:
    owners = [plane.models[path[-1]].party for path in plane.paths]
    ordered = sorted(
        zip(owners, plane.paths, strict=True), key=lambda pair: canvas.parties[pair[0]].role is Role.GLOBAL
    )
    halo = canvas.theme.card  # Each theme's colours are made to show on it.
    for party, path in ordered:
        colour, (xs, ys) = canvas.parties[party].colour, points[list(path)].T
        canvas.line(xs, ys, faded(halo, 0.55), 4.5)
        canvas.line(xs, ys, colour, 2)
        for index in path:
            now = plane.scope in (Scope.GLOBAL, Scope.FINAL) and plane.models[index].epoch == epoch
            x, y = points[index].tolist()
            canvas.dot(x, y, 5 if index == path[-1] else 3, colour, halo)
            if now:
                canvas.dot(x, y, 9, None, _LIGHT)
    occupied: list[Rect] = []
    labels = {path[0]: "start" for path in plane.paths if len(path) > 1}
    for index in labels:
        x, y = points[index].tolist()
        canvas.shape([(x, y - 8), (x + 7, y + 5), (x - 7, y + 5)], _LIGHT)
    for party, path in ordered[::-1]:
        labels[path[-1]] = party if len(ordered) > 1 else f"epoch {plane.models[path[-1]].epoch}"
    for index, text in labels.items():
        x, y = points[index].tolist()
        side, offset = ("left", 12) if x < plot.rect.middle[0] else ("right", -12)
        spot = canvas.text(x + offset, y - 11, text, _LIGHT, at=side, room=plot.rect.width / 2 - 16)
        if any(map(spot.meets, occupied)):
            canvas.marks.pop()
        else:
            canvas.marks.insert(-1, Box(spot.inset(-4, -1, -4, -2), faded(_DARK, 0.65), None, 4, 1))
            occupied.append(spot)


def _pointer(surface: Landscape, plot: Plot, points: NDArray) -> Callable[[float, float], Target]:
    plane, last = surface.plane, len(surface.losses) - 1

    def at(x: float, y: float) -> Target:
        gaps = np.hypot(*(points - (x, y)).T)
        index = int(gaps.argmin())
        model, (near_x, near_y) = plane.models[index], points[index]
        on_model = bool(gaps[index] < 14)
        if on_model:
            tip = f"{model.party}, epoch {model.epoch}\nits own loss {plane.losses[index]:.4g}"
        else:
            row = round((plot.rect.bottom - y) / plot.rect.height * last)
            column = round((x - plot.rect.left) / plot.rect.width * last)
            tip = f"loss {surface.losses[row, column]:.4g}"
        spot = Rect.around(near_x, near_y, 7)
        if plane.scope is Scope.RANDOM:
            return Target(spot, tip, outlined=on_model)
        tip += f"\nClick for epoch {model.epoch}."
        return Target(spot, tip, change(epoch=model.epoch), outlined=on_model)

    return at


def interpolation_lines(canvas: Canvas, lines: tuple[Interpolation, ...]) -> None:
    start = lines[0].start
    names = [line.end.party if line.end.party != start.party else f"epoch {line.end.epoch}" for line in lines]
    strokes = [canvas.party_stroke(line.end.party) for line in lines]
    entries = [
        Entry(name, party=line.end.party, tip=f"{name}\nbarrier {line.barrier:.4g}")
        for line, name in zip(lines, names, strict=True)
    ]
    losses, shares = np.array([line.losses for line in lines]), np.linspace(0, 1, len(lines[0].losses))
    barriers = sorted(((line.barrier, name) for line, name in zip(lines, names, strict=True)), reverse=True)
    summary = ", ".join(f"{height:.2g} to {name}" for height, name in barriers if height > _FLAT)
    if summary:
        entries.append(Entry("– – no hump", tip="The straight line that a barrier is measured from"))
    canvas.text(0, canvas.rect.bottom - 7, f"Barrier: {summary or 'none'}", room=canvas.rect.width)
    rect = legend(canvas, canvas.rect, entries).inset(bottom=18)
    across = Span(f"share of the way from {start.party}, epoch {start.epoch}", 0, 1, percent=True)
    plot = axes(canvas, rect.inset(right=8), across, Span.around("loss", losses, 0))
    xs, ys = plot.x(shares), plot.y(losses)
    for line, heights, (colour, width) in zip(lines, ys, strokes, strict=True):
        chord = np.linspace(heights[0], heights[-1], len(xs))
        if line.barrier > _FLAT:
            top = int(np.argmax(chord - heights))
            for dash in range(0, len(xs) - 1, 2):
                canvas.line(xs[dash : dash + 2], chord[dash : dash + 2], faded(colour, 0.45), 1)
            canvas.line(xs[[top, top]], [heights[top], chord[top]], faded(colour, 0.7), 1)
        canvas.line(xs, heights, colour, width + 0.3)

    def target(spot: Rect, row: int, column: int) -> Target:
        return Target(
            spot, f"{shares[column]:.0%} of the way to {names[row]}\nloss {losses[row, column]:.4g}"
        )

    canvas.nearest_targets(plot.rect, xs, ys, target, np.inf)


@preview.register
def _preview(result: Landscape, canvas: Canvas, run: Run) -> None:
    loss_surface(canvas, result, epoch=result.plane.models[-1].epoch)
