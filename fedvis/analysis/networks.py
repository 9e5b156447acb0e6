"""A dense network made small enough to draw: class means, groups of nodes and the sweep of each feature."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

SWEEP_STEPS = 50
_MOST_LINKED = 4_096  # Ward's linkage takes memory by the square of the nodes


def class_means(activations: NDArray, labels: NDArray, classes: int) -> NDArray[np.float64]:
    """Each node's mean activation on each class, (nodes, classes); NaN for a class with no instance."""
    members = (labels[:, None] == np.arange(classes)).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return activations.T @ members / members.sum(axis=0)


def node_groups(means: NDArray, most: int) -> list[NDArray[np.intp]]:
    """At most `most` groups of nodes with like class means, by Ward's linkage; like groups are adjacent."""
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

    points = np.nan_to_num(means)
    if len(points) < 2:
        return [np.arange(len(points))]
    linked = np.linspace(0, len(points) - 1, min(len(points), _MOST_LINKED)).astype(np.intp)
    tree = linkage(points[linked], "ward")
    homes = fcluster(tree, most, "maxclust")
    order = list(dict.fromkeys(homes[leaves_list(tree)]))
    if len(linked) < len(points):
        centres = np.array([points[linked[homes == home]].mean(axis=0) for home in order])
        homes = np.take(order, ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1))
    return [members for home in order if len(members := np.flatnonzero(homes == home))]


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
