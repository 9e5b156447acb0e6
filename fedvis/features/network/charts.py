"""Node-link diagrams of a dense network, and the scatterplot matrix of its most influential inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fedvis.evaluation.values import number
from fedvis.features.network.compute import Diagram, DiagramLayer, Influence, TopFeatures
from fedvis.plot.axes import Entry, Span, colour_bar, legend, widest
from fedvis.plot.canvas import NORMAL, SMALL, Canvas
from fedvis.plot.colours import VIRIDIS, diverging, faded, ink_on, shade
from fedvis.plot.heatmap import brief
from fedvis.plot.scene import Colour, Point, Rect, Target
from fedvis.plot.text_metrics import width
from fedvis.view.state import choose_instance, focus_on
from fedvis.words import class_words, counted, listed

SOURCE = "network"

_MAX_EDGES = 44  # between two layers; the weaker ones show when a node is pointed at
_MAX_CLASSES = 12  # diagrams side by side
_WIDEST_EDGE = 5
_NUMBERED = 31  # the least distance between nodes that have their numbers above them
SCATTER_SOURCE = "scatterplots"
_BINS = 12  # of a histogram in the scatterplot matrix

Glyph = Callable[[Rect, int, int], None]  # draws one node, given its room, its layer and its place there


@dataclass(frozen=True)
class _NodeLayout:
    centres: list[list[Point]]  # by layer and node
    radii: list[float]
    aspect: float  # of a node: its width over its height

    def rect(self, layer: int, node: int) -> Rect:
        (x, y), radius = self.centres[layer][node], self.radii[layer]
        return Rect(x - self.aspect * radius, y - radius, x + self.aspect * radius, y + radius)


def overall_network(canvas: Canvas, diagram: Diagram, *, signed: bool = False) -> None:
    """Draw the classes' mean activations in each node as a pie, or as bars in a layer with negative ones."""
    colours = [canvas.theme.class_(index) for index in range(len(diagram.series))]
    entries = [
        Entry(name, colours[at], click=focus_on(SOURCE, diagram.selections[at]))
        for at, name in enumerate(diagram.series)
    ]
    rect = legend(canvas, _caption(canvas, diagram), entries, 1)
    rect = _edge_legend(canvas, rect, "difference in weight" if signed else "weight")

    def glyph(room: Rect, at: int, node: int) -> None:
        means = np.nan_to_num(diagram.layers[at].means)
        if signed or means.min() < 0:
            _bars(canvas, room, means[node] / (np.abs(means).max() or 1), colours)
        else:
            strength = means[node].sum() / (means.sum(axis=1).max() or 1)
            _pie(canvas, room.middle, room.height / 2 * (0.7 + 0.3 * strength**0.5), means[node], colours)

    _network(canvas, *_margins(rect, diagram), diagram, diagram.edges, glyph)


def shaded_networks(canvas: Canvas, diagram: Diagram, *, only: int | None = None) -> None:
    """A diagram for each class, or for one instance or selection. A node is shaded by its activation."""
    known = np.flatnonzero(~np.isnan(diagram.layers[0].means[0])).tolist()
    shown = [only] if only in known else known[:_MAX_CLASSES]
    more = f"; the first {len(shown)} of {len(known)} classes" if 1 < len(shown) < len(known) else ""
    rect = _edge_legend(canvas, _caption(canvas, diagram, more), "weight × activation")
    span = Span("activation, from its layer's least to greatest", 0, 1, percent=True)
    rect, (left, right) = _margins(colour_bar(canvas, rect, span), diagram)
    rows = math.ceil(len(shown) / 4)
    columns = math.ceil(len(shown) / rows)
    for index, series in enumerate(shown):
        row, column = divmod(index, columns)
        cell, name = rect.cell(row, column, rows, columns, 26), class_words(diagram.series[series])
        canvas.text(cell.middle[0], cell.top + 8, name, size=NORMAL, bold=True, at="centre", room=cell.width)
        margins = left if column == 0 else 0, right if column == columns - 1 else 0
        glyph = _shader(canvas, diagram, series)
        _network(canvas, cell.inset(top=18), margins, diagram, diagram.flows(series), glyph)


def _shader(canvas: Canvas, diagram: Diagram, series: int) -> Glyph:
    def glyph(room: Rect, at: int, node: int) -> None:
        means = diagram.layers[at].means
        low, high = min(np.nanmin(means), 0), max(np.nanmax(means), at == len(diagram.layers) - 1)
        value = float(means[node, series])
        fill = shade((value - low) / (high - low or 1), VIRIDIS)
        canvas.dot(*room.middle, room.height / 2, fill)
        if room.height >= 28:
            canvas.text(*room.middle, brief(value), ink_on(fill), at="centre")

    return glyph


def influence_network(canvas: Canvas, influence: Influence) -> None:
    """In each node, a curve for each driver: the activation as it goes from its least to its greatest."""
    top, whole = influence.top, influence.diagram
    colours = canvas.theme.others[: len(top.names)]
    which = "Each input"
    if len(colours) < top.among:
        which = f"The {len(colours)} strongest of {top.among:,} inputs"
    baseline = "their medians" if influence.at_medians else "0"
    note = f"{which} from least to greatest, the others held at {baseline}"
    canvas.note(0, 7, note, room=canvas.rect.width)
    entries = [Entry(name, colour) for name, colour in zip(top.names, colours, strict=True)]
    rect = _edge_legend(canvas, legend(canvas, canvas.rect.inset(top=18), entries, 1), "weight")

    def glyph(room: Rect, at: int, node: int) -> None:
        canvas.box(room, canvas.theme.background, canvas.theme.border, 3)
        curves, inner = influence.curves[at][node], room.grown(-3)
        low, high = curves.min(), curves.max()
        moves = np.ptp(curves, axis=1)
        xs = np.linspace(inner.left, inner.right, curves.shape[1])
        for index in np.argsort(moves):
            colour = colours[index] if moves[index] else canvas.theme.border
            shares = (curves[index] - low) / (high - low or 1)
            canvas.line(xs, inner.bottom - shares * inner.height, colour, 1.3)

    _network(canvas, *_margins(rect, whole), whole, whole.edges, glyph, aspect=2, hollow=False)


def _caption(canvas: Canvas, diagram: Diagram, more: str = "") -> Rect:
    among = counted(diagram.among, "instance")
    if diagram.instances < diagram.among:
        among = f"{diagram.instances:,} of {among}"
    canvas.note(0, 7, f"{diagram.party}, on {among}{more}", room=canvas.rect.width)
    return canvas.rect.inset(top=18)


def _edge_legend(canvas: Canvas, rect: Rect, meaning: str) -> Rect:
    x, y = rect.left, rect.bottom - 7
    for sign, word in ((-1, "negative"), (1, "positive")):
        canvas.rule((x, y), (x + 16, y), _edge_colour(canvas, sign), 3)
        x = canvas.note(x + 21, y, word).right + 10
    canvas.note(x, y, f"width: {meaning}, scaled by layer.  ×n: merged nodes", room=rect.right - x)
    return rect.inset(bottom=20)


def _edge_colour(canvas: Canvas, share: float) -> Colour:
    return faded(shade(0.5 + math.copysign(0.33, share), diverging(canvas.theme)), 0.12 + 0.8 * abs(share))


def _margins(rect: Rect, diagram: Diagram) -> tuple[Rect, tuple[float, float]]:
    """The room for nodes, and that on either side for the names of inputs and classes."""
    ends = diagram.layers[0].names, diagram.layers[-1].names
    left, right = (widest(names, rect.width * 0.2) + 8 if names else 10 for names in ends)
    return rect.inset(left=left, right=right), (left, right)


def _network(
    canvas: Canvas,
    rect: Rect,
    margins: tuple[float, float],
    diagram: Diagram,
    edges: Sequence[NDArray],
    glyph: Glyph,
    aspect: float = 1,
    hollow: bool = True,
) -> None:
    layers, named = diagram.layers, rect.width >= 70 * len(diagram.layers)
    layout = _node_layout(rect.inset(top=16 if named else 0), layers, aspect)
    shares = [np.nan_to_num(matrix) / (np.nanmax(np.abs(matrix), initial=0) or 1) for matrix in edges]
    for at, matrix in enumerate(shares):
        strongest = np.argsort(np.abs(matrix), axis=None)[-_MAX_EDGES:]
        for source, target in zip(*np.unravel_index(strongest, matrix.shape), strict=True):
            _edge(canvas, layout, at, source, target, matrix[source, target])
    for at, layer in enumerate(layers):
        if named:
            role = "in" if not at else "out" if at == len(layers) - 1 else "hidden"
            x, words = layout.centres[at][0][0], f"{layer.size:,} {role}"
            half = width(words, SMALL) / 2
            canvas.note(min(max(x, rect.left + half), rect.right - half), rect.top + 6, words, at="centre")
        for node in range(len(layer.groups)):
            room = layout.rect(at, node)
            if hollow and layer.dead[node]:
                canvas.dot(*room.middle, 0.55 * room.height / 2, canvas.theme.card, canvas.theme.muted)
            else:
                glyph(room, at, node)
            click = focus_on(SOURCE, layer.selections[node]) if layer.selections else None
            canvas.target(room, tip=_tip(diagram, at, node), click=click, lights=(layout, at, node))
        _name_nodes(canvas, layout, at, layer, margins[at > 0])

    def light(overlay: Canvas, lit: object) -> None:
        if isinstance(lit, tuple) and lit[0] is layout:
            _, at, node = lit
            for source, share in enumerate(shares[at - 1][:, node] if at else ()):
                _edge(overlay, layout, at - 1, source, node, share, lit=True)
            for target, share in enumerate(shares[at][node] if at < len(shares) else ()):
                _edge(overlay, layout, at, node, target, share, lit=True)

    canvas.light(light)


def _node_layout(rect: Rect, layers: Sequence[DiagramLayer], aspect: float) -> _NodeLayout:
    """Lay out the nodes, with room above each for its number as long as they can stay legible."""
    largest = min(24, rect.width / len(layers) / aspect / 4.4)
    pitches = [min(rect.height / len(layer.groups), 5 * largest) for layer in layers]
    radii = [
        max(min(largest, (pitch - 15) / 2 if pitch >= _NUMBERED else 0.43 * pitch), 1) for pitch in pitches
    ]
    xs = np.linspace(rect.left + aspect * radii[0], rect.right - aspect * radii[-1], len(layers)).tolist()
    centres = []
    for x, pitch, layer in zip(xs, pitches, layers, strict=True):
        middle, count = rect.middle[1] + (6 if pitch >= _NUMBERED else 0), len(layer.groups)
        centres.append([(x, middle + pitch * (node - (count - 1) / 2)) for node in range(count)])
    return _NodeLayout(centres, radii, aspect)


def _edge(
    canvas: Canvas, layout: _NodeLayout, at: int, source: int, target: int, share: float, lit: bool = False
) -> None:
    if abs(share) >= 0.02:
        start, end = layout.rect(at, source), layout.rect(at + 1, target)
        ends = (start.right + 1, start.middle[1]), (end.left - 1, end.middle[1])
        width = max(abs(share) * min(_WIDEST_EDGE, max(layout.radii) / 3.5), 1)
        if lit:
            canvas.rule(*ends, canvas.theme.card, width + 3)
        canvas.rule(*ends, _edge_colour(canvas, math.copysign(1, share) if lit else share), width)


def _name_nodes(canvas: Canvas, layout: _NodeLayout, at: int, layer: DiagramLayer, margin: float) -> None:
    rooms = [layout.rect(at, node) for node in range(len(layer.groups))]
    pitch = rooms[1].top - rooms[0].top if len(rooms) > 1 else np.inf
    if layer.names and margin:
        for node in range(0, len(rooms), math.ceil(12 / pitch) or 1):
            x, side = (rooms[node].right + 6, "left") if at else (rooms[node].left - 6, "right")
            canvas.text(x, rooms[node].middle[1], layer.names[node], at=side, room=margin - 8)
    elif not layer.names and pitch >= _NUMBERED:
        # Edges leave from a node's sides, so a label no wider than the node stays clear of them.
        reach = min(0.7 * (layout.centres[1][0][0] - layout.centres[0][0][0]), 2 * rooms[0].middle[0])
        for room, members in zip(rooms, layer.groups, strict=True):
            words = ", ".join(str(node + 1) for node in members[:9])
            if len(members) > 1 and width(words, SMALL) > min(reach, room.width):
                words = f"×{len(members):,}"
            length, x = width(words, SMALL), room.middle[0]
            if length <= reach:
                behind = Rect(x - length / 2 - 2, room.top - 13, x + length / 2 + 2, room.top - 1)
                canvas.box(behind, faded(canvas.theme.card, 0.85), rounding=3)
                canvas.note(x, room.top - 7, words, at="centre")


def _tip(diagram: Diagram, at: int, node: int) -> str:
    layer = diagram.layers[at]
    members = layer.groups[node]
    if layer.names:
        title = layer.names[node]
    else:
        title = f"{'Nodes' if len(members) > 1 else 'Node'} {listed((members + 1).tolist(), 16)}"
    if layer.dead[node]:
        return f"{title}\nNever active on these instances."
    order = np.argsort(-np.abs(layer.means[node]), kind="stable")[:6]
    means = [
        f"{diagram.series[series]}: {layer.means[node, series]:.3g}".replace(": nan", ": n/a")
        for series in order
    ]
    return "\n".join([title, *means])


def _pie(canvas: Canvas, centre: Point, radius: float, values: NDArray, colours: Sequence[Colour]) -> None:
    """Draw a pie chart. Its largest slice is a whole disc, which gives it a smooth rim."""
    largest = int(values.argmax())
    canvas.dot(*centre, radius, colours[largest] if values.any() else canvas.theme.raised)
    turns = np.concatenate([[0], np.cumsum(values)]) / (values.sum() or 1)
    for index in np.flatnonzero(np.diff(turns) > 0.004).tolist():
        if index != largest:
            start, end = turns[index : index + 2]
            angles = 2 * np.pi * np.linspace(start, end, 2 + int(32 * (end - start)))
            rim = np.column_stack([np.sin(angles), -np.cos(angles)]) * radius + centre
            canvas.shape([centre, *map(tuple, rim.tolist())], colours[index])
    canvas.dot(*centre, radius + 0.3, None, canvas.theme.card)


def _bars(canvas: Canvas, room: Rect, shares: NDArray, colours: Sequence[Colour]) -> None:
    canvas.box(room, canvas.theme.background, canvas.theme.border, 3)
    inner = room.grown(-min(3, room.height / 8))
    level = inner.middle[1]
    canvas.rule((inner.left, level), (inner.right, level))
    for index, share in enumerate(shares.tolist()):
        bar = inner.cell(0, index, 1, len(shares), gap=1 if len(shares) <= 4 else 0)
        end = level - share * inner.height / 2
        canvas.box(bar._replace(top=min(level, end), bottom=max(level, end)), colours[index])


def scatterplot_matrix(canvas: Canvas, inputs: TopFeatures, *, instance: int | None) -> None:
    """Each pair of inputs, with each one's histogram on the diagonal."""
    classes = inputs.strata
    colours = [canvas.theme.class_(index) for index in (*range(len(classes)), -1)]
    rect = legend(canvas, canvas.rect, [Entry(name, colours[at]) for at, name in enumerate(classes)], 1)
    count = len(inputs.names)
    which = f"The {count} strongest of {inputs.among:,} inputs" if count < inputs.among else "All inputs"
    canvas.note(rect.left, rect.top + 6, f"{which}, on {len(inputs.labels):,} instances", room=rect.width)
    ends = [
        [number(float(f"{end.reduce(column):.3g}")) for end in (np.fmin, np.fmax)]
        for column in inputs.values.T
    ]
    margin = widest([end for pair in ends for end in pair], rect.width * 0.15)
    grid = rect.inset(left=margin + 3, top=16, bottom=13)
    for at, (low, high) in enumerate(ends):
        cell = grid.cell(at, at, count, count, 4)
        room = cell.width / 2 - 4
        canvas.note(cell.left + 3, grid.bottom + 6, low, room=room)
        canvas.note(cell.right - 3, grid.bottom + 6, high, at="right", room=room)
        if cell.height >= 26:
            canvas.note(grid.left - 2, cell.bottom - 6, low, at="right", room=margin)
            canvas.note(grid.left - 2, cell.top + 6, high, at="right", room=margin)
    shares, names = zip(*map(_scaled, inputs.values.T, inputs.names), strict=True)
    class_sizes = np.bincount(inputs.labels + 1)[inputs.labels + 1]
    order = np.argsort(-class_sizes, kind="stable")  # rare classes on top
    for row, column in np.ndindex(count, count):
        cell = grid.cell(row, column, count, count, 4)
        canvas.box(cell, canvas.theme.background, rounding=3)
        inner = cell.grown(-4)
        if row == column:
            _histograms(canvas, inner.inset(top=14), shares[row], inputs.labels, colours)
            low, high = (number(extreme.reduce(inputs.values[:, row])) for extreme in (np.fmin, np.fmax))
            canvas.target(cell, tip=f"{names[row]}\nfrom {low} to {high}", outlined=False)
            canvas.text(cell.middle[0], cell.top + 9, names[row], at="centre", room=cell.width - 2)
        else:
            xs, ys = inner.left + shares[column] * inner.width, inner.bottom - shares[row] * inner.height
            points = np.column_stack([xs, ys])
            _dots(canvas, cell, points[order], [colours[label] for label in inputs.labels[order].tolist()])
            canvas.nearest_targets(cell, xs, ys, partial(_point, inputs, (column, row), classes), 10)
            for x, y in np.nan_to_num(points[inputs.instances == instance], nan=-99).tolist():
                canvas.dot(x, y, 4.5, None, canvas.theme.text)


def _scaled(values: NDArray, name: str) -> tuple[NDArray, str]:
    """Scale values from 0 to 1: by their logarithm where a long tail would press most into a corner."""
    shifted = values - np.fmin.reduce(values)
    known = shifted[~np.isnan(shifted)]
    if len(known) and known.max() > 100 and np.percentile(known, 95) < known.max() / 20:
        shifted, name = np.log1p(shifted), f"log {name}"
    return shifted / (np.fmax.reduce(shifted) or 1), name


def _histograms(canvas: Canvas, rect: Rect, shares: NDArray, labels: NDArray, colours: list[Colour]) -> None:
    present = np.unique(labels)[:12].tolist()
    counts = np.array([np.histogram(shares[labels == label], _BINS, (0, 1))[0] for label in present])
    heights = counts / counts.sum(axis=1, keepdims=True).clip(1)
    for label, height in zip(present, heights / (heights.max() or 1), strict=True):
        for at in np.flatnonzero(height).tolist():
            bar = rect.cell(0, at, 1, _BINS, 1)._replace(top=rect.bottom - max(height[at] * rect.height, 1))
            canvas.box(bar, faded(colours[label], 0.6))


def _dots(canvas: Canvas, cell: Rect, points: NDArray, colours: list[Colour]) -> None:
    """Draw the points as one raster, at twice the size and then halved, which smooths it."""
    picture = Image.new("RGB", (int(2 * cell.width), int(2 * cell.height)), canvas.theme.background[:3])
    pen, few = ImageDraw.Draw(picture, "RGBA"), len(points) <= 300
    for place, colour in zip((2 * (points - cell[:2])).tolist(), colours, strict=True):
        if not np.isnan(sum(place)):
            pen.circle(place, 4 if few else 2.2, faded(colour, 0.85 if few else 0.55))
    canvas.raster(cell, np.asarray(picture.reduce(2).convert("RGBA"), np.float32) / np.float32(255))


def _point(
    inputs: TopFeatures, pair: tuple[int, int], classes: tuple[str, ...], spot: Rect, at: int
) -> Target:
    instance, label = int(inputs.instances[at]), inputs.labels[at]
    lines = [f"Instance {instance}: {classes[label] if label >= 0 else 'no label'}"]
    lines += [f"{inputs.names[column]}: {number(inputs.values[at, column])}" for column in pair]
    return Target(spot, "\n".join(lines), choose_instance(SCATTER_SOURCE, instance))
