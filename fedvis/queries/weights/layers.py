"""Updates over the epochs, and one layer's update value by value."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.updates import extremes, height_map, stretch_starts
from fedvis.errors import Lacking
from fedvis.progress import steps
from fedvis.queries.cache import remembered
from fedvis.queries.weights.updates import (
    NEEDS_WEIGHTS,
    Differences,
    Updates,
    locals_of,
    update_epochs,
    updates,
)
from fedvis.run import Run

MOST_STRETCHES = 240
_MOST_CELLS = 96  # along a side of a height map


class Measure(StrEnum):
    SIZE = "size"
    RELATIVE = "relative size"
    DISTANCE = "L2 distance to peers"
    COSINE = "cosine to peers"


@dataclass(frozen=True, eq=False)
class UpdateHistory:
    measure: Measure
    layer: str  # empty for all layers
    epochs: tuple[int, ...]
    parties: tuple[str, ...]
    values: NDArray[np.float64]  # (epochs, parties), NaN where there is no update


@remembered
def update_history(run: Run, measure: Measure = Measure.SIZE, layer: str = "") -> UpdateHistory:
    """Sizes are of one layer or of all. With runs side by side, each run has the mean over its parties."""
    if not update_epochs(run):
        raise Lacking(f"This run has no updates. {NEEDS_WEIGHTS}")
    values = np.full((len(run.epochs), len(run.parties)), np.nan)
    rows, columns = ({key: index for index, key in enumerate(keys)} for keys in (run.epochs, run.parties))
    between = measure in (Measure.DISTANCE, Measure.COSINE)
    if between or (layer and not any(layer in updates(run, epoch).layers for epoch in update_epochs(run))):
        layer = ""
    sources = run.compared if between and run.compared else {"": run}
    for name, source in sources.items():
        for epoch in steps([each for each in update_epochs(source) if each in rows], "Reading the updates"):
            found = updates(source, epoch)
            each = _to_peers(source, found, measure) if between else _sizes(found, measure, layer)
            if name and each:
                each = {name: float(np.mean(list(each.values())))}
            values[rows[epoch], [columns[party] for party in each]] = list(each.values())
    return UpdateHistory(measure, layer, tuple(run.epochs), tuple(run.parties), values)


def _sizes(found: Updates, measure: Measure, layer: str) -> dict[str, float]:
    if layer and layer not in found.layers:
        return {}
    chosen = [found.layers.index(layer)] if layer else slice(None)
    squares, starts = found.squares[:, chosen].sum(axis=1), found.starts[:, chosen].sum(axis=1)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(squares / starts if measure is Measure.RELATIVE else squares)
    return dict(zip(found.parties, np.where(np.isfinite(sizes), sizes, np.nan).tolist(), strict=True))


def _to_peers(run: Run, found: Updates, measure: Measure) -> dict[str, float]:
    """The mean over the other local parties."""
    local = {party.name for party in locals_of(run, found.epoch)}
    rows = [row for row, name in enumerate(found.parties) if name in local]
    pairs = (found.cosines if measure is Measure.COSINE else found.distances)[np.ix_(rows, rows)]
    counted = np.isfinite(pairs) & ~np.eye(len(rows), dtype=bool)
    return {
        found.parties[row]: float(values[kept].mean())
        for row, values, kept in zip(rows, pairs, counted, strict=True)
        if kept.any()
    }


@dataclass(frozen=True, eq=False)
class LayerUpdate:
    """Shrunk for drawing so that every extreme survives."""

    layer: str
    shape: tuple[int, ...]
    parties: tuple[str, ...]
    edges: NDArray[np.int64]  # (stretches + 1,), positions in the flattened layer
    lows: NDArray[np.float32]  # (parties, stretches)
    highs: NDArray[np.float32]
    maps: NDArray[np.float32]  # (parties, rows, columns), of the whole layer


@remembered
def layer_update(run: Run, epoch: int, layer: str = "", zoom: tuple[float, float] = (0, 1)) -> LayerUpdate:
    """By default, of the first layer that is not a vector. `zoom` is the part of it that the lines cover."""
    differences = Differences(run, epoch)
    if not (shapes := differences.shapes):
        raise Lacking(f"The weights of epoch {epoch} hold no floating-point layer.")
    if layer not in shapes:
        layer = next((name for name, shape in shapes.items() if len(shape) > 1), next(iter(shapes)))
    values, _, shared = differences.layer(layer)
    size = values.shape[1]
    start = min(int(zoom[0] * size), size - 1)
    stop = max(round(zoom[1] * size), start + 1)
    lows, highs = extremes(values[:, start:stop], MOST_STRETCHES, axis=1)
    maps = np.array([height_map(row.reshape(shapes[layer]), _MOST_CELLS, _MOST_CELLS) for row in values])
    edges = np.append(start + stretch_starts(stop - start, MOST_STRETCHES), stop)
    parties = tuple(name for name, kept in zip(differences.parties, shared, strict=True) if kept)
    return LayerUpdate(layer, shapes[layer], parties, edges, lows[shared], highs[shared], maps[shared])
