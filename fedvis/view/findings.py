"""The instances behind a finding, where no other selection says it shortly."""

from dataclasses import dataclass

from fedvis.run import Run
from fedvis.view.selection import Selection


@dataclass(frozen=True)
class OnlyRight(Selection):
    """Labelled instances that both scored, where the first party is right and the second wrong."""

    first: str
    second: str
    epoch: int
    threshold: float = 0.5

    def words(self, run: Run) -> str:
        return f"{self.first} right, {self.second} wrong at epoch {self.epoch}"


@dataclass(frozen=True)
class AllWrong(Selection):
    """Every party of the epoch scored it, and is wrong."""

    epoch: int
    threshold: float = 0.5

    def words(self, run: Run) -> str:
        return f"all are wrong at epoch {self.epoch}"


@dataclass(frozen=True)
class SurelyWrong(Selection):
    """Every party that scored it gives one and the same wrong class a score of at least `sure`."""

    epoch: int
    sure: float

    def words(self, run: Run) -> str:
        return f"all are wrong and {self.sure:.0%} sure at epoch {self.epoch}"
