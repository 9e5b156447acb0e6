"""The value that a rule is about, with what it rests on and what it leaves out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.evaluation import Checkpoint, Evaluation, site_metrics, site_of, sites_with, task_for
from fedvis.evaluation.masks import mask
from fedvis.evaluation.results import counted_parties, evaluation, metric_of, metric_title
from fedvis.evaluation.scores import chosen_epoch, hard_parties, instance_losses
from fedvis.features.federation.compute import group_words
from fedvis.features.findings.deployed import as_deployed, deployed_name
from fedvis.features.gate.conditions import selection_of, sites_without_instances
from fedvis.features.gate.rules import Condition, DecisionRule, Rule, TargetRate, condition_words, named_sites
from fedvis.features.gate.thresholds import UNDEFINED, JudgedModel, rate_name
from fedvis.features.performance.compute import is_by_site
from fedvis.features.personalisation.compute import is_personalised, personalisation
from fedvis.kernels.statistics import Estimate
from fedvis.run import Run
from fedvis.run.compare import members
from fedvis.run.metrics import LOG_LOSS, MOST_LOSS, Area, Logged, Metric, Rate
from fedvis.run.quantity_metrics import PassRate
from fedvis.run.task import Binary, Quantity, Task, task_of
from fedvis.view.selection import Selection, ValueIn, all_of, parts_of
from fedvis.words import counted, listed, spelled_as


@dataclass(frozen=True)
class Measured:
    party: str
    epoch: int
    estimate: Estimate
    remarks: list[str]
    unscored: list[str]  # what the value leaves out
    scored: int = 0  # labelled instances in the slice
    basis: str = ""
    metric: Metric | None = None
    selection: Selection | None = None
    model: JudgedModel | None = None  # None for a logged value

    @property
    def is_inexact(self) -> bool:
        """Whether the same instances could have given another value: by noise, or by their order in a bin.

        Tables without noise still round scores and values at random, and sample groups and weights.
        """
        if not self.model:
            return False
        results = self.model.results(self.selection)
        if results.noisy or (isinstance(self.metric, Area) and not results.exact_curves):
            return True
        sites = [] if results.has_instances else results.run.summaries.values()
        return any(site.tables and (site.sampled or not isinstance(self.metric, Rate)) for site in sites)

    @property
    def noise(self) -> Estimate:
        """The value with the interval of the privacy noise alone, which is a point where there is none."""
        if self.model and self.metric and self.is_inexact:
            if isinstance(self.metric, Area):  # Only its whole interval allows for the order within the bins.
                return self.estimate
            return self.model.estimate(self.metric, self.selection, noise=True)
        return replace(self.estimate, low=self.estimate.value, high=self.estimate.value)

    @property
    def threshold(self) -> float | None:
        """The threshold at which the instances were judged, if the metric takes one and they share it."""
        if not (self.model and self.metric and self.metric.thresholded):
            return None
        if not self.model.target:
            return self.model.task.threshold
        points = list(self.model.points(self.selection).values())
        return points[0].threshold if len(points) == 1 and points[0] else None

    @property
    def in_sample(self) -> bool:
        """Whether a threshold was found, on instances that it is judged on."""
        return bool(
            self.model and not np.isnan(self.estimate.value) and self.model.is_in_sample(self.selection)
        )


def measure(
    run: Run,
    epoch: int,
    rule: Rule,
    conditions: Sequence[Condition],
    default: DecisionRule,
    shared: Selection | None = None,
) -> Measured:
    """Measure a rule's model on a slice, within the `shared` instances that its rival has scored."""
    party, usual = judged_party(run, epoch, rule), task_of(run, None, rule.positive)
    metric = metric_of(run, rule.metric, usual)
    task = task_for(run, metric, usual)
    if rule.party is None:
        epoch, party = _own_model(run, epoch, metric, conditions) or (epoch, party)
    if metric.thresholded and task is usual and rule.threshold is None and not rule.target:
        if isinstance(default, TargetRate):
            rule = replace(rule, target=default)
        elif task.threshold_name:
            rule = replace(rule, threshold=default)
    check_sense(run, rule, metric, task)
    if rule.threshold is not None:
        task = task_of(run, rule.threshold, rule.positive, metric.value)
    logged_only = set(sites_with(run, rule.metric)) - set(run.site_names) if run.site is None else set()
    site = next(iter(named_sites(conditions)), None)
    if site in logged_only and not isinstance(metric, Logged):
        if rule.ends or rule.target or rule.threshold is not None or conditions[1:]:
            return unmeasured(
                party, epoch, f"{site} logged a single number, with no interval, threshold or slice"
            )
        metric = Logged.named(rule.metric, run)
    if isinstance(metric, Logged):
        return replace(_logged(run, epoch, party, metric, conditions), metric=metric)
    sliced = all_of(*(selection_of(run, party, condition) for condition in conditions))
    model, selection = JudgedModel(run, epoch, party, task, rule.target), all_of(sliced, shared)
    estimate, results = model.estimate(metric, selection), model.results(selection)
    if lack := model.lack(selection):
        remarks = [lack if np.isnan(estimate.value) else _threshold_words(model, selection)]
    else:
        remarks = [_threshold_words(model, selection)] if model.target else _remarks(results, metric, party)
        if np.isnan(estimate.value):
            hidden = ", or the privacy noise hides it" * results.noisy
            remarks.append(f"the {metric_title(run, metric, task)} is undefined here{hidden}")
        if party not in counted_parties(run, epoch, task):
            earlier = (at for at in reversed(run.epochs) if party in counted_parties(run, at, task))
            if (last := next(earlier, None)) is not None:
                remarks.append(f"to judge its last results, give --epoch {last}")
    if not np.isnan(estimate.value) and model.is_in_sample(selection):
        remarks.append(_in_sample_words(model, selection))
    tuned_on = [model.tuning_set(site) for site in model.points(selection)]
    unscored = next(filter(None, (_unscored(model.results(each), party) for each in (sliced, *tuned_on))), [])
    if site is None and not unscored and (left_out := sites_without_instances(run)):
        # Their own value of this metric could break the rule. Any other is no sign that they have one.
        (unscored if logged_only else remarks).append(f"it leaves out {listed(left_out)}, with no instances")
    scored, among = _scored(results, party), model.results(sliced).labelled
    basis = _instances_words(model, conditions, scored, among, results.noisy) if estimate.n else ""
    if isinstance(metric, Rate) and metric.among and isinstance(task, Binary) and 0 < estimate.n < scored:
        article = "about" if results.noisy else "the"
        basis = f"{article} {counted(int(estimate.n), metric.among)} among {basis}"
    if basis and run.groups is not None:
        basis += f", in {counted(results.units, 'group')}"
    return Measured(party, epoch, estimate, remarks, unscored, scored, basis, metric, selection, model)


def unmeasured(party: str, epoch: int, why: str) -> Measured:
    return Measured(party, epoch, UNDEFINED, [why], [])


def _scored(results: Evaluation, party: str) -> int:
    return int(results.scored()[results.parties.index(party)]) if party in results.parties else 0


def _remarks(results: Evaluation, metric: Metric, party: str) -> list[str]:
    """Say what another tool would do differently."""
    run, task = results.run, results.task
    if isinstance(task, Quantity) and metric.thresholded:
        return [f"an instance passes with {task.condition()}" if task.value else task.condition()]
    if task.positive is not None and isinstance(metric, Rate):
        return [
            "by the likeliest class" if task.threshold is None else f"at the threshold {task.threshold:.9g}"
        ]
    if metric is LOG_LOSS and party in set(results.parties) - hard_parties(run, results.epoch):
        losses = instance_losses(run, results.epoch, party, task)[mask(run, results.selection)]
        if capped := int(np.count_nonzero(np.isclose(losses, MOST_LOSS))):
            return [
                f"the loss is capped at {MOST_LOSS:.1f} on {counted(capped, 'instance')} whose true class "
                "scores 0 or nearly, so other tools may give more"
            ]
    return []


def _threshold_words(model: JudgedModel, selection: Selection | None) -> str:
    rate, points = model.target_rate, model.points(selection)
    name = f"{'an' if rate.key in ('fpr', 'fnr') else 'a'} {rate_name(rate)}"
    own = _digits(model.estimate(rate, selection))
    if len(points) != 1:
        each = listed(f"{point.threshold:.4g} at {site}" for site, point in points.items() if point)
        return f"at each site's own threshold ({each or 'none'}), which gives {name} of {own}"
    ((site, point),) = points.items()
    assert point and model.target
    where = (
        "a threshold on the logits" if math.isnan(point.threshold) else f"the threshold {point.threshold:.9g}"
    )
    if {*parts_of(selection)} != {*parts_of(model.tuning_set(site))}:
        tuned_on = "those that it was set on" if site or model.target.set_on else "all"
        own += f" on these instances and {_digits(rate(point.counts))} on {tuned_on}"
    return f"at {where}, which gives {name} of {own}"


def _in_sample_words(model: JudgedModel, selection: Selection | None) -> str:
    rate = model.target_rate
    estimate = model.estimate(rate, selection)
    worst, side = (estimate.low, "low") if rate.higher_is_better else (estimate.high, "high")
    risk = (
        "" if np.isnan(worst) else f", so on new ones the {rate_name(rate)} may be as {side} as {worst:.3g}"
    )
    return f"the threshold was chosen on instances that it is judged on{risk}"


def _digits(estimate: Estimate) -> str:
    return "n/a" if np.isnan(estimate.value) else f"{estimate.value:.3g}"


def _logged(run: Run, epoch: int, party: str, metric: Logged, conditions: Sequence[Condition]) -> Measured:
    """The party's own value, or the one that was logged `on` the rule's site."""
    sites = named_sites(conditions)
    known, name = sites_with(run, metric.source), metric_title(run, metric, task_of(run))
    if len(sites) < len(conditions) or len(sites) > bool(known):
        raise FedvisError(
            f'"{metric.source}" was logged for whole parties, so it has no value on a selection.'
        )
    site = spelled_as(sites[0], known) if sites else run.site if known else None
    if site is None and is_by_site(run, metric):
        raise FedvisError(f'{metric.source} was logged on the sites\' data. Ask for it "on each site".')
    model = JudgedModel(run, epoch, party, task_of(run))
    estimate = model.estimate(metric, None if site is None else ValueIn("site", (site,)))
    if np.isnan(estimate.value) and site is None and party in site_metrics(run, metric.source).get(epoch, ()):
        return unmeasured(party, epoch, 'in this epoch it was logged by site alone; add "on each site"')
    if np.isnan(estimate.value):
        lack = (
            f"{site} logged no {metric.source} of it in epoch {epoch}"
            if site
            else f"the {name} is undefined here"
        )
        return unmeasured(party, epoch, lack)
    return Measured(party, epoch, estimate, [name], [], basis=f"the data of {site}" if site else "")


def _instances_words(
    model: JudgedModel, conditions: Sequence[Condition], scored: int, among: int, noisy: bool
) -> str:
    run = model.run
    sort = "scored " if scored < among else "labelled " if model.results().labelled < run.evaluated else ""
    some = counted(scored, f"{sort}instance") + group_words(run) * noisy
    some += "" if run.site is None else f" of {run.site}"
    article = "about" if noisy else "all" if 1 < scored == among and not conditions else "the"
    if not conditions:
        return f"{article} {some}"
    return f"{article} {some} with {condition_words(conditions)}"


def _unscored(results: Evaluation, party: str) -> list[str]:
    def count(within: Evaluation) -> int:
        return within.labelled - _scored(within, party)

    if results.absent_sites and results.run.site is None and site_of(results.selection) is None:
        return [f"{listed(results.absent_sites)} took part and sent no results"]
    if (left := count(results)) <= 0:
        return []
    # A summary is all that a site gave, so the site is whom to ask.
    short = [site for site in results.run.summaries if count(results.within(ValueIn("site", (site,)))) > 0]
    where = f" at {listed(short)}" if short else ""
    whole = counted(results.labelled, "labelled instance")
    return [f"{left:,} of {whole} {'has' if left == 1 else 'have'} no score{where}"]


def final_epoch(run: Run, party: str | None = None) -> int:
    """Give the last epoch. For a federated party, later ones with no such party do not count."""
    last = chosen_epoch(run, None)
    if party is not None and party in run.parties and not run.party(party).role.is_federated:
        return last
    federated = (at for at in reversed(run.epochs) if any(p.role.is_federated for p in run.roster(at)))
    return next(federated, last)


def as_judged(run: Run, rule: Rule) -> Run:
    """Join the sites' personal models into one party, for a rule that names no other and can use it."""
    if rule.party not in (None, deployed_name(run)) or (joined := as_deployed(run)) is run:
        return run
    return (
        run if isinstance(metric_of(run, rule.metric, task_of(run, None, rule.positive)), Logged) else joined
    )


def _own_model(run: Run, epoch: int, metric: Metric, conditions: Sequence[Condition]) -> Checkpoint | None:
    """Give the personal model of the rule's site, where there are no instances to join such models on."""
    if not is_personalised(run) or run.compared or deployed_name(run) in run.parties:
        return None
    try:
        models = personalisation(run, epoch, metric, task_of(run, value=metric.value))
    except MissingData:  # Only the global model has this metric.
        return None
    if (site := next(iter(named_sites(conditions)), run.site)) is None:
        raise FedvisError(
            "The sites deploy personal models, whose results cannot be pooled here. "
            'Add "on each site", or name the global model with "for".'
        )
    return dict(zip(models.sites, models.models, strict=True)).get(spelled_as(site, models.sites), [None])[0]


def judged_party(run: Run, epoch: int, rule: Rule) -> str:
    """Choose the rule's party, or else the joined personal models, the main global one or the only one."""
    if rule.party is not None:
        return run.party(spelled_as(rule.party, run.parties)).name
    if len(members(run)) > 1:
        cause, names = "It does not say which run it is about", run.parties
    elif any(party.name == deployed_name(run) for party in run.roster(epoch)):
        return deployed_name(run)
    elif main := run.main_global(epoch):
        return main
    elif len(run.parties) == 1:
        return run.parties[0]
    elif (whole := next((at for at in reversed(run.epochs) if run.main_global(at)), None)) is not None:
        why = "" if run.finished else f", and is unfinished: {run.interruption}"
        raise FedvisError(
            f"{run.name} has no global model in epoch {epoch}{why}.\n"
            f"To judge its last one, give --epoch {whole}."
        )
    else:
        cause = f"It names no party, and {run.name} has no global model in epoch {epoch}"
        names = [party.name for party in run.roster(epoch)] or run.parties
    if not names:
        raise FedvisError(f"{run.name} has no party.")
    way_out = f"Say which one is meant, as in --require \"{rule.text} for '{names[0]}'\""
    if len(members(run)) > 1:
        way_out += ', or judge all the seeds of one "for method NAME"'
    elif run.sources and not run.compared:
        way_out += f", or for all rules with --global-party '{names[0]}'"
    raise FedvisError(f"{cause}. There {'are' if names[1:] else 'is'} {listed(names, 10)}.\n{way_out}.")


def check_sense(run: Run, rule: Rule, metric: Metric, task: Task) -> None:
    """Refuse a rule that would pass, or be tried, in another sense than its author's."""
    takes_threshold = metric.thresholded and task.threshold_name
    if (rule.threshold is not None and not takes_threshold) or (rule.target and not metric.thresholded):
        raise FedvisError(f"Here {rule.metric} does not depend on a threshold.{_class_hint(run, task)}")
    if rule.target and not isinstance(task, Binary):
        raise FedvisError(f"A threshold for a {rule.target.rate} takes two sides.{_class_hint(run, task)}")
    if isinstance(metric, PassRate) and rule.threshold is None:
        raise FedvisError(
            f'It does not say which instances pass. Give the {task.threshold_name} as "at threshold NUMBER".'
        )
    if rule.ends and isinstance(metric, Logged) and rule.method is None:
        raise FedvisError(f"{metric.source} was logged as a single number, so it has no interval.")
    low, high = metric.bounds
    for number in (rule.bound, *[rule.ceiling] * math.isfinite(rule.ceiling)):
        if math.isfinite(high) and not (low - high if rule.against else low) <= number <= high:
            raise FedvisError(
                f"{rule.metric} lies from {low} to {high}. For a percentage, write {number:g}%."
            )
    # Only the interval of tables allows for the order within their bins.
    has_tables = any(site.tables for site in run.summaries.values())
    if isinstance(metric, Area) and not (evaluation(run).exact_curves or has_tables):
        raise FedvisError(f"Counts do not give the exact {metric.name}. Ask for the recall at an FPR.")


def _class_hint(run: Run, task: Task) -> str:
    return ' Add "for class NAME".' if run.classes and not isinstance(task, Binary) else ""
