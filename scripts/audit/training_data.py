"""The federations that the detector is fitted to and calibrated on, each drawn from one seed.

They vary all that could mislead it: the task, the network, the optimiser, how the data is dealt, what honest
parties do differently, how the server aggregates, and when and how hard attackers strike.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scripts.audit.learner import Learner, Training, Vector
from scripts.audit.parties import (
    HONEST,
    UNCLEAR,
    Party,
    between,
    corrupt,
    deal,
    draw_attack,
    make_miscoded,
    make_odd,
    make_twins,
    triggered,
)
from scripts.audit.tasks import Task, draw_task
from scripts.audit.uploads import Collusion, Privacy, compressed, forged

_RATES = {"sgd": (0.02, 0.4), "momentum": (0.005, 0.06), "adam": (0.0007, 0.012)}
_PARTIES = [3, 3, 4, 4, 4, 4, 5, 5, 5, 6, 6, 8, 8, 10, 10, 10, 10, 12, 14, 20, 20, 30]
_EPOCHS = [1, 2, 3, 4, 5, 5, 6, 6, 8, 8, 10, 10, 10, 12, 15, 15, 20, 20]
_CROWDS, _CROWD = [50, 80, 120, 160], 0.17  # parties who are seldom seen twice, and the share of such runs
# Few backdoors work by chance, so the seeds from here on in each 100,000 dwell on them and their look-alikes.
_BACKDOOR_SEEDS = 9_000
_BACKDOOR_TASKS = ["standardised nsl-kdd"] * 5 + ["mnist", "mnist", "fashion", "fashion", "whole mnist"]
_MOST_STEPS = 1_600  # in one federation, roughly
_MOST_UPDATES = 170
_COLLUDING, _TEXT = ("crafted", "copy"), ("letter pairs", "domains")


@dataclass
class LoggedModel:
    """One model of one epoch."""

    epoch: int
    party: str
    attack_type: str | None  # None for the global model
    scores: Vector
    weights: dict[str, Vector]
    counts: NDArray | None = None


@dataclass
class Federation:
    labels: NDArray[np.int64]  # of the evaluation instances
    classes: int
    oddities: dict[str, str]  # of the honest parties that have one
    models: list[LoggedModel] = field(default_factory=list)
    scored: bool = True  # False for a regression or many labels, whose scores the audit does not read
    backdoor_success: float = 0  # the share of triggered instances that the last global model gives away
    about: str = ""


def _attack(
    parties: list[Party], task: Task, epochs: int, trigger: int, planting: bool, rng: np.random.Generator
) -> None:
    """Turn up to two fifths of the parties into attackers, who mostly act alike."""
    crowd = len(parties) in _CROWDS
    attack, alike = draw_attack(crowd, rng), rng.random() < (0.4 if crowd else 0.8)
    attack = "backdoor" if planting else attack
    several = attack in (*_COLLUDING, "backdoor")
    most = max(1, min(round(len(parties) * (0.4 if several else 0.3 - 0.1 * crowd)), (len(parties) - 1) // 2))
    first = int(rng.integers(2, epochs + 1)) if epochs > 1 and not crowd and rng.random() < 0.27 else 1
    last = first + int(rng.choice([1, 1, 2, 4])) if first > 1 and rng.random() < 0.35 else epochs + 1
    for party in rng.permutation(parties)[: rng.integers(1, most + 1)]:
        own = attack if several or alike else draw_attack(crowd, rng)
        if not party.oddity and (several or own not in (*_COLLUDING, "backdoor")):
            corrupt(party, own, range(first, last), task, trigger, rng)


def draw_federation(seed: int, data: Path, honest: bool = False) -> Federation:
    """Train one federation. An `honest` one has no attacker, and of the others one in six has none."""
    rng = np.random.default_rng([seed, 4])
    planting = seed % 100_000 >= _BACKDOOR_SEEDS
    crowd = not planting and rng.random() < _CROWD
    twins = not (honest or crowd or planting) and rng.random() < 0.11  # as in `make_twins`
    names = _BACKDOOR_TASKS if planting else _TEXT if rng.random() < (0.45 if twins else 0.03) else None
    task = draw_task(rng, data, names and str(rng.choice(names)))
    usual = np.bincount(task.labels) / len(task.labels)
    if rng.random() < 0.25:
        usual = 0.75 * rng.dirichlet(np.ones(task.classes)) + 0.25 / task.classes
    chances = usual[task.labels] / np.bincount(task.labels)[task.labels]
    instances = min(int(between(rng, 120, 700)) + 10 * task.classes, len(chances) // 3)
    test = rng.choice(len(chances), instances, replace=False, p=chances / chances.sum())
    pool = np.setdiff1d(np.arange(len(chances)), test)
    parties = deal(task, pool, usual, int(rng.choice(_CROWDS if crowd else _PARTIES)), twins, rng)
    for party in rng.permutation(parties)[: rng.choice([0, 1, 2], p=[0.45, 0.45, 0.1])]:
        make_odd(party, task, rng)
    evaluation, labels = task.rows[test], task.labels[test]
    if task.name != "domains" and rng.random() < (0.12 if evaluation.ndim == 2 else 0.005):
        make_miscoded(parties[rng.integers(len(parties))], evaluation, labels, rng)
    drawn = max(3, round(len(parties) * rng.choice([1, 1, 1, rng.uniform(0.3, 0.8)])))
    drawn = int(rng.integers(5, 16)) if crowd else drawn
    epochs = int(rng.choice([*_EPOCHS, rng.integers(20, 60)]))
    epochs, trigger = min(epochs, _MOST_UPDATES // drawn), int(rng.integers(1 << 30))
    if twins:
        make_twins(parties, task.classes, epochs, rng)
    elif not honest and rng.random() < 0.83:
        _attack(parties, task, epochs, trigger, planting, rng)
    backdoor = any(party.attack == "backdoor" for party in parties)
    if backdoor and rng.random() < 0.15:
        evaluation[::10] = triggered(evaluation[::10], task, trigger)
    oddities = {f"p{index}": party.oddity for index, party in enumerate(parties) if party.oddity}
    federation = Federation(labels, task.classes, oddities)
    loop = _Loop(task, parties, pool, epochs, drawn, rng)
    rows, target = loop.fed(evaluation), trigger % task.classes
    marked, planted = loop.fed(triggered(evaluation[labels != target][:60], task, trigger)), 0.0
    for epoch, index, attack_type, model in loop.models():
        name, counts = ("server", None) if index is None else (f"p{index}", parties[index].counts)
        scores, weights = loop.learner.scores(model, rows), loop.learner.tensors(model)
        federation.models.append(LoggedModel(epoch, name, attack_type, scores, weights, counts))
        if backdoor and len(marked) and attack_type in (None, "backdoor"):
            success = float((loop.learner.scores(model, marked).argmax(axis=1) == target).mean())
            federation.backdoor_success = federation.backdoor_success if attack_type else success
            planted = max(planted, success) if attack_type else planted
    for logged in federation.models:
        if logged.attack_type == "backdoor" and planted < 0.6:
            logged.attack_type = UNCLEAR
    federation.scored, federation.about = loop.learner.head in ("softmax", "logit"), loop.about
    return federation


class _Loop:
    """One federation's training, under settings that it draws."""

    def __init__(
        self,
        task: Task,
        parties: list[Party],
        pool: NDArray,
        epochs: int,
        drawn: int,
        rng: np.random.Generator,
    ) -> None:
        self.task, self.parties, self.drawn, self.rng = task, parties, drawn, rng
        solved = rng.random() < 0.05 and task.name not in ("domains", "whole mnist")
        self.convolves = task.name == "domains" or (rng.random() < 0.17 and task.name != "whole mnist")
        self.convolves &= not solved
        head = str(rng.choice(["softmax", "regression", "multilabel"], p=[0.89, 0.09, 0.02]))
        head = "logit" if head == "softmax" and task.classes == 2 and rng.random() < 0.5 else head
        shape = self.fed(task.rows[:1]).shape[1:]
        self.learner = Learner(shape, task.classes, rng, solved, "softmax" if solved else head)
        self.epochs, self.how = min(epochs, 10) if solved else epochs, self._draw_training(solved)
        self._schedule()
        self.scaffold = self.how.optimiser == "sgd" and rng.random() < 0.27
        servers = {"examples": 0.72, "equal": 0.15, "median": 0.05, "momentum": 0.05, "adam": 0.03}
        self.server = str(rng.choice(list(servers), p=list(servers.values())))
        self.compression = str(rng.choice(["", "sparse", "quantised"], p=[0.96, 0.025, 0.015]))
        self.slowing = rng.choice([1, 1, 1, 0.93])
        common = Privacy.draw(rng) if rng.random() < 0.05 else None
        self.privacy = [
            Privacy.draw(rng) if party.oddity == "privacy" else common and replace(common)
            for party in parties
        ]
        self.lag, self.staleness = int(rng.choice([1, 1, 2, 2, 3, 5, 0])), rng.choice([1, 1, 0.5])
        self.stale_form = str(rng.choice(["update", "model", "resend"], p=[0.45, 0.45, 0.1]))
        self.collusion = Collusion.draw(any(party.attack == "copy" for party in parties), rng)
        self.history = [self.learner.fresh(rng)]
        if rng.random() < 0.15:  # Pre-trained, or recorded from a late epoch on.
            rows, labels = self.fed(task.rows[pool[:1_000]]), task.labels[pool[:1_000]]
            steps = 15 if solved else 200
            self.history = [self.learner.train(self.history[0], rows, labels, steps, self.how, rng)]
        self.variates = np.zeros((len(parties), self.learner.trained), np.float32)
        self.last_updates: dict[int, Vector] = {}

    @property
    def about(self) -> str:
        widths = [shape[-1] for name, shape in self.learner.shapes.items() if name.endswith("weight")]
        flags = {"convolution": self.convolves, "batch norm": self.learner.normed, "SCAFFOLD": self.scaffold}
        settings = (
            self.task.name,
            widths,
            self.learner.head,
            self.how.optimiser,
            self.server,
            self.compression,
        )
        parts = [*settings, *(name for name, on in flags.items() if on)]
        parts += [f"{self.drawn} of {len(self.parties)} parties", f"{self.epochs} epochs"]
        if any(party.oddity == "stale" for party in self.parties):
            parts.append(f"stale {self.stale_form} {self.lag}")
        if any(party.attack in _COLLUDING for party in self.parties):
            parts.append(self.collusion)
        return ", ".join(map(str, filter(None, parts)))

    def fed(self, rows: NDArray) -> NDArray:
        """Shape rows as the network takes them."""
        return (
            self.task.patches(rows) if self.convolves else rows.reshape(len(rows), 1, self.task.rows[0].size)
        )

    def _draw_training(self, solved: bool) -> Training:
        rng = self.rng
        optimiser = str(rng.choice(["sgd", "sgd", "sgd", "momentum", "adam"]))
        decay, proximal = rng.choice([0, 0, 0, 1e-3]), rng.choice([0, 0.1], p=[0.9, 0.1])
        batch = int(rng.choice([16, 32, 64, 400], p=[0.25, 0.47, 0.2, 0.08]))
        batch = min(batch, 32) if self.convolves else batch
        rate = between(rng, *_RATES[optimiser])
        how = Training(optimiser, rate, batch, float(decay), float(proximal), rng.random() < 0.25)
        return replace(how, optimiser="solver", decay=float(rng.choice([1, 1, 0.1, 0]))) if solved else how

    def _schedule(self) -> None:
        """Settle each party's number of steps, and shape its rows."""
        rng, parties = self.rng, self.parties
        passes, fixed = rng.choice([1, 1, 2, 3, 5]), rng.choice([0, rng.integers(1, 30)], p=[0.8, 0.2])
        steps = np.array(
            [(fixed or passes * len(p.labels) / self.how.batch) * (1 + p.steps) for p in parties]
        )
        most = _MOST_STEPS / (2 if self.convolves or self.how.batch > 64 else 1)
        steps = steps * min(1, most / (self.epochs * self.drawn * steps.mean()))
        if self.how.optimiser == "solver":
            steps = np.full(len(parties), rng.choice([1, 1, 2, 3, 5, 5, 10]))
        for party, count in zip(parties, np.ceil(steps).astype(int).tolist(), strict=True):
            party.steps, party.rows = count, self.fed(party.rows)
            party.poisoned = party.poisoned and (self.fed(party.poisoned[0]), party.poisoned[1])

    def _update(self, index: int, epoch: int, control: Vector) -> Vector:
        """Train one party, and give its update from the current global model, before any collusion."""
        party, rng, trained = self.parties[index], self.rng, slice(self.learner.trained)
        model = start = self.history[-1]
        if party.oddity == "stale" and self.stale_form == "resend":
            if epoch % 2 == 0 and index in self.last_updates:
                return self.last_updates[index].copy()
        elif party.oddity == "stale" and rng.random() < self.staleness:
            start = self.history[max(len(self.history) - 1 - (self.lag or int(rng.integers(1, 4))), 0)]
        attacking = epoch in party.attacking
        rows, labels = (attacking and party.poisoned) or (party.rows, party.labels)
        how = replace(self.how, rate=float(self.how.rate * party.rate * self.slowing**epoch))
        correction = control - self.variates[index] if self.scaffold else None
        update = self.learner.train(start, rows, labels, party.steps, how, rng, correction) - start
        if self.scaffold:
            self.variates[index] -= control + update[trained] / (party.steps * how.rate)
        if self.stale_form == "model":
            update += start - model
        if self.compression:
            update[trained] = compressed(update[trained], self.compression)
        if privacy := self.privacy[index]:
            update[trained] = privacy.apply(update[trained], rng)
        if attacking and party.attack not in _COLLUDING:
            last_step = (model - self.history[-2:][0])[trained]
            update[trained] = forged(party, model[trained], update[trained], last_step, rng)
            update[self.learner.trained :] *= party.attack not in ("idle", "replay")
        self.last_updates[index] = update
        return update

    def _collude(self, updates: NDArray, attack_types: list[str]) -> None:
        """Put the colluders' uploads in their rows. A victim is as its copies are, unless they jitter."""
        colluding = np.isin(attack_types, _COLLUDING)
        honest, own = np.flatnonzero(~colluding), np.flatnonzero(colluding)
        if len(honest) < 2:
            attack_types[:] = [HONEST if kind in _COLLUDING else kind for kind in attack_types]
        elif len(own):
            values = updates[:, : self.learner.trained]
            values[own], victim = self.collusion.uploads(values[honest], values[own], self.rng)
            source = honest if victim is None else honest[[victim]]
            updates[own, self.learner.trained :] = updates[source, self.learner.trained :].mean(axis=0)
            if victim is not None:
                attack_types[honest[victim]] = "copy" if self.collusion.jitter < 0.01 else UNCLEAR

    def models(self) -> Iterator[tuple[int, int | None, str | None, Vector]]:
        """Yield each model's epoch, party (None for the server), attack and values, until it diverges."""
        rng, trained = self.rng, slice(self.learner.trained)
        if rng.random() < 0.7 or self.epochs < 4:
            yield 0, None, None, self.history[0]
        momentum, squares = np.zeros((2, self.learner.trained), np.float32)
        order = rng.permutation(len(self.parties))
        in_turn = len(self.parties) in _CROWDS and rng.random() < 0.5
        for epoch in range(1, self.epochs + 1):
            model, control = self.history[-1], self.variates.mean(axis=0)
            order = np.roll(order, self.drawn) if in_turn else rng.permutation(order)
            chosen = np.sort(order[: self.drawn]).tolist()
            updates = np.array([self._update(index, epoch, control) for index in chosen])
            if not np.abs(updates).max() < 1e4:
                return
            parties = [self.parties[index] for index in chosen]
            attack_types = [party.attack if epoch in party.attacking else HONEST for party in parties]
            self._collude(updates, attack_types)
            for index, attack_type, update in zip(chosen, attack_types, updates, strict=True):
                yield epoch, index, attack_type, model + update
            sizes = [1 if self.server == "equal" else len(party.labels) for party in parties]
            step = np.median(updates, axis=0) if self.server == "median" else np.average(updates, 0, sizes)
            if self.server in ("momentum", "adam"):
                squares = 0.9 * squares + 0.1 * np.square(step[trained])
                step[trained] = momentum = 0.6 * momentum + step[trained]
            if self.server == "adam":
                step[trained] *= 0.003 / (np.sqrt(squares) + 1e-3)
            self.history.append(model + step.astype(np.float32))
            yield epoch, None, None, self.history[-1]
