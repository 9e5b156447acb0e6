"""Which of two classes is the positive one, as far as their names tell."""

import re
from collections.abc import Sequence


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATIVE = _set("benign normal negative neg no n false f ham legit legitimate healthy clean not non genuine")
POSITIVE = _set(
    "positive pos yes y true t malicious malignant malware dga attack fraud spam anomaly phishing"
)


def side(name: str) -> int:
    """1 if the name is that of a positive class, -1 if of a negative one, else 0."""
    said = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)}
    if said & NEGATIVE or name.startswith("<"):
        return -1
    return int(bool(said & POSITIVE) or name.startswith(">"))


def positive_by_name(names: Sequence[str]) -> int | None:
    first, second = map(side, names)
    return None if first == second else int(second > first)
