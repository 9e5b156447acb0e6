"""Counts and moments by group. Groups are numbered from 0, and -1 is outside them all."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.compiled import kernel
from fedvis.analysis.threads import chunks, each

Members = NDArray[np.int16]
_BLOCK = 2_048


def within(members: Members, mask: NDArray[np.bool_]) -> Members:
    """`members`, with -1 where `mask` is false."""
    return members | (mask.view(np.int8) - np.int8(1))


@kernel
def _relabel(members: Members, numbers: Members, out: Members) -> None:
    for i in range(len(members)):
        out[i] = numbers[members[i]]


def relabelled(members: Members, numbers: Members) -> Members:
    """`numbers[members]`, without widening `members` to an index first."""
    out = np.empty_like(members)
    chunks(lambda a, b: _relabel(members[a:b], numbers, out[a:b]), len(members), 1 << 19)
    return out


@kernel
def sizes(members: Members, k: int) -> NDArray[np.int64]:
    counts = np.zeros(k, np.int64)
    for start in range(0, len(members), _BLOCK):
        block = members[start : start + _BLOCK]
        for group in range(k):
            total = np.int16(0)
            for i in range(len(block)):
                total = np.int16(total + (block[i] == np.int16(group)))
            counts[group] += total
    return counts


@kernel
def _moments(values: NDArray[np.float32], members: Members, about: NDArray[np.float32]) -> NDArray:
    zero, one = np.float32(0), np.float32(1)
    totals = np.zeros((3, len(about)))
    for start in range(0, len(members), _BLOCK):
        x, block = values[start : start + _BLOCK], members[start : start + _BLOCK]
        for group in range(len(about)):
            count, first, second, origin = zero, zero, zero, about[group]
            for i in range(len(block)):
                inside = (block[i] == np.int16(group)) & (x[i] == x[i])
                gap = x[i] - origin
                gap = gap if inside else zero
                count += one if inside else zero
                first += gap
                second += gap * gap
            totals[0, group] += count
            totals[1, group] += first
            totals[2, group] += second
    return totals


def mean_and_deviation(values: NDArray[np.float32], members: Members, k: int) -> tuple[NDArray, NDArray]:
    """Of (axes, instances) values, each (k, axes). NaN is left out."""
    about = np.full(k, 0.5, np.float32)
    totals = np.array(each(lambda row: _moments(row, members, about), list(values)))
    with np.errstate(invalid="ignore"):
        first, second = totals[:, 1] / totals[:, 0], totals[:, 2] / totals[:, 0]
    return (first + about).T, np.sqrt(np.maximum(second - first**2, 0)).T


@kernel
def _histogram(bins: NDArray[np.uint8], members: Members, k: int) -> NDArray[np.int64]:
    counts = np.zeros((k + 1, 256), np.int64)
    for i in range(len(members)):
        counts[members[i], bins[i]] += 1
    return counts


def histograms(bins: Sequence[NDArray[np.uint8]], members: Members, k: int) -> NDArray[np.int64]:
    """Of (axes, instances) bins: (axes, k + 1, 256) counts, with those outside every group last."""
    return np.array(each(lambda row: _histogram(row, members, k), bins))


@kernel
def _row_sums(rows: NDArray, members: Members, k: int) -> NDArray[np.float64]:
    sums = np.zeros((k, rows.shape[1]))
    for i in range(len(members)):
        if members[i] >= 0:
            total = sums[members[i]]
            for j in range(rows.shape[1]):
                total[j] += rows[i, j]
    return sums


def row_sums(rows: NDArray, members: Members, k: int) -> NDArray[np.float64]:
    """Of (instances, values) rows: (k, values)."""
    return np.sum(chunks(lambda a, b: _row_sums(rows[a:b], members[a:b], k), len(members)), axis=0)
