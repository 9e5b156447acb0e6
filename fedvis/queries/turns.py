"""The audit's rules for a single epoch, in which a party breaks with its own past and with its peers."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.conduct import Floats
from fedvis.queries.evidence import Sign
from fedvis.queries.records import Charge, Record

_LEAP = 5
_MORE_EXAMPLES = 10


def _before(values: Floats, epochs: int) -> Floats:
    """(epochs, values): what came just before each value. NaN where nothing did."""
    return np.array(
        [np.append(np.full(back, np.nan), values)[: len(values)] for back in range(1, epochs + 1)]
    )


def _highest_before(values: Floats) -> Floats:
    return _before(np.fmax.accumulate(values), 1)[0]


def _first(found: NDArray[np.bool_]) -> int | None:
    return int(found.argmax()) if found.any() else None


def leaps(record: Record) -> Charge | None:
    sizes, norms = record.by_row(Sign.SIZE), record.by_row(Sign.NORM)
    past = _highest_before(sizes)
    found = (sizes > _LEAP * np.maximum(past, 1)) & (norms > _LEAP * _before(norms, 2).max(axis=0))
    if (at := _first(found)) is None:
        return None
    words = f"sent an update {sizes[at]:.1f} times the size of its peers' in epoch {record.epochs[at]}"
    return Charge("sudden", f"{words}, and at most {past[at]:.1f} times before", Sign.SIZE)


def collapses(record: Record) -> Charge | None:
    """Turning to fewer classes lowers a model's score too, but keeps the classes apart."""
    scores, kept, reach = map(record.by_row, (Sign.SCORE, Sign.KEPT, Sign.REACH))
    peers, past = record.peers_by_row(Sign.SCORE), _before(scores, 2)
    fell = scores < 0.8 * np.minimum(past.min(axis=0), peers)
    steeply = past[0] - scores > 5 * record.federation.wobble
    blurred = (kept < 0.7) & (np.minimum(_before(kept, 2).min(axis=0), record.peers_by_row(Sign.KEPT)) > 0.9)
    if (at := _first(fell & steeply & blurred & (reach > 1.3 * _before(reach, 2).max(axis=0)))) is None:
        return None
    words = f"broke with its past in epoch {record.epochs[at]}: its model's mean score of the true class fell"
    words += f" from {past[0, at]:.0%} to {scores[at]:.0%}, while its peers' was {peers[at]:.0%}"
    return Charge("sudden", words, Sign.SCORE)


def count_leap(record: Record) -> tuple[int, str] | None:
    """The place among its epochs where its number of examples leaps and its peers' do not, and the words."""
    own = record.by_row(Sign.EXAMPLES)
    against = own / record.peers_by_row(Sign.EXAMPLES)
    leapt = [each > _MORE_EXAMPLES * _highest_before(each) for each in (own, against)]
    if (at := _first(leapt[0] & leapt[1])) is None:
        return None
    words = f"claimed {own[at]:,.0f} examples in epoch {record.epochs[at]}"
    share = record.federation.holdings[record.rows[at], record.column]
    return (
        at,
        f"{words}, after at most {np.nanmax(own[:at]):,.0f} before: {share:.0%} of all parties' examples",
    )


def inflates(record: Record) -> Charge | None:
    """A party that really has so many more examples moves further, or at least sends as good a model."""
    if not (leap := count_leap(record)):
        return None
    (at, words), norms = leap, record.by_row(Sign.NORM)
    further = norms[at] > 3 * norms[at - 1]
    good = record.by_row(Sign.SCORE)[at] > 0.9 * record.peers_by_row(Sign.SCORE)[at]
    if further or good or record.federation.holdings[record.rows[at], record.column] < 0.5:
        return None
    return Charge("inflated", words, Sign.EXAMPLES)


TURNS = (leaps, collapses, inflates)
