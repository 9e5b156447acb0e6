"""Telling a flattened image from a table, by which of its columns vary together."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_LEAST_SIDE, _LEAST_ROWS = 8, 20
_LEAST_CORRELATION = 0.2  # by which neighbouring pixels must exceed those that only seem to be neighbours
_LEAST_DECAY = 0.03  # from one row down to two. A periodic series has none.


def flattened_pixels(rows: NDArray, names: Sequence[str] = ()) -> NDArray[np.intp] | None:
    """Give the column of each pixel, as (H, W) or (H, W, 3), if (instances, columns) hold square images.

    The number of columns proves nothing. Columns that have `names` must be merely numbered, and each must go
    with its neighbours across and down, as those of a table, a spectrum or a time series do not.
    """
    layouts = list(_square_layouts(rows.shape[1]))
    if not layouts or len(rows) < _LEAST_ROWS or len({re.sub(r"\d+", "0", name) for name in names}) > 1:
        return None
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    varies = np.ptp(centred, axis=0) > 0
    scores = np.divide(centred, centred.std(axis=0), out=np.zeros_like(centred), where=varies)

    def correlation(one: NDArray[np.intp], other: NDArray[np.intp]) -> float:
        pairs = (varies[one] & varies[other]).sum()
        return float((scores[:, one] * scores[:, other]).mean(axis=0).sum() / max(pairs, 1))

    def coherence(pixels: NDArray[np.intp]) -> float:
        across, down = correlation(pixels[:, :-1], pixels[:, 1:]), correlation(pixels[:-1], pixels[1:])
        if down - correlation(pixels[:-2], pixels[2:]) < _LEAST_DECAY:
            return 0
        half = len(pixels) // 2
        over_the_edge = correlation(pixels[:-1, -1], pixels[1:, 0])  # A series goes on there.
        half_a_row_on = correlation(pixels[:, :-half], pixels[:, half:])  # In a series, that is nearer.
        return min(across - max(over_the_edge, 0), down - max(half_a_row_on, 0))

    best = max(layouts, key=coherence)
    return best if coherence(best) > _LEAST_CORRELATION else None


def _square_layouts(columns: int) -> Iterator[NDArray[np.intp]]:
    """Yield grey, or else colour with the channels last and with the channels first."""
    cells, grey, colour = np.arange(columns), math.isqrt(columns), math.isqrt(columns // 3)
    if grey**2 == columns and grey >= _LEAST_SIDE:
        yield cells.reshape(grey, grey)
    if 3 * colour**2 == columns and colour >= _LEAST_SIDE:
        yield cells.reshape(colour, colour, 3)
        yield cells.reshape(3, colour, colour).transpose(1, 2, 0)
