"""How a party that is not accused differs from the others."""

import numpy as np

from fedvis.queries.audit.record import Record
from fedvis.queries.audit.rules import count_leap
from fedvis.queries.audit.signs import Sign
from fedvis.words import listed

_UNUSUAL_MIX = 0.3  # the share of a party's rows that would have to change class to match the federation
_UNUSUAL_FALL = 0.25


def oddity(record: Record) -> str | None:
    if leap := count_leap(record):
        return leap[1]
    counted = np.isfinite(record.evidence.class_counts[record.column]).all()
    return _holds(record) if counted else _forgets(record)


def _forgets(record: Record) -> str | None:
    fall = record[Sign.WORST_LOSS]
    if not fall > max(_UNUSUAL_FALL, 3 * record.peers(Sign.WORST_LOSS)):
        return None
    found = record.by_class()
    lost = record.evidence.classes[int(np.nanargmax(found.before - found.after))]
    return (
        f'lowers the score of "{lost}" instances by {fall:.2f}, as a party that holds few of them would. '
        "Its class counts, which are not logged, would tell that from relabelling"
    )


def _holds(record: Record) -> str | None:
    found = record.evidence
    counts, shares, usual = found.class_counts[record.column], found.shares[record.column], found.usual
    lacking = np.flatnonzero((shares < 0.1 * usual) & (usual > 0.5 / len(shares)))
    if np.abs(shares - usual).sum() / 2 < _UNUSUAL_MIX and not len(lacking):
        return None
    words = f"{counts.sum():,.0f} examples"
    if most := [index for index in np.argsort(-counts, kind="stable")[:3] if shares[index] >= 0.1]:
        held = listed(f'{counts[index]:,.0f} "{found.classes[index]}"' for index in most)
        words = f"{held} among {words}"
    if len(lacking):
        few = listed((f'"{found.classes[index]}"' for index in lacking), 4)
        words += f", and {'next to no' if counts[lacking].any() else 'no'} {few}"
    return f"holds {words}"
