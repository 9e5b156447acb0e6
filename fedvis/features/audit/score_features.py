"""The audit's features of the parties' scores, in one pass over a run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.scores import passing_scores
from fedvis.features.audit.features import AuditFeature, UpdateFeatures
from fedvis.features.audit.likeness import all_identical, likeness_of, peers_mean, regress
from fedvis.features.audit.score_shifts import (
    LogOdds,
    ScoreShift,
    Values,
    centred,
    cosine,
    log_odds,
    norm,
    score_shift,
)
from fedvis.features.weights.compute import local_parties
from fedvis.kernels.statistics import ratio
from fedvis.kernels.threads import on_one_thread
from fedvis.progress import steps
from fedvis.run import Party, Role, Run

_MAX_INSTANCES = 5_000
_MIN_PER_CLASS = 20
_MAX_COMPARED, _MIN_INSTANCES = 20_000_000, 1_000  # instances: over all updates, but at least these for each
_BATCH = 1 << 17  # log-odds that are measured together
_MAX_KEPT = 12_000_000  # log-odds, over every party's last update, which its next is set against
_MAX_PAIRED, _PAIRED_VALUES = 2_000, 1_000  # parties in an epoch that are compared in pairs, and on how much
_REGRESSION = (
    AuditFeature.SHIFT_UNEXPLAINED, AuditFeature.SHIFT_PEERS_COEFFICIENT,
    AuditFeature.SHIFT_STEP_COEFFICIENT, AuditFeature.SHIFT_SELF_COEFFICIENT,
)  # fmt: skip


class _Step(NamedTuple):
    start: NDArray
    change: NDArray


def balanced_sample(run: Run) -> NDArray[np.int64]:
    """Choose labelled instances, sorted by class: all, or equally many of each if all cost too much."""
    if not (updates := sum(len(local_parties(run, epoch)) for epoch in run.epochs)):
        return np.zeros(0, np.int64)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero((run.labels >= 0) & run.detailed))
    by_class = shuffled[np.argsort(run.labels[shuffled], kind="stable")]
    most = min(_MAX_INSTANCES, max(_MAX_COMPARED // updates, _MIN_INSTANCES))
    most = min(most, _MAX_KEPT // max(len(run.parties) * len(run.classes), 1))
    if len(by_class) <= most:
        return by_class
    ranks = np.arange(len(by_class)) - np.searchsorted(run.labels[by_class], run.labels[by_class])
    return by_class[ranks < max(most // len(run.classes), _MIN_PER_CLASS)]


def _shift_features(shift: ScoreShift) -> dict[AuditFeature, Values]:
    by_class = shift.by_class
    return {
        AuditFeature.SHIFT: shift.size,
        AuditFeature.CENTRED_SHARE: np.minimum(ratio(shift.centred_size, shift.size), 1),
        AuditFeature.MARGIN_GAIN: shift.margin_gain,
        AuditFeature.MARGIN_RATIO: shift.margin_ratio,
        AuditFeature.SKEW: by_class.skew.max(axis=-1),
        AuditFeature.TRUE_SCORE: by_class.after.mean(axis=-1),
        AuditFeature.MAX_SCORE_DROP: (by_class.before - by_class.after).max(axis=-1),
    }


def _history_features(step: _Step, earlier: _Step) -> dict[AuditFeature, Values]:
    """Compare a score shift with the party's last. Training resists drift; a negated update adds to it."""
    turn, drift = step.change - earlier.change, step.start - earlier.start
    return {
        AuditFeature.CENTRED_SELF_COSINE: cosine(centred(step.change), centred(earlier.change)),
        AuditFeature.SHIFT_SELF_COSINE: cosine(step.change, earlier.change),
        AuditFeature.CENTRED_DRIFT_COSINE: cosine(centred(turn), centred(drift)),
        AuditFeature.SHIFT_DRIFT_COSINE: cosine(turn, drift),
    }


def score_features(run: Run, instances: NDArray[np.int64]) -> Iterator[UpdateFeatures]:
    """Yield the features of each local party's scores. Their mean stands in for an unscored global model."""
    labels = run.labels[instances]
    starts: dict[str | None, LogOdds] = {}
    last: dict[str | None, _Step] = {}
    for epoch in steps(run.epochs if len(instances) else [], "Reading the scores"):
        scored = [party for party in run.roster(epoch) if party.scored and party.role.is_federated]
        local = [party for party in scored if party.role is Role.LOCAL]
        scores, hard = passing_scores(run, epoch), any(party.hard for party in local)
        rows = {name: row for row, name in enumerate(scores.parties)}
        sampled = np.take(scores.values, instances, axis=1)[[rows[party.name] for party in scored]]
        # Copies, since one row that is kept for a party's next update would keep its whole epoch.
        odds: dict[str | None, LogOdds] = {
            party.name: own.copy()
            for party, own in zip(scored, log_odds(sampled, hard, run.binary), strict=True)
        }
        current = {
            party.name: _Step(start, odds[party.name] - start)
            for party in scored
            if (start := starts.get(party.start, starts.get(None))) is not None
        }
        local = [party for party in local if party.name in current]
        if local and not all_identical([current[party.name].change for party in local]):
            yield from _epoch_features(epoch, local, odds, current, last, labels)
        last.update(current)
        starts = odds
        if len(odds) > 2 and all(party.role is Role.LOCAL for party in scored):
            starts[None] = np.mean(list(odds.values()), axis=0)


def _group_features(
    epoch: int, parties: Sequence[Party], changes: LogOdds, last: Mapping[str | None, _Step]
) -> UpdateFeatures:
    """Set (parties, classes, instances) changes against each other, on some instances that all scored."""
    names, stride = [party.name for party in parties], changes[0].size // _PAIRED_VALUES + 1
    sample = changes[..., ::stride]
    shared = np.isfinite(sample).all(axis=(0, 1))

    def last_changes(models: Sequence[str | None]) -> LogOdds:
        known = [last[name].change[:, ::stride] if name in last else 0 * sample[0] for name in models]
        return np.nan_to_num(np.array(known)[..., shared])

    kept = sample[..., shared]
    regressors = peers_mean(kept), last_changes([party.start for party in parties]), last_changes(names)
    values = kept.reshape(len(names), -1).astype(float)
    with on_one_thread():
        likeness = likeness_of(values @ values.T)
    features = {
        **dict(zip(_REGRESSION, regress(kept, *regressors), strict=True)),
        AuditFeature.SHIFT_COMMON_SHARE: likeness.common,
        AuditFeature.SHIFT_NEAREST_DISTANCE: likeness.distance,
        AuditFeature.SHIFT_NEAREST_SHARE: likeness.share,
        AuditFeature.SHIFT_RESIDUAL_COSINE: likeness.residual_cosine,
        AuditFeature.SHIFT_NOVELTY: likeness.novelty,
    }
    return UpdateFeatures(epoch, names, features, nearest=[names[row] for row in likeness.nearest])


def _epoch_features(
    epoch: int,
    parties: Sequence[Party],
    odds: Mapping[str | None, LogOdds],
    current: Mapping[str, _Step],
    last: Mapping[str | None, _Step],
    labels: NDArray,
) -> Iterator[UpdateFeatures]:
    """Measure an epoch's updates in batches that share their start and the instances that they scored."""
    changes = np.array([current[party.name].change for party in parties])
    if 2 < len(parties) <= _MAX_PAIRED:
        yield _group_features(epoch, parties, changes, last)
    directions = centred(changes)
    lengths = norm(directions)[:, None, None]
    directions /= np.where(lengths > 0, lengths, 1)
    together, batches = directions.sum(axis=0), defaultdict(list)
    for row, (party, unscored) in enumerate(zip(parties, np.isnan(changes[:, 0]), strict=True)):
        batches[party.start, unscored.tobytes(), row * together.size // _BATCH].append(row)
    for (parent, *_), rows in batches.items():
        names = [parties[row].name for row in rows]
        start, change, direction = current[names[0]].start, changes[rows], directions[rows]
        if not (shift := score_shift(start, np.array([odds[name] for name in names]), labels)):
            continue
        features = _shift_features(shift)
        features[AuditFeature.SHARPENING] = cosine(direction, centred(start))
        features[AuditFeature.SHIFT_PEER_COSINE] = cosine(direction, together - direction)
        if parent in last:
            features[AuditFeature.SHIFT_GLOBAL_COSINE] = cosine(change, last[parent].change)
        yield UpdateFeatures(epoch, names, features, shift)
        if seen := [row for row, name in enumerate(names) if name in last]:
            earlier = _Step(*map(np.array, zip(*(last[names[row]] for row in seen), strict=True)))
            history = _history_features(_Step(start, change[seen]), earlier)
            yield UpdateFeatures(epoch, [names[row] for row in seen], history)
