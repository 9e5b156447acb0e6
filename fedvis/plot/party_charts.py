"""Frames that many charts share: a line for each party over the epochs, a row for each, and share bars."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.kernels.statistics import Estimate
from fedvis.plot.axes import Plot, Span, axes, widest
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import PartyStyle, faded
from fedvis.plot.scene import Colour, Point, Rect, Target
from fedvis.run import Role
from fedvis.view.state import Action, change
from fedvis.words import listed, natural, percent

_MAX_POINTS = 2_000  # past this, the lines of all but the global models are one raster
_MAX_DOTS = 150
CROWD = 12  # parties; more are drawn as a distribution, by `fedvis.plot.crowds`


def epoch_axes(canvas: Canvas, rect: Rect, epochs: Sequence[int], up: Span, chosen: int | None) -> Plot:
    """Draw axes with a band on the chosen epoch."""
    half = float(np.diff(epochs).min()) / 2 if len(epochs) > 1 else 0.5
    plot = axes(canvas, rect, Span("epoch", epochs[0] - half, epochs[-1] + half, whole=True), up)
    if chosen is not None and epochs[0] <= chosen <= epochs[-1]:
        x = float(plot.x(chosen))
        reach = min(max(float(plot.x(chosen + half)) - x, 1.5), 24)
        canvas.box(Rect(x - reach, plot.rect.top, x + reach, plot.rect.bottom), canvas.theme.cursor)
    return plot


def style_sites(canvas: Canvas, sites: Sequence[str], every_site: Sequence[str] = ()) -> None:
    """Let sites take the place of the parties. Each has the colour of the party of its name, or its own."""
    order = {site: number for number, site in enumerate(sorted({*every_site, *sites}, key=natural))}
    known = {site: canvas.parties[site].colour for site in sites if site in canvas.parties}
    colours = {site: known.get(site) or canvas.theme.party(order[site]) for site in sites}
    canvas.parties = {site: PartyStyle(colour, Role.LOCAL) for site, colour in colours.items()}


def party_lines(
    canvas: Canvas,
    plot: Plot,
    xs: ArrayLike,
    parties: Sequence[str],
    values: NDArray,
    faint: bool = False,
) -> None:
    """Draw (points, parties) values, at shared `xs` or at `xs` of the same shape. NaN or infinity is a gap.

    A faint line leads across NaN, so that a party that is evaluated now and then can be followed.
    Global models lie on top. A party's line stands out while the pointer `lights` its name.
    """
    if not parties:
        return
    ys = plot.y(np.where(np.isinf(values), np.nan, values))
    across = np.broadcast_to(plot.x(xs).reshape(len(ys), -1), ys.shape)
    columns = sorted(range(len(parties)), key=lambda c: canvas.parties[parties[c]].role is Role.GLOBAL)
    strokes = [_simplified(across[:, column], ys[:, column]) for column in range(len(parties))]
    leading = [c for c in columns[-3:] if canvas.parties[parties[c]].role is Role.GLOBAL and not faint]
    opacity = 0.25 if faint else 1
    if sum(len(xs) for xs, _ in strokes) > _MAX_POINTS:
        colours = {c: faded(canvas.party_stroke(parties[c])[0], opacity) for c in columns if c not in leading}
        canvas.lines(plot.rect, [(*strokes[c], colour) for c, colour in colours.items()])
        columns = leading
    for column in columns:
        colour, width = canvas.party_stroke(parties[column])
        if len(strokes[column][0]) > plot.rect.width / 3:  # The sharp turns of a thick line would spike.
            width = min(width, 1.4)
        if faint:
            colour, width = faded(colour, opacity), 1
        known = np.flatnonzero(~np.isnan(values[:, column]))
        if (np.diff(known) > 1).any():
            canvas.line(*_simplified(across[known, column], ys[known, column]), faded(colour, 0.4), 1)
        canvas.line(*strokes[column], colour, width)
        mostly_gaps = np.isfinite(ys[:, column]).sum() <= min(len(ys), _MAX_DOTS) / 3
        if (values.size <= _MAX_DOTS or mostly_gaps) and not faint:
            for x, y in zip(across[:, column].tolist(), ys[:, column].tolist(), strict=True):
                if np.isfinite(y):
                    canvas.party_dot(x, y, parties[column], 2.6)

    def light(overlay: Canvas, lit: object) -> None:
        if not faint and lit in parties:
            for colour, width in ((overlay.theme.card, 5), (overlay.parties[str(lit)].colour, 2.6)):
                overlay.line(*strokes[parties.index(lit)], colour, width)

    canvas.light(light)


def _simplified(xs: NDArray, ys: NDArray) -> tuple[NDArray, NDArray]:
    """Drop the points that lie within a few pixels of the one before, since they only fray a thick line."""
    along = np.nancumsum(np.hypot(np.diff(xs, prepend=np.nan), np.diff(ys, prepend=np.nan))) // 4
    ends = np.isnan(np.diff(xs + ys, prepend=np.nan) + np.diff(xs + ys, append=np.nan))
    kept = ends | (np.diff(along, prepend=-1) > 0)
    return xs[kept], ys[kept]


def point_targets(
    canvas: Canvas,
    plot: Plot,
    epochs: Sequence[int],
    values: NDArray,
    tip: Callable[[int, int], str],
) -> None:
    """Make the nearest of (epochs, series) values a target. A click or a drag chooses the epoch."""
    xs, ys = plot.x(epochs), plot.y(values)

    def row_at(x: float) -> int:
        return int(np.abs(xs - x).argmin())

    def drag(start: Point, now: Point) -> Action:
        return change(epoch=epochs[row_at(now[0])])

    def at(x: float, y: float) -> Target:
        row = row_at(x)
        click = change(epoch=epochs[row])
        if not np.isfinite(ys[row]).any():
            return Target(plot.rect, f"Epoch {epochs[row]}: n/a", click, drag=drag, outlined=False)
        column = int(np.nanargmin(np.abs(ys[row] - y)))
        return Target(Rect.around(xs[row], ys[row, column], 5), tip(row, column), click, drag=drag)

    canvas.region(plot.rect.grown(4), at)


HEAD = 32  # the room that `row_scale` takes above the rows


def party_rows(
    canvas: Canvas,
    rect: Rect,
    parties: Sequence[str],
    share: float = 0.34,
    groups: Sequence[tuple[str, Colour]] = (),
) -> list[Rect]:
    """Name the `groups` and then the parties in at most `share` of the width, and give the rest of each."""
    labels = [*(label for label, _ in groups), *parties]
    pitch = min(max(rect.height / len(labels), 17), 34)
    room = widest(labels, rect.width * share)
    canvas.extend(int(rect.top + pitch * len(labels)))
    rows = []
    for index, label in enumerate(labels):
        top = rect.top + pitch * index
        if index < len(groups):
            canvas.box(Rect.around(rect.left + 5, top + pitch / 2, 4), groups[index][1], rounding=2)
        else:
            canvas.party_dot(rect.left + 5, top + pitch / 2, label, 4)
        canvas.text(rect.left + 15, top + pitch / 2, label, room=room)
        rows.append(Rect(rect.left + room + 25, top, rect.right, top + pitch))
    return rows


def row_scale(canvas: Canvas, rect: Rect, span: Span) -> Plot:
    """Draw an axis above `rect`, where it stays in sight, with a quiet grid down through it."""
    plot = Plot(rect, span, span)
    canvas.note(rect.middle[0], rect.top - HEAD, span.name, at="centre top", room=rect.width + 20)
    label_width = widest([label for _, label in span.ticks(4)])
    for value, label in span.ticks(rect.width / (label_width + 18)):
        x = round(float(plot.x(value)))
        canvas.rule((x, rect.top), (x, rect.bottom), faded(canvas.theme.border, 0.7))
        canvas.note(min(x, canvas.rect.right - label_width / 2), rect.top - 2, label, at="centre bottom")
    return plot


def whisker(canvas: Canvas, plot: Plot, y: float, party: str, estimate: Estimate) -> None:
    """Draw one value as a marker on the line of its confidence interval."""
    if np.isfinite(estimate.low):
        ends = [(float(plot.x(end)), y) for end in (estimate.low, estimate.high)]
        canvas.rule(ends[0], ends[1], faded(canvas.parties[party].colour, 0.55), 2)
    if np.isfinite(estimate.value):
        canvas.party_dot(float(plot.x(estimate.value)), y, party, 4)


def with_interval(estimate: Estimate) -> str:
    """Format a proportion and its confidence interval as percentages."""
    if np.isnan(estimate.value):
        return "n/a"
    value, low, high = (percent(float(share), 2) for share in (estimate.value, estimate.low, estimate.high))
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def partial_words(labelled: int, parties: Sequence[str]) -> str:
    """Word the warning about parties that scored only some instances. It is empty if there are none."""
    return f"Scored only a part of the {labelled:,} instances: {listed(parties, 3)}" if parties else ""


def caution_partial(canvas: Canvas, parties: Sequence[str], scored: NDArray, labelled: int) -> Rect:
    """Name the parties that `scored` fewer than all labelled instances, and give the room that is left."""
    partial = [party for party, count in zip(parties, scored, strict=True) if count < labelled]
    return canvas.caution(canvas.rect, partial_words(labelled, partial))


ROW = 19
_ENRICHMENT = 1.25  # times its share of the whole, from which a value stands out


def against(own: float, whole: float) -> str:
    return f"{percent(own, 0)} vs {percent(whole, 0)}"


def share_bars(
    canvas: Canvas, row: Rect, label: str, own: float, whole: float | None, peak: float, colour: Colour
) -> None:
    """Draw a labelled bar, and a grey one below it for the whole. A share of `peak` fills the row."""
    if own:
        canvas.box(row.inset(right=row.width * (1 - own / peak)), faded(colour, 0.28), rounding=3)
    text, text_colour = percent(own, 0), faded(canvas.theme.text, 0.65)
    if whole is not None:
        foot = row.inset(top=row.height - 2, right=row.width * (1 - whole / peak))
        canvas.box(foot, faded(canvas.theme.muted, 0.6))
        text = against(own, whole)
        text_colour = canvas.theme.text if own > _ENRICHMENT * whole else text_colour
    y, numbers = row.middle[1] - 1, widest([text], row.width - 6, 10)
    canvas.text(row.left + 4, y, label, room=row.width - numbers - 12)
    canvas.text(row.right - 3, y, text, text_colour, size=10, at="right", room=numbers)
