"""One page of a sorted table, without sorting the rest."""

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Floats, Mask
from fedvis.kernels.jit import In1, In2, Out1, Out2, kernel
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
def _spread(
    values: In2[np.float32], rows: In1[np.int64], start: int, sums: Out2[np.float32], out: Out1[np.float32]
) -> None:
    zero, one = np.float32(0), np.float32(1)
    count, mean, squares = sums[0], sums[1], sums[2]
    for row in rows:  # Welford's updates
        for i in range(len(out)):
            x = values[np.uint64(row), np.uint64(start + i)]
            gap = x - mean[i]
            gap = gap if gap == gap else zero
            count[i] += one if x == x else zero
            step = gap / (count[i] if count[i] > one else one)
            mean[i] += step
            squares[i] += gap * (gap - step)
    for i in range(len(out)):
        out[i] = np.sqrt(squares[i] / count[i])


def spread(values: Floats, counted: Mask) -> Floats:
    """Compute each column's standard deviation over the counted rows, leaving NaN out."""
    out, rows = np.empty(values.shape[1], np.float32), np.flatnonzero(counted)
    parallel_chunks(
        lambda a, b: _spread(values, rows, a, np.zeros((3, b - a), np.float32), out[a:b]), len(out), 1 << 15
    )
    return out
