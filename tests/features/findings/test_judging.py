"""What findings judge by, which model they judge, and in which order they come."""

import json

import numpy as np
import pytest
from scipy.stats import t as student
from scipy.stats import ttest_1samp
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import fedvis
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.results import evaluation
from fedvis.features.findings.compute import findings
from fedvis.features.findings.deployed import DEPLOYED, as_deployed
from fedvis.features.findings.panels import SHOWS_DEPLOYED
from fedvis.run import Recorder, read_run
from fedvis.run.metrics import BALANCED_ACCURACY
from fedvis.view.saved import save_view
from fedvis.view.selection import HasOutcome, Outcome
from fedvis.view.state import first_state
from tests import sites
from tests.features.findings.test_findings import GLOBAL, LABELS, by_kind, kinds, wrong_on
from tests.runs import write_run
from tests.task_runs import KINDS, task_run

ROWS = np.arange(1000)


def hospitals(path, healthy):
    """Few of the first 500 are healthy, and their own model calls everyone ill."""
    labels = np.where(ROWS < 500, healthy <= ROWS, ROWS % 8 == 0).astype(int)
    scores = np.where(labels ^ (ROWS % 5 == 0), 0.8, 0.2)
    with Recorder(path, labels=labels, columns={"site": np.where(ROWS < 500, "sick", "well")}) as recorder:
        recorder.log(1, "all", role="global", scores=scores)
        recorder.log(1, "alone", role="standalone", site="sick", scores=np.full(1000, 0.9))
    return read_run(path), labels, scores


def test_a_model_that_calls_everyone_ill_does_not_beat_the_federation(tmp_path, command):
    run, labels, scores = hospitals(tmp_path / "r.h5", healthy=40)
    result = findings(run)
    (row,) = (row for row in result.comparisons if row.own)
    assert (result.final.metric.key, row.metric.key, row.verdict) == ("accuracy", "balanced_accuracy", 1)
    assert row.gain.value == pytest.approx(balanced_accuracy_score(labels[:500], scores[:500] > 0.5) - 0.5)
    assert (
        "site-loses" not in kinds(run) and by_kind(run)["site-gains"].evidence.metric == "balanced_accuracy"
    )
    assert "92.0% for always saying class 1" in by_kind(run, metric="accuracy")["site-loses"].detail
    printed = json.loads(command("findings", run.path, "--metric", "auc", "--json").out)
    assert printed["metric"] == printed["sites"][0]["metric"] == "auc"
    assert printed["sites"][0]["final_value"] == pytest.approx(roc_auc_score(labels[:500], scores[:500]))
    assert [command("findings", run.path, "--metric", name).code for name in ("oe_ratio", "nonsense")] == [
        2,
        2,
    ]


def test_a_site_of_one_class_gets_no_verdict(tmp_path):
    result = findings(hospitals(tmp_path / "r.h5", healthy=0)[0])
    assert [(row.verdict, row.one_class) for row in result.comparisons if row.own] == [(0, True)]
    assert [null.answered for null in result.null_results if null.kind == "site-loses"] == [False]


def test_a_model_that_is_no_better_than_a_constant_comes_first(tmp_path):
    labels = (ROWS < 50).astype(int)
    run = write_run(tmp_path / "r.h5", labels, {1: {"all": np.full(1000, 0.05)}}, roles=GLOBAL)
    first = findings(run).findings[0]
    assert (first.kind, first.evidence.metric, first.evidence.baseline) == (
        "trivial",
        "balanced_accuracy",
        0.5,
    )
    assert "against 95.0% for always saying class 0" in findings(run, metric="accuracy").summary


def test_a_bad_class_comes_before_a_rise_in_loss(tmp_path):
    labels = ROWS % 10
    predicted = np.where((labels == 3) & (ROWS < 380), 4, labels)
    epochs = {e: {"all": np.where(np.eye(10)[predicted], p, (1 - p) / 9)} for e, p in ((1, 0.96), (2, 0.88))}
    run = write_run(tmp_path / "r.h5", labels, epochs, roles=GLOBAL)
    assert kinds(run).index("worst-class") < kinds(run).index("rising-loss")
    assert by_kind(run)["worst-class"].cost == pytest.approx(0.038)


def test_a_part_of_a_class_is_not_given_as_its_size(tmp_path):
    lost, site = list(range(1, 400, 2)), np.where(ROWS < 600, "a", "b")
    epoch = {"a": np.where(ROWS < 600, wrong_on([]), np.nan), "all": wrong_on(lost)}
    run = write_run(tmp_path / "r.h5", LABELS, {1: epoch}, columns={"site": site}, roles=GLOBAL)
    assert "the 300 of its 500 instances that both scored" in by_kind(run)["averaging-loss"].detail
    assert "its 300 instances at this site" in by_kind(run, site="a")["worst-class"].detail


@pytest.mark.parametrize("given", ["scores", "predictions", "values"])
def test_personal_models_are_judged_where_they_are_deployed(tmp_path, command, given):
    site = np.array(["a", "b", "c", "c"])[ROWS // 250]
    wrong = {
        "all": ROWS < 600,
        "a's": site != "a",
        "b's": (site != "b") | (ROWS < 260),
        "a alone": ROWS % 3 == 0,
    }
    truth = {"ids": ROWS} if given == "values" else {"labels": LABELS}
    with Recorder(tmp_path / "r.h5", columns={"site": site}, **truth) as recorder:
        for epoch, party, role in (
            (1, "b's", "personal"),
            (2, "a's", "personal"),
            (2, "a alone", "standalone"),
            (2, "all", "global"),
        ):
            scores = wrong_on(np.flatnonzero(wrong[party]))
            outputs = {
                "scores": scores,
                "predictions": scores.round().astype(int),
                "values": {"dice": 1.0 - wrong[party]},
            }
            recorder.log(
                epoch, party, role=role, site=None if party == "all" else party[0], **{given: outputs[given]}
            )
    run = read_run(tmp_path / "r.h5")
    result = findings(run)
    assert result.final.results(run).estimate(result.final.metric, DEPLOYED).value == pytest.approx(0.89)
    assert as_deployed(run).party(DEPLOYED).hard == (given == "predictions")
    assert by_kind(run)["worst-site"].evidence.slice == "c"
    assert (by_kind(run)["site-gains"].evidence.site, findings(run, site="a").comparisons[0].final_value) == (
        "a",
        1,
    )
    if given == "scores":
        assert command("report", run.path, "-o", tmp_path / "r.html").code == 0
        assert "89.0%" in (tmp_path / "r.html").read_text("utf-8")
        errors = HasOutcome(DEPLOYED, Outcome.FP, 2) | HasOutcome(DEPLOYED, Outcome.FN, 2)
        save_view(SHOWS_DEPLOYED.put(first_state(run), True).with_scope(errors), tmp_path / "view.json")
        options = run.path, "--view", tmp_path / "view.json", "--json"
        assert json.loads(command("export", *options, "-o", tmp_path / "r.csv").out)["instances"] == 110
        assert sum(each["size"] for each in json.loads(command("clusters", *options).out)["clusters"]) == 110


@pytest.mark.parametrize(("errors", "proven", "cost"), [(53, False, 0), (200, True, 0.15)])
def test_personal_models_cost_something_only_if_their_loss_is_proven(tmp_path, errors, proven, cost):
    with Recorder(
        tmp_path / "r.h5", labels=LABELS, columns={"site": np.array(["a", "b"])[ROWS % 4 // 2]}
    ) as recorder:
        recorder.log(1, "all", role="global", scores=wrong_on(ROWS[:50]))
        for site in "ab":
            recorder.log(1, f"{site}'s", role="personal", site=site, scores=wrong_on(ROWS[:errors]))
    finding = by_kind(read_run(tmp_path / "r.h5"))["personalisation"]
    assert (finding.evidence.worse, finding.evidence.proven) == (2, proven)
    assert finding.cost == pytest.approx(cost, abs=0.01)
    assert (finding.cost > 0) == proven


def test_a_null_result_gives_the_lead_that_it_cannot_rule_out(tmp_path):
    epochs = {1: {"all": wrong_on(ROWS[:10])}, 2: {"all": wrong_on(ROWS[10:26])}}
    run = write_run(tmp_path / "r.h5", LABELS, epochs, roles=GLOBAL)
    null = next(null for null in findings(run).null_results if null.kind == "decline")
    assert (null.tests, null.missable) == (1, pytest.approx((6 + 1.96 * np.sqrt(27 - 36 / 1002)) / 1002))


@pytest.mark.parametrize("kind", KINDS)
def test_every_task_has_findings_that_say_what_they_tested_and_disclose(tmp_path, kind):
    run = task_run(tmp_path / "r.h5", kind, groups=True, weights=True, gaps=0.02)
    result = findings(run)
    assert all(finding.discloses is not None for finding in (*result.findings, *result.further))
    tested = {null.kind for null in result.null_results if null.tests and null.missable >= 0}
    assert tested >= {"decline", "site-loses", "worst-site", "worst-slice", "better-party"}
    assert "nan" not in " ".join(each.text for each in (*result.findings, *result.null_results))


@pytest.mark.parametrize(("name", "metric"), [("predictions", "rmse"), ("hd95", "hd95")])
def test_where_lower_is_better_a_rise_is_the_decline(tmp_path, name, metric):
    rng, old = np.random.default_rng(0), ROWS % 4 == 0
    truth = {"targets": np.zeros(1000)} if name == "predictions" else {"ids": ROWS}
    with Recorder(tmp_path / "r.h5", columns={"old": np.where(old, "yes", "no")}, **truth) as recorder:
        for epoch, scale in enumerate((2, 1, np.where(old, 3, 1))):
            errors = scale * rng.exponential(size=1000)
            recorder.log(
                epoch,
                "all",
                role="global",
                **{name: errors} if name != "hd95" else {"values": {name: errors}},
            )
    result = by_kind(read_run(tmp_path / "r.h5"))
    assert (result["decline"].evidence.metric, result["decline"].evidence.best_epoch) == (metric, 1)
    assert result["worst-slice"].evidence.conditions == [("old", "yes")]


@pytest.mark.parametrize(("name", "first"), [("volume", 0), ("hd95", np.inf)])
def test_a_value_of_unknown_direction_or_an_infinite_mean_is_not_judged(tmp_path, name, first):
    with Recorder(tmp_path / "r.h5", ids=ROWS) as recorder:
        for epoch in (1, 2):
            recorder.log(epoch, "all", role="global", values={name: np.r_[first, ROWS[1:] * epoch]})
    result = fedvis.findings(tmp_path / "r.h5")
    assert ([finding.kind for finding in result.findings], result.null_results) == (["gap"], ())


def test_copies_of_a_few_patients_prove_nothing(tmp_path):
    """Six of 40 patients get worse, five of them on one ward: clear for 1,000 instances, and not for 40."""
    patient = ROWS // 25
    for name, groups in (("apart", None), ("grouped", patient)):
        columns = {"ward": np.where(patient < 20, "a", "b")}
        with Recorder(tmp_path / f"{name}.h5", labels=LABELS, groups=groups, columns=columns) as recorder:
            for epoch, wrong in ((1, (30, 31)), (2, (0, 1, 2, 3, 4, 39))):
                recorder.log(
                    epoch, "all", role="global", scores=wrong_on(np.flatnonzero(np.isin(patient, wrong)))
                )
        expected = set() if name == "grouped" else {"decline", "worst-slice"}
        assert set(kinds(read_run(tmp_path / f"{name}.h5"))) == expected


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_private_summaries_tell_who_gained_and_invent_nothing(tmp_path, seeded_noise, kind):
    runs = {
        site: sites.site_run(tmp_path / f"{site}.h5", site, size, size, kind, 0.5, epochs=2)
        for site, size in (("small", 60), ("large", 3000))
    }
    result = by_kind(sites.pooled(runs, sites.POLICIES[kind], tmp_path))
    assert (list(result), result["site-gains"].evidence.site) == (["site-gains"], "large")


def test_balanced_accuracy_is_compared_alike_from_bits_and_from_influences(tmp_path, monkeypatch):
    results = evaluation(task_run(tmp_path / "r.h5", "binary", size=4000, epochs=2, gaps=0.05))
    models = Checkpoint(2, "north"), Checkpoint(1, "south")
    quick = results.compare(BALANCED_ACCURACY, *models)
    monkeypatch.setattr("fedvis.evaluation.instances._LARGE_SIDE", 10**9)
    slow = results.compare(BALANCED_ACCURACY, *models)
    for name in ("first", "second", "gap"):
        assert getattr(quick, name).arrays == pytest.approx(getattr(slow, name).arrays, abs=5e-4)
    assert np.log(quick.p) == pytest.approx(np.log(slow.p), rel=0.1)


def test_a_row_counts_the_instances_and_not_those_that_its_metric_rests_on(tmp_path):
    run = task_run(tmp_path / "r.h5", "multilabel", weights=True)
    assert {(int(row.gain.n), row.whole) for row in findings(run).comparisons if not row.own} == {(240, True)}


def test_a_value_is_judged_beside_unknown_labels_and_an_id_is_no_slice(tmp_path):
    with Recorder(tmp_path / "r.h5", labels=np.full(1000, -1), classes=["n", "p"], ids=ROWS) as recorder:
        recorder.log(1, "a", values={"dice": 0.8 + ROWS % 7 / 100})
        recorder.log(
            1, "all", role="global", values={"dice": np.where(ROWS < 300, 0.4, 0.8) + ROWS % 7 / 100}
        )
    (finding,) = findings(read_run(tmp_path / "r.h5"), metric="dice").findings
    assert (finding.kind, finding.cost) == ("better-party", pytest.approx(0.12))


def test_a_real_but_small_gap_is_no_all_clear_and_a_site_without_instances_is_named(tmp_path):
    rng = np.random.default_rng(0)
    with Recorder(tmp_path / "r.h5") as recorder:
        for site, right in (("north", 0.69), ("south", 0.72)):
            labels = np.arange(30_000) % 2
            recorder.add_site(site, labels=labels)
            scores = np.where(labels == (rng.random(30_000) < right), 0.73, 0.27)
            recorder.log(1, "all", role="global", on=site, scores=scores)
        recorder.log(1, "all", role="global", on="east", metrics={"accuracy": 0.4})
    result = findings(read_run(tmp_path / "r.h5"))
    assert [(finding.kind, "east" in finding.text) for finding in result.findings] == [("gap", True)]
    texts = {null.kind: null.text for null in result.null_results}
    assert "is real" in texts["worst-site"] and "are off" in texts["calibration"]


def shifted_models(path):
    """The site's own model ranks as the global one does, with logits that are 2 lower."""
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.3).astype(int)
    logits = 1.5 * (1.5 * (labels - 0.5) + rng.normal(size=4000)) + np.log(0.3 / 0.7)
    with Recorder(path, labels=labels, columns={"site": ["a"] * 4000}) as recorder:
        recorder.log(1, "all", role="global", logits=logits)
        recorder.log(1, "alone", role="standalone", site="a", logits=logits - 2)
    return read_run(path)


def test_a_threshold_that_favours_one_class_is_not_restated_as_a_fault(tmp_path):
    run = shifted_models(tmp_path / "r.h5")
    assert "worst-class" in kinds(run)
    result = findings(run, 0.05)
    assert (
        "against 70.0% for always saying class 0" in result.summary
        and "accuracy of all is 47.2%" in result.summary
    )
    assert not {"worst-class", "trivial"} & {finding.kind for finding in result.findings}
    assert [null.answered for null in result.null_results if null.kind == "worst-class"] == [False]
    assert "trivial" in by_kind(run, threshold=0.05, metric="accuracy")


def test_other_models_are_not_judged_at_a_threshold_that_was_tuned_for_one(tmp_path):
    run = shifted_models(tmp_path / "r.h5")
    (plain,), (given,), (tuned,) = (
        findings(run, **options).comparisons
        for options in ({}, {"threshold": 0.05}, {"threshold": 0.05, "tuned": True})
    )
    assert (plain.verdict, given.verdict, tuned.verdict) == (1, -1, 1)
    assert "At the threshold 0.05 " in findings(run, 0.05, tuned=True).summary


def test_a_global_model_that_beats_the_personal_ones_is_named(tmp_path):
    with Recorder(
        tmp_path / "r.h5", labels=ROWS % 2, columns={"site": np.where(ROWS < 500, "a", "b")}
    ) as recorder:
        recorder.log(1, "all", role="global", scores=ROWS % 2 ^ (ROWS % 11 == 0))
        for site in "ab":
            recorder.log(1, f"{site} own", role="personal", site=site, scores=ROWS % 2 ^ (ROWS % 5 == 0))
    better = by_kind(read_run(recorder.path))["better-party"].evidence
    assert (better.party, better.gain.value) == ("all", pytest.approx(0.091 - 0.2))


def test_the_worst_site_is_so_only_among_those_that_could_be_tested(tmp_path):
    site, labels = np.repeat(["a", "b", "c"], [500, 470, 30]), ROWS % 2
    wrong = (labels == 1) & ((site == "c") | ((site == "b") & (ROWS % 3 == 0)))
    with Recorder(tmp_path / "r.h5", labels=labels, columns={"site": site}) as recorder:
        recorder.log(1, "all", role="global", scores=labels ^ wrong)
    worst = by_kind(read_run(recorder.path))["worst-site"]
    assert worst.evidence.slice == "b" and worst.detail.endswith("Not tested, for lack of instances: 1 site.")


def test_a_lopsided_site_s_summary_does_not_come_back_under_accuracy(tmp_path, seeded_noise):
    runs = {
        site: sites.site_run(tmp_path / f"{site}.h5", site, size, seed, prevalence=share)
        for seed, (site, size, share) in enumerate([("a", 400, 0.5), ("b", 60, 0.98)])
    }
    for _ in range(5):
        result = findings(sites.pooled(runs, sites.POLICIES["binary"], tmp_path))
        assert all(row.own for row in result.comparisons) and "a" in {row.site for row in result.comparisons}


def test_private_summaries_of_groups_say_what_they_count(tmp_path, seeded_noise):
    run = sites.site_run(tmp_path / "a.h5", "a", 3_000, group_size=3)
    counts = sites.pooled({"a": run}, sites.POLICIES["binary"], tmp_path)
    texts = [*findings(counts).sentences(), fedvis.check(counts, "accuracy > 0.5").verdicts[0].text]
    assert len(texts) > 2 and all("(one of each group)" in text for text in texts)


def test_in_a_crowd_only_the_last_epoch_s_local_models_are_compared_on_all_instances(tmp_path):
    with Recorder(tmp_path / "r.h5", labels=LABELS) as recorder:
        for epoch in (1, 2):
            names = [f"client {epoch}.{index}" for index in range(60)]
            recorder.log_epoch(epoch, [*names, "all"], [LABELS] * 61, roles=["local"] * 60 + ["global"])
    result = findings(read_run(recorder.path))
    assert [row.party for row in result.comparisons] == names
    assert any("no local model of epoch 2 clearly beats" in null.text for null in result.null_results)


@pytest.mark.parametrize("offset", [0, 2])
def test_a_site_where_a_regression_is_biased_is_named(tmp_path, offset):
    rng, site = np.random.default_rng(0), np.repeat(["a", "b", "c"], [450, 450, 100])
    targets, errors = rng.normal(0, 10, 1000), rng.normal(size=1000) - offset * (site == "c")
    with Recorder(tmp_path / "r.h5", targets=targets, columns={"site": site}) as recorder:
        recorder.log(1, "all", role="global", predictions=targets + errors)
    finding = by_kind(read_run(recorder.path)).get("bias")
    assert bool(finding) == bool(offset)
    if finding:
        own = errors[site == "c"]
        assert finding.headline == "On average, all predicts too little at c."
        assert finding.evidence.bias.value == pytest.approx(own.mean(), abs=1e-4)
        p = 4 * 2 * student.sf(abs(own.mean()) / max(own.std(ddof=1), errors.std()) * 10, 99)
        assert np.log(finding.evidence.p) == pytest.approx(np.log(p), rel=0.05)
        mended = errors - own.mean() * (site == "c")
        assert finding.cost == pytest.approx(
            np.sqrt(np.mean(errors**2)) - np.sqrt(np.mean(mended**2)), abs=1e-4
        )


def test_skewed_errors_at_small_sites_are_no_bias(tmp_path):
    rng, sites = np.random.default_rng(0), np.arange(8000) % 200
    targets, errors = rng.normal(0, 5, 8000), rng.lognormal(0, 1.2, 8000) - np.exp(0.72)
    assert min(ttest_1samp(errors[sites == site], 0).pvalue for site in range(200)) * 200 < 0.005
    with Recorder(tmp_path / "r.h5", targets=targets, columns={"site": sites.astype(str)}) as recorder:
        recorder.log(1, "all", role="global", predictions=targets + errors)
    assert "bias" not in by_kind(read_run(recorder.path))


def test_that_a_site_lost_is_not_crowded_out_by_its_other_troubles(tmp_path):
    rng, site = np.random.default_rng(0), np.repeat(["a", "b"], [800, 200])
    targets, noise = rng.normal(0, 10, (2, 1000))
    with Recorder(tmp_path / "r.h5", targets=targets, columns={"site": site}) as recorder:
        recorder.log(1, "all", role="global", predictions=targets + noise / 10 + 4 * (site == "b"))
        recorder.log(1, "own", role="standalone", site="b", predictions=targets + noise / 10 + 3.5)
    leading = [finding.kind for finding in findings(read_run(recorder.path)).findings]
    assert leading == ["bias", "worst-site", "bias", "site-loses"]  # The second bias is that of all.


def test_a_side_that_no_slice_has_enough_of_is_not_called_tested(tmp_path):
    labels, ward = (ROWS[:130] >= 30).astype(int), np.array(["x", "y"])[ROWS[:130] % 2]
    with Recorder(tmp_path / "r.h5", labels=labels, columns={"ward": ward}) as recorder:
        recorder.log(1, "all", role="global", scores=labels ^ (ROWS[:130] % 7 == 0))
    lack, null = (
        each for each in findings(read_run(recorder.path)).null_results if each.kind == "worst-slice"
    )
    assert not lack.answered and "in specificity: that takes 20 negatives" in lack.text
    assert "rest in sensitivity (2 tests)" in null.text and "worse by any amount" in null.text


def test_a_sweep_is_judged_over_its_seeds(tmp_path):
    def one(method, seed):
        notes, path = {"settings": {"method": method, "seed": seed}}, tmp_path / f"{method}{seed}.h5"
        with Recorder(
            path, labels=ROWS % 2, columns={"site": np.where(ROWS < 500, "a", "b")}, notes=notes
        ) as recorder:
            for epoch in (1, 2):
                wrong = 100 // epoch + seed**2 * (1 + (method == "poor")) + 50 * (method == "poor")
                recorder.log(epoch, "all", role="global", scores=ROWS % 2 ^ (wrong > ROWS))
        return path

    sweep = fedvis.open_run(*(one(method, seed) for method in ("good", "poor") for seed in range(3)))
    first = findings(sweep).findings[0]
    assert first.headline == "In accuracy, good is better than poor." and "better-run" not in kinds(sweep)
    assert first.evidence.means["good"] == pytest.approx(1 - (50 + 5 / 3) / 1000)
    earlier = findings(sweep, epoch=1, site="a").findings[0]
    assert earlier.evidence.means["good"] == pytest.approx(1 - (100 + 5 / 3) / 500)
