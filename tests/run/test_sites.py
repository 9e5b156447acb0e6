"""Test sets by site: `add_site` and `on=` give the run that a pooled set with a column "site" gives."""

import os
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fedvis import FedvisError, Recorder
from fedvis.run import read_run, save_run
from fedvis.run.recording import log_writer
from fedvis.run.storage import saving
from fedvis.run.storage.wal import parts_folder

NAN = np.nan
OWNERS = np.repeat(["south", "north", "east"], [5, 3, 4])
TASKS = {  # the instances, the task, and what a party gives
    "two classes": ({"labels": np.arange(12) % 2}, None, "logits", lambda rng: rng.normal(0, 60, 12)),
    "text labels": (
        {"labels": np.resize(["cat", "dog", "owl"], 12)},
        None,
        "scores",
        lambda rng: rng.dirichlet([1, 1, 1], 12),
    ),
    "regression": ({"targets": np.arange(12) * 1.5}, None, "predictions", lambda rng: rng.normal(0, 9, 12)),
    "multilabel": ({"labels": np.eye(12, 2)}, "multilabel", "scores", lambda rng: rng.random((12, 2))),
    "values": ({"ids": np.arange(12) + 100}, None, None, None),
}


def contents(run):
    """All that a run holds, as plain values."""
    columns = {name: vars(run.column(name)) for name in run.column_names}
    truth = [run.kind, run.classes, run.labels, run.targets, run.label_matrix, run.groups, run.sample_weight]
    instances = [list(run.text or ()), run.features, dict(run.categories), run.images, columns]
    epochs = {
        epoch: [
            run.roster(epoch),
            vars(scores := run.epoch_scores(epoch)),
            [vars(run.instance_scores(epoch, row)) for row in (0, run.size - 1)],
            [run.log_odds(epoch, *pair) for pair in zip(scores.parties, scores.values, strict=True)],
            {name: vars(run.epoch_values(epoch, name)) for name in run.value_names},
        ]
        for epoch in run.epochs
    }
    return truth, instances, epochs


@pytest.mark.parametrize("between", ["nothing", "close", "detach"])
@pytest.mark.parametrize("name", TASKS)
def test_sites_that_join_one_by_one_make_the_pooled_run(tmp_path, name, between):
    """In epoch n, the n-th site joins. The recorder may change after each."""
    truth, task, output, draw = TASKS[name]
    rng = np.random.default_rng(0)
    features = pd.DataFrame({"size": rng.random(12), "port": rng.choice(["tcp", "udp", "icmp", None], 12)})
    instances = truth | {
        "text": np.array([f"t{i}" for i in range(12)]),
        "features": features,
        "images": rng.random((12, 2, 2)),
        "groups": rng.choice(["p", "q", "r", "s"], 12),
        "sample_weight": rng.random(12),
        "columns": pd.DataFrame({"site": OWNERS, "age": rng.random(12), "sex": rng.choice(["f", "m"], 12)}),
    }
    pooled = Recorder(tmp_path / "pooled.h5", task=task, **instances)
    recorder, sites = Recorder(path := tmp_path / "sites.h5", task=task), list(dict.fromkeys(OWNERS))
    snapshots = []
    for epoch in range(3):
        for site in sites[: epoch + 1]:
            own = site == OWNERS
            recorder.add_site(site, **{key: value[own] for key, value in instances.items()})
            for party, role in ("federated", "global"), (site, "personal"):
                results = {output: draw(rng)[own]} if output else {}
                results |= {"values": {"loss": rng.random(own.sum())}, "role": role}
                recorder.log(epoch, party, on=site, **results)
                pooled.log(epoch, party, rows=own, **results)
        snapshots.append((read_run(path), contents(read_run(path))))
        if between != "nothing":
            getattr(recorder, between)()
            recorder = Recorder(path, task=task, resume=True)
    expected = contents(read_run(tmp_path / "pooled.h5"))
    np.testing.assert_equal(contents(read_run(path)), expected)
    assert set(recorder.sites) == set(sites)
    recorder.close()
    assert read_run(path).finished and not parts_folder(path).exists()
    np.testing.assert_equal(contents(read_run(path)), expected)
    for snapshot, then in snapshots:
        np.testing.assert_equal(contents(snapshot), then)
        np.testing.assert_equal(contents(snapshot.refreshed()), expected)
        assert (snapshot.stamp(0) == snapshot.refreshed().stamp(0)) <= (snapshot.size == 12)


def test_a_site_may_join_a_pooled_set_and_an_epoch_that_was_logged(path):
    pooled = {"labels": [0, 1, 1], "columns": {"site": ["b", "a", "b"], "ward": [1, 2, 3]}}
    with Recorder(path, **pooled) as recorder:
        recorder.log(1, "all", scores=[0.25, 0.5, 0.75])
        recorder.log(1, "some", on="b", scores=[1], rows=[1], metrics={"loss": 2})
        recorder.add_site("c", labels=[1, 0], columns={"ward": ["icu", None], "age": [70, 80]})
        recorder.log(1, "all", on="c", predictions=[1, 0])
        for site in "ac":
            with pytest.raises(FedvisError, match="already"):
                recorder.log(1, "all", on=site, scores=[0.5], rows=[0])
    with Recorder(path, **pooled, resume=True) as recorder:
        recorder.add_site("b", labels=[0, 1])
    run = read_run(path)
    assert_array_equal(run.epoch_scores(1).values, [[0.25, 0.5, 0.75, 1, 0], [NAN, NAN, 1, NAN, NAN]])
    assert run.party("some").site_metrics == {"loss": {"b": 2}}
    assert run.column("ward").categories == ("1", "2", "3", "icu")
    assert_array_equal(run.column("age").values, [NAN, NAN, NAN, 70, 80])


@pytest.mark.parametrize(
    ("site", "instances", "cause"),
    [
        ("north", {"labels": [1, 0], "features": [[1], [2]]}, "other instances"),
        ("south", {"targets": [1.5], "features": [[1]]}, "regression"),
        ("south", {"labels": [2], "features": [[1]]}, "2 classes"),
        ("south", {"labels": ["no", "yes"], "features": [[1], [2]]}, "classes="),
        ("south", {"labels": [1]}, "features="),
        ("south", {"labels": [1], "features": [[1, 2]]}, "x1"),
        ("south", {"labels": [1], "features": [[1]], "sample_weight": [2]}, "sample_weight="),
        ("south", {"labels": [1], "features": [[1]], "columns": {"site": ["east"]}}, "other sites"),
        ("south", {}, "no instances"),
        ("", {"labels": [1]}, "a name"),
    ],
)
def test_a_site_that_does_not_fit_is_refused_and_leaves_nothing(path, site, instances, cause):
    with Recorder(path) as recorder:
        recorder.add_site("north", labels=[0, 1], features=[[1], [2]])
        recorder.log(1, "federated", on="north", scores=[0.25, 0.5])
        before = set(parts_folder(path).iterdir())
        with pytest.raises(FedvisError, match=cause):
            recorder.add_site(site, **instances)
        with pytest.raises(FedvisError, match="add_site"):
            recorder.log(1, "federated", on="south", scores=[0.5])
        assert set(parts_folder(path).iterdir()) == before
    assert read_run(path).labels.tolist() == [0, 1]


def test_sites_that_each_resume_the_run_abandon_nothing(path):
    for epoch, site in (1, "north"), (2, "north"), (1, "south"), (2, "south"):
        with Recorder(path, resume=True) as recorder:
            recorder.log(epoch, "federated", role="global", on=site, metrics={"accuracy": epoch / 4})
    run = read_run(path)
    assert (run.finished, run.abandoned) == (True, [])
    assert run.party("federated").site_metrics == {"accuracy": {"north": 0.5, "south": 0.5}}


def test_a_new_site_loses_nothing_that_the_file_held(path):
    with Recorder(path, targets=[1]) as recorder:
        recorder.log(2, "federated", role="global", predictions=[5], weights=[np.ones(2)])
    with Recorder(path, resume=True) as recorder:
        recorder.resume_from(1)
        recorder.add_summary("east", b"kept")
    with h5py.File(path, "r+") as file:
        file["mine"], file.attrs["author"] = [7], "me"
    with Recorder(path, resume=True) as recorder:
        recorder.add_site("north", targets=[2])
    with h5py.File(path) as file:
        assert (file["mine"][0], file.attrs["author"]) == (7, "me")
    assert read_run(path).received["east"] == b"kept"
    (abandoned,) = read_run(path).abandoned
    assert_array_equal(abandoned.scores(2, "federated"), [5, NAN])
    assert abandoned.weights(2, "federated")["0"].tolist() == [1, 1]


def test_resuming_copies_nothing_and_closing_copies_once(path, monkeypatch):
    Recorder(path, labels=[0, 1]).close()
    copies, reader = [], read_run(path)
    for module in saving, log_writer:
        monkeypatch.setattr(module, "copy_file", lambda *paths: copies.append(shutil.copyfile(*paths)))
    with Recorder(path, resume=True) as recorder:
        recorder.log(1, "north", scores=[0, 1])
        assert (copies, reader.refreshed().epochs, reader.refreshed().finished) == ([], [1], False)
    assert len(copies) == 1 and reader.refreshed().finished


def test_metrics_that_are_added_later_move_no_array(path, monkeypatch):
    with Recorder(path, labels=[0, 1]) as recorder:
        for epoch in (1, 2, 3):
            recorder.log(epoch, "north", scores=[0, epoch / 4], weights=[np.ones(2)], metrics={"loss": epoch})
    before, fill, filled = read_run(path), saving._fill, set()
    monkeypatch.setattr(saving, "_fill", lambda *given: (filled.add(given[1].path), fill(*given)))
    with Recorder(path, resume=True) as recorder:
        for epoch in (1, 2, 3):
            recorder.log(epoch, "north", metrics={"cost": 5}, examples=7)
            recorder.log(epoch, "north", metrics={"cost": 6}, on="west")
        recorder.log(3, "north", values={"dice": [0.5, 1]})
    assert filled == {"epochs/3"}
    for epoch in (run := read_run(path)).epochs:
        (party,) = run.roster(epoch)
        assert (party.metrics, party.site_metrics) == ({"loss": epoch, "cost": 5}, {"cost": {"west": 6}})
        assert party.examples == 7 and run.stamp(epoch)[-1] != before.stamp(epoch)[-1]
        assert run.scores(epoch, "north").tolist() == [0, epoch / 4]
        assert run.weights(epoch, "north")["0"].tolist() == [1, 1]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes.")
def test_a_private_run_stays_private_when_a_site_joins(path):
    Recorder(path).close()
    path.chmod(0o600)
    with Recorder(path, resume=True) as recorder:
        recorder.add_site("north", labels=[0, 1])
        assert parts_folder(path).stat().st_mode & 0o777 == 0o700
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_log_of_a_job_that_detaches_stays_short(path, monkeypatch):
    monkeypatch.setattr(log_writer, "MAX_SEGMENTS", 3)
    for epoch in range(10):
        recorder = Recorder(path, labels=[0, 1], resume=True)
        recorder.log(epoch, "federated", role="global", scores=[0, epoch / 16])
        recorder.detach()
        assert len(list(parts_folder(path).glob("*.index"))) <= 3 and not read_run(path).finished
    run = read_run(path)
    assert [16 * run.scores(epoch, "federated")[1] for epoch in run.epochs] == list(range(10))


def test_a_backup_that_lacks_a_site_ends_before_it(path):
    recorder = Recorder(path)
    recorder.log(1, "federated", metrics={"loss": 1})
    recorder.add_site("north", labels=[0, 1])
    recorder.log(2, "federated", on="north", scores=[0, 1])
    next(parts_folder(path).glob("*.attachment")).unlink()
    assert (read_run(path).size, read_run(path).epochs) == (0, [1])


def test_summaries_are_kept_by_site(path):
    with Recorder(path) as recorder:
        recorder.add_summary("north/1", b"old")
        recorder.add_summary("south", b"")
        live = read_run(path)
    with Recorder(path, resume=True) as recorder:
        assert dict(live.received) == {"north/1": b"old", "south": b""}
        recorder.add_summary("north/1", b"new")
        assert live.refreshed().received["north/1"] == b"new"
    save_run(read_run(path), copy := path.with_name("copy.h5"))
    assert dict(read_run(copy).received) == {"north/1": b"new", "south": b""}
