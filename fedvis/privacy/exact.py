"""A classifier's exact counts in format 1: histograms of every model and epoch, at fixed thresholds."""

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.kernels.arrays import Counts, Mask
from fedvis.kernels.threads import parallel_map
from fedvis.progress import steps
from fedvis.run import Party, Run
from fedvis.run.site_counts import ModelCounts, SiteCounts
from fedvis.words import counted

# Every hundredth, and finer toward the ends, where a low false-positive rate is decided.
_TAIL = [digit * 10.0**power for power in (-5, -4, -3) for digit in (1, 2, 5)]
_ENDS = [round(t, 5) for tail in _TAIL for t in (tail, 1 - tail)]
THRESHOLDS = tuple(sorted([step / 100 for step in range(101)] + _ENDS))


def reaching(scores: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(2, thresholds): the negatives and the positives at or above each. NaN counts nowhere."""
    bounds = np.array([*THRESHOLDS, np.inf], np.float32)
    below = np.array([np.searchsorted(np.sort(scores[side]), bounds) for side in (~positives, positives)])
    return below[:, -1:] - below[:, :-1]


def histograms(scores: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(2, thresholds): the negatives and the positives from each threshold up to the next."""
    return -np.diff(reaching(scores, positives), append=0)


def paired(first: NDArray[np.float32], second: NDArray[np.float32], positives: NDArray[np.bool_]) -> Counts:
    """(thresholds, 4): both right, only the first, only the second, neither; where both have a score."""
    shared = ~np.isnan(first + second)
    first, second, positives = first[shared], second[shared], positives[shared]
    a, b, both = (reaching(scores, positives) for scores in (first, second, np.minimum(first, second)))
    says = np.stack([both, a - both, b - both, a[:, :1] - a - b + both], axis=-1)
    return says[1] + says[0, :, ::-1]  # On a negative, saying no is right.


MOST_NUMBERS = 50_000_000
FEWEST = 10  # labelled instances; counts of fewer are as good as the instances


def exact_counts(run: Run, site: str, own: Mask, finished: bool) -> SiteCounts:
    """Count the site's `own` instances."""
    _check_size(run)
    if run.has_compact_scores:
        raise FedvisError(f"{run.name} is compact, and exact counts need the exact score of every class.")
    rows = np.flatnonzero(own & (run.labels >= 0))
    if len(rows) < FEWEST:
        raise FedvisError(
            f'{run.name}: "{site}" has {counted(len(rows), "labelled instance")}. '
            f"Counts of fewer than {FEWEST} would show them one by one."
        )
    last, labels = run.epochs[-1], run.labels[rows]
    main = run.main_global(last)
    final = run.scores(last, main)[rows] if main and run.party(main).scored else None
    latest = {party.name: epoch for epoch in run.epochs for party in run.roster(epoch) if party.scored}

    def count_epoch(epoch: int) -> list[ModelCounts]:
        read = run.epoch_scores(epoch)
        scores = dict(zip(read.parties, read.values, strict=True))

        def count(party: Party) -> ModelCounts:
            compared = epoch == latest.get(party.name) or party.name == run.main_global(epoch)
            given = scores[party.name][rows] if party.scored else None
            arrays = () if given is None else _counts(given, labels, final if compared else None)
            return ModelCounts(epoch, party.name, party.role, party.site, party.hard, *arrays)

        return parallel_map(count, run.roster(epoch))

    models = [model for epoch in steps(run.epochs, "Counting") for model in count_epoch(epoch)]
    return SiteCounts(
        site=site,
        classes=tuple(run.classes),
        instances=int(own.sum()),
        labelled=len(rows),
        thresholds=THRESHOLDS,
        models=tuple(models),
        finished=finished,
    )


def _check_size(run: Run) -> None:
    scored = sum(party.scored for epoch in run.epochs for party in run.roster(epoch))
    if not scored:
        raise FedvisError(f"{run.name} has no scores to count. Log scores= for each party.")
    classes = 1 if run.binary else len(run.classes)
    if (numbers := scored * classes * (2 * len(THRESHOLDS) + classes)) > MOST_NUMBERS:
        raise FedvisError(
            f"{run.name} would give {numbers:,} counts; the limit is {MOST_NUMBERS:,}. Record fewer epochs."
        )


def _counts(scores: NDArray, labels: NDArray, final: NDArray | None) -> tuple[NDArray | None, ...]:
    """Count one model's scores into the arrays of `ModelCounts`."""
    if scores.ndim == 1:
        beside = None if final is None else paired(scores, final, labels == 1)
        return histograms(scores, labels == 1)[None], None, beside
    classes, scored = scores.shape[1], ~np.isnan(scores).any(axis=1)
    scores, labels, said = scores[scored], labels[scored].astype(np.int64), scores[scored].argmax(axis=1)
    binned = np.array([histograms(scores[:, c], labels == c) for c in range(classes)])
    confusion = np.bincount(labels * classes + said, minlength=classes**2).reshape(classes, classes)
    if final is None:
        return binned, confusion, None
    cells = 2 * (said != labels) + (final[scored].argmax(axis=1) != labels)
    return binned, confusion, np.bincount(cells[~np.isnan(final[scored]).any(axis=1)], minlength=4)[None]
