"""Names and numbers as a person orders and reads them."""

import math
import re
from collections.abc import Collection, Iterable
from unicodedata import normalize

_LONGEST_ITEM = 160


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that ignores letter case and puts round 2 before round 10."""
    pieces = re.split(r"([0-9]+)", name.lower())
    # Numbers compare by length and then by digits, since `int` refuses very long ones.
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(pieces)]


def spelled_as(typed: str, names: Collection[str]) -> str:
    """The name that differs from `typed` only in how its accents are stored, or else `typed` itself."""
    if typed in names:
        return typed
    return next((name for name in names if normalize("NFC", name) == normalize("NFC", typed)), typed)


def percent(share: float, digits: int = 1) -> str:
    """Write a share as a percentage, adding digits rather than rounding to 0% or 100%. NaN is n/a."""
    if math.isnan(share):
        return "n/a"
    while digits < 5 and share not in (0, 1) and round(100 * share, digits) in (0, 100):
        digits += 1
    return f"{100 * share:.{digits}f}%"


def byte_size(size: float) -> str:
    """Spell a number of bytes with three digits at most, as in "480 MB" or "2.2 GB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{1 if size < 9.95 and unit != 'bytes' else 0}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def counted(count: int, one: str, many: str | None = None) -> str:
    """Write a count with its noun, as in "1 party" or "2 parties", from both of its forms."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(items: Iterable[object], most: int = 6, between: str = ", ") -> str:
    """Distinct items as "a, b and c", or past `most` of them as "a, b, c and 12 more". Empty for none."""
    names = list(dict.fromkeys(map(str, items)))
    shown = [name if len(name) <= _LONGEST_ITEM else name[: _LONGEST_ITEM - 1] + "…" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{between.join(shown[:-1])} and {shown[-1]}"


def class_words(name: str) -> str:
    """A class in a sentence, where a bare number would mislead."""
    return f"class {name}" if name.lstrip("-").isdecimal() else name
