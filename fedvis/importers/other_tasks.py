"""The steps of an import that are different for a regression, a multi-label task or values."""

from dataclasses import replace
from itertools import chain

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray
from fedvis.importers.loading.groups import Keys
from fedvis.importers.loading.join import index_instances
from fedvis.importers.loading.numbers import (
    LoadedNumbers,
    as_numbers,
    one_for_each_slot,
    place_values,
    stack_labels,
    value_arrays,
)
from fedvis.importers.loading.scores import Coordinates, ScoreArray, ScoreScale, best_scores, place_scores
from fedvis.importers.loading.writer import Measured, check_size
from fedvis.importers.names.selectors import select, split_names
from fedvis.importers.options import Options
from fedvis.importers.planning.ids import infer_ids
from fedvis.importers.planning.layout import infer_axes, infer_path_epoch
from fedvis.importers.planning.numbers import (
    infer_label_axes,
    infer_many_labels,
    infer_predictions,
    infer_values,
)
from fedvis.importers.planning.planner import Planner
from fedvis.importers.planning.plausibility import check_site
from fedvis.importers.planning.scales import infer_scale
from fedvis.importers.report import ImportReport
from fedvis.run import Kind

_INFER_COLUMNS = {
    Kind.REGRESSION: infer_predictions,
    Kind.MULTILABEL: infer_many_labels,
    Kind.VALUES: infer_values,
}


def load_numbers(
    kind: Kind, arrays: Arrays, keys: Keys, planner: Planner, stated: Options, report: ImportReport
) -> tuple[LoadedNumbers, Measured, Coordinates]:
    plan = planner.decide(_INFER_COLUMNS[kind], arrays)
    labels, outputs = _truth_and_outputs(kind, arrays, plan)
    values = value_arrays(select(arrays, plan, "value_columns"))
    if not (cubes := outputs or [value.array for value in values]):
        raise FedvisError("It holds no values. Name them with --value-columns.")
    coordinates = Coordinates(keys, cubes)
    plan = planner.decide(infer_ids, arrays, list(map(_fingerprints, labels)), cubes, may_extend="id_column")
    ids = [array for array in select(arrays, plan, "id_column") if array.ndim == 1]
    lengths = set(map(len, labels + ids))
    planner.decide(infer_path_epoch, outputs or [value.anonymous for value in values])
    if kind is Kind.MULTILABEL:
        plan = planner.decide(infer_label_axes, cubes, lengths, coordinates)
        scores = _with_scale(
            place_scores(outputs, lengths, coordinates, plan, report), arrays, planner, report
        )
    else:
        plan = planner.decide(infer_axes, cubes, lengths, (), coordinates, may_extend="axes")
        placed = place_scores(outputs, lengths, coordinates, plan, report) if outputs else []
        scores = one_for_each_slot(placed, report)
    measured = place_values(values, scores, lengths, coordinates, plan, report)
    placed = scores or list(chain(*measured.values()))
    instances = index_instances([each.array for each in placed], labels, ids)
    check_size(placed, instances)
    is_settled = stated.party_column or stated.site_column or ids
    if planner.is_open and not is_settled and len({each.party for each in placed}) == 1:
        check_site(placed[-1], arrays)
    return LoadedNumbers(kind, scores, instances, planner.plan), measured, coordinates


def _truth_and_outputs(kind: Kind, arrays: Arrays, plan: Options) -> tuple[Arrays, Arrays]:
    labels, outputs = (
        [as_numbers(array) for array in select(arrays, plan, field) if array.shape]
        for field in ("label_column", "score_columns")
    )
    if kind is Kind.VALUES:
        if labels or outputs:
            raise FedvisError(
                "--task values takes no labels and no scores. Name values with --value-columns."
            )
        return [], []
    if not (labels and outputs):
        raise FedvisError(f"A {kind} needs the truth and predictions: --label-column and --score-columns.")
    if kind is Kind.MULTILABEL:
        names = split_names(plan.class_names)
        labels, outputs = stack_labels(labels, names, "labels"), stack_labels(outputs, names, "scores")
    if odd := [array for array in labels if array.ndim != 1 + (kind is Kind.MULTILABEL)]:
        raise FedvisError(f"{odd[0]} has the shape {odd[0].shape}, which is not the truth of a {kind}.")
    return labels, outputs


def _fingerprints(labels: NamedArray) -> NamedArray:
    """One number for each row of labels, by which equal test sets are told."""
    if labels.ndim == 1:
        return labels
    return labels.with_values(np.nan_to_num(labels.load()) @ np.random.default_rng(0).random(labels.shape[1]))


def _with_scale(
    placed: list[ScoreArray], arrays: Arrays, planner: Planner, report: ImportReport
) -> list[ScoreArray]:
    """Tell a multi-label model's probabilities from its logits and from its predicted zeros and ones."""
    soft = {(score.party, score.array.name) for score in placed if score.array.has_fractions}
    scales = {True: ScoreScale.PROBABILITIES, False: ScoreScale.CLASSES}
    placed = [replace(score, scale=scales[(score.party, score.array.name) in soft]) for score in placed]
    many = 3  # Of two classes, a single score might be a confidence.
    return best_scores(placed, many, planner.decide(infer_scale, placed, many, arrays), report)
