"""Who took part in an epoch, and the interface to wherever their arrays lie."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError

# A layer is what a party gave for each instance: its scores, or one of its values under that value's name.
SCORES = ""


class Role(StrEnum):
    LOCAL = "local"
    GLOBAL = "global"
    STANDALONE = "standalone"
    PERSONAL = "personal"  # what a site deploys in place of the global model

    @property
    def is_federated(self) -> bool:
        """Whether such a model passes between the sites and the server. The others never leave their site."""
        return self in (Role.LOCAL, Role.GLOBAL)


def role_named(name: object, place: str) -> Role:
    try:
        return Role(str(name).strip().lower() or "local")
    except ValueError:
        known = "local, global, standalone or personal"
        raise FedvisError(f'{place} has the role "{name}". A role is {known}.') from None


@dataclass(frozen=True, slots=True)
class Party:
    """One model within one epoch."""

    name: str
    role: Role = Role.LOCAL
    site: str | None = None  # whose data it trained on
    parent: str | None = None  # the model of the epoch before that it started from
    hard: bool = False  # it gave classes, not probabilities
    scored: bool = False
    has_weights: bool = False
    examples: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)
    # What it scored on a site's own data, by the metric's name and then by site.
    site_metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict, hash=False)
    # The model to measure its update from: the parent, or itself if it is not federated and names none.
    start: str | None = field(default=None, compare=False)
    values: tuple[str, ...] = ()  # the names of what it measured on each instance, such as "dice"

    def has(self, layer: str) -> bool:
        return self.scored if layer == SCORES else layer in self.values


def main_global_of(roles: Iterable[tuple[str, Role]]) -> str | None:
    """The last global model among these names and roles."""
    return {role: name for name, role in roles}.get(Role.GLOBAL)


class Blob(StrEnum):
    """What is stored for a party as one string of bytes. The value names an epoch's dataset of them."""

    WEIGHTS = "weights"
    COMPACT_WEIGHTS = "compact_weights"
    COMPACT_SCORES = "compact_scores"

    @property
    def offsets(self) -> str:
        """The name of the dataset that divides those bytes among the parties."""
        return f"{self.removesuffix('s')}_offsets"


class Span(NamedTuple):
    """Consecutive instances."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def within(self, first: int, count: int) -> "Span":
        """The part that lies among the `count` instances from `first` on."""
        start = min(max(self.start, first), first + count)
        return Span(start, max(start, min(self.stop, first + count)))

    def cut(self, out: NDArray[np.float32], first: int) -> NDArray[np.float32]:
        """Its part of an array whose first axis runs over the instances from `first` on."""
        return out[self.start - first : self.stop - first]

    def blank_around(self, out: NDArray[np.float32], first: int) -> None:
        out[: self.start - first] = out[self.stop - first :] = np.nan


class StaleRead(Exception):
    """The bytes are no longer where a snapshot saw them."""


class Epoch(ABC):
    """One epoch as it is stored, by default without arrays.

    Reading raises `StaleRead` once the storage has changed.
    """

    names: Sequence[str]
    main_global: str | None
    revision: Hashable  # changes with the content
    classes: int | None  # what its scores say of the number of classes
    value_names: Sequence[str] = ()
    is_sparse: bool = False  # Some layer is stored for only some of the instances.

    @abstractmethod
    def parties(self) -> Sequence[Party]:
        """The parties as they were logged: a site or a parent that was left to its default is None."""

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        """Fill (parties, instances, ...) `out` with unchecked scores or values, from instance `first` on."""
        raise NotImplementedError

    def span(self, layer: str, name: str) -> Span | None:
        """The instances outside which the party's layer is NaN. None stands for all."""
        return None

    def has_log_odds(self, name: str) -> bool:
        """Whether the storage may know more of the order of the party's scores than float32 does."""
        return False

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        """Put what it knows into `out`, which has the shape of one party's scores. The rest is NaN."""
        raise NotImplementedError

    def blob_size(self, blob: Blob, name: str) -> int:
        """How many bytes the party's blob takes; 0 if it has none."""
        return 0

    def read_blob(self, blob: Blob, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        """A stretch of the party's blob."""
        raise NotImplementedError

    def borrowed_weights(self, name: str) -> Mapping[str, NDArray[Any]] | None:
        """The party's weights, if they are another run's."""
        return None
