"""Pick out the arrays that hold the true labels."""

from collections import defaultdict

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.kinds import Kinds
from fedvis.importers.names.words import Kind
from fedvis.importers.values import along_longest_axis, coded, same, spelled

_WEAK_NAMES = ("class", "category", "outcome", "diagnosis", "answer", "expected", "reference")


def take_labels(kinds: Kinds, job: Job) -> list[Array]:
    """Remove the labels from `kinds`. Look-alikes become unnamed arrays, or the names of the classes."""
    named = kinds.pop(Kind.LABEL, [])
    groups = defaultdict(list)
    for array in named if named or job.label_column else _take_weakly_named(kinds):
        if array.shape:
            flat = _one_for_each(array)
            groups[flat.home, flat.epoch, flat.party, flat.shape].append(flat)
    labels = []
    for group in groups.values():
        best, *others = sorted(group, key=lambda array: (not _is_plainly_named(array), array.is_text))
        labels.append(best)
        for other in others:
            if names := _class_names(best, other):
                kinds[Kind.CLASSES].append(names)
                job.leave_out(other, "names the classes")
            elif not other.column:
                labels.append(other)
            elif _is_plainly_named(best) and not _is_plainly_named(other):
                kinds[None].append(other)
            elif not same(best.load(), other.load()):
                raise FedvisError(
                    f"Either {best} or {other} could be the label. Name it with --label-column."
                )
    return labels


def _take_weakly_named(kinds: Kinds) -> list[Array]:
    for name in _WEAK_NAMES:
        found = dict.fromkeys(
            a for a in kinds[None] if a.name.lower() == name and a.shape and not a.has_fractions
        )
        if found:
            kinds[None] = [array for array in kinds[None] if array not in found]
            return list(found)
    return []


def _is_plainly_named(array: Array) -> bool:
    return w.said(array.name) <= w.PLAIN_LABEL


def _one_for_each(array: Array) -> Array:
    """From a column, one-hot rows, or a copy for each epoch or party."""
    if array.ndim == 1:
        return array
    values = np.atleast_1d(array.load().squeeze())
    is_tall = values.ndim == 2 and not array.is_text and len(values) >= values.shape[1]
    if is_tall and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return array.holding(values.argmax(axis=1))
    copies = along_longest_axis(values)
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
    return Array.of(texts.path, np.array([spelled(names[code]) for code in np.argsort(numbers)]))
