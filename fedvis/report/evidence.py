"""The part of a report that a board decides on: one model, by site and subgroup, at its operating point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation.results import counted_parties
from fedvis.features.curves.panels import CALIBRATION, LOG_AXIS, ROC
from fedvis.features.federation.compute import group_words
from fedvis.features.gate.conditions import sites_without_instances
from fedvis.features.gate.rules import condition_words
from fedvis.features.gate.thresholds import JudgedModel, rate_name
from fedvis.features.net_benefit.compute import decision_curve
from fedvis.features.net_benefit.panels import NET_BENEFIT
from fedvis.features.sites.panels import ROC as SITE_ROC
from fedvis.report import tables
from fedvis.report.cohorts import Cohort
from fedvis.report.sections import Chart, Section, hiding
from fedvis.run.metrics import Metric
from fedvis.run.task import Binary, Quantity
from fedvis.view.state import FOLLOWED, ViewState
from fedvis.words import class_words, listed

_FINE = 10  # thresholds, from which neighbours are told as a range


@dataclass(frozen=True)
class ReportEvidence:
    model: JudgedModel
    reportable: Sequence[Metric]
    headline: Metric  # the one that the model is judged by
    sites: Sequence[Cohort]  # all instances first
    held_out: Sequence[Cohort]
    subgroups: Sequence[Cohort]
    demographics: dict[str, tables.Column]
    one_site: bool

    @property
    def by_class(self) -> bool:
        return self.sites[0].by_class

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return tables.key_metrics(self.model, self.headline, self.reportable)

    @cached_property
    def has_calibration(self) -> bool:
        return tables.has_calibration(self.model)

    @cached_property
    def subgroup_table(self) -> tables.ReportTable:
        return tables.subgroup_table(self.model, self.subgroups, self.metrics)

    def key_figures(self) -> list[tuple[str, tables.Cell]]:
        metrics = tables.portable_metrics(self.model, self.metrics)
        cells = (
            (name, tables.metric_column(self.model, metric)(self.sites[0]))
            for name, metric in metrics.items()
        )
        return [(name, cell) for name, cell in cells if not cell.is_absent][:4]

    def sections(self, state: ViewState) -> Iterator[Section]:
        model = self.model
        others = set(counted_parties(model.run, model.epoch, model.task)) - {model.party}
        state = hiding(FOLLOWED.put(replace(state, epoch=model.epoch), model.party), sorted(others))
        yield self._cohort()
        yield self._performance()
        if self.has_calibration and self.by_class:
            yield self._calibration(state)
        if isinstance(model.task, Binary) and self.by_class:
            yield from self._net_benefit(state)
        if table := self.subgroup_table:
            lead = "Among many rows, some differ by chance. The findings name those that pass a test."
            yield Section("subgroups", "Subgroups", (), lead=lead + self._hidden_words(table), table=table)

    def _hidden_words(self, table: tables.ReportTable) -> str:
        """Keep a reader from taking a figure that is missing for one that is fine."""
        has_gaps = any(tables.NOT_AVAILABLE in row.cells for row in table.rows)
        words = " Where it says n/a, the noisy counts do not tell, and the model may do poorly there."
        return words * (has_gaps and self.model.results().noisy)

    def _cohort(self) -> Section:
        lead = f"The model of epoch {self.model.epoch} is judged on these instances"
        lead += f"{group_words(self.model.run)}."
        if absent := listed(self.model.results().absent_sites * (not self.one_site)):
            lead += f" {absent} took part and sent no results, so no figure here covers them."
        elif logged := listed(sites_without_instances(self.model.run)):
            lead += f" The tables leave out {logged}, with no instances."
        table = tables.cohort_table(
            self.model, self.sites, self.demographics, has_all_sites=not self.one_site
        )
        return Section("cohort", "The cohort", (), lead=lead, table=table)

    def _performance(self) -> Section:
        model, lead = self.model, operating_words(self.model)
        if self.by_class and isinstance(model.task, Binary) and model.run.sample_weight is None:
            lead += _frequency_words(model)
        table = tables.performance_table(model, [*self.sites, *self.held_out], self.metrics)
        return Section(
            "results",
            "Performance" + " by site" * (len(self.sites) > 1),
            (),
            lead=lead + self._hidden_words(table),
            table=table,
        )

    def _roc(self, state: ViewState) -> Chart:
        """Draw a curve for each site if every site may show, and otherwise one for all."""
        model, shown = self.model, {cohort.site for cohort in self.sites if cohort.by_class}
        is_shared = not (model.target and model.target.per_site)
        hint = "Dots mark the threshold" + ("." if is_shared else f" {model.task.threshold}, for comparison.")
        if self.sites[1:] and shown.issuperset(model.run.site_names):
            return Chart("ROC by site", SITE_ROC, state, hint)
        return Chart("ROC of the model", ROC, LOG_AXIS.put(state, False), hint)

    def _calibration(self, state: ViewState) -> Section:
        task = self.model.task
        events = "positives" if isinstance(task, Binary) else "right answers"
        lead = (
            f"Do the scores mean what they say? The table sets the {events} against the number that the "
            "scores predict. An O/E ratio above 1 means that the scores are too low."
        )
        chart = Chart("Calibration of the model", CALIBRATION, state, CALIBRATION.hint)
        table = tables.calibration_table(self.model, self.sites)
        if has_slope := "slope" in table.header:
            lead += " So does an intercept above 0. A slope below 1 means that they are too extreme."
        return Section("calibration", "Calibration", (chart,), lead=lead, table=table, beside=not has_slope)

    def _net_benefit(self, state: ViewState) -> Iterator[Section]:
        model = self.model
        try:
            curve = decision_curve(model.run, model.epoch, model.party, model.task, None)
        except MissingData:
            return
        lead = (
            "A threshold states a trade: at 20%, finding one positive is worth four false alarms. Net "
            "benefit counts the positives that are found, less the false alarms at that rate. "
        )
        if helps := _stretches(curve.thresholds, curve.helps):
            lead += f"At thresholds of {helps}, the model clearly beats acting on all and acting on none."
        else:
            lead += "At no threshold does the model clearly beat both acting on all and acting on none."
        if harms := _stretches(curve.thresholds, curve.harms):
            lead += f" It is clearly worse than one of them at {harms}."
        charts = (
            Chart("Decision curve", NET_BENEFIT, state, "The band is the 95% interval."),
            self._roc(state),
        )
        yield Section("benefit", "Net benefit", charts, lead=lead)


def operating_words(model: JudgedModel) -> str:
    """Say how scores become decisions, and where the threshold comes from."""
    task, target = model.task, model.target
    if isinstance(task, Quantity):
        if task == task.at(None):
            return f"No {task.threshold_name} was given, so no share of instances is said to pass."
        return f"An instance passes {'with ' * bool(task.value)}{task.condition()}."
    if task.threshold is None:
        return "The model says its likeliest class."
    side = f" ({class_words(task.score_name)})" if isinstance(task, Binary) else " for a label"
    cut = f"A score of {task.threshold:.9g} or more counts as positive{side}."
    if not target:
        return cut
    where = condition_words(target.set_on)
    aim = f"chosen for {100 * target.level:g}% {rate_name(model.target_rate)}"
    aim += f" on the instances with {where}" * bool(where)
    if lack := model.lack(None):
        aim += f", but {lack.partition(';')[0]}"
    if target.per_site:
        return f"Each site has its own threshold for a positive{side}, {aim}."
    return f"{cut} That threshold was {aim}."


def _frequency_words(model: JudgedModel) -> str:
    if (counts := model.counts()) is None or not (size := counts.sum()):
        return ""
    scale = 1_000 if counts[[0, 3]].sum() >= size / 100 else 100_000
    tp, fp, _, fn = np.round(scale * counts / size).astype(int)
    return (
        f" Of {scale:,} instances like these, {tp + fn:,} are positive. "
        f"The model finds {tp:,} of them, misses {fn:,}, and raises {fp:,} false alarms."
    )


def _stretches(thresholds: np.ndarray, marked: np.ndarray) -> str:
    """Word the runs of marked thresholds, as in "10% to 60% and 80%"."""
    if len(thresholds) < _FINE:  # Nothing is known of those between.
        return listed((f"{100 * threshold:.3g}%" for threshold in thresholds[marked]), _FINE)
    runs = [
        [pair[0] for pair in run]
        for is_marked, run in groupby(zip(thresholds, marked, strict=True), lambda pair: pair[1])
        if is_marked
    ]
    return listed(
        " to ".join(dict.fromkeys(f"{100 * end:.3g}%" for end in (run[0], run[-1]))) for run in runs
    )
