"""The mixin that records a strategy of Flower's message API."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedXgbBagging, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_bagging

from fedvis.flower.node_rounds import NodeReply, NodeRounds, StrategyBase
from fedvis.site.messages import REPORT_KEY, REQUEST_KEY
from fedvis.site.reports import read_report, warn_on_error
from fedvis.site.rounds import Arrays, LazyWeights


class MessageRecordingMixin(StrategyBase):
    _fedvis: NodeRounds

    def start(self, *args: Any, **kwargs: Any) -> Any:
        rounds, names = self._fedvis, list(signature(Strategy.start).parameters)[1:]
        position = names.index("evaluate_fn")
        if callable(kwargs.get("evaluate_fn")):
            kwargs["evaluate_fn"] = _wrap_evaluate_fn(kwargs["evaluate_fn"], rounds)
        elif len(args) > position and callable(args[position]):
            args = (*args[:position], _wrap_evaluate_fn(args[position], rounds), *args[position + 1 :])
        given = dict(zip(names, args, strict=False)) | kwargs
        rounds.last_round = rounds.total - rounds.completed if rounds.total else given.get("num_rounds")
        with ExitStack() as ending:
            if rounds.owns_recorder:
                ending.enter_context(rounds.recorder)
            result = super().start(*args, **kwargs)
            if rounds.completed < (rounds.total or 0):  # The training goes on in another call.
                ending.pop_all()
            elif rounds.reports.reporting:
                with warn_on_error("the sites' results for the final model"):
                    self._evaluate_at_remaining_sites(given, result.arrays)
                rounds.reports.warn_of_missing()
        return result

    def _evaluate_at_remaining_sites(self, given: dict[str, Any], arrays: ArrayRecord) -> None:
        """Send the final model to the nodes that were not asked to evaluate it, or that failed to."""
        rounds, grid, strategy = self._fedvis, given["grid"], _innermost(self)
        number = rounds.last_round = rounds.recorded_round
        nodes = [node for node in grid.get_node_ids() if not rounds.was_sent_final(str(node))]
        if not (nodes and arrays and number):
            return
        config = ConfigRecord({**(given.get("evaluate_config") or {}), "server-round": number})
        keys = getattr(strategy, "arrayrecord_key", "arrays"), getattr(strategy, "configrecord_key", "config")
        content = RecordDict(dict(zip(keys, (arrays, config), strict=True)))
        messages = [Message(content, dst_node_id=node, message_type=MessageType.EVALUATE) for node in nodes]
        messages = self._with_requests(messages, number, trains=False)
        self._record_evaluations(number, grid.send_and_receive(messages, timeout=given.get("timeout", 3600)))

    def _with_requests(self, messages: Iterable[Message], server_round: int, trains: bool) -> list[Message]:
        messages = list(messages)
        for message in messages:  # They may all share one content, so each gets its own.
            request = self._fedvis.request_for(str(message.metadata.dst_node_id), server_round, trains=trains)
            message.content = RecordDict(
                {**message.content, REQUEST_KEY: ConfigRecord({REQUEST_KEY: request})}
            )
        return messages

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._fedvis.begin_round(server_round, _weights(arrays))
        messages = list(super().configure_train(server_round, arrays, config, grid))
        sizes = {str(message.metadata.dst_node_id): _size(message) for message in messages}
        self._fedvis.dispatch_to_nodes(server_round, sizes, map(str, grid.get_node_ids()))
        if hasattr(grid, "get_nodes"):  # since Flower 1.38
            self._fedvis.registered = {str(node.node_id): node.name for node in grid.get_nodes()}
        return self._with_requests(messages, server_round, trains=True)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        # Recorded before aggregating, since the clipping wrappers overwrite the replies.
        self._fedvis.record_replies(server_round, *_parse_replies(replies, self))
        arrays, metrics = super().aggregate_train(server_round, replies)
        self._fedvis.record_aggregate(server_round, None if arrays is None else _weights(arrays), metrics)
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = super().configure_evaluate(server_round, arrays, config, grid)
        return self._with_requests(messages, server_round, trains=False)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        self._record_evaluations(server_round, replies := list(replies))
        metrics = super().aggregate_evaluate(server_round, replies)
        self._fedvis.record_metrics(server_round, metrics, "evaluate/")
        return metrics

    def _record_evaluations(self, server_round: int, replies: Iterable[Message]) -> None:
        self._fedvis.record_node_evaluations(server_round, *_parse_replies(list(replies), self))


def _wrap_evaluate_fn(
    evaluate: Callable[..., MetricRecord | None], rounds: NodeRounds
) -> Callable[..., MetricRecord | None]:
    """Wrap the server's own evaluation function, so that its results are recorded."""

    def recorded(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
        if server_round == 0:
            rounds.begin_round(1, _weights(arrays))
        metrics = evaluate(server_round, arrays)
        rounds.record_metrics(server_round, metrics, "central/")
        return metrics

    return recorded


def _weights(record: ArrayRecord) -> LazyWeights:
    return lambda: {name: array.numpy() for name, array in record.items()}


def _with_earlier_trees(earlier: bytes, reply: LazyWeights) -> Arrays:
    """Add the global model's trees to a reply of XGBoost's bagging, which holds only the node's new ones."""
    trees: Any = reply()
    return {
        name: np.frombuffer(aggregate_bagging(earlier, array.tobytes()), np.uint8)
        for name, array in trees.items()
    }


def _size(message: Message) -> int:
    return sum(record.count_bytes() for record in message.content.array_records.values())


def _innermost(strategy: Any) -> Any:
    while isinstance(getattr(strategy, "strategy", None), Strategy):  # a privacy wrapper around the real one
        strategy = strategy.strategy
    return strategy


def _parse_replies(replies: list[Message], strategy: Any) -> tuple[list[NodeReply], list[str]]:
    """Give the replies that have content, and the nodes that sent an error instead."""
    received = [_parse_reply(message, strategy) for message in replies if not message.has_error()]
    return received, [str(message.metadata.src_node_id) for message in replies if message.has_error()]


def _parse_reply(message: Message, strategy: Any) -> NodeReply:
    """Read a reply, and take fedvis's own records out of it before the strategy sees them."""
    strategy, content = _innermost(strategy), message.content
    content.pop(REQUEST_KEY, None)
    carrier = content.pop(REPORT_KEY, None)
    report = read_report(carrier.get(REPORT_KEY) if isinstance(carrier, ConfigRecord) else None)
    metadata: list[Any] = [*content.config_records.values(), *content.metric_records.values()]
    reported = {key: value for record in metadata for key, value in record.items()}
    examples = reported.get("num-examples", reported.get(getattr(strategy, "weighted_by_key", "")))
    is_count = isinstance(examples, int | float) and 0 <= examples < 10**18 and examples % 1 == 0
    reported.pop("num-examples", None)
    records = content.array_records
    arrays = records.get(getattr(strategy, "arrayrecord_key", "arrays")) or next(iter(records.values()), None)
    model = None if arrays is None else _weights(arrays)
    if model and isinstance(strategy, FedXgbBagging):
        model = partial(_with_earlier_trees, strategy.current_bst or b"", model)
    node = str(message.metadata.src_node_id)
    return NodeReply(model, examples if is_count else None, reported, _size(message), node, report)
