"""Find the true labels, and bring them to one value for each instance."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Account, Array, Values, coded, same, spelled
from fedvis.importers.classes import Classes
from fedvis.importers.instances import Conflict, Instances
from fedvis.importers.kinds import PLAIN_LABEL, Sorted, has_fractions
from fedvis.importers.options import Options
from fedvis.importers.words import Kind, words

Truth = Callable[[Array], Values | None]  # the class of each of an array's rows, NaN where unknown

_WEAK_NAMES = ("class", "category", "outcome", "diagnosis", "answer", "expected", "reference")


def take_labels(kinds: Sorted, options: Options, account: Account) -> list[Array]:
    """Remove the labels from `kinds`. Look-alikes become unnamed arrays, or the names of the classes."""
    if not kinds[Kind.LABEL] and not options.label_column:
        for name in _WEAK_NAMES:
            found = [a for a in kinds[None] if a.name.lower() == name and a.shape and not has_fractions(a)]
            if found:
                kinds[None] = [array for array in kinds[None] if array not in set(found)]
                kinds[Kind.LABEL] = found
                break
    groups = defaultdict(list)
    for array in kinds.pop(Kind.LABEL, []):
        if array.shape:
            flat = _one_for_each(array)
            groups[flat.path[:-1], flat.epoch, flat.party, flat.shape].append(flat)
    labels = []
    for group in groups.values():
        group.sort(key=lambda array: (not set(words(array.name)) <= PLAIN_LABEL, array.is_text))
        labels.append(best := group[0])
        for other in group[1:]:
            if names := _class_names(best, other):
                kinds[Kind.CLASSES].append(names)
                account.leave_out(other, "names the classes")
            elif not other.column:
                labels.append(other)
            elif set(words(other.name)) <= PLAIN_LABEL or not set(words(best.name)) <= PLAIN_LABEL:
                if not same(best.load(), other.load()):
                    raise FedvisError(
                        f"Either {best} or {other} could be the label. Name it with --label-column."
                    )
            else:
                kinds[None].append(other)
    return labels


def _one_for_each(array: Array) -> Array:
    if len(array.shape) == 1:
        return array
    values = np.atleast_1d(array.load().squeeze())
    if values.ndim == 1:
        return array.holding(values)
    is_tall = values.ndim == 2 and not array.is_text and len(values) >= values.shape[1]
    if is_tall and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return array.holding(values.argmax(axis=1))
    copies = np.moveaxis(values, int(np.argmax(values.shape)), -1).reshape(-1, max(values.shape))
    if all(same(copy, copies[0]) for copy in copies):
        return array.holding(copies[0])
    raise FedvisError(f"{array} has the shape {array.shape}, but labels are one class for each instance.")


def _class_names(indices: Array, texts: Array) -> Array | None:
    """The names by index, if `texts` spells out the numbers 0, 1, ... in `indices`."""
    if indices.is_text or not texts.is_text:
        return None
    (codes, numbers), (same_codes, names) = coded(indices.load()), coded(texts.load())
    if not same(codes, same_codes) or sorted(numbers) != list(range(len(numbers))):
        return None
    return Array.of(
        texts.path, np.array([spelled(name) for _, name in sorted(zip(numbers, names, strict=True))])
    )


def truth_of(instances: Instances, labels: Values) -> Truth:
    return lambda array: None if (rows := instances.rows_of(array)) is None else labels[rows]


def merged_labels(instances: Instances, classes: Classes) -> Values:
    """The class of each instance, NaN where it is unknown."""
    merged = np.full(instances.size, np.nan, np.float32)
    for array in instances.labels:
        try:
            instances.spread(array, classes.indices(array, array.load()), merged)
        except Conflict as which:
            raise FedvisError(
                f"{array}: {which} comes twice, with different labels.\n"
                "Name the true labels with --label-column or the right ids with --id-column. "
                "If every party has its rows in one order, --id-column row goes by position."
            ) from None
    return merged
