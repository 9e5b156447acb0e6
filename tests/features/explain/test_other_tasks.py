"""Scoring, explanations, networks, landscapes and weights for regression, multi-label and values."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, mean_squared_error

from fedvis import FedvisError, Recorder, open_run
from fedvis.errors import MissingData
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.masks import mask
from fedvis.features.explain.compute import explain
from fedvis.features.explain.inputs import BACKGROUND, background_rows
from fedvis.features.explain.what_if import what_if
from fedvis.features.landscape.compute import interpolation, landscape, own_loss
from fedvis.features.network.panels import VIEW, NetworkView, network_panel
from fedvis.inference.runs import party_network
from fedvis.view.explaining import Case
from tests.features.explain.test_charts import quick, scenes
from tests.networks import forward, mlp, random_weights
from tests.plot.test_layout import clashes

RNG = np.random.default_rng(0)
ROWS, SHARES = RNG.normal(size=(60, 40)).astype(np.float32), RNG.integers(0, 4, 60)
TARGETS = np.where(np.arange(60) % 9, RNG.normal(0, 3, 60), np.nan)
LABELS = np.where(RNG.random((60, 2)) < 0.1, -1, RNG.integers(0, 2, (60, 2)))
TRUTH = {
    "regression": {"targets": TARGETS},
    "multilabel": {"labels": LABELS, "classes": ["cat", "dog"], "task": "multilabel"},
    "values": {"ids": np.arange(60)},
}
MODELS = [(epoch, party) for epoch in (1, 2, 3) for party in ("north", "south", "federated")]


def record(path, kind, hidden=(6,), scored=True, **graph):
    widths = [40, *hidden, 2 if kind == "multilabel" else 1]
    weights = {model: random_weights(widths, seed) for seed, model in enumerate(MODELS)}
    instances = {"features": ROWS, "sample_weight": SHARES, "model": mlp(random_weights(widths, 99), **graph)}
    with Recorder(path, **TRUTH[kind], **instances) as recorder:
        for (epoch, party), each in weights.items():
            outputs = forward(each, ROWS)[-1]
            results = {
                "regression": {"predictions": outputs},
                "multilabel": {"logits": outputs},
                "values": {"values": {"dice": expit(outputs)}},
            }[kind]
            role = "global" if party == "federated" else "local"
            recorder.log(epoch, party, role=role, weights=each, **(results if scored else {}))
    return open_run(path), weights


def oracle_loss(kind, weights):
    outputs = forward(weights, ROWS)[-1].astype(float)
    if kind == "regression":
        known = ~np.isnan(TARGETS)
        return mean_squared_error(TARGETS[known], outputs[known], sample_weight=SHARES[known])
    known = LABELS >= 0
    shares = (SHARES / known.sum(axis=1).clip(1))[:, None] * known
    return log_loss(LABELS[known], expit(outputs[known]), sample_weight=shares[known])


@pytest.mark.parametrize(
    ("kind", "graph"),
    [
        ("regression", {}),
        ("regression", {"batch": 7}),
        ("multilabel", {}),
        ("multilabel", {"end": "Sigmoid"}),
        ("multilabel", {"end": "Sigmoid", "batch": 7}),
    ],
)
def test_the_model_scores_weights_and_gives_scikit_learn_s_loss(tmp_path, kind, graph):
    run, weights = record(tmp_path / "run.h5", kind, scored=False, **graph)
    start, end = Checkpoint(1, "north"), Checkpoint(3, "federated")
    outputs = forward(weights[end], ROWS)[-1]
    assert_allclose(run.scores(*end), outputs[:, 0] if kind == "regression" else expit(outputs), atol=1e-5)
    assert own_loss(run, end, 100) == pytest.approx(oracle_loss(kind, weights[end]), rel=1e-4)
    halfway = {name: (tensor + weights[end][name]) / 2 for name, tensor in weights[start].items()}
    assert interpolation(run, start, end).losses[10] == pytest.approx(oracle_loss(kind, halfway), rel=1e-4)


def test_a_linear_regression_s_attributions_are_its_terms(tmp_path, command):
    run, weights = record(path := tmp_path / "run.h5", "regression", hidden=())
    slopes = weights[3, "federated"]["0.weight"][0]
    result = explain(run, 4, 3, ("federated",))
    assert result.target is None
    background = background_rows(run, BACKGROUND).mean(axis=0)
    assert_allclose(result.attributions[0], slopes * (ROWS[4] - background), atol=1e-5)
    edited = what_if(run, Case(4, f"x0={ROWS[4, 0] + 10}"), 3, ("federated",))
    assert (edited.scores - edited.unedited).item() == pytest.approx(10 * slopes[0], rel=1e-4)
    printed = json.loads(command("explain", path, "--instance", 4, "--party", "federated", "--json").out)
    assert printed["explanations"][0]["score"] == pytest.approx(run.scores(3, "federated")[4], rel=1e-4)


def test_a_label_is_explained_by_itself(tmp_path):
    run, _ = record(tmp_path / "run.h5", "multilabel")
    row = int(np.flatnonzero((LABELS == [1, 0]).all(axis=1))[0])
    for positive, column in (None, 0), ("dog", 1):
        result = explain(run, row, 3, ("north",), positive=positive)
        assert result.target == run.classes[column]
        total = result.base[0] + result.attributions.sum()
        assert total == pytest.approx(run.scores(3, "north")[row, column], abs=1e-5)


@pytest.mark.parametrize("model", [Ridge(), RandomForestRegressor(3, random_state=0)])
@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_regressor_must_give_the_recorded_predictions_in_any_unit(tmp_path, model, unit):
    targets = unit * ROWS[:, :3].sum(axis=1)
    graph = to_onnx(model.fit(ROWS, targets), ROWS[:1]).SerializeToString()
    with Recorder(tmp_path / "run.h5", targets=targets, features=ROWS, model=graph) as recorder:
        recorder.log(1, "same", predictions=model.predict(ROWS))
        recorder.log(1, "other", predictions=model.predict(ROWS) + unit / 4)
    run = open_run(tmp_path / "run.h5")
    assert_allclose(party_network(run, 1, "same").scores(ROWS), model.predict(ROWS), atol=unit * 1e-4)
    with pytest.raises(FedvisError):
        party_network(run, 1, "other")


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_every_panel_of_the_model_draws(tmp_path, kind):
    run, _ = record(tmp_path / "run.h5", kind)
    states = [(tab, quick(run)) for tab in ("explain", "landscape", "weights")]
    states += [("network", VIEW.put(quick(run), look.value)) for look in NetworkView]
    drawn = [(name, scene) for tab, state in states for name, scene in scenes(run, state, tab)]
    assert {name: problems for name, scene in drawn if (problems := list(clashes(scene)))} == {}


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
@pytest.mark.parametrize("look", [NetworkView.OVERALL, NetworkView.SELECTION])
def test_an_output_node_selects_the_instances_of_its_label_and_a_prediction_none(tmp_path, kind, look):
    run, _ = record(tmp_path / "run.h5", kind)
    state = VIEW.put(quick(run), look.value)
    targets = network_panel(state).scene(run, state).targets
    nodes = {target.tip.split("\n")[0]: target for target in targets if target.lights}
    if kind == "regression":
        assert nodes["prediction"].click is None
    else:
        assert (mask(run, nodes["dog"].click(state).selected()) == (LABELS[:, 1] == 1)).all()


def test_a_personal_model_s_path_in_the_landscape_leads_from_its_own_last_weights(tmp_path):
    weights = (random_weights([40, 1], seed) for seed in range(9))
    with Recorder(tmp_path / "r.h5", targets=TARGETS, features=ROWS, model=mlp(next(weights))) as recorder:
        for epoch in 1, 2:
            for party, role in ("all", "global"), ("north", "local"), ("own", "personal"):
                recorder.log(epoch, party, role=role, weights=next(weights))
    plane = landscape(open_run(tmp_path / "r.h5"), "local", 2, grid=3).plane
    starts = {plane.models[path[-1]].party: plane.models[path[0]] for path in plane.paths}
    assert starts == {"all": (1, "all"), "north": (1, "all"), "own": (1, "own")}


def test_a_run_of_values_has_the_weight_views_and_no_model_to_run(tmp_path):
    run, _ = record(tmp_path / "run.h5", "values")
    assert {"diversity", "similarity"} <= {name for name, _ in scenes(run, quick(run), "weights")}
    for query in landscape, lambda run: explain(run, 0, 1):
        with pytest.raises(MissingData, match="no predictions"):
            query(run)
