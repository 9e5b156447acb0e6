"""A rise in the final model's log loss, which shows harm long before its accuracy can."""

from collections.abc import Sequence

import numpy as np

from fedvis.analysis.statistics import paired_mean
from fedvis.progress import steps
from fedvis.queries.cache import remembered_by_epoch
from fedvis.queries.findings.final import Final, beside_final, duels
from fedvis.queries.findings.finding import ALPHA, FEWEST, Finding, Place, Silence, numbers
from fedvis.queries.metrics.counts import hard_parties
from fedvis.queries.metrics.performance import instance_losses
from fedvis.run import Run
from fedvis.words import percent

_LEAST_SHARE, _LEAST_RISE = 0.1, 0.01  # A smaller rise matters to nobody, however certain.


@remembered_by_epoch
def _mean_loss(run: Run, epoch: int, party: str) -> float:
    if run.counted or party in hard_parties(run, epoch):
        return np.nan
    losses = instance_losses(run, epoch, party)
    known = losses[~np.isnan(losses)]
    return float(known.mean()) if len(known) >= FEWEST else np.nan


def rising_loss(run: Run, final: Final, earlier: Sequence[tuple[int, str]]) -> Finding | Silence:
    """For where no `earlier` epoch is clearly more accurate. The one with the lowest loss is tested."""
    nothing = f"No earlier epoch is clearly better than epoch {final.epoch} in accuracy"
    means = np.array([_mean_loss(run, *model) for model in steps(earlier, "Comparing the losses")])
    if np.isnan(means).all() or np.isnan(_mean_loss(run, final.epoch, final.party)):
        return Silence(
            f"{nothing}. To compare the log loss takes {FEWEST} instances, each with its probability."
        )
    epoch, party = earlier[int(np.nanargmin(means))]
    before, after = instance_losses(run, epoch, party), instance_losses(run, final.epoch, final.party)
    both = ~np.isnan(before + after)
    if np.count_nonzero(both) < FEWEST:
        return Silence(f"{nothing}. They share too few instances to compare the log loss.")
    then, now = float(before[both].mean()), float(after[both].mean())
    rise, p = paired_mean((after - before)[both])
    if p * len(earlier) >= ALPHA or rise.value < max(_LEAST_SHARE * then, _LEAST_RISE):
        return Silence(f"{nothing} or in log loss.")
    accuracies = duels([beside_final(run, final, epoch, party)]).accuracies[0]
    return Finding(
        "rising-loss",
        f"The log loss of {final.party} has risen from {then:.3f} at its best, epoch {epoch}, "
        f"to {now:.3f} at the last, epoch {final.epoch}.",
        f"On {rise.n:,} instances that is {rise.value:.3f} more (95% interval {rise.low:.3f} to "
        f"{rise.high:.3f}). Its accuracy was {percent(accuracies[0])} and is {percent(accuracies[1])}.",
        Place(epoch=epoch, metric="log_loss"),
        {"best_epoch": epoch, "best_loss": then, "last_epoch": final.epoch, "last_loss": now}
        | {"difference": numbers(rise)},
    )
