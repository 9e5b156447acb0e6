"""What else a source knows about its instances: text, features, images and columns to slice by."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Arrays, NamedArray, grouped
from fedvis.importers.loading.join import DuplicateId, InstanceIndex
from fedvis.importers.loading.numbers import as_numbers
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import select
from fedvis.importers.names.vocabulary import DataKind
from fedvis.importers.options import Options, flag
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Factors, Values, as_text, equal, factorize, same_partition
from fedvis.run import Column
from fedvis.words import listed

_MAX_CATEGORIES = 1_000  # of a feature


def read_attributes(
    arrays: Arrays, texts: Arrays, instances: InstanceIndex, labels: Values, report: ImportReport
) -> dict[str, Any]:
    """Give the arguments of `Recorder` that describe the instances."""
    result: dict[str, Any] = {}
    if texts := [text for text in texts if text.ndim == 1 and _has_instances(text, instances, report)]:
        column = _column(texts, instances, is_text=True)
        result["text"] = np.array([*(column.categories or ()), ""], object)[column.values].tolist()
        report.note("text", listed(f'"{text.name}"' for text in texts))
    lists = {array: v.kind_of(array.name) for array in arrays if not array.is_column}
    named = [array for array in arrays if lists.get(array) not in (DataKind.CLASSES, DataKind.FEATURE_NAMES)]
    matched = [array for array in named if _has_instances(array, instances, report)]
    features, columns = {}, {}
    for (name, width), members in grouped(matched, lambda a: (a.name, math.prod(a.shape[1:]))).items():
        first, kind = members[0], v.kind_of(name)
        if width > 1:
            result |= _matrix(first, instances, result, report)
            continue
        if v.array_kind(first) is DataKind.ID and v.id_rank(name) is v.IdRank.ROW_INDEX:
            report.leave_out(name, "an index")
            continue
        try:
            column = _column(members, instances, is_text=any(member.is_text for member in members))
        except DuplicateId:
            report.leave_out(name, "differs between rows of the same instance")
            continue
        is_group = kind in (DataKind.ID, DataKind.SITE, DataKind.PARTY, DataKind.EPOCH)
        if column.categories is None and np.isnan(column.values).all():
            report.leave_out(name, "empty")
        elif _repeats(column.values, labels):
            report.leave_out(name, "repeats the label")
        elif column.categories is None and not is_group:
            features[name] = column
        else:
            columns[name] = column
            is_split = v.words(name) & (v.TRAINING | {"split", "subset", "fold"})
            if v.is_attribute(first) and not (
                is_group or is_split or len(column.categories or ()) > _MAX_CATEGORIES
            ):
                features[name] = column
    if "features" in result:
        columns |= features
        for names in (array.texts() for array, kind in lists.items() if kind is DataKind.FEATURE_NAMES):
            if len(names) == len(set(names)) == result["features"].shape[1]:
                result["feature_names"] = names
    elif features:
        result["features"] = features
        report.note("features", listed(features))
    if columns:
        report.note("columns", listed(columns))
    return result | {"columns": columns}


def read_groups(
    arrays: Arrays, instances: InstanceIndex, plan: Options, report: ImportReport
) -> dict[str, Any]:
    """Give the arguments `groups` and `sample_weight` of `Recorder`."""
    result: dict[str, Any] = {}
    for field, argument in ("group_column", "groups"), ("weight_column", "sample_weight"):
        if not (members := select(arrays, plan, field)):
            continue
        if not (members := [a for a in members if a.ndim == 1 and instances.rows_of(a) is not None]):
            raise FedvisError(f"{flag(field)} {getattr(plan, field)} is not one value for each instance.")
        if argument == "groups":
            result[argument] = _column(members, instances, any(member.is_text for member in members))
        else:
            result[argument] = _column(list(map(as_numbers, members)), instances, is_text=False).values
        report.note(argument.replace("_", " "), listed(f'"{member.name}"' for member in members))
    return result


def _has_instances(array: NamedArray, instances: InstanceIndex, report: ImportReport) -> bool:
    rows = instances.rows_of(array)
    if isinstance(rows, slice) or (rows is not None and rows.max() >= 0):
        return True
    report.leave_out(array.where, "not one value for each instance")
    return False


def _column(members: Sequence[NamedArray], instances: InstanceIndex, is_text: bool) -> Column:
    if not is_text:
        return Column(instances.merged(members, lambda array: array.load().ravel().astype(float), float))
    columns = {id(array.factors.levels): array for array in members}  # Pieces of one share their levels.
    spelled = [
        array.factors.levels.tolist() if array.is_text else list(map(as_text, array.factors.levels.tolist()))
        for array in columns.values()
    ]
    names = Column.categorical(spelled)
    parts = np.split(np.where(names.values < 0, np.nan, names.values), np.cumsum(list(map(len, spelled))))
    numbers = {key: np.append(part, np.nan) for key, part in zip(columns, parts, strict=False)}
    merged = instances.merged(members, lambda a: numbers[id(a.factors.levels)].take(a.factors.codes), float)
    codes = np.nan_to_num(merged, nan=-1).astype(np.intp)
    used = Factors(codes, levels := np.array(names.categories, object)).used()
    return Column(np.append(np.cumsum(used) - 1, -1).astype(np.int32)[codes], tuple(levels[used].tolist()))


def _repeats(values: Values, labels: Values) -> bool:
    parts = (slice(1_000), slice(None))  # Most columns differ at once.
    return bool((labels > 0).any()) and all(
        same_partition(factorize(values[p]), factorize(labels[p])) for p in parts
    )


def _matrix(
    array: NamedArray, instances: InstanceIndex, taken: dict[str, Any], report: ImportReport
) -> dict[str, Values]:
    """Take it as features or images, if it has a row for every instance."""
    every = np.arange(instances.size)
    rows = every[instances.rows_of(array)]
    is_image = array.ndim == 3 or (array.ndim == 4 and {1, 3} & {array.shape[1], array.shape[3]})
    field = "images" if is_image else "features" if array.ndim == 2 else None
    is_named = v.array_kind(array) in (DataKind.FEATURES, DataKind.IMAGES)
    if not field or field in taken or not is_named or not equal(np.sort(rows), every):
        report.leave_out(array.where, "not recognised")
        return {}
    report.note(field, f'"{array.name}"')
    return {field: array.load() if equal(rows, every) else array.load()[np.argsort(rows)]}
