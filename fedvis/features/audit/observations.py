"""What can be said of a party in plain figures beside its peers'. No observation names a cause."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fedvis.features.audit.evidence import PartyEvidence
from fedvis.features.audit.features import CHARTED, AuditFeature
from fedvis.words import percent

NEAR = 0.5  # times the usual distance between two updates, within which one is a near copy
_SIZES = (
    (AuditFeature.NORM_RATIO, AuditFeature.ADJUSTED_NORM_RATIO, "update"),
    (AuditFeature.SHIFT_RATIO, AuditFeature.ADJUSTED_SHIFT_RATIO, "change to the scores"),
)


class Fact(NamedTuple):
    words: str
    feature: AuditFeature


Observation = Callable[[PartyEvidence], Fact | None]


def _when(holds: Callable[[float, float], bool], words: str, *features: AuditFeature) -> Observation:
    """Observe the first feature for which `holds`. It and `words` take the party's median and its peers'."""

    def observe(record: PartyEvidence) -> Fact | None:
        for feature in features:
            if holds(own := record[feature], peers := record.peers(feature)):
                return Fact(words.format(own=own, peers=peers), feature)
        return None

    return observe


def _either(*observations: Observation) -> Observation:
    return lambda record: next(filter(None, (observe(record) for observe in observations)), None)


def _separation(ratio: float) -> str:
    if ratio < 0:
        return "the wrong way round"
    if ratio > 3:
        return f"{ratio:.0f} times as far apart"
    return f"{ratio - 1:.0%} further apart" if ratio >= 1 else f"{1 - ratio:.0%} closer together"


def shrinks_margin(record: PartyEvidence) -> Fact | None:
    own, peers = record[AuditFeature.MARGIN_RATIO], record.peers(AuditFeature.MARGIN_RATIO)
    if not own < min(0.995, peers - 0.01):
        return None
    words = f"its training leaves the classes' scores {_separation(own)}"
    return Fact(f"{words}, while its peers' leaves them {_separation(peers)}", AuditFeature.MARGIN_RATIO)


def _size_ratio(holds: Callable[[float, float], bool]) -> Observation:
    """Observe an update's size. `holds` takes its ratio to the peers', plain and adjusted for examples."""

    def observe(record: PartyEvidence) -> Fact | None:
        for bare, allowed, what in _SIZES:
            if holds(record[bare], record[allowed]):
                words = f"its {what} is {_times(record[bare])} its peers'"
                more = record[AuditFeature.EXAMPLES_RATIO]
                if abs(np.log(more)) > 0.2:
                    words += f", on {_times(more)} their examples"
                return Fact(words, bare)
        return None

    return observe


def _uncorrelated(words: str, feature: AuditFeature) -> Observation:
    words += " (cosine {own:z.2f}, its peers' {peers:z.2f})"
    return _when(lambda own, peers: abs(own) < min(0.25, abs(peers) / 2), words, feature)


def _times(ratio: float) -> str:
    return f"{ratio:,.1f} times" if ratio >= 1 else f"{ratio:.2g} times"


def loses_a_class(record: PartyEvidence) -> Fact | None:
    """Observe a class whose score falls: the one that the party has least cause to forget."""
    if np.isnan(record[AuditFeature.MAX_SCORE_DROP]):
        return None
    shifts, evidence = record.by_class(), record.evidence
    falls, shares = np.nan_to_num(shifts.before - shifts.after), evidence.shares[record.column]
    plenty = np.nan_to_num(shares / evidence.pooled_shares.clip(1e-9), nan=1).clip(0.1, 1)
    if not (fallen := falls >= np.maximum(0.01, 0.05 * shifts.before)).any():
        return None
    # A relabelled class has a low score already, so in points it falls less than one that the party lacks.
    index = int(np.where(fallen, -shifts.loss_drop * plenty, -np.inf).argmax())
    lost, rival = (evidence.classes[at] for at in (index, record.rival(index)))
    words = f'its training takes the score of "{lost}" instances from {shifts.before[index]:.0%}'
    words += f' to {shifts.after[index]:.0%}, mostly in favour of "{rival}"'
    if plenty[index] > 0.5 and shares[index] > 0:
        words += f', although {shares[index]:.0%} of its data is "{lost}"'
    elif shares[index] >= 0:
        words += f' (it reports {evidence.class_counts[record.column, index]:,.0f} "{lost}" examples)'
    return Fact(words, AuditFeature.MAX_SCORE_DROP)


OPPOSES_PEERS = _when(
    lambda own, peers: own < min(-0.05, peers - 0.1),
    "its update's cosine to the others' is {own:z.2f}, its peers' {peers:z.2f}",
    AuditFeature.PEER_COSINE,
)
RAISES_OWN_LOSS = _when(
    lambda own, peers: own < min(0, peers),
    "it raises the loss on the very mix of classes that it says it holds",
    AuditFeature.OWN_LOSS_DROP,
)
ADDS_TO_DRIFT = _when(
    lambda own, peers: own > max(0.05, peers + 0.1),
    "it adds to the global model's drift (cosine {own:z.2f}), where training would correct it",
    AuditFeature.DRIFT_COSINE,
    AuditFeature.SHIFT_DRIFT_COSINE,
)
LARGE = _size_ratio(lambda bare, allowed: bare > 3 or (bare > 1.5 and allowed > 2.5))
SMALL = _either(
    _when(lambda own, _: own == 0, "it returns what it got", AuditFeature.NORM),
    _size_ratio(lambda bare, allowed: min(bare, allowed) < 0.3),
)
REPEATS_GLOBAL_STEP = _when(
    lambda own, peers: own > max(0.9, peers),
    "its cosine to the last global step is {own:.3f}, its peers' {peers:z.3f}",
    AuditFeature.GLOBAL_COSINE,
    AuditFeature.SHIFT_GLOBAL_COSINE,
)
UNCORRELATED = _either(
    _uncorrelated("each update is unlike its last", AuditFeature.SELF_COSINE),
    _uncorrelated("its update is unlike any other party's", AuditFeature.MAX_COSINE),
    _uncorrelated("each change to the scores is unlike its last", AuditFeature.SHIFT_SELF_COSINE),
)
FAVOURS_INPUTS = _either(
    _when(
        lambda own, peers: own > max(4, 2 * peers),
        "one input has {own:,.0f} times its usual share of the update, against {peers:,.0f} among its peers",
        AuditFeature.INPUT_RATIO,
    ),
    _when(
        lambda own, peers: own > max(0.005, 2 * peers),
        "{own:.1%} of its update is in weights that others leave alone, against {peers:.1%} of its peers'",
        AuditFeature.EXCLUSIVE_SHARE,
    ),
)
SHARES_INPUTS = _when(
    lambda own, peers: own > max(0.85, peers + 0.2),
    "another party favours the very same inputs (cosine {own:z.2f}, its peers' {peers:z.2f})",
    AuditFeature.INPUT_PEER_COSINE,
)
SINGLES_OUT = _when(
    lambda own, peers: own > 1.5 * peers > 0,
    "it singles a few instances out for a wrong class (skew {own:.1f}, its peers' {peers:.1f})",
    AuditFeature.SKEW,
)
NEAR_COPY = _when(
    lambda own, peers: own < NEAR,
    "the nearest other update lies at {own:.2f} times the usual distance",
    AuditFeature.NEAREST_DISTANCE,
    AuditFeature.SHIFT_NEAREST_DISTANCE,
)
FOLLOWS_DEVIATION = _when(
    lambda own, peers: own > 0.6,
    "it departs from the mean update along the parties' standard deviation (cosine {own:z.2f})",
    AuditFeature.DEVIATION_COSINE,
)
NOTHING_NEW = _when(
    lambda own, peers: own < min(0.01, peers / 10),
    "a mix of the others' updates gives all but {own:.2%} of it, against {peers:.1%} of its peers'",
    AuditFeature.NOVELTY,
)
EVENLY_SPREAD = _when(
    lambda own, peers: own > max(0.72, peers + 0.12),
    "its update is spread as evenly over the weights as noise is ({own:z.2f}, its peers' {peers:z.2f})",
    AuditFeature.FLATNESS,
)
_LAGS = _when(
    lambda own, peers: own < min(0.75, peers / 2),
    "its model lies {own:.2g} times as far from an older global model as from the last",
    AuditFeature.LAG_DISTANCE,
)
_FAR_OUT = _when(
    lambda own, peers: own > 2.5,
    "its update lies {own:,.1f} times as far from the median update as its peers'",
    AuditFeature.CENTRE_DISTANCE,
)
_OTHER_SIZE = _size_ratio(lambda bare, allowed: min(bare, allowed) > 2 or max(bare, allowed) < 0.45)
DIFFERENCES = _OTHER_SIZE, EVENLY_SPREAD, _LAGS, _FAR_OUT  # worth telling of any party


def facts(record: PartyEvidence, observations: Iterable[Observation]) -> list[Fact]:
    """Give those of the observations that hold, with one at most for each feature."""
    by_feature: dict[AuditFeature, Fact] = {}
    for fact in filter(None, (observe(record) for observe in observations)):
        by_feature.setdefault(fact.feature, fact)
    return list(by_feature.values())


def most_deviant(record: PartyEvidence) -> Fact:
    """Observe the charted feature on which the party lies furthest from its peers, in their own spread."""

    def deviation(feature: AuditFeature) -> float:
        own, peers = record.series(feature), record.peers_series(feature)
        if not (known := np.isfinite(own - peers)).any():
            return -1
        return abs(np.median((own - peers)[known])) / (record.evidence.spreads[feature] + 1e-9)

    feature = max((feature for feature in CHARTED if feature is not AuditFeature.EXAMPLES), key=deviation)
    words = f'the measure "{feature}" is {record[feature]:.3g} for it'
    return Fact(f"{words}, and {record.peers(feature):.3g} for its peers", feature)


def harm(record: PartyEvidence) -> str:
    """Say in a sentence how much worse than its peers' a party's models are, and how much they count."""
    own, peers = record[AuditFeature.TRUE_SCORE], record.peers(AuditFeature.TRUE_SCORE)
    share = record[AuditFeature.EXAMPLES_SHARE]
    weight = f" It has {percent(share, 0)} of an epoch's examples." if share > 0 else ""
    if np.isnan(own + peers):
        return f"Its harm is not measured, for want of class scores on a test set.{weight}"
    verdict = "no less than" if round(own, 2) >= round(peers, 2) else "against"
    return f"Its models give the true class a score of {own:.0%}, {verdict} its peers' {peers:.0%}.{weight}"
