"""Weight updates: a party's weights less those of the model that it started from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.updates import Sums, cosines, distances, lone_squares, trained_shapes
from fedvis.errors import Lacking
from fedvis.progress import steps
from fedvis.queries.cache import remembered, remembered_by_epoch
from fedvis.run import Party, Role, Run

NEEDS_WEIGHTS = (
    "An update is a party's weights less the global model's of the epoch before. Log both with "
    'log(..., weights=model.state_dict()), the aggregate with role="global", and the start as epoch 0.'
)


def previous(run: Run, epoch: int) -> int | None:
    position = run.epochs.index(epoch)
    return run.epochs[position - 1] if position else None


def locals_of(run: Run, epoch: int) -> list[Party]:
    return [party for party in run.roster(epoch) if party.role is Role.LOCAL]


def updaters(run: Run, epoch: int) -> list[Party]:
    """The parties that have weights, as has the model that they started from."""
    before = previous(run, epoch)
    starts = set() if before is None else {party.name for party in run.roster(before) if party.has_weights}
    return [party for party in run.roster(epoch) if party.has_weights and party.start in starts]


def weights_of(run: Run, epoch: int | None, party: str | None) -> Mapping[str, NDArray]:
    if epoch is None or party is None or (weights := run.weights(epoch, party)) is None:
        raise Lacking(f"Epoch {epoch} has no weights of {party or 'a global model'}. Log them with weights=.")
    return weights


@remembered_by_epoch
def layer_shapes(run: Run, epoch: int, party: str) -> dict[str, tuple[int, ...]]:
    return trained_shapes(weights_of(run, epoch, party))


class Differences:
    """One epoch's updates, read a layer at a time. The layers are those of the last party's start."""

    def __init__(self, run: Run, epoch: int) -> None:
        parties, before = updaters(run, epoch), previous(run, epoch)
        if not parties or before is None:
            raise Lacking(f"Epoch {epoch} has no updates. {NEEDS_WEIGHTS}")
        main = run.main_global(before)
        self.parents = [str(party.start) for party in parties]
        self.parties = tuple(party.name for party in parties)
        self.shapes = layer_shapes(run, before, main if main in self.parents else self.parents[-1])
        self._own = [weights_of(run, epoch, name) for name in self.parties]
        self._starts = {name: weights_of(run, before, name) for name in dict.fromkeys(self.parents)}

    def layer(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.bool_]]:
        """The updates (parties, values), each start's sum of squares, and who shares the layer at all."""
        shape, count = self.shapes[name], len(self.parties)
        updates = np.zeros((count, int(np.prod(shape))), np.float32)
        squares, shared = np.zeros(count), np.zeros(count, bool)
        for parent, weights in self._starts.items():
            if (start := weights.get(name)) is None or start.shape != shape:
                continue
            start = start.reshape(-1).astype(np.promote_types(start.dtype, np.float32), copy=False)
            square = np.einsum("i,i", start, start, dtype=np.float64)
            for row in (row for row in range(count) if self.parents[row] == parent):
                if (own := self._own[row].get(name)) is not None and own.shape == shape:
                    with np.errstate(all="ignore"):
                        np.subtract(own.reshape(-1), start, out=updates[row], casting="same_kind")
                    squares[row], shared[row] = square, True
        return updates, squares, shared


@dataclass(frozen=True, eq=False)
class Updates:
    """One epoch's. A party that shares no layer with its start is left out."""

    epoch: int
    parties: tuple[str, ...]
    layers: tuple[str, ...]
    squares: NDArray[np.float64]  # (parties, layers), of the update
    starts: NDArray[np.float64]  # (parties, layers), the squares of the weights that it was added to
    gram: NDArray[np.float64]  # (parties, parties)
    sketch: NDArray[np.float32]  # (parties, SKETCH), for comparing updates of different epochs
    lone: NDArray[np.float64]  # (parties,), a local party's squares in weights that its peers leave alone

    @property
    def norms(self) -> NDArray[np.float64]:
        return np.sqrt(self.squares.sum(axis=1))

    @property
    def cosines(self) -> NDArray[np.float64]:
        return cosines(self.gram)

    @property
    def distances(self) -> NDArray[np.float64]:
        return distances(self.gram)


@remembered_by_epoch
def updates(run: Run, epoch: int) -> Updates:
    """The size of each party's update by layer, and the inner products between parties."""
    differences = Differences(run, epoch)
    layers, count = tuple(differences.shapes), len(differences.parties)
    sums, kept = Sums(count), np.zeros(count, bool)
    squares, starts = np.zeros((2, count, len(layers)))
    lone, local = np.zeros(count), np.isin(differences.parties, [each.name for each in locals_of(run, epoch)])
    with np.errstate(all="ignore"):
        for column, name in enumerate(steps(layers, "Reading the layers")):
            values, starts[:, column], shared = differences.layer(name)
            squares[:, column] = sums.add(values)
            lone += lone_squares(values, local)
            kept |= shared
            del values
        sketch = sums.sketch[kept].astype(np.float32)
    parties = tuple(name for name, keep in zip(differences.parties, kept, strict=True) if keep)
    gram = sums.gram[np.ix_(kept, kept)]
    return Updates(epoch, parties, layers, squares[kept], starts[kept], gram, sketch, lone[kept])


@remembered
def update_epochs(run: Run) -> tuple[int, ...]:
    return tuple(epoch for epoch in run.epochs if updaters(run, epoch))
