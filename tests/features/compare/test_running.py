"""A sweep whose runs crash, are still going, or come and go while it is open."""

import math

import numpy as np
import pytest
from scipy import stats

import fedvis
from fedvis import Recorder
from fedvis.features.compare import panels
from fedvis.features.compare.compute import Question, disagreements
from fedvis.importers import sweeps
from fedvis.view.state import first_state
from tests.features.compare.sweeps import LABELS, SITES, write_logged, write_sweep

AVG, PROX = [0.7, 0.6, 0.65], [0.9, 0.85, 0.8]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "_REST", 0)
    return write_sweep(tmp_path)


def crash(folder, method, seed, epochs):
    """The run gets every instance wrong, and raises after its last epoch."""
    notes = {"settings": {"method": method, "seed": seed, "mu": 0.1 * (method == "FedProx")}}
    path = folder / f"{method.lower()}_{seed}.h5"
    recorder = Recorder(path, labels=LABELS, columns={"site": SITES}, notes=notes)
    with pytest.raises(MemoryError), recorder:
        for epoch in range(1, epochs + 1):
            recorder.log(epoch, "all", role="global", scores=1 - LABELS)
        raise MemoryError
    return path


def test_a_run_that_crashed_early_changes_no_figure_and_is_named_everywhere(sweep):
    whole = fedvis.compare(sweep)
    crash(sweep, "FedProx", 4, epochs=2)
    result, run = fedvis.compare(sweep), fedvis.open_run(sweep)
    assert (result["FedProx"].runs, result["FedProx"].mean) == (4, pytest.approx(np.mean(PROX)))
    assert result.pairs[0].p == pytest.approx(stats.ttest_rel(PROX, AVG).pvalue)
    assert result.to_markdown().startswith(whole.to_markdown())
    (caveat,) = result.caveats
    assert caveat == "Left out as unfinished, which may flatter their method: fedprox_4."
    assert [(own.epoch, own.instances) for own in disagreements(run, Question(), "FedProx", "FedAvg")] == [
        (3, 2),
        (3, 1),
    ]
    (finding,) = (each for each in fedvis.findings(run).findings if each.kind == "better-method")
    assert caveat in finding.detail and "FedProx (3 runs)" in finding.detail
    gate = fedvis.check(sweep, "accuracy > method FedAvg for method FedProx")
    assert not gate.passed and caveat in gate.verdicts[0].remark
    marks = panels.CURVES.scene(run, first_state(run), 600, 400).marks
    assert [len(mark.points) for mark in marks if getattr(mark, "width", 0) == 0.8] == [2]


def test_an_unfinished_run_counts_at_an_epoch_that_it_reached(sweep):
    crash(sweep, "FedProx", 4, epochs=2)
    assert fedvis.compare(sweep, epoch=2)["FedProx"].final.n == 4
    crash(sweep, "FedAvg", 4, epochs=3)
    result = fedvis.compare(sweep)
    assert result["FedAvg"].mean == pytest.approx(np.mean([*AVG, 0]))
    assert "Unfinished: fedavg_4." in result.caveats


def test_a_method_whose_runs_have_only_begun_is_not_called_worse(sweep):
    for seed in (1, 2, 3):
        crash(sweep, "MOON", seed, epochs=2)
    result, run = fedvis.compare(sweep), fedvis.open_run(sweep)
    assert [math.isnan(pair.p) for pair in result.pairs] == [pair.b == "MOON" for pair in result.pairs]
    assert disagreements(run, Question(), "FedProx", "MOON") == ()
    assert "MOON" in panels.CURVES.scene(run, first_state(run), 600, 400).texts


def test_an_open_folder_follows_the_runs_that_come_and_go(sweep):
    first = fedvis.open_run(sweep)
    (sweep / "half copied.h5").write_bytes((sweep / "fedavg_1.h5").read_bytes()[:900])
    assert first.refreshed() is first
    with Recorder(sweep / "fedavg_4.h5", labels=LABELS, columns={"site": SITES}) as recorder:
        assert first.refreshed() is first
        recorder.log(1, "all", role="global", scores=LABELS)
        run = first.refreshed()
    assert (len(run.parties), run.size, run.finished) == (7, 20, False)
    assert run.compared["fedavg_1"] is first.compared["fedavg_1"]
    (sweep / "fedprox_1.h5").unlink()
    run = run.refreshed()
    assert (run.finished, run.refreshed()) == (True, run)
    assert list(run.compared) == list(fedvis.open_run(sweep).compared)


def test_runs_that_are_named_one_by_one_get_no_company(sweep):
    run = fedvis.compare([sweep / "fedavg_1.h5", sweep / "fedprox_1.h5"]).run
    assert run.refreshed() is run


def test_the_window_shows_a_new_seed_and_outlives_a_run_that_leaves(driver, sweep):
    def until_it_has(runs):
        driver.until(lambda: len(driver.session.recorded.compared) == runs and not driver.session.busy)

    driver.open(fedvis.open_run(sweep))
    path = crash(sweep, "FedProx", 4, epochs=2)
    driver.until(lambda: "Left out as unfinished" in " ".join(driver.texts("method table")))
    driver.session.apply(lambda state: state.with_member("fedprox_4", 2))
    until_it_has(7)
    path.unlink()
    until_it_has(6)
    driver.press("Compare")
    driver.click("reasons", driver.where("reasons", "2 instances"))
    write_logged(sweep, {"other_s1": [0.1, 0.2, 0.3]})  # It has no instances, and so the sweep shares none.
    until_it_has(7)
    driver.press("Compare")
    assert "other" in driver.texts("method table") and driver.app.failures() == []
