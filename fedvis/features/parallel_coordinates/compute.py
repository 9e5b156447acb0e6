"""Parallel coordinates of the scores, the truth and the distances, as counts of lines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached, cached_recent
from fedvis.evaluation.joint import OTHER_CLASS, JointRows
from fedvis.evaluation.scales import rounded_outwards, score_scale, target_scale
from fedvis.evaluation.scores import party_row, party_scores, task_labels, truth
from fedvis.evaluation.values import TARGET
from fedvis.features.clusters.compute import (
    anchors,
    clustering,
    focused_members,
    focused_sizes,
    own_distances,
    points,
)
from fedvis.features.clusters.kmeans import Points, distances, distances_between
from fedvis.features.parallel_coordinates import density
from fedvis.features.parallel_coordinates.density import Bins
from fedvis.features.parties.compute import shown_parties
from fedvis.kernels.threads import parallel_chunks, parallel_map
from fedvis.run import Run
from fedvis.run.task import OneLabel, Quantity, Regression, Task
from fedvis.view.selection import (
    UNBOUNDED,
    AnyOf,
    DistanceRange,
    Grouping,
    HasLabel,
    Not,
    ScoreRange,
    Selection,
    TruthIs,
    ValueRange,
)
from fedvis.view.state import Axis, Lineup

_COLUMNS, _DETAIL_COLUMNS = 720, 520
_FEW = 40  # a focus, or without one a scope, this small is also drawn as real lines


@dataclass(frozen=True)
class AxisLayout:
    """Which axes a plot has."""

    grouping: Grouping
    lineup: Lineup
    hidden: tuple[Axis, ...] = ()
    order: tuple[Axis, ...] = ()
    distances: str = ""  # "centre" or "seed" adds an axis for each cluster, and colours lines by distance
    fitted: tuple[int, ...] | None = None  # fit the scores' scale to all clusters but these


@dataclass(frozen=True)
class AxisScale:
    """The range of one axis."""

    axis: Axis
    low: float
    high: float
    classes: tuple[str, ...] = ()  # the truth's values, from the bottom up


@dataclass(frozen=True, eq=False)
class Density:
    counts: NDArray[np.int32]  # (groups, columns, levels)
    tints: Bins | None  # the same shape: the mean distance to the own centre, 254 being `furthest`
    sizes: NDArray[np.int64]  # (clusters,)


@dataclass(frozen=True, eq=False)
class Polyline:
    """One instance's line."""

    row: int
    cluster: int
    values: dict[Axis, float]


@dataclass(frozen=True, eq=False)
class ParallelCoordinates:
    layout: AxisLayout
    scales: tuple[AxisScale, ...]
    task: Task
    clips: bool  # Some scores lie beyond the ends of the parties' axes.
    furthest: float
    whole: Density
    focus: Density | None
    traces: tuple[Polyline, ...]  # of the selected instances, if they are few

    def brushed(self, scale: AxisScale, low: float, high: float) -> Selection:
        """The instances between two values of an axis."""
        grouping = self.layout.grouping
        if (
            isinstance(self.task, Quantity) and scale.axis.kind != "distance"
        ):  # An end holds what lies beyond it.
            low, high = low if low > scale.low else -UNBOUNDED, high if high < scale.high else UNBOUNDED
        if scale.axis.kind == "party":
            return ScoreRange(scale.axis.name, low, high, grouping.epoch, grouping.positive, grouping.value)
        if scale.axis.kind == "distance":
            return DistanceRange(grouping, int(scale.axis.name), low, high, self.layout.distances == "seed")
        if not scale.classes:
            return ValueRange(TARGET, low if low > -UNBOUNDED else None, high if high < UNBOUNDED else None)
        chosen = tuple(value for value in range(len(scale.classes)) if low <= value <= high)
        if isinstance(self.task, OneLabel):
            sides = [HasLabel(self.task.positive, bool(side)) for side in chosen]
            return sides[0] if len(sides) == 1 else AnyOf(tuple(sides))
        if grouping.positive is None or not chosen:
            return TruthIs(chosen)
        if chosen == (1,):
            return TruthIs((grouping.positive,))
        return ~TruthIs((-1, grouping.positive) if chosen == (0,) else (-1,))

    def axis_of(self, selection: Selection) -> Axis | None:
        """The axis whose brush makes such a selection."""
        if isinstance(selection, ScoreRange):
            return Axis("party", selection.party)
        if isinstance(selection, DistanceRange):
            return Axis("distance", str(selection.cluster))
        return Axis("truth") if isinstance(selection, TruthIs | Not | ValueRange | HasLabel | AnyOf) else None

    def extent(self, scale: AxisScale, selection: Selection) -> tuple[float, float] | None:
        """The inverse of `brushed`; None if the selection is no brush of this axis in this epoch."""
        if isinstance(selection, ScoreRange | DistanceRange):
            guesses = [(selection.low, selection.high)]
        elif isinstance(selection, ValueRange):
            low, high = selection.low, selection.high
            guesses = [(-UNBOUNDED if low is None else low, UNBOUNDED if high is None else high)]
        else:
            classes = selection.classes if isinstance(selection, TruthIs) else ()
            guesses = [(min(classes, default=0), max(classes, default=0)), (1, 1), (0, 1)]
        return next((guess for guess in guesses if self.brushed(scale, *guess) == selection), None)


def lines(run: Run, layout: AxisLayout, focus: Selection | None) -> ParallelCoordinates:
    """Count the lines of each cluster, or of all as one group where the distances are to the seeds."""
    grouping = layout.grouping
    few: tuple[Polyline, ...] = ()
    if focused_sizes(run, grouping, focus).sum() <= _FEW:
        rows = np.flatnonzero(focused_members(run, grouping, focus) >= 0)
        few = polylines(run, grouping, tuple(rows.tolist()), layout.distances == "seed")
    furthest = _tints(run, grouping)[1] if layout.distances else 0
    whole, part = (
        _whole_density(run, layout, None),
        None if focus is None else _focus_density(run, layout, focus),
    )
    task = grouping.task(run)
    clips = score_scale(run, grouping.epoch, task).clips
    return ParallelCoordinates(layout, _scales(run, layout), task, clips, furthest, whole, part, few)


def polylines(run: Run, grouping: Grouping, rows: tuple[int, ...], to_seed: bool) -> tuple[Polyline, ...]:
    chosen, space = np.array(rows, np.int64), points(run, grouping)
    scores, members = party_scores(run, grouping.epoch, grouping.task(run)), clustering(run, grouping).members
    columns = Points(space.scores.take(chosen, axis=1), space.truth.take(chosen, axis=1))
    apart = distances(columns, anchors(run, grouping, to_seed))
    axes = [*(Axis("party", name) for name in scores.parties), Axis("truth")]
    axes += [Axis("distance", str(cluster)) for cluster in range(len(apart))]
    values = np.concatenate([scores.values[:, chosen], truth(run, grouping.task(run))[:, chosen], apart])
    return tuple(
        Polyline(row, int(members[row]), dict(zip(axes, column, strict=True)))
        for row, column in zip(rows, values.T.tolist(), strict=True)
    )


@cached
def _scales(run: Run, layout: AxisLayout) -> tuple[AxisScale, ...]:
    grouping, task = layout.grouping, layout.grouping.task(run)
    parties = shown_parties(run, grouping.epoch, layout.lineup, task)
    scales = [AxisScale(Axis("party", name), *_extent(run, layout, parties)) for name in parties]
    if classes := task.truth_names[: -1 if task.truth_names[-1:] == (OTHER_CLASS,) else None]:
        scales.append(AxisScale(Axis("truth"), 0, len(classes) - 1, classes))
    elif isinstance(task, Regression) and not isinstance(run, JointRows):
        scales.append(AxisScale(Axis("truth"), target_scale(run, task).low, target_scale(run, task).high))
    if layout.distances:
        reach = _max_distance(run, grouping, layout.distances == "seed")
        scales += [AxisScale(Axis("distance", str(c)), 0, reach) for c in range(clustering(run, grouping).k)]
    scales = [scale for scale in scales if scale.axis not in layout.hidden] or scales[:1]
    # The axes that the user has put in order share the places that they would have had anyway.
    by_axis = {scale.axis: scale for scale in scales}
    moved = (by_axis[axis] for axis in dict.fromkeys(layout.order) if axis in by_axis)
    return tuple(next(moved) if scale.axis in layout.order else scale for scale in scales)


@cached
def _extent(run: Run, layout: AxisLayout, parties: tuple[str, ...]) -> tuple[float, float]:
    """The shared scale or, if it is fitted, that part of it which the clusters that show take up."""
    epoch, task = layout.grouping.epoch, layout.grouping.task(run)
    scale, scores = score_scale(run, epoch, task), party_scores(run, epoch, task).values
    if layout.fitted is None:
        return scale.low, scale.high
    shown = ~np.isin(clustering(run, layout.grouping).members, (-1, *layout.fitted))
    low, high = scale.high, scale.low
    for name in parties:
        if Axis("party", name) not in layout.hidden:
            values = scores[party_row(run, epoch, name, task)][shown]
            low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
    low, high = max(float(low), scale.low), min(float(high), scale.high)
    if low >= high:
        return scale.low, scale.high
    low, high = rounded_outwards(low, high)
    return max(low, scale.low), min(high, scale.high)


def _max_distance(run: Run, grouping: Grouping, to_seed: bool) -> float:
    """Bound the distances in scope by the triangle inequality, unless coordinates are missing."""
    task, centres = grouping.task(run), anchors(run, grouping, False)
    bound = np.sqrt(points(run, grouping).dimensions) * score_scale(run, grouping.epoch, task).width
    if party_scores(run, grouping.epoch, task).complete and task_labels(run, task).min() >= 0:
        gaps = [np.linalg.norm(centres - each, axis=1).max() for each in anchors(run, grouping, to_seed)]
        bound = min(bound, max(gaps, default=0) + _tints(run, grouping)[1])
    return rounded_outwards(0, float(bound))[1]


def _density(run: Run, layout: AxisLayout, focus: Selection | None) -> Density:
    grouping = layout.grouping
    members, sizes = focused_members(run, grouping, focus), focused_sizes(run, grouping, focus)
    axes, k = [_levels(run, layout, scale) for scale in _scales(run, layout)], len(sizes)
    if not layout.distances:
        if sizes.sum() < run.size / 16:  # Gathering a few costs less than passing over all.
            rows = np.flatnonzero(members >= 0)
            members, axes = members.take(rows), parallel_map(lambda levels: levels.take(rows), axes)
        columns = _COLUMNS if focus is None else _DETAIL_COLUMNS
        return Density(density.line_counts(axes, members, k, columns), None, sizes)
    if layout.distances == "seed":
        members, k = np.minimum(members, np.int16(0)), 1
    counts, tints = density.tinted_line_counts(axes, members, k, _DETAIL_COLUMNS, _tints(run, grouping)[0])
    return Density(counts, tints, sizes)


_whole_density = cached_recent(9)(_density)
_focus_density = cached_recent(3)(_density)  # Each move of a brush makes one, and reuses another's memory.


def _levels(run: Run, layout: AxisLayout, scale: AxisScale) -> Bins:
    grouping = layout.grouping
    if scale.axis.kind == "party":
        levels = _score_levels(run, grouping.epoch, grouping.task(run), scale.low, scale.high)
        return levels[party_row(run, grouping.epoch, scale.axis.name, grouping.task(run))]
    if scale.axis.kind == "truth":
        return _truth_levels(run, grouping.task(run), scale.low, scale.high)
    return _distance_levels(run, grouping, layout.distances == "seed", scale.high)[int(scale.axis.name)]


@cached
def _score_levels(run: Run, epoch: int, task: Task, low: float, high: float) -> Bins:
    scores = party_scores(run, epoch, task).values
    return density.quantised(run.ribbons(scores) if isinstance(run, JointRows) else scores, low, high)


@cached
def _truth_levels(run: Run, task: Task, low: float, high: float) -> Bins:
    return density.quantised(truth(run, task), low, high)[0]


@cached
def _distance_levels(run: Run, grouping: Grouping, to_seed: bool, reach: float) -> Bins:
    space, centres = points(run, grouping), anchors(run, grouping, to_seed)
    levels = np.empty((len(centres), run.size), np.uint8)

    def fill(start: int, stop: int) -> None:
        for out, apart in zip(levels, distances_between(space, centres, start, stop), strict=True):
            density.quantise(apart, 0.0, reach, out[start:stop])

    parallel_chunks(fill, run.size, 1 << 16)
    return levels


@cached
def _tints(run: Run, grouping: Grouping) -> tuple[Bins, float]:
    """Each instance's distance to its own centre, on one scale for all clusters, and that scale's top."""
    apart = own_distances(run, grouping)
    width = score_scale(run, grouping.epoch, grouping.task(run)).width
    furthest = float(
        np.clip(
            np.fmax.reduce(apart, initial=0), 1e-3 * width, width * np.sqrt(points(run, grouping).dimensions)
        )
    )
    return density.quantised(apart[None], 0, furthest)[0], furthest
