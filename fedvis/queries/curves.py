"""One epoch's ROC and precision-recall curves, operating points, confusion matrices and calibration."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.counting import calibration_sums
from fedvis.analysis.curves import Curve, OperatingPoint, areas
from fedvis.analysis.metrics import Counts
from fedvis.analysis.statistics import Estimate, ratio, wilson
from fedvis.analysis.threads import each
from fedvis.errors import FedvisError, Lacking
from fedvis.queries import counts, selecting
from fedvis.queries.cache import remembered
from fedvis.queries.lineup import ordered_parties
from fedvis.queries.scores import (
    chosen_class,
    chosen_epoch,
    epoch_scores,
    party_row,
    party_scores,
    predictions,
    sides,
    two_sided,
)
from fedvis.run import Role, Run
from fedvis.run.counted import CountedRun
from fedvis.view.answers import ConfidenceRange
from fedvis.view.selection import ScoreRange, Selection
from fedvis.view.state import Lineup, PartyOrder

FPRS = (0.001, 0.0001, 0.01, 0.05, 0.1)
_LONG = 16  # parties: more than a panel shows without scrolling
_EDGES = (np.arange(11) / 10).astype(np.float32)


def shown_order(run: Run, epoch: int, lineup: Lineup) -> tuple[str, ...]:
    """Every party that is not hidden. In a long list in recorded order, the global models come first."""
    hidden = set(lineup.hidden)
    order = [name for name in ordered_parties(run, epoch, lineup.order) if name not in hidden]
    if lineup.order == PartyOrder.RECORDED and len(order) > _LONG:
        order.sort(key=lambda name: run.party(name).role is not Role.GLOBAL)
    return tuple(order)


def shown_rows(run: Run, epoch: int, lineup: Lineup) -> dict[str, int]:
    """The parties that show, in order, each with its row among the epoch's counts."""
    counts.require_counts(run, epoch)
    rows = {name: row for row, name in enumerate(counts.counted_parties(run, epoch))}
    if shown := {name: rows[name] for name in shown_order(run, epoch, lineup) if name in rows}:
        return shown
    raise Lacking(f"Every party of epoch {epoch} is hidden. Show one under Filter.")


@dataclass(frozen=True, eq=False)
class PartyCurve:
    """A hard-label party has no ranking, so its areas are NaN and its operating points None."""

    hard: bool
    curve: Curve  # thinned; the numbers below come from the whole one
    auc: Estimate
    average_precision: float
    at_fpr: dict[float, OperatingPoint | None]


@dataclass(frozen=True, eq=False)
class Curves:
    epoch: int
    parties: tuple[str, ...]
    curves: tuple[PartyCurve, ...]

    def __getitem__(self, party: str) -> PartyCurve:
        if party not in self.parties:
            raise FedvisError(f'Epoch {self.epoch} has no scores of "{party}".')
        return self.curves[self.parties.index(party)]


def curves(
    run: Run,
    epoch: int | None = None,
    *,
    fprs: tuple[float, ...] = FPRS,
    positive: str | int | None = None,
    selection: Selection | None = None,
) -> Curves:
    """Each party's curve, AUC, average precision, and threshold for each false-positive rate in `fprs`."""
    if not all(0 <= fpr <= 1 for fpr in fprs):
        raise FedvisError("A false-positive rate lies from 0 to 1. For 0.1%, give 0.001.")
    return _curves(run, chosen_epoch(run, epoch), tuple(fprs), chosen_class(run, positive), selection)


@remembered
def _curves(
    run: Run, epoch: int, fprs: tuple[float, ...], positive: int | None, selection: Selection | None
) -> Curves:
    def digest(curve: Curve) -> PartyCurve:
        auc, precision = areas(curve.sums())
        points = {fpr: curve.at_fpr(fpr) for fpr in fprs}
        return PartyCurve(False, curve.thinned(), auc, float(precision), points)

    counts.require_counts(run, epoch)
    parties, hard = counts.counted_parties(run, epoch), counts.hard_parties(run, epoch)
    found = [
        PartyCurve(True, one.curve, wilson(0, 0), np.nan, dict.fromkeys(fprs)) if name in hard else one
        for name, one in zip(parties, counts.each_curve(run, epoch, positive, selection, digest), strict=True)
    ]
    return Curves(epoch, parties, tuple(found))


@dataclass(frozen=True, eq=False)
class Confusions:
    epoch: int
    threshold: float
    positive: int | None
    selection: Selection | None
    sides: tuple[str, str]
    parties: tuple[str, ...]  # those that show, in order
    counts: Counts  # (parties, 4) TP, FP, TN and FN
    reachable: bool  # the run holds the instances behind the counts


def shown_confusions(
    run: Run, epoch: int, lineup: Lineup, threshold: float, positive: int | None, selection: Selection | None
) -> Confusions:
    rows = shown_rows(run, epoch, lineup)
    found = counts.confusion(run, epoch, threshold, positive, selection)[list(rows.values())]
    return Confusions(
        epoch, threshold, positive, selection, sides(run, positive), tuple(rows), found, run.size > 0
    )


@dataclass(frozen=True, eq=False)
class Calibration:
    """Ten even bins of the score. Unless two-sided: of the likeliest class's score, against being right."""

    epoch: int
    positive: int | None
    selection: Selection | None
    side: str | None  # the name of the positive side
    parties: tuple[str, ...]  # those that give probabilities
    scores: NDArray[np.float64]  # (bins, parties), the mean
    shares: Estimate  # (bins, parties), of positives

    @property
    def error(self) -> NDArray[np.float64]:
        """(parties,): the gap between score and share, averaged over instances."""
        gaps = np.nansum(np.abs(self.scores - self.shares.value) * self.shares.n, axis=0)
        return ratio(gaps, self.shares.n.sum(axis=0))

    def instances(self, place: int, party: str) -> Selection:
        low, high = float(_EDGES[place]), _EDGES[place + 1]
        last = 1.0 if high == 1 else float(np.nextafter(high, np.float32(0)))
        if self.side is None:
            return ConfidenceRange(party, low, last, self.epoch)
        return ScoreRange(party, low, last, self.epoch, self.positive)


@remembered
def calibration(run: Run, epoch: int, positive: int | None, selection: Selection | None) -> Calibration:
    def sums(row: int) -> NDArray[np.float64]:
        if two_sided(run, positive):
            scores, hits = party_scores(run, epoch, positive).values[row], selected
        else:
            scores = _confidence(run, epoch, row)
            hits = (predictions(run, epoch)[row] == run.labels).view(np.int8) | (selected >> 1)
        return calibration_sums(scores, hits, _EDGES)

    if isinstance(run, CountedRun):
        raise Lacking("Calibration needs each instance's score, and this run holds counts alone.")
    counts.require_counts(run, epoch)
    hard, selected = counts.hard_parties(run, epoch), counts.selected_sides(run, positive, selection)
    rows = {name: row for row, name in enumerate(counts.counted_parties(run, epoch)) if name not in hard}
    if not rows:
        raise Lacking("These parties gave classes, not probabilities, so they have no calibration.")
    n, hits, total = np.array(each(sums, list(rows.values()))).T
    side = sides(run, positive)[1] if two_sided(run, positive) else None
    return Calibration(epoch, positive, selection, side, tuple(rows), ratio(total, n), wilson(hits, n))


def _confidence(run: Run, epoch: int, row: int) -> NDArray[np.float32]:
    said = predictions(run, epoch)[row]
    scores = epoch_scores(run, epoch).values[row][np.arange(run.size), said]
    return np.where(said < 0, np.float32(np.nan), scores)


@selecting.evaluate.register
def _confidence_range(selection: ConfidenceRange, run: Run) -> selecting.Mask:
    scores = _confidence(run, selection.epoch, party_row(run, selection.epoch, selection.party))
    return (scores >= np.float32(selection.low)) & (scores <= np.float32(selection.high))
