"""An estimate of the final model that training without a party would have given, from the recorded weights.

Without the party, each epoch's average would have moved by a known offset. The other parties' later training
undoes a part of that, the more so the steeper the loss is in its direction. So the offsets are summed with
a decay, which comes from the run's step size and from the curvature of the loss on the labelled instances.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.features.contributions.replay import (
    Averaging,
    averaged_parties,
    averaging,
)
from fedvis.features.weights.compute import global_with_weights, layer_shapes, local_parties, weights_of
from fedvis.kernels.tensors import Tensors, gram_around, moved
from fedvis.progress import steps
from fedvis.run import Run

_FEWEST_EPOCHS = 3
_PROBE_DECAY = 0.6  # It gives the direction in which the curvature is measured.
_RECOVERY = 0.5  # the share of a full gradient step that acts on an offset; fitted to real retraining
_NEGLIGIBLE = 1e-3  # the weight of an epoch's offset from which earlier ones are not read


@dataclass(frozen=True, eq=False)
class Retraining:
    """The run up to an epoch, as far as it tells how training would have gone without a party."""

    run: Run
    averages: dict[int, Averaging]  # by epoch, rising
    loss: Callable[[Tensors], float]
    final: Tensors
    final_loss: float
    trained: tuple[str, ...]  # the names of the weights that are no buffers
    step_size: float  # that of a gradient descent which covers the same path for the same fall in loss
    most_decay: float  # An offset fades at least as fast as the global model's own steps shrink.

    @classmethod
    def of(cls, run: Run, epoch: int, loss: Callable[[Tensors], float]) -> "Retraining":
        """Raise `MissingData`, which says why, unless every epoch's average can be taken apart."""
        averages = dict(_averages(run, epoch))
        path = [
            weights_of(run, at, name)
            for at in run.epochs
            if min(averages) - 1 <= at <= epoch and (name := global_with_weights(run, at))
        ]
        final, trained = dict(path[-1]), tuple(layer_shapes(run, epoch, averages[epoch].result))
        if not (fall := loss(path[0]) - (final_loss := loss(final))) > 0:
            raise MissingData("the loss did not fall over the run")
        squares = sum(gram_around(start, [end], trained).item() for start, end in pairwise(path))
        return cls(run, averages, loss, final, final_loss, trained, squares / fall, _shrinkage(path, trained))

    @property
    def parties(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(party for each in self.averages.values() for party in each.parties))

    def weights_without(self, party: str) -> dict[str, NDArray]:
        probe = self._offset(party, _PROBE_DECAY)
        opposite = {name: -tensor for name, tensor in probe.items()}
        rise = sum(self.loss(moved(self.final, each)) - self.final_loss for each in (probe, opposite))
        squares = sum(float(np.vdot(tensor, tensor)) for tensor in probe.values())
        curvature = max(rise, 0) / squares if squares else 0
        decay = 1 / (1 + _RECOVERY * self.step_size * curvature)
        return moved(
            self.final, self._offset(party, min(decay, self.most_decay) if np.isfinite(decay) else 0)
        )

    def _offset(self, party: str, decay: float) -> dict[str, NDArray]:
        """Sum what leaving the party out does to each epoch's average, times `decay` for each later one."""
        total = {name: np.zeros(self.final[name].shape, np.float32) for name in self.trained}
        weight = 1.0
        for epoch, averaged in reversed(self.averages.items()):
            if party in averaged.parties:
                share = float(averaged.shares[averaged.parties.index(party)])
                centre, own = (weights_of(self.run, epoch, name) for name in (averaged.result, party))
                for name, tensor in total.items():
                    tensor += weight * share / (1 - share) * np.subtract(centre[name], own[name], dtype="f4")
            weight *= decay
            if weight < _NEGLIGIBLE:
                break
        return total


def _shrinkage(path: Sequence[Tensors], names: Sequence[str]) -> float:
    """Estimate the ratio of a step to the one before, from products in which their noise cancels."""
    next_step = next_but_one = 0.0
    for before, centre, after, last in zip(path, path[1:], path[2:], path[3:], strict=False):
        _, first, both = -gram_around(centre, [before, after, last], names)[0]
        next_step, next_but_one = next_step + first, next_but_one + both - first
    return max(next_but_one / next_step, 0) if next_step else 1


def _averages(run: Run, until: int) -> Iterator[tuple[int, Averaging]]:
    epochs = [epoch for epoch in run.epochs if epoch <= until and local_parties(run, epoch)]
    if len(epochs) < _FEWEST_EPOCHS:
        raise MissingData(f"it takes {_FEWEST_EPOCHS} epochs of training")
    if epochs != list(range(epochs[0], until + 1)) or epochs[0] > 1:
        raise MissingData("some epochs were not recorded")
    for epoch in steps(epochs, "Checking the averages"):
        if len(averaged_parties(run, epoch)) < 2:
            raise MissingData(f"epoch {epoch} lacks the weights of two local models and of their average")
        if not (averaged := averaging(run, epoch)).exact:
            raise MissingData(f"in epoch {epoch} the server did not simply average")
        yield epoch, averaged
