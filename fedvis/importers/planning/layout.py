"""Infer which number in a path is the epoch, and which axis of an array is which."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import ArrayPath, Arrays, NamedArray, without
from fedvis.importers.loading.scores import Axes, Coordinates, parse_axes, planned_axes
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.slots import ParsedPath, cut_epoch, parse_paths, telling_parts, whole_numbers
from fedvis.importers.options import NONE, AmbiguousSource, Options, reading
from fedvis.importers.values import sums_to_one
from fedvis.words import listed


def infer_path_epoch(arrays: Arrays, plan: Options) -> Options:
    if plan.path_epoch or plan.pattern:
        return Options(path_epoch=NONE)
    if named := [array for array in arrays if v.NAMED_EPOCH & v.words(*array.path)]:
        most = max(len(whole_numbers(array.path)) for array in arrays)
        arrays = without(arrays, (array for array in named if len(whole_numbers(array.path)) < most))
    paths = telling_parts(arrays)
    pairs = {pair for path in paths for part in path for pair in pairwise(v.tokens(part))}
    settings = {
        word for word, number in pairs if re.match(r"\d+\.0*[1-9]", number)
    }  # `step1` beside `step0.5`
    epochs = {}
    for word in sorted(
        v.words(*{part for path in paths for part in path}) & (v.EPOCH | v.SHORT_EPOCH) - settings
    ):
        numbers = [parsed and parsed.epoch for parsed in (cut_epoch(path, word) for path in paths)]
        if None not in numbers or (word in v.EPOCH and set(numbers) != {None}):
            epochs[word] = numbers
    varying = [word for word, numbers in epochs.items() if len(set(numbers) - {None}) > 1]
    for index, array in enumerate(arrays):
        if len(words := [word for word in varying if epochs[word][index] is not None]) > 1:
            readings = [reading(f'it follows "{word}"', path_epoch=word) for word in words]
            raise AmbiguousSource(f"{array} holds two numbers that could be the epoch.", readings)
        if words and array.epoch not in (None, epochs[words[0]][index]):
            readings = [reading("its contents are right", path_epoch=NONE)]
            readings.append(reading("its path is right", epoch_column=NONE))
            raise AmbiguousSource(f"The path of {array} names another epoch than its contents.", readings)
    if epochs or any(array.epoch is not None for array in arrays):
        surest = sorted(epochs, key=lambda word: (word not in v.ROUND, word not in v.EPOCH))[:1]
        partial = [word for word in epochs if None in epochs[word]]
        return Options(path_epoch=",".join(dict.fromkeys((varying or surest) + partial)) or NONE)
    return Options(path_epoch=_rank_of_epoch(arrays, paths))


def _rank_of_epoch(arrays: Arrays, paths: list[ArrayPath]) -> str:
    """A bare number is the epoch if it counts up evenly, and the names of several parties come with each."""
    count = min(len(whole_numbers(path)) for path in paths)
    ranks = [*range(1, count + 1), *range(-1, -count - 1, -1)]
    cuts = {cut: rank for rank in reversed(ranks) if (cut := _cut_at(rank, arrays, paths))}
    if not cuts:
        return NONE
    (cut, rank), *others = cuts.items()
    first, second, *later = sorted(set(cut.epochs))
    is_even = first <= 1 or later[:1] == [2 * second - first]  # unlike mlp_64 and mlp_128
    is_even &= [second, *later[:1]] != [10 * first, 100 * first]
    stem = min(cut.stems)  # In `north_1` and `south_1` it is the party, but in `ward1/forest` it is not.
    is_free = len(cut.stems) > 1 or not stem or v.has_only(stem, v.GENERIC)
    has_parties = arrays[0].party or (is_even and cut.has_parties)
    if not others and (v.is_party_name(stem) or (is_free and has_parties)):
        return str(rank)
    if not cut.has_parties and all(a.is_column and a.parent == arrays[0].parent for a in arrays):
        return NONE
    readings = [reading("they tell parties apart", path_epoch=NONE)]
    for cut, rank in cuts.items():
        readings.append(reading(f"the epochs are {listed(sorted(cut.epochs), 4)}", path_epoch=str(rank)))
    raise AmbiguousSource(f"The numbers in {listed(arrays, 3)} could be epochs or parties.", readings)


class _Cut(NamedTuple):
    epochs: tuple[int, ...]  # of each path
    stems: frozenset[str]  # the word beside each number
    has_parties: bool


def _cut_at(rank: int, arrays: Arrays, paths: list[ArrayPath]) -> _Cut | None:
    """Read the numbers of one rank as epochs, unless a word claims them, or no name comes with two."""
    # Only a word in every path is a hyperparameter: `alpha` beside `beta` is a party.
    claiming = v.PARTY | v.SITE | v.REPEAT | v.HYPERPARAMETER.intersection(*(v.words(*p) for p in paths))
    epochs, stems, names = [], set(), []
    for array, path in zip(arrays, paths, strict=True):
        index, number = whole_numbers(path)[rank - (rank > 0)]
        is_alone = number[0] == path[index]
        before = path[index - 1] if is_alone and index else path[index][: number.start()]
        is_header = is_alone and array.is_column and index == len(path) - 1 and number[0] in array.name
        if is_header or claiming.intersection(v.tokens(before)[-1:]):
            return None
        epochs.append(int(number[0]))
        words = v.tokens(path[index][: number.start()])[-1:] or v.tokens(path[index][number.end() :])
        stems.add(" ".join(words))
        names.append(((parsed := cut_epoch(path, str(rank))) and parsed.rest, array.party))
    pairs, parties = len(set(zip(epochs, names, strict=True))), len(set(names))
    recurs = parties == 1 or pairs > max(len(set(epochs)), parties)  # unlike resnet_18 and vgg_16
    return _Cut(tuple(epochs), frozenset(stems), parties > 1) if recurs and len(set(epochs)) > 1 else None


def infer_axes(
    arrays: Arrays, lengths: set[int], classes: Collection[str], coordinates: Coordinates, plan: Options
) -> Options:
    """`lengths` are those that an axis of instances can have."""
    layouts = plan.axes.split(";") if plan.axes else []
    if layouts and not any(planned_axes(array, plan, lengths) for array in arrays):
        raise FedvisError(f"--axes {plan.axes} does not fit {arrays[0]}, of the shape {arrays[0].shape}.")
    cubes = {(a.shape, a.name): (a, p) for a, p in zip(arrays, parse_paths(arrays, plan), strict=True)}
    for array, path in cubes.values():
        if array.ndim == 1 or array.classes or planned_axes(array, plan, lengths):
            continue
        if array.ndim > 5:
            raise FedvisError(f"{array} has too many axes for scores. Leave it out with --ignore.")
        best = (
            [axes]
            if (axes := parse_axes(array.axes or ()))
            else _likeliest_axes(array, path, lengths, len(classes), coordinates)
        )
        if not best:
            raise FedvisError(
                f"{array} has the shape {array.shape}, which does not fit {len(classes)} classes."
            )
        options = [";".join(dict.fromkeys([*layouts, ",".join(axes)])) for axes in best]
        if len(best) > 1 or planned_axes(array, Options(axes=options[0]), lengths) != best[0]:
            readings = [
                reading(f"its axes are {listed(a)}", axes=o) for a, o in zip(best, options, strict=True)
            ]
            raise AmbiguousSource(
                f"{array} has the shape {array.shape}, which can be read in several ways.", readings
            )
        layouts = options[0].split(";")
    return Options(axes=";".join(layouts))


def _likeliest_axes(
    array: NamedArray, path: ParsedPath, lengths: set[int], classes: int, coordinates: Coordinates
) -> list[Axes]:
    array = replace(array, load=cache(array.load))

    @cache
    def support(axis: str, index: int) -> float:
        """Weigh what speaks for one meaning of one axis. It is -inf if that is impossible."""
        length = array.shape[index]
        has_coordinate = bool(coordinates.of(array, axis, length))
        if axis == "1" or (length == 1 and not has_coordinate):
            return (
                0 if (axis, length) == ("1", 1) or (axis == "instance" and max(array.shape) == 1) else -np.inf
            )
        if axis == "instance":
            return 0 if length in (lengths & set(array.shape) or {max(array.shape)}) else -np.inf
        if axis == "class":
            return _class_support(array, index, classes, path)
        if axis == "epoch" and path.epoch is not None:
            return -np.inf
        is_named = (
            axis == "party" and path.party and not v.PARTY & v.words(path.party)
        )  # unlike `client_preds`
        return 2 if has_coordinate else -1 if is_named else 0

    needed = {"instance", "class"} if classes > 2 and array.has_fractions else {"instance"}
    layouts = dict.fromkeys(
        permutations(["epoch", "party", "instance", "class", *"1" * (array.ndim - 1)], array.ndim)
    )
    totals = {axes: sum(map(support, axes, range(array.ndim))) for axes in layouts if needed <= set(axes)}
    return [axes for axes, total in totals.items() if total == max(totals.values()) > -np.inf]


def _class_support(array: NamedArray, axis: int, classes: int, path: ParsedPath) -> float:
    if array.shape[axis] < classes or array.is_text:
        return -np.inf
    corner = array.load()[tuple(slice(None if other == axis else 200) for other in range(array.ndim))]
    if sums_to_one(corner, axis):
        return 3
    if array.has_fractions and (classes > 2 or (path.epoch is not None and path.party)):
        return 1 if array.shape[axis] == classes else 0.5
    if not array.has_fractions or array.shape[axis] > 2 or array.in_unit_interval:
        return -np.inf
    # Two models' logits rise and fall together. Those of two classes do not.
    a, b = (np.nan_to_num(corner.take(index, axis).astype(float)) for index in (0, 1))
    return 0 if np.mean((a - a.mean()) * (b - b.mean())) > 0.3 * a.std() * b.std() else 1
