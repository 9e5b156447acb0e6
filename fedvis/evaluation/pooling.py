"""The sites' tables, summed over a selection into the counts that a question needs."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation import cells
from fedvis.evaluation.cache import cached
from fedvis.evaluation.joint import selected_patterns, selected_rows
from fedvis.kernels.arrays import Counts, Mask
from fedvis.run import Run
from fedvis.run.site_counts import SiteCounts
from fedvis.run.tables import MISSING, Codes, CountTable, Model, Tally, Variable, nonnegative, whole
from fedvis.run.task import OneLabel, Task
from fedvis.view.selection import AllOf, AnyOf, Not, Selection, TruthIs, ValueIn, parts_of

Coder = Callable[[CountTable], Codes | None]
Describer = Callable[[CountTable], NDArray[np.float64] | None]  # (cells, numbers); NaN where a cell has none


@dataclass(frozen=True, eq=False)
class _Batch:
    """Sites that have tables of the same kinds, which are therefore read once, as their sums."""

    sites: list[str]
    tables: list[CountTable]


@dataclass(frozen=True)
class Pool:
    """The instances of a selection, as the sites have counted them."""

    run: Run
    task: Task
    selection: Selection | None

    def admits(self, site: str) -> bool:
        """Whether the site may have selected instances."""
        return all((site in names) == inside for names, inside in self._site_tests)

    @cached_property
    def _site_tests(self) -> list[tuple[frozenset[str | None], bool]]:
        return list(filter(None, map(_site_test, parts_of(self.selection))))

    @cached_property
    def sites(self) -> list[SiteCounts]:
        summaries = self.run.summaries
        fewest = min((names for names, inside in self._site_tests if inside), key=len, default=summaries)
        names = sorted(filter(None, fewest)) if len(fewest) < len(summaries) else summaries
        return [summaries[name] for name in names if name in summaries and self.admits(name)]

    @cached_property
    def conditions(self) -> tuple[Selection, ...]:
        """What the selection asks within those sites."""
        return tuple(part for part in parts_of(self.selection) if not _site_test(part))

    @cached_property
    def models(self) -> Container[Model]:
        """Those that any of the sites counted."""
        if len(self.sites) == len(self.run.summaries):
            return holders(self.run, self.task.value)
        return set().union(*(site.counted.get(self.task.value, ()) for site in self.sites))

    def sites_with(self, *models: Model) -> list[SiteCounts]:
        """Those that counted all of these models."""
        value, sites = self.task.value, self.sites
        if models and len(sites) == len(self.run.summaries):
            sites = min((holders(self.run, value).get(model, []) for model in models), key=len)
        return [site for site in sites if all(model in site.counted.get(value, ()) for model in models)]

    def class_sizes(self, sites: Sequence[SiteCounts]) -> Counts:
        """(classes,): the instances of each at these sites, for a selection by site and class alone."""
        sizes = np.sum([np.zeros(len(self.run.classes), np.int64), *(s.class_sizes for s in sites)], axis=0)
        for part in self.conditions:
            assert isinstance(part, TruthIs)
            sizes *= np.isin(np.arange(len(sizes)), part.classes)
        return sizes

    def labelled(self, *models: Model) -> int | None:
        """How many instances are selected at the sites that counted these models; None if no table tells.

        The class of an instance that no model scored is not known, so it counts for any.
        """
        sites = self.sites_with(*models)
        if not isinstance(self.task, OneLabel) and all(isinstance(c, TruthIs) for c in self.conditions):
            total = sum(site.labelled for site in sites)
            if self.conditions:
                total -= int(sum(site.class_sizes.sum() for site in sites) - self.class_sizes(sites).sum())
            return total
        tally = self._tally(self._batches(sites, []), lambda table: np.zeros(table.counts.size, np.int64), 1)
        if tally is None:
            return None
        if not all(map(_is_alike_everywhere, self.conditions)):
            chosen = ValueIn("site", tuple(site.site for site in sites)) & AllOf(self.conditions)
            if (rows := selected_rows(self.run, self.task.value, chosen)) is not None:
                return rows
        return max(round(tally.sums[0]), 0)

    def counts(self, tally: Tally, *models: Model) -> Counts:
        """Make whole counts of a tally, none negative.

        Noise gives each table another total, so they are scaled to `labelled` unless some had no score.
        """
        counts = nonnegative(tally.sums[:-1])
        size = self.labelled(*models) if tally.variance.any() and not tally.variance[-1] else None
        if size and not counts.any():  # Noise has left nothing to scale, so all outcomes are as likely.
            counts = counts + 1
        return whole(counts, None if size is None else np.array(size))

    def scored(self, model: Model) -> int | None:
        """How many of the selected instances the model scored; None if no table tells."""
        tally = self.tally([model], lambda table: cells.scored(table, self.task, model), 1)
        return None if tally is None else int(self.counts(tally, model)[0])

    def scored_class_sizes(self, model: Model) -> Counts:
        """(classes,): how many of each the model scored, for a selection by site alone."""
        sizes, task = self.class_sizes(self.sites_with(model)), self.task

        def scored(table: CountTable) -> Codes | None:
            labels, wrong = cells.levels(table, Variable.LABEL), cells.mistakes(table, task, model)
            return None if labels is None or wrong is None else np.where(wrong < 0, MISSING, labels)

        tally = self.tally([model], scored, len(sizes))
        if tally is None or (tally.variance.any() and not tally.variance[-1]):
            return sizes
        return np.minimum(whole(nonnegative(tally.sums[:-1])), sizes)

    def tally(self, models: Sequence[Model], coder: Coder, size: int, partial: bool = False) -> Tally | None:
        """Count by code, over the sites that counted the models. A last sum has the cells with no code.

        It is None if one of those sites has no table that tells, unless a `partial` answer will do. Where
        several noisy tables tell, each weighs by the inverse of its variance.
        """
        return self._tally(self._batches(self.sites_with(*models), models), coder, size, partial)

    def _tally(
        self, batches: Iterable[_Batch], coder: Coder, size: int, partial: bool = False
    ) -> Tally | None:
        total = Tally.zeros(size + 1)
        for batch in batches:
            answers = []
            for table, kept in self._selected(batch):
                if (codes := coder(table)) is not None:
                    codes = np.where(kept, codes % (size + 1), MISSING)
                    answers.append((Tally.of(table, codes, size + 1, len(batch.sites)), table.total_variance))
                    if not table.total_variance:
                        break
            if not (answers or partial):
                return None
            least = min((variance for _, variance in answers), default=0)
            weights = [least / variance if variance else 1 for _, variance in answers]
            for (answer, _), weight in zip(answers, weights, strict=True):
                total = total.plus(answer, weight / sum(weights))
        return total

    def distribution(self, models: Sequence[Model], describe: Describer) -> tuple[NDArray, Tally] | None:
        """Give the distinct descriptions of the selected cells with their counts, from the finest tables.

        It is None if there are none, or if a site that counted the models has no table that tells.
        """
        rows, tallies = [], []
        for batch in self._batches(self.sites_with(*models), models):
            options = [(table, kept, describe(table)) for table, kept in self._selected(batch)]
            usable = [(table, kept, numbers) for table, kept, numbers in options if numbers is not None]
            if not usable:
                return None
            table, kept, numbers = max(usable, key=lambda each: (_distinct(each[2]), -each[0].total_variance))
            kept = kept & ~np.isnan(numbers).any(axis=1)
            codes = np.where(kept, kept.cumsum() - 1, MISSING)
            rows.append(numbers[kept])
            tallies.append(Tally.of(table, codes, len(rows[-1]), len(batch.sites)))
        if not sum(map(len, rows)):
            return None
        distinct, codes = np.unique(np.concatenate(rows), axis=0, return_inverse=True)
        return distinct, Tally.joined(tallies).merged(codes.ravel(), len(distinct))

    def _batches(self, sites: Sequence[SiteCounts], models: Sequence[Model]) -> Iterator[_Batch]:
        if len(sites) < 2 or not all(map(_is_alike_everywhere, self.conditions)):
            yield from (_Batch([site.site], site.tables_of(*models)) for site in sites)
            return
        chosen = {site.site for site in sites}
        for stack in _stacks(self.run, self.task.value, tuple(models)):
            if rows := [row for row, site in enumerate(stack.sites) if site in chosen]:
                sums = [replace(table, counts=table.counts[rows].sum(axis=0)) for table in stack.tables]
                yield _Batch([stack.sites[row] for row in rows], sums)

    def _selected(self, batch: _Batch) -> Iterator[tuple[CountTable, Mask]]:
        for table in batch.tables:
            masks = [
                cells.about(table, self.task),
                *(self._mask(table, part, batch) for part in self.conditions),
            ]
            if all(mask is not None for mask in masks):
                yield table, np.logical_and.reduce(np.array(masks))

    def _mask(self, table: CountTable, selection: Selection, batch: _Batch) -> Mask | None:
        if isinstance(selection, Not):
            inner = self._mask(table, selection.part, batch)
            return None if inner is None else ~inner
        if isinstance(selection, AllOf | AnyOf):
            masks = [self._mask(table, part, batch) for part in selection.parts]
            if any(mask is None for mask in masks):
                return None
            stack = np.array(masks, bool).reshape(len(masks), table.counts.size)
            return (np.logical_and if isinstance(selection, AllOf) else np.logical_or).reduce(stack)
        if cells.is_tabulated(selection):
            return cells.selected(table, selection, batch.sites[0])
        return selected_patterns(self.run, batch.sites[0], table, selection)


def _distinct(numbers: NDArray[np.float64]) -> int:
    return len(np.unique(numbers[~np.isnan(numbers)]))


def _site_test(selection: Selection) -> tuple[frozenset[str | None], bool] | None:
    """For a selection by site alone: the names, and whether they are kept or left out."""
    inner = selection.part if isinstance(selection, Not) else selection
    return (frozenset(inner.values), inner is selection) if cells.is_site(inner) else None


def _is_alike_everywhere(selection: Selection) -> bool:
    """Whether it selects the same cells in the tables of any site."""
    if isinstance(selection, Not):
        return _is_alike_everywhere(selection.part)
    if isinstance(selection, AllOf | AnyOf):
        return all(map(_is_alike_everywhere, selection.parts))
    return cells.is_tabulated(selection) and not cells.is_site(selection)


@cached
def _stacks(run: Run, value: str | None, models: tuple[Model, ...]) -> list[_Batch]:
    """Batch the sites that counted these models, with each table's counts stacked by site.

    Other models are summed over, so it does not matter that each site has its own.
    """
    kinds: dict[tuple, list[tuple[str, list[CountTable]]]] = {}
    for site in min(
        (holders(run, value).get(m, []) for m in models), key=len, default=run.summaries.values()
    ):
        tables = site.tables_of(*models)
        axes = ([a if a.model in (None, *models) else replace(a, model=None) for a in t.axes] for t in tables)
        kinds.setdefault((*map(tuple, axes), *(table.epsilon for table in tables)), []).append(
            (site.site, tables)
        )
    stacks = []
    for members in kinds.values():
        sites, own = zip(*members, strict=True)
        alike = zip(*own, strict=True)
        stacks.append(
            _Batch(list(sites), [replace(t[0], counts=np.array([e.counts for e in t])) for t in alike])
        )
    return stacks


@cached
def holders(run: Run, value: str | None) -> dict[Model, list[SiteCounts]]:
    """The sites that counted each model's values of this name, or else its scores."""
    sites: dict[Model, list[SiteCounts]] = {}
    for site in run.summaries.values():
        for model in site.counted.get(value, ()):
            sites.setdefault(model, []).append(site)
    return sites
