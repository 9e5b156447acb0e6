"""Rules about a method over its seeds. One holds only if the whole 95% interval keeps to it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from fedvis.errors import FedvisError
from fedvis.features.compare.compute import Comparison, Question, compare, unsound
from fedvis.features.compare.statistics import pairwise_test
from fedvis.features.gate.measurement import check_sense
from fedvis.features.gate.rules import Rule, named_sites
from fedvis.features.gate.verdicts import Failure, Verdict
from fedvis.run import Run
from fedvis.run.metrics import Logged
from fedvis.run.task import task_of
from fedvis.words import counted, listed

_CONSTANT = "The seeds give no variation to test against."


def method_verdicts(run: Run, rule: Rule, question: Question) -> Iterator[Verdict]:
    """Try a rule. `question` holds what the whole gate was given, such as the grouping and the epoch."""
    sites = named_sites(rule.conditions)
    if rule.method is None:
        raise FedvisError('It does not say which method it is about. Add "for method NAME".')
    if rule.party or rule.against not in (None, "method") or rule.target or rule.scored:
        raise FedvisError(
            'A method is held to a number or to "method NAME", with no party, target rate or "among".'
        )
    if len(sites) < len(rule.conditions) or rule.each not in (None, "site"):
        raise FedvisError('A method is judged on all its data, "on site = NAME" or "on each site".')
    if len({*sites, question.site} - {None}) + bool(rule.each) > 1:
        raise FedvisError("It is about more than one site at once.")
    if rule.comparison in ("=", "!="):
        raise FedvisError("A mean over seeds is never exactly a number. Use <, <=, > or >=.")
    threshold = question.threshold if rule.threshold is None else rule.threshold
    question = replace(question, metric=rule.metric, threshold=threshold, positive=rule.positive)
    result = compare(run, replace(question, site=sites[0] if sites else question.site), False)
    own = result[rule.method].histories
    sample = next(iter(own)).run
    check_sense(
        sample,
        replace(rule, threshold=threshold) if result.metric.thresholded else rule,
        result.metric,
        task_of(sample, threshold, rule.positive),
    )
    if isinstance(metric := result.metric, Logged):  # A rule must not be taken in another unit than its own.
        if rule.metric not in (metric.source, metric.key):
            raise FedvisError(f'The runs have no "{rule.metric}". Write "{metric.source}", in its own unit.')
        if "%" in rule.text and result[rule.method].mean > 1:
            raise FedvisError(f"{metric.source} was not logged as a fraction. Leave out the %.")
    if not rule.each:
        yield _verdict(result, rule, None)
        return
    judged = [result[name] for name in (rule.method, rule.rival) if name is not None]
    names = dict.fromkeys(site for m in judged for history in m.histories.values() for site in history.sites)
    if not names:
        raise FedvisError(f"The runs of {rule.method} have no {rule.metric} by site.")
    for site in names:
        yield _verdict(compare(run, replace(question, site=site), False), rule, site)


def _verdict(result: Comparison, rule: Rule, site: str | None) -> Verdict:
    methods = [result[name] for name in (rule.method, rule.rival) if name is not None]
    ours, *others = methods
    if others == [ours]:
        raise FedvisError(f"It compares {ours.name} with itself.")
    if others:
        test = pairwise_test(ours.name, others[0].name, ours.finals, others[0].finals)
        value, low, high = test.difference, test.low, test.high
        words, basis = f"{test.a} less {test.b} is", f"{test.test}, {listed(test.seeds)} seeds"
    else:
        value, (low, high) = ours.mean, ours.final.interval
        words, basis = f"{ours.name} has", counted(ours.final.n, "seed")
    doubts = list(unsound(methods, result.question.epoch))
    failure = Failure.INCOMPLETE if doubts else None
    if math.isnan(low):
        single, failure = min(method.final.n for method in methods) < 2, Failure.UNDEFINED
        doubts.append("It takes two seeds or more to tell a method from its seed." if single else _CONSTANT)
    elif not rule.holds(value, value, rule.bound):
        failure = Failure.VALUE
    elif not rule.holds(low, high, rule.bound):
        failure = Failure.INTERVAL
        doubts.append("The mean keeps to the rule, but its interval does not. More seeds would narrow it.")
    remark = f"{words} {'n/a' if math.isnan(value) else f'{value:.4g}'}"
    if not math.isnan(low):
        remark += f" (95% interval {low:.4g} to {high:.4g}; {basis})"
    return Verdict(
        *(rule.text, not failure, value, rule.bound, low, high),
        slice=site and f"site = {site}",
        remark=" ".join([f"{remark}.", *doubts]),
        failure=failure,
    )
