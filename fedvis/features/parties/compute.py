"""The parties that show, in the order that the user asked for."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.results import counted_parties, evaluation, require_scores, usual_metric
from fedvis.evaluation.scores import scored_parties
from fedvis.features.overlap.compute import overlap
from fedvis.kernels.arrays import Counts, Mask
from fedvis.run import Role, Run
from fedvis.run.task import Task, task_of
from fedvis.view.state import Lineup, PartyOrder
from fedvis.words import natural

_LONG = 12  # parties: more than a panel draws by name
_NUMBER = re.compile(r"[0-9]+")


@cached
def ordered_parties(run: Run, epoch: int, order: PartyOrder) -> tuple[str, ...]:
    """Give every party of the run, in the order that every view uses.

    A long list in recorded order starts with the global models. An order that needs scores ends with the
    parties that have none in this epoch.
    """
    if order == PartyOrder.NAME:
        first = sorted(run.parties, key=natural)
    elif order == PartyOrder.ACCURACY:
        first = _by_accuracy(run, epoch)
    elif order == PartyOrder.SIMILARITY:
        first = _by_similarity(run, epoch)
    elif len(run.parties) > _LONG:
        first = [name for name in run.parties if run.party(name).role is Role.GLOBAL]
    else:
        first = []
    return tuple(dict.fromkeys([*first, *_numbered_in_order(run.parties)]))


def _numbered_in_order(names: Sequence[str]) -> list[str]:
    """Sort the names that differ only in a number, since chance decides which client is logged first."""
    series = defaultdict[str, deque[str]](deque)
    for name in sorted(names, key=natural):
        series[_NUMBER.sub("0", name)].append(name)
    return [series[_NUMBER.sub("0", name)].popleft() for name in names]


def rankable(run: Run, scored: Counts) -> Mask:
    """Mark who scored all labelled instances, or else about as many as any, from how many each did."""
    most = scored.max(initial=0)
    return scored >= (most if most == run.labelled else 0.99 * most)


def _by_accuracy(run: Run, epoch: int) -> list[str]:
    """Without classes, the task's default metric stands in."""
    if len(parties := counted_parties(run, epoch)) < 2:
        return []
    results = evaluation(run, epoch)
    metric = usual_metric(run, results.task)
    badness = -metric.sign * results.measure(metric).value
    return [parties[row] for row in np.lexsort((badness, ~rankable(run, results.scored())))]


def _by_similarity(run: Run, epoch: int) -> list[str]:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(parties := scored_parties(run, epoch)) < 2:
        return []
    apart = 1 - np.nan_to_num(overlap(run, epoch, task_of(run)).agreement)
    tree = linkage(apart[np.triu_indices(len(apart), 1)], "average", optimal_ordering=True)
    return [parties[row] for row in leaves_list(tree)]


@cached
def shown_order(run: Run, epoch: int, lineup: Lineup) -> tuple[str, ...]:
    """Give every party that is not hidden, whether or not it took part in the epoch."""
    hidden = set(lineup.hidden)
    return tuple(name for name in ordered_parties(run, epoch, lineup.order) if name not in hidden)


def shown_rows(run: Run, epoch: int, lineup: Lineup, task: Task | None = None) -> dict[str, int]:
    """Give the parties that show and have counts in the epoch, each with its row among the counts."""
    evaluation(run, epoch, task).require()
    rows = {name: row for row, name in enumerate(counted_parties(run, epoch, task))}
    if shown := {name: rows[name] for name in shown_order(run, epoch, lineup) if name in rows}:
        return shown
    raise _all_hidden(epoch)


def shown_parties(run: Run, epoch: int, lineup: Lineup, task: Task | None = None) -> tuple[str, ...]:
    """Give the parties that show and have scores in the epoch, in the order on screen."""
    require_scores(run, epoch, task)
    return tuple(shown_rows(run, epoch, lineup, task))


def visible(run: Run, epoch: int, hidden: tuple[str, ...], task: Task | None = None) -> tuple[str, ...]:
    """Give the parties that show in the order of the epoch's scores, which no sorting changes."""
    require_scores(run, epoch, task)
    if parties := tuple(name for name in scored_parties(run, epoch, task) if name not in hidden):
        return parties
    raise _all_hidden(epoch)


def _all_hidden(epoch: int) -> MissingData:
    return MissingData(f"Every party of epoch {epoch} is hidden. Show one under Filter.")
