"""What each party adds: over the whole run, or to one epoch's average by leave-one-out or Shapley value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from math import comb
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import Choice, FedvisError, MissingData
from fedvis.evaluation.cache import cached, cached_by_epoch
from fedvis.evaluation.sampling import SAMPLE
from fedvis.evaluation.scores import chosen_epoch
from fedvis.features.contributions.replay import (
    APPROXIMATE,
    Averaging,
    averaged_parties,
    averaging,
)
from fedvis.features.contributions.retraining import Retraining
from fedvis.features.contributions.utility import Utility, UtilityFunction
from fedvis.features.result import Columns, Result, product_columns
from fedvis.features.weights.compute import global_with_weights, previous_epoch, weights_of
from fedvis.inference.runs import model_of, party_network
from fedvis.kernels.tensors import Tensors
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.views import as_recorded

if TYPE_CHECKING:
    from fedvis.inference.model import Network

ValueFunction = Callable[[int], NDArray[np.float64]]  # from a set of players, as bits

MAX_EXACT = 10  # players
PERMUTATIONS = 100
_MAX_BYTES = 8_000_000_000


class ContributionMethod(Choice):
    LEAVE_ONE_OUT = "leave one out"
    SHAPLEY = "Shapley"
    WHOLE_RUN = "whole run"


@dataclass(frozen=True, eq=False)
class Contributions(Result):
    """Each party's contribution. Above zero it helps: it raises the accuracy, or lowers the loss."""

    epoch: int
    method: ContributionMethod
    averaging: Averaging  # of that epoch
    parties: tuple[str, ...]
    classes: tuple[str, ...]
    instances: NDArray[np.int64]  # (1 + classes,): all, then by class
    values: NDArray[np.float64]  # (parties, 2, 1 + classes): accuracy and loss; NaN for an absent class
    errors: NDArray[np.float64]  # the standard errors of sampled Shapley values; else zero
    fallback: str = ""  # why it is one epoch's effect, where the whole run's was asked for

    @property
    def title(self) -> str:
        if self.method is ContributionMethod.WHOLE_RUN:
            return f"Estimated contribution over the whole run, to epoch {self.epoch}"
        return f"Contribution in epoch {self.epoch} alone"

    @property
    def caveats(self) -> list[str]:
        return [*self._method_caveats, *[APPROXIMATE] * self.averaging.approximate]

    @property
    def _method_caveats(self) -> list[str]:
        if self.method is ContributionMethod.WHOLE_RUN:
            return [
                "The whole run's effect estimates what retraining without the party would lose. "
                "Trust its sign more than its size."
            ]
        why = [f"The whole run's cannot be estimated: {self.fallback}."] if self.fallback else []
        return ["One epoch's effect is often below retraining's, and can have the other sign.", *why]

    @property
    def utilities(self) -> tuple[Utility, ...]:
        """Those that the task has. A regression has no accuracy."""
        return tuple(utility for utility in Utility if not np.isnan(self.of(utility)).all()) or (
            Utility.LOSS,
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Give the header and the cells of each party's values, with the instances that it harms most."""
        first, rows = self.utilities[0], []
        for party, own, by_class in zip(
            self.parties, self.values[..., 0], self.of(first)[:, 1:], strict=True
        ):
            worst = int(np.nan_to_num(by_class).argmin())
            fall = first.spelled(by_class[worst])
            harm = f'"{self.classes[worst]}" ({fall})' if fall.startswith("-") else "none"
            rows.append(
                [party, *(each.spelled(own[list(Utility).index(each)]) for each in self.utilities), harm]
            )
        return ["party", *(utility.words for utility in self.utilities), "harms most"], rows

    def of(self, utility: Utility) -> NDArray[np.float64]:
        """Give the values for one utility, as (parties, 1 + classes)."""
        return self.values[:, list(Utility).index(utility)]

    def columns(self) -> Columns:
        utilities = {str(utility): self.of(utility).ravel() for utility in Utility}
        return product_columns(party=self.parties, on=("all classes", *self.classes)) | utilities


def leave_one_out(value: ValueFunction, players: int) -> NDArray[np.float64]:
    everyone = (1 << players) - 1
    without = [value(everyone ^ (1 << player)) for player in steps(range(players), "Leaving each out")]
    return value(everyone) - np.array(without)


def shapley(value: ValueFunction, players: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Compute Shapley values and standard errors: exactly for few players, else by antithetic sampling."""
    if players > MAX_EXACT:
        return _sampled_shapley(value, players)
    coalitions = np.arange(1 << players)
    values = np.array([value(bits) for bits in steps(coalitions.tolist(), "Scoring every coalition")])
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    shares = np.empty((players, *values.shape[1:]))
    for player in range(players):
        others = coalitions[coalitions & (1 << player) == 0]
        gains = values[others | (1 << player)] - values[others]
        shares[player] = np.tensordot(weights[np.bitwise_count(others)], gains, 1)
    return shares, np.zeros_like(shares)


def _sampled_shapley(value: ValueFunction, players: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rng, known = np.random.default_rng(0), cache(value)

    def gains(order: list[int]) -> NDArray[np.float64]:
        """What each player adds on joining in this order."""
        joined = list(accumulate((1 << player for player in order), initial=0))
        values = [known(coalition) for coalition in steps(joined, "Scoring the coalitions")]
        return np.diff(values, axis=0)[np.argsort(order)]

    orders = [rng.permutation(players).tolist() for _ in range(PERMUTATIONS)]
    pairs = np.array([(gains(order) + gains(order[::-1])) / 2 for order in steps(orders, "Sampling orders")])
    return pairs.mean(axis=0), pairs.std(axis=0, ddof=1) / PERMUTATIONS**0.5


def contributions(
    run: Run,
    epoch: int | None = None,
    method: ContributionMethod | str | None = None,
    instances: int = SAMPLE,
) -> Contributions:
    """Compute contributions on a fixed sample of labelled instances, from the model and the weights.

    By default they are over the whole run, or in `epoch` alone if one is given. Where the epochs do not allow
    the whole run's, the last one's stand in, and the result says why.
    """
    default = ContributionMethod.WHOLE_RUN if epoch is None else ContributionMethod.LEAVE_ONE_OUT
    method, epoch = default if method is None else ContributionMethod(method), chosen_epoch(run, epoch)
    if method is ContributionMethod.WHOLE_RUN:
        return _over_whole_run(as_recorded(run), epoch, instances)
    return _in_epoch(as_recorded(run), epoch, method, instances)


def contribution_history(
    run: Run, method: ContributionMethod, instances: int = SAMPLE
) -> tuple[Contributions, ...]:
    """Compute the contributions of every epoch that has an average and, for Shapley values, a start."""
    method = ContributionMethod.LEAVE_ONE_OUT if method is ContributionMethod.WHOLE_RUN else method
    epochs = [
        epoch
        for epoch in run.epochs
        if len(averaged_parties(run, epoch)) > 1
        and (method is ContributionMethod.LEAVE_ONE_OUT or _start(run, epoch))
    ]
    asked = epochs or [chosen_epoch(run, None)]  # With none, the last one says what is lacking.
    return tuple(
        contributions(run, epoch, method, instances) for epoch in steps(asked, "Replaying the epochs")
    )


def _start(run: Run, epoch: int) -> tuple[int, str] | None:
    """The global model that the epoch began with, if it has weights."""
    before = previous_epoch(run, epoch)
    if before is None or (main := global_with_weights(run, before)) is None:
        return None
    return before, main


@cached
def _over_whole_run(run: Run, epoch: int, instances: int) -> Contributions:
    def value(weights: Tensors) -> NDArray[np.float64]:
        return utility(model.using(weights))

    utility, averaged = UtilityFunction.of(run, instances), averaging(run, epoch)
    model = party_network(run, epoch, averaged.result).model
    try:
        retraining = Retraining.of(run, epoch, lambda weights: -value(weights)[-1, 0])
    except FedvisError as lack:
        return replace(
            _in_epoch(run, epoch, ContributionMethod.LEAVE_ONE_OUT, instances), fallback=str(lack).rstrip(".")
        )
    parties = retraining.parties
    without = [value(retraining.weights_without(party)) for party in steps(parties, "Leaving each out")]
    values = value(retraining.final) - np.array(without)
    about = epoch, ContributionMethod.WHOLE_RUN, averaged, parties
    return Contributions(*about, utility.classes, utility.sizes, values, np.zeros_like(values))


@cached_by_epoch
def _in_epoch(run: Run, epoch: int, method: ContributionMethod, instances: int) -> Contributions:
    def value(bits: int) -> NDArray[np.float64]:
        return utility(model_of(run).using(weights_of(run, *start)) if start and not bits else average(bits))

    utility, averaged, start = UtilityFunction.of(run, instances), averaging(run, epoch), _start(run, epoch)
    if method is ContributionMethod.SHAPLEY and not start:
        raise MissingData(
            f"Shapley values need the global weights from before epoch {epoch}. Log them as an epoch."
        )
    average = _averages(run, epoch, averaged)
    if method is ContributionMethod.SHAPLEY:
        values, errors = shapley(value, len(averaged.parties))
    else:
        values = leave_one_out(value, len(averaged.parties))
        errors = np.zeros_like(values)
    about = epoch, method, averaged, averaged.parties
    return Contributions(*about, utility.classes, utility.sizes, values, errors)


def _averages(run: Run, epoch: int, averaged: Averaging) -> Callable[[int], "Network"]:
    """Give the function from a coalition, as bits, to its averaged model. It holds all parties' weights."""
    whole, size = party_network(run, epoch, averaged.result), len(averaged.parties)
    if (needed := size * whole.nbytes) > _MAX_BYTES:
        raise MissingData(
            f"Contributions hold all {size:,} parties' weights at once, which would take "
            f"{needed / 1e9:,.0f} GB. The limit is {_MAX_BYTES / 1e9:.0f} GB."
        )
    stacks = {name: np.empty((size, *tensor.shape), tensor.dtype) for name, tensor in whole.feed.items()}
    for row, party in enumerate(averaged.parties):
        for name, tensor in whole.model.using(weights_of(run, epoch, party)).feed.items():
            stacks[name][row] = tensor

    def average(coalition: int) -> "Network":
        shares = averaged.shares * [coalition >> row & 1 for row in range(size)]
        shares /= shares.sum()
        feed = {name: np.einsum("p,p...->...", shares.astype(s.dtype), s) for name, s in stacks.items()}
        return replace(whole, feed={name: np.asarray(tensor) for name, tensor in feed.items()})

    return average
