"""How each party does on each value of a column, of a feature or of the truth."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Bits, Counts
from fedvis.analysis.counting import tally
from fedvis.analysis.threads import each
from fedvis.errors import FedvisError
from fedvis.queries.cache import remembered
from fedvis.queries.metrics.counts import confusion, counted_parties, labelled, require_counts, selected_bits
from fedvis.queries.scores import chosen_class, chosen_epoch, chosen_threshold, decisions, two_sided
from fedvis.queries.values import binned, values
from fedvis.run import Run
from fedvis.view.selection import Selection, TruthIs, ValueIn, all_of
from fedvis.words import listed

TRUTH = "true class"
TRUTH_WORDS = ("class", "label", "truth")  # what else users may call it, unless a column has that name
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
    names = ["site"] if run.counted else run.column_names
    columns = {f"column: {name}" if name == TRUTH else name: (name, False) for name in names}
    features = {f"feature: {name}": (name, True) for name in run.feature_names}
    return {**columns, **features, TRUTH: None} if run.binary else {TRUTH: None, **columns, **features}


def slices(
    run: Run,
    epoch: int | None = None,
    by: str = TRUTH,
    threshold: float = 0.5,
    positive: str | int | None = None,
    selection: Selection | None = None,
) -> Slices:
    """`by` is one of `slice_keys`. Numbers fall into ten ranges, and the rarest values share a slice."""
    epoch, positive = chosen_epoch(run, epoch), chosen_class(run, positive)
    by = TRUTH if by.lower() in TRUTH_WORDS and by not in slice_keys(run) else by
    return _slices(run, epoch, by, chosen_threshold(threshold), positive, selection)


@remembered
def _slices(
    run: Run, epoch: int, by: str, threshold: float, positive: int | None, selection: Selection | None
) -> Slices:
    require_counts(run, epoch)
    _, labels, selections = _slicing(run, by)
    if run.counted:
        parts = [all_of(selection, one) for one in selections]
        counts = np.array([confusion(run, epoch, threshold, positive, part) for part in parts])
        sizes = np.array([labelled(run, part) for part in parts])
    else:
        decided, sides = decisions(run, epoch, threshold, positive), selected_bits(run, positive, selection)
        by_side = _sizes(run, by, positive, selection)
        fp, fn = (_tallies(run, by, wrong) for wrong in decided.outcomes(*sides)[1::2])
        if decided.scored is None:
            positives, negatives = by_side[:, :1], by_side[:, 1:]
        else:
            positives, negatives = (_tallies(run, by, decided.scored & side) for side in sides)
        counts, sizes = np.stack([positives - fn, fp, negatives - fp, fn], axis=-1), by_side.sum(axis=1)
    return Slices(
        by,
        epoch,
        threshold,
        positive,
        sided=two_sided(run, positive),
        selection=selection,
        parties=counted_parties(run, epoch),
        labels=labels,
        selections=selections,
        sizes=sizes,
        counts=counts,
        reachable=run.size > 0,
    )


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
        raise FedvisError(f'{run.name} cannot be sliced by "{by}", only by: {listed(keys, 30)}.')
    if (key := keys[by]) is None:
        classes = tuple(TruthIs((index,)) for index in range(len(run.classes)))
        return np.maximum(run.labels, 0), tuple(run.classes), classes
    if run.counted:
        return run.labels, run.site_names, tuple(ValueIn("site", (name,)) for name in run.site_names)
    bins = binned(run, *key, _RANGES if values(run, *key).categories is None else _CATEGORIES)
    return bins.codes.astype(np.int16), bins.labels, bins.selections
