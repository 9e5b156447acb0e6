"""Line counts to pixels. Opacity follows the log of the count, above a floor that keeps one line visible."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Floats
from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks

_FLOOR = 0.16
_GAIN = 1.3  # The peak is where all lines meet at one point; full opacity comes well before it.


@kernel
def _opacity(counts: NDArray[np.int32], peak: np.int64, out: Floats) -> None:
    """A float's bits, read as an integer, are its logarithm to within 0.09 bits."""
    for i in range(len(counts)):
        out[i] = counts[i]
    bits, one = out.view(np.int32), np.float32(1).view(np.int32)
    span = np.float32(np.maximum(np.float32(peak).view(np.int32) - one, 1))
    # Of few lines, each is nearly solid.
    floor = np.float32(max(_FLOOR, 0.9 / float(np.maximum(peak, 1)) ** 0.5))
    for i in range(len(counts)):
        level = min(np.float32(bits[i] - one) / span * np.float32(_GAIN), np.float32(1))
        out[i] = floor + (np.float32(1) - floor) * level if counts[i] else np.float32(0)


@kernel
def _blend(
    counts: NDArray[np.int32], peak: np.int64, colours: Floats, start: int, stop: int, out: Floats
) -> None:
    levels = counts.shape[2]
    opacity, sums = np.empty(levels, np.float32), np.empty((5, levels), np.float32)
    for x in range(start, stop):
        sums[:] = 0
        for group in range(len(counts)):
            _opacity(counts[group, x], peak, opacity)
            red, green, blue, shown = colours[group]
            for y in range(levels):
                alpha = opacity[y] * shown
                # The densest group decides the hue, so that colours stay nameable.
                say = alpha * alpha * alpha
                sums[0, y] += say * red
                sums[1, y] += say * green
                sums[2, y] += say * blue
                sums[3, y] = max(sums[3, y], alpha)
                sums[4, y] += say
        for y in range(levels):
            scale = np.float32(1) / max(sums[4, y], np.float32(1e-12))
            for channel in range(3):
                out[levels - 1 - y, x, channel] = sums[channel, y] * scale
            out[levels - 1 - y, x, 3] = sums[3, y]


def by_group(counts: NDArray[np.int32], colours: Floats) -> Floats:
    """(groups, columns, levels) counts in (groups, 4) colours, as an RGBA image with its top row first."""
    out = np.empty((counts.shape[2], counts.shape[1], 4), np.float32)
    peak = np.int64(
        max((layer.max() for layer, colour in zip(counts, colours, strict=True) if colour[3]), default=1)
    )
    chunks(lambda a, b: _blend(counts, peak, colours, a, b, out), counts.shape[1], 192)
    return out


@kernel
def by_tint(counts: NDArray[np.int32], tints: NDArray[np.uint8], ramp: Floats) -> Floats:
    """(columns, levels) counts coloured by their tints through a (256, 4) ramp, as an RGBA image."""
    columns, levels = counts.shape
    out, opacity = np.empty((levels, columns, 4), np.float32), np.empty(levels, np.float32)
    peak = counts.max()
    for x in range(columns):
        _opacity(counts[x], np.int64(peak), opacity)
        for y in range(levels):
            for channel in range(3):
                out[levels - 1 - y, x, channel] = ramp[tints[x, y], channel]
            out[levels - 1 - y, x, 3] = opacity[y]
    return out
