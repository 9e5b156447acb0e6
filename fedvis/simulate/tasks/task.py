"""What every task hands to the training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run import TextEncoding
from fedvis.simulate.chance import FIXED, Deck, stream
from fedvis.simulate.partitions import most_rows, partition
from fedvis.simulate.settings import Settings


@dataclass(frozen=True)
class Rows:
    inputs: NDArray  # (n, ...), what the model takes
    labels: NDArray  # (n,) class indices, or (n, classes) probabilities to imitate
    text: NDArray | None = None  # (n,) str
    family: NDArray | None = None  # (n,) str
    site: NDArray | None = None  # (n,) str

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: NDArray | slice) -> Self:
        return replace(self, **{name: part[which] for name, part in self._parts().items()})

    @classmethod
    def joined(cls, several: Sequence[Self]) -> Self:
        names = several[0]._parts()
        return cls(**{name: np.concatenate([getattr(rows, name) for rows in several]) for name in names})

    def _parts(self) -> dict[str, NDArray]:
        return {name: part for name, part in vars(self).items() if part is not None}


@dataclass(frozen=True)
class Split:
    """Rows for each purpose. No row is in two of them."""

    parties: Mapping[str, Rows]
    evaluation: Rows  # with sites
    pretraining: Rows
    public: Rows  # for teachers to label


@dataclass(frozen=True)
class Scaling:
    """How a table's raw features become a network's inputs: the numbers, then each category one-hot."""

    numbers: NDArray[np.int64]  # positions of the features that are numbers
    logged: NDArray[np.bool_]  # (numbers,), take log1p first
    mean: NDArray[np.float32]  # (numbers,)
    spread: NDArray[np.float32]  # (numbers,)
    coded: NDArray[np.int64]  # for each one-hot input, the position of its feature
    codes: NDArray[np.float32]  # and the code that turns it on

    @classmethod
    def fitted(
        cls, features: NDArray, logged: Sequence[int] = (), categories: Mapping[int, int] = {}
    ) -> Self:
        """Standardise on these rows. `categories` gives the number of codes at each categorical position."""
        numbers = np.setdiff1d(np.arange(features.shape[1]), list(categories))
        logs = np.isin(numbers, logged)
        values = features[:, numbers].astype(np.float64)
        values[:, logs] = np.log1p(values[:, logs])
        spread = values.std(axis=0)
        return cls(
            numbers,
            logs,
            values.mean(axis=0).astype(np.float32),
            np.where(spread > 0, spread, 1).astype(np.float32),
            np.array([place for place, count in categories.items() for _ in range(count)], np.int64),
            np.array([code for count in categories.values() for code in range(count)], np.float32),
        )


@dataclass(frozen=True)
class Task:
    """Text has an `encoding` and a table has a `scaling`. With neither, the inputs are images of bytes."""

    classes: Sequence[str]
    split: Split
    encoding: TextEncoding | None = None
    scaling: Scaling | None = None
    feature_names: Sequence[str] | None = None
    categories: Mapping[str, Sequence[str]] | None = None
    trigger: Callable[[Rows], Rows] | None = None  # marks rows for a backdoor
    references: Mapping[str, NDArray] = field(default_factory=dict)  # classes from rivals with no model
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Sizes:
    """A task's usual row counts, which shrink to fit smaller data."""

    party: int
    instances: int
    pretraining: int
    public: int


def held_out(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """The rows to train on, and `count` to evaluate on that are the same for every seed."""
    deck = Deck(len(rows))
    evaluation = deck.draw(count, stream(FIXED, "held out"))
    return rows[deck.left], rows[np.sort(evaluation)]


def deal(training: Rows, evaluation: Rows, sizes: Sizes, settings: Settings) -> Split:
    """Split a data set that has no sites of its own."""
    rng, deck = stream(settings.seed, "split"), Deck(len(training))
    pretraining = training[deck.draw(min(sizes.pretraining, len(training) // 4), rng)]
    public = training[deck.draw(min(sizes.public, len(training) // 4), rng)]
    pool = np.flatnonzero(deck.left)
    labels = training.labels[pool]
    rows = settings.rows or max(2, most_rows(settings.partition, labels, settings.parties, sizes.party))
    if rows * settings.parties > len(pool):
        raise FedvisError(
            f"{settings.parties:,} parties of {rows:,} rows need {rows * settings.parties:,}, "
            f"but the data leaves {len(pool):,} to train on. Lower --rows or --parties."
        )
    shares = partition(settings.partition, labels, settings.parties, rows, settings.alpha, rng)
    digits = len(str(settings.parties))
    parties = {f"party-{number:0{digits}}": training[pool[share]] for number, share in enumerate(shares, 1)}
    _, evaluation = held_out(evaluation, min(settings.instances or sizes.instances, len(evaluation)))
    site = _owners(evaluation.labels, parties, stream(settings.seed, "owners"))
    return Split(parties, replace(evaluation, site=site), pretraining, public)


def _owners(labels: NDArray, parties: Mapping[str, Rows], rng: np.random.Generator) -> NDArray:
    """A party for each instance, such that a party's instances have the class mix of its training rows."""
    owners = np.empty(len(labels), dtype=object)
    for label in np.unique(labels):
        held = np.array([np.sum(rows.labels == label) for rows in parties.values()])
        chances = held / held.sum() if held.any() else None
        owners[labels == label] = rng.choice(list(parties), np.sum(labels == label), p=chances).tolist()
    return owners
