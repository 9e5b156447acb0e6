"""How each party does, epoch by epoch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached, cached_by_epoch
from fedvis.evaluation.evaluation import site_metrics, sites_with
from fedvis.evaluation.results import evaluation, metric_title
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.result import Columns, Result, product_columns
from fedvis.kernels.arrays import Counts, Mask
from fedvis.kernels.statistics import Estimate
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.metrics import Logged, Metric, Rate
from fedvis.run.quantity_metrics import share_right
from fedvis.run.task import Task, task_of
from fedvis.view.selection import Selection, ValueIn


@dataclass(frozen=True, eq=False)
class Performance(Result):
    """A metric for every epoch and party.

    Attributes
    ----------
    values, low, high : ndarray of shape (epochs, parties)
        The metric and its 95% interval, NaN where absent or undefined. A logged metric has no interval.
    instances, scored : ndarray of shape (epochs, parties)
        How many instances each value rests on, and how many labelled ones the party scored.
    labelled : int
        How many labelled instances the selection holds; 0 for a logged metric.
    """

    definition: Metric
    name: str  # the metric in words
    task: Task
    selection: Selection | None
    table: SparseTable  # the values, for the parties that each epoch has results of
    cell_estimates: Estimate  # (cells,), in the order of the table
    cell_scored: Counts
    labelled: int = 0
    has_instances: bool = False  # behind the values

    @property
    def metric(self) -> str:
        return self.definition.key

    @property
    def epochs(self) -> tuple[int, ...]:
        return self.table.epochs

    @property
    def parties(self) -> tuple[str, ...]:
        return self.table.parties

    # The grids are for users. Within fedvis nothing asks for them, since they cost epochs times all parties.
    @cached_property
    def values(self) -> NDArray[np.float64]:
        return self.table.dense()

    @cached_property
    def low(self) -> NDArray[np.float64]:
        return self.table.with_values(self.cell_estimates.low).dense()

    @cached_property
    def high(self) -> NDArray[np.float64]:
        return self.table.with_values(self.cell_estimates.high).dense()

    @cached_property
    def instances(self) -> Counts:
        return self.table.with_values(self.cell_estimates.n).dense(fill=0)

    @cached_property
    def scored(self) -> Counts:
        return self.table.with_values(self.cell_scored).dense(fill=0)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.values, self.low, self.high, self.instances)

    @property
    def partial_cells(self) -> Mask:
        """Which cells of the table have a value that leaves out labelled instances."""
        return (self.cell_scored < self.labelled) & ~np.isnan(self.table.values)

    def columns(self) -> Columns:
        numbers = {"value": self.values, "low": self.low, "high": self.high, "instances": self.instances}
        grid = product_columns(epoch=self.epochs, party=self.parties)
        return grid | {name: array.ravel() for name, array in numbers.items()}


@cached
def performance(run: Run, metric: Metric, task: Task, selection: Selection | None = None) -> Performance:
    last = evaluation(run, None, task, selection).for_metric(metric)
    task = last.task
    if last.from_counts(metric):
        table = outcome_counts(run, task, selection)
        estimates, scored = metric(table.values), table.values.sum(axis=-1)
    else:
        if selection is None and is_by_site(run, metric):
            raise MissingData(
                f'{metric.name} is of the sites\' data. Name a site, or ask for it "on each site".'
            )
        # A selection's instances can change as the run grows, so only the whole is kept across snapshots.
        measure = _measure_all if selection is None else _measure_selection
        key = task if metric.thresholded else task.at(None)
        table = _by_epoch(
            run, metric, task, lambda epoch: measure(run, epoch, metric, key, selection), 5, float
        )
        value, low, high, *sizes = table.values.T
        n, scored = np.nan_to_num(sizes).astype(np.int64)
        estimates = Estimate(value, low, high, n)
    name, table = metric_title(run, metric, task), table.with_values(estimates.value)
    basis = () if isinstance(metric, Logged) else (last.labelled, last.has_instances)
    return Performance(metric, name, task, selection, table, estimates, scored, *basis)


@cached
def outcome_counts(run: Run, task: Task, selection: Selection | None) -> SparseTable:
    """Count the instances that have each of the task's outcomes, for each party in each of its epochs."""
    return _by_epoch(
        run,
        share_right(run, task),
        task,
        lambda epoch: evaluation(run, epoch, task, selection).counts(),
        len(task.outcomes),
        int,
    )


def _by_epoch(
    run: Run, metric: Metric, task: Task, measure: Callable[[int], NDArray], width: int, dtype: type
) -> SparseTable:
    """Gather each epoch's (parties with the metric, width) numbers."""

    def cells(epoch: int) -> tuple[tuple[str, ...], ArrayLike]:
        parties = evaluation(run, epoch, task).parties_with(metric)
        return parties, measure(epoch) if parties else ()

    epochs = steps(run.epochs, "Scoring the epochs")
    return SparseTable.gather(run.epochs, run.parties, map(cells, epochs), (width,), dtype)


def _measure(run: Run, epoch: int, metric: Metric, task: Task, selection: Selection | None) -> NDArray:
    """Give each party's estimate, and then how many instances it scored."""
    results = evaluation(run, epoch, task, selection)
    estimate = results.measure(metric)
    partly = isinstance(metric, Rate) or run.sample_weight is not None  # The estimate rests on fewer.
    scored = results.scored() if partly and not isinstance(metric, Logged) else estimate.n
    return np.stack([*estimate.arrays, scored], axis=-1)


_measure_all, _measure_selection = cached_by_epoch(_measure), cached(_measure)


@cached
def is_by_site(run: Run, metric: Metric) -> bool:
    """Say whether a metric was logged on the sites' data alone, so that no party has one value of it."""
    if not (isinstance(metric, Logged) and sites_with(run, metric.source)):
        return False
    return not any(metric.source in party.metrics for epoch in run.epochs for party in run.roster(epoch))


def site_values(run: Run, epoch: int, metric: Metric, task: Task) -> dict[str, dict[str, list[float]]]:
    """Give a computed metric and the ends of its interval by party and site, wherever it is defined."""
    results = evaluation(run, epoch, task).for_metric(metric)
    by_party = defaultdict[str, dict[str, list[float]]](dict)
    if isinstance(metric, Logged) or not results.parties:
        return {}
    sites, labels = run.site_names, results.partition("site").labels
    parts = (
        dict(zip(labels, results.split("site", metric), strict=True))
        if not results.from_counts(metric)
        else {}
    )
    for site in sites:
        estimate = (parts.get(site) or results.within(ValueIn("site", (site,)))).measure(metric)
        for row in np.flatnonzero(~np.isnan(estimate.value)):
            by_party[results.parties[row]][site] = [float(each[row]) for each in estimate.arrays[:3]]
    return by_party


@cached
def site_performance(run: Run, metric: Logged, party: str) -> Performance:
    """Give a logged metric of one model on each site's data. The sites take the place of the parties."""
    logged, sites = site_metrics(run, metric.source), sites_with(run, metric.source)
    on_sites = [logged.get(epoch, {}).get(party, {}) for epoch in run.epochs]
    if not any(on_sites):
        raise MissingData(f"{party} has no {metric.source} on a site's data. Log it with on=, that site.")
    table = SparseTable.gather(run.epochs, sites, ((list(on), list(on.values())) for on in on_sites))
    estimates = Estimate.bare(table.values)
    return Performance(
        metric, f"{metric.source} of {party}", task_of(run), None, table, estimates, estimates.n
    )
