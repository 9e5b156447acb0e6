"""From named arrays to a plan of the run: whose scores are where, and what they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Account, Array, Values, coded, listed, spelled, split_option
from fedvis.importers.candidates import Form, Truth, describes_instances, form_of, likely_scores
from fedvis.importers.classes import Classes, class_key, find_classes, spellings
from fedvis.importers.cubes import Coordinates, find_axes, stated_axes
from fedvis.importers.descriptions import Descriptions, describe
from fedvis.importers.instances import Conflict, Instances, match_instances
from fedvis.importers.kinds import Sorted, sort_by_kind
from fedvis.importers.labels import take_labels
from fedvis.importers.logs import Log, Slot, is_logged, read_logs
from fedvis.importers.options import Options
from fedvis.importers.order import Order, settle_order
from fedvis.importers.paths import Place, matches, names_an_epoch, places
from fedvis.importers.scores import Scale, Score, best_of_each, with_scales
from fedvis.importers.stacks import stack_classes
from fedvis.importers.words import Kind


@dataclass(frozen=True)
class Scoring:
    instances: Instances
    order: Order
    labels: Values  # (instances,), indices into `order.final`; -1 unknown
    descriptions: Descriptions
    scores: dict[Slot, Score]


@dataclass(frozen=True)
class Plan:
    scoring: Scoring | None  # None in a run of logged metrics only
    logs: dict[Slot, Log]


def plan_run(arrays: Sequence[Array], options: Options, account: Account) -> Plan:
    wanted = {a for a in arrays if a.shape and a.is_called(options.score_columns)}
    logged = dict.fromkeys(array for array in arrays if is_logged(array) and array not in wanted)
    kinds = sort_by_kind([array for array in arrays if array not in logged], options)
    labels = take_labels(kinds, options, account)
    found = _find_scores(kinds, labels, options, account)
    coordinates = Coordinates(kinds, found or list(logged), options)
    if not found:
        if labels or any(array.column for array in kinds[None]):
            raise _no_scores(kinds, options)
        return Plan(None, read_logs(list(logged), [], coordinates, account))
    if not labels and not options.label_column:
        discrete = [a.name for a in kinds[None] if len(a.shape) == 1 and len(coded(a.load())[1]) <= 20]
        raise FedvisError(
            f"There are scores ({listed(found, 2)}), but no labels.\nName them with --label-column"
            + (f" (perhaps {listed(discrete, 4)})" if discrete else "")
            + ", or do without by --label-column none."
        )
    scores = _place_scores(found, labels, kinds, coordinates, options, account)
    describing = {array for kind in _DESCRIBING for array in kinds[kind]} - coordinates.used
    others = [array for array in arrays if array in describing]
    scoring = _scoring(scores, labels, others, kinds, options, account)
    return Plan(scoring, read_logs(list(logged), list(scoring.scores), coordinates, account))


_DESCRIBING = (
    Kind.TEXT,
    Kind.FEATURES,
    Kind.IMAGES,
    Kind.OWNER,
    Kind.PARTY,
    Kind.METRIC,
    Kind.EXAMPLES,
    None,
)


def _no_scores(kinds: Sorted, options: Options) -> FedvisError:
    names = listed((array.name for arrays in kinds.values() for array in arrays), 12)
    missed = f"No array matches --pattern {options.pattern}" if options.pattern else "No scores were found"
    return FedvisError(
        f"{missed}{names and ' among ' + names}.\nName them with --score-columns or --pattern."
    )


def _find_scores(kinds: Sorted, labels: list[Array], options: Options, account: Account) -> list[Array]:
    """Remove the scores from `kinds`."""
    classes = set(spellings(labels))
    named, unnamed = kinds.pop(Kind.SCORE, []), kinds.pop(None, [])
    order = {array.path: array for array in named}
    if options.pattern:
        kinds[None] = [array for array in named + unnamed if not matches(array.path, options.pattern)]
        named, unnamed = (
            [a for a in arrays if matches(a.path, options.pattern)] for arrays in (named, unnamed)
        )
    kinds[None] += [array for array in named if describes_instances(array) and not options.score_columns]
    named = [array for array in named if not describes_instances(array) or options.score_columns]
    if options.score_columns:
        kinds[None] += unnamed
        return stack_classes(named, classes, options)
    stacked = stack_classes([a for a in named + unnamed if not describes_instances(a)], classes, options)
    kinds[None] += filter(describes_instances, unnamed)
    named = [array for array in stacked if array.classes or array.path in order]
    unnamed = [array for array in stacked if not array.classes and array.path not in order]
    lengths = {array.shape[0] for array in labels + kinds[Kind.ID]}
    fitting = [a for a in unnamed if a.ids or not labels or lengths & set(a.shape) or _lies_in_an_epoch(a)]
    truth = _provisional_truth([a for a in fitting + named if len(a.shape) == 1], labels, kinds, options)
    likely = likely_scores(fitting, named, classes, truth) if labels or options.label_column or named else []
    likely = likely or [a for a in fitting if not labels and not named and _could_be_scores(a)]
    names = {(array.name, array.column) for array in likely}  # so that one cut short is refused, not left out
    kinds[None] += [array for array in unnamed if (array.name, array.column) not in names]
    return [a for a in stacked if a.classes or a.path in order or (a.name, a.column) in names]


def _lies_in_an_epoch(array: Array) -> bool:
    return names_an_epoch(array.path) and len(array.shape) == 1 and form_of(array, set()) is Form.PROBABILITY


def _could_be_scores(array: Array) -> bool:
    return not array.is_text and array.load().dtype.kind == "f"


def _provisional_truth(arrays: list[Array], labels: list[Array], kinds: Sorted, options: Options) -> Truth:
    """The labels as evidence of what is a score. Where rows cannot be matched yet, there is none."""

    @cache
    def matched() -> Truth:
        keys = list(spellings(labels))
        try:
            instances = match_instances(arrays, labels, kinds[Kind.ID], [], options)
            return _truth(
                instances, _merged_labels(instances, Classes(keys, {k: i for i, k in enumerate(keys)}))
            )
        except FedvisError:
            return lambda array: None

    return lambda array: matched()(array) if labels and len(array.shape) == 1 else None


def _truth(instances: Instances, labels: Values) -> Truth:
    return lambda array: None if (rows := instances.rows_of(array)) is None else labels[rows]


def _merged_labels(instances: Instances, classes: Classes) -> Values:
    merged = np.full(instances.size, np.nan, np.float32)
    for array in instances.labels:
        try:
            instances.spread(array, classes.indices(array, array.load()), merged)
        except Conflict as which:
            raise FedvisError(
                f"{array}: {which} comes twice, with different labels.\n"
                "If that column is not the id of an instance, name the right one with --id-column."
            ) from None
    return merged


def _place_scores(
    found: list[Array],
    labels: list[Array],
    kinds: Sorted,
    coordinates: Coordinates,
    options: Options,
    account: Account,
) -> list[Score]:
    lengths = {array.shape[0] for array in labels + kinds[Kind.ID]}
    classes = len(set(spellings(labels)) - {"-1", "-100"})
    if (axes := stated_axes(options)) and len(axes) not in {len(array.shape) for array in found}:
        raise FedvisError(f"--axes {options.axes} does not fit {found[0]}, of the shape {found[0].shape}.")
    whole = places(found, options.pattern) if any(len(array.shape) > 1 for array in found) else []
    arrays = []
    for index, array in enumerate(found):
        if len(array.shape) == 1 or array.classes:
            arrays.append(array)
            continue
        axes = find_axes(array, whole[index], lengths, classes, coordinates, options)
        if {"epoch", "party"} & set(axes):
            account.say("score", f"axes {', '.join(filter(None, axes))}")
        arrays += coordinates.slices(array, axes, account)
    located = list(zip(arrays, places(arrays, options.pattern), strict=True))
    if any(place.epoch is not None for _, place in located):
        for array, place in located:
            if place.epoch is None:
                account.leave_out(array, "of no epoch")
        located = [(array, place) for array, place in located if place.epoch is not None]
    _check_lone_party(located, kinds, options)
    for array, place in located[-1:]:
        if place.epoch is not None and array.epoch is None:
            account.say("epoch", f"from paths such as {'/'.join(array.path)}")
    return [Score(array, 1 if place.epoch is None else place.epoch, place.name) for array, place in located]


def _check_lone_party(located: list[tuple[Array, Place]], kinds: Sorted, options: Options) -> None:
    if options.party_column or any(place.party for _, place in located):
        return
    for owner in kinds[Kind.OWNER] + kinds[Kind.PARTY]:
        if owner.column and owner.path[:-1] == located[0][0].path[:-1] and len(coded(owner.load())[1]) > 1:
            raise FedvisError(
                f"{owner} may name the model that gave each score, or where each instance comes from.\n"
                f"Say which with --party-column {owner.name}, or --party-column none."
            )


def _scoring(
    scores: list[Score],
    labels: list[Array],
    others: list[Array],
    kinds: Sorted,
    options: Options,
    account: Account,
) -> Scoring:
    many = len(set(spellings(labels)) - {"-1", "-100"}) > 2
    scores = best_of_each(with_scales(scores, options), many, account)
    if not scores:
        raise FedvisError("Every score is missing.")
    instances = match_instances([s.array for s in scores], labels, kinds[Kind.ID], kinds[Kind.TEXT], options)
    for label in set(labels) - set(instances.labels):
        account.leave_out(label, "other labels")
    hard = [score.array for score in scores if score.width is None]
    width = max((score.width for score in scores if score.width), default=None)
    labelled = spellings(instances.labels)
    classes = find_classes(labelled, spellings(hard), width, _class_names(scores, labelled, kinds, options))
    truth = _truth(instances, _merged_labels(instances, classes))
    order = settle_order(classes, scores, truth, options, account)
    merged = _merged_labels(instances, order.classes)
    final = np.nan_to_num(1 - merged if order.positive == 0 else merged, nan=-1).astype(np.int16)

    unknown = f"; {count:,} unknown" if (count := np.count_nonzero(final < 0)) else ""
    account.say("instances", f"{instances.size:,}, {instances.how}")
    account.say(
        "label",
        f"{listed(a.name for a in instances.labels) or 'none'}; classes {listed(classes.names)}{unknown}",
    )
    for scale in dict.fromkeys(score.scale for score in scores):
        what = "predicted classes" if scale is Scale.CLASSES else scale
        account.say("score", f"{what} in {listed((s.array.name for s in scores if s.scale is scale), 3)}")
    if order.positive is not None:
        account.say("positive class", order.classes.names[order.positive])
    others += [array for array in kinds[Kind.ID] if array.column]
    descriptions = describe(others, kinds, instances, final, options, account)
    return Scoring(instances, order, final, descriptions, {(s.epoch, s.party): s for s in scores})


def _class_names(scores: list[Score], labelled: dict[str, str], kinds: Sorted, options: Options) -> list[str]:
    if options.class_names:
        return split_option(options.class_names)
    for array in kinds[Kind.CLASSES]:
        if len(array.shape) == 1 and array.shape[0] > 1:
            return list(map(spelled, array.load().tolist()))
    for score in scores:
        names = score.array.classes or ()
        if len(names) > 1 and not any(name.isdecimal() for name in names):
            keys = [class_key(name) or name for name in names]
            if set(labelled) <= set(keys) or all(key.lstrip("-").isdecimal() for key in labelled):
                return [labelled.get(key, name) for key, name in zip(keys, names, strict=True)]
    return []
