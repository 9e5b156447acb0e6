"""One epoch's ROC and precision-recall curves, operating points, confusion matrices and calibration."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.results import evaluation
from fedvis.evaluation.scores import hard_parties, require_low_scores
from fedvis.features.result import Columns, Result
from fedvis.kernels.calibration import EDGES, ScoreBins
from fedvis.kernels.curves import Curve, OperatingPoint, areas
from fedvis.kernels.statistics import Estimate, wilson
from fedvis.run import Run
from fedvis.run.metrics import AUC, AVERAGE_PRECISION, ECE
from fedvis.run.task import Binary, Classification, Quantity, Task
from fedvis.view.selection import ConfidenceRange, ScoreRange, Selection

FPRS = (0.001, 0.0001, 0.01, 0.05, 0.1)
_DECISION_POINTS = 3  # on the curve of a party whose decisions alone were counted


@dataclass(frozen=True, eq=False)
class PartyCurve:
    """A hard-label party has no ranking, so its areas are NaN and its operating points None."""

    hard: bool
    curve: Curve  # thinned; the numbers below come from the whole one
    auc: Estimate
    average_precision: float
    at_fpr: dict[float, OperatingPoint | None]


@dataclass(frozen=True, eq=False)
class Curves(Result):
    """Each party's ROC and precision-recall curve. `curves[party]` is a `PartyCurve`."""

    epoch: int
    parties: tuple[str, ...]
    curves: tuple[PartyCurve, ...]
    task: Task
    selection: Selection | None

    def __getitem__(self, party: str) -> PartyCurve:
        if party not in self.parties:
            raise FedvisError(f'Epoch {self.epoch} has no scores of "{party}".')
        return self.curves[self.parties.index(party)]

    def columns(self) -> Columns:
        columns: Columns = {
            "party": list(self.parties),
            "auc": [float(curve.auc.value) for curve in self.curves],
            "average_precision": [curve.average_precision for curve in self.curves],
        }
        for fpr in sorted(self.curves[0].at_fpr):
            points = [curve.at_fpr[fpr] for curve in self.curves]
            columns[f"tpr at fpr {fpr:g}"] = [point.tpr if point else np.nan for point in points]
        return columns


@cached
def curves(
    run: Run, epoch: int, task: Task, selection: Selection | None, fprs: tuple[float, ...] = FPRS
) -> Curves:
    """Give each party's curve, AUC, average precision, and threshold for each rate in `fprs`."""

    def digest(curve: Curve) -> PartyCurve:
        auc, precision = areas(curve.sums())
        points = {fpr: curve.at_fpr(fpr) for fpr in fprs}
        return PartyCurve(False, curve.thinned(), auc, float(precision), points)

    if not all(0 <= fpr <= 1 for fpr in fprs):
        raise FedvisError("A false-positive rate lies from 0 to 1. For 0.1%, give 0.001.")
    results = evaluation(run, epoch, task, selection)
    results.require()
    if isinstance(task, Quantity):
        raise MissingData(f"A curve needs scores of classes, and this judges the {task.score_name}.")
    if not isinstance(task, Binary):
        raise MissingData("A curve needs two sides. Set one class against the rest.")
    parties, hard = results.parties, hard_parties(run, epoch)
    digests = [
        PartyCurve(True, own.curve, wilson(0, 0), np.nan, dict.fromkeys(fprs))
        if name in hard or (own.curve.binned and len(set(own.curve.thresholds)) <= _DECISION_POINTS)
        else own
        for name, own in zip(parties, results.curves(digest), strict=True)
    ]
    if not results.independent:  # The curves count instances. Their areas allow for weights and groups.
        auc, precision = results.measure(AUC), [own.average_precision for own in digests]
        if run.sample_weight is not None or results.noisy:
            precision = results.measure(AVERAGE_PRECISION).value.tolist()
        digests = [
            replace(own, auc=auc[row], average_precision=precision[row]) for row, own in enumerate(digests)
        ]
    return Curves(epoch, parties, tuple(digests), task, selection)


@dataclass(frozen=True, eq=False)
class Reliability:
    """Bins of the score. With many classes, the likeliest one's score is set against being right."""

    epoch: int
    task: Task
    selection: Selection | None
    parties: tuple[str, ...]  # those that give probabilities
    bins: ScoreBins  # (parties, bins)
    labelled: int  # in the selection
    has_instances: bool  # behind the bins

    @property
    def scores(self) -> NDArray[np.float64]:
        """The (bins, parties) mean scores."""
        return self.bins.scores.T

    @property
    def shares(self) -> Estimate:
        """The (bins, parties) shares of events."""
        return Estimate(*(array.T for array in self.bins.shares.arrays))

    @property
    def error(self) -> NDArray[np.float64]:
        """Each party's expected calibration error."""
        return self.bins.ece.value

    def instances(self, place: int, party: str) -> Selection:
        low, high = float(EDGES[place]), EDGES[place + 1]
        last = 1.0 if high == 1 else float(np.nextafter(high, np.float32(0)))
        if not isinstance(self.task, Binary):
            return ConfidenceRange(party, low, last, self.epoch)
        return ScoreRange(party, low, last, self.epoch, self.task.positive)


@cached
def calibration(run: Run, epoch: int, task: Task, selection: Selection | None) -> Reliability:
    """Give each party's observed and expected events by bin of the score."""
    results = evaluation(run, epoch, task, selection)
    results.require()
    if not isinstance(task, Classification):
        raise MissingData("Calibration needs the scores of classes, or those of one label.")
    require_low_scores(run, task)
    if not results.answers(ECE):
        raise MissingData(results.lack)
    hard = hard_parties(run, epoch)
    if not (rows := {name: row for row, name in enumerate(results.parties) if name not in hard}):
        raise MissingData("These parties gave classes, not probabilities, so they have no calibration.")
    bins = results.score_bins()
    if results.noisy:  # A private summary has the scores of few parties.
        rows = {name: row for name, row in rows.items() if bins[row].size}
    bins = bins[list(rows.values())]
    return Reliability(epoch, task, selection, tuple(rows), bins, results.labelled, results.has_instances)
