"""A model at its operating point: a given threshold, or one chosen for a rate, for all sites or for each."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Evaluation
from fedvis.evaluation.results import evaluation
from fedvis.evaluation.scores import hard_parties
from fedvis.features.gate.conditions import selection_of
from fedvis.features.gate.rules import TargetRate
from fedvis.kernels.arrays import Counts
from fedvis.kernels.curves import Curve, OperatingPoint
from fedvis.kernels.statistics import Estimate, wilson
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, FNR, FPR, Metric, Rate, metric_named
from fedvis.run.task import Task
from fedvis.run.views import with_only
from fedvis.view.selection import ScoreRange, Selection, ValueIn, all_of, parts_of
from fedvis.words import listed

UNDEFINED = wilson(0, 0)


@dataclass(frozen=True)
class JudgedModel:
    """A party in an epoch, with the way in which its scores become decisions."""

    run: Run
    epoch: int
    party: str
    task: Task  # Its threshold holds unless there is a `target`.
    target: TargetRate | None = None

    def results(self, selection: Selection | None = None) -> Evaluation:
        return evaluation(self.run, self.epoch, self.task, selection)

    def own_results(self, selection: Selection | None = None) -> Evaluation:
        """Give the results without the other parties, each of which would cost a pass over the scores."""
        needs_others = any(isinstance(part, ScoreRange) for part in parts_of(selection))
        return evaluation(self.run if needs_others else self._alone, self.epoch, self.task, selection)

    @cached_property
    def _alone(self) -> Run:
        results = self.results()
        return with_only(self.run, self.party) if results.has_instances and results.parties[1:] else self.run

    @property
    def target_rate(self) -> Rate:
        rate = self.target and metric_named(self.target.rate)
        assert isinstance(rate, Rate)
        return rate

    def tuning_set(self, site: str | None = None) -> Selection | None:
        """Select the instances that a threshold is chosen on."""
        conditions = self.target.set_on if self.target else ()
        selections = (selection_of(self.run, self.party, condition) for condition in conditions)
        return all_of(*selections, _of_site(site))

    def is_in_sample(self, selection: Selection | None) -> bool:
        """Say whether a threshold was chosen on some of the selected instances."""
        return bool(self.target and self.results(all_of(selection, self.tuning_set())).labelled)

    def points(self, selection: Selection | None = None) -> dict[str | None, OperatingPoint | None]:
        """Choose the threshold of each site among the selected instances, or under None that of all."""
        if not self.target:
            return {}
        if self.run.sample_weight is not None:
            raise FedvisError("A threshold is not chosen on weighted instances. Give it as a number.")
        sites = self._sites(selection) if self.target.per_site else [None]
        rate = self.target_rate
        level = self.target.level if rate.key in ("fpr", "recall") else 1 - self.target.level
        model = self.epoch, self.party, self.task.at(None)
        return {site: _point(self._alone, *model, self.tuning_set(site), rate.among, level) for site in sites}

    def _sites(self, selection: Selection | None) -> list[str]:
        if not self.run.site_names:
            raise FedvisError(f'"per site" takes a column site, and {self.run.name} has none.')
        sites = list(self.run.site_names)
        for part in parts_of(selection):  # A rule on each of many sites must not count at all of them.
            if isinstance(part, ValueIn) and (part.name, part.feature) == ("site", False):
                sites = [site for site in sites if site in part.values]
        sizes = {site: self.results(all_of(selection, _of_site(site))).labelled for site in sites}
        if (without := self.results(selection).labelled - sum(sizes.values())) > 0:
            raise FedvisError(f'"per site" gives no threshold to the {without:,} instances of no site.')
        return [site for site, size in sizes.items() if size]

    def estimate(self, metric: Metric, selection: Selection | None = None, noise: bool = False) -> Estimate:
        """Measure it on the selected instances, each at its own threshold. It is NaN where one has none.

        With `noise`, the interval is that of the privacy noise alone.
        """
        if not (self.target and isinstance(metric, Rate)):
            return _of_party(self.own_results(selection), metric, self.party, noise)
        if (parts := self._parts(selection)) is None:
            # Where scores round to the same number, the log-odds may still part the tuning set.
            (site, point), *others = self.points(selection).items()
            same = {*parts_of(selection)} == {*parts_of(self.tuning_set(site))} and not others
            return metric(point.counts) if point and same and point.tp + point.fp else UNDEFINED
        if len(parts) < 2:
            return _of_party(parts[0], metric, self.party, noise) if parts else UNDEFINED
        if all(part.from_counts(metric) for part in parts):
            return metric(self._summed(parts))
        if not (metric.among or metric is ACCURACY) or self.run.sample_weight is not None:
            raise MissingData(f'Here the {metric.name} cannot be pooled over thresholds. Add "on each site".')
        return _pooled(Estimate.stacked(_of_party(part, metric, self.party, noise) for part in parts))

    def counts(self, selection: Selection | None = None) -> Counts | None:
        """Count the task's outcomes, each instance at its own threshold. It is None where one has none."""
        parts = self._parts(selection) if self.target else [self.results(selection)]
        return self._summed(parts) if parts else None

    def _summed(self, parts: list[Evaluation]) -> Counts:
        return np.sum([part.counts()[part.parties.index(self.party)] for part in parts], axis=0)

    def _parts(self, selection: Selection | None) -> list[Evaluation] | None:
        """Divide the selected instances by their thresholds. It is None if some have none."""
        thresholds = {site: p.threshold if p else math.nan for site, p in self.points(selection).items()}
        if any(map(math.isnan, thresholds.values())):
            return None
        return [
            replace(self.own_results(all_of(selection, _of_site(site))), task=self.task.at(threshold))
            for site, threshold in thresholds.items()
        ]

    def lack(self, selection: Selection | None) -> str:
        """Say why some of the selected instances have no threshold. It is empty if all have one."""
        points = self.points(selection)
        if not (unset := {site: p for site, p in points.items() if p is None or math.isnan(p.threshold)}):
            return ""
        name, where = rate_name(self.target_rate), f" at {listed(unset)}" * (None not in unset)
        if all(point and point.tp + point.fp for point in unset.values()):
            return f"only a threshold on the logits gives that {name}{where}; try no slice"
        if any(self.results(self.tuning_set(site)).noisy for site in unset):
            return f"no threshold of the summaries gives that {name}{where} beyond their noise"
        return f"no threshold gives that {name}{where}; it takes enough scored {self.target_rate.among}s"


def rate_name(rate: Rate) -> str:
    return {"fpr": "FPR", "fnr": "FNR", "recall": "sensitivity"}.get(rate.key, rate.name)


def _of_site(site: str | None) -> Selection | None:
    return None if site is None else ValueIn("site", (site,))


def _of_party(results: Evaluation, metric: Metric, party: str, noise: bool) -> Estimate:
    if party not in (parties := results.parties_with(metric)):
        return UNDEFINED
    return results.noise(metric)[parties.index(party)] if noise else results.estimate(metric, party)


def _pooled(shares: Estimate) -> Estimate:
    """Pool independent shares by their sizes. Margins add in squares (Zou and Donner 2008)."""
    shares = shares[shares.n > 0]
    weights = shares.n / shares.n.sum()
    value = np.asarray(weights @ shares.value if len(weights) else np.nan)
    below, above = (np.linalg.norm(weights * (end - shares.value)) for end in (shares.low, shares.high))
    return Estimate(value, value - below, value + above, shares.n.sum())


@cached
def _point(
    run: Run, epoch: int, party: str, task: Task, selection: Selection | None, among: str, level: float
) -> OperatingPoint | None:
    """`level` is the true-positive rate if it is counted `among` positives, else the false-positive rate."""
    results, find = (
        evaluation(run, epoch, task, selection),
        Curve.at_tpr if among == "positive" else Curve.at_fpr,
    )
    if party not in results.parties or party in hard_parties(run, epoch):
        return None
    row = results.parties.index(party)
    if not results.noisy:
        return results.curves(lambda curve: find(curve, level))[row]
    # The curve is noisy too, so the threshold must keep to the rate over the whole interval of the noise.
    curve, rate = results.curves(lambda curve: curve)[row], FNR if among == "positive" else FPR
    most, points = 1 - level if among == "positive" else level, range(1, len(curve.thresholds) - 1)
    for point in points if among == "positive" else reversed(points):
        at = replace(results, task=task.at(threshold := curve.threshold(point)))
        if at.noise(rate)[row].high <= most:
            return OperatingPoint(
                threshold, *map(int, (curve.tp[point], curve.fp[point], curve.tp[-1], curve.fp[-1]))
            )
    return None
