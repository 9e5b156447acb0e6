"""A party's dense layers: what each node does for each class, and how the nodes are joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution import Kind
from fedvis.analysis.networks import class_means, group_means, group_weights, node_groups
from fedvis.errors import FedvisError, Lacking
from fedvis.inference.runs import model_rows
from fedvis.queries import selecting
from fedvis.queries.cache import remembered
from fedvis.queries.explaining.models import network
from fedvis.queries.explaining.subjects import REFERENCE, features_of, kind_of, subject, typical, typical_rows
from fedvis.queries.sampling import spread
from fedvis.run import Run
from fedvis.view.explaining import Case
from fedvis.view.selection import Selection

Groups = Sequence[NDArray[np.intp]]


@dataclass(frozen=True, eq=False)
class Activity:
    """Every node of a network on a spread of the instances. The first layer is what enters the dense ones."""

    matrices: list[NDArray[np.float32]]  # (nodes before, nodes after) between the layers
    means: list[NDArray[np.float64]]  # for each layer, (nodes, classes)
    dead: list[NDArray[np.bool_]]  # for each layer, (nodes,): never other than 0
    pull: NDArray[np.float64]  # (inputs,), how much each varies what the next layer gets


@dataclass(frozen=True, eq=False)
class Layer:
    size: int
    groups: Groups  # the nodes that are drawn as one
    names: tuple[str, ...]  # (groups,); empty for hidden layers, whose nodes go by their numbers
    means: NDArray[np.float64]  # (groups, series)
    dead: NDArray[np.bool_]  # (groups,)


@dataclass(frozen=True, eq=False)
class Diagram:
    party: str
    series: tuple[str, ...]  # what the means are over: the classes, or one instance or selection
    layers: tuple[Layer, ...]
    edges: tuple[NDArray[np.float64], ...]  # (groups before, groups after)
    instances: int  # that the means rest on
    among: int
    flowing: bool = False  # the edges are already multiplied by the activations behind them

    def flows(self, series: int) -> list[NDArray[np.float64]]:
        """What passes along each edge, on average, for one of the series."""
        behind = [1 if self.flowing else layer.means[:, [series]] for layer in self.layers]
        return [edges * means for edges, means in zip(self.edges, behind, strict=False)]


@remembered
def activity(run: Run, epoch: int, party: str) -> Activity:
    model, rows = network(run, epoch, party), typical_rows(run, REFERENCE)
    matrices = model.matrices(rows[0])
    layers = model.activations(rows, len(matrices))
    if not np.isfinite(layers[-1]).all():
        raise FedvisError(
            f'The model of "{party}" gives NaN at epoch {epoch}: its weights or inputs hold some.'
        )
    labels = run.labels[typical(run, REFERENCE)]
    if (labels < 0).all():
        labels = layers[-1].argmax(axis=1)
    if matrices[-1].shape[1] == 1:  # One logit speaks for the second class and against the first.
        matrices[-1] = np.hstack([-matrices[-1], matrices[-1]])
    return Activity(
        matrices,
        [class_means(layer, labels, len(run.classes)) for layer in layers],
        [np.count_nonzero(layer, axis=0) == 0 for layer in layers],
        np.abs(layers[0] - layers[0].mean(axis=0)).mean(axis=0) * np.linalg.norm(matrices[0], axis=1),
    )


@remembered
def diagram(run: Run, epoch: int, party: str, most: int) -> Diagram:
    """The network by class, with no more than `most` nodes a layer: like ones are merged."""
    found = activity(run, epoch, party)
    names = input_names(run, epoch, party)
    groups = [_alone(len(means)) if len(means) <= most else node_groups(means, most) for means in found.means]
    groups[-1] = _alone(len(run.classes))
    first: tuple[str, ...] = ()
    if names:
        # Inputs have meanings, so the strongest keep their own nodes. A handful is never merged.
        groups[0] = _alone(len(names))
        if len(names) > max(most, 8):
            order = np.argsort(-found.pull, kind="stable")
            groups[0] = [*np.sort(order[: most - 1])[:, None], np.sort(order[most - 1 :])]
        first = tuple(names[each[0]] if len(each) == 1 else f"{len(each):,} others" for each in groups[0])
    titles = [first, *[()] * (len(groups) - 2), tuple(run.classes)]
    layers = tuple(
        Layer(len(means), each, title, group_means(means, each), group_means(dead, each) == 1)
        for means, dead, each, title in zip(found.means, found.dead, groups, titles, strict=True)
    )
    instances = len(typical(run, REFERENCE))
    return Diagram(party, tuple(run.classes), layers, _edges(found.matrices, layers), instances, run.size)


def diagram_on(run: Run, epoch: int, party: str, most: int, what: Case | Selection | None) -> Diagram:
    """The same nodes on one case or a selection. An edge is its weight times the activation behind it."""
    whole, matrices = diagram(run, epoch, party, most), activity(run, epoch, party).matrices
    if isinstance(what, Case):
        rows, among = subject(run, what).row[None], 1
        name = f"instance {what.instance}, edited" if what.edit else f"instance {what.instance}"
    else:
        rows, among = model_rows(run, spread(run, REFERENCE, what)), selecting.count(run, what)
        name = "all instances" if what is None else "the selection"
    activations = network(run, epoch, party).activations(rows, len(matrices))
    means = [np.nanmean(each, axis=0)[:, None] for each in activations]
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
    """One party's means and weights less another's, on the first one's groups."""
    whole = diagram(run, epoch, party, most)
    ours, theirs = activity(run, epoch, party), activity(run, epoch, other)
    if [each.shape for each in ours.matrices] != [each.shape for each in theirs.matrices]:
        raise Lacking(f'"{party}" and "{other}" have different layers, so their nodes do not correspond.')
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


@remembered
def input_names(run: Run, epoch: int, party: str) -> tuple[str, ...]:
    """For a table, the feature behind each input of the dense layers; empty where they mix features.

    A graph may scale and one-hot its features first. Changing one feature at a time shows which goes where.
    """
    if kind_of(run) is not Kind.TABLE:
        return ()
    features, rows = features_of(run), typical_rows(run, REFERENCE)
    model, layers = network(run, epoch, party), len(activity(run, epoch, party).matrices)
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


def _alone(nodes: int) -> Groups:
    return list(np.arange(nodes)[:, None])


def _edges(matrices: Sequence[NDArray], layers: Sequence[Layer]) -> tuple[NDArray[np.float64], ...]:
    return tuple(
        group_weights(matrix, layers[at].groups, layers[at + 1].groups) for at, matrix in enumerate(matrices)
    )
