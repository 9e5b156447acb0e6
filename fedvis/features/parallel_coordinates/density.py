"""Parallel coordinates as a density: how many lines of each group pass through each pixel, and its colour."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedvis.kernels.arrays import Floats
from fedvis.kernels.jit import In1, In2, In3, Out1, Out2, Out3, kernel
from fedvis.kernels.threads import parallel_chunks, parallel_map

Bins = NDArray[np.uint8]
Counts = NDArray[np.int32]

MISSING = 255
LEVELS = 255
_BLOCK = 1_024
_MARGIN = 4
_LANES = 64  # A loop over a multiple of this many values runs in whole vectors.


@kernel
def quantise(values: In1[np.float32], low: float, high: float, out: Out1[np.uint8]) -> None:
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
    parallel_map(lambda axis: quantise(values[axis], low, high, out[axis]), range(len(values)))
    return out


@kernel
def _count(
    a: In1[np.uint8],
    b: In1[np.uint8],
    members: In1[np.int16],
    tints: In1[np.uint8],
    side: np.int32,
    queue: Out1[np.uint32],
    cells: Out1[np.int32],
) -> None:
    """Add each line to the flat cell [group + 1, slope, a]. A falling slope counts back from the end.

    With tints, the levels are halved to stay in the cache, and a cell is a count and then a sum of tints.
    Increments of one cell wait for each other, and most lines often share one. So those of a common
    cell are counted apart, and are spread over spare cells along with the lines of no group.
    """
    tinted = np.int32(len(tints) > 0)
    common, alike, spare = np.uint32(0), np.int32(0), np.uint32(side * side << tinted)
    for start in range(0, len(members), _BLOCK):
        size = min(_BLOCK, len(members) - start)
        for i in range(size):
            at = np.uint64(start + i)
            left, right = np.int32(a[at] + tinted) >> tinted, np.int32(b[at] + tinted) >> tinted
            row = np.int32(np.int32(members[at] + 1 + (right < left)) * side + right - left)
            queue[i] = np.int32(row * side + left) << tinted
        common = common if alike > size // 4 else queue[0]
        alike = total = np.int32(0)
        for i in range(size if tinted else 0):
            total = np.int32(total + (queue[i] == common) * tints[np.uint64(start + i)])
        for i in range(size):
            alike = np.int32(alike + (queue[i] == common))
            queue[i] = np.uint32(2 * i) if (queue[i] == common) | (queue[i] < spare) else queue[i]
        for i in range(size):
            cell = np.uint64(queue[i])
            cells[cell] += 1
            if tinted:
                cells[cell + np.uint64(1)] += tints[np.uint64(start + i)]
        cells[common] += alike
        cells[common + tinted] += total


def _cells(
    a: Bins, b: Bins, members: NDArray[np.int16], k: int, side: int, tints: Bins | None
) -> list[Counts]:
    """Give each group's lines by (slope, left level). Each group's sums of tints follow, if there are any."""
    cells, queue = (
        np.zeros((k + 1, side, side, 1 if tints is None else 2), np.int32),
        np.empty(_BLOCK, np.uint32),
    )
    _count(a, b, members, a[:0] if tints is None else tints, np.int32(side), queue, cells.reshape(-1))
    return [plane for planes in np.ascontiguousarray(np.moveaxis(cells[1:], -1, 0)) for plane in planes]


@kernel
def _lines_below(cells: In2[np.int32], steeper: Out2[np.int32], below: Out3[np.int32]) -> None:
    """Write to `below[falling, edge, y]` how many rising, or falling, lines pass a column's edge under y.

    An edge is counted from the nearer axis. So near it, many slopes have moved a line by the same number of
    levels, and are handled at once: `steeper[size, y]` counts the lines that leave the axis at y and move by
    at least `size` in all. Each further level of movement takes one such row of lines across y. The rows
    begin with `_MARGIN` zeros, and four are added in one pass.
    """
    columns, levels = below.shape[1] - 1, len(cells) - 1
    for falling, right in (0, 0), (0, 1), (1, 0), (1, 1):
        up, steepest = falling == right, 0
        for size in range(levels - 1, -1, -1):
            slope = -size if falling else size
            row, shift = np.uint64(slope if slope >= 0 else slope + levels + 1), slope if right else 0
            first = _MARGIN if up else _MARGIN + size
            stop = first + levels - size if size or not falling else 0  # A level line counts as rising.
            some = np.int32(0)
            for y in range(steeper.shape[1]):
                own = cells[row, np.uint64(y - _MARGIN - shift)] if (y >= first) & (y < stop) else np.int32(0)
                steeper[np.uint64(size), y] = steeper[np.uint64(size + 1), y] + own
                some = np.int32(some | own)
            steepest = size if some and not steepest else steepest
        side, axis = np.uint64(falling), np.uint64(columns if right else 0)
        below[side, axis, 0] = 0
        for y in range(levels):
            below[side, axis, y + 1] = below[side, axis, y] + steeper[0, _MARGIN + y]
        for away in range(1, (columns + 2 - right) // 2):
            edge = np.uint64(columns - away if right else away)
            for y in range(levels + 1):
                below[side, edge, y] = below[side, axis, y]
            apart = columns / away
            for moved in range(0, levels, 4):
                # The least sizes that move a line further than that, and 1 to 3 more. Halves round upwards.
                least = ((2 * moved + 1) * columns - up + 0.5) / (2 * away) + 1
                size = int(least)
                if size > steepest:
                    break
                second = np.uint64(min(int(least + apart), levels))
                third = np.uint64(min(int(least + 2 * apart), levels))
                fourth = np.uint64(min(int(least + 3 * apart), levels))
                source, target, by = (_MARGIN, moved + 1, -1) if up else (_MARGIN + size, size - moved, 1)
                for i in range((levels - size + _LANES - 1) & -_LANES):
                    at = source + i
                    lines = steeper[np.uint64(size), np.uint64(at)] + steeper[second, np.uint64(at + by)]
                    lines += steeper[third, np.uint64(at + 2 * by)] + steeper[fourth, np.uint64(at + 3 * by)]
                    below[side, edge, np.uint64(target + i)] += -lines if up else lines


@kernel
def _crossing(cells: In2[np.int32], below: In3[np.int32], out: Out2[np.int32]) -> None:
    """Count a line in each pixel from where it enters a column to where it leaves it."""
    columns, levels = out.shape
    for x in range(columns):
        for y in range(levels):
            out[x, y] = below[0, x, y + 1] - below[0, x + 1, y] + below[1, x + 1, y + 1] - below[1, x, y]
    # A line breaks at a missing value, and leaves a stub at its other end.
    for y in range(levels):
        left, right = cells[levels - y, y], cells[y - levels, levels]
        for x in range(columns // 10 or 1 if left or right else 0):
            out[x, y] += left
            out[columns - 1 - x, y] += right


def _rasterise(cells: Counts, out: Counts) -> None:
    """Turn one group's (slope, left level) cells, the missing level last, into (columns, levels) pixels."""
    steeper = np.empty((len(cells), len(cells) + _LANES + 4 * _MARGIN), np.int32)
    steeper[-1] = 0
    below = np.empty((2, len(out) + 1, len(cells) + _LANES), np.int32)
    _lines_below(cells, steeper, below)
    _crossing(cells, below, out)


def _strips(
    axes: Sequence[Bins], members: NDArray[np.int16], k: int, columns: int, tints: Bins | None
) -> Counts:
    """Draw the `_cells` of each two neighbouring axes side by side."""
    pairs = list(pairwise(axes)) or [(axes[0], axes[0])]
    width = max(columns // len(pairs), 3)
    planes, levels = (k, LEVELS) if tints is None else (2 * k, LEVELS // 2 + 1)
    pixels = np.empty((planes, len(pairs) * width, levels), np.int32)

    def strip(index: int) -> None:
        cells, own = (
            _cells(*pairs[index], members, k, levels + 1, tints),
            pixels[:, index * width : (index + 1) * width],
        )
        parallel_map(lambda plane: _rasterise(cells[plane], own[plane]), range(planes))

    parallel_map(strip, range(len(pairs)))
    return pixels


def line_counts(axes: Sequence[Bins], members: NDArray[np.int16], k: int, columns: int) -> Counts:
    """(k, about `columns`, levels): the lines of each group through each pixel, from the bottom up."""
    return _strips(axes, members, k, columns, None)


def tinted_line_counts(
    axes: Sequence[Bins], members: NDArray[np.int16], k: int, columns: int, tints: Bins
) -> tuple[Counts, Bins]:
    """Like `line_counts` at half the levels, and the mean tint of the lines through each pixel."""
    dropped = (LEVELS * len(members) >> 32).bit_length()  # bits, so that a pixel's sum of tints fits into 32
    counts, sums = np.split(_strips(axes, members, k, columns, np.right_shift(tints, dropped)), 2)
    means = np.empty(counts.shape, np.uint8)

    def divide(group: int) -> None:
        means[group] = sums[group].view(np.uint32) / np.maximum(counts[group], 1) * 2**dropped + 0.5

    parallel_map(divide, range(k))
    return counts.copy(), means


_FLOOR = 0.16
_GAIN = 1.3  # The peak is where all lines meet at one point; full opacity comes well before it.
_ONE = int(np.float32(1).view(np.int32))


@kernel
def _blend(
    counts: In3[np.int32],
    scale: np.float32,
    floor: np.float32,
    colours: In2[np.float32],
    start: int,
    stop: int,
    sums: Out2[np.float32],
    out: Out3[np.float32],
) -> None:
    """Colour some columns. A float's bits, read as an integer, are its logarithm to within 0.09 bits."""
    zero, one, levels = np.float32(0), np.float32(1), counts.shape[2]
    for x in range(start, stop):
        for group in range(len(counts)):
            red, green, blue, shown = (
                colours[group, 0],
                colours[group, 1],
                colours[group, 2],
                colours[group, 3],
            )
            for y in range(levels):
                level = np.float32(np.int32(np.float32(counts[group, x, y]).view(np.int32) - _ONE)) * scale
                alpha = floor + (one - floor) * (level if level < one else one)
                alpha *= shown if counts[group, x, y] else zero
                say = (
                    alpha * alpha * alpha
                )  # The densest group decides the hue, so that colours stay nameable.
                sums[0, y] += say * red
                sums[1, y] += say * green
                sums[2, y] += say * blue
                sums[3, y] = alpha if alpha > sums[3, y] else sums[3, y]
                sums[4, y] += say
        for y in range(levels):
            share, row = one / (sums[4, y] + np.float32(1e-30)), np.uint64(levels - 1 - y)
            for channel in range(4):
                out[row, x, channel] = sums[channel, y] * (share if channel < 3 else one)
                sums[channel, y] = zero
            sums[4, y] = zero


def by_group(counts: Counts, colours: Floats) -> Floats:
    """(groups, columns, levels) counts in (groups, 4) colours, as an RGBA image with its top row first."""
    _, columns, levels = counts.shape
    out = np.empty((levels, columns, 4), np.float32)
    peak = max([1, *(layer.max() for layer, colour in zip(counts, colours, strict=True) if colour[3])])
    scale = np.float32(_GAIN / max(int(np.float32(peak).view(np.int32)) - _ONE, 1))
    floor = np.float32(max(_FLOOR, 0.9 / peak**0.5))  # Of few lines, each is nearly solid.

    def blend(start: int, stop: int) -> None:
        _blend(counts, scale, floor, colours, start, stop, np.zeros((5, levels), np.float32), out)

    parallel_chunks(blend, columns, 136)
    return out


@kernel
def _recolour(tints: In2[np.uint8], ramp: In2[np.float32], out: Out3[np.float32]) -> None:
    for row in range(len(out)):
        for x in range(len(tints)):
            tint = tints[x, np.uint64(len(out) - 1 - row)]
            out[row, x, 0], out[row, x, 1], out[row, x, 2] = ramp[tint, 0], ramp[tint, 1], ramp[tint, 2]


def by_tint(counts: Counts, tints: Bins, ramp: Floats) -> Floats:
    """(columns, levels) counts coloured by their tints through a (256, 4) ramp, as an RGBA image."""
    out = by_group(counts[None], np.ones((1, 4), np.float32))
    _recolour(tints, ramp, out)
    return out
