"""The evaluation of a run that is known by its sites' summaries.

From exact counts, each answer equals that of the pooled instances, at the thresholds that they were counted
at. From private ones, every interval and test includes the noise, and what it swamps is NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation import cells, estimators
from fedvis.evaluation.baselines import Baseline
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint, Evaluation, Partition, R, sites_with, slice_keys
from fedvis.evaluation.pooling import Pool, holders
from fedvis.evaluation.scores import chosen_epoch, hard_parties
from fedvis.evaluation.values import range_words
from fedvis.kernels.arrays import Counts, Reals
from fedvis.kernels.calibration import ScoreBins
from fedvis.kernels.curves import Curve
from fedvis.kernels.noisy import NoisyEstimate
from fedvis.kernels.statistics import Difference, Estimate, Z, fisher_p
from fedvis.run import Kind, Role, Run
from fedvis.run.metrics import ACCURACY, BALANCED_ACCURACY, Area, Calibration, Logged, Metric, Rate
from fedvis.run.quantity_metrics import Mean, Median, WorstTenth
from fedvis.run.summaries import common_subgroups
from fedvis.run.tables import Codes, CountTable, Model, are_among, nonnegative, whole
from fedvis.run.task import Classification, Multiclass, Multilabel, OneLabel, Quantity, Regression, Task
from fedvis.view.selection import Selection, TruthIs, ValueIn, ValueRange
from fedvis.words import listed


@dataclass(frozen=True)
class SummaryEvaluation(Evaluation):
    kinds = Rate, Area, Calibration, Mean, Median, WorstTenth, Logged
    exact_curves = False
    lack = "The sites' counts hold no instances, and this needs them. Each site can see it in its own run."
    absent_site = "no file of counts is given for it"

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.run, self.task, self.selection)

    @property
    def _models(self) -> list[Model]:
        return [(self.epoch, party) for party in self.parties]

    @cached_property
    def parties(self) -> tuple[str, ...]:
        return _parties(self.run, self.epoch, self.task.value)

    @cached_property
    def noisy(self) -> bool:
        """A site that sent exact counts keeps them, whatever the others sent."""
        return any(site.epsilon is not None for site in self._pool.sites or self.run.summaries.values())

    @property
    def independent(self) -> bool:
        return not self.noisy

    @property
    def absent_sites(self) -> tuple[str, ...]:
        return () if self.run.site else tuple(filter(self._pool.admits, _absent_sites(self.run)))

    def answers(self, metric: Metric) -> bool:
        if isinstance(metric, Area) and metric.per_label:
            return False
        private = all(site.tables for site in self.run.summaries.values())
        if isinstance(metric, Area | Calibration) and len(self.run.classes) > 2:
            # Format 1 has each class's score, and format 2 that of the likeliest.
            wants_confidence = isinstance(self.task, Multiclass)
            if wants_confidence != private and not isinstance(self.task, Multilabel | OneLabel):
                return False
        return super().answers(metric)

    def require(self) -> None:
        chosen_epoch(self.run, self.epoch)
        if not self.parties:
            epochs = sorted(
                {epoch for epoch, _ in holders(self.run, self.task.value) if epoch in self.run.epochs}
            )
            go = f" Go to one that they counted: {listed(epochs[::-1], 8)}." if epochs else ""
            raise MissingData(f"The sites have no counts of epoch {self.epoch}.{go}")

    def nearest_threshold(self, threshold: float) -> float:
        return min(self._thresholds, key=lambda cut: abs(cut - threshold), default=threshold)

    @cached_property
    def _thresholds(self) -> list[float]:
        """Those at which every site counted the model that it knows best."""
        pool, counted = replace(self._pool, selection=None), holders(self.run, self.task.value)
        finals = [model for site in pool.sites if (model := site.final) in counted] or list(counted)
        edges = estimators.score_edges(pool, finals[0]) if finals else ()
        if isinstance(self.task, Regression):
            return [cut for cut in edges if cut > 0 and -cut in edges]
        return list(edges if all(site.thresholds for site in pool.sites) else edges[1:])

    def _refusal(self) -> MissingData:
        """Say why no table answers, and what would."""
        threshold, conditions = self.task.threshold, self._pool.conditions
        if self.task.positive is not None and not isinstance(self.task, OneLabel):
            return MissingData(
                "With many classes, these counts do not hold that of one class against the rest. Choose all "
                "classes, with no threshold."
            )
        if threshold is not None and not are_among([threshold], self._thresholds):
            return MissingData(
                f"The counts do not hold the {self.task.threshold_name} {threshold:g}. The nearest is "
                f"{self.nearest_threshold(threshold):g}. A site adds one with fedvis counts --threshold."
            )
        if not conditions:
            return MissingData(
                f"The counts hold that at the usual {self.task.threshold_name or 'setting'} alone."
            )
        keys = listed(slice_keys(self.run), 10)
        return MissingData(
            f"The counts do not hold this selection. They can be sliced by {keys}, with one subgroup at a "
            "time, at the values and thresholds that the sites stated. A site adds a subgroup with "
            "fedvis counts --subgroup."
        )

    def _answers_of(self, ask: Callable[[Model], R | None]) -> list[R | None]:
        """Ask of each party, and refuse if the main one has no answer.

        An earlier epoch of a private summary may lack what the last has, so only the last refuses.
        """
        answers = {model: ask(model) for model in self._models if model in self._pool.models}
        main = answers.get((self.epoch, self.run.main_global(self.epoch) or ""), True)
        if main is None or (answers and all(answer is None for answer in answers.values())):
            last = max(site.final[0] for site in self.run.summaries.values())
            if self.epoch >= last or not self.noisy:
                raise self._refusal()
        return [answers.get(model) for model in self._models]

    @property
    def size(self) -> int:
        pool = self._pool
        if pool.conditions and all(isinstance(part, TruthIs) for part in pool.conditions):
            return int(self.class_sizes().sum())
        return self.labelled if pool.conditions else sum(site.instances for site in pool.sites)

    @property
    def labelled(self) -> int:
        if (size := self._pool.labelled()) is None:
            raise self._refusal()
        return size

    def class_sizes(self) -> Counts:
        if all(isinstance(part, TruthIs) for part in self._pool.conditions):
            return self._pool.class_sizes(self._pool.sites)
        if self.run.kind is Kind.MULTILABEL:
            raise self._refusal()
        return super().class_sizes()

    def scored(self) -> Counts:
        return np.array([size or 0 for size in self._answers_of(self._pool.scored)], np.int64)

    def counts(self) -> Counts:
        pool, size = self._pool, len(self.task.outcomes)

        def count(model: Model) -> Counts | None:
            tally = pool.tally([model], partial(cells.outcomes, task=self.task, model=model), size)
            return None if tally is None else pool.counts(tally, model)

        rows = [np.zeros(size, np.int64) if row is None else row for row in self._answers_of(count)]
        return np.array(rows, np.int64).reshape(-1, size)

    def class_counts(self) -> Counts:
        shape = len(self.run.classes), 4
        answers = self._answers_of(partial(estimators.class_counts, self._pool))
        counts = [np.zeros(shape) if answer is None else np.nan_to_num(answer[0][0]) for answer in answers]
        return whole(np.reshape(counts, (-1, *shape)))

    def confusion_matrix(self, party: str) -> Counts:
        model, size = (self.epoch, party), len(self.run.classes)
        pool = replace(self._pool, task=cells.all_classes(self.task))
        if (tally := pool.tally([model], partial(cells.class_pairs, model=model), size**2)) is None:
            raise MissingData(
                f"The counts hold no confusion matrix of {party} here. A private summary has the final "
                f"model's, from about {50 * size**2:,} instances a site with {size:,} classes."
            )
        rows = nonnegative(tally.sums[:-1].reshape(size, size))
        return pool.counts(replace(tally, sums=np.append(rows, tally.sums[-1])), model).reshape(size, size)

    def curves(self, digest: Callable[[Curve], R]) -> list[R]:
        if isinstance(self.task, Multiclass | Quantity):
            raise MissingData("Curves are of one class against the rest. Choose a class.")

        def curve(model: Model) -> Curve | None:
            if (found := estimators.histograms(self._pool, model)) is None:
                return None
            edges, counts = found
            counts = estimators.through_decisions(self._pool, model, edges, counts)
            return estimators.curves(edges, counts[None])[0]

        (empty,) = estimators.curves([0], np.zeros((1, 2, 1)))
        return [digest(each or empty) for each in self._answers_of(curve)]

    def score_bins(self) -> ScoreBins:
        sums = np.array([estimators.score_sums(self._pool, model) for model in self._models])
        if not sums.any():
            raise MissingData(
                "The counts do not tell the calibration here. A private summary tells that of its final "
                "model, on all of the site's instances."
            )
        return ScoreBins(*np.moveaxis(sums, 1, 0))

    def cumulative_counts(self, party: str) -> tuple[Reals, Reals]:
        """Give the edges of the bins of a party's values, and how many lie below each; or else no edges."""
        found = estimators.cumulative_counts(self._pool, (self.epoch, party))
        return (found[0], found[1][1]) if found else (np.zeros(0), np.zeros(0))

    def paired(self, first: Checkpoint, second: Checkpoint) -> Counts:
        """Sites that did not count the two together are left out."""

        def code(table: CountTable) -> Codes | None:
            return cells.combined(*(cells.mistakes(table, self.task, model) for model in (first, second)))

        tally = self._pool.tally([first, second], code, 4, partial=True)
        assert tally
        return self._pool.counts(tally, first, second)

    def unpaired_sites(self, model: Checkpoint) -> list[str]:
        return [site.site for site in self._pool.sites if site.final != model]

    def site_sizes(self, party: str) -> Counts:
        sizes = np.zeros((2, len(self.run.summaries) + 1, len(self.run.classes)), np.int64)
        for row, site in enumerate(self.run.summaries.values()):
            sizes[0, row], model = site.class_sizes, (self.epoch, party)
            pool = Pool(self.run, cells.all_classes(self.task), ValueIn("site", (site.site,)))
            sizes[1, row] = pool.scored_class_sizes(model)
        return sizes

    def partition(self, by: str, metric: Metric = ACCURACY) -> Partition:
        axis = common_subgroups(list(self.run.summaries.values())).get(
            (slice_keys(self.run).get(by) or [""])[0]
        )
        if isinstance(metric, Logged) or axis is None or not axis.name:
            return super().partition(by, metric)
        parts: dict[str, Selection] = {level: ValueIn(axis.name, (level,)) for level in axis.levels}
        for low, high in pairwise([None, *axis.cuts, None] if axis.cuts else ()):
            span = ValueRange(axis.name, low, high)
            parts[range_words(span)] = span
        parts |= {"other or missing": ValueIn(axis.name, (None,))} if axis.missing else {}
        return Partition(tuple(parts), tuple(parts.values()))

    def _is_plain(self, metric: Metric) -> bool:
        """Whether it is measured from counts as that of instances is."""
        by_label = isinstance(self.task, Multilabel) and metric.by_class
        simple = isinstance(metric, Rate) or (isinstance(metric, Area) and not _has_tables(self.run))
        return isinstance(metric, Logged) or (simple and not (self.noisy or by_label))

    def _figure(self, metric: Metric, model: Model) -> NoisyEstimate:
        if not isinstance(metric, Rate) and model[1] in hard_parties(self.run, model[0]) and self.run.classes:
            return NoisyEstimate.unknown()
        figure = _figure(self.run, self.task, self.selection, metric, model)
        if isinstance(metric, Rate) or np.isnan(figure.plain.value):
            return figure
        size = np.array(self._pool.scored(model) or 0)  # Its own table has another noisy total.
        return replace(figure, plain=replace(figure.plain, n=size))

    def _figures(self, metric: Metric, sampling: bool) -> Estimate:
        """It refuses a selection or a threshold that the counts do not hold."""
        pool = self._pool
        if not isinstance(metric, Rate):
            self.scored()
        else:
            self._answers_of(
                lambda model: pool.tally([model], *estimators.outcome_coder(pool, metric, model))
            )
        figures = Estimate.bare(np.full(len(self.parties), np.nan))
        for row, model in enumerate(self._models):
            own = self._figure(metric, model).interval(sampling).arrays if model in pool.models else ()
            for array, number in zip(figures.arrays, own, strict=False):
                array[row] = number
        return self._possible(figures, metric)

    def _possible(self, estimate: Estimate, metric: Metric) -> Estimate:
        """Keep a figure and its noisy interval within the value's stated range.

        The interval of a figure that noise took outside moves back with it, so it never shrinks to a point.
        """
        estimate, stated = _bounded(estimate, metric), metric.value and self.run.ranges.get(metric.value)
        if not (stated and isinstance(metric, Mean | Median | WorstTenth)):
            return estimate
        ends = np.array([stated.low, stated.high], float)
        with np.errstate(over="ignore"):
            ends = metric.link(ends) if isinstance(metric, Mean) else ends
        value = np.clip(estimate.value, *ends)
        low, high = np.minimum(estimate.low, value), np.maximum(estimate.high, value)
        if self.noisy:
            with np.errstate(invalid="ignore"):
                shift = np.nan_to_num(value - estimate.value)
            low = np.clip(np.minimum(low, estimate.low + shift), *ends)
            high = np.clip(np.maximum(high, estimate.high + shift), *ends)
        return Estimate(value, low, high, estimate.n)

    def _difference(
        self, metric: Metric, first: NoisyEstimate, second: NoisyEstimate, gap: NoisyEstimate
    ) -> Difference:
        ours, theirs = (self._possible(side.interval(), metric) for side in (first, second))
        return Difference(ours, theirs, gap.interval(), gap.p)

    def measure(self, metric: Metric) -> Estimate:
        if (results := self.for_metric(metric)) is not self:
            return results.measure(metric)
        return super().measure(metric) if self._is_plain(metric) else self._figures(metric, sampling=True)

    def estimate(self, metric: Metric, party: str) -> Estimate:
        """With many sites there are many parties, so it measures this one alone where it can."""
        if self.for_metric(metric) is self and party in self.parties and not self._is_plain(metric):
            figure = self._figure(metric, (self.epoch, party))
            if not np.isnan(figure.plain.value):
                return self._possible(figure.interval(), metric)
        return super().estimate(metric, party)

    def noise(self, metric: Metric) -> Estimate:
        """Where a summary rounds or samples at random, that cannot be told from sampling, so all counts."""
        if (results := self.for_metric(metric)) is not self:
            return results.noise(metric)
        if not isinstance(metric, Rate | Area | Logged) or any(site.sampled for site in self._pool.sites):
            return self.measure(metric)
        return super().noise(metric) if self._is_plain(metric) else self._figures(metric, sampling=False)

    def compare(self, metric: Metric, first: Checkpoint, second: Checkpoint) -> Difference:
        """Models that no table pairs are taken as independent, on the sites that counted both."""
        if (results := self.for_metric(metric)) is not self:
            return results.compare(metric, first, second)
        if isinstance(metric, Logged) or (metric is ACCURACY and self._is_plain(metric)):
            return super().compare(metric, first, second)
        sites = tuple(site.site for site in self._pool.sites_with(second, first))
        shared = self.within(ValueIn("site", sites))
        pool = shared._pool
        paired = estimators.paired(pool, metric, [first, second])
        if paired and not (self.noisy and pool.scored(first) == pool.scored(second) == pool.labelled()):
            return self._difference(metric, *paired)
        # The figures are those of `measure`, which rest on more tables. Pairing narrows the sampling error.
        ours, theirs = (shared._figure(metric, model) for model in (first, second))
        gap = ours.minus(theirs)
        sampling = (paired[2] if paired and np.isfinite(paired[2].plain.low) else gap).plain
        value = gap.plain.value
        low, high = (value + end - sampling.value for end in (sampling.low, sampling.high))
        size = np.minimum(ours.plain.n, theirs.plain.n)
        return self._difference(metric, ours, theirs, replace(gap, plain=Estimate(value, low, high, size)))

    def contrast(self, metric: Metric, party: str, selection: Selection) -> Difference:
        if (results := self.for_metric(metric)) is not self:
            return results.contrast(metric, party, selection)
        if self._is_plain(metric):
            return super().contrast(metric, party, selection)
        part, rest = (
            self.within(each)._figure(metric, (self.epoch, party)) for each in (selection, ~selection)
        )
        difference = self._difference(metric, part, rest, part.minus(rest))
        if (
            isinstance(metric, Rate)
            and metric.binomial
            and not (metric.is_macro(self.task) or np.isnan(difference.p))
        ):
            hits = [round(float(each.plain.value * each.plain.n)) for each in (part, rest)]
            return replace(difference, p=max(difference.p, fisher_p(hits, [part.plain.n, rest.plain.n])))
        return difference

    def default_metric(self) -> Metric:
        """Noise makes absent classes look rare, so a mean over the classes is the default only if known.

        A lopsided part of a binary task keeps it even so, since by accuracy a constant would win there.
        """
        metric = super().default_metric()
        if self.noisy and self.selection and self.run.binary and isinstance(self.task, Classification):
            return metric if self.class_sizes().all() else BALANCED_ACCURACY  # Noise can hide a rare class.
        if self.noisy and isinstance(self.task, Classification) and self.parties:
            models = [model for model in self._models if model in self._pool.models]
            unknown = np.isnan([self._figure(metric, model).plain.value for model in models])
            return (
                ACCURACY
                if (unknown.any() if isinstance(self.task, Multiclass) else unknown.all())
                else metric
            )
        return metric

    def baseline(self, metric: Metric) -> Baseline | None:
        """A summary tells the classes' sizes, and nothing else of the truth."""
        task = self.for_metric(metric).task
        return (
            super().baseline(metric)
            if isinstance(task, Classification) and not isinstance(task, OneLabel)
            else None
        )


@cached
def _figure(run: Run, task: Task, selection: Selection | None, metric: Metric, model: Model) -> NoisyEstimate:
    pool = Pool(run, task, selection)
    match metric:
        case Rate():
            return estimators.rate(pool, metric, model)
        case Area():
            return estimators.area(pool, metric, model)
        case Mean():
            return estimators.mean(pool, metric, model)
        case Median() | WorstTenth():
            return estimators.quantile(pool, metric, model)
        case Calibration():
            bins = ScoreBins(*estimators.score_sums(pool, model))
            swamped = 4 * Z * np.sqrt(np.sum(bins.noise)) > bins.size
            return NoisyEstimate.unknown() if swamped else NoisyEstimate(metric.of(bins))
    return NoisyEstimate.unknown()


def _bounded(estimate: Estimate, metric: Metric) -> Estimate:
    value, low, high = (np.clip(each, *metric.bounds) for each in estimate.arrays[:3])
    return Estimate(value, low, high, estimate.n)


@cached
def _parties(run: Run, epoch: int, value: str | None) -> tuple[str, ...]:
    counted = holders(run, value)
    return tuple(party.name for party in run.roster(epoch) if (epoch, party.name) in counted)


@cached
def _has_tables(run: Run) -> bool:
    return any(site.tables for site in run.summaries.values())


@cached
def _absent_sites(run: Run) -> tuple[str, ...]:
    """The sites that the server saw train or evaluate, and of which there are no counts."""
    if not (server := run.server):
        return ()
    parties = [server.party(name) for name in server.parties]
    sites = [party.site for party in parties if party.role is not Role.GLOBAL and party.site]
    sites += [site for party in parties for name in party.site_metrics for site in sites_with(server, name)]
    return tuple(site for site in dict.fromkeys(sites) if site not in run.summaries)
