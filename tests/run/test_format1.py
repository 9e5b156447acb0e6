"""format1.h5 uses every feature of format 1. It is never written again: every later fedvis must read it."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fedvis.run import Party, Role, TextEncoding, read_run, save_run


@pytest.fixture(params=["as it is", "saved again"])
def run(request, path):
    run = read_run(Path(__file__).with_name("format1.h5"))
    if request.param == "as it is":
        return run
    save_run(run, path)
    return read_run(path)


def test_instances(run):
    assert (run.labels.tolist(), run.classes) == ([0, 2, -1], ["benign", "dga", "tunnel"])
    assert list(run.text) == ["a.com", "bücher.de", ""]
    assert (run.feature_names, run.categories) == (["size", "protocol"], {"protocol": ("tcp", "udp")})
    assert_array_equal(run.features, [[1.5, 0], [np.nan, 1], [3, np.nan]])
    assert_array_equal(run.images, np.arange(36, dtype="u1").reshape(3, 2, 2, 3), strict=True)
    assert run.column_names == ["site", "bytes/s"]
    assert (run.column("site").values.tolist(), run.column("site").categories) == (
        [0, 1, -1],
        ("north", "south"),
    )
    assert run.column("bytes/s").values.tolist() == [10, 20, 30]


def test_model_and_notes(run):
    assert run.weights(-1, "federated") and all(
        name.encode() in run.model for name in run.weights(-1, "federated")
    )
    assert_array_equal(run.model_inputs, np.eye(3, 2))
    assert run.encoding == TextEncoding("abc", 2, (4, 5, 6), "right", "start", 1, 2, False, True)
    assert run.notes == {"settings": {"seed": 1}}


def test_epochs(run):
    assert (run.finished, run.epochs) == (True, [-1, 2])
    assert run.roster(-1) == (Party("federated", Role.GLOBAL, has_weights=True),)
    metrics = {"loss": 0.5, "class_count/dga": 7}
    assert run.roster(2) == (
        Party("north/1", Role.LOCAL, "north", "federated", False, True, True, 120, metrics),
        Party("south", Role.LOCAL, "south", "federated", metrics={"failed": 1}),
        Party("alone", Role.STANDALONE, "south", "federated", hard=True, scored=True),
        Party("federated", Role.GLOBAL, None, "federated", scored=True),
    )
    scores = run.epoch_scores(2)
    assert (scores.parties, scores.complete) == (("north/1", "alone", "federated"), False)
    assert_array_equal(
        scores.values, [[[0.5, 0.25, 0.25], [np.nan] * 3, [0, 0, 1]], np.eye(3)[[1, 2, 0]], np.eye(3)]
    )
    assert_array_equal(run.instance_scores(2, 1).values, scores.values[:, 1:2])
    weights = run.weights(2, "north/1")
    assert_array_equal(weights["half"], np.array([[0.5, 2]], "f2"), strict=True)
    assert_array_equal(weights["steps"], np.array(9, "i8"), strict=True)
