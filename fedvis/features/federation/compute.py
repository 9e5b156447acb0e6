"""The federation itself, from what was logged: who took part, what they hold, and what each epoch cost."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.results import logged_metrics, simulated
from fedvis.evaluation.scores import chosen_epoch
from fedvis.evaluation.sparse import SparseTable, grouped_quantiles
from fedvis.features.performance.compute import Performance, performance
from fedvis.features.weights.compute import local_parties
from fedvis.kernels.arrays import Mask
from fedvis.run import Party, Role, Run
from fedvis.run.compact.scores import top_classes
from fedvis.run.metrics import Metric
from fedvis.run.task import Task
from fedvis.view.selection import HasLabel, Selection, TruthIs
from fedvis.words import counted

CLASS_COUNT = "class_count/"
COSTS = {
    "seconds": "seconds",
    "bytes_up": "bytes sent",
    "bytes_down": "bytes received",
    "transfer_seconds": "seconds in transfer",
    "waiting_seconds": "seconds of waiting",
}
STRAGGLER_FACTOR = 2  # times the median of the epoch's other local parties


def constituent_runs(run: Run) -> Mapping[str, Run]:
    """The runs that stand side by side in this one, or itself."""
    return run.compared or {run.name: run}


def size_summary(run: Run, for_report: bool = False) -> str:
    """Describe a run's size, as in "4,800 instances, 5 parties, 10 epochs".

    A report says "5 models, epochs 0 to 9", since its readers take a party for a site.
    """
    count = len(run.parties)
    parties = counted(count, "model") if for_report else counted(count, "party", "parties")
    basis = counted(run.evaluated, "instance") if run.evaluated else "no instances"
    basis = f"about {basis}" if any(site.epsilon for site in run.summaries.values()) else basis
    epochs = counted(len(run.epochs), "epoch")
    if for_report and run.epochs:
        epochs = f"epochs {run.epochs[0]} to {run.epochs[-1]}" if run.epochs[1:] else f"epoch {run.epochs[0]}"
    return f"{basis}{group_words(run)}, {parties}, {epochs}"


def group_words(run: Run) -> str:
    """Give what must follow a count of instances, where private summaries took one of each group."""
    return " (one of each group)" * any(site.grouped for site in run.summaries.values())


def abandonments(run: Run) -> Iterator[str]:
    """A sentence for each time that a resumed job went back to a checkpoint."""
    for first, last in ((job.epochs[0], job.epochs[-1]) for job in run.abandoned if job.epochs):
        epochs = f"epoch {first}" if first == last else f"epochs {first} to {last}"
        yield f"A resumed job abandoned earlier results of {epochs}. They are kept, and not judged."


def reconstruction(run: Run) -> str:
    """What a run says of being the reconstruction of someone's system; empty if it is none."""
    notes = [source.notes.get("reconstruction") for source in constituent_runs(run).values()]
    return " ".join(dict.fromkeys(sentence for sentence in notes if isinstance(sentence, str)))


def compaction(run: Run) -> str:
    """What a compact run has given up; empty for an exact one."""
    lost = []
    if run.compact and any(run.party(name).has_weights for name in run.parties):
        lost.append("its weights are approximate, and so is what a model computes from them")
    if run.has_compact_scores:
        top = top_classes(len(run.classes))
        lost.append(f"only the scores of each instance's {top} likeliest classes and its true one are exact")
    return f"The run is compact: {'; '.join(lost) or 'so far it has lost nothing'}." if run.compact else ""


def cost_name(run: Run, metric: str) -> str:
    return ("simulated " if simulated(run, metric) else "") + COSTS[metric]


def has_failed(party: Party) -> bool:
    return bool(party.metrics.get("failed"))


@dataclass(frozen=True, eq=False)
class ParticipationMatrix:
    """Who took part in which epoch, with one logged number for each party and epoch."""

    name: str
    table: SparseTable  # a cell wherever the party was asked, NaN if the number was not logged
    failed: Mask  # (cells,): it gave no model
    straggling: Mask


def _participation_matrix(
    run: Run, name: str, parties: tuple[str, ...], value: Callable[[Party], float | None]
) -> ParticipationMatrix:
    def cells(epoch: int) -> tuple[list[str], list]:
        roster = [party for party in run.roster(epoch) if party.name in wanted]
        seconds = (party.metrics.get("seconds") if party.role is Role.LOCAL else None for party in roster)
        return [p.name for p in roster], [
            (value(p), has_failed(p), s) for p, s in zip(roster, seconds, strict=True)
        ]

    wanted, epochs = set(parties), run.epochs
    if len(epochs) > 1 and _only_starts(run) and all(row[0] is None for row in cells(epochs[0])[1]):
        epochs = epochs[1:]
    table = SparseTable.gather(epochs, parties, map(cells, epochs), (3,))
    values, failed, seconds = table.values.T
    return ParticipationMatrix(
        name, table.with_values(values), failed == 1, _straggling(table.with_values(seconds))
    )


def _only_starts(run: Run) -> bool:
    """Whether the first epoch holds nothing but the model that training starts from."""
    return bool(run.epochs) and not any(party.role is Role.LOCAL for party in run.roster(run.epochs[0]))


def _straggling(seconds: SparseTable) -> Mask:
    """Mark the stragglers. One is above the median, so its peers' median is that of all but the slowest."""
    timed = seconds.where(~np.isnan(seconds.values))
    timed = timed.where(np.lexsort((timed.values, timed.rows)))
    rest = timed.where(np.diff(timed.rows, append=-1) == 0)
    medians = grouped_quantiles(rest.values, rest.rows, len(seconds.epochs), [0.5])[:, 0]
    return seconds.values > STRAGGLER_FACTOR * medians[seconds.rows]


@cached
def local_party_names(run: Run) -> tuple[str, ...]:
    return tuple(name for name in run.parties if run.party(name).role is Role.LOCAL)


@cached
def participation(run: Run, hidden: tuple[str, ...] = ()) -> ParticipationMatrix:
    """Who took part in which epoch, with how many examples, and who failed."""
    if not (parties := tuple(name for name in local_party_names(run) if name not in hidden)):
        raise MissingData('No local party shows. Log each participant in every epoch, with role="local".')
    return _participation_matrix(run, "examples", parties, lambda party: party.examples)


def logged_costs(run: Run) -> tuple[str, ...]:
    return tuple(name for name in COSTS if name in logged_metrics(run))


@cached
def costs(run: Run, metric: str, hidden: tuple[str, ...] = ()) -> ParticipationMatrix:
    """Tabulate one of `COSTS`. A global model's seconds are the whole epoch's, so it shows only if alone."""
    logging = {p.name: p.role for epoch in run.epochs for p in run.roster(epoch) if metric in p.metrics}
    mains = {run.main_global(epoch) for epoch in run.epochs} if Role.LOCAL in logging.values() else set()
    if not (parties := tuple(n for n in run.parties if n in logging and n not in mains and n not in hidden)):
        raise MissingData(
            'To see what an epoch costs, log metrics={"seconds": …, "bytes_up": …, "bytes_down": …}.'
        )
    name = cost_name(run, metric)
    return _participation_matrix(run, name, parties, lambda party: party.metrics.get(metric))


@dataclass(frozen=True, eq=False)
class ClassDistribution:
    parties: tuple[str, ...]
    classes: tuple[str, ...]
    counts: NDArray[np.float64]  # (parties, classes) training examples
    selections: tuple[Selection | None, ...]  # of each class or label, where the run has instances of it


@cached
def class_distribution(run: Run, epoch: int, hidden: tuple[str, ...] = ()) -> ClassDistribution:
    """Give each party's latest class counts up to `epoch`, or its first if it joins later."""
    names, table = _logged_class_counts(run)
    table = table.where(~table.of_parties(hidden))
    if not len(table.rows):
        raise MissingData(
            'To see who holds which class, log metrics={"class_count/<class name>": …} for each.'
        )
    columns, firsts = np.unique(table.columns, return_index=True)
    latest = np.zeros(len(table.parties), int)
    by_then = np.flatnonzero(np.take(table.epochs, table.rows) <= epoch)
    np.maximum.at(latest, table.columns[by_then], by_then)
    counts = table.values[np.maximum(latest[columns], firsts)]
    known = {name: index for index, name in enumerate(run.classes) if run.size or run.named}
    kept = [at for at, name in enumerate(names) if name in known or not np.isnan(counts[:, at]).all()]
    classes = tuple(names[at] for at in kept)
    shown = {
        name: TruthIs((index,)) if run.label_matrix is None else HasLabel(index)
        for name, index in known.items()
        if run.size
    }
    selections = tuple(map(shown.get, classes))
    counts = counts[:, kept]
    return ClassDistribution(tuple(table.present), classes, np.where(np.isnan(counts), 0, counts), selections)


@cached
def _logged_class_counts(run: Run) -> tuple[tuple[str, ...], SparseTable]:
    """Give the names of the classes, and every local party's counts of them wherever it logged some."""
    logged = [
        {p.name: counts for p in local_parties(run, e) if (counts := _class_counts(p))} for e in run.epochs
    ]
    named = (name for parties in logged for counts in parties.values() for name in counts)
    names = tuple(dict.fromkeys([*(run.classes if run.size or run.named else ()), *named]))
    cells = (
        (list(row), [[counts.get(name, np.nan) for name in names] for counts in row.values()])
        for row in logged
    )
    return names, SparseTable.gather(run.epochs, run.parties, cells, (len(names),))


def _class_counts(party: Party) -> dict[str, float]:
    logged = party.metrics.items()
    return {name.removeprefix(CLASS_COUNT): count for name, count in logged if name.startswith(CLASS_COUNT)}


def _seconds(run: Run, epoch: int) -> float:
    """Give the time of an epoch: the main global model's seconds, or else the slowest client's."""
    timed = [party for party in run.roster(epoch) if "seconds" in party.metrics]
    main = [party for party in timed if party.name == run.main_global(epoch)]
    local = [party for party in timed if party.role is Role.LOCAL]
    return max((party.metrics["seconds"] for party in main or local), default=np.nan)


def _bytes(run: Run, epoch: int) -> float:
    """Sum an epoch's traffic: both ways for a local party, and once for what servers send each other."""
    ways = {Role.LOCAL: ("bytes_up", "bytes_down"), Role.GLOBAL: ("bytes_up",)}
    roster = [party for party in run.roster(epoch) if party.name != run.main_global(epoch)]
    sent = [p.metrics[way] for p in roster for way in ways.get(p.role, ()) if way in p.metrics]
    return sum(sent) if sent else np.nan


def cumulative_cost(run: Run, against: str) -> dict[int, float]:
    """Accumulate the cost by the end of each epoch. After an epoch with no figure, the total is unknown."""
    per_epoch = np.array([(_seconds if against == "seconds" else _bytes)(run, epoch) for epoch in run.epochs])
    if _only_starts(run) and np.isnan(per_epoch[0]) and not np.isnan(per_epoch).all():
        per_epoch[0] = 0
    return dict(zip(run.epochs, per_epoch.cumsum().tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class LearningCurves:
    against: str  # "epochs", "seconds" or "bytes"
    name: str
    result: Performance
    parties: tuple[str, ...]
    spent: NDArray[np.float64]  # (epochs, parties), or (epochs, 1) unless runs stand side by side


@cached
def learning_curves(
    run: Run,
    metric: Metric,
    against: str,
    task: Task,
    hidden: tuple[str, ...] = (),
) -> LearningCurves:
    """The global models' metric, or everyone's if they have none, against what had been spent by then."""
    result = performance(run, metric, task)
    table = result.table.where(~np.isnan(result.table.values) & ~result.table.of_parties(hidden))
    known = table.present
    if not known:
        raise MissingData(
            f"No party that shows has a {result.name}. Log scores=, or a metric such as accuracy."
        )
    shown = [name for name in known if run.party(name).role is Role.GLOBAL] or known
    parties = tuple(shown)
    if against == "epochs":
        return LearningCurves(against, "epoch", result, parties, np.array(run.epochs, float)[:, None])
    totals = [cumulative_cost(run.compared.get(name, run), against) for name in parties if run.compared]
    totals = totals or [cumulative_cost(run, against)]
    spent = np.array([[total.get(epoch, np.nan) for total in totals] for epoch in run.epochs])
    if np.isnan(spent + (table.dense(parties) if run.compared else 0))[
        table.rows[table.of_parties(parties)]
    ].all():
        wanted = '"seconds": …' if against == "seconds" else '"bytes_up": …, "bytes_down": …'
        raise MissingData(
            f"To see it against {against}, log metrics={{{wanted}}} for each party in every epoch."
        )
    made_up = simulated(run, "seconds" if against == "seconds" else "bytes_up")
    name = f"simulated {against} so far" if made_up else f"{against} so far"
    return LearningCurves(against, name, result, parties, spent)


@dataclass(frozen=True, eq=False)
class Topology:
    hubs: tuple[tuple[str, tuple[str, ...]], ...]  # each group or server, and the parties that it serves
    links: tuple[tuple[str, str], ...]  # between hubs
    roster: Mapping[str, Party]  # of the epoch
    remark: str


def _graph(run: Run) -> tuple[dict[str, list[str]], list[list[str]]]:
    """Read the hubs and links of the note "graph". It is the user's JSON, so its shape is checked."""
    graph = run.notes.get("graph")
    hubs, links = (graph.get("hubs"), graph.get("links", [])) if isinstance(graph, dict) else (None, None)
    if not (isinstance(hubs, dict) and isinstance(links, list)):
        return {}, []
    if not all(map(_are_names, [*hubs.values(), *links])):
        return {}, []
    return hubs, [link for link in links if len(link) == 2 and set(link) <= set(hubs)]


def _are_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _hubs(run: Run, epoch: int) -> dict[str, list[str]]:
    """Find the hubs in the note "graph", or else in the parents, if there are several global ones."""
    if hubs := _graph(run)[0]:
        return hubs
    servers = {name for name in run.parties if run.party(name).role is Role.GLOBAL}
    served: dict[str, list[str]] = {}
    for party in local_parties(run, epoch):
        if party.parent in servers:
            served.setdefault(party.parent, []).append(party.name)
    return served if len(served) > 1 else {}


def has_topology(run: Run) -> bool:
    return bool(run.epochs and _hubs(run, run.epochs[-1]))


def topology(run: Run, epoch: int | None = None) -> Topology:
    epoch = chosen_epoch(run, epoch)
    if not (hubs := _hubs(run, epoch)):
        raise MissingData(f"In epoch {epoch} there are no groups or servers. Log each party's parent=.")
    return Topology(
        tuple((hub, tuple(served)) for hub, served in hubs.items()),
        tuple((a, b) for a, b in _graph(run)[1]),
        {party.name: party for party in run.roster(epoch)},
        reconstruction(run),
    )
