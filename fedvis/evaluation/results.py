"""The way to a run's results: its `Evaluation`, and the metrics that it offers."""

from fedvis.errors import FedvisError
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Evaluation, task_for
from fedvis.evaluation.instances import InstanceEvaluation
from fedvis.evaluation.scores import require_low_scores
from fedvis.evaluation.summaries import SummaryEvaluation
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, F1, LOGGED, METRICS, Area, Logged, Metric
from fedvis.run.quantity_metrics import REGRESSION_METRICS, Mean, WorstTenth, value_metrics
from fedvis.run.task import Binary, Classification, Multiclass, Multilabel, Task, task_of
from fedvis.view.selection import HasOutcome, Outcome, Passes, Selection, Wrong

_ENDS = 12  # epochs


def evaluation(
    run: Run, epoch: int | None = None, task: Task | None = None, selection: Selection | None = None
) -> Evaluation:
    """The results of an epoch, by default of the last and by the models' own decisions."""
    kind = SummaryEvaluation if run.summaries else InstanceEvaluation if run.size else Evaluation
    return kind(
        run, max(run.epochs[-1:], default=0) if epoch is None else epoch, task or task_of(run), selection
    )


def instance_evaluation(
    run: Run, epoch: int, task: Task, selection: Selection | None = None
) -> InstanceEvaluation:
    """The same for a query that needs single instances. It raises `MissingData` where the run has none."""
    evaluation(run, epoch, task).require_instances()
    return InstanceEvaluation(run, epoch, task, selection)


def require_scores(run: Run, epoch: int, task: Task | None = None) -> None:
    evaluation(run, epoch, task).require_instances()


def counted_parties(run: Run, epoch: int, task: Task | None = None) -> tuple[str, ...]:
    """The parties that have computed results in an epoch."""
    return evaluation(run, epoch, task).parties


def _defined_metrics(run: Run, task: Task) -> list[Metric]:
    """Every metric that could be computed: the task's own first, and then those of the other values."""
    values = [metric for name in run.value_names for metric in value_metrics(run, name)]
    return sorted([*METRICS, *REGRESSION_METRICS, *values], key=lambda metric: metric.value != task.value)


def computed_metrics(run: Run, task: Task) -> list[Metric]:
    """Those that the run has the data for. To be quick, it looks at both ends of a long run."""
    has_counts = any(counted_parties(run, epoch, task) for epoch in reversed(end_epochs(run)))
    metrics = filter(evaluation(run, task=task).answers, _defined_metrics(run, task)) if has_counts else ()
    return sorted(metrics, key=lambda metric: metric is not F1 or not metric.is_micro(task))


def offered_metrics(run: Run, task: Task) -> dict[str, Metric]:
    """The metrics worth a chart by their keys, the most telling first."""
    names = [name for name in _logged_names(run, end_epochs(run)) if not name.startswith("class_count/")]
    logged = sorted((Logged.named(name, run) for name in names), key=_logged_rank)
    return {metric.key: metric for metric in (*computed_metrics(run, task), *logged)}


def usual_metric(run: Run, task: Task) -> Metric:
    """The metric to show unless another is asked for: accuracy for a classifier, else the task's default."""
    return ACCURACY if isinstance(task, Classification) else evaluation(run, task=task).default_metric()


def _logged_rank(metric: Logged) -> tuple[bool, ...]:
    """Measures of quality lead, those on held-out data before those of training, and an accuracy first."""
    better, name = metric.higher_is_better, metric.source.casefold()
    return better is None, "train" in name, "acc" not in name, not better


def logged_metrics(run: Run) -> tuple[str, ...]:
    return _logged_names(run, tuple(run.epochs))


def end_epochs(run: Run) -> tuple[int, ...]:
    """Give the first and the last few epochs, which tell what a run logs without reading all of it."""
    return (*run.epochs[:_ENDS], *run.epochs[_ENDS:][-_ENDS:])


@cached
def _logged_names(run: Run, epochs: tuple[int, ...]) -> tuple[str, ...]:
    parties = [party for epoch in epochs for party in run.roster(epoch)]
    return tuple(dict.fromkeys(name for party in parties for name in (*party.metrics, *party.site_metrics)))


def metric_of(run: Run, name: str, task: Task) -> Metric:
    """The metric that a user means. A computed one wins over a logged one, unless the run has no scores."""
    computed, source = _computed_metric(run, name, task), name.removeprefix(LOGGED)
    own = task_for(run, computed, task) if computed else task
    scored = any(counted_parties(run, epoch, own) for epoch in reversed(run.epochs))
    if not (scored and computed and name == computed.key and (computed.applies(own) or run.classes)):
        for logged in (source, name, *([computed.key] if computed and not scored else [])):
            if logged in logged_metrics(run):
                return Logged.named(logged, run)
    if computed and (evaluation(run, task=task).answers(computed) or (computed.applies(own) and not scored)):
        return computed
    if computed and computed.applies(own):
        require_low_scores(run, own)
    two_sided = computed and run.classes and Binary in computed.tasks and not computed.applies(own)
    hint = " Set one class against the rest to get it." if two_sided else ""
    if computed and computed.applies(own) and run.summaries:
        hint = f"\n{evaluation(run, task=task).lack}"
    offered = ", ".join(offered_metrics(run, task)) or "none"
    raise FedvisError(f'{run.name} has no metric "{name}". It has: {offered}.{hint}')


def _computed_metric(run: Run, typed: str, task: Task) -> Metric | None:
    """Find a metric by its key, or else by a synonym, in any letter case. One that applies goes first."""
    name = typed.lower().removeprefix("micro_") if isinstance(task, Multilabel) else typed.lower()
    named = [m for m in _defined_metrics(run, task) if name in (m.key.lower(), *map(str.lower, m.synonyms))]
    named.sort(key=lambda metric: (metric.key.lower() != name, metric.key != typed))
    named.sort(key=lambda metric: not metric.applies(task_for(run, metric, task)))
    return next(iter(named), None)


def metric_title(run: Run, metric: Metric, task: Task) -> str:
    """A metric's name, with all that a reader must know of how it was measured."""
    if isinstance(metric, Logged) and simulated(run, metric.source):
        return f"{metric.source} (simulated)"
    if isinstance(metric, Area) and not evaluation(run).exact_curves:
        return f"{metric.name} (binned){task.at(None).suffix}"
    stated = run.ranges.get(metric.value) if isinstance(metric, Mean | WorstTenth) else None
    clipped = stated and (stated.name is None or (stated.low, stated.high) != (0, 1))
    return metric.title(task_for(run, metric, task)) + " (clipped)" * bool(clipped)


def simulated(run: Run, name: str) -> bool:
    """Whether a logged metric was not measured: in the run, or in any of those that it sets side by side."""
    lists = [each.notes.get("simulated") for each in run.compared.values() or [run]]
    return any(isinstance(names, list) and name.removeprefix(LOGGED) in names for names in lists)


def errors(metric: Metric, task: Task, epoch: int, party: str) -> Selection:
    """The instances that count against a party in a metric."""
    if metric.value and metric.value != task.value:
        return Passes(party, False, epoch, value=metric.value)
    if isinstance(task, Multiclass):
        return Wrong(party, epoch)
    if not isinstance(task, Binary):
        return Passes(party, False, epoch, task.threshold, task.value)
    wrong = [HasOutcome(party, Outcome(kind), epoch, task.threshold, task.positive) for kind in metric.errors]
    return wrong[0] | wrong[1] if wrong[1:] else wrong[0]
