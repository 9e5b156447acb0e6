"""Numbers and text as the importer holds, spells and compares them."""

import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError

Values = NDArray[Any]  # numbers, or objects that are str or None

NO_LABEL = frozenset({"-1", "-100"})  # as training libraries mark it
_UNKNOWN = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "?", "-", "unknown", "unlabeled", "unlabelled"}


def plain(values: Values, where: str) -> Values:
    """`values` as native numbers, or as str objects with None for what is missing."""
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        texts = [v.decode() if isinstance(v, bytes) else v for v in values.ravel().tolist()]
    except UnicodeDecodeError:
        raise FedvisError(f"{where} holds text that is not UTF-8.") from None
    return np.array([None if v is None else str(v) for v in texts], object).reshape(values.shape)


def coded(values: Values) -> tuple[NDArray[np.int32], list[Any]]:
    """Codes into the distinct values, which come in order of first appearance; -1 for None and NaN."""
    if values.dtype == object:
        seen: dict[Any, int] = {None: -1}
        codes = [seen.setdefault(value, len(seen) - 1) for value in values.tolist()]
        return np.array(codes, np.int32), list(seen)[1:]
    present = values == values
    distinct, first, inverse = np.unique(values[present], return_index=True, return_inverse=True)
    order = np.argsort(first)
    result = np.full(len(values), -1, np.int32)
    result[present] = np.argsort(order)[inverse]
    return result, distinct[order].tolist()


def same(a: Values, b: Values) -> bool:
    """Whether all are equal, NaN included."""
    return np.array_equal(a, b) or (a.dtype.kind == b.dtype.kind == "f" and np.array_equal(a, b, True))


def has_fractions(values: Values) -> bool:
    parts = (values.flat[:100], values)  # most show at once
    return values.dtype.kind == "f" and any((np.abs(np.modf(part)[0]) > 0).any() for part in parts)


def sums_to_one(values: Values, axis: int) -> bool:
    """Allowing for scores that were rounded, or kept in half precision."""
    sums = values.sum(axis=axis, dtype=np.float64)
    sums = sums[~np.isnan(sums)]
    slack = min(0.1, 0.006 * values.shape[axis])
    return bool(sums.size and np.nanmin(values) >= 0 and (np.abs(sums - 1) <= slack).all())


def along_longest_axis(values: Values) -> Values:
    """As rows of that length."""
    return np.moveaxis(values, int(np.argmax(values.shape)), -1).reshape(-1, max(values.shape))


def spelled(value: object) -> str:
    """A label, id or party as text: 3, 3.0 and " 3" are one and the same."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def folded(text: str) -> str:
    """One spelling for "Atlas", "ATLAS." and the same in other Unicode forms."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def class_key(value: object) -> str | None:
    """One spelling for 1, 1.0, "+1" and True, and for "Spam" and "spam". None if the class is unknown."""
    text = folded(spelled(value))
    if text.startswith("b'") and text.endswith("'"):
        text = text[2:-1]
    text = {"true": "1", "false": "0"}.get(text, text)
    if text in _UNKNOWN:
        return None
    if len(text) >= 16 or "_" in text:  # `float` would round the one, and take 0_1 for a number
        return text.replace(" ", "_")
    try:
        return spelled(float(text))
    except ValueError:
        return text.replace(" ", "_")


def is_number(key: str) -> bool:
    """Whether the key of a class is a whole number."""
    return key.removeprefix("-").isdecimal() and len(key) < 16
