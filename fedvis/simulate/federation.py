"""The members of a federation, and the steps that every scheme is made of."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fedvis.run import Role
from fedvis.simulate import attacks
from fedvis.simulate.aggregation import average, robust
from fedvis.simulate.chance import stream
from fedvis.simulate.clock import Device
from fedvis.simulate.entries import Contribution, Entry
from fedvis.simulate.model import Model
from fedvis.simulate.networks import build_network
from fedvis.simulate.privacy import PartyPrivacy, RecordPrivacy, membership_auc
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.task import Rows, Task
from fedvis.simulate.training import Trainer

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


def privacy_spent(members: Iterable[Member]) -> dict[str, float]:
    """The metrics of a model that these members made: the guarantee of the least protected."""
    spent = [member.privacy.epsilon for member in members if member.privacy]
    return {"epsilon": max(spent)} if spent else {}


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
        settings, rng = self.settings, self.stream("poison", number)
        rows = attacks.poisoned(held, self.task, settings, rng) if attacking else held
        device = Device.drawn(settings.seed, number, settings.epochs)
        member = Member(name, number, held, rows, device, attacking)
        if settings.privacy == "party":
            member.privacy = PartyPrivacy(settings)
        elif settings.privacy == "record":
            member.privacy = RecordPrivacy(settings, len(rows))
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
        rng = self.stream("participants", epoch)
        drawn = rng.choice(len(self.members), self.settings.drawn, replace=False)
        return [self.members[number] for number in sorted(drawn)]

    def contribute(self, member: Member, start: Model, turn: int, rows: Rows | None = None) -> Contribution:
        """What a member sends after its `turn`-th training from `start`, attack and privacy included."""
        settings, rng = self.settings, self.stream("member", member.number, turn)
        rows = member.rows if rows is None else rows
        if member.attacks and settings.attack in attacks.IDLE:
            model, loss = start, self.trainer.loss(start, rows)
        else:
            privacy = member.privacy if isinstance(member.privacy, RecordPrivacy) else None
            pull = settings.mu or 0
            model, loss = self.trainer.train(start, rows, rng, settings.passes, pull=pull, privacy=privacy)
        if member.attacks:
            boost = sum(len(m.rows) for m in self.members) / len(member.rows) if settings.boost else 1
            last_step, member.last_start = start - (member.last_start or start), start
            update = attacks.sent(settings.attack, model - start, last_step, boost, rng)
            model = start.moved(update, model.buffers)
        if isinstance(member.privacy, PartyPrivacy):
            model = start.moved(member.privacy.release(model - start, rng))
        counts = np.bincount(member.held.labels, minlength=len(self.task.classes))
        held = {f"class_count/{name}": int(n) for name, n in zip(self.task.classes, counts, strict=True)}
        entry = Contribution(member.name, Role.LOCAL, model, site=member.name, examples=len(rows))
        return entry.noting(**held, loss=loss, **privacy_spent([member]))

    def exchange(self, members: Sequence[Member], start: Model, epoch: int) -> list[Contribution]:
        """Members download `start`, train, and upload their models to one server."""

        def take_part(member: Member) -> Contribution:
            cost = self.round_cost(member, epoch, len(members))
            return self.contribute(member, start, epoch).noting(**cost)

        return self.each(take_part, members)

    def round_cost(self, member: Member, epoch: int, served: int) -> dict[str, float]:
        size = self.model_bytes
        return member.device.cost(epoch, len(member.rows) * self.settings.passes, size, size, served)

    def aggregate(self, start: Model, sent: list[Contribution]) -> tuple[Model, list[Contribution]]:
        """The next global model by the chosen rule, and what was sent, with the share that the rule kept."""
        settings, models = self.settings, [entry.model for entry in sent]
        if settings.aggregation not in (None, "mean"):
            model, kept = robust(settings.aggregation, start, models, settings.tolerate)
            return model, [entry.noting(kept=share) for entry, share in zip(sent, kept, strict=True)]
        hiding = settings.privacy == "party"  # Such a party does not give its size away.
        return average(models, [1 if hiding else entry.examples for entry in sent]), sent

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
