"""On which instances the parties agree, and on which they differ most."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.joint import JointRows
from fedvis.evaluation.masks import count, mask
from fedvis.evaluation.results import instance_evaluation, require_scores
from fedvis.evaluation.scales import bounded_scores
from fedvis.evaluation.scores import decisions, predictions, scored_parties
from fedvis.features.result import Columns, Result, product_columns
from fedvis.kernels.arrays import Bits, Counts, Floats
from fedvis.kernels.jit import In1, In2, Out2, kernel
from fedvis.kernels.paging import sorted_page, spread
from fedvis.kernels.statistics import ratio
from fedvis.kernels.threads import parallel_chunks
from fedvis.run import Run
from fedvis.run.task import Binary, Multiclass, Multilabel, Task
from fedvis.view.selection import (
    Disagree,
    HasOutcome,
    HasPairOutcome,
    Outcome,
    PairOutcome,
    Passes,
    PassOutcome,
    Selection,
)

_WORDS = 1 << 10  # 8 KB a set: one party's words and the sides stay in the first cache


@kernel
def _ones(word: np.uint64) -> np.uint64:
    """Count set bits, in a way that the compiler knows and replaces with one instruction."""
    pairs = np.uint64(0x5555555555555555)
    nibbles = np.uint64(0x3333333333333333)
    octets = np.uint64(0x0F0F0F0F0F0F0F0F)
    word = word - ((word >> np.uint64(1)) & pairs)
    word = (word & nibbles) + ((word >> np.uint64(2)) & nibbles)
    return (((word + (word >> np.uint64(4))) & octets) * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _intersections(
    first: In2[np.uint64],
    second: In2[np.uint64],
    side: In1[np.uint64],
    start: int,
    stop: int,
    mirrored: bool,
    counts: Out2[np.int64],
) -> None:
    for row in range(len(first)):
        for column in range(row if mirrored else 0, len(second)):
            total = np.uint64(0)
            for word in range(np.uint64(start), np.uint64(stop)):
                total += _ones(first[row, word] & second[column, word] & side[word])
            counts[row, column] = total
            if mirrored:
                counts[column, row] = total


def intersections(first: Bits, second: Bits, sides: tuple[Bits, Bits]) -> NDArray[np.int64]:
    """Count every `first[i] & second[j] & sides[side]`, as an array of (i, j, side)."""
    words = _WORDS if len(first) > 12 else _WORDS * 32  # With few parties, a task costs more than it does.

    def part(start: int, stop: int) -> NDArray[np.int64]:
        counts = np.empty((len(sides), len(first), len(second)), np.int64)
        for side, out in zip(sides, counts, strict=True):
            _intersections(first, second, side, start, stop, first is second, out)
        return counts

    return np.moveaxis(np.sum(parallel_chunks(part, first.shape[1], words), axis=0), 0, -1)


@kernel
def _equal(classes: In2[np.int16], start: int, stop: int, counts: Out2[np.int64]) -> None:
    for row in range(len(classes)):
        a = classes[row, start:stop]
        for column in range(row, len(classes)):
            b = classes[column, start:stop]
            total = np.int16(0)
            for i in range(len(a)):
                total = np.int16(total + ((a[i] == b[i]) & (a[i] >= 0)))
            counts[row, column] = counts[column, row] = total


def same_class(classes: NDArray[np.int16]) -> NDArray[np.int64]:
    """Count how often each pair of (parties, instances) classes is the same. -1 matches nothing."""

    def part(start: int, stop: int) -> NDArray[np.int64]:
        counts = np.empty((len(classes), len(classes)), np.int64)
        _equal(classes, start, stop, counts)
        return counts

    return np.sum(parallel_chunks(part, classes.shape[1], 1 << 14), axis=0)


@dataclass(frozen=True, eq=False)
class Overlap(Result):
    """For each pair of parties, how many of the labelled instances that both scored have each outcome."""

    epoch: int
    task: Task
    parties: list[str]
    outcomes: tuple[Outcome, ...] | tuple[PairOutcome, ...] | tuple[PassOutcome, ...]
    counts: Counts  # (row party, column party, outcome)
    totals: Counts  # the same shape: the row party's instances that each count is a share of
    compared: Counts  # (row party, column party): the instances that both scored

    @property
    def shares(self) -> NDArray[np.float64]:
        return ratio(self.counts, self.totals)

    @property
    def alike(self) -> Counts:
        """The instances that each pair of parties decides the same way."""
        if Outcome.TP in self.outcomes:
            return self.counts.sum(axis=-1)
        return self.counts[..., 0] + self.counts[..., 2]  # both right, and wrong alike

    @property
    def agreement(self) -> NDArray[np.float64]:
        return ratio(self.alike, self.compared)

    def selection(self, row: int, column: int, outcome: int) -> Selection:
        """Select the instances behind one count."""
        first, second, kind = self.parties[row], self.parties[column], self.outcomes[outcome]
        if isinstance(kind, PairOutcome):
            return HasPairOutcome(first, second, kind, self.epoch)
        if isinstance(kind, PassOutcome):
            ours, theirs = kind.verdicts
            verdict = Passes(first, ours, self.epoch, self.task.threshold, self.task.value)
            return verdict if row == column else verdict & replace(verdict, party=second, passes=theirs)
        own = HasOutcome(first, kind, self.epoch, self.task.threshold, self.task.positive)
        return own if row == column else own & replace(own, party=second)

    def disagreement(self, row: int, column: int) -> Selection:
        return Disagree(self.parties[row], self.parties[column], self.epoch, *self.task.options)

    def among(self, parties: tuple[str, ...]) -> "Overlap":
        position = {party: row for row, party in enumerate(self.parties)}
        rows = [position[party] for party in parties]
        grid = np.ix_(rows, rows)
        counts, totals, compared = self.counts[grid], self.totals[grid], self.compared[grid]
        return replace(self, parties=list(parties), counts=counts, totals=totals, compared=compared)

    def columns(self) -> Columns:
        cells = product_columns(party=self.parties, other=self.parties, outcome=list(map(str, self.outcomes)))
        return cells | {"count": self.counts.ravel(), "share": self.shares.ravel()}


@cached
def overlap(run: Run, epoch: int, task: Task, selection: Selection | None = None) -> Overlap:
    sides = instance_evaluation(run, epoch, task, selection).target_bits
    if isinstance(task, Multilabel):  # The other views need its scores, which then give the decisions too.
        bounded_scores(run, epoch, task)
    parties, decided = list(scored_parties(run, epoch, task)), decisions(run, epoch, task)
    predicted = (decided.yes, sides), (decided.no, sides[::-1])  # TP and FP; TN and FN
    counts = np.concatenate(
        [intersections(decision, decision, truth) for decision, truth in predicted], axis=-1
    )
    if decided.scored is None:
        totals = np.repeat(np.einsum("iio->io", counts)[:, None], len(parties), axis=1)
    else:
        totals = np.concatenate(
            [intersections(decision, decided.scored, truth) for decision, truth in predicted], axis=-1
        )
    compared = totals.sum(axis=-1)
    if isinstance(task, Binary):
        return Overlap(epoch, task, parties, tuple(Outcome), counts, totals, compared)
    both, right, wrong, alike = counts[..., 0], totals[..., 0], totals[..., 3], counts[..., 3]
    knows_mistakes = isinstance(task, Multiclass) and not isinstance(run, JointRows)
    if knows_mistakes:
        classes, counted = predictions(run, epoch), mask(run, selection) & (run.labels >= 0)
        alike = same_class(classes if counted.all() else classes.compress(counted, axis=1)) - both
    counts = np.stack([both, right - both, alike, wrong - alike], axis=-1)
    totals = np.stack([right, right, wrong, wrong], axis=-1)
    kinds = tuple(PairOutcome) if knows_mistakes else tuple(PassOutcome)
    return Overlap(epoch, task, parties, kinds, counts, totals, compared)


@cached
def score_spread(run: Run, epoch: int, task: Task, parties: tuple[str, ...]) -> Floats:
    """Give the standard deviation of these parties' scores on each instance."""
    scores = bounded_scores(run, epoch, task)
    return spread(scores.values, np.isin(scores.parties, parties))


def disputed(run: Run, epoch: int, task: Task, selection: Selection | None, most: int) -> list[int]:
    """Give the selected instances on which the scores lie furthest apart, the furthest first."""
    require_scores(run, epoch, task)
    if not count(run, selection):
        raise MissingData("No instance is selected.")
    spread = score_spread(run, epoch, task, scored_parties(run, epoch, task))
    return sorted_page(spread, mask(run, selection), 0, most, descending=True).tolist()
