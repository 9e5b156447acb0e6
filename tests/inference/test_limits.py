import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, parser
from scipy.special import softmax

from fedvis import FedvisError, Recorder
from fedvis.cli.main import main
from fedvis.inference import watch
from fedvis.inference.model import Model
from fedvis.progress import Cancelled, listening
from tests.inference import greedy

ROOT = Path(__file__).parents[2]
ROWS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)


def added(data):
    """What the model adds to each row."""
    return np.unique(Model(data).using().logits(np.zeros((2, 4), np.float32))).item()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (greedy.sized("big = ConstantOfShape(size)"), "more than 4 GB"),
        (greedy.sized("big = Expand(one, size)"), "more than 4 GB"),
        (greedy.sized("big = Tile(one, size)"), "more than (4 GB|4294967296 bytes)"),
        (greedy.counting(), "more than 4 GB"),
        (greedy.looping(), "more than 65,536 times"),
        (greedy.splitting(500_000_000, 0), "more than 65,536 times"),
        (greedy.nested_functions(40), "more than 2 MB"),
        (greedy.repeated_text(), "text tensors"),
        (greedy.sparse(), "sparse tensor"),
    ],
    ids=["constant", "expand", "tile", "range", "loop", "split", "functions", "text", "sparse"],
)
def test_a_small_file_that_asks_for_too_much_is_refused(data, cause):
    with pytest.raises(FedvisError, match=cause):
        added(data)


def test_loops_splits_and_functions_within_the_limits_give_their_values():
    assert added(greedy.looping(75)) == -1
    assert added(greedy.splitting(300, 2)) == 300
    assert added(greedy.nested_functions(3)) == 1


def test_a_function_that_calls_itself_is_refused():
    function = '<domain: "own", opset_import: ["own": 1]> f (a) => (b) { b = own.f(a) }'
    with pytest.raises(FedvisError, match="more than 2 MB"):
        Model(greedy.model("big = own.f(one)", function))


def test_a_branch_may_read_what_lies_around_it():
    body = """
        two = Add(one, one)
        yes = Constant<value = bool {1}>()
        big = If(yes) <then_branch = a () => (float[1] b) { b = Neg(two) },
                       else_branch = c () => (float[1] d) { d = Abs(one) }>
    """
    assert added(greedy.model(body)) == -2


def test_classes_may_have_names():
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        named (float[N, 4] x) => (string[N] name, float[N, 3] y) {
            label, y = ai.onnx.ml.LinearClassifier<
                classlabels_strings = ["cat", "dog", "eel"], post_transform = "SOFTMAX",
                coefficients = [1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0],
                intercepts = [0.0, 0.0, 0.0]>(x)
            place = ArgMax<axis = 1, keepdims = 0>(y)
            name = Gather(names, place)
        }
    """)
    model.graph.initializer.append(helper.make_tensor("names", onnx.TensorProto.STRING, [3], [b"name"] * 3))
    found = Model(model.SerializeToString()).using().scores(ROWS)
    np.testing.assert_allclose(found, softmax(ROWS[:, :3], axis=1), atol=1e-6)


def test_a_batch_that_does_not_fit_is_run_in_smaller_ones():
    found = Model(greedy.attending(20_000_000)).using().logits(np.zeros((60, 4), np.float32))
    assert (found == 20_000_000).all()


def test_a_scan_without_end_is_stopped_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(watch, "MOST_SECONDS", 0.3)
    with pytest.raises(FedvisError, match=r"stopped after 0\.3 seconds"):
        added(greedy.scanning())


def test_cancelling_stops_a_running_model():
    def cancel(*_):
        raise Cancelled

    with listening(cancel), pytest.raises(Cancelled):
        added(greedy.scanning())


def test_a_run_of_weights_with_such_a_model_gives_a_message(tmp_path, capsys):
    model = onnx.load_model_from_string(greedy.sized("wide = ConstantOfShape(size) big = Add(wide, w)"))
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT, [1], [0]))
    path, data = tmp_path / "run.h5", model.SerializeToString()
    with Recorder(path, labels=np.arange(64) % 4, features=ROWS, model=data) as recorder:
        recorder.log(epoch=1, party="north", weights={"w": np.ones(1, np.float32)})
    with pytest.raises(SystemExit, match="2"):
        main(["summary", str(path)])
    assert "more than 4 GB" in capsys.readouterr().err


def test_the_limit_holds_with_more_weights_loaded_than_it_allows():
    program = """
import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
configure = onnxruntime.OrtArenaCfg
onnxruntime.OrtArenaCfg = lambda _: configure({"max_mem": 4 << 20})
from fedvis.inference.model import Model
from tests.inference.greedy import sized
from tests.networks import mlp, random_weights
models = [Model(mlp(random_weights([4, 500, 500, 3]))) for _ in range(8)]
for model in [*models, Model(sized("big = ConstantOfShape(size)", 3_000_000))]:
    model.using().scores(np.ones((1, 4), "f4"))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert "TooLarge" in ended.stderr
