"""Instances grouped by their truth: by class, by label, or by the third of the targets that they lie in."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import mask
from fedvis.evaluation.values import TARGET, number
from fedvis.run import Run
from fedvis.view.selection import HasLabel, Selection, TruthIs, ValueRange


@dataclass(frozen=True, eq=False)
class Strata:
    names: tuple[str, ...]
    selections: tuple[Selection, ...]
    own: NDArray[np.int16]  # (instances,): each one's stratum, or of several labels the rarest; else -1


@cached
def strata(run: Run) -> Strata:
    if run.targets is not None:
        return _thirds(run, run.targets[run.known])
    indices = range(len(run.classes))
    if run.label_matrix is None:
        return Strata(tuple(run.classes), tuple(TruthIs((index,)) for index in indices), run.labels.view())
    rarest_first = np.argsort(run.class_sizes, kind="stable").astype(np.int16)
    present = run.label_matrix[:, rarest_first] > 0
    own = np.where(present.any(axis=1), rarest_first[present.argmax(axis=1)], np.int16(-1))
    return Strata(tuple(run.classes), tuple(map(HasLabel, indices)), own)


def _range_name(low: float | None, high: float | None) -> str:
    """Name a range of targets briefly enough to head a narrow column."""
    if low is None:
        return "any truth" if high is None else f"truth < {number(high)}"
    return f"truth ≥ {number(low)}" if high is None else f"{number(low)} to {number(high)}"


def _thirds(run: Run, targets: NDArray[np.float64]) -> Strata:
    terciles = np.quantile(targets, [1 / 3, 2 / 3]) if len(targets) else ()
    cuts = sorted({float(f"{cut:.4g}") for cut in terciles})
    names, selections, own = [], [], np.full(run.size, -1, np.int16)
    for index, (low, high) in enumerate(pairwise([None, *cuts, None])):
        names.append(_range_name(low, high))
        selections.append(ValueRange(TARGET, low, high))
        own[mask(run, selections[-1])] = index
    return Strata(tuple(names), tuple(selections), own)
