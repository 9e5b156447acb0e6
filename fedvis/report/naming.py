"""Whose values a page with no raw instance may name.

No count tells ten patients from ten diseases. So a column's values stay unnamed unless something says that
they are no people and no identifiers.
"""

import re
from collections.abc import Sequence

import numpy as np

from fedvis.errors import FedvisError
from fedvis.queries.metrics.slices import slice_keys
from fedvis.queries.values import values
from fedvis.run import Run
from fedvis.words import listed

_MOST_VALUES = 100
# A column holds kinds of instance if its name ends in one of these words.
_KINDS = {
    *("attack", "category", "class", "family", "kind", "label", "subclass", "superclass", "type"),
    *("country", "hospital", "region", "site"),
    *("age", "gender", "language", "sex"),
    *("dataset", "fold", "modality", "protocol", "service", "split"),
}
_IDS = {"id", "ids", "uid", "uuid"}  # and identifiers if it ends in one of these


def allowed_keys(run: Run, names: Sequence[str]) -> frozenset[str]:
    """The `slice_keys` of the columns and features that a user gave leave to name."""
    sources = {by: key[0] for by, key in slice_keys(run).items() if key}
    if strangers := [name for name in names if name not in sources.values()]:
        known = listed(sources.values(), 20) or "none"
        raise FedvisError(f'{run.name} has no column or feature "{strangers[0]}". It has {known}.')
    return frozenset(by for by, name in sources.items() if name in names)


def is_safe_to_name(run: Run, by: str) -> bool:
    """Whether the values of one of `slice_keys` single nobody out."""
    if run.counted or (key := slice_keys(run)[by]) is None:
        return True
    last_word = _last_word(key[0])
    if last_word in _IDS:  # even the ends of a range of them are identifiers
        return False
    column = values(run, *key)
    if column.categories is None:
        distinct = np.unique(column.values[~np.isnan(column.values)])
        # Many numbers are told as a few ranges, and few as they are.
        return last_word in _KINDS or len(distinct) > _MOST_VALUES or set(distinct.tolist()) <= {0, 1}
    told_anyway = {*run.classes, *run.parties, *(run.party(name).site for name in run.parties)}
    if set(column.categories) <= told_anyway:
        return True
    addresses = any("@" in name for name in column.categories)
    return last_word in _KINDS and len(column.categories) <= _MOST_VALUES and not addresses


def _last_word(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)  # of "attack_type", "Attack type" or "attackType"
    return words[-1].lower() if words else ""
