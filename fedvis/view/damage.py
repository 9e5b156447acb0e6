"""The instances that a party damaged."""

from dataclasses import dataclass

from fedvis.run import Run
from fedvis.view.selection import Selection


@dataclass(frozen=True)
class Damaged(Selection):
    """If `replayed`: wrong under the global model, and right once the party is left out of its average.
    Otherwise: right under the model that the party started from, and wrong under its own.
    """

    party: str
    epoch: int
    threshold: float = 0.5
    replayed: bool = False

    def words(self, run: Run) -> str:
        said = "right only without {}" if self.replayed else "made wrong by {}'s training"
        return f"{said.format(self.party)} at epoch {self.epoch}"
