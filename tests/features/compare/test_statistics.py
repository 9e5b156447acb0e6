import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedvis.features.compare.statistics import PAIRED, WELCH, SeedSummary, corrected, pairwise_test


def seeds(values, first=0):
    return {str(seed): float(value) for seed, value in enumerate(values, first)}


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(2, 12), st.sampled_from([1e-6, 1, 1e6]))
def test_the_tests_and_intervals_are_scipy_s(seed, n, m, scale):
    x, y, z = (np.random.default_rng([seed, i]).normal(i, 1 + i, k) * scale for i, k in enumerate((n, n, m)))
    cases = {
        PAIRED: (seeds(y), stats.ttest_rel(x, y)),
        WELCH: (seeds(z, 100), stats.ttest_ind(x, z, equal_var=False)),
    }
    for name, (other, oracle) in cases.items():
        test = pairwise_test("a", "b", seeds(x), other)
        assert test.test == name
        assert (test.p, test.low, test.high) == pytest.approx((oracle.pvalue, *oracle.confidence_interval()))
        assert astuple(test.reversed())[:-1] == pytest.approx(
            astuple(pairwise_test("b", "a", other, seeds(x)))[:-1]
        )
    assert SeedSummary.of(seeds(x)).interval == pytest.approx(stats.ttest_1samp(x, 0).confidence_interval())


def test_seeds_pair_by_name_if_at_least_half_are_shared():
    test = pairwise_test("a", "b", {"1": 5, "2": 9, "3": 4, "4": 0}, {"3": 1, "1": 4, "2": 7})
    assert (test.test, test.seeds, test.difference) == (PAIRED, (3, 3), 2)
    assert test.p == pytest.approx(stats.ttest_rel([5, 9, 4], [4, 7, 1]).pvalue)
    assert pairwise_test("a", "b", seeds([1, 2, 4, 8, 9]), seeds([3, 5])).test == WELCH


@pytest.mark.parametrize(
    ("x", "y", "why"),
    [
        ([0.9], [0.1, 0.2], "one seed"),
        ([], [0.1, 0.2], "no value"),
        ([0.9, 0.9, 0.9], [0.8, 0.8, 0.8], "no variation"),
        ([0.7, 0.9], [0.6, 0.8], "no variation"),
        ([0.7, 0.9, 0.8], [0.6, 0.8, 0.7], "no variation"),
        ([0.7, 0.9, 0.8], [0.7, 0.9, 0.8], "no variation"),
    ],
)
def test_what_cannot_be_tested_has_no_p_and_costs_the_others_nothing(x, y, why):
    untested = pairwise_test("a", "b", seeds(x), seeds(y))
    tests = corrected([untested, pairwise_test("a", "c", seeds([3, 5, 8]), seeds([1, 1, 2]))])
    assert (tests[0].test, math.isnan(tests[0].p), tests[0].significant) == (why, True, False)
    assert tests[1].p == tests[1].uncorrected_p


@pytest.mark.parametrize("shared", [True, False])
def test_equal_methods_are_rarely_told_apart_and_intervals_cover(shared):
    rng, alarms, covered = np.random.default_rng(0), [], []
    for _ in range(1_000):
        values = rng.normal(0, 1, (3, 5)) + shared * rng.normal(0, 3, 5)
        methods = [seeds(row, 0 if shared else 10 * n) for n, row in enumerate(values)]
        tests = corrected(
            [pairwise_test("", "", methods[a], methods[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
        )
        alarms.append(any(test.significant for test in tests))
        covered.append(tests[0].low < 0 < tests[0].high)
    assert 0.02 < np.mean(alarms) < 0.065
    assert 0.935 < np.mean(covered) < 0.975
