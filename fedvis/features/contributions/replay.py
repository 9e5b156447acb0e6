"""An epoch's average, taken again without some parties. It replays that one epoch, and retrains nothing."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached_by_epoch
from fedvis.evaluation.masks import count, evaluate
from fedvis.evaluation.results import counted_parties, evaluation
from fedvis.evaluation.scores import scored_parties
from fedvis.features.weights.compute import (
    global_with_weights,
    layer_shapes,
    local_parties,
    previous_epoch,
    weights_of,
)
from fedvis.inference.runs import logits_of, model_rows, party_network, scores_of
from fedvis.kernels.arrays import Mask
from fedvis.kernels.tensors import combined, gram_around, moved
from fedvis.run import Party, Run, approximate_tensors
from fedvis.run.metrics import ACCURACY, Metric
from fedvis.run.task import Classification, task_of
from fedvis.run.views import Extra, as_recorded, viewed
from fedvis.view.selection import Damaged, OnlyRight, Passes, Selection
from fedvis.words import listed

if TYPE_CHECKING:
    from fedvis.inference.model import Network

_TOLERANCE = 0.01  # of the parties' distance from the global model
APPROXIMATE = "The run is compact, so replayed models are approximate."


@dataclass(frozen=True, eq=False)
class Averaging:
    """How an epoch's global model came from its local ones."""

    result: str
    parties: tuple[str, ...]
    shares: NDArray[np.float64]
    rule: str
    gap: float  # from that average to the recorded model, as a share of the parties' distance from it
    approximate: bool = False  # The run is compact, so only its small tensors were compared.

    @property
    def exact(self) -> bool:
        return self.gap <= _TOLERANCE

    @property
    def check(self) -> str:
        if self.exact and self.approximate:
            return f"Averaging everyone {self.rule} gives the small tensors of {self.result}. {APPROXIMATE}"
        if self.exact:
            return f"Averaging everyone {self.rule} gives the recorded model {self.result}."
        return (
            f"Averaging everyone {self.rule} misses the recorded model {self.result} by {self.gap:.0%} of "
            "the parties' spread: the server did something else, and these figures are for plain averaging."
        )


def averaged_parties(run: Run, epoch: int) -> list[Party]:
    """The local models with weights, if the global model has some too."""
    if not global_with_weights(run, epoch):
        return []
    return [party for party in local_parties(run, epoch) if party.has_weights]


@cached_by_epoch
def averaging(run: Run, epoch: int) -> Averaging:
    """Find the first aggregation rule that reproduces the recorded global model, or else the usual one."""
    parties, result = averaged_parties(run, epoch), str(run.main_global(epoch))
    if len(parties) < 2:
        raise MissingData(
            f"Epoch {epoch} has no average to take apart. Log weights= for two local parties or more, "
            'and for their average with role="global".'
        )
    models = [weights_of(run, epoch, party.name) for party in parties]
    centre, shapes = weights_of(run, epoch, result), layer_shapes(run, epoch, result)
    if approximate := set().union(*map(approximate_tensors, (centre, *models))):
        shapes = {name: shape for name, shape in shapes.items() if name not in approximate}
    gram = gram_around(centre, models, shapes)
    if approximate and not (gram.any() and sum(map(math.prod, shapes.values())) >= 2 * len(parties)):
        raise MissingData(
            f"This run is compact, and keeps too little exactly to check epoch {epoch}'s average."
        )
    fitted = np.linalg.eigh(gram)[1][:, 0]  # The offsets from a true average cancel.
    rules = {
        "by example counts": np.array([party.examples or 0 for party in parties], float),
        "equally": np.ones(len(parties)),
        "by shares fitted to the weights": fitted * np.sign(fitted.sum()),
    }
    names, tried = tuple(party.name for party in parties), []
    for rule, sizes in rules.items():
        if (sizes > 1e-6).all():
            shares = sizes / sizes.sum()
            gap = (max(shares @ gram @ shares, 0) / (shares @ gram.diagonal() or 1)) ** 0.5
            tried.append(Averaging(result, names, shares, rule, gap, bool(approximate)))
    return next((candidate for candidate in tried if candidate.exact), tried[0])


def weights_without(run: Run, epoch: int, dropped: tuple[str, ...]) -> dict[str, NDArray]:
    averaged = averaging(run, epoch)
    shares = np.where(np.isin(averaged.parties, dropped), 0, averaged.shares)
    shares /= shares.sum()
    if averaged.approximate and averaged.exact:  # Everyone's offsets cancel, but for their errors.
        shares -= averaged.shares
    centre, used = dict(weights_of(run, epoch, averaged.result)), np.flatnonzero(shares)
    models = [weights_of(run, epoch, averaged.parties[index]) for index in used]
    return moved(centre, combined(centre, models, shares[used])[0])


def _network_without(run: Run, epoch: int, dropped: tuple[str, ...]) -> "Network":
    """Load the average of the other parties, once the graph has reproduced the recorded average's scores."""
    model = party_network(run, epoch, averaging(run, epoch).result).model
    return model.using(weights_without(run, epoch, dropped))


@cached_by_epoch
def scores_without(run: Run, epoch: int, dropped: tuple[str, ...]) -> NDArray[np.float32]:
    return scores_of(run, _network_without(run, epoch, dropped), model_rows(run))


def _logits_without(run: Run, epoch: int, dropped: tuple[str, ...]) -> NDArray[np.float32] | None:
    return logits_of(_network_without(run, epoch, dropped), model_rows(run))


def dropped_name(run: Run, dropped: tuple[str, ...]) -> str:
    name = f"without {', '.join(dropped)}"
    while name in run.parties:
        name += " (replayed)"
    return name


def _has_others(run: Run, epoch: int, dropped: tuple[str, ...]) -> bool:
    parties = averaged_parties(run, epoch)
    return len(parties) > 1 and any(party.name not in dropped for party in parties)


def with_dropped(run: Run, dropped: tuple[str, ...]) -> Run:
    """`run` with one more global model: each epoch's average without these parties. It is lazy."""
    run = as_recorded(run)
    dropped = tuple(name for name in dropped if name in run.parties)
    if not (dropped and run.has_model and run.size):
        return run
    extra = Extra(
        dropped_name(run, dropped),
        present=partial(_has_others, dropped=dropped),
        weights=partial(weights_without, dropped=dropped),
        scores=lambda recorded, epoch: scores_without(recorded, epoch, dropped),
        logits=partial(_logits_without, dropped=dropped),
    )
    return viewed(run, extra=extra)


@dataclass(frozen=True)
class Replay:
    """What dropping parties does to one epoch's average, on all labelled instances."""

    epoch: int
    dropped: tuple[str, ...]
    averaging: Averaging
    metric: Metric
    before: float  # its value for the recorded global model
    after: float
    corrected: tuple[Selection, int]  # the instances that turn right, and their count
    broken: tuple[Selection, int]

    @property
    def summary(self) -> str:
        digits = 2 if 0 < abs(self.after - self.before) < 0.001 else 1
        before, after = (self.metric.format(value, digits) for value in (self.before, self.after))
        moves = f"stays at {before}" if self.before == self.after else f"goes from {before} to {after}"
        return f"Without {listed(self.dropped, 4)}, {self.metric.name} at epoch {self.epoch} {moves}."


def replay(run: Run, epoch: int, dropped: tuple[str, ...], threshold: float | None) -> Replay:
    """Compare the average with and without the parties. `run` is what `with_dropped` gave for them."""
    averaged, name = averaging(as_recorded(run), epoch), dropped_name(as_recorded(run), dropped)
    if not {name, averaged.result} <= set(counted_parties(run, epoch)):
        raise MissingData(f"Without {listed(dropped)}, epoch {epoch} has no average to score.")
    results = evaluation(run, epoch, task := task_of(run, threshold))
    metric = ACCURACY if isinstance(task, Classification) else results.default_metric()
    before, after = (float(results.estimate(metric, party).value) for party in (averaged.result, name))

    def only_right(right: str, wrong: str) -> tuple[Selection, int]:
        turned = Passes(right, True, epoch, task.threshold) & Passes(wrong, False, epoch, task.threshold)
        if isinstance(task, Classification):
            turned = OnlyRight(right, wrong, epoch, 0.5 if threshold is None else threshold)
        return turned, count(run, turned)

    turns = only_right(name, averaged.result), only_right(averaged.result, name)
    return Replay(epoch, dropped, averaged, metric, before, after, *turns)


@evaluate.register
def _damaged(selection: Damaged, run: Run) -> Mask:
    run, epoch, party = as_recorded(run), selection.epoch, selection.party
    if selection.replayed:
        good, bad = scores_without(run, epoch, (party,)), run.scores(epoch, averaging(run, epoch).result)
    else:
        bad, before = run.scores(epoch, party), previous_epoch(run, epoch)
        start = next(member.start for member in run.roster(epoch) if member.name == party)
        if before is None or start not in scored_parties(run, before):
            raise MissingData(f"The model that {party} started from in epoch {epoch} has no scores.")
        good = run.scores(before, start)
    right, wrong = _predicted_classes(good, selection.threshold), _predicted_classes(bad, selection.threshold)
    return (run.labels >= 0) & (right == run.labels) & (wrong >= 0) & (wrong != run.labels)


def _predicted_classes(scores: NDArray[np.float32], threshold: float) -> NDArray[np.int64]:
    """Give the predicted class of each instance, or -1 where there is no score."""
    if scores.ndim == 1:
        return np.where(np.isnan(scores), -1, scores >= np.float32(threshold))
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


def damage(run: Run, party: str, threshold: float = 0.5) -> Damaged | None:
    """Select what a party made wrong in its last epoch: in the average if replayable, else in its model."""
    run = as_recorded(run)
    epoch = max(number for number in run.epochs if any(member.name == party for member in run.roster(number)))
    for replayed in (True, False):
        selection = Damaged(party, epoch, threshold, replayed)
        try:
            if replayed and not (run.has_model and averaging(run, epoch).exact):
                continue
            if count(run, selection):
                return selection
        except FedvisError:  # The run lacks what this form needs.
            continue
    return None
