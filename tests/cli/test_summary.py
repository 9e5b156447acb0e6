"""What `fedvis summary` says of noisy figures, and of models that the epoch lacks."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest

import fedvis
from fedvis.privacy import Policy
from tests.sites import FINAL, release_anew, site_run


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize("exact", [False, True])
def test_noisy_figures_come_with_their_intervals(tmp_path, command, exact):
    run = site_run(tmp_path / "a.h5", "a", 200, kind="values", peers="pq")
    path = release_anew(run, "a", Policy(exact=exact, thresholds=(0.75,)), tmp_path / "a.counts")
    document, text = json.loads(command("summary", path, "--json").out), command("summary", path).out
    assert ("intervals" in document, "95% interval" in text) == (not exact, not exact)
    assert " 0 of " not in text
    if not exact:
        low, high = document["intervals"]["dice"]["1"][FINAL]
        assert low < run.values(1, FINAL, "dice").mean() < high
        assert low < document["metrics"]["dice"]["1"][FINAL] < high
        assert f"{low:.4f} to {high:.4f}" in text


@pytest.mark.usefixtures("seeded_noise")
def test_noisy_personal_models_come_with_their_intervals(tmp_path, command):
    labels = np.arange(400) % 2
    with fedvis.Recorder(tmp_path / "a.h5", labels=labels) as recorder:
        recorder.log(1, FINAL, role="global", scores=np.where(np.arange(400) < 100, 0.3, labels))
        recorder.log(1, "own", role="personal", site="a", scores=np.where(np.arange(400) < 60, 0.3, labels))
    path = release_anew(fedvis.open_run(recorder.path), "a", Policy(), tmp_path / "a.counts")
    [spans] = [line for line in command("summary", path).out.splitlines() if "95% interval" in line]
    assert spans.count(" to ") == 2


def test_a_standalone_model_shows_as_it_was_last_logged(tmp_path, command):
    labels, rows = np.arange(100) % 2, np.arange(100)
    with fedvis.Recorder(tmp_path / "r.h5", labels=labels) as recorder:
        recorder.log(1, "sampled", scores=labels)
        recorder.log(1, "alone", role="standalone", scores=np.where(rows < 20, 1 - labels, labels))
        for epoch in (1, 2):
            recorder.log(epoch, FINAL, role="global", scores=np.where(rows < 90, labels, np.nan))
    lines = {line.split()[0]: line for line in command("summary", recorder.path).out.splitlines() if line}
    assert all(part in lines["alone"] for part in ("(epoch 1)", "100 of 100", "80.00%", "20.00%"))
    assert "0 of 100" not in lines["sampled"]


def test_figures_by_site_come_with_their_intervals(tmp_path, command):
    with fedvis.Recorder(
        tmp_path / "r.h5", labels=[1] * 20 + [0] * 10, columns={"site": ["a"] * 20 + ["b"] * 10}
    ) as recorder:
        recorder.log(1, FINAL, role="global", scores=[0.1] * 5 + [0.9] * 25)
    document = json.loads(command("summary", recorder.path, "--json").out)
    assert document["by_site"]["accuracy"]["1"][FINAL] == {"a": 0.75, "b": 0}
    wilson = binomtest(15, 20).proportion_ci(method="wilson")
    assert document["by_site_intervals"]["accuracy"]["1"][FINAL]["a"] == pytest.approx(list(wilson), abs=1e-4)
