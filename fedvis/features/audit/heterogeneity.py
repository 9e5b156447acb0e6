"""Data heterogeneity: the honest ways in which a party differs, and which do not make it a suspect."""

import numpy as np

from fedvis.features.audit.detector import AttackType
from fedvis.features.audit.evidence import PartyEvidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.observations import FAVOURS_INPUTS, SHARES_INPUTS, most_deviant
from fedvis.features.audit.own_site import concept_shift
from fedvis.features.audit.rules import count_jump
from fedvis.run import Run
from fedvis.words import listed

_MIN_LABEL_SKEW = 0.3  # the share of a party's rows that would have to change class to match the federation
_MIN_SCORE_DROP = 0.25
MIN_EXAMPLES = 20  # With fewer, any party is erratic.
_BLURRED = 0.5  # of the distance between the classes
_NARROW, _BOOSTED = 32, 5  # inputs, and times the peers' update


def benign_cause(run: Run, record: PartyEvidence, kind: AttackType) -> str | None:
    """Give an honest cause, if there is one, of what looks like this type of attack."""
    if kind is AttackType.BACKDOOR and (words := _miscoding(record)):
        return words
    if kind is AttackType.BACKDOOR:  # One that works leaves the classes apart, which another rule does not.
        return concept_shift(run, record) if record[AuditFeature.MARGIN_RATIO] < 1 else None
    if kind not in (AttackType.MISLABELLED, AttackType.RELABELLED, AttackType.REVERSED, AttackType.NOISE):
        return None
    examples = record[AuditFeature.EXAMPLES]
    if examples < MIN_EXAMPLES and not record[AuditFeature.NORM_RATIO] > 10:
        return f"stands out, but it trains on only {examples:.0f} examples, which makes any party erratic"
    return None if kind is AttackType.NOISE else concept_shift(run, record)


def _miscoding(record: PartyEvidence) -> str | None:
    """In a narrow table, one site's own coding of a feature cannot be told from one site's trigger.

    Neither brings the classes much closer together, as wrong labels do.
    """
    if record[AuditFeature.MARGIN_RATIO] < _BLURRED:
        return None
    alone = not SHARES_INPUTS(record) and not record[AuditFeature.NORM_RATIO] > _BOOSTED
    if not (alone and record[AuditFeature.INPUT_COUNT] <= _NARROW):
        return None
    fact = FAVOURS_INPUTS(record) or most_deviant(record)
    return f"differs as a site does that codes a feature in its own way, or lacks it: {fact.words}"


def heterogeneity(record: PartyEvidence) -> str | None:
    """Describe what is unusual about a party's data, if anything is."""
    if jump := count_jump(record):
        return jump[1]
    if not record.evidence.classes:
        return None
    counted = np.isfinite(record.evidence.class_counts[record.column]).all()
    return _label_skew(record) if counted else _forgetting(record)


def _forgetting(record: PartyEvidence) -> str | None:
    fall = record[AuditFeature.MAX_SCORE_DROP]
    if not fall > max(_MIN_SCORE_DROP, 3 * record.peers(AuditFeature.MAX_SCORE_DROP)):
        return None
    shifts = record.by_class()
    lost = record.evidence.classes[int(np.nanargmax(shifts.before - shifts.after))]
    return (
        f'lowers the score of "{lost}" instances by {100 * fall:.0f} points, as a party that holds few of '
        "them would. Its class counts, which are not logged, would tell that from relabelling"
    )


def _label_skew(record: PartyEvidence) -> str | None:
    evidence = record.evidence
    counts, shares = evidence.class_counts[record.column], evidence.shares[record.column]
    pooled_shares = evidence.pooled_shares
    logged = evidence.shares[~np.isnan(evidence.shares[:, 0])]
    lacks = (np.vstack([shares, logged]) < 0.1 * pooled_shares) & (pooled_shares > 0.5 / len(shares))
    lacking = np.flatnonzero(lacks[0])
    distances = np.abs(np.vstack([shares, logged]) - pooled_shares).sum(axis=1) / 2
    # Where all parties' data is uneven, only the most uneven is unusual.
    far = distances[0] >= max(_MIN_LABEL_SKEW, 1.25 * np.median(distances[1:]))
    rare = len(lacking) and lacks[1:].any(axis=1).mean() <= 0.5
    if not (far or rare):
        return None
    most = [index for index in np.argsort(-counts, kind="stable")[:3] if shares[index] >= 0.1]
    parts = [f'{counts[index]:,.0f} of class "{evidence.classes[index]}"' for index in most]
    if len(lacking):
        few = listed((f'"{evidence.classes[index]}"' for index in lacking), 4)
        kind = "class" if len(lacking) == 1 else "the classes"
        parts.append(f"{'next to none' if counts[lacking].any() else 'none'} of {kind} {few}")
    return f"holds {counts.sum():,.0f} examples" + (f": {'; '.join(parts)}" if parts else "")
