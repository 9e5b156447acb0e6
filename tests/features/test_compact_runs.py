"""The same federation, recorded exactly and compactly, leads to the same conclusions or to a refusal."""

import json

import numpy as np
import pytest

import fedvis
from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.results import evaluation
from fedvis.evaluation.scores import correctness
from fedvis.features.contributions.replay import averaging, scores_without
from fedvis.ledger import KEYS, Chain, verify_ledger
from fedvis.run import Recorder, read_run, save_compact
from fedvis.run.metrics import FPR
from fedvis.run.task import task_of
from fedvis.view.selection import HasOutcome, Outcome
from tests.federations import federate


def both_ways(folder, attack=None, **options):
    options = {"widths": [60, 64], "keep": ("scores", "weights", "examples", "counts")} | options
    return [federate(folder / f"{name}.h5", attack, compact=name == "compact", **options) for name in NAMES]


NAMES = "exact", "compact"


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    return both_ways(tmp_path_factory.mktemp("many"), "negate", classes=24, instances=1200, epochs=4)


def verdicts(run):
    audit = fedvis.audit(run)
    return [(suspect.party, suspect.reason) for suspect in audit.suspects], audit.judged


@pytest.mark.parametrize("attack", [None, "flip", "negate", "scale", "idle", "replay", "noise", "nan"])
def test_the_audit_and_the_updates_agree(tmp_path, attack):
    exact, compact = both_ways(tmp_path, attack, since=6 if attack == "nan" else 1)
    assert verdicts(compact) == verdicts(exact)
    assert [party for party, _ in verdicts(compact)[0]] == (["p1"] if attack else [])
    for epoch in range(1, 6):
        ours, theirs = fedvis.updates(compact, epoch), fedvis.updates(exact, epoch)
        np.testing.assert_allclose(ours.norms, theirs.norms, rtol=0.02)
        np.testing.assert_allclose(ours.cosines, theirs.cosines, atol=0.04)


def test_with_many_classes_the_audit_and_the_linked_views_agree(many_classes):
    exact, compact = many_classes
    assert compact.has_compact_scores and verdicts(compact) == verdicts(exact)
    assert [party for party, _ in verdicts(compact)[0]] == ["p1"]
    questions = [
        *(
            lambda run, m=metric: fedvis.performance(run, m)
            for metric in ("accuracy", "log_loss", "ece", "f1")
        ),
        lambda run: fedvis.performance(run, "recall", positive="c", threshold=0.3),
        lambda run: fedvis.overlap(run),
        lambda run: fedvis.overlap(run, positive="c"),
        lambda run: fedvis.cluster(run, k=4),
    ]
    for question in questions:
        np.testing.assert_equal(question(compact).columns(), question(exact).columns())


@pytest.mark.parametrize(
    "question",
    [
        lambda run: fedvis.performance(run, "auc", positive="c"),
        lambda run: fedvis.performance(run, "log_loss", positive="c"),
        lambda run: fedvis.performance(run, "recall", positive="c", threshold=0.25),
        lambda run: fedvis.curves(run, positive="c"),
        lambda run: fedvis.performance(run, "calibration_slope", positive="c"),
        lambda run: fedvis.performance(run, "calibration_intercept", positive="c"),
        lambda run: fedvis.performance(run, selection=HasOutcome("p1", Outcome.FP, 2, 0.01, positive=2)),
        lambda run: correctness(read_run(run.path), 2, "p1", task_of(run, 0.01, "c")),
    ],
)
def test_what_needs_a_class_s_low_scores_is_refused(many_classes, question):
    exact, compact = many_classes
    question(exact)
    with pytest.raises(MissingData, match="3 likeliest classes"):
        question(compact)


def test_a_low_threshold_is_refused_with_groups_too(tmp_path):
    path = tmp_path / "run.h5"
    labels, scores = np.arange(60) % 30, np.random.default_rng(0).dirichlet(np.ones(30), 60)
    with Recorder(path, labels=labels, groups=np.arange(60) // 2, compact=True) as recorder:
        recorder.log(1, "north", scores=scores)
    with pytest.raises(MissingData, match="3 likeliest classes"):
        evaluation(run := read_run(path), task=task_of(run, 0.03, 2)).measure(FPR)


def test_the_summary_and_the_report_say_that_a_run_is_compact(many_classes, command, tmp_path):
    for run in many_classes:
        assert ("The run is compact" in command("summary", run.path).out) == run.compact
        assert json.loads(command("summary", run.path, "--json").out)["compact"] == run.compact
    assert command("report", run.path, "-o", tmp_path / "report.html").code == 0
    assert "The run is compact: its weights are approximate" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(FedvisError, match="exact counts need"):
        fedvis.counts(run, tmp_path / "site.counts", exact=True, site="p0")


@pytest.mark.parametrize("combine", [None, lambda tensors: np.median(tensors, 0)])
def test_the_small_tensors_tell_whether_the_server_averaged(tmp_path, combine):
    exact, compact = (averaging(run, 2) for run in both_ways(tmp_path, combine=combine, epochs=3))
    assert compact.exact == exact.exact == (combine is None)
    assert ("approximate" in compact.check) == compact.exact


def test_a_model_is_checked_against_the_scores_that_are_exact(tmp_path):
    exact, compact = both_ways(
        tmp_path, classes=24, epochs=2, keep=("scores", "weights", "model", "examples")
    )
    ours, theirs = (scores_without(run, 2, ("p1",)) for run in (compact, exact))
    effect = np.abs(theirs - exact.scores(2, "all")).mean()
    assert np.abs(ours - theirs).mean() < effect / 3


def test_a_ledger_says_how_many_models_it_could_not_check(tmp_path):
    chain, rng = Chain({"all": bytes(32)}), np.random.default_rng(0)
    with Recorder(tmp_path / "exact.h5", notes={KEYS: chain.public_keys}) as recorder:
        for epoch in range(4):
            signed, logged = ({"w": rng.random((30, 30), "f4")} for _ in range(2))
            recorder.note(f"ledger.{epoch}", [chain.append(epoch, "all", signed)])
            recorder.log(epoch, "all", role="global", weights=logged if epoch == 3 else signed)
    save_compact(read_run(tmp_path / "exact.h5"), tmp_path / "compact.h5")
    check = verify_ledger(read_run(tmp_path / "compact.h5"))
    assert (check.unchecked, [fault.epoch for fault in check.faults]) == (2, [3])
