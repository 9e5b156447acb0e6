"""Infer the task, groups and weights. Ask where whole numbers may be classes or a quantity."""

import re

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray, frames, grouped, without
from fedvis.importers.loading.numbers import as_numbers, label_stem
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import select, select_all, selector
from fedvis.importers.names.vocabulary import DataKind, array_kind
from fedvis.importers.options import NONE, AmbiguousSource, Options, reading
from fedvis.importers.values import equal, sums_to_one
from fedvis.run.kinds import FEW_CLASSES, FEW_INSTANCES, Kind, could_be_quantity

_ABOUT_CLASSES = ("class_names", "positive_class", "scores_are", "class_scores", "prediction_codes")
_PEOPLE = {"patient", "subject", "speaker"}
_SAMPLE_ROWS = 50_000


def infer_task(arrays: Arrays, plan: Options) -> Options:
    """Classification is the presumption, and needs no option."""
    for array in filter(_is_spoiled_quantity, arrays):
        as_numbers(array)  # It names the cell.
    if plan.task:
        return Options()
    arrays = [array for array in arrays if array.shape]
    if label_columns(arrays, plan) or label_matrices(arrays, plan):
        return Options(task=Kind.MULTILABEL)
    if any(getattr(plan, field) for field in _ABOUT_CLASSES):
        return Options()
    if _is_regression(target_candidates(arrays, plan), arrays, plan):
        return Options(task=Kind.REGRESSION)
    _check_not_measure(arrays)
    return Options(task=Kind.VALUES) if _holds_values(arrays, plan) else Options()


def _is_spoiled_quantity(array: NamedArray) -> bool:
    """Whether it is a truth or a measure that one stray word, such as #DIV/0!, has made text."""
    if not array.is_text or not (v.kind_of(array.name) is DataKind.LABEL or v.VALUE & v.words(array.name)):
        return False
    cells = array.factors.levels[:1_000].tolist()
    fractions = sum(bool(re.fullmatch(r" *-?\d+[.,]\d+ *", cell)) for cell in cells)
    return len(cells) > fractions >= max(FEW_CLASSES, 0.8 * len(cells))


def is_vector(array: NamedArray) -> bool:
    return not array.is_text and bool(array.shape) and array.shape[1:] in ((), (1,))


def target_candidates(arrays: Arrays, plan: Options) -> Arrays:
    """List what is called a truth, or else a `price` beside `predicted_price` or alone in `targets.csv`."""
    if plan.label_column:
        return select(arrays, plan, "label_column")
    named = [array for array in arrays if v.kind_of(array.name) is DataKind.LABEL]
    named = [a for a in named if v.has_only(a.name, v.PLAIN_LABEL) or v.TRUTH & v.words(a.name)] or named
    predicted = {(a.frame, label_stem(a.name)) for a in arrays if v.PREDICTION & v.words(a.name)}
    paired = [a for a in arrays if a.is_column and (a.frame, a.name) in predicted]
    return named or paired or _only_columns_of_truth(arrays)


def _only_columns_of_truth(arrays: Arrays) -> Arrays:
    """Take the one column beside the ids of a file such as `ground_truth.csv`."""
    unnamed = (a for a in arrays if a.is_column and a.parent and array_kind(a) is None)
    tables = frames(a for a in unnamed if v.kind_of(a.parent[-1]) is DataKind.LABEL).values()
    return [table[0] for table in tables if len(table) == 1]


def named_predictions(arrays: Arrays) -> Arrays:
    """List what is called a prediction or an output, without its bounds and deviations."""
    words = v.PREDICTION | {"output", "outputs"}
    return [
        array
        for array in arrays
        if words & v.words(*(array.path[-1:] if array.is_column else array.path))
        if v.kind_of(array.name) in (None, DataKind.SCORE)
        if not v.words(array.name) & (v.BOUND | v.UNCERTAINTY | v.PROBABILITY | v.LOGIT | v.CONFIDENCE)
    ]


def _is_regression(targets: Arrays, arrays: Arrays, plan: Options) -> bool:
    if wide := [a for a in targets if not is_vector(a) and a.has_fractions and not a.in_unit_interval]:
        raise FedvisError(
            f"{wide[0]} has the shape {wide[0].shape}, and a regression has one value an instance.\n"
            "Save each quantity by itself, and import them one at a time."
        )
    if not targets or not all(map(is_vector, targets)):
        return False
    target = max(targets, key=lambda array: len(array.distinct))
    others = without(arrays, targets)
    outputs = select(arrays, plan, "score_columns") or named_predictions(others)
    if any(a.is_text for a in outputs) or len(np.setdiff1d(target.distinct, [-1, -100])) <= 2:
        return False
    is_squashed = all(array.in_unit_interval for array in outputs or others if array.has_fractions)
    if target.has_fractions:
        rivals = [a for a in targets if len(a.distinct) <= FEW_CLASSES and not a.has_fractions]
        if any(rival.name != target.name for rival in rivals):
            return False
        return bool(outputs) and target.in_unit_interval if is_squashed else True
    by_frame = frames(a for a in outputs or others if a.has_fractions)
    widest = max((sum(np.prod(a.shape[1:], dtype=int) for a in t) for t in by_frame.values()), default=0)
    is_many = len(target.distinct) > FEW_CLASSES
    if hard := [array for array in outputs if is_vector(array) and not array.has_fractions]:
        predicted = hard[-1].load().ravel()
        truth = np.resize(targets[-1].load().ravel(), len(predicted))
        known = np.isfinite(truth + predicted.astype(float))
        if not (known.any() and could_be_quantity(truth[known], predicted[known])):
            return False
    elif is_squashed or widest >= len(target.distinct) or not (outputs or is_many):
        return False
    elif is_many and outputs:
        return True
    readings = [reading("they are a quantity", task=Kind.REGRESSION)]
    readings.append(reading("they are classes", task=Kind.CLASSIFICATION))
    question = f"{target} holds {len(target.distinct):,} different whole numbers: classes, or a quantity."
    raise AmbiguousSource(question, readings)


def _check_not_measure(arrays: Arrays) -> None:
    """A Dice is often given as a `score` beside a label of 1, for want of a better place."""
    labels = [array for array in arrays if array_kind(array) is DataKind.LABEL]
    scores = [array for array in arrays if array_kind(array) is DataKind.SCORE]
    are_ones = labels and all(is_vector(a) and len(a) >= FEW_INSTANCES and a.bounds == (1, 1) for a in labels)
    if are_ones and scores and all(a.name.lower() == "score" and a.has_fractions for a in scores):
        readings = [reading("it is the probability of the class 1", task=Kind.CLASSIFICATION)]
        readings.append(reading("it is a measure such as Dice", task=Kind.VALUES))
        raise AmbiguousSource(f"Every label is 1, so {scores[0]} may not be a classifier's.", readings)


def _is_binary(array: NamedArray) -> bool:
    return not (array.is_text or array.has_fractions) and -1 <= array.bounds[0] <= array.bounds[1] <= 1


def label_matrices(arrays: Arrays, plan: Options) -> Arrays:
    """Find (instances, labels) arrays of the truth that are neither one-hot nor copies of one column."""
    named = select(arrays, plan, "label_column") or [a for a in arrays if array_kind(a) is DataKind.LABEL]
    matrices = [a for a in named if a.ndim == 2 and len(a) > a.shape[1] > 1 and _is_binary(a)]
    return matrices if any(_has_several_labels(matrix.load()) for matrix in matrices) else []


def _has_several_labels(matrix: np.ndarray) -> bool:
    return not sums_to_one(matrix, 1) and not all(equal(column, matrix[:, 0]) for column in matrix.T)


def label_columns(arrays: Arrays, plan: Options) -> Arrays:
    """Find columns of zeros and ones such as `true_cat` or `cat`, each with a score such as `prob_cat`."""
    columns = [array for array in arrays if array.is_column and array.ndim == 1]
    scored = {label_stem(a.name) for a in columns if array_kind(a) is DataKind.SCORE} - {""}
    labels = select(arrays, plan, "label_column") or [
        a for a in columns if array_kind(a) in (None, DataKind.LABEL) and not v.is_party_name(a.name)
    ]
    if not plan.label_column and any(v.has_only(array.name, v.PLAIN_LABEL) for array in labels):
        return []  # Beside the one label, the others are what models predict.
    labels = [a for a in labels if a.ndim == 1 and label_stem(a.name) in scored and _is_binary(a)]
    tables = [np.column_stack([a.load() for a in table]) for table in frames(labels).values()]
    return labels if any(map(_has_several_labels, tables)) else []


def case_ids(table: Arrays) -> Arrays:
    """List the columns that name a case, such as `id`, `case` or `doc_id`, the finest first."""
    words = v.ID | v.INSTANCE | v.CASE | v.TEXT | {"file", "filename", "path", "name"}
    named = [a for a in table if a.ndim == 1 and v.has_only(a.name, words | {"idx"})]
    named = [a for a in named if words & v.words(a.name) and not a.has_fractions]
    return sorted((a for a in named if not v.TOKENS & v.words(a.name)), key=lambda a: -len(a.distinct))


def _holds_values(arrays: Arrays, plan: Options) -> bool:
    """Whether there are no scores, and a table has a measure such as Dice for each of many cases."""
    if plan.score_columns or any(array_kind(array) is DataKind.SCORE for array in arrays):
        return False
    has_labels = bool(plan.label_column) or any(array_kind(array) is DataKind.LABEL for array in arrays)
    if plan.value_columns:
        return not has_labels
    tables = frames(array for array in arrays if not v.is_attribute(array)).values()
    return any(_measures_cases(table, has_labels) for table in tables)


def _measures_cases(table: Arrays, has_labels: bool) -> bool:
    """A `loss` may stand beside the outputs of unnamed models, and so counts only where nothing could be."""
    numbers = [array for array in without(table, case_ids(table)) if is_vector(array)]
    measures = [array for array in numbers if array_kind(array) is DataKind.METRIC]
    unnamed = [array for array in numbers if array_kind(array) is None]
    has_outputs = any(a.in_unit_interval or a.bounds[0] < 0 for a in unnamed if a.has_fractions)
    if numbers and v.VALUE & v.words(*table[0].parent, *(array.name for array in measures)):
        is_measured = not (has_labels and has_outputs)
    else:
        is_plain = any(v.has_only(array.name, v.METRIC | v.TESTING | v.TOKENS) for array in measures)
        is_measured = is_plain and not (has_labels or has_outputs or any(map(_is_binary, unnamed)))
    if not (is_measured and case_ids(table)):
        return False
    keys = [a for a in table if array_kind(a) in (DataKind.EPOCH, DataKind.PARTY, DataKind.SITE)]
    codes = [key.factors.codes[:_SAMPLE_ROWS] for key in keys]
    slots = len(np.unique(codes, axis=1)[0]) if keys else 1
    return min(len(table[0]), _SAMPLE_ROWS) >= 2 * slots  # A log has one row for each epoch and party.


def infer_groups(arrays: Arrays, plan: Options) -> Options:
    """Take a patient who has several instances as their group, and what is called `sample_weight`."""
    taken = select_all(arrays, plan, "label_column", "score_columns", "id_column", "value_columns")
    free = [array for array in without(arrays, taken) if array.ndim == 1]

    def names_groups(array: NamedArray) -> bool:
        core = v.words(array.name) - v.ID - {"no", "number"}
        is_named = len(core) == 1 and core <= _PEOPLE
        is_named |= core in ({"group"}, {"groups"}, {"user"}) and len(array.distinct) > FEW_CLASSES
        return is_named and not array.has_fractions and 1 < len(array.distinct) < len(array)

    by_name = grouped(free, lambda array: array.name)
    groups = next((members for members in by_name.values() if any(map(names_groups, members))), [])
    weights = [a for a in free if v.tokens(a.name) in (("sample", "weight"), ("sample", "weights"))]
    tokens = [a for a in free if v.TOKENS & v.words(a.name) and v.has_only(a.name, v.TOKENS | v.COUNT)]
    if tokens and plan.task == Kind.VALUES and not (weights or plan.weight_column):
        readings = [reading("it counts once for each token", weight_column=selector(tokens, arrays))]
        readings.append(reading("all count alike", weight_column=NONE))
        raise AmbiguousSource(f"By {tokens[0]}, a long instance may count more in a mean.", readings)
    return Options(
        group_column=selector(groups, arrays) if groups else None,
        weight_column=selector(weights, arrays) if weights else None,
    )
