"""Answers from files of counts. Each equals the pooled instances' answer, at the files' thresholds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import Lacking
from fedvis.run.counted import CountedRun, ModelCounts
from fedvis.view.selection import Selection, TruthIs, ValueIn, parts_of

Counts = NDArray[np.int64]


def threshold_place(run: CountedRun, threshold: float) -> int:
    place = int(np.abs(run.thresholds - threshold).argmin())
    if np.float32(run.thresholds[place]) != np.float32(threshold):
        raise Lacking(
            f"The counts do not hold the threshold {threshold:g}. The nearest is {run.thresholds[place]:g}."
        )
    return place


def _narrowed(run: CountedRun, selection: Selection | None) -> tuple[set[str], NDArray[np.bool_]]:
    """The sites and the true classes that a selection keeps."""
    sites, classes = set(run.sites), np.ones(len(run.classes), bool)
    for part in parts_of(selection):
        if isinstance(part, ValueIn) and part.name == "site" and not part.feature:
            sites &= set(part.values)
        elif isinstance(part, TruthIs):
            classes &= np.isin(np.arange(len(classes)), part.classes)
        else:
            raise Lacking("Files of counts hold no instances: they can be sliced by site and by class only.")
    return sites, classes


def _models(run: CountedRun, epoch: int, sites: set[str]) -> Iterator[tuple[int, ModelCounts]]:
    """The scored models of these sites, each with its place among the run's parties."""
    column = {name: index for index, name in enumerate(run.parties)}
    return ((column[m.party], m) for s, m in run.models(epoch) if s in sites and m.histograms is not None)


def reaching(run: CountedRun, epoch: int, positive: int | None, selection: Selection | None) -> Counts:
    """(parties, 2, thresholds): the negatives and the positives whose score is at or above each threshold."""
    sites, classes = _narrowed(run, selection)
    if not run.binary and (positive is None or not classes.all()):
        raise Lacking("With many classes, counts hold the scores of one class against all the rest only.")
    counts = np.zeros((len(run.parties), 2, len(run.thresholds)), np.int64)
    for column, model in _models(run, epoch, sites):
        counts[column] += model.histograms[positive or 0]  # type: ignore[index]
    if run.binary:
        counts[:, ~classes] = 0
    return counts[..., ::-1].cumsum(axis=-1)[..., ::-1]


def class_confusion(run: CountedRun, epoch: int, threshold: float, selection: Selection | None) -> Counts:
    """(parties, true class, predicted class)."""
    if run.binary:
        return confusion(run, epoch, threshold, None, selection)[:, [[2, 1], [3, 0]]]
    sites, classes = _narrowed(run, selection)
    counts = np.zeros((len(run.parties), len(classes), len(classes)), np.int64)
    for column, model in _models(run, epoch, sites):
        counts[column] += model.confusion
    return counts * classes[:, None]


def confusion(
    run: CountedRun, epoch: int, threshold: float, positive: int | None, selection: Selection | None
) -> Counts:
    """(parties, 4) TP, FP, TN and FN. With many classes, TP counts the right and FN the wrong."""
    if run.binary or positive is not None:
        counts = reaching(run, epoch, positive, selection)
        (fp, tp), (negatives, positives) = counts[..., threshold_place(run, threshold)].T, counts[..., 0].T
        return np.stack([tp, fp, negatives - fp, positives - tp], axis=-1)
    matrices = class_confusion(run, epoch, threshold, selection)
    right = np.trace(matrices, axis1=1, axis2=2)
    return np.stack([right, 0 * right, 0 * right, matrices.sum(axis=(1, 2)) - right], axis=-1)


def confusions(
    run: CountedRun, threshold: float, positive: int | None, selection: Selection | None
) -> Counts:
    """(epochs, parties, 4)"""
    return np.array([confusion(run, epoch, threshold, positive, selection) for epoch in run.epochs])


def beside_final(run: CountedRun, epoch: int, party: str, threshold: float, site: str | None) -> Counts:
    """Both right, only the party, only the final model, neither: at one site, or at all.

    A site whose own last model is not the final one of them all has no such counts, and adds nothing.
    """
    final = run.epochs[-1], run.main_global(run.epochs[-1])
    sites = {name for name, counts in run.sites.items() if site in (None, name) and counts.final == final}
    place, total = threshold_place(run, threshold) if run.binary else 0, np.zeros(4, np.int64)
    for _, model in _models(run, epoch, sites):
        if model.party == party and model.beside_final is not None:
            total += model.beside_final[place]
    return total
