import json

import numpy as np
import pytest
from scipy.special import softmax

from fedvis import Recorder, attribute
from tests.networks import forward, mlp, random_weights, record

ROWS = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "run.h5"
    return path, record(path, [5, 4, 2], ROWS, features=ROWS, feature_names=list("abcde"))[1]


def test_the_command_gives_what_attribute_gives(command, recorded):
    path, weights = recorded
    found = json.loads(command("explain", path, "--instance", 3, "--json").out)
    expected = attribute(lambda rows: softmax(forward(weights[2, "north"], rows)[-1], 1)[:, 1], ROWS[3], ROWS)
    assert found["parts"] == list("abcde")
    assert [(each["epoch"], each["party"]) for each in found["explanations"]] == list(weights)[3:]
    np.testing.assert_allclose(found["explanations"][0]["values"], expected.values[0], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--instance", 3, "--top", 2], "3 others"),
        (["--instance", 3, "--edit", "a=7"], "a (7)"),
        (["--instance", 3, "--over-epochs"], "under federated"),
        (["--method", "lime", "--samples", 50], "Mean of 20 of 30 instances"),
        (["--cluster", 0, "-k", 1, "--party", "south"], "(cluster 0 of 1 at epoch 2): what"),
        (["--accountability", "epochs", "--samples", 20], "LIME score"),
    ],
)
def test_what_it_prints(command, recorded, arguments, words):
    outcome = command("explain", recorded[0], *arguments)
    assert outcome.code == 0 and words in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--instance", 30], "from 0 to 29"),
        (["--instance", -1], "no instance -1"),
        (["--instance", 1, "--party", "west"], 'no party "west"'),
        (["--instance", 1, "--cluster", 0], "only one of"),
        (["--edit", "a=1"], "--instance"),
        (["--over-epochs"], "--instance"),
        (["--instance", 1, "--every-epoch", "--epoch", 1], "not both"),
        (["--edit", ""], "--edit is empty"),
    ],
)
def test_bad_usage_is_named(command, recorded, arguments, words):
    outcome = command("explain", recorded[0], *arguments)
    assert outcome.code == 2 and words in outcome.err


def test_a_run_without_a_model_says_what_to_record(command, tmp_path):
    with Recorder(tmp_path / "run.h5", labels=[0, 1]) as recorder:
        recorder.log(1, "north", scores=[0.1, 0.9])
    outcome = command("explain", tmp_path / "run.h5", "--instance", 0)
    assert outcome.code == 2 and 'model="model.onnx"' in outcome.err


def test_runs_side_by_side_keep_their_own_graphs_and_ends(command, recorded, tmp_path):
    given = {"features": ROWS, "feature_names": list("abcde")}
    record(deep := tmp_path / "deep.h5", [5, 7, 3, 2], ROWS, **given)
    short, _ = record(tmp_path / "short.h5", [5, 4, 2], ROWS, epochs=1, **given)
    found = json.loads(command("explain", recorded[0], deep, short.path, "--instance", 3, "--json").out)
    alone = json.loads(command("explain", deep, "--instance", 3, "--party", "federated", "--json").out)
    assert [each["party"] for each in found["explanations"]] == ["run", "deep"]
    assert found["explanations"][1]["values"] == alone["explanations"][0]["values"]
    assert found["left_out"] == ['Party "short" has no model at epoch 2. Its run ends at epoch 1.']

    accuracy = np.mean((short.scores(1, "federated") >= 0.5) == short.labels)
    last = command("summary", deep, short.path).out.splitlines()[-1]
    assert last.split()[:6] == ["short", "(ended", "at", "1)", "global", f"{accuracy:.2%}"]


def test_whoever_is_left_out_is_named_with_the_reason(command, tmp_path):
    weights = random_weights([5, 2])
    with Recorder(tmp_path / "run.h5", labels=np.arange(30) % 2, features=ROWS, model=mlp(weights)) as log:
        log.log(1, "sound", weights=weights)
        for name in ("east", "west"):
            log.log(1, name, weights={key: each * np.nan for key, each in weights.items()})
        log.log(1, "vote", role="global", scores=np.zeros(30))
    east, west, vote = command("explain", tmp_path / "run.h5", "--instance", 0).err.splitlines()
    assert '"east" hold NaN' in east and '"west" hold NaN' in west
    assert '"vote" has no weights of its own' in vote and "weights=" not in vote
