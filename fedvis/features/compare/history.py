"""One run's metric in each epoch, and at each site in the end, whatever the run holds."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.evaluation.cache import cached, cached_by_epoch
from fedvis.evaluation.evaluation import Evaluation
from fedvis.evaluation.results import (
    evaluation,
    logged_metrics,
    metric_of,
    offered_metrics,
    usual_metric,
)
from fedvis.features.personalisation.compute import is_personalised
from fedvis.run import Party, Role, Run
from fedvis.run.metrics import Logged, Metric, metric_named
from fedvis.run.quantity_metrics import PassRate, share_right
from fedvis.run.task import Task, task_of
from fedvis.run.views import viewed
from fedvis.view.selection import ValueIn

POOLED, OVER_SITES, OVER_PARTIES = "", "the unweighted mean over sites", "the unweighted mean over parties"
DEPLOYED = "the unweighted mean over sites of what each deploys"


class UnknownMetric(FedvisError):
    """One run lacks the metric. Any other fault in a run stops the whole comparison."""


@dataclass(frozen=True, eq=False)
class MetricHistory:
    metric: Metric
    task: Task
    values: dict[int, float]  # by epoch, in order; NaN where the model was evaluated and has no value
    sites: dict[str, float]  # in the last of these epochs
    basis: str = POOLED
    partial: bool = False  # in the end, some labelled instances have no score
    ends_early: bool = False  # The model is in later epochs too, but was not evaluated there.
    cut_short: bool = False  # The run is unfinished and behind the others, so its last value is no result.

    @property
    def final(self) -> float:
        return math.nan if self.cut_short else next(reversed(self.values.values()), math.nan)


def metric_keys(runs: Collection[Run]) -> list[str]:
    """List the runs' metrics: the task's usual one, then those that more runs have, and training's last."""
    usual = {usual_metric(run, task_of(run)).key for run in runs if run.epochs}
    counts = Counter(key for run in runs for key in offered_metrics(run, task_of(run)))
    return sorted(counts, key=lambda key: (key not in usual, -counts[key], "train" in key.lower()))


def _metric(run: Run, name: str, task: Task) -> Metric:
    """Take "accuracy" also for the one logged name, such as test_acc, that has it and is not of training."""
    wanted = {"acc", "accuracy"} if name.lower() in ("acc", "accuracy") else {name.lower()}
    words = {own: set(re.split(r"[\W_]+", own.lower())) for own in logged_metrics(run)}
    fitting = [own for own in words if words[own] & wanted and not words[own] & {"train", "std"}]
    if len(fitting) == 1 and name not in words and not (run.evaluated and metric_named(name)):
        return Logged.named(fitting[0], run)
    try:
        return metric_of(run, name, task)
    except FedvisError as error:
        raise UnknownMetric(str(error)) from None


@cached
def metric_history(
    run: Run,
    name: str,
    threshold: float | None,
    positive: str | int | None,
    site: str | None,
    until: int | None,
    by_site: bool = False,
) -> MetricHistory:
    """Follow the main global model. If it has no value, the mean over sites or parties stands in.

    With `by_site`, follow what each site deploys, if the run has values by site.
    """
    metric = _metric(run, name, task_of(run, None, positive))
    task = task_of(run, threshold, positive, metric.value)
    epochs = [n for n in run.epochs if until is None or n <= until]
    if isinstance(metric, PassRate) and threshold is None:
        raise FedvisError(
            f"Each run would set its own pass line for {metric.name}. Give one with --threshold."
        )
    if by_site and (deployed := _deployed(run, metric, task, site, epochs)).values:
        history = deployed
    elif isinstance(metric, Logged):
        history = _logged(run, metric, task, site, epochs)
    else:
        history = _computed(run, metric, task, site, epochs)
    last = max(history.values, default=math.inf)
    later = (epoch for epoch in epochs if epoch > last)
    return replace(history, ends_early=any(_models(run, epoch) for epoch in later))


def _models(run: Run, epoch: int) -> list[Party]:
    """Give the main global model or, in a run that has none, every party."""
    roster, main = run.roster(epoch), run.main_global(epoch)
    return [party for party in roster if party.name == main] if _has_global(run) else list(roster)


@cached
def _has_global(run: Run) -> bool:
    return any(run.main_global(epoch) for epoch in run.epochs)


def _deployed(run: Run, metric: Metric, task: Task, site: str | None, epochs: list[int]) -> MetricHistory:
    """Take each site's personal model or else the global one, as last evaluated on that site's data."""
    latest: dict[Role, dict[str, float]] = {Role.GLOBAL: {}, Role.PERSONAL: {}}
    values, sites, partial = {}, dict[str, float](), False
    for epoch in epochs:
        if pairs := [pair for pair in _deployments(run, epoch, metric, task) if site in (None, pair[1])]:
            measured, partial = _on_sites(run, epoch, metric, task, pairs)
            for (party, own), value in zip(pairs, measured, strict=True):
                latest[party.role][own] = value
            sites = latest[Role.GLOBAL] | latest[Role.PERSONAL]
            values[epoch] = _mean(list(sites.values()))
    if is_personalised(run) and not latest[Role.PERSONAL] and site is None:
        values = {}  # Only the global model has values by site.
    return MetricHistory(metric, task, values, sites if site is None else {}, DEPLOYED, partial)


def _deployments(run: Run, epoch: int, metric: Metric, task: Task) -> list[tuple[Party, str]]:
    """List the global model with each site that it has a value on, and each personal one with its own."""
    main = run.main_global(epoch)
    models = [p for p in run.roster(epoch) if p.name == main or p.role is Role.PERSONAL]
    if isinstance(metric, Logged):
        shared = [(p, s) for p in models if p.name == main for s in p.site_metrics.get(metric.source, {})]
        return shared + [(p, s) for p in models if p.name != main for s in _own_values([p], metric.source)]
    scored = set(evaluation(run, epoch, task).parties)
    sites = set(run.site_names)
    return [
        (party, own)
        for party in models
        for own in (run.site_names if party.name == main else [party.site or ""])
        if party.name in scored and own in sites
    ]


def _on_sites(
    run: Run, epoch: int, metric: Metric, task: Task, pairs: Sequence[tuple[Party, str]]
) -> tuple[list[float], bool]:
    """Measure each party on its site. Also say whether one left some of that site's instances unscored."""
    if isinstance(metric, Logged):
        key = metric.source
        return [p.site_metrics.get(key, {}).get(own, p.metrics.get(key, math.nan)) for p, own in pairs], False
    names, sites = [party.name for party, _ in pairs], [own for _, own in pairs]
    measured = evaluation(run, epoch, task).measure_on_sites(metric, names, sites)
    scored = evaluation(run, epoch, task).measure_on_sites(share_right(run, task), names, sites).n
    sizes = _site_sizes(run)
    return measured.value.tolist(), any(n < sizes[own] for n, own in zip(scored, sites, strict=True))


@cached
def _site_sizes(run: Run) -> dict[str, int]:
    codes = run.column("site").values[run.known]
    return dict(
        zip(run.site_names, np.bincount(codes[codes >= 0], minlength=len(run.site_names)), strict=True)
    )


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if len(values) else math.nan


def _logged(run: Run, metric: Logged, task: Task, site: str | None, epochs: list[int]) -> MetricHistory:
    key, models = metric.source, {epoch: _models(run, epoch) for epoch in epochs}
    pooled = {n: own[0].metrics[key] for n, own in models.items() if len(own) == 1 and key in own[0].metrics}
    parts = {n: dict(own[0].site_metrics.get(key, {})) for n, own in models.items() if len(own) == 1}
    basis = OVER_SITES
    if not pooled and not any(parts.values()):
        rosters = {
            n: [p for p in run.roster(n) if p.role is not Role.STANDALONE] or run.roster(n) for n in epochs
        }
        parts, basis = {n: _own_values(roster, key) for n, roster in rosters.items()}, OVER_PARTIES
    if site is not None:
        return MetricHistory(metric, task, {n: own[site] for n, own in parts.items() if site in own}, {})
    values = pooled or {n: _mean(list(own.values())) for n, own in parts.items() if own}
    return MetricHistory(
        metric, task, values, parts.get(max(values, default=-1), {}), POOLED if pooled else basis
    )


def _own_values(parties: Iterable[Party], key: str) -> dict[str, float]:
    """Give, by site, what its party logged or else scored on that site's data."""
    own = {
        p.site or p.name: p.metrics.get(key, p.site_metrics.get(key, {}).get(p.site or "")) for p in parties
    }
    return {site: value for site, value in own.items() if value is not None}


def _computed(run: Run, metric: Metric, task: Task, site: str | None, epochs: list[int]) -> MetricHistory:
    models = {epoch: [party.name for party in _models(run, epoch)] for epoch in epochs}
    names = frozenset(name for own in models.values() for name in own)
    view = viewed(run, parties=names) if run.size else run  # The other parties' scores are never read.
    models = {
        n: own for n in epochs if (own := [p for p in evaluation(view, n, task).parties if p in models[n]])
    }
    if not models or (site is not None and site not in run.site_names):
        return MetricHistory(metric, task, {}, {})
    values = {n: _value(view, n, metric, task, site, tuple(own)) for n, own in models.items()}
    last = tuple(models[epoch := max(models)])
    sites = {own: _value(view, epoch, metric, task, own, last) for own in run.site_names if site is None}
    results = _evaluation(view, epoch, task, site)
    scored = results.scored()[[results.parties.index(name) for name in last]]
    basis = OVER_PARTIES if last[1:] else POOLED
    return MetricHistory(metric, task, values, sites, basis, bool(scored.min() < results.labelled))


def _evaluation(run: Run, epoch: int, task: Task, site: str | None) -> Evaluation:
    return evaluation(run, epoch, task, None if site is None else ValueIn("site", (site,)))


@cached_by_epoch
def _value(
    run: Run, epoch: int, metric: Metric, task: Task, site: str | None, models: tuple[str, ...]
) -> float:
    results = _evaluation(run, epoch, task, site)
    return _mean(results.measure(metric).value[[results.parties.index(name) for name in models]].tolist())
