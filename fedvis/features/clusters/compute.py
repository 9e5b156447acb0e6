"""Groups of instances that the parties score alike."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import between, evaluate, mask
from fedvis.evaluation.scales import bounded_scores
from fedvis.evaluation.scores import epoch_scores, party_scores, predictions, truth
from fedvis.features.clusters import kmeans
from fedvis.features.clusters.kmeans import Points, distances
from fedvis.features.parties.compute import visible
from fedvis.features.result import Columns, Result
from fedvis.kernels.arrays import Floats, Mask
from fedvis.kernels.counting import sizes, within
from fedvis.run import Run
from fedvis.run.task import Binary, Multiclass, Quantity, Task
from fedvis.view.selection import DistanceRange, Grouping, InCluster, Selection, Vector

_MOST_SUGGESTED = 10


@dataclass(frozen=True, eq=False)
class Clustering(Result):
    """The clusters of one epoch. There are fewer than k if the scope has fewer than k distinct points."""

    grouping: Grouping
    parties: tuple[str, ...]
    fit: kmeans.Fit

    @property
    def epoch(self) -> int:
        return self.grouping.epoch

    @property
    def k(self) -> int:
        return len(self.fit.sizes)

    @property
    def members(self) -> NDArray[np.int16]:
        """(instances,), -1 outside the scope or with no score."""
        return self.fit.members

    @property
    def centres(self) -> Floats:
        """(k, parties + 1) with the truth last, for two classes. NaN where no member has the coordinate."""
        return np.where(self.fit.held, self.fit.centres, np.float32(np.nan))

    @property
    def seeds(self) -> NDArray[np.int64]:
        """(k,), the instance that each cluster started from."""
        return self.fit.seeds

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.fit.sizes

    @property
    def rest(self) -> int:
        return len(self.members) - int(self.sizes.sum())

    def columns(self) -> Columns:
        centres, names = self.centres.T, [*(f"centre {party}" for party in self.parties), "truth"]
        if len(centres) > len(names):  # There is a coordinate for each party and class.
            names = [f"centre {index}" for index in range(len(centres))]
        about: Columns = {"cluster": np.arange(self.k), "size": self.sizes, "seed": self.seeds}
        return about | dict(zip(names, centres, strict=False))


@cached
def clustering(run: Run, grouping: Grouping) -> Clustering:
    if strangers := [row for row in grouping.seeds if not 0 <= row < run.size]:
        raise FedvisError(f"{run.name} has no instance {strangers[0]} to take as a seed.")
    seeds = np.array(grouping.seeds, np.int64) if grouping.seeds else None
    parties = visible(run, grouping.epoch, grouping.hidden, grouping.task(run))

    def order(centres: Floats) -> NDArray[np.int64]:
        return _numbering(run, grouping, centres, len(parties)) if seeds is None else np.arange(len(centres))

    fit = kmeans.kmeans(points(run, grouping), grouping.k, _clustered(run, grouping), seeds, order)
    return Clustering(grouping, parties, fit)


def _numbering(run: Run, grouping: Grouping, centres: Floats, parties: int) -> NDArray[np.int64]:
    """Order the clusters by one epoch alone, so that like groups keep their number and colour throughout.

    The best-handled group of each true side comes first. The others follow by side, then by who errs on them.
    """
    if isinstance(task := grouping.task(run), Quantity):
        return np.argsort(task.badness(centres).mean(axis=1), kind="stable")
    if isinstance(task, Binary):
        side = centres[:, -1] >= 0.5
        errors = np.abs(centres[:, :-1] - side[:, None])
    elif grouping.vector == Vector.TRUE_CLASS or not isinstance(task, Multiclass):
        side, errors = np.zeros(len(centres), bool), 1 - centres
    else:
        return np.argsort(centres[:, parties * len(run.classes) :].argmax(axis=1), kind="stable")
    mean = errors.mean(axis=1)
    best = np.array([mean[c] == mean[side == side[c]].min() for c in range(len(centres))], bool)
    return np.lexsort((mean, *(errors >= 0.5).T, side, ~best))


def points(run: Run, grouping: Grouping) -> Points:
    """Give the vectors to cluster: each visible party's coordinates, then the truth's."""
    epoch, task = grouping.epoch, grouping.task(run)
    parties = visible(run, epoch, grouping.hidden, task)
    if isinstance(task, Multiclass) and grouping.vector != Vector.TRUE_CLASS:
        return _class_points(run, epoch, parties, grouping.vector)
    scores = bounded_scores(run, epoch, task)
    values = scores.values if parties == scores.parties else _rows_of(run, epoch, task, parties)
    # Unless two-sided, a score is already set against the truth, which leaves that nothing to add.
    return Points(values, truth(run, task) if isinstance(task, Binary) else values[:0])


@cached
def _rows_of(run: Run, epoch: int, task: Task, parties: tuple[str, ...]) -> Floats:
    scores = bounded_scores(run, epoch, task)
    return scores.values[[scores.parties.index(name) for name in parties]]


@cached
def _class_points(run: Run, epoch: int, parties: tuple[str, ...], vector: Vector) -> Points:
    """A coordinate for each party and class. A class is a category, so it is one-hot, never a number."""
    scores, classes = epoch_scores(run, epoch), np.arange(len(run.classes))[:, None]
    values = np.empty((len(parties), len(classes), run.size), np.float32)
    for out, row in zip(values, map(scores.parties.index, parties), strict=True):
        out[:] = scores.values[row].T
        if vector == Vector.PREDICTED:
            out *= predictions(run, epoch)[row] == classes
    labels = np.where(run.labels < 0, np.float32(np.nan), run.labels == classes)
    return Points(values.reshape(-1, run.size), labels)


def _clustered(run: Run, grouping: Grouping) -> Mask | None:
    """Mark the instances in scope that have a score; None if that is all of them."""
    scope = None if grouping.scope is None else mask(run, grouping.scope)
    if party_scores(run, grouping.epoch, grouping.task(run)).complete:
        return scope
    scored = np.zeros(run.size, bool)
    for row in points(run, grouping).scores:
        scored |= ~np.isnan(row)
    return scored if scope is None else scored & scope


@cached
def suggested_k(run: Run, grouping: Grouping) -> int:
    """The first k at which one more cluster explains under 1% more of the variance."""
    inertia = kmeans.inertias(points(run, grouping), _MOST_SUGGESTED + 1, _clustered(run, grouping))
    enough = np.flatnonzero(-np.diff(inertia) <= 0.01 * inertia[0])
    return int(enough[0]) + 1 if len(enough) else _MOST_SUGGESTED


def anchors(run: Run, grouping: Grouping, to_seed: bool) -> Floats:
    """Give the (k, dimensions) centres, or the seeds with their missing coordinates from the centres."""
    fit = clustering(run, grouping).fit
    if not to_seed:
        return fit.centres
    seeds = points(run, grouping).take(fit.seeds).T
    return np.ascontiguousarray(np.where(np.isnan(seeds), fit.centres, seeds))


@cached
def distance_to(run: Run, grouping: Grouping, cluster: int, to_seed: bool) -> Floats:
    """Give each instance's distance to a centre or seed; NaN if there is no such cluster."""
    if not len(anchor := anchors(run, grouping, to_seed)[cluster : cluster + 1]):
        return np.full(run.size, np.nan, np.float32)
    return distances(points(run, grouping), anchor)[0]


@cached
def own_distances(run: Run, grouping: Grouping) -> Floats:
    """(instances,): each one's distance to its own centre; NaN outside every cluster."""
    fit = clustering(run, grouping).fit
    apart = np.sqrt(fit.squares)
    if grouping.scope is not None:
        apart[fit.members < 0] = np.nan
    return apart


def focused_members(run: Run, grouping: Grouping, focus: Selection | None) -> NDArray[np.int16]:
    """Each instance's cluster, or -1 if it is out of focus."""
    members = clustering(run, grouping).members
    return members if focus is None else within(members, mask(run, focus))


@cached
def focused_sizes(run: Run, grouping: Grouping, focus: Selection | None) -> NDArray[np.int64]:
    found = clustering(run, grouping)
    return found.sizes if focus is None else sizes(focused_members(run, grouping, focus), found.k)


def any_k(grouping: Grouping) -> Grouping:
    """Drop k and the seeds, so that answers that do not depend on them are cached once."""
    return replace(grouping, k=1, seeds=())


@evaluate.register
def _in_cluster(selection: InCluster, run: Run) -> Mask:
    return clustering(run, selection.grouping).members == selection.cluster


@evaluate.register
def _distance_range(selection: DistanceRange, run: Run) -> Mask:
    apart = distance_to(run, selection.grouping, selection.cluster, selection.to_seed)
    return between(apart, selection.low, selection.high)
