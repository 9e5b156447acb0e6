"""What the audit reads from a regression's predictions. The detector sees only its weights."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedvis.evaluation.scores import passing_scores
from fedvis.features.audit.evidence import Accusation, peers_median
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.heterogeneity import MIN_EXAMPLES
from fedvis.features.audit.judgement import MIN_UPDATES
from fedvis.features.weights.compute import local_parties
from fedvis.run import Run

_MIN_INSTANCES, _MAX_INSTANCES = 50, 5_000
_CLEAR = 0.2  # of a correlation, or of a fall in one
_MIN_SHARE = 0.75  # of a party's updates, which must be inverted


class _Fit(NamedTuple):
    """How predictions correlate with the target: a local model's, its start's and its median peer's."""

    epoch: int
    own: float
    start: float
    peers: float

    @property
    def is_inverted(self) -> bool:
        return self.own < min(self.start, 0) - _CLEAR and self.peers > _CLEAR


def inverted_predictions(run: Run) -> dict[str, Accusation]:
    """Accuse the parties whose training keeps making predictions fall as the target rises."""
    by_party = defaultdict(list)
    for party, fit in _fits(run):
        by_party[party].append(fit)
    accusations = {}
    for party, fits in by_party.items():
        inverted = [fit for fit in fits if fit.is_inverted]
        if len(inverted) >= max(MIN_UPDATES, _MIN_SHARE * len(fits)):
            _, own, start, peers = np.median(inverted, axis=0)
            words = (
                "turns the predictions against the target, as inverted targets or a negated update would: "
                f"its training takes their correlation from {start:z.2f} to {own:.2f}, "
                f"and its peers' to {peers:.2f}"
            )
            epochs = tuple(fit.epoch for fit in inverted)
            accusations[party] = Accusation("reversed", words, AuditFeature.PEER_COSINE, epochs)
    return accusations


def _fits(run: Run) -> Iterator[tuple[str, _Fit]]:
    if run.targets is None or len(rows := np.flatnonzero(np.isfinite(run.targets))) < _MIN_INSTANCES:
        return
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_INSTANCES])
    targets = run.targets[rows] - run.targets[rows].mean()
    starts: dict[str | None, float] = {}
    for epoch in run.epochs:
        predictions = passing_scores(run, epoch)
        sampled = predictions.values[:, rows].astype(float)
        with np.errstate(all="ignore"):
            found = (sampled * targets).mean(axis=1) / sampled.std(axis=1) / targets.std()
        found[np.ptp(sampled, axis=1) == 0] = 0  # A model often starts out constant.
        correlations: dict[str | None, float] = dict(zip(predictions.parties, found.tolist(), strict=True))
        local = [party for party in local_parties(run, epoch) if party.name in correlations]
        own = np.array([correlations[party.name] for party in local])
        for party, value, peers in zip(local, own, peers_median(own) if local else (), strict=True):
            if party.start in starts and (party.examples or MIN_EXAMPLES) >= MIN_EXAMPLES:
                yield party.name, _Fit(epoch, value, starts[party.start], peers)
        starts = correlations
