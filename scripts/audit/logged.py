"""A simulated federation as a `Run` in memory, which costs a fraction of recording it."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Party, Role, Run
from fedvis.run.epochs import Epoch
from fedvis.run.snapshot import LoadCache
from scripts.audit.training_data import Federation, LoggedModel

_FORMS = {"plain": 0.87, "hard": 0.035, "rounded": 0.035, "own rows": 0.03, "no global": 0.03}


class _MemoryEpoch(Epoch):
    def __init__(self, parties: list[Party], models: list[LoggedModel], scores: list[NDArray]) -> None:
        self.names, self._parties = [party.name for party in parties], parties
        self.main_global = "server" if "server" in self.names else None
        self.scores = dict(zip(self.names, scores, strict=True))
        self.weights = {model.party: model.weights for model in models}

    def parties(self) -> Sequence[Party]:
        return self._parties

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        out[:] = [self.scores[name][first : first + out.shape[1]] for name in names]


class LoggedRun(Run):
    """The federation, logged in one of the ways in which people log. The seed decides which."""

    def __init__(self, federation: Federation, seed: int) -> None:
        rng, scored = np.random.default_rng([seed, 2]), federation.scored
        form = rng.choice(list(_FORMS), p=list(_FORMS.values())) if scored else "plain"
        with_examples, owners = rng.random() < 0.8, rng.integers(3, size=len(federation.labels))
        self.name, self._token = f"federation {seed}", object()
        self.labels = np.where(scored, federation.labels, -1).astype(np.int16)
        self.classes = [str(index) for index in range(federation.classes * scored)]

        def party(model: LoggedModel) -> Party:
            if model.counts is None:
                return Party(model.party, Role.GLOBAL, hard=form == "hard", scored=scored, has_weights=True)
            return Party(
                model.party,
                hard=form == "hard",
                scored=scored,
                has_weights=True,
                examples=int(model.counts.sum()) if with_examples else None,
                metrics={f"class_count/{index}": count for index, count in enumerate(model.counts.tolist())},
            )

        def scores(model: LoggedModel) -> NDArray:
            values = model.scores.round(3) if form == "rounded" else model.scores
            if form == "hard":
                values = np.eye(federation.classes)[values.argmax(axis=1)]
            if form == "own rows" and model.counts is not None:
                values = np.where(owners[:, None] == int(model.party[1:]) % 3, values, np.nan)
            return values[:, 1] if federation.classes == 2 else values

        kept = [model for model in federation.models if model.counts is not None or form != "no global"]
        by_epoch = {epoch: list(models) for epoch, models in groupby(kept, lambda model: model.epoch)}
        self._stored = {
            epoch: _MemoryEpoch(list(map(party, models)), models, list(map(scores, models)))
            for epoch, models in by_epoch.items()
        }
        super().__init__(self.name, self._stored, LoadCache({}))

    def refreshed(self) -> Run:
        return self

    def stamp(self, epoch: int) -> Hashable:
        return self._token, epoch

    def weights(self, epoch: int, party: str) -> Mapping[str, NDArray] | None:
        return self._stored[epoch].weights.get(party)
