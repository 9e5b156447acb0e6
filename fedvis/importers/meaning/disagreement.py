"""Tell where a source's own predicted classes are not those that its scores give."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Conflict, Instances
from fedvis.importers.meaning.order import Order
from fedvis.importers.score import Scale, Score
from fedvis.words import counted, listed


def tell_disagreement(scores: Sequence[Score], instances: Instances, order: Order, job: Job) -> None:
    differing: dict[str, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(instances.size, bool))
    names: dict[str, None] = {}  # by which --score-columns finds the predicted classes
    only_ties = True
    for score in scores:
        if not score.stated or instances.rows_of(score.stated) is None:
            continue
        names[next((p for p in score.stated.path[::-1] if p not in score.array.path), score.stated.name)] = (
            None
        )
        with suppress(Conflict, FedvisError):  # what is left out need not be sound
            differs, ties = _compared(score, instances, order)
            if differs.any():
                differing[score.party] |= differs
                only_ties &= bool(ties[differs].all())
    if not differing:
        return
    counts = {party: int(differs.sum()) for party, differs in differing.items()}
    (first, most), *others = sorted(counts.items(), key=lambda item: -item[1])
    where = listed([f"{counted(most, 'instance')} of {first}", *(f"{n:,} of {p}" for p, n in others)], 12)
    if order.positive is None:
        rule = "fedvis predicts the first class with the highest score"
        why = "There, classes tie" if only_ties else "Your predictions follow another rule"
    else:
        rule = "fedvis counts a probability at or above 0.5 as positive"
        why = "There, the probability is exactly 0.5" if only_ties else "Your predictions follow another rule"
    job.say(
        "predictions",
        f"{listed(names, 3)} and the scores disagree on {where}, so figures may differ from yours. "
        f'{why}; {rule}. To use your predictions instead, add --score-columns "{",".join(names)}"',
    )


def _compared(
    score: Score, instances: Instances, order: Order
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each instance, whether the two disagree, and whether the scores are a tie."""
    assert score.stated
    hard = Score(score.stated, score.epoch, score.party, Scale.CLASSES)
    theirs, ours = (instances.spread(s.array, order.values(s).astype(np.float32)) for s in (hard, score))
    if ours.ndim == 1:
        edge = 0 if score.scale is Scale.LOGITS else 0.5
        return ~np.isnan(ours + theirs) & ((ours >= edge) != (theirs == 1)), ours == edge
    known = ~np.isnan(ours[:, 0] + theirs[:, 0])
    stated = theirs.argmax(axis=1)
    return known & (ours.argmax(axis=1) != stated), ours[np.arange(len(ours)), stated] == ours.max(axis=1)
