"""Rules that turn the parties' models into the next global one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.simulate.model import Model, Update


def average(models: Sequence[Model], weights: ArrayLike) -> Model:
    """The weighted mean, which is also the start plus the weighted mean of the updates."""
    shares = np.divide(weights, np.sum(weights))
    parameters = _mean([model.parameters for model in models], shares)
    buffers = {name: _mean([model.buffers[name] for model in models], shares) for name in models[0].buffers}
    return Model(parameters, buffers)


def _mean(tensors: Sequence[NDArray], shares: NDArray[np.float64]) -> NDArray:
    if tensors[0].dtype.kind != "f":
        return np.asarray(np.max(tensors, axis=0))  # a counter, such as num_batches_tracked
    total = np.zeros(tensors[0].shape)
    for tensor, share in zip(tensors, shares, strict=True):
        if share:
            total += share * tensor
    return total.astype(tensors[0].dtype)


def robust(rule: str, start: Model, models: Sequence[Model], tolerate: int) -> tuple[Model, NDArray]:
    """The model by a robust rule, and the share of each party's update that the rule kept.

    These rules ignore example counts, which can be lies. Buffers are averaged by the shares kept.
    """
    updates = np.stack([model - start for model in models])
    if rule == "krum":
        step, kept = krum(updates, tolerate)
    else:
        step, kept = trimmed_mean(updates, (len(models) - 1) // 2 if rule == "median" else tolerate)
    return start.moved(step, average(models, kept).buffers), kept


def trimmed_mean(updates: NDArray[np.float64], drop: int) -> tuple[Update, NDArray]:
    """The mean without the `drop` least and greatest in each coordinate. At most, it is the median."""
    ordered = np.sort(updates, axis=0)[drop : len(updates) - drop]
    moved = updates.any(axis=0)  # Where nobody moved, nobody is dropped or kept.
    inside = (updates >= ordered[0]) & (updates <= ordered[-1]) & moved
    kept = inside.sum(axis=1) / moved.sum() if moved.any() else np.ones(len(updates))
    return ordered.mean(axis=0), kept


def krum(updates: NDArray[np.float64], tolerate: int) -> tuple[Update, NDArray]:
    """The update that lies closest to its `n - tolerate - 2` nearest others."""
    products = updates @ updates.T
    squares = np.diag(products)
    distances = np.nan_to_num(squares[:, None] + squares - 2 * products, nan=np.inf)
    np.fill_diagonal(distances, np.inf)
    best = np.sort(distances, axis=1)[:, : len(updates) - tolerate - 2].sum(axis=1).argmin()
    return updates[best], np.eye(len(updates))[best]
