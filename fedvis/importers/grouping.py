"""Bring together the rows of a long table that have the same epoch and party."""

from collections.abc import Sequence

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MOST_ARRAYS, Values


def group_rows(keys: Sequence[Values], rows: int) -> tuple[slice | Values, list[tuple[int, int]]]:
    """An order that brings rows with equal keys together, and the bounds of each group in that order."""
    if not keys:
        return slice(None), [(0, rows)]
    changes = np.zeros(rows - 1, bool)
    for key in keys:
        changes |= key[1:] != key[:-1]
    if np.count_nonzero(changes) < min(MOST_ARRAYS, rows // 8):
        starts = [0, *(np.flatnonzero(changes) + 1).tolist()]
        if len(set(zip(*(key[starts].tolist() for key in keys), strict=True))) == len(starts):
            return slice(None), list(zip(starts, [*starts[1:], rows], strict=True))
    combined, count = np.zeros(rows, np.uint8), 1
    for key in keys:
        size = int(key.max()) + 2
        if (count := count * size) >= 2**63:
            raise FedvisError("The table's epoch and party columns have too many different values.")
        wide = np.min_scalar_type(count)
        combined = combined.astype(wide) * wide.type(size) + (key.astype(wide) + wide.type(1))
    order = np.argsort(combined, kind="stable")
    combined.sort(kind="stable")
    starts = [0, *(np.flatnonzero(combined[1:] != combined[:-1]) + 1).tolist()]
    bounds = zip(starts, [*starts[1:], rows], strict=True)
    return order, sorted(bounds, key=lambda bound: order[bound[0]])
