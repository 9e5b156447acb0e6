"""How far the parties can be told apart, as t-SNE maps of their outputs or of their updates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.tsne import tsne
from fedvis.errors import Lacking
from fedvis.progress import report, steps
from fedvis.queries import selecting
from fedvis.queries.cache import remembered
from fedvis.queries.scores import epoch_scores, require_scores
from fedvis.queries.weights.updates import NEEDS_WEIGHTS, locals_of, update_epochs, updates
from fedvis.run import Run
from fedvis.view.selection import ValueIn

MOST_POINTS = 800


@dataclass(frozen=True, eq=False)
class Embedding:
    title: str  # the run's name, among several
    parties: tuple[str, ...]  # each point's
    keys: NDArray[np.int64]  # each point's instance, or its epoch
    places: NDArray[np.float32]  # (points, 2)
    perplexity: int
    total: int  # how many points there were to choose from


def _embedded(
    title: str, parties: list[str], keys: list[int], points: list, perplexity: int, total: int
) -> Embedding:
    if len(points) < 5 or not np.ptp(points, axis=0).any():
        raise Lacking("A t-SNE map needs five points or more that differ, from local parties.")
    report("Running t-SNE", 0, 1)
    perplexity = max(min(perplexity, (len(points) - 1) // 3), 1)
    places = tsne(np.array(points), perplexity)
    report("Running t-SNE", 1, 1)
    return Embedding(title, tuple(parties), np.array(keys), places, perplexity, total)


@remembered
def output_maps(run: Run, epoch: int, perplexity: int) -> tuple[Embedding, ...]:
    """A point is a local model's probabilities for one instance, of its own site where instances have one."""
    sources = {name: each for name, each in run.compared.items() if epoch in each.epochs} or {"": run}
    return tuple(_outputs(source, name, epoch, perplexity) for name, source in sources.items())


def _outputs(run: Run, title: str, epoch: int, perplexity: int) -> Embedding:
    require_scores(run, epoch)
    scores, local = epoch_scores(run, epoch), [party for party in locals_of(run, epoch) if party.scored]
    rng = np.random.default_rng(0)
    parties, keys, points, total = [], [], [], 0
    for party in local[:MOST_POINTS]:
        own = scores.values[scores.parties.index(party.name)].reshape(run.size, -1)
        eligible = ~np.isnan(own[:, 0])
        if party.site in run.site_names:
            eligible &= selecting.mask(run, ValueIn("site", (party.site,)))
        rows = np.flatnonzero(eligible)
        total += len(rows)
        rows = rng.choice(rows, min(len(rows), max(MOST_POINTS // len(local), 1)), replace=False)
        parties += [party.name] * len(rows)
        keys += rows.tolist()
        points += list(own[rows])
    return _embedded(title, parties, keys, points, perplexity, total)


@remembered
def update_maps(run: Run, perplexity: int) -> tuple[Embedding, ...]:
    """A point is the direction of a local party's update in one epoch."""
    sources = run.compared or {"": run}
    return tuple(_directions(source, name, perplexity) for name, source in sources.items())


def _directions(run: Run, title: str, perplexity: int) -> Embedding:
    if not (epochs := update_epochs(run)):
        raise Lacking(f"This run has no updates. {NEEDS_WEIGHTS}")
    every = [(epoch, party.name) for epoch in epochs for party in locals_of(run, epoch)]
    picks = np.sort(np.random.default_rng(0).permutation(len(every))[:MOST_POINTS]).tolist()
    parties, keys, points = [], [], []
    for epoch, party in steps([every[pick] for pick in picks], "Reading the updates"):
        found = updates(run, epoch)
        if party in found.parties:
            sketch = found.sketch[found.parties.index(party)]
            if 0 < (length := np.linalg.norm(sketch)) < np.inf:
                parties.append(party)
                keys.append(epoch)
                points.append(sketch / length)
    return _embedded(title, parties, keys, points, perplexity, len(every))
