from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch, print_json, print_table, printable
from fedvis.cli.views import Positive, Site, Threshold, Value, chosen_view
from fedvis.words import counted, listed

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fedvis.evaluation.sparse import SparseTable
    from fedvis.features.performance.compute import Performance
    from fedvis.features.personalisation.compute import Personalisation
    from fedvis.run import Run
    from fedvis.run.metrics import Metric
    from fedvis.run.task import Task
    from fedvis.view.state import ViewState


_MOST_LOGGED = 8
_MOST_ROWS = 32  # parties or sites that are all listed
_FEW = 3  # parties of one role, which are listed in any crowd
_MOST_NULLS = 100  # parties. With more, an epoch of the JSON holds only those that have a result in it.
_MOST_BY_SITE = 100_000  # figures of one metric. With more, the JSON has those of one epoch.
_QUANTILES = {"highest": 1, "upper quartile": 0.75, "median": 0.5, "lower quartile": 0.25, "lowest": 0}
_INTERVAL = "  95% interval"
_TITLES = {"fpr": "FPR", "fnr": "FNR"}


@takes_run
def command(
    run: Run,
    epoch: Epoch = None,
    threshold: Threshold = None,
    positive: Positive = None,
    value: Value = None,
    site: Site = None,
    metric: Annotated[
        str | None, typer.Option(help="Add this metric, such as auc or f1, and rank the parties by it.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every party and site, also where there are many.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say what a run holds, and how each party does."""
    from fedvis.evaluation.results import metric_of, usual_metric
    from fedvis.features.performance.compute import is_by_site, performance
    from fedvis.run.views import at_site
    from fedvis.view.state import PartyOrder

    run = at_site(run, site)
    state = chosen_view(run, epoch=epoch, threshold=threshold, positive=positive, metric=metric, value=value)
    task = state.task(run)
    usual = usual_metric(run, task) if state.lineup.order is PartyOrder.ACCURACY else None
    ranking = usual if metric is None else metric_of(run, metric, task)
    shown = dict.fromkeys(filter(None, (*_headline_metrics(run, task), ranking)))
    results = [performance(run, each, task) for each in shown if not is_by_site(run, each)]
    personal = _personalisation(run, state.epoch, ranking if metric else None, task)
    if as_json:
        _print_json(run, state, results, personal)
        return
    _print_contents(run)
    if run.epochs and (everything or not personal):
        _print_parties(run, state.epoch, results, ranking, everything)
    if personal:
        _print_personalisation(personal, everything, _is_noisy(run))
    if _is_noisy(run):
        print("Private summaries hold noise. Each interval includes it, so judge a figure by its interval.")


def _is_noisy(run: Run) -> bool:
    from fedvis.evaluation.results import evaluation

    return evaluation(run).noisy


def _interval(low: float, high: float, spell: Callable[[float], str]) -> str:
    return "" if math.isnan(low) or math.isnan(high) else f"{spell(low)} to {spell(high)}"


def _headline_metrics(run: Run, task: Task) -> list[Metric]:
    """The task's few most telling metrics, and then the mean of every other value."""
    from fedvis.evaluation.results import evaluation
    from fedvis.run.metrics import ACCURACY, F1, FNR, FPR, MACRO_F1
    from fedvis.run.quantity_metrics import REGRESSION_METRICS, Mean, value_metrics

    own = (
        [F1, MACRO_F1, ACCURACY]
        if run.label_matrix is not None and task.positive is None
        else [ACCURACY, FPR, FNR]
    )
    values = [metric for name in run.value_names for metric in value_metrics(run, name)]
    every = [*own, *REGRESSION_METRICS, *(m for m in values if isinstance(m, Mean) or m.value == task.value)]
    answered = [metric for metric in every if evaluation(run, task=task).answers(metric)]
    return sorted(answered, key=lambda metric: metric.value != task.value) or [ACCURACY]


def _personalisation(run: Run, epoch: int, metric: Metric | None, task: Task) -> Personalisation | None:
    """Set each site's models side by side if it has a personal one, by default in the most telling metric."""
    from fedvis.errors import MissingData
    from fedvis.evaluation.results import offered_metrics
    from fedvis.features.personalisation.compute import is_personalised, personalisation

    metric = metric or next(iter(offered_metrics(run, task).values()), None)
    try:
        return personalisation(run, epoch, metric, task) if metric and is_personalised(run) else None
    except MissingData:
        return None


def _print_personalisation(result: Personalisation, everything: bool, noisy: bool) -> None:
    import numpy as np

    from fedvis.features.personalisation.compute import ROLES, table_rows

    rows = np.argsort(result.gain, kind="stable").tolist()
    shown = rows if everything or len(rows) <= _MOST_ROWS else rows[:10]
    print(printable(f"\nThe {result.name} on each site's own test set, by epoch {result.epoch}"))
    header, cells = table_rows(result, shown)
    table = cells[: len(cells) - len(shown)]
    for row, own in zip(shown, cells[len(table) :], strict=True):
        table.append(own)
        if noisy:
            ends = (result.estimate[row, ROLES.index(role)] for role in result.roles)
            spans = [_interval(float(end.low), float(end.high), result.metric.format) for end in ends]
            table.append([_INTERVAL, *spans, ""][: len(header)])
    print_table(header, table)
    more = f"The {len(shown)} of {len(rows):,} sites that gain least are listed. " * (shown != rows)
    if not everything:
        print(f"{more}--all lists every site and party.")


def _by_site(run: Run, epoch: int, results: list[Performance]) -> dict[str, dict]:
    """Gather what was logged on the sites' data, and lay the computed metrics over it, with intervals."""
    from fedvis.evaluation.evaluation import site_metrics
    from fedvis.evaluation.results import logged_metrics
    from fedvis.features.performance.compute import site_values

    tables: dict[str, dict[int, dict[str, dict]]] = {
        name: {at: {party: dict(on) for party, on in parties.items()} for at, parties in logged.items()}
        for name in logged_metrics(run)
        if (logged := site_metrics(run, name))
    }
    intervals: dict[str, dict[int, dict[str, dict]]] = {}
    for result in results if run.site_names else ():
        few = len(result.table.values) * len(run.site_names) <= _MOST_BY_SITE
        for at in run.epochs if few else [epoch]:
            for party, on in site_values(run, at, result.definition, result.task).items():
                for table, part in ((tables, 0), (intervals, slice(1, None))):
                    own = table.setdefault(result.metric, {}).setdefault(at, {}).setdefault(party, {})
                    own.update({site: figures[part] for site, figures in on.items()})
    return {"by_site": tables, "by_site_intervals": intervals}


def _print_json(
    run: Run, state: ViewState, results: list[Performance], personal: Personalisation | None
) -> None:
    from fedvis.evaluation.results import logged_metrics, simulated
    from fedvis.features.federation.compute import reconstruction
    from fedvis.run.task import Quantity

    def by_epoch(result: Performance) -> dict[int, dict[str, float]]:
        table = result.table
        absent = dict.fromkeys(run.parties if len(run.parties) <= _MOST_NULLS else (), math.nan)
        epochs = {epoch: dict(absent) for epoch in run.epochs}
        for row, column, value in zip(
            table.rows.tolist(), table.columns.tolist(), table.values.tolist(), strict=True
        ):
            epochs[run.epochs[row]][run.parties[column]] = value
        return epochs

    def intervals(result: Performance) -> dict[int, dict[str, list[float]]]:
        table, ends = result.table, result.cell_estimates
        epochs: dict[int, dict[str, list[float]]] = {}
        for row, column, low, high in zip(table.rows, table.columns, ends.low, ends.high, strict=True):
            epochs.setdefault(run.epochs[row], {})[run.parties[column]] = [low, high]
        return epochs

    logged = {epoch: {p.name: p.metrics for p in run.roster(epoch) if p.metrics} for epoch in run.epochs}
    task = state.task(run)
    print_json(
        {
            "instances": run.evaluated,
            "task": run.kind,
            "classes": run.classes,
            "values": run.value_names,
            "epochs": run.epochs,
            "parties": run.parties,
            "roles": {name: run.party(name).role for name in run.parties},
            "finished": run.finished,
            "interruption": run.interruption,
            "compact": run.compact,
            "abandoned": [attempt.epochs for attempt in run.abandoned],
            "threshold": task.threshold if isinstance(task, Quantity) else state.cutoff,
            "metrics": {result.metric: by_epoch(result) for result in results},
            "reconstruction": reconstruction(run) or None,
            "simulated": [name for name in logged_metrics(run) if simulated(run, name)],
            "logged": {epoch: metrics for epoch, metrics in logged.items() if metrics},
        }
        | _by_site(run, state.epoch, results)
        | ({"intervals": {result.metric: intervals(result) for result in results}} if _is_noisy(run) else {})
        | ({"personalisation": _personal_json(personal)} if personal else {})
    )


def _personal_json(result: Personalisation) -> dict[str, object]:
    from fedvis.features.personalisation.compute import ROLES

    rows = zip(result.sites, result.estimate.value, strict=True)
    sites = {site: dict(zip(ROLES, values, strict=True)) for site, values in rows}
    return {"metric": result.metric.key, "epoch": result.epoch, "sites": sites}


def _print_contents(run: Run) -> None:
    from fedvis.features.federation.compute import abandonments, compaction, reconstruction, size_summary

    span = f" ({run.epochs[0]} to {run.epochs[-1]})" if len(run.epochs) > 1 else ""
    lines = [f"{run.name}: {size_summary(run)}{span}"]
    lines += filter(None, (reconstruction(run), compaction(run)))
    if not run.finished:
        lines.append(f"Unfinished: {run.interruption}.")
    lines += abandonments(run)
    lines += _truth_lines(run) if run.size else []
    holds = {
        f"values ({listed(run.value_names, 12)})": run.value_names,
        "text": run.has_text,
        counted(len(run.feature_names), "feature"): run.has_features,
        "images": run.has_images,
        f"columns ({', '.join(run.column_names)})": run.size and run.column_names,
        "groups": run.groups is not None,
        "sample weights": run.sample_weight is not None,
        "weights": any(run.party(name).has_weights for name in run.parties),
        "an ONNX model": run.has_model,
    }
    if any(holds.values()):
        lines.append("Holds: " + ", ".join(name for name, held in holds.items() if held))
    print(printable("\n".join(lines)))


def _truth_lines(run: Run) -> list[str]:
    from fedvis.evaluation.values import number

    unknown = f"; unknown {run.evaluated - run.labelled:,}" if run.labelled < run.evaluated else ""
    if run.targets is not None and len(known := run.targets[run.known]):
        low, high, mean = map(number, (known.min(), known.max(), known.mean()))
        return [f"True values: {low} to {high}, mean {mean}{unknown}"]
    classes = [f"{name} ({count:,})" for name, count in zip(run.classes, run.class_sizes, strict=True)]
    kind = "Classes" if run.label_matrix is None else "Labels"
    return [f"{kind}: {listed(classes, 12)}{unknown}"] if classes else []


def _print_parties(
    run: Run, epoch: int, results: list[Performance], ranking: Metric | None, everything: bool
) -> None:
    import numpy as np

    from fedvis.evaluation.results import counted_parties
    from fedvis.features.parties.compute import rankable

    # Of runs side by side, one that ended sooner shows where it ended.
    ends = {name: each.epochs[-1] for name, each in run.compared.items() if each.epochs}
    ends = {name: end for name, end in ends.items() if end < epoch and end in run.epochs}
    crowded = len(run.parties) > _MOST_ROWS and not everything and not run.compared
    earlier = {} if crowded else _earlier_standalone(run, epoch)
    shown = {name: (earlier | ends).get(name, epoch) for name in run.parties}
    notes = {name: f" (epoch {at})" for name, at in earlier.items()}
    notes |= {name: f" (ended at {at})" for name, at in ends.items()}
    if crowded:
        shown = {party.name: epoch for party in run.roster(epoch)}
    columns = (
        _computed_columns(run, shown, results) if run.evaluated else _logged_columns(run, shown, ranking)
    )
    names, order = list(shown), list(range(len(shown)))
    if ranked := next((result for result in results if result.definition == ranking), None):
        values = _at(ranked.table, shown) * (1 if ranked.definition.higher_is_better is False else -1)
        scored = np.nan_to_num(_at(results[0].table.with_values(results[0].cell_scored), shown))
        order = np.lexsort((values, ~rankable(run, scored))).tolist()  # NaN sorts last.
    rows = []
    for role, places in _by_role(run, names, order) if crowded else [("", order)]:
        pooled = crowded and len(places) > _FEW
        for place in places[: _FEW if ranked else 0] if pooled else places:
            label = names[place] + notes.get(names[place], "")
            rows.append([label, run.party(names[place]).role, *(c.cell(place) for c in columns.values())])
            if any(spans := [column.interval(place) for column in columns.values()]):
                rows.append([_INTERVAL, "", *spans])
        for name, level in _QUANTILES.items() if pooled else ():
            rows.append(
                [f"{name} of {len(places):,}", role, *(c.quantile(places, level) for c in columns.values())]
            )
    print(f"\nEpoch {epoch}")
    print_table(["party", "role", *columns], rows, left=(0, 1))
    if crowded:
        print(f"{len(shown):,} of {len(run.parties):,} parties are in this epoch. --all lists every one.")
    if run.evaluated and not counted_parties(run, epoch):
        last = next((at for at in reversed(run.epochs) if counted_parties(run, at)), None)
        if last is not None:
            print(f"Epoch {epoch} has no results on instances. For the last that has, add --epoch {last}.")
    if results[0].partial_cells.any():
        print("Each figure is of the instances that the party scored, so the rows may not be comparable.")
        if ranked:
            print("A party that scored only a part of what others did comes after them.")


def _earlier_standalone(run: Run, epoch: int) -> dict[str, int]:
    """Give the latest epoch of each standalone model that this one lacks. It is often logged once."""
    from fedvis.run import Role

    absent = {name for name in run.parties if run.party(name).role is Role.STANDALONE}
    absent -= {party.name for party in run.roster(epoch)}
    before = (at for at in run.epochs if absent and at < epoch)
    return {party.name: at for at in before for party in run.roster(at) if party.name in absent}


def _by_role(run: Run, names: list[str], order: list[int]) -> list[tuple[str, list[int]]]:
    """Group positions among the names by role, the smallest group first."""
    groups: dict[str, list[int]] = {}
    for place in order:
        groups.setdefault(run.party(names[place]).role, []).append(place)
    return sorted(groups.items(), key=lambda group: len(group[1]))


@dataclass(frozen=True)
class _TableColumn:
    """A number for each party that shows, and how it is written."""

    values: Sequence[float] | NDArray
    format: Callable[[float], str]
    suffixes: Sequence[str] = ()  # what follows each party's number
    ends: Sequence[tuple[float, float]] = ()  # of each party's interval, where that is to show

    def interval(self, place: int) -> str:
        return _interval(*self.ends[place], self.format) if self.ends else ""

    def cell(self, place: int) -> str:
        value = self.values[place]
        return "n/a" if math.isnan(value) else self.format(value) + "".join(self.suffixes[place : place + 1])

    def quantile(self, places: list[int], level: float) -> str:
        import numpy as np

        known = [self.values[place] for place in places if math.isfinite(self.values[place])]
        return self.format(float(np.quantile(known, level))) if known else "n/a"


def _at(table: SparseTable, shown: dict[str, int]) -> NDArray:
    """Look up each party's value at its own epoch."""
    import numpy as np

    rows = {epoch: row for row, epoch in enumerate(table.epochs)}
    return np.array([table.value(rows[epoch], party) for party, epoch in shown.items()], float)


def _computed_columns(run: Run, shown: dict[str, int], results: list[Performance]) -> dict[str, _TableColumn]:
    """Give a column for each result. `shown` holds the parties, each with the epoch to show it at."""
    import numpy as np

    first, columns, noisy = results[0], {}, _is_noisy(run)
    if first.partial_cells.any():
        # A summary may hold a party for some of the metrics alone.
        sizes = [_at(each.table.with_values(each.cell_scored), shown) for each in results]
        scored = np.where(sizes[0] > 0, sizes[0], np.fmax.reduce(sizes) if noisy else sizes[0])
        columns["scored"] = _TableColumn(scored, lambda count: f"{count:,.0f} of {first.labelled:,}")
    for result in results:
        figure = partial(_figure, metric=result.definition)
        bounds = (result.cell_estimates.low, result.cell_estimates.high) if noisy else ()
        ends = list(zip(*(_at(result.table.with_values(bound), shown) for bound in bounds), strict=True))
        title = _TITLES.get(result.metric, result.name)
        columns[title] = _TableColumn(_at(result.table, shown), figure, ends=ends)
    if len(run.epochs) > 1 and first.definition.sign and not noisy:  # Noise would pick the best epoch.
        best = [_best(first, party) for party in shown]
        values, epochs = [value for value, _ in best], [f" at {epoch}" for _, epoch in best]
        name = "accuracy" if first.metric == "accuracy" else first.name
        columns[f"best {name}"] = _TableColumn(values, partial(_figure, metric=first.definition), epochs)
    return columns


def _figure(value: float, metric: Metric) -> str:
    """Trailing zeros stay, so that a column lines up."""
    if metric.percent or not abs(value) < 999:
        return metric.format(value)
    return f"{value:.4f}" if metric.bounds[1] - metric.bounds[0] <= 2 else f"{value:#.4g}"


def _best(result: Performance, party: str) -> tuple[float, int]:
    """Give a party's best value, and its epoch. One in which it scored clearly fewer is no match."""
    import numpy as np

    cells = np.flatnonzero(result.table.columns == result.table.position[party])
    scored = result.cell_scored[cells]
    own = result.table.where(cells[(scored >= 0.99 * scored.max(initial=0)) & (scored > 0)])
    if not len(defined := np.flatnonzero(~np.isnan(own.values))):
        return math.nan, 0
    best = defined[np.argmax(result.definition.sign * own.values[defined])]
    if result.definition.sign * own.values[best] == -np.inf:  # No epoch is better than another.
        return math.nan, 0
    return float(own.values[best]), own.epochs[own.rows[best]]


def _logged_columns(run: Run, shown: dict[str, int], chosen: Metric | None) -> dict[str, _TableColumn]:
    """Give each logged metric, and then its values on the sites' data. A `chosen` one stands alone."""
    from fedvis.evaluation.results import simulated

    logged = {(epoch, p.name): p for epoch in set(shown.values()) for p in run.roster(epoch)}
    columns: dict[tuple[str, str], dict[str, float]] = {}
    for party in filter(None, (logged.get((epoch, name)) for name, epoch in shown.items())):
        cells = [((name, ""), value) for name, value in party.metrics.items()]
        cells += [
            ((name, f" on {site}"), v) for name, on in party.site_metrics.items() for site, v in on.items()
        ]
        for key, value in cells:
            columns.setdefault(key, {})[party.name] = value
    wanted = [key for key in columns if key[0] == getattr(chosen, "source", None)] or columns
    first = sorted(wanted, key=lambda key: bool(key[1]))
    return {
        f"{name}{where}{' (simulated)' if simulated(run, name) else ''}": _TableColumn(
            [columns[name, where].get(party, math.nan) for party in shown], "{:,.4g}".format
        )
        for name, where in first[:_MOST_LOGGED]
    }
