"""From a party to the instances that it damaged."""

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Mask
from fedvis.errors import FedvisError, Lacking
from fedvis.queries.scores import scored_parties
from fedvis.queries.selecting import count, evaluate
from fedvis.queries.weights.dropping import as_recorded, averaging, scores_without
from fedvis.queries.weights.updates import previous
from fedvis.run import Run
from fedvis.view.answers import Damaged


@evaluate.register
def _damaged(selection: Damaged, run: Run) -> Mask:
    run, epoch, party = as_recorded(run), selection.epoch, selection.party
    if selection.replayed:
        good, bad = scores_without(run, epoch, (party,)), run.scores(epoch, averaging(run, epoch).result)
    else:
        bad, before = run.scores(epoch, party), previous(run, epoch)
        start = next(each.start for each in run.roster(epoch) if each.name == party)
        if before is None or start not in scored_parties(run, before):
            raise Lacking(f"The model that {party} started from in epoch {epoch} has no scores.")
        good = run.scores(before, start)
    right, wrong = _says(good, selection.threshold), _says(bad, selection.threshold)
    return (run.labels >= 0) & (right == run.labels) & (wrong >= 0) & (wrong != run.labels)


def _says(scores: NDArray[np.float32], threshold: float) -> NDArray[np.int64]:
    """-1 where there is no score."""
    if scores.ndim == 1:
        return np.where(np.isnan(scores), -1, scores >= np.float32(threshold))
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


def damage(run: Run, party: str, threshold: float = 0.5) -> Damaged | None:
    """In the party's last epoch: its harm to the global model if that can be replayed, else to its own."""
    run = as_recorded(run)
    epoch = max(each for each in run.epochs if any(member.name == party for member in run.roster(each)))
    for replayed in (True, False):
        selection = Damaged(party, epoch, threshold, replayed)
        try:
            if replayed and not (run.has_model and averaging(run, epoch).exact):
                continue
            if count(run, selection):
                return selection
        except FedvisError:  # The run lacks what this form needs.
            continue
    return None
