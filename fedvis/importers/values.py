"""Numbers and text as the importer holds, spells and compares them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError

Values = NDArray[Any]  # numbers, or objects that are str or None

MISSING_WORDS = frozenset(
    {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "?", "-", "unknown", "unlabeled", "unlabelled"}
)
MISSING_LABELS = MISSING_WORDS | {"-1", "-100"}  # as training libraries mark them
_HASHED_ROWS = 2**20


class Factors(NamedTuple):
    """Values as codes into their levels, with -1 for a missing one. A level need not occur."""

    codes: Values
    levels: Values

    def used(self) -> NDArray[np.bool_]:
        """Mark the levels that occur."""
        if len(self.levels) <= 8:  # A few comparisons are faster than one scatter.
            return np.array([(self.codes == code).any() for code in range(len(self.levels))], bool)
        mask = np.zeros(len(self.levels) + 1, bool)
        mask[self.codes] = True
        return mask[:-1]

    def repeats(self, other: "Factors") -> bool:
        """Whether both are pieces of one column that hold the same, as the ids of two epochs do."""
        return self.levels is other.levels and np.array_equal(self.codes, other.codes)


def factorize(values: Values) -> Factors:
    if values.dtype == object:
        seen: dict[Any, int] = {None: -1}
        codes = np.array([seen.setdefault(value, len(seen) - 1) for value in values.tolist()], np.int32)
        return Factors(codes, np.array(list(seen)[1:], object))
    if values.dtype.kind == "i" and len(values) and values.min() >= 0 and values.max() < len(values):
        return Factors(values, np.arange(int(values.max()) + 1))  # Small numbers are their own codes.
    if len(values) > _HASHED_ROWS and values.dtype.itemsize <= 8 and values.dtype != np.float16:
        import pyarrow as pa  # It is slow to import, but hashes much faster than numpy sorts.

        hashed = pa.array(values).dictionary_encode()
        ranks, levels = _factorize_by_sorting(np.asarray(hashed.dictionary))
        return Factors(ranks.take(np.asarray(hashed.indices)), levels)
    return _factorize_by_sorting(values)


def _factorize_by_sorting(values: Values) -> Factors:
    present = values == values
    codes = np.full(len(values), -1, np.int32)
    levels, codes[present] = np.unique(values[present], return_inverse=True)
    return Factors(codes, levels)


def in_order_of_appearance(factors: Factors) -> Factors:
    """Keep only the levels that occur, in the order of their first rows. No value may be missing."""
    rows = np.arange(len(factors.codes))
    first = np.full(len(factors.levels), len(rows))
    np.minimum.at(first, factors.codes, rows)
    order = np.argsort(first)
    ranks = np.argsort(order).astype(np.int32)
    return Factors(ranks[factors.codes], factors.levels[order[: np.count_nonzero(first < len(rows))]])


def determines(key: Factors, codes: Values) -> bool:
    """Whether rows that agree in `key` also agree in `codes`."""
    if np.ptp(codes[key.codes == key.codes[0]].astype(np.int64)):
        return False  # Most exceptions show at once.
    by_key = np.zeros(len(key.levels) + 1, codes.dtype)
    by_key[key.codes] = codes
    return equal(by_key[key.codes], codes)


def same_partition(a: Factors, b: Factors) -> bool:
    """Whether the two are the same but for the names of their levels."""
    return a.codes.shape == b.codes.shape and determines(a, b.codes) and determines(b, a.codes)


def native(values: Values, where: str) -> Values:
    """Convert to numbers in this machine's byte order, or to str objects with None for what is missing."""
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        texts = [v.decode() if isinstance(v, bytes) else v for v in values.ravel().tolist()]
    except UnicodeDecodeError:
        raise FedvisError(f"{where} holds text that is not UTF-8.") from None
    return np.array([None if v is None else str(v) for v in texts], object).reshape(values.shape)


def equal(a: Values, b: Values) -> bool:
    """Whether all are equal, NaN included."""
    return np.array_equal(a, b) or (a.dtype.kind == b.dtype.kind == "f" and np.array_equal(a, b, True))


def sums_to_one(values: Values, axis: int) -> bool:
    """Whether they are probabilities along `axis`, allowing for rounding and half precision."""
    sums = values.sum(axis=axis, dtype=np.float64)
    sums = sums[~np.isnan(sums)]
    slack = min(0.1, 0.006 * values.shape[axis])
    return bool(sums.size and np.nanmin(values) >= 0 and (np.abs(sums - 1) <= slack).all())


def as_text(value: object) -> str:
    """Spell a label, id or party, so that 3, 3.0 and " 3" are one and the same."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value).strip()  # Bytes that were saved with `str` read b'spam'.
    return text[2:-1] if text[:2] == "b'" and text[2:].endswith("'") else text


def casefold(text: str) -> str:
    """Give one spelling for "Atlas", "ATLAS." and the same in other Unicode forms."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def case_twins(texts: Iterable[str]) -> list[str]:
    """List the words that differ from another of them only in letter case. "True" is no word, but 1."""
    words = {text for text in texts if not is_integer(key := class_key(text)) and key not in MISSING_WORDS}
    counts = Counter(word.lower() for word in words)
    return sorted((word for word in words if counts[word.lower()] > 1), key=lambda w: (w.lower(), w))


def class_key(value: object, exact: Container[str] = ()) -> str:
    """Give one spelling for 1, 1.0, "+1" and True, and for "Spam" and "spam". The code "01" is not 1.

    The spellings in `exact` stay as they are.
    """
    if (text := as_text(value)) in exact:
        return text
    text = casefold(text).replace(" ", "_")
    text = {"true": "1", "false": "0"}.get(text, text)
    return as_text(float(text)) if re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,14})(\.0*)?", text) else text


def is_integer(key: str) -> bool:
    """Whether the key of a class is a whole number."""
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", key))
