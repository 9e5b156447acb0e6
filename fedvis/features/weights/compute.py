"""Weight updates: a party's weights less those of the model that it started from, a tensor at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached, cached_by_epoch
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.result import Columns, Result, product_columns
from fedvis.kernels.threads import on_one_thread
from fedvis.progress import steps
from fedvis.run import Party, Role, Run

SKETCH_SIZE = 4_096  # Cosines between sketches are right to about 0.016, and exact for models no larger.
_BLOCK = 16 * SKETCH_SIZE
_EXCLUSIVE = 100  # times the mean square of the others
_BUFFERS = ("running_", "moving_", "num_batches_tracked")
NEEDS_WEIGHTS = (
    "An update is a party's weights less the global model's of the epoch before. Log both with "
    'log(..., weights=model.state_dict()), the aggregate with role="global", and the start as epoch 0.'
)
_MAX_BINS = 240
_MAX_CELLS = 96  # along a side of a height map


def trained_shapes(weights: Mapping[str, NDArray]) -> dict[str, tuple[int, ...]]:
    """The tensors that training moves: no integers, counters or running statistics.

    In a list without names, a counter is a tensor without axes, and batch norm is four or more vectors of one
    length in a row, of which the last is a variance.
    """
    shapes, variances = {}, set()
    for name, tensor in weights.items():
        last = name.replace("/", ".").rsplit(".", 1)[-1]
        counter = name.isdecimal() and tensor.ndim == 0
        if tensor.dtype.kind == "f" and tensor.size and not (counter or last.startswith(_BUFFERS)):
            shapes[name] = tensor.shape
            if name.isdecimal() and tensor.ndim == 1 and tensor.any() and (tensor >= 0).all():
                variances.add(name)
    for row in [list(names) for _, names in groupby(shapes, shapes.get)]:
        if len(row) >= 4 and row[-1] in variances:
            del shapes[row[-1]], shapes[row[-2]]
    return shapes


class GramAccumulator:
    """The Gram matrix of rows that arrive in pieces, and a count sketch of each row."""

    def __init__(self, rows: int) -> None:
        self.gram = np.zeros((rows, rows))
        self.sketch = np.zeros((rows, SKETCH_SIZE))
        self._seen = 0

    @on_one_thread()
    def add(self, piece: NDArray[np.floating]) -> NDArray[np.float64]:
        """Take (rows, values), and give each row's sum of squares."""
        squares = np.zeros(len(piece))
        for start in range(0, piece.shape[1], _BLOCK):
            block = piece[:, start : start + _BLOCK].astype(np.float64)
            products = block @ block.T
            self.gram += products
            squares += products.diagonal()
            self._project(block)
        return squares

    def _project(self, block: NDArray[np.float64]) -> None:
        """A count sketch: each value is added to one of the cells in turn, under a random sign."""
        size, first = block.shape[1], self._seen % SKETCH_SIZE
        block *= np.random.default_rng(self._seen).integers(0, 2, size, np.int8) * 2 - 1
        head = min(-first % SKETCH_SIZE, size)
        whole = head + (size - head) // SKETCH_SIZE * SKETCH_SIZE
        self.sketch[:, first : first + head] += block[:, :head]
        self.sketch += block[:, head:whole].reshape(len(block), -1, SKETCH_SIZE).sum(axis=1)
        self.sketch[:, : size - whole] += block[:, whole:]
        self._seen += size


def exclusive_squares(piece: NDArray[np.floating], rows: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Sum, for each of these rows, the squares of the values that it moves far more than the others.

    The rows are scaled to one length first. A backdoor's trigger often sits where honest data is blank.
    """
    sums = np.zeros(len(piece))
    for start in range(0, piece.shape[1], _BLOCK):
        squares = np.square(piece[rows, start : start + _BLOCK])
        totals = squares.sum(axis=1, keepdims=True)
        squares /= np.where((totals > 0) & np.isfinite(totals), totals, np.inf)
        bar = np.nansum(squares, axis=0) * (_EXCLUSIVE / (_EXCLUSIVE + len(squares) - 1))
        sums[rows] += np.einsum("ij,ij->i", squares, squares > bar) * totals[:, 0]
    return sums


def input_axes(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Find the axes that run over the data's features, tokens or positions, whatever the framework's layout.

    They are the axes of matrices whose length is that of no bias. Failing that, the first tensor's are taken.
    """
    biases = {shape[0] for shape in shapes.values() if len(shape) == 1}
    axes = {
        name: tuple(axis for axis, length in enumerate(shape) if length not in biases and length > 2)
        for name, shape in shapes.items()
        if len(shape) == 2
    }
    if not any(axes.values()):
        first = next((name for name, shape in shapes.items() if 0 < len(shape) < 3 < np.prod(shape)), None)
        axes = {} if first is None else {first: tuple(range(len(shapes[first])))}
    return {name: own for name, own in axes.items() if own}


def input_squares(matrices: NDArray[np.floating], bias: NDArray[np.floating] | None) -> NDArray[np.float32]:
    """Reduce (parties, inputs, units) updates to (2, parties, inputs), with the inputs in bins if many.

    First comes each input's sum of squares, and then the part of it that lies along the (parties, units)
    update of the bias. That is all of it for an input that has one value in all of a party's rows.
    """
    squares = np.einsum("piu,piu->pi", matrices, matrices)
    along = np.nan * squares
    if bias is not None:
        along = np.square(np.einsum("piu,pu->pi", matrices, bias)) / np.square(bias).sum(
            axis=1, keepdims=True
        )
    return np.add.reduceat([squares, along], bin_starts(squares.shape[1], SKETCH_SIZE), axis=2)


def cosines(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn a Gram matrix into cosine similarities. A row of zeros gets NaN."""
    norms = np.sqrt(gram.diagonal())
    with np.errstate(invalid="ignore", divide="ignore"):
        return (gram / np.outer(norms, norms)).clip(-1, 1)


def binned_extremes(values: NDArray, most: int, axis: int = 0) -> tuple[NDArray, NDArray]:
    """The least and the greatest value of at most `most` even bins along an axis."""
    starts = bin_starts(values.shape[axis], most)
    return np.minimum.reduceat(values, starts, axis), np.maximum.reduceat(values, starts, axis)


def bin_starts(size: int, most: int) -> NDArray[np.int64]:
    return np.arange(min(size, most)) * size // min(size, most)


def height_map(tensor: NDArray, rows: int, columns: int) -> NDArray:
    """The tensor as (first axis, the rest), shrunk to the value of largest magnitude in each cell."""
    values = tensor.reshape(len(tensor), -1) if tensor.ndim > 1 else tensor.reshape(1, -1)
    for axis, most in ((1, columns), (0, rows)):
        low, high = binned_extremes(values, most, axis)
        values = np.where(-low > high, low, high)
    return values


def previous_epoch(run: Run, epoch: int) -> int | None:
    position = run.epochs.index(epoch)
    return run.epochs[position - 1] if position else None


def local_parties(run: Run, epoch: int) -> list[Party]:
    return [party for party in run.roster(epoch) if party.role is Role.LOCAL]


def global_with_weights(run: Run, epoch: int) -> str | None:
    main = run.main_global(epoch)
    return main if any(party.name == main and party.has_weights for party in run.roster(epoch)) else None


def parties_with_updates(run: Run, epoch: int) -> list[Party]:
    """List the parties that have weights, and whose starting model has weights too."""
    before = previous_epoch(run, epoch)
    starts = set() if before is None else {party.name for party in run.roster(before) if party.has_weights}
    return [party for party in run.roster(epoch) if party.has_weights and party.start in starts]


def weights_of(run: Run, epoch: int | None, party: str | None) -> Mapping[str, NDArray]:
    if epoch is None or party is None or (weights := run.weights(epoch, party)) is None:
        raise MissingData(
            f"Epoch {epoch} has no weights of {party or 'a global model'}. Log them with weights=."
        )
    return weights


@cached_by_epoch
def layer_shapes(run: Run, epoch: int, party: str) -> dict[str, tuple[int, ...]]:
    return trained_shapes(weights_of(run, epoch, party))


class UpdateReader:
    """Reads one epoch's updates a layer at a time. The layers are those of the main starting model."""

    def __init__(self, run: Run, epoch: int) -> None:
        parties, before = parties_with_updates(run, epoch), previous_epoch(run, epoch)
        if not parties or before is None:
            raise MissingData(f"Epoch {epoch} has no updates. {NEEDS_WEIGHTS}")
        main = run.main_global(before)
        self.parents = [str(party.start) for party in parties]
        self.parties = tuple(party.name for party in parties)
        self.shapes = layer_shapes(run, before, main if main in self.parents else self.parents[-1])
        self._own = [weights_of(run, epoch, name) for name in self.parties]
        self._starts = {name: weights_of(run, before, name) for name in dict.fromkeys(self.parents)}

    def layer(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.bool_]]:
        """The updates (parties, values), each start's sum of squares, and who shares the layer at all."""
        shape, count = self.shapes[name], len(self.parties)
        updates = np.zeros((count, int(np.prod(shape))), np.float32)
        squares, shared = np.zeros(count), np.zeros(count, bool)
        for parent, weights in self._starts.items():
            if (start := weights.get(name)) is None or start.shape != shape:
                continue
            start = start.reshape(-1).astype(np.promote_types(start.dtype, np.float32), copy=False)
            square = np.einsum("i,i", start, start, dtype=np.float64)
            for row in (row for row in range(count) if self.parents[row] == parent):
                if (own := self._own[row].get(name)) is not None and own.shape == shape:
                    with np.errstate(all="ignore"):
                        np.subtract(own.reshape(-1), start, out=updates[row], casting="same_kind")
                    squares[row], shared[row] = square, True
        return updates, squares, shared

    def by_input(self, name: str, values: NDArray, axis: int) -> tuple[NDArray, NDArray | None]:
        """Shape a layer's updates as (parties, inputs, units), and give those of the bias beside it."""
        matrices = values.reshape(len(values), self.shapes[name][0], -1).swapaxes(1, 1 + axis)
        names = list(self.shapes)
        beside = names[names.index(name) + 1 :][:1] + names[: names.index(name)][-1:]
        bias = next((other for other in beside if self.shapes[other] == matrices.shape[2:]), None)
        return matrices, None if bias is None else self.layer(bias)[0]


@dataclass(frozen=True, eq=False)
class Updates(Result):
    """The norms and inner products of one epoch's updates. A party must share a layer with its start."""

    epoch: int
    parties: tuple[str, ...]
    layers: tuple[str, ...]
    squares: NDArray[np.float64]  # (parties, layers), of the update
    starts: NDArray[np.float64]  # (parties, layers), the squares of the weights that it was added to
    gram: NDArray[np.float64]  # (parties, parties)
    sketch: NDArray[np.float32]  # (parties, SKETCH_SIZE), for comparing updates of different epochs
    exclusive: NDArray[np.float64]  # (parties,), the squares in weights that its peers leave alone
    sample: NDArray[np.float32]  # (parties, at most SKETCH_SIZE), the same random positions of each update
    inputs: NDArray[np.float32]  # (2, parties, inputs), the `input_squares` of all the `input_axes`

    @property
    def norms(self) -> NDArray[np.float64]:
        return np.sqrt(self.squares.sum(axis=1))

    @property
    def cosines(self) -> NDArray[np.float64]:
        return cosines(self.gram)

    @property
    def distances(self) -> NDArray[np.float64]:
        squares = self.gram.diagonal()
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.maximum(squares[:, None] + squares - 2 * self.gram, 0))

    def columns(self) -> Columns:
        return product_columns(party=self.parties, layer=self.layers) | {
            "norm": np.sqrt(self.squares).ravel()
        }


@cached_by_epoch
def updates(run: Run, epoch: int) -> Updates:
    """The size of each party's update by layer, and the inner products between parties."""
    reader = UpdateReader(run, epoch)
    layers, count = tuple(reader.shapes), len(reader.parties)
    sums, kept = GramAccumulator(count), np.zeros(count, bool)
    squares, starts = np.zeros((2, count, len(layers)))
    exclusive, axes = np.zeros(count), input_axes(reader.shapes)
    sample, inputs = [np.zeros((count, 0), np.float32)], [np.zeros((2, count, 0), np.float32)]
    ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in reader.shapes.values())])
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(ends[-1], SKETCH_SIZE), replace=False))
    chosen_by_layer = np.split(chosen, np.searchsorted(chosen, ends[1:-1]))
    local = np.isin(reader.parties, [party.name for party in local_parties(run, epoch)])
    with np.errstate(all="ignore"):
        for column, name in enumerate(steps(layers, "Reading the layers")):
            values, starts[:, column], shared = reader.layer(name)
            squares[:, column] = sums.add(values)
            exclusive += exclusive_squares(values, local)
            sample.append(values[:, chosen_by_layer[column] - ends[column]])
            inputs += [input_squares(*reader.by_input(name, values, axis)) for axis in axes.get(name, ())]
            kept |= shared
            del values
        sketch = sums.sketch[kept].astype(np.float32)
    parties = tuple(name for name, keep in zip(reader.parties, kept, strict=True) if keep)
    gram = sums.gram[np.ix_(kept, kept)]
    details = exclusive[kept], np.hstack(sample)[kept], np.dstack(inputs)[:, kept]
    return Updates(epoch, parties, layers, squares[kept], starts[kept], gram, sketch, *details)


@cached
def update_epochs(run: Run) -> tuple[int, ...]:
    return tuple(epoch for epoch in run.epochs if parties_with_updates(run, epoch))


class UpdateMeasure(StrEnum):
    SIZE = "size"
    RELATIVE = "relative size"
    DISTANCE = "L2 distance to peers"
    COSINE = "cosine to peers"


@dataclass(frozen=True, eq=False)
class UpdateHistory:
    measure: UpdateMeasure
    layer: str  # empty for all layers
    table: SparseTable  # a cell for each update


@cached
def update_history(run: Run, measure: UpdateMeasure = UpdateMeasure.SIZE, layer: str = "") -> UpdateHistory:
    """Measure the updates in every epoch. Between peers, runs side by side each get their parties' mean."""
    if not update_epochs(run):
        raise MissingData(f"This run has no updates. {NEEDS_WEIGHTS}")
    rows: dict[int, dict[str, float]] = {epoch: {} for epoch in run.epochs}
    between = measure in (UpdateMeasure.DISTANCE, UpdateMeasure.COSINE)
    if between or (layer and not any(layer in updates(run, epoch).layers for epoch in update_epochs(run))):
        layer = ""
    sources = run.compared if between and run.compared else {"": run}
    for name, source in sources.items():
        for epoch in steps(
            [number for number in update_epochs(source) if number in rows], "Reading the updates"
        ):
            sums = updates(source, epoch)
            by_party = _to_peers(source, sums, measure) if between else _sizes(sums, measure, layer)
            if name and by_party:
                by_party = {name: float(np.mean(list(by_party.values())))}
            rows[epoch] |= by_party
    cells = ((list(row), list(row.values())) for row in rows.values())
    return UpdateHistory(measure, layer, SparseTable.gather(run.epochs, run.parties, cells))


def _sizes(sums: Updates, measure: UpdateMeasure, layer: str) -> dict[str, float]:
    if layer and layer not in sums.layers:
        return {}
    chosen = [sums.layers.index(layer)] if layer else slice(None)
    squares, starts = sums.squares[:, chosen].sum(axis=1), sums.starts[:, chosen].sum(axis=1)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(squares / starts if measure is UpdateMeasure.RELATIVE else squares)
    return dict(zip(sums.parties, np.where(np.isfinite(sizes), sizes, np.nan).tolist(), strict=True))


def _to_peers(run: Run, sums: Updates, measure: UpdateMeasure) -> dict[str, float]:
    """Average each local party's cosine or distance to the other local parties."""
    local = {party.name for party in local_parties(run, sums.epoch)}
    rows = [row for row, name in enumerate(sums.parties) if name in local]
    pairs = (sums.cosines if measure is UpdateMeasure.COSINE else sums.distances)[np.ix_(rows, rows)]
    counted = np.isfinite(pairs) & ~np.eye(len(rows), dtype=bool)
    return {
        sums.parties[row]: float(values[kept].mean())
        for row, values, kept in zip(rows, pairs, counted, strict=True)
        if kept.any()
    }


@dataclass(frozen=True, eq=False)
class LayerUpdate:
    """The updates of one layer, downsampled for drawing so that every extreme survives."""

    layer: str
    shape: tuple[int, ...]
    parties: tuple[str, ...]
    edges: NDArray[np.int64]  # (bins + 1,), positions in the flattened layer
    lows: NDArray[np.float32]  # (parties, bins)
    highs: NDArray[np.float32]
    maps: NDArray[np.float32]  # (parties, rows, columns), of the whole layer


@cached
def layer_update(run: Run, epoch: int, layer: str = "", zoom: tuple[float, float] = (0, 1)) -> LayerUpdate:
    """Read one layer's updates: by default, the first that is no vector. `zoom` is the part to bin."""
    reader = UpdateReader(run, epoch)
    if not (shapes := reader.shapes):
        raise MissingData(f"The weights of epoch {epoch} hold no floating-point layer.")
    if layer not in shapes:
        layer = next((name for name, shape in shapes.items() if len(shape) > 1), next(iter(shapes)))
    values, _, shared = reader.layer(layer)
    size = values.shape[1]
    start = min(int(zoom[0] * size), size - 1)
    stop = max(round(zoom[1] * size), start + 1)
    lows, highs = binned_extremes(values[:, start:stop], _MAX_BINS, axis=1)
    maps = np.array([height_map(row.reshape(shapes[layer]), _MAX_CELLS, _MAX_CELLS) for row in values])
    edges = np.append(start + bin_starts(stop - start, _MAX_BINS), stop)
    parties = tuple(name for name, kept in zip(reader.parties, shared, strict=True) if kept)
    return LayerUpdate(layer, shapes[layer], parties, edges, lows[shared], highs[shared], maps[shared])
