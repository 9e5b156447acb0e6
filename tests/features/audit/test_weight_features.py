"""The measurements of weights, against plain numpy and scipy."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from fedvis.features.audit.evidence import evidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.likeness import likeness_of, regress
from fedvis.features.weights.compute import input_axes, input_squares
from tests.features.audit.federations import federate
from tests.federations import federate as counted_federation


@pytest.mark.parametrize("seed", range(5))
def test_likeness_agrees_with_distances_and_least_squares(seed):
    updates = np.random.default_rng(seed).normal(size=(3 + seed, 20)) + 1
    likeness, apart = likeness_of(updates @ updates.T), np.diag(np.full(len(updates), np.inf))
    distances, angles = (
        squareform(pdist(updates)) + apart,
        squareform(pdist(updates - updates.mean(0), "cosine")),
    )
    assert list(likeness.nearest) == list(distances.argmin(axis=1))
    assert likeness.distance == pytest.approx(distances.min(axis=1) / np.median(pdist(updates)))
    assert likeness.residual_cosine == pytest.approx(1 - (angles + apart).min(axis=1))
    left = [
        np.linalg.lstsq(np.delete(updates, n, 0).T, own)[1][0] / (own @ own) for n, own in enumerate(updates)
    ]
    assert likeness.novelty == pytest.approx(left, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_regression_agrees_with_least_squares(seed):
    changes, own, (step, *_) = np.random.default_rng(seed).normal(size=(3, 4, 2, 30))
    changes += own - 2 * step
    with np.errstate(all="ignore"):
        left, of_own, of_step, of_nothing = regress(changes, own, step, 0 * step)
    for row, change in enumerate(changes.reshape(4, -1)):
        coefficients, (residual,), *_ = np.linalg.lstsq(np.c_[own[row].ravel(), step.ravel()], change)
        expected = [residual / (change @ change), *coefficients]
        assert [left[row], of_own[row], of_step[row]] == pytest.approx(expected, abs=0.005)
    assert np.isnan(of_nothing).all()


def test_a_negated_update_lacks_what_very_uneven_parties_have_in_common():
    rng = np.random.default_rng(0)
    updates = rng.normal(size=500) + 3 * rng.normal(size=(30, 4)) @ rng.normal(size=(4, 500))
    updates[0] *= -1
    common = likeness_of(updates @ updates.T).common
    assert (updates[1:] @ updates[1:].sum(axis=0)).min() < 0  # So a cosine would not tell.
    assert common[0] < 0 < common[1:].min()


def test_the_mix_error_is_how_far_a_model_s_predictions_are_from_its_party_s_classes(tmp_path):
    run = counted_federation(tmp_path / "r.h5", "relabel", keep=("scores", "counts"), epochs=1)
    shares = np.array([run.party("p1").metrics[f"class_count/{name}"] for name in run.classes]) / 120
    predicted = shares @ [run.scores(1, "p1")[run.labels == label].mean(axis=0) for label in range(4)]
    measured = evidence(run)[AuditFeature.MIX_ERROR][1]
    assert measured == pytest.approx(np.abs(predicted - shares).sum() / 2, abs=1e-4)


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ({"w": (32, 784), "b": (32,), "v": (10, 32), "c": (10,)}, {"w": (1,)}),  # PyTorch
        ({"w": (784, 32), "b": (32,), "v": (32, 10), "c": (10,)}, {"w": (0,)}),  # Keras
        ({"k": (8, 1, 3, 3), "b": (8,), "v": (10, 288), "c": (10,)}, {"v": (1,)}),
        ({"w": (64, 64), "b": (64,)}, {"w": (0, 1)}),
        ({"w": (13,), "b": (1,)}, {"w": (0,)}),
        ({"b": (1,)}, {}),
    ],
)
def test_the_inputs_are_found_in_any_layout(shapes, axes):
    assert input_axes(shapes) == axes


def test_a_constant_input_lies_along_the_bias():
    rng = np.random.default_rng(0)
    rows, errors = np.c_[np.full(30, 2.5), rng.normal(size=30)], rng.normal(size=(30, 12))
    squares, along = input_squares((rows.T @ errors)[None], errors.sum(axis=0)[None])[:, 0]
    assert squares == pytest.approx(np.square(rows.T @ errors).sum(axis=1))
    assert along[0] == pytest.approx(squares[0]) and along[1] < squares[1] / 2


def test_an_update_made_of_the_mean_and_the_deviation_is_aligned_with_it(tmp_path):
    def uploads(updates, numbers, rng):
        updates[0] = updates[1:].mean(axis=0) + 0.7 * updates[1:].std(axis=0)

    table = evidence(federate(tmp_path / "r.h5", uploads, epochs=2))
    cosines = table[AuditFeature.DEVIATION_COSINE].reshape(2, 8)
    assert cosines[:, 0] == pytest.approx(1, abs=1e-4) and cosines[:, 1:].max() < 0.4
