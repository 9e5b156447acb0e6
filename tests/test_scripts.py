"""The scripts, on inputs that take seconds. Their timings mean nothing at this size, and are not checked."""

import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from tests.conftest import ROOT

pytest.importorskip("torch")

from fedvis.run import read_run
from fedvis.simulate import Settings
from scripts.benchmarks._inputs import large_run
from tests.manual_files import Files

TOPICS = [topic.name for topic in pkgutil.iter_modules([ROOT / "scripts/benchmarks"]) if topic.name[0] != "_"]
NEED_PEERS = ("stepping", "window")  # They load faiss and datashader, of the extra `benchmark`.


def benchmark(topic):
    return import_module(f"scripts.benchmarks.{topic}")


def tiny_settings(task, **choices):
    small = {"rows": 60, "instances": 100, "parties": 4, "network": "small", "width": 8, "threads": 1}
    return Settings(task, **choices | small | {"device": "cpu"})


@pytest.fixture
def run_main(monkeypatch, capsys):
    """Call a script's `main` with these arguments and no further process. Gives the cells of its tables."""

    def run(script, *arguments):
        monkeypatch.setattr(script, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
        monkeypatch.setattr(sys, "argv", ["script", *map(str, arguments)])
        script.main()
        lines = capsys.readouterr().out.splitlines()
        return [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]

    return run


@pytest.mark.parametrize("topic", TOPICS)
def test_a_benchmarks_imports_resolve(topic):
    """This is all that is checked of those that need a screen, gigabytes or minutes."""
    if topic in NEED_PEERS and not find_spec("faiss"):
        pytest.skip("the extra `benchmark` is absent")
    benchmark(topic)


def test_the_bandwidth_benchmark_runs_every_kernel(monkeypatch):
    monkeypatch.setattr(script := benchmark("bandwidth"), "MILLION", 200)
    rows = list(script.rows())
    assert len(rows) > 5 and all("GB/s" in row.measured for row in rows)


def test_the_curves_benchmark_agrees_with_scikit_learn_and_draws_its_tabs(tmp_path):
    script, run = benchmark("curves"), large_run(tmp_path / "run.h5", 500, real=False, epochs=2)
    assert len(list(script.against_scikit_learn(run, "tiny"))) == 5  # It asserts that the two AUCs are equal.
    assert script.tabs(run, "tiny").measured.count(" ms") == 4


def test_the_findings_benchmark_finds_what_it_plants(tmp_path):
    rows = benchmark("findings").error_rates(tmp_path / "run.h5", clean=0, planted=1)
    planted = [row.met for row in rows if row.work.startswith("planted")]
    assert len(planted) > 3 and all(planted)


def test_the_importing_benchmark_imports_its_table(tmp_path, monkeypatch):
    script = benchmark("importing")
    monkeypatch.setattr(script, "ROWS", 30 * script.EPOCHS * len(script.PARTIES))
    script.write_table(path := tmp_path / "long.csv", script.Table("long", "text", "shuffled"))
    script.convert(path)
    run = read_run(tmp_path / "long.h5")
    assert (run.size, len(run.epochs), sorted(run.parties)) == (30, script.EPOCHS, script.PARTIES)


def test_the_simulating_benchmark_trains_the_run_that_it_times(tmp_path):
    settings = Settings("iris", epochs=2, device="cpu")
    rows = list(benchmark("simulating").default_run(settings, tmp_path / "run.h5"))
    assert [row.work for row in rows] == ["simulate iris", "record iris"]
    assert read_run(tmp_path / "run.h5").epochs == [0, 1, 2]


def test_the_landscape_trials_measure_each_run_against_the_iid_one(tmp_path, monkeypatch, run_main):
    from scripts import landscape_trials as script

    images, labels = (
        np.random.default_rng(0).integers(256, size=(600, 28, 28), dtype="u1"),
        np.arange(600) % 10,
    )
    np.savez(data := tmp_path / "set.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    monkeypatch.setattr(script, "Settings", tiny_settings)
    monkeypatch.setattr(script, "EPOCHS", 1)
    monkeypatch.setattr(script, "STARTS", {"random": 0})
    header, _, *rows = run_main(script, data, "--seeds", 1)
    distances = {row[1]: float(row[header.index("distance from IID")].split()[0]) for row in rows}
    assert distances.pop("IID") == 0 and len(distances) == 3 and min(distances.values()) > 0


def test_the_audit_trials_count_runs_and_attackers(tmp_path, monkeypatch, run_main):
    from scripts.audit import trials

    small = replace(
        trials.HELD_OUT, tables=["digits"], networks=["dense"], parties=[6], epochs=[3], alphas=[1e3]
    )
    monkeypatch.setattr(trials, "HELD_OUT", replace(small, jitters=[0]))
    monkeypatch.setattr(trials, "SUITES", {"ordinary": 1, "colluders": 1})
    rows = {row[0]: row[1:3] for row in run_main(trials, tmp_path)}
    assert (rows["ordinary: all"], rows["colluders: alie"]) == (["1", "0 of 1"], ["1", "2 of 2"])


def test_the_accountability_script_prints_a_row_for_each_epoch(tmp_path, monkeypatch, capsys):
    from scripts import accountability as script

    monkeypatch.setattr(script, "Settings", partial(tiny_settings, epochs=1))
    monkeypatch.setattr("fedvis.features.explain.accountability.INSTANCES", 1)
    monkeypatch.setattr(script, "PACKAGE_DEFAULTS", dict.fromkeys(script.PACKAGE_DEFAULTS, 200))
    script.main(Files(tmp_path)["KDDTrain+.txt"])
    *_, private = tables = capsys.readouterr().out.split(", across ")
    rows = [line.split() for line in private.splitlines() if "%" in line]
    assert len(tables) == 4 and [(row[0], len(row)) for row in rows] == [("0", 12), ("1", 12)]
