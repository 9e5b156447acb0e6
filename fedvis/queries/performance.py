"""How each party does, epoch by epoch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.progress import steps
from fedvis.queries import selecting
from fedvis.queries.cache import remembered
from fedvis.queries.scores import (
    chosen_class,
    chosen_threshold,
    decisions,
    scored_parties,
    truth_bits,
    two_sided,
)
from fedvis.run import Run
from fedvis.view.selection import HasOutcome, HasPairOutcome, Outcome, PairOutcome, Selection

Counts = NDArray[np.int64]

# Each rate as (hits, trials) from TP, FP, TN and FN.
RATES: dict[str, Callable[[Counts, Counts, Counts, Counts], tuple[Counts, Counts]]] = {
    "accuracy": lambda tp, fp, tn, fn: (tp + tn, tp + fp + tn + fn),
    "fpr": lambda tp, fp, tn, fn: (fp, fp + tn),
    "fnr": lambda tp, fp, tn, fn: (fn, fn + tp),
}


@dataclass(frozen=True, eq=False)
class Performance:
    metric: str
    epochs: tuple[int, ...]
    parties: tuple[str, ...]
    values: NDArray[np.float64]  # (epochs, parties), NaN where absent or undefined
    instances: Counts  # (epochs, parties), how many each value rests on
    threshold: float
    positive: int | None
    sided: bool

    def errors(self, epoch: int, party: str) -> Selection:
        """The instances that count against a party in this metric."""
        if not self.sided:
            return HasPairOutcome(party, party, PairOutcome.WRONG_ALIKE, epoch)
        fp, fn = (
            HasOutcome(party, kind, epoch, self.threshold, self.positive) for kind in (Outcome.FP, Outcome.FN)
        )
        return {"fpr": fp, "fnr": fn}.get(self.metric, fp | fn)


def metrics(run: Run, positive: int | None = None) -> tuple[str, ...]:
    """The metrics that this run has."""
    return tuple(RATES) if two_sided(run, positive) else ("accuracy",)


def performance(
    run: Run,
    metric: str = "accuracy",
    *,
    threshold: float = 0.5,
    positive: str | int | None = None,
    selection: Selection | None = None,
) -> Performance:
    """A metric for every epoch and party. Unknown labels and missing scores are left out.

    With many classes, `positive` sets one class against the rest.
    """
    positive = chosen_class(run, positive)
    if metric not in metrics(run, positive):
        hint = " Set one class against the rest to get it." if metric in RATES else ""
        raise FedvisError(
            f'{run.name} has no metric "{metric}", only {", ".join(metrics(run, positive))}.{hint}'
        )
    counts = confusions(run, chosen_threshold(threshold), positive, selection)
    hits, trials = RATES[metric](*np.moveaxis(counts, -1, 0))
    values = np.divide(hits, trials, out=np.full(hits.shape, np.nan), where=trials > 0)
    return Performance(
        metric,
        tuple(run.epochs),
        tuple(run.parties),
        values,
        trials,
        threshold,
        positive,
        two_sided(run, positive),
    )


@remembered
def confusions(run: Run, threshold: float, positive: int | None, selection: Selection | None) -> Counts:
    """(epochs, parties, 4) TP, FP, TN and FN. With many classes, TP counts the right and FN the wrong."""
    column = {name: index for index, name in enumerate(run.parties)}
    counts = np.zeros((len(run.epochs), len(column), 4), np.int64)
    for row, epoch in enumerate(steps(run.epochs, "Scoring the epochs")):
        if parties := scored_parties(run, epoch):
            counts[row, [column[name] for name in parties]] = confusion(
                run, epoch, threshold, positive, selection
            )
    return counts


def confusion(
    run: Run, epoch: int, threshold: float, positive: int | None, selection: Selection | None
) -> Counts:
    """One epoch of `confusions`, for its scored parties."""
    positives, negatives = truth_bits(run, positive)
    if selection is not None:
        chosen = selecting.bits(run, selection)
        positives, negatives = positives & chosen, negatives & chosen
    return decisions(run, epoch, threshold, positive).confusion(positives, negatives)
