"""Numbers and lists as they read in a sentence."""

import math
from collections.abc import Sequence


def percent(share: float, digits: int = 1) -> str:
    """ "n/a" if undefined. Digits are added rather than round to 0% or 100%."""
    if math.isnan(share):
        return "n/a"
    while digits < 5 and share not in (0, 1) and round(100 * share, digits) in (0, 100):
        digits += 1
    return f"{100 * share:.{digits}f}%"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(items: Sequence[object], most: int = 4) -> str:
    """ "a, b and c", or "a, b, c and 12 more"."""
    words = [str(item) for item in items[: most - (len(items) > most)]]
    words += [f"{len(items) - len(words):,} more"] if len(items) > most else []
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
