"""The model that the findings are about, and the metric that they judge it by."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedvis.evaluation.evaluation import Checkpoint, Evaluation
from fedvis.evaluation.results import counted_parties, evaluation, metric_title
from fedvis.features.findings.deployed import as_deployed, deployed_name, personal_model
from fedvis.features.parties.compute import rankable
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, BALANCED_ACCURACY, Metric
from fedvis.run.task import Binary, Classification, Quantity, Task
from fedvis.view.selection import Selection


@dataclass(frozen=True)
class FinalModel:
    """The latest main global model with scores; in a run with none, the first of the `ranking`.

    Where sites have personal models, it is the party of `as_deployed` that joins them.
    """

    epoch: int
    party: str
    task: Task
    is_global: bool
    metric: Metric = ACCURACY
    metric_is_chosen: bool = False  # by the user. Otherwise each site gets the one that fits its classes.
    is_deployed: bool = False

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.epoch, self.party)

    @property
    def words(self) -> str:
        return "the deployed model" if self.is_deployed else self.party

    @property
    def has_given_threshold(self) -> bool:
        """Whether someone chose where two classes part, and so how their errors are traded."""
        return isinstance(self.task, Binary) and self.task != self.task.at(None)

    @property
    def at_default_threshold(self) -> "FinalModel":
        return replace(self, task=self.task.at(None))

    @property
    def metric_against_constant(self) -> Metric:
        """A given threshold may trade accuracy away on purpose. No constant gains in balanced accuracy."""
        return BALANCED_ACCURACY if self.has_given_threshold and not self.metric_is_chosen else self.metric

    def results(self, run: Run, selection: Selection | None = None) -> Evaluation:
        """Give the results of all parties in the final model's epoch."""
        return evaluation(as_deployed(run) if self.is_deployed else run, self.epoch, self.task, selection)

    def labelled(self, run: Run) -> int:
        """Count the instances that it is judged on. A value needs no label."""
        return self.results(run).labelled

    def scored(self, run: Run) -> int:
        """Count the labelled instances that it scored."""
        results = self.results(run)
        return int(results.scored()[results.parties.index(self.party)])

    def is_infinite(self, run: Run) -> bool:
        """Say whether its metric is infinite, as the mean of values is if one of them is."""
        if not isinstance(self.task, Quantity):
            return False
        return bool(np.isinf(self.results(run).estimate(self.metric, self.party).value))

    def at_site(self, run: Run, site: str | None) -> Checkpoint:
        """Give the model that a site deploys."""
        return (personal_model(run, self.epoch, site) if self.is_global else None) or self.checkpoint

    def metric_on(self, results: Evaluation) -> Metric:
        return self.metric if self.metric_is_chosen else results.default_metric()

    def title(self, run: Run, metric: Metric | None = None) -> str:
        return metric_title(run, metric or self.metric, self.task)

    def tells_classes(self, metric: Metric) -> bool:
        """Say whether a metric's figures tell the classes apart."""
        return metric.by_class and bool(self.task.classes)

    def class_weight(self, run: Run, index: int) -> float:
        """Give the share of the metric that rests on one class."""
        assert isinstance(self.task, Classification)
        sizes = self.results(run).class_sizes()
        balanced = self.metric is BALANCED_ACCURACY
        return float(1 / np.count_nonzero(sizes) if balanced else sizes[index] / sizes.sum())


def final_model(run: Run, task: Task, metric: Metric | None = None) -> FinalModel | None:
    """Choose the final model. One whose scores are all NaN is passed over, unless no other has any."""
    scored = (final for final in _candidates(run, task, metric) if final.scored(run))
    return next(scored, None) or next(_candidates(run, task, metric), None)


def _candidates(run: Run, task: Task, metric: Metric | None) -> Iterator[FinalModel]:
    def model(epoch: int, party: str | None) -> FinalModel:
        results = evaluation(run, epoch, task)
        own = metric or results.default_metric()
        return FinalModel(epoch, party or ranking(results, own)[0], task, bool(party), own, bool(metric))

    joined, name = as_deployed(run), deployed_name(run)
    for epoch in reversed(run.epochs):
        if name in counted_parties(joined, epoch, task):
            yield replace(model(epoch, name), is_deployed=True)
        if (main := run.main_global(epoch)) and main in counted_parties(run, epoch, task):
            yield model(epoch, main)
    for epoch in reversed(run.epochs):
        if counted_parties(run, epoch, task):
            yield model(epoch, None)


def ranking(results: Evaluation, metric: Metric) -> list[str]:
    """Rank the parties by a metric, without those that scored less than others did."""
    goodness = np.nan_to_num(results.measure(metric).value * (metric.sign or 1), nan=-np.inf)
    whole = rankable(results.run, results.scored())
    return [results.parties[row] for row in np.argsort(-goodness, kind="stable") if whole[row]]
