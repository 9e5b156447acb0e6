"""The server's bookkeeping of a federation's rounds, whichever framework they come from."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run import Kind, Recorder, Role, Run, approximate_tensors, read_run
from fedvis.run.compact.models import CompactWeights
from fedvis.site.messages import GLOBAL, Request
from fedvis.site.reports import SiteReports, warn_on_error

Arrays = dict[str, NDArray[Any]] | list[NDArray[Any]]
LazyWeights = Callable[[], Arrays]  # decodes a fresh copy of the weights
Scorer = Callable[[Arrays], dict[str, Any]]  # gives arguments of `Recorder.log`, such as scores=
PER_PARTY = ("class_count", "seconds")  # On a global model their averages would mean something else.


@dataclass(frozen=True)
class Reply:
    """A site's answer to a task of training."""

    model: LazyWeights | None = None
    examples: int | None = None
    reported: Mapping[str, Any] = field(default_factory=dict)  # its metrics
    size: int = 0  # bytes of weights


class RoundRecorder:
    """Logs rounds, counted from 1. Only a failure on the initial model raises; later ones are warnings."""

    def __init__(self, recorder: Recorder, predict: Callable[[Any], Any] | None = None) -> None:
        run = read_run(recorder.path)
        if predict and not run.size:
            raise FedvisError(
                f"{recorder.path} has no instances for predict to score. Give the Recorder labels=."
            )
        self.recorder, self._classes = recorder, run.classes
        self.reports = SiteReports(recorder, run)
        self._scorer: Scorer | None = None
        if predict:
            self._scorer = lambda weights: _as_results(run, predict(weights))
        elif run.has_model and run.size:
            self._scorer = _onnx_scorer(run)
        self._epoch_offset = 0  # from the framework's round to the epoch
        self.recorded_round: int | None = None  # the last whose global model is recorded
        self._global: LazyWeights | None = None
        self._bytes_sent: dict[str, int] = {}  # to each site that was asked to train and has not answered
        self.completed = 0  # rounds
        self.pending_round: int | None = None  # the round that has gone out and is not aggregated yet
        self.last_round: int | None = None  # as the framework counts at present, if it is known

    def epoch_of(self, server_round: int) -> int:
        return server_round + self._epoch_offset

    def begin_round(self, server_round: int, model: LazyWeights) -> None:
        """Note the global model that goes out. The first of a training is recorded as the round before."""
        self.close_halted_round()
        self._global = model
        if self.recorded_round is not None and server_round > self.recorded_round:
            return
        run, weights = read_run(self.recorder.path), _decode(model)
        self.recorded_round = server_round - 1
        if earlier := [epoch for epoch in run.epochs if run.main_global(epoch) == GLOBAL]:
            checkpoint = self._resumed_epoch(run, earlier, weights)
            last = earlier[-1] if checkpoint is None else checkpoint
            if not self.recorder.has_logged:
                self.recorder.resume_from(last)
            self._epoch_offset = last - self.recorded_round  # The framework may count from 1 again.
            if checkpoint is not None:
                return
            self._epoch_offset += 1
        epoch, scores = self.recorded_round + self._epoch_offset, self._scores(model) if weights else {}
        try:
            self.recorder.log(epoch, GLOBAL, role="global", weights=weights, **scores)
        except FedvisError as error:
            if not scores:
                raise
            raise FedvisError(
                f"{error}\nThe function predict returns scores, predictions or values of all instances."
            ) from error

    def record_dispatch(self, server_round: int, sizes: Mapping[str, int]) -> None:
        """Note the bytes sent to sites that are asked to train."""
        self.pending_round = server_round
        self._bytes_sent |= sizes

    def request(self, site: str, server_round: int, *, trains: bool, final: bool = False) -> Request:
        """Describe a task that carries the global model: of the round before if it `trains`, else of this."""
        latest = self.epoch_of(server_round)
        return self.reports.request(site, latest - trains, latest, final=final)

    def close_halted_round(self) -> None:
        """Record a round that the framework gave up, with every site that has not answered as failed."""
        if self.pending_round is not None:
            self.record_aggregate(self.pending_round, None, None)

    def record_reply(self, server_round: int, site: str, reply: Reply | None) -> None:
        """Record a site's update, or with None its failure."""
        metrics: dict[str, float] = {"failed": reply is None}
        if site in self._bytes_sent:
            metrics["bytes_down"] = self._bytes_sent.pop(site)
        if reply:
            metrics |= {"bytes_up": reply.size, **self._metrics(reply.reported)}
        reply = reply or Reply()
        self._log(server_round, site, reply.model, examples=reply.examples, metrics=metrics)

    def record_aggregate(
        self, server_round: int, model: LazyWeights | None, metrics: Mapping[str, Any] | None
    ) -> None:
        """Record the new global model. Without one the old goes on, so that is recorded."""
        for silent in list(self._bytes_sent):
            self.record_reply(server_round, silent, None)
        self._global, self.recorded_round, self.pending_round = model or self._global, server_round, None
        self.completed += 1
        averages = {
            key: value for key, value in (metrics or {}).items() if key.split("/")[0] not in PER_PARTY
        }
        numbers = self._metrics(averages) | ({} if model else {"failed": 1})
        self._log(server_round, GLOBAL, self._global, role="global", metrics=numbers)
        self.recorder.announce_size(max(self.last_round - server_round + 1, 1) if self.last_round else None)

    def record_evaluations(
        self,
        epoch: int,
        reported: Mapping[str, Mapping[str, Any]],
        party: str = GLOBAL,
        role: str = Role.GLOBAL,
    ) -> None:
        """Record the metrics that sites report for a model on their own data."""
        by_site = {site: self._metrics(values, "evaluate/") for site, values in reported.items()}
        if sites := [site for site, metrics in by_site.items() if metrics]:
            parties, roles, metrics = [party] * len(sites), [role] * len(sites), [by_site[s] for s in sites]
            with warn_on_error(f"the sites' evaluations in epoch {epoch}"):
                self.recorder.log_epoch(epoch, parties, roles=roles, metrics=metrics, on=sites)

    def record_metrics(self, server_round: int, metrics: Mapping[str, Any] | None, prefix: str) -> None:
        """Add metrics to the global model's record, under names that begin with `prefix`."""
        if numbers := self._metrics(metrics or {}, prefix):
            self._log(server_round, GLOBAL, None, role="global", metrics=numbers)

    def epoch_with(self, weights: Arrays) -> int | None:
        """Find the last epoch whose global model has these weights."""
        run = read_run(self.recorder.path)
        return _last_with(run, [epoch for epoch in run.epochs if run.main_global(epoch) == GLOBAL], weights)

    def _resumed_epoch(self, run: Run, epochs: list[int], weights: Arrays | None) -> int | None:
        """Find the epoch whose global model has these weights. None means that a new training begins."""
        if self.recorder.has_logged:
            epochs = epochs[-1:]
        elif self.recorder.was_finished:  # To start afresh after a whole training abandons nothing.
            epochs = epochs[1:] or epochs
        return _last_with(run, epochs, weights)

    def _log(self, server_round: int, party: str, model: LazyWeights | None, **fields: Any) -> None:
        epoch = self.epoch_of(server_round)
        if model and (weights := _decode(model)):
            fields["weights"] = weights
            with warn_on_error(f'the scores of epoch {epoch}, party "{party}"'):
                self.recorder.log(epoch, party, **self._scores(model), **fields)
                return
        with warn_on_error(f'epoch {epoch}, party "{party}"'):
            self.recorder.log(epoch, party, **fields)

    def _scores(self, model: LazyWeights) -> dict[str, Any]:
        """Score a model unless it is empty, like XGBoost's first, whose loading can abort the process."""
        weights = model() if self._scorer else {}
        if not (self._scorer and any(array.size for array in by_name(weights).values())):
            return {}
        with _preserve_rng_state():
            return self._scorer(weights)

    def _metrics(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
        """Keep the numbers among the reported values. A list gives one metric for each item."""
        numbers: dict[str, Any] = {}
        for key, value in values.items():
            if isinstance(value, list):
                by_class = key == "class_count" and len(value) == len(self._classes)
                suffixes = self._classes if by_class else range(min(len(value), 1000))
                numbers |= {f"{key}/{suffix}": item for suffix, item in zip(suffixes, value, strict=False)}
            else:
                numbers[key] = value
        for key in ("train_loss", "train-loss"):
            if key in numbers:
                numbers.setdefault("loss", numbers[key])
        return {prefix + key: float(value) for key, value in numbers.items() if isinstance(value, Real)}


def _decode(model: LazyWeights) -> Arrays | None:
    with warn_on_error("weights that are not numpy arrays"):
        return model() or None
    return None


def by_name(weights: Arrays) -> dict[str, NDArray[Any]]:
    return weights if isinstance(weights, dict) else {str(i): array for i, array in enumerate(weights)}


def _last_with(run: Run, epochs: list[int], weights: Arrays | None) -> int | None:
    return next((epoch for epoch in reversed(epochs) if equal(run.weights(epoch, GLOBAL), weights)), None)


def equal(stored: Mapping[str, NDArray[Any]] | None, weights: Arrays | None) -> bool:
    """Whether a run's model was logged with these weights. A compact one is told by its checksums."""
    if not stored or not weights or list(stored) != list(named := by_name(weights)):
        return False
    approximate = approximate_tensors(stored)
    if isinstance(stored, CompactWeights) and not all(stored.was_logged_as(n, named[n]) for n in approximate):
        return False
    return all(_same_values(stored[name], array) for name, array in named.items() if name not in approximate)


def _same_values(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Compare in the coarser type: a server may average in float64 what a checkpoint keeps as float32."""
    dtype = min(one.dtype, other.dtype, key=lambda dtype: (dtype.kind == "f", dtype.itemsize))
    with np.errstate(all="ignore"):
        return np.array_equal(one.astype(dtype), other.astype(dtype), equal_nan=True)


def _as_results(run: Run, outputs: Any) -> dict[str, Any]:
    """Name a model's outputs as the argument of `Recorder.log` that the run's task takes."""
    if isinstance(outputs, Mapping):
        return {"values": outputs}
    return {"predictions" if run.kind is Kind.REGRESSION else "scores": outputs}


def _onnx_scorer(run: Run) -> Scorer:
    from fedvis.inference.runs import complete_network, logits_of, model_rows  # They load ONNX Runtime.

    rows = model_rows(run)

    def score(weights: Arrays) -> dict[str, Any]:
        network = complete_network(run, by_name(weights))
        logits = logits_of(network, rows)
        return _as_results(run, network.scores(rows)) if logits is None else {"logits": logits}

    return score


@contextmanager
def _preserve_rng_state() -> Iterator[None]:
    """Restore the global generators, which a server samples sites from and `predict` may draw from."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=[]) if torch else nullcontext():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
