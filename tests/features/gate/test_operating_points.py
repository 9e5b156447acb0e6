"""Intervals' bounds, thresholds by site, calibration, and rules on every kind of run."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import fedvis
from fedvis.errors import FedvisError
from fedvis.features.gate.verdicts import Failure
from fedvis.privacy import Policy
from tests.sites import pooled, site_run
from tests.task_runs import task_run

SIZE = 900
RNG = np.random.default_rng(0)
SITE, SPLIT = np.repeat(["a", "b", "c"], SIZE // 3), np.tile(["val", "test", "test"], SIZE // 3)
RISK = RNG.beta(0.8, 0.8, SIZE)
LABELS = (RNG.random(SIZE) < RISK).astype(int)
SCORES = np.where(SITE == "c", RISK / 2, RISK).astype("f4")  # Calibrated, but at c.
WORSE = np.where(np.arange(SIZE) % 40 == 0, 1 - SCORES, SCORES)


def record(path, **more):
    columns = {"site": SITE, "split": SPLIT}
    with fedvis.Recorder(path, labels=LABELS, columns=columns, **more) as recorder:
        recorder.log(1, "other", role="standalone", site="a", scores=WORSE)
        recorder.log(1, "all", role="global", scores=SCORES, metrics={"lower": 3})
    return fedvis.open_run(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return record(tmp_path_factory.mktemp("gate") / "r.h5")


def verdict(run, rule, **options):
    (only,) = fedvis.check(run, rule, **options).verdicts
    return only


def threshold_for(rows, sensitivity):
    _, tprs, thresholds = metrics.roc_curve(LABELS[rows], SCORES[rows], drop_intermediate=False)
    return thresholds[np.argmax(tprs >= sensitivity)]


def test_a_bound_of_the_interval_is_compared_in_place_of_the_value(run):
    hits = int(np.sum((SCORES >= 0.5) & (LABELS == 1)))
    low, high = binomtest(hits, LABELS.sum()).proportion_ci(method="wilson")
    failures = {
        f"lower bound of recall >= {low - 1e-4}": None,
        f"lower sensitivity >= {low + 1e-4}": Failure.INTERVAL,
        f"recall >= {low + 1e-4}": None,
        f"upper bound of recall <= {high + 1e-4}": None,
        f"upper bound of recall <= {high - 1e-4}": Failure.INTERVAL,
        f"lower bound of recall >= {high}": Failure.VALUE,
        f"interval of recall between {low - 1e-4} and {high + 1e-4}": None,
        f"interval of recall between {low - 1e-4} and {high - 1e-4}": Failure.INTERVAL,
        f"interval of recall != {low + 1e-4}": Failure.INTERVAL,
        "lower = 3": None,
    }
    verdicts = fedvis.check(run, list(failures)).verdicts
    assert {each.rule: each.failure for each in verdicts} == failures
    assert [each.passed for each in verdicts] == [failure is None for failure in failures.values()]


def test_against_another_model_the_interval_is_that_of_the_paired_difference(run):
    ours, theirs = ((scores >= 0.5) == LABELS for scores in (SCORES, WORSE))
    b, c = np.sum(ours & ~theirs) + 0.5, np.sum(theirs & ~ours) + 0.5
    low = (b - c - 1.96 * np.sqrt(b + c - (b - c) ** 2 / (SIZE + 2))) / (SIZE + 2)
    assert verdict(run, f"lower bound of accuracy >= other {low - 1e-5:+f}")
    assert verdict(run, f"lower bound of accuracy >= other {low + 1e-5:+f}").failure is Failure.INTERVAL


def test_a_perfect_ranking_of_a_few_instances_proves_nothing(tmp_path):
    with fedvis.Recorder(tmp_path / "r.h5", labels=[0, 0, 1, 1]) as recorder:
        recorder.log(1, "all", role="global", scores=[0.1, 0.2, 0.8, 0.9])
    assert not verdict(tmp_path / "r.h5", "lower bound of auc >= 0.95")


@pytest.mark.parametrize("target", ["sensitivity 90%", "recall = 0.9", "fnr 0.1"])
def test_each_site_gets_the_threshold_that_reaches_the_sensitivity_there(run, target):
    thresholds = {site: threshold_for(site == SITE, 0.9) for site in "abc"}
    said = np.array([thresholds[site] for site in SITE]) <= SCORES
    rule = f"specificity >= 0.5 at {target} per site"
    for each, site in zip(fedvis.check(run, f"{rule} on each site").verdicts, "abc", strict=True):
        rows = site == SITE
        assert each.value == pytest.approx(metrics.recall_score(LABELS[rows], said[rows], pos_label=0))
        np.testing.assert_array_equal(SCORES[rows] >= np.float32(each.threshold), said[rows])
    pooled = verdict(run, rule.replace("specificity", "f1"))
    assert (pooled.value, pooled.threshold) == (pytest.approx(metrics.f1_score(LABELS, said)), None)
    assert verdict(run, "f1 >= 0.5", at=f"{target} per site").value == pooled.value


def test_a_specificity_is_one_less_the_false_positive_rate(run):
    first, second = (verdict(run, f"recall > 0 at {at} per site") for at in ("specificity 0.9", "fpr 0.1"))
    assert first.value == second.value > verdict(run, "recall > 0 at fpr 0.05 per site").value


def test_it_says_when_the_threshold_was_chosen_on_what_it_is_judged_on(run, command):
    rule, test = "recall >= 0.5 at sensitivity 0.9", SPLIT == "test"
    in_sample = {
        rule: True,
        f"{rule} on site = a": True,
        f"{rule} set on split = val": True,
        f"{rule} set on split = val on split = test": False,
        f"{rule} per site set on split = val on split = test": False,
        f"{rule} set on site = a on site = b": False,
        "recall >= 0.5 at threshold 0.3": False,
    }
    arguments = [word for each in in_sample for word in ("--require", each)]
    printed = json.loads(command("check", run.path, *arguments, "--json").out)["rules"]
    assert {each["rule"]: each["in_sample"] for each in printed} == in_sample
    assert ["chosen on" in each["remark"] for each in printed] == list(in_sample.values())
    said = threshold_for(~test, 0.9) <= SCORES
    assert printed[3]["value"] == pytest.approx(metrics.recall_score(LABELS[test], said[test]), abs=0.004)


def test_a_site_with_too_few_positives_for_the_rate_fails_and_is_named(run):
    each = verdict(run, "specificity > 0 at sensitivity 0.999 per site")
    assert (each.failure, "a, b and c" in each.remark) == (Failure.UNDEFINED, True)


def test_an_undefined_value_at_a_chosen_threshold_says_so(run):
    each = verdict(run, "recall > 0 at fpr 0.1 on class = 0")
    assert (each.failure, "the recall is undefined here" in each.remark) == (Failure.UNDEFINED, True)


def test_calibration_is_a_rule(run):
    verdicts = fedvis.check(run, "oe_ratio between 0.8 and 1.25 on each site").verdicts
    ratios = [LABELS[site == SITE].sum() / SCORES[site == SITE].sum() for site in "abc"]
    assert [each.value for each in verdicts] == pytest.approx(ratios, 1e-5)
    assert [each.passed for each in verdicts] == [True, True, False]


@pytest.mark.parametrize(
    "rule",
    [
        "lower bound of lower >= 1",
        "oe_ratio between 2 and 1",
        "recall between 0.5 and 90",
        "recall > 0 at sensitivity 90",
        "recall > 0 per site",
        "recall > 0 at fpr 0.1 per ward",
        "recall > 0 at fpr 0.1 per site per site",
        "auc > 0 at sensitivity 0.9",
        "recall > 0 at fpr 0.1 set on planet = mars",
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(run, rule):
    with pytest.raises(FedvisError):
        fedvis.check(run, rule)


@pytest.mark.parametrize("at", ["", " at sensitivity 0.8 per site"])
def test_copies_of_one_patient_do_not_narrow_the_interval(tmp_path, run, at):
    rows = np.arange(SIZE).repeat(9)
    with fedvis.Recorder(
        tmp_path / "r.h5", labels=LABELS[rows], columns={"site": SITE[rows]}, groups=rows
    ) as r:
        r.log(1, "all", role="global", scores=SCORES[rows])
    once, copied = (verdict(each, f"specificity > 0{at}") for each in (run, tmp_path / "r.h5"))
    assert copied.high - copied.low == pytest.approx(once.high - once.low, rel=0.1)


def test_rules_on_a_regression(tmp_path):
    run = task_run(tmp_path / "r.h5", "regression")
    errors = {party: run.scores(3, party) - run.targets for party in run.parties}
    rules = [
        "rmse <= 20",
        "within_tolerance >= 0.5 at threshold 25",
        "bias between -1 and 1",
        "upper mae < north",
    ]
    verdicts = fedvis.check(run, rules).verdicts
    own = errors["federated"]
    wanted = [np.sqrt(np.mean(own**2)), np.mean(abs(own) <= 25), own.mean(), abs(own).mean()]
    assert [each.value for each in verdicts] == pytest.approx(wanted, 1e-4)
    assert [each.passed for each in verdicts] == [wanted[0] <= 20, True, False, True]
    assert verdicts[3].bound == pytest.approx(abs(errors["north"]).mean(), 1e-4)


def test_rules_on_values_and_on_many_labels(tmp_path):
    run = task_run(tmp_path / "v.h5", "mixed")
    dice, hd95 = (run.values(3, "federated", name) for name in ("dice", "hd95"))
    rules = ["dice >= 0.7", "hd95_pass_rate >= 0.9 at threshold 12", "volume between 30 and 50", "auc > 0.5"]
    verdicts = fedvis.check(run, rules, threshold=0.3).verdicts
    assert [each.value for each in verdicts[:2]] == pytest.approx([dice.mean(), np.mean(hd95 <= 12)], 1e-5)
    assert all(verdicts)
    run = task_run(tmp_path / "m.h5", "multilabel")
    truth, scores = run.label_matrix, run.scores(3, "federated")
    assert verdict(run, "f1 > 0.5").value == pytest.approx(
        metrics.f1_score(truth, scores >= 0.5, average="micro")
    )
    assert 0.8 <= verdict(run, "recall > 0 for class mass at sensitivity 0.8").value < 0.83


@pytest.mark.parametrize(
    ("kind", "metric"), [("regression", "mae"), ("values", "dice"), ("multilabel", "f1")]
)
def test_unscored_instances_fail_a_rule_in_any_task(tmp_path, kind, metric):
    run = task_run(tmp_path / "r.h5", kind, gaps=0.1, groups=True)
    assert verdict(run, f"{metric} >= 0").failure is Failure.INCOMPLETE
    assert verdict(run, f"{metric} >= 0 among scored")
    ours, theirs = (
        verdict(run, f"{metric} != {a} for {b} among scored")
        for a, b in (("north", "south"), ("south", "north"))
    )
    assert (ours.value, ours.bound) == (theirs.bound, theirs.value)


def personalised(path):
    """The global model is right on half. Each site's personal model is right on all of its own, but c's."""
    with fedvis.Recorder(path, labels=LABELS, columns={"site": SITE}) as recorder:
        recorder.log(1, "all", role="global", scores=LABELS ^ np.arange(SIZE) % 2, metrics={"epsilon": 2})
        for site in "ab":
            scores = np.where(site == SITE, LABELS, 1 - LABELS)
            recorder.log(2, f"{site} own", role="personal", site=site, scores=scores)
    return fedvis.open_run(path)


def test_with_personal_models_a_rule_is_about_what_the_sites_deploy(tmp_path):
    run = personalised(tmp_path / "r.h5")
    rules = ["accuracy > 0", "accuracy > 0 on each site", "accuracy > 0 for all", "epsilon < 3"]
    assert [each.value for each in fedvis.check(run, rules).verdicts] == pytest.approx(
        [5 / 6, 1, 1, 0.5, 0.5, 2]
    )
    assert verdict(run, "accuracy > all").bound == 0.5


def test_logged_personal_models_are_judged_site_by_site(tmp_path):
    with fedvis.Recorder(path := tmp_path / "r.h5") as recorder:
        for site in "ab":
            recorder.log(1, "all", role="global", on=site, metrics={"acc": 0.5})
        recorder.log(1, "a own", role="personal", site="a", on="a", metrics={"acc": 0.9})
    assert [each.value for each in fedvis.check(path, "acc > 0 on each site").verdicts] == [0.9, 0.5]
    with pytest.raises(FedvisError, match="on each site"):
        fedvis.check(path, "acc > 0")


@pytest.mark.usefixtures("seeded_noise")
def test_a_rule_that_the_exact_counts_break_seldom_passes_on_noisy_ones(tmp_path):
    runs = {site: site_run(tmp_path / f"{site}.h5", site, 150, seed) for seed, site in enumerate("ab")}
    exact = verdict(pooled(runs, Policy(exact=True), tmp_path), "recall >= 0").value
    gates = [
        fedvis.check(
            pooled(runs, Policy(), tmp_path), [f"recall >= {exact + 1e-6}", "recall >= 0.6", "auc > 0.7"]
        )
        for _ in range(20)
    ]
    failures = [gate.verdicts[0].failure for gate in gates]
    assert (failures.count(None) <= 2, failures.count(Failure.NOISE) >= 4) == (True, True)
    assert all(all(gate.verdicts[1:]) for gate in gates)


@pytest.mark.usefixtures("seeded_noise")
def test_a_site_that_sent_nothing_fails_a_pooled_rule_and_is_named(tmp_path):
    runs = {site: site_run(tmp_path / f"{site}.h5", site, 500, seed) for seed, site in enumerate("ab")}
    with fedvis.Recorder(server := tmp_path / "server.h5") as recorder:
        for site in ("a", "b", "silent"):
            recorder.log(1, site, examples=100)
        recorder.log(1, "federated", role="global")
    run = fedvis.open_run(server, *pooled(runs, Policy(), tmp_path).sources)
    whole, accepted, *by_site = fedvis.check(
        run, ["recall > 0.5", "recall > 0.5 among scored", "recall > 0.5 on each site"]
    ).verdicts
    assert (whole.failure, "silent" in whole.remark, accepted.passed) == (Failure.INCOMPLETE, True, True)
    assert {each.slice: each.passed for each in by_site} == {
        "site = a": True,
        "site = b": True,
        "site = silent": False,
    }


@pytest.mark.usefixtures("seeded_noise")
def test_a_threshold_from_noisy_counts_keeps_to_its_rate_on_the_exact_ones(tmp_path):
    run = site_run(tmp_path / "a.h5", "a", 1_500)
    scores, rules = run.scores(1, "federated"), ["recall > 0 at fpr 0.1", "fpr < 1 at sensitivity 0.9"]
    kept = []
    for _ in range(15):
        first, second = fedvis.check(pooled({"a": run}, Policy(), tmp_path), rules).verdicts
        kept.append(np.mean(scores[run.labels == 0] >= first.threshold) <= 0.1)
        kept.append(np.mean(scores[run.labels == 1] >= second.threshold) >= 0.9)
    assert sum(kept) >= 29


def test_a_model_beats_one_that_diverged_and_a_failure_fits_a_table(tmp_path):
    with fedvis.Recorder(tmp_path / "r.h5", targets=[1.5, 2.5, 3.5]) as recorder:
        recorder.log(1, "wild", predictions=[np.inf, 2, 3])
        recorder.log(1, "all", role="global", predictions=[1, 2, 3])
    gate = fedvis.check(tmp_path / "r.h5", ["mae < wild", "mae < 9 for wild"])
    assert gate.to_table()["failure"].to_pylist() == [None, "value"]


def test_a_site_with_a_logged_value_and_no_instances_is_judged_by_that(tmp_path):
    with fedvis.Recorder(path := tmp_path / "r.h5") as recorder:
        recorder.add_site("north", labels=[0, 1, 1, 0])
        recorder.log(1, "all", role="global", on="north", scores=[0, 1, 1, 1])
        recorder.log(1, "all", role="global", on="east", metrics={"accuracy": 0.4})
    by_site = fedvis.check(path, "accuracy >= 0.6 on each site").verdicts
    assert [(each.value, each.passed) for each in by_site] == [(0.75, True), (0.4, False)]
    assert verdict(path, "accuracy >= 0.6").failure is Failure.INCOMPLETE
    assert verdict(path, "accuracy >= 0.3 on site = east", threshold=0.2).failure is Failure.UNDEFINED


def test_two_negatives_prove_no_auc_and_no_gap_beyond_its_range(tmp_path, command):
    scores = np.r_[np.linspace(0.3, 0.9, 55), 0.32, 0.36]
    with fedvis.Recorder(tmp_path / "r.h5", labels=[1] * 55 + [0] * 2) as recorder:
        recorder.log(1, "all", role="global", scores=scores)
        recorder.log(1, "other", scores=np.r_[scores[:55], 0.1, 0.8])
    rules = ["lower bound of auc >= 0.7", "lower bound of auc >= other"]
    outcome = command("check", tmp_path / "r.h5", *(part for rule in rules for part in ("--require", rule)))
    assert outcome.out.count("FAIL") == 2
    assert "interval -1 to 1)" in outcome.out


def test_of_many_labels_a_class_stands_for_the_instances_that_have_it(tmp_path):
    truth = {"labels": [[1, 0], [1, 1], [0, 1]], "classes": ["cat", "dog"], "task": "multilabel"}
    with fedvis.Recorder(tmp_path / "r.h5", **truth) as recorder:
        recorder.log(1, "all", role="global", scores=[[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]])
    gate = fedvis.check(tmp_path / "r.h5", ["f1 > 0 on each class", "f1 > 0 on class != cat"])
    assert [verdict.value for verdict in gate.verdicts] == pytest.approx([4 / 5, 4 / 5, 1])
