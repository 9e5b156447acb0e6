"""The rounds of a Flower strategy, in either of its APIs, with the nodes' ids turned into party names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fedvis.flower.nodes import (
    LocalRound,
    NodeNames,
    is_identity_key,
    last_local_rounds,
    reidentify,
    reported_name,
)
from fedvis.kernels.tensors import Tensors
from fedvis.run import Recorder, read_run
from fedvis.site.messages import Report, Request
from fedvis.site.reports import warn_on_error
from fedvis.site.rounds import LazyWeights, Reply, RoundRecorder, by_name
from fedvis.words import natural

NODES = "flower nodes"  # the note that maps node ids to party names

if TYPE_CHECKING:
    StrategyBase = Any  # The mixins' base: `record` puts the user's strategy in its place.
else:
    StrategyBase = object


@dataclass(frozen=True)
class NodeReply(Reply):
    """A reply to a task of training or of evaluation. Its metrics may hold a name."""

    node: str = ""
    report: Report | None = None

    @property
    def name(self) -> str | None:
        return reported_name(self.reported) or reported_name({"site": self.report and self.report.site})


class NodeRounds(RoundRecorder):
    def __init__(
        self, recorder: Recorder, predict: Callable[[Any], Any] | None, names: Mapping[int | str, str]
    ) -> None:
        super().__init__(recorder, predict)
        known = read_run(recorder.path).notes.get(NODES, {})
        self._names = NodeNames({str(node): name for node, name in names.items()}, known)
        self._names_saved = False
        self._asked: Mapping[str, int] = {}  # the bytes sent to each node that is to train
        self._requests: dict[str, Request] = {}  # the last that each node was sent
        self._connected: set[str] = set()
        self._earlier: Mapping[str, LocalRound] = {}  # by party, for nodes that come back with a new id
        self.registered: Mapping[str, str] = {}  # names that the SuperLink knows, by node
        self.total: int | None = None  # the rounds of the whole training, if the user has said
        self.owns_recorder = False

    def dispatch_to_nodes(
        self, server_round: int, sizes: Mapping[str, int], connected: Iterable[str]
    ) -> None:
        """Note the nodes that are connected, and the bytes sent to each that was asked to train."""
        self.pending_round, self._asked, self._connected = server_round, sizes, set(connected)

    def request_for(self, node: str, server_round: int, *, trains: bool) -> str:
        """Give the text that tells a node's `site_mod` what its task is about."""
        final = not trains and server_round == self.last_round
        site = self._names.known.get(node, "")
        self._requests[node] = self.request(site, server_round, trains=trains, final=final)
        return self._requests[node].encode()

    def was_sent_final(self, node: str) -> bool:
        """Say whether a node has answered about the final model, or is known to be silent."""
        return node in self._requests and self._requests[node].final

    def close_halted_round(self) -> None:
        """Flower may halt a round without telling the strategy."""
        if self.pending_round is not None:
            self.record_replies(self.pending_round, [], [])
        super().close_halted_round()

    def record_replies(self, server_round: int, replies: Sequence[NodeReply], failed: Sequence[str]) -> None:
        """Record the nodes' replies. A node that was asked and gave none has failed."""
        by_node = {reply.node: reply for reply in replies}
        proposed = {node: self.registered.get(node) for node in (*by_node, *(self._asked or failed))}
        proposed |= {node: reply.name or proposed[node] for node, reply in by_node.items()}
        with warn_on_error("which nodes have come back"):
            proposed |= self._reidentify([reply for reply in replies if not proposed[reply.node]])
        names = self._party_names(proposed, set(by_node))
        self.record_dispatch(server_round, {names[node]: size for node, size in self._asked.items()})
        for node in sorted(names, key=lambda node: natural(names[node])):
            reply = by_node.get(node)
            self.record_reply(
                server_round, names[node], reply and replace(reply, reported=_metrics_of(reply))
            )
        self._asked = {}
        self._receive(replies, names)

    def record_node_evaluations(
        self, server_round: int, replies: Sequence[NodeReply], failed: Sequence[str] = ()
    ) -> None:
        """Record what the nodes report of the new global model on their own data."""
        for node in failed:
            self._requests.pop(node, None)
        proposed = {reply.node: reply.name or self.registered.get(reply.node) for reply in replies}
        if self._names.unclaimed(self._connected):  # An unnamed node may yet be recognised when it trains.
            proposed = {node: name for node, name in proposed.items() if name or not self._names.is_new(node)}
        names = self._party_names(proposed, set())
        reported = {names[reply.node]: _metrics_of(reply) for reply in replies if reply.node in names}
        self.record_evaluations(self.epoch_of(server_round), reported)
        self._receive(replies, names)

    def _receive(self, replies: Sequence[NodeReply], names: Mapping[str, str]) -> None:
        for reply in sorted(replies, key=lambda reply: natural(names.get(reply.node, ""))):
            if reply.report and reply.node in names and reply.node in self._requests:
                self.reports.receive(names[reply.node], self._requests[reply.node], reply.report)

    def _party_names(self, proposed: Mapping[str, str | None], trained: set[str]) -> dict[str, str]:
        known = dict(self._names.known)
        names = self._names.for_round(proposed, trained)
        if known != self._names.known or not self._names_saved:
            with warn_on_error("the names of the nodes"):
                self.recorder.note(NODES, self._names.known)
                self._names_saved = True
        return names

    def _reidentify(self, unnamed: Sequence[NodeReply]) -> dict[str, str]:
        """Name the new nodes that hold the same data as nodes of an earlier job which are gone."""
        new = {reply.node: reply for reply in unnamed if self._names.is_new(reply.node)}
        if not (new and (unclaimed := self._names.unclaimed(self._connected))):
            return {}
        self._earlier = self._earlier or last_local_rounds(read_run(self.recorder.path))
        nodes = {
            node: LocalRound(
                reply.examples,
                self._metrics(_metrics_of(reply)),
                partial(_weight_pair, self._global, reply.model),
            )
            for node, reply in new.items()
        }
        return reidentify(nodes, {name: self._earlier[name] for name in unclaimed if name in self._earlier})


def _metrics_of(reply: NodeReply) -> dict[str, Any]:
    return {key: value for key, value in reply.reported.items() if not is_identity_key(key)}


def _weight_pair(start: LazyWeights | None, end: LazyWeights | None) -> tuple[Tensors, Tensors]:
    return by_name(start() if start else {}), by_name(end() if end else {})
