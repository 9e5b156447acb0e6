"""A regression's predictions as evidence."""

import numpy as np
import pytest

import fedvis
from fedvis.run import Recorder

TARGETS, NOISE = np.random.default_rng(0).normal(size=(2, 200))


def recorded(path, slopes):
    """In each epoch, p0 predicts with the next of the slopes, and its peers and the global model with 1."""
    with Recorder(path, targets=TARGETS) as recorder:
        recorder.log(0, "all", role="global", predictions=0 * TARGETS)
        for epoch, slope in enumerate(slopes, 1):
            for party, own in {"p0": slope, "p1": 1, "p2": 1, "p3": 1}.items():
                recorder.log(epoch, party, predictions=own * TARGETS + NOISE)
            recorder.log(epoch, "all", role="global", predictions=TARGETS + NOISE)
    return path


def test_a_party_that_inverts_the_predictions_is_suspect(tmp_path):
    run = recorded(tmp_path / "r.h5", [-1, -1, 1, -1])
    (suspect,) = fedvis.audit(run).suspects
    right, wrong = (np.corrcoef(slope * TARGETS + NOISE, TARGETS)[0, 1] for slope in (1, -1))
    assert (suspect.party, suspect.reason, suspect.epochs) == ("p0", "reversed", (1, 2, 4))
    assert f"from {right:.2f} to {wrong:.2f}, and its peers' to {right:.2f}" in suspect.text
    assert not fedvis.audit(run, known={"p0": "labels"}).suspects


@pytest.mark.parametrize("slopes", [[0.1] * 4, [-1, -1], [-1, 1, -1, 1, -1, 1]])
def test_a_weak_or_erratic_party_is_not(tmp_path, slopes):
    assert not fedvis.audit(recorded(tmp_path / "r.h5", slopes)).suspects
