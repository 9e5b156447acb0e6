"""One party's evidence over a span of epochs, summed up beside its peers'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.conduct import Floats, Move
from fedvis.queries.evidence import Evidence, Sign, peers_median

FEWEST_EPOCHS = 3
_OF_TWO_EPOCHS = (Sign.STEADINESS, Sign.ECHO, Sign.SCORE_ECHO, Sign.RESPONSE)

Part = Literal["before", "after", "taken", "adopted", "ranked_before", "ranked_after"]


@dataclass(frozen=True)
class Charge:
    reason: str
    words: str  # what follows the party's name
    sign: Sign  # the one that shows it best


def median(values: NDArray, fewest: int = FEWEST_EPOCHS) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) >= fewest else np.nan


class Federation:
    """The evidence, with what all rules want to know of the peers."""

    def __init__(self, evidence: Evidence, classes: Sequence[str]) -> None:
        self.evidence, self.classes = evidence, classes
        self.peers = {sign: peers_median(values) for sign, values in evidence.signs.items()}
        self.shares = evidence.class_counts / evidence.class_counts.sum(axis=1, keepdims=True)
        pooled = np.nansum(evidence.class_counts, axis=0)
        self.usual = pooled / max(pooled.sum(), 1)  # each class's share of all the parties' examples
        examples = evidence.signs[Sign.EXAMPLES]
        self.holdings = examples / np.nansum(examples, axis=1, keepdims=True).clip(
            1
        )  # of an epoch's examples
        steps = np.diff(evidence.signs[Sign.SCORE], axis=0)
        self.wobble = np.nan_to_num(
            1.48 * median(np.abs(steps - median(steps)))
        )  # of a score, between epochs

    def rows(self, column: int) -> NDArray[np.int64]:
        """The epochs in which a party can be set against two others or more."""
        return np.flatnonzero(~np.isnan(np.fmin(self.peers[Sign.NORM], self.peers[Sign.KEPT])[:, column]))


@dataclass(frozen=True, eq=False)
class Record:
    """One party over some epochs. A sign that is NaN makes every comparison false, and so no charge."""

    federation: Federation
    column: int
    rows: NDArray[np.int64]
    late: bool = False  # the span leaves out the party's first epochs

    @property
    def epochs(self) -> tuple[int, ...]:
        return tuple(self.federation.evidence.epochs[row] for row in self.rows)

    def by_row(self, sign: Sign) -> Floats:
        return self.federation.evidence.signs[sign][self.rows, self.column]

    def peers_by_row(self, sign: Sign) -> Floats:
        return self.federation.peers[sign][self.rows, self.column]

    def series(self, sign: Sign) -> Floats:
        values = self.by_row(sign)
        return values[~np.isnan(values)]

    def __getitem__(self, sign: Sign) -> float:
        return median(self.series(sign), 2 if sign in _OF_TWO_EPOCHS else FEWEST_EPOCHS)

    def peers(self, sign: Sign) -> float:
        return median(self.peers_by_row(sign), 2)

    def top(self, sign: Sign) -> float:
        """What nine epochs in ten stay below."""
        return (
            float(np.quantile(self.series(sign), 0.9, method="lower")) if np.isfinite(self[sign]) else np.nan
        )

    def early(self, sign: Sign) -> float:
        return float(self.series(sign)[:FEWEST_EPOCHS].mean()) if np.isfinite(self[sign]) else np.nan

    @cached_property
    def moves(self) -> list[Move]:
        moves = self.federation.evidence.moves
        return [moves[row, self.column] for row in self.rows.tolist() if (row, self.column) in moves]

    def of_classes(self, part: Part) -> Floats:
        """The median of one of the moves' arrays."""
        if len(self.moves) < FEWEST_EPOCHS:
            return np.full(len(self.federation.classes), np.nan)
        return np.median([getattr(each, part) for each in self.moves], axis=0)

    def alone(self, index: int) -> bool:
        """Whether no other party lowers this class's score by a fifth as much."""
        records = [replace(self, column=column) for column in range(len(self.federation.shares))]
        falls = [(each.of_classes("before") - each.of_classes("after"))[index] for each in records]
        own = falls.pop(self.column)
        return not any(fall > own / 5 for fall in falls)

    def rival(self, index: int) -> int:
        return int(np.bincount([each.rival[index] for each in self.moves]).argmax())

    @property
    def shares(self) -> Floats:
        """Of each class in the party's data, by its own count; NaN if it logged none."""
        return self.federation.shares[self.column]

    @property
    def leads(self) -> bool:
        """Whether it holds nearly half of the examples, or more."""
        examples = self.federation.evidence.signs[Sign.EXAMPLES][self.rows]
        return bool(np.nansum(examples[:, self.column]) > 0.45 * np.nansum(examples))

    @property
    def weighed(self) -> bool:
        return not np.isnan(self[Sign.NORM])

    @property
    def binary(self) -> bool:
        return len(self.federation.classes) == 2
