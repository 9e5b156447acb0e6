"""Tell which axis of an array of scores is which."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.finding.cubes import Axes, Coordinates
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import split_option
from fedvis.importers.names.places import Place
from fedvis.importers.values import sums_to_one

_AXIS_WORDS = {
    "epoch": w.EPOCH | {"e", "r", "t", "time"},
    "party": w.PARTY | w.OWNER | {"p"},
    "instance": w.INSTANCE | w.ID | w.TEXT | {"n", "i"},
    "class": w.CLASS | w.LABEL | {"c"},
}


def stated_axes(job: Job) -> Axes:
    names = split_option(job.axes)
    axes = _axes_named(names)
    if names and not (axes and all(axis or name == "1" for axis, name in zip(axes, names, strict=True))):
        raise FedvisError(f"--axes {job.axes}: name instance and any of epoch, party, class, once each.")
    return axes


def find_axes(
    array: Array, stated: Axes, place: Place, lengths: set[int], classes: int, coordinates: Coordinates
) -> Axes:
    """`place` is what the path tells already; `lengths` are those that an axis of instances can have."""
    if array.ndim > 5:
        raise FedvisError(f"{array} has too many axes for scores. Leave it out with --ignore.")
    for axes in (stated, _axes_named(array.axes or ())):
        if len(axes) == array.ndim and all(axis or n == 1 for axis, n in zip(axes, array.shape, strict=True)):
            return axes
    array = replace(array, load=cache(array.load))
    others = dict.fromkeys(permutations(["epoch", "party", "class", *[None] * array.ndim], array.ndim - 1))
    merits = {}
    for at in _instance_axes(array, lengths):
        for names in others:
            axes = (*names[:at], "instance", *names[at:])
            if (merit := _merit(array, axes, place, classes, coordinates)) is not None:
                merits[axes] = merit
    best = [axes for axes, merit in merits.items() if merit == max(merits.values())]
    if len(best) == 1:
        return best[0]
    problem = "can be read in more than one way" if best else f"does not fit {classes} classes"
    examples = best[:2] or [("epoch", "party", "instance", "class")]
    hint = " or ".join("--axes " + ",".join(axis or "1" for axis in axes) for axes in examples)
    raise FedvisError(
        f"{array} has the shape {array.shape}, which {problem}.\nName its axes, such as {hint}."
    )


def _axes_named(names: Sequence[str]) -> Axes:
    """Empty unless they name the instances, and nothing twice."""
    axes = tuple(next((axis for axis in _AXIS_WORDS if _AXIS_WORDS[axis] & w.said(n)), None) for n in names)
    known = [axis for axis in axes if axis]
    return axes if "instance" in known and len(set(known)) == len(known) else ()


def _instance_axes(array: Array, lengths: set[int]) -> list[int]:
    long = [axis for axis, length in enumerate(array.shape) if length > 1] or [0]
    fitting = [axis for axis in long if array.shape[axis] in lengths]
    if len(fitting) > 1 and (of_classes := [axis for axis in fitting if _adds_up(array, axis)]):
        fitting.remove(of_classes[-1])
    return fitting or [max(long, key=array.shape.__getitem__)]


def _adds_up(array: Array, axis: int) -> bool:
    corner = tuple(slice(None if other == axis else 50) for other in range(array.ndim))
    return not array.is_text and sums_to_one(array.load()[corner], axis)


def _merit(array: Array, axes: Axes, place: Place, classes: int, coordinates: Coordinates) -> float | None:
    """How much speaks for one reading of the axes; None if it is impossible."""
    merit = 0.0
    for index, (axis, length) in enumerate(zip(axes, array.shape, strict=True)):
        coordinate = coordinates.of(array, axis, length)
        if axis == "instance" or (axis is None and length == 1):
            continue
        if axis is None or (length == 1 and not coordinate) or (axis == "epoch" and place.epoch is not None):
            return None
        if axis == "class":
            evidence = _class_evidence(array, index, classes, place)
            if evidence is None:
                return None
            merit += evidence
        elif coordinate:
            merit += 2
        elif axis == "party" and place.party and not w.PARTY & w.said(place.party):
            merit -= 1  # the path names one party already, unlike `client_preds`
    if "class" not in axes and classes > 2 and array.has_fractions:
        return None
    return merit


def _class_evidence(array: Array, axis: int, classes: int, place: Place) -> float | None:
    if array.shape[axis] < classes or array.is_text:
        return None
    if _adds_up(array, axis):
        return 3
    if not array.has_fractions:
        return None
    if classes > 2 or (place.epoch is not None and place.party):
        return 1 if array.shape[axis] == classes else 0.5
    values = array.load()
    if array.shape[axis] > 2 or (np.nanmin(values) >= 0 and np.nanmax(values) <= 1):
        return None
    # Two models' logits rise and fall together. Those of two classes do not.
    a, b = (np.nan_to_num(values.take(index, axis).astype(float)) for index in (0, 1))
    together = np.mean((a - a.mean()) * (b - b.mean())) > 0.3 * a.std() * b.std()
    return 0 if together else 1
