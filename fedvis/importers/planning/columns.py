"""Infer which arrays hold the labels, the scores and the text. A name proposes, and values can refute it."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise, starmap

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray, class_spellings, frames, grouped, without
from fedvis.importers.loading.metrics import is_logged
from fedvis.importers.loading.scores import class_families, is_argmax
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import select, select_all, selector
from fedvis.importers.names.slots import match_pattern, names_an_epoch, without_score_words
from fedvis.importers.names.vocabulary import DataKind, array_kind
from fedvis.importers.options import NONE, AmbiguousSource, Options, Reading, reading
from fedvis.importers.values import (
    MISSING_LABELS,
    MISSING_WORDS,
    class_key,
    equal,
    same_partition,
    sums_to_one,
)
from fedvis.run import Kind
from fedvis.words import listed

_DESCRIBING = ("value_columns", "group_column", "weight_column", "site_column")
_WEAK_LABELS = {"class", "category", "outcome", "diagnosis", "answer", "expected", "reference"}


def infer_labels(arrays: Arrays, plan: Options) -> Options:
    if plan.label_column:
        return Options()
    free = without((a for a in arrays if a.shape and not is_logged(a)), select(arrays, plan, "score_columns"))
    tables, labels = frames(free), []
    for table in tables.values():
        named = [array for array in table if array_kind(array) is DataKind.LABEL]
        if not named and table[0].parent and v.kind_of(table[0].parent[-1]) is DataKind.LABEL:
            others = [array for array in table if array_kind(array) is None and not array.has_fractions]
            labels += others if len(others) == 1 else []  # the only column of labels.csv
        named = [a for a in named if not a.is_column or not _is_a_models_label(a, table)]
        labels += _best_label(named, table, arrays) if named and table[0].is_column else named
    if labels:
        return Options(label_column=selector(labels, arrays))
    candidates = label_candidates(free)
    unclaimed = [array for array in candidates if not _is_a_models_label(array, tables[array.frame])]
    if len({array.name for array in unclaimed}) == 1 and unclaimed[0].name.lower() in _WEAK_LABELS:
        return Options(label_column=selector(unclaimed, arrays))
    if not free:
        return Options(label_column=NONE)
    readings = label_readings(candidates, arrays)
    for name in dict.fromkeys(a.name for a in free if array_kind(a) is DataKind.ID and a.epoch is not None):
        readings.append(
            reading(f'there are none, and "{name}" is the client', party_column=name, label_column=NONE)
        )
    question, words = "No name says which are the true labels.", v.words(*(array.name for array in free))
    outputs = [array for array in free if array_kind(array) is DataKind.SCORE]
    if words & {"event", "censored"} and words & {"time", "duration", "survival"}:
        question += " Censored survival times are not judged for each instance: log a C-index as a metric."
    elif not plan.task and all(array.has_fractions for array in outputs):
        if not all(array.in_unit_interval for array in outputs or free):
            readings.append(reading("the truth is a quantity", task=Kind.REGRESSION))
        if not candidates or any(v.VALUE & v.words(array.name) for array in free):
            readings.append(reading("it holds a value for each instance", task=Kind.VALUES))
    raise AmbiguousSource(question, readings)


def label_candidates(arrays: Sequence[NamedArray]) -> Arrays:
    """List the arrays that hold few values, and whose names do not make them something else."""
    vectors = (a for a in arrays if a.ndim == 1 and not a.has_fractions and not v.is_party_name(a.name))
    kinds = (None, DataKind.LABEL)
    return [a for a in vectors if array_kind(a) in kinds and 1 < len(a.distinct) <= max(len(a) / 2, 2)]


def label_readings(candidates: Sequence[NamedArray], arrays: Sequence[NamedArray]) -> list[Reading]:
    by_name = grouped(sorted(candidates, key=lambda array: len(array.distinct)), lambda array: array.name)
    readings = [
        reading(f'the true labels are "{name}"', label_column=selector(by_name[name], arrays))
        for name in by_name
    ]
    return [*readings[:8], reading("there are none", label_column=NONE)]


def _is_a_models_label(label: NamedArray, table: Arrays) -> bool:
    """Whether it is as `model_label` beside `model_prob`, whose classes it repeats."""
    stem = without_score_words(label.name)
    scores = (a for a in table if a.has_fractions and without_score_words(a.name) == stem)
    return bool(stem) and not v.TRUTH & v.words(stem) and any(is_argmax(label, score) for score in scores)


def _best_label(named: Arrays, table: Arrays, arrays: Arrays) -> Arrays:
    """Beside `actual`, a `label` is a prediction if the scores say so. `noisy_label` is no rival."""

    def rank(array: NamedArray) -> tuple[bool, ...]:
        return not v.TRUTH & v.words(array.name), not v.has_only(array.name, v.PLAIN_LABEL), array.is_text

    best, *others = sorted(named, key=rank)
    for other in others:
        is_lesser = rank(other)[1] and rank(best)[:2] < rank(other)[:2]
        is_prediction = rank(best)[0] < rank(other)[0] and _goes_with_scores(other, table)
        is_renamed = best.is_text != other.is_text and same_partition(best.factors, other.factors)
        if not (is_lesser or is_prediction or is_renamed or equal(best.load(), other.load())):
            rivals = [array for array in arrays if array.name in (best.name, other.name)]
            raise AmbiguousSource(
                f"Either {best} or {other} could be the labels.", label_readings(rivals, arrays)[:-1]
            )
    return [best]


def _goes_with_scores(classes: NamedArray, table: Arrays) -> bool:
    """Whether scores beside it give these classes, or look like the confidence in them."""
    scores = [array for array in table if array_kind(array) is DataKind.SCORE and array.has_fractions]
    if len(scores) > 1 and all(array.ndim == 1 for array in scores):
        scores.append(scores[0].with_values(np.column_stack([array.load() for array in scores])))
    return any(score.bounds[0] >= 0.5 or is_argmax(classes, score) for score in scores)


def infer_scores(arrays: Arrays, labels: Arrays, plan: Options) -> Options:
    classes = class_spellings(labels).keys() - MISSING_WORDS
    stated = select_all(arrays, plan, "label_column", "id_column", "text_column", *_DESCRIBING)
    takes_metrics = bool(v.METRIC & v.words((plan.pattern or "").rpartition("/")[2]))  # as in `{party}_acc*`
    is_alone = len({array.parent for array in arrays}) == 1  # The only table may well be called `x`.
    pool = select(arrays, plan, "score_columns") or [
        array
        for array in without(arrays, stated)
        if array.shape
        and (is_alone or not v.is_attribute(array))
        and (not plan.pattern or match_pattern(array.path, plan.pattern))
        if takes_metrics
        or (array_kind(array) in (None, DataKind.SCORE, DataKind.LABEL) and not is_logged(array))
    ]
    by_class = select(arrays, plan, "class_scores") if plan.class_scores else _class_scores(pool, classes)
    named = [array for array in pool if plan.score_columns or array_kind(array) is DataKind.SCORE]
    for array in pool:
        _check_stray_text(array)
    scores = {
        *by_class,
        *(a for a in named if plan.score_columns or not a.is_column or _is_generic(a, classes)),
    }
    scores.update(_unnamed_scores(without(pool, scores), [a for a in pool if a in scores], labels, arrays))
    if not scores and (labels or pool):
        missed = f"No array matches --pattern {plan.pattern}" if plan.pattern else "No scores were found"
        names = listed((array.where for array in arrays), 12)
        raise FedvisError(f"{missed} among {names}.\nName them with --score-columns or --pattern.")
    scores_in_order = (array for array in arrays if array in scores)
    return Options(score_columns=selector(scores_in_order, arrays), class_scores=selector(by_class, arrays))


def infer_text(arrays: Arrays, plan: Options) -> Options:
    """Take what is called a text, or else a column of words that hardly repeat."""
    texts = [array for array in arrays if array.is_text and array.ndim == 1]
    free = without(texts, select_all(arrays, plan, "label_column", "score_columns", "id_column"))
    unnamed = (array for array in free if v.kind_of(array.name) is None and not v.names_people(array.name))
    varied = [array for array in unnamed if len(array.distinct) > max(len(array) / 2, 20)]
    texts = [array for array in texts if array_kind(array) is DataKind.TEXT] or varied
    return Options(text_column=selector((a for a in texts if a.name == texts[0].name), arrays))


def _class_scores(arrays: Arrays, classes: Collection[str]) -> Arrays:
    """Find the columns that are each for one class, such as `prob_cat` and `prob_dog`."""
    tables = frames(array for array in arrays if array.ndim == 1 and not array.is_text).values()
    families = [family for table in tables for family in class_families(table, classes).items()]
    verdicts = [_are_classes(stem, members, classes) for stem, members in families]
    # A lone prob_0 is party 0, not class 0, if it has company in another epoch.
    of_parties = {
        stem for (stem, members), are in zip(families, verdicts, strict=True) if len(members) > 1 and not are
    }
    chosen = [
        array
        for (stem, members), are in zip(families, verdicts, strict=True)
        for array in members.values()
        if are and (len(members) > 1 or stem not in of_parties)
    ]
    for table in (
        () if chosen else tables
    ):  # Classes may have names of their own, and then only their sum tells.
        fractions = [a for a in table if a.is_column and a.has_fractions and not v.is_party_name(a.name)]
        if len(fractions) >= max(2, len(classes)) and sums_to_one(_first_rows(fractions), 1):
            chosen += fractions
    return chosen


def _are_classes(stem: str, members: dict[str, NamedArray], classes: Collection[str]) -> bool:
    last_word, is_score = set(v.tokens(stem)[-1:]), v.kind_of(stem) is DataKind.SCORE
    if (
        last_word & (v.EPOCH | v.SHORT_EPOCH | v.PARTY | v.SITE | v.FEATURES)
        or v.kind_of(stem) is DataKind.METRIC
    ):
        return False
    name, first = next(iter(members.items()))
    in_words = all(class_key(each, classes) in classes and not each.isdecimal() for each in members)
    if len(members) == 1:
        is_probability = first.is_column and class_key(name) in classes and bool(last_word & v.PROBABILITY)
        return len(classes) == 2 and (is_probability or (in_words and is_score))
    if len(members) < len(set(classes) - MISSING_LABELS) or in_words:
        return in_words and len(members) >= len(set(classes) - MISSING_LABELS)
    values = _first_rows(list(members.values()))
    if sums_to_one(values, 1):
        return is_score or (len(values) > 1 and not np.isin(values, (0, 1)).all())
    are_counted = all(map(str.isdecimal, members)) and len(members) == max(len(classes), 2)
    are_logits = len(members) > 2 or v.LOGIT & v.words(stem) or (first.party and (values < 0).any())
    return bool(are_counted and are_logits and first.has_fractions)


def _first_rows(columns: Sequence[NamedArray]) -> np.ndarray:
    return np.column_stack([column.load()[:1_000] for column in columns])


def _unnamed_scores(unnamed: Arrays, named: Arrays, labels: Arrays, arrays: Arrays) -> Arrays:
    """Tell models from features among arrays whose names leave that open, each name's arrays together."""
    classes, tables, labelled = class_spellings(labels).keys(), frames(arrays), frames(labels)
    ids = frames(array for array in arrays if array_kind(array) is DataKind.ID)
    lengths = {len(group[0]) for group in [*labelled.values(), *ids.values()]}
    families = []
    for members in grouped(unnamed, lambda array: (array.name, array.is_column)).values():
        frame = members[-1].frame
        families.append(_Family(members, classes, labelled.get(frame) or ([] if frame in ids else labels)))
    generic = frames(array for array in named if _is_generic(array, classes))
    has_soft = any(array.has_fractions for array in named + [f.last for f in families if f.form])
    has_vectors = any(family.form and family.last.ndim == 1 for family in families)
    # The tables and groups that hold a possible score, one that varies, a telling one, and a feature:
    with_scores = {family.last.parent for family in families if family.form}
    with_varying = {family.last.parent for family in families if family.varies}
    with_telling = {family.last.parent for family in families if family.association > 0.3}
    with_features = {family.last.parent for family in families if family.is_feature}

    derived = _derived_columns([*named, *(family.last for family in families if family.form)], len(classes))

    def is_score(family: _Family) -> bool | None:
        """The name gives the presumption. The answer is None if the values speak against it."""
        array, association, beside = family.last, family.association, generic.get(family.last.frame, [])
        is_placed = family.varies or names_an_epoch(array.path)
        is_beside_plain = array.is_column and any(other.has_fractions for other in beside)
        if family.last in derived and not v.is_party_name(array.name):
            return False if v.words(array.name) & (v.BOUND | v.UNCERTAINTY) and derived[array] else None
        if array_kind(array) is DataKind.SCORE:  # It may be a `credit_score` or a `pred_time`.
            if beside and family.is_measure:
                return False
            if not (family.form or array.is_text):
                return None if beside or array.parent in with_scores else True
            is_model = family.varies or v.is_party_name(without_score_words(array.name))
            return None if is_beside_plain and array.has_fractions and not is_model else True
        if not family.form or not (array.is_column or not lengths or lengths & {*array.shape} or is_placed):
            return False
        if array_kind(array) is DataKind.LABEL:
            return not has_soft or _goes_with_scores(array, tables[array.frame])
        if v.is_uncertainty(array.name):
            return False
        if v.is_party_name(array.name) or (family.varies and not family.is_measure):
            return True
        if array.ndim > 1:
            fits = is_placed or family.form == "probability" or len(classes) in array.shape
            return (fits or not (named or has_vectors)) and not family.is_measure
        if is_beside_plain:
            return False
        if family.is_measure or (family.members[1:] and array.parent in with_varying):
            return None if 0.6 < association < 0.999 else False
        if beside and all(v.tokens(other.name)[:1] != v.tokens(array.name)[:1] for other in beside):
            return None if 0.3 < association < 0.999 else False
        if array.is_column and array.parent in with_features:
            return None if family.form != "probability" or association < 0.3 else True
        return None if association < 0.15 and (named or array.parent in with_telling) else True

    verdicts = {family: is_score(family) for family in families}
    scores = named + [array for family in families if verdicts[family] for array in family.members]
    if not (doubtful := [family for family in families if verdicts[family] is None]):
        return scores
    readings = []
    for choice in [*([family] for family in doubtful[:6]), doubtful, []]:
        if chosen := scores + [array for family in choice for array in family.members]:
            names = listed(array.name for array in chosen)
            readings.append(reading(f"the models are {names}", score_columns=selector(chosen, arrays)))
    if not scores:
        readings += label_readings(label_candidates([family.last for family in doubtful]), arrays)[:-1]
    raise AmbiguousSource(f"{listed(f.last.where for f in doubtful)} may be a score or a feature.", readings)


def _derived_columns(candidates: Arrays, class_count: int) -> dict[NamedArray, bool]:
    """Find the columns that keep to another on every row, as no model does: its bounds, and its runner-up.

    The value says whether a name that fits may settle it, which needs a column between the bounds.
    """
    derived = {}
    columns = (array for array in candidates if array.is_column and array.ndim == 1 and len(array) >= 20)
    for table in frames(columns).values():
        if soft := [array for array in table if array.has_fractions and array.in_unit_interval]:
            rows = _first_rows(soft)[:100].T
            medians = np.median(rows, axis=1)  # A model that only ever says "benign" is no lower bound.
            below = np.array(
                [(row <= rows).all(1) & (row < rows).any(1) & (row.max() > medians) for row in rows]
            )
            is_between = np.asarray(below.any(0) & below.any(1))
            has_centre = np.asarray((below | below.T)[is_between].any(0))
            for index in np.flatnonzero(below.any(0) | below.any(1)):
                if v.BOUND & v.words(soft[index].name) or (has_centre[index] and not is_between[index]):
                    derived[soft[index]] = bool(has_centre[index])
        hard = [array for array in table if not array.has_fractions] if class_count > 2 else []
        for first, second in pairwise(hard):
            if first.is_text == second.is_text and not (first.load() == second.load()).any():
                derived[second] = False
    return derived


def _is_generic(score: NamedArray, classes: Collection[str]) -> bool:
    """Whether a name such as `score` or `prob_cat` leaves no room for a second model in its table."""
    words = {word for word in v.tokens(score.name) if class_key(word) not in classes}
    return bool(words) and words <= v.AROUND_SCORE - {"logit", "softmax"} | v.TESTING


class _Family:
    """The arrays of one name, such as the column `atlas` in each epoch's file."""

    def __init__(self, members: Arrays, classes: Collection[str], labels: Arrays) -> None:
        self.members, self.last = members, members[-1]
        sample = {a: _form(a, classes) for a in {*members[:: max(1, len(members) // 6)], self.last}}
        forms = set(sample.values())
        self.form = next((form for form in ("signed", "probability", None, "class") if form in forms), None)
        if not self.form and v.is_party_name(self.last.name) and self.last.has_fractions:
            self.form = "signed"
        self.association = _association(self.last, labels) if self.form and self.last.ndim == 1 else np.nan
        self.varies = _differ([array for array, form in sample.items() if form != "empty"])
        words = [word for word in v.tokens(self.last.name) if not word.isdigit()] or [""]
        is_numbered = self.last.is_column and set(words) <= v.FEATURES
        self.is_measure = words[-1] in v.MEASURE or words[0] in ("is", "has") or is_numbered
        self.is_feature = self.is_measure or (None in forms and not self.last.is_text)


def _differ(arrays: Arrays) -> bool:
    """Whether any two of one shape hold other values, in whatever order."""
    for first, *others in grouped(arrays, lambda array: array.shape).values():
        if any(not (first.is_text or a.is_text) and a.bounds != first.bounds for a in others):
            return True
        contents = (np.sort(a.texts() if a.is_text else a.load(), None) for a in [first, *others])
        if others and not all(starmap(equal, pairwise(contents))):
            return True
    return False


def _form(array: NamedArray, classes: Collection[str]) -> str | None:
    """Say which scores the values could be: "signed", "probability" or "class"; or else "empty" or None."""
    if array.has_fractions:
        if array.bounds[0] >= 0 and array.bounds[1] <= 1:
            return "probability"
        values = array.load()[~np.isnan(array.load())]
        if ((values >= 0) & (values <= 1)).mean() >= 0.8:
            return "probability"
        return "signed" if array.bounds[0] < 0 else None
    keys = {
        class_key(value, classes) for value in array.distinct[: len(classes) + 20].tolist()
    } - MISSING_WORDS
    indices = set() if array.is_text else set(map(str, range(max(len(classes), 2))))
    return "empty" if not keys else "class" if keys <= set(classes) or keys <= indices else None


def _association(array: NamedArray, labels: Arrays) -> float:
    """Measure the correlation ratio with the labels of its rows. It is NaN if they are few or unknown."""
    label = next((label for label in labels if label.shape == array.shape), None)
    if not label or len(array) < 30 or len(label.distinct) < 2:
        return np.nan
    values = (array.factors.codes if array.is_text else array.load()).astype(np.float64)
    known = np.isfinite(values) & (label.factors.codes >= 0)
    values, groups = values[known].clip(-1e9, 1e9), label.factors.codes[known]
    if not len(values) or not np.ptp(values):
        return np.nan
    sums, counts = np.bincount(groups, values - values.mean()), np.bincount(groups)
    return float(np.sqrt((sums**2 / counts.clip(1)).sum() / (values.var() * len(values))))


def _check_stray_text(array: NamedArray) -> None:
    """One stray word makes a column of scores text. It must not pass for anything else."""
    cells = array.factors.levels[:1_000].tolist() if array.is_text else []
    if sum(bool(re.fullmatch(r" *(-\d+|0)[.,]\d.*", cell)) for cell in cells) >= max(2, 0.6 * len(cells)):
        words = (
            c
            for c in array.factors.levels
            if class_key(c) not in MISSING_WORDS and re.search(r"[^\d.eE+ -]", c)
        )
        raise FedvisError(
            f'{array.where} holds "{next(words, cells[0])}" among numbers. Correct that cell, or empty it.'
        )
