"""The slice in which one model's lead over another gathers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvis.analysis.metrics import rate
from fedvis.analysis.statistics import Estimate, Z
from fedvis.queries import selecting
from fedvis.queries.findings.final import Duels, Final, duels, paired, verdicts
from fedvis.queries.findings.finding import ALPHA, FEWEST
from fedvis.queries.findings.slicing import Slice, all_slices, other_keys
from fedvis.queries.metrics.counts import confusion, counted_parties
from fedvis.queries.metrics.slices import TRUTH
from fedvis.run import Run
from fedvis.view.selection import Selection

_CANDIDATES = 20

Pair = tuple[str, str]  # the party that may lead, and the other


@dataclass(frozen=True, eq=False)
class Lead:
    pair: Pair
    part: Slice
    inside: Duels  # of one comparison
    outside: Duels


def gathered_lead(run: Run, final: Final, pairs: Sequence[Pair]) -> Lead | None:
    """Any two models differ by chance, so a lead must be clear, and clearly larger than elsewhere."""
    candidates, searched = _candidates(run, final, pairs)
    for pair, part in candidates:
        inside = _duel(run, final, pair, part.selection, searched)
        if inside.sign[0] > 0 and inside.gap.n[0] >= FEWEST:
            outside = _duel(run, final, pair, ~part.selection)
            if not outside.gap.n[0] or _p_of_excess(inside.gap[0], outside.gap[0]) * searched < ALPHA:
                return Lead(pair, part, inside, outside)
    return None


def _p_of_excess(inside: Estimate, outside: Estimate) -> float:
    """One-sided, from the two intervals."""
    from scipy.special import ndtr

    excess = inside.low + inside.high - outside.low - outside.high
    return float(ndtr(-Z * excess / np.hypot(inside.high - inside.low, outside.high - outside.low)))


def _candidates(run: Run, final: Final, pairs: Sequence[Pair]) -> tuple[list[tuple[Pair, Slice]], int]:
    """The pairs and slices where a large lead meets many instances, and how many were looked at."""
    keys = [TRUTH, "site"] if "site" in run.column_names else [TRUTH]
    parts = all_slices(run, final, keys + other_keys(run))
    rows = {name: row for row, name in enumerate(counted_parties(run, final.epoch))}
    first, second = np.array([[rows[name] for name in pair] for pair in pairs]).T
    table = np.array([part.counts for part in parts])
    size = table.sum(axis=2)
    accuracy = table[..., ::2].sum(axis=2) / np.maximum(size, 1)
    lead, both = accuracy[:, first] - accuracy[:, second], np.minimum(size[:, first], size[:, second])
    overall = rate("accuracy", confusion(run, final.epoch, final.threshold, None, None)).value
    lead -= np.fmax(overall[first] - overall[second], 0)  # What a party wins everywhere marks no slice.
    promise = np.where((both >= FEWEST) & (lead > 0), lead**2 * both, 0)  # (slices, pairs)
    sites = [run.party(name).site for name, _ in pairs]
    for row, part in zip(promise, parts, strict=True):
        if part.by == "site" and final.is_global:  # A site on its own instances is a finding of its own.
            row *= [site != part.label for site in sites]
    best = [divmod(int(i), len(pairs)) for i in np.argsort(-promise, None, "stable")[:_CANDIDATES]]
    return [(pairs[p], parts[s]) for s, p in best if promise[s, p]], int(np.count_nonzero(both >= FEWEST))


def _duel(run: Run, final: Final, pair: Pair, selection: Selection, searched: int = 1) -> Duels:
    first, second = (verdicts(run, final.epoch, name, final.threshold) for name in pair)
    return duels([paired(first, second, selecting.bits(run, selection))], searched)
