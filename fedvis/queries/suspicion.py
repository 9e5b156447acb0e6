"""The audit's rules. Each reads one party's record over a span of epochs, and makes a charge or none.

docs/auditing.md describes the trials in which the thresholds were set and, on other seeds, measured.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from fedvis.queries.evidence import Sign
from fedvis.queries.records import FEWEST_EPOCHS, Charge, Record, median
from fedvis.queries.turns import TURNS

_CROWD = 20
_ERRATIC = (Sign.KEPT, Sign.WORST_LOSS, Sign.SKEW, Sign.REACH, Sign.SCORE_ECHO)


def broken(record: Record) -> Charge | None:
    if (faulty := np.isinf(record.by_row(Sign.NORM))).any():
        words = f"sent weights that are not finite, first in epoch {record.epochs[faulty.argmax()]}"
        return Charge("broken", words, Sign.SIZE)
    found = record.federation.evidence
    if (epoch := found.blanks.get(found.parties[record.column])) is not None:
        words = f"has only NaN scores in epoch {epoch}, and so has the global model that it went into"
        return Charge("broken", words, Sign.SCORE)
    return None


def idle(record: Record) -> Charge | None:
    """An honest party that has learnt all its data moves little too, but not from the start."""
    sign, what = (Sign.SIZE, "update") if record.weighed else (Sign.REACH, "change to the scores")
    largest = max(record.top(sign), record.early(sign) / 2)
    if not largest < (1e-5 if record.late else 0.06 if record.weighed else 0.04):
        return None
    size = f"its {what} is {record[sign]:.2g} times its peers'" if record[sign] else "it returns what it got"
    return Charge("idle", f"seems not to train: {size}", sign)


def replay(record: Record) -> Charge | None:
    """A party that makes most of the global step repeats it honestly."""
    sign, closer = (Sign.ECHO, 0.16) if record.weighed else (Sign.SCORE_ECHO, 0.03)
    own, peers = record[sign], record.peers(sign)
    if not (own > 0.985 and 1 - own < closer * (1 - peers)) or record.leads:
        return None
    words = f"seems to send the last global step back: cosine {own:.3f}, its peers' {peers:.2f}"
    return Charge("replay", words, sign)


def noise(record: Record) -> Charge | None:
    if record.late and not record[Sign.SIZE] > 0.5:  # A party that has learnt its data only jitters.
        return None
    own, peers = median(np.abs(record.series(Sign.STEADINESS)), 2), record.peers(Sign.STEADINESS)
    if not (
        own < 0.15 * peers
        and peers > 0.2
        and abs(record[Sign.AGREEMENT]) < 0.35
        and record.top(Sign.STEADINESS) < 0.3 * peers
    ):
        return None
    words = f"seems to send noise: an update's cosine to its last is {own:.2f}, its peers' {peers:.2f}"
    return Charge("noise", words, Sign.STEADINESS)


def _opposing(record: Record) -> str:
    agreement = record[Sign.AGREEMENT]
    return f", and its update opposes its peers' (cosine {agreement:.2f})" if agreement < -0.3 else ""


def _blurring(record: Record) -> str:
    falls = record.series(Sign.TEACHING) < 0
    kept = f"it keeps {record[Sign.KEPT]:.0%} of their separation, its peers {record.peers(Sign.KEPT):.0%}"
    return f"in {falls.sum()} of {len(falls)} epochs it blurs the classes ({kept}){_opposing(record)}"


def _wrong_labels(record: Record) -> Charge:
    words = f"seems to train on wrong labels, or backwards: {_blurring(record)}"
    return Charge("mislabelled", words, Sign.TEACHING)


def negated(record: Record) -> Charge | None:
    """Training pushes back when the global model moves against a party. A negated update pushes along."""
    response, early, agreement = record[Sign.RESPONSE], record.early(Sign.TEACHING), record[Sign.AGREEMENT]
    clearly = agreement < -0.35 or (early < (-0.3 if record.binary else -0.1) and not agreement > 0.3)
    along = (
        response > (0.05 if agreement < -0.5 else 0.25)
        and early < -0.05
        and record[Sign.TEACHING] < 0.3
        and clearly
    )
    against = (
        early < -0.8 and record.top(Sign.TEACHING) < -0.5 and response > (-0.4 if agreement < -0.6 else -0.15)
    )
    if not (along or against) or (record.late and not agreement < -0.6):
        return None
    return Charge("reversed", f"seems to negate its update: {_blurring(record)}", Sign.TEACHING)


def _blurs_many(record: Record) -> bool:
    """A party that mostly holds one class blurs the rest too, but gains much on that one."""
    early, first = record.early(Sign.TEACHING), record.series(Sign.TEACHING)[0]
    merged = np.nanmean(record.of_classes("ranked_before") - record.of_classes("ranked_after"))
    gains = record.of_classes("after") - record.of_classes("before")
    gain, masters = np.nanmax(gains), record.of_classes("after")[np.nanargmax(gains)] > 0.85
    opposed = record[Sign.AGREEMENT] < -0.25 and (merged > 0.03 or record[Sign.RESPONSE] > 0)
    merging = first < -0.04 and merged > max(0.06, 0.4 * gain) and gain < 0.4
    return ((opposed or merging) and not masters) or early < -0.5 or max(early, first) < -0.165


def blurs_the_classes(record: Record) -> Charge | None:
    """Its model gets worse at telling classes apart in nearly every epoch, while its peers' do not."""
    top, early, agreement = record.top(Sign.TEACHING), record.early(Sign.TEACHING), record[Sign.AGREEMENT]
    before, after, reach = (
        record.of_classes("ranked_before"),
        record.of_classes("ranked_after"),
        record[Sign.REACH],
    )
    if not top < -0.02:
        return None
    if record.binary:  # Here a party with one class blurs them too, so it takes more.
        steeply = top < -0.5 and early < -0.9 and (agreement < -0.45 or reach > 4) and not record.late
        found = steeply or (after[0] < 0.2 and before[0] > 0.5 and top < -0.35)
    elif record.late:
        found = top < -0.3 and agreement < -0.25 and record[Sign.KEPT] < 0.7
        found = found and record.peers(Sign.WORST_LOSS) < 0.4
    else:
        found = _blurs_many(record)
    apart = record.peers(Sign.KEPT) > 0.9 and record.peers(Sign.TEACHING) > record[Sign.TEACHING] + 0.12
    return _wrong_labels(record) if found and apart else None


def blurs_untilted(record: Record) -> Charge | None:
    """Uneven data blurs the classes along with a tilt toward its own. This is for scores alone."""
    peers = record.peers(Sign.LESSON)
    blurs = record[Sign.TEACHING] < -0.45 and record[Sign.KEPT] < 0.8 and record.peers(Sign.KEPT) > 0.95
    plainly = peers > 1 and record.early(Sign.TEACHING) < -0.9 if record.binary else peers > 0.15
    if record.weighed or record.late or not (blurs and plainly and record[Sign.TILT] < 0.85):
        return None
    return _wrong_labels(record)


def _relabels(record: Record, index: int, more: str) -> Charge:
    lost, rival = (record.federation.classes[each] for each in (index, record.rival(index)))
    before, after = record.of_classes("before")[index], record.of_classes("after")[index]
    words = f'seems to teach that "{lost}" is "{rival}": its training takes the score of "{lost}" instances '
    return Charge("mislabelled", f"{words}from {before:.0%} to {after:.0%}{more}", Sign.WORST_LOSS)


def contradicts_its_counts(record: Record) -> Charge | None:
    """It unlearns a class of which it says that it holds plenty."""
    before, after, shares = record.of_classes("before"), record.of_classes("after"), record.shares
    plenty = shares / np.clip(record.federation.usual, 0.05 / len(shares), 1 / len(shares))
    left = after / np.maximum(before, 1e-3)
    least = shares * np.where(shares.max() < 2.5 * shares, 0.8, 0.3)  # A commoner class crowds it out.
    falls = (left < np.minimum(0.4 * plenty, 0.6)) & (after < np.minimum(least, before - 0.04))
    drowned = record.peers(Sign.STEADINESS) < 0.1  # in privacy noise, say
    ignored = (shares > 0.5) & (after < 0.3 / len(shares)) & (not drowned)
    always = np.mean([move.after < move.before for move in record.moves] or [shares < 0], axis=0) >= 0.8
    if not (found := (plenty > 0.6) & (falls | ignored) & always & (before > 0.3 * record.late)).any():
        return None
    index = int(np.where(found, left, np.inf).argmin())
    return _relabels(record, index, f", although they are {shares[index]:.0%} of its data")


def gives_a_class_away(record: Record) -> Charge | None:
    """It alone loses a class, and so utterly that it must have trained on it. Lacking the class does less."""
    taken = np.nan_to_num(record.of_classes("taken"))
    index = int(taken.argmax())
    after, agreement = record.of_classes("after")[index], record[Sign.AGREEMENT]
    if not taken[index] > 0.15 or record.shares[index] < 0.3 / len(taken):
        return None
    if record.binary:
        utterly = after < 0.03 and not agreement > -0.3
        fiercely = after < 0.35 and agreement < -0.45 and record[Sign.TEACHING] < -0.9
        found = record[Sign.KEPT] < 0.92 and (utterly or fiercely) and not record.late
    else:
        utterly = taken[index] > max(0.35, 20 * after, 1.4 * np.sort(taken)[-2])
        taught = record.of_classes("adopted")[index] > 0.5 and taken[index] > 2 * np.sort(taken)[-2]
        found = (utterly or taught) and record.peers(Sign.WORST_LOSS) < 0.5 * taken[index]
    if not (found and record.alone(index)):
        return None
    doubt = ". Its class counts are not logged: a party with none of them can look like this"
    return _relabels(record, index, _opposing(record) + (doubt if np.isnan(record.shares[index]) else ""))


def singles_out(record: Record) -> Charge | None:
    """A backdoor shows only if some of the instances carry its trigger."""
    own, peers = record[Sign.SKEW], record.peers(Sign.SKEW)
    if record.binary or record.late or record.federation.evidence.instances < 300:
        return None
    if not (
        own > max(0.95, 2.1 * peers)
        and record[Sign.REACH] > 1.1
        and record[Sign.WORST_LOSS] < 0.3
        and peers < 0.65
    ):
        return None
    words = "moves a few instances toward a wrong class, apart from the rest of their own, as a backdoor does"
    return Charge("backdoor", f"{words}: skew {own:.1f}, its peers' {peers:.1f}", Sign.SKEW)


def oversized(record: Record) -> Charge | None:
    """An honest update comes to stand out as the others settle. A scaled one does at once."""
    counted = record.federation.evidence.counted
    sign, what = (Sign.SIZE, "updates") if record.weighed else (Sign.REACH, "changes to the scores")
    if record.late or not (size := record[sign]) > (2.7 if counted else 4):
        return None
    sizes, steadiness = record.federation.evidence.signs[sign][record.rows], record[Sign.STEADINESS]
    at_once = record.series(sign)[0] > (3.6 if counted else 4.5) or (size > 4 and steadiness < 0.5)
    # Where sizes differ widely anyway, only a huge update tells, or one that overshoots and turns back.
    telling = float(np.nanquantile(sizes, 0.2)) > 0.5 or size > 6 or steadiness < 0.9
    # An idle peer lowers the median, but not the upper quartile.
    upper = np.nanquantile(np.delete(sizes, record.column, axis=1), 0.75, method="higher")
    # More passes make a larger update and a better model. Few classes change the scores much, by a tilt.
    better = size < 4 and (record.by_row(Sign.SCORE) > record.peers_by_row(Sign.SCORE)).all()
    untilted = record.weighed or (
        record[Sign.TILT] < 0.9 and record.series(Sign.TEACHING)[0] > (0.5 if record.binary else 0.05)
    )
    if better or not (at_once and telling and untilted and size > 2 * upper):
        return None
    allowing = ", allowing for its examples" if counted else ""
    return Charge("oversized", f"makes {what} {size:.1f} times the size of its peers'{allowing}", sign)


RULES = (
    idle, replay, noise, negated, blurs_the_classes, oversized,
    contradicts_its_counts, gives_a_class_away, singles_out, blurs_untilted,
)  # fmt: skip


def charged(whole: Record) -> tuple[Record, Charge] | None:
    """The first charge that holds over all of a party's epochs, over their later half, or in one."""
    if charge := broken(whole):
        return whole, charge
    rows, records = whole.rows, [whole]
    if len(rows) >= 2 * FEWEST_EPOCHS:
        records.append(replace(whole, rows=rows[len(rows) // 2 :], late=True))
    charges = ((each, charge) for each in records for rule in RULES if (charge := rule(each)))
    lasting = ((each, charge) for each, charge in charges if _beyond_chance(each, charge.sign))
    return next(chain(lasting, ((whole, charge) for rule in TURNS if (charge := rule(whole)))), None)


def _beyond_chance(record: Record, sign: Sign) -> bool:
    """Among many parties, some fit a rule by chance over a few epochs. There, one must also stand far out."""
    sign = Sign.KEPT if sign is Sign.TEACHING else sign  # The latter is bounded, so nobody stands far out.
    values = record.federation.evidence.signs[sign][record.rows]
    if (
        values.shape[1] <= _CROWD
        or len(record.rows) >= np.log2(100 * values.shape[1])
        or sign not in _ERRATIC
    ):
        return True
    usual = np.nanmedian(values)
    spread = 1.48 * np.nanmedian(np.abs(values - usual)) / len(record.rows) ** 0.5
    return bool(abs(record[sign] - usual) > 6 * spread)
