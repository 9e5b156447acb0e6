"""From the arrays that the plan names to one array of scores for each epoch and party."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MAX_ARRAYS, Arrays, NamedArray, frames, without
from fedvis.importers.loading.groups import Keys
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.companions import Companions
from fedvis.importers.names.selectors import join_names, select, split_names
from fedvis.importers.names.slots import Slot, match_pattern, parse_epoch, place_in_slots
from fedvis.importers.options import AmbiguousSource, Options, Reading, reading
from fedvis.importers.report import ImportReport
from fedvis.importers.values import (
    Values,
    class_key,
    equal,
    factorize,
    is_integer,
    same_partition,
    sums_to_one,
)
from fedvis.words import natural

Axes = tuple[str, ...]  # each is epoch, party, instance or class, or "1" for an axis of length one

_SEPARATORS = " _-.=:()[]"
_AXIS_WORDS = {
    "epoch": v.EPOCH | {"e", "r", "t", "time"},
    "party": v.PARTY | v.SITE | {"p"},
    "instance": v.INSTANCE | v.ID | v.TEXT | {"n", "i"},
    "class": v.CLASS | v.LABEL | {"c"},
}


class ScoreScale(StrEnum):
    PROBABILITIES = "probabilities"
    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    PERCENT = "percent"
    CLASSES = "classes"
    CONFIDENCE = "confidence"  # the probability of the predicted class
    TRUE_CLASS = "true-class"  # the probability of the true class


@dataclass(frozen=True)
class ScoreArray:
    array: NamedArray  # (rows,) or (rows, classes)
    epoch: int
    party: str
    scale: ScoreScale = ScoreScale.PROBABILITIES
    predicted: NamedArray | None = None  # the source's own predicted classes, beside these scores

    @property
    def slot(self) -> Slot:
        return self.epoch, self.party

    @property
    def is_hard(self) -> bool:
        return self.scale is ScoreScale.CLASSES


def to_probabilities(array: NamedArray, values: Values, scale: ScoreScale) -> Values:
    if scale is ScoreScale.LOG_PROBABILITIES:
        array = array.with_values(values := np.exp(values, dtype=np.float64))
    elif scale is ScoreScale.PERCENT or (scale is ScoreScale.CONFIDENCE and array.bounds[0] > 1):
        array = array.with_values(values := values / 100)
    low, high = array.bounds
    if not array.in_unit_interval:
        raise FedvisError(f"{array} is read as {scale}, but has the score {high if high > 1 else low:.6g}.")
    return values.clip(0, 1) if low < 0 or high > 1 else values


def score_arrays(arrays: Arrays, classes: Collection[str], plan: Options) -> Arrays:
    """Select the scores, and stack those such as `prob_cat`. `classes` are the labels' keys."""
    chosen = dict.fromkeys(select(arrays, plan, "score_columns"))
    by_class = [
        array for array in select(arrays, plan, "class_scores") if array.ndim == 1 and not array.is_text
    ]
    stacks: dict[NamedArray, NamedArray | None] = dict.fromkeys(by_class)
    for table in frames(by_class).values():
        families = class_families(table, classes)
        if len(table) > 1 and len(classes) != 2 and min(map(len, families.values())) == 1:
            prefix = re.sub(r"[^\W_]*$", "", os.path.commonprefix([a.name for a in table]))  # noqa: RUF071
            families = {
                prefix.strip(_SEPARATORS): {array.name.removeprefix(prefix): array for array in table}
            }
        for stem, members in families.items():
            first, stack = next(iter(members.values())), stack_classes(stem, members)
            is_hidden = plan.pattern and not match_pattern(stack.path, plan.pattern)
            stacks[first] = replace(stack, path=first.path) if is_hidden else stack
    scores = filter(None, (stacks.get(a, a) for a in arrays if a.shape and (a in chosen or a in stacks)))
    return [_parsed_lists(a) for a in scores if not plan.pattern or match_pattern(a.path, plan.pattern)]


def without_unmatched(arrays: Arrays, plan: Options, report: ImportReport) -> Arrays:
    """Leave out what fits the pattern but for its epoch, as `epoch_best` does. It is no feature."""
    pattern = plan.pattern or ""
    if not re.search(r"[^/]\{epoch}", pattern):
        return arrays
    alike = (array for array in arrays if match_pattern(array.path, pattern.replace("{epoch}", "*")))
    for array in (unmatched := [array for array in alike if not match_pattern(array.path, pattern)]):
        report.leave_out(array.where, "--pattern")
    return without(arrays, unmatched)


def class_families(table: Sequence[NamedArray], classes: Collection[str]) -> dict[str, dict[str, NamedArray]]:
    """Group by what is left of a name without a class at its end or, for a class in words, at its start."""
    families: dict[str, dict[str, NamedArray]] = defaultdict(dict)
    for array in table:
        name = array.name.rstrip(_SEPARATORS)
        cuts = [match.start() for match in v.TOKEN.finditer(name)] or [0]
        ends = [(name[:cut], name[cut:]) for cut in cuts]
        starts = [(name[cut:], name[:cut].rstrip(_SEPARATORS)) for cut in cuts[1:]]
        fitting = [(stem, end) for stem, end in ends if end.isdecimal() or class_key(end, classes) in classes]
        fitting += [
            (s, c) for s, c in starts if class_key(c, classes) in classes and not is_integer(class_key(c))
        ]
        stem, member = (
            fitting[0] if fitting else starts[-1] if starts and ends[-1][1] in v.SCORE else ends[-1]
        )
        families[stem.strip(_SEPARATORS)][member] = array
    return families


def stack_classes(stem: str, members: dict[str, NamedArray]) -> NamedArray:
    classes = sorted(members, key=natural) if all(map(str.isdecimal, members)) else list(members)
    columns = [members[name] for name in classes]
    is_score = v.kind_of(stem) is v.DataKind.SCORE
    name = stem if is_score else f"{re.sub(r'[_ -]?class$', '', stem)}_scores".lstrip("_")
    first = replace(columns[0], path=(*columns[0].parent, name), classes=tuple(classes), encode=None)
    if len(columns) == 1:
        return first
    return replace(first, shape=(len(first), len(columns)), load=lambda: np.c_[*(c.load() for c in columns)])


def _parsed_lists(array: NamedArray) -> NamedArray:
    """A CSV file holds a list of scores in a cell as text: "[0.1, 0.9]" or "tensor([0.1, 0.9])"."""
    if not array.is_text or array.ndim > 1 or not re.match(r"(\w+\()?\[", str(array.load()[0])):
        return array
    try:
        lists = (re.sub(r"^\w+\(|[^]]*\)$|np\.\w+\(|\)", "", str(cell)) for cell in array.load())
        return array.with_values(np.array([re.findall(r"[^][,\s]+", cell) for cell in lists], float))
    except ValueError:
        raise FedvisError(f"{array} must hold lists of numbers that are all of one length.") from None


def parse_axes(names: Sequence[str]) -> Axes:
    """The result is empty unless they name the instances, and nothing twice."""
    axes = tuple(next((axis for axis in _AXIS_WORDS if _AXIS_WORDS[axis] & v.words(n)), "1") for n in names)
    known = [axis for axis in axes if axis != "1"]
    return axes if "instance" in known and len(set(known)) == len(known) else ()


def planned_axes(array: NamedArray, plan: Options, lengths: Collection[int]) -> Axes | None:
    """Give the first of the plan's axes that fit, best those whose instances have one of the `lengths`."""
    layouts = [parse_axes(split_names(layout)) for layout in (plan.axes or "").split(";") if layout]
    if not all(layouts):
        raise FedvisError(f"--axes {plan.axes}: name instance and any of epoch, party, class, once each.")
    fitting = [
        axes
        for axes in layouts
        if len(axes) == array.ndim and all(a != "1" or n == 1 for a, n in zip(axes, array.shape, strict=True))
    ]
    return min(fitting, key=lambda axes: array.shape[axes.index("instance")] not in lengths, default=None)


class Coordinates:
    """The arrays that number the epochs and name the parties along an axis."""

    def __init__(self, keys: Keys, cubes: Sequence[NamedArray]) -> None:
        self._companions = {key: Companions(keys[key], cubes, f"{key}_column") for key in ("epoch", "party")}

    def of(self, array: NamedArray, axis: str, length: int | None = None) -> NamedArray | None:
        return self._companions[axis].of(array, length) if axis in self._companions else None

    def slices(self, array: NamedArray, axes: Axes, report: ImportReport) -> Iterator[NamedArray]:
        """Cut a cube into one array for each epoch and party."""
        names = {axis: self._names(array, axes, axis, report) for axis in ("epoch", "party") if axis in axes}
        order = [axes.index(axis) for axis in ("epoch", "party", "instance", "class") if axis in axes]
        shape = tuple(array.shape[axis] for axis in order)
        outer, inner = shape[: len(names)], shape[len(names) :]
        if math.prod(outer) > MAX_ARRAYS:
            raise FedvisError(f"{array} would be more than {MAX_ARRAYS:,} epochs times parties.")
        whole = cache(array.load) if names else array.load

        def load(index: tuple[int, ...]) -> Values:
            return np.asarray(np.moveaxis(whole(), order, range(len(order))).reshape(shape)[index])

        for index in np.ndindex(outer):
            at = {axis: names[axis][i] for axis, i in zip(names, index, strict=True)}
            epoch = parse_epoch(at["epoch"], array) if "epoch" in at else array.epoch
            party = at.get("party", array.party)
            yield replace(
                array, shape=inner, load=partial(load, index), epoch=epoch, party=party, encode=None
            )

    def _names(self, array: NamedArray, axes: Axes, axis: str, report: ImportReport) -> list[str]:
        """Without a coordinate, epochs count from 1 and parties from 0."""
        length = array.shape[axes.index(axis)]
        if coordinate := self.of(array, axis, length):
            report.note(axis, f'from "{coordinate.name}"')
            return coordinate.texts()
        if coordinate := self.of(array, axis):
            raise FedvisError(
                f"{coordinate} has {len(coordinate):,} values, which fits no axis of {array}, "
                f"{array.shape}.\nCorrect it, or leave it out with --ignore."
            )
        report.note(axis, f"numbered along axis {axes.index(axis)} of {array.name}")
        return [str(index + (axis == "epoch")) for index in range(length)]


def place_scores(
    arrays: Arrays, lengths: set[int], coordinates: Coordinates, plan: Options, report: ImportReport
) -> list[ScoreArray]:
    """Give each array, or each slice of a cube, its epoch and party. Whole numbers and text become hard."""
    slices: Arrays = []
    for array in arrays:
        axes = planned_axes(array, plan, lengths)
        if not axes and array.ndim > 1 and not array.classes:
            raise FedvisError(f"--axes {plan.axes} does not fit {array}, of the shape {array.shape}.")
        is_one_slice = axes in (("instance",), ("instance", "class")) or array.classes
        slices += coordinates.slices(array, axes, report) if axes and not is_one_slice else [array]
    _check_records_name_parties(slices)
    scores = []
    soft = set()  # A saturated model gives only 0 and 1 for a while, and is still a probabilistic one.
    for array, (epoch, party) in place_in_slots(slices, _fingerprint, plan, report).items():
        if array.is_text or not np.isnan(array.bounds[0]):  # A party with no score at all was absent.
            scores.append(ScoreArray(array, epoch, party))
            if array.has_fractions:
                soft.add((party, v.SCORE & v.words(array.name)))
    if not scores:
        raise FedvisError("Every score is missing.")

    def is_hard(score: ScoreArray) -> bool:
        array, words = score.array, v.SCORE & v.words(score.array.name)
        if array.is_text or (plan.scores_are and not soft):
            return array.is_text or plan.scores_are == ScoreScale.CLASSES
        is_whole = (score.party, words) not in soft and not words & (v.PROBABILITY | v.LOGIT - {"logit"})
        return is_whole and (array.ndim == 1 or sums_to_one(array.load(), 1))

    return [replace(score, scale=ScoreScale.CLASSES) if is_hard(score) else score for score in scores]


def _fingerprint(array: NamedArray) -> int:
    return hash(tuple(array.texts()) if array.is_text else array.load().tobytes())


def _check_records_name_parties(arrays: Arrays) -> None:
    """Among records that name their party, one that does not is like a row with an empty cell."""
    forms = {array: re.sub(r"/\[\d+]", "/[]", array.where) for array in arrays if "/[" in array.where}
    named = {form: array for array, form in forms.items() if array.party}
    for array, form in forms.items():
        if not array.party and form in named:
            raise FedvisError(f"{array} names no party, though {named[form]} does. Name it in every record.")


def best_scores(
    scores: list[ScoreArray], class_count: int, plan: Options, report: ImportReport
) -> list[ScoreArray]:
    """Keep one array for each slot: probabilities come before logits, and logits before predicted classes."""
    if plan.scores_are not in (None, *ScoreScale):
        raise FedvisError(f"--scores-are {plan.scores_are}: choose from {', '.join(ScoreScale)}.")
    logits = set(select([score.array for score in scores], plan, "logit_columns"))
    slots = defaultdict(list)
    for score in scores:
        scale = ScoreScale.LOGITS if score.array in logits else ScoreScale(plan.scores_are or score.scale)
        is_by_class = scale in (ScoreScale.CONFIDENCE, ScoreScale.TRUE_CLASS) and score.array.ndim > 1
        slots[score.slot].append(score if score.is_hard or is_by_class else replace(score, scale=scale))

    def rank(score: ScoreArray) -> tuple[bool, ...]:
        is_single = score.array.ndim == 1
        is_useless = class_count > 2 and is_single and not score.is_hard
        is_confidence = is_single and bool(v.CONFIDENCE & v.words(score.array.name))
        return is_useless, score.is_hard, is_single, is_confidence, score.scale is ScoreScale.LOGITS

    chosen = []
    for rivals in slots.values():
        best, *others = sorted(rivals, key=rank)
        for other in others:
            if rank(other) == rank(best) and not _agree(best, other):
                raise AmbiguousSource(
                    f'Both {best.array} and {other.array} could be the scores of "{best.party}".',
                    (_leaving_out(a.array, b.array) for a, b in ((other, best), (best, other))),
                )
            if not (other.is_hard and best.scale is ScoreScale.CONFIDENCE):
                report.leave_out(other.array.where, f"{best.array.name} is used in its place")
        hard = next((other.array for other in others if other.is_hard and not best.is_hard), None)
        chosen.append(replace(best, predicted=hard))
    return _without_argmax_copies(chosen, report)


def _agree(a: ScoreArray, b: ScoreArray) -> bool:
    """Predicted classes may be given twice, by number and by name."""
    is_renamed = a.is_hard and a.array.is_text != b.array.is_text
    return (
        same_partition(a.array.factors, b.array.factors)
        if is_renamed
        else equal(a.array.load(), b.array.load())
    )


def _leaving_out(array: NamedArray, other: NamedArray) -> Reading:
    name = next((part for part in array.path[::-1] if part not in other.path), array.where)
    return reading(f"{other.where} holds them", ignore=join_names([name]))


def is_argmax(classes: NamedArray, scores: NamedArray) -> bool:
    """Whether `classes` names, in any spelling, the class that the scores beside it make likeliest."""
    if classes.shape != scores.shape[:1] or scores.ndim > 2:
        return False
    values = scores.load()
    edge = 0.5 if scores.in_unit_interval else 0
    return same_partition(classes.factors, factorize(values.argmax(1) if values.ndim > 1 else values >= edge))


def _without_argmax_copies(scores: list[ScoreArray], report: ImportReport) -> list[ScoreArray]:
    """`cnn_classes` or `predicted` beside `cnn` is no party of its own."""
    soft = defaultdict(list)
    for score in (score for score in scores if not score.is_hard):
        soft[score.epoch, score.array.party].append(score)

    def is_copy(hard: ScoreArray, other: ScoreArray) -> bool:
        is_generic = any(v.has_only(score.array.name, v.AROUND_SCORE) for score in (hard, other))
        is_beside = hard.array.parent == other.array.parent and v.kind_of(hard.array.name) is not None
        is_akin = hard.party.startswith(other.party) or (is_generic and is_beside)
        return is_akin and is_argmax(hard.array, other.array)

    kept = []
    for score in scores:
        others = soft[score.epoch, score.array.party] if score.is_hard else []
        if original := next((other for other in others if is_copy(score, other)), None):
            report.leave_out(score.array.where, f"repeats the argmax of {original.array.name}")
        else:
            kept.append(score)
    return kept
