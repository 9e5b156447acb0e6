"""The slices that findings search, and which of them may be named outside."""

from dataclasses import dataclass, replace

import numpy as np

from fedvis.analysis.metrics import Counts, rate
from fedvis.progress import steps
from fedvis.queries.counts import labelled
from fedvis.queries.findings.final import Final
from fedvis.queries.slices import TRUTH, Slices, slice_keys, slices
from fedvis.queries.values import values
from fedvis.run import Run
from fedvis.view.selection import AnyOf, Not, Selection, ValueRange

MOST_KEYS = 200  # columns and features that are searched
_MOST_ROWS = 30
_LARGEST = 0.8  # of the instances: a larger slice of a column or feature singles out nothing
_MOST_VALUES = 100  # A column with more may be one of identifiers, such as patients.


@dataclass(frozen=True, eq=False)
class Slice:
    by: str
    label: str
    selection: Selection
    counts: Counts  # (parties, 4)

    def names(self, run: Run) -> tuple[str, str]:
        """In words; and in words that single nobody out."""
        column = "class" if self.by == TRUTH else self.by.removeprefix("feature: ")
        is_range = isinstance(self.selection, ValueRange) and " " in self.label
        words = f"{column}{' ' if is_range or self.by in (TRUTH, 'site') else ' = '}{self.label}"
        words = f"the rarest values of {column}" if isinstance(self.selection, Not) else words
        return words, words if nameable(run, self.by) else f"one value of {column}"


def other_keys(run: Run) -> list[str]:
    """What there is to slice by besides the class and the site."""
    return [key for key in slice_keys(run) if key not in (TRUTH, "site")][:MOST_KEYS]


def all_slices(run: Run, final: Final, keys: list[str]) -> list[Slice]:
    found = [slices(run, final.epoch, key, final.threshold, None, None) for key in steps(keys, "Slicing")]
    return [
        Slice(s.by, label, selection, counts)
        for s in found
        for size, label, selection, counts in zip(s.sizes, s.labels, s.selections, s.counts, strict=True)
        if s.by in (TRUTH, "site") or size <= _LARGEST * labelled(run, None)
    ]


def nameable(run: Run, by: str) -> bool:
    """Whether the common values of a column may stand in a report that holds no instance."""
    if not run.size or (key := slice_keys(run)[by]) is None:
        return True
    names = values(run, *key).categories or ()
    return len(names) <= _MOST_VALUES or set(names) <= {run.party(name).site for name in run.parties}


def worst_slices(
    run: Run, epoch: int, by: str, threshold: float, positive: int | None, party: str, fewest: int
) -> Slices:
    """`slices` for a page, the party's worst first. Those under `fewest` instances join the rest."""
    found = slices(run, epoch, by, threshold, positive, None)
    accuracy = rate("accuracy", found.counts[:, found.parties.index(party)])
    worst = np.argsort(accuracy.high, kind="stable")
    kept = worst[found.sizes[worst] >= fewest][:_MOST_ROWS]
    kept = kept[np.argsort(accuracy.value[kept], kind="stable")]
    rest = np.setdiff1d(np.flatnonzero(found.sizes), kept)
    return replace(
        found,
        labels=(*(found.labels[index] for index in kept), "the others"),
        selections=(
            *(found.selections[index] for index in kept),
            AnyOf(tuple(found.selections[i] for i in rest)),
        ),
        sizes=np.append(found.sizes[kept], found.sizes[rest].sum()),
        counts=np.concatenate([found.counts[kept], found.counts[rest].sum(axis=0, keepdims=True)]),
    )
