"""`Comparison`: each method's results over its seeds, and the tests between methods."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import count
from fedvis.evaluation.results import counted_parties, metric_title, simulated
from fedvis.features.compare import tables
from fedvis.features.compare.drift import client_drift, path_cosine
from fedvis.features.compare.grouping import METHOD_KEYS, Trial, differing_settings, group_runs
from fedvis.features.compare.history import (
    DEPLOYED,
    MetricHistory,
    UnknownMetric,
    metric_history,
    metric_keys,
)
from fedvis.features.compare.statistics import (
    BySeed,
    PairwiseTest,
    SeedSummary,
    by_seed,
    corrected,
    pairwise_test,
)
from fedvis.features.federation.compute import cumulative_cost
from fedvis.features.personalisation.compute import is_personalised
from fedvis.features.result import Columns, Result
from fedvis.progress import steps
from fedvis.run import Kind, Run
from fedvis.run.metrics import LOGGED, Metric
from fedvis.view.selection import Described, OnlyRight
from fedvis.words import listed, spelled_as

ONE_SEED = "method and seed cannot be told apart"
_MAX_METHODS = 200


@dataclass(frozen=True)
class Question:
    """What to compare, and how. `fedvis.compare` describes each field."""

    metric: str | None = None
    by: str | None = None
    reference: str | None = None
    higher_is_better: bool | None = None
    target: float | None = None
    last: int = 5
    epoch: int | None = None
    threshold: float | None = None
    positive: str | int | None = None
    site: str | None = None
    personal: bool = True


@dataclass(frozen=True, eq=False)
class MethodSummary:
    """One method's results. Each `SeedSummary` has the `mean` and `sd` over `n` seeds."""

    name: str
    run_names: tuple[str, ...]
    seeds: tuple[str | None, ...]  # of each run, where it is known
    settings: Mapping[str, str]  # those that are not the same in all runs of the sweep
    histories: Mapping[Trial, MetricHistory] = field(repr=False)
    final: SeedSummary
    last_few: SeedSummary
    best: SeedSummary  # optimistic, since the epoch is chosen on the data that judges it
    worst_sites: SeedSummary  # the worst site or, of more than ten, the mean of the worst tenth
    epochs_to_target: SeedSummary  # These three are over the seeds that reach it.
    bytes_to_target: SeedSummary
    seconds_to_target: SeedSummary
    drift: SeedSummary  # the RMS distance of the clients' updates from their mean
    client_cosine: SeedSummary  # between the clients' updates
    simulated_seconds: bool
    sites: int  # the most that any of its runs has

    @property
    def mean(self) -> float:
        return self.final.mean

    @property
    def sd(self) -> float:
        return self.final.sd

    @property
    def runs(self) -> int:
        return len(self.run_names)

    @property
    def judged(self) -> list[Trial]:
        """The runs that have a final value."""
        return [trial for trial, history in self.histories.items() if math.isfinite(history.final)]

    @property
    def finals(self) -> BySeed:
        return by_seed((trial, history.final) for trial, history in self.histories.items())


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    """Methods over their seeds.

    Attributes
    ----------
    methods : tuple of MethodSummary
        The best first or, if the metric's direction is not known, the highest. `result[name]` gives one.
    pairs : tuple of PairwiseTest
        Each with `a`, `b`, `difference`, its 95% interval from `low` to `high`, and the corrected `p`.
    caveats : tuple of str
        What limits the comparison, such as a single seed or runs of different lengths.
    drift_pairs : tuple of PairwiseTest
        The leader's client drift against each other method's.
    path_cosines : dict
        For those pairs of names, the cosine between their global models' moves from a shared start.
    """

    question: Question
    metric: Metric
    metric_name: str
    higher_is_better: bool | None
    target: float  # NaN if the direction is not known
    methods: tuple[MethodSummary, ...]
    pairs: tuple[PairwiseTest, ...]
    caveats: tuple[str, ...]
    drift_pairs: tuple[PairwiseTest, ...]
    path_cosines: Mapping[tuple[str, str], SeedSummary]

    def __getitem__(self, name: str) -> MethodSummary:
        return _named(self.methods, name)

    def against_anchor(self) -> dict[str, PairwiseTest]:
        """Give each other method's test against the reference, or else against the leader."""
        if self.question.reference is not None:
            return {pair.a: pair for pair in self.pairs}
        return {pair.b: pair.reversed() for pair in self.pairs if pair.a == self.methods[0].name}

    def columns(self) -> Columns:
        return tables.numbers(self)

    def to_latex(self) -> str:
        """Give the results, costs and differences as a `tabular` each. They need the package booktabs."""
        return tables.latex(self)

    def to_markdown(self) -> str:
        """Give the results, costs and differences as a table each, followed by the caveats."""
        return tables.markdown(self)

    def to_csv(self) -> str:
        """Give a row of unrounded numbers for each method, with its test against the leader or reference."""
        return tables.csv_text(self)

    def save(self, path: str | PathLike[str], **options: Any) -> None:
        """Save the tables as .tex, .md or .csv, or the curves as a figure with `Result.save`'s options."""
        from fedvis.features.figures import write_output

        writers = {".tex": self.to_latex, ".md": self.to_markdown, ".csv": self.to_csv}
        if text := writers.get(Path(path).suffix.lower()):
            write_output(Path(path), self.run, lambda: text().encode(errors="replace"))
        else:
            super().save(path, **options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"methods": tuple(replace(m, histories={}) for m in self.methods)}


def _named(methods: Sequence[MethodSummary], name: str) -> MethodSummary:
    known = {method.name: method for method in methods}
    if (spelled := spelled_as(name, known)) not in known:
        raise FedvisError(f'There is no method "{name}". The methods are {listed(known, 20)}.')
    return known[spelled]


@cached
def trials_of(run: Run, by: str | None) -> list[Trial]:
    return group_runs(run, by)


@cached
def compare(run: Run, question: Question, weights: bool = False) -> Comparison:
    """Summarise and test the methods of a sweep. Only with `weights` are the runs' weights read."""
    if question.last < 1 or not math.isfinite(question.target or 0):
        raise FedvisError("The last few epochs are 1 or more, and a target is a finite number.")
    histories = _histories(trials := trials_of(run, question.by), question)
    groups: dict[str, dict[Trial, MetricHistory]] = {}
    for trial in trials:
        groups.setdefault(trial.method, {})[trial] = histories[trial]
    if len(groups) > _MAX_METHODS:
        raise FedvisError(f"The runs make over {_MAX_METHODS} methods. Say with --by how to group them.")
    trial, history = next((trial, own) for trial, own in histories.items() if own.values)
    higher = (
        history.metric.higher_is_better if question.higher_is_better is None else question.higher_is_better
    )
    sign = -1 if higher is False else 1
    means = {
        name: SeedSummary.of(by_seed((t, h.final) for t, h in own.items())).mean
        for name, own in groups.items()
    }
    order = sorted(groups, key=lambda name: (math.isnan(means[name]), -sign * np.nan_to_num(means[name])))
    if higher is None and question.target is not None:
        raise FedvisError(
            "A target needs the metric's direction. Give --higher-is-better or --lower-is-better."
        )
    weakest = next((means[name] for name in reversed(order) if not math.isnan(means[name])), math.nan)
    target = math.nan if higher is None else weakest if question.target is None else question.target
    varied = [key for key in differing_settings(trials) if key.lower() not in METHOD_KEYS]
    methods = [_summary(name, groups[name], varied, question, higher, target, weights) for name in order]
    against = None if question.reference is None else _named(methods, question.reference)
    pairs = [(m, against) for m in methods if m is not against] if against else list(combinations(methods, 2))
    tests = corrected([pairwise_test(a.name, b.name, a.finals, b.finals) for a, b in pairs])
    leading = [(a, b) for a, b in pairs if weights and (against or a is methods[0])]
    title = metric_title(trial.run, history.metric, history.task).removeprefix(LOGGED)
    if question.site is not None:
        title += f" at {question.site}"
    elif all(own.basis == DEPLOYED for own in histories.values() if own.values):
        title = f"mean {title} over sites"
    caveats = tuple(_caveats(methods, title, higher, question))
    whys = _drift_tests(leading, question.epoch), _path_cosines(leading, question.epoch)
    return Comparison(question, history.metric, title, higher, target, tuple(methods), tests, caveats, *whys)


def _histories(trials: Sequence[Trial], question: Question) -> dict[Trial, MetricHistory]:
    """A run that lacks the metric, or ends before the chosen epoch, gets an empty history."""
    if not (name := question.metric or next(iter(metric_keys([trial.run for trial in trials])), None)):
        raise MissingData("No run has scores or metrics yet. Log scores=, or metrics= such as accuracy.")
    found, refusals, until = {}, [], question.epoch
    by_site = question.personal and any(is_personalised(trial.run) for trial in trials)
    for trial in steps(trials, "Scoring the runs"):
        try:
            found[trial] = metric_history(
                trial.run, name, question.threshold, question.positive, question.site, until, by_site
            )
        except UnknownMetric as refusal:
            refusals.append(refusal)
    found = {
        t: own for t, own in found.items() if own.values and (until is None or t.run.epochs[-1] >= until)
    }
    if not found:
        where = ("" if until is None else f" at epoch {until}") + (
            f" at {question.site}" if question.site else ""
        )
        raise refusals[0] if refusals else MissingData(f"No run has a value of {name}{where}.")
    found |= {trial: replace(found[trial], cut_short=True) for trial in _cut_short(found)}
    first = next(iter(found.values()))
    return {trial: found.get(trial) or MetricHistory(first.metric, first.task, {}, {}) for trial in trials}


def _cut_short(histories: Mapping[Trial, MetricHistory]) -> list[Trial]:
    """List the unfinished runs that are behind a finished one of their method or, if it has none, of any."""
    ends: dict[str, int] = {}
    for trial, history in histories.items():
        if trial.run.finished:
            ends[trial.method] = max(*history.values, ends.get(trial.method, -1))
    longest = max(ends.values(), default=-1)
    return [
        trial
        for trial, history in histories.items()
        if not trial.run.finished and max(history.values) < ends.get(trial.method, longest)
    ]


def _summary(
    name: str,
    histories: Mapping[Trial, MetricHistory],
    varied: Sequence[str],
    question: Question,
    higher: bool | None,
    target: float,
    weights: bool,
) -> MethodSummary:
    sign, judged = (
        -1 if higher is False else 1,
        {t: h for t, h in histories.items() if math.isfinite(h.final)},
    )

    def over_seeds(value: Callable[[Trial, MetricHistory], float]) -> SeedSummary:
        return SeedSummary.of(by_seed((trial, value(trial, history)) for trial, history in judged.items()))

    def to_target(cost: str) -> SeedSummary:
        def spent(trial: Trial, history: MetricHistory) -> float:
            slack = 1e-12 * abs(target)  # The mean of equal values may be above them by rounding.
            epoch = next(
                (n for n, value in history.values.items() if sign * (value - target) >= -slack), None
            )
            return math.nan if epoch is None else cumulative_cost(trial.run, cost)[epoch] if cost else epoch

        return over_seeds(spent)

    def best(history: MetricHistory) -> float:
        return sign * max(sign * value for value in history.values.values() if math.isfinite(value))

    def drift(part: int) -> SeedSummary:
        return (
            over_seeds(lambda t, _: client_drift(t.run, question.epoch)[part]) if weights else SeedSummary()
        )

    def worst(history: MetricHistory) -> float:
        values = sorted(sign * value for value in history.sites.values() if not math.isnan(value))
        return sign * float(np.mean(values[: math.ceil(len(values) / 10)])) if values[1:] else math.nan

    return MethodSummary(
        name,
        tuple(trial.name for trial in histories),
        tuple(trial.seed for trial in histories),
        {key: listed((trial.settings.get(key, "none") for trial in histories), 4) for key in varied},
        histories,
        final=over_seeds(lambda _, history: history.final),
        last_few=over_seeds(
            lambda _, history: float(np.mean(list(history.values.values())[-question.last :]))
        ),
        best=SeedSummary() if higher is None else over_seeds(lambda _, history: best(history)),
        worst_sites=over_seeds(lambda _, history: worst(history)),
        epochs_to_target=to_target(""),
        bytes_to_target=to_target("bytes"),
        seconds_to_target=to_target("seconds"),
        drift=drift(0),
        client_cosine=drift(1),
        simulated_seconds=any(simulated(trial.run, "seconds") for trial in histories),
        sites=max(len(history.sites) for history in histories.values()),
    )


Pairs = Sequence[tuple[MethodSummary, MethodSummary]]


def _drift_tests(pairs: Pairs, until: int | None) -> tuple[PairwiseTest, ...]:
    def drifts(method: MethodSummary) -> BySeed:
        return by_seed((trial, client_drift(trial.run, until)[0]) for trial in method.judged)

    return corrected(
        [pairwise_test(a.name, b.name, drifts(a), drifts(b)) for a, b in pairs if a.drift.n and b.drift.n]
    )


def _path_cosines(pairs: Pairs, until: int | None) -> dict[tuple[str, str], SeedSummary]:
    cosines = {}
    for a, b in steps(pairs, "Comparing the weights"):
        theirs = {trial.seed: trial.run for trial in b.judged}
        shared = [trial for trial in a.judged if trial.seed in theirs]
        values = by_seed((trial, path_cosine(trial.run, theirs[trial.seed], until)) for trial in shared)
        cosines[a.name, b.name] = SeedSummary.of(values)
    return {names: summary for names, summary in cosines.items() if summary.n}


def unsound(methods: Sequence[MethodSummary], epoch: int | None) -> Iterator[str]:
    """Say what makes these methods' final values unfit for a verdict."""
    histories = {trial: history for method in methods for trial, history in method.histories.items()}
    if short := [trial.name for trial, history in histories.items() if history.cut_short]:
        yield f"Left out as unfinished, which may flatter their method: {listed(short)}."
        histories = {trial: history for trial, history in histories.items() if not history.cut_short}
    if lost := [trial.name for trial, history in histories.items() if not math.isfinite(history.final)]:
        yield f"Left out for want of a final value, which may flatter their method: {listed(lost)}."
    if epoch is None and (unfinished := [trial.name for trial in histories if not trial.run.finished]):
        yield f"Unfinished: {listed(unfinished)}."
    if partial := [
        trial.name for trial, history in histories.items() if history.partial and trial.name not in lost
    ]:
        yield f"Scored only a part of their instances: {listed(partial)}."
    if len(ends := {max(history.values) for history in histories.values() if history.values}) > 1:
        yield f"The runs end at different epochs, from {min(ends)} to {max(ends)}. --epoch chooses one."
    finals = [history for history in histories.values() if history.values]
    if early := [trial.name for trial, history in histories.items() if history.ends_early]:
        yield f"Judged at an earlier epoch, since the last has no value: {listed(early)}."
    if len({max(own.values.values()) > 1 for own in finals if "acc" in own.metric.key.lower()}) > 1:
        yield "Some runs seem to give percent, and others fractions."
    if len({(history.metric.key, history.basis) for history in finals}) > 1:
        kinds = (f"{history.metric.name} ({history.basis or 'pooled'})" for history in finals)
        yield f"The runs do not all give the same measure: {listed(kinds)}."
    for method in methods:
        if varied := differing_settings(list(method.histories), length=False):
            yield f"The runs of {method.name} differ in {listed(varied)}. --by can split them."


def _caveats(
    methods: Sequence[MethodSummary], title: str, higher: bool | None, question: Question
) -> Iterator[str]:
    if single := [method.name for method in methods if method.final.n == 1]:
        yield f"With one seed, {ONE_SEED}: {listed(single)}."
    if higher is None:
        yield f"Whether more {title} is better is not known. Give --higher-is-better or --lower-is-better."
    yield from unsound(methods, question.epoch)
    bases = {history.basis for method in methods for history in method.histories.values() if history.values}
    if len(bases) == 1 and (basis := bases.pop()):
        if basis == DEPLOYED:
            personal = listed(m.name for m in methods if any(is_personalised(t.run) for t in m.judged))
            yield f"Each value is {basis}: the personal models of {personal}, and else the global one."
        else:
            yield f"No global model has a pooled {title}, so it is {basis}."
    if merged := [method.name for method in methods if len(method.judged) > method.final.n]:
        yield f"Runs that share a seed are averaged and count once: {listed(merged)}."
    if both := [m.name for m in methods if not question.personal and any(map(_has_both_roles, m.judged))]:
        yield f"The global model is compared, and not the personal ones: {listed(both)}."
    truths = [_truth(trial.run) for method in methods for trial in method.judged]
    if not all(np.array_equal(own, truths[0], equal_nan=True) for own in truths):
        yield "The runs were scored on different test sets."


def _truth(run: Run) -> np.ndarray:
    return next(truth for truth in (run.targets, run.label_matrix, run.labels) if truth is not None)


def _has_both_roles(trial: Trial) -> bool:
    return is_personalised(trial.run) and bool(trial.run.main_global(trial.run.epochs[-1]))


@dataclass(frozen=True)
class Disagreement:
    """The instances that one method gets right on every seed, and another wrong on every seed."""

    right: str
    wrong: str
    epoch: int
    selection: Described
    instances: int


def disagreements(run: Run, question: Question, a: str, b: str) -> tuple[Disagreement, ...]:
    """Give both directions, at the last epoch that all their runs scored; none without shared instances.

    A run stands for its global model here, so there are none where personal models are judged.
    """
    names = {m: [trial.name for trial in compare(run, question, False)[m].judged] for m in (a, b)}
    epochs = [n for n in run.epochs if run.size and (question.epoch is None or n <= question.epoch)]
    epoch = next(
        (n for n in reversed(epochs) if {*names[a], *names[b]} <= set(counted_parties(run, n))), None
    )
    if (
        epoch is None
        or not all(names.values())
        or run.kind is not Kind.CLASSIFICATION
        or (question.personal and any(is_personalised(t.run) for t in trials_of(run, question.by)))
    ):
        return ()
    results = []
    for right, wrong in ((a, b), (b, a)):
        turns = range(max(len(names[a]), len(names[b])))
        pairs = ((names[right][n % len(names[right])], names[wrong][n % len(names[wrong])]) for n in turns)
        parts = tuple(OnlyRight(*pair, epoch, question.threshold) for pair in pairs)
        selection = Described(parts, f"{right} right and {wrong} wrong on every seed at epoch {epoch}")
        results.append(Disagreement(right, wrong, epoch, selection, count(run, selection)))
    return tuple(results)
