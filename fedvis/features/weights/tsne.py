"""Maps of the parties' outputs or updates by exact t-SNE (van der Maaten and Hinton 2008)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import mask
from fedvis.evaluation.results import require_scores
from fedvis.evaluation.scores import epoch_scores, party_scores
from fedvis.features.weights.compute import NEEDS_WEIGHTS, local_parties, update_epochs, updates
from fedvis.kernels.jit import In1, In2, Out2, kernel
from fedvis.progress import report, steps
from fedvis.run import Run
from fedvis.run.task import task_of
from fedvis.view.selection import ValueIn

_STEPS = 250  # in each of the two phases
_PHASES = ((12, 0.5), (1, 0.8))  # how far the affinities are exaggerated, and the momentum
_LEARNING_RATE = 50
MAX_MAPS = 4
MAX_POINTS = 800


def tsne(points: NDArray, perplexity: float) -> NDArray[np.float32]:
    """Embed the points in two dimensions, so that neighbours stay neighbours."""
    joint = affinities(points, perplexity)
    places = np.random.default_rng(0).normal(0, 1e-4, (2, len(points))).astype(np.float32)
    for exaggeration, momentum in _PHASES:
        step, gains = np.zeros_like(places), np.ones_like(places)
        for _ in range(_STEPS):
            gradient = _gradient(places, joint, exaggeration)
            gains = np.maximum(np.where(step * gradient < 0, gains + 0.2, gains * 0.8), 0.01)
            step = momentum * step - _LEARNING_RATE * gains * gradient
            places += step
    return np.ascontiguousarray(places.T)


def affinities(points: NDArray, perplexity: float) -> NDArray[np.float32]:
    """Compute the joint probabilities (points, points), from Gaussians of this `perplexity`."""
    count = len(points)
    others = ~np.eye(count, dtype=bool)
    squares = np.zeros((count, count))
    _squared_distances(points, squares)
    gaps = squares[others].reshape(count, -1)
    gaps -= gaps.min(axis=1, keepdims=True)
    gaps = (gaps / (gaps.max() or 1)).astype(np.float32)
    precision = np.full((count, 1), 2.0**40, np.float32)
    for leap in 32 / 2 ** np.arange(18):  # a bisection of its logarithm
        scaled = np.minimum(precision * gaps, 60)  # Smaller weights would be denormal, which is slow.
        weights = np.exp(-scaled)
        totals = weights.sum(axis=1)
        entropy = np.log(totals) + np.einsum("ij,ij->i", weights, scaled) / totals
        precision *= 2 ** np.where(entropy > np.log(perplexity), leap, -leap)[:, None]
    joint = np.zeros((count, count), np.float32)
    joint[others] = (weights / totals[:, None]).ravel()
    return np.maximum((joint + joint.T) / (2 * count), np.float32(1e-16))


@kernel
def _squared_distances(points: In2[np.float64], squares: Out2[np.float64]) -> None:
    for i in range(len(points)):
        for j in range(i):
            total = 0.0
            for axis in range(points.shape[1]):
                total += (points[i, axis] - points[j, axis]) ** 2
            squares[i, j] = squares[j, i] = total


def _gradient(
    places: NDArray[np.float32], joint: NDArray[np.float32], exaggeration: int
) -> NDArray[np.float32]:
    """Give the gradient, (2, points), of the Kullback-Leibler divergence from the `joint` probabilities."""
    attraction, repulsion = np.empty((2, *places.shape))
    total = _forces(places[0], places[1], joint, attraction, repulsion)
    return (4 * (exaggeration * attraction - repulsion / total)).astype(np.float32)


@kernel
def _forces(
    x: In1[np.float32],
    y: In1[np.float32],
    joint: In2[np.float32],
    attraction: Out2[np.float64],
    repulsion: Out2[np.float64],
) -> float:
    """Write the forces on each point, and return the sum by which the repulsion is normalised."""
    total = 0.0
    for i in range(len(x)):
        pull_x = pull_y = push_x = push_y = nearness = np.float32(0)
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            near = np.float32(1) / (np.float32(1) + dx * dx + dy * dy)
            nearness += near
            pull_x += joint[i, j] * near * dx
            pull_y += joint[i, j] * near * dy
            push_x += near * near * dx
            push_y += near * near * dy
        attraction[0, i], attraction[1, i], repulsion[0, i], repulsion[1, i] = pull_x, pull_y, push_x, push_y
        total += float(nearness) - 1  # less the point itself
    return total


@dataclass(frozen=True, eq=False)
class Embedding:
    title: str  # the run's name, among several
    parties: tuple[str, ...]  # each point's
    keys: NDArray[np.int64]  # each point's instance, or its epoch
    places: NDArray[np.float32]  # (points, 2)
    perplexity: int
    total: int  # how many points there were to choose from


def _embedded(title: str, points: list[tuple[str, int, NDArray]], perplexity: int, total: int) -> Embedding:
    """Run t-SNE on points that are each a party, a key and a vector."""
    vectors = np.array([vector for _, _, vector in points])
    if len(points) < 5 or not np.ptp(vectors, axis=0).any():
        raise MissingData("A t-SNE map needs five points or more that differ, from local parties.")
    report("Running t-SNE", 0, 1)
    perplexity = max(min(perplexity, (len(points) - 1) // 3), 1)
    places = tsne(vectors, perplexity)
    report("Running t-SNE", 1, 1)
    parties, keys, _ = zip(*points, strict=True)
    return Embedding(title, parties, np.array(keys), places, perplexity, total)


def _spread(runs: Mapping[str, Run]) -> dict[str, Run]:
    """Choose as many of the compared runs as have room for a map, from the first to the last."""
    names = list(runs)
    places = np.linspace(0, len(names) - 1, min(len(names), MAX_MAPS)).round().astype(int)
    return {names[place]: runs[names[place]] for place in places}


@cached
def output_maps(run: Run, epoch: int, perplexity: int) -> tuple[Embedding, ...]:
    """Embed the local models' outputs: a point for each instance, of the model's own site if known."""
    sources = {name: other for name, other in run.compared.items() if epoch in other.epochs} or {"": run}
    return tuple(_outputs(source, name, epoch, perplexity) for name, source in _spread(sources).items())


def _outputs(run: Run, title: str, epoch: int, perplexity: int) -> Embedding:
    require_scores(run, epoch, task := task_of(run))
    scores = party_scores(run, epoch, task) if task.value else epoch_scores(run, epoch)
    local = [party for party in local_parties(run, epoch) if party.name in scores.parties]
    rng = np.random.default_rng(0)
    points, total = [], 0
    for party in local[:MAX_POINTS]:
        own = scores.values[scores.parties.index(party.name)].reshape(run.size, -1)
        eligible = np.isfinite(own[:, 0])
        if party.site in run.site_names:
            eligible &= mask(run, ValueIn("site", (party.site,)))
        rows = np.flatnonzero(eligible)
        total += len(rows)
        rows = rng.choice(rows, min(len(rows), max(MAX_POINTS // len(local), 1)), replace=False)
        points += [(party.name, row, own[row]) for row in rows.tolist()]
    return _embedded(title, points, perplexity, total)


@cached
def update_maps(run: Run, perplexity: int) -> tuple[Embedding, ...]:
    """Embed the directions of the updates: a point for each local party and epoch."""
    sources = _spread(run.compared or {"": run})
    return tuple(_directions(source, name, perplexity) for name, source in sources.items())


def _directions(run: Run, title: str, perplexity: int) -> Embedding:
    if not (epochs := update_epochs(run)):
        raise MissingData(f"This run has no updates. {NEEDS_WEIGHTS}")
    every = [(epoch, party.name) for epoch in epochs for party in local_parties(run, epoch)]
    picks = np.sort(np.random.default_rng(0).permutation(len(every))[:MAX_POINTS]).tolist()
    points = []
    for epoch, party in steps([every[pick] for pick in picks], "Reading the updates"):
        sums = updates(run, epoch)
        if party in sums.parties:
            sketch = sums.sketch[sums.parties.index(party)]
            if 0 < (length := np.linalg.norm(sketch)) < np.inf:
                points.append((party, epoch, sketch / length))
    return _embedded(title, points, perplexity, len(every))
