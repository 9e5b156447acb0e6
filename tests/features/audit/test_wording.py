"""The audit's sentences say what was measured, and can be quoted alone."""

import numpy as np

import fedvis
from fedvis.features.audit import observations
from fedvis.features.audit.evidence import PartyEvidence, evidence
from fedvis.run import read_run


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
