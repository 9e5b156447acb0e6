"""Updates by epoch, by layer, between parties and value by value."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import diverging, faded, shaded
from fedvis.charts.epochs import epoch_axes, party_lines, point_targets
from fedvis.charts.grids import heat_grid
from fedvis.charts.guides import Span, axes, colour_bar, party_legend
from fedvis.charts.scene import Rect, Target
from fedvis.queries.updates import Updates
from fedvis.queries.weights import LayerUpdate, Measure, UpdateHistory
from fedvis.view.state import Action, Setting, ViewState

LAYER = Setting("layer", "")
ZOOM_FROM, ZOOM_TO = Setting("layer from", 0.0), Setting("layer to", 1.0)
ALL_HIDDEN = "Every party with an update is hidden."
_MOST_MAPS = 30


def zoomed(start: float, stop: float) -> Action:
    return lambda state: ZOOM_TO.put(ZOOM_FROM.put(state, start), stop)


def with_layer(layer: str, state: ViewState) -> ViewState:
    return zoomed(0.0, 1.0)(LAYER.put(state, layer))


def _visible(parties: Sequence[str], hidden: tuple[str, ...]) -> tuple[list[int], list[str]]:
    rows = [row for row, name in enumerate(parties) if name not in hidden]
    return rows, [parties[row] for row in rows]


def update_lines(canvas: Canvas, history: UpdateHistory, *, epoch: int, hidden: tuple[str, ...]) -> None:
    absent = [
        name for name, column in zip(history.parties, history.values.T, strict=True) if np.isnan(column).all()
    ]
    columns, parties = _visible(history.parties, (*hidden, *absent))
    if not parties:
        canvas.message(f"No visible party has a {history.measure}.")
        return
    values = history.values[:, columns]
    name = f"{history.measure} of {history.layer}" if history.layer else str(history.measure)
    signed = history.measure is Measure.COSINE
    wide = not signed and np.nanmax(values) > 50 * np.nanmin(values) > 0
    up = Span.around(name, values, *((-1, 1) if signed else (0, np.inf)), log=bool(wide))
    plot = epoch_axes(canvas, party_legend(canvas, canvas.rect, parties), history.epochs, up, epoch)
    party_lines(canvas, plot, history.epochs, parties, values)

    def tip(row: int, column: int) -> str:
        return f"{parties[column]}, epoch {history.epochs[row]}\n{name} {values[row, column]:.4g}"

    point_targets(canvas, plot, history.epochs, values, tip)


def layer_sizes(canvas: Canvas, found: Updates, *, hidden: tuple[str, ...], layer: str) -> None:
    rows, parties = _visible(found.parties, hidden)
    if not (parties and found.layers):
        canvas.message(ALL_HIDDEN if found.layers else "These weights hold no floating-point layer.")
        return
    with np.errstate(all="ignore"):
        sizes, shares = np.sqrt(found.squares[rows].T), np.sqrt(found.squares / found.starts)[rows].T

    def cell(row: int, column: int) -> tuple[str, Action]:
        name, share = found.layers[row], shares[row, column]
        of = f", {100 * share:.3g}% of the layer's" if np.isfinite(share) else ""
        tip = f"{parties[column]}: {name}\nsize {sizes[row, column]:.4g}{of}\nClick to see this layer."
        return tip, partial(with_layer, "" if name == layer else name)

    rect = canvas.rect
    if all(name.isdecimal() for name in found.layers):
        canvas.note(0, rect.bottom - 7, "Unnamed weights: buffers are guessed from shapes.", room=rect.width)
        rect = rect.inset(bottom=16)
    span = Span.around("of the layer's size", shares, log=True, percent=True)
    colours = [canvas.parties[name].colour for name in parties]
    grid = heat_grid(canvas, rect, shares, span, found.layers, parties, cell, column_colours=colours)
    if layer in found.layers:
        canvas.box(
            grid.cell(found.layers.index(layer), 0, len(found.layers), 1), edge=canvas.theme.text, width=2
        )


def similarity_matrix(canvas: Canvas, found: Updates, *, hidden: tuple[str, ...]) -> None:
    rows, parties = _visible(found.parties, hidden)
    if not parties:
        canvas.message(ALL_HIDDEN)
        return
    cosines, distances = found.cosines[np.ix_(rows, rows)], found.distances[np.ix_(rows, rows)]

    def cell(row: int, column: int) -> tuple[str, None]:
        cosine = "n/a" if np.isnan(cosines[row, column]) else f"{cosines[row, column]:.3f}"
        tip = f"{parties[row]} and {parties[column]}\ncosine {cosine}"
        return f"{tip}, L2 distance {distances[row, column]:.4g}", None

    colours = [canvas.parties[name].colour for name in parties]
    heat_grid(
        canvas, canvas.rect, cosines, Span("cosine", -1, 1), parties, parties, cell,
        ramp=diverging(canvas.theme), written=lambda cosine: f"{cosine:.2f}".replace("0.", "."),
        row_colours=colours, column_colours=colours,
    )  # fmt: skip


def _named(found: LayerUpdate) -> str:
    return f"{found.layer} ({' × '.join(f'{size:,}' for size in found.shape) or '1'})"


def layer_lines(canvas: Canvas, found: LayerUpdate, *, hidden: tuple[str, ...]) -> None:
    """Where values share a pixel, the line runs through the least and the greatest of them."""
    rows, parties = _visible(found.parties, hidden)
    if not parties:
        canvas.message(ALL_HIDDEN)
        return
    edges, size = found.edges, math.prod(found.shape)
    lows, highs = found.lows[rows], found.highs[rows]
    across = Span(f"position in {_named(found)}", edges[0] - 0.5, edges[-1] - 0.5, whole=True)
    plot = axes(
        canvas, party_legend(canvas, canvas.rect, parties), across, Span.around("update", [lows, highs])
    )
    middles, shrunk = (edges[:-1] + edges[1:] - 1) / 2, edges[-1] - edges[0] > lows.shape[1]
    if shrunk:
        strokes = [
            (ends[row], canvas.party_stroke(name)[0])
            for row, name in enumerate(parties)
            for ends in (lows, highs)
        ]
        canvas.lines(
            plot.rect, [(plot.x(middles), plot.y(ends), faded(colour, 0.9)) for ends, colour in strokes]
        )
    else:
        party_lines(canvas, plot, middles.tolist(), parties, lows.T)

    def at(x: float, y: float) -> Target:
        position, value = plot.values(x, y)
        column = int(np.abs(middles - position).argmin())
        gaps = np.fmin(abs(lows[:, column] - value), abs(highs[:, column] - value))
        row = int(np.nan_to_num(gaps, nan=np.inf).argmin())
        if not shrunk:
            index = ", ".join(map(str, np.unravel_index(edges[column], found.shape or (1,))))
            return Target(
                plot.rect, f"{parties[row]}\n[{index}] moved by {lows[row, column]:.4g}", outlined=False
            )
        reach = max((edges[-1] - edges[0]) / 16, 20)
        tip = f"{parties[row]}\npositions {edges[column]:,} to {edges[column + 1] - 1:,}: "
        tip += f"{lows[row, column]:.3g} to {highs[row, column]:.3g}\nClick to zoom in."
        zoom = zoomed(float(max((position - reach) / size, 0)), float(min((position + reach) / size, 1)))
        return Target(plot.rect, tip, zoom, outlined=False)

    canvas.region(plot.rect, at)


def layer_maps(canvas: Canvas, found: LayerUpdate, *, hidden: tuple[str, ...]) -> None:
    rows, parties = _visible(found.parties, hidden)
    if not parties:
        canvas.message(ALL_HIDDEN)
        return
    more = f"; {_MOST_MAPS} of {len(parties):,} parties" if len(parties) > _MOST_MAPS else ""
    maps, ramp = found.maps[rows[:_MOST_MAPS]], diverging(canvas.theme)
    reach = float(np.abs(maps[np.isfinite(maps)]).max(initial=0)) or 1.0
    span = Span("update", -reach, reach)
    room = colour_bar(canvas, canvas.rect, span, ramp).inset(bottom=17)
    canvas.note(0, canvas.rect.bottom - 7, f"{_named(found)}: first axis down{more}", room=room.width)
    across = math.ceil((len(maps) * room.width / room.height / 1.2) ** 0.5 - 0.3)
    across = math.ceil(len(maps) / math.ceil(len(maps) / max(across, 1)))
    for index, (name, heights) in enumerate(zip(parties, maps, strict=False)):
        place = room.cell(*divmod(index, across), math.ceil(len(maps) / across), across, gap=6)
        canvas.text(
            place.left, place.top + 6, name, canvas.parties[name].colour, size=SMALL, room=place.width
        )
        place = place.inset(top=15)
        canvas.cells(place, shaded(span.share(heights), ramp))
        canvas.region(place, partial(_height_at, name, place, heights))


def _height_at(party: str, place: Rect, heights: np.ndarray, x: float, y: float) -> Target:
    row, column = place.locate(x, y, *heights.shape)
    return Target(
        place.cell(row, column, *heights.shape), f"{party}\nlargest move here: {heights[row, column]:.4g}"
    )
