"""One page of a sorted table, without sorting the rest."""

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Floats, Mask
from fedvis.kernels.jit import In1, Out1, kernel
from fedvis.kernels.threads import parallel_chunks

_LAST = np.iinfo(np.int32).max


def sorted_page(
    keys: NDArray, chosen: Mask | None, start: int, stop: int, descending: bool
) -> NDArray[np.int64]:
    """The `chosen` rows at places `start` to `stop` by float32 or int32 `keys`.

    Ties keep their order, and NaN is last.
    """

    def leaders(first: int, last: int) -> NDArray[np.int64]:
        mask = np.ones(last - first, bool) if chosen is None else chosen[first:last]
        bits, packed = keys[first:last].view(np.int32), np.empty(last - first, np.int64)
        packed = packed[: _pack(bits, keys.dtype.kind == "f", mask, first, descending, packed)]
        if len(packed) > stop:
            packed.partition(stop)
        return packed[:stop]

    return np.sort(np.concatenate(parallel_chunks(leaders, len(keys))))[start:stop] & 0xFFFFFFFF


@kernel
def _pack(
    keys: In1[np.int32],
    floats: bool,
    chosen: In1[np.bool_],
    first: int,
    descending: bool,
    packed: Out1[np.int64],
) -> int:
    """Pack each chosen row's key and position into one integer that sorts as wanted. Return their number."""
    size = 0
    for i in range(len(keys)):
        key = np.int64(keys[i])
        magnitude = key & _LAST
        if floats:
            key = -magnitude if key < 0 else magnitude
        key = -key if descending else key
        if floats and magnitude > 0x7F800000:
            key = np.int64(_LAST)
        packed[np.uint64(size)] = (key << 32) | (first + i)
        size += chosen[i]
    return size


@kernel
def _welford(
    x: In1[np.float32], count: Out1[np.float32], mean: Out1[np.float32], squares: Out1[np.float32]
) -> None:
    """Add one row to each column's count, mean and sum of squared deviations."""
    zero, one = np.float32(0), np.float32(1)
    for i in range(len(x)):
        gap = x[i] - mean[i]
        gap = gap if gap == gap else zero
        count[i] += one if x[i] == x[i] else zero
        step = gap / max(count[i], one)
        mean[i] += step
        squares[i] += gap * (gap - step)


def spread(values: Floats, counted: Mask) -> Floats:
    """Compute each column's standard deviation over the counted rows, leaving NaN out."""
    out = np.empty(values.shape[1], np.float32)

    def fill(start: int, stop: int) -> None:
        count, mean, squares = np.zeros((3, stop - start), np.float32)
        for row in np.flatnonzero(counted):
            _welford(values[row, start:stop], count, mean, squares)
        with np.errstate(invalid="ignore"):
            np.sqrt(squares / count, out=out[start:stop])

    parallel_chunks(fill, len(out), 1 << 16)
    return out
