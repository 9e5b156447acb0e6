"""An NVFlare job's tasks and results, as rounds. Its round r, from 0, makes the models of epoch r + 1."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from numpy.typing import NDArray
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import ReservedHeaderKey, Shareable
from nvflare.app_common.app_constant import AppConstants

from fedvis.importers.logs.vocabulary import OF_OWN_TRAINING, says
from fedvis.run import Recorder, Role
from fedvis.run.recording.validation import as_array
from fedvis.site.messages import GLOBAL, REPORT_KEY, REQUEST_KEY, Request
from fedvis.site.reports import logger, read_report
from fedvis.site.rounds import Reply, RoundRecorder, equal

_SERVER_MODEL = "SRV_"  # begins the name of a model of the server's in cross-site evaluation
Weights = dict[str, NDArray[Any]]


class AbortedJob(Exception):
    """The job did not come to its end. A run keeps this name as the cause."""


class RecordedJob:
    def __init__(self, recorder: Recorder) -> None:
        self.rounds = RoundRecorder(recorder)
        self.aggregate_metrics: Mapping[str, Any] | None = None  # of the round at hand
        self.longest_round = 0.0  # seconds
        self._began = 0.0
        self._requests: dict[str, Request] = {}  # by site, for the task that it is working on
        self._starts: dict[str, Mapping[str, Any]] = {}  # by site, what its differences are added to
        self._owners: dict[str, tuple[int, str, Role]] = {}  # the models of cross-site evaluation
        self._training_task: tuple[str, dict[str, Any], int | None] | None = None  # name, meta, rounds
        self._global: Mapping[str, Any] = {}  # as NVFlare holds it
        self._sent: Mapping[str, Any] = {}  # the model with which the round began
        self._is_closing = False

    def task_assigned(self, client: str, task: str, data: Shareable) -> None:
        """Note a task as the workflow made it, before filters may quantise or encrypt its model."""
        site, dxo, rounds = _party(client), _dxo_of(data), self.rounds
        self._requests.pop(site, None)
        if not dxo or dxo.data_kind != DataKind.WEIGHTS:
            return
        owner, number = data.get_header(AppConstants.MODEL_OWNER), data.get_header(AppConstants.CURRENT_ROUND)
        if self._is_closing:
            self._requests[site] = rounds.request(site, rounds.recorded_round or 0, trains=False, final=True)
        elif owner or task == AppConstants.TASK_VALIDATION:
            self._requests[site] = self._validation_request(site, owner or _SERVER_MODEL, dxo.data)
        elif number is not None:
            if number + 1 != rounds.pending_round:
                self._begin_round(number + 1, dxo.data)
            rounds.record_dispatch(number + 1, {site: _size(dxo.data)})
            request = rounds.request(site, number + 1, trains=True)
            if dxo.data is not self._sent and not equal(_arrays(self._sent), _arrays(dxo.data)):
                request = replace(request, party="")  # such as another site's model, in cyclic training
            self._requests[site], self._starts[site] = request, dxo.data
            self._training_task = task, dxo.meta, data.get_header(AppConstants.NUM_ROUNDS)
            rounds.last_round = rounds.last_round or (
                number + total if (total := self._training_task[2]) else None
            )

    def add_request(self, client: str, data: Shareable) -> None:
        """Put the request where the Client API shows it. All sites' tasks share one DXO, so it is copied."""
        if (request := self._requests.get(_party(client))) and (dxo := _dxo_of(data)):
            DXO(dxo.data_kind, dxo.data, {**dxo.meta, REQUEST_KEY: request.encode()}).update_shareable(data)

    def result_received(self, client: str, task: str, result: Shareable) -> None:
        """Record a result, and take fedvis's own keys out of it before the workflow sees it."""
        site, dxo = _party(client), _dxo_of(result)
        meta = dxo.meta if dxo else {}
        meta.pop(REQUEST_KEY, None)
        content = meta.pop(REPORT_KEY, None)
        if not (request := self._requests.pop(site, None)):
            return
        reported = (
            dxo.data if dxo and dxo.data_kind == DataKind.METRICS else meta.get(MetaKey.INITIAL_METRICS)
        )
        own, metrics = _split(reported)
        if site in self._starts:
            self._record_update(site, dxo, own)
        elif not self._is_closing:  # Nothing was trained, so all are of the model that was sent.
            metrics |= own
        if request.party:
            self.rounds.record_evaluations(request.epoch, {site: metrics}, request.party, request.role)
        if report := read_report(content):
            self.rounds.reports.receive(site, request, report)

    def aggregated(self, weights: Mapping[str, Any]) -> None:
        if (number := self.rounds.pending_round) is None:
            return
        self._global, self.longest_round = weights, max(self.longest_round, time.monotonic() - self._began)
        (own, metrics), self.aggregate_metrics = _split(self.aggregate_metrics), None
        self.rounds.record_aggregate(number, partial(_arrays, weights), own)
        self.rounds.record_metrics(number - 1, metrics, "evaluate/")
        self._owners.clear()
        for straggler in self._starts:  # Its answer would be of this round, and no longer counts.
            self._requests.pop(straggler, None)
        self._starts.clear()

    def awaits(self, client: str) -> bool:
        reports = self.rounds.reports
        return _party(client) in reports.reporting - reports.delivered

    def begin_final_evaluation(self) -> tuple[str, Shareable] | None:
        """Give the name and the data of a task like those of training, with the final model in it."""
        if not (self._training_task and self._global) or self.rounds.pending_round is not None:
            return None
        self._is_closing = True
        task, meta, total = self._training_task
        data = DXO(DataKind.WEIGHTS, dict(self._global), dict(meta)).to_shareable()
        data.set_header(AppConstants.CURRENT_ROUND, self.rounds.recorded_round)
        data.set_header(AppConstants.NUM_ROUNDS, total)
        return task, data

    def close(self, aborted: bool) -> None:
        if aborted:
            self.rounds.close_halted_round()
        elif aborted := self.rounds.pending_round is not None:
            logger.warning("fedvis has no global model of the last round, since the workflow announced none.")
        self.rounds.reports.warn_of_missing()
        self.rounds.recorder.__exit__(None, AbortedJob() if aborted else None, None)

    def _begin_round(self, number: int, weights: Mapping[str, Any]) -> None:
        self.aggregated(weights)  # A workflow that announced no aggregate shows it by sending it out.
        self._began, self._sent = time.monotonic(), weights
        self.rounds.begin_round(number, partial(_arrays, weights))

    def _record_update(self, site: str, dxo: DXO | None, metrics: Mapping[str, Any]) -> None:
        reply, start = None, self._starts.pop(site)
        if dxo and dxo.data and dxo.data_kind in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF):
            is_difference = dxo.data_kind == DataKind.WEIGHT_DIFF
            model = partial(_sum, start, dxo.data) if is_difference else partial(_arrays, dxo.data)
            steps = dxo.meta.get(MetaKey.NUM_STEPS_CURRENT_ROUND)  # what FedAvg weights by
            is_count = isinstance(steps, Real) and 0 <= steps < 10**18 and steps % 1 == 0  # type: ignore[operator]
            reply = Reply(model, int(steps) if is_count else None, metrics, _size(dxo.data))
        self.rounds.record_reply(self.rounds.pending_round or 0, site, reply)

    def _validation_request(self, site: str, owner: str, weights: Mapping[str, Any]) -> Request:
        """Tell which model is to be evaluated. A server's is known by its weights, as its best may be any."""
        rounds = self.rounds
        if rounds.recorded_round is None and owner.startswith(_SERVER_MODEL):  # a job of evaluation only
            rounds.begin_round(1, partial(_arrays, weights))
        last = rounds.epoch_of(rounds.recorded_round or 0)
        if owner not in self._owners:
            if not owner.startswith(_SERVER_MODEL):
                self._owners[owner] = last, _party(owner), Role.LOCAL
            elif (epoch := rounds.epoch_with(_arrays(weights))) is not None:
                self._owners[owner] = epoch, GLOBAL, Role.GLOBAL
            else:
                self._owners[owner] = last, owner, Role.STANDALONE
        epoch, party, role = self._owners[owner]
        return rounds.reports.request(site, epoch, last, party, role, final=(epoch, party) == (last, GLOBAL))


def _party(client: str) -> str:
    return f"{client} (2)" if client == GLOBAL else client


def _split(reported: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Tell the metrics of a site's training from the others, which are of the model that it received."""
    metrics = {str(name): value for name, value in reported.items()} if isinstance(reported, dict) else {}
    own = {name: value for name, value in metrics.items() if says(name, OF_OWN_TRAINING)}
    return own, {name: value for name, value in metrics.items() if name not in own}


def _dxo_of(shareable: Shareable) -> DXO | None:
    is_sound = shareable.get_return_code(ReturnCode.OK) == ReturnCode.OK
    has_dxo = shareable.get_header(ReservedHeaderKey.CONTENT_TYPE) == "DXO"
    return from_shareable(shareable) if is_sound and has_dxo else None


def _arrays(weights: Mapping[str, Any]) -> Weights:
    """Copy tensors to numpy. One that was offloaded to disk is read."""
    loaded = ((name, w.materialize() if hasattr(w, "materialize") else w) for name, w in weights.items())
    return {name: as_array(weight, f'the weight "{name}"').copy() for name, weight in loaded}


def _sum(start: Mapping[str, Any], difference: Mapping[str, Any]) -> Weights:
    steps = _arrays(difference)
    return {name: old + steps[name] if name in steps else old for name, old in _arrays(start).items()}


def _size(weights: Mapping[str, Any]) -> int:
    return sum(getattr(weight, "nbytes", 0) for weight in weights.values())
