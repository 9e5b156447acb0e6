"""Put columns such as `prob_cat`, `prob_dog` together as one model's scores for each class."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import ends_in_a_field, matches
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.values import Values, class_key, same, sums_to_one
from fedvis.words import natural

_GAP = " _-.=:()[]"
_NUMBERS_OTHER_THINGS = w.EPOCH | w.SHORT_EPOCH | w.PARTY | w.OWNER | w.FEATURES

Members = dict[str, Array]  # by the class that each may be for


def stack_classes(arrays: Sequence[Array], classes: set[str], pattern: str | None) -> list[Array]:
    """`classes` are the keys of the labels' classes. A stack takes the place of its first member."""
    groups = defaultdict(list)
    for array in arrays:
        if array.ndim == 1 and not array.is_text and not ends_in_a_field(array.path, pattern):
            groups[array.home, array.epoch, array.party, array.shape].append(array)
    found = [(group, _families(group, classes)) for group in groups.values()]
    # A lone prob_0 is party 0, not class 0, if it has company in another epoch.
    of_parties = {
        stem
        for _, families in found
        for stem, members in families.items()
        if len(members) > 1 and not _are_classes(stem, members, classes)
    }
    stacks: dict[Array, Array | None] = {}
    for group, families in found:
        chosen = {
            stem: members
            for stem, members in families.items()
            if (len(members) > 1 or stem not in of_parties) and _are_classes(stem, members, classes)
        }
        for stem, members in (chosen or _named_freely(group, classes)).items():
            first, stack = next(iter(members.values())), _stack(stem, members)
            stacks |= dict.fromkeys(members.values())
            stacks[first] = (
                stack if not pattern or matches(stack.path, pattern) else replace(stack, path=first.path)
            )
    return list(filter(None, (stacks.get(array, array) for array in arrays)))


def _families(group: Sequence[Array], classes: set[str]) -> dict[str, Members]:
    """By what is left of a name without a class at its end or, for a class in words, at its start."""
    families: dict[str, Members] = defaultdict(dict)
    for array in group:
        name = array.name.rstrip(_GAP)
        cuts = [match.start() for match in w.WORD.finditer(name)]
        ends = [(name[:cut], name[cut:]) for cut in cuts]
        starts = [(name[cut:], name[:cut].rstrip(_GAP)) for cut in cuts[1:]]
        fitting = [(stem, end) for stem, end in ends if end.isdecimal() or class_key(end) in classes]
        fitting += [(stem, start) for stem, start in starts if _spells(start, classes)]
        if ends:
            stem, member = fitting[0] if fitting else ends[-1]
            families[stem.strip(_GAP)][member] = array
    return families


def _spells(name: str, classes: set[str]) -> bool:
    """Whether `name` is a class in words."""
    return class_key(name) in classes and not name.isdecimal()


def _are_classes(stem: str, members: Members, classes: set[str]) -> bool:
    last_word = set(w.words(stem)[-1:])
    if last_word & _NUMBERS_OTHER_THINGS or kind_of(stem) is Kind.METRIC:
        return False
    name, first = next(iter(members.items()))
    spelled_out, of_scores = all(_spells(each, classes) for each in members), kind_of(stem) is Kind.SCORE
    if len(members) == 1:
        is_probability = first.column and class_key(name) in classes and bool(last_word & w.PROBABILITY)
        return len(classes) == 2 and (is_probability or (spelled_out and of_scores))
    if len(members) < len(classes - {"-1"}):
        return False
    if spelled_out:
        return True
    values = _stacked(list(members.values()), 1_000)
    if sums_to_one(values, 1):
        return of_scores or (len(values) > 1 and not np.isin(values, (0, 1)).all())
    counted = all(map(str.isdecimal, members)) and len(members) == max(len(classes), 2)
    are_logits = len(members) > 2 or w.LOGIT & w.said(stem) or (first.party and (values < 0).any())
    return bool(counted and are_logits and (np.modf(values)[0] != 0).any())


def _named_freely(group: Sequence[Array], classes: set[str]) -> dict[str, Members]:
    """Columns that are classes although the labels are numbers: only their sum tells."""
    fractions = [array for array in group if array.column and array.load().dtype.kind == "f"]
    names = [array.name for array in fractions]
    if len(names) < max(2, len(classes)) or any(map(w.is_party_name, names)):
        return {}
    if not sums_to_one(_stacked(fractions, 1_000), 1):
        return {}
    prefix = re.sub(r"[^\W_]*$", "", os.path.commonprefix(names))  # noqa: RUF071
    return {"": {array.name.removeprefix(prefix): array for array in fractions}}


def _stacked(members: Sequence[Array], most: int | None = None) -> Values:
    """The first `most` rows, in the order of the first member's ids."""
    columns, first = [], members[0]
    for member in members:
        values = member.load()
        if member.rows is not None and first.rows is not None and not same(member.rows, first.rows):
            order, wanted = np.argsort(member.rows), np.argsort(first.rows)
            if not same(member.rows[order], first.rows[wanted]):
                raise FedvisError(f"{member} and {first} are not for the same instances.")
            values = values[order][np.argsort(wanted)]
        columns.append(values[:most])
    return np.column_stack(columns)


def _stack(stem: str, members: Members) -> Array:
    classes = sorted(members, key=natural) if all(map(str.isdecimal, members)) else list(members)
    arrays = [members[name] for name in classes]
    name = stem if kind_of(stem) is Kind.SCORE else f"{re.sub(r'[_ -]?class$', '', stem)}_scores".lstrip("_")
    first = replace(arrays[0], path=(*arrays[0].home, name), classes=tuple(classes))
    if len(arrays) == 1:
        return first
    return replace(first, shape=(first.shape[0], len(arrays)), load=partial(_stacked, arrays))
