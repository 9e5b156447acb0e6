"""Pick out the arrays that hold scores: by the user's options, by their names, or by their values."""

import re
from functools import cache

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, spellings
from fedvis.importers.finding.candidates import Form, form_of, likely_scores
from fedvis.importers.finding.stacks import stack_classes
from fedvis.importers.job import Job
from fedvis.importers.matching import match_instances
from fedvis.importers.matching.instances import Classes, Truth, merged_labels, truth_of
from fedvis.importers.names.kinds import Kinds, describes_instances
from fedvis.importers.names.patterns import matches
from fedvis.importers.names.places import names_an_epoch
from fedvis.importers.names.words import Kind


def take_scores(kinds: Kinds, labels: list[Array], job: Job) -> list[Array]:
    """Remove the scores from `kinds`. What only looked like them joins the unnamed arrays."""
    classes = set(spellings(labels))
    named = list(map(_unbracketed, kinds.pop(Kind.SCORE, [])))
    paths = {array.path for array in named}
    eligible: list[Array] = []
    for array in named + kinds.pop(None, []):
        allowed = array.path in paths if job.score_columns else not describes_instances(array)
        fits = not job.pattern or matches(array.path, job.pattern)
        (eligible if allowed and fits else kinds[None]).append(array)
    eligible = stack_classes(eligible, classes, job.pattern)
    named = [array for array in eligible if array.classes or array.path in paths]
    unnamed = [array for array in eligible if not array.classes and array.path not in paths]

    lengths = {array.shape[0] for array in labels + kinds[Kind.ID]}
    fitting = [a for a in unnamed if a.ids or not labels or lengths & set(a.shape) or _lies_in_an_epoch(a)]
    if labels or named:
        likely = likely_scores(fitting, named, classes, _evidence(fitting + named, labels, kinds, job))
    else:
        likely = [array for array in fitting if array.has_fractions]
    names = {(array.name, array.column) for array in likely}  # so that one cut short is refused, not left out
    others = dict.fromkeys(array for array in unnamed if (array.name, array.column) not in names)
    kinds[None] += others
    return [array for array in eligible if array not in others]


def _unbracketed(array: Array) -> Array:
    """A CSV file holds a list of scores in a cell as text: "[0.1, 0.9]" or "tensor([0.1, 0.9])"."""
    if not array.is_text or array.ndim > 1 or not re.match(r"(\w+\()?\[", str(array.load()[0])):
        return array
    try:
        lists = (re.sub(r"^\w+\(|[^]]*\)$|np\.\w+\(|\)", "", str(cell)) for cell in array.load())
        return array.holding(np.array([re.findall(r"[^][,\s]+", cell) for cell in lists], float))
    except ValueError:
        raise FedvisError(f"{array} must hold lists of numbers that are all of one length.") from None


def _lies_in_an_epoch(array: Array) -> bool:
    return names_an_epoch(array.path) and array.ndim == 1 and form_of(array, set()) is Form.PROBABILITY


def _evidence(arrays: list[Array], labels: list[Array], kinds: Kinds, job: Job) -> Truth:
    """The labels of each array's rows, as far as rows can be matched before the scores are known."""
    keys = list(spellings(labels))
    classes = Classes(keys, {key: index for index, key in enumerate(keys)})

    @cache
    def matched() -> Truth:
        vectors = [array for array in arrays if array.ndim == 1] or labels
        try:
            instances = match_instances(vectors, labels, kinds[Kind.ID], kinds[Kind.TEXT], job)
            return truth_of(instances, merged_labels(instances, classes))
        except FedvisError:
            return lambda array: None

    return lambda array: matched()(array) if labels else None
