"""Which instances a selection holds.

A kind of selection that rests on another query is registered with `evaluate` in that query's module.
"""

from functools import reduce, singledispatch
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.evaluation.cache import cached
from fedvis.evaluation.scores import (
    confidence,
    correctness,
    party_row,
    party_scores,
    predictions,
    require_decisions,
    task_labels,
)
from fedvis.evaluation.values import values
from fedvis.kernels import characters
from fedvis.kernels.arrays import Bits, Floats, Mask
from fedvis.kernels.outcomes import pack, unpack
from fedvis.run import Run
from fedvis.run.task import Multiclass, Task, task_of
from fedvis.view import selection as kinds
from fedvis.view.selection import (
    ConfidenceRange,
    OnlyRight,
    Outcome,
    PairOutcome,
    Says,
    Selection,
    ValueIn,
    Wrong,
)

# They import this module.
_OTHER_HOMES = (
    "evaluation.ids",
    "features.clusters.compute",
    "features.contributions.replay",
    "features.findings.compute",
    "features.forgetting.compute",
)


@singledispatch
def evaluate(selection: Selection, run: Run) -> Mask:
    for module in _OTHER_HOMES:
        import_module(f"fedvis.{module}")
    if type(selection) not in evaluate.registry:
        raise NotImplementedError(type(selection))
    return evaluate(selection, run)


@cached
def mask(run: Run, selection: Selection | None) -> Mask:
    """(instances,). None selects all."""
    return np.ones(run.size, bool) if selection is None else evaluate(selection, run)


@cached
def bits(run: Run, selection: Selection | None) -> Bits:
    """A run may have thousands of sites, so the mask of one value of a column is not kept."""
    return pack(evaluate(selection, run) if isinstance(selection, ValueIn) else mask(run, selection))


@cached
def count(run: Run, selection: Selection | None) -> int:
    return run.size if selection is None else int(np.count_nonzero(mask(run, selection)))


@evaluate.register
def _all(selection: kinds.AllOf, run: Run) -> Mask:
    return reduce(np.logical_and, (mask(run, part) for part in selection.parts or (None,)))


@evaluate.register
def _any(selection: kinds.AnyOf, run: Run) -> Mask:
    return reduce(np.logical_or, (mask(run, part) for part in selection.parts), np.zeros(run.size, bool))


@evaluate.register
def _not(selection: kinds.Not, run: Run) -> Mask:
    return ~mask(run, selection.part)


def _scores(run: Run, epoch: int, party: str, task: Task) -> NDArray[np.float32]:
    return party_scores(run, epoch, task).values[party_row(run, epoch, party, task)]


def _said(run: Run, epoch: int, party: str) -> NDArray[np.int16]:
    return predictions(run, epoch)[party_row(run, epoch, party)]


def _calls(run: Run, party: str, how: kinds.HasOutcome) -> tuple[Mask, Mask]:
    """The instances that a party calls positive, and those that it calls negative."""
    if (task := task_of(run, how.threshold, how.positive)).threshold is None:
        said = _said(run, how.epoch, party)
        return said == how.positive, (said != how.positive) & (said >= 0)
    require_decisions(run, task)
    scores, bound = _scores(run, how.epoch, party, task), np.float32(task.threshold)
    return scores >= bound, scores < bound


@evaluate.register
def _outcome(selection: kinds.HasOutcome, run: Run) -> Mask:
    yes, no = _calls(run, selection.party, selection)
    task = task_of(run, None, selection.positive)
    target = task.truth(task_labels(run, task))
    said = yes if selection.outcome in (Outcome.TP, Outcome.FP) else no
    return said & (target == (selection.outcome in (Outcome.TP, Outcome.FN)))


@evaluate.register
def _pair_outcome(selection: kinds.HasPairOutcome, run: Run) -> Mask:
    first, second = (_said(run, selection.epoch, party) for party in (selection.first, selection.second))
    right = selection.outcome in (PairOutcome.BOTH_RIGHT, PairOutcome.ONLY_FIRST)
    alike = selection.outcome in (PairOutcome.BOTH_RIGHT, PairOutcome.WRONG_ALIKE)
    counted = (first >= 0) & (second >= 0) & (run.labels >= 0)
    return counted & ((first == run.labels) == right) & ((first == second) == alike)


@evaluate.register
def _disagree(selection: kinds.Disagree, run: Run) -> Mask:
    pair = selection.first, selection.second
    task = task_of(run, selection.threshold, selection.positive, selection.value)
    if not isinstance(task, Multiclass):
        (right, wrong), (also_right, also_wrong) = (
            correctness(run, selection.epoch, party, task) for party in pair
        )
        return unpack(np.bitwise_or(right & also_wrong, wrong & also_right), run.size)
    first, second = (_said(run, selection.epoch, party) for party in pair)
    return (first != second) & (first >= 0) & (second >= 0) & (run.labels >= 0)


@evaluate.register
def _passes(selection: kinds.Passes, run: Run) -> Mask:
    task = task_of(run, selection.threshold, None, selection.value)
    return unpack(correctness(run, selection.epoch, selection.party, task)[not selection.passes], run.size)


@evaluate.register
def _has_label(selection: kinds.HasLabel, run: Run) -> Mask:
    if run.label_matrix is None:
        raise FedvisError(f"This selection is for a multi-label run, which {run.name} is not. Remove it.")
    return run.label_matrix[:, selection.label] == selection.present


@evaluate.register
def _says(selection: Says, run: Run) -> Mask:
    return _said(run, selection.epoch, selection.party) == selection.said


@evaluate.register
def _wrong(selection: Wrong, run: Run) -> Mask:
    said = _said(run, selection.epoch, selection.party)
    return (said != run.labels) & (said >= 0) & (run.labels >= 0)


def between(values: Floats, low: float, high: float) -> Mask:
    """With both ends, as single precision holds them."""
    low, high = (end if abs(end) < kinds.UNBOUNDED else end * np.inf for end in (low, high))
    return (values >= np.float32(low)) & (values <= np.float32(high))


@evaluate.register
def _score_range(selection: kinds.ScoreRange, run: Run) -> Mask:
    task = task_of(run, None, selection.positive, selection.value)
    return between(_scores(run, selection.epoch, selection.party, task), selection.low, selection.high)


@evaluate.register
def _confidence_range(selection: ConfidenceRange, run: Run) -> Mask:
    scores = confidence(run, selection.epoch, party_row(run, selection.epoch, selection.party))
    return between(scores, selection.low, selection.high)


@evaluate.register
def _truth(selection: kinds.TruthIs, run: Run) -> Mask:
    return np.isin(run.labels, selection.classes, kind="sort" if len(selection.classes) < 20 else "table")


@evaluate.register
def _text(selection: kinds.TextContains | kinds.CharacterAt, run: Run) -> Mask:
    if (text := run.text) is None:
        raise FedvisError(f"{run.name} has no text to search.")
    if isinstance(selection, kinds.TextContains):
        return characters.contains(text.data, text.offsets, selection.needle)
    return characters.has_symbol(text.data, text.offsets, selection.position, selection.symbol)


@evaluate.register
def _value_in(selection: kinds.ValueIn, run: Run) -> Mask:
    column = values(run, selection.name, selection.feature)
    if column.categories is None:
        return np.isnan(column.values) & (None in selection.values)
    if len(wanted := set(selection.values)) == 1 and selection.values[0] in column.categories:
        return column.values == column.categories.index(selection.values[0])
    return np.array([name in wanted for name in (*column.categories, None)])[column.values]


@evaluate.register
def _value_range(selection: kinds.ValueRange, run: Run) -> Mask:
    numbers = values(run, selection.name, selection.feature).values
    inside = numbers >= np.float64(-np.inf if selection.low is None else selection.low)
    return inside if selection.high is None else inside & (numbers < np.float64(selection.high))


@evaluate.register
def _instances(selection: kinds.Instances, run: Run) -> Mask:
    chosen = np.zeros(run.size, bool)
    chosen[[row for row in selection.rows if 0 <= row < run.size]] = True
    return chosen


@evaluate.register
def _only_right(selection: OnlyRight, run: Run) -> Mask:
    task = task_of(run, selection.threshold)
    right, _ = correctness(run, selection.epoch, selection.first, task)
    _, wrong = correctness(run, selection.epoch, selection.second, task)
    return unpack(right & wrong, run.size)
