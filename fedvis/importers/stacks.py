"""Put columns such as `prob_cat`, `prob_dog` together as one model's scores for each class."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Array, Values, same
from fedvis.importers.classes import class_key
from fedvis.importers.paths import ends_in_a_field, matches
from fedvis.importers.words import Kind, kind_of, words

_GAP = " _-.=:()[]"


def sums_to_one(values: Values, axis: int) -> bool:
    """Allowing for scores that were rounded, or kept in half precision."""
    sums = values.sum(axis=axis, dtype=np.float64)
    sums = sums[~np.isnan(sums)]
    slack = min(0.1, 0.006 * values.shape[axis])
    return bool(sums.size and np.nanmin(values) >= 0 and (np.abs(sums - 1) <= slack).all())


def stack_classes(arrays: Sequence[Array], classes: set[str], pattern: str | None = None) -> list[Array]:
    """`classes` are the keys of the labels' classes."""
    groups = defaultdict(list)
    for array in arrays:
        if len(array.shape) == 1 and not array.is_text and not ends_in_a_field(array.path, pattern):
            groups[array.path[:-1], array.epoch, array.party, array.shape].append(array)
    stacks: dict[Array, Array | None] = {}
    found = [(group, _families(group, classes)) for group in groups.values()]
    # A lone prob_0 is party 0, not class 0, if it has company in another epoch.
    of_parties = {
        s for _, each in found for s, m in each.items() if len(m) > 1 and not _are_classes(s, m, classes)
    }
    for group, families in found:
        for stem, members in families.items():
            if (len(members) > 1 or stem not in of_parties) and _are_classes(stem, members, classes):
                stacks |= dict.fromkeys(members.values())
                stacks[next(iter(members.values()))] = _stack(stem, members)
        if not any(array in stacks for array in group) and (members := _named_freely(group, classes)):
            stacks |= dict.fromkeys(members.values())
            stacks[next(iter(members.values()))] = _stack("", members)
    for first, stack in stacks.items():
        if stack and pattern and not matches(stack.path, pattern):
            stacks[first] = replace(stack, path=first.path)
    return [stack for array in arrays if (stack := stacks.get(array, array))]


def _families(group: Sequence[Array], classes: set[str]) -> dict[str, dict[str, Array]]:
    """By what is left of a name without a class at its end or, for a class in words, at its start."""
    families: dict[str, dict[str, Array]] = defaultdict(dict)
    for array in group:
        name = array.name.rstrip(_GAP)
        cuts = [match.start() for match in w.WORD.finditer(name)]
        ends = [(name[:cut], name[cut:]) for cut in cuts]
        starts = [(name[cut:], name[:cut].rstrip(_GAP)) for cut in cuts[1:]]
        fitting = [pair for pair in ends if _spells(pair[1], classes) or pair[1].isdecimal()]
        fitting += [pair for pair in starts if _spells(pair[1], classes) and not pair[1].isdecimal()]
        for stem, member in (fitting or ends[-1:])[:1]:
            families[stem.strip(_GAP)][member] = array
    return families


def _spells(name: str, classes: set[str]) -> bool:
    return class_key(name) in classes


def _are_classes(stem: str, members: dict[str, Array], classes: set[str]) -> bool:
    said = words(stem)
    first = next(iter(members.values()))
    if (said and said[-1] in w.EPOCH | w.SHORT_EPOCH | w.PARTY | w.OWNER | w.FEATURES) or kind_of(
        stem
    ) is Kind.METRIC:
        return False
    spelled_out = all(_spells(name, classes) and not name.isdecimal() for name in members)
    if len(members) == 1:
        of_one_class = _spells(next(iter(members)), classes) and bool(w.PROBABILITY.intersection(said[-1:]))
        return len(classes) == 2 and (
            (spelled_out and kind_of(stem) is Kind.SCORE) or (of_one_class and first.column)
        )
    if len(members) < len(classes - {"-1"}):
        return False
    if spelled_out:
        return True
    values = _stacked(list(members.values()), 1_000)
    if sums_to_one(values, 1):
        return (len(values) > 1 and not np.isin(values, (0, 1)).all()) or kind_of(stem) is Kind.SCORE
    counted = all(name.isdecimal() for name in members) and len(members) == max(len(classes), 2)
    if not counted or not (np.modf(values)[0] != 0).any():
        return False
    return len(members) > 2 or bool(w.LOGIT.intersection(said)) or bool(np.nanmin(values) < 0 and first.party)


def _named_freely(group: Sequence[Array], classes: set[str]) -> dict[str, Array]:
    """Columns that are classes although the labels are numbers: only their sum tells."""
    fractions = [a for a in group if a.column and a.load().dtype.kind == "f"]
    if len(fractions) < max(2, len(classes)) or not sums_to_one(_stacked(fractions, 1_000), 1):
        return {}
    if any(w.is_party_name(array.name) for array in fractions):
        return {}
    shared = len(re.sub(r"[^\W_]*$", "", os.path.commonprefix([array.name for array in fractions])))  # noqa: RUF071
    return {array.name[shared:]: array for array in fractions}


def _stacked(members: Sequence[Array], most: int | None = None) -> Values:
    columns = []
    for member in members:
        values = member.load()
        if member.rows is not None and members[0].rows is not None and not same(member.rows, members[0].rows):
            order, wanted = np.argsort(member.rows), np.argsort(members[0].rows)
            if not same(member.rows[order], members[0].rows[wanted]):
                raise FedvisError(f"{member} and {members[0]} are not for the same instances.")
            values = values[order][np.argsort(wanted)]
        columns.append(values[:most])
    return np.column_stack(columns)


def _stack(stem: str, members: dict[str, Array]) -> Array:
    if all(name.isdecimal() for name in members):
        members = {name: members[name] for name in sorted(members, key=w.natural)}
    arrays = list(members.values())
    name = stem if kind_of(stem) is Kind.SCORE else f"{re.sub(r'[_ -]?class$', '', stem)}_scores".lstrip("_")
    first = replace(arrays[0], path=(*arrays[0].path[:-1], name), classes=tuple(members))
    if len(arrays) == 1:
        return first
    return replace(first, shape=(first.shape[0], len(arrays)), load=partial(_stacked, arrays))
