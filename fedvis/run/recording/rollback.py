"""Rollback: which earlier results a resumed job abandons, by the rules of docs/format.md."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedvis.run.epochs import SCORES, Party, Role
from fedvis.run.recording.records import PartyRecord
from fedvis.run.snapshot import Run

FEDERATION = ""  # stands for all but the standalone parties, since no party can have this name


@dataclass
class _Relogged:
    """What the resumed job has logged for a party in an epoch."""

    role: Role
    repeats: bool = False  # The earlier job had logged the same kind of thing.
    layers: set[str] = field(default_factory=set)  # of all instances
    weights: bool = False
    metrics: set[tuple[str, str]] = field(default_factory=set)  # the site that each is on, and its name

    def last_valid_epoch(self, epoch: int, old: Party) -> int:
        """Return the party's last epoch that stands. This one does until all its arrays are repeated."""
        layers = set(filter(old.has, (SCORES, *old.values)))
        return epoch - 1 if self.layers >= layers and self.weights >= old.has_weights else epoch


class RollbackTracker:
    """Infers from what a resumed job logs whether it has rolled back to a checkpoint.

    `earlier` is the run as the recorder found it, and `completed` says whether that job came to its end.
    The federation rolls back as one. A standalone party rolls back by itself, and so does each party of a
    run with no global model. A personal model does both: with the federation, and by itself.
    """

    def __init__(self, earlier: Run, completed: bool) -> None:
        self._earlier, self._completed, self._epochs = earlier, completed, set(earlier.epochs)
        self._parties = set(earlier.parties)
        self._logged: dict[int, dict[str, _Relogged]] = {}
        self._checkpoint = -math.inf  # The job has said that the epochs up to this one stand.
        self._last_aggregate = -math.inf  # the last epoch whose global model is from this job
        self._repeated_aggregate = False
        self.trains = not earlier.epochs  # The job goes on training, and does not merely add to the results.
        self._rollbacks: dict[str, float] = {}  # for a party or the federation: its last epoch that stands
        self._committed: dict[str, float] = {}

    def resume_from(self, epoch: int) -> None:
        self._checkpoint = epoch
        self._roll_back(FEDERATION, epoch)

    def observe(self, epoch: int, records: Sequence[PartyRecord]) -> None:
        """Take note of a call that is about to be written."""
        if not self._epochs or epoch <= self._checkpoint:
            return
        before = {party.name: party for party in self._earlier.roster(epoch)} if epoch in self._epochs else {}
        past_the_end = epoch > self._earlier.epochs[-1]
        logged = {} if past_the_end else self._logged.setdefault(epoch, {})
        for record in records:
            old = before.get(record.party)
            new = logged.setdefault(record.party, _Relogged(old.role if old else Role.LOCAL))
            new.role = record.fields.get("role", new.role)
            new.layers.update(name for name, layer in record.layers.items() if layer.rows is None)
            new.weights |= bool(record.weights)
            new.metrics.update(
                (record.fields.get("on", ""), name) for name in record.fields.get("metrics", ())
            )
            new.repeats = new.repeats or bool(old and self._repeats(epoch, old, record, new.metrics))
            is_added = not new.role.is_federated and record.party not in self._parties
            self.trains |= new.repeats or not (old or is_added)
            if new.role is Role.GLOBAL and (new.repeats or not old):
                self._last_aggregate = max(self._last_aggregate, epoch)
        if past_the_end:
            return
        federated = Role.GLOBAL in self._roles or any(new.role is Role.GLOBAL for new in logged.values())
        if federated:
            self._observe_round(epoch, before, logged)
        for name in (record.party for record in records):
            if logged[name].repeats and not (logged[name].role.is_federated and federated):
                self._roll_back(name, logged[name].last_valid_epoch(epoch, before[name]))

    def finish(self, interrupted: bool) -> None:
        """A job that has repeated the global model ends with the last one that it logged.

        One that was interrupted after it repeated a client was in the middle of a round.
        """
        if self._repeated_aggregate:
            self._roll_back(FEDERATION, self._last_aggregate)
        for epoch, logged in self._logged.items() if interrupted and Role.GLOBAL in self._roles else ():
            if any(new.repeats and new.role is Role.LOCAL for new in logged.values()):
                self._roll_back(FEDERATION, epoch - 1)

    @contextmanager
    def abandoning(self) -> Iterator[dict[int, list[str]]]:
        """Yield, by epoch, the abandoned parties that the log lacks. The block must commit them."""
        rollbacks, epochs = dict(self._rollbacks), self._earlier.epochs
        abandoned: dict[int, dict[str, None]] = {}
        for who, last_kept in rollbacks.items() - self._committed.items():
            stop = bisect_right(epochs, self._committed.get(who, math.inf))
            for epoch in epochs[bisect_right(epochs, last_kept) : stop]:
                for party in self._earlier.roster(epoch):
                    if party.role is not Role.STANDALONE if who == FEDERATION else party.name == who:
                        abandoned.setdefault(epoch, {})[party.name] = None
        yield {epoch: list(names) for epoch, names in abandoned.items()}
        self._committed = rollbacks

    def _observe_round(
        self, epoch: int, before: Mapping[str, Party], logged: Mapping[str, _Relogged]
    ) -> None:
        clients = [name for name, new in logged.items() if new.role is Role.LOCAL]
        if not clients and epoch <= 0:  # the starting model, which a job may log each time that it starts
            return
        # A second global model, such as a moving average, may have been added afterwards.
        aggregate = next((party.name for party in before.values() if party.role is Role.GLOBAL), "")
        again = aggregate in logged and logged[aggregate].repeats
        self._repeated_aggregate |= again
        if again and clients:
            self._roll_back(FEDERATION, epoch - 1)
        elif again and Role.LOCAL not in self._roles:
            self._roll_back(FEDERATION, logged[aggregate].last_valid_epoch(epoch, before[aggregate]))
        elif self._completed:
            return
        elif any(logged[name].repeats or name not in before for name in clients):
            self._roll_back(FEDERATION, epoch - 1)
        elif again or (not aggregate and any(new.role is Role.GLOBAL for new in logged.values())):
            self._roll_back(FEDERATION, epoch)

    def _repeats(self, epoch: int, old: Party, record: PartyRecord, metrics: set[tuple[str, str]]) -> bool:
        if not (old.scored or old.values or old.has_weights):
            on = record.fields.get("on", "")
            on_site = {(on, name) for name, sites in old.site_metrics.items() if on in sites}
            earlier = {("", name) for name in old.metrics} or on_site
            return bool(earlier) and earlier <= metrics
        if record.weights and old.has_weights:
            return True
        return any(self._overlaps(epoch, old, name, layer.rows) for name, layer in record.layers.items())

    def _overlaps(self, epoch: int, old: Party, layer: str, rows: NDArray[np.int64] | None) -> bool:
        if rows is None or not old.has(layer):
            return old.has(layer)
        earlier = self._earlier._layer(epoch, layer, (old.name,)).values[0]
        return not np.isnan(earlier[rows[rows < len(earlier)]]).all()

    def _roll_back(self, who: str, epoch: float) -> None:
        self._rollbacks[who] = min(epoch, self._rollbacks.get(who, math.inf))

    @cached_property
    def _roles(self) -> set[Role]:
        return {self._earlier.party(name).role for name in self._earlier.parties}
