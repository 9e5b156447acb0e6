"""From named arrays to a plan of the run: whose scores are where, and what they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Account, Array, Values, coded, listed, spelled, split_option
from fedvis.importers.classes import check_predictions, class_key, find_classes, spellings
from fedvis.importers.cubes import Coordinates, find_axes, stated_axes
from fedvis.importers.descriptions import Descriptions, describe
from fedvis.importers.finding import take_scores
from fedvis.importers.instances import Instances, match_instances
from fedvis.importers.keys import with_shared_keys
from fedvis.importers.kinds import Sorted, sort_by_kind
from fedvis.importers.labels import merged_labels, take_labels, truth_of
from fedvis.importers.logs import Log, Slot, is_logged, read_logs
from fedvis.importers.options import Options
from fedvis.importers.order import Order, settle_order
from fedvis.importers.paths import Place, is_spelled_by, places
from fedvis.importers.scores import Scale, Score, best_of_each, with_scales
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
    arrays = with_shared_keys(arrays, options)
    wanted = {a for a in arrays if a.shape and a.is_called(options.score_columns)}
    wanted |= {a for a in arrays if a.shape and is_spelled_by(a.path, options.pattern)}
    logged = dict.fromkeys(array for array in arrays if is_logged(array) and array not in wanted)
    kinds = sort_by_kind([array for array in arrays if array not in logged], options)
    labels = take_labels(kinds, options, account)
    found = take_scores(kinds, labels, options)
    coordinates = Coordinates(kinds, found or list(logged), options)
    if not found:
        if labels or any(array.column for array in kinds[None]):
            raise _no_scores(arrays, options)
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


def _no_scores(arrays: Sequence[Array], options: Options) -> FedvisError:
    names = listed(("/".join(array.path) for array in arrays), 12)
    missed = f"No array matches --pattern {options.pattern}" if options.pattern else "No scores were found"
    return FedvisError(
        f"{missed}{names and ' among ' + names}.\nName them with --score-columns or --pattern."
    )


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
    instances = match_instances([s.array for s in scores], labels, kinds[Kind.ID], others, options)
    for label in set(labels) - set(instances.labels):
        account.leave_out(label, "other labels")
    hard = [score.predicted or score.array for score in scores if score.width is None or score.predicted]
    width = max((score.width for score in scores if score.width), default=None)
    labelled = spellings(instances.labels)
    predicted, names = spellings(hard), _class_names(scores, labelled, kinds, options)
    if not names and options.scores_are != Scale.CLASSES:
        check_predictions(labelled, predicted)
    classes = find_classes(labelled, predicted, width, names)
    truth = truth_of(instances, merged_labels(instances, classes))
    order = settle_order(classes, scores, truth, options, account)
    merged = merged_labels(instances, order.classes)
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
    if given := [score.predicted.name for score in scores if score.predicted]:
        account.say("score", f"each for the class in {listed(given, 3)}")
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
