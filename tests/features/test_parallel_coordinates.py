from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvis.features.parallel_coordinates.density import (
    LEVELS,
    MISSING,
    by_group,
    line_counts,
    quantised,
    tinted_line_counts,
)


def drawn(axes, members, k, width, levels, weights):
    """Every line drawn by itself."""
    pixels = np.zeros((k, width * (len(axes) - 1), levels), int)
    for pair, (left, right) in enumerate(pairwise(np.asarray(axes, int))):
        for a, b, group, weight in zip(left, right, members, weights, strict=True):
            for x in range(width if group >= 0 else 0):
                ends = sorted(int(a + (b - a) * edge / width + 0.5) for edge in (x, x + 1))
                pixels[group, pair * width + x, ends[0] : ends[1] + 1] += weight
    return pixels


@given(st.integers(0, 1000), st.integers(0, 30))
def test_counts_equal_lines_drawn_one_by_one(seed, size):
    random = np.random.default_rng(seed)
    axes, members = (
        list(random.integers(0, LEVELS, (3, size), np.uint8)),
        random.integers(-1, 2, size, np.int16),
    )
    assert np.array_equal(line_counts(axes, members, 2, 16), drawn(axes, members, 2, 8, LEVELS, [1] * size))

    tints, halved = random.integers(0, LEVELS, size, np.uint8), (np.array(axes, int) + 1) // 2
    counts, means = tinted_line_counts(axes, members, 2, 16, tints)
    assert np.array_equal(counts, drawn(halved, members, 2, 8, 128, [1] * size))
    assert np.abs(means - drawn(halved, members, 2, 8, 128, tints) / np.maximum(counts, 1)).max() <= 0.5


@pytest.mark.parametrize("width", [3, 4, 7, 104, 144, 720])
def test_every_slope_is_drawn_exactly_at_any_width(width):
    random, slopes = np.random.default_rng(width), np.arange(1 - LEVELS, LEVELS)
    left = random.integers(np.maximum(-slopes, 0), LEVELS - np.maximum(slopes, 0))
    axes, times = np.array([left, left + slopes], np.uint8), random.choice([1, 2, 900], len(slopes))
    members = random.integers(-1, 2, len(slopes), np.int16)
    counts = line_counts(list(axes.repeat(times, axis=1)), members.repeat(times), 2, width)
    assert np.array_equal(counts, drawn(axes, members, 2, width, LEVELS, times))


def test_tints_stay_right_where_their_sum_passes_32_bits():
    size = 17_000_000
    axis, members = np.zeros(size, np.uint8), np.zeros(size, np.int16)
    counts, means = tinted_line_counts([axis, axis], members, 1, 3, np.full(size, 254, np.uint8))
    assert (counts[0, 1, 0], means[0, 1, 0]) == (size, 254)


def test_a_line_breaks_at_a_missing_value_and_leaves_stubs():
    axes = [np.array([level], np.uint8) for level in (10, MISSING, 20)]
    assert np.argwhere(line_counts(axes, np.zeros(1, np.int16), 1, 20)[0]).tolist() == [[0, 10], [19, 20]]


def test_levels_are_the_nearest_and_nan_is_missing():
    values = np.array([[0, 0.5, 1, np.nan, 7, -1]], np.float32)
    assert quantised(values, 0, 1).tolist() == [[0, 127, 254, MISSING, 254, 0]]


def test_one_line_among_a_million_stays_visible():
    counts = np.array([[[1_000_000, 0, 1]]], np.int32)
    top, middle, bottom = by_group(counts, np.array([[1, 0.5, 0, 1]], np.float32))[:, 0]
    np.testing.assert_allclose([top, bottom], [[1, 0.5, 0, 0.16], [1, 0.5, 0, 1]], atol=1e-4)
    assert middle[3] == 0
