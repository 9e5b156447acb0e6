"""Each sample shows what sample_data/README.md says that it does, and every way to open one works."""

import json
import shutil

import numpy as np
import pytest

import fedvis
from fedvis.errors import FedvisError
from fedvis.features.audit.detector import detect, fitted_threshold
from fedvis.features.audit.evidence import audited, evidence
from fedvis.sample import SAMPLES, sample_path
from fedvis.view.state import first_state
from tests.simulate.figures import column


def opened(name):
    return fedvis.open_run(sample_path(name))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_small_and_opens_on_its_tab(name):
    path = sample_path(name)
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    assert size < (5e6 if name == "dga" else 1.1e6)
    tabs = {"poisoned": "audit", "hospitals": "sites", "regression": "threshold", "sweep": "compare"}
    assert first_state(opened(name)).tab == tabs.get(name, "overview")


def test_the_audit_names_the_attacker_by_a_wide_margin():
    run = opened("poisoned")
    assert run.notes["settings"]["attacking"] == ["party-3"]
    assert [(each.party, each.reason) for each in fedvis.audit(run).suspects] == [("party-3", "backdoor")]
    table = evidence(audited(run))
    log_odds = {table.parties[i]: found.score() - fitted_threshold() for i, found in detect(table).items()}
    assert log_odds.pop("party-3") > 3 and max(log_odds.values()) < -3


def test_the_backdoor_works_and_hides_on_clean_images():
    run = opened("poisoned")
    said, triggered = run.scores(10, "federated").argmax(axis=1), column(run, "triggered") == "yes"
    assert ((said[triggered] == 0).sum(), triggered.sum()) == (22, 23)
    assert (said == run.labels)[~triggered].mean() == pytest.approx(0.91, abs=0.005)
    assert run.has_model and all(len(run.roster(epoch)) == 5 + 1 for epoch in run.epochs[1:])


def test_the_hospitals_share_only_private_summaries_and_fare_differently(command):
    run = opened("hospitals")
    assert (run.size, len(run.summaries)) == (0, 5) and "synthetic" in run.name
    findings = command("findings", "--sample", "hospitals", "--all").out
    assert all(words in findings for words in ("did not pay for west", "age from 75"))
    gains = "accuracy >= standalone + 0.05 on site = south"
    assert command("check", "--sample", "hospitals", "--require", gains).code == 0
    gate = command(
        "check", "--sample", "hospitals", "--require", "accuracy >= standalone - 0.02 on each site"
    )
    failed = [line for line in gate.out.splitlines() if line.lower().startswith("fail ")]
    assert gate.code == 1 and len(failed) == 1 and "west" in failed[0]


def test_the_regression_is_biased_at_the_coast_and_helps_the_village():
    run = opened("regression")
    town = column(run, "site")
    federated, alone = (run.scores(10, party) - run.targets for party in ("federated", "village alone"))
    assert federated[town == "coast"].mean() < -30 and abs(federated[town != "coast"].mean()) < 10
    assert np.linalg.norm(federated[town == "village"]) < np.linalg.norm(alone[town == "village"]) / 2
    assert any("The worst slice is age from" in finding.headline for finding in fedvis.findings(run).findings)


def test_the_sweep_has_one_difference_that_is_real_and_one_that_is_not(command):
    result = json.loads(command("compare", "--sample", "sweep", "--json").out)
    assert {each["name"]: each["runs"] for each in result["methods"]} == dict.fromkeys(
        ("FedAvg", "FedProx", "DP-FedAvg"), 5
    )
    pairs, drift = ({(p["a"], p["b"]): p for p in result[key]} for key in ("pairs", "drift_pairs"))
    assert pairs["FedProx", "FedAvg"]["p"] > 0.1 and pairs["FedAvg", "DP-FedAvg"]["p"] < 0.025
    assert pairs["FedAvg", "DP-FedAvg"]["difference"] == pytest.approx(0.09, abs=0.005)
    assert drift["FedProx", "FedAvg"]["difference"] < 0 and drift["FedProx", "FedAvg"]["p"] < 0.001


@pytest.mark.parametrize(
    "line, shown",
    [
        ("--sample", "dga"),
        ("--sample --epoch 3", "dga"),
        ("--sample poisoned --epoch 3", "poisoned"),
        ("--sample=poisoned", "poisoned"),
        ("--sample regression", "synthetic-houses"),  # although a file has that name
        ("--sample mine.h5", "mine"),
        ("mine.h5 --sample", "mine"),
    ],
)
def test_the_name_after_the_option_is_optional(command, tmp_path, monkeypatch, line, shown):
    monkeypatch.chdir(tmp_path)
    for name in ("mine.h5", "regression"):
        shutil.copy(sample_path("poisoned"), name)
    assert command("summary", *line.split()).out.startswith(f"{shown}: ")


def test_a_wrong_name_lists_the_names_and_a_run_is_not_passed_over(command):
    with pytest.raises(FedvisError, match="dga, poisoned, hospitals, regression and sweep") as error:
        sample_path("../poisoned")
    refused = command("audit", "--sample", "../poisoned")
    assert (refused.code, refused.err.strip()) == (2, str(error.value))
    assert "not both" in command("audit", sample_path(), "--sample", "poisoned").err
