"""Holds a run to rules. An undefined value or a missing score fails its rule; an unknown name is an error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.errors import FedvisError
from fedvis.queries.gate.conditions import rule_slices
from fedvis.queries.gate.measuring import Measured, measure
from fedvis.queries.gate.rules import HOLDS, NoSuspects, Rule, parse_rule
from fedvis.queries.scores import chosen_epoch
from fedvis.run import Run
from fedvis.run.at_site import at_site


@dataclass(frozen=True)
class Verdict:
    rule: str
    passed: bool
    value: float = math.nan
    bound: float = math.nan
    low: float = math.nan  # the value's 95% interval
    high: float = math.nan
    instances: int | None = None
    party: str | None = None
    slice: str | None = None  # under "on each", which one
    remark: str = ""
    role: str | None = None  # the party's
    basis: str = ""  # the instances, in words

    @property
    def text(self) -> str:
        model = f"the {self.role} model {self.party}"
        said = f"{model} has {_digits(self.value, self.bound)}" if self.party else ""
        said += "" if math.isnan(self.low) else f" (95% interval {self.low:.4g} to {self.high:.4g})"
        said += f" on {self.basis}" if self.basis else ""
        rule = " ".join(self.rule.split()) + (f" [{self.slice}]" if self.slice else "")
        return f"{'pass' if self.passed else 'FAIL'}  {rule}:  {'; '.join(filter(None, (said, self.remark)))}"


def _digits(value: float, bound: float) -> str:
    """As many as tell the value from its bound."""
    apart = (digits for digits in range(4, 13) if f"{value:.{digits}g}" != f"{bound:.{digits}g}")
    return "n/a" if math.isnan(value) else f"{value:.{next(apart, 4)}g}"


@dataclass(frozen=True)
class Gate:
    epoch: int
    verdicts: tuple[Verdict, ...]

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)


def check(
    run: Run,
    rules: Sequence[str] | str,
    *,
    epoch: int | None = None,
    threshold: float = 0.5,
    baseline: Run | None = None,
    site: str | None = None,
) -> Gate:
    """Try each rule on an epoch, the last by default. A baseline is judged at its own last epoch."""
    parsed = [parse_rule(text) for text in ([rules] if isinstance(rules, str) else rules)]
    if not parsed:
        raise FedvisError('A gate needs a rule, such as --require "fpr <= 0.01".')
    if baseline and not any(isinstance(rule, Rule) and rule.relative for rule in parsed):
        raise FedvisError(
            'No rule uses the baseline. One that does reads like "accuracy >= baseline - 0.01".'
        )
    epoch, run, baseline = chosen_epoch(run, epoch), at_site(run, site), baseline and at_site(baseline, site)
    verdicts: list[Verdict] = []
    for rule in parsed:
        try:
            if isinstance(rule, NoSuspects):
                verdicts.append(_no_suspects(run, rule))
            else:
                verdicts += _verdicts(run, epoch, rule, threshold, baseline)
        except FedvisError as error:
            raise FedvisError(f'The rule "{rule.text}" cannot be tried.\n{error}') from None
    return Gate(epoch, tuple(verdicts))


def _no_suspects(run: Run, rule: NoSuspects) -> Verdict:
    from fedvis.queries.findings.suspects import accusations

    accused, judged, verdict = accusations(run)
    remark = " ".join(text for _, text in accused) or verdict
    count = len(accused) if judged or accused else math.nan
    return Verdict(rule.text, count == 0, count, 0, remark=remark)


def _verdicts(run: Run, epoch: int, rule: Rule, threshold: float, baseline: Run | None) -> Iterator[Verdict]:
    if rule.relative and not baseline:
        raise FedvisError("It needs a run to compare with. Give --baseline RUN.")
    for label, conditions in rule_slices(run, rule):
        now = measure(run, epoch, rule, conditions, threshold)
        value, bound, remarks, unscored = float(now.found.value), rule.bound, now.remarks, now.unscored
        if baseline and rule.relative:
            before = measure(baseline, chosen_epoch(baseline, None), rule, conditions, threshold)
            bound += float(before.found.value)
            remarks.append(_baseline_words(before, now))
            unscored += [f"in the baseline, {each}" for each in before.unscored]
        level = bound if math.isclose(value, bound, rel_tol=1e-12) else value  # 0.9 is at least 0.91 - 0.01.
        passed = not math.isnan(value + bound) and HOLDS[rule.comparison](level, bound)
        if passed and unscored and not rule.scored:
            passed = False
            unscored.append('to judge only those with a score, add "among scored"')
        interval = float(now.found.low), float(now.found.high), int(now.found.n) or None
        remark = "; ".join([*remarks, *unscored, *_site_hint(run, rule, now.party)])
        role = str(run.party(now.party).role)
        yield Verdict(rule.text, passed, value, bound, *interval, now.party, label, remark, role, now.basis)


def _site_hint(run: Run, rule: Rule, party: str) -> Iterator[str]:
    """People write "for west" when they mean the global model on the instances of west."""
    sliced = {rule.each, *(condition.name for condition in rule.conditions)}
    if rule.party is not None and party in run.site_names and "site" not in sliced:
        site = f"'{party}'" if " " in party else party
        yield f'"for" names a model; for the instances of that site, write "on site = {site}"'


def _baseline_words(before: Measured, now: Measured) -> str:
    if not np.isfinite(before.found.value):
        return "the baseline has no value"
    basis = f" on {before.basis}" if before.basis and before.scored != now.scored else ""
    return f"the baseline has {before.found.value:.6g}{basis}"
