import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score

import fedvis
from fedvis.sample import sample_path
from fedvis.view.saved import save_view
from fedvis.view.state import ViewState
from tests.runs import write_run


def test_the_summary_of_the_sample_equals_scikit_learn(command):
    summary = json.loads(command("summary", sample_path(), "--json").out)
    with h5py.File(sample_path()) as file:
        labels, group = file["labels"][:], file["epochs/7"]
        for party, scores in zip(group["parties"].asstr(), group["scores"], strict=True):
            got = [summary["metrics"][name]["7"][party] for name in ("accuracy", "fpr", "fnr")]
            misses = 1 - recall_score(labels, scores >= 0.5, average=None)
            assert got == pytest.approx([accuracy_score(labels, scores >= 0.5), *misses])
    assert (summary["instances"], summary["classes"]) == (len(labels), ["benign", "dga"])


def test_an_undefined_rate_and_an_absent_party_are_null_and_not_zero(command, tmp_path):
    write_run(tmp_path / "r.h5", [0, 0], {1: {"a": [0.1, 0.9]}, 2: {"[b]\x1b": [0.1, 0.2]}})
    metrics = json.loads(command("summary", tmp_path / "r.h5", "--json").out)["metrics"]
    assert (metrics["accuracy"]["1"], metrics["fnr"]["1"]["a"]) == ({"a": 0.5, "[b]\x1b": None}, None)
    last = command("summary", tmp_path / "r.h5").out.splitlines()[-1]
    assert last.split() == ["[b]\\x1b", "local", "100.00%", "0.00%", "n/a", "100.00%", "at", "2"]


def test_a_name_that_the_output_cannot_encode_is_spelled_out(tmp_path):
    write_run(tmp_path / "r.h5", [0, 1], {1: {"東京": [0.1, 0.9]}})
    line = [sys.executable, "-m", "fedvis", "findings", tmp_path / "r.h5"]
    printed = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u6771\u4eac is 100.0%" in printed


def test_the_clusters_command_gives_what_the_api_gives(command, sample):
    printed = json.loads(command("clusters", sample_path(), "--epoch", 3, "-k", 4, "--json").out)
    found = fedvis.cluster(sample, 3, 4)
    assert (printed["epoch"], printed["rest"]) == (3, 0)
    assert [each["size"] for each in printed["clusters"]] == np.bincount(found.members).tolist()
    assert [each["seed"] for each in printed["clusters"]] == found.seeds.tolist()
    assert [each["centre"] for each in printed["clusters"]] == found.centres.tolist()


@pytest.mark.parametrize("name", ["open", "summary", "clusters"])
def test_a_bad_file_gets_its_cause_and_exit_2(command, tmp_path, name):
    write_run(tmp_path / "range.h5", [0, 1], {4: {"north": [0.1, 1.5]}})
    (tmp_path / "cut.h5").write_bytes(sample_path().read_bytes()[:90_000])
    for file, cause in {
        "none.h5": "no such file",
        "range.h5": 'epoch 4, party "north"',
        "cut.h5": "is cut off",
    }.items():
        result = command(name, tmp_path / file)
        assert (result.code, result.out) == (2, "")
        assert file in result.err
        assert cause in result.err.replace(file, "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--epoch", 77], "no epoch 77"),
        (["--tab", "nope"], "The tabs are: overview"),
        (["--size", "big"], "1920x1080"),
    ],
)
def test_a_bad_option_is_refused_before_any_window(command, options, cause):
    result = command("open", "--sample", *options)
    assert result.code == 2
    assert cause in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("display", ["", "not-a-display"])
def test_with_no_display_open_says_what_to_do(command, monkeypatch, display):
    monkeypatch.setenv("DISPLAY", display)
    result = command("open", "--sample")
    assert result.code == 2
    assert "display" in result.err
    assert "fedvis report" in result.err


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [
        (["--help"], {"numpy", "h5py"}),
        (["summary", str(sample_path())], {"numba", "scipy", "torch", "matplotlib"}),
        (["clusters", str(sample_path())], {"sklearn", "torch", "matplotlib"}),
    ],
)
def test_a_command_loads_only_what_it_needs(arguments, unloaded):
    line = [sys.executable, "-X", "importtime", "-m", "fedvis", *arguments]
    for _ in range(2):  # The first may have to compile.
        listing = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    loaded = {row.rpartition("|")[2].strip() for row in listing.splitlines()}
    assert "typer" in loaded
    assert not loaded & unloaded


def test_the_summary_ranks_by_the_metric_and_epoch_asked_for(command, tmp_path):
    first = {"sharp": [0.1, 0.9, 0.2, 0.8], "ordered": [0.6, 0.7, 0.8, 0.9], "right": [0.1, 0.99, 0.6, 0.9]}
    run = write_run(tmp_path / "r.h5", [0, 0, 1, 1], {1: first, 2: {"sharp": [0, 0, 1, 1]}})

    def rows(metric):
        out = command("summary", run.path, "--metric", metric, "--epoch", 1).out
        return [line.split() for line in out.splitlines()[-3:]]

    assert [(row[0], row[5]) for row in rows("AUC")[:1]] == [("ordered", "1.0000")]
    assert [row[0] for row in rows("f1")] == ["right", "ordered", "sharp"]
    assert [row[0] for row in rows("log_loss")] == ["ordered", "sharp", "right"]
    assert "It has: accuracy, fpr" in command("summary", run.path, "--metric", "speed").err


def test_one_epoch_has_no_best(command, tmp_path):
    run = write_run(tmp_path / "r.h5", [0, 1], {1: {"a": [0.1, 0.9]}})
    assert "best" not in command("summary", run.path).out


def test_a_ctrl_c_inside_a_callback_from_c_still_stops_the_command():
    program = """
import ctypes, signal, time
from fedvis.cli import main
def work(*_, **__):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    for _ in range(300):
        time.sleep(0.1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
main.application = lambda: work
main.main([])
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "")


def test_a_view_of_one_run_of_a_sweep_gives_that_run_s_clusters(command, tmp_path):
    (sweep := tmp_path / "sweep").mkdir()
    for name, size in (("a", 30), ("b", 31)):
        with fedvis.Recorder(sweep / f"{name}.h5", targets=np.arange(size)) as recorder:
            recorder.log(1, "federated", role="global", predictions=np.arange(size)[::-1])
    save_view(ViewState(1).with_member("a", 1), view := tmp_path / "view.json")
    alone = command("clusters", sweep / "a.h5").out
    assert "residual" in alone and command("clusters", sweep, "--view", view).out == alone
