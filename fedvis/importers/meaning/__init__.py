"""Stage 4: decide what the numbers mean: their scale, their classes, and the instances that they are for."""

from dataclasses import dataclass

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import spellings
from fedvis.importers.finding import Found
from fedvis.importers.job import Job
from fedvis.importers.matching import match_instances
from fedvis.importers.matching.instances import Instances, merged_labels, truth_of
from fedvis.importers.meaning.classes import classes_of
from fedvis.importers.meaning.descriptions import Descriptions, describe
from fedvis.importers.meaning.disagreement import tell_disagreement
from fedvis.importers.meaning.order import Order, settle_order
from fedvis.importers.meaning.rivals import best_of_each
from fedvis.importers.meaning.scales import with_scales
from fedvis.importers.names.words import Kind
from fedvis.importers.score import Scale, Score, Slot
from fedvis.importers.values import NO_LABEL, Values
from fedvis.words import listed


@dataclass(frozen=True)
class Scoring:
    instances: Instances
    order: Order
    labels: Values  # (instances,), indices into `order.final_names`; -1 unknown
    descriptions: Descriptions
    scores: dict[Slot, Score]


def interpret(found: Found, job: Job) -> Scoring:
    many_classes = len(spellings(found.labels).keys() - NO_LABEL) > 2
    scores = best_of_each(with_scales(found.scores, job), many_classes, job)
    if not scores:
        raise FedvisError("Every score is missing.")
    arrays = [score.array for score in scores]
    instances = match_instances(arrays, found.labels, found.kinds[Kind.ID], found.describing, job)
    used = set(instances.labels)
    for label in found.labels:
        if label not in used:
            job.leave_out(label, "other labels")

    classes = classes_of(scores, instances.labels, found.kinds[Kind.CLASSES], job)
    labels = merged_labels(instances, classes)
    order = settle_order(classes, scores, truth_of(instances, labels), job)
    if order.classes is not classes:
        labels = merged_labels(instances, order.classes)
    labels = np.nan_to_num(1 - labels if order.positive == 0 else labels, nan=-1).astype(np.int16)

    _tell(scores, instances, order, labels, job)
    tell_disagreement(scores, instances, order, job)
    descriptions = describe(found, instances, labels, job)
    return Scoring(instances, order, labels, descriptions, {score.slot: score for score in scores})


def _tell(scores: list[Score], instances: Instances, order: Order, labels: Values, job: Job) -> None:
    job.say("instances", f"{instances.size:,}, {instances.how}")
    job.say("label", listed(array.name for array in instances.labels) or "none")
    job.say("label", f"classes {listed(order.final_names)}")
    if unknown := np.count_nonzero(labels < 0):
        job.say("label", f"{unknown:,} unknown")
    for scale in dict.fromkeys(score.scale for score in scores):
        what = "predicted classes" if scale is Scale.CLASSES else scale
        job.say("score", f"{what} in {listed((s.array.name for s in scores if s.scale is scale), 3)}")
    if given := [score.predicted.name for score in scores if score.predicted]:
        job.say("score", f"each for the class in {listed(given, 3)}")
    if order.positive is not None:
        job.say("positive class", order.final_names[1])
