"""The audit's sentences say what was measured, and can be quoted alone."""

import numpy as np
import pytest

import fedvis
from fedvis.features.audit import observations
from fedvis.features.audit.evidence import PartyEvidence, evidence
from fedvis.features.audit.features import AuditFeature
from fedvis.report.verdict import evidence_conclusion
from fedvis.run import read_run
from tests.features.audit.federations import federate
from tests.features.audit.test_levels import colluding


def first_party(run):
    table = evidence(run)
    return PartyEvidence(table, 0, table.compared_by_party[0])


def test_the_class_that_is_named_is_the_one_whose_loss_rises_most(tmp_path):
    labels = np.repeat([0, 1, 2], 20)
    start = np.array([[0.8, 0.1, 0.1], [0.4, 0.2, 0.4], [0.1, 0.1, 0.8]])
    relabelled = np.array([[0.5, 0.1, 0.4], [0.2, 0.01, 0.79], [0.05, 0.01, 0.94]])
    honest = 0.9 * start + 0.1 * np.eye(3)
    rng = np.random.default_rng(0)
    with fedvis.Recorder(tmp_path / "r.h5", labels=labels) as recorder:
        recorder.log(0, "all", role="global", scores=start[labels])
        for name, scores in zip("abcd", [relabelled, honest, honest, honest], strict=True):
            recorder.log(1, name, logits=np.log(scores[labels]) + rng.normal(0, 0.001, (60, 3)))
    assert observations.loses_a_class(first_party(read_run(recorder.path))).words == (
        'its training takes the score of "1" instances from 20% to 1%, mostly in favour of "2"'
    )


class Figures:
    """A party's medians and its peers', by feature."""

    def __init__(self, **pairs):
        self.pairs = {AuditFeature[name]: pair for name, pair in pairs.items()}

    def __getitem__(self, feature):
        return self.pairs.get(feature, (np.nan, np.nan))[0]

    def peers(self, feature):
        return self.pairs.get(feature, (np.nan, np.nan))[1]


@pytest.mark.parametrize(
    ("observe", "figures", "words"),
    [
        (observations.UNCORRELATED, Figures(SELF_COSINE=(-0.001, 0.9)), "(cosine 0.00, its peers' 0.90)"),
        (observations.NEAR_COPY, Figures(NEAREST_DISTANCE=(1e-7, 1)), "at 0.00 times the usual"),
        (
            observations.REPEATS_GLOBAL_STEP,
            Figures(GLOBAL_COSINE=(0.998, 0.996)),
            "to the last global step is 0.998, its peers' 0.996",
        ),
    ],
)
def test_a_fact_stands_alone_with_plain_numbers(observe, figures, words):
    assert words in observe(figures).words


def test_a_cosine_of_next_to_nothing_adds_nothing_to_the_drift():
    assert not observations.ADDS_TO_DRIFT(Figures(DRIFT_COSINE=(0.01, -0.5)))
    assert observations.ADDS_TO_DRIFT(Figures(DRIFT_COSINE=(0.3, -0.5)))


def test_the_harm_is_a_score_and_a_small_share_is_not_zero():
    assert observations.harm(Figures(TRUE_SCORE=(0.2, 0.4), EXAMPLES_SHARE=(0.002, 0.01))) == (
        "Its models give the true class a score of 20%, against its peers' 40%. "
        "It has 0.2% of an epoch's examples."
    )


def test_a_regression_is_told_in_whole_sentences(tmp_path):
    run = federate(tmp_path / "r.h5", kind="regression")
    assert "In a regression it misses most wrong targets" in fedvis.audit(run).blind
    assert observations.most_deviant(first_party(run)).words.startswith('the measure "')


def test_the_verdict_allows_that_a_copied_party_is_honest(tmp_path):
    mimics, crafters = (
        federate(tmp_path / f"{attack}.h5", colluding(attack, 0.1)) for attack in ("mimic", "alie")
    )
    assert fedvis.audit(mimics).verdict.endswith("near copies. One of them may be an honest source.")
    assert fedvis.audit(crafters).verdict.endswith("near copies.")


def test_the_report_counts_the_suspects(tmp_path):
    found = fedvis.findings(federate(tmp_path / "r.h5", colluding("alie", 0.1)))
    assert "The audit suspects 2 parties" in str(evidence_conclusion(found, None))
