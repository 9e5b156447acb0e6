"""Instances through the epochs: one instance's scores, and forgetting events (Toneva et al. 2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.instances import InstanceEvaluation
from fedvis.evaluation.masks import evaluate
from fedvis.evaluation.results import require_scores
from fedvis.evaluation.scores import chosen_epoch, decisions, ground_truth, scored_parties
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.clusters.summaries import name_of
from fedvis.features.instance_table.compute import truth_words
from fedvis.features.overlap.compute import disputed
from fedvis.kernels import outcomes
from fedvis.kernels.arrays import Bits, Counts, Mask
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.task import Multiclass, OneVsRest, Task, task_of
from fedvis.view.selection import Fate, Flipped, HasFate, Selection
from fedvis.words import class_words


class ForgettingTracker:
    """The history of every instance under every party, in six bits however many epochs have passed."""

    def __init__(self, parties: int, words: int) -> None:
        self._bits = np.zeros((6, parties, words), np.uint64)

    def advance(self, rows: ArrayLike, right: Bits, wrong: Bits) -> tuple[Bits, Bits]:
        """Take one epoch of the parties in `rows`, and give what they learnt and what they forgot.

        An instance that is neither right nor wrong was not scored, and keeps its last state.
        """
        learnt, forgot = np.empty((2, *right.shape), np.uint64)
        for index, row in enumerate(np.asarray(rows).tolist()):
            is_right, is_wrong, ever_right, ever_wrong, once, twice = self._bits[:, row]
            np.bitwise_and(is_wrong, right[index], out=learnt[index])
            np.bitwise_and(is_right, wrong[index], out=forgot[index])
            twice |= once & forgot[index]
            once |= forgot[index]
            ever_right |= right[index]
            ever_wrong |= wrong[index]
            is_right[:] = is_right & ~wrong[index] | right[index]
            is_wrong[:] = is_wrong & ~right[index] | wrong[index]
        return learnt, forgot

    def fates(self) -> tuple[Bits, Bits, Bits, Bits, Bits]:
        """Give those always right, learnt, flipping, forgotten and never right, each (parties, words)."""
        is_right, is_wrong, ever_right, ever_wrong, _, twice = self._bits
        changed = ever_right & ever_wrong & ~twice
        return (
            ever_right & ~ever_wrong,
            changed & is_right,
            twice,
            changed & is_wrong,
            ever_wrong & ~ever_right,
        )


def require_history(run: Run, task: Task | None = None) -> int:
    """Give the last epoch with scores: the newest of a growing run may have none yet."""
    scored = (epoch for epoch in reversed(run.epochs) if scored_parties(run, epoch, task))
    last = chosen_epoch(run, next(scored, None))
    require_scores(run, last, task)
    return last


@dataclass(frozen=True, eq=False)
class InstanceHistory:
    row: int
    name: str
    truth: str  # empty in a run of values alone
    task: Task
    axis: str  # what the scores are
    scores: SparseTable  # NaN where the party did not score this instance
    predicted: SparseTable  # with the same cells: the likeliest of many classes, or -1


@cached
def instance_history(run: Run, row: int, task: Task) -> InstanceHistory:
    """Follow one instance's score for the positive class, or else the true one, or else the likeliest."""
    require_history(run, task)
    if not 0 <= row < run.size:
        raise FedvisError(f"{run.name} has no instance {row}.")
    label = int(run.labels[row])
    wanted = label if task.positive is None else task.positive

    def cells(epoch: int) -> tuple[tuple[str, ...], ArrayLike]:
        scores = task.read_instance(run, epoch, row)
        if not (isinstance(task, Multiclass | OneVsRest) and scores.parties):
            reduced = task.score(scores, ground_truth(run, task)[row : row + 1]).values[:, 0]
            return scores.parties, [(value, -1) for value in reduced]
        values = scores.values[:, 0]
        own = values[:, wanted] if wanted >= 0 else values.max(axis=1)
        return scores.parties, np.column_stack([own, outcomes.predict(scores.values, scores.complete)[:, 0]])

    epochs = steps(run.epochs, "Reading the epochs")
    table = SparseTable.gather(run.epochs, run.parties, map(cells, epochs), (2,), np.float32)
    likeliest = run.classes[label] if label >= 0 and run.classes else "the likeliest class"
    return InstanceHistory(
        row,
        name_of(run, row),
        truth_words(run, row),
        task,
        axis=f"score for {class_words(likeliest)}" if isinstance(task, Multiclass) else task.axis_name,
        scores=table.with_values(table.values[:, 0]),
        predicted=table.with_values(table.values[:, 1].astype(np.int16)),
    )


@cached
def most_disputed(run: Run, selection: Selection | None, task: Task) -> InstanceHistory:
    """Follow the selected instance whose scores lie furthest apart in the end."""
    (row,) = disputed(run, require_history(run, task), task, selection, 1)
    return instance_history(run, row, task)


@dataclass(frozen=True, eq=False)
class ForgettingCounts:
    epochs: tuple[int, ...]
    parties: tuple[str, ...]
    task: Task
    selection: Selection | None
    counts: Counts  # (parties, fates), in the order of `Fate`
    flips: SparseTable  # Each cell holds how many instances were learnt, and how many forgotten.

    def with_fate(self, party: str, fate: Fate) -> Selection:
        return HasFate(party, fate, self.epochs[-1], *self.task.options)

    def flipped(self, party: str, learnt: bool, epoch: int) -> Selection:
        return Flipped(party, learnt, epoch, *self.task.options)


@cached
def fates(run: Run, task: Task, selection: Selection | None = None) -> ForgettingCounts:
    """Count for each party what became of the labelled instances, and how many flipped in each epoch."""
    require_history(run, task)
    if task.higher_is_better is None:
        raise MissingData(
            f"Nothing is learnt or forgotten while it is unknown whether more {task.value} is better. "
            "Give the Recorder higher_is_better=."
        )
    if len(run.epochs) < 2:
        raise MissingData("This run has one epoch, so nothing has been learnt or forgotten yet.")
    memory = ForgettingTracker(len(run.parties), outcomes.words_for(run.size))
    changes = []
    for rows, right, wrong in _correctness(run, run.parties, run.epochs, task, selection):
        flipped = np.column_stack([outcomes.count(bits) for bits in memory.advance(rows, right, wrong)])
        changes.append(([run.parties[row] for row in rows], flipped))
    flips = SparseTable.gather(run.epochs, run.parties, changes, (2,), int)
    counts = np.transpose([outcomes.count(bits) for bits in memory.fates()])
    return ForgettingCounts(tuple(run.epochs), tuple(run.parties), task, selection, counts, flips)


def _correctness(
    run: Run,
    parties: Sequence[str],
    epochs: Sequence[int],
    task: Task,
    selection: Selection | None,
) -> Iterator[tuple[list[int], Bits, Bits]]:
    """Yield for each epoch which of `parties` it has, and what they get right and wrong."""
    place = {name: index for index, name in enumerate(parties)}
    positives, negatives = InstanceEvaluation(run, 0, task, selection).target_bits
    labelled, nobody = positives | negatives, positives[None][:0]
    for epoch in steps(epochs, "Following the instances"):
        present = {
            row: place[name] for row, name in enumerate(scored_parties(run, epoch, task)) if name in place
        }
        if not present:
            yield [], nobody, nobody
            continue
        decided, rows = decisions(run, epoch, task), list(present)
        judged: Bits = labelled if decided.scored is None else decided.scored[rows] & labelled
        wrong: Bits = (decided.yes[rows] ^ positives) & judged
        yield list(present.values()), judged ^ wrong, wrong


@evaluate.register
def _over_time(selection: HasFate | Flipped, run: Run) -> Mask:
    last = selection.until if isinstance(selection, HasFate) else selection.epoch
    party, epochs = run.party(selection.party).name, [epoch for epoch in run.epochs if epoch <= last]
    words = outcomes.words_for(run.size)
    memory = ForgettingTracker(1, words)
    learnt = forgot = np.zeros((0, words), np.uint64)
    for verdict in _correctness(
        run, [party], epochs, task_of(run, selection.threshold, selection.positive, selection.value), None
    ):
        learnt, forgot = memory.advance(*verdict)
    if isinstance(selection, HasFate):
        bits = memory.fates()[list(Fate).index(selection.fate)]
    else:
        bits = learnt if selection.learnt else forgot
    return outcomes.unpack(np.bitwise_or.reduce(bits), run.size)  # There is no row if the party sat out.
