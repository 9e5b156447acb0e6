"""The slices that findings search."""

from dataclasses import dataclass

from fedvis.analysis.arrays import Counts
from fedvis.progress import steps
from fedvis.queries.findings.final import Final
from fedvis.queries.metrics.slices import TRUTH, slice_keys, slices
from fedvis.run import Run
from fedvis.view.selection import Not, Selection, ValueRange

MOST_KEYS = 200  # columns and features that are searched
_LARGEST = 0.8  # of the instances: a larger slice of a column or feature singles out nothing


@dataclass(frozen=True, eq=False)
class Slice:
    by: str
    label: str
    selection: Selection
    counts: Counts  # (parties, 4)

    @property
    def column(self) -> str:
        return "class" if self.by == TRUTH else self.by.removeprefix("feature: ")

    @property
    def words(self) -> str:
        if isinstance(self.selection, Not):
            return f"the rarest values of {self.column}"
        is_range = isinstance(self.selection, ValueRange) and " " in self.label
        if is_range or self.by in (TRUTH, "site"):
            return f"{self.column} {self.label}"
        return f"{self.column} = {self.label}"


def other_keys(run: Run) -> list[str]:
    """What there is to slice by besides the class and the site."""
    return [key for key in slice_keys(run) if key not in (TRUTH, "site")][:MOST_KEYS]


def all_slices(run: Run, final: Final, keys: list[str]) -> list[Slice]:
    found = []
    for by in steps(keys, "Slicing"):
        table = slices(run, final.epoch, by, final.threshold)
        for row, size in enumerate(table.sizes):
            if by in (TRUTH, "site") or size <= _LARGEST * run.labelled:
                found.append(Slice(by, table.labels[row], table.selections[row], table.counts[row]))
    return found
