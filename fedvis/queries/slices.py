"""How each party does on each value of a column, of a feature or of the truth."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.counting import tally
from fedvis.analysis.metrics import Counts
from fedvis.analysis.outcomes import Bits
from fedvis.analysis.threads import each
from fedvis.errors import FedvisError
from fedvis.queries.cache import remembered
from fedvis.queries.counts import confusion, counted_parties, labelled, require_counts, selected_bits
from fedvis.queries.scores import decisions, two_sided
from fedvis.queries.values import binned, values
from fedvis.run import Run
from fedvis.run.counted import CountedRun
from fedvis.view.selection import Selection, TruthIs, ValueIn, all_of

TRUTH = "true class"
_RANGES, _CATEGORIES = 10, 250


@dataclass(frozen=True, eq=False)
class Slices:
    by: str
    epoch: int
    threshold: float
    positive: int | None
    sided: bool
    selection: Selection | None  # within which it counts
    parties: tuple[str, ...]
    labels: tuple[str, ...]
    selections: tuple[Selection, ...]  # of each slice
    sizes: Counts  # (slices,) labelled instances
    counts: Counts  # (slices, parties, 4) TP, FP, TN and FN; unless two-sided, TP are right and FN wrong
    reachable: bool  # the run holds the instances behind the counts


def slice_keys(run: Run) -> dict[str, tuple[str, bool] | None]:
    """What a run can be sliced by: a column's or a feature's name and which it is, or None for the truth."""
    names = ["site"] if isinstance(run, CountedRun) else run.column_names
    columns = {f"column: {name}" if name == TRUTH else name: (name, False) for name in names}
    features = {f"feature: {name}": (name, True) for name in run.feature_names}
    return {**columns, **features, TRUTH: None} if run.binary else {TRUTH: None, **columns, **features}


@remembered
def slices(
    run: Run,
    epoch: int,
    by: str,
    threshold: float = 0.5,
    positive: int | None = None,
    selection: Selection | None = None,
) -> Slices:
    """`by` is one of `slice_keys`. Numbers fall into ten ranges, and the rarest values share a slice."""
    require_counts(run, epoch)
    _, labels, selections = _slicing(run, by)
    if isinstance(run, CountedRun):
        parts = [all_of(selection, one) for one in selections]
        counts = np.array([confusion(run, epoch, threshold, positive, part) for part in parts])
        sizes = np.array([labelled(run, part) for part in parts])
    else:
        decided, sides = decisions(run, epoch, threshold, positive), selected_bits(run, positive, selection)
        by_side = _sizes(run, by, positive, selection)
        fp, fn = (_tallies(run, by, wrong) for wrong in decided.outcomes(*sides)[1::2])
        positives, negatives = (
            by_side[:, [index]] if decided.scored is None else _tallies(run, by, decided.scored & side)
            for index, side in enumerate(sides)
        )
        counts, sizes = np.stack([positives - fn, fp, negatives - fp, fn], axis=-1), by_side.sum(axis=1)
    about = by, epoch, threshold, positive, two_sided(run, positive), selection, counted_parties(run, epoch)
    return Slices(*about, labels, selections, sizes, counts, run.size > 0)


def _tallies(run: Run, by: str, rows: Iterable[Bits]) -> Counts:
    """(slices, rows)."""
    codes, labels, _ = _slicing(run, by)
    return np.transpose(each(lambda row: tally(row, codes, len(labels)), list(rows)))


@remembered
def _sizes(run: Run, by: str, positive: int | None, selection: Selection | None) -> Counts:
    return _tallies(run, by, selected_bits(run, positive, selection))


@remembered
def _slicing(run: Run, by: str) -> tuple[NDArray[np.int16], tuple[str, ...], tuple[Selection, ...]]:
    if by not in (keys := slice_keys(run)):
        raise FedvisError(f'{run.name} cannot be sliced by "{by}", only by: {", ".join(list(keys)[:30])}.')
    if (key := keys[by]) is None:
        classes = tuple(TruthIs((index,)) for index in range(len(run.classes)))
        return np.maximum(run.labels, 0), tuple(run.classes), classes
    if isinstance(run, CountedRun):
        return run.labels, tuple(run.sites), tuple(ValueIn("site", (name,)) for name in run.sites)
    bins = binned(run, *key, _RANGES if values(run, *key).categories is None else _CATEGORIES)
    return bins.codes.astype(np.int16), bins.labels, bins.selections
