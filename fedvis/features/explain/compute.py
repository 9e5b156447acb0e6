"""Why the parties score an instance, or a selection, as they do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.evaluation.masks import count
from fedvis.evaluation.sampling import spread
from fedvis.evaluation.scores import chosen_epoch
from fedvis.features.explain.attribution import Attribution, AttributionMethod, InputKind, attribute
from fedvis.features.explain.inputs import (
    BACKGROUND,
    REFERENCE,
    InterpretableInput,
    background_rows,
    input_kind,
    interpretable_input,
    tabular_features,
)
from fedvis.features.explain.models import (
    ModelKey,
    Output,
    PartyChoice,
    class_scorer,
    explained_class,
    for_each_model,
)
from fedvis.features.result import Columns, Result
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.task import task_of
from fedvis.view.explaining import Case, Explainer
from fedvis.view.selection import Selection
from fedvis.words import counted

AVERAGED = 20  # instances of a selection


@dataclass(frozen=True, eq=False)
class Explanation(Result):
    """Attributions with a row for each model: the parties of one epoch, or one party's epochs."""

    kind: InputKind
    explainer: Explainer
    target: str | None  # the class or label whose score is explained; None for a regression's prediction
    models: tuple[ModelKey, ...]
    names: tuple[str, ...]  # (parts,)
    values: tuple[str, ...]  # (parts,), the features' values, or how often a character was averaged
    attributions: NDArray[np.float64]  # (models, parts); NaN for a character that the model never sees
    scores: NDArray[np.float64]  # (models,)
    base: NDArray[np.float64]  # (models,)
    fit: NDArray[np.float64]  # (models,), LIME's R²
    picture: NDArray[np.float32] | None
    instances: tuple[int, ...]  # the one explained, or those averaged
    among: int | None  # the size of the selection that they were drawn from
    left_out: tuple[str, ...]
    edited: bool = False
    selected: str = ""  # the selection, in words

    @property
    def output(self) -> Output:
        return Output(self.target)

    @property
    def heading(self) -> str:
        if self.among is not None:
            some = f"{len(self.instances):,} of " if len(self.instances) < self.among else ""
            which = f" ({self.selected})" if self.selected else ""
            return f"Mean of {some}{counted(self.among, 'instance')}{which}"
        if not self.edited:
            return f"Instance {self.instances[0]}"
        return "Typed text" if self.kind is InputKind.TEXT else f"Instance {self.instances[0]}, edited"

    def columns(self) -> Columns:
        epochs, parties = (np.repeat(each, len(self.names)) for each in zip(*self.models, strict=True))
        parts = np.tile(self.names, len(self.models))
        return {"epoch": epochs, "party": parties, "part": parts, "value": self.attributions.ravel()}


def attribution(
    run: Run, epoch: int, party: str, case: Case, target: int, explainer: Explainer
) -> Attribution:
    """Call `fedvis.attribute` on one case, with the run's model and background."""
    instance, kind = interpretable_input(run, case), input_kind(run)
    if instance.blank is None:
        lime = AttributionMethod(explainer.method) is AttributionMethod.LIME
        background = background_rows(run, REFERENCE if lime else BACKGROUND)
    else:
        background = instance.blank[None]
    return attribute(
        class_scorer(run, epoch, party, target),
        instance.row[None],
        background,
        explainer.method,
        explainer.samples,
        explainer.seed,
        kind=kind,
        parts=instance.patches,
        categorical=tabular_features(run).categorical if kind is InputKind.TABLE else (),
    )


_attribution = cached(attribution)


def explain(
    run: Run,
    case: Case | int,
    epoch: int | None,
    parties: PartyChoice = None,
    explainer: Explainer = Explainer(),  # noqa: B008
    positive: str | int | None = None,
) -> Explanation:
    """Explain one instance, perhaps edited, under each party: in one epoch or, with None, in all.

    All models see the same samples.
    """
    case = case if isinstance(case, Case) else Case(int(case))
    instance = interpretable_input(run, case)
    target = explained_class(run, case.instance, task_of(run, None, positive).positive)
    epochs = run.epochs if epoch is None else [chosen_epoch(run, epoch)]

    def work(epoch: int, party: str) -> list[Attribution]:
        return [_attribution(run, epoch, party, case, target, explainer)]

    results, left_out = for_each_model(run, epochs, parties, work, "Explaining")
    return Explanation(
        input_kind(run),
        explainer,
        Output.of(run, target).target,
        tuple(results),
        instance.names,
        instance.values,
        np.array([_by_part(instance, result) for (result,) in results.values()]),
        *_mean_statistics(results),
        instance.picture,
        (case.instance,),
        None,
        left_out,
        bool(case.edit),
    )


def explain_mean(
    run: Run,
    selection: Selection | None,
    epoch: int,
    parties: PartyChoice = None,
    explainer: Explainer = Explainer(),  # noqa: B008
    positive: int | None = None,
    most: int = AVERAGED,
) -> Explanation:
    """Average the explanations of at most `most` selected instances. Texts are averaged by character."""
    kind, instances = input_kind(run), spread(run, most, selection).tolist()
    inputs = [interpretable_input(run, Case(instance)) for instance in instances]
    targets = {instance: explained_class(run, instance, positive) for instance in instances}

    def work(epoch: int, party: str) -> list[Attribution]:
        pending = steps(instances, "Explaining the selection")
        return [_attribution(run, epoch, party, Case(one), targets[one], explainer) for one in pending]

    results, left_out = for_each_model(run, [epoch], parties, work, "Explaining")
    values = np.array([np.concatenate(list(map(_by_part, inputs, row))) for row in results.values()])
    names = inputs[0].names
    counts: tuple[str, ...] = ()
    if kind is InputKind.TEXT:
        seen = ~np.isnan(values[0])
        characters = np.array([name for one in inputs for name in one.names], object)[seen]
        distinct, homes, times = np.unique(characters, return_inverse=True, return_counts=True)
        means = values[:, seen] @ (homes[:, None] == np.arange(len(distinct))) / times
        names, counts = tuple(distinct), tuple(f"{count:,} seen" for count in times)
    else:
        means = values.reshape(len(results), len(inputs), -1).mean(axis=1)
    own = "the true class" if run.label_matrix is None else "each one's own label"
    pictures = [one.picture for one in inputs if one.picture is not None]
    return Explanation(
        kind,
        explainer,
        Output.of(run, targets[instances[0]]).target if len(set(targets.values())) == 1 else own,
        tuple(results),
        names,
        counts,
        means,
        *_mean_statistics(results),
        np.mean(pictures, axis=0) if pictures else None,
        tuple(instances),
        count(run, selection),
        left_out,
        selected=selection.words(run) if selection else "",
    )


def _by_part(instance: InterpretableInput, result: Attribution) -> NDArray[np.float64]:
    values, places = result.values[0], instance.places
    return values if places is None else np.where(places < 0, np.nan, values[places])


def _mean_statistics(results: Mapping[ModelKey, Sequence[Attribution]]) -> tuple[NDArray, NDArray, NDArray]:
    figures = [[(one.scores[0], one.base[0], one.fit[0]) for one in row] for row in results.values()]
    scores, base, fit = np.mean(figures, axis=1).T
    return scores, base, fit


def top_parts(explanation: Explanation, most: int) -> NDArray[np.intp]:
    """The parts that matter most to any of the models, strongest first."""
    sizes = np.nan_to_num(np.abs(explanation.attributions)).max(axis=0)
    return np.argsort(-sizes, kind="stable")[:most]
