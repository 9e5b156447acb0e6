"""What a party's training does to the instances of its own site, where the run has a `site` column."""

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.scores import passing_scores
from fedvis.features.audit.blunt import belies_its_counts
from fedvis.features.audit.evidence import Accusation, PartyEvidence, UpdateEvidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.weights.compute import local_parties, previous_epoch
from fedvis.kernels.arrays import Floats, Rows
from fedvis.run import Run

_MIN_INSTANCES = 10  # of a site's instances, in each of two classes
_LAST_EPOCHS, _MIN_EPOCHS = 5, 3
_MIN_RETAINED = 0.6  # of its score, at least, for each such class
_FAR_BELOW = 0.8  # times a score


def concept_shift(run: Run, record: PartyEvidence) -> str | None:
    """Recognise concept shift: training that harms the other sites, but fits its own site best.

    It must give up none of its site's classes, and keep to its own class counts. A site on which the global
    model does no better than chance is not excused, since its instances' labels may be wrong too.
    """
    site = run.party(party := record.party).site
    if site not in run.site_names or belies_its_counts(record):
        return None
    rows = np.flatnonzero((run.column("site").values == run.site_names.index(site)) & (run.labels >= 0))
    labels = run.labels[rows]
    if len(present := np.flatnonzero(np.bincount(labels) >= _MIN_INSTANCES)) < 2:
        return None
    for epoch in record.epochs[-_LAST_EPOCHS:]:
        starts = {peer.name: peer.start for peer in local_parties(run, epoch)}
        before, after = _true_scores(run, previous_epoch(run, epoch), rows), _true_scores(run, epoch, rows)
        if starts[party] not in before or party not in after:
            return None
        start = before[starts[party]]
        losses = {name: _log_loss(after[name]) for name in starts if name in after}
        own = losses.pop(party)
        if not own < np.nanmin([_log_loss(start), *losses.values()], initial=np.inf):
            return None
    left = np.bincount(labels, after[party])[present] / np.bincount(labels, start)[present].clip(1e-9)
    if not (start.mean() > 1 / len(run.classes) and left.min() > _MIN_RETAINED):
        return None
    return (
        "pulls against the other parties, but no model fits its own site's instances better: in epoch "
        f"{epoch} it lowers their loss from {_log_loss(start):.3f} to {own:.3f}. "
        "Its data seems to follow another rule"
    )


def contradictions(run: Run, evidence: UpdateEvidence) -> dict[str, Accusation]:
    """Accuse the parties whose training keeps taking their own site's instances, above all, below chance.

    A site that sees mostly one class and flips its labels trains much like one that sees mostly the other.
    Only its own instances tell the two apart.
    """
    epochs = evidence.epochs[-_MIN_EPOCHS:]
    if not (run.site_names and evidence.instances and len(epochs) == _MIN_EPOCHS):
        return {}
    labelled, left = np.flatnonzero(run.labels >= 0), dict.fromkeys(evidence.parties, "")
    sites = run.column("site").values[labelled]
    for epoch in epochs:
        before, after = (_true_scores(run, at, labelled) for at in (previous_epoch(run, epoch), epoch))
        words = {}
        for party in (party for party in local_parties(run, epoch) if party.name in left):
            if party.name in after and party.start in before and party.site in run.site_names:
                own = sites == run.site_names.index(party.site)
                if contradiction := _contradiction(before[party.start], after[party.name], own, run):
                    words[party.name] = f"seems to train on wrong labels: in epoch {epoch} {contradiction}"
        if not (left := words):
            break
    return {party: Accusation("mislabelled", left[party], AuditFeature.TRUE_SCORE, epochs) for party in left}


def _contradiction(start: Floats, trained: Floats, own: NDArray[np.bool_], run: Run) -> str | None:
    """Judge one update by the true classes' scores before and after it. `own` marks its site's instances."""
    if min(own.sum(), (~own).sum()) < 2 * _MIN_INSTANCES:
        return None
    before, after, elsewhere = start[own].mean(), trained[own].mean(), trained[~own].mean()
    if not after < _FAR_BELOW * np.min([before, elsewhere, 1 / len(run.classes)]):
        return None
    return (
        f"it takes the score of the true class on its own site's instances from {before:.0%} to {after:.0%}, "
        f"against {elsewhere:.0%} on the other instances"
    )


def _true_scores(run: Run, epoch: int | None, rows: Rows) -> dict[str | None, Floats]:
    if epoch is None:
        return {}
    scores, labels = passing_scores(run, epoch), run.labels[rows]
    values = np.abs(1 - labels - scores.values[:, rows]) if run.binary else scores.values[:, rows, labels]
    return dict(zip(scores.parties, values, strict=True))


def _log_loss(true_scores: Floats) -> float:
    return float(-np.log(true_scores.clip(1e-7)).mean())
