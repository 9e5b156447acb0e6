"""What else a source knows about its instances: text, features, images and columns to slice by."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, Values, coded, listed, same, spelled
from fedvis.importers.candidates import describes_instances
from fedvis.importers.instances import Conflict, Instances
from fedvis.importers.kinds import Sorted
from fedvis.importers.options import Options
from fedvis.importers.words import Kind, kind_of, words
from fedvis.run import Column

_MOST_CATEGORIES = 1_000  # of a feature


@dataclass
class Descriptions:
    """Fields as `Recorder` takes them."""

    text: list[str] | None = None
    features: Any = None
    feature_names: list[str] | None = None
    images: Values | None = None
    columns: dict[str, Column] = field(default_factory=dict)


def describe(
    arrays: Sequence[Array],
    kinds: Sorted,
    instances: Instances,
    labels: Values,
    options: Options,
    account: Account,
) -> Descriptions:
    found = Descriptions()
    texts = set(kinds[Kind.TEXT])
    families = defaultdict(list)
    for array in arrays:
        rows = instances.rows_of(array) if array.shape else None
        if rows is None or (not isinstance(rows, slice) and rows.max() < 0):
            account.leave_out(array, "not one value for each instance")
        else:
            families[array.name].append(array)
    features: dict[str, Column] = {}
    for name, members in sorted(families.items(), key=lambda item: item[1][0] not in texts):
        first = members[0]
        if len(first.shape) > 2 or (len(first.shape) == 2 and first.shape[1] > 1):
            _take_matrix(first, instances, found, account)
            continue
        try:
            column = _column(members, instances)
        except Conflict:
            account.leave_out(name, "differs between rows of the same instance")
            continue
        mostly_unique = len(column.categories or ()) > max(instances.size / 2, 20) and not options.text_column
        if (
            column.categories
            and found.text is None
            and (first in texts or (mostly_unique and not kind_of(name)))
        ):
            found.text = np.array([*column.categories, ""], object)[column.values].tolist()
            account.say("text", f'"{name}"')
        elif instances.ids is None and not options.id_column and _splits_into_copies(column, labels):
            raise FedvisError(
                f'The same labels come again for each value of "{name}", so it may tell models apart.\n'
                "Name it with --epoch-column or --party-column, or keep all rows with --id-column row."
            )
        elif _repeats(column, labels):
            account.leave_out(name, "repeats the label")
        elif column.categories is None and kind_of(name) not in (Kind.ID, Kind.OWNER, Kind.PARTY):
            features[name] = column
        else:
            found.columns[name] = column
            only_slices = kind_of(name) in (Kind.ID, Kind.OWNER, Kind.PARTY) or w.SPLIT.intersection(
                words(name)
            )
            if (
                describes_instances(first)
                and not only_slices
                and len(column.categories or ()) <= _MOST_CATEGORIES
            ):
                features[name] = column
    _finish(found, features, kinds, account)
    return found


def _column(members: Sequence[Array], instances: Instances) -> Column:
    merged = np.full(instances.size, np.nan)
    names: dict[str, int] = {}
    is_text = any(array.is_text for array in members)
    last: tuple[slice, Values] | None = None
    for array in members:
        values, rows = array.load().ravel(), instances.rows_of(array)
        if last and isinstance(rows, slice) and rows == last[0] and same(values, last[1]):
            continue
        last = (rows, values) if isinstance(rows, slice) else None
        if is_text:
            codes, distinct = coded(values)
            tidy = str if kind_of(array.name) is Kind.TEXT else spelled
            values = np.array([*(names.setdefault(tidy(v), len(names)) for v in distinct), np.nan])[codes]
        instances.spread(array, values.astype(np.float64), merged)
    if not is_text:
        return Column(merged)
    order = np.array([*np.argsort(np.argsort(np.array(list(names), object))), -1], np.int32)
    return Column(order[np.nan_to_num(merged, nan=-1).astype(np.intp)], tuple(sorted(names)))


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


def _take_matrix(array: Array, instances: Instances, found: Descriptions, account: Account) -> None:
    rows, shape = instances.rows_of(array), array.shape
    whole = (
        shape[0] == instances.size
        and not array.is_text
        and kind_of(array.name) in (Kind.FEATURES, Kind.IMAGES)
    )
    pictures = len(shape) == 3 or (len(shape) == 4 and {1, 3} & {shape[1], shape[3]})
    if not whole or (not isinstance(rows, slice) and not same(np.sort(rows), np.arange(instances.size))):  # type: ignore[arg-type]
        account.leave_out(array, "not recognised")
        return
    values = array.load() if isinstance(rows, slice) else array.load()[np.argsort(rows)]  # type: ignore[arg-type]
    if pictures and found.images is None:
        found.images = values
        account.say("images", f'"{array.name}"')
    elif len(shape) == 2 and found.features is None:
        found.features = values
        account.say("features", f'{shape[1]:,} in "{array.name}"')
    else:
        account.leave_out(array, "not recognised")


def _finish(found: Descriptions, features: dict[str, Column], kinds: Sorted, account: Account) -> None:
    if found.features is not None:
        found.columns |= features
        for array in kinds[Kind.FEATURE_NAMES]:
            names = list(map(spelled, array.load().ravel().tolist()))
            if len(names) == len(set(names)) == found.features.shape[1]:
                found.feature_names = names
    elif features:
        found.features = features
        account.say("features", listed(features))
    if found.columns:
        account.say("columns", listed(found.columns))
