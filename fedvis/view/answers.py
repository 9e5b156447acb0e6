"""Selections by what a party answers, in one epoch or over many."""

from dataclasses import dataclass
from enum import StrEnum

from fedvis.run import Run
from fedvis.view.selection import Selection


@dataclass(frozen=True)
class Says(Selection):
    """With many classes: the party's likeliest class is this one."""

    party: str
    said: int
    epoch: int

    def words(self, run: Run) -> str:
        return f"{self.party} says {run.classes[self.said]} at epoch {self.epoch}"


@dataclass(frozen=True)
class Wrong(Selection):
    """With many classes: the party's likeliest class is not the true one."""

    party: str
    epoch: int

    def words(self, run: Run) -> str:
        return f"{self.party} wrong at epoch {self.epoch}"


@dataclass(frozen=True)
class ConfidenceRange(Selection):
    """With many classes: the score of the party's likeliest class. Both ends count."""

    party: str
    low: float
    high: float
    epoch: int

    def words(self, run: Run) -> str:
        return f"{self.party} is {self.low:.0%} to {self.high:.0%} sure at epoch {self.epoch}"


class Fate(StrEnum):
    """What became of an instance under one party. A labelled one that it ever scored has exactly one."""

    ALWAYS_RIGHT = "always right"
    LEARNT = "learnt"  # once wrong, and right in the end
    FLIPPING = "keeps flipping"  # went from right to wrong twice or more, whatever the end
    FORGOTTEN = "forgotten"  # once right, and wrong in the end
    NEVER_RIGHT = "never right"


def _judged(run: Run, threshold: float, positive: int | None) -> str:
    of = "" if positive is None else f" for {run.classes[positive]}"
    return of + ("" if threshold == 0.5 else f" (threshold {threshold:.9g})")


@dataclass(frozen=True)
class HasFate(Selection):
    party: str
    fate: Fate
    until: int  # the last epoch that counts
    threshold: float = 0.5
    positive: int | None = None

    def words(self, run: Run) -> str:
        return (
            f"{self.party}: {self.fate}{_judged(run, self.threshold, self.positive)} up to epoch {self.until}"
        )


@dataclass(frozen=True)
class Flipped(Selection):
    """Right in this epoch and wrong when the party last scored it, or the other way round."""

    party: str
    learnt: bool
    epoch: int
    threshold: float = 0.5
    positive: int | None = None

    def words(self, run: Run) -> str:
        did = "learnt" if self.learnt else "forgot"
        return f"{self.party} {did} it{_judged(run, self.threshold, self.positive)} at epoch {self.epoch}"
