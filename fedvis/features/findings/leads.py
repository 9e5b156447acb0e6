"""The slice in which one model leads another clearly more than elsewhere."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.evaluation.evaluation import TRUTH, Checkpoint
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    site_words,
)
from fedvis.features.findings.significance import Superiority, paired_test, verdicts
from fedvis.features.slices.search import LARGEST_SHARE, SliceCondition, searchable_keys
from fedvis.kernels.arrays import Counts
from fedvis.kernels.statistics import Difference
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.metrics import ACCURACY, Metric
from fedvis.run.task import Classification
from fedvis.view.selection import OnlyRight, Passes, Selection

_CANDIDATES = 20  # slices, for each pair of models
_MOST_PAIRS = 8

Pair = tuple[str, str]  # the party that may lead, and the other


@dataclass(frozen=True, eq=False)
class SliceLead:
    pair: Pair
    part: SliceCondition
    counts: Counts  # (parties, outcomes) in the slice
    inside: Superiority
    outside: Superiority


def slice_metric(final: FinalModel) -> Metric:
    """A slice may hold one class alone, where only the share that is right is defined."""
    return ACCURACY if isinstance(final.task, Classification) else final.metric


def concentrated_lead(
    run: Run,
    final: FinalModel,
    pairs: Sequence[Pair],
    admits: Callable[[str, SliceCondition, int], bool] = lambda *_: True,
) -> tuple[SliceLead | None, int]:
    """Find a slice where a lead is clear, and clearly larger than elsewhere. Also count all that were tried.

    `admits` takes the leading party, the slice and that count.
    """
    candidates, searched = _candidates(run, final, pairs)
    for pair, part, counts in candidates:
        if not admits(pair[0], part, searched):
            continue
        inside = _tested(run, final, pair, part.selection, searched)
        if inside.sign > 0 and inside.gain.n >= FEWEST:
            outside = _tested(run, final, pair, ~part.selection)
            excess = Difference.of_intervals(inside.gain, outside.gain)
            if not outside.gain.n or (excess.gap.value > 0 and excess.p / 2 * searched < ALPHA):
                return SliceLead(pair, part, counts, inside, outside), searched
    return None, searched


def _slices(run: Run, final: FinalModel) -> Iterator[tuple[SliceCondition, Counts]]:
    """Yield each slice with its counts. A range of the true value is none: any offset wins on one."""
    results = final.results(run)
    keys = [TRUTH] * isinstance(final.task, Classification) + ["site"] * ("site" in run.column_names)
    for by in steps(keys + searchable_keys(run), "Slicing"):
        partition = results.partition(by)
        for label, selection, size, counts in zip(
            partition.labels, partition.selections, *results.slice_counts(by), strict=True
        ):
            if by in keys or size <= LARGEST_SHARE * final.labelled(run):
                yield SliceCondition(by, label, selection), counts


def _candidates(
    run: Run, final: FinalModel, pairs: Sequence[Pair]
) -> tuple[list[tuple[Pair, SliceCondition, Counts]], int]:
    """Give the pairs and slices where a large lead meets many instances, and how many were looked at."""
    results = final.results(run)
    if not (parts := list(_slices(run, final))):
        return [], 0
    rows = {name: row for row, name in enumerate(results.parties)}
    first, second = np.array([[rows[name] for name in pair] for pair in pairs]).T
    table = np.array([*(counts for _, counts in parts), results.counts()])
    size = table.sum(axis=2)
    right = table[..., ::2].sum(axis=2) / np.maximum(size, 1)
    lead, both = right[:, first] - right[:, second], np.minimum(size[:, first], size[:, second])[:-1]
    lead = lead[:-1] - np.maximum(lead[-1], 0)  # What a party wins everywhere marks no slice.
    promise = np.where((both >= FEWEST) & (lead > 0), lead**2 * both, 0)  # (slices, pairs)
    sites = [run.party(name).site for name, _ in pairs]
    for row, (part, _) in zip(promise, parts, strict=True):
        if part.by == "site" and final.is_global:  # A site on its own instances is a finding of its own.
            row *= [site != part.label for site in sites]
    best, taken = [], Counter[int]()
    for index in np.argsort(-promise, None, "stable")[: np.count_nonzero(promise)].tolist():
        place, pair = divmod(index, len(pairs))
        if taken[pair] < _CANDIDATES and (pair in taken or len(taken) < _MOST_PAIRS):
            taken[pair] += 1
            best.append((pairs[pair], *parts[place]))
    return best, int(np.count_nonzero(both >= FEWEST))


def _tested(run: Run, final: FinalModel, pair: Pair, selection: Selection, searched: int = 1) -> Superiority:
    first, second = (Checkpoint(final.epoch, name) for name in pair)
    metric = slice_metric(final)
    return verdicts([paired_test(final.results(run, selection), metric, first, second)], searched)[0]


def lead_basis(run: Run, final: FinalModel, lead: SliceLead) -> str:
    """Word the instances that a lead rests on, which may be only a part of the slice."""
    scored, size = int(lead.inside.gain.n), final.results(run, lead.part.selection).labelled
    whole = f"its {size:,} instances{site_words(run)}"
    return whole if scored == size else f"the {scored:,} of {whole} that both scored"


def only_right(final: FinalModel, first: str, second: str) -> Selection:
    """Select where the first party is right or passes, and the second is not."""
    if isinstance(final.task, Classification):
        return OnlyRight(first, second, final.epoch, final.task.threshold)
    judged = final.epoch, final.task.threshold, final.task.value
    return Passes(first, True, *judged) & Passes(second, False, *judged)
