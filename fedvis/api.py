"""The questions that Python can ask of a run. `fedvis` exports each of them.

Every result has `to_pandas()`, `to_table()` and `save()`, and shows as its chart or its sentences in Jupyter.
Results are cached for each opened run and shared, so their arrays are read-only.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fedvis.errors import FedvisError
from fedvis.evaluation.evaluation import TRUTH, sites_with
from fedvis.evaluation.joint import rows_for
from fedvis.evaluation.results import metric_of, usual_metric
from fedvis.evaluation.scores import chosen_epoch, chosen_k
from fedvis.features.audit import compute as _audit
from fedvis.features.audit import knowledge as _knowledge
from fedvis.features.clusters import compute as _clusters
from fedvis.features.compare import compute as _compare
from fedvis.features.contributions import compute as _contributions
from fedvis.features.curves import compute as _curves
from fedvis.features.explain import compute as _explain
from fedvis.features.findings import compute as _findings
from fedvis.features.gate import compute as _gate
from fedvis.features.landscape import compute as _landscape
from fedvis.features.overlap import compute as _overlap
from fedvis.features.performance import compute as _performance
from fedvis.features.slices import compute as _slices
from fedvis.features.weights import compute as _weights
from fedvis.importers.sources import RunSource, open_run
from fedvis.importers.sweeps import open_sweep
from fedvis.privacy import Policy, Release, release
from fedvis.run import Run
from fedvis.run.compare import as_sweep
from fedvis.run.metrics import Logged, Metric
from fedvis.run.task import Task, task_of
from fedvis.run.views import chosen_site
from fedvis.view.explaining import Case, Explainer
from fedvis.view.selection import Grouping, Instances, Selection, ValueIn, Vector, all_of

RunLike = Run | str | PathLike[str]
SelectionLike = Selection | ArrayLike | None
F = TypeVar("F", bound=Callable[..., Any])

_PARAMETERS = {
    "run": "Run or path\n        The run. Opening it once is quicker than giving its path each time.",
    "epoch": "int, optional\n        The epoch; the last by default.",
    "threshold": "float, optional\n        A score at or above it is positive. By default 0.5 or, of many "
    "classes, the likeliest.\n        For a regression it is the tolerance, and for a value the pass line.",
    "value": 'str, optional\n        The value to judge, such as "dice", in place of scores.',
    "positive": "str or int, optional\n        With many classes or labels, the one to set against the rest.",
    "selection": "Selection or array_like, optional\n        The instances that count: a selection, a "
    "boolean mask or positions.",
    "site": "str, optional\n        Only this site's data counts.",
}


def _documented(function: F) -> F:
    """Expand "{run}" and the like in a docstring, for the parameters that many functions share."""
    shared = {name: f"{name} : {text}" for name, text in _PARAMETERS.items()}
    function.__doc__ = (function.__doc__ or "").format(**shared)
    return function


@_documented
def performance(
    run: RunLike,
    metric: str | None = None,
    *,
    threshold: float | None = None,
    positive: str | int | None = None,
    selection: SelectionLike = None,
    site: str | None = None,
) -> _performance.Performance:
    """Measure every party in every epoch. Unknown labels and missing scores are left out.

    Parameters
    ----------
    {run}
    metric : str, optional
        A computed metric such as "auc", "rmse" or "dice_median", or a name that was logged. By default
        accuracy, or what stands for it in the run's task: RMSE, micro F1, or the mean of its first value.
    {threshold}
    {positive}
    {selection}
    {site}

    Returns
    -------
    Performance
        `values`, and their 95% intervals `low` and `high`, each of shape (epochs, parties).

    Examples
    --------
    >>> fedvis.performance("run.h5", "recall", threshold=0.9, site="north").to_pandas()
    """
    definition, task = _judged(run := _opened(run), metric, threshold, positive)
    selected = _selected(
        run, selection, site, sites_with(run, definition.source) if isinstance(definition, Logged) else ()
    )
    return replace(_performance.performance(run, definition, task, selected), run=run)


@_documented
def overlap(
    run: RunLike,
    epoch: int | None = None,
    *,
    threshold: float | None = None,
    positive: str | int | None = None,
    value: str | None = None,
    selection: SelectionLike = None,
    site: str | None = None,
) -> _overlap.Overlap:
    """Count, for each pair of parties, the instances that both treat as TP, FP, TN or FN.

    With many classes and no `positive`, the four are: both right, only the row party right, both wrong
    alike, and the row party wrong otherwise. In the other tasks: both pass, only the row party does, both
    fail, and only the row party does.

    Parameters
    ----------
    {run}
    {epoch}
    {threshold}
    {positive}
    {value}
    {selection}
    {site}

    Returns
    -------
    Overlap
        `counts` and `shares`, each of shape (parties, parties, 4).
    """
    task = task_of(run := _opened(run), threshold, positive, value)
    epoch, selected = chosen_epoch(run, epoch), _selected(run, selection, site)
    run, task = rows_for(run, epoch, task, selected)
    return replace(_overlap.overlap(run, epoch, task, selected), run=run)


@_documented
def cluster(
    run: RunLike,
    epoch: int | None = None,
    k: int = 3,
    *,
    scope: SelectionLike = None,
    positive: str | int | None = None,
    value: str | None = None,
    vector: str = Vector.TRUE_CLASS,
    seeds: Sequence[int] = (),
    selection: SelectionLike = None,
    site: str | None = None,
) -> _clusters.Clustering:
    """Cluster the instances by their scores and truth, residuals or values, with a deterministic k-means++.

    Parameters
    ----------
    {run}
    {epoch}
    k : int
        The number of clusters, from 1 to 100.
    scope : Selection or array_like, optional
        Another name for `selection`. With both, their intersection counts.
    {positive}
    {value}
    vector : str
        With many classes, each party's coordinates: "true class", "all outputs" or "predicted class".
    seeds : sequence of int
        Instances to start from, in place of `k` that k-means++ chooses.
    {selection}
    {site}

    Returns
    -------
    Clustering
        `members`, which is -1 outside the selection, with `centres`, `seeds` and `sizes`.
    """
    task = task_of(run := _opened(run), None, positive, value)
    within = all_of(_selected(run, scope, None), _selected(run, selection, site))
    epoch, k, seeds = chosen_epoch(run, epoch), chosen_k(run, len(seeds) or k), tuple(map(int, seeds))
    grouping = Grouping(
        epoch, k, within, task.positive, (), Vector(vector), seeds, value=value and task.value
    )
    run, _ = rows_for(run, epoch, task, within)
    return replace(_clusters.clustering(run, grouping), run=run)


@_documented
def curves(
    run: RunLike,
    epoch: int | None = None,
    *,
    fprs: float | Sequence[float] = _curves.FPRS,
    positive: str | int | None = None,
    selection: SelectionLike = None,
    site: str | None = None,
) -> _curves.Curves:
    """Compute each party's ROC and precision-recall curve.

    Parameters
    ----------
    {run}
    {epoch}
    fprs : float or sequence of float
        The false-positive rates to find thresholds for.
    {positive}
    {selection}
    {site}

    Returns
    -------
    Curves
        `curves[party]` has `curve`, `auc`, `average_precision` and `at_fpr[rate]`.
    """
    task = task_of(run := _opened(run), None, positive)
    selected, rates = _selected(run, selection, site), tuple(np.ravel(fprs).tolist())
    return replace(_curves.curves(run, chosen_epoch(run, epoch), task, selected, rates), run=run)


@_documented
def slices(
    run: RunLike,
    epoch: int | None = None,
    by: str = TRUTH,
    threshold: float | None = None,
    positive: str | int | None = None,
    selection: SelectionLike = None,
    *,
    metric: str | None = None,
    site: str | None = None,
) -> _slices.Slices:
    """Measure every party on each value of a column, of a feature or of the true class.

    Parameters
    ----------
    {run}
    {epoch}
    by : str
        A column, "feature: NAME" or "true class". Numbers fall into ten ranges.
    {threshold}
    {positive}
    {selection}
    metric : str, optional
        A computed metric or, by site, one that was logged on the sites' data. The default is `performance`'s.
    {site}

    Returns
    -------
    Slices
        `labels`, `parties`, `counts`, and the metric as `estimate`.
    """
    definition, task = _judged(run := _opened(run), metric, threshold, positive)
    selected = _selected(run, selection, site)
    return replace(_slices.slices(run, chosen_epoch(run, epoch), by, task, selected, definition), run=run)


@_documented
def findings(
    run: RunLike,
    threshold: float | None = None,
    *,
    epoch: int | None = None,
    site: str | None = None,
    metric: str | None = None,
) -> _findings.Findings:
    """Say what matters about the model that would be deployed. A difference within noise is left out.

    Parameters
    ----------
    {run}
    {threshold}
    {epoch}
    {site}
    metric : str, optional
        What to judge models by. By default, the one that fits the task and the mix of classes.

    Returns
    -------
    Findings
        `summary`, and `findings` with the costliest first. Each has `text`, `cost` and typed `evidence`.
        `null_results` say what was tested in vain, and how large an effect could have been missed.
    """
    return _findings.findings(_opened(run), threshold, epoch, site, metric)


@_documented
def compare(
    runs: RunLike | Sequence[RunLike],
    metric: str | None = None,
    *,
    by: str | None = None,
    reference: str | None = None,
    higher_is_better: bool | None = None,
    target: float | None = None,
    last: int = 5,
    epoch: int | None = None,
    threshold: float | None = None,
    positive: str | int | None = None,
    site: str | None = None,
    personal: bool = True,
    weights: bool = True,
) -> _compare.Comparison:
    """Compare methods over their seeds. The seed is the unit of every mean, interval and test.

    Parameters
    ----------
    runs : Run, path or a sequence of them
        A folder of runs or of a framework's logs, or the runs one by one. They may differ in test set, client
        split and length.
    metric : str, optional
        A computed metric or a logged one. By default accuracy, or else the most telling that was logged.
    by : str, optional
        Corrects the grouping: the settings that make a method, as in "method,lr", or a pattern for the runs'
        names, as in "{{method}}_s{{seed}}_*".
    reference : str, optional
        Test each method against this one only, and not all pairs.
    higher_is_better : bool, optional
        The direction of a metric whose name does not tell it.
    target : float, optional
        The level to count epochs, bytes and seconds to. By default the weakest method's mean.
    last : int
        How many final evaluations the mean of the last few takes.
    epoch : int, optional
        Judge all runs at this epoch. By default each is judged at its own last.
    {threshold}
    {positive}
    {site}
    personal : bool
        If a run has personal models, judge all runs by what each site deploys, on that site's own data.
        False compares the global models.
    weights : bool
        Whether to measure client drift, where the runs have weights.

    Returns
    -------
    Comparison
        `methods` and `pairs`. `save` writes the curves as a figure, or the table as .tex, .md or .csv.

    Examples
    --------
    >>> fedvis.compare("sweep/", reference="FedAvg").save("table.tex")
    """
    given = [runs] if isinstance(runs, str) or not isinstance(runs, Sequence) else list(runs)
    if not given:
        raise FedvisError("compare needs a folder of runs, or the runs themselves.")
    paths = tuple(Path(each) for each in given if isinstance(each, str | PathLike))
    if len(paths) == len(given):
        run = open_sweep(RunSource(paths))
    else:
        opened = [_opened(each, "runs") for each in given]
        run = as_sweep(opened) if opened[1:] else opened[0]
    question = _compare.Question(
        metric, by, reference, higher_is_better, target, last, epoch, threshold, positive, site, personal
    )
    return replace(_compare.compare(run, question, weights), run=run)


@_documented
def check(
    run: RunLike,
    rules: Sequence[str] | str,
    *,
    epoch: int | None = None,
    threshold: float | None = None,
    baseline: RunLike | None = None,
    site: str | None = None,
    by: str | None = None,
    at: str | None = None,
) -> _gate.Gate:
    """Hold a run to rules. What could not be judged fails, and so does an unfinished run without `epoch`.

    Parameters
    ----------
    {run}
    rules : str or sequence of str
        Such as "recall >= 0.9 at fpr 0.01 on each site", or of a sweep
        "accuracy > method FedAvg for method FedProx".
    {epoch}
    {threshold}
    baseline : Run or path, optional
        What "baseline" stands for in a rule. It is judged at its own last epoch.
    {site}
    by : str, optional
        Corrects the grouping for a rule about methods, as in `compare`.
    at : str, optional
        In place of `threshold`, a rate to choose one by, such as "sensitivity 90% per site".

    Returns
    -------
    Gate
        True only if every one of its `verdicts` passed.
    """
    other = None if baseline is None else _opened(baseline, "baseline")
    return _gate.check(
        _opened(run), rules, epoch=epoch, threshold=threshold, baseline=other, site=site, by=by, at=at
    )


@_documented
def explain(
    run: RunLike,
    case: Case | int,
    epoch: int | Literal["last"] | None = "last",
    parties: str | Sequence[str] | None = None,
    explainer: Explainer = Explainer(),  # noqa: B008
    positive: str | int | None = None,
) -> _explain.Explanation:
    """Attribute each party's score for one instance to the instance's features, characters or patches.

    Parameters
    ----------
    {run}
    case : Case or int
        The instance's position, or `Case(instance, edit)` for a what-if.
    epoch : int or None
        The last by default. None follows all epochs.
    parties : str or sequence of str, optional
        By default, all that have weights.
    explainer : Explainer
        The method and its number of samples.
    {positive}

    Returns
    -------
    Explanation
        `attributions`, with a row for each model and a column for each of `names`.
    """
    run, names = _opened(run), None if parties is None else tuple(np.ravel(parties).tolist())
    epoch = chosen_epoch(run, None) if epoch == "last" else epoch
    return replace(_explain.explain(run, case, epoch, names, explainer, positive), run=run)


@_documented
def audit(
    run: RunLike, *, known: _knowledge.Known | None = None, clean: Sequence[RunLike] = ()
) -> _audit.Audit:
    """Look for parties that poison the model, plant a backdoor or ride for free.

    Parameters
    ----------
    {run}
    known : dict, optional
        How honest sites are odd, as in {{"north": "noise"}}. The traits are "noise", "rate", "stale",
        "features", "labels" and "shared-data", and a site may have a list of them.
    clean : list of runs or paths, optional
        Runs like this one that had no attacker. Whatever the audit sees in them is no longer suspect.

    Returns
    -------
    Audit
        `suspects`, the parties that differ as `unusual`, and a `verdict` that says whom it could not judge.
    """
    others = [clean] if isinstance(clean, Run | str | PathLike) else clean
    return _audit.audit(_knowledge.informed(_opened(run), known, [_opened(each, "clean") for each in others]))


@_documented
def contributions(
    run: RunLike,
    epoch: int | None = None,
    method: str | None = None,
    instances: int = _contributions.SAMPLE,
) -> _contributions.Contributions:
    """Estimate what the model would lose without each party, or what each adds to one epoch's average.

    Parameters
    ----------
    {run}
    {epoch}
    method : str, optional
        "whole run" estimates what retraining without the party would show, up to the epoch. It is the default
        without an `epoch`. "leave one out", the default with one, and "Shapley" replay that epoch alone.
    instances : int
        The size of the fixed sample of labelled instances that the averages are scored on.

    Returns
    -------
    Contributions
        If the whole run's cannot be estimated, its `method` is "leave one out" and `fallback` says why.
    """
    return replace(_contributions.contributions(run := _opened(run), epoch, method, instances), run=run)


@_documented
def updates(run: RunLike, epoch: int | None = None) -> _weights.Updates:
    """Measure each party's weight update by layer, and the cosine similarity between parties.

    Parameters
    ----------
    {run}
    {epoch}

    Returns
    -------
    Updates
    """
    return replace(_weights.updates(run := _opened(run), chosen_epoch(run, epoch)), run=run)


@_documented
def landscape(
    run: RunLike,
    scope: str = _landscape.Scope.GLOBAL,
    epoch: int | None = None,
    grid: int = _landscape.GRIDS[-1],
    instances: int = _landscape.SAMPLE,
    *,
    plane: str | None = None,
) -> _landscape.Landscape:
    """Compute the mean cross-entropy on a plane through the models.

    Parameters
    ----------
    {run}
    scope, plane : str
        Two names for the choice of plane, as `fedvis landscape --plane` takes it.
    {epoch}
    grid : int
        The number of points along each side.
    instances : int
        The size of the fixed sample of labelled instances.

    Returns
    -------
    Landscape
        `losses`, of shape (grid, grid), and the `plane` with the models' places on it.
    """
    return replace(_landscape.landscape(run := _opened(run), plane or scope, epoch, grid, instances), run=run)


@_documented
def counts(
    run: RunLike,
    path: str | PathLike[str] | None = None,
    *,
    site: str | None = None,
    epsilon: float | None = None,
    exact: bool = False,
    subgroups: Sequence[str] = (),
    thresholds: Sequence[float] = (),
    ranges: Sequence[str] = (),
    budget: float | None = None,
    ledger: str | PathLike[str] | None = None,
) -> Release:
    """Summarise a site's results with differential privacy, and charge that to the site's ledger.

    Parameters
    ----------
    {run}
    path : path, optional
        Where to write the file. Its name ends in .counts.
    site : str, optional
        Only this site's instances; in a run with no column site, whose they all are.
    epsilon : float, default 3
        The privacy that the summary spends.
    exact : bool
        Add no noise. People can then be identified.
    subgroups : sequence of str
        Columns to count by, each with its values, as "sex=F,M", or the edges of its ranges, as "age:50,65".
    thresholds : sequence of float
        Where the models are judged besides 0.5. For a value or a residual, the first is the pass line.
    ranges : sequence of str
        What each value is clipped to, as "hd95=0,100". A regression's is called "residual".
    budget : float, optional
        The most that the site spends over all of its summaries; by default `epsilon`.
    ledger : path, optional
        The record of what the site has released; by default in the run's folder.

    Returns
    -------
    Release
        `content` is the file, and `statement()` says what it holds and guarantees.

    Raises
    ------
    fedvis.privacy.BudgetSpent
        If it is a new question, and beyond the budget. The same question gets its earlier answer.

    Examples
    --------
    >>> print(fedvis.counts("north.h5", "north.counts", subgroups=["sex=F,M"]).statement())
    """
    from fedvis.run.outputs import spare_run

    policy, run = Policy(exact, epsilon, budget, subgroups, thresholds, ranges), _opened(run)
    if path is not None:
        if Path(path).suffix.lower() != ".counts":
            raise FedvisError(f"{path}: the name must end in .counts.")
        spare_run(run, Path(path))
    released = release(run, site, policy, ledger)
    if path is not None:
        released.save(path)
    return released


def _judged(
    run: Run, name: str | None, threshold: float | None, positive: str | int | None
) -> tuple[Metric, Task]:
    """The metric that a user means, with its task. The threshold is of the metric's own value, if any."""
    task = task_of(run, None, positive)
    metric = metric_of(run, name or usual_metric(run, task).key, task)
    return metric, task_of(run, threshold, positive, metric.value)


def _opened(run: RunLike, parameter: str = "run") -> Run:
    if not isinstance(run, Run | str | PathLike):
        raise FedvisError(
            f"{parameter}= takes a run or the path of one, and a {type(run).__name__} is neither."
        )
    return run if isinstance(run, Run) else open_run(run)


def _selected(
    run: Run, selection: SelectionLike, site: str | None, logged: Sequence[str] = ()
) -> Selection | None:
    """`logged` are the sites that have results without having instances."""
    if not isinstance(selection, Selection | None):
        rows = np.asarray(selection)
        rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (run.size,) else rows
        positions = rows.dtype.kind in "iu" and ((rows >= 0) & (rows < run.size)).all()
        if rows.ndim != 1 or (rows.size and not positions):
            raise FedvisError(
                f"selection= takes a Selection, a mask of {run.size:,} booleans, or positions of instances."
            )
        selection = Instances(tuple(rows.tolist()))
    if site is None:
        return selection
    return all_of(selection, ValueIn("site", (site if site in logged else chosen_site(run, site),)))
