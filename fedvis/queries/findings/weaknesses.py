"""The final model's worst class, site and slice."""

from collections.abc import Iterator

import numpy as np

from fedvis.analysis.metrics import Counts
from fedvis.analysis.statistics import holm, ratio, wilson
from fedvis.analysis.surplus import surplus
from fedvis.queries.counts import counted_parties
from fedvis.queries.findings.final import Final, final_counts, site_names
from fedvis.queries.findings.finding import ALPHA, FEWEST, LEAST, Finding, Place, Silence, numbers, share
from fedvis.queries.findings.slicing import MOST_KEYS, all_slices, nameable, other_keys
from fedvis.queries.slices import TRUTH
from fedvis.run import Run
from fedvis.view.words import counted, listed, percent

_WORSE = 1.25  # times the error rate of the other instances


def worst_class(run: Run, final: Final) -> Iterator[Finding | Silence]:
    yield _worst(run, final, "class", [TRUTH]) or Silence("No class is clearly worse than the others.")


def worst_site(run: Run, final: Final) -> Iterator[Finding | Silence]:
    if len(site_names(run)) > 1:
        yield _worst(run, final, "site", ["site"]) or Silence("No site is clearly worse than the others.")


def worst_slice(run: Run, final: Final) -> Iterator[Finding | Silence]:
    if keys := other_keys(run):
        among = (
            f"the first {MOST_KEYS} columns and features" if len(keys) == MOST_KEYS else "a column or feature"
        )
        yield _worst(run, final, "slice", keys) or Silence(
            f"No slice by {among} is clearly worse than the rest."
        )


def _errors(counts: Counts, by_side: bool) -> tuple[Counts, Counts]:
    """The wrong and all, each (..., 2): positives and negatives apart, or all in the first stratum."""
    strata = np.eye(2, dtype=np.int64) if by_side else np.array([[1, 0], [1, 0]])
    return counts[..., [3, 1]] @ strata, (counts[..., [3, 1]] + counts[..., [0, 2]]) @ strata


def _worst(run: Run, final: Final, kind: str, keys: list[str]) -> Finding | None:
    """With two classes a slice must be worse than its mix of them explains, or it repeats the worst class."""
    row, by_side = counted_parties(run, final.epoch).index(final.party), kind == "slice" and run.binary
    parts = [part for part in all_slices(run, final, keys) if part.counts[row].sum() >= FEWEST]
    wrong, size = _errors(np.array([part.counts[row] for part in parts], np.int64).reshape(-1, 4), by_side)
    all_wrong, all_size = _errors(final_counts(run, final), by_side)
    errors = wilson(wrong.sum(axis=1), size.sum(axis=1))
    elsewhere = ratio(all_wrong.sum() - wrong.sum(axis=1), all_size.sum() - errors.n)
    clear = holm(surplus(wrong, size, all_wrong, all_size)) < ALPHA
    if not (clear := clear & (errors.value >= np.maximum(_WORSE * elsewhere, elsewhere + LEAST))).any():
        return None
    index = int(np.where(clear, errors.low, -1).argmax())
    part, n, right = parts[index], int(errors.n[index]), int(errors.n[index] - wrong[index].sum())
    accuracy, others = wilson(right, n), float(1 - elsewhere[index])
    headline, discreet = (f"The worst {kind} is {name.removeprefix(f'{kind} ')}." for name in part.names(run))
    detail = (
        f"{final.party} gets {right:,} of its {n:,} instances right, {share(accuracy)}, against "
        f"{percent(others)} of the others."
    )
    as_bad = clear & (errors.high >= errors.low[index]) | (errors.value >= errors.value[index])
    order = [i for i in np.argsort(-errors.value, kind="stable") if as_bad[i] and i != index]
    if alike := [parts[i].names(run)[0] for i in order if parts[i].by == part.by]:
        which = listed(alike) if nameable(run, part.by) else counted(len(alike), "other")
        detail += f" As bad, within noise: {which}."
    if more := sum(parts[i].by == part.by for i in np.flatnonzero(clear & ~as_bad)):
        detail += f" {counted(more, 'more is', 'more are')} clearly worse than the rest."
    evidence = {
        "by": part.by,
        "slice": part.label,
        "accuracy": numbers(accuracy),
        "others": others,
        "as_bad": alike,
    }
    return Finding(
        f"worst-{kind}", headline, detail, Place("slices", final.epoch, by=part.by), evidence, discreet
    )
