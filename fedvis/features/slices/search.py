"""The search for slices of one or two conditions on which a model does worse than on the rest.

Every candidate is screened by a G-test on counts of errors, with one pass for each pair of keys. The few
best are then tested by the `Evaluation`, which knows of groups, weights and privacy noise. A p-value is the
larger of the two, times the number of candidates in its family (Bonferroni).
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, compress
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.evaluation import TRUTH, Evaluation, Partition, slice_keys
from fedvis.evaluation.ids import id_column
from fedvis.evaluation.instances import InstanceEvaluation
from fedvis.evaluation.scores import correctness
from fedvis.evaluation.values import TARGET, number
from fedvis.kernels.outcomes import unpack
from fedvis.kernels.statistics import Difference, ratio, wilson
from fedvis.progress import steps
from fedvis.run import Column, Run
from fedvis.run.columns import name_of
from fedvis.run.metrics import Metric
from fedvis.run.task import Quantity
from fedvis.view.selection import Not, Selection, ValueRange

FEWEST = 20  # instances in a slice, and outside it
MOST_KEYS = 200  # columns and features that are searched
LARGEST_SHARE = 0.8  # of the instances: a larger slice of a column or feature singles out nothing
_GRID = 49  # features that differ only in a number are pixels or an embedding, from 7 by 7 on
_MOST_PAIRED = 32  # keys
_PAIR_BUDGET = 10**8  # instances times pairs of keys
_PROMISING = 0.05  # the corrected p of the screen, below which a candidate is worth testing
_TESTED = 5  # candidates for each metric by how bad they are, and as many by how certain


@dataclass(frozen=True)
class SliceCondition:
    """A value or a range of a column, of a feature or of the truth."""

    by: str  # one of `slice_keys`
    label: str
    selection: Selection
    is_bin: bool = True  # it is one slice of the key's `Partition`, and no union of them

    @property
    def words(self) -> str:
        column = "class" if self.by == TRUTH else self.by.removeprefix("feature: ")
        if isinstance(self.selection, Not):
            return f"the rarest values of {column}"
        if self.by == "site" and self.label.lower().startswith("site"):
            return self.label
        is_range = isinstance(self.selection, ValueRange) and " " in self.label
        return (
            f"{column} {self.label}" if is_range or self.by in (TRUTH, "site") else f"{column} = {self.label}"
        )


@dataclass(frozen=True, eq=False)
class WeakSlice:
    """A slice that may be worse than the rest."""

    conditions: tuple[SliceCondition, ...]
    metric: Metric
    difference: Difference  # the slice against the rest
    p: float  # one-sided and corrected. A pair must also be worse than the rest of each of its conditions.

    @property
    def selection(self) -> Selection:
        return _joined(self.conditions)

    @property
    def words(self) -> str:
        return " and ".join(condition.words for condition in self.conditions)


@dataclass(frozen=True, eq=False)
class SliceSearch:
    """The most promising slices, and how many tests the search amounts to."""

    slices: tuple[WeakSlice, ...]
    singles_by_metric: Counter[Metric]  # tests of one condition
    pairs: int  # and of two
    untested: tuple[tuple[str, Metric], ...] = ()  # keys with a value that was too rare or noisy to test

    @property
    def singles(self) -> int:
        return self.singles_by_metric.total()

    @classmethod
    def of(cls, tests: Sequence[tuple[tuple[SliceCondition], Metric, Difference]]) -> "SliceSearch":
        """Correct some tests of single conditions, which are all that were made."""
        slices = (WeakSlice(*test, min(_p_of_worse(*test[1:]) * len(tests), 1)) for test in tests)
        return cls(tuple(slices), Counter(metric for _, metric, _ in tests), 0)


def candidate_keys(run: Run) -> list[str]:
    """List the columns and features but for the truth, the id, and the site under any name."""
    apart = {TRUTH, TARGET, "site", id_column(run)}
    if run.site_names and not run.summaries:
        apart |= {n for n in set(run.column_names) - apart if _is_copy(run.column(n), run.column("site"))}
    return [key for key in slice_keys(run) if key not in apart]


def _is_copy(column: Column, site: Column) -> bool:
    if column.categories is None and name_of(column.values[0]) in (site.categories or ()):
        numbers, codes = np.unique(column.values, return_inverse=True)
        named = Column(numbers).as_categorical()
        column = Column(named.values[codes], named.categories)
    return column.categories == site.categories and np.array_equal(column.values, site.values)


def searchable_keys(run: Run) -> list[str]:
    """List the columns and features that may mark a slice. An id or a pixel does not; the site is apart."""
    keys = candidate_keys(run)
    stems = [re.sub(r"\d+", "0", key.lower()) for key in keys]
    sizes = Counter(stems)
    grids = {stem for stem, size in sizes.items() if size >= _GRID or re.search(r"(pixel|\bpx)\W?_?0", stem)}
    return [key for key, stem in zip(keys, stems, strict=True) if stem not in grids][:MOST_KEYS]


def search_slices(
    results: Evaluation,
    party: str,
    metrics: Sequence[Metric],
    keys: Sequence[str],
    partners: Sequence[str] = (),
) -> SliceSearch:
    """Find where a party does worse than on the rest of the results.

    `metrics` is one metric, or else that of the positives and that of the negatives. Each of `keys` is
    searched alone, and paired with the others and with `partners`. Summaries have single values only.
    """
    if not isinstance(results, InstanceEvaluation):
        return _search_tables(results, party, metrics, keys)
    screen = _Screen(results, party, metrics)
    own = [screen.key(by) for by in steps(keys, "Slicing")]
    singles = [list(screen.singles(key)) for key in own]
    families = Counter[bool]()
    for key in own:
        families[key.is_feature] += int(key.eligible.sum())
    candidates = [
        replace(each, family=families[key.is_feature])
        for key, best in zip(own, singles, strict=True)
        for each in best
    ]
    # Choosing the keys by their own slices is allowed for by counting all pairs as tested.
    strengths = [max((each.strength for each in best), default=0) for best in singles]
    ranked = [own[index] for index in np.argsort(strengths, kind="stable")[::-1] if own[index].eligible.any()]
    others = [screen.key(by) for by in partners]
    paired = [*others, *ranked][: min(_MOST_PAIRED, isqrt(2 * _PAIR_BUDGET // max(len(screen.cells), 1)) + 1)]
    sizes = np.array([key.eligible.sum(axis=1) for key in (*others, *ranked)]).reshape(-1, len(metrics))
    pairs = int((sizes.sum(axis=0) ** 2 - (sizes**2).sum(axis=0)).sum()) // 2
    for first, second in steps(list(combinations(paired, 2)), "Slicing by pairs"):
        candidates += [replace(each, family=pairs) for each in screen.pairs(first, second)]
    tested = (
        _tested(results, party, metric, each)
        for side, metric in enumerate(metrics)
        for each in _shortlist([each for each in candidates if each.side == side])
    )
    counts = {
        metric: sum(int(key.eligible[side].sum()) for key in own) for side, metric in enumerate(metrics)
    }
    untested = tuple(
        (by, metric)
        for by, key in zip(keys, own, strict=True)
        for metric in compress(metrics, key.has_rare_values)
    )
    return SliceSearch(tuple(tested), Counter(counts), pairs, untested)


@dataclass(frozen=True, eq=False)
class _Key:
    """The conditions on one key: each bin, and for a number also all below or from each edge."""

    conditions: list[SliceCondition]
    members: NDArray[np.float64]  # (conditions, bins): 1 where the bin is a part of the condition
    codes: NDArray[np.int16]  # each screened instance's bin
    counts: NDArray[np.float64]  # (right and wrong, sides, conditions)
    eligible: NDArray[np.bool_]  # (sides, conditions)
    is_feature: bool
    has_rare_values: NDArray[np.bool_]  # (sides,). A number has none, since its ranges are joined.


@dataclass(frozen=True)
class _Candidate:
    conditions: tuple[SliceCondition, ...]
    side: int
    strength: float  # the signed root of the G statistic, which is standard normal by chance
    badness: float  # the lower end of the interval of its error rate
    family: int = 1

    @property
    def p(self) -> float:
        from scipy.special import ndtr

        return float(ndtr(-self.strength)) * self.family


class _Screen:
    """Counts one party's right and wrong instances, on each side, by one key or by two."""

    def __init__(self, results: InstanceEvaluation, party: str, metrics: Sequence[Metric]) -> None:
        task, size = results.task, results.run.size
        if isinstance(task, Quantity) and not metrics[0].thresholded:
            task = task.at(None)  # A quarter of the instances fail the default line, which tells the most.
        right, wrong = correctness(results.run, results.epoch, party, task)
        positives, negatives = results.target_bits
        counted = unpack((right | wrong) & (positives | negatives), size)
        self.results, self.sides = results, len(metrics)
        self.rows = slice(None) if counted.all() else np.flatnonzero(counted)
        cells = unpack(wrong, size) * np.int16(self.sides) + unpack(negatives, size) * np.int16(
            self.sides - 1
        )
        self.cells = cells[self.rows].astype(np.int32)
        self.totals = self._count(self.cells, 1)

    def _count(self, cells: NDArray, *bins: int) -> NDArray[np.float64]:
        counts = np.bincount(cells, minlength=2 * self.sides * int(np.prod(bins)))
        return counts.reshape(2, self.sides, *bins).astype(float)

    def key(self, by: str) -> _Key:
        partition = self.results.partition(by)
        assert partition.codes is not None
        (conditions, members), codes = _conditions(by, partition), partition.codes[self.rows]
        counts = self._count(self.cells * members.shape[1] + codes, members.shape[1]) @ members.T
        sizes, whole = counts.sum(axis=0), self.totals.sum(axis=0)
        largest = (
            whole - FEWEST
            if by in (TRUTH, "site")
            else np.minimum(whole - FEWEST, LARGEST_SHARE * whole.sum())
        )
        eligible = (sizes >= FEWEST) & (sizes <= largest)
        kept = np.flatnonzero(eligible.any(axis=0))
        is_feature = by.startswith("feature: ")
        is_category = not any(isinstance(each.selection, ValueRange) for each in conditions)
        return _Key(
            [conditions[i] for i in kept],
            members[kept],
            codes,
            counts[..., kept],
            eligible[:, kept],
            is_feature,
            ((sizes > 0) & (sizes < FEWEST)).any(axis=1) & is_category,
        )

    def singles(self, key: _Key) -> Iterator[_Candidate]:
        """Yield each value of a category, and of a number's overlapping ranges only the strongest."""
        strengths = np.where(key.eligible, _signed_root(key.counts, self.totals), 0)
        overlap = key.members.sum(axis=0).max(initial=0) > 1
        for side, index in zip(*np.nonzero(strengths > 0), strict=True):
            if not overlap or index == strengths[side].argmax():
                yield _candidate(
                    (key.conditions[index],), side, strengths[side, index], key.counts[:, side, index]
                )

    def pairs(self, first: _Key, second: _Key) -> Iterator[_Candidate]:
        """Yield the strongest pair of each side. It is as strong as the weakest of its three contrasts."""
        bins = first.members.shape[1], second.members.shape[1]
        joint = self._count((self.cells * bins[0] + first.codes) * bins[1] + second.codes, *bins)
        counts = first.members @ joint @ second.members.T
        sizes = counts.sum(axis=0)
        eligible = (sizes >= FEWEST) & first.eligible[:, :, None] & second.eligible[:, None, :]
        for side in range(self.sides):
            rows, columns = np.nonzero(eligible[side])
            own = counts[:, side, rows, columns]
            wholes = self.totals[:, side], first.counts[:, side, rows], second.counts[:, side, columns]
            strengths = np.min([_signed_root(own, whole) for whole in wholes], axis=0)
            if strengths.max(initial=0) > 0:
                best = int(strengths.argmax())
                conditions = first.conditions[rows[best]], second.conditions[columns[best]]
                yield _candidate(conditions, side, strengths[best], own[:, best])


def _candidate(
    conditions: tuple[SliceCondition, ...], side: int, strength: float, counts: NDArray
) -> _Candidate:
    return _Candidate(conditions, int(side), float(strength), float(wilson(counts[1], counts.sum()).low))


def _conditions(by: str, partition: Partition) -> tuple[list[SliceCondition], NDArray[np.float64]]:
    conditions = [
        SliceCondition(by, *each) for each in zip(partition.labels, partition.selections, strict=True)
    ]
    members, bins = list(np.eye(len(conditions), dtype=bool)), np.arange(len(conditions))
    # The bin of missing values comes last, so a range has the index of its bin.
    ranges = [each for each in partition.selections if isinstance(each, ValueRange)]
    for index, each in enumerate(ranges):
        if index > 1 and each.low is not None:
            conditions.append(
                SliceCondition(by, f"below {number(each.low)}", replace(each, low=None, high=each.low), False)
            )
            members.append(bins < index)
        if index < len(ranges) - 1 and each.low is not None:
            conditions.append(SliceCondition(by, f"from {number(each.low)}", replace(each, high=None), False))
            members.append((bins >= index) & (bins < len(ranges)))
    return conditions, np.array(members, float)


def _signed_root(part: NDArray, whole: NDArray) -> NDArray[np.float64]:
    """The root of the G statistic of a part against the rest of a whole, positive if the part errs more.

    Both hold the right and the wrong on their first axis.
    """
    from scipy.special import rel_entr

    shares = ratio(whole, whole.sum(axis=0))
    statistic = sum(rel_entr(each, each.sum(axis=0) * shares).sum(axis=0) for each in (part, whole - part))
    return np.nan_to_num(
        np.sign(part[1] - part.sum(axis=0) * shares[1]) * np.sqrt(2 * np.maximum(statistic, 0))
    )


def _shortlist(candidates: list[_Candidate]) -> list[_Candidate]:
    """Take the worst and the most certain of the promising ones, or else the one that comes closest."""
    by_certainty = sorted(candidates, key=lambda each: (each.p, -each.strength))
    promising = [each for each in by_certainty if each.p < _PROMISING]
    by_badness = sorted(promising, key=lambda each: -each.badness)
    return list(dict.fromkeys((*by_badness[:_TESTED], *promising[:_TESTED]))) or by_certainty[:1]


def _joined(conditions: Sequence[SliceCondition]) -> Selection:
    return reduce(Selection.__and__, (condition.selection for condition in conditions))


def _p_of_worse(metric: Metric, difference: Difference) -> float:
    is_worse = metric.sign * difference.gap.value < 0 and difference.p == difference.p
    return difference.p / 2 if is_worse else 1


def _tested(results: Evaluation, party: str, metric: Metric, candidate: _Candidate) -> WeakSlice:
    conditions = candidate.conditions
    differences = [results.contrast(metric, party, _joined(conditions))]
    if len(conditions) > 1:
        for outer, inner in (conditions, conditions[::-1]):
            differences.append(results.within(outer.selection).contrast(metric, party, inner.selection))
    p = max(_p_of_worse(metric, difference) for difference in differences) * candidate.family
    return WeakSlice(conditions, metric, differences[0], min(max(p, candidate.p), 1))


def _search_tables(
    results: Evaluation, party: str, metrics: Sequence[Metric], keys: Sequence[str]
) -> SliceSearch:
    """Test every value that the sites' summaries hold."""
    tests, untested = [], []
    for by in keys:
        partition = results.partition(by)
        for condition in map(
            SliceCondition, [by] * len(partition.labels), partition.labels, partition.selections
        ):
            for metric in metrics:
                try:
                    difference = results.contrast(metric, party, condition.selection)
                except MissingData:
                    continue
                if min(difference.first.n, difference.second.n) >= FEWEST and difference.p == difference.p:
                    tests.append(((condition,), metric, difference))
                else:
                    untested.append((by, metric))
    return replace(SliceSearch.of(tests), untested=tuple(dict.fromkeys(untested)))
