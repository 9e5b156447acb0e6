"""Holds a run to rules. What could not be judged fails its rule, and an unknown name is an error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedvis.errors import FedvisError
from fedvis.evaluation.evaluation import Checkpoint, sites_with
from fedvis.evaluation.results import counted_parties, evaluation, logged_metrics
from fedvis.evaluation.scores import chosen_epoch
from fedvis.features.compare.compute import Question
from fedvis.features.findings.deployed import as_deployed, deployed_name
from fedvis.features.findings.finding import Disclosure
from fedvis.features.gate.conditions import Conditions, rule_slices, sites_with_results
from fedvis.features.gate.measurement import (
    Measured,
    as_judged,
    final_epoch,
    judged_party,
    measure,
    unmeasured,
)
from fedvis.features.gate.methods import method_verdicts
from fedvis.features.gate.rules import (
    Condition,
    DecisionRule,
    NoSuspects,
    Rule,
    named_sites,
    parse_rule,
    parse_target,
)
from fedvis.features.gate.verdicts import Failure, Gate, Subject, Verdict
from fedvis.kernels.statistics import Difference, Estimate
from fedvis.run import Role, Run
from fedvis.run.metrics import Area, Calibration
from fedvis.run.task import task_of
from fedvis.run.views import at_epoch, at_site
from fedvis.view.selection import ScoreRange
from fedvis.words import listed, spelled_as

OWN_MODELS = (
    'For a model of the same run, name it or write "standalone", as in "accuracy >= standalone on each site".'
)


def same_files(run: Run, baseline: Run) -> bool:
    ours, theirs = ({path.resolve() for path in each.sources or (each.path,)} for each in (run, baseline))
    return ours == theirs


def with_rival(
    run: Run, rule: Rule, conditions: Sequence[Condition], default: DecisionRule, ours: Measured
) -> tuple[Measured, Measured]:
    """Measure the party in the bound as it last scored. With "among scored", cut both to what both did."""
    name = _named(run, rule.rival) if rule.rival is not None else _standalone(run, conditions, ours.party)
    if name == ours.party:
        raise FedvisError(f'It compares {name} with itself. Name the other model with "for".')
    task = ours.model.task if ours.model else None
    epoch = next((at for at in reversed(run.epochs) if name in counted_parties(run, at, task)), ours.epoch)
    their_rule = replace(rule, party=name)
    theirs = measure(run, epoch, their_rule, conditions, default)
    if not (rule.scored and (ours.unscored or theirs.unscored) and ours.scored and theirs.scored):
        return ours, theirs
    assert ours.model
    _, positive, value = ours.model.task.options
    by_us, by_them = (
        ScoreRange(m.party, -math.inf, math.inf, m.epoch, positive, value) for m in (ours, theirs)
    )
    return (
        measure(run, ours.epoch, rule, conditions, default, by_them),
        measure(run, epoch, their_rule, conditions, default, by_us),
    )


def _named(run: Run, word: str) -> str:
    if (name := spelled_as(word, run.parties)) not in run.parties:
        raise FedvisError(
            f'"{word}" stands where a number, "baseline", "standalone" or a party should. '
            f"The parties are {listed(run.parties, 10)}."
        )
    return name


def _standalone(run: Run, conditions: Sequence[Condition], party: str) -> str:
    """Name the standalone model of the rule's site, or else of the party's site, or else the only one."""
    alone = [each for each in map(run.party, run.parties) if each.role is Role.STANDALONE]
    if not alone:
        raise FedvisError(f'{run.name} has no standalone model. Log one with role="standalone" and site=.')
    sliced = iter(named_sites(conditions))
    site = next(sliced, run.site_names[0] if len(run.site_names) == 1 else run.party(party).site)
    site = site and spelled_as(site, run.site_names)
    if len(fitting := [each.name for each in alone if site in (None, each.site)]) == 1:
        return fitting[0]
    names = listed(fitting or (each.name for each in alone), 10)
    if site is None:
        raise FedvisError(
            f'It does not say whose standalone model. Add "on each site" or --site, or name one of {names}.'
        )
    count = "several standalone models" if fitting else "no standalone model"
    raise FedvisError(
        f"{run.name} has {count} of the site {site}. In place of that word, name one of {names}."
    )


def decision_rule(run: Run, threshold: float | None, at: str | None) -> DecisionRule:
    """Read the operating point that a whole gate or report is given."""
    if threshold is not None and at is not None:
        raise FedvisError("Give a threshold, or with --at a rate to choose one by, and not both.")
    task_of(run, threshold)  # It refuses one that is out of range.
    return threshold if at is None else parse_target(at)


def check(
    run: Run,
    rules: Sequence[str] | str,
    *,
    epoch: int | None = None,
    threshold: float | None = None,
    baseline: Run | None = None,
    site: str | None = None,
    by: str | None = None,
    at: str | None = None,
) -> Gate:
    """Try each rule on the run as it stood at an epoch. A baseline is judged at its own last epoch.

    An unfinished run has no final model, so it fails unless `epoch` names the one to judge.
    """
    parsed = [parse_rule(text) for text in ([rules] if isinstance(rules, str) else rules)]
    default = decision_rule(run, threshold, at)
    if not parsed:
        raise FedvisError('A gate needs a rule, such as --require "fpr <= 0.01".')
    if baseline and not any(isinstance(rule, Rule) and rule.against == "baseline" for rule in parsed):
        raise FedvisError(
            'No rule uses the baseline. One that does reads like "accuracy >= baseline - 0.01".'
        )
    of_methods = [
        r for r in parsed if isinstance(r, Rule) and (r.method is not None or r.against == "method")
    ]
    if of_methods:
        if len(of_methods) < len(parsed):
            raise FedvisError("Rules about methods and rules about one model take a gate each.")
        if at:
            raise FedvisError("A method is judged at one threshold for all its runs, so it takes no --at.")
        return _method_gate(run, of_methods, Question(by=by, epoch=epoch, threshold=threshold, site=site))
    if by:
        raise FedvisError('--by groups the runs for a rule with "for method NAME", and there is none.')
    unfinished = list(_unfinished(run if epoch is None else None, baseline))
    run = at_epoch(run, None if epoch is None else chosen_epoch(run, epoch))
    if baseline and same_files(run, baseline) and final_epoch(run) == final_epoch(baseline):
        raise FedvisError(f"The baseline is {run.name} itself, and must be another run.\n{OWN_MODELS}")
    run, baseline = at_site(run, site), baseline and at_site(baseline, site)
    verdicts: list[Verdict] = []
    for rule in parsed:
        try:
            if isinstance(rule, NoSuspects):
                verdicts.append(_no_suspects(run, rule))
            else:
                own, before = as_judged(run, rule), baseline and as_judged(baseline, rule)
                verdicts += _verdicts(own, final_epoch(own, rule.party), rule, default, before)
        except FedvisError as error:
            raise FedvisError(f'The rule "{rule.text}" cannot be tried.\n{error}') from None
    return Gate(final_epoch(as_deployed(run)), (*verdicts, *unfinished))


def _method_gate(run: Run, rules: Sequence[Rule], question: Question) -> Gate:
    verdicts: list[Verdict] = []
    for rule in rules:
        try:
            verdicts += method_verdicts(run, rule, question)
        except FedvisError as error:
            raise FedvisError(f'The rule "{rule.text}" cannot be tried.\n{error}') from None
    return Gate(max(run.epochs, default=0) if question.epoch is None else question.epoch, tuple(verdicts))


def _unfinished(run: Run | None, baseline: Run | None) -> Iterator[Verdict]:
    if run and not run.finished:
        way_out = f"to judge epoch {final_epoch(run)} all the same, name it with --epoch"
        yield Verdict(
            "the run is finished", False, remark=f"{run.interruption}; {way_out}", failure=Failure.INCOMPLETE
        )
    if baseline and not baseline.finished:
        way_out = "if its last epoch is the model in use, resume and close it"
        yield Verdict(
            "the baseline is finished",
            False,
            remark=f"{baseline.interruption}; {way_out}",
            failure=Failure.INCOMPLETE,
        )


def _no_suspects(run: Run, rule: NoSuspects) -> Verdict:
    from fedvis.features.findings.suspects import accusations

    audit = accusations(run)
    remark = " ".join(text for _, text in audit.accused) or audit.verdict
    enough = audit.judged if rule.among_judged else audit.complete
    if audit.judged and not (enough or audit.accused):
        remark = (
            f'Not every party could be judged. {remark} To accept that, write "no suspects among judged".'
        )
    count = len(audit.accused) if enough or audit.accused else math.nan
    failure = Failure.VALUE if count > 0 else None if count == 0 else Failure.INCOMPLETE
    return Verdict(rule.text, not failure, count, 0, remark=remark, failure=failure)


def _verdicts(
    run: Run, epoch: int, rule: Rule, default: DecisionRule, baseline: Run | None
) -> Iterator[Verdict]:
    if rule.against == "baseline" and not baseline:
        party = (
            " For the party of that name, write 'baseline' in quotes." if "baseline" in run.parties else ""
        )
        raise FedvisError(f"It needs another run to compare with. Give --baseline RUN.{party}\n{OWN_MODELS}")
    baseline, party = baseline if rule.against == "baseline" else None, judged_party(run, epoch, rule)
    for label, conditions in rule_slices(run, rule, party, [baseline] if baseline else []):
        ours, theirs, whose = _measured(run, epoch, rule, conditions, default), None, "the baseline"
        if baseline:
            theirs = _measured(baseline, final_epoch(baseline, rule.party), rule, conditions, default)
        elif rule.against and not _is_missing(run, epoch, rule, conditions):
            ours, theirs = with_rival(run, rule, conditions, default, ours)
            whose = f"the {run.party(theirs.party).role} model {theirs.party}"
            whose += "" if theirs.epoch == epoch else f" of epoch {theirs.epoch}"
        bound, remarks, unscored = rule.bound, [*ours.remarks], [*ours.unscored]
        if theirs:
            bound += float(theirs.estimate.value)
            remarks.append(f"{whose} {_has(theirs, ours)}")
            unscored += [f"for {whose}, {each}" for each in theirs.unscored]
        failure, doubt = _failure(rule, ours, theirs, bound)
        if not failure and unscored and not rule.scored:
            failure = Failure.INCOMPLETE
            unscored.append('to judge only those with a score, add "among scored"')
        if baseline and (lacking := _unshared_sites(run, baseline, conditions)):
            failure = failure or Failure.INCOMPLETE
            remarks.append(
                f"only one of the two runs has instances of {listed(lacking)}; compare them by site"
            )
        remarks += [] if ours.epoch == final_epoch(run) else [f"at its own last epoch, {ours.epoch}"]
        value, low, high, size = ours.estimate.arrays
        yield Verdict(
            *(rule.text, not failure, float(value), bound, float(low), float(high), int(size) or None),
            party=ours.party,
            slice=label,
            remark="; ".join([*remarks, *doubt, *unscored, *_site_hint(run, rule, ours.party)]),
            role=str(Role.PERSONAL if ours.party == deployed_name(run) else run.party(ours.party).role),
            basis=ours.basis,
            failure=failure,
            threshold=ours.threshold,
            in_sample=ours.in_sample,
            subject=_subject(rule, ours, None if baseline else theirs),
        )


def _failure(
    rule: Rule, ours: Measured, theirs: Measured | None, bound: float
) -> tuple[Failure | None, list[str]]:
    """Compare the ends of the interval that the rule names; else all that privacy noise leaves possible."""
    value = float(ours.estimate.value)
    if math.isnan(value + bound):
        return Failure.UNDEFINED, []
    if not rule.ends and not any(each.is_inexact for each in (ours, theirs) if each):
        return None if rule.holds(value, value, bound) else Failure.VALUE, []
    tested, remarks, shift = ours.estimate if rule.ends else ours.noise, [], 0.0
    if theirs:
        tested = _difference(ours, theirs) if rule.ends else Difference.of_intervals(tested, theirs.noise).gap
        shift = float(theirs.estimate.value)
    low, high = f"{tested.low:.4g}", f"{tested.high:.4g}"
    span = f"{low} to {high}"
    if rule.ends and not tested.low < tested.high:
        return Failure.UNDEFINED, ["these instances are too few or too alike to give an interval"]
    if theirs and rule.ends:
        remarks.append(f"the difference is {tested.value:+.4g} (95% interval {span})")
    elif not (rule.ends or theirs) and (tested.low, tested.high) == (ours.estimate.low, ours.estimate.high):
        remarks.append("the summaries do not give it exactly, so its whole interval must keep to the rule")
    elif not rule.ends and low != high:
        remarks.append(
            f"with the summaries' noise, {'the difference' if theirs else 'it'} may be anything from {span}"
        )
    ends = [float(getattr(tested, end)) + shift for end in rule.ends or ("low", "high")]
    if rule.holds(ends[0], ends[-1], bound):
        return None, remarks
    if not rule.holds(value, value, bound):
        is_open = not rule.ends and ends[0] < ends[1] and rule.may_hold(ends[0], ends[1], bound)
        return Failure.NOISE if is_open else Failure.VALUE, remarks
    if rule.ends:
        return Failure.INTERVAL, [*remarks, "the value keeps to the rule, but its interval does not"]
    return Failure.NOISE, remarks


def _difference(ours: Measured, theirs: Measured) -> Estimate:
    """Estimate the difference: paired if both are of one run and one threshold, and else more widely."""
    first, second = ours.model, theirs.model
    if first and second and ours.metric and first.run is second.run and not first.target:
        models = Checkpoint(first.epoch, first.party), Checkpoint(second.epoch, second.party)
        return first.results(ours.selection).compare(ours.metric, *models).gap
    return Difference.of_intervals(ours.estimate, theirs.estimate).gap


def _subject(rule: Rule, ours: Measured, rival: Measured | None) -> Subject | None:
    if not ours.metric:
        return None
    parties = (ours.party, *([rival.party] if rival else [])) if ours.model else ()
    selections = () if ours.selection is None else (ours.selection,)
    by_class = ours.metric.by_class or bool(ours.model and ours.model.target)
    value, low, high = map(float, ours.estimate.arrays[:3])
    is_marginal = not (rule.against or math.isnan(low)) and rule.holds(
        value, value, rule.bound
    ) != rule.holds(low, high, rule.bound)
    return Subject(
        ours.metric,
        Disclosure(parties, selections=selections, by_class=by_class),
        rule.each,
        bool(rule.against),
        is_marginal,
    )


def _unshared_sites(run: Run, baseline: Run, conditions: Conditions) -> list[str]:
    """Pooled figures over different sites say nothing of which model is better."""
    comparable = named_sites(conditions) or not (run.site_names and baseline.site_names)
    return [] if comparable else sorted(set(run.site_names) ^ set(baseline.site_names))


def _measured(run: Run, epoch: int, rule: Rule, conditions: Conditions, default: DecisionRule) -> Measured:
    if not _is_missing(run, epoch, rule, conditions):
        return measure(run, epoch, rule, conditions, default)
    has_others = any(conditions[-1].value in sites_with(run, name) for name in logged_metrics(run))
    lack = f"it logged no {rule.metric}" if has_others else evaluation(run).absent_site
    return unmeasured(judged_party(run, epoch, rule), epoch, f"{conditions[-1].value} took part, but {lack}")


def _is_missing(run: Run, epoch: int, rule: Rule, conditions: Conditions) -> bool:
    """Whether, under "on each site", the run has nothing of this site to judge."""
    if rule.each != "site":
        return False
    own = run.compared.get(judged_party(run, epoch, rule), run)
    return conditions[-1].value not in (sites_with_results(own, rule.metric) or run.site_names)


def _site_hint(run: Run, rule: Rule, party: str) -> Iterator[str]:
    """People write "for west" when they mean the global model on the instances of west."""
    sliced = {rule.each, *(condition.name for condition in rule.conditions)}
    if rule.party is not None and party in sites_with_results(run, rule.metric) and "site" not in sliced:
        site = f"'{party}'" if " " in party else party
        yield f'"for" names a model; for the instances of that site, write "on site = {site}"'


def _has(other: Measured, now: Measured) -> str:
    if not math.isfinite(other.estimate.value):
        needs_scores = isinstance(other.metric, Area | Calibration) and other.is_inexact
        return (
            "has no value"
            + "; a summary has the final model's scores alone, so compare a rate" * needs_scores
        )
    basis = f" on {other.basis}" if other.basis and other.scored != now.scored else ""
    own = "".join(f" {remark}" for remark in other.remarks if remark.startswith("at "))  # its threshold
    return f"has {other.estimate.value:.6g}{basis}{own}"
