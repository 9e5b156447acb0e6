"""The final model's worst class, site and slice. With two classes, each side is searched apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.evaluation.evaluation import TRUTH
from fedvis.evaluation.results import evaluation
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    NEAR_MISS,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Redaction,
    Subgroup,
    estimate_words,
    gap_words,
    is_material,
    near_miss_words,
    p_words,
    site_words,
)
from fedvis.features.findings.significance import detectable, missable_words
from fedvis.features.slices.search import (
    MOST_KEYS,
    SliceCondition,
    SliceSearch,
    WeakSlice,
    candidate_keys,
    search_slices,
    searchable_keys,
)
from fedvis.kernels.statistics import Difference, Estimate
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, F1, METRICS, Metric
from fedvis.run.task import Binary, Classification, Multiclass, Multilabel, task_of
from fedvis.words import counted, listed

_WORSE = 1.25  # times as far from a perfect model as the other instances
_TYPICAL = 0.1  # of the instances: the slice for which a null result gives the effect that it could miss
_SIDES = tuple(metric for metric in METRICS if metric.key in ("recall", "specificity"))


@dataclass(frozen=True)
class WorstSlice(Evidence):
    by: str  # of a pair, its first condition's key
    slice: str
    conditions: list[tuple[str, str]]  # one or two keys, each with its value or range
    metric: str
    value: Estimate
    others: float  # the metric on all other instances
    p: float
    also: list[str]  # other slices that are clearly worse than the rest


def _metrics(final: FinalModel, kind: str) -> tuple[Metric, ...]:
    """A mean over classes would compare different classes in each slice, so accuracy stands in."""
    if isinstance(final.task, Binary) and kind != "class":
        return _SIDES
    if kind == "label":
        return (F1,)
    return (ACCURACY,) if isinstance(final.task, Classification) else (final.metric,)


def _name(run: Run, final: FinalModel, metric: Metric, kind: str) -> str:
    if kind in ("class", "label"):
        return "recall" if kind == "class" else metric.name
    return (
        "sensitivity" if metric is _SIDES[0] and isinstance(final.task, Binary) else final.title(run, metric)
    )


def worst_class(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    if final.has_given_threshold:
        lack = "The threshold trades sensitivity against specificity, so neither class is called the worse."
        yield NullResult(lack, False, kind="worst-class")
    elif isinstance(final.task, Classification):
        yield from _searched(run, final, "class", [TRUTH], 1 / len(run.classes))
    elif isinstance(final.task, Multilabel) and final.results(run).has_instances:
        yield from _answers(run, final, "label", _search_labels(run, final), 1 / max(len(run.classes), 2))
    elif isinstance(final.task, Multilabel):
        yield NullResult("Each site can see its worst label in its own run.", False, kind="worst-label")


def worst_site(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    if len(run.site_names) > 1:
        yield from _searched(run, final, "site", ["site"], 1 / len(run.site_names))


def worst_slice(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    partners = ["site"] * (len(run.site_names) > 1) + [TRUTH] * isinstance(final.task, Multiclass)
    if (keys := searchable_keys(run)) or (partners[1:] and final.results(run).has_instances):
        yield from _searched(run, final, "slice", keys, _TYPICAL, partners)


def _searched(
    run: Run, final: FinalModel, kind: str, keys: Sequence[str], share: float, partners: Sequence[str] = ()
) -> Iterator[Finding | NullResult]:
    search = search_slices(final.results(run), final.party, _metrics(final, kind), keys, partners)
    return _answers(run, final, kind, search, share)


def _search_labels(run: Run, final: FinalModel) -> SliceSearch:
    """Set each of many labels' F1 against the micro F1 of all."""
    results, tests = final.results(run), []
    whole, partition = results.estimate(F1, final.party), results.partition(TRUTH)
    for index in steps(np.flatnonzero(results.class_sizes() >= FEWEST)[:MOST_KEYS].tolist(), "Slicing"):
        own = evaluation(run, final.epoch, task_of(run, final.task.threshold, index)).estimate(
            F1, final.party
        )
        condition = SliceCondition(TRUTH, partition.labels[index], partition.selections[index])
        tests.append(((condition,), F1, Difference.of_intervals(own, whole)))
    return SliceSearch.of(tests)


def _matters(part: WeakSlice) -> bool:
    own, rest = float(part.difference.first.value), float(part.difference.second.value)
    perfect = part.metric.bounds[part.metric.sign > 0]
    is_far = not np.isfinite(perfect) or abs(perfect - own) >= _WORSE * abs(perfect - rest)
    return is_far and is_material(part.metric, own - rest, rest)


def _severity(kind: str, part: WeakSlice) -> float:
    """A class or a site is as bad as its interval shows, so a tiny one does not lead by luck.

    Slices overlap, so among them the one leads that explains the most of how the results vary.
    """
    own, gap = part.difference.first, part.difference.gap
    if kind == "slice":
        return float(gap.value**2 * own.n * (1 - own.n / (own.n + part.difference.second.n)))
    return float(-own.high if part.metric.sign > 0 else own.low)


def _answers(
    run: Run, final: FinalModel, kind: str, search: SliceSearch, share: float
) -> Iterator[Finding | NullResult]:
    """Yield the worst slice by each metric, and a null result for the metrics that have none."""
    clear = [part for part in search.slices if part.p < ALPHA and _matters(part)]
    clear.sort(key=lambda part: -_severity(kind, part))
    silent = []
    for metric in _metrics(final, kind):
        if parts := [part for part in clear if part.metric is metric]:
            finding = _finding(run, final, kind, parts[0], parts[1:])
            yield replace(finding, detail=finding.detail + _too_small(run, kind, search, [metric]))
        elif search.singles_by_metric[metric]:
            silent.append(metric)
        else:
            yield _untestable(run, final, kind, search, metric)
    if silent:
        yield _null_result(run, final, kind, search, silent, share)


def _untestable(run: Run, final: FinalModel, kind: str, search: SliceSearch, metric: Metric) -> NullResult:
    """If the other of two sides could be tested, it names this one."""
    side, unit = (
        (f" in {_name(run, final, metric, kind)}", f"{'positive' if metric is _SIDES[0] else 'negative'}s")
        if search.singles
        else ("", "instances")
    )
    lack = f"No {kind} can be judged{side}: that takes {FEWEST} {unit} in it, and as many outside."
    if run.summaries and final != final.at_default_threshold:
        lack += f" The sites must also have counted them at this {final.task.threshold_name}."
    return NullResult(lack, False, kind=f"worst-{kind}")


def _null_result(
    run: Run, final: FinalModel, kind: str, search: SliceSearch, metrics: list[Metric], share: float
) -> NullResult:
    tests = search.singles + search.pairs
    names, results = {metric: _name(run, final, metric, kind) for metric in metrics}, final.results(run)
    pairs = f", {search.pairs:,} of them of pairs" * bool(search.pairs)
    small = [part for part in search.slices if part.metric in metrics and part.p < ALPHA]
    text = (
        f"No {kind} is {'much' if small else 'clearly'} worse than the rest in {' or '.join(names.values())}"
    )
    sides = " over both sides" * (len(metrics) < sum(map(bool, search.singles_by_metric.values())))
    text += f" ({counted(tests, 'test')}{sides}{pairs})."
    if widest := max(small, key=lambda part: abs(float(part.difference.gap.value)), default=None):
        gap = gap_words(widest.metric, abs(widest.difference.gap.value))
        text += f" A gap of {gap} is real, but too small to be a finding."
    gaps = {m: detectable(m, results.estimate(m, final.party), share, search.singles) for m in metrics}
    if not small and (
        missed := [
            f"{missable_words(metric, gap)} in {names[metric]}" for metric, gap in gaps.items() if gap > 0
        ]
    ):
        size = "with a tenth of the instances" if kind == "slice" else "of average size"
        text += f" One {size} could be worse by {listed(missed)}, and go unseen."
    text += _untested_values(search, names) if kind == "slice" else _too_small(run, kind, search, metrics)
    text, closest = text + _unsearched(run, final, kind), ""
    near = [part for part in search.slices if part.metric in metrics and ALPHA <= part.p < NEAR_MISS]
    if part := min(near, key=lambda each: each.p, default=None):
        text += near_miss_words(part.p)
        own, rest = (
            part.metric.format(each.value, 1) for each in (part.difference.first, part.difference.second)
        )
        closest = f"It is {part.words}, with {own} {names[part.metric]} against {rest}."
    missable = float(np.fmax.reduce(list(gaps.values())))
    return NullResult(text, kind=f"worst-{kind}", tests=tests, missable=missable, closest=closest)


def _too_small(run: Run, kind: str, search: SliceSearch, metrics: list[Metric]) -> str:
    """Say how many sites, classes or labels went untested. One of them may well be the worst."""
    tested = min(search.singles_by_metric[metric] for metric in metrics)
    left = 0 if kind == "slice" else len(run.site_names if kind == "site" else run.classes) - tested
    some = "at least " * (len(metrics) > 1) + counted(
        left, kind, "classes" if kind == "class" else f"{kind}s"
    )
    return f" Not tested, for lack of instances: {some}." * (left > 0)


def _untested_values(search: SliceSearch, names: dict[Metric, str]) -> str:
    """Name the columns in which a group went untested. Its value may be a person's, so it is not named."""
    parts = [
        f"{name} by {listed(keys, 4)}"
        for metric, name in names.items()
        if (keys := [by.removeprefix("feature: ") for by, own in search.untested if own is metric])
    ]
    return f" Some groups are too small to test, so this does not clear {', or '.join(parts)}." * bool(parts)


def _unsearched(run: Run, final: FinalModel, kind: str) -> str:
    """Say what the search for slices left out."""
    if kind != "slice":
        return ""
    if not final.results(run).has_instances:
        return " Only the subgroups that the sites counted were searched."
    left = len(candidate_keys(run)) - len(searchable_keys(run))
    return f" Not searched: {left:,} pixels, or columns and features past the first {MOST_KEYS}." * (left > 0)


def _cost(run: Run, final: FinalModel, part: WeakSlice) -> float:
    own, rest = part.difference.first, part.difference.second
    weight = float(own.n / (own.n + rest.n))
    if isinstance(final.task, Classification) and [each.by for each in part.conditions] == [TRUTH]:
        weight = final.class_weight(run, run.classes.index(part.conditions[0].label))
    elif isinstance(final.task, Binary):
        weight *= final.class_weight(run, int(part.metric is _SIDES[0]))
    elif isinstance(final.task, Multilabel) and part.conditions[0].by == TRUTH:
        weight = 1 / len(run.classes)
    return abs(float(part.difference.gap.value)) * weight


def _scored(run: Run, final: FinalModel, part: WeakSlice) -> int:
    results = final.results(run, part.selection)
    return int(results.scored()[results.parties.index(final.party)])


def _finding(run: Run, final: FinalModel, kind: str, part: WeakSlice, others: list[WeakSlice]) -> Finding:
    metric, own, rest = part.metric, part.difference.first, part.difference.second
    name, by_side = _name(run, final, metric, kind), metric in _SIDES and isinstance(final.task, Binary)
    unit = f"{'positive' if metric is _SIDES[0] else 'negative'} instance" if by_side else "instance"
    size = own.n if by_side or kind == "label" else _scored(run, final, part)
    basis = f"On {'about' if final.results(run).noisy else 'its'} {counted(int(size), unit)}{site_words(run)}"
    basis += " with scores" * (final.scored(run) < final.labelled(run) and not final.results(run).noisy)
    basis, against = ("On it", "over all labels") if kind == "label" else (basis, "on the others")
    detail = (
        f"{basis}, the {name} of {final.words} is {estimate_words(metric, own)}, against "
        f"{metric.format(rest.value, 1)} {against} (corrected {p_words(part.p)})."
    )
    opening = f"The worst {kind}{f' for {name}' if by_side else ''} is"
    first, *second = part.conditions
    also, is_bin = [each.words for each in others], not second and first.is_bin
    named = [*also[:3], *[f"and {len(also) - 3:,} more"] * (len(also) > 3)]
    return Finding(
        f"worst-{kind}",
        f"{opening} {part.words if kind == 'slice' else first.label}.",
        detail + f" Also clearly worse than the rest: {'; '.join(named)}." * bool(also),
        FindingView(
            "slices",
            final.epoch,
            first.selection if second else None,
            by=part.conditions[-1].by,
            focus=part.conditions[-1].selection,
            metric=metric.key,
        ),
        WorstSlice(
            first.by,
            first.label,
            [(each.by, each.label) for each in part.conditions],
            metric.key,
            own,
            float(rest.value),
            part.p,
            also,
        ),
        cost=_cost(run, final, part),
        test="a one-sided test against the rest, with Bonferroni's correction for every slice",
        discloses=Disclosure(
            groups=(Subgroup(first.by, first.label),) * is_bin,
            selections=(part.selection,) * (not is_bin),
            by_class=by_side,
        ),
        redaction=Redaction(
            opening,
            tuple((each.by, each.words if kind == "slice" else each.label) for each in part.conditions),
            detail,
            tuple(each.by for other in others[:3] for each in other.conditions),
        ),
    )
