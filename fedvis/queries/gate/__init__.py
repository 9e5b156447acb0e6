"""Holds a run to rules. An undefined value or a missing score fails its rule; an unknown name is an error."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.analysis.curves import OperatingPoint
from fedvis.analysis.metrics import MOST_LOSS, rate
from fedvis.analysis.statistics import Estimate, wilson
from fedvis.errors import FedvisError
from fedvis.queries import selecting
from fedvis.queries.gate.rules import Condition, NoSuspects, Rule, number_in, parse_rule
from fedvis.queries.metrics.counts import counted_parties, labelled
from fedvis.queries.metrics.curves import curves
from fedvis.queries.metrics.performance import NAMES, instance_losses, performance
from fedvis.queries.scores import chosen_class, chosen_epoch, two_sided
from fedvis.queries.values import values
from fedvis.run import Column, Run
from fedvis.view.selection import Selection, TruthIs, ValueIn, ValueRange, all_of
from fedvis.words import counted, listed, spelled_as

_HOLDS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "!=": operator.ne,
}
_ALIASES = {"tpr": "recall", "sensitivity": "recall"}
_UNTHRESHOLDED = ("auc", "log_loss")
_MOST_SLICES = 1_000
_RESTS_ON = {"fpr": "negative", "fnr": "positive", "recall": "positive", "precision": "predicted positive"}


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
) -> Gate:
    """Try each rule on an epoch, the last by default. A baseline is judged at its own last epoch."""
    parsed = [parse_rule(text) for text in ([rules] if isinstance(rules, str) else rules)]
    if not parsed:
        raise FedvisError('A gate needs a rule, such as --require "fpr <= 0.01".')
    if baseline and not any(isinstance(rule, Rule) and rule.relative for rule in parsed):
        raise FedvisError(
            'No rule uses the baseline. One that does reads like "accuracy >= baseline - 0.01".'
        )
    epoch = chosen_epoch(run, epoch)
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


@dataclass(frozen=True)
class _Measured:
    party: str
    found: Estimate
    remarks: list[str]
    unscored: list[str]  # what the value leaves out
    scored: int = 0  # labelled instances in the slice
    basis: str = ""


def _verdicts(run: Run, epoch: int, rule: Rule, threshold: float, baseline: Run | None) -> Iterator[Verdict]:
    if rule.relative and not baseline:
        raise FedvisError("It needs a run to compare with. Give --baseline RUN.")
    for label, conditions in _slices(run, rule):
        now = _measured(run, epoch, rule, conditions, threshold)
        value, bound, remarks, unscored = float(now.found.value), rule.bound, now.remarks, now.unscored
        if baseline and rule.relative:
            before = _measured(baseline, chosen_epoch(baseline, None), rule, conditions, threshold)
            bound += float(before.found.value)
            remarks.append(_baseline_words(before, now))
            unscored += [f"in the baseline, {each}" for each in before.unscored]
        level = bound if math.isclose(value, bound, rel_tol=1e-12) else value  # 0.9 is at least 0.91 - 0.01.
        passed = not math.isnan(value + bound) and _HOLDS[rule.comparison](level, bound)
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


def _baseline_words(before: _Measured, now: _Measured) -> str:
    if not np.isfinite(before.found.value):
        return "the baseline has no value"
    basis = f" on {before.basis}" if before.basis and before.scored != now.scored else ""
    return f"the baseline has {before.found.value:.6g}{basis}"


def _slices(run: Run, rule: Rule) -> list[tuple[str | None, tuple[Condition, ...]]]:
    if rule.each is None:
        return [(None, rule.conditions)]
    names = _column(run, rule.each)[0].categories
    if not names or len(names) > _MOST_SLICES:
        raise FedvisError(
            f'"on each" takes a column of 1 to {_MOST_SLICES:,} names, and {rule.each} is not one.'
        )
    return [(f"{rule.each} = {name}", (*rule.conditions, Condition(rule.each, "=", name))) for name in names]


def _measured(
    run: Run, epoch: int, rule: Rule, conditions: Sequence[Condition], threshold: float
) -> _Measured:
    party, positive = _party(run, epoch, rule), chosen_class(run, rule.positive)
    selection = all_of(*(_selection(run, condition) for condition in conditions))
    metric = _ALIASES.get(rule.metric.lower(), rule.metric.lower())
    metric = metric if metric in NAMES else rule.metric
    threshold, remarks = threshold if rule.threshold is None else rule.threshold, []
    result = performance(run, metric, threshold=threshold, positive=positive, selection=selection)
    _check_sense(run, rule, metric, result.logged, two_sided(run, positive))
    unscored = [] if result.logged else _unscored(run, epoch, party, selection if rule.fpr is None else None)
    cell = run.epochs.index(epoch), run.parties.index(party)
    scored = int(result.scored[cell])

    def measured(found: Estimate, remarks: list[str]) -> _Measured:
        basis = _instances_words(run, conditions, scored, result.labelled) if found.n else ""
        if metric in _RESTS_ON and 0 < found.n < scored:
            basis = f"the {counted(int(found.n), _RESTS_ON[metric])} among {basis}"
        return _Measured(party, found, remarks, unscored, scored, basis)

    if rule.fpr is not None:  # A deployed model has one threshold, so it is set on all instances.
        point = None
        if party in counted_parties(run, epoch):
            point = curves(run, epoch, fprs=(rule.fpr,), positive=positive)[party].at_fpr[rule.fpr]
        if point is None or math.isnan(point.threshold):
            found, remark = _without_threshold(metric, point, selection)
            return measured(found, [remark])
        result = performance(run, metric, threshold=point.threshold, positive=positive, selection=selection)
        remarks.append(f"at the threshold {point.threshold:.9g}, which gives an FPR of {point.fpr:.3g}")
    found = Estimate(result.values, result.low, result.high, result.instances)[cell]
    if np.isnan(found.value):
        remarks.append(f"the {result.name} is undefined here")
    elif result.logged:
        remarks.append(result.name)
    elif metric == "log_loss":
        losses = instance_losses(run, epoch, party, positive)[selecting.mask(run, selection)]
        if capped := int(np.count_nonzero(np.isclose(losses, MOST_LOSS))):
            remarks.append(
                f"the loss is capped at {MOST_LOSS:.1f} on {counted(capped, 'instance')} whose true class "
                "scores 0 or nearly, so other tools may give more"
            )
    return measured(found, remarks)


def _instances_words(run: Run, conditions: Sequence[Condition], scored: int, among: int) -> str:
    sort = "scored " if scored < among else "labelled " if run.labelled < run.evaluated else ""
    some = counted(scored, f"{sort}instance")
    if not conditions:
        return f"all {some}" if 1 < scored == among else f"the {some}"
    where = " and ".join(f"{each.name} {each.comparison} {each.value}" for each in conditions)
    return f"the {some} with {where}"


def _without_threshold(
    metric: str, point: OperatingPoint | None, selection: Selection | None
) -> tuple[Estimate, str]:
    """Where scores round to the same number, the log-odds may still give a point, for all instances."""
    if point is None or not point.tp + point.fp:
        return wilson(0, 0), "no threshold gives that FPR; it takes enough scored negatives"
    if selection is not None:
        return wilson(0, 0), "only a threshold on the logits gives that FPR; try no slice"
    return rate(metric, point.counts), f"at a threshold on the logits, which gives an FPR of {point.fpr:.3g}"


def _unscored(run: Run, epoch: int, party: str, selection: Selection | None) -> list[str]:
    def count(within: Selection | None) -> int:
        scored = performance(run, selection=within).scored[run.epochs.index(epoch), run.parties.index(party)]
        return labelled(run, within) - int(scored)

    if not (left := count(selection)):
        return []
    sites = run.site_names if run.counted else ()
    short = [site for site in sites if count(all_of(selection, ValueIn("site", (site,))))]
    where = f" at {listed(short)}" if short else ""
    whole = counted(labelled(run, selection), "labelled instance")
    return [f"{left:,} of {whole} {'has' if left == 1 else 'have'} no score{where}"]


def _party(run: Run, epoch: int, rule: Rule) -> str:
    """The one that the rule names, else the main global model, else the run's only one."""
    if rule.party is not None:
        return run.party(spelled_as(rule.party, run.parties)).name
    if len(run.compared) > 1:
        cause, names = "It does not say which run it is about", run.parties
    elif main := run.main_global(epoch):
        return main
    elif len(run.parties) == 1:
        return run.parties[0]
    else:
        cause = f"It names no party, and {run.name} has no global model in epoch {epoch}"
        names = [party.name for party in run.roster(epoch)] or run.parties
    if not names:
        raise FedvisError(f"{run.name} has no party.")
    way_out = f"Say which one is meant, as in --require \"{rule.text} for '{names[0]}'\""
    if run.sources and not run.compared:
        way_out += f", or for all rules with --global-party '{names[0]}'"
    raise FedvisError(f"{cause}. There {'are' if names[1:] else 'is'} {listed(names, 10)}.\n{way_out}.")


def _check_sense(run: Run, rule: Rule, metric: str, logged: bool, sided: bool) -> None:
    """Refuse a rule that would pass, or be tried, in another sense than its author's."""
    if (rule.threshold, rule.fpr) != (None, None) and (logged or metric in _UNTHRESHOLDED or not sided):
        hint = "" if sided else ' With many classes, add "for class NAME".'
        raise FedvisError(f"Here {rule.metric} does not depend on a threshold.{hint}")
    if not logged and metric != "log_loss" and not (-1 if rule.relative else 0) <= rule.bound <= 1:
        raise FedvisError(f"{rule.metric} lies from 0 to 1. For a percentage, write {rule.bound:g}%.")
    if metric == "auc" and run.counted:
        raise FedvisError("Counts do not give the exact AUC. Ask for the recall at an FPR.")


def _value_names(run: Run) -> list[str]:
    return [*run.column_names, *run.feature_names]


def _column(run: Run, name: str) -> tuple[Column, bool | None]:
    """Its values, and whether it is a feature; None for the true class."""
    name = spelled_as(name, _value_names(run))
    if name in run.column_names or name in run.feature_names:
        feature = name not in run.column_names
        return values(run, name, feature), feature
    if name == "site" and run.counted:
        return Column(run.labels, run.site_names), False
    if name.lower() in ("class", "label", "truth"):
        return Column(run.labels, tuple(run.classes)), None
    known = ["class", "site"] if run.counted else ["class", *_value_names(run)]
    raise FedvisError(f'{run.name} has no column or feature "{name}". It has {listed(known, 20)}.')


def _selection(run: Run, condition: Condition) -> Selection:
    name, comparison = spelled_as(condition.name, _value_names(run)), condition.comparison
    column, feature = _column(run, name)
    word = spelled_as(condition.value, column.categories or ())
    if (names := column.categories) is not None:
        if word not in names:
            raise FedvisError(f'In {run.name}, {name} is never "{word}". It is one of {listed(names, 20)}.')
        if comparison not in ("=", "!="):
            raise FedvisError(f"{name} holds names, which compare by = and != only.")
        kept = [code for code, each in enumerate(names) if _HOLDS[comparison](each, word)]
        if feature is None:
            return TruthIs(tuple(kept))
        return ValueIn(name, tuple(names[code] for code in kept), feature)
    if (number := number_in(word)) is None:
        raise FedvisError(f'{name} holds numbers, and "{word}" is not one.')
    with np.errstate(over="ignore"):
        at = float(column.values.dtype.type(number)) if column.values.dtype.kind == "f" else number
    above = math.nextafter(at, math.inf)
    ends = {"<": (None, at), "<=": (None, above), "=": (at, above), ">=": (at, None), ">": (above, None)}
    ranges = {sign: ValueRange(name, *bounds, bool(feature)) for sign, bounds in ends.items()}
    return ranges["<"] | ranges[">"] if comparison == "!=" else ranges[comparison]
