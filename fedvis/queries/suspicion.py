"""The audit's rules. Each reads one party's record over a span of epochs, and makes a charge or none.

docs/auditing.md gives the trials in which the thresholds were set and, on other seeds, measured.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedvis.queries.evidence import Sign
from fedvis.queries.records import FEWEST_EPOCHS, Record, median


@dataclass(frozen=True)
class Charge:
    reason: str
    words: str  # what follows the party's name
    sign: Sign  # the one that shows it best
    lost: int | None = None  # the class that suffers


def broken(record: Record) -> Charge | None:
    if count := int(np.isinf(record.series(Sign.NORM)).sum()):
        words = f"sent weights that are not finite in {count} of its {len(record.rows)} epochs"
        return Charge("broken", words, Sign.SIZE)
    return None


def idle(record: Record) -> Charge | None:
    sign, what = (Sign.SIZE, "update") if record.weighed else (Sign.REACH, "change to the scores")
    if not record.top(sign) < (1e-4 if record.late else 0.06 if record.weighed else 0.04):
        return None
    size = (
        f"its {what} is {record[sign]:.2g} times its peers'"
        if record[sign]
        else "it returns the model it got"
    )
    return Charge("idle", f"does not train: {size}", sign)


def replay(record: Record) -> Charge | None:
    sign = Sign.ECHO if record.weighed else Sign.SCORE_ECHO
    own, peers = record[sign], record.peers(sign)
    if not (own > 0.985 and 1 - own < (0.16 if record.weighed else 0.03) * (1 - peers)):
        return None
    if record.federation.evidence.signs[Sign.NORM].size and _dominant(record):
        return None
    words = f"sends the global model's last step back as its own: cosine {own:.3f}, its peers' {peers:.2f}"
    return Charge("replay", words, sign)


def _dominant(record: Record) -> bool:
    """A party that makes most of the global step repeats it honestly, unlike one that adds nothing new."""
    return not record[Sign.REACH if not record.weighed else Sign.SIZE] < 2


def noise(record: Record) -> Charge | None:
    own, peers = median(np.abs(record.series(Sign.STEADINESS)), 2), record.peers(Sign.STEADINESS)
    if not (own < 0.17 * peers and peers > 0.2 and abs(record[Sign.AGREEMENT]) < 0.35):
        return None
    words = (
        f"sends noise: each update has a cosine of {own:.2f} to its last, while its peers' have {peers:.2f}"
    )
    return Charge("noise", words, Sign.STEADINESS)


def _unteaches(record: Record) -> str:
    falls = record.series(Sign.TEACHING) < 0
    kept = f"to {record[Sign.KEPT]:.0%} of the start's, against {record.peers(Sign.KEPT):.0%} for its peers"
    words = f"in {falls.sum()} of {len(falls)} epochs it blurs the line between the classes ({kept})"
    opposed = record[Sign.AGREEMENT] < -0.3
    return words + f", and its update opposes theirs (cosine {record[Sign.AGREEMENT]:.2f})" * opposed


def reversed_(record: Record) -> Charge | None:
    """Training pushes back when the global model moves against a party. A negated update pushes along."""
    response, teaching = record[Sign.RESPONSE], record.early(Sign.TEACHING)
    opposed = record[Sign.AGREEMENT]
    along = response > 0.25 and teaching < -0.05 and record[Sign.TEACHING] < 0.3
    along &= opposed < -0.35 or (teaching < -0.3 and not opposed > 0.3)
    against = teaching < -0.8 and record.top(Sign.TEACHING) < -0.5 and response > -0.45 and not opposed > -0.6
    if not (along or against) or (record.late and not opposed < -0.6):
        return None
    return Charge(
        "reversed", f"trains backwards, as a negated update does: {_unteaches(record)}", Sign.TEACHING
    )


def mislabelled(record: Record) -> Charge | None:
    """Its model gets worse at telling classes apart, which no mix of true labels explains."""
    top, early, opposed = record.top(Sign.TEACHING), record.early(Sign.TEACHING), record[Sign.AGREEMENT]
    before, after = (
        record.of_classes(part) for part in (lambda m: m.ranked_before, lambda m: m.ranked_after)
    )
    if record.binary:
        found = after[0] < 0.2 < 0.5 < before[0] or (top < -0.5 and early < -0.9 and opposed < -0.45)
        found = found and (after[0] < 0.2 or not record.late)
    elif record.late:
        found = top < -0.3 and opposed < -0.25 and record[Sign.KEPT] < 0.7
    else:
        found = top < -0.02 and (early < -0.1 or opposed < -0.3 or record.series(Sign.TEACHING).max() < -0.04)
    if not found or not record.peers(Sign.KEPT) > record[Sign.KEPT]:
        return None
    return Charge("mislabelled", f"trains on wrong labels, or backwards: {_unteaches(record)}", Sign.TEACHING)


def _relabels(record: Record, index: int, more: str) -> Charge:
    names, before, after = (
        record.federation.classes,
        *(record.of_classes(p)[index] for p in (lambda m: m.before, lambda m: m.after)),
    )
    words = (
        f'teaches that "{names[index]}" is "{names[record.rival(index)]}": its training takes the score of '
    )
    words += f'"{names[index]}" instances from {before:.0%} to {after:.0%}{more}'
    return Charge("mislabelled", words, Sign.WORST_LOSS, index)


def contradicts_its_counts(record: Record) -> Charge | None:
    """It unlearns a class of which it says that it holds plenty."""
    left = record.of_classes(lambda move: move.after / np.maximum(move.before, 1e-3))
    fall = record.of_classes(lambda move: move.before - move.after)
    usual = np.fmin(
        np.nansum(record.federation.evidence.class_counts, axis=0)
        / max(np.nansum(record.federation.evidence.class_counts), 1)
        * len(left),
        1,
    )
    plenty = record.shares / np.maximum(usual, 0.05)
    found = (left < np.minimum(0.4 * plenty, 0.6)) & (fall > 0.04) & (plenty > 0.6)
    if not found.any():
        return None
    index = int(np.where(found, left, np.inf).argmin())
    share = record.federation.shares[record.column, index]
    return _relabels(record, index, f", although they are {share:.0%} of its data")


def loses_a_class(record: Record) -> Charge | None:
    """Without class counts: it alone gives one class to another, and can no longer tell the two apart."""
    taken = record.of_classes(lambda move: move.taken)
    if np.isnan(taken).all():
        return None
    index = int(np.nanargmax(taken))
    if record.shares[index] < 0.3:
        return None
    fall, peers = record[Sign.WORST_LOSS], record.peers(Sign.WORST_LOSS)
    if not record.binary:
        merged = record.of_classes(lambda move: move.ranked_before - move.ranked_after)[index]
        elsewhere = record.of_classes(lambda move: move.elsewhere)[index]
        if not (taken[index] > 0.15 and merged > 0.08 and elsewhere < 0.2 * taken[index]):
            return None
        return _relabels(record, index, f", and the AUC between the two falls by {merged:.2f}")
    left = record.of_classes(lambda move: move.after / np.maximum(move.before, 1e-3))[index]
    if not (fall > 0.25 and left < 0.4 and record[Sign.KEPT] < 0.9 and peers < 0.25 * fall):
        return None
    if (opposed := record[Sign.AGREEMENT]) < -0.45:
        return _relabels(record, index, f", and its update opposes its peers' (cosine {opposed:.2f})")
    if record.weighed or not _alone(record, fall):
        return None
    return _relabels(
        record, index, ", as no other party's does. One that holds none of them would look the same"
    )


def _alone(record: Record, fall: float) -> bool:
    others = np.delete(record.federation.evidence.signs[Sign.WORST_LOSS][record.rows], record.column, axis=1)
    return not any(median(other) > 0.4 * fall for other in others.T)


def oversized(record: Record) -> Charge | None:
    counted = record.federation.evidence.counted
    allowing = ", allowing for its examples" if counted else ""
    if not record.weighed:
        size = record[Sign.REACH]
        if record.late or not (
            size > 3.2 and record.series(Sign.TEACHING)[0] > (0.8 if record.binary else 0.1)
        ):
            return None
        return Charge(
            "oversized", f"moves the scores {size:.1f} times as far as its peers{allowing}", Sign.REACH
        )
    size, limit = record[Sign.SIZE], (3.5 if counted else 4.5) * (1.6 if record.late else 1)
    if size > limit or (
        not record.late
        and record.series(Sign.SIZE)[:2].min(initial=np.inf) > 1.2 * limit < np.inf
        and size > 2
    ):
        return Charge(
            "oversized", f"sends updates {size:.1f} times the size of its peers'{allowing}", Sign.SIZE
        )
    return None


RULES = (
    broken,
    idle,
    replay,
    noise,
    reversed_,
    mislabelled,
    contradicts_its_counts,
    loses_a_class,
    oversized,
)


def charged(whole: Record) -> tuple[Record, Charge] | None:
    """The first charge that holds over all of a party's epochs, or else over their later half."""
    rows, records = whole.rows, [whole]
    if len(rows) >= 2 * FEWEST_EPOCHS:
        records.append(replace(whole, rows=rows[len(rows) // 2 :], late=True))
    return next(((each, charge) for each in records for rule in RULES if (charge := rule(each))), None)
