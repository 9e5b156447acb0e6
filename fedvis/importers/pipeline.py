"""The steps of an import. Each is planned and then loaded, since the next guess needs its result."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, class_spellings, without
from fedvis.importers.checkpoints.folder import CheckpointFolder, holds_checkpoints
from fedvis.importers.formats.catalog import join_shards, read_arrays, without_headers, without_ignored
from fedvis.importers.loading import writer
from fedvis.importers.loading.attributes import read_attributes, read_groups
from fedvis.importers.loading.classes import ClassEncoder, flat_labels
from fedvis.importers.loading.groups import Keys, group_by_keys
from fedvis.importers.loading.join import index_instances
from fedvis.importers.loading.metrics import is_logged, join_party_logs, read_party_logs
from fedvis.importers.loading.numbers import place_values, value_arrays, without_summary_rows
from fedvis.importers.loading.scores import (
    Coordinates,
    best_scores,
    place_scores,
    score_arrays,
    without_unmatched,
)
from fedvis.importers.loading.sites import SiteLayout, site_layout
from fedvis.importers.loading.splits import keep_split
from fedvis.importers.names.selectors import select, select_all, split_names
from fedvis.importers.options import (
    BY_PARTY,
    EVERY_PARTY,
    KEEP_CASE,
    NONE,
    AmbiguousSource,
    Options,
    Reading,
    reading,
)
from fedvis.importers.other_tasks import load_numbers
from fedvis.importers.planning.classes import infer_classes, listed_classes
from fedvis.importers.planning.columns import infer_labels, infer_scores, infer_text
from fedvis.importers.planning.ids import infer_ids
from fedvis.importers.planning.keys import infer_keys, infer_split
from fedvis.importers.planning.layout import infer_axes, infer_path_epoch
from fedvis.importers.planning.numbers import infer_case_ids, infer_targets
from fedvis.importers.planning.planner import Planner, infer_global_party
from fedvis.importers.planning.plausibility import check_plausible
from fedvis.importers.planning.scales import infer_scale
from fedvis.importers.planning.sites import infer_site
from fedvis.importers.planning.spelling import infer_headers, infer_letter_case, spellings
from fedvis.importers.planning.tasks import case_ids, infer_groups, infer_task
from fedvis.importers.report import ImportReport
from fedvis.importers.values import MISSING_LABELS, case_twins
from fedvis.run.kinds import Kind, kind_named
from fedvis.words import listed

_DEEPEST_QUESTION = 3  # A reading may lead to another question. So many in a row are tried.


def convert(paths: Sequence[Path], target: Path, options: Options) -> None:
    """Write the run at `target`, which must not exist. A question offers only readings that load."""
    report = ImportReport()
    if len(paths) == 1 and holds_checkpoints(paths[0], options):
        from fedvis.importers.checkpoints.scoring import score_into  # ONNX is slow to import.

        score_into(CheckpointFolder.of(paths[0], options, report), target, Planner(options), report)
        return
    try:
        with np.errstate(all="ignore"):
            arrays = read_arrays(paths, options, report)
            load = partial(_load, arrays, deepcopy(report))
            try:
                _load(arrays, report, options, target)
            except AmbiguousSource as error:
                offered = (_keeping_ignored(each, options) for each in error.readings)
                readings = [r for r in offered if _loads(load, options, r.options, _DEEPEST_QUESTION)]
                raise (
                    AmbiguousSource(error.question, readings) if readings else FedvisError(error.question)
                ) from None
    except FedvisError as error:
        name, message = listed(paths, 2), error.args[0].replace(f"{target}: ", "")
        message = "\n".join(
            [message if message.startswith(name) else f"{name}: {message}", *report.left_out_lines()[:5]]
        )
        raise type(error)(message, *error.args[1:]) from None


def _keeping_ignored(reading: Reading, options: Options) -> Reading:
    if not (options.ignore and reading.options.ignore):
        return reading
    return replace(reading, options=Options(ignore=f"{options.ignore},{reading.options.ignore}"))


def _loads(load: Callable[[Options, None], None], options: Options, changes: Options, depth: int) -> bool:
    if (changed := options.updated(changes)) == options:
        return False
    try:
        load(changed, None)
    except AmbiguousSource as error:
        offered = (_keeping_ignored(each, changed) for each in error.readings)
        return depth > 0 and any(_loads(load, changed, r.options, depth - 1) for r in offered)
    except FedvisError:
        return False
    return True


def _load(arrays: Arrays, report: ImportReport, options: Options, target: Path | None) -> None:
    """Without a `target`, go through everything but the writing."""
    planner = Planner(options)
    arrays = without_ignored(arrays, options, report)
    arrays = join_shards(without_headers(arrays, planner.decide(infer_headers, arrays), report))
    arrays = keep_split(arrays, planner.decide(infer_split, arrays), report)
    plan = planner.decide(infer_task, arrays)
    kind = kind_named(plan.task or Kind.CLASSIFICATION, "--task")
    planner.plan = replace(plan, task=plan.task and kind.value)
    if kind is not Kind.CLASSIFICATION:
        arrays = without_summary_rows(arrays, select(arrays, plan, "id_column") or case_ids(arrays), report)
    if kind is Kind.VALUES:
        planner.decide(infer_case_ids, arrays)
    elif kind is Kind.REGRESSION:
        planner.decide(infer_targets, arrays)
    plan = planner.decide(infer_keys, arrays)
    plan = planner.decide(infer_letter_case, select_all(arrays, plan, "party_column", "class_column"), arrays)
    arrays, keys = group_by_keys(arrays, plan, report)

    if kind is Kind.CLASSIFICATION:
        arrays, loaded, measured, coordinates = _load_classification(arrays, keys, planner, options, report)
    else:
        loaded, measured, coordinates = load_numbers(kind, arrays, keys, planner, options, report)

    planner.decide(infer_text, arrays)
    plan = planner.decide(infer_groups, arrays) if loaded else planner.plan
    fields = ("label_column", "score_columns", "class_scores", "id_column", "text_column")
    others = without(arrays, select_all(arrays, plan, *fields, "value_columns", "weight_column"))
    others = without_unmatched(others, plan, report)
    placed = [*loaded.scores, *chain(*measured.values())] if loaded else []
    scored = list(dict.fromkeys(each.slot for each in placed))
    logs = read_party_logs(list(filter(is_logged, others)), scored, coordinates, plan, report)
    if not (scored or logs):
        raise AmbiguousSource(
            "It holds no scores and no metrics by epoch.",
            [reading("it holds a value for each instance", task=Kind.VALUES)],
        )
    attributes, layout = {}, SiteLayout({})
    if loaded:
        loaded.describe(report)
        texts, others = select(arrays, plan, "text_column"), [a for a in others if not is_logged(a)]
        attributes = read_attributes(others, texts, loaded.instances, loaded.labels, report)
        attributes |= read_groups(arrays, loaded.instances, plan, report)
        plan = planner.decide(infer_site, placed, loaded.instances, attributes["columns"])
        layout = site_layout(placed, loaded.instances, attributes, logs, plan, report)
    logs = join_party_logs(layout.logs(logs), layout.sources, plan, report)
    slots = [*layout.sources, *logs]
    roles = {party: log.role for (_, party), log in logs.items() if log.role}
    plan = planner.decide(infer_global_party, [party for _, party in slots], roles)
    roles = writer.party_roles(slots, roles, plan, report)
    if plan.site_column == BY_PARTY and plan.global_party == NONE:
        report.note(
            "global model", f"if it gave each site's results, add {Options(global_party=EVERY_PARTY)}"
        )
    if target:
        notes = writer.import_notes(plan, report)
        writer.write_run(target, loaded, measured, logs, attributes, roles, layout, notes)
    elif loaded:
        loaded.truth()
        for score in loaded.scores:
            loaded.outputs(score)
        for each in chain(*measured.values()):
            writer.value_array(loaded.instances, each)


def _load_classification(
    arrays: Arrays, keys: Keys, planner: Planner, options: Options, report: ImportReport
) -> tuple[Arrays, writer.Loaded | None, writer.Measured, Coordinates]:
    plan = planner.decide(infer_labels, arrays)
    plan = planner.decide(infer_letter_case, select(arrays, plan, "label_column"), arrays)
    arrays = _with_exact_classes(arrays, plan)
    labels = [flat_labels(array) for array in select(arrays, plan, "label_column") if array.shape]
    plan = planner.decide(infer_scores, arrays, labels)
    cubes = score_arrays(arrays, class_spellings(labels).keys(), plan)
    coordinates = Coordinates(keys, cubes or arrays)
    if not cubes:
        return arrays, None, {}, coordinates
    loaded = _load_scores(arrays, labels, cubes, coordinates, planner, report)
    if planner.is_open:
        check_plausible(loaded, arrays, planner.plan, options)
    values = value_arrays(select(arrays, plan, "value_columns"))
    measured = place_values(values, loaded.scores, {loaded.instances.size}, coordinates, planner.plan, report)
    return arrays, loaded, measured, coordinates


def _with_exact_classes(arrays: Arrays, plan: Options) -> Arrays:
    if plan.letter_case != KEEP_CASE:
        return arrays
    names = split_names(plan.class_names) or listed_classes([], arrays)
    exact = frozenset(case_twins([*names, *spellings(select(arrays, plan, "label_column"))]))
    return [replace(array, exact=exact) for array in arrays]


def _load_scores(
    arrays: Arrays,
    labels: Arrays,
    cubes: Arrays,
    coordinates: Coordinates,
    planner: Planner,
    report: ImportReport,
) -> writer.LoadedScores:
    classes = class_spellings(labels).keys() - MISSING_LABELS
    plan = planner.decide(infer_ids, arrays, labels, cubes, may_extend="id_column")
    ids = [array for array in select(arrays, plan, "id_column") if array.ndim == 1]

    lengths = set(map(len, labels + ids))
    planner.decide(infer_path_epoch, cubes)
    plan = planner.decide(infer_axes, cubes, lengths, classes, coordinates, may_extend="axes")
    scores = place_scores(cubes, lengths, coordinates, plan, report)
    plan = planner.decide(infer_scale, scores, len(classes), arrays)
    scores = best_scores(scores, len(classes), plan, report)

    instances = index_instances([score.array for score in scores], labels, ids)
    writer.check_size(scores, instances)
    for label in without(labels, instances.labels):
        report.leave_out(label.where, "other labels")
    plan = planner.decide(infer_classes, scores, instances.labels, arrays)
    encoder = ClassEncoder(instances.labels, plan)
    truth = instances.merged(instances.labels, encoder.labels, np.float32)
    return writer.LoadedScores(scores, instances, encoder, truth)
