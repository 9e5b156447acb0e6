"""The Sites tab. It has the panels that the run's evidence can fill, whatever kind that is."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fedvis.evaluation.cache import ask
from fedvis.evaluation.evaluation import site_metrics
from fedvis.evaluation.results import end_epochs, evaluation, metric_title, offered_metrics
from fedvis.features.distributions.panels import SITE_DISTRIBUTIONS
from fedvis.features.panel import (
    Context,
    Control,
    Drawing,
    Lane,
    Panel,
    Split,
    across,
    ask_after,
    down,
    say,
    show,
)
from fedvis.features.parties.panels import followed
from fedvis.features.performance.charts import site_lines
from fedvis.features.performance.panels import metric_dropdown, party_order
from fedvis.features.personalisation.compute import is_personalised
from fedvis.features.personalisation.panels import PERSONALISATION
from fedvis.features.sites.charts import (
    gain_forest,
    matrix_table,
    offset_forest,
    site_calibration_lines,
    site_roc_curves,
)
from fedvis.features.sites.compute import (
    fitting_metric,
    on_each_site,
    site_gains,
    site_history,
    site_reliability,
    site_roc,
)
from fedvis.features.sites.matrix import site_matrix
from fedvis.features.sites.models import sites_of
from fedvis.features.slices.charts import BY_NAME, SOURCE, WORST
from fedvis.plot.crowds import chosen_parties
from fedvis.plot.party_charts import CROWD
from fedvis.run import Run
from fedvis.run.metrics import AUC, OE_RATIO, Logged, Metric
from fedvis.run.quantity_metrics import BIAS
from fedvis.run.task import Binary, Quantity
from fedvis.view.selection import Selection, all_of
from fedvis.view.state import Setting, ViewState
from fedvis.words import listed

METRIC = Setting("sites.metric", "")


def _metrics(run: Run, state: ViewState) -> dict[str, Metric]:
    return {
        key: metric for key, metric in offered_metrics(run, state.task(run)).items() if sites_of(run, metric)
    }


def _metric(run: Run, state: ViewState) -> Metric:
    """Give the metric that was chosen here or on another tab, or else the one that fits every site."""
    offered, elsewhere = _metrics(run, state), "" if state.metric == ViewState.metric else state.metric
    chosen = offered.get(METRIC.of(state)) or offered.get(elsewhere)
    return chosen or offered.get(fitting_metric(run, state.task(run)).key) or next(iter(offered.values()))


def _selection(state: ViewState, metric: Metric | None = None) -> Selection | None:
    """Every site shows here, also while one is chosen or in focus."""
    return None if isinstance(metric, Logged) else all_of(state.scope, state.focused(but=SOURCE))


def _matrix(view: Context, metric: Metric | None = None) -> Drawing:
    run, state, metric = view.run, view.state, metric or _metric(view.run, view.state)
    return show(
        matrix_table,
        ask(site_matrix, state.epoch, metric, view.task, _selection(state, metric), state.lineup.hidden),
        party_order(run, state),
        followed(state),
        order=WORST if len(sites_of(run, metric)) > CROWD else BY_NAME,
        clause=state.clause(SOURCE),
        chosen=chosen_parties(state),
    )


def _controls(run: Run, state: ViewState) -> list[Control]:
    return [metric_dropdown(run, state, _metric(run, state), _metrics(run, state).values(), METRIC.put)]


MATRIX = Panel("site-matrix", "Models by site", "Each model on each site's data.", _matrix, _controls)


def _history_metric(run: Run, state: ViewState) -> Metric | None:
    """Give the shown metric, or else a logged one, if the run has it in several epochs."""

    def has_history(metric: Metric) -> bool:
        if isinstance(metric, Logged):
            return len(site_metrics(run, metric.source)) > 1
        mains = (
            (evaluation(run, epoch).parties_with(metric), run.main_global(epoch)) for epoch in end_epochs(run)
        )
        return sum(main in parties if main else bool(parties) for parties, main in mains) > 1

    logged = (metric for metric in _metrics(run, state).values() if isinstance(metric, Logged))
    return next(filter(has_history, (_metric(run, state), *logged)), None)


def _history(view: Context) -> Drawing:
    run, state = view.run, view.state
    metric = _history_metric(run, state) or _metric(run, state)
    history = ask_after(site_history, followed(state), metric, view.task, _selection(state, metric))
    return show(
        site_lines, history, epoch=state.epoch, hidden=state.lineup.hidden, chosen=chosen_parties(state)
    )


HISTORY = Panel(
    "site-history", "Over the epochs", "The shared model on each site's data.", _history, lane=Lane.WIDE
)


def _gains(view: Context) -> Drawing:
    run, state, metric = view.run, view.state, _metric(view.run, view.state)
    gains = ask(site_gains, state.epoch, metric, view.task, _selection(state, metric))
    clicks = evaluation(run).has_instances and not isinstance(metric, Logged)
    return show(gain_forest, gains, sites=sites_of(run, metric), clicks=clicks)


GAINS = Panel(
    "site-gains",
    "Gain over training alone",
    "Paired on each site's own data, with 95% intervals.",
    _gains,
    lane=Lane.WIDE,
)


def _of_followed(
    view: Context, chart: Callable[..., None], query: Callable[..., Any], *args: Any, **options: Any
) -> Drawing:
    state = view.state
    result = ask_after(query, state.epoch, followed(state), *args, _selection(state))
    return show(chart, result, sites=view.run.site_names, **options)


ROC = Panel(
    "site-roc",
    "ROC by site",
    "Dots mark the threshold. Click a curve to move it.",
    lambda view: _of_followed(view, site_roc_curves, site_roc, view.task, chosen=chosen_parties(view.state)),
    lane=Lane.WIDE,
)
RELIABILITY = Panel(
    "site-reliability",
    "Calibration by site",
    "On the diagonal, a score means what it says.",
    lambda view: _of_followed(
        view, site_calibration_lines, site_reliability, view.task.at(None), chosen=chosen_parties(view.state)
    ),
    lane=Lane.WIDE,
)
OBSERVED = Panel(
    "site-offset",
    "Observed / expected",
    "Above 1, a site has more events than the scores say.",
    lambda view: _of_followed(view, offset_forest, on_each_site, OE_RATIO, view.task.at(None)),
    lane=Lane.WIDE,
)
BIASES = replace(
    OBSERVED,
    title="Bias by site",
    hint="Above 0, the predictions are too high there.",
    draw=lambda view: _of_followed(view, offset_forest, on_each_site, BIAS, view.task),
)
_NO_SITES = Panel(
    "no-sites",
    "Sites",
    "How each site fares with the federated model, and without it.",
    lambda view: say(
        "This run has no results by site. Call fedvis.site.log where the clients evaluate, give the Recorder "
        "each site's test set with add_site or a column site, or log metrics= with on=. "
        "For imported results, give --site-column under Imported."
    ),
)


def _other_matrices(run: Run, state: ViewState) -> list[Panel]:
    """Give the matrix of the next two computed metrics, for evidence that has no curve."""
    others = [
        m for m in _metrics(run, state).values() if m != _metric(run, state) and not isinstance(m, Logged)
    ]
    return [
        Panel(
            f"site-matrix-{place}",
            f"Also: {metric.title(state.task(run))}",
            MATRIX.hint,
            partial(_matrix, metric=metric),
        )
        for place, metric in enumerate(others[:2], 2)
    ]


def _left_out(run: Run, state: ViewState) -> str:
    """Name the sites that the shown metric has no row for."""
    shown = set(sites_of(run, _metric(run, state)))
    others = {
        site: metric
        for metric in reversed(_metrics(run, state).values())
        for site in sites_of(run, metric)
        if site not in shown
    }
    absent = [site for site in evaluation(run).absent_sites if site not in shown and site not in others]
    sentences = [f"No results came from {listed(absent, 3)}."] if absent else []
    for metric in dict.fromkeys(others.values()):
        sites = listed([site for site in others if others[site] == metric], 3)
        sentences.append(f"Choose {metric_title(run, metric, state.task(run))} to see {sites}.")
    return " ".join(sentences)


def layout(run: Run, state: ViewState) -> Panel | Split:
    if not _metrics(run, state):
        return _NO_SITES
    results = evaluation(run, state.epoch, state.task(run))
    answers = results.answers if run.site_names and results.parties else lambda metric: False
    is_logged = isinstance(_metric(run, state), Logged)
    gains = replace(GAINS, hint="As it was logged, with no interval.") if is_logged else GAINS
    curves = [
        *[HISTORY] * bool(_history_metric(run, state)),
        *[ROC] * (isinstance(results.task, Binary) and answers(AUC)),
        *[RELIABILITY] * answers(OE_RATIO),
        *[SITE_DISTRIBUTIONS]
        * (isinstance(results.task, Quantity) and results.has_instances and not is_logged),
        *[OBSERVED] * answers(OE_RATIO),
        *[BIASES] * answers(BIAS),
    ]
    # Nearly all of a matrix of many sites' personal models would be empty.
    table = PERSONALISATION if is_personalised(run) and len(run.parties) > CROWD else MATRIX
    if table is MATRIX and (left_out := _left_out(run, state)):
        table = replace(MATRIX, hint=left_out)
    if not curves and table is not PERSONALISATION and not is_logged:
        curves = _other_matrices(run, state)
    if len(curves) == 1:
        return across((1, table), (1, down((1, gains), (1, curves[0]))))
    top = across((1, table), (1, gains))
    lower = across(*((1, panel) for panel in curves))
    return down((1.1, top), (1, lower)) if curves else top
