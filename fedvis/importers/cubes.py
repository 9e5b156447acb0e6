"""Cut arrays with axes of epochs or parties into one array for each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import permutations

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import MOST_ARRAYS, Account, Array, spelled, split_option
from fedvis.importers.kinds import Sorted, has_fractions
from fedvis.importers.options import Options
from fedvis.importers.paths import Place
from fedvis.importers.scope import Companions
from fedvis.importers.stacks import sums_to_one
from fedvis.importers.words import Kind, words

Axes = tuple[
    str | None, ...
]  # epoch, party, instance, class; None for an axis of length 1 that means nothing

_AXIS_WORDS = {
    "epoch": w.EPOCH | {"e", "r", "t", "time"},
    "party": w.PARTY | w.OWNER | {"p"},
    "instance": w.INSTANCE | w.ID | w.TEXT | {"n", "i"},
    "class": w.CLASS | w.LABEL | {"c"},
}


class Coordinates:
    """The arrays that number the epochs and name the parties along an axis."""

    def __init__(self, kinds: Sorted, cubes: Sequence[Array], options: Options) -> None:
        def lists(*wanted: Kind | None) -> list[Array]:
            return [a for kind in wanted for a in kinds[kind] if len(a.shape) == 1 and not a.column]

        names = [
            array for array in lists(None) if words(array.name) == ("names",) and not options.party_column
        ]
        self._companions = {
            "epoch": Companions(lists(Kind.EPOCH), cubes, "--epoch-column"),
            "party": Companions(lists(Kind.PARTY, Kind.OWNER) + names, cubes, "--party-column"),
        }
        self.used: set[Array] = set()

    def of(self, array: Array, axis: str, length: int | None = None) -> Array | None:
        return self._companions[axis].of(array, length) if axis in self._companions else None

    def slices(self, array: Array, axes: Axes, account: Account) -> Iterator[Array]:
        values: dict[str, list[str]] = {}
        for axis in ("epoch", "party"):
            if axis not in axes:
                continue
            length = array.shape[axes.index(axis)]
            if coordinate := self.of(array, axis, length):
                self.used.add(coordinate)
                values[axis] = [spelled(value) for value in coordinate.load().tolist()]
                account.say(axis, f'from "{coordinate.name}"')
            elif coordinate := self.of(array, axis):
                raise FedvisError(
                    f"{coordinate} has {coordinate.shape[0]:,} values, which fits no axis of {array}, "
                    f"{array.shape}.\nCorrect it, or leave it out with --ignore."
                )
            else:
                values[axis] = [str(index + (axis == "epoch")) for index in range(length)]
                account.say(axis, f"numbered along axis {axes.index(axis)} of {array.name}")
            if len(set(values[axis])) < length:
                raise FedvisError(f"{coordinate} names the same {axis} twice.")
        order = [axes.index(axis) for axis in ("epoch", "party", "instance", "class") if axis in axes]
        shape = tuple(array.shape[axis] for axis in order)
        idle = [axis for axis in range(len(axes)) if axis not in order]
        cube = lambda: array.load().transpose(order + idle).reshape(shape)  # noqa: E731
        whole = cache(cube) if values else cube
        if np.prod(shape[: len(values)], dtype=float) > MOST_ARRAYS:
            raise FedvisError(f"{array} would be more than {MOST_ARRAYS:,} epochs times parties.")
        for index in np.ndindex(shape[: len(values)]):
            at = {axis: values[axis][i] for axis, i in zip(values, index, strict=True)}
            yield replace(
                array,
                shape=shape[len(values) :],
                load=partial(lambda index: np.asarray(whole()[index]), index),
                epoch=_number(at["epoch"], array) if "epoch" in at else array.epoch,
                party=at.get("party", array.party),
            )


def _number(epoch: str, array: Array) -> int:
    if not (match := re.fullmatch(r"(?:[A-Za-z]+[ _-]?)?(-?[0-9]{1,18})", epoch)):
        raise FedvisError(f'{array}: the epoch "{epoch}" is not a whole number.')
    return int(match[1])


def find_axes(
    array: Array, place: Place, lengths: set[int], classes: int, coordinates: Coordinates, options: Options
) -> Axes:
    """`lengths` are those that an axis of instances can have; `place` is what the path tells already."""
    if len(array.shape) > 5:
        raise FedvisError(f"{array} has too many axes for scores. Leave it out with --ignore.")
    for axes in (stated_axes(options), _axes_named(array.axes or ())):
        if len(axes) == len(array.shape) and all(a or n == 1 for a, n in zip(axes, array.shape, strict=True)):
            return axes
    array = replace(array, load=cache(array.load))
    long = [axis for axis, length in enumerate(array.shape) if length > 1] or [0]
    instances = [axis for axis in long if array.shape[axis] in lengths]
    if len(instances) > 1 and (by_class := [a for a in instances if _is_class_axis(array, a)]):
        instances = [axis for axis in instances if axis != by_class[-1]]
    readings = []
    for instance in instances or [max(long, key=array.shape.__getitem__)]:
        others = [axis for axis in range(len(array.shape)) if axis != instance]
        for names in dict.fromkeys(
            permutations(["epoch", "party", "class", *[None] * len(others)], len(others))
        ):
            axes = (*names[:instance], "instance", *names[instance:])
            if (merit := _merit(array, axes, place, classes, coordinates)) is not None:
                readings.append((merit, axes))
    most = max((merit for merit, _ in readings), default=0)
    best = list(dict.fromkeys(axes for merit, axes in readings if merit == most))
    if len(best) == 1:
        return best[0]
    spelled_out = [",".join(axis or "1" for axis in axes) for axes in best[:2]]
    raise FedvisError(
        f"{array} has the shape {array.shape}, "
        + ("which can be read in more than one way." if best else f"which does not fit {classes} classes.")
        + "\nName its axes, such as --axes "
        + (" or --axes ".join(spelled_out) or "epoch,party,instance,class")
        + "."
    )


def stated_axes(options: Options) -> Axes:
    names = split_option(options.axes)
    axes = _axes_named(names)
    if names and not (axes and all(axis or name == "1" for axis, name in zip(axes, names, strict=True))):
        raise FedvisError(f"--axes {options.axes}: name instance and any of epoch, party, class, once each.")
    return axes


def _axes_named(names: Sequence[str]) -> Axes:
    axes = tuple(next((axis for axis, v in _AXIS_WORDS.items() if v & set(words(n))), None) for n in names)
    known = [axis for axis in axes if axis]
    return axes if "instance" in known and len(set(known)) == len(known) else ()


def _is_class_axis(array: Array, axis: int) -> bool:
    if array.is_text:
        return False
    return sums_to_one(
        array.load()[tuple(slice(None if a == axis else 50) for a in range(len(array.shape)))], axis
    )


def _merit(array: Array, axes: Axes, place: Place, classes: int, coordinates: Coordinates) -> float | None:
    """How much speaks for one reading of the axes; None if it is impossible."""
    merit = 0.0
    given = {"epoch": place.epoch is not None, "party": bool(place.party)}
    for index, (axis, length) in enumerate(zip(axes, array.shape, strict=True)):
        coordinate = axis and coordinates.of(array, axis, length)
        if axis == "instance" or (axis is None and length == 1):
            continue
        if axis is None or (length == 1 and not coordinate) or (axis == "epoch" and given[axis]):
            return None
        if axis == "class":
            if (evidence := _class_evidence(array, index, classes, all(given.values()))) is None:
                return None
            merit += evidence
        elif coordinate:
            merit += 2
        elif given[axis]:
            merit -= 0 if w.PARTY.intersection(words(place.party)) else 1
    if "class" not in axes and classes > 2 and len(array.shape) > 1 and has_fractions(array):
        return None
    return merit


def _class_evidence(array: Array, axis: int, classes: int, placed: bool) -> float | None:
    if array.shape[axis] < classes or array.is_text:
        return None
    if _is_class_axis(array, axis):
        return 3
    if not has_fractions(array):
        return None
    if classes > 2 or placed:
        return 1 if array.shape[axis] == classes else 0.5
    values = array.load()
    if array.shape[axis] > 2 or (np.nanmin(values) >= 0 and np.nanmax(values) <= 1):
        return None
    # Two models' logits rise and fall together. Those of two classes do not.
    a, b = (np.nan_to_num(values.take(index, axis).astype(float)) for index in (0, 1))
    together = np.mean((a - a.mean()) * (b - b.mean())) > 0.3 * a.std() * b.std()
    return 0 if together else 1
