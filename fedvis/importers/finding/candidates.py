"""Among arrays whose names say nothing, tell the models' scores from what describes the instances."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.matching.instances import Truth
from fedvis.importers.names import words as w
from fedvis.importers.names.places import names_an_epoch
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.values import Values, along_longest_axis, class_key, coded, sums_to_one

_FRACTION = re.compile(r" *(-\d+|0)[.,]\d.*")
_TELLING = 0.3  # the correlation with the labels that chance does not reach
_COPY = 0.999  # and the one that only a copy of them does


class Form(IntEnum):
    """What values look like. Several arrays together have the first form that any of them has."""

    SIGNED = auto()
    PROBABILITY = auto()
    OTHER = auto()
    CLASS = auto()
    EMPTY = auto()


def form_of(array: Array, classes: set[str]) -> Form:
    if array.is_text:
        keys = set(map(class_key, array.distinct())) - {None}
        if not keys:
            return Form.EMPTY
        return Form.CLASS if keys <= classes else Form.OTHER
    values = array.load().ravel()
    values = values[values == values]
    if not values.size:
        return Form.EMPTY
    if not array.has_fractions:
        distinct = np.unique(values)
        are_indices = distinct[0] >= 0 and distinct[-1] < max(len(classes), 2)
        are_labels = len(distinct) <= len(classes) and set(map(class_key, distinct.tolist())) <= classes
        return Form.CLASS if are_indices or are_labels else Form.OTHER
    if ((values >= 0) & (values <= 1)).mean() >= 0.8:
        return Form.PROBABILITY
    return Form.SIGNED if values.min() < 0 else Form.OTHER


def likely_scores(
    unnamed: Sequence[Array], named: Sequence[Array], classes: set[str], truth: Truth
) -> list[Array]:
    """`named` are the arrays that are known to be scores."""
    _refuse_stray_text(named)
    by_name = defaultdict(list)
    for array in unnamed:
        by_name[array.name, array.column].append(array)
    families = [_Family(members, classes, truth) for members in by_name.values()]
    families = [family for family in families if family.form is not Form.EMPTY]
    homes, named_in = defaultdict(list), defaultdict(list)
    for family in families:
        homes[family.first.home, family.first.column].append(family)
    for array in named:
        named_in[array.home, array.column].append(array)
    alone = not named and not any(f.merit > _TELLING for f in families if f.form is not Form.OTHER)
    chosen = [family for home, group in homes.items() for family in _choose(group, named_in[home], alone)]
    return [array for family in chosen for array in family.members]


class _Family:
    """The arrays of one name, such as the column `atlas` in each epoch's file."""

    def __init__(self, members: list[Array], classes: set[str], truth: Truth) -> None:
        _refuse_stray_text(members)
        self.members, self.first = members, members[0]
        self._sample = members[:: max(1, len(members) // 6)][:7] + members[-1:]
        self._has_many_classes, self._truth = len(classes) > 2, truth
        self.form = min(form_of(array, classes) for array in set(self._sample))
        self.is_party = w.is_party_name(self.first.name)

    @cached_property
    def varies(self) -> bool:
        """Whether its values differ between members, apart from their order."""
        contents = defaultdict(set)
        for array in self._sample:
            values = array.load().ravel()
            content = tuple(sorted(map(str, values))) if array.is_text else np.sort(values).tobytes()
            contents[array.shape].add(hash(content))
        return any(len(each) > 1 for each in contents.values())

    @cached_property
    def merit(self) -> float:
        """How well its last members tell the labels, from 0 to 1."""
        return max(map(self._merit, set(self._sample[-3:])))

    def _merit(self, array: Array) -> float:
        if array.ndim == 1:
            return _correlation(array, self._truth(array))
        values = array.load()
        if not array.is_text and any(sums_to_one(values, axis) for axis in range(values.ndim)):
            return 1
        probes = [array.holding(vector) for vector in along_longest_axis(values)[-8:]]
        return float(np.median([_correlation(probe, self._truth(probe)) for probe in probes]))

    @cached_property
    def is_measure(self) -> bool:
        """Whether its name is that of a feature, as `vowel_ratio` is."""
        name = self.first.name
        if kind_of(name) in (Kind.LABEL, Kind.ID, Kind.EPOCH) and self.form is Form.CLASS:
            return True
        if not (self.first.column and w.said(name) & (w.MEASURE | w.FEATURES | w.SPLIT)):
            return not w.MEASURE.isdisjoint(w.words(name)[-1:])
        graded = self.form is Form.PROBABILITY or (self.form is Form.CLASS and self._has_many_classes)
        return not (graded and 0.65 < self.merit < _COPY)  # a model may be called `random_features`


def _choose(families: list[_Family], named: list[Array], alone: bool) -> list[_Family]:
    """The scores among the families of one table, group or folder; `alone` if no others are in sight."""
    has_features = any(f.is_measure or (f.form is Form.OTHER and not f.first.is_text) for f in families)
    group = [f for f in families if f.form is not Form.OTHER or (f.is_party and not f.first.is_text)]
    group = [family for family in group if not family.is_measure]
    if any(w.said(array.name) <= w.AROUND_SCORE | w.TESTING and array.has_fractions for array in named):
        return [family for family in group if family.is_party]  # beside a plain `score`
    forms = {family.form for family in group}
    has_soft = bool(named or forms & {Form.PROBABILITY, Form.SIGNED})
    any_varies = any(family.varies for family in group)
    any_tells = any(family.merit > _TELLING for family in group)

    def is_score(family: _Family) -> bool:
        array, form = family.first, family.form
        if family.is_party or family.varies:
            return True
        tells = family.merit > _TELLING
        if any_varies and len(family.members) > 1:
            return form is Form.PROBABILITY and family.merit > 0.5  # a model that no longer trains
        if not array.column:
            placed = names_an_epoch(array.path) or Kind.SCORE in map(kind_of, array.path)
            plausible = array.ndim == 1 and (form is Form.PROBABILITY or not has_soft)
            return placed or tells or alone or plausible
        if form is Form.CLASS:
            return 0.5 < family.merit < _COPY if has_soft else tells or not has_features
        if named:
            return tells and form is Form.PROBABILITY
        if form is Form.SIGNED and has_features:
            return tells and Form.PROBABILITY not in forms
        if has_features and any_tells and not tells:
            raise FedvisError(
                f"{array} says little about the labels, so it may be a score or a feature.\n"
                f"Name the scores with --score-columns, such as {','.join(f.first.name for f in group[:9])}."
            )
        return any_tells or not has_features

    return list(filter(is_score, group))


def _correlation(array: Array, truth: Values | None) -> float:
    """The correlation ratio: 0 if the values are alike in every class, 1 if the class decides them."""
    if truth is None:
        return 0.5  # nothing speaks against it
    values = (coded(array.load())[0] if array.is_text else array.load()).astype(np.float64)
    known = np.isfinite(values) & ~np.isnan(truth)
    values, groups = values[known].clip(-1e9, 1e9), truth[known].astype(np.intp)
    if not values.size or not values.var():
        return 0.0
    sums, counts = np.bincount(groups, values - values.mean()), np.bincount(groups)
    return float(np.sqrt((sums**2 / counts.clip(1)).sum() / (values.var() * len(values))))


def _refuse_stray_text(arrays: Sequence[Array]) -> None:
    """One stray word makes a column of scores text in every epoch. It must not pass for anything else."""

    def is_mostly_fractions(array: Array) -> bool:
        cells = coded(array.load().ravel()[:1_000])[1]
        return sum(bool(_FRACTION.fullmatch(cell)) for cell in cells) >= max(2, 0.6 * len(cells))

    spoiled = [array for array in arrays if array.is_text and is_mostly_fractions(array)]
    for array in spoiled:
        for cell in array.distinct():
            if class_key(cell) and not re.fullmatch(r"[\d.eE+ -]+", cell):
                raise FedvisError(f'{array} holds "{cell}" among numbers. Correct that cell, or empty it.')
    if spoiled:
        raise FedvisError(f"{spoiled[0]} holds numbers as text. Save only numbers and empty cells in it.")
