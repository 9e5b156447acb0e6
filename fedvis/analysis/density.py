"""Parallel coordinates as counts: how many lines of each group pass through each pixel.

Lines between two neighbouring axes are counted by start and slope. Lines of one slope move up or down
together, so each slope is laid into each pixel column with one vector addition, whatever its count.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import each

Bins = NDArray[np.uint8]

MISSING = 255
LEVELS = 255
_TINT_BITS = 36  # a tinted cell holds its count above these bits and the sum of its tints within them


@kernel
def quantise(values: NDArray[np.float32], low: float, high: float, out: Bins) -> None:
    """Write the nearest of `LEVELS` even levels from `low` to `high`, or `MISSING` for NaN."""
    origin, scale = np.float32(low), np.float32((LEVELS - 1) / (high - low))
    for i in range(len(values)):
        level = (values[i] - origin) * scale + np.float32(0.5)
        level = level if level > 0 else np.float32(0)
        level = level if level < LEVELS - 1 else np.float32(LEVELS - 1)
        out[i] = np.int32(level) if values[i] == values[i] else np.int32(MISSING)


def quantised(values: NDArray[np.float32], low: float, high: float) -> Bins:
    """(axes, instances) values as levels."""
    out = np.empty(values.shape, np.uint8)
    each(lambda axis: quantise(values[axis], float(low), float(high), out[axis]), range(len(values)))
    return out


@kernel
def _count(a: Bins, b: Bins, members: NDArray[np.int16], tints: Bins | None, cells: NDArray) -> None:
    """Add each line to `cells[group, a, b]`. Tinted lines have half the levels, to stay in the cache."""
    for i in range(len(members)):
        if tints is None:
            cells[members[i], a[i], b[i]] += 1
        else:
            left, right = (np.uint32(a[i]) + 1) >> 1, (np.uint32(b[i]) + 1) >> 1
            cells[members[i], left, right] += (1 << _TINT_BITS) + tints[i]


@kernel
def _lay(cells: NDArray, out: NDArray) -> None:
    """Turn one group's cells, the missing level last, into (columns, levels) pixels."""
    columns, levels = out.shape
    crossings = np.zeros((2, columns + 1, levels), cells.dtype)  # rising, falling; at each column's edges
    starts = np.zeros(levels, cells.dtype)
    for slope in range(1 - levels, levels):
        low, high = levels, 0
        for a in range(max(0, -slope), min(levels, levels - slope)):
            starts[a] = cells[np.uint64(a), np.uint64(a + slope)]
            if starts[a]:
                low, high = min(low, a), a + 1
        side, step, source = 1 if slope < 0 else 0, slope / columns, np.uint64(low)
        for edge in range(columns + 1 if high else 0):
            target = np.uint64(low + step * edge + 0.5)
            for i in range(np.uint64(high - low)):
                crossings[side, edge, target + i] += starts[source + i]
    for x in range(columns):
        running = 0
        for y in range(levels):
            running += crossings[0, x, y] + crossings[1, x + 1, y]
            out[x, y] = running
            running -= crossings[0, x + 1, y] + crossings[1, x, y]
    # A line breaks at a missing value, and leaves a stub at its other end.
    for x in range(max(columns // 10, 1)):
        for y in range(levels):
            out[x, y] += cells[y, levels]
            out[columns - 1 - x, y] += cells[levels, y]


def _strips(axes: Sequence[Bins], members: NDArray, k: int, columns: int, tints: Bins | None) -> NDArray:
    levels, kind = (LEVELS, np.int32) if tints is None else (LEVELS // 2 + 1, np.int64)
    pairs = list(pairwise(axes)) or [(axes[0], axes[0])]
    width = max(columns // len(pairs), 3)
    pixels = np.empty((k, len(pairs) * width, levels), kind)

    def strip(index: int) -> None:
        cells = np.zeros((k + 1, levels + 1, levels + 1), kind)  # Group -1 lands in the spare last plane.
        _count(*pairs[index], members, tints, cells)
        each(lambda g: _lay(cells[g], pixels[g, index * width : (index + 1) * width]), range(k))

    each(strip, range(len(pairs)))
    return pixels


def line_counts(axes: Sequence[Bins], members: NDArray[np.int16], k: int, columns: int) -> NDArray[np.int32]:
    """(k, about `columns`, levels): the lines of each group through each pixel, from the bottom up."""
    return _strips(axes, members, k, columns, None)


def tinted_line_counts(
    axes: Sequence[Bins], members: NDArray[np.int16], k: int, columns: int, tints: Bins
) -> tuple[NDArray[np.int32], Bins]:
    """Like `line_counts` at half the levels, and the mean tint of the lines through each pixel."""
    pixels = _strips(axes, members, k, columns, tints)
    counts, means = np.empty(pixels.shape, np.int32), np.empty(pixels.shape, np.uint8)
    each(lambda g: _untangle(pixels[g].ravel(), counts[g].ravel(), means[g].ravel()), range(k))
    return counts, means


@kernel
def _untangle(pixels: NDArray[np.int64], counts: NDArray[np.int32], means: Bins) -> None:
    for i in range(len(pixels)):
        counts[i] = pixels[i] >> _TINT_BITS
        means[i] = (pixels[i] & ((1 << _TINT_BITS) - 1)) / max(counts[i], 1) + 0.5
