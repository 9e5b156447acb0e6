import json
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from fedvis.errors import FedvisError
from fedvis.flower import record
from fedvis.run import Recorder, read_run
from tests.networks import forward, mlp, random_weights
from tests.run.manual import example

flwr = pytest.importorskip("flwr.app")
strategies = pytest.importorskip("flwr.serverapp.strategy")

NODES = {2**64 - 1: ([1, 0], 10), 2**64 - 2: ([0, 2], 30), 5: ([3, 3], 60)}  # each one's step and examples
MEAN_STEP = np.array([1.9, 2.4])


def arrays(**named):
    return flwr.ArrayRecord({name: flwr.Array(np.asarray(array)) for name, array in named.items()})


def reply(message, about=None, weights=None):
    step, examples = NODES[message.metadata.dst_node_id]
    content = {"about": flwr.ConfigRecord(about or {})}
    if message.metadata.message_type == "train":
        received = message.content["arrays"]
        content["arrays"] = weights or arrays(w=received["w"].numpy() + step)
        metrics = {"train_loss": examples / 10, "class_count": [1, examples - 1]}
    else:
        metrics = {"accuracy": examples / 100}
    content["metrics"] = flwr.MetricRecord({"num-examples": examples, **metrics})
    return flwr.Message(flwr.RecordDict(content), reply_to=message)


@pytest.fixture
def federate(tmp_path, grid, x_test):
    def run(answer=reply, strategy=None, rounds=2, start=(0.0, 0.0), resume=False, **options):
        options.setdefault("predict", lambda weights: expit(x_test @ weights["w"]))
        with Recorder(tmp_path / "run.h5", labels=[1, 1, 0], resume=resume, overwrite=not resume) as recorder:
            recorded = record(strategy or strategies.FedAvg(), recorder, **options)
            result = recorded.start(
                grid(NODES, answer),
                arrays(w=start),
                rounds,
                evaluate_fn=lambda number, _: flwr.MetricRecord({"round": number}),
            )
        return read_run(recorder.path), result

    return run


def test_a_path_may_be_recorded_compactly_and_its_size_is_told_for_all_rounds(tmp_path, grid, caplog):
    caplog.set_level("INFO", "fedvis")
    recorded = record(strategies.FedAvg(), tmp_path / "run.h5", compact=True)
    recorded.start(grid(NODES, reply), arrays(w=np.zeros((200, 2))), 3)
    assert caplog.text.count("so 3 epochs will take") == 1
    run = read_run(tmp_path / "run.h5")
    assert run.compact
    assert_allclose(run.weights(3, "node-1")["w"][0], 2 * MEAN_STEP + 3, rtol=0.05)
    with Recorder(tmp_path / "exact.h5") as recorder, pytest.raises(FedvisError, match="to its Recorder"):
        record(strategies.FedAvg(), recorder, compact=True)


def test_each_reply_and_each_global_model_is_recorded(federate, x_test):
    run, result = federate()
    assert (run.epochs, run.parties) == ([0, 1, 2], ["federated", "node-1", "node-2", "node-3"])
    assert run.notes["flower nodes"] == {"5": "node-1", str(2**64 - 2): "node-2", str(2**64 - 1): "node-3"}
    for epoch in run.epochs:
        assert run.main_global(epoch) == "federated"
        assert_allclose(run.scores(epoch, "federated"), expit(x_test @ (epoch * MEAN_STEP)), rtol=1e-6)
        assert run.roster(epoch)[-1].metrics["central/round"] == epoch
    assert_array_equal(run.weights(2, "federated")["w"], result.arrays["w"].numpy())
    assert_allclose(run.weights(2, "node-2")["w"], MEAN_STEP + np.array([0, 2]))
    party, size = run.party("node-2"), arrays(w=[0.0, 0.0]).count_bytes()
    assert (party.examples, party.parent) == (30, "federated")
    sizes, counts = {"bytes_up": size, "bytes_down": size}, {"class_count/0": 1, "class_count/1": 29}
    assert party.metrics == {
        "failed": 0,
        "loss": 3,
        "train_loss": 3,
        **sizes,
        **counts,
    }
    assert run.party("federated").metrics["evaluate/accuracy"] == pytest.approx(0.46)
    on_nodes = {"node-1": 0.6, "node-2": 0.3, "node-3": 0.1}
    assert run.party("federated").site_metrics == {"evaluate/accuracy": on_nodes}


def noisy():
    return strategies.DifferentialPrivacyServerSideFixedClipping(strategies.FedAvg(), 0.5, 1.0, 3)


@pytest.mark.parametrize(
    "make", [lambda: strategies.FedAvg(fraction_train=0.7), strategies.FedAdam, strategies.FedMedian, noisy]
)
def test_the_training_result_is_unchanged_even_by_a_careless_predict(federate, grid, make):
    def careless(weights):
        weights["w"] *= random.random() * np.random.rand()  # noqa: NPY002
        return [0, 0, 0]

    def seeded(train):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        return train()

    plain = seeded(lambda: make().start(grid(NODES, reply), arrays(w=[0.0, 0.0]), 4))
    run, result = seeded(lambda: federate(strategy=make(), rounds=4, predict=careless))
    assert_array_equal(result.arrays["w"].numpy(), plain.arrays["w"].numpy())
    assert_array_equal(run.weights(4, "federated")["w"], plain.arrays["w"].numpy())


def test_replies_are_recorded_before_they_are_clipped(federate):
    assert federate(strategy=noisy())[0].weights(1, "node-1")["w"].tolist() == [3, 3]


def test_errors_and_silence_are_failures(federate):
    def answer(message):
        node, number = message.metadata.dst_node_id, message.content["config"]["server-round"]
        if node == 5 or number == 2:
            return flwr.Message(flwr.Error(1, "out of memory"), reply_to=message)
        return reply(message) if node % 2 else None

    run, _ = federate(answer)
    assert sorted((p.metrics["failed"], p.scored) for p in run.roster(1)[:3]) == [
        (0, True),
        (1, False),
        (1, False),
    ]
    assert [party.metrics["failed"] for party in run.roster(2)] == [1, 1, 1, 1]
    assert run.weights(2, "federated")["w"].tolist() == run.weights(1, "federated")["w"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("about", "names", "expected"),
    [
        (lambda node: {"name": f"site {node % 7}"}, {5: "mine"}, ["mine", "site 0", "site 1"]),
        (lambda node: {"partition-id": node % 7 * 2}, {}, ["party-0", "party-2", "party-10"]),
        (lambda node: {"name": "federated"}, {}, ["federated (2)", "federated (3)", "federated (4)"]),
    ],
)
def test_parties_have_readable_names(federate, about, names, expected):
    run, _ = federate(lambda message: reply(message, about(message.metadata.dst_node_id)), names=names)
    assert run.parties == ["federated", *expected]


def test_a_predict_that_cannot_work_fails_before_any_training(federate):
    with pytest.raises(FedvisError, match="has 2 scores, but the run has 3"):
        federate(pytest.fail, predict=lambda weights: [0, 1])


def test_a_reply_that_cannot_be_scored_does_not_end_the_training(federate, caplog):
    run, _ = federate(predict=lambda weights: [0, 0, 7 if weights["w"].tolist() == [3, 3] else 1])
    assert [(p.name, p.has_weights) for p in run.roster(1) if not p.scored] == [("node-1", True)]
    assert run.epochs == [0, 1, 2]
    assert 'could not record the scores of epoch 1, party "node-1"' in caplog.text


@pytest.mark.parametrize("from_the_last", [True, False])
def test_a_resumed_federation_goes_on_after_the_recorded_epochs(federate, from_the_last):
    _, result = federate()
    run, _ = federate(start=result.arrays["w"].numpy() if from_the_last else (0.0, 0.0), resume=True)
    steps = [run.weights(epoch, "federated")["w"][0] / MEAN_STEP[0] for epoch in run.epochs]
    assert_allclose(steps, [0, 1, 2, 3, 4] if from_the_last else [0, 1, 2, 0, 1, 2])
    assert len(run.parties) == 4


@pytest.mark.parametrize("checkpoint", [1, 3])
def test_a_federation_that_goes_back_to_a_checkpoint_abandons_what_followed(federate, checkpoint):
    first, _ = federate(rounds=4)
    with Recorder(first.path, resume=True) as recorder:
        recorder.log(5, "cut short", examples=1)
    run, _ = federate(
        start=read_run(first.path).weights(checkpoint, "federated")["w"].astype("f4"), rounds=2, resume=True
    )
    steps = [run.weights(epoch, "federated")["w"][0] / MEAN_STEP[0] for epoch in run.epochs]
    assert_allclose(steps, range(checkpoint + 3), rtol=1e-6)
    assert (run.abandoned[0].epochs, len(run.parties)) == (list(range(checkpoint + 1, 6)), 4)


@pytest.mark.parametrize("sizes", [[10, 20, 30], [10, 10, 10], [10, 10, 30]])
def test_unnamed_nodes_keep_their_names_when_their_ids_change(tmp_path, grid, sizes):
    def train(ids, start):
        def answer(message):
            node = ids.index(message.metadata.dst_node_id)
            content = {"metrics": flwr.MetricRecord({"num-examples": sizes[node], "which": node})}
            if message.metadata.message_type == "train":
                content["arrays"] = arrays(w=message.content["arrays"]["w"].numpy() + np.eye(3)[node])
            return flwr.Message(flwr.RecordDict(content), reply_to=message)

        with Recorder(tmp_path / "run.h5", resume=True) as recorder:
            return record(strategies.FedAvg(), recorder).start(grid(ids, answer), start, 2).arrays

    weights = arrays(w=np.zeros(3))
    for ids in ([1, 2, 3], [30, 10, 20], [200, 300, 100]):
        weights = train(ids, weights)
    run, names = read_run(tmp_path / "run.h5"), {"node-1": 0, "node-2": 1, "node-3": 2}
    assert (run.epochs, run.parties) == (list(range(7)), ["federated", *names])
    for epoch in run.epochs[1:]:
        *nodes, federated = run.roster(epoch)
        assert {node.name: node.metrics["which"] for node in nodes} == names
        assert federated.site_metrics["evaluate/which"] == names


def test_a_node_with_other_data_is_a_new_party_after_a_resume(federate, monkeypatch):
    _, result = federate()
    monkeypatch.delitem(NODES, 5)
    monkeypatch.setitem(NODES, 6, ([3, 3], 61))
    run, _ = federate(start=result.arrays["w"].numpy(), resume=True)
    assert [party.name for party in run.roster(4)] == ["node-2", "node-3", "node-4", "federated"]


def test_xgboost_s_bagging_replies_are_scored_with_the_trees_that_they_add_to(tmp_path, grid):
    def booster(*trees):
        model = {"gbtree_model_param": {"num_trees": str(len(trees)), "num_parallel_tree": "1"}}
        model |= {"trees": list(trees), "iteration_indptr": [0, 1], "tree_info": [0]}
        return np.frombuffer(
            json.dumps({"learner": {"gradient_booster": {"model": model}}}).encode(), np.uint8
        )

    def answer(message):
        content = {
            "arrays": flwr.ArrayRecord([booster({})]),
            "metrics": flwr.MetricRecord({"num-examples": 1}),
        }
        return flwr.Message(flwr.RecordDict(content), reply_to=message)

    def predict(weights):  # Like XGBoost, it cannot load the empty starting model.
        return [len(json.loads(weights["0"].tobytes())["learner"]["gradient_booster"]["model"]["trees"]) / 8]

    with Recorder(tmp_path / "run.h5", labels=[1]) as recorder:
        strategy = record(strategies.FedXgbBagging(fraction_evaluate=0), recorder, predict)
        strategy.start(grid([1, 2], answer), flwr.ArrayRecord([np.zeros(0, np.uint8)]), 2)
    run = read_run(recorder.path)
    assert [(8 * run.epoch_scores(epoch).values).ravel().tolist() for epoch in run.epochs] == [
        [],
        [1, 1, 2],
        [3, 3, 4],
    ]


def test_a_grid_of_flower_before_1_38_has_no_names(federate, monkeypatch):
    monkeypatch.delattr("flwr.serverapp.Grid.get_nodes")
    assert federate()[0].parties == ["federated", "node-1", "node-2", "node-3"]


def test_a_flower_that_is_too_old_is_refused_at_once(federate, monkeypatch):
    monkeypatch.setattr("flwr.__version__", "1.21.0")
    with pytest.raises(FedvisError, match=r"Flower 1\.22 or later"):
        federate(pytest.fail)


def test_a_strategy_keeps_its_own_loop_and_state(federate):
    class Counting(strategies.FedAvg):
        def start(self, *args, **kwargs):
            self.started = True
            return super().start(*args, **kwargs)

    run, _ = federate(strategy=(strategy := Counting()), predict=None)
    assert strategy.started
    assert [(party.scored, party.has_weights) for party in run.roster(2)] == [(False, True)] * 4


def test_without_predict_the_onnx_model_scores_the_weights(tmp_path, grid, x_test):
    def answer(message):
        return reply(message, weights=arrays(**random_weights([2, 4, 3], message.metadata.dst_node_id % 7)))

    start = random_weights([2, 4, 3], 9)
    with Recorder(tmp_path / "run.h5", labels=[0, 1, 2], features=x_test, model=mlp(start)) as recorder:
        record(strategies.FedAvg(), recorder).start(grid(NODES, answer), arrays(**start), 1)
    assert_allclose(
        read_run(recorder.path).scores(1, "node-1"),
        softmax(forward(random_weights([2, 4, 3], 5), x_test)[-1], axis=1),
        atol=1e-6,
    )


def test_a_very_confident_onnx_model_keeps_the_order_of_its_scores(tmp_path, grid):
    start = {name: np.ones_like(weight) for name, weight in random_weights([1, 1], 0).items()}
    features = np.array([[20], [30]], "f4")
    with Recorder(tmp_path / "run.h5", labels=[0, 1], features=features, model=mlp(start)) as recorder:
        record(strategies.FedAvg(), recorder).start(grid(NODES, lambda message: None), arrays(**start), 1)
    run = read_run(recorder.path)
    assert run.log_odds(0, "federated", run.scores(0, "federated")).tolist() == [21, 31]


def test_what_is_no_strategy_is_refused(tmp_path):
    with (
        Recorder(tmp_path / "run.h5") as recorder,
        pytest.raises(FedvisError, match="needs a Flower strategy"),
    ):
        record(strategies.FedAvg, recorder)


def test_the_example_in_the_manual(tmp_path, monkeypatch, grid, x_test):
    monkeypatch.chdir(tmp_path)
    given = {"x_test": x_test, "y_test": [1, 1, 0], "initial_arrays": arrays(w=[0.0, 0.0])}
    exec(example("flower.md", "The server has a test set"), given | {"grid": grid(NODES, reply)})
    assert_allclose(read_run("run.h5").scores(3, "federated"), expit(x_test @ (3 * MEAN_STEP)), rtol=1e-6)


@pytest.mark.parametrize("metric", ["rmse", "dice"])
def test_predict_may_give_a_regressions_predictions_or_values(tmp_path, grid, x_test, metric):
    def predict(weights):
        return x_test @ weights["w"] if metric == "rmse" else {"dice": expit(x_test @ weights["w"])}

    instances = {"targets": [0.5, 1.5, -2.5]} if metric == "rmse" else {"ids": list("abc")}
    with Recorder(tmp_path / "run.h5", **instances) as recorder:
        record(strategies.FedAvg(), recorder, predict).start(grid(NODES, reply), arrays(w=[0.0, 0.0]), 1)
    run, outputs = read_run(recorder.path), x_test @ MEAN_STEP
    if metric == "rmse":
        assert_allclose(run.scores(1, "federated"), outputs, rtol=1e-6)
    else:
        assert_allclose(run.values(1, "federated", "dice"), expit(outputs), rtol=1e-6)
