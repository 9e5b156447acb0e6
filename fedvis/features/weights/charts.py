"""Updates by epoch, by layer, between parties and value by value, and t-SNE maps of the parties."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.result import preview
from fedvis.features.weights.compute import LayerUpdate, UpdateHistory, UpdateMeasure, Updates
from fedvis.features.weights.tsne import Embedding
from fedvis.plot.axes import Entry, Span, axes, colour_bar, legend
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import diverging, faded, shaded
from fedvis.plot.crowds import PartyLines
from fedvis.plot.heatmap import BAR, beside, brief, labelled_grid, shade_cells
from fedvis.plot.scene import Rect, Target
from fedvis.run import Run
from fedvis.view.state import Action, Setting, ViewState, change, choose_instance
from fedvis.words import percent

LAYER = Setting("layer", "")
ZOOM_FROM, ZOOM_TO = Setting("layer from", 0.0), Setting("layer to", 1.0)

_MAX_MAPS = 30


def zoomed(start: float, stop: float) -> Action:
    return lambda state: ZOOM_TO.put(ZOOM_FROM.put(state, start), stop)


def with_layer(layer: str, state: ViewState) -> ViewState:
    return zoomed(0.0, 1.0)(LAYER.put(state, layer))


def _visible(parties: Sequence[str], shown: Sequence[str]) -> tuple[list[int], list[str]]:
    """Give the indices and the names of the parties that show, in the order of `shown`."""
    position = {name: row for row, name in enumerate(parties)}
    rows = [position[name] for name in shown if name in position]
    if not rows:
        raise MissingData("Every party with an update is hidden. Show one under Filter.")
    return rows, [parties[row] for row in rows]


def update_lines(
    canvas: Canvas, history: UpdateHistory, shown: Sequence[str], *, epoch: int, chosen: tuple[str, ...] = ()
) -> None:
    lines = PartyLines.of(canvas, history.table, shown, chosen)
    if not len(values := lines.extent):
        canvas.message(f"No party that shows has a {history.measure}.")
        return
    name = f"{history.measure} of {history.layer}" if history.layer else str(history.measure)
    signed = history.measure is UpdateMeasure.COSINE
    wide = not signed and np.nanmax(values) > 50 * np.nanmin(values) > 0
    up = Span.around(name, values, -1, 1) if signed else Span.around(name, values, 0, log=bool(wide))

    def tip(row: int, party: str) -> str:
        return f"{party}, epoch {history.table.epochs[row]}\n{name} {history.table.value(row, party):.4g}"

    lines.over_epochs(canvas, canvas.rect, up, epoch, tip)


def layer_sizes(canvas: Canvas, updates: Updates, shown: Sequence[str], *, layer: str) -> None:
    if not updates.layers:
        canvas.message("These weights hold no floating-point layer.")
        return
    rows, parties = _visible(updates.parties, shown)
    with np.errstate(all="ignore"):
        sizes, shares = np.sqrt(updates.squares[rows].T), np.sqrt(updates.squares / updates.starts)[rows].T

    def target(cell: Rect, row: int, column: int) -> Target:
        name, share = updates.layers[row], shares[row, column]
        of = f", {100 * share:.3g}% of the layer's" if np.isfinite(share) else ""
        tip = f"{parties[column]}: {name}\nsize {sizes[row, column]:.4g}{of}\nClick to see this layer."
        return Target(cell, tip, partial(with_layer, "" if name == layer else name))

    rect = canvas.rect
    if all(name.isdecimal() for name in updates.layers):
        canvas.note(0, rect.bottom - 7, "Unnamed weights: buffers are guessed from shapes.", room=rect.width)
        rect = rect.inset(bottom=16)
    span = Span.around("of the layer's size", shares, log=True, percent=True)
    colours = canvas.party_colours(parties)
    grid = labelled_grid(canvas, rect.inset(right=BAR), updates.layers, parties, column_colours=colours)
    colour_bar(canvas, beside(grid), span)
    shades = np.where(np.isfinite(shares), span.share(shares), np.nan)
    shade_cells(canvas, grid, shades, text=lambda *at: percent(shares[at]) if np.isfinite(shares[at]) else "")
    canvas.cell_targets(grid, shares.shape, target)
    if layer in updates.layers:
        chosen = grid.cell(updates.layers.index(layer), 0, len(updates.layers), 1)
        canvas.box(chosen, edge=canvas.theme.text, width=2)


def similarity_matrix(canvas: Canvas, updates: Updates, shown: Sequence[str]) -> None:
    rows, parties = _visible(updates.parties, shown)
    cosines, distances = updates.cosines[np.ix_(rows, rows)], updates.distances[np.ix_(rows, rows)]

    def target(cell: Rect, row: int, column: int) -> Target:
        cosine = "n/a" if np.isnan(cosines[row, column]) else f"{cosines[row, column]:.3f}"
        tip = f"{parties[row]} and {parties[column]}\ncosine {cosine}"
        return Target(cell, f"{tip}, L2 distance {distances[row, column]:.4g}")

    colours, span, ramp = canvas.party_colours(parties), Span("cosine", -1, 1), diverging(canvas.theme)
    grid = labelled_grid(canvas, canvas.rect.inset(right=BAR), parties, parties, colours, colours)
    colour_bar(canvas, beside(grid), span, ramp)
    shade_cells(canvas, grid, span.share(cosines), ramp, lambda *at: brief(cosines[at]))
    canvas.cell_targets(grid, cosines.shape, target)


def _named(update: LayerUpdate) -> str:
    return f"{update.layer} ({' × '.join(f'{size:,}' for size in update.shape) or '1'})"


def layer_lines(
    canvas: Canvas, update: LayerUpdate, shown: Sequence[str], *, chosen: tuple[str, ...] = ()
) -> None:
    """Draw a layer's update as lines, through the least and the greatest of the values that share a pixel."""
    rows, parties = _visible(update.parties, shown)
    edges, size = update.edges, math.prod(update.shape)
    lows, highs = update.lows[rows], update.highs[rows]
    across = Span(f"position in {_named(update)}", edges[0] - 0.5, edges[-1] - 0.5, whole=True)
    up = Span.around("update", [lows, highs])
    middles, shrunk = (edges[:-1] + edges[1:] - 1) / 2, edges[-1] - edges[0] > lows.shape[1]
    extremes = np.where(np.abs(lows) > np.abs(highs), lows, highs)
    lines = PartyLines.of(
        canvas, SparseTable.from_dense(range(len(middles)), parties, extremes.T), parties, chosen
    )
    plot = axes(canvas, lines.legend(canvas, canvas.rect), across, up)
    if shrunk:
        lines.draw_bands(canvas, plot, middles)
        strokes = []
        for name, low, high in zip(parties, lows, highs, strict=True):
            colour = faded(canvas.party_stroke(name)[0], 0.9)
            strokes += [
                (plot.x(middles), plot.y(ends), colour) for ends in (low, high) if name in lines.named
            ]
        canvas.lines(plot.rect, strokes)
    else:
        lines.draw(canvas, plot, middles)

    def at(x: float, y: float) -> Target:
        column = int(np.abs(plot.x(middles) - x).argmin())
        gaps = np.fmin(abs(plot.y(lows[:, column]) - y), abs(plot.y(highs[:, column]) - y))
        row = int(np.nan_to_num(gaps, nan=np.inf).argmin())
        if not shrunk:
            index = ", ".join(map(str, np.unravel_index(edges[column], update.shape or (1,))))
            tip = f"{parties[row]}\n[{index}] moved by {lows[row, column]:.4g}"
            return Target(plot.rect, tip, outlined=False)
        position, reach = middles[column], max((edges[-1] - edges[0]) / 16, 20)
        tip = f"{parties[row]}\npositions {edges[column]:,} to {edges[column + 1] - 1:,}: "
        tip += f"{lows[row, column]:.3g} to {highs[row, column]:.3g}\nClick to zoom in."
        zoom = zoomed(float(max((position - reach) / size, 0)), float(min((position + reach) / size, 1)))
        return Target(plot.rect, tip, zoom, outlined=False)

    canvas.region(plot.rect, at)


def layer_maps(canvas: Canvas, update: LayerUpdate, shown: Sequence[str]) -> None:
    rows, parties = _visible(update.parties, shown)
    more = f"; {_MAX_MAPS} of {len(parties):,} parties" if len(parties) > _MAX_MAPS else ""
    maps, ramp = update.maps[rows[:_MAX_MAPS]], diverging(canvas.theme)
    reach = float(np.abs(maps[np.isfinite(maps)]).max(initial=0)) or 1.0
    span = Span("update", -reach, reach)
    room = colour_bar(canvas, canvas.rect, span, ramp).inset(bottom=17)
    canvas.note(0, canvas.rect.bottom - 7, f"{_named(update)}: first axis down{more}", room=room.width)
    across = math.ceil((len(maps) * room.width / room.height / 1.2) ** 0.5 - 0.3)
    across = math.ceil(len(maps) / math.ceil(len(maps) / max(across, 1)))
    for index, (name, heights) in enumerate(zip(parties, maps, strict=False)):
        place = room.cell(*divmod(index, across), math.ceil(len(maps) / across), across, gap=6)
        canvas.text(place.left, place.top + 6, name, canvas.parties[name].colour, room=place.width)
        place = place.inset(top=15)
        canvas.cells(place, shaded(span.share(heights), ramp))
        canvas.cell_targets(place, heights.shape, partial(_height, name, heights))


def _height(party: str, heights: np.ndarray, cell: Rect, row: int, column: int) -> Target:
    return Target(cell, f"{party}\nlargest move here: {heights[row, column]:.4g}")


def embedding_maps(
    canvas: Canvas,
    maps: tuple[Embedding, ...],
    order: Sequence[str] = (),
    *,
    epoch: int | None,
    runs: int = 1,
) -> None:
    """Draw t-SNE maps: of updates if an `epoch` is given, which stands out, and else of outputs."""
    names = list(dict.fromkeys(party for embedding in maps for party in embedding.parties))
    position = {name: index for index, name in enumerate(order)}
    free = len(canvas.parties)  # A compared run's parties take the colours after ours.
    colours = {
        name: canvas.parties[name].colour if name in canvas.parties else canvas.theme.party(index)
        for index, name in enumerate(names, free)
    }
    names.sort(key=lambda name: position.get(name, len(position)))
    entries = [Entry(name, colours[name], name if name in canvas.parties else None) for name in names]
    room = legend(canvas, canvas.rect, entries).inset(bottom=17)
    first = maps[0]
    some = f"{len(first.keys):,} of " if len(first.keys) < first.total else ""
    basis = f"{some}{first.total:,} points, perplexity {first.perplexity}"
    if len(maps) < runs:
        basis = f"{len(maps)} of {runs:,} runs; {basis}"
    canvas.note(0, canvas.rect.bottom - 7, f"{basis}; the axes mean nothing", room=canvas.rect.width)
    rows, columns = room.squarest_grid(len(maps))
    for index, embedding in enumerate(maps):
        frame = room.cell(*divmod(index, columns), rows, columns, gap=6)
        canvas.box(frame, edge=canvas.theme.border, rounding=4)
        canvas.text(frame.left + 6, frame.top + 10, embedding.title, room=frame.width - 12)
        inner = frame.inset(9, 22 if embedding.title else 9, 9, 9)
        places = embedding.places
        shares = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
        points = shares * (inner.width, inner.height) + (inner.left, inner.top)
        for at in np.random.default_rng(0).permutation(len(points)).tolist():  # No party lies on top.
            colour, now = colours[embedding.parties[at]], embedding.keys[at] == epoch
            radius = 1.8 if epoch is None else 4.5 if now else 2.6
            x, y = points[at].tolist()
            canvas.dot(x, y, radius, faded(colour, 0.8), canvas.theme.text if now else None)
        target = partial(_embedded_point, embedding, epoch is not None)
        canvas.nearest_targets(frame, points[:, 0], points[:, 1], target, 12)


def _embedded_point(embedding: Embedding, of_updates: bool, spot: Rect, at: int) -> Target:
    party, key = embedding.parties[at], int(embedding.keys[at])
    if of_updates:
        return Target(spot, f"{party}, epoch {key}", change(epoch=key))
    return Target(spot, f"{party}, instance {key}\nClick to select it.", choose_instance("diversity", key))


@preview.register
def _preview(result: Updates, canvas: Canvas, run: Run) -> None:
    layer_sizes(canvas, result, result.parties, layer="")
