"""What became of the final model over the epochs: a decline, or a rising loss."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedvis.evaluation.cache import cached, cached_by_epoch
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.results import counted_parties
from fedvis.evaluation.scores import hard_parties, instance_losses
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    FEWEST,
    PAIRED_TEST,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    difference_words,
    is_material,
)
from fedvis.features.findings.significance import not_ruled_out, paired_test, verdicts
from fedvis.kernels.statistics import Estimate
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.metrics import LOG_LOSS
from fedvis.run.task import Task
from fedvis.words import counted

_LEAST_SHARE, _LEAST_RISE = 0.1, 0.01  # A smaller rise of the loss matters to nobody, however certain.


@dataclass(frozen=True)
class RisingLoss(Evidence):
    best_epoch: int
    best_loss: float
    last_epoch: int
    last_loss: float
    difference: Estimate


@dataclass(frozen=True)
class Decline(Evidence):
    metric: str
    best_epoch: int
    best_value: float
    last_epoch: int
    last_value: float
    since: int  # the epoch from which it has stayed worse than at its best
    difference: Estimate


def lineage(run: Run, final: FinalModel) -> list[Checkpoint]:
    """Give the final model and its forerunners, each with its epoch."""
    checkpoints = []
    for epoch in run.epochs[: run.epochs.index(final.epoch) + 1]:
        parties, main = counted_parties(run, epoch, final.task), run.main_global(epoch)
        if final.party in parties:
            checkpoints.append(Checkpoint(epoch, final.party))
        elif main and main in parties and not run.compared:  # Another run's model is no forerunner.
            checkpoints.append(Checkpoint(epoch, main))
    return checkpoints


def decline(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    if not (earlier := lineage(run, final)[:-1]):
        return
    results, metric, name = final.results(run), final.metric, final.title(run)
    models = steps(earlier, "Comparing the epochs")
    tests = verdicts([paired_test(results, metric, model, final.checkpoint) for model in models])
    if not (tested := [test for test in tests if test.p == test.p]):
        yield NullResult(
            f"The last epoch cannot be compared with any other in {name}.", False, kind="decline"
        )
        return
    if not any(test.sign > 0 for test in tests):
        lead = max(float(test.gain.high) for test in tested)
        among = counted(len(tested), "earlier epoch")
        text = f"Of {among}, none is clearly better than epoch {final.epoch} in {name}."
        yield NullResult(
            text + not_ruled_out(metric, lead), kind="decline", tests=len(tested), missable=max(lead, 0)
        )
        yield from filter(None, [_rising_loss(run, final.at_default_threshold, tuple(earlier))])
        return
    best = max(range(len(tests)), key=lambda index: (tests[index].sign, float(tests[index].gain.value)))
    test, epoch = tests[best], earlier[best].epoch
    gaps = [float(test.gain.value - other.gain.value) for other in tests]
    close = max(
        i
        for i, gap in enumerate(gaps)
        if i == best or (gap == gap and not is_material(metric, gap, test.values[0]))
    )
    since = [*earlier, final.checkpoint][close + 1].epoch
    when = f"It has stayed worse since epoch {since}." if since < final.epoch else "It fell at the end."
    then, now = test.value_words
    yield Finding(
        "decline",
        f"The {name} of {final.words} has worsened since its best, epoch {epoch}.",
        f"It went from {then} to {now} at the last, epoch {final.epoch}. On {test.gain.n:,} instances "
        f"that is {difference_words(metric, test.gain, 'worse')}. {when}",
        FindingView(epoch=epoch),
        Decline(metric.key, epoch, test.values[0], final.epoch, test.values[1], since, test.gain),
        cost=float(test.gain.value),
        test=PAIRED_TEST,
        discloses=Disclosure(by_class=final.tells_classes(metric)),
    )


@cached_by_epoch
def _mean_loss(run: Run, epoch: int, party: str, task: Task) -> float:
    if party in hard_parties(run, epoch):
        return np.nan
    losses = instance_losses(run, epoch, party, task)
    known = losses[~np.isnan(losses)]
    return float(known.mean()) if len(known) >= FEWEST else np.nan


@cached
def _rising_loss(run: Run, final: FinalModel, earlier: tuple[Checkpoint, ...]) -> Finding | NullResult | None:
    """Test the final model against the `earlier` one with the lowest log loss. It changes no decision."""
    results, kind = final.results(run), "rising-loss"
    if final.metric is LOG_LOSS or not LOG_LOSS.applies(final.task):
        return None
    models = (
        steps(earlier, "Comparing the losses") if results.answers(LOG_LOSS) and results.has_instances else ()
    )
    means = np.array([_mean_loss(run, *model, final.task) for model in models])
    lowest = earlier[int(np.nanargmin(means))] if np.isfinite(means).any() else None
    difference = lowest and results.compare(LOG_LOSS, lowest, final.checkpoint)
    if not (lowest and difference and difference.gap.n >= FEWEST):
        return NullResult(
            f"To compare the log loss takes {FEWEST} instances, each with its probability.", False, kind=kind
        )
    (test,) = verdicts([(LOG_LOSS, difference)], searched=len(earlier))
    if test.sign <= 0 or test.gain.value < max(_LEAST_SHARE * test.values[0], _LEAST_RISE):
        lead = float(test.gain.high)
        text = f"No earlier epoch has a log loss that is clearly lower by {_LEAST_SHARE:.0%}."
        text += not_ruled_out(LOG_LOSS, lead)
        return NullResult(text, kind=kind, tests=len(earlier), missable=max(lead, 0))
    then, now = test.value_words
    return Finding(
        kind,
        f"The log loss of {final.words} has risen from {then} at its best, epoch {lowest.epoch}, "
        f"to {now} at the last, epoch {final.epoch}.",
        f"On {test.gain.n:,} instances that is {difference_words(LOG_LOSS, test.gain, 'more')}. "
        f"Its {final.title(run)} is not clearly worse.",
        FindingView(epoch=lowest.epoch, metric=LOG_LOSS.key),
        RisingLoss(lowest.epoch, test.values[0], final.epoch, test.values[1], test.gain),
        test=PAIRED_TEST,
        discloses=Disclosure(),
    )
