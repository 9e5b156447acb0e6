"""What is selected, in words and counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.groups import histograms
from fedvis.errors import FedvisError
from fedvis.queries import selecting
from fedvis.queries.metrics import counted
from fedvis.queries.values import Binned, binned, values
from fedvis.run import Run
from fedvis.run.counted import CountedRun
from fedvis.view.selection import Selection, all_of
from fedvis.view.state import Clause


@dataclass(frozen=True)
class Chip:
    source: str
    selection: Selection
    words: str
    count: int  # of this selection alone; a clause of the focus is counted within the scope


@dataclass(frozen=True)
class Chips:
    instances: int
    selected: int
    scope: Chip | None
    focus: tuple[Chip, ...]
    pins: tuple[Chip, ...]


def chips(run: Run, scope: Selection | None, focus: tuple[Clause, ...], pins: tuple[Selection, ...]) -> Chips:
    def count(selection: Selection | None) -> int:
        try:
            if isinstance(run, CountedRun):
                return counted.count(run, selection)
            return selecting.count(run, selection)
        except FedvisError:  # It names a party that has gone. Its chip must stay, to be removed.
            return 0

    def chip(source: str, selection: Selection, within: Selection | None = None) -> Chip:
        return Chip(source, selection, selection.words(run), count(all_of(within, selection)))

    return Chips(
        run.evaluated,
        count(all_of(scope, *(clause.selection for clause in focus))),
        chip("scope", scope) if scope else None,
        tuple(chip(clause.source, clause.selection, scope) for clause in focus),
        tuple(chip("pin", pin) for pin in pins),
    )


@dataclass(frozen=True, eq=False)
class ValueCounts:
    bins: Binned
    whole: NDArray[np.int64]
    selected: NDArray[np.int64]


def value_counts(run: Run, name: str, feature: bool, selection: Selection | None) -> ValueCounts:
    """How the instances, and those selected, spread over the values of a column."""
    bins = binned(run, name, feature, 12 if values(run, name, feature).categories is None else 200)
    groups = selecting.mask(run, selection).astype(np.int16)
    others, selected, _ = histograms([bins.codes], groups, 2)[0, :, : len(bins.labels)]
    return ValueCounts(bins, others + selected, selected)
