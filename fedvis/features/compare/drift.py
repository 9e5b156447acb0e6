"""What the weights say of a method: how far its clients drift apart, and whether another moved alike."""

import math
from collections.abc import Sequence

import numpy as np

from fedvis.errors import FedvisError
from fedvis.evaluation.cache import cached
from fedvis.features.weights.compute import (
    cosines,
    global_with_weights,
    local_parties,
    trained_shapes,
    update_epochs,
    updates,
)
from fedvis.kernels.tensors import gram_around
from fedvis.run import Run

_SAMPLED_EPOCHS = 5


@cached
def client_drift(run: Run, until: int | None) -> tuple[float, float]:
    """Give the RMS distance of the clients' updates from their mean, and the mean cosine between them.

    Both are averaged over a few epochs that are spread evenly through the run.
    """
    epochs = [epoch for epoch in update_epochs(run) if until is None or epoch <= until]
    places = np.linspace(0, len(epochs) - 1, min(len(epochs), _SAMPLED_EPOCHS)).round().astype(int)
    measured = []
    for epoch in (epochs[place] for place in places):
        result = updates(run, epoch)
        local = np.isin(result.parties, [party.name for party in local_parties(run, epoch)])
        if len(gram := result.gram[np.ix_(local, local)]) > 1 and np.isfinite(gram).all():
            distance = math.sqrt(max(gram.diagonal().mean() - gram.mean(), 0))
            measured.append((distance, cosines(gram)[np.triu_indices(len(gram), 1)].mean()))
    distance, cosine = np.mean(measured, axis=0).tolist() if measured else (math.nan, math.nan)
    return distance, cosine


def path_cosine(one: Run, other: Run, until: int | None) -> float:
    """Give the cosine between the two global models' whole moves; NaN unless both start as one model."""
    shared = sorted(set(_weighted_epochs(one, until)) & set(_weighted_epochs(other, until)))
    if len(shared) < 2:
        return math.nan
    start, other_start, *ends = (
        run.weights(epoch, run.main_global(epoch) or "") or {}
        for epoch in (shared[0], shared[-1])
        for run in (one, other)
    )
    try:
        gram = gram_around(start, [other_start, *ends], trained_shapes(start))
    except FedvisError:  # The networks differ, or one has diverged.
        return math.nan
    return float(cosines(gram)[1, 2]) if gram[0, 0] <= 1e-8 * gram[1, 1] else math.nan


def _weighted_epochs(run: Run, until: int | None) -> Sequence[int]:
    return [n for n in run.epochs if (until is None or n <= until) and global_with_weights(run, n)]
