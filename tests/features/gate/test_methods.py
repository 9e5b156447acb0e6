import math

import pytest
from scipy import stats

import fedvis
from fedvis import FedvisError, Recorder
from tests.features.compare.sweeps import write_logged, write_sweep

AHEAD = "accuracy > method a for method b"
CLEAR = {"a_s1": 0.5, "a_s2": 0.6, "a_s3": 0.55, "b_s1": 0.8, "b_s2": 0.91, "b_s3": 0.84}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return fedvis.open_run(write_sweep(tmp_path_factory.mktemp("sweep"), shared=False))


def test_the_interval_over_seeds_must_keep_to_the_rule(sweep):
    low, high = stats.ttest_rel([0.9, 0.85, 0.8], [0.7, 0.6, 0.65]).confidence_interval()
    rules = {
        "accuracy > method FedAvg for method FedProx": True,
        "accuracy > method FedAvg + 0.1 for method FedProx": False,  # The mean is 0.2 ahead.
        "accuracy >= method 'FedProx' - 1% for method FedAvg": False,
        "accuracy >= 0.7 for method FedProx": True,
        "accuracy >= 0.8 for method FedProx": False,  # The mean is 0.85.
    }
    verdicts = fedvis.check(sweep, list(rules)).verdicts
    assert [verdict.passed for verdict in verdicts] == list(rules.values())
    assert [verdict.failure for verdict in verdicts] == [None, "interval", "value", None, "interval"]
    assert (verdicts[0].value, verdicts[0].low, verdicts[0].high) == pytest.approx((0.2, low, high))
    by_site = fedvis.check(sweep, "accuracy >= 0.7 for method FedProx on each site").verdicts
    assert {v.slice: v.passed for v in by_site} == {"site = north": True, "site = south": False}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, None),
        ({"b_s2": None, "b_s3": None}, "two seeds"),
        ({"b_s4": math.nan}, "b_s4"),
        ({"b_s3": [0.1, 0.84]}, "different epochs"),
        ({"b_s1": 80, "b_s2": 81, "b_s3": 82}, "percent"),
        ({name: 0.5 + 0.3 * (name[0] == "b") for name in CLEAR}, "no variation"),
    ],
)
def test_a_doubt_fails_a_rule_that_would_hold(command, tmp_path, changes, cause):
    write_logged(tmp_path, {name: value for name, value in (CLEAR | changes).items() if value is not None})
    outcome = command("check", tmp_path, "--require", AHEAD)
    assert (outcome.code, (cause or "pass") in outcome.out) == (int(bool(cause)), True)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ((0.5, 0.6, 0.55), "accuracy >= method a - 1% for method b"),
        ((0.7, 0.7, 0.7), "accuracy >= 0.6 for method b"),
    ],
)
def test_what_does_not_vary_over_the_seeds_has_no_interval_and_fails(tmp_path, values, rule):
    write_logged(tmp_path, {f"{name}_s{seed}": own for name in "ab" for seed, own in enumerate(values)})
    (verdict,) = fedvis.check(tmp_path, rule).verdicts
    assert (verdict.passed, math.isnan(verdict.low), verdict.failure) == (False, True, "undefined")
    assert verdict.remark.endswith("The seeds give no variation to test against.")


def test_an_unfinished_run_or_a_stale_value_fails_unless_the_epoch_is_named(tmp_path):
    write_logged(tmp_path, CLEAR)
    with Recorder(tmp_path / "b_s3.h5", resume=True) as recorder:
        (verdict,) = fedvis.check(tmp_path, AHEAD).verdicts
        assert ("Unfinished" in verdict.remark, verdict.failure) == (True, "incomplete")
        recorder.log(2, "global", role="global", metrics={"loss": 9})
    assert (fedvis.check(tmp_path, AHEAD).passed, fedvis.check(tmp_path, AHEAD, epoch=1).passed) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("accuracy > method FedAvg", "which method"),
        ("accuracy > 0.5 for method MOON", "no method"),
        ("accuracy >= method FedAvg for method FedAvg", "with itself"),
        ("accuracy > standalone for method FedAvg", "held to a number"),
        ("recall > 0.5 for method FedAvg at fpr 0.1", "held to a number"),
        ("accuracy > 0.5 for method FedAvg on age < 30", "all its data"),
        ("accuracy != 0.5 for method FedAvg", "never exactly"),
        ("fpr < 5 for method FedAvg", "write 5%"),
        (["accuracy > 0.5 for method FedAvg", "no suspects"], "a gate each"),
    ],
)
def test_a_rule_that_cannot_be_tried_is_an_error(sweep, rule, cause):
    with pytest.raises(FedvisError, match=cause):
        fedvis.check(sweep, rule)


def test_a_log_of_a_sweep_is_judged_neither_by_its_last_run_nor_in_another_unit(tmp_path):
    (tmp_path / "log.csv").write_text("method,seed,round,test_acc\na,1,1,50\na,2,1,52\nb,1,1,95\nb,2,1,96\n")
    refused = {
        "test_acc > 90": "which run",
        "accuracy > 0.9 for method a": "own unit",
        "test_acc > 90% for method a": "not logged as a fraction",
    }
    for rule, cause in refused.items():
        with pytest.raises(FedvisError, match=cause):
            fedvis.check(tmp_path, rule)
    assert fedvis.check(tmp_path, "test_acc > 80 for method b")
