"""Parallel coordinates with brushes on their axes: of all clusters together, or of one below another."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.features.clusters.charts import NOTHING_SCORED, SummaryScope, draw_summary
from fedvis.features.clusters.summaries import ClusterDescriptions, ClusterSummary, ScoreProfile
from fedvis.features.parallel_coordinates.compute import AxisScale, Density, ParallelCoordinates, Polyline
from fedvis.features.parallel_coordinates.density import by_group, by_tint
from fedvis.plot.axes import (
    LABEL_PITCH,
    Entry,
    Span,
    colour_bar,
    column_labels,
    column_room,
    legend,
    row_labels,
    widest,
)
from fedvis.plot.canvas import NORMAL, Canvas
from fedvis.plot.colours import VIRIDIS, faded
from fedvis.plot.scene import Colour, Point, Rect
from fedvis.run.task import Task
from fedvis.view.selection import InCluster, Selection, all_of, parts_of
from fedvis.view.state import Action, Axis, Setting, ViewState, toggled
from fedvis.words import counted

FITTED = Setting("lines.fitted", False)
_RAMP = {"dark": (24, 255), "light": (0, 215)}  # the part of viridis in which a thin line shows on a card


@dataclass(frozen=True)
class _Frame:
    rect: Rect
    scales: tuple[AxisScale, ...]
    most: float = 0  # the height that the axes' names may take

    @property
    def xs(self) -> list[float]:
        if len(self.scales) == 1:
            return [self.rect.middle[0]]
        return np.linspace(self.rect.left, self.rect.right, len(self.scales)).tolist()

    @property
    def pitch(self) -> float:
        return self.rect.width / max(len(self.scales) - 1, 1)

    def y(self, scale: AxisScale, value: float) -> float:
        share = float(np.clip((value - scale.low) / (scale.high - scale.low), 0, 1))
        return self.rect.bottom - share * self.rect.height

    def value(self, scale: AxisScale, y: float) -> float:
        share = min(max((self.rect.bottom - y) / self.rect.height, 0), 1)
        digits = 3 - int(np.floor(np.log10(scale.high - scale.low)))
        return round(scale.low + share * (scale.high - scale.low), digits)

    def picture(self, canvas: Canvas, image: NDArray[np.float32], opacity: float) -> None:
        """Lines along the top and the bottom are the commonest: they get rows that scaling cannot lose."""
        left, top, right, bottom = self.rect
        canvas.raster(self.rect, image, opacity)
        canvas.raster(Rect(left, top - 1, right, top + 0.5), image[:1], opacity)
        canvas.raster(Rect(left, bottom - 0.5, right, bottom + 1), image[-1:], opacity)

    def mean(self, canvas: Canvas, means: ScoreProfile, cluster: int) -> None:
        axes = [Axis("party", name) for name in means.parties]
        trace = Polyline(-1, cluster, dict(zip(axes, means.means[cluster].tolist(), strict=True)))
        self.trace(canvas, trace, canvas.theme.cluster(cluster), min(max(self.pitch / 4, 1.5), 2.6))

    def trace(self, canvas: Canvas, trace: Polyline, colour: Colour, width: float) -> None:
        ys = [self.y(scale, trace.values.get(scale.axis, np.nan)) for scale in self.scales]
        canvas.line(self.xs, ys, colour, width)


@lru_cache(2)
def _shaded(density: Density, colours: tuple[Colour, ...]) -> NDArray[np.float32]:
    """Colour the line counts. They are cached, since they stay the same while a brush is dragged."""
    return by_group(density.counts, (np.array(colours) / 255).astype(np.float32))


def cluster_lines(
    canvas: Canvas,
    lines: ParallelCoordinates,
    means: ScoreProfile | None,
    *,
    clause: Selection | None,
    hidden: tuple[int, ...],
    task: Task,
) -> None:
    """All clusters in one plot, each in its colour. `means` helps where single lines tell little."""
    k, theme = len(lines.whole.sizes), canvas.theme
    if not k:
        canvas.message(NOTHING_SCORED)
        return
    entries = []
    for cluster in range(k):
        name, click = f"cluster {cluster}" if k < 6 else str(cluster), partial(_hide_cluster, cluster)
        tip = "Click to hide or show it."
        entries.append(Entry(name, theme.cluster(cluster), off=cluster in hidden, click=click, tip=tip))
    if task.lines:
        entries.append(Entry(f"– {task.threshold_name}"))
    if lines.clips:
        entries.append(Entry("outliers lie at the ends"))
    if means:
        entries.append(Entry("thick: each cluster's mean"))
    frame = _frame(canvas, legend(canvas, canvas.rect, entries), lines)
    colours = tuple(faded(theme.cluster(c), c not in hidden) for c in range(k))
    frame.picture(canvas, _shaded(lines.whole, colours), 0.2 if lines.focus else 0.3 if means else 1)
    if lines.focus and not lines.traces:
        frame.picture(canvas, _shaded(lines.focus, colours), 0.6 if means else 1)
    for cluster in range(k):
        if means and cluster not in hidden:
            frame.mean(canvas, means, cluster)
    for threshold in task.lines:
        _threshold_ticks(canvas, frame, threshold)
    for trace in lines.traces:
        if trace.cluster not in hidden:
            frame.trace(canvas, trace, theme.cluster(trace.cluster), 1.4)
    canvas.target(frame.rect.grown(8), double_click=_fit, outlined=False)
    _axes(canvas, frame, lines, "lines", clause, None)


def distance_lines(
    canvas: Canvas,
    rect: Rect,
    lines: ParallelCoordinates,
    cluster: int | None,
    source: str,
    clause: Selection | None,
    means: ScoreProfile | None = None,
) -> None:
    """Draw one cluster, or all if None, coloured by each instance's distance to its centre."""
    ramp = VIRIDIS[np.linspace(*_RAMP[canvas.theme.name], 256).astype(int)]
    rect = colour_bar(canvas, rect, Span("distance to own centre", 0, lines.furthest), ramp)
    frame, group = _frame(canvas, rect, lines), cluster or 0

    def image(density: Density) -> NDArray[np.float32]:
        assert density.tints is not None
        return by_tint(density.counts[group], density.tints[group], ramp)

    frame.picture(canvas, image(lines.whole), 0.18 if lines.focus else 0.4 if means else 1)
    if lines.focus:
        frame.picture(canvas, image(lines.focus), 1)
    if means:
        frame.mean(canvas, means, group)
    within = None if cluster is None else InCluster(lines.layout.grouping, cluster)
    _axes(canvas, frame, lines, source, clause if within in (None, *parts_of(clause)) else None, within)


def seed_lines(canvas: Canvas, lines: ParallelCoordinates, *, clause: Selection | None) -> None:
    if len(lines.whole.sizes):
        distance_lines(canvas, canvas.rect, lines, None, "seeds", clause)
    else:
        canvas.message(NOTHING_SCORED)


def _threshold_ticks(canvas: Canvas, frame: _Frame, threshold: float) -> None:
    if sum(scale.axis.kind == "party" for scale in frame.scales) > 40:
        return
    for x, scale in zip(frame.xs, frame.scales, strict=True):
        if scale.axis.kind == "party" and scale.low < threshold < scale.high:
            y = round(frame.y(scale, threshold))
            canvas.rule((x - 4, y), (x + 4, y), canvas.theme.text, 1.5)


def _fit(state: ViewState) -> ViewState:
    return FITTED.put(state, not FITTED.of(state))


def _hide_cluster(cluster: int, state: ViewState) -> ViewState:
    return replace(state, hidden_clusters=toggled(state.hidden_clusters, cluster))


def _name(lines: ParallelCoordinates, axis: Axis) -> str:
    if axis.kind == "distance":
        return f"{lines.layout.distances} {axis.name}"
    return axis.name if axis.kind == "party" else "truth" if lines.task.truth_names else "true value"


def _ticks(scale: AxisScale, height: float) -> list[tuple[float, str]]:
    return list(enumerate(scale.classes)) or Span("", scale.low, scale.high).ticks(min(height / 36, 5))


def _frame(canvas: Canvas, rect: Rect, lines: ParallelCoordinates) -> _Frame:
    """Draw the ticks of the outer axes, and leave room for the names."""
    first, last = lines.scales[0], lines.scales[-1]
    left, right = (_ticks(scale, rect.height - 40) for scale in (first, last))
    margins = [widest([label for _, label in ticks], rect.width * 0.16) for ticks in (left, right)]
    inner = rect.inset(margins[0] + 26, 9, max(margins[1] + 10, 20))
    if last.axis.kind == "distance":
        inner = inner.inset(right=14)
    names = [_name(lines, scale.axis) for scale in lines.scales]
    below = column_room(names, _Frame(inner, lines.scales).pitch, rect.height * 0.27) + 10
    frame = _Frame(inner.inset(bottom=below), lines.scales, rect.height * 0.27)
    row_labels(canvas, inner.left - 8, [frame.y(first, v) for v, _ in left], [t for _, t in left], margins[0])
    every = math.ceil(LABEL_PITCH * (len(right) - 1) / frame.rect.height) or 1
    for value, label in right[::every]:
        canvas.note(inner.right + 8, frame.y(last, value), label, room=margins[1])
    name = {"party": lines.task.axis_name, "truth": "truth", "distance": "distance"}[first.axis.kind]
    canvas.note(rect.left, frame.rect.middle[1], name, upright=True, room=frame.rect.height)
    if last.axis.kind == "distance":
        canvas.note(rect.right, frame.rect.middle[1], "distance", at="right", upright=True)
    return frame


def _axes(
    canvas: Canvas,
    frame: _Frame,
    lines: ParallelCoordinates,
    source: str,
    clause: Selection | None,
    within: InCluster | None,
) -> None:
    lines = replace(lines, focus=None)  # The scene's actions keep it, and need no counts of a passing brush.
    theme, rect, order = canvas.theme, frame.rect, tuple(scale.axis for scale in frame.scales)
    names = [_name(lines, axis) for axis in order]
    colours = [
        canvas.parties[axis.name].colour if axis.kind == "party" else theme.cluster(int(axis.name or -1))
        for axis in order
    ]
    labels = column_labels(canvas, frame.xs, rect.bottom + 9, names, frame.pitch, frame.most, colours)
    reach, ink = min(frame.pitch / 2, 12), faded(theme.muted, min(frame.pitch / 60, 0.55))
    for x, scale, name, label in zip(frame.xs, frame.scales, names, labels, strict=True):
        canvas.rule((round(x), rect.top), (round(x), rect.bottom), ink)
        if extent := next(filter(None, (lines.extent(scale, part) for part in parts_of(clause))), None):
            brush = Rect(x, frame.y(scale, extent[1]), x, frame.y(scale, extent[0])).inset(-6, -3, -6, -3)
            canvas.box(brush, faded(theme.accent, 0.3), theme.text, 3)

        def brush_to(start: Point, now: Point, scale: AxisScale = scale) -> Action:
            low, high = sorted(frame.value(scale, y) for _, y in (start, now))
            return partial(_brush, lines, scale, source, within, lines.brushed(scale, low, high))

        def move_to(start: Point, now: Point, axis: Axis = scale.axis) -> Action:
            others = [each for each in order if each != axis]
            others.insert(int(np.abs(np.array(frame.xs) - now[0]).argmin()), axis)
            return lambda state: replace(state, axis_order=tuple(others))

        clear = partial(_brush, lines, scale, source, within, None) if extent else None
        tip = f"{name}\nDrag along the axis to brush" + (", click to clear." if extent else ".")
        track = Rect(x - reach, rect.top - 8, x + reach, rect.bottom + 8)
        canvas.target(track, tip=tip, drag=brush_to, click=clear, outlined=False)
        tip = f"{name}\nDrag to move the axis, right-click to hide it."
        canvas.target(label, tip=tip, drag=move_to, right_click=partial(_hide_axis, scale.axis))

    def light(overlay: Canvas, lit: Any) -> None:
        if isinstance(lit, Polyline) and (within is None or within.cluster == lit.cluster):
            frame.trace(overlay, lit, theme.card, 5)
            frame.trace(overlay, lit, theme.text, 2)

    canvas.light(light)


def _hide_axis(axis: Axis, state: ViewState) -> ViewState:
    return replace(state, hidden_axes=toggled(state.hidden_axes, axis))


def _brush(
    lines: ParallelCoordinates,
    scale: AxisScale,
    source: str,
    within: InCluster | None,
    brushed: Selection | None,
    state: ViewState,
) -> ViewState:
    """Replace one axis's part of the plot's clause. Brushing another cluster's plot starts afresh."""
    parts = parts_of(state.clause(source))
    kept = [part for part in parts if part != within and lines.axis_of(part) != scale.axis]
    clause = all_of(*(kept if within in (None, *parts) else ()), brushed)
    return state.with_clause(source, clause and all_of(within, clause))


DETAILS_SOURCE = "details"
_HEIGHT = 316


def cluster_details(
    canvas: Canvas,
    found: ClusterDescriptions,
    portrait: ClusterSummary | None,
    lines: ParallelCoordinates,
    means: ScoreProfile | None,
    *,
    portrayed: Selection | None,
    cell: Selection | None,
    brush: Selection | None,
    hidden: tuple[int, ...],
) -> None:
    """Draw each cluster's summary of `portrayed` beside its lines. `cell` and `brush` are their clauses."""
    shown = [cluster for cluster in range(len(found.sizes)) if cluster not in hidden]
    if not shown:
        canvas.message("Every cluster is hidden." if len(found.sizes) else NOTHING_SCORED)
    canvas.extend(_HEIGHT * len(shown))
    for place, cluster in enumerate(shown):
        row = Rect(0, _HEIGHT * place, canvas.rect.right, _HEIGHT * (place + 1) - 12)
        if place:
            canvas.rule((0, row.top - 5), (row.right, row.top - 5))
        _heading(canvas, row, found, cluster, int(lines.focus.sizes[cluster]) if lines.focus else None)
        body, within = row.inset(top=42), InCluster(found.grouping, cluster)
        if portrait:
            left = body.inset(right=body.width * 0.58)
            draw_summary(
                canvas, left, portrait, SummaryScope(cluster, all_of(within, portrayed), within, cell)
            )
            body = body.inset(left=left.width + 16)
        distance_lines(canvas, body, lines, cluster, DETAILS_SOURCE, brush, means)


def _heading(
    canvas: Canvas, row: Rect, found: ClusterDescriptions, cluster: int, focused: int | None
) -> None:
    y, size = row.top + 11, counted(int(found.sizes[cluster]), "instance")
    canvas.box(Rect(0, y - 6, 12, y + 6), canvas.theme.cluster(cluster), rounding=3)
    x = canvas.text(19, y, f"Cluster {cluster}", size=NORMAL, bold=True).right + 12
    said = size if focused is None else f"{focused:,} of {size} in focus"
    x = canvas.text(x, y, said, size=NORMAL).right + 12
    canvas.note(x, y, f"seed: {found.seeds[cluster]}", room=row.right - x)
    canvas.note(19, y + 18, found.words[cluster], room=row.width - 19)
