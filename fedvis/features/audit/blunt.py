"""Signs of an attack that follow from how training works, and are added to what the networks say."""

import numpy as np
from numpy.typing import NDArray

from fedvis.features.audit.evidence import PartyEvidence, UpdateEvidence
from fedvis.features.audit.features import AuditFeature

_MIN_SERIES, _LOUD = 3, 2.6  # updates, and times the peers' size
_GAUSSIAN = 0.77  # Gaussian noise has a flatness of 0.80.
_STEADY = 0.015  # the deviation of a size's logarithm, below which it counts as constant
_ALIGNED, _TRACE = 0.4, 0.15  # a cosine, and a share of the peers'
_FAIR = 0.5  # of the federation's share of a class, and of an even one
_KNOWN = 0.15  # a class's mean score
_ASTRAY = 0.05  # the share of its predictions that would have to change class
_EXACT = 1e-4  # of a cosine, from 1


def below_chance(evidence: UpdateEvidence) -> NDArray[np.bool_]:
    """Find the updates that turn a working model's classes the wrong way round. Lacking classes cannot."""
    own, peers = evidence[AuditFeature.TRUE_SCORE], evidence.of_peers(AuditFeature.TRUE_SCORE)
    chance = 1 / max(len(evidence.classes), 1)
    return (own < chance / 2) & (peers > 1.4 * chance) & (evidence[AuditFeature.MARGIN_RATIO] < 0)


def exact_replay(evidence: UpdateEvidence) -> NDArray[np.bool_]:
    """Find the updates that are the last global step itself, while their peers' are plainly not."""
    own, peers = 1 - evidence[AuditFeature.GLOBAL_COSINE], 1 - evidence.of_peers(AuditFeature.GLOBAL_COSINE)
    return (own < _EXACT) & (peers > 100 * _EXACT) & ~(evidence[AuditFeature.EXAMPLES_SHARE] > 0.5)


def unlearns_own_class(evidence: UpdateEvidence) -> NDArray[np.bool_]:
    """Find the updates that halve the score of a class of which the party says that it has a fair share."""
    table, unlearns = evidence.by_class, np.zeros(len(evidence.compared), bool)
    shares = evidence.shares[evidence.updates.columns[table.updates], table.classes]
    holds = shares > _FAIR * np.maximum(
        evidence.pooled_shares[table.classes], 1 / max(len(evidence.classes), 1)
    )
    before, fall = table.values.before, table.values.before - table.values.after
    usual = evidence.of_peers(AuditFeature.MAX_SCORE_DROP)[table.updates]
    unlearns[table.updates[holds & (before > _KNOWN) & (fall > before / 2) & (fall > 2 * usual)]] = True
    return unlearns


def belies_its_counts(record: PartyEvidence) -> bool:
    """Whether most of a party's updates lead away from its own mix of classes, from their first step on.

    That shows in a model that has learnt little too, whose scores are too even to be halved.
    """
    error, slope = AuditFeature.MIX_ERROR, AuditFeature.OWN_SLOPE_BEFORE
    astray = record.series(error) > np.maximum(_ASTRAY, 2 * record.peers_series(error))
    uphill = (record.series(slope) < 0) & (record.peers_series(slope) > 0)
    belying = astray & uphill & (record.series(AuditFeature.MIX_CORRECTION) < 0)
    return bool(belying.sum() > max(len(belying) / 2, 1))


def drowns_its_update(record: PartyEvidence) -> bool:
    """Whether noise swamps or replaces a party's update, and waxes and wanes with the training.

    A privacy mechanism can add as much, but of one size in every epoch, since it must not depend on the data.
    """
    if len(record.updates) < _MIN_SERIES or not (_is_loud_noise(record) or _has_no_direction(record)):
        return False
    with np.errstate(all="ignore"):
        own, peers = (np.log(of(AuditFeature.NORM)).std() for of in (record.series, record.peers_series))
    return bool(own > max(peers / 2, _STEADY))


def _is_loud_noise(record: PartyEvidence) -> bool:
    is_loud = record[AuditFeature.NORM_RATIO] > _LOUD and record[AuditFeature.ADJUSTED_NORM_RATIO] > 2
    unshaped = record[AuditFeature.PROFILE_CORRELATION] < record.peers(AuditFeature.PROFILE_CORRELATION) / 3
    return is_loud and unshaped and record[AuditFeature.FLATNESS] > _GAUSSIAN


def _has_no_direction(record: PartyEvidence) -> bool:
    """Whether its updates follow neither the peers' nor each other, where the peers' do both."""
    return all(
        record.peers(cosine) > _ALIGNED and abs(record[cosine]) < _TRACE * record.peers(cosine)
        for cosine in (AuditFeature.PEER_COSINE, AuditFeature.SELF_COSINE)
    )
