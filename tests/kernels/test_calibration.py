"""The intervals and the test of calibration, against simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from fedvis.kernels.calibration import EDGES, ScoreBins
from fedvis.run.metrics import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE
from fedvis.run.observations import Observations
from fedvis.run.task import Binary

TRIALS = 2_000


def simulated(size, truth, noise=0.0, copies=1):
    """Bins of many label draws for fixed scores, and the true O/E ratio and ECE. `copies` share a label."""
    rng = np.random.default_rng(size)
    scores = rng.beta(0.6, 0.9, size)
    member = copies * np.eye(10)[np.searchsorted(EDGES, scores, "right") - 1]
    observed = (rng.random((TRIALS, size)) < truth(scores)) @ member + rng.laplace(0, noise, (TRIALS, 10))
    instances, expected = np.broadcast_arrays(member.sum(axis=0), scores @ member, observed)[:2]
    ece = np.abs((truth(scores) - scores) @ member).sum() / member.sum()
    return (
        ScoreBins(instances, observed, expected, 2 * noise**2, copies),
        truth(scores).sum() / scores.sum(),
        ece,
    )


@pytest.mark.parametrize("size", [30, 1_000])
@pytest.mark.parametrize("truth", [lambda p: p, np.sqrt, lambda p: p / 3, lambda p: 0.25 + p / 2])
@pytest.mark.parametrize(("noise", "copies"), [(0, 1), (2, 1), (0, 5)])
def test_intervals_cover_the_truth(size, truth, noise, copies):
    bins, *true_values = simulated(size, truth, noise, copies)
    for estimate, value in zip((bins.oe_ratio, bins.ece), true_values, strict=True):
        assert np.mean((estimate.low <= value + 1e-9) & (value <= estimate.high)) >= 0.93


@pytest.mark.parametrize("size", [30, 1_000])
@pytest.mark.parametrize(("noise", "copies"), [(0, 1), (2, 1), (0, 5)])
def test_a_calibrated_model_is_seldom_refuted(size, noise, copies):
    bins = simulated(size, lambda p: p, noise, copies)[0]
    assert np.mean(bins.p < 0.01) <= 0.015 and np.mean(bins.errors(True).p < 0.01) <= 0.015


def test_overconfidence_shows_in_the_errors_where_the_total_is_right():
    bins = ScoreBins(np.array([500.0, 500]), np.array([100.0, 400]), np.array([25.0, 475]))
    errors = bins.errors(True)
    assert (bins.oe_ratio.value, bins.p, bins.ece.value) == (1, 1, 0.15)
    assert errors.oe_ratio.value == 200 / 50 and errors.p < 1e-20


def observations(rng, size, copies=1):
    """Scores whose logits are twice too steep, and 1 too low. `copies` of each instance are one group."""
    logits = rng.normal(0, 1.5, size)
    labels = (rng.random(size) < expit(logits)).astype(np.int16).repeat(copies)
    scores = expit(2 * logits - 1).astype(np.float32).repeat(copies)[None]
    groups = np.arange(size, dtype=np.int32).repeat(copies) if copies > 1 else None
    return Observations(Binary(("no", "yes"), 0.5), scores, labels, np.ones(len(labels)), groups)


def test_the_slope_and_the_intercept_are_those_of_a_logistic_regression():
    rng = np.random.default_rng(0)
    observed = replace(observations(rng, 500), weights=rng.random(500))
    observed.outputs[0, :50] = np.nan
    logits, labels, weights = (
        each[50:] for each in (logit(observed.outputs[0]), observed.truth, observed.weights)
    )
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None].astype(float), labels, weights)
    assert CALIBRATION_SLOPE.estimate(observed).value[0] == pytest.approx(fitted.coef_[0, 0], rel=1e-4)
    shift = CALIBRATION_INTERCEPT.estimate(observed).value[0]
    assert weights @ expit(logits + shift) == pytest.approx(weights @ labels, rel=1e-5)


@pytest.mark.parametrize(("size", "copies"), [(80, 1), (200, 4)])
def test_the_intervals_of_the_slope_and_the_intercept_cover_the_truth(size, copies):
    rng = np.random.default_rng(size)
    intercept = CALIBRATION_INTERCEPT.linearise(observations(rng, 200_000)).value[0]
    for metric, truth in ((CALIBRATION_SLOPE, 0.5), (CALIBRATION_INTERCEPT, intercept)):
        estimates = (metric.estimate(observations(rng, size, copies))[0] for _ in range(300))
        assert 0.92 <= np.mean([each.low <= truth <= each.high for each in estimates]) <= 0.99


@pytest.mark.parametrize(
    "scores", [[0.1, 0.2, 0.8, 0.9], [0.9, 0.8, 0.2, 0.1], [0.1, 0.5, 0.5, 1], [0.3] * 4]
)
def test_there_is_no_slope_unless_the_sides_overlap(scores):
    observed = Observations(
        Binary(("no", "yes"), 0.5), np.float32([scores]), np.int16([0, 0, 1, 1]), np.ones(4)
    )
    assert np.isnan(CALIBRATION_SLOPE.estimate(observed).value[0])
    assert np.isfinite(CALIBRATION_INTERCEPT.estimate(observed).value[0])
