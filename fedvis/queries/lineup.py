"""The parties that show, in the order that the user asked for."""

import re

import numpy as np

from fedvis.errors import Lacking
from fedvis.queries.cache import remembered
from fedvis.queries.counts import confusion
from fedvis.queries.overlap import overlap
from fedvis.queries.scores import require_scores, scored_parties
from fedvis.run import Run
from fedvis.view.state import Lineup, PartyOrder


def visible(run: Run, epoch: int, hidden: tuple[str, ...]) -> tuple[str, ...]:
    """The scored parties that are not hidden, as recorded."""
    require_scores(run, epoch)
    if parties := tuple(name for name in scored_parties(run, epoch) if name not in hidden):
        return parties
    raise Lacking(f"Every party of epoch {epoch} is hidden. Show one under Filter.")


def shown_parties(run: Run, epoch: int, lineup: Lineup) -> tuple[str, ...]:
    parties = set(visible(run, epoch, lineup.hidden))
    return tuple(name for name in ordered_parties(run, epoch, lineup.order) if name in parties)


@remembered
def ordered_parties(run: Run, epoch: int, order: PartyOrder) -> tuple[str, ...]:
    """Every party of the run. An order that needs scores puts those with none in this epoch last."""
    if order == PartyOrder.NAME:
        return tuple(sorted(run.parties, key=_natural))
    if order == PartyOrder.RECORDED or len(scored := scored_parties(run, epoch)) < 2:
        return tuple(run.parties)
    rows = _by_accuracy(run, epoch) if order == PartyOrder.ACCURACY else _by_similarity(run, epoch)
    return tuple(dict.fromkeys([*(scored[row] for row in rows), *run.parties]))


def _natural(name: str) -> list[tuple[int, str]]:
    """Sorts "site 2" before "site 10"."""
    return [
        (len(part) if odd % 2 else 0, part) for odd, part in enumerate(re.split(r"(\d+)", name.casefold()))
    ]


def _by_accuracy(run: Run, epoch: int) -> list[int]:
    counts = confusion(run, epoch, 0.5, None, None)
    return np.argsort(-counts[:, ::2].sum(axis=1) / np.maximum(counts.sum(axis=1), 1), kind="stable").tolist()


def _by_similarity(run: Run, epoch: int) -> list[int]:
    from scipy.cluster.hierarchy import leaves_list, linkage

    apart = 1 - np.nan_to_num(overlap(run, epoch).agreement)
    return leaves_list(
        linkage(apart[np.triu_indices(len(apart), 1)], "average", optimal_ordering=True)
    ).tolist()
