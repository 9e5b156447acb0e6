"""Findings on really trained federations, and the algorithms behind them."""

import numpy as np
import pytest
from scipy.special import softmax

from fedvis.features.findings.class_prior import with_prior_of
from fedvis.features.findings.compute import findings
from fedvis.features.findings.label_noise import label_noise
from fedvis.run import Recorder, read_run
from scripts.findings.federations import Federation
from scripts.findings.trials import calibrated
from tests.features.findings.test_findings import by_kind


def test_a_hospital_with_more_cases_than_expected_is_named(tmp_path, shared):
    run = Federation("heart", standalone=True, epochs=20).record(tmp_path / "r.h5", shared / "data")
    result, rows = by_kind(run), run.column("site").values == run.site_names.index("switzerland")
    calibration = result["calibration"].evidence
    assert (calibration.site, calibration.observed) == ("switzerland", run.labels[rows].sum())
    assert calibration.expected == pytest.approx(run.scores(20, "federated")[rows].sum())
    assert not {"averaging-loss", "site-loses", "label-errors"} & set(result)


def test_labels_that_are_drawn_from_the_scores_are_calibrated_and_sound(tmp_path):
    run = Federation("digits", alpha=0.5).record(tmp_path / "r.h5")
    found = by_kind(run)["calibration"]
    assert "underconfident" in found.headline and "an O/E ratio for errors of 0." in found.detail
    for seed in range(4):
        assert not {"calibration", "label-errors"} & set(
            by_kind(calibrated(run, tmp_path / f"{seed}.h5", seed))
        )


@pytest.mark.parametrize("counts", [True, False])
def test_a_class_is_forgotten_when_its_two_holders_are_not_drawn(tmp_path, shared, counts):
    sampled = {"parties": 10, "holders": 2, "participation": 0.3, "epochs": 16, "instances": 2_000}
    run = Federation("mnist", counts=counts, **sampled).record(tmp_path / "r.h5", shared / "data")
    forgotten = by_kind(run)["forgotten-class"].evidence
    assert (forgotten.class_, sorted(forgotten.holders)) == ("0", ["site 0", "site 1"])
    recall = {e: np.mean(run.scores(e, "federated")[run.labels == 0].argmax(axis=1) == 0) for e in run.epochs}
    present = [e for e in run.epochs if {"site 0", "site 1"} & {party.name for party in run.roster(e)}]
    assert forgotten.recall_with == pytest.approx(np.mean([recall[e] for e in present]))
    assert forgotten.epoch not in present


def test_a_class_that_all_hold_is_not_forgotten_and_its_largest_fall_is_told(tmp_path):
    run = Federation("digits", alpha=1e6, participation=0.4, rate=1).record(tmp_path / "r.h5")
    null = next(null for null in findings(run).null_results if null.kind == "forgotten-class")
    right = np.array([run.scores(e, "federated").argmax(axis=1) == run.labels for e in run.epochs])
    recalls = np.array([right[:, run.labels == label].mean(axis=1) for label in range(10)])
    assert null.missable == pytest.approx((np.maximum.accumulate(recalls, axis=1) - recalls).max())


def test_a_class_prior_is_no_knowledge_and_a_scanner_is(tmp_path, shared):
    skewed = Federation("mnist", alpha=0.3, instances=2_000).record(tmp_path / "skewed.h5", shared / "data")
    right = skewed.epoch_scores(10).values.argmax(axis=2) == skewed.labels
    recalls = np.array([right[:, skewed.labels == label].mean(axis=1) for label in range(10)])
    assert (recalls[:, :-1] - recalls[:, -1:]).max() > 0.15 and "averaging-loss" not in by_kind(skewed)
    run = Federation("mnist", known="scanner", instances=2_000).record(tmp_path / "known.h5", shared / "data")
    assert by_kind(run)["averaging-loss"].evidence.slice == "mirrored"


@pytest.mark.parametrize("classes", [2, 6])
def test_a_shifted_prior_is_recovered(classes):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, classes))
    shifted = (logits + np.linspace(-2, 2, classes)).argmax(axis=1)
    assert np.mean(with_prior_of(softmax(logits, axis=1).astype("f4"), shifted) == shifted) > 0.99


def test_a_lower_threshold_is_no_knowledge(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    logits = 2 * (2 * labels - 1 + rng.normal(size=4000))
    with Recorder(tmp_path / "r.h5", labels=labels) as recorder:
        recorder.log(1, "eager", logits=logits + 2)
        recorder.log(1, "all", role="global", logits=logits)
    assert by_kind(read_run(tmp_path / "r.h5")) == {}


@pytest.mark.parametrize(("classes", "rate"), [(2, 0.05), (8, 0.02), (8, 0.0)])
def test_the_rate_of_label_noise_is_recovered_from_biased_scores(classes, rate):
    rng = np.random.default_rng(classes)
    truth, changed = rng.integers(classes, size=6000), rng.random(6000) < rate
    logits = 3.5 * (3.5 * np.eye(classes)[truth] + rng.normal(size=(6000, classes)))
    scores = softmax(logits / 3 + rng.normal(size=classes), axis=1).astype("f4")
    noise = label_noise(scores, (truth + changed * rng.integers(1, classes, 6000)) % classes, 0.005)
    assert noise.rate == pytest.approx(changed.mean(), abs=0.003)
    assert changed[noise.rows].sum() >= 0.9 * max(changed.sum(), 0.8 * len(noise.rows))


def test_label_errors_are_found_in_a_skewed_federation(tmp_path, shared):
    """Of these 129 wrong labels, cleanlab 2.9.0 finds 106 among 286 instances."""
    run = Federation("mnist", 7, alpha=0.3, mislabelled=0.03).record(tmp_path / "r.h5", shared / "data")
    flagged, wrong = by_kind(run)["label-errors"].evidence.rows, run.notes["mislabelled"]
    hits = np.isin(flagged, wrong).sum()
    assert len(wrong) == 129 and hits > 106 and len(flagged) < 286


def test_other_models_tell_a_missed_instance_from_a_wrong_label(tmp_path):
    """The last model is blind to a tenth of the positives, which a local one knows."""
    rng = np.random.default_rng(0)
    truth, changed, blind = np.arange(6000) % 2, rng.random(6000) < 0.05, rng.random(6000) < 0.1
    sound, local = (4 * (2 * truth - 1) + rng.normal(0, 2, 6000) for _ in range(2))
    precisions = []
    for role in ("standalone", "local"):
        with Recorder(tmp_path / f"{role}.h5", labels=truth ^ changed) as recorder:
            recorder.log(1, "other", role=role, site="a", logits=local)
            recorder.log(1, "all", role="global", logits=np.where(blind & (truth == 1), -sound, sound))
        rows = by_kind(read_run(recorder.path))["label-errors"].evidence.rows
        precisions.append(changed[rows].mean())
        assert changed[rows].sum() > 0.85 * changed.sum()
    assert precisions[0] < 0.55 and precisions[1] > 0.75
