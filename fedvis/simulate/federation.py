"""The clients of a federation, the steps that every scheme is made of, and what they yield."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate import attacks
from fedvis.simulate.aggregation import ModelState, robust_aggregate, weighted_average
from fedvis.simulate.devices import DeviceProfile
from fedvis.simulate.networks import build_network
from fedvis.simulate.partitions import spawn_rng
from fedvis.simulate.privacy import ClientLevelDP, RecordLevelDP, membership_auc
from fedvis.simulate.settings import COLLUDING, Settings
from fedvis.simulate.tasks.dataset import Dataset, TaskData
from fedvis.simulate.training import Trainer

GLOBAL = "federated"
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class PartyResult:
    """What is recorded of one party in one epoch."""

    name: str
    role: Role
    model: ModelState | None
    scores: NDArray[np.floating] | None = None  # (instances, classes); None until scored
    hard: bool = False
    site: str | None = None
    parent: str | None = None
    examples: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of_server(cls, model: ModelState | None, name: str = GLOBAL, **fields: Any) -> Self:
        return cls(name, Role.GLOBAL, model, **fields)

    def with_metrics(self, **metrics: float) -> Self:
        return replace(self, metrics={**self.metrics, **metrics})

    def from_own_model(self, epoch: int) -> Self:
        """Mark the party as going on from its own last model, or in epoch 1 from the global one."""
        return replace(self, parent=self.name if epoch > 1 else GLOBAL)


@dataclass(frozen=True)
class ClientResult(PartyResult):
    """The result of a client's local training, which always has a model and a number of examples."""

    model: ModelState
    examples: int = 0


def synchronous_round(
    results: Sequence[PartyResult], global_result: PartyResult, server_seconds: float = 0
) -> list[PartyResult]:
    """Time a round that waits for its slowest client, then for the servers. The global result is last."""
    seconds = max(result.metrics["seconds"] for result in results) + server_seconds
    transfer = max(result.metrics["transfer_seconds"] for result in results) + server_seconds
    waiting = [result.with_metrics(waiting_seconds=seconds - result.metrics["seconds"]) for result in results]
    return [*waiting, global_result.with_metrics(seconds=seconds, transfer_seconds=transfer)]


@dataclass(eq=False)
class Client:
    """A site that holds data and trains on it."""

    name: str
    number: int
    clean_data: Dataset
    data: Dataset  # what it trains on, which an attack may have poisoned
    device: DeviceProfile
    malicious: bool = False
    privacy: RecordLevelDP | ClientLevelDP | None = None
    last_global: ModelState | None = None


Hubs = Mapping[str, Sequence[Client]]  # the clients of each group or server, by its party's name


def privacy_spent(clients: Iterable[Client]) -> dict[str, float]:
    """Return the metric `epsilon` of a model that these clients made: that of the least protected."""
    spent = [client.privacy.epsilon for client in clients if client.privacy]
    return {"epsilon": max(spent)} if spent else {}


class Federation:
    def __init__(self, settings: Settings, task: TaskData, executor: Executor) -> None:
        self.settings, self.task, self._executor = settings, task, executor
        network = build_network(task, settings, int(self.rng("start").integers(2**63)))
        self.trainer = Trainer(network, settings)
        self.start = self.trainer.initial
        self.notes: dict[str, Any] = {}  # what a scheme wants recorded beside the epochs
        self._victim: Client | None = None  # of the mimics
        attackers = self.rng("attackers").permutation(settings.parties)[: settings.attackers or 0]
        self.clients = [
            self._create_client(number, name, rows, bool(number in attackers))
            for number, (name, rows) in enumerate(task.split.parties.items())
        ]
        self.instances = task.split.evaluation
        if settings.attack == "backdoor":
            self.instances = Dataset.concatenate([self.instances, attacks.backdoor_test_set(task, settings)])

    def _create_client(self, number: int, name: str, clean_data: Dataset, malicious: bool) -> Client:
        settings, rng = self.settings, self.rng("poison", number)
        data = attacks.poison_data(clean_data, self.task, settings, rng) if malicious else clean_data
        device = DeviceProfile.sample(settings.seed, number, settings.epochs)
        client = Client(name, number, clean_data, data, device, malicious)
        if settings.privacy == "party":
            client.privacy = ClientLevelDP(settings)
        elif settings.privacy == "record":
            client.privacy = RecordLevelDP(settings, len(data))
        return client

    @property
    def epochs(self) -> range:
        return range(1, self.settings.epochs + 1)

    @property
    def model_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.trainer.state_dict(self.start).values())

    def rng(self, purpose: str, *counters: int) -> np.random.Generator:
        return spawn_rng(self.settings.seed, purpose, *counters)

    def parallel_map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply the function to independent items, on the federation's threads."""
        return list(self._executor.map(function, items))

    def sample_clients(self, epoch: int) -> list[Client]:
        rng = self.rng("participants", epoch)
        numbers = rng.choice(len(self.clients), self.settings.clients_per_epoch, replace=False)
        return [self.clients[number] for number in sorted(numbers)]

    def local_update(
        self, client: Client, start: ModelState, round_: int, rows: Dataset | None = None
    ) -> ClientResult:
        """Train a client from `start`, and return what it uploads after any attack and privacy mechanism."""
        settings, rng = self.settings, self.rng("member", client.number, round_)
        rows = client.data if rows is None else rows
        if client.malicious and settings.attack in attacks.FREE_RIDING:
            model, loss = start, self.trainer.loss(start, rows)
        else:
            privacy = client.privacy if isinstance(client.privacy, RecordLevelDP) else None
            mu = settings.mu or 0
            model, loss = self.trainer.train(start, rows, rng, settings.passes, mu=mu, privacy=privacy)
        if client.malicious:
            boost = sum(len(other.data) for other in self.clients) / len(client.data) if settings.boost else 1
            last_global_update, client.last_global = start - (client.last_global or start), start
            update = attacks.poison_update(settings.attack, model - start, last_global_update, boost, rng)
            model = start.apply_update(update, model.buffers)
        if isinstance(client.privacy, ClientLevelDP):
            model = start.apply_update(client.privacy.privatise(model - start, rng))
        counts = np.bincount(client.clean_data.labels, minlength=len(self.task.classes))
        by_class = {f"class_count/{name}": int(n) for name, n in zip(self.task.classes, counts, strict=False)}
        result = ClientResult(client.name, Role.LOCAL, model, site=client.name, examples=len(rows))
        return result.with_metrics(**by_class, loss=loss, **privacy_spent([client]))

    def train_round(self, clients: Sequence[Client], start: ModelState, epoch: int) -> list[ClientResult]:
        """Let the clients download `start`, train, and upload their models to one server."""

        def run_client(client: Client) -> ClientResult:
            cost = self.round_cost(client, epoch, len(clients))
            return self.local_update(client, start, epoch).with_metrics(**cost)

        results = self.parallel_map(run_client, clients)
        return self._collude(clients, results, start, epoch) if self.settings.attack in COLLUDING else results

    def _collude(
        self, clients: Sequence[Client], results: list[ClientResult], start: ModelState, epoch: int
    ) -> list[ClientResult]:
        """Put the colluders' forged models in place of their own, if two honest clients take part."""
        pairs = list(zip(clients, results, strict=True))
        updates = {client: result.model - start for client, result in pairs if not client.malicious}
        if not 2 <= len(updates) < len(clients):
            return results
        honest = np.array(list(updates.values()))
        if self.settings.attack == "mimic":  # It keeps to one victim for as long as that takes part.
            if self._victim not in updates:
                self._victim = list(updates)[attacks.mimic_victim(honest)]
            shared = updates[self._victim]
        else:
            shared = attacks.colluding_update(self.settings.attack, honest, len(clients) - len(honest))

        def forged(client: Client, result: ClientResult) -> ClientResult:
            update = attacks.add_noise(shared, self.settings.jitter, self.rng("jitter", client.number, epoch))
            return replace(result, model=start.apply_update(update, result.model.buffers))

        return [forged(client, result) if client.malicious else result for client, result in pairs]

    def round_cost(self, client: Client, epoch: int, concurrent: int) -> dict[str, float]:
        size = self.model_bytes
        return client.device.cost(epoch, len(client.data) * self.settings.passes, size, size, concurrent)

    def aggregate(
        self, start: ModelState, results: list[ClientResult]
    ) -> tuple[ModelState, list[ClientResult]]:
        """Return the next global model, and the results with the share of each that a robust rule kept."""
        settings, models = self.settings, [result.model for result in results]
        if settings.aggregation not in (None, "mean"):
            model, kept = robust_aggregate(settings.aggregation, start, models, settings.tolerate)
            return model, [old.with_metrics(kept=share) for old, share in zip(results, kept, strict=True)]
        unweighted = settings.privacy == "party"  # Such a party does not give its size away.
        return weighted_average(models, [1 if unweighted else result.examples for result in results]), results

    def score(self, results: Iterable[PartyResult]) -> list[PartyResult]:
        """Fill in the scores, and the membership test if it is on, of each result that has only a model."""
        return self.parallel_map(self._score, results)

    def _score(self, result: PartyResult) -> PartyResult:
        if result.scores is not None or result.model is None:
            return result
        result = replace(result, scores=self.trainer.scores(result.model, self.instances.inputs))
        if self.settings.membership or self.settings.privacy != "none":
            return result.with_metrics(membership_auc=self._membership_auc(result))
        return result

    def _membership_auc(self, result: PartyResult) -> float:
        """Run the membership test on the rows of the party's site, or on all clients' if it has none."""
        assert result.model and result.scores is not None
        training = Dataset.concatenate([c.clean_data for c in self.clients if result.site in (None, c.name)])
        evaluation = self.task.split.evaluation
        held_out = np.flatnonzero(evaluation.site == result.site if result.site else np.ones(len(evaluation)))
        scores, others = self.trainer.scores(result.model, training.inputs), result.scores[held_out]
        if self.task.target_scale:  # The attacker's confidence is how small the error is, in any stratum.
            strata = 1 + max(training.labels.max(), evaluation.labels.max())
            scores = np.tile(-np.abs(scores - training.truth[:, None]), strata)
            others = np.tile(-np.abs(others - evaluation.truth[held_out, None]), strata)
        return membership_auc(scores, training.labels, others, evaluation.labels[held_out])

    def note_hubs(self, hubs: Hubs, links: Sequence[tuple[str, str]] = ()) -> None:
        """Record which clients each group or server has, and which servers are linked."""
        names = {hub: [client.name for client in clients] for hub, clients in hubs.items()}
        self.notes["graph"] = {"hubs": names, "links": [list(link) for link in links]}

    def route_by_site(self, hubs: Hubs, hub_results: Sequence[PartyResult]) -> PartyResult:
        """Build the global party that scores each instance by the model of the hub that serves its site."""
        scores = np.zeros((len(self.instances), len(self.task.classes)))
        for hub in hub_results:
            assert hub.scores is not None and self.instances.site is not None
            served = np.isin(self.instances.site, [client.name for client in hubs[hub.name]])
            scores[served] = hub.scores[served]
        return PartyResult.of_server(None, scores=scores)
