"""`Evaluation`: the results of one epoch's parties on some of the data, whatever they rest on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.baselines import Baseline, best_constant
from fedvis.evaluation.cache import cached
from fedvis.evaluation.scores import chosen_epoch, hard_parties
from fedvis.evaluation.values import TARGET
from fedvis.kernels.arrays import Counts, Reals
from fedvis.kernels.calibration import ScoreBins
from fedvis.kernels.curves import Curve
from fedvis.kernels.statistics import Difference, Estimate, fisher_p, mcnemar, paired_difference, wilson
from fedvis.run import Kind, Run
from fedvis.run.metrics import (
    ACCURACY,
    BALANCED_ACCURACY,
    F1,
    Area,
    Calibration,
    Logged,
    Metric,
    Rate,
    Recalibration,
)
from fedvis.run.quantity_metrics import RMSE, value_metrics
from fedvis.run.task import Multilabel, Regression, Task, Truth, Values, has_scores, task_of
from fedvis.view.selection import UNBOUNDED, HasLabel, Selection, TruthIs, ValueIn, all_of, parts_of
from fedvis.words import natural

R = TypeVar("R")

TRUTH = "true class"  # the key to slice by the class
TRUTH_WORDS = ("class", "label", "truth")  # what else users may call it, unless a column has that name
_IMBALANCED = 0.5  # the rarest class has less than this share of what each would have among equals


class Checkpoint(NamedTuple):
    """A party as it was in one epoch."""

    epoch: int
    party: str


@dataclass(frozen=True, eq=False)
class Partition:
    """The instances, divided by the values of a column, a feature or the class."""

    labels: tuple[str, ...]
    selections: tuple[Selection, ...]
    codes: NDArray[np.int16] | None = None  # (instances,), where the run holds them


@dataclass(frozen=True)
class Evaluation:
    """The results of an epoch, by party, on a selection such as one site's data.

    This class answers from logged metrics, which any run may have. Its subclasses add what instances and
    the sites' summaries can tell, and `evaluation` in `fedvis.evaluation.results` picks among them. A
    question that the data cannot answer raises `MissingData`, which says what to record.
    """

    run: Run
    epoch: int
    task: Task
    selection: Selection | None = None

    kinds: ClassVar[tuple[type[Metric], ...]] = (Logged,)  # the metrics that it has the data for
    has_instances: ClassVar[bool] = False  # every figure leads to the instances behind it
    exact_curves: ClassVar[bool] = True  # they come from the scores, and not from their histograms
    lack: ClassVar[str] = (
        "This run has no instances. Give the Recorder labels=, and log scores= for each party."
    )
    absent_site: ClassVar[str] = "the run has no results on its data"  # said of a site that took part

    def within(self, selection: Selection | None) -> Self:
        return replace(self, selection=all_of(self.selection, selection))

    def answers(self, metric: Metric) -> bool:
        return isinstance(metric, self.kinds) and metric.applies(self.for_metric(metric).task)

    def for_metric(self, metric: Metric) -> Self:
        """The same results under the task that a metric is of, which differs for another value."""
        task = task_for(self.run, metric, self.task)
        return self if task is self.task else replace(self, task=task)

    @property
    def independent(self) -> bool:
        """Whether counts are those of independent instances of equal weight, as tests on counts assume."""
        return True

    def from_counts(self, metric: Metric) -> TypeGuard[Rate]:
        """Whether `metric(counts)` gives the metric and its interval."""
        if not (isinstance(metric, Rate) and self.independent) or self.for_metric(metric) is not self:
            return False
        return not (metric.is_macro(self.task) or (isinstance(self.task, Multilabel) and metric.by_class))

    @property
    def noisy(self) -> bool:
        """Whether the figures carry noise that was added for privacy."""
        return False

    def noise(self, metric: Metric) -> Estimate:
        """(parties,): the metric with the 95% interval of that noise alone."""
        own = self.measure(metric)
        return replace(own, low=own.value, high=own.value)

    @property
    def absent_sites(self) -> tuple[str, ...]:
        """The sites that took part and sent no results."""
        return ()

    def require(self) -> None:
        """Stop a query that needs counts where there are none, and say what to record."""
        chosen_epoch(self.run, self.epoch)
        raise MissingData(self.lack)

    def require_instances(self) -> None:
        chosen_epoch(self.run, self.epoch)
        if not self.has_instances:
            raise MissingData(self.lack)
        self.require()

    def nearest_threshold(self, threshold: float) -> float:
        """The closest threshold at which it can count."""
        low, high = np.clip(self.task.limits, -UNBOUNDED, UNBOUNDED).tolist()
        return min(max(float(f"{threshold:.7g}"), low), high)

    @property
    def parties(self) -> tuple[str, ...]:
        """Those that have counts: the rows of every computed answer."""
        return ()

    @property
    def size(self) -> int:
        """How many instances are selected."""
        return 0

    @property
    def labelled(self) -> int:
        """How many instances a party that scored them all is judged on."""
        return 0

    @property
    def units(self) -> int:
        """How many independent units those are: groups, or else the instances themselves."""
        return self.labelled

    def scored(self) -> Counts:
        """(parties,): how many of the labelled instances each scored."""
        return self.counts().sum(axis=-1)

    def class_sizes(self) -> Counts:
        """(classes,): the selected instances that are labelled as each."""
        return np.array([self.within(TruthIs((c,))).labelled for c in range(len(self.run.classes))], np.int64)

    def counts(self) -> Counts:
        """(parties, outcomes): how many instances have each of the task's outcomes."""
        return np.zeros((0, len(self.task.outcomes)), np.int64)

    def class_counts(self) -> Counts:
        """(parties, classes, 4): TP, FP, TN and FN of each class against the rest, by the likeliest class."""
        matrices = np.array([self.confusion_matrix(party) for party in self.parties])
        return one_vs_rest(matrices.diagonal(0, 1, 2), matrices.sum(axis=1), matrices.sum(axis=2))

    def confusion_matrix(self, party: str) -> Counts:
        """(true class, likeliest class), with many classes."""
        raise MissingData(self.lack)

    def curves(self, digest: Callable[[Curve], R]) -> list[R]:
        """`digest` of each party's whole curve. A curve is as large as the scores, so none is kept."""
        raise MissingData(self.lack)

    def score_bins(self) -> ScoreBins:
        """(parties, bins): the observed and the expected events by score, which calibration rests on."""
        raise MissingData(self.lack)

    def paired(self, first: Checkpoint, second: Checkpoint) -> Counts:
        """Of the instances that both scored: both right, only the first, only the second, neither."""
        return np.zeros(4, np.int64)

    def unpaired_sites(self, model: Checkpoint) -> list[str]:
        """The sites at which nothing can be paired with this model."""
        return []

    def site_sizes(self, party: str) -> Counts:
        """(2, sites + 1, classes): all labelled instances, and those that the party scored; no site last."""
        raise MissingData(self.lack)

    def parties_with(self, metric: Metric) -> tuple[str, ...]:
        """The rows of `measure`."""
        if not isinstance(metric, Logged):
            return self.for_metric(metric).parties
        roster = self.run.roster(self.epoch)
        return tuple(p.name for p in roster if metric.source in p.metrics or metric.source in p.site_metrics)

    def measure(self, metric: Metric) -> Estimate:
        """(parties,): the metric with its 95% interval. A party that gave classes has only the rates."""
        if isinstance(metric, Logged):
            return self._logged(metric)
        if isinstance(metric, Rate):
            return (
                metric.macro_average(self.class_counts())
                if metric.is_macro(self.task)
                else metric(self.counts())
            )
        if isinstance(metric, Calibration):
            estimate = metric.of(self.score_bins())
        elif isinstance(metric, Area):
            estimate = metric.of(np.array(self.curves(Curve.sums)))
        else:
            raise MissingData(self.lack)
        return estimate.without(np.isin(self.parties, list(hard_parties(self.run, self.epoch))))

    def estimate(self, metric: Metric, party: str) -> Estimate:
        """One party's row of `measure`; NaN if it has none."""
        parties = self.parties_with(metric)
        return self.measure(metric)[parties.index(party)] if party in parties else wilson(0, 0)

    def compare(self, metric: Metric, first: Checkpoint, second: Checkpoint) -> Difference:
        """Set two models against each other, on the instances that both scored.

        Where the data does not pair them in this metric, they are taken as independent, which errs wide.
        """
        if metric is ACCURACY and self.from_counts(metric):
            return self._paired_shares(self.paired(first, second), metric)
        ours, theirs = (
            replace(self, epoch=epoch).estimate(metric, party) for epoch, party in (first, second)
        )
        return Difference.of_intervals(ours, theirs)

    @staticmethod
    def _paired_shares(table: Counts, metric: Metric) -> Difference:
        """McNemar's exact test on a table from `paired`. A share that should be low counts the wrong."""
        both, first, second, _ = table[::-1] if metric.higher_is_better is False else table
        shares = wilson([both + first, both + second], [table.sum()] * 2)
        p = float(mcnemar(first, second)) if table.any() else np.nan
        return Difference(shares[0], shares[1], paired_difference(first, second, table.sum()), p)

    def contrast(self, metric: Metric, party: str, selection: Selection) -> Difference:
        """Set one model on a selection against itself on the rest of these results."""
        part, rest = (self.within(each).estimate(metric, party) for each in (selection, ~selection))
        difference = Difference.of_intervals(part, rest)
        if self.from_counts(metric) and metric.binomial and part.n and rest.n:
            hits = [round(float(each.value * each.n)) for each in (part, rest)]
            return replace(difference, p=fisher_p(hits, [part.n, rest.n]))
        return difference

    def default_metric(self) -> Metric:
        """The metric that fits the task and, with classes, how unequal they are in the selection."""
        if isinstance(self.task, Values):
            return value_metrics(self.run, self.task.value)[0]
        if isinstance(self.task, Regression | Multilabel):
            return RMSE if isinstance(self.task, Regression) else F1
        sizes = self.class_sizes()
        if (positive := self.task.positive) is not None:
            sizes = np.array([self.labelled - sizes[positive], sizes[positive]])
        sizes = sizes[sizes > 0]
        return BALANCED_ACCURACY if sizes.size and sizes.min() < _IMBALANCED * sizes.mean() else ACCURACY

    def baseline(self, metric: Metric) -> Baseline | None:
        """What the best prediction that ignores the instance would reach. Values have no such thing."""
        task = self.for_metric(metric).task
        has_none = isinstance(metric, Logged | Calibration | Recalibration) or isinstance(task, Values)
        if has_none or not metric.applies(task):
            return None
        return best_constant(metric, task, *self.for_metric(metric)._weighted_truth())

    def _weighted_truth(self) -> tuple[Truth, Reals]:
        """The ground truth of the selection with its weights. Here one instance stands for each class."""
        sizes = self.class_sizes()
        return np.flatnonzero(sizes).astype(np.int16), sizes[sizes > 0].astype(float)

    def measure_on_sites(self, metric: Metric, parties: Sequence[str], sites: Sequence[str]) -> Estimate:
        """Measure each of these parties on the data of the site at the same position."""
        if isinstance(metric, Logged):
            logged = site_metrics(self.run, metric.source)[self.epoch]
            return Estimate.bare(np.array([logged[p][site] for p, site in zip(parties, sites, strict=True)]))
        rows = {name: row for row, name in enumerate(self.parties_with(metric))}
        measured = {site: self.within(ValueIn("site", (site,))).measure(metric) for site in set(sites)}
        return Estimate.stacked(measured[site][rows[p]] for p, site in zip(parties, sites, strict=True))

    def _logged(self, metric: Logged) -> Estimate:
        if (site := site_of(self.selection)) is None and self.selection is not None:
            raise MissingData(
                f'"{metric.source}" was logged for whole parties, so it has no value on a selection.'
            )
        values = [
            party.metrics.get(metric.source)
            if site is None
            else party.site_metrics.get(metric.source, {}).get(site)
            for party in map(partial(self.run._member, self.epoch), self.parties_with(metric))
        ]
        return Estimate.bare(np.array(values, float))

    def partition(self, by: str, metric: Metric = ACCURACY) -> Partition:
        """Divide the data by one of the `slice_keys`. Without instances, that is the class or the site."""
        if by == TRUTH and self.run.kind is Kind.MULTILABEL:  # An instance is in a slice for each label.
            return Partition(tuple(self.run.classes), tuple(map(HasLabel, range(len(self.run.classes)))))
        if by == TRUTH:
            classes = tuple(TruthIs((index,)) for index in range(len(self.run.classes)))
            return Partition(tuple(self.run.classes), classes, np.maximum(self.run.labels, 0))
        sites = sites_with(self.run, metric.source) if isinstance(metric, Logged) else self.run.site_names
        return Partition(sites, tuple(ValueIn("site", (site,)) for site in sites))

    def slice_counts(self, by: str) -> tuple[Counts, Counts]:
        """The (slices,) labelled instances of a `partition`, and its (slices, parties, outcomes) counts."""
        parts = self.split(by, ACCURACY)
        return np.array([part.labelled for part in parts]), np.array([part.counts() for part in parts])

    def split(self, by: str, metric: Metric) -> list["Evaluation"]:
        """One evaluation for each slice of a `partition`, to `measure` the metric on."""
        return [self.within(selection) for selection in self.partition(by, metric).selections]


def task_for(run: Run, metric: Metric, task: Task) -> Task:
    """`task`, unless the metric is about another value, or about the scores beside the task's value."""
    if metric.value == task.value or isinstance(metric, Logged) or not (metric.value or has_scores(run)):
        return task
    return task_of(run, value=metric.value)


def one_vs_rest(right: Counts, predicted: Counts, true: Counts) -> Counts:
    """(..., classes, 4) TP, FP, TN and FN, from each class's right predictions, predictions and labels."""
    others = true.sum(axis=-1, keepdims=True) - predicted - true + right
    return np.stack([right, predicted - right, others, true - right], axis=-1)


def site_of(selection: Selection | None) -> str | None:
    """The site, if the selection is that site's data and nothing else."""
    part, *others = dict.fromkeys(parts_of(selection)) or [None]
    is_site = isinstance(part, ValueIn) and (part.name, part.feature, len(part.values)) == ("site", False, 1)
    return part.values[0] if isinstance(part, ValueIn) and is_site and not others else None


def slice_keys(run: Run) -> dict[str, tuple[str, bool] | None]:
    """What a run can be sliced by: a column's or a feature's name and which it is, or None for the truth."""
    columns = {f"column: {name}" if name == TRUTH else name: (name, False) for name in run.column_names}
    features = {f"feature: {name}": (name, True) for name in run.feature_names}
    keys: dict[str, tuple[str, bool] | None] = {**columns, **features}
    if run.kind in (Kind.REGRESSION, Kind.VALUES) or (run.summaries and run.kind is Kind.MULTILABEL):
        return keys if run.targets is None else keys | {TARGET: (TARGET, False)}
    return {**keys, TRUTH: None} if run.binary else {TRUTH: None, **keys}


def slice_key(run: Run, by: str) -> str:
    """The key that a user means. Any word for the truth will do, unless a column has that name."""
    keys = slice_keys(run)
    if by in keys or by in run.split_columns or by.lower() not in (*TRUTH_WORDS, TRUTH, TARGET, "target"):
        return by
    return next((key for key in (TRUTH, TARGET) if key in keys), by)


@cached
def site_metrics(run: Run, name: str) -> dict[int, dict[str, Mapping[str, float]]]:
    """What was logged under this name on the sites' own data, by epoch, party and site."""
    by_epoch = {
        epoch: {p.name: p.site_metrics[name] for p in run.roster(epoch) if name in p.site_metrics}
        for epoch in run.epochs
    }
    return {epoch: parties for epoch, parties in by_epoch.items() if parties}


@cached
def sites_with(run: Run, name: str) -> tuple[str, ...]:
    """The sites on whose data a metric of this name was logged."""
    sites = {site for parties in site_metrics(run, name).values() for on in parties.values() for site in on}
    return tuple(sorted(sites, key=natural))
