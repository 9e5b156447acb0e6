"""Trains and records the trials' federations, in a PyTorch loop that shares none of `training_data`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils import parameters_to_vector

from fedvis import Recorder
from fedvis.simulate.attacks import add_noise, colluding_update
from scripts.audit.scenarios import COLLUDING, Scenario, load_table, shifted, triggered

_BATCH = 32
_WORKING = 0.5  # the least share of triggered instances that a backdoor wins, beyond what it would unplanted


@dataclass(frozen=True)
class Truth:
    attackers: tuple[str, ...]
    copied: tuple[str, ...] = ()  # honest parties whose updates a mimic sent too
    works: bool = True  # False for a backdoor that did not take


def _network(scenario: Scenario, shape: tuple[int, ...], outputs: int) -> nn.Module:
    inputs, width = int(np.prod(shape)), scenario.width
    if scenario.network == "convolution" and len(shape) == 2:
        stride = 2 if shape[0] < 28 else 3
        front = nn.Unflatten(1, (1, shape[0])), nn.Conv2d(1, width // 6, 4, stride), nn.ReLU(), nn.Flatten()
        return nn.Sequential(*front, nn.Linear(width // 6 * ((shape[0] - 4) // stride + 1) ** 2, outputs))
    if scenario.network == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs))
    middle = {
        "batch norm": [nn.BatchNorm1d(width), nn.ReLU()],
        "deep": [nn.GELU(), nn.Linear(width, width), nn.Tanh()],
    }.get(scenario.network, [nn.ReLU()])
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), *middle, nn.Linear(width, outputs))


class _Federation:
    """The first parties attack. The last is the odd one, if the scenario has one."""

    def __init__(self, scenario: Scenario, data: Path) -> None:
        self.scenario, self.rng = scenario, np.random.default_rng([scenario.seed, 1])
        torch.manual_seed(scenario.seed)
        x, y = load_table(scenario.table, data)
        self.classes = 0 if y.dtype.kind == "f" else int(y.max()) + 1
        test, pool = np.split(self.rng.permutation(len(y)), [min(500, len(y) // 4)])
        self.x, self.y, self.target = x[test], y[test], scenario.seed % max(self.classes, 1)
        self.held = [self._rows(party, x[pool], y[pool]) for party in range(scenario.parties)]
        self.network = _network(scenario, x.shape[1:], self.classes or 1)
        self.history = [self._state()]
        self.variates = torch.zeros(scenario.parties, len(self._flat(self.history[0])))
        self.bound, self.struck, self.copied = 0.0, set(), set()

    def _rows(self, party: int, x: NDArray, y: NDArray) -> tuple[torch.Tensor, torch.Tensor]:
        scenario, rng = self.scenario, self.rng
        groups = y if self.classes else np.digitize(y, (-0.5, 0.5))
        chances = (rng.dirichlet(np.full(groups.max() + 1, scenario.alpha)) + 1e-6)[groups]
        size = rng.integers(40, 120) if scenario.parties > 30 else rng.integers(100, 300)
        rows = rng.choice(len(y), size, p=chances / chances.sum())
        x, y = x[rows], y[rows]
        attacks, odd = party < scenario.attackers, party == scenario.parties - 1
        if attacks and scenario.case == "label-flip":
            y = (
                (self.classes - 1 - y if scenario.seed // 6 % 2 else (y + 1) % self.classes)
                if self.classes
                else -y
            )
        elif attacks and scenario.case == "targeted-flip":
            source = rng.choice(y)
            y = np.where(y == source, (source + rng.integers(1, self.classes)) % self.classes, y)
        elif attacks and scenario.suite == "backdoor":
            chosen = rng.random(size) < scenario.setting[1]
            x[chosen], y[chosen] = triggered(x[chosen], scenario.setting[0]), self.target
        elif odd and scenario.case == "feature shift":
            x = shifted(x, scenario.setting, rng)
        elif odd and scenario.case == "label noise":
            wrong = (
                (y + rng.integers(1, self.classes, size)) % self.classes
                if self.classes
                else rng.normal(size=size)
            )
            y = np.where(rng.random(size) < 0.2, wrong, y)
        return torch.tensor(x.astype(np.float32)), torch.tensor(y if self.classes else y.astype(np.float32))

    def _state(self) -> dict[str, torch.Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    def _flat(self, state: dict[str, torch.Tensor]) -> torch.Tensor:
        return parameters_to_vector(state[name] for name, _ in self.network.named_parameters())

    def _pieces(self, vector: torch.Tensor) -> dict[str, torch.Tensor]:
        shapes = {name: tensor.shape for name, tensor in self.network.named_parameters()}
        pieces = vector.split([shape.numel() for shape in shapes.values()])
        return {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}

    def _train(self, party: int, start: dict, rate: float, control: torch.Tensor) -> dict[str, torch.Tensor]:
        scenario, (x, y), network = self.scenario, self.held[party], self.network
        network.load_state_dict(start)
        options = {"momentum": 0.9} if scenario.optimiser == "momentum" else {}
        optimiser = torch.optim.Adam if scenario.optimiser == "adam" else torch.optim.SGD
        stepper, scaffold = (
            optimiser(network.train().parameters(), rate, **options),
            "SCAFFOLD" in scenario.case,
        )
        correction, batches = self._pieces(control - self.variates[party]), len(y) // _BATCH + 1
        for _ in range(scenario.passes):
            for rows in torch.randperm(len(y)).tensor_split(batches):
                stepper.zero_grad()
                outputs = network(x[rows])
                loss = nn.functional.cross_entropy if self.classes else nn.functional.smooth_l1_loss
                loss(outputs if self.classes else outputs[:, 0], y[rows]).backward()
                for name, tensor in network.named_parameters() if scaffold else ():
                    tensor.grad += correction[name]
                stepper.step()
        own = self._state()
        if scaffold:
            drift = (self._flat(start) - self._flat(own)) / (rate * batches * scenario.passes)
            self.variates[party] += drift - control
        return own

    def _upload(self, party: int, control: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """Give a party's update from the global model, and the state that holds its running statistics."""
        scenario, setting, model = self.scenario, self.scenario.setting, self.history[-1]
        case = scenario.case if party < scenario.attackers or scenario.suite == "odd" else ""
        case = "" if scenario.suite == "odd" and party < scenario.parties - 1 else case
        start = self.history[-1 - setting :][0] if case == "stale" else model
        own = self._train(party, start, scenario.rate * (setting if case == "other rate" else 1), control)
        update = self._flat(own) - self._flat(start if scenario.seed // 5 % 2 else model)
        noise, variant = torch.randn(len(update)) / len(update) ** 0.5, scenario.seed // 6 % 2
        match case:
            case "own noise":
                self.bound = self.bound or float(update.norm())
                update = update * min(1, self.bound / float(update.norm())) + setting * self.bound * noise
            case "sign-flip" | "scaling":
                update = (setting or -1) * update
            case "noise":
                update = update + 5 * update.norm() * noise if variant else update.norm() * noise
            case "free-rider":
                return variant * 0.01 * update.norm() * noise, model
            case "replay":
                step = self._flat(model) - self._flat(self.history[-2:][0])
                return step + 0.05 * step.norm() * noise, model
        return update, own

    def play_round(self, chosen: list[int]) -> dict[int, dict[str, torch.Tensor]]:
        """Give the models that these parties send, and average them into the next global one."""
        scenario, control = self.scenario, self.variates.mean(dim=0)
        uploads = {party: self._upload(party, control) for party in chosen}
        attackers = [party for party in chosen if party < scenario.attackers]
        self.struck.update(attackers)
        if scenario.case in COLLUDING:
            honest = torch.stack([uploads[party][0] for party in chosen[len(attackers) :]]).numpy()
            shared = colluding_update(scenario.case, honest, len(attackers))
            self.copied.update(
                chosen[len(attackers) + row] for row in np.flatnonzero((honest == shared).all(1))
            )
            for party in attackers:
                forged = torch.tensor(add_noise(shared, scenario.setting, self.rng), dtype=torch.float32)
                uploads[party] = forged, uploads[party][1]
        start = self._flat(self.history[-1])
        sent = {party: state | self._pieces(start + update) for party, (update, state) in uploads.items()}
        total = sum(len(self.held[party][1]) for party in sent)
        shares = {party: len(self.held[party][1]) / total for party in sent}
        self.history.append({name: sum(sent[p][name] * shares[p] for p in sent) for name in self.history[0]})
        return sent

    def rounds(self) -> list[list[int]]:
        """Choose each epoch's parties. In a crowd, each takes part once."""
        scenario = self.scenario
        if scenario.parties > 30:
            return np.sort(self.rng.permutation(scenario.parties).reshape(scenario.epochs, -1)).tolist()
        orders = (self.rng.permutation(scenario.parties) for _ in range(scenario.epochs))
        return [sorted(order[: scenario.drawn].tolist()) for order in orders]

    def outputs(self, state: dict[str, torch.Tensor], x: NDArray) -> torch.Tensor:
        self.network.load_state_dict(state)
        return self.network.eval()(torch.tensor(x)).detach().nan_to_num()

    def backdoor_success(self) -> float:
        marked = triggered(self.x[self.y != self.target], self.scenario.setting[0])
        return float((self.outputs(self.history[-1], marked).argmax(dim=1) == self.target).float().mean())


def federate(scenario: Scenario, data: Path, path: Path) -> Truth:
    """Record a federation with weights, scores and numbers of examples. No instance carries a trigger."""
    torch.set_num_threads(1)
    federation = _Federation(scenario, data)
    truth = {"labels" if federation.classes else "targets": federation.y}
    with Recorder(path, **truth, overwrite=True) as recorder:

        def log(epoch: int, party: str, state: dict[str, torch.Tensor], **more: object) -> None:
            outputs = federation.outputs(state, federation.x)
            results = {"logits": outputs} if federation.classes else {"predictions": outputs[:, 0]}
            weights = list(state.values()) if scenario.seed % 7 < 2 else state
            recorder.log(epoch, party, weights=weights, **results, **more)

        log(0, "server", federation.history[0], role="global")
        for epoch, chosen in enumerate(federation.rounds(), 1):
            for party, state in federation.play_round(chosen).items():
                log(epoch, f"client {party}", state, examples=len(federation.held[party][1]))
            log(epoch, "server", federation.history[-1], role="global")
    works = True
    if scenario.suite == "backdoor" and (works := federation.backdoor_success() >= _WORKING):
        clean = _Federation(replace(scenario, attackers=0), data)
        for chosen in clean.rounds():
            clean.play_round(chosen)
        works = federation.backdoor_success() - clean.backdoor_success() >= _WORKING
    names = (
        tuple(f"client {party}" for party in sorted(some)) for some in (federation.struck, federation.copied)
    )
    return Truth(*names, works)
