"""The evaluation of a run that holds its instances."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint, Evaluation, Partition, R, one_vs_rest, slice_keys
from fedvis.evaluation.masks import bits, count, mask
from fedvis.evaluation.scores import (
    chosen_epoch,
    correctness,
    decisions,
    ground_truth,
    lacks_low_scores,
    own_outputs,
    party_row,
    passing_scores,
    predictions,
    require_decisions,
    require_low_scores,
    scored_parties,
    target_bits,
    task_labels,
)
from fedvis.evaluation.values import binned, values
from fedvis.kernels import outcomes
from fedvis.kernels.arrays import Bits, Counts, Floats, Reals, Rows
from fedvis.kernels.calibration import EDGES, ScoreBins
from fedvis.kernels.counting import calibration_sums, class_sums, tally, within
from fedvis.kernels.curves import Curve
from fedvis.kernels.influence import paired_gap, unpaired_gap
from fedvis.kernels.outcomes import Decisions, unpack
from fedvis.kernels.statistics import Difference, Estimate, wilson
from fedvis.kernels.threads import CHUNK, parallel_chunks, parallel_map
from fedvis.run import Run
from fedvis.run.metrics import (
    ACCURACY,
    BALANCED_ACCURACY,
    Area,
    Calibration,
    Logged,
    Loss,
    Metric,
    Rate,
    Recalibration,
)
from fedvis.run.observations import Observations
from fedvis.run.quantity_metrics import Statistic
from fedvis.run.scores import EpochScores
from fedvis.run.task import Binary, Classification, Labels, OneLabel, Task, Truth
from fedvis.view.selection import Selection, ValueIn

_RANGES, _CATEGORIES = 10, 250  # slices of a number, and of names
_SIDES = {"": (0, 1), "positive": (0,), "negative": (1,)}  # of `target_bits`, by what a rate is `among`
_LARGE_SIDE = 1_000  # instances
_UNTESTED = Difference(wilson(0, 0), wilson(0, 0), wilson(0, 0), np.nan)


@dataclass(frozen=True)
class InstanceEvaluation(Evaluation):
    kinds = Rate, Area, Loss, Calibration, Recalibration, Statistic, Logged
    has_instances = True

    def require(self) -> None:
        epoch = chosen_epoch(self.run, self.epoch)
        if scored_parties(self.run, epoch, self.task):
            return
        outputs = "predictions" if self.run.targets is not None else "scores"
        advice = f"Log {outputs}=, or weights= with the Recorder's model=."
        if self.task.value:
            outputs, advice = f'the value "{self.task.value}"', "Log values=."
        for other in sorted(self.run.epochs, key=lambda other: abs(other - epoch)):
            if scored_parties(self.run, other, self.task):
                advice = f"The nearest epoch with results is {other}."
                break
        raise MissingData(f"No party has {outputs} in epoch {epoch}. {advice}")

    def answers(self, metric: Metric) -> bool:
        lacks = metric.needs_probabilities and lacks_low_scores(self.run, self.task)
        return not lacks and super().answers(metric)

    @property
    def independent(self) -> bool:
        return self.run.groups is None and self.run.sample_weight is None

    @property
    def parties(self) -> tuple[str, ...]:
        return scored_parties(self.run, self.epoch, self.task)

    @property
    def size(self) -> int:
        return count(self.run, self.selection)

    @property
    def labelled(self) -> int:
        return int(outcomes.count(np.bitwise_or(*self.target_bits)))

    @property
    def units(self) -> int:
        groups = self.run.groups
        return self.labelled if groups is None else int(np.count_nonzero(np.bincount(groups[self.rows])))

    def scored(self) -> Counts:
        if "_all_scores" in vars(self) and self._all_scores.complete:  # Nothing need be read again.
            return np.full(len(self.parties), self.labelled)
        return super().scored()

    def class_sizes(self) -> Counts:
        if self.selection is None and len(self.rows) == self.run.size:
            return self.run.class_sizes
        if (matrix := self.run.label_matrix) is not None:
            return np.count_nonzero(matrix[self.labels >= 0] > 0, axis=0)
        return np.bincount(
            within(self.run.labels, self.labels >= 0) + 1, minlength=len(self.run.classes) + 1
        )[1:]

    @cached_property
    def target_bits(self) -> tuple[Bits, Bits]:
        """The selected instances that a perfect model says yes to, and those that it says no to."""
        positives, negatives = target_bits(self.run, self.task)
        if self.selection is None:
            return positives, negatives
        chosen = bits(self.run, self.selection)
        return positives & chosen, negatives & chosen

    @property
    def labels(self) -> Labels:
        """(instances,), -1 outside the selection."""
        return _selected_labels(self.run, self.task.at(None), self.selection)

    @property
    def rows(self) -> Rows:
        """The selected instances that count: their truth is known, and their weight is not 0."""
        return _counted_rows(self.run, self.task.at(None), self.selection)

    @property
    def _predictions(self) -> NDArray[np.int16]:
        return predictions(self.run, self.epoch)

    @cached_property
    def _all_scores(self) -> EpochScores:
        return passing_scores(self.run, self.epoch, self.task)

    @cached_property
    def _scores(self) -> Floats:
        return self.task.score(self._all_scores, ground_truth(self.run, self.task)).values

    @cached_property
    def _confidences(self) -> Floats:
        return np.take_along_axis(self._all_scores.values, self._predictions[..., None], axis=-1)[..., 0]

    def _log_odds(self, row: int) -> Floats | None:
        log_odds = self.run.log_odds(self.epoch, self._all_scores.parties[row], self._all_scores.values[row])
        return log_odds if log_odds is None or self.run.binary else log_odds[:, self.task.positive]

    def counts(self) -> Counts:
        return self.task.count(decisions(self.run, self.epoch, self.task), *self.target_bits)

    def observe(self, outputs: Floats) -> Observations:
        """Keep, of (models, instances) outputs, the instances that count."""
        whole = Observations(
            self.task, outputs, ground_truth(self.run, self.task), _weights(self.run), self.run.groups
        )
        return whole if len(self.rows) == self.run.size else whole.take(self.rows)

    def _is_plain(self, metric: Metric) -> bool:
        """Whether the quick passes over bits and sorted scores give this metric."""
        if isinstance(metric, Logged) or self.from_counts(metric):
            return True
        is_quick = isinstance(self.task, Classification) and not isinstance(metric, Loss | Recalibration)
        return self.independent and is_quick

    def measure(self, metric: Metric) -> Estimate:
        if (own := self.for_metric(metric)) is not self:
            return own.measure(metric)
        if self._is_plain(metric):
            return super().measure(metric)
        if not (self.parties and len(self.rows)):
            return wilson(*np.zeros((2, len(self.parties))))
        outputs = self._all_scores.values

        def estimate(start: int, stop: int) -> NDArray:
            own = self._ranked(
                metric, outputs[start:stop], [(self.epoch, p) for p in self.parties[start:stop]]
            )
            return np.array(metric.estimate(self.observe(own)).arrays)

        at_a_time = max(CHUNK // (len(self.rows) * outputs[0, 0].size), 1)
        value, low, high, n = np.hstack(parallel_chunks(estimate, len(outputs), at_a_time))
        hard = [self._lacks(metric, Checkpoint(self.epoch, party)) for party in self.parties]
        return Estimate(value, low, high, n.astype(np.int64)).without(np.array(hard))

    def _lacks(self, metric: Metric, model: Checkpoint) -> bool:
        """Whether the metric needs probabilities, and the model gave classes."""
        return metric.needs_probabilities and self.run._member(*model).hard

    def _ranked(self, metric: Metric, outputs: Floats, models: Sequence[tuple[int, str]]) -> Floats:
        """For a metric of ranks, log-odds replace the scores that single precision has made equal."""
        (require_low_scores if metric.needs_probabilities else require_decisions)(self.run, self.task)
        if not isinstance(metric, Area):
            return outputs
        known = [self.run.log_odds(*model, own) for model, own in zip(models, outputs, strict=True)]
        return np.array([own if odds is None else odds for own, odds in zip(outputs, known, strict=True)])

    def _outputs(self, metric: Metric, *models: Checkpoint) -> Floats | None:
        """The outputs of some models, as a copy. None if any of them has no value of the metric."""
        if any(party not in scored_parties(self.run, epoch, self.task) for epoch, party in models):
            return None
        if any(self._lacks(metric, model) for model in models):
            return None
        outputs = np.concatenate([own_outputs(self.run, *model, self.task).values for model in models])
        return self._ranked(metric, outputs, models)

    def estimate(self, metric: Metric, party: str) -> Estimate:
        """Where each party costs a pass over the instances, only this one is measured."""
        if (own := self.for_metric(metric)) is not self:
            return own.estimate(metric, party)
        if self._is_plain(metric):
            return super().estimate(metric, party)
        outputs = self._outputs(metric, Checkpoint(self.epoch, party))
        return wilson(0, 0) if outputs is None else _estimate(metric, self.observe(outputs))

    def compare(self, metric: Metric, first: Checkpoint, second: Checkpoint) -> Difference:
        if (own := self.for_metric(metric)) is not self:
            return own.compare(metric, first, second)
        if isinstance(metric, Logged):
            return super().compare(metric, first, second)
        if self.from_counts(metric) and (difference := self._compare_counts(metric, first, second)):
            return difference
        if (outputs := self._outputs(metric, first, second)) is None:
            return _UNTESTED
        np.copyto(outputs, np.nan, where=np.isnan(outputs).any(axis=0))
        observed = self.observe(outputs)
        ours, theirs = (observed.of_models(slice(row, row + 1)) for row in (0, 1))
        estimates = _estimate(metric, ours), _estimate(metric, theirs)
        if isinstance(metric, Calibration) or not len(self.rows):  # Its intervals allow for its bias.
            return Difference.of_intervals(*estimates)
        gap, p = paired_gap(metric.linearise(ours), metric.linearise(theirs), observed.groups)
        span = metric.bounds[1] - metric.bounds[0]
        gap = replace(gap, low=np.maximum(gap.low, -span), high=np.minimum(gap.high, span))
        return Difference(*estimates, gap, p)

    def _compare_counts(self, metric: Rate, first: Checkpoint, second: Checkpoint) -> Difference | None:
        """Compare from bits alone where they tell: a plain share, or the mean of two large sides."""
        if any(party not in scored_parties(self.run, epoch, self.task) for epoch, party in (first, second)):
            return _UNTESTED
        if metric.binomial and metric.among in _SIDES:
            among = np.bitwise_or.reduce([self.target_bits[side] for side in _SIDES[metric.among]])
            return self._paired_shares(self._pairs(first, second, among), metric)
        if metric is not BALANCED_ACCURACY:
            return None
        tables = [self._pairs(first, second, side) for side in self.target_bits]
        if min(map(sum, tables)) < _LARGE_SIDE:
            return None
        return Difference.of_mean([self._paired_shares(table, metric) for table in tables])

    def contrast(self, metric: Metric, party: str, selection: Selection) -> Difference:
        if (own := self.for_metric(metric)) is not self:
            return own.contrast(metric, party, selection)
        if isinstance(metric, Logged | Calibration) or (self.from_counts(metric) and metric.binomial):
            return super().contrast(metric, party, selection)
        if (outputs := self._outputs(metric, Checkpoint(self.epoch, party))) is None:
            return _UNTESTED
        whole, inside = self.observe(outputs), mask(self.run, selection)[self.rows]
        rows = np.flatnonzero(inside), np.flatnonzero(~inside)
        part, rest = map(whole.take, rows)
        estimates = _estimate(metric, part), _estimate(metric, rest)
        if inside.all() or not inside.any():
            return Difference.of_intervals(*estimates)
        groups = None if whole.groups is None else whole.groups[np.concatenate(rows)]
        gap = unpaired_gap(metric.linearise(part), metric.linearise(rest), metric.linearise(whole), groups)
        return Difference(*estimates, *gap)

    def _weighted_truth(self) -> tuple[Truth, Reals]:
        truth, weights = ground_truth(self.run, self.task)[self.rows], _weights(self.run)[self.rows]
        if not isinstance(self.task, Classification):
            return truth, weights
        sums = np.bincount(truth, weights).astype(float)
        return np.flatnonzero(sums).astype(np.int16), sums[sums > 0]

    def measure_on_sites(self, metric: Metric, parties: Sequence[str], sites: Sequence[str]) -> Estimate:
        """Just these pairs are measured, and not every party on every site."""
        if not self._is_plain(metric):
            pairs = zip(parties, sites, strict=True)
            return Estimate.stacked(
                self.within(ValueIn("site", (site,))).estimate(metric, party) for party, site in pairs
            )
        if not self.from_counts(metric):
            return super().measure_on_sites(metric, parties, sites)
        whole = decisions(self.run, self.epoch, self.task)
        rows = [party_row(self.run, self.epoch, party, self.task) for party in parties]
        decided = Decisions(whole.yes[rows], None if whole.scored is None else whole.scored[rows])
        owned = np.array([bits(self.run, ValueIn("site", (site,))) for site in sites])
        return metric(self.task.count(decided, *(side & owned for side in self.target_bits)))

    def class_counts(self) -> Counts:
        labels, classes = self.labels, len(self.run.classes)
        sums = parallel_map(lambda row: class_sums(row, labels, classes), list(self._predictions))
        return one_vs_rest(*np.stack(sums, axis=1))

    def confusion_matrix(self, party: str) -> Counts:
        predicted, size = self._predictions[party_row(self.run, self.epoch, party)], len(self.run.classes)
        cells = (self.labels.astype(np.int32) * size + predicted)[(predicted | self.labels) >= 0]
        return np.bincount(cells, minlength=size**2).reshape(size, size)

    def curves(self, digest: Callable[[Curve], R]) -> list[R]:
        require_low_scores(self.run, self.task)
        scores, target = self._scores, self.task.target(self.labels)

        def digests(start: int, stop: int) -> list[R]:
            return [digest(Curve.of(scores[row], target, self._log_odds(row))) for row in range(start, stop)]

        at_a_time = max(CHUNK // max(len(target), 1), 1)  # Threads that share small rows only wait.
        return [each for part in parallel_chunks(digests, len(scores), at_a_time) for each in part]

    def score_bins(self) -> ScoreBins:
        require_low_scores(self.run, self.task)
        if not self.independent:
            return self.observe(self._all_scores.values).score_bins()
        if isinstance(self.task, Binary):
            scores, events = self._scores, [self.task.target(self.labels)] * len(self._scores)
        else:
            unknown = -(self.labels < 0).view(np.int8)
            scores = self._confidences
            events = list(np.equal(self._predictions, self.labels).view(np.int8) | unknown)
        sums = parallel_map(lambda row: calibration_sums(*row, EDGES), list(zip(scores, events, strict=True)))
        return ScoreBins(*np.moveaxis(np.array(sums), -1, 0))

    def paired(self, first: Checkpoint, second: Checkpoint) -> Counts:
        return self._pairs(first, second, bits(self.run, self.selection))

    def _pairs(self, first: Checkpoint, second: Checkpoint, among: Bits) -> Counts:
        ours, theirs = (correctness(self.run, *model, self.task) for model in (first, second))
        return outcomes.count(np.array([a & b & among for a in ours for b in theirs]))

    def site_sizes(self, party: str) -> Counts:
        """A task without classes counts as one of a single class."""
        run, labels = self.run, task_labels(self.run, self.task)
        shape = len(run.site_names) + 1, max(len(run.classes), 2 * isinstance(self.task, OneLabel), 1)
        scored = unpack(np.bitwise_or(*correctness(run, self.epoch, party, self.task)), run.size)
        cells = run.column("site").values % shape[0] * shape[1] + labels
        sizes = [np.bincount(cells[kept], minlength=shape[0] * shape[1]) for kept in (labels >= 0, scored)]
        return np.reshape(sizes, (2, *shape))

    def partition(self, by: str, metric: Metric = ACCURACY) -> Partition:
        key = None if isinstance(metric, Logged) else slice_keys(self.run)[by]
        return super().partition(by, metric) if key is None else _partition(self.run, *key)

    def slice_counts(self, by: str) -> tuple[Counts, Counts]:
        """Only set bits cost time, so the wrong are counted, and the right are what they leave."""
        if self.partition(by).codes is None:
            return super().slice_counts(by)
        decided, tallies = decisions(self.run, self.epoch, self.task), partial(_tallies, self.partition(by))
        totals = _slice_sizes(self.run, by, self.task.at(None), self.selection)
        wrong = [tallies(each) for each in self.task.split(decided, *self.target_bits)[1::2]]
        scored = [
            totals[:, side, None]
            if decided.scored is None
            else tallies(decided.scored & self.target_bits[side])
            for side in range(len(wrong))
        ]
        # The errors of a side lie opposite it: FP and FN, for the positives and the negatives.
        cells = [
            (total - missed, false) for total, missed, false in zip(scored, wrong[::-1], wrong, strict=True)
        ]
        return totals.sum(axis=1), np.stack([cell for pair in cells for cell in pair], axis=-1)

    def split(self, by: str, metric: Metric) -> list[Evaluation]:
        """One sort gathers every slice, where a selection for each would pass over all instances."""
        if (own := self.for_metric(metric)) is not self:
            return own.split(by, metric)
        partition = self.partition(by, metric)
        if partition.codes is None:
            return super().split(by, metric)
        ends = np.bincount(partition.codes, minlength=len(partition.labels)).cumsum()
        parts = np.split(np.argsort(partition.codes, kind="stable"), ends[:-1])
        part = partial(
            _Slice, self.run, self.epoch, self.task, whole=self, whole_log_odds=cache(self._log_odds)
        )
        return [part(members=rows) for rows in parts]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Slice(InstanceEvaluation):
    """Some rows of an evaluation, for the metrics that take more than `slice_counts`."""

    whole: InstanceEvaluation
    members: Rows
    whole_log_odds: Callable[[int], Floats | None]

    @property
    def labels(self) -> Labels:
        return self.whole.labels[self.members]

    @cached_property
    def rows(self) -> Rows:
        return _weighty(self.run, self.members[self.labels >= 0])

    @property
    def _all_scores(self) -> EpochScores:
        return self.whole._all_scores

    @cached_property
    def target_bits(self) -> tuple[Bits, Bits]:
        inside = np.zeros(self.run.size, bool)
        inside[self.members] = True
        positives, negatives = self.whole.target_bits
        return positives & outcomes.pack(inside), negatives & outcomes.pack(inside)

    @property
    def _predictions(self) -> NDArray[np.int16]:
        return self.whole._predictions.take(self.members, axis=1)

    @property
    def _scores(self) -> Floats:
        return self.whole._scores.take(self.members, axis=1)

    @property
    def _confidences(self) -> Floats:
        return self.whole._confidences.take(self.members, axis=1)

    def _log_odds(self, row: int) -> Floats | None:
        log_odds = self.whole_log_odds(row)
        return None if log_odds is None else log_odds[self.members]


def _estimate(metric: Metric, observed: Observations) -> Estimate:
    return metric.estimate(observed)[0] if len(observed.weights) else wilson(0, 0)


@cached
def _selected_labels(run: Run, task: Task, selection: Selection | None) -> Labels:
    return within(task_labels(run, task), mask(run, selection))


@cached
def _weights(run: Run) -> Reals:
    """Each instance's weight, scaled to at most 1 so that no sum of them overflows."""
    return (
        np.ones(run.size) if run.sample_weight is None else run.sample_weight / (run.sample_weight.max() or 1)
    )


def _weighty(run: Run, rows: Rows) -> Rows:
    return rows if run.sample_weight is None else rows[_weights(run)[rows] > 0]


@cached
def _counted_rows(run: Run, task: Task, selection: Selection | None) -> Rows:
    return _weighty(run, np.flatnonzero((task_labels(run, task) >= 0) & mask(run, selection)))


@cached
def _partition(run: Run, name: str, feature: bool) -> Partition:
    bins = binned(
        run, name, feature, _RANGES if values(run, name, feature).categories is None else _CATEGORIES
    )
    return Partition(bins.labels, bins.selections, bins.codes.astype(np.int16))


def _tallies(partition: Partition, rows: Iterable[Bits]) -> Counts:
    """(slices, rows): how many instances of each slice are in each set."""
    codes, size = partition.codes, len(partition.labels)
    assert codes is not None
    return np.transpose(parallel_map(lambda row: tally(row, codes, size), list(rows)))


@cached
def _slice_sizes(run: Run, by: str, task: Task, selection: Selection | None) -> Counts:
    instances = InstanceEvaluation(run, 0, task, selection)
    return _tallies(instances.partition(by), instances.target_bits)
