"""Infer the columns of a regression, of a multi-label task, and of a value for each instance."""

from dataclasses import replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray, frames, grouped, without
from fedvis.importers.loading.metrics import is_logged
from fedvis.importers.loading.numbers import label_stem
from fedvis.importers.loading.scores import Coordinates
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import join_names, select, select_all, selector
from fedvis.importers.names.slots import match_pattern
from fedvis.importers.names.vocabulary import DataKind, array_kind
from fedvis.importers.options import AmbiguousSource, Options, reading
from fedvis.importers.planning.classes import listed_classes
from fedvis.importers.planning.layout import infer_axes
from fedvis.importers.planning.tasks import (
    case_ids,
    is_vector,
    label_columns,
    label_matrices,
    named_predictions,
    target_candidates,
)
from fedvis.importers.values import equal
from fedvis.words import listed

_RESULTS = (DataKind.SCORE, DataKind.METRIC)


def _candidates(arrays: Arrays, plan: Options) -> Arrays:
    """List the numbers that no option has claimed, and that match any pattern.

    A stray word makes text of a column of results. That stays in, so that loading refuses it.
    """
    taken = select_all(
        arrays, plan, "label_column", "id_column", "group_column", "weight_column", "site_column"
    )
    free = [
        array
        for array in without(arrays, taken)
        if array.shape
        if not array.is_text or (array_kind(array) in _RESULTS and len(array.distinct) > len(array) / 2)
    ]
    return [array for array in free if not plan.pattern or match_pattern(array.path, plan.pattern)]


def infer_targets(arrays: Arrays, plan: Options) -> Options:
    targets = [array for array in target_candidates(arrays, plan) if is_vector(array)]
    tables = frames(array for array in targets if array.is_column).values()
    rivals = next((t for t in tables if not all(equal(a.load(), t[0].load()) for a in t)), [])
    if plan.label_column or (targets and not rivals):
        copies = {array.name for table in tables for array in table[1:]}
        return Options(label_column=selector([a for a in targets if a.name not in copies], arrays))
    free = [a for a in arrays if is_vector(a) and array_kind(a) is None and not v.is_party_name(a.name)]
    by_name = list(grouped(rivals or free, lambda array: array.name).items())[:8]
    readings = (reading(f'they are "{name}"', label_column=selector(each, arrays)) for name, each in by_name)
    raise AmbiguousSource("No name says which are the true values.", readings)


def infer_predictions(arrays: Arrays, plan: Options) -> Options:
    """A column with no telling name is a model's if it says so. Otherwise it may as well be a feature."""
    if plan.score_columns:
        return Options()
    free = without(_candidates(arrays, plan), select(arrays, plan, "value_columns"))
    free = [array for array in free if not is_logged(array) and not v.is_attribute(array)]
    named, targets = named_predictions(free), select(arrays, plan, "label_column")
    unnamed = [a for a in without(free, named) if array_kind(a) in (None, DataKind.SCORE)]
    unnamed = [a for a in unnamed if not v.words(a.name) & (v.BOUND | v.UNCERTAINTY | v.MEASURE)]
    lengths = {len(target) for target in targets}
    sure = [a for a in unnamed if v.is_party_name(a.name) or plan.pattern]
    sure += [a for a in unnamed if not (named or a.is_column) and a.has_fractions and lengths & {*a.shape}]
    doubtful = [] if named else [a for a in without(unnamed, sure) if a.is_column and _is_near(a, targets)]
    models = {*named, *sure}
    chosen = [array for array in arrays if array in models]
    if doubtful:
        by_name = list(grouped(doubtful, lambda array: array.name).values())
        choices = filter(None, (chosen + extra for extra in (doubtful, *by_name[:6], [])))
        readings = (
            reading(f"the models are {listed(a.name for a in c)}", score_columns=selector(c, arrays))
            for c in choices
        )
        raise AmbiguousSource(f"{listed(a.name for a in doubtful)} may be predictions or features.", readings)
    if not chosen:
        raise FedvisError(
            f"No predictions were found among {listed(free, 12)}.\nName them with --score-columns."
        )
    return Options(score_columns=selector(chosen, arrays))


def _is_near(array: NamedArray, targets: Arrays) -> bool:
    """Whether its numbers lie where the targets do."""
    low, high = min(t.bounds[0] for t in targets), max(t.bounds[1] for t in targets)
    return len(array.distinct) > 2 and bool(low <= np.nanmedian(array.load()) <= high)


def infer_many_labels(arrays: Arrays, plan: Options) -> Options:
    """Take probabilities or logits before predicted zeros and ones."""
    labels = (
        select(arrays, plan, "label_column") or label_columns(arrays, plan) or label_matrices(arrays, plan)
    )
    if not labels:
        raise FedvisError("No labels were found.\nName their array, or their columns, with --label-column.")
    free = [a for a in without(_candidates(arrays, plan), labels) if not is_logged(a)]
    stems = list(dict.fromkeys(label_stem(array.name) for array in labels if array.ndim == 1))
    if stems:
        scores = [a for a in free if array_kind(a) is DataKind.SCORE and label_stem(a.name) in stems]
        soft = [array for array in scores if v.words(array.name) & (v.PROBABILITY | v.LOGIT | {"score"})]
        scores = soft or scores
    else:
        shaped = (a for a in free if a.ndim > 1 and a.shape[-1] == labels[0].shape[-1])
        scores = [a for a in shaped if array_kind(a) in (None, DataKind.SCORE) and not v.is_attribute(a)]
    return Options(
        label_column=selector(labels, arrays),
        score_columns=selector(scores, arrays),
        class_names=join_names(stems or listed_classes([], arrays)),
    )


def infer_label_axes(arrays: Arrays, lengths: set[int], coordinates: Coordinates, plan: Options) -> Options:
    """The labels are the last axis, and the others are found as for a single score."""
    if plan.axes:
        return Options()
    cubes = [array for array in arrays if array.ndim > 2]
    first_labels = [replace(a.with_values(a.load()[..., 0]), axes=a.axes and a.axes[:-1]) for a in cubes]
    layouts = infer_axes(first_labels, lengths, (), coordinates, plan).axes
    return Options(
        axes=";".join(f"{axes},class" for axes in ["instance", *(layouts or "").split(";")] if axes)
    )


def infer_case_ids(arrays: Arrays, plan: Options) -> Options:
    """In a table of values, a case may be named in ways that are no id beside a label."""
    tables = frames(array for array in arrays if array.is_column).values()
    ids = [array for table in tables for array in case_ids(table)[:1]]
    return Options(id_column=selector(ids, arrays) if ids else None)


def infer_values(arrays: Arrays, plan: Options) -> Options:
    """Take what is called a measure, or else the fractions in a file or group that is called one."""
    free = _candidates(arrays, plan)
    measures = [array for array in free if v.kind_of(array.name) is DataKind.METRIC]
    within = [a for a in free if a.has_fractions and v.METRIC & v.words(*a.parent) and not array_kind(a)]
    values = select(arrays, plan, "value_columns") or measures or within
    values = values or [array for array in free if v.has_only(array.name, {"score", "value"})]
    if not values:
        raise FedvisError(f"No name says which are the values: {listed(free, 12)}.\nUse --value-columns.")
    _check_one_row_each(frames(arrays)[values[-1].frame], select(arrays, plan, "id_column"))
    return Options(value_columns=selector(values, arrays))


def _check_one_row_each(table: Arrays, ids: Arrays) -> None:
    """Ask what tells apart the rows of one case, such as an organ."""
    case = next((array for array in table if array in ids), None)
    if not case or len(case.distinct) == len(case):
        return
    readings = []
    for column in (array for array in table if array.ndim == 1 and 1 < len(array.distinct) <= len(array) / 2):
        if len(np.unique([case.factors.codes, column.factors.codes], axis=1)[0]) == len(case):
            meanings = {
                "class": "what was measured, such as an organ",
                "party": "the model",
                "epoch": "the epoch",
            }
            readings += [
                reading(f'"{column.name}" is {meaning}', **{f"{key}_column": column.name})
                for key, meaning in meanings.items()
            ]
    readings.append(reading("they are instances of one group", id_column="row", group_column=case.name))
    raise AmbiguousSource(f"Several rows have the same {case}.", readings)
