"""`Compactor`: turning the records of a compact recording into frames, just before they are written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from fedvis.run.compact import updates
from fedvis.run.compact.frames import decoding
from fedvis.run.compact.models import Model, ModelId, approximate_tensors
from fedvis.run.compact.scores import MAX_EXACT_CLASSES, detailed_instances, encode_scores
from fedvis.run.compact.updates import Encoded, Start, Tensors
from fedvis.run.epochs import SCORES, Party, Role
from fedvis.run.recording.records import PartyRecord
from fedvis.run.storage.reading import Follower
from fedvis.run.storage.replay import RunState

_LOOKED_BACK = 1_000  # epochs, for one that has weights


@dataclass
class _Call:
    """What one call of the recorder works on."""

    state: RunState
    epoch: int
    starts: dict[ModelId, Start]
    final: Start | None
    first: Model | None = None  # of this epoch, which stands in for a start that was not logged
    unwritten: dict[ModelId, Tensors] = field(default_factory=dict)  # the key frames of this call


class Compactor:
    """It remembers the true weights of the latest global models. Without them it codes a little less well."""

    def __init__(self, label: str, follower: Follower) -> None:
        self._label, self._follower = label, follower
        self._starts: dict[ModelId, Start] = {}
        self._final: Start | None = None
        self._detailed = np.empty(0, bool)

    @contextmanager
    def encoding(self, epoch: int, records: Sequence[PartyRecord]) -> Iterator[Sequence[PartyRecord]]:
        """Yield the records in compact form. The block must commit them.

        Meanwhile nothing is remembered, so that no frame refers to one that a failure or a signal handler
        keeps from being written.
        """
        if not any(record.weights or SCORES in record.layers for record in records):
            yield records
            return
        starts, self._starts = self._starts, {}
        call = _Call(self._follower.advance(), epoch, starts, self._final)
        with decoding(f"{self._label}: the weights before epoch {epoch}"):
            encoded = [self._with_weights(call, self._with_scores(call, record)) for record in records]
        yield encoded
        latest = sorted({name.epoch for name in call.starts})[-2:]
        self._starts = {name: start for name, start in call.starts.items() if name.epoch in latest}
        self._final = call.final

    def final_model(self) -> tuple[int, PartyRecord] | None:
        """Give the epoch and a record that make the last global model exact, if it is not."""
        if not self._final or self._final.model.cost == 1:
            return None
        name = self._final.model.id
        frame = updates.key_frame(name, self._final.weights).frame
        return name.epoch, PartyRecord(
            self._label, name.party, {"party": name.party}, {}, frame, compact=True
        )

    def _with_scores(self, call: _Call, record: PartyRecord) -> PartyRecord:
        layer, labels = record.layers.get(SCORES), call.state.instances.labels
        if not layer or (layer.classes or 0) <= MAX_EXACT_CLASSES:
            return record
        if len(self._detailed) != len(labels):
            self._detailed = detailed_instances(labels)
        frame = encode_scores(layer.values, layer.rows, labels, self._detailed)
        return replace(record, layers={**record.layers, SCORES: replace(layer, log_odds=None, frame=frame)})

    def _with_weights(self, call: _Call, record: PartyRecord) -> PartyRecord:
        if not record.weights:
            return record
        party, weights = _party(call, record), record.tensors
        name, (start, is_global) = updates.new_id(call.epoch, party.name), self._start_of(call, party)
        encoded: Encoded
        if not start:
            encoded = updates.key_frame(name, weights)
            call.unwritten[name] = weights
            call.first = call.first or (encoded.model if party.role is Role.LOCAL else None)
        elif party.role is Role.LOCAL and is_global:
            if start.id not in call.starts:
                call.starts[start.id] = Start(start, self._decoded(call, start))
            encoded = updates.local(name, weights, call.starts[start.id])
        else:
            true = call.starts[start.id].weights if start.id in call.starts else None
            encoded = updates.chained(name, weights, start, self._decoded(call, start), true)
        if party.role is Role.GLOBAL:
            self._remember(call, encoded.model, weights, call.starts.get(start.id) if start else None)
        return replace(record, weights=encoded.frame, compact=True)

    def _remember(self, call: _Call, model: Model, weights: Tensors, earlier: Start | None) -> None:
        own = {name: tensor.copy() for name, tensor in weights.items()}  # Training changes them in place.
        call.starts[model.id] = Start(model, own)
        if earlier and not approximate_tensors(earlier.weights):
            call.starts[model.id] = Start.after(earlier, self._decoded(call, earlier.model), model, own)
        if not call.final or call.final.model.id.epoch <= call.epoch:
            call.final = call.starts[model.id]
        for name, start in call.starts.items():
            if name.epoch < call.epoch - 1 or start is earlier:
                start.peers = []

    def _start_of(self, call: _Call, party: Party) -> tuple[Model | None, bool]:
        """Find the latest model that the party may have started from, and say whether it is a global one."""
        epochs, store = call.state.epochs, self._follower.models(call.state)
        for number in islice((n for n in reversed(list(epochs)) if n < call.epoch), _LOOKED_BACK):
            epoch = epochs[number]
            usual = (
                [epoch.main_global, party.name]
                if party.role.is_federated
                else [party.name, epoch.main_global]
            )
            for name in filter(None, [party.parent, *usual[: 1 if party.role is Role.STANDALONE else 2]]):
                if logged := store.logged(epoch, name):
                    is_global = name == epoch.main_global or logged[-1].model.id in call.starts
                    model = logged[-1].model
                    return model, is_global and model.cost <= updates.KEY_FRAME_EVERY
        if party.role is not Role.LOCAL:
            return None, False
        current = epochs.get(call.epoch)
        siblings = (store.logged(current, name) for name in current.names) if current else ()
        return next((logged[-1].model for logged in siblings if logged), call.first), False

    def _decoded(self, call: _Call, model: Model) -> Tensors:
        return call.unwritten.get(model.id) or self._follower.weights(model, self._label)


def _party(call: _Call, record: PartyRecord) -> Party:
    """Complete a record's role and parent from the earlier calls for its party."""
    epoch = call.state.epochs.get(call.epoch)
    earlier = epoch.parties() if epoch and record.party in epoch.names else ()
    known = next((party for party in earlier if party.name == record.party), Party(record.party))
    return replace(known, **{key: record.fields[key] for key in ("role", "parent") if key in record.fields})
