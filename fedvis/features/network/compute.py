"""A party's dense layers, made small enough to draw, and the inputs that drive them most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import count
from fedvis.evaluation.sampling import spread
from fedvis.features.explain.attribution import InputKind
from fedvis.features.explain.inputs import (
    REFERENCE,
    background_instances,
    background_rows,
    input_kind,
    interpretable_input,
    tabular_features,
)
from fedvis.features.explain.models import load_network
from fedvis.features.explain.strata import strata
from fedvis.inference.runs import model_rows
from fedvis.run import Kind, Run
from fedvis.view.explaining import Case
from fedvis.view.selection import Selection

if TYPE_CHECKING:
    from fedvis.inference.model import Network

SWEEP_STEPS = 50
_MAX_LINKED = 4_096  # Ward's linkage takes memory by the square of the nodes
Groups = Sequence[NDArray[np.intp]]
TOP_FEATURES = 4


def class_means(activations: NDArray, labels: NDArray, classes: int) -> NDArray[np.float64]:
    """Each node's mean activation on each class, (nodes, classes); NaN for a class with no instance.

    `labels` has a class for each instance, or a row of labels.
    """
    members = (labels[:, None] == np.arange(classes) if labels.ndim == 1 else labels > 0).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return activations.T @ members / members.sum(axis=0)


def node_groups(means: NDArray, most: int) -> list[NDArray[np.intp]]:
    """At most `most` groups of nodes with like class means, by Ward's linkage; like groups are adjacent."""
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

    points = np.nan_to_num(means)
    if len(points) < 2:
        return [np.arange(len(points))]
    linked = np.linspace(0, len(points) - 1, min(len(points), _MAX_LINKED)).astype(np.intp)
    tree = linkage(points[linked], "ward")
    clusters = fcluster(tree, most, "maxclust")
    order = list(dict.fromkeys(clusters[leaves_list(tree)]))
    if len(linked) < len(points):
        centres = np.array([points[linked[clusters == cluster]].mean(axis=0) for cluster in order])
        clusters = np.take(order, ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1))
    return [members for cluster in order if len(members := np.flatnonzero(clusters == cluster))]


def group_means(values: NDArray, groups: Sequence[NDArray]) -> NDArray[np.float64]:
    """Average the first axis within each group."""
    return np.array([values[members].mean(axis=0, dtype=np.float64) for members in groups])


def group_weights(matrix: NDArray, sources: Sequence[NDArray], targets: Sequence[NDArray]) -> NDArray:
    """The mean weight from each group of sources to each group of targets."""
    return group_means(group_means(matrix, sources).T, targets).T


def sweeps(
    activations: Callable[[NDArray], list[NDArray]], rest: NDArray, values: Sequence[tuple[int, NDArray]]
) -> list[NDArray]:
    """Each layer's activations, (nodes, features, steps), as one feature at a time takes its `values`.

    The other features stay as in the row `rest`.
    """
    steps = len(values[0][1])
    rows = np.tile(rest.astype(np.float64), (len(values), steps, 1))
    for index, (feature, swept) in enumerate(values):
        rows[index, :, feature] = swept
    return [layer.T.reshape(-1, len(values), steps) for layer in activations(rows.reshape(-1, len(rest)))]


@dataclass(frozen=True, eq=False)
class Activations:
    """The activations of every node on a sample of instances. Layer 0 is the input of the dense layers."""

    matrices: list[NDArray[np.float32]]  # (nodes before, nodes after) between the layers
    means: list[NDArray[np.float64]]  # for each layer, (nodes, classes)
    dead: list[NDArray[np.bool_]]  # for each layer, (nodes,): never other than 0
    importance: NDArray[np.float64]  # (inputs,), how much each varies what the next layer gets


@dataclass(frozen=True, eq=False)
class DiagramLayer:
    size: int
    groups: Groups  # the nodes that are drawn as one
    names: tuple[str, ...]  # (groups,); empty for hidden layers, whose nodes go by their numbers
    means: NDArray[np.float64]  # (groups, series)
    dead: NDArray[np.bool_]  # (groups,)
    selections: tuple[Selection, ...] = ()  # of output nodes: the instances of each one's class or label


@dataclass(frozen=True, eq=False)
class Diagram:
    party: str
    series: tuple[str, ...]  # what the means are over: the classes, or one instance or selection
    layers: tuple[DiagramLayer, ...]
    edges: tuple[NDArray[np.float64], ...]  # (groups before, groups after)
    instances: int  # that the means rest on
    among: int
    flowing: bool = False  # the edges are already multiplied by the activations behind them
    selections: tuple[Selection, ...] = ()  # the instances of each of the series

    def flows(self, series: int) -> list[NDArray[np.float64]]:
        """What passes along each edge, on average, for one of the series."""
        behind = [1 if self.flowing else layer.means[:, [series]] for layer in self.layers]
        return [edges * means for edges, means in zip(self.edges, behind, strict=False)]


@cached
def activation_summary(run: Run, epoch: int, party: str) -> Activations:
    model, rows = load_network(run, epoch, party), background_rows(run, REFERENCE)
    matrices = model.matrices(rows[0])
    layers = model.activations(rows, len(matrices))
    if not np.isfinite(layers[-1]).all():
        raise FedvisError(
            f'The model of "{party}" gives NaN at epoch {epoch}: its weights or inputs hold some.'
        )
    truth = strata(run).own if run.label_matrix is None else run.label_matrix
    labels = truth[background_instances(run, REFERENCE)]
    if (labels < 0).all():
        labels = layers[-1].argmax(axis=1)
    # One logit speaks for the second class and against the first.
    if matrices[-1].shape[1] == 1 and run.binary:
        matrices[-1] = np.hstack([-matrices[-1], matrices[-1]])
    return Activations(
        matrices,
        [class_means(layer, labels, len(strata(run).names)) for layer in layers],
        [np.count_nonzero(layer, axis=0) == 0 for layer in layers],
        np.abs(layers[0] - layers[0].mean(axis=0)).mean(axis=0) * np.linalg.norm(matrices[0], axis=1),
    )


@cached
def diagram(run: Run, epoch: int, party: str, most: int) -> Diagram:
    """The network by class, with no more than `most` nodes a layer: like ones are merged."""
    summary = activation_summary(run, epoch, party)
    names = input_names(run, epoch, party)
    groups = [
        _singletons(len(means)) if len(means) <= most else node_groups(means, most) for means in summary.means
    ]
    outputs = ("prediction",) if run.kind is Kind.REGRESSION else tuple(run.classes)
    groups[-1] = _singletons(len(outputs))
    first: tuple[str, ...] = ()
    if names:
        # Inputs have meanings, so the strongest keep their own nodes. A handful is never merged.
        groups[0] = _singletons(len(names))
        if len(names) > max(most, 8):
            order = np.argsort(-summary.importance, kind="stable")
            groups[0] = [*np.sort(order[: most - 1])[:, None], np.sort(order[most - 1 :])]
        first = tuple(names[group[0]] if len(group) == 1 else f"{len(group):,} others" for group in groups[0])
    titles = [first, *[()] * (len(groups) - 2), outputs]
    layers = tuple(
        DiagramLayer(len(means), nodes, title, group_means(means, nodes), group_means(dead, nodes) == 1)
        for means, dead, nodes, title in zip(summary.means, summary.dead, groups, titles, strict=True)
    )
    instances = len(background_instances(run, REFERENCE))
    series, edges = strata(run), _edges(summary.matrices, layers)
    if run.kind is not Kind.REGRESSION:
        layers = (*layers[:-1], replace(layers[-1], selections=series.selections))
    return Diagram(party, series.names, layers, edges, instances, run.size, selections=series.selections)


def diagram_on(run: Run, epoch: int, party: str, most: int, what: Case | Selection | None) -> Diagram:
    """Give the diagram for one case or a selection. An edge is its weight times its source's activation."""
    whole, matrices = diagram(run, epoch, party, most), activation_summary(run, epoch, party).matrices
    if isinstance(what, Case):
        rows, among = interpretable_input(run, what).row[None], 1
        name = f"instance {what.instance}, edited" if what.edit else f"instance {what.instance}"
    else:
        rows, among = model_rows(run, spread(run, REFERENCE, what)), count(run, what)
        name = "all instances" if what is None else "the selection"
    activations = load_network(run, epoch, party).activations(rows, len(matrices))
    means = [np.nanmean(layer, axis=0)[:, None] for layer in activations]
    layers = tuple(
        replace(
            old,
            means=group_means(new, old.groups),
            dead=old.dead & (group_means(abs(new), old.groups)[:, 0] == 0),
        )
        for old, new in zip(whole.layers, means, strict=True)
    )
    flows = [matrix * behind for matrix, behind in zip(matrices, means, strict=False)]
    return Diagram(party, (name,), layers, _edges(flows, layers), len(rows), among, flowing=True)


def difference(run: Run, epoch: int, party: str, other: str, most: int) -> Diagram:
    """Subtract another party's mean activations and weights from this one's, on this one's node groups."""
    whole = diagram(run, epoch, party, most)
    ours, theirs = activation_summary(run, epoch, party), activation_summary(run, epoch, other)
    if [matrix.shape for matrix in ours.matrices] != [matrix.shape for matrix in theirs.matrices]:
        raise MissingData(f'"{party}" and "{other}" have different layers, so their nodes do not correspond.')
    layers = tuple(
        replace(
            layer,
            means=layer.means - group_means(means, layer.groups),
            dead=layer.dead & (group_means(dead, layer.groups) == 1),
        )
        for layer, means, dead in zip(whole.layers, theirs.means, theirs.dead, strict=True)
    )
    gaps = [one - two for one, two in zip(ours.matrices, theirs.matrices, strict=True)]
    return replace(whole, party=f"{party} − {other}", layers=layers, edges=_edges(gaps, layers))


@cached
def input_names(run: Run, epoch: int, party: str) -> tuple[str, ...]:
    """For a table, the feature behind each input of the dense layers; empty where they mix features.

    A graph may scale and one-hot its features first. Changing one feature at a time shows which goes where.
    """
    if input_kind(run) is not InputKind.TABLE:
        return ()
    features, rows = tabular_features(run), background_rows(run, REFERENCE)
    model, layers = load_network(run, epoch, party), len(activation_summary(run, epoch, party).matrices)
    rest, names = np.nan_to_num(rows[0]).astype(np.float32), {}
    for index, name in enumerate(features.names):
        categories = features.categories[index]
        tried = np.tile(rest, (len(categories) if categories else 2, 1))
        if categories:
            tried[:, index] = (np.arange(len(categories)) - features.shift[index]) / features.scale[index]
        else:
            tried[1, index] += 1 + 2 * abs(rest[index])
        inputs = model.activations(tried, layers)[0]
        moved = np.flatnonzero(np.ptp(inputs, axis=0)).tolist()
        for node in moved:
            if node in names:
                return ()
            one_hot = len(moved) > 1 and np.count_nonzero(inputs[:, node]) == 1
            names[node] = name
            if categories and one_hot:
                names[node] += f" = {categories[inputs[:, node].argmax()]}"
    return tuple(names.get(node, f"input {node + 1}") for node in range(inputs.shape[1]))


def _singletons(nodes: int) -> Groups:
    return list(np.arange(nodes)[:, None])


def _edges(matrices: Sequence[NDArray], layers: Sequence[DiagramLayer]) -> tuple[NDArray[np.float64], ...]:
    return tuple(
        group_weights(matrix, layers[at].groups, layers[at + 1].groups) for at, matrix in enumerate(matrices)
    )


@dataclass(frozen=True, eq=False)
class TopFeatures:
    """The most important inputs: a table's features, or what enters the dense layers of other models."""

    names: tuple[str, ...]
    among: int  # inputs in all
    columns: NDArray[np.intp]  # (drivers,), among the inputs
    values: NDArray[np.float64]  # (instances, drivers), as a person reads them
    instances: NDArray[np.intp]
    labels: NDArray[np.int16]  # (instances,), each one's stratum
    strata: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Influence:
    diagram: Diagram
    top: TopFeatures
    at_medians: bool
    curves: tuple[NDArray[np.float64], ...]  # for each layer, (groups, drivers, steps)


def _inputs(run: Run, epoch: int, party: str) -> tuple[Network, NDArray]:
    """Give a network that takes flat rows, and a sample of such rows."""
    model, rows = load_network(run, epoch, party), background_rows(run, REFERENCE)
    if input_kind(run) is InputKind.TABLE:
        return model, rows
    layers = len(activation_summary(run, epoch, party).matrices)
    rows = model.activations(rows, layers)[0]
    return model.head(layers, rows.shape[1]), rows


@cached
def top_features(run: Run, epoch: int, party: str) -> TopFeatures:
    """Find the most important inputs: for a table, the numeric features by permutation importance."""
    model, rows = _inputs(run, epoch, party)
    instances = background_instances(run, REFERENCE)
    if input_kind(run) is InputKind.TABLE:
        features = tabular_features(run)
        names, shown = features.names, rows * features.scale + features.shift
        importance = _permutation_importance(model, rows[:: max(1, len(rows) // 200)])
        importance[features.categorical] = -1
    else:
        names, shown = tuple(f"input {node + 1}" for node in range(rows.shape[1])), rows
        importance = activation_summary(run, epoch, party).importance
    columns = np.sort(np.argsort(-importance, kind="stable")[:TOP_FEATURES])
    values = shown[:, columns].astype(np.float64)
    return TopFeatures(
        tuple(names[at] for at in columns),
        len(names),
        columns,
        values,
        instances,
        strata(run).own[instances],
        strata(run).names,
    )


def _permutation_importance(model: Network, rows: NDArray) -> NDArray[np.float64]:
    scores, order = model.scores(rows), np.random.default_rng(0).permutation(len(rows))
    effects = np.empty(rows.shape[1])
    for column in range(rows.shape[1]):
        shuffled = rows.copy()
        shuffled[:, column] = rows[order, column]
        effects[column] = np.nan_to_num(np.abs(model.scores(shuffled) - scores)).mean()
    return effects


@cached
def influence(run: Run, epoch: int, party: str, most: int, at_medians: bool) -> Influence:
    """Sweep each top feature over its range, the others at 0 or their medians, and record the activations."""
    model, rows = _inputs(run, epoch, party)
    whole, chosen = diagram(run, epoch, party, most), top_features(run, epoch, party)
    rest = np.nanmedian(rows, axis=0) if at_medians else np.zeros(rows.shape[1])
    ranges = [
        (at, np.linspace(np.nanmin(rows[:, at]), np.nanmax(rows[:, at]), SWEEP_STEPS))
        for at in chosen.columns
    ]
    swept = sweeps(lambda some: model.activations(some, len(whole.edges)), rest, ranges)
    curves = tuple(
        group_means(values, layer.groups) for values, layer in zip(swept, whole.layers, strict=True)
    )
    return Influence(whole, chosen, at_medians, curves)
