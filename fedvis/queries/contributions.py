"""What each party adds to an epoch's average."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis import coalitions
from fedvis.errors import Lacking
from fedvis.inference.runs import model_of, party_network
from fedvis.progress import steps
from fedvis.queries.cache import remembered_by_epoch
from fedvis.queries.dropping import Averaging, as_recorded, averaged_parties, averaging
from fedvis.queries.sampling import SAMPLE, sample
from fedvis.queries.scores import chosen_epoch
from fedvis.queries.updates import previous, weights_of
from fedvis.run import Run


class Method(StrEnum):
    LEAVE_ONE_OUT = "leave one out"
    SHAPLEY = "Shapley"


class Worth(StrEnum):
    ACCURACY = "accuracy"
    LOSS = "loss"


@dataclass(frozen=True, eq=False)
class Contributions:
    """Above zero a party helps: it raises the accuracy, or lowers the loss, by that much."""

    epoch: int
    method: Method
    averaging: Averaging
    classes: tuple[str, ...]
    instances: NDArray[np.int64]  # (1 + classes,): all, then by class
    values: NDArray[np.float64]  # (parties, 2, 1 + classes): accuracy and loss; NaN for an absent class
    errors: NDArray[np.float64]  # the standard errors of sampled Shapley values; else zero

    @property
    def parties(self) -> tuple[str, ...]:
        return self.averaging.parties

    def of(self, worth: Worth) -> NDArray[np.float64]:
        """(parties, 1 + classes)"""
        return self.values[:, list(Worth).index(worth)]


def contributions(
    run: Run, epoch: int | None = None, method: Method | str = Method.LEAVE_ONE_OUT, instances: int = SAMPLE
) -> Contributions:
    """One epoch's, on a fixed sample of the labelled instances. It needs the model and the weights."""
    return _contributions(as_recorded(run), chosen_epoch(run, epoch), Method(method), instances)


def contribution_history(run: Run, method: Method, instances: int = SAMPLE) -> tuple[Contributions, ...]:
    """Every epoch that has an average to take apart and, for Shapley values, a start."""
    epochs = [
        epoch
        for epoch in run.epochs
        if len(averaged_parties(run, epoch)) > 1 and (method is Method.LEAVE_ONE_OUT or _start(run, epoch))
    ]
    asked = epochs or [chosen_epoch(run, None)]  # With none, the last one says what is lacking.
    return tuple(
        contributions(run, epoch, method, instances) for epoch in steps(asked, "Replaying the epochs")
    )


def _start(run: Run, epoch: int) -> tuple[int, str] | None:
    if (before := previous(run, epoch)) is None:
        return None
    main = run.main_global(before)
    return next(((before, p.name) for p in run.roster(before) if p.name == main and p.has_weights), None)


@remembered_by_epoch
def _contributions(run: Run, epoch: int, method: Method, instances: int) -> Contributions:
    from fedvis.inference.losses import cross_entropy, logits
    from fedvis.inference.model import Network

    model, found, taken = model_of(run), averaging(run, epoch), sample(run, instances)
    feed = party_network(run, epoch, found.result).feed
    start = _start(run, epoch)
    if method is Method.SHAPLEY and not start:
        raise Lacking(
            f"Shapley values need the global weights from before epoch {epoch}. Log them as an epoch."
        )
    stacks = {
        name: np.empty((len(found.parties), *tensor.shape), tensor.dtype) for name, tensor in feed.items()
    }
    for row, party in enumerate(found.parties):
        for name, tensor in model.using(weights_of(run, epoch, party)).feed.items():
            stacks[name][row] = tensor
    counts = np.bincount(taken.labels, minlength=len(run.classes))
    counts = np.array([counts.sum(), *counts])

    def value(members: int) -> NDArray[np.float64]:
        if members:
            shares = found.shares * [members >> row & 1 for row in range(len(found.parties))]
            shares /= shares.sum()
            mixed = {name: np.einsum("p,p...->...", shares.astype(s.dtype), s) for name, s in stacks.items()}
            network = Network(model, {name: np.asarray(tensor) for name, tensor in mixed.items()})
        else:
            network = model.using(weights_of(run, *start))  # type: ignore[misc]
        given = logits(network, taken.rows)
        right = (given[:, 1] >= given[:, 0] if run.binary else given.argmax(axis=1)) == taken.labels
        sums = [
            np.bincount(taken.labels, each, len(run.classes))
            for each in (right, -cross_entropy(given, taken.labels))
        ]
        return np.array([[each.sum(), *each] for each in sums]) / np.where(counts, counts, np.nan)

    if method is Method.SHAPLEY:
        values, errors = coalitions.shapley(value, len(found.parties))
    else:
        values = coalitions.leave_one_out(value, len(found.parties))
        errors = np.zeros_like(values)
    return Contributions(epoch, method, found, tuple(run.classes), counts, values, errors)
