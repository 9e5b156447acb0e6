"""Stage 3: find the labels and the scores among the arrays, and whose each array of scores is."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, spellings
from fedvis.importers.finding.axes import find_axes, stated_axes
from fedvis.importers.finding.cubes import Coordinates
from fedvis.importers.finding.labels import take_labels
from fedvis.importers.finding.logs import is_logged
from fedvis.importers.finding.scores import take_scores
from fedvis.importers.job import Job
from fedvis.importers.matching.ids import with_shared_keys
from fedvis.importers.names.kinds import Kinds, sort_by_kind
from fedvis.importers.names.patterns import is_called, is_spelled_by
from fedvis.importers.names.places import places
from fedvis.importers.names.words import Kind
from fedvis.importers.score import Score
from fedvis.importers.values import NO_LABEL
from fedvis.words import listed

_DESCRIBING = (
    None,
    Kind.TEXT,
    Kind.FEATURES,
    Kind.IMAGES,
    Kind.OWNER,
    Kind.PARTY,
    Kind.METRIC,
    Kind.EXAMPLES,
)


@dataclass(frozen=True)
class Found:
    scores: list[Score]  # empty in a run of logged metrics only
    labels: list[Array]
    describing: list[Array]  # what may tell more about the instances
    logged: list[Array]
    kinds: Kinds  # all but scores, labels and what is logged
    coordinates: Coordinates


def find(arrays: list[Array], job: Job) -> Found:
    arrays = with_shared_keys(arrays, job)
    logged = dict.fromkeys(array for array in arrays if is_logged(array) and not _is_asked_for(array, job))
    kinds = sort_by_kind([array for array in arrays if array not in logged], job)
    labels = take_labels(kinds, job)
    scored = take_scores(kinds, labels, job)
    coordinates = Coordinates(kinds, scored or list(logged), job)
    if not scored:
        if labels or any(array.column for array in kinds[None]):
            raise _no_scores(arrays, job)
        return Found([], [], [], list(logged), kinds, coordinates)
    if not labels and not job.label_column:
        raise _no_labels(scored, kinds[None])
    sliced = _sliced(scored, labels, kinds[Kind.ID], coordinates, job)
    scores = _placed(sliced, kinds, job)
    describing = {array for kind in _DESCRIBING for array in kinds[kind]} - coordinates.used
    return Found(scores, labels, [a for a in arrays if a in describing], list(logged), kinds, coordinates)


def _is_asked_for(array: Array, job: Job) -> bool:
    named = is_called(array.path, job.score_columns) or is_spelled_by(array.path, job.pattern)
    return array.ndim > 0 and named


def _no_scores(arrays: Sequence[Array], job: Job) -> FedvisError:
    missed = f"No array matches --pattern {job.pattern}" if job.pattern else "No scores were found"
    names = listed((array.where for array in arrays), 12)
    return FedvisError(f"{missed} among {names}.\nName them with --score-columns or --pattern.")


def _no_labels(scores: Sequence[Array], unnamed: Sequence[Array]) -> FedvisError:
    discrete = [array.name for array in unnamed if array.ndim == 1 and len(array.distinct()) <= 20]
    hint = f" (perhaps {listed(discrete, 4)})" if discrete else ""
    return FedvisError(
        f"There are scores ({listed(scores, 2)}), but no labels.\n"
        f"Name them with --label-column{hint}, or do without by --label-column none."
    )


def _sliced(
    scored: list[Array], labels: list[Array], ids: list[Array], coordinates: Coordinates, job: Job
) -> list[Array]:
    """One array for each epoch and party."""
    stated = stated_axes(job)
    if stated and len(stated) not in {array.ndim for array in scored}:
        raise FedvisError(f"--axes {job.axes} does not fit {scored[0]}, of the shape {scored[0].shape}.")
    if all(array.ndim == 1 for array in scored):
        return scored
    lengths = {array.shape[0] for array in labels + ids}
    classes = len(spellings(labels).keys() - NO_LABEL)
    arrays = []
    for array, place in zip(scored, places(scored, job.pattern), strict=True):
        if array.ndim == 1 or array.classes:
            arrays.append(array)
            continue
        axes = find_axes(array, stated, place, lengths, classes, coordinates)
        if {"epoch", "party"} & set(axes):
            job.say("score", f"axes {', '.join(filter(None, axes))}")
        arrays += coordinates.slices(array, axes, job)
    return arrays


def _refuse_nameless_records(arrays: list[Array]) -> None:
    """Among records that name their party, one that does not is like a row with an empty cell."""

    def form(array: Array) -> tuple[str, ...]:
        return tuple("" if part.startswith("[") else part for part in array.path)

    named = {form(array): array for array in arrays if array.party}
    for array in arrays:
        if not array.party and "" in form(array) and (other := named.get(form(array))):
            raise FedvisError(f"{array} names no party, though {other} does. Name it in every record.")


def _placed(arrays: list[Array], kinds: Kinds, job: Job) -> list[Score]:
    _refuse_nameless_records(arrays)
    found = places(arrays, job.pattern)
    has_epochs = any(place.epoch is not None for place in found)
    scores, has_parties = [], False
    for array, place in zip(arrays, found, strict=True):
        if has_epochs and place.epoch is None:
            job.leave_out(array, "of no epoch")
        else:
            scores.append(Score(array, 1 if place.epoch is None else place.epoch, place.name))
            has_parties |= bool(place.party)
    if not has_parties and not job.party_column:
        for owner in kinds[Kind.OWNER] + kinds[Kind.PARTY]:
            if owner.column and owner.home == scores[0].array.home and len(owner.distinct()) > 1:
                raise FedvisError(
                    f"{owner} may name the model that gave each score, or where each instance comes from.\n"
                    f"Say which with --party-column {owner.name}, or --party-column none."
                )
    if has_epochs and scores[-1].array.epoch is None:
        job.say("epoch", f"from paths such as {scores[-1].array.where}")
    return scores
