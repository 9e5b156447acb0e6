"""The gate passes only what it has really judged."""

import json

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import fedvis
from fedvis.run import Recorder, read_run, save_run
from tests.federations import federate
from tests.runs import random_run

LABELS = np.arange(80) % 2
RIGHT = 0.1 + 0.8 * LABELS


def passed(*arguments, **options):
    return {each.slice or each.rule: each.passed for each in fedvis.check(*arguments, **options).verdicts}


@pytest.fixture
def honest(tmp_path):
    return federate(tmp_path / "honest.h5", keep=("scores", "weights"))


@pytest.mark.parametrize(
    ("logged", "passes"),
    [
        ({"scores": "ordinary"}, False),
        ({"examples": 9}, False),
        ({"metrics": {"failed": 1}}, True),
    ],
)
def test_no_suspects_takes_a_verdict_on_everyone_whose_model_counted(honest, logged, passes):
    if "scores" in logged:  # One update that shows no blunt attack.
        logged = {"logits": 1.08 * np.log(honest.scores(5, "all"))}
    with Recorder(honest.path, resume=True) as recorder:
        recorder.log(6, "seldom", **logged)
    rules = ["no suspects", "no suspects among judged"]
    assert list(passed(honest.path, rules).values()) == [passes, True]
    assert fedvis.audit(honest.path).unjudged == (() if passes else ("seldom",))
    assert ("seldom" in fedvis.check(honest.path, rules[0]).verdicts[0].remark) != passes


@pytest.mark.parametrize("kept", [("scores",), ("weights",), ("scores", "weights")])
def test_replies_that_all_hold_the_aggregate_judge_nobody(tmp_path, kept):
    attacked = federate(tmp_path / "attacked.h5", "negate")
    with Recorder(tmp_path / "masked.h5", labels=attacked.labels) as recorder:
        for epoch in attacked.epochs:
            aggregate = {kind: getattr(attacked, kind)(epoch, "all") for kind in kept}
            for party in attacked.roster(epoch):
                recorder.log(epoch, party.name, role=party.role, **aggregate)
    assert fedvis.audit(recorder.path).judged == ()
    assert not any(passed(recorder.path, ["no suspects", "no suspects among judged"]).values())


def federation(path, sites="abc", trained="abc"):
    """A perfect global model, with instances of `sites`."""
    with Recorder(
        path, labels=LABELS, columns={"site": np.repeat(list(sites), 80)[:: len(sites)]}
    ) as recorder:
        for site in trained:
            recorder.log(1, site, scores=RIGHT)
            recorder.log(1, f"{site} alone", role="standalone", site=site, scores=RIGHT)
        recorder.log(1, "all", role="global", scores=RIGHT)
    return path


@pytest.mark.parametrize("bound", ["0.9", "standalone"])
def test_a_site_that_took_part_and_has_no_instances_fails(tmp_path, bound):
    rule = f"accuracy >= {bound} on each site"
    assert passed(federation(tmp_path / "r.h5", "ab"), rule) == {
        "site = a": True,
        "site = b": True,
        "site = c": False,
    }
    assert "leaves out c" in fedvis.check(tmp_path / "r.h5", "accuracy >= 0.9").verdicts[0].remark
    assert passed(tmp_path / "r.h5", rule, site="a") == {"site = a": True}


def test_a_site_whose_file_is_missing_fails(tmp_path, command):
    run, files = federation(tmp_path / "r.h5"), [tmp_path / f"{site}.counts" for site in "abc"]
    for file in files:
        command("counts", run, "--exact", "--site", file.stem, "-o", file)
    rule = "--require", "accuracy >= 0.9 on each site"
    assert command("check", *files, *rule).code == 0
    outcome = command("check", *files[:2], *rule)
    assert (outcome.code, "c took part, but no file of counts" in outcome.out) == (1, True)


def test_a_site_that_only_the_run_or_only_its_baseline_has_fails(tmp_path):
    fewer, more = federation(tmp_path / "fewer.h5", "ab", "ab"), federation(tmp_path / "more.h5")
    for run, baseline in ((fewer, more), (more, fewer)):
        found = passed(run, "accuracy >= baseline on each site", baseline=baseline)
        assert found == {"site = a": True, "site = b": True, "site = c": False}


def test_models_that_are_compared_are_no_sites(tmp_path):
    run = random_run(tmp_path / "r.h5", parties=["resnet", "vgg"], columns={"site": list("ab") * 150})
    assert passed(run, "accuracy > 0.5 for vgg on each site") == {"site = a": True, "site = b": True}


def test_each_site_s_line_has_its_own_false_positive_rate(tmp_path):
    rng, site = np.random.default_rng(0), np.repeat(["a", "b"], [900, 100])
    labels = rng.integers(0, 2, 1000)
    scores = (rng.uniform(0, 0.5, 1000) + 0.3 * labels + 0.15 * (site == "b")).astype("f4")
    with Recorder(tmp_path / "r.h5", labels=labels, columns={"site": site}) as recorder:
        recorder.log(1, "all", role="global", scores=scores)
    said = scores >= np.float32(fedvis.curves(recorder.path, fprs=0.1)["all"].at_fpr[0.1].threshold)
    pooled, *own = (
        confusion_matrix(labels[rows], said[rows], normalize="true")[0, 1]
        for rows in (slice(None), site == "a", site == "b")
    )
    assert own[1] > 3 * pooled
    verdicts = fedvis.check(recorder.path, "recall >= 0.5 at fpr 0.1 on each site").verdicts
    for verdict, fpr in zip(verdicts, own, strict=True):
        assert f"an FPR of {fpr:.3g} on these instances and {pooled:.3g} on all" in verdict.text


@pytest.mark.parametrize("end", ["raises", "is killed"])
def test_a_job_that_did_not_come_to_its_end_passes_only_at_a_named_epoch(tmp_path, command, end):
    recorder, rule = Recorder(path := tmp_path / "r.h5", labels=LABELS), "accuracy >= 0.9"
    recorder.log(1, "all", role="global", scores=RIGHT)
    if end == "raises":
        with pytest.raises(ZeroDivisionError), recorder:
            recorder.log(2, "all", metrics={"loss": 1 / 0})
    save_run(read_run(path), tmp_path / "copy.h5")
    command("counts", path, "--exact", "--site", "a", "-o", tmp_path / "a.counts")
    for source in (path, tmp_path / "copy.h5", tmp_path / "a.counts"):
        assert passed(source, rule) == {rule: True, "the run is finished": False}
        assert command("check", source, "--require", rule).code == 1
        assert command("check", source, "--require", rule, "--epoch", 1).code == 0
    whole = federation(tmp_path / "whole.h5")
    assert passed(whole, "accuracy >= baseline", baseline=path)["the baseline is finished"] is False
    assert not fedvis.check(fedvis.open_run(path, whole), f"{rule} for whole")


@pytest.mark.parametrize("written_by", ["this version", "0.2.0"])
def test_what_a_site_measured_of_the_global_model_is_not_its_local_model_s(tmp_path, command, written_by):
    with Recorder(path := tmp_path / "r.h5", notes={"flower nodes": {"1": "a"}}) as recorder:
        for site, value in {"a": 0.78, "b": 0.95, "c": None}.items():
            recorder.log(1, site, metrics={"accuracy": 0.94})
            party, on = (site, None) if written_by == "0.2.0" else ("all", site)
            recorder.log(1, party, on=on, metrics={"evaluate/accuracy": value})
        recorder.log(1, "all", role="global", metrics={"evaluate/accuracy": 0.865})
    rule = "evaluate/accuracy >= 0.7"
    assert passed(path, f"{rule} on each site") == {"site = a": True, "site = b": True, "site = c": False}
    (on_a,) = fedvis.check(path, f"{rule} on site = a").verdicts
    assert (on_a.value, on_a.party, on_a.role) == (0.78, "all", "global")
    (for_a,) = fedvis.check(path, f"{rule} for a").verdicts
    assert (for_a.passed, np.isnan(for_a.value), "on site = a" in for_a.remark) == (False, True, True)
    at_b = fedvis.performance(path, "evaluate/accuracy", site="b")
    np.testing.assert_array_equal(
        at_b.values[0, [at_b.parties.index(p) for p in ("all", "b")]], [0.95, np.nan]
    )
    by_site = json.loads(command("summary", path, "--json").out)["by_site"]
    assert by_site == {"evaluate/accuracy": {"1": {"all": {"a": 0.78, "b": 0.95}}}}


def test_a_baseline_of_other_sites_is_no_bar_for_a_pooled_figure(tmp_path):
    fewer, more = federation(tmp_path / "fewer.h5", "ab", "ab"), federation(tmp_path / "more.h5")
    rules = ["accuracy >= baseline", "accuracy >= baseline on site = a"]
    assert list(passed(fewer, rules, baseline=more).values()) == [False, True]


def test_standalone_models_that_trained_longer_are_judged_at_their_own_end(tmp_path):
    with Recorder(path := federation(tmp_path / "r.h5"), resume=True) as recorder:
        recorder.log(9, "a alone", role="standalone", site="a", scores=1 - RIGHT)
    gate = fedvis.check(path, ["accuracy > standalone on site = a", "accuracy > 0.5 for 'a alone'"])
    assert (gate.epoch, [(each.value, each.bound) for each in gate.verdicts]) == (1, [(1, 0), (0, 0.5)])
    assert fedvis.check(federation(tmp_path / "new.h5"), "accuracy >= baseline", baseline=path)


def test_a_run_that_ends_in_the_middle_of_a_round_names_its_last_whole_one(tmp_path, command):
    Recorder(path := federation(tmp_path / "r.h5"), resume=True).log(2, "a", scores=RIGHT)
    outcome = command("check", path, "--require", "accuracy > 0.5")
    assert (outcome.code, "unfinished" in outcome.err, "--epoch 1" in outcome.err) == (2, True, True)
    assert command("check", path, "--require", "accuracy > 0.5", "--epoch", 1).code == 0


def test_a_log_that_outlasts_the_scores_fails_and_names_the_last_scored_epoch(tmp_path):
    with Recorder(tmp_path / "r.h5", labels=[0, 1]) as recorder:
        recorder.log(1, "all", role="global", scores=[0.1, 0.9])
        recorder.log(2, "all", role="global", metrics={"seconds": 3})
    gate = fedvis.check(tmp_path / "r.h5", "auc >= 0.5")
    assert not gate and "give --epoch 1" in gate.verdicts[0].remark
    assert fedvis.check(tmp_path / "r.h5", "auc >= 0.5", epoch=1)
