from dataclasses import replace

import numpy as np
import pytest

from fedvis import performance
from fedvis.errors import MissingData
from fedvis.evaluation.masks import mask
from fedvis.features.federation.compute import (
    class_distribution,
    costs,
    learning_curves,
    participation,
    topology,
)
from fedvis.features.federation.panels import AGAINST, layout
from fedvis.features.panel import placed
from fedvis.plot.scene import Raster, Rect
from fedvis.run import Recorder, read_run, side_by_side
from fedvis.run.metrics import ACCURACY, Logged
from fedvis.run.task import task_of
from fedvis.view.selection import TruthIs
from fedvis.view.state import first_state
from tests.plot.test_layout import clashes
from tests.runs import random_run

NAN = np.nan


def logged_run(path, notes=None, pace=1):
    """c fails in epoch 2 and b sits out epoch 3. Only epoch 2 has the global model's own seconds."""
    with Recorder(path, labels=[0, 1], classes=["cat", "dog"], notes=notes) as recorder:
        recorder.log(0, "all", role="global", scores=[1, 0])
        for epoch, seconds in {
            1: {"a": 1, "b": 1.5, "c": 4},
            2: {"a": 1, "b": 2},
            3: {"a": 1, "c": 3},
        }.items():
            for name, took in seconds.items():
                held = {"class_count/cat": 10 * epoch} | ({"class_count/dog": 5} if name == "a" else {})
                costs = {"seconds": pace * took, "bytes_up": 1000, "bytes_down": 500, "epsilon": epoch}
                recorder.log(epoch, name, examples=ord(name), metrics=held | costs)
            recorder.log(
                epoch,
                "all",
                role="global",
                scores=[0, epoch > 1],
                metrics={"seconds": 5} if epoch == 2 else None,
            )
        recorder.log(2, "c", metrics={"failed": 1, "bytes_down": 500})
    return read_run(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return logged_run(tmp_path_factory.mktemp("federation") / "r.h5")


def scenes(run, state=None, size=(1260, 690)):
    state = state or first_state(run)
    for panel, rect in placed(layout(run, state), Rect(0, 0, *size)):
        try:
            yield panel.name, panel.scene(run, state, rect.width - 24, max(rect.height - 60, 22))
        except MissingData as error:
            yield panel.name, str(error)


def test_who_took_part_and_who_failed(run):
    matrix = participation(run)
    table = matrix.table
    np.testing.assert_array_equal(table.dense().T, [[97, 97, 97], [98, 98, NAN], [99, NAN, 99]])
    assert (table.epochs, table.sizes.tolist(), table.cell(2, "b")) == ((1, 2, 3), [3, 2, 3], None)
    assert np.flatnonzero(matrix.failed).tolist() == [table.cell(1, "c")]
    assert participation(run, ("b",)).table.parties == ("a", "c")


def test_a_straggler_takes_over_twice_the_median_of_the_others(run):
    matrix = costs(run, "seconds")
    assert matrix.table.parties == ("a", "b", "c")
    assert np.flatnonzero(matrix.straggling).tolist() == [matrix.table.cell(row, "c") for row in (0, 2)]


def test_the_class_counts_are_the_last_that_each_party_logged(run):
    assert class_distribution(run, 3).counts.tolist() == [[30, 5], [20, 0], [30, 0]]
    assert class_distribution(run, 0).counts.tolist() == [[10, 5], [10, 0], [10, 0]]


def test_a_label_that_a_party_holds_leads_to_the_instances_that_have_it(tmp_path):
    truth = {"labels": [[1, 0], [1, 1], [0, 1]], "classes": ["cat", "dog"], "task": "multilabel"}
    with Recorder(tmp_path / "r.h5", **truth) as recorder:
        recorder.log(1, "a", metrics={"class_count/cat": 3, "class_count/dog": 5})
    run = read_run(tmp_path / "r.h5")
    rows = [np.flatnonzero(mask(run, each)).tolist() for each in class_distribution(run, 1).selections]
    assert rows == [[0, 1], [1, 2]]


def test_time_and_bytes_add_up(run, tmp_path):
    def spent(run, against):
        return learning_curves(run, ACCURACY, against, task_of(run)).spent.T.tolist()

    assert spent(run, "seconds") == [[0, 4, 9, 12]]
    assert spent(run, "bytes") == [[0, 4500, 8000, 11000]]
    curves = learning_curves(run, ACCURACY, "epochs", task_of(run))
    assert curves.result.table.dense(curves.parties).ravel().tolist() == [0, 0.5, 1, 1]
    both = side_by_side([run, logged_run(tmp_path / "slow.h5", pace=2)])
    assert spent(both, "seconds") == [[0, 4, 9, 12], [0, 8, 13, 19]]


def test_an_epoch_of_unknown_cost_is_not_free(tmp_path):
    with Recorder(tmp_path / "r.h5") as recorder:
        for epoch, metrics in enumerate([{"seconds": 2}, {}, {"seconds": 2}]):
            recorder.log(epoch, "a", metrics=metrics | {"accuracy": 0.5})
    run = read_run(tmp_path / "r.h5")
    found = learning_curves(run, Logged.named("accuracy"), "seconds", task_of(run))
    np.testing.assert_array_equal(found.spent.ravel(), [2, NAN, NAN])


def test_simulated_times_and_reconstructions_say_so(run, tmp_path):
    notes = {
        "simulated": ["seconds"],
        "reconstruction": "It is rebuilt.",
        "graph": {"hubs": {"all": ["a", "b"]}},
    }
    made_up = logged_run(tmp_path / "made-up.h5", notes)
    for shown in (made_up, side_by_side([made_up, run])):
        drawn = dict(scenes(shown, AGAINST.put(first_state(shown), "seconds")))
        assert "simulated seconds" in drawn["costs"].texts
        assert "simulated seconds so far" in drawn["progress"].texts
        assert "simulated" in performance(shown, "seconds").name
        assert drawn["reconstruction"].texts == ["It is rebuilt."]
    assert "A reconstruction" in dict(scenes(made_up))["topology"].texts
    assert not [text for _, scene in scenes(run) for text in scene.texts if "simulated" in text]


@pytest.mark.parametrize("graph", [None, "ring", {"hubs": 3}, {"hubs": {"h": [1]}}, {"hubs": {}, "links": 1}])
def test_hubs_come_from_the_parents_where_no_sound_graph_is_noted(tmp_path, graph):
    with Recorder(tmp_path / "r.h5", notes={"graph": graph}) as recorder:
        for epoch in (1, 2):
            for name, hub in {"a": "east", "b": "east", "c": "west"}.items():
                recorder.log(epoch, name, examples=1, parent=hub if epoch > 1 else None)
            for hub in ("east", "west"):
                recorder.log(epoch, hub, role="global", examples=1)
    assert topology(read_run(tmp_path / "r.h5")).hubs == (("east", ("a", "b")), ("west", ("c",)))


def test_a_run_of_scores_alone_says_what_to_log(tmp_path):
    drawn = dict(scenes(random_run(tmp_path / "r.h5")))
    assert "took part" in drawn["participation"].texts
    assert ("class_count/" in drawn["holdings"], "bytes_up" in drawn["costs"]) == (True, True)
    assert "epsilon" in " ".join(drawn["privacy"].texts)


@pytest.mark.parametrize(("parties", "epochs", "classes"), [(1, 1, 2), (9, 12, 10), (120, 40, 100)])
def test_labels_keep_clear(tmp_path, parties, epochs, classes):
    random, names = np.random.default_rng(0), [f"hospital of district {index}" for index in range(parties)]
    graph = {
        "hubs": {f"server {hub}": names[hub::4] for hub in range(4)},
        "links": [["server 0", "server 2"]],
    }
    with Recorder(tmp_path / "r.h5", notes={"graph": graph}) as recorder:
        for epoch in range(epochs):
            held = {f"class_count/kind {c}": c * 100 for c in range(classes) if not epoch}
            metrics = [
                held | {"seconds": random.exponential(9), "failed": random.random() < 0.1, "accuracy": 0.5}
                for _ in names
            ]
            recorder.log_epoch(
                1000 + epoch, names, [None] * parties, examples=[12_345] * parties, metrics=metrics
            )
    assert {
        name: found[:3]
        for name, scene in scenes(read_run(tmp_path / "r.h5"))
        if (found := list(clashes(scene)))
    } == {}


def test_with_a_real_mouse(driver, run):
    driver.open(run, replace(first_state(run), tab="federation"))
    driver.click("participation", driver.where("participation", "×"))
    assert driver.state.epoch == 2
    assert "gave no model" in driver.window.app.workspace.pointer.hovered.tip
    driver.click("progress", (60, 200))
    assert driver.state.epoch == 0
    driver.choose("against", "bytes")
    driver.choose("cost", "bytes sent")
    assert ("kB so far" in driver.texts("progress"), "kB sent" in driver.texts("costs")) == (True, True)
    driver.click("holdings", driver.where("holdings", "5"))
    assert (driver.state.tab, driver.state.scope) == ("overview", TruthIs((1,)))


def test_runs_side_by_side_are_not_told_what_to_log(run, tmp_path):
    drawn = dict(scenes(side_by_side([run, logged_run(tmp_path / "slow.h5", pace=2)])))
    assert list(drawn) == ["progress", "costs"] and "?" in drawn["costs"].texts


def test_a_crowd_keeps_its_stragglers_values_and_every_servers_name(tmp_path):
    names = [f"p{index}" for index in range(30)]
    graph = {"hubs": {f"server-{hub + 1}": names[hub::9] for hub in range(9)}}
    with Recorder(tmp_path / "r.h5", notes={"graph": graph}) as recorder:
        for epoch in range(41):
            recorder.log_epoch(epoch, names, metrics=[{"seconds": 9 if n == "p0" else 1} for n in names])
    drawn = dict(scenes(read_run(tmp_path / "r.h5")))
    _, values, marks = (mark for mark in drawn["costs"].marks if isinstance(mark, Raster))
    assert values.image.shape[1] > values.rect.width - 41
    assert 0 < marks.image[0, :, 3].mean() < 0.5
    assert set("123456789") <= set(drawn["topology"].texts)
