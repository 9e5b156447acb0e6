"""Cut arrays with axes of epochs or parties into one array for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MOST_ARRAYS, Array
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.companions import Companions
from fedvis.importers.names.kinds import Kinds
from fedvis.importers.names.words import Kind
from fedvis.importers.values import Values

# Each is epoch, party, instance or class, or None for an axis of length 1 that means nothing.
Axes = tuple[str | None, ...]


class Coordinates:
    """The arrays that number the epochs and name the parties along an axis."""

    def __init__(self, kinds: Kinds, cubes: Sequence[Array], job: Job) -> None:
        def lists(kind: Kind | None) -> list[Array]:
            return [array for array in kinds[kind] if array.ndim == 1 and not array.column]

        names = [a for a in lists(None) if w.words(a.name) == ("names",) and not job.party_column]
        self._companions = {
            "epoch": Companions(lists(Kind.EPOCH), cubes, "--epoch-column"),
            "party": Companions(lists(Kind.PARTY) + lists(Kind.OWNER) + names, cubes, "--party-column"),
        }
        self.used: set[Array] = set()

    def of(self, array: Array, axis: str | None, length: int | None = None) -> Array | None:
        return self._companions[axis].of(array, length) if axis in self._companions else None

    def slices(self, array: Array, axes: Axes, job: Job) -> Iterator[Array]:
        names = {axis: self._names(array, axes, axis, job) for axis in ("epoch", "party") if axis in axes}
        order = [axes.index(axis) for axis in ("epoch", "party", "instance", "class") if axis in axes]
        shape = tuple(array.shape[axis] for axis in order)
        outer, inner = shape[: len(names)], shape[len(names) :]
        if math.prod(outer) > MOST_ARRAYS:
            raise FedvisError(f"{array} would be more than {MOST_ARRAYS:,} epochs times parties.")
        if array.column and axes[0] != "instance":  # The ids of a table are those of its rows.
            array = replace(array, ids=None, rows=None)
        whole = cache(array.load) if names else array.load

        def load(index: tuple[int, ...]) -> Values:
            return np.asarray(np.moveaxis(whole(), order, range(len(order))).reshape(shape)[index])

        for index in np.ndindex(outer):
            at = {axis: names[axis][i] for axis, i in zip(names, index, strict=True)}
            epoch = _epoch(at["epoch"], array) if "epoch" in at else array.epoch
            party = at.get("party", array.party)
            yield replace(array, shape=inner, load=partial(load, index), epoch=epoch, party=party)

    def _names(self, array: Array, axes: Axes, axis: str, job: Job) -> list[str]:
        """Of the epochs or parties along one axis. Without a coordinate, they count from 1 or from 0."""
        length = array.shape[axes.index(axis)]
        if coordinate := self.of(array, axis, length):
            self.used.add(coordinate)
            job.say(axis, f'from "{coordinate.name}"')
            if len(set(coordinate.texts())) < length:
                raise FedvisError(f"{coordinate} names the same {axis} twice.")
            return coordinate.texts()
        if coordinate := self.of(array, axis):
            raise FedvisError(
                f"{coordinate} has {coordinate.shape[0]:,} values, which fits no axis of {array}, "
                f"{array.shape}.\nCorrect it, or leave it out with --ignore."
            )
        job.say(axis, f"numbered along axis {axes.index(axis)} of {array.name}")
        first = 1 if axis == "epoch" else 0
        return [str(first + index) for index in range(length)]


def _epoch(name: str, array: Array) -> int:
    if not (found := w.epoch_in(name)):
        raise FedvisError(f'{array}: the epoch "{name}" is not a whole number.')
    return found[1]
