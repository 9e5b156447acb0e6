"""The sites' joint tables as a run, with a row for each counted instance, for the linked views.

A row stands for a pattern and for no person: it has its cell's class, its site, and for each model the middle
of its cell's bin. Rows are for pictures. Intervals and tests go back to the tables, which know the noise.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import count, mask
from fedvis.kernels.arrays import Counts, Floats, Mask, Reals
from fedvis.run import Column, Kind, Party, Run
from fedvis.run.epochs import Epoch
from fedvis.run.site_counts import SiteCounts
from fedvis.run.snapshot import LoadCache
from fedvis.run.tables import (
    MISSING,
    Codes,
    CountTable,
    TableAxis,
    Tally,
    Variable,
    are_among,
    common_cuts,
    nonnegative,
    whole,
)
from fedvis.run.task import Task, task_of
from fedvis.view.selection import Selection
from fedvis.words import listed

MOST_SCORES = 200_000_000  # over all rows and models
OTHER_CLASS = "another class"  # With many classes, a joint table tells that a model is wrong, and not how.
_OF_A_MODEL = Variable.SCORE, Variable.RIGHT, Variable.VALUE


@dataclass(frozen=True, eq=False)
class _Patterns:
    """One site's joint table, summed over all but its class and the models of one epoch."""

    table: CountTable
    codes: Codes  # (cells,): each cell's pattern
    sizes: Counts  # (patterns,): its rows
    labels: Codes  # (patterns,); -1 in a task without classes
    scores: dict[str, Reals]  # by party, (patterns,); with many classes, 1 where it is right


def _model_axes(table: CountTable, epoch: int) -> list[TableAxis]:
    return [a for a in table.axes if a.variable in _OF_A_MODEL and a.model and a.model[0] == epoch]


def _joint_table(site: SiteCounts, value: str | None) -> CountTable | None:
    """The table with most of the final epoch's models, and with the class if their scores need one."""
    epoch, needs_class = site.final[0], value is None and site.kind.has_probabilities
    tables = [table for table in site.tables if table.value == value and _model_axes(table, epoch)]
    tables = [table for table in tables if not needs_class or table.axes[0].variable is Variable.LABEL]
    return max(tables, key=lambda table: (len(_model_axes(table, epoch)), table.counts.size), default=None)


def _patterns(site: SiteCounts, table: CountTable, cuts: tuple[float, ...]) -> _Patterns:
    by_class = table.axes[0].variable is Variable.LABEL
    axes = _model_axes(table, site.final[0])
    numbers: list[NDArray] = [
        table.codes(Variable.LABEL) if by_class else np.full(table.counts.size, MISSING)
    ]
    for axis in axes:
        codes = table.codes(axis.variable, axis.model, axis.name)
        coarse = TableAxis(axis.variable, cuts=cuts, bounds=axis.bounds)
        scores = 1 - codes if axis.levels else coarse.middles(np.searchsorted(cuts, axis.middles(codes)))
        numbers.append(np.where(codes < 0, -np.inf, scores))  # Unlike NaN, it equals itself.
    patterns, codes = np.unique(np.column_stack(numbers), axis=0, return_inverse=True)
    totals = site.class_sizes if by_class else np.array([site.labelled])
    sums = Tally.of(table, codes.ravel(), len(patterns)).sums
    sizes = whole(nonnegative(sums.reshape(len(totals), -1)), totals).ravel()
    labels, *columns = np.where(np.isinf(patterns), np.nan, patterns).T
    parties = (axis.model[1] for axis in axes if axis.model)
    return _Patterns(
        table, codes.ravel(), sizes, labels.astype(np.int64), dict(zip(parties, columns, strict=True))
    )


class _PatternEpoch(Epoch):
    def __init__(
        self, parties: list[Party], main: str | None, sites: list[_Patterns], labels: NDArray
    ) -> None:
        self._parties, self._sites, self._labels = parties, sites, labels
        self.names, self.main_global = [party.name for party in parties], main
        self.value_names = parties[0].values

    def parties(self) -> list[Party]:
        return self._parties

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        rows = slice(first, first + out.shape[1])
        for name, row in zip(names, out, strict=True):
            by_site = [np.repeat(own.scores.get(name, np.nan * own.sizes), own.sizes) for own in self._sites]
            scores = np.concatenate(by_site, dtype=np.float32)[rows]
            if row.ndim == 1:
                row[:] = scores
            else:
                row[:] = 0 * scores[:, None]
                row[np.arange(len(row)), self._labels[rows]], row[:, -1] = scores, 1 - scores


class JointRows(Run):
    """The rows of one epoch: of the models' scores, or of one of their values."""

    def __init__(
        self, run: Run, epoch: int, value: str | None, sites: dict[str, _Patterns], cuts: tuple[float, ...]
    ) -> None:
        self.sites, self.cuts, self.path, self.name, self.ranges = sites, cuts, run.path, run.name, run.ranges
        self.kind, self.higher_is_better = Kind.VALUES if value else run.kind, run.higher_is_better
        counted, values = {name for site in sites.values() for name in site.scores}, (value,) if value else ()
        parties = [
            Party(party.name, party.role, party.site, hard=party.hard, scored=not value, values=values)
            for party in run.roster(epoch)
            if party.name in counted
        ]
        sizes = [site.sizes.sum() for site in sites.values()]
        self.starts = dict(zip(sites, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.labels = np.concatenate([np.repeat(s.labels, s.sizes) for s in sites.values()]).astype(np.int16)
        owners = Column(np.repeat(np.arange(len(sites), dtype=np.int32), sizes), tuple(sites))
        residuals = {"targets": partial(np.zeros, self.size)} if self.kind is Kind.REGRESSION else {}
        only = _PatternEpoch(parties, run.main_global(epoch), list(sites.values()), self.labels)
        super().__init__(run.name, {epoch: only}, LoadCache({"column site": lambda: owners, **residuals}))
        self.classes = [] if value else [*run.classes, *[OTHER_CLASS] * (len(run.classes) > 2)]
        self.column_names = ["site"]

    def ribbons(self, scores: Floats) -> Floats:
        """Spread (parties, rows) scores about their bins' middles, so that a pattern draws as a ribbon."""
        stated = self.ranges.get(next(iter(self.value_names), None))
        low, high = (stated.low, stated.high) if stated else (0, 1)
        widest = 0.7 * np.diff([low, *(self.cuts or [0.5]), high]).min()
        order, spread = np.lexsort((*scores, self.labels)), scores.copy()
        for own in spread:
            for rows in [order[own[order] == middle] for middle in np.unique(own[~np.isnan(own)])]:
                half = widest * np.sqrt(len(rows) / self.size) / 2
                own[rows] = np.clip(own[rows], low + half, high - half) + np.linspace(-half, half, len(rows))
        return spread

    def refreshed(self) -> Run:
        return self

    def stamp(self, epoch: int) -> Hashable:
        return self._epoch(epoch)


@cached
def joint_epoch(run: Run, value: str | None) -> int | None:
    """The epoch of which some site has counted several models together. Only that one has rows."""
    tables = ((site.final[0], _joint_table(site, value)) for site in run.summaries.values())
    epochs = [epoch for epoch, table in tables if table and _model_axes(table, epoch)[1:]]
    return max(epochs) if epochs and max(epochs) in run.epochs else None


@cached
def joint_rows(run: Run, value: str | None) -> JointRows:
    if (epoch := joint_epoch(run, value)) is None:
        raise MissingData(
            "These counts have no joint table. A private summary has one where the site scored several "
            "models in its last epoch; with many classes, from 100 instances a class; never with many labels."
        )
    sites = [site for site in run.summaries.values() if site.final[0] == epoch]
    joints = [(site, table) for site in sites if (table := _joint_table(site, value))]
    axes = [axis for _, table in joints for axis in _model_axes(table, epoch)]
    cuts, width = common_cuts(axes), len(run.classes) + 1 if len(run.classes) > 2 else 1
    size = sum(site.labelled for site, _ in joints)
    if not 0 < size * width * len({axis.model for axis in axes}) <= MOST_SCORES:
        raise MissingData(f"The joint table has {size:,} instances, which cannot be drawn. Open fewer sites.")
    return JointRows(
        run, epoch, value, {site.site: _patterns(site, table, cuts) for site, table in joints}, cuts
    )


def rows_for(run: Run, epoch: int, task: Task, selection: Selection | None = None) -> tuple[Run, Task]:
    """The run whose instances the linked views show, with its task: this one, or else its `joint_rows`."""
    if not run.summaries:
        return run, task
    rows = joint_rows(run, task.value)
    if epoch not in rows.epochs:
        raise MissingData(f"The sites' joint table is of epoch {rows.epochs[0]} alone. Go to that epoch.")
    if task.positive is not None:
        raise MissingData("The sites' joint table tells only which models are right. Choose all classes.")
    if not are_among(task.lines, rows.cuts):
        cuts = listed((f"{cut:g}" for cut in rows.cuts), 9) or "no common point"
        raise MissingData(f"The sites' joint table is split at {cuts}. Set the {task.threshold_name} there.")
    try:
        mask(rows, selection)
    except FedvisError:
        raise MissingData(
            "The sites' joint table holds the site, the class and this epoch's models, and no subgroup. "
            "Remove the selection of anything else."
        ) from None
    return rows, task_of(rows, *task.options)


def selected_rows(run: Run, value: str | None, selection: Selection) -> int | None:
    """How many rows a selection has, so that all views give one number; None if it is not one of rows."""
    try:
        return count(joint_rows(run, value), selection)
    except FedvisError:
        return None


def selected_patterns(run: Run, site: str, table: CountTable, selection: Selection) -> Mask | None:
    """The cells whose rows are in a selection by outcomes, scores or clusters; None in any other table."""
    try:
        rows = joint_rows(run, table.value)
        if (patterns := rows.sites.get(site)) is None or patterns.table is not table:
            return None
        chosen = mask(rows, selection)
    except FedvisError:
        return None
    firsts = rows.starts[site] + patterns.sizes.cumsum() - patterns.sizes
    return np.append(chosen, False)[np.where(patterns.sizes > 0, firsts, MISSING)][patterns.codes]
