"""The inputs that drive a party's network most: their scatterplots, and each node's answer to them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution import Kind
from fedvis.analysis.networks import SWEEP_STEPS, group_means, sweeps
from fedvis.queries.cache import remembered
from fedvis.queries.explaining.models import network
from fedvis.queries.explaining.networks import Diagram, activity, diagram
from fedvis.queries.explaining.subjects import REFERENCE, features_of, kind_of, typical, typical_rows
from fedvis.run import Run

if TYPE_CHECKING:
    from fedvis.inference.model import Network

DRIVERS = 4


@dataclass(frozen=True, eq=False)
class Drivers:
    """Features of a table; for a text or an image, the values that enter the dense layers."""

    names: tuple[str, ...]
    among: int  # inputs in all
    columns: NDArray[np.intp]  # (drivers,), among the inputs
    values: NDArray[np.float64]  # (instances, drivers), as a person reads them
    instances: NDArray[np.intp]
    labels: NDArray[np.int16]  # (instances,)


@dataclass(frozen=True, eq=False)
class Influence:
    diagram: Diagram
    drivers: Drivers
    at_medians: bool
    curves: tuple[NDArray[np.float64], ...]  # for each layer, (groups, drivers, steps)


def _inputs(run: Run, epoch: int, party: str) -> tuple[Network, NDArray]:
    """A network that takes flat rows, and typical such rows."""
    model, rows = network(run, epoch, party), typical_rows(run, REFERENCE)
    if kind_of(run) is Kind.TABLE:
        return model, rows
    layers = len(activity(run, epoch, party).matrices)
    rows = model.activations(rows, layers)[0]
    return model.head(layers, rows.shape[1]), rows


@remembered
def drivers(run: Run, epoch: int, party: str) -> Drivers:
    """For a table, the numeric features whose shuffling moves the scores most."""
    model, rows = _inputs(run, epoch, party)
    instances = typical(run, REFERENCE)
    if kind_of(run) is Kind.TABLE:
        features = features_of(run)
        names, shown = features.names, rows * features.scale + features.shift
        pull = _shuffled_effect(model, rows[:: max(1, len(rows) // 200)])
        pull[features.categorical] = -1
    else:
        names, shown = tuple(f"input {node + 1}" for node in range(rows.shape[1])), rows
        pull = activity(run, epoch, party).pull
    columns = np.sort(np.argsort(-pull, kind="stable")[:DRIVERS])
    values = shown[:, columns].astype(np.float64)
    return Drivers(
        tuple(names[at] for at in columns), len(names), columns, values, instances, run.labels[instances]
    )


def _shuffled_effect(model: Network, rows: NDArray) -> NDArray[np.float64]:
    scores, order = model.scores(rows), np.random.default_rng(0).permutation(len(rows))
    effects = np.empty(rows.shape[1])
    for column in range(rows.shape[1]):
        shuffled = rows.copy()
        shuffled[:, column] = rows[order, column]
        effects[column] = np.nan_to_num(np.abs(model.scores(shuffled) - scores)).mean()
    return effects


@remembered
def influence(run: Run, epoch: int, party: str, most: int, at_medians: bool) -> Influence:
    """Each node's activation as a driver goes from its least to its greatest, the others at 0 or medians."""
    model, rows = _inputs(run, epoch, party)
    whole, chosen = diagram(run, epoch, party, most), drivers(run, epoch, party)
    rest = np.nanmedian(rows, axis=0) if at_medians else np.zeros(rows.shape[1])
    ranges = [
        (at, np.linspace(np.nanmin(rows[:, at]), np.nanmax(rows[:, at]), SWEEP_STEPS))
        for at in chosen.columns
    ]
    swept = sweeps(lambda some: model.activations(some, len(whole.edges)), rest, ranges)
    curves = tuple(group_means(each, layer.groups) for each, layer in zip(swept, whole.layers, strict=True))
    return Influence(whole, chosen, at_medians, curves)
