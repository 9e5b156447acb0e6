"""One page of a sorted table, without sorting the rest."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
_LAST = np.iinfo(np.int32).max


def page(keys: NDArray, chosen: Mask | None, start: int, stop: int, descending: bool) -> NDArray[np.int64]:
    """The `chosen` rows at places `start` to `stop` by float32 or int32 `keys`.

    Ties keep their order, and NaN is last.
    """

    def leaders(first: int, last: int) -> NDArray[np.int64]:
        mask = np.ones(last - first, bool) if chosen is None else chosen[first:last]
        packed = _packed(keys[first:last].view(np.int32), keys.dtype.kind == "f", mask, first, descending)
        if len(packed) > stop:
            packed.partition(stop)
        return packed[:stop]

    return np.sort(np.concatenate(chunks(leaders, len(keys))))[start:stop] & 0xFFFFFFFF


@kernel
def _packed(
    keys: NDArray[np.int32], floats: bool, chosen: Mask, first: int, descending: bool
) -> NDArray[np.int64]:
    """Each chosen row behind its key, as one integer that sorts as wanted."""
    packed, size = np.empty(len(keys), np.int64), 0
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
    return packed[:size]


@kernel
def _spread(values: Floats, counted: Mask, start: int, stop: int, out: Floats) -> None:
    low, high = np.full(stop - start, np.float32(np.inf)), np.full(stop - start, np.float32(-np.inf))
    for row in range(len(values)):
        x = values[row, start:stop]
        for i in range(len(x) if counted[row] else 0):
            value, least, most = x[i], low[i], high[i]
            low[i] = value if value < least else least
            high[i] = value if value > most else most
    for i in range(len(out)):
        out[i] = high[i] - low[i] if high[i] >= low[i] else np.nan


def spread(values: Floats, counted: Mask) -> Floats:
    """For each column, the highest of the counted rows less the lowest. NaN is left out."""
    out = np.empty(values.shape[1], np.float32)
    chunks(lambda a, b: _spread(values, counted, a, b, out[a:b]), len(out), 1 << 15)
    return out
