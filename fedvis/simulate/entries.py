"""What a scheme says of one party in one epoch, as it will be recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.model import Model

GLOBAL = "federated"


@dataclass(frozen=True)
class Entry:
    name: str
    role: Role
    model: Model | None
    scores: NDArray[np.floating] | None = None  # (instances, classes); None until scored
    hard: bool = False
    site: str | None = None
    parent: str | None = None
    examples: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)

    def noting(self, **metrics: float) -> Self:
        return replace(self, metrics={**self.metrics, **metrics})

    def continuing(self, epoch: int) -> Self:
        """As a party that goes on from its own model, having begun with the global one."""
        return replace(self, parent=self.name if epoch > 1 else GLOBAL)


@dataclass(frozen=True)
class Contribution(Entry):
    """The entry of a member who has trained: it always has a model and examples."""

    model: Model
    examples: int = 0


def synchronised(entries: Sequence[Entry], result: Entry, then: float = 0) -> list[Entry]:
    """An epoch that waits for its slowest party, `then` for the servers: the entries, and the result last."""
    seconds = max(entry.metrics["seconds"] for entry in entries) + then
    transfer = max(entry.metrics["transfer_seconds"] for entry in entries) + then
    waiting = [entry.noting(waiting_seconds=seconds - entry.metrics["seconds"]) for entry in entries]
    return [*waiting, result.noting(seconds=seconds, transfer_seconds=transfer)]
