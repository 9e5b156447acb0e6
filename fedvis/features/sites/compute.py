"""One model on each site's data, and each site's gain. In a result, sites take the place of parties."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint, Evaluation
from fedvis.evaluation.results import evaluation, metric_title, usual_metric
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.confusion.compute import Confusions
from fedvis.features.curves.compute import Curves, Reliability, calibration, curves
from fedvis.features.performance.compute import Performance, site_performance
from fedvis.features.sites.models import measure_models, site_models
from fedvis.features.slices.compute import slices
from fedvis.kernels.calibration import ScoreBins
from fedvis.kernels.statistics import Difference, Estimate
from fedvis.progress import steps
from fedvis.run import Role, Run
from fedvis.run.metrics import BALANCED_ACCURACY, Logged, Metric
from fedvis.run.task import Classification, Task
from fedvis.run.views import viewed
from fedvis.view.selection import Selection, ValueIn, all_of
from fedvis.words import natural

MOST_SITES = 60  # that get an interval or a curve of their own, each of which takes a pass over the instances


def _at(site: str, selection: Selection | None) -> Selection | None:
    return all_of(selection, ValueIn("site", (site,)))


def has_one_class(results: Evaluation) -> bool:
    """Say whether the instances are all of one class, where no model can beat a constant."""
    return isinstance(results.task, Classification) and int(np.count_nonzero(results.class_sizes())) == 1


@cached
def fitting_metric(run: Run, task: Task) -> Metric:
    """Give the task's usual metric, or balanced accuracy if some site's classes are far from equal.

    By accuracy, a site's own model could win there by always saying the commoner class.
    """
    results = evaluation(run, task=task)
    own = (results.within(_at(site, None)).default_metric() for site in run.site_names[:MOST_SITES])
    return BALANCED_ACCURACY if BALANCED_ACCURACY in own else usual_metric(run, task)


def _narrowed(results: Evaluation, party: str) -> Run:
    """Give the run with only this party, so that no other is measured. A selection may need the others."""
    if party not in results.parties:
        raise MissingData(f"{party} has no results on the sites' data in epoch {results.epoch}.")
    return results.run if results.selection else viewed(results.run, parties=frozenset([party]))


@dataclass(frozen=True, eq=False)
class SiteValues:
    """A metric of one model at each site that has selected instances."""

    party: str
    metric: Metric
    name: str  # the metric in words
    sites: tuple[str, ...]
    estimate: Estimate  # (sites,)
    has_instances: bool  # behind the values


def on_each_site(
    run: Run, epoch: int, party: str, metric: Metric, task: Task, selection: Selection | None
) -> SiteValues:
    narrowed = _narrowed(evaluation(run, epoch, task, selection).for_metric(metric), party)
    table, known = slices(narrowed, epoch, "site", task, selection, metric), set(run.site_names)
    rows = [row for row, site in enumerate(table.labels) if site in known and table.sizes[row]]
    sites, estimate = (
        tuple(table.labels[row] for row in rows),
        table.estimate[rows, table.parties.index(party)],
    )
    return SiteValues(party, metric, table.name, sites, estimate, table.has_instances)


@cached
def site_history(
    run: Run, party: str, metric: Metric, task: Task, selection: Selection | None
) -> Performance:
    """Follow one model over the epochs, on each site's data."""
    if isinstance(metric, Logged):
        return site_performance(run, metric, party)

    def cells(epoch: int) -> tuple[Sequence[str], np.ndarray]:
        if party not in evaluation(run, epoch, task).parties_with(metric):
            return [], np.empty((0, 4))
        values = on_each_site(run, epoch, party, metric, task, selection)
        return values.sites, np.stack(values.estimate.arrays, axis=-1)

    sites = sorted(run.site_names, key=natural)
    table = SparseTable.gather(
        run.epochs, sites, map(cells, steps(run.epochs, "Scoring the sites")), (4,), float
    )
    if not len(table.values):
        raise MissingData(f"{party} has no {metric.name} on a site's data in any epoch.")
    value, low, high, n = table.values.T
    estimates = Estimate(value, low, high, np.nan_to_num(n).astype(np.int64))
    name = f"{metric_title(run, metric, task)} of {party}"
    return Performance(metric, name, task, None, table.with_values(value), estimates, estimates.n)


def _largest_sites(run: Run, epoch: int, task: Task, selection: Selection | None) -> list[str]:
    results, known = evaluation(run, epoch, task, selection), set(run.site_names)
    labels, (sizes, _) = results.partition("site").labels, results.slice_counts("site")
    largest = [
        labels[row] for row in np.argsort(-sizes, kind="stable") if sizes[row] and labels[row] in known
    ]
    if not largest:
        raise MissingData("No site has a labelled instance that is selected.")
    return sorted(largest[:MOST_SITES], key=natural)


@cached
def site_roc(
    run: Run, epoch: int, party: str, task: Task, selection: Selection | None
) -> tuple[Curves, Confusions]:
    """Give one model's curve on each site's data, and where its threshold lies on each."""
    run = _narrowed(evaluation(run, epoch, task, selection), party)
    sites = tuple(_largest_sites(run, epoch, task, selection))
    each = tuple(curves(run, epoch, task.at(None), _at(site, selection))[party] for site in sites)
    parts = (evaluation(run, epoch, task, _at(site, selection)) for site in sites)
    counts = np.array([part.counts()[part.parties.index(party)] for part in parts])
    now = Confusions(epoch, task, selection, sites, counts, has_instances=False, labelled=0)
    return Curves(epoch, sites, each, task, selection), now


@cached
def site_reliability(
    run: Run, epoch: int, party: str, task: Task, selection: Selection | None
) -> Reliability:
    """Give one model's observed and expected events at each site, by bin of the score."""
    run = _narrowed(evaluation(run, epoch, task, selection), party)
    sites = tuple(_largest_sites(run, epoch, task, selection))
    each = []
    for site in sites:
        result = calibration(run, epoch, task, _at(site, selection))
        if party not in result.parties:
            raise MissingData(f"{party} gave classes, not probabilities, so it has no calibration.")
        arrays = np.array(list(vars(result.bins[result.parties.index(party)]).values()))
        each.append(arrays[:, arrays[0] > 0])  # A summary fills few bins, and its curve must not break.
    bins = np.zeros((len(each[0]), len(sites), max(1, *(own.shape[1] for own in each))))
    for row, own in enumerate(each):
        bins[:, row, : own.shape[1]] = own
    return Reliability(epoch, task, selection, sites, ScoreBins(*bins), 0, has_instances=False)


@dataclass(frozen=True)
class SiteGain:
    site: str
    deployed: Checkpoint  # its personal model, or else the global one
    alone: Checkpoint
    difference: Difference  # the first less the second
    one_class: bool = False  # A constant would win at this site, so the difference is no gain or loss.


@dataclass(frozen=True)
class SiteGains:
    metric: Metric
    name: str  # the metric in words
    rival: Role  # STANDALONE, or LOCAL if no site has trained alone
    gains: tuple[SiteGain, ...]  # the least first
    compared: int  # sites, also those that are not listed
    ahead: int  # those at which the deployed model has the better value, by however little


@cached
def site_gains(run: Run, epoch: int, metric: Metric, task: Task, selection: Selection | None) -> SiteGains:
    """Set what each site deploys against what it would have alone, paired on its own instances."""
    models, name = site_models(run, epoch, metric), metric_title(run, metric, task)
    rival = Role.STANDALONE if any(role is Role.STANDALONE for _, role in models) else Role.LOCAL
    pairs = {
        site: (deployed, models[site, rival])
        for site, role in models
        if role is rival
        and (deployed := models.get((site, Role.PERSONAL)) or models.get((site, Role.GLOBAL)))
    }
    if not (sites := sorted(pairs, key=natural)):
        raise MissingData(
            "No site has results of both the global model and a model of its own. To see what it gains, "
            'evaluate there what it would have without the federation, with role="standalone".'
        )
    sides = [
        measure_models(run, metric, task, [pairs[s][side] for s in sites], sites, selection)
        for side in (0, 1)
    ]
    gains = (sides[0].value - sides[1].value) * (metric.sign or 1)
    listed = []
    for row in steps(np.argsort(gains, kind="stable")[:MOST_SITES].tolist(), "Comparing at the sites"):
        results, pair = evaluation(run, epoch, task, _at(sites[row], selection)), pairs[sites[row]]
        one_class = not isinstance(metric, Logged) and has_one_class(
            evaluation(run, epoch, task, _at(sites[row], None))
        )
        listed.append(SiteGain(sites[row], *pair, results.compare(metric, *pair), one_class))
    paired = np.array([gain.difference.gap.value for gain in listed]) * (metric.sign or 1)
    if np.isnan(paired).all():
        raise MissingData(f"At no site is the {name} known for both its own model and the federation's.")
    paired[[gain.one_class for gain in listed]] = np.nan
    gains = paired if len(sites) <= MOST_SITES else gains  # The paired figures are the ones that show.
    ranked = tuple(listed[row] for row in np.argsort(paired, kind="stable"))
    return SiteGains(metric, name, rival, ranked, len(sites), int(np.sum(gains > 0)))
