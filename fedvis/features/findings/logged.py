"""Findings of a run that has logged metrics and nothing else.

Without instances there is nothing to test on, so each finding states what was logged, and says so.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedvis.evaluation.evaluation import Checkpoint, site_metrics
from fedvis.evaluation.results import evaluation, offered_metrics
from fedvis.features.federation.compute import STRAGGLER_FACTOR, costs
from fedvis.features.findings.finding import (
    GRAVE,
    ONE_SEED,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
)
from fedvis.features.findings.personal import personal_gain
from fedvis.features.performance.compute import site_performance
from fedvis.features.weights.compute import local_parties
from fedvis.run import Role, Run
from fedvis.run.metrics import Logged
from fedvis.run.task import task_of
from fedvis.words import counted, listed

_LEAST_SHARE = 0.03  # of a value: a smaller difference is not worth a sentence
_NOISE = 5  # times the scatter from epoch to epoch, which a decline must exceed
_FEWEST_EPOCHS = 6  # to tell that scatter
_UNTESTED = "These are logged values with no instances behind them, so chance is not ruled out."


@dataclass(frozen=True)
class LoggedGap(Evidence):
    metric: str
    subject: str  # a site, or a party
    value: float
    reference: float  # what it is set against


@dataclass(frozen=True)
class _Criterion:
    """The metric that the findings go by, and the global model where it last has it."""

    metric: Logged
    model: Checkpoint | None

    def worse(self, value: float, reference: float) -> float:
        """Say by how much a value is worse than another, or 0 if that is too little to mention."""
        gap = reference - value if self.metric.higher_is_better else value - reference
        return gap if gap > _LEAST_SHARE * abs(reference) else 0

    def finding(
        self,
        kind: str,
        headline: str,
        detail: str,
        gap: tuple[str, float, float],
        epoch: int,
        share: float = 1,
    ) -> Finding:
        """Make a finding of a gap in the metric, which concerns this `share` of the sites."""
        view, evidence = FindingView(epoch=epoch, metric=self.metric.key), LoggedGap(self.metric.source, *gap)
        cost = self.worse(*gap[1:]) * share
        return Finding(
            kind, headline, f"{detail} {_UNTESTED}", view, evidence, cost=cost, discloses=Disclosure()
        )


def logged_findings(run: Run, chosen: Logged | None = None) -> tuple[str, list[Finding | NullResult]]:
    """Give a sentence on the final model, and the answers. Both are empty without a metric of quality."""
    offered = offered_metrics(run, task_of(run)).values()
    metric = chosen or next(
        (m for m in offered if isinstance(m, Logged) and m.higher_is_better is not None), None
    )
    roles = Counter(run.party(name).role for name in run.parties)
    if roles[Role.GLOBAL] > 1 and not roles[Role.LOCAL]:
        headline = f"These are {len(run.parties):,} models of several runs, and no one federation."
        return "", [Finding("gap", headline, ONE_SEED, cost=GRAVE, discloses=Disclosure())]
    if not metric:
        return "", []
    models = (Checkpoint(epoch, run.main_global(epoch) or "") for epoch in reversed(run.epochs))
    final = next((m for m in models if m.party in evaluation(run, m.epoch).parties_with(metric)), None)
    criterion = _Criterion(metric, final)
    answers = [
        *_decline(run, criterion),
        *personal_gain(run, metric, task_of(run)),
        *_federating(run, criterion),
        *_worst(run, criterion),
        *_straggler(run),
    ]
    return _summary(run, criterion), answers


def _own(run: Run, metric: Logged, model: Checkpoint) -> float:
    values = (
        party.metrics.get(metric.source) for party in run.roster(model.epoch) if party.name == model.party
    )
    return next((value for value in values if value is not None), math.nan)


def _on_sites(run: Run, metric: Logged, model: Checkpoint | None) -> dict[str, float]:
    values = site_metrics(run, metric.source).get(model.epoch, {}).get(model.party, {}) if model else {}
    return {site: value for site, value in values.items() if math.isfinite(value)}


def _summary(run: Run, criterion: _Criterion) -> str:
    metric, model = criterion.metric, criterion.model
    if not model:
        return f"No global model has a {metric.name}, so only the clients' own models are compared."
    own, sites = _own(run, metric, model), _on_sites(run, metric, model).values()
    parts = [] if math.isnan(own) else [f"of {own:.4g}"]
    parts += [f"from {min(sites):.4g} to {max(sites):.4g} on {counted(len(sites), 'site')}"] if sites else []
    return f"At epoch {model.epoch}, {model.party} has a {metric.name} {', and '.join(parts) or 'of NaN'}."


def _decline(run: Run, criterion: _Criterion) -> Iterator[Finding | NullResult]:
    """Look for a decline. A running median keeps one lucky epoch from counting as the best."""
    metric, model = criterion.metric, criterion.model
    if not model:
        return
    series = _series(run, metric, model)
    if len(series) < _FEWEST_EPOCHS:
        yield NullResult(
            f"To tell a decline from scatter takes {metric.source} in {_FEWEST_EPOCHS} epochs.", False
        )
        return
    epochs, values = list(series), np.array(list(series.values()))
    smooth = np.median(sliding_window_view(values, 3), axis=1)
    best = int(smooth.argmax() if metric.higher_is_better else smooth.argmin())
    best += values[best : best + 3].tolist().index(smooth[best])
    scatter = np.median(np.abs(np.diff(values, 2))) / 1.65  # the standard deviation, if the noise is normal
    if criterion.worse(values[-1], values[best]) <= _NOISE * scatter:
        bar = f"both {_LEAST_SHARE:.0%} and {_NOISE} times its scatter between epochs"
        yield NullResult(f"The {metric.name} has not declined by {bar}.")
        return
    yield criterion.finding(
        "decline",
        f"The {metric.name} of {model.party} has worsened from {values[best]:.4g} at epoch {epochs[best]} "
        f"to {values[-1]:.4g} at epoch {epochs[-1]}.",
        f"From epoch to epoch it scatters by about {scatter:.2g}.",
        (model.party, values[-1], values[best]),
        epochs[best],
    )


def _series(run: Run, metric: Logged, final: Checkpoint) -> dict[int, float]:
    """Give a model's own values by epoch, or else their mean over the sites where all of them have one."""
    values = np.array([_own(run, metric, Checkpoint(epoch, final.party)) for epoch in run.epochs])
    if np.isnan(values).all() and _on_sites(run, metric, final):
        table = site_performance(run, metric, final.party).table
        sums, sizes = (np.bincount(table.rows, weights, len(run.epochs)) for weights in (table.values, None))
        values = np.where(sizes == len(table.present), sums / len(table.present), np.nan)
    return {
        epoch: value for epoch, value in zip(run.epochs, values.tolist(), strict=True) if math.isfinite(value)
    }


def _worst(run: Run, criterion: _Criterion) -> Iterator[Finding | NullResult]:
    """Find the site where the global model does worst, or else the client whose own model does."""
    metric, model = criterion.metric, criterion.model
    if model and (values := _on_sites(run, metric, model)):
        epoch, kind, whose = model.epoch, "site", f"On its data {model.party} has"
    else:
        kind, whose = "client", "Its own model has"
        by_epoch = ((epoch, _of_clients(run, metric, epoch)) for epoch in reversed(run.epochs))
        epoch, values = next((pair for pair in by_epoch if pair[1]), (0, {}))
    if len(values) < 2:
        return
    worst = (min if metric.higher_is_better else max)(values, key=values.__getitem__)
    value = values.pop(worst)
    if not criterion.worse(value, others := float(np.median(list(values.values())))):
        bar = f"{_LEAST_SHARE:.0%} worse than the others' median"
        yield NullResult(f"No {kind} is more than {bar} in {metric.name}.")
        return
    detail = f"{whose} a {metric.name} of {value:.4g} at epoch {epoch}. The others' median is {others:.4g}."
    yield criterion.finding(
        "worst-site",
        f"The worst {kind} is {worst}.",
        detail,
        (worst, value, others),
        epoch,
        1 / (len(values) + 1),
    )


def _of_clients(run: Run, metric: Logged, epoch: int) -> dict[str, float]:
    values = {party.name: party.metrics.get(metric.source, math.nan) for party in local_parties(run, epoch)}
    return {name: value for name, value in values.items() if math.isfinite(value)}


def _federating(run: Run, criterion: _Criterion) -> Iterator[Finding | NullResult]:
    """Ask whether federating paid. Only a standalone model tells, as a local one began as the global."""
    metric, model = criterion.metric, criterion.model
    shared, own = _on_sites(run, metric, model), {}
    for parties in site_metrics(run, metric.source).values():  # Each model counts as it was last evaluated.
        for party in map(run.party, parties):
            if party.site in shared and math.isfinite(value := parties[party.name].get(party.site, math.nan)):
                own[party.role, party.site] = value
    personal = {site: value for (role, site), value in own.items() if role is Role.PERSONAL}
    shared |= personal  # Such a site deploys its personal model, so that is what federating brought it.
    alone = any(role is Role.STANDALONE for role, _ in own)
    own_by_site = {
        site: v
        for (role, site), v in own.items()
        if role is (Role.STANDALONE if alone else Role.LOCAL) and (alone or site not in personal)
    }
    if not alone:
        need = "the metric of a standalone model and of the global one on that site's data"
        yield NullResult(f"To tell whether federating paid for a site takes {need}.", False)
    if not model:
        return
    losses = {site: criterion.worse(shared[site], value) for site, value in own_by_site.items()}
    gains = {site: criterion.worse(value, shared[site]) for site, value in own_by_site.items() if alone}
    lost = "federating did not pay for" if alone else f"the local model beats {model.party} at"
    for kind, gaps, verb in (("site-loses", losses, lost), ("site-gains", gains, "federating paid for")):
        if sites := sorted(filter(gaps.get, gaps), key=gaps.__getitem__, reverse=True):
            site, theirs = sites[0], own_by_site[sites[0]]
            detail = (
                f"On the data of {site}, its {'standalone' if alone else 'local'} model has {theirs:.4g} "
                f"and {'its personal one' if site in personal else model.party} {shared[site]:.4g}."
            )
            headline = f"By the {metric.name}, {verb} {listed(sites, 4)}."
            yield criterion.finding(
                kind, headline, detail, (site, shared[site], theirs), model.epoch, len(sites) / len(shared)
            )
    if alone and not any(losses.values()):
        deployed = "its personal one" if personal else model.party
        yield NullResult(
            f"No site's standalone model is more than {_LEAST_SHARE:.0%} better than {deployed}."
        )


@dataclass(frozen=True)
class Straggler(Evidence):
    party: str
    slow_epochs: int
    timed_epochs: int


def _straggler(run: Run) -> Iterator[Finding | NullResult]:
    if all(len(_of_clients(run, Logged.named("seconds"), epoch)) < 2 for epoch in run.epochs):
        return
    times = costs(run, "seconds")
    slow, timed = (
        times.table.where(times.straggling).sizes,
        times.table.where(np.isfinite(times.table.values)).sizes,
    )
    if not len(rows := np.flatnonzero((slow > timed / 2) & (slow > 1))):
        yield NullResult(f"No party usually takes over {STRAGGLER_FACTOR} times the others' median time.")
        return
    row, parties = rows[slow[rows].argmax()], times.table.parties
    names = listed([parties[at] for at in (row, *rows)], 4)
    yield Finding(
        "straggler",
        f"{names} {'are stragglers' if len(rows) > 1 else 'is a straggler'}.",
        f"In {slow[row]:,} of its {timed[row]:,} epochs, {parties[row]} took over {STRAGGLER_FACTOR} "
        f"times the others' median in {times.name}.",
        FindingView("federation"),
        Straggler(parties[row], int(slow[row]), int(timed[row])),
        discloses=Disclosure(),
    )
