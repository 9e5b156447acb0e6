"""The members of a federation, and the steps that every scheme is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate import attacks
from fedvis.simulate.aggregation import average, robust
from fedvis.simulate.chance import stream
from fedvis.simulate.clock import Device
from fedvis.simulate.model import Model
from fedvis.simulate.networks import build_network
from fedvis.simulate.privacy import PartyPrivacy, RecordPrivacy, membership_auc
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.task import Rows, Task
from fedvis.simulate.training import Trainer

GLOBAL = "federated"
T = TypeVar("T")
R = TypeVar("R")


@dataclass(eq=False)
class Member:
    """One who holds data."""

    name: str
    number: int
    held: Rows  # as they truly are
    rows: Rows  # as it trains on them
    device: Device
    attacks: bool = False
    privacy: RecordPrivacy | PartyPrivacy | None = None
    last_start: Model | None = None


@dataclass(frozen=True)
class Entry:
    """One party in one epoch, as it will be recorded."""

    name: str
    role: Role
    model: Model | None
    scores: NDArray[np.float32] | None = None  # (instances, classes); None until scored
    hard: bool = False
    site: str | None = None
    parent: str | None = None
    examples: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)

    def noting(self, **metrics: float) -> Self:
        return replace(self, metrics={**self.metrics, **metrics})


class Federation:
    def __init__(self, settings: Settings, task: Task, workers: Executor) -> None:
        self.settings, self.task, self._workers = settings, task, workers
        network = build_network(task, settings, int(self.stream("start").integers(2**63)))
        self.trainer = Trainer(network, settings)
        self.start = self.trainer.initial
        self.notes: dict[str, Any] = {}  # what a scheme wants recorded beside the epochs
        attackers = self.stream("attackers").permutation(settings.parties)[: settings.attackers or 0]
        self.members = [
            self._member(number, name, rows, bool(number in attackers))
            for number, (name, rows) in enumerate(task.split.parties.items())
        ]
        self.instances = task.split.evaluation
        if settings.attack == "backdoor":
            self.instances = Rows.joined([self.instances, attacks.triggered_copies(task, settings)])

    def _member(self, number: int, name: str, held: Rows, attacking: bool) -> Member:
        settings = self.settings
        rows = (
            attacks.poisoned(held, self.task, settings, self.stream("poison", number)) if attacking else held
        )
        member = Member(
            name, number, held, rows, Device.drawn(settings.seed, number, settings.epochs), attacking
        )
        if settings.privacy != "none":
            member.privacy = (
                PartyPrivacy(settings) if settings.privacy == "party" else RecordPrivacy(settings, len(rows))
            )
        return member

    @property
    def epochs(self) -> range:
        return range(1, self.settings.epochs + 1)

    @property
    def model_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.trainer.tensors(self.start).values())

    def stream(self, purpose: str, *counters: int) -> np.random.Generator:
        return stream(self.settings.seed, purpose, *counters)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do independent pieces of work side by side."""
        return list(self._workers.map(work, items))

    def participants(self, epoch: int) -> list[Member]:
        drawn = self.stream("participants", epoch).choice(
            len(self.members), self.settings.drawn, replace=False
        )
        return [self.members[number] for number in sorted(drawn)]

    def contribute(self, member: Member, start: Model, turn: int, rows: Rows | None = None) -> Entry:
        """What a member sends after its `turn`-th training from `start`, attack and privacy included."""
        settings, rows = self.settings, member.rows if rows is None else rows
        rng = self.stream("member", member.number, turn)
        if member.attacks and settings.attack in attacks.IDLE:
            model, loss = start, self.trainer.loss(start, rows)
        else:
            privacy = member.privacy if isinstance(member.privacy, RecordPrivacy) else None
            model, loss = self.trainer.train(
                start, rows, rng, settings.passes, pull=settings.mu or 0, privacy=privacy
            )
        if member.attacks:
            boost = sum(len(m.rows) for m in self.members) / len(member.rows) if settings.boost else 1
            update = attacks.sent(
                settings.attack, model - start, start - (member.last_start or start), boost, rng
            )
            model, member.last_start = start.moved(update, model.buffers), start
        if isinstance(member.privacy, PartyPrivacy):
            model = start.moved(member.privacy.release(model - start, rng))
        counts = np.bincount(member.held.labels, minlength=len(self.task.classes))
        metrics = {f"class_count/{name}": int(n) for name, n in zip(self.task.classes, counts, strict=True)}
        entry = Entry(member.name, Role.LOCAL, model, site=member.name, examples=len(rows), metrics=metrics)
        entry = entry.noting(loss=loss)
        return entry.noting(epsilon=member.privacy.epsilon) if member.privacy else entry

    def exchange(self, members: Sequence[Member], start: Model, epoch: int) -> list[Entry]:
        """Members download `start`, train, and upload their models to one server."""
        return self.each(
            lambda m: self.contribute(m, start, epoch).noting(**self.round_cost(m, epoch, len(members))),
            members,
        )

    def round_cost(self, member: Member, epoch: int, served: int) -> dict[str, float]:
        size = self.model_bytes
        return member.device.cost(epoch, len(member.rows) * self.settings.passes, size, size, served)

    def aggregate(self, start: Model, entries: Sequence[Entry]) -> tuple[Model, list[Entry]]:
        """The next global model by the chosen rule, and the entries with what that rule kept of each."""
        models = [entry.model for entry in entries if entry.model]
        if self.settings.aggregation in (None, "mean"):
            counted = self.settings.privacy != "party"  # A party that hides does not give its size away.
            return average(models, [entry.examples or 0 if counted else 1 for entry in entries]), list(
                entries
            )
        model, kept = robust(self.settings.aggregation, start, models, self.settings.tolerate)
        return model, [entry.noting(kept=share) for entry, share in zip(entries, kept, strict=True)]

    def privacy_spent(self) -> dict[str, float]:
        """The metrics of a model that all contributed to: the guarantee of the least protected party."""
        spent = [member.privacy.epsilon for member in self.members if member.privacy]
        return {"epsilon": max(spent)} if spent else {}

    def scored(self, entries: Iterable[Entry]) -> list[Entry]:
        return self.each(self._scored, entries)

    def _scored(self, entry: Entry) -> Entry:
        if entry.scores is not None or entry.model is None:
            return entry
        entry = replace(entry, scores=self.trainer.scores(entry.model, self.instances.inputs))
        if self.settings.membership or self.settings.privacy != "none":
            return entry.noting(membership_auc=self._leakage(entry))
        return entry

    def _leakage(self, entry: Entry) -> float:
        """The membership test on the rows of the entry's site, or on everyone's where it has none."""
        assert entry.model and entry.scores is not None
        inside = Rows.joined([member.held for member in self.members if entry.site in (None, member.name)])
        evaluation = self.task.split.evaluation
        alike = np.flatnonzero(evaluation.site == entry.site if entry.site else np.ones(len(evaluation)))
        scores = self.trainer.scores(entry.model, inside.inputs)
        return membership_auc(scores, inside.labels, entry.scores[alike], evaluation.labels[alike])


def synchronised(entries: Sequence[Entry], result: Entry, then: float = 0) -> list[Entry]:
    """An epoch that waits for its slowest party, `then` for the servers: the entries, and the result last."""
    seconds, transfer = (
        max(e.metrics[name] for e in entries) + then for name in ("seconds", "transfer_seconds")
    )
    waiting = [entry.noting(waiting_seconds=seconds - entry.metrics["seconds"]) for entry in entries]
    return [*waiting, result.noting(seconds=seconds, transfer_seconds=transfer)]
