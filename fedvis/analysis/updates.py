"""Sums over weight updates, taken a tensor at a time so that no two models are ever held whole."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.threads import on_one_thread

SKETCH = 4_096  # Cosines between sketches are right to about 0.016, and exact for models no larger.
_BLOCK = 16 * SKETCH
_LONE = 100  # times the mean square of the others
_BUFFERS = ("running_", "moving_", "num_batches_tracked")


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


class Sums:
    """Inner products between rows that arrive in pieces, and a short random projection of each row."""

    def __init__(self, rows: int) -> None:
        self.gram = np.zeros((rows, rows))
        self.sketch = np.zeros((rows, SKETCH))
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
        size, first = block.shape[1], self._seen % SKETCH
        block *= np.random.default_rng(self._seen).integers(0, 2, size, np.int8) * 2 - 1
        head = min(-first % SKETCH, size)
        whole = head + (size - head) // SKETCH * SKETCH
        self.sketch[:, first : first + head] += block[:, :head]
        self.sketch += block[:, head:whole].reshape(len(block), -1, SKETCH).sum(axis=1)
        self.sketch[:, : size - whole] += block[:, whole:]
        self._seen += size


def lone_squares(piece: NDArray[np.floating], rows: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each of these rows' sum of squares over the values that it moves far more than the others do.

    The rows are scaled to one length first. A backdoor's trigger often sits where honest data is blank.
    """
    found = np.zeros(len(piece))
    for start in range(0, piece.shape[1], _BLOCK):
        squares = np.square(piece[rows, start : start + _BLOCK])
        totals = squares.sum(axis=1, keepdims=True)
        squares /= np.where((totals > 0) & np.isfinite(totals), totals, np.inf)
        bar = np.nansum(squares, axis=0) * (_LONE / (_LONE + len(squares) - 1))
        found[rows] += np.einsum("ij,ij->i", squares, squares > bar) * totals[:, 0]
    return found


def cosines(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    """NaN for a row of zeros."""
    norms = np.sqrt(gram.diagonal())
    with np.errstate(invalid="ignore", divide="ignore"):
        return (gram / np.outer(norms, norms)).clip(-1, 1)


def distances(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0))


def extremes(values: NDArray, most: int, axis: int = 0) -> tuple[NDArray, NDArray]:
    """The least and the greatest value of at most `most` even stretches along an axis."""
    starts = stretch_starts(values.shape[axis], most)
    return np.minimum.reduceat(values, starts, axis), np.maximum.reduceat(values, starts, axis)


def stretch_starts(size: int, most: int) -> NDArray[np.int64]:
    return np.arange(min(size, most)) * size // min(size, most)


def height_map(tensor: NDArray, rows: int, columns: int) -> NDArray:
    """The tensor as (first axis, the rest), shrunk to the value of largest magnitude in each cell."""
    values = tensor.reshape(len(tensor), -1) if tensor.ndim > 1 else tensor.reshape(1, -1)
    for axis, most in ((1, columns), (0, rows)):
        low, high = extremes(values, most, axis)
        values = np.where(-low > high, low, high)
    return values
