"""One party's scores in one epoch, as the source holds them."""

from dataclasses import dataclass
from enum import StrEnum

from fedvis.importers.arrays import Array
from fedvis.importers.names import words as w

Slot = tuple[int, str]  # an epoch and a party
Series = tuple[str, frozenset[str]]  # a party, and the words that say what kind of score it is


class Scale(StrEnum):
    PROBABILITIES = "probabilities"
    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    PERCENT = "percent"
    CLASSES = "classes"


@dataclass(frozen=True)
class Score:
    array: Array  # (rows,) or (rows, classes)
    epoch: int
    party: str
    scale: Scale = Scale.PROBABILITIES
    predicted: Array | None = None  # the class that each score is for, where it is a confidence
    stated: Array | None = None  # the source's own predicted classes, which these scores are used in place of

    @property
    def slot(self) -> Slot:
        return self.epoch, self.party

    @property
    def series(self) -> Series:
        return self.party, w.SCORE & w.said(self.array.name)

    @property
    def is_hard(self) -> bool:
        return self.scale is Scale.CLASSES

    @property
    def width(self) -> int | None:
        """How many classes it implies."""
        if self.array.ndim > 1:
            return self.array.shape[1]
        return None if self.is_hard else 2

    def says(self, vocabulary: frozenset[str]) -> bool:
        """Whether the last part of the path that speaks of scores has one of these words."""
        for name in reversed(self.array.path):
            if said := w.SCORE & w.said(name):
                return bool(said & vocabulary)
        return False
