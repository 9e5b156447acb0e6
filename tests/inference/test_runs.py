import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from fedvis import FedvisError, Recorder, open_run, performance
from fedvis.inference.runs import check_model, model_rows, party_network
from fedvis.inference.scoring import with_scores
from fedvis.run import read_run
from tests.networks import forward, mlp, random_weights

WIDTHS = [4, 5, 3]
ROWS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
NORTH, SOUTH = random_weights(WIDTHS, 1), random_weights(WIDTHS, 2)


def scores(weights):
    return softmax(forward(weights, ROWS)[-1], axis=1)


def recorder(folder, **changes):
    given = {"labels": np.arange(200) % 3, "features": ROWS, "model": mlp(random_weights(WIDTHS))}
    return Recorder(folder / "run.h5", **given | changes)


def test_weights_without_scores_are_scored_and_the_file_stays_as_it_is(tmp_path):
    with recorder(tmp_path) as log:
        log.log(1, "north", weights=NORTH)
        log.log(1, "south", weights=list(SOUTH.values()))
        log.log(1, "west", metrics={"loss": 1})
    before = (tmp_path / "run.h5").read_bytes()
    found = with_scores(read_run(tmp_path / "run.h5")).epoch_scores(1)
    assert found.parties == ("north", "south")
    np.testing.assert_allclose(found.values, [scores(NORTH), scores(SOUTH)], atol=1e-5)
    assert (tmp_path / "run.h5").read_bytes() == before


def test_a_saturated_model_is_ranked_by_its_logits(tmp_path):
    weights = {"0.weight": np.float32([[2, 1, 0, 0]]), "0.bias": np.float32([30])}
    labels = (ROWS[:, 0] > 0).astype(int)
    with recorder(tmp_path, labels=labels, model=mlp(weights, end="Sigmoid")) as log:
        log.log(1, "north", weights=weights)
    auc = performance(open_run(tmp_path / "run.h5"), "auc").values[0, 0]
    assert auc == pytest.approx(roc_auc_score(labels, forward(weights, ROWS)[-1]), abs=1e-4)


def test_a_growing_run_is_scored_as_it_grows(tmp_path):
    with recorder(tmp_path) as log:
        run = with_scores(read_run(tmp_path / "run.h5"))
        log.log(1, "north", weights=NORTH)
        np.testing.assert_allclose(run.refreshed().scores(1, "north"), scores(NORTH), atol=1e-5)


def test_a_model_that_contradicts_the_record_explains_and_scores_nothing(tmp_path):
    with recorder(tmp_path) as log:
        log.log(1, "north", weights=NORTH, scores=scores(SOUTH))
        log.log(1, "south", weights=SOUTH)
    run = with_scores(read_run(tmp_path / "run.h5"))
    assert run.epoch_scores(1).parties == ("north",)
    with pytest.raises(FedvisError, match='does not give the recorded scores of epoch 1, party "north"'):
        party_network(run, 1, "north")


def test_hard_half_precision_and_partial_scores_pass_the_check(tmp_path):
    with recorder(tmp_path) as log:
        log.log(1, "hard", weights=NORTH, predictions=scores(NORTH).argmax(axis=1))
        log.log(1, "half", weights=NORTH, scores=scores(NORTH).astype(np.float16))
        log.log(1, "some", weights=NORTH, scores=scores(NORTH)[5:9], rows=[5, 6, 7, 8])
        log.log(1, "wrong", weights=NORTH, predictions=scores(NORTH).argmin(axis=1))
    run = read_run(tmp_path / "run.h5")
    for party in ("hard", "half", "some"):
        np.testing.assert_allclose(party_network(run, 1, party).scores(ROWS), scores(NORTH), atol=1e-5)
    with pytest.raises(FedvisError, match="does not give"):
        party_network(run, 1, "wrong")


def test_the_graphs_own_weights_stand_in_only_for_the_party_that_they_reproduce(tmp_path):
    with recorder(tmp_path, model=mlp(NORTH)) as log:
        log.log(1, "north", scores=scores(NORTH))
        log.log(1, "south", scores=scores(SOUTH))
    run = read_run(tmp_path / "run.h5")
    np.testing.assert_allclose(party_network(run, 1, "north").scores(ROWS), scores(NORTH), atol=1e-5)
    with pytest.raises(FedvisError, match='"south" has no weights'):
        party_network(run, 1, "south")


def test_a_run_says_what_it_lacks(tmp_path):
    with recorder(tmp_path, model=None, features=None) as log:
        log.log(1, "north", scores=scores(NORTH))
    run = read_run(tmp_path / "run.h5")
    with pytest.raises(FedvisError, match=r'model="model\.onnx"'):
        party_network(run, 1, "north")
    with pytest.raises(FedvisError, match="model_inputs="):
        model_rows(run)


def test_partial_weights_run_only_where_recorded_scores_bear_them_out(tmp_path):
    last = {name: SOUTH[name] for name in ("1.weight", "1.bias")}
    with recorder(tmp_path, model=mlp(NORTH)) as log:
        log.log(1, "unchecked", weights=last)
        log.log(1, "frozen", weights=last, scores=scores(NORTH | last))
    run = with_scores(read_run(tmp_path / "run.h5"))
    np.testing.assert_allclose(party_network(run, 1, "frozen").scores(ROWS), scores(NORTH | last), atol=1e-5)
    with pytest.raises(
        FedvisError, match=r'"unchecked" cannot be scored. The weights lack 0.weight and 0.bias'
    ):
        run.scores(1, "unchecked")
    with pytest.raises(FedvisError, match="The weights lack"):
        party_network(read_run(tmp_path / "run.h5"), 1, "unchecked")


def test_a_graph_is_checked_before_any_training(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(mlp(NORTH))
    check_model(path, SOUTH)
    check_model(path, list(SOUTH.values()))
    with pytest.raises(FedvisError, match="folds BatchNorm"):
        check_model(path, SOUTH | {"norm.running_mean": np.zeros(5)})
    with pytest.raises(FedvisError, match="The weights lack"):
        check_model(path, {"1.bias": SOUTH["1.bias"]})


def test_a_graph_of_scikit_learn_gets_no_advice_for_pytorch(shared):
    with pytest.raises(FedvisError, match="one ONNX file for each party") as raised:
        check_model(shared / "data/onnx/sklearn_logreg_iris_zipmap.onnx", {"coef": np.ones((3, 4))})
    assert "torch" not in str(raised.value)


def test_a_partial_checkpoint_among_whole_ones_is_refused(tmp_path):
    (tmp_path / "model.onnx").write_bytes(mlp(NORTH))
    np.save(tmp_path / "X.npy", ROWS)
    np.save(tmp_path / "y.npy", np.arange(200) % 3)
    (folder := tmp_path / "round_1").mkdir()
    np.savez(folder / "north.npz", **NORTH)
    np.savez(folder / "south.npz", **{name: SOUTH[name] for name in ("1.weight", "1.bias")})
    with pytest.raises(FedvisError, match=r"south\.npz: The weights lack 0\.weight"):
        open_run(tmp_path)
