"""What else a source knows about its instances: text, features, images and columns to slice by."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.finding import Found
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Conflict, Instances
from fedvis.importers.names import words as w
from fedvis.importers.names.kinds import describes_instances
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.values import Values, coded, same, spelled
from fedvis.run import Column
from fedvis.words import listed

_MOST_CATEGORIES = 1_000  # of a feature


@dataclass
class Descriptions:
    """Fields as `Recorder` takes them."""

    text: list[str] | None = None
    features: Any = None
    feature_names: list[str] | None = None
    images: Values | None = None
    columns: dict[str, Column] = field(default_factory=dict)


def describe(found: Found, instances: Instances, labels: Values, job: Job) -> Descriptions:
    result, texts = Descriptions(), set(found.kinds[Kind.TEXT])
    arrays = found.describing + [array for array in found.kinds[Kind.ID] if array.column]
    features: dict[str, Column] = {}
    for members in sorted(_families(arrays, instances, job), key=lambda members: members[0] not in texts):
        first, name = members[0], members[0].name
        if first.shape[1:] not in ((), (1,)):
            _take_matrix(first, instances, result, job)
            continue
        try:
            column = _column(members, instances)
        except Conflict:
            job.leave_out(name, "differs between rows of the same instance")
            continue
        categories = column.categories or ()
        reads_as_text = len(categories) > max(instances.size / 2, 20) and not (
            job.text_column or kind_of(name)
        )
        names_a_group = kind_of(name) in (Kind.ID, Kind.OWNER, Kind.PARTY)
        if categories and result.text is None and (first in texts or reads_as_text):
            result.text = np.array([*categories, ""], object)[column.values].tolist()
            job.say("text", f'"{name}"')
        elif instances.ids is None and not job.id_column and _splits_into_copies(column, labels):
            raise FedvisError(
                f'The same labels come again for each value of "{name}", so it may tell models apart.\n'
                "Name it with --epoch-column or --party-column, or keep all rows with --id-column row."
            )
        elif column.categories is None and np.isnan(column.values).all():
            job.leave_out(name, "empty")
        elif _repeats(column, labels):
            job.leave_out(name, "repeats the label")
        elif column.categories is None and not names_a_group:
            features[name] = column
        else:
            result.columns[name] = column
            only_slices = names_a_group or w.SPLIT & w.said(name) or len(categories) > _MOST_CATEGORIES
            if describes_instances(first) and not only_slices:
                features[name] = column
    if result.features is not None:
        result.columns |= features
        for names in map(Array.texts, found.kinds[Kind.FEATURE_NAMES]):
            if len(names) == len(set(names)) == result.features.shape[1]:
                result.feature_names = names
    elif features:
        result.features = features
        job.say("features", listed(features))
    if result.columns:
        job.say("columns", listed(result.columns))
    return result


def _families(arrays: Sequence[Array], instances: Instances, job: Job) -> list[list[Array]]:
    """The arrays of each name and width that have rows for instances."""
    families = defaultdict(list)
    for array in arrays:
        rows = instances.rows_of(array) if array.shape else None
        if isinstance(rows, slice) or (rows is not None and rows.max() >= 0):
            families[array.name, math.prod(array.shape[1:])].append(array)
        else:
            job.leave_out(array, "not one value for each instance")
    return list(families.values())


def _column(members: Sequence[Array], instances: Instances) -> Column:
    merged = np.full(instances.size, np.nan)
    names: dict[str, int] = {}
    is_text = any(array.is_text for array in members)
    last: tuple[slice, Values] | None = None
    for array in members:
        values, rows = array.load().ravel(), instances.rows_of(array)
        if last and isinstance(rows, slice) and rows == last[0] and same(values, last[1]):
            continue  # each epoch's file may hold the same column
        last = (rows, values) if isinstance(rows, slice) else None
        if is_text:
            codes, distinct = coded(values)
            tidy = str if kind_of(array.name) is Kind.TEXT else spelled
            values = np.array([*(names.setdefault(tidy(v), len(names)) for v in distinct), np.nan])[codes]
        instances.spread(array, values.astype(np.float64), merged)
    if not is_text:
        return Column(merged)
    ranks = np.array([*np.argsort(np.argsort(np.array(list(names), object))), -1], np.int32)
    return Column(ranks[np.nan_to_num(merged, nan=-1).astype(np.intp)], tuple(sorted(names)))


def _repeats(column: Column, labels: Values) -> bool:
    parts = (slice(1_000), slice(None))  # most columns differ at once
    return labels.max() > 0 and all(same(coded(column.values[p])[0], coded(labels[p])[0]) for p in parts)


def _splits_into_copies(column: Column, labels: Values) -> bool:
    if len(np.unique(column.values[:1_000])) > 500:
        return False
    codes, distinct = coded(column.values)
    if not 1 < len(distinct) <= len(labels) / 10 or codes.min() < 0 or np.ptp(np.bincount(codes)):
        return False
    copies = labels[np.argsort(codes, kind="stable")].reshape(len(distinct), -1)
    return bool(np.ptp(copies[0]) and (copies == copies[0]).all())


def _take_matrix(array: Array, instances: Instances, result: Descriptions, job: Job) -> None:
    """Features or images, if it has a row for every instance."""
    rows, every = instances.rows_of(array), np.arange(instances.size)
    assert rows is not None
    complete = same(every[rows], every) if isinstance(rows, slice) else same(np.sort(rows), every)
    usable = complete and not array.is_text and kind_of(array.name) in (Kind.FEATURES, Kind.IMAGES)
    order = rows if isinstance(rows, slice) else np.argsort(rows)
    are_pictures = array.ndim == 3 or (array.ndim == 4 and {1, 3} & {array.shape[1], array.shape[3]})
    if usable and are_pictures and result.images is None:
        result.images = array.load()[order]
        job.say("images", f'"{array.name}"')
    elif usable and array.ndim == 2 and result.features is None:
        result.features = array.load()[order]
        job.say("features", f'{array.shape[1]:,} in "{array.name}"')
    else:
        job.leave_out(array, "not recognised")
