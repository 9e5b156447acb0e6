"""Each kind of metric, estimated from the sites' tables together with the noise that they carry."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation import cells
from fedvis.evaluation.evaluation import one_vs_rest
from fedvis.evaluation.pooling import Pool
from fedvis.kernels.arrays import Reals
from fedvis.kernels.calibration import EDGES
from fedvis.kernels.curves import Curve
from fedvis.kernels.noisy import REPLICATES, SWAMPED, NoisyEstimate, delta_interval
from fedvis.kernels.statistics import Estimate, Z, averaged, ratio
from fedvis.run.metrics import Area, Metric, Rate
from fedvis.run.quantity_metrics import Mean, Median, WorstTenth
from fedvis.run.tables import Codes, CountTable, Model, Tally, Variable, common_cuts, nonnegative, whole
from fedvis.run.task import Binary, Multiclass, Multilabel

_TAIL = np.arange(0.5, 20) / 200  # levels that stand for a tenth of a distribution


def outcome_coder(
    pool: Pool, metric: Metric, model: Model
) -> tuple[Callable[[CountTable], Codes | None], int]:
    """What gives each cell the outcome that a rate counts, and how many outcomes there are."""
    if isinstance(pool.task, Multilabel) and metric.by_class:
        return partial(cells.confusions, task=pool.task, model=model), 4
    return partial(cells.outcomes, task=pool.task, model=model), len(pool.task.outcomes)


def rate(pool: Pool, metric: Rate, model: Model) -> NoisyEstimate:
    if metric.is_macro(pool.task) or metric.per_label:
        return _mean_over_classes(pool, metric, model)
    if (tally := pool.tally([model], *outcome_coder(pool, metric, model))) is None:
        return NoisyEstimate.unknown()
    counts = pool.counts(tally, model)
    values = metric(nonnegative(tally[:-1].replicates(REPLICATES))).value
    return NoisyEstimate.of(metric(counts), values).unless_swamped(_span(metric))


def _span(metric: Metric) -> float:
    return min(metric.bounds[1] - metric.bounds[0], 2)


def class_counts(pool: Pool, model: Model, replicates: int = 0) -> tuple[Reals, Reals] | None:
    """Give (1 + replicates, classes, 4) TP, FP, TN and FN, and the variance of each class's size.

    FP and TN are NaN where no table has the predicted class.
    """
    task, size = pool.task, len(pool.task.classes)
    if isinstance(task, Multilabel):

        def by_label(table: CountTable) -> Codes | None:
            return cells.combined(
                cells.levels(table, Variable.CLASS), cells.confusions(table, task, model), base=4
            )

        if (tally := pool.tally([model], by_label, 4 * size)) is None:
            return None
        variance = tally.variance[:-1].reshape(size, 4)[:, ::3].sum(axis=1)
        return nonnegative(tally[:-1].replicates(replicates).reshape(-1, size, 4)), variance
    whole_task = replace(pool, task=cells.all_classes(task))

    def by_class(variable: Variable, of: Model | None, table: CountTable) -> Codes | None:
        return cells.combined(
            cells.levels(table, variable, of), cells.mistakes(table, whole_task.task, model)
        )

    true, said = (
        whole_task.tally([model], partial(by_class, *axis), 2 * size)
        for axis in ((Variable.LABEL, None), (Variable.PREDICTED, model))
    )
    if true is None:
        return None
    right, missed = nonnegative(true[:-1].replicates(replicates).reshape(-1, size, 2)).transpose(2, 0, 1)
    false = np.nan * right if said is None else said[1:-1:2].replicates(replicates, seed=1).clip(0)
    counts = np.maximum(one_vs_rest(right, right + false, right + missed), 0)
    counts[..., 3] = missed
    return counts, true.variance[:-1].reshape(size, 2).sum(axis=1)


@np.errstate(invalid="ignore")
def _mean_over_classes(pool: Pool, metric: Rate, model: Model) -> NoisyEstimate:
    """It is unknown while noise hides whether one of the classes is there at all."""
    found = class_counts(pool, model)
    if found is None or (found[0][0, :, ::3].sum(axis=1) < 4 * np.sqrt(found[1])).any():
        return NoisyEstimate.unknown()
    counts, _ = class_counts(pool, model, REPLICATES) or found
    means = averaged(metric(counts)) if metric.per_label else metric.macro_average(counts)
    plain = replace(means[0], n=np.array(pool.labelled(model) or 0))
    return NoisyEstimate.of(plain, means.value).unless_swamped(1)


def score_edges(pool: Pool, model: Model) -> tuple[float, ...]:
    """0, and the cuts of a model's score that every site has in its finest table."""
    axes = [
        max((a for t in site.tables_of(model) for a in t.axes if a.model == model), key=lambda a: len(a.cuts))
        for site in pool.sites_with(model)
    ]
    return 0.0, *common_cuts(axes)


def histograms(pool: Pool, model: Model) -> tuple[tuple[float, ...], Reals] | None:
    """Give the lower edges, and the (2, bins) negatives and positives from each on."""
    edges = score_edges(pool, model)

    def by_bin(table: CountTable) -> Codes | None:
        bins = cells.reached(table, model, edges[1:])
        return cells.combined(cells.sides(table, pool.task), bins, base=len(edges))

    if (tally := pool.tally([model], by_bin, 2 * len(edges))) is None:
        return None
    return edges, _monotone(tally.sums[:-1].reshape(2, -1))


def through_decisions(pool: Pool, model: Model, edges: Sequence[float], counts: Reals) -> Reals:
    """Scale noisy (2, bins) counts to the model's confusion matrix, on which several tables agree better."""
    task = pool.task.at(None)
    tally = pool.tally([model], partial(cells.confusions, task=task, model=model), 4)
    if tally is None or task.threshold is None or not tally.variance.any():
        return counts
    tp, fp, tn, fn = pool.counts(tally, model)
    parts = np.split(counts + 1e-9, [np.searchsorted(edges, task.threshold)], axis=1)
    return np.hstack(
        [whole(part, np.array(sums)) for part, sums in zip(parts, ([tn, fn], [fp, tp]), strict=True)]
    )


def _monotone(counts: Reals) -> Reals:
    """Make the running sums along the last axis rise. Unlike clipping each bin, that adds no instances."""
    if counts.min(initial=0) >= 0:
        return counts
    ends = counts.cumsum(axis=-1)
    ends = ends.clip(0, np.maximum(ends[..., -1:], 0))
    rising = np.maximum.accumulate(ends, axis=-1) + np.minimum.accumulate(ends[..., ::-1], axis=-1)[..., ::-1]
    return np.diff(rising / 2, axis=-1, prepend=0)


def curves(edges: Sequence[float], counts: Reals) -> list[Curve]:
    """Give a curve for each of the (curves, 2, bins) counts, which are like those of `histograms`."""
    thresholds = np.array([np.inf, *edges[::-1]], np.float32)
    at_or_above = np.pad(counts[..., ::-1], ((0, 0), (0, 0), (1, 0))).cumsum(axis=2).round().astype(np.int32)
    return [Curve(thresholds, tp, fp, binned=True) for fp, tp in at_or_above]


def _scores(pool: Pool, model: Model) -> tuple[Reals, Tally] | None:
    """Give the (4, cells) events, lower ends, upper ends and points of a model's scores, and the counts.

    An event is a positive instance or, with many classes, a right prediction.
    """
    task = pool.task

    def describe(table: CountTable) -> Reals | None:
        if isinstance(task, Multiclass):
            codes = cells.mistakes(table, task, model)
            scores = cells.numbers(table, Variable.CONFIDENCE, model)
        else:
            codes, scores = cells.sides(table, task), cells.numbers(table, Variable.SCORE, model)
        if codes is None or scores is None:
            return None
        events = 1 - codes if isinstance(task, Multiclass) else codes
        return np.column_stack([np.where(codes < 0, np.nan, events), scores])

    found = pool.distribution([model], describe)
    return found and (found[0].T, found[1])


def area(pool: Pool, metric: Area, model: Model) -> NoisyEstimate:
    """The bins hide the order within each, but for which way each score was rounded.

    Where densities are straight within a bin, ranking by that recovers half of what the order adds. The
    interval reaches from no order within the bins to the best one.
    """
    if metric.per_label or (found := _scores(pool, model)) is None:
        return NoisyEstimate.unknown()
    (sides, low, high, points), replicates = found[0], found[1].replicates(REPLICATES // 3)

    def ranked_by(positions: Reals, counts: Reals) -> Estimate:
        """Put each cell at a share of the way through its bin."""
        edges, ranks = np.unique(low + (high - low) * positions, return_inverse=True)
        by_rank = counts @ np.eye(2 * len(edges))[sides.astype(int) * len(edges) + ranks]
        histograms = _monotone(by_rank.reshape(len(counts), 2, -1))
        return metric.of(np.array([each.sums() for each in curves(edges.tolist(), histograms)]))

    tied, rounded = (
        ranked_by(0.5 + by * (points - (low + high) / 2) / (high - low + 1e-9), replicates) for by in (0, 0.3)
    )
    best, worst = (ranked_by(np.abs(side - 0.001), replicates[:1]).value[0] for side in (sides, 1 - sides))
    if not best - worst <= SWAMPED:
        return NoisyEstimate.unknown()
    values = np.clip(2 * rounded.value - tied.value, 0, 1)
    value, plain = values[0], tied[0]
    shift = value - plain.value
    estimate = NoisyEstimate.of(Estimate(value, plain.low + shift, plain.high + shift, plain.n), values)
    return replace(estimate, binning=(abs(float(shift)), max(best - value, 0))).unless_swamped(1)


def score_sums(pool: Pool, model: Model) -> Reals:
    """(4, tenths of the score): instances, observed, expected, and the noise in observed - expected."""
    size = len(EDGES) - 1
    if (found := _scores(pool, model)) is None:
        return np.zeros((4, size))
    (events, low, high, points), tally = found
    counts, half = tally.sums, (high - low) / 2
    if tally.variance.any():  # Other tables tell the number of events too, and all figures should agree.
        kinds = events.astype(int)
        gaps = _event_counts(pool, model) - np.bincount(kinds, counts, 2)
        counts = (
            counts + tally.variance * np.nan_to_num(ratio(gaps, np.bincount(kinds, tally.variance, 2)))[kinds]
        )
    binning = np.where((points == low) | (points == high), counts.clip(0), counts**2 / 3) * half**2
    terms = counts, counts * events, counts * points, tally.variance * (events - points) ** 2 + binning
    bins = _firm_bins(EDGES[1:-1].searchsorted(low + half, "right"), tally)
    return np.array([np.bincount(bins, term, size) for term in terms])


def _event_counts(pool: Pool, model: Model) -> NDArray:
    """How many of the scored instances are no event, and how many are one."""
    task = pool.task.at(None)
    tally = pool.tally([model], partial(cells.outcomes, task=task, model=model), len(task.outcomes))
    assert tally
    counts = pool.counts(tally, model)
    return np.array([counts[1:3].sum(), counts[::3].sum()]) if isinstance(task, Binary) else counts[::-1]


def _firm_bins(bins: Codes, tally: Tally) -> Codes:
    """Join each bin that may hold noise alone to the nearest one that holds more."""
    own = tally.merged(bins, bins.max() + 1)
    firm = np.flatnonzero(own.sums > 4 * np.sqrt(own.variance))
    return firm[np.abs(bins[:, None] - firm).argmin(axis=1)] if len(firm) else 0 * bins + own.sums.argmax()


def _values(pool: Pool, models: Sequence[Model]) -> tuple[Reals, Tally] | None:
    """Give the (models, 3, cells) lower ends, upper ends and points of the models' values, and the counts."""

    def describe(table: CountTable) -> Reals | None:
        parts = [cells.numbers(table, Variable.VALUE, model, pool.task.value) for model in models]
        return None if any(part is None for part in parts) else np.hstack(parts)  # type: ignore[arg-type]

    found = pool.distribution(models, describe)
    return found and (found[0].T.reshape(len(models), 3, -1), found[1])


def _terms(metric: Mean, numbers: Reals) -> tuple[NDArray, NDArray]:
    """Give each cell's term, and how far a chord across its bin lies above a curved term.

    Rounding to the bin's ends adds from none to all of that gap, and two thirds where values lie evenly.
    """
    low, high, points = numbers
    gaps = (metric.term(low) + metric.term(high)) / 2 - metric.term((low + high) / 2)
    return metric.term(points) - 2 / 3 * gaps, gaps


def _student(value: Reals, influence: Reals, counts: Reals) -> Estimate:
    """Student's interval from each cell's influence. An instance far off stands for an unseen tail."""
    from scipy.special import stdtrit

    n, squares = counts.sum(), nonnegative(counts) @ influence**2 + np.ptp(influence) ** 2 / 16
    reach = stdtrit(n - 1, 0.975) * np.sqrt(ratio(squares, n * (n - 1)))
    return Estimate(value, value - reach, value + reach, np.array(max(round(n), 0)))


def _piles_up(numbers: Reals, tally: Tally) -> bool:
    """Whether so many residuals lie at an end of their range that they must have been clipped there."""
    low, high, points = numbers
    outer = (low == low.min()) | (high == high.max())
    signs = np.where((points == low.min()) | (points == high.max()), 1, -1)[outer]
    return bool(signs @ tally.sums[outer] > 3 * np.sqrt((tally.sums.clip(0) + tally.variance)[outer].sum()))


@np.errstate(all="ignore")
def _inner_mean(metric: Mean, numbers: Reals, tally: Tally) -> NoisyEstimate:
    """The mean of the terms, before the link."""
    if metric.value is None and _piles_up(numbers, tally):
        return NoisyEstimate.unknown()
    (terms, gaps), counts = _terms(metric, numbers), tally.replicates(REPLICATES)
    values = ratio(counts @ terms, counts.sum(axis=1))
    gap = float(ratio(nonnegative(counts[0]) @ gaps, counts[0].sum()))
    plain = _student(values[0], terms - values[0], counts[0])
    estimate = replace(NoisyEstimate.of(plain, values), binning=(gap / 3, 2 * gap / 3))
    if np.isinf(metric.link(np.array(values[0]))) or np.isnan(metric.link(values[0] - estimate.noise[0])):
        return NoisyEstimate.unknown()
    return estimate.unless_swamped(np.ptp(terms))


def mean(pool: Pool, metric: Mean, model: Model) -> NoisyEstimate:
    if (found := _values(pool, [model])) is None:
        return NoisyEstimate.unknown()
    return _inner_mean(metric, found[0][0], found[1]).linked(metric.link)


def cumulative_counts(pool: Pool, model: Model) -> tuple[Reals, Reals, float] | None:
    """Give the edges of a model's values, how many lie below each, and the variance of their total.

    The counts are (3, edges): the least that the bins allow, if values lie evenly in each, and the most.
    """
    if (found := _values(pool, [model])) is None or found[1].sums.sum() < 1:
        return None
    (low, high, _), tally = found[0][0], found[1]
    edges = np.unique([low, high])
    within = ((edges[:, None] - low) / (high - low)).clip(0, 1)
    below = np.array([within == 1, within, edges[:, None] >= low]) @ tally.sums
    return edges, _monotone(np.diff(below, prepend=0)).cumsum(axis=1), float(tally.variance.sum())


def quantile(pool: Pool, metric: Median | WorstTenth, model: Model) -> NoisyEstimate:
    """Values are taken to lie evenly in a bin. The interval allows for its ends, sampling and noise."""
    if (found := cumulative_counts(pool, model)) is None:
        return NoisyEstimate.unknown()
    edges, below, variance = found
    least, even, most = below / (n := below[1, -1])
    levels = np.array([0.5]) if isinstance(metric, Median) else _TAIL if metric.sign > 0 else 1 - _TAIL
    noise = variance / n**2 * np.maximum(levels, 1 - levels) ** 2
    reach = Z * np.sqrt(levels * (1 - levels) / n + noise)
    value = np.interp(levels, even, edges).mean()
    ends = edges.take([most.searchsorted(levels - reach), least.searchsorted(levels + reach)], mode="clip")
    if Z * np.sqrt(noise.max()) > (0.25 if isinstance(metric, Median) else 0.1):
        return NoisyEstimate.unknown()
    return NoisyEstimate(
        Estimate(value, min(ends[0].mean(), value), max(ends[1].mean(), value), np.array(round(n)))
    )


@np.errstate(all="ignore")
def paired(pool: Pool, metric: Metric, models: Sequence[Model]) -> tuple[NoisyEstimate, ...] | None:
    """Two models' figures and their gap, on the instances that both scored; None if no table pairs them."""
    if isinstance(metric, Mean) and (values := _values(pool, models)):
        return _paired_means(metric, *values)
    if not isinstance(metric, Rate) or metric.per_label:
        return None
    macro, size = metric.is_macro(pool.task), outcome_coder(pool, metric, models[0])[1]
    if macro and (metric.errors != ("FN",) and metric.key != "balanced_accuracy"):
        return None  # It needs the predicted classes.

    def describe(table: CountTable) -> Reals | None:
        parts = [outcome_coder(pool, metric, model)[0](table) for model in models]
        parts += [cells.levels(table, Variable.LABEL)] * macro
        return None if any(p is None for p in parts) else np.where(np.array(parts) < 0, np.nan, parts).T  # type: ignore[arg-type]

    if (found := pool.distribution(models, describe)) is None:
        return None
    codes, replicates = found[0].T.astype(int), nonnegative(found[1].replicates(REPLICATES))
    if macro and len(codes[0]) > 2_000:
        return None

    def of_model(row: int, counts: NDArray) -> Estimate:
        if not macro:
            return metric(counts @ np.eye(size)[codes[row]])
        classes = len(pool.task.classes)
        by_class = counts @ np.eye(4 * classes)[4 * codes[2] + 3 * codes[row]]  # TP and FN
        return metric.macro_average(by_class.reshape(*counts.shape[:-1], classes, 4))

    def gap(counts: Reals) -> Reals:
        return of_model(0, counts).value - of_model(1, counts).value

    first, second = (
        NoisyEstimate.of(of_model(row, whole(replicates[0])), of_model(row, replicates).value)
        for row in (0, 1)
    )
    plain = delta_interval(gap, replicates[0], prior=2)
    plain = replace(
        plain, value=first.plain.value - second.plain.value, n=np.maximum(first.plain.n, second.plain.n)
    )
    difference = NoisyEstimate.of(plain, gap(replicates))
    return tuple(each.unless_swamped(_span(metric)) for each in (first, second, difference))


def _paired_means(metric: Mean, numbers: Reals, tally: Tally) -> tuple[NoisyEstimate, ...]:
    inner = [_inner_mean(metric, own, tally) for own in numbers]
    first, second = (each.linked(metric.link) for each in inner)
    terms = np.array([_terms(metric, own)[0] for own in numbers])
    means = np.array([e.plain.value for e in inner])
    influence = (metric.slope(means) * [1, -1]) @ (terms - means[:, None])
    counts = tally.replicates(REPLICATES)
    values = metric.link(ratio(counts @ terms.T, counts.sum(axis=1, keepdims=True))) @ [1, -1]
    plain = _student(first.plain.value - second.plain.value, influence, counts[0])
    return first, second, replace(NoisyEstimate.of(plain, values), binning=first.minus(second).binning)
