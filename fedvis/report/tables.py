"""The report's tables of the judged model: the cohort, its performance and its calibration."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvis.errors import MissingData
from fedvis.evaluation.results import computed_metrics, metric_title
from fedvis.features.findings.finding import FEWEST, shared_decimals
from fedvis.features.gate.thresholds import JudgedModel
from fedvis.kernels.statistics import Estimate
from fedvis.report.cohorts import Cohort
from fedvis.run import Role
from fedvis.run.metrics import (
    ACCURACY,
    CALIBRATION_INTERCEPT,
    CALIBRATION_SLOPE,
    ECE,
    OE_RATIO,
    Calibration,
    Metric,
    Recalibration,
)
from fedvis.run.quantity_metrics import PassRate, Statistic, WorstTenth
from fedvis.run.task import Binary
from fedvis.words import class_words, listed, percent

_TWO_SIDED = {"recall": "sensitivity", "specificity": "specificity", "precision": "PPV", "npv": "NPV"}
_MANY_SIDED = "accuracy", "balanced_accuracy", "f1", "macro_f1", "auc", "macro_auc"
_MOST_METRICS = 5
_MOST_SILENT = 10  # sites without instances that get a row each


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # below the text, such as its interval
    bar: tuple[float, float, float] | None = None  # the value and its interval, from 0 to 1 of the column
    is_absent: bool = False  # The text says why there is no figure.


WITHHELD, NOT_AVAILABLE, NONE = (Cell(text, is_absent=True) for text in ("withheld", "n/a", "none"))
EMPTY = Cell("")


@dataclass(frozen=True)
class Row:
    label: str
    cells: tuple[Cell, ...]
    column: str = ""  # the heading above it and its like


@dataclass(frozen=True)
class ReportTable:
    header: tuple[str, ...]
    rows: tuple[Row, ...]

    def __bool__(self) -> bool:
        return bool(self.header and self.rows)


Column = Callable[[Cohort], Cell]


def _table(cohorts: Sequence[Cohort], columns: dict[str, Column]) -> ReportTable:
    """Fill in the cells. A column that has nothing to say for any row is left out."""

    def cell(column: Column, cohort: Cohort) -> Cell:
        try:
            return column(cohort)
        except MissingData:  # A site's summary answers only some questions.
            return NOT_AVAILABLE

    cells = {name: [cell(column, cohort) for cohort in cohorts] for name, column in columns.items()}
    kept = {name: own for name, own in cells.items() if set(own) - {EMPTY, NOT_AVAILABLE}}
    rows = zip(cohorts, zip(*kept.values(), strict=True), strict=False)
    filled = (Row(cohort.label, own, cohort.column) for cohort, own in rows if set(own) != {WITHHELD})
    return ReportTable(tuple(kept), tuple(filled))


def estimate_cell(metric: Metric, estimate: Estimate) -> Cell:
    if math.isnan(estimate.value):
        return NOT_AVAILABLE
    value, low, high = (format_value(metric, float(end)) for end in estimate.arrays[:3])
    if math.isnan(estimate.low):
        return Cell(value)
    if (
        isinstance(metric, Statistic)
        and metric.bounds != (0, 1)
        and (decimals := shared_decimals(metric, estimate)) is not None
    ):
        value, low, high = (f"{end:z,.{decimals}f}" for end in estimate.arrays[:3])
    bar = (
        (float(estimate.value), float(estimate.low), float(estimate.high))
        if metric.bounds == (0, 1)
        else None
    )
    return Cell(value, f"{low.removesuffix('%')} to {high}", None if isinstance(metric, Calibration) else bar)


def format_value(metric: Metric, value: float) -> str:
    """Give numbers near one equally many digits, so that a column of them lines up."""
    if not metric.percent and abs(value) < 100:
        if isinstance(metric, Calibration | Recalibration):
            return f"{value:z.2f}"
        if metric.bounds == (0, 1):
            return f"{value:.3f}"
    return metric.format(value, 1)


def metric_column(model: JudgedModel, metric: Metric) -> Column:
    def cell(cohort: Cohort) -> Cell:
        if (metric.by_class or (model.target and model.target.per_site)) and not cohort.by_class:
            return WITHHELD
        return estimate_cell(metric, model.estimate(metric, cohort.selection))

    return cell


def reportable_metrics(model: JudgedModel, has_tenths: bool) -> list[Metric]:
    """List the metrics that mean something. A pass rate does only at a line that someone chose."""
    task = model.task
    return [
        metric
        for metric in computed_metrics(model.run, task)
        if (has_tenths or not isinstance(metric, WorstTenth))
        and not (isinstance(metric, PassRate) and (metric.value != task.value or task == task.at(None)))
    ]


def key_metrics(model: JudgedModel, headline: Metric, metrics: Sequence[Metric]) -> dict[str, Metric]:
    """Choose the metrics that a reader in the task's field looks for first, by their headings."""
    offered = {
        metric.key: metric for metric in metrics if not isinstance(metric, Calibration | Recalibration)
    }
    if isinstance(model.task, Binary):
        keys = [*_TWO_SIDED, "auc", "accuracy"]
    else:
        keys = [headline.key, *(() if model.task.value else _MANY_SIDED), *offered]
    chosen = [offered[key] for key in dict.fromkeys(keys) if key in offered]
    return {
        heading(model, metric): metric for metric in chosen[: _MOST_METRICS + isinstance(model.task, Binary)]
    }


def heading(model: JudgedModel, metric: Metric) -> str:
    if isinstance(model.task, Binary) and metric.key in _TWO_SIDED:
        return _TWO_SIDED[metric.key]
    return metric_title(model.run, metric, model.task).removesuffix(
        model.task.suffix * isinstance(model.task, Binary)
    )


def _count(value: float, noisy: bool = False) -> str:
    return f"{'≈ ' * noisy}{value:,.0f}"


def _size_column(model: JudgedModel) -> Column:
    results = model.results()
    return lambda cohort: Cell(_count(results.within(cohort.selection).labelled, results.noisy))


def _positives_column(model: JudgedModel) -> dict[str, Column]:
    def cell(cohort: Cohort) -> Cell:
        if not cohort.by_class:
            return WITHHELD
        results = model.results(cohort.selection)
        tp, fp, tn, fn = results.counts()[results.parties.index(model.party)]
        is_swamped = results.noisy and results.labelled < FEWEST
        share = "" if is_swamped else percent((tp + fn) / (tp + fp + tn + fn or math.nan))
        return Cell(_count(tp + fn, results.noisy), share)

    return {class_words(model.task.score_name): cell} if isinstance(model.task, Binary) else {}


def cohort_table(
    model: JudgedModel, cohorts: Sequence[Cohort], demographics: dict[str, Column], has_all_sites: bool
) -> ReportTable:
    """Say for each site how much it trained on, how much it is evaluated on, and what that holds."""
    run, examples = model.run, _training_examples(model)

    def trained_on(cohort: Cohort) -> Cell:
        if not examples:
            return EMPTY
        if cohort.site is None:
            return (
                Cell(_count(sum(examples.values()))) if cohort.selection is None and has_all_sites else EMPTY
            )
        return Cell(_count(examples[cohort.site])) if cohort.site in examples else NONE

    def groups(cohort: Cohort) -> Cell:
        return EMPTY if run.groups is None else Cell(_count(model.results(cohort.selection).units))

    def unlabelled(cohort: Cohort) -> Cell:
        results = model.results(cohort.selection)
        left = (run.evaluated if cohort.selection is None else results.size) - results.labelled
        return Cell(_count(left)) if run.evaluated > model.results().labelled and not results.noisy else EMPTY

    def privacy(cohort: Cohort) -> Cell:
        if not cohort.site or cohort.site not in run.summaries:
            return EMPTY
        epsilon = run.summaries[cohort.site].epsilon
        return Cell("exact counts" if epsilon is None else f"noise, ε = {epsilon:g}")

    columns = {"trained on": trained_on, "evaluated on": _size_column(model), "groups": groups}
    columns |= _positives_column(model) | demographics | {"no label": unlabelled, "shared as": privacy}
    table = _table(cohorts, columns)
    silent = (
        [site for site in examples if site not in run.site_names] if has_all_sites and run.site_names else []
    )
    groups_of_sites = [[site] for site in silent] if len(silent) <= _MOST_SILENT else [silent]
    rows = []
    for sites in groups_of_sites:
        cells = {"trained on": Cell(_count(sum(map(examples.__getitem__, sites)))), "evaluated on": NONE}
        rows.append(Row(listed(sites, 3), tuple(cells.get(name, EMPTY) for name in table.header)))
    return replace(table, rows=(*table.rows, *rows))


def _training_examples(model: JudgedModel) -> dict[str, int]:
    """Give the number of examples that each site's local model last reported."""
    parties = (
        party for epoch in model.run.epochs if epoch <= model.epoch for party in model.run.roster(epoch)
    )
    return {p.site: p.examples for p in parties if p.role is Role.LOCAL and p.site and p.examples}


def performance_table(
    model: JudgedModel, cohorts: Sequence[Cohort], metrics: dict[str, Metric]
) -> ReportTable:
    def threshold(cohort: Cohort) -> Cell:
        if not (cohort.site and model.target and model.target.per_site):
            return EMPTY
        point = model.points(cohort.selection).get(cohort.site)
        if not cohort.by_class:
            return WITHHELD
        return Cell(f"{point.threshold:.6g}") if point and point.threshold >= 0 else NONE

    columns = {"instances": _size_column(model), "threshold": threshold}
    return _table(cohorts, columns | {name: metric_column(model, metric) for name, metric in metrics.items()})


def portable_metrics(model: JudgedModel, metrics: dict[str, Metric]) -> dict[str, Metric]:
    """Predictive values mostly follow the prevalence, so of two sides the calibration stands in for them."""
    if not isinstance(model.task, Binary):
        return metrics
    kept = {name: metric for name, metric in metrics.items() if name not in ("PPV", "NPV", "accuracy")}
    calibration = {OE_RATIO.name: OE_RATIO} if model.results().answers(OE_RATIO) else {}
    return kept | calibration | {"accuracy": ACCURACY}


def subgroup_table(model: JudgedModel, cohorts: Sequence[Cohort], metrics: dict[str, Metric]) -> ReportTable:
    """It is empty unless some metric has a value. A summary holds its subgroups at few thresholds."""
    shown = portable_metrics(model, metrics)
    columns = {"instances": _size_column(model)} | _positives_column(model)
    table = _table(cohorts, columns | {name: metric_column(model, metric) for name, metric in shown.items()})
    return ReportTable((), ()) if shown.keys().isdisjoint(table.header) else table


def calibration_table(model: JudgedModel, cohorts: Sequence[Cohort]) -> ReportTable:
    def events(kind: str) -> Column:
        def cell(cohort: Cohort) -> Cell:
            if not cohort.by_class:
                return WITHHELD
            results = model.own_results(cohort.selection)
            total = getattr(results.score_bins()[results.parties.index(model.party)], kind).sum()
            return Cell(_count(total))

        return cell

    # Noisy counts by bin need not add up to the cohort's, so only the ratio and its interval show.
    columns = {kind: events(kind) for kind in ("observed", "expected") if not model.results().noisy}
    metrics = {
        OE_RATIO.name: OE_RATIO,
        "intercept": CALIBRATION_INTERCEPT,
        "slope": CALIBRATION_SLOPE,
        ECE.name: ECE,
    }
    answered = {name: metric for name, metric in metrics.items() if model.results().answers(metric)}
    return _table(
        cohorts, columns | {name: metric_column(model, metric) for name, metric in answered.items()}
    )


def has_calibration(model: JudgedModel) -> bool:
    try:
        return model.results().answers(OE_RATIO) and not np.isnan(model.estimate(OE_RATIO).value)
    except MissingData:
        return False


def all_metrics(model: JudgedModel, whole: Cohort, metrics: Sequence[Metric]) -> Iterable[tuple[str, Cell]]:
    """Give each of the metrics on all instances, if it has a value and may be shown."""
    table = _table(
        [whole], {metric_title(model.run, m, model.task): metric_column(model, m) for m in metrics}
    )
    cells = zip(table.header, table.rows[0].cells if table else (), strict=True)
    return [(name, cell) for name, cell in cells if not cell.is_absent]
