"""Among arrays whose names say nothing, tell the models' scores from what describes the instances."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Array, Values, coded, listed
from fedvis.importers.classes import class_key
from fedvis.importers.kinds import has_fractions
from fedvis.importers.labels import Truth
from fedvis.importers.paths import names_an_epoch
from fedvis.importers.stacks import sums_to_one
from fedvis.importers.words import Kind, kind_of, words

_FRACTION = re.compile(r" *(-\d+|0)[.,]\d.*")
_TELLING = 0.3  # the correlation with the labels that chance does not reach


class Form(Enum):
    PROBABILITY = auto()
    CLASS = auto()
    SIGNED = auto()
    EMPTY = auto()
    OTHER = auto()


def describes_instances(array: Array) -> bool:
    """Whether it lies in a file or group such as `features` or `metadata`."""
    telling = w.FEATURES | w.ABOUT
    names = (set(words(name)) for name in array.path[:-1])
    return any(said & telling and said <= telling | w.TESTING | w.INSTANCE for said in names)


def form_of(array: Array, classes: set[str]) -> Form:
    values = array.load().ravel()
    if array.is_text:
        keys = set(map(class_key, coded(values)[1])) - {None}
        return Form.EMPTY if not keys else Form.CLASS if keys <= classes else Form.OTHER
    values = values[values == values]
    if not values.size:
        return Form.EMPTY
    if values.dtype.kind != "f" or not (np.modf(values)[0] != 0).any():
        distinct = np.unique(values)
        indices = distinct[0] >= 0 and distinct[-1] < max(len(classes), 2)
        spelled_alike = len(distinct) <= len(classes) and set(map(class_key, distinct.tolist())) <= classes
        return Form.CLASS if indices or spelled_alike else Form.OTHER
    if ((values >= 0) & (values <= 1)).mean() >= 0.8:
        return Form.PROBABILITY
    return Form.SIGNED if values.min() < 0 else Form.OTHER


def refuse_spoiled(arrays: Sequence[Array]) -> None:
    """One stray word makes a column of scores text in every epoch. It must not pass for anything else."""

    def is_mostly_fractions(array: Array) -> bool:
        cells = coded(array.load().ravel()[:1_000])[1]
        return sum(bool(_FRACTION.fullmatch(cell)) for cell in cells) >= max(2, 0.6 * len(cells))

    spoiled = [array for array in arrays if array.is_text and is_mostly_fractions(array)]
    for array in spoiled:
        for cell in coded(array.load().ravel())[1]:
            if class_key(cell) and not re.fullmatch(r"[\d.eE+ -]+", cell):
                raise FedvisError(f'{array} holds "{cell}" among numbers. Correct that cell, or empty it.')
    if spoiled:
        raise FedvisError(f"{spoiled[0]} holds numbers as text. Save only numbers and empty cells in it.")


@dataclass
class _Family:
    """The arrays of one name, such as the column `atlas` in each epoch's file."""

    members: list[Array]
    classes: set[str]
    truth: Truth

    @property
    def first(self) -> Array:
        return self.members[0]

    @cached_property
    def sample(self) -> list[Array]:
        return self.members[:: max(1, len(self.members) // 6)][:7] + self.members[-1:]

    @cached_property
    def form(self) -> Form:
        refuse_spoiled(self.members)
        forms = {form_of(array, self.classes) for array in dict.fromkeys(self.sample)}
        order = (Form.SIGNED, Form.PROBABILITY, Form.OTHER, Form.CLASS, Form.EMPTY)
        return next(form for form in order if form in forms)

    @cached_property
    def varies(self) -> bool:
        contents = defaultdict(set)
        for array in self.sample:
            values = array.load().ravel()
            content = tuple(sorted(map(str, values))) if array.is_text else np.sort(values).tobytes()
            contents[array.shape].add(hash(content))
        return any(len(each) > 1 for each in contents.values())

    @cached_property
    def merit(self) -> float:
        return max(self._merit(array) for array in self.sample[-3:])

    def _merit(self, array: Array) -> float:
        if len(array.shape) == 1:
            return _correlation(array, self.truth(array))
        values = array.load()
        if not array.is_text and any(sums_to_one(values, axis) for axis in range(values.ndim)):
            return 1
        vectors = np.moveaxis(values, int(np.argmax(values.shape)), -1).reshape(-1, max(values.shape))
        probes = [array.holding(vector) for vector in vectors[-8:]]
        return float(np.median([_correlation(probe, self.truth(probe)) for probe in probes]))

    @property
    def is_measure(self) -> bool:
        if kind_of(self.first.name) in (Kind.LABEL, Kind.ID, Kind.EPOCH) and self.form is Form.CLASS:
            return True
        said = words(self.first.name)
        if not (w.MEASURE | w.FEATURES | w.SPLIT).intersection(said if self.first.column else ()):
            return bool(said) and said[-1] in w.MEASURE
        graded = self.form is Form.PROBABILITY or (self.form is Form.CLASS and len(self.classes) > 2)
        return not (graded and 0.65 < self.merit < 0.999)  # a model may be called `random_features`


def _correlation(array: Array, truth: Values | None) -> float:
    """The correlation ratio: 0 if the values are alike in every class, 1 if the class decides them."""
    if truth is None:
        return 0.5  # nothing speaks against it
    values = (coded(array.load())[0] if array.is_text else array.load()).astype(np.float64)
    known = np.isfinite(values) & ~np.isnan(truth)
    values, groups = values[known].clip(-1e9, 1e9), truth[known].astype(np.intp)
    if not values.size or not (spread := values.var() * len(values)):
        return 0.0
    sums, counts = np.bincount(groups, values - values.mean()), np.bincount(groups)
    return float(np.sqrt((sums**2 / counts.clip(1)).sum() / spread))


def likely_scores(
    unnamed: Sequence[Array], named: Sequence[Array], classes: set[str], truth: Truth
) -> list[Array]:
    refuse_spoiled(named)
    by_name = defaultdict(list)
    for array in unnamed:
        by_name[array.name, array.column, array.path[:-1] if describes_instances(array) else ()].append(array)
    families = [_Family(members, classes, truth) for members in by_name.values()]
    families = [f for f in families if not describes_instances(f.first) and f.form is not Form.EMPTY]
    homes, scored = defaultdict(list), defaultdict(list)
    for family in families:
        homes[family.first.path[:-1], family.first.column].append(family)
    for array in named:
        scored[array.path[:-1], array.column].append(array)
    alone = not named and not any(
        family.merit > _TELLING for family in families if family.form is not Form.OTHER
    )
    chosen = {
        a for home, group in homes.items() for f in _choose(group, scored[home], alone) for a in f.members
    }
    return [array for array in unnamed if array in chosen]


def _choose(group: list[_Family], named: list[Array], alone: bool) -> list[_Family]:
    """The scores among the families of one table, group or folder; `alone` if no others are in sight."""
    features = [f for f in group if (f.form is Form.OTHER and not f.first.is_text) or f.is_measure]
    group = [
        f
        for f in group
        if f.form is not Form.OTHER or (w.is_party_name(f.first.name) and not f.first.is_text)
    ]
    group = [family for family in group if not family.is_measure]
    if any(set(words(a.name)) <= w.AROUND_SCORE | w.TESTING and has_fractions(a) for a in named):
        return [family for family in group if w.is_party_name(family.first.name)]
    soft = bool(named) or any(family.form in (Form.PROBABILITY, Form.SIGNED) for family in group)
    changing = any(family.varies for family in group)
    telling = any(family.merit > _TELLING for family in group)

    def is_score(family: _Family) -> bool:
        array = family.first
        if w.is_party_name(array.name) or family.varies:
            return True
        if changing and len(family.members) > 1:
            return family.form is Form.PROBABILITY and family.merit > 0.5  # a model that no longer trains
        if not array.column:
            placed = names_an_epoch(array.path) or any(kind_of(name) is Kind.SCORE for name in array.path)
            if placed or family.merit > _TELLING or alone:
                return True
            return len(array.shape) == 1 and (family.form is Form.PROBABILITY or not soft)
        if family.form is Form.CLASS:
            return 0.5 < family.merit < 0.999 if soft else family.merit > _TELLING or not features
        if named or (family.form is Form.SIGNED and features):
            probable = any(other.form is Form.PROBABILITY for other in group)
            return family.merit > _TELLING and (
                family.form is Form.PROBABILITY or (not probable and not named)
            )
        if features and family.merit <= _TELLING and telling:
            names = listed((other.first.name for other in group), 9, ",")
            raise FedvisError(
                f"{array} says little about the labels, so it may be a score or a feature.\n"
                f"Name the scores with --score-columns, such as {names}."
            )
        return telling or not features

    return list(filter(is_score, group))
