"""Which groups of instances a report may give figures for.

A small group is given away by its own figures, and as much by those of all the other groups beside their
total. So where those left out come to only a few instances, the smallest of the rest joins them.
Where a figure tells classes apart, as a confusion matrix does, each class within a group is a group too.
Two groups that nearly coincide give away the few instances between them, so the later one is withheld.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import TRUTH, Checkpoint, Evaluation, site_of, slice_keys
from fedvis.evaluation.masks import mask
from fedvis.evaluation.results import counted_parties, evaluation
from fedvis.features.federation.compute import class_distribution
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import Disclosure, Subgroup
from fedvis.features.findings.sites import PartyComparison
from fedvis.features.performance.compute import outcome_counts, performance
from fedvis.features.slices.compute import Slices, slices
from fedvis.kernels.arrays import Counts
from fedvis.kernels.statistics import Estimate
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, Metric
from fedvis.run.quantity_metrics import share_right
from fedvis.run.task import Binary, Classification, OneVsRest, Quantity, Task
from fedvis.view.selection import AnyOf, Selection, ValueIn, all_of
from fedvis.view.state import ViewState

MOST_ROWS = 30


@dataclass(frozen=True, eq=False)
class DisclosureControl:
    run: Run
    final: FinalModel | None  # None where nothing is both scored and labelled
    state: ViewState
    fewest: int  # instances in a group that is shown. With 1, nothing is withheld.
    fewest_trained: int  # the same for training examples, which the sites' privacy noise does not cover

    @cached_property
    def task(self) -> Task:
        return self.state.task(self.run)

    @cached_property
    def metric(self) -> Metric:
        """One that says how well a model does without telling the classes apart."""
        return self._results().default_metric() if isinstance(self.task, Quantity) else ACCURACY

    @cached_property
    def sites(self) -> dict[str, int]:
        """The sites that may have figures of their own, each with its labelled instances."""
        if not (self.final and (names := self.run.site_names)):
            return {}
        sizes = self._site_sizes(by_class=False)
        shown = self._shown(sizes, np.arange(len(sizes)) < len(names))
        return {names[row]: int(sizes[row, 0]) for row in np.flatnonzero(shown)}

    @cached_property
    def classes(self) -> tuple[int, ...]:
        """The classes or labels that may have figures of their own."""
        if not (self.final and self.run.classes) or self.task.value or self.fewest == 1:
            return tuple(range(len(self.run.classes)))
        return tuple(np.flatnonzero(self.slices_shown(TRUTH)).tolist())

    @cached_property
    def by_class(self) -> bool:
        """Whether figures may tell all classes apart or, with one set against the rest, those two sides."""
        if not self.final or self.fewest == 1:
            return True
        is_large = not self._few(self._strata(None, by_class=True)[2:]).any()
        return is_large and (not isinstance(self.task, OneVsRest) or self.task.positive in self.classes)

    @cached_property
    def sites_by_class(self) -> frozenset[str]:
        """The `sites` whose figures may tell classes apart too."""
        if not (self.sites and self.by_class and isinstance(self.task, Classification)) or self.fewest == 1:
            return frozenset(self.sites if self.by_class else ())
        names = self.run.site_names
        shown = self._shown(
            self._site_sizes(True), np.array([*(name in self.sites for name in names), False])
        )
        return frozenset(compress(names, shown))

    def sites_split_by(self, groups: Sequence[Selection], sites: Sequence[str]) -> frozenset[str]:
        """Give those of the `sites` that may show how many of their instances each disjoint group has."""
        if self.fewest == 1 or not (sites and groups):
            return frozenset(sites)
        parts = [*groups, ~AnyOf(tuple(groups))]
        places = [*(ValueIn("site", (site,)) for site in sites), ~ValueIn("site", tuple(sites))]
        sizes = [np.hstack([self._strata(all_of(place, part), False) for part in parts]) for place in places]
        return frozenset(compress(sites, self._shown(np.array(sizes), np.arange(len(places)) < len(sites))))

    def partial_by_class(self, selection: Selection | None) -> tuple[str, ...]:
        """Give the parties that scored only a part of these instances, whose classes show a small group."""
        run, task = self.run, self.task
        if not (self.final and isinstance(task, Binary)) or self.fewest == 1:
            return ()
        table = outcome_counts(run, task, selection)
        tp, fp, tn, fn = table.values.T
        sides = np.stack([tp + fn, fp + tn], axis=-1)  # (cells, 2)
        finals = sides[table.cell(run.epochs.index(self.final.epoch), self.final.party)]
        scored = sides.any(axis=-1, keepdims=True)
        risky = scored & (self._few(sides) | self._few(abs(sides - finals)))
        if selection is None and len(self.sites_by_class) < len(run.site_names):
            other = scored & (sides != finals)  # It may have scored just one of the withheld sites.
            risky |= other & ~table.of_parties([self.final.party])[:, None]
        return tuple(table.where(np.nonzero(risky)[0]).present)

    @cached_property
    def parties(self) -> tuple[str, ...]:
        """The parties whose counts would give a small group away, since they scored only some instances."""
        if not self.final or self.fewest == 1:
            return ()
        withheld = list(self.sparse(None))
        if self.run.site_names and self._results().labelled >= self.fewest:
            joined = ~self.slices_shown("site")
            sizes, finals = self._sizes("site")[joined].T
            for epoch in {self.state.epoch, self.final.epoch}:
                if parties := counted_parties(self.run, epoch, self.task):
                    scored = self._results(epoch).slice_counts("site")[1][joined].sum(axis=2)
                    apart = sizes @ ((scored > 0) != (finals > 0)[:, None])
                    withheld += compress(parties, self._few(scored.sum(axis=0)) | self._few(apart))
        return tuple(dict.fromkeys(withheld))

    def sparse(self, selection: Selection | None) -> tuple[str, ...]:
        """Give the parties that in some epoch scored only a few of these instances."""
        result = performance(self.run, share_right(self.run, self.task), self.task, selection)
        few = self._few(result.cell_scored) & (result.cell_scored < result.labelled)
        return tuple(result.table.where(few).present)

    def small_holders(self) -> tuple[str, ...]:
        """Give the parties whose training examples are too few, of some class, to be told by class."""
        try:
            held = class_distribution(self.run, self.state.epoch)
        except MissingData:
            return ()
        few = (held.counts > 0) & (held.counts < self.fewest_trained)
        return tuple(compress(held.parties, map(any, few)))

    def allows_row(self, row: PartyComparison) -> bool:
        return row.party not in self.parties and (not row.own or row.site in self.sites)

    def allows_figures(self, row: PartyComparison) -> bool:
        """Say whether a row that is allowed may also give its values, which may tell the classes apart."""
        if not self._final.tells_classes(row.metric):
            return True
        if row.own:
            return row.site in self.sites_by_class and row.party not in self.partial_by_class(
                ValueIn("site", (row.site,))
            )
        return self._allows_parties(Disclosure((row.party,), by_class=True))

    def allows(self, disclosure: Disclosure) -> bool:
        """Say whether a report may give figures for all of these parties and groups."""
        groups = [self._selection_of(group) for group in disclosure.groups]
        selections = [*filter(None, groups), *disclosure.selections]
        if self.fewest == 1:
            return self._allows_parties(disclosure)
        if not self._allows_parties(disclosure) or None in groups or (selections and not self.final):
            return False
        return all(self.admit([selection], disclosure.by_class)[0] for selection in selections)

    def allows_all(self, disclosures: Sequence[Disclosure | None]) -> list[bool]:
        """Do as `allows` does for the slices of one rule, which may together leave a small group."""
        allowed = np.array([each is not None and self._allows_parties(each) for each in disclosures])
        sliced = {row: each for row, each in enumerate(disclosures) if each and each.selections}
        if sliced:
            selections, rows = [each.selections[0] for each in sliced.values()], list(sliced)
            allowed[rows] = bool(self.final) and self.admit(
                selections, sliced[rows[0]].by_class, allowed[rows]
            )
        return allowed.tolist()

    def _allows_parties(self, disclosure: Disclosure) -> bool:
        partial = set(self.partial_by_class(None) if disclosure.by_class else ())
        # The final model's last figures are what the others' are measured against.
        withheld = {*self.parties, *partial - {self.final.party if self.final else None}}
        is_own = set(disclosure.parties) <= set(self.run.parties)
        return (
            is_own and withheld.isdisjoint(disclosure.parties) and (self.by_class or not disclosure.by_class)
        )

    def _selection_of(self, group: Subgroup) -> Selection | None:
        """Give the instances of a group, or None if its column's own table would withhold them."""
        if not (self.final and group.by in slice_keys(self.run)):
            return None
        if group.by == "site" and self.run.site_names:
            return ValueIn("site", (group.label,))
        table = self._results().partition(group.by)
        shown = compress(zip(table.labels, table.selections, strict=True), self.slices_shown(group.by))
        return dict(shown).get(group.label)

    def admit(
        self, selections: Sequence[Selection], by_class: bool, wanted: NDArray[np.bool_] | bool = True
    ) -> NDArray[np.bool_]:
        """Mark which of these disjoint groups may have figures beside all that was admitted before."""
        wanted = np.broadcast_to(wanted, len(selections))
        if self.fewest == 1:
            return wanted.copy()
        if all(sites := [site_of(selection) for selection in selections]):
            return wanted & [site in (self.sites_by_class if by_class else self.sites) for site in sites]
        try:
            sizes = np.array([self._strata(selection, by_class) for selection in selections])
        except MissingData:  # Counts of many classes do not tell them apart within a subgroup.
            return np.zeros(len(selections), bool)
        sizes = np.vstack([sizes, self._strata(None, by_class) - sizes.sum(axis=0)])
        distinct = [
            ok and self.is_distinct(each, by_class) for each, ok in zip(selections, wanted, strict=True)
        ]
        shown = self._shown(sizes, np.array([*distinct, False]))[:-1]
        kept = tuple(compress(selections, shown))
        earlier = ((group, by_class and apart) for groups, apart in self._disclosed for group in groups)
        if not kept or any(self._nearly_union(group, kept, apart) for group, apart in earlier):
            return np.zeros(len(selections), bool)
        if (kept, by_class) not in self._disclosed:
            self._disclosed.append((kept, by_class))
        return shown

    def is_distinct(self, selection: Selection, by_class: bool = True) -> bool:
        """Say whether subtracting the groups that were admitted from this one never leaves a small one."""
        return self.fewest == 1 or not any(
            self._nearly_union(selection, groups, by_class and apart) for groups, apart in self._disclosed
        )

    def is_large(self, selection: Selection, by_class: bool = False) -> bool:
        return self.fewest == 1 or not (self.final and self._few(self._strata(selection, by_class)).any())

    @cached_property
    def _disclosed(self) -> list[tuple[tuple[Selection, ...], bool]]:
        """The sets of disjoint groups that have figures so far, and whether those tell classes apart."""
        largest = sorted(self.sites, key=lambda site: (-self.sites[site], site))[:MOST_ROWS]
        return [
            (tuple(ValueIn("site", (site,)) for site in largest if site in sites), apart)
            for sites, apart in ((self.sites, False), (self.sites_by_class, True))
        ]

    def _nearly_union(self, selection: Selection, groups: Sequence[Selection], by_class: bool) -> bool:
        """Say whether only a few instances part the selection from some of the groups and their rest."""
        own, rest = self._strata(selection, by_class), self._strata(None, by_class)
        distance = np.zeros_like(own)
        for group in groups:
            try:
                size, inside = (self._strata(each, by_class) for each in (group, all_of(group, selection)))
            except MissingData:  # Summaries count one subgroup at a time.
                return self._may_be_union(selection, groups, by_class)
            distance += inside if 2 * inside[0] < size[0] else size - inside
            if (distance >= self.fewest).all():
                return False
            own, rest = own - inside, rest - size
        return bool(self._few(distance + (own if 2 * own[0] < rest[0] else rest - own)).any())

    def _may_be_union(self, selection: Selection, groups: Sequence[Selection], by_class: bool) -> bool:
        """Say whether the sizes alone allow `_nearly_union`: two sets differ by at least as much as those."""
        sizes = np.array([self._strata(group, by_class) for group in groups])
        sizes = np.vstack([sizes, self._strata(None, by_class) - sizes.sum(axis=0)])
        for own, parts in zip(self._strata(selection, by_class), sizes.T, strict=True):
            unions = reduce(lambda sums, part: np.union1d(sums, sums + part), parts, np.zeros(1, int))
            if parts.any() and abs(unions - own).min() < self.fewest:
                return True
        return False

    def _strata(self, selection: Selection | None, by_class: bool) -> Counts:
        """Count the labelled instances, those that the final model scored, and their classes and groups."""
        return _sizes(self.run, self._final.checkpoint, self.task, selection, by_class)

    def slices_shown(self, by: str) -> NDArray[np.bool_]:
        if by == "site" and self.run.site_names:
            return np.array([label in self.sites for label in self._results().partition(by).labels])
        return self._shown(self._sizes(by))

    def worst_slices(self, by: str, party: str) -> Slices | None:
        """Put the party's worst slices first, and join the others. It is None if all would be joined."""
        table = self._table(by, self.state.epoch)
        own, sign = table.estimate[:-1, table.parties.index(party)], self.metric.sign or 1
        worst = np.argsort(np.maximum(sign * own.low, sign * own.high), kind="stable")
        kept = worst[self.slices_shown(by)[worst]][:MOST_ROWS]
        if by != TRUTH and len(kept):
            kept = kept[self.admit([table.selections[index] for index in kept], by_class=False)]
        if not len(kept):
            return None
        kept = kept[np.argsort(sign * own.value[kept], kind="stable")]
        rest = np.setdiff1d(np.flatnonzero(table.sizes), kept)
        others, measured = AnyOf(tuple(table.selections[index] for index in rest)), table.measured
        counts = np.concatenate([table.counts[kept], table.counts[rest].sum(axis=0, keepdims=True)])
        for cells in counts.swapaxes(0, 1):  # A party may have scored only a few of a row's instances.
            cells[~self._shown(cells.sum(axis=1, keepdims=True))] = 0
        if measured:
            results = self._results(self.state.epoch)
            joined = results.within(others).measure(self.metric) if results.has_instances else measured[-1]
            measured = Estimate.stacked([*(measured[row] for row in kept), joined, measured[-1]])
            blank = np.vstack([~counts.any(axis=2), np.zeros(len(table.parties), bool)])
            blank[-2] |= not results.has_instances
            measured = measured.without(blank)
        return replace(
            table,
            labels=(*(table.labels[index] for index in kept), "the others"),
            selections=(*(table.selections[index] for index in kept), others),
            sizes=np.append(table.sizes[kept], table.sizes[rest].sum()),
            counts=counts,
            measured=measured,
        )

    @property
    def _final(self) -> FinalModel:
        assert self.final
        return self.final

    def _results(self, epoch: int | None = None) -> Evaluation:
        return evaluation(self.run, self._final.epoch if epoch is None and self.final else epoch, self.task)

    def _table(self, by: str, epoch: int) -> Slices:
        return slices(self.run, epoch, by, self.task, None, self.metric)

    def _site_sizes(self, by_class: bool) -> Counts:
        """Count as `_strata` does, for each site. The instances of no site come last."""
        if not self._results().has_instances:
            sizes = [self._strata(ValueIn("site", (site,)), by_class) for site in self.run.site_names]
            return np.array([*sizes, 0 * sizes[0]])
        sizes = list(self._results().site_sizes(self._final.party))
        if self.run.groups is not None:
            sites, labels = self.run.column("site").values % len(sizes[0]), self.task.labels(self.run)
            cells = (sites * sizes[0].shape[1] + (labels if by_class else 0)).astype(np.int64)
            units = np.unique((cells * self.run.size + self.run.groups)[labels >= 0]) // self.run.size
            sizes.append(np.bincount(units, minlength=sizes[0].size).reshape(sizes[0].shape))
        if not by_class:
            return np.transpose([each.sum(axis=1) for each in sizes])
        if isinstance(self.task, OneVsRest):
            positives = [each[:, self.task.positive] for each in sizes]
            return np.transpose(
                [*positives, *(all_.sum(axis=1) - own for all_, own in zip(sizes, positives, strict=True))]
            )
        return np.hstack(sizes)

    def _sizes(self, by: str) -> Counts:
        """Count each slice's labelled instances, and those of them that the final model scored."""
        results = self._results()
        sizes, counts = results.slice_counts(by)
        return np.transpose([sizes, counts[:, results.parties.index(self._final.party)].sum(axis=1)])

    def _shown(self, sizes: Counts, named: NDArray[np.bool_] | bool = True) -> NDArray[np.bool_]:
        """Mark the groups that may show, so that no column of `sizes` shows or leaves a small group."""
        shown = named & (sizes.sum(axis=1) > 0) & ~self._few(sizes).any(axis=1)
        while len(able := np.flatnonzero(shown & sizes[:, self._few(sizes[~shown].sum(axis=0))].any(axis=1))):
            shown[able[sizes[able].sum(axis=1).argmin()]] = False
        return shown

    def _few(self, sizes: NDArray[np.number]) -> NDArray[np.bool_]:
        return (sizes > 0) & (sizes < self.fewest)


@cached
def _sizes(run: Run, model: Checkpoint, task: Task, selection: Selection | None, by_class: bool) -> Counts:
    results = evaluation(run, model.epoch, task, selection)
    counts = results.counts()[results.parties.index(model.party)]
    sizes = [results.labelled, counts.sum(), *[results.units] * (run.groups is not None and not by_class)]
    if by_class and isinstance(task, Classification):
        sizes += list(counts[:2] + counts[:1:-1] if isinstance(task, Binary) else results.class_sizes())
    if by_class and run.groups is not None:  # Many images of one patient are one person.
        sides = task.truth(np.where(mask(run, selection), task.labels(run), -1)).astype(np.int64)
        units = np.unique((sides * run.size + run.groups)[sides >= 0]) // run.size
        sizes += list(np.bincount(units, minlength=len(task.truth_names) or 1))
    return np.array(sizes)
