"""What a model is worth on a fixed sample of the instances: overall, and on each class, label or third."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.sampling import Sample, sample
from fedvis.features.explain.strata import strata
from fedvis.kernels.statistics import ratio
from fedvis.run import Kind, Run
from fedvis.run.metrics import cross_entropy
from fedvis.view.selection import ValueRange

if TYPE_CHECKING:
    from fedvis.inference.model import Network


class Utility(StrEnum):
    ACCURACY = "accuracy"  # of many labels, the share of them that is right; a regression has none
    LOSS = "loss"  # the cross-entropy, or the squared error

    @property
    def words(self) -> str:
        return "points of accuracy gained" if self is Utility.ACCURACY else "loss saved"

    @property
    def scale(self) -> int:
        """What a value is multiplied by where it is shown."""
        return 100 if self is Utility.ACCURACY else 1

    def spelled(self, value: float) -> str:
        if np.isnan(value):
            return "n/a"
        return f"{self.scale * value:+z,.{1 if self is Utility.ACCURACY or abs(value) >= 10 else 3}f}"


def utilities_of(run: Run) -> tuple[Utility, ...]:
    return (Utility.LOSS,) if run.kind is Kind.REGRESSION else tuple(Utility)


@dataclass(frozen=True, eq=False)
class UtilityFunction:
    kind: Kind
    sampled: Sample
    classes: tuple[str, ...]  # or the labels, or the thirds of a regression's targets
    members: NDArray[np.bool_]  # (instances, 1 + classes): all, and then those of each

    @classmethod
    def of(cls, run: Run, instances: int) -> "UtilityFunction":
        sampled, groups = sample(run, instances), strata(run)
        truth, thirds = sampled.truth, [each for each in groups.selections if isinstance(each, ValueRange)]
        if thirds:
            truth = np.digitize(truth, [third.low for third in thirds if third.low is not None])
        members = truth > 0 if truth.ndim == 2 else truth[:, None] == np.arange(len(groups.names))
        return cls(run.kind, sampled, groups.names, np.column_stack([np.ones(len(truth), bool), members]))

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return self.members.sum(axis=0)

    def __call__(self, network: "Network") -> NDArray[np.float64]:
        """Give the (2, 1 + classes) accuracy and negated loss."""
        right, losses = self._judged(network)
        shares = self.sampled.shares
        instances, columns = self._cells
        sums = [
            np.bincount(columns, (shares * own)[instances], len(self.sizes)) for own in (right, -losses, 1)
        ]
        return ratio(sums[:2], sums[2])

    @cached_property
    def _cells(self) -> tuple[NDArray[np.intp], ...]:
        return np.nonzero(self.members)

    def _judged(self, network: "Network") -> tuple[NDArray, NDArray]:
        rows, truth = self.sampled.rows, self.sampled.truth
        if self.kind is Kind.REGRESSION:
            return np.full(len(truth), np.nan), network.losses(rows, truth)
        logits = network.logits(rows)
        if self.kind is Kind.MULTILABEL:
            return ((logits >= 0) == truth).mean(axis=1, where=truth >= 0), network.losses(rows, truth)
        predicted = logits[:, 1] >= logits[:, 0] if len(self.classes) == 2 else logits.argmax(axis=1)
        return predicted == truth, cross_entropy(logits, truth)
