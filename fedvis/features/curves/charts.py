"""ROC and precision-recall curves, thresholds for a false-positive rate, and calibration."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.values import number
from fedvis.features.confusion.compute import Confusions, shown_confusions
from fedvis.features.curves.compute import Curves, PartyCurve, Reliability
from fedvis.features.result import preview
from fedvis.kernels.curves import OperatingPoint
from fedvis.kernels.statistics import ratio, share_of, wilson
from fedvis.plot.axes import Plot, Span, axes, widest
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded
from fedvis.plot.crowds import PartyCurves, box_row, quantile_words, role_colour, role_groups, shortlist
from fedvis.plot.party_charts import HEAD, caution_partial, party_rows, row_scale, whisker, with_interval
from fedvis.plot.scene import Rect, Step, Target
from fedvis.run import Run
from fedvis.run.task import Binary
from fedvis.view.state import Lineup, reveal, set_threshold
from fedvis.words import class_words, counted, percent

Rates = Callable[[NDArray, NDArray, NDArray, NDArray], tuple[NDArray, NDArray]]
_MOST_DOTS = 300  # that mark the threshold for the unnamed parties of a crowd
_FEWEST_IN_BIN = 5  # instances. The share of fewer is mostly chance, so it is a faint dot off the curve.


def roc(
    canvas: Canvas,
    curves: Curves,
    now: Confusions,
    *,
    log: bool,
    chosen: tuple[str, ...] = (),
    caution: str = "",
) -> None:
    """Draw the ROC curves. On a log axis, a rate of zero lies on the left edge."""
    negatives = max(int(now.counts[:, 1:3].sum(axis=1).max()), 100)
    lowest = 10.0 ** -math.ceil(math.log10(negatives + 1)) if log else 0
    spans = Span("false-positive rate", lowest, 1, percent=True, log=log), _share("true-positive rate")
    if _has_curve(canvas, now, needs_negatives=True):
        plot = _curves(
            canvas, spans, curves, now, lambda tp, fp, p, n: (ratio(fp, n), ratio(tp, p)), chosen, caution
        )
        chance = np.geomspace(lowest, 1, 48) if log else np.array([0, 1])
        canvas.line(plot.x(chance), plot.y(chance), faded(canvas.theme.muted, 0.35), 1)


def precision_recall(
    canvas: Canvas, curves: Curves, now: Confusions, *, chosen: tuple[str, ...] = ()
) -> None:
    if _has_curve(canvas, now, needs_negatives=False):
        spans = _share("recall"), _share("precision")
        _curves(canvas, spans, curves, now, lambda tp, fp, p, n: (ratio(tp, p), ratio(tp, tp + fp)), chosen)


def _share(name: str) -> Span:
    return Span(name, 0, 1, percent=True)


def _has_curve(canvas: Canvas, now: Confusions, needs_negatives: bool) -> bool:
    """Say whether the instances give a curve. If not, a message tells which side they lack."""
    tp, fp, tn, fn = now.counts.sum(axis=0)
    if tp + fn and (fp + tn or not needs_negatives):
        return True
    lacking = now.task.truth_names[0 if tp + fn else 1]
    among = "selected" if now.selection else "scored"
    canvas.message(f"There is no curve: no {among} instance is {lacking}.")
    return False


def _curves(
    canvas: Canvas,
    spans: tuple[Span, Span],
    curves: Curves,
    now: Confusions,
    rates: Rates,
    chosen: tuple[str, ...],
    caution: str = "",
) -> Plot:
    """Draw each party's curve with a dot on the threshold, which is all that a hard-label party has."""
    shown = [curves[party] for party in now.parties]
    tp, fp = np.transpose([(curve.curve.tp, curve.curve.fp) for curve in shown], (1, 2, 0))
    tp, fp = np.vstack([tp, now.counts[:, 0]]), np.vstack([fp, now.counts[:, 1]])
    xs, ys = rates(tp, fp, tp[-2], fp[-2])
    ys[:-1, [curve.hard for curve in shown]] = np.nan
    if spans[0].is_log:  # A line from an FPR of 0 to a far first point would show rates that nobody measured.
        first = np.where(fp[:-1] > 0, fp[:-1], np.inf).min(axis=0)
        ys[:-1][(fp[:-1] == 0) & (first > 1)] = np.nan
    crowd = PartyCurves.of(canvas, now.parties, xs[:-1], ys[:-1], spans[0], chosen, higher_is_better=True)
    if crowd.lines.bands:
        areas = np.nan_to_num([float(curve.auc.value) for curve in shown])
        crowd = crowd.naming(now.parties[areas.argmax()], "best")
    rect = caution_partial(canvas, now.parties, now.counts.sum(axis=1), now.labelled)
    plot = axes(canvas, crowd.lines.legend(canvas, canvas.caution(rect, caution)), *spans)
    crowd.draw(canvas, plot)
    for party, x, y in zip(now.parties, plot.x(xs[-1]).tolist(), plot.y(ys[-1]).tolist(), strict=True):
        if math.isnan(x + y):
            continue
        if party in crowd.lines.named:
            canvas.dot(x, y, 5.5, canvas.theme.card)
            canvas.party_dot(x, y, party, 4)
        elif len(shown) <= _MOST_DOTS:
            canvas.dot(x, y, 1.8, faded(role_colour(canvas.theme, canvas.parties[party].role), 0.7))

    def target(spot: Rect, point: int, column: int) -> Target:
        party, curve, present = now.parties[column], shown[column], point == len(xs) - 1
        threshold = now.task.threshold if present else curve.curve.threshold(point)
        how = "by its likeliest class" if threshold is None else f"threshold {threshold:.6g}"
        lines = [
            f"{party}, {'which gave classes' if curve.hard else how}",
            f"{plot.across.name} {percent(xs[point, column], 2)}",
            f"{plot.up.name} {percent(ys[point, column], 2)}",
            f"{tp[point, column]:,} true and {fp[point, column]:,} false positives",
        ]
        if not curve.hard:
            lines.append(_areas(curve))
        if present or threshold is None or not threshold <= 1:
            return Target(spot, "\n".join(lines), lights=party)
        lines.append("Click to take this threshold.")
        return Target(spot, "\n".join(lines), set_threshold(threshold), lights=party)

    canvas.nearest_targets(plot.rect.grown(6), plot.x(xs), plot.y(ys), target)
    return plot


def _areas(curve: PartyCurve) -> str:
    auc = [number(float(end)) for end in (curve.auc.value, curve.auc.low, curve.auc.high)]
    text = "AUC {} ({} to {}), average precision {}".format(*auc, number(curve.average_precision))
    return f"{text}, from binned scores" if curve.curve.binned else text


def operating_points(
    canvas: Canvas, curves: Curves, now: Confusions, *, fpr: float, chosen: tuple[str, ...] = ()
) -> None:
    """List each party's threshold.

    With too few negatives for `fpr`, or no counted threshold within it, a higher rate openly stands in.
    """
    shown, negatives = [curves[party] for party in now.parties], int(now.counts[:, 1:3].sum(axis=1).max())
    possible = [
        rate for rate in sorted(shown[0].at_fpr) if rate >= fpr and any(_reaches(own, rate) for own in shown)
    ]
    if all(curve.hard for curve in shown):
        canvas.message("These parties gave classes, not probabilities, so they have no threshold to choose.")
        return
    too_few = f"Too few negatives for {100 * fpr:g}%: {negatives:,} of the {round(1 / fpr):,} needed."
    if any(curve.at_fpr[fpr] for curve in shown):
        too_few = f"No threshold that the sites counted stays within {100 * fpr:g}%."
    if not possible:
        canvas.message(too_few)
        return
    rect = caution_partial(canvas, now.parties, now.counts.sum(axis=1), now.labelled)
    if possible[0] != fpr:
        note = f"Showing an FPR of {100 * possible[0]:g}% instead. {too_few}"
        rect = rect._replace(top=canvas.paragraph(rect, note, canvas.theme.warning, SMALL) + 2)
    points = [curve.at_fpr[possible[0]] for curve in shown]
    tprs = np.array([point.tpr if point and _attainable(point) else np.nan for point in points])
    kept, rect = shortlist(canvas, rect, now.parties, -tprs, chosen)
    parties = [now.parties[at] for at in kept]
    shown, points = [shown[at] for at in kept], [points[at] for at in kept]
    groups = role_groups(canvas, now.parties)
    headings = [(group.label, group.colour) for group in groups]
    usable = [point if point and _attainable(point) else None for point in points]
    caught = [
        share_of(point.tp, point.positives, now.independent) if point else wilson(0, 0) for point in usable
    ]
    auc = "AUC (binned)" if shown[0].curve.binned else "AUC"
    columns = {
        auc: ["n/a" if np.isnan(curve.auc.value) else f"{curve.auc.value:.3f}" for curve in shown],
        "threshold": [_threshold_words(point.threshold) if point else "n/a" for point in usable],
        "FPR": [percent(point.fpr, 3 if possible[0] < 0.01 else 2) if point else "n/a" for point in usable],
        "TPR": [percent(float(share.value)) for share in caught],
    }
    rows = party_rows(canvas, rect.inset(top=HEAD), parties, 0.26, headings)
    rest = rows[0]._replace(bottom=rows[-1].bottom, left=_columns(canvas, rows, columns)).inset(22, 0, 12)
    pooled, rows = rows[: len(groups)], rows[len(groups) :]
    if not np.isnan(tprs).all():
        highs = [0, *tprs, *(float(share.high) for share in caught)]
        name = f"true-positive rate at {100 * possible[0]:g}% FPR"
        plot = row_scale(canvas, rest, Span.around(name, highs, 0, 1, percent=True))
        for group, (label, colour), row in zip(groups, headings, pooled, strict=True):
            quantiles = box_row(
                canvas, plot, row.middle[1], tprs[np.isin(now.parties, group.parties)], colour
            )
            canvas.target(row._replace(left=0), tip=f"{label}\n{quantile_words(quantiles, percent)}")
        for party, share, row in zip(parties, caught, rows, strict=True):
            whisker(canvas, plot, row.middle[1], party, share)
    for party, curve, point, row in zip(parties, shown, points, rows, strict=True):
        if point and point.threshold == now.task.threshold:
            canvas.box(row._replace(left=0), faded(canvas.theme.accent, 0.15), rounding=3)
        tip, click = _offer(curve, point, now.independent)
        canvas.target(row._replace(left=0), tip=f"{party}\n{tip}", click=click, lights=party)


def _reaches(curve: PartyCurve, fpr: float) -> bool:
    """Say whether it has a point within this rate. Above the last edge of a binned one, nothing is known."""
    point = curve.at_fpr[fpr]
    return point is not None and (not curve.curve.binned or point.tp + point.fp > 0)


def _attainable(point: OperatingPoint) -> bool:
    """Say whether a threshold reaches this point: on the scores or, where those tie, on the logits."""
    return not math.isnan(point.threshold) or point.tp + point.fp > 0


def _threshold_words(threshold: float) -> str:
    return "on logits" if math.isnan(threshold) else f"{threshold:.9g}"


def _columns(canvas: Canvas, rows: Sequence[Rect], columns: Mapping[str, Sequence[str]]) -> float:
    """Write headed columns of numbers from the left of the last rows, and give where they end."""
    x = rows[0].left - 8
    for name, cells in columns.items():
        x += widest([name, *cells], 110) + 16
        canvas.note(x, rows[0].top - 2, name, at="right bottom")
        for row, cell in zip(rows[-len(cells) :], cells, strict=True):
            canvas.text(x, row.middle[1], cell, at="right")
    return x


def _offer(curve: PartyCurve, point: OperatingPoint | None, independent: bool) -> tuple[str, Step | None]:
    if not point:
        return "Only its decisions are known." if curve.hard else "It scored too few negatives.", None
    if not _attainable(point):
        return "It gives a score of 1 to too many negatives, so no threshold will do.", None
    caught = share_of(point.tp, point.positives, independent)
    lines = [
        f"{point.fp:,} of {point.negatives:,} negatives are flagged.",
        f"{point.tp:,} of {point.positives:,} positives are caught: {with_interval(caught)}",
        _areas(curve),
    ]
    if math.isnan(point.threshold):
        return "\n".join([*lines, "Its scores tie here, so this takes a threshold on its logits."]), None
    return "\n".join([*lines, "Click to take its threshold."]), set_threshold(point.threshold)


def calibration_lines(
    canvas: Canvas, result: Reliability, order: Sequence[str], *, chosen: tuple[str, ...] = ()
) -> None:
    position = {party: column for column, party in enumerate(result.parties)}
    parties = [party for party in order if party in position]
    columns = [position[party] for party in parties]
    shares, scores, errors = result.shares[:, columns], result.scores[:, columns], result.error[columns]
    if not shares.n.any():
        canvas.message("No party that shows gave a probability for a labelled, selected instance.")
        return
    side = class_words(result.task.score_name) if isinstance(result.task, Binary) else ""
    across = Span(f"score for {side or 'the likeliest class'}", 0, 1)
    up = _share(f"share that is {side or 'right'}")
    rect = caution_partial(canvas, parties, shares.n.sum(axis=0), result.labelled)
    sparse = (shares.n > 0) & (shares.n < _FEWEST_IN_BIN)
    crowd = PartyCurves.of(canvas, parties, scores, np.where(sparse, np.nan, shares.value), across, chosen)
    plot = axes(canvas, crowd.lines.legend(canvas, rect), across, up)
    canvas.line(plot.x([0, 1]), plot.y([0, 1]), faded(canvas.theme.muted, 0.35), 1)
    for place, column in np.argwhere(sparse & np.isin(parties, list(crowd.lines.named))).tolist():
        x, y = float(plot.x(scores[place, column])), float(plot.y(shares.value[place, column]))
        canvas.dot(x, y, 2, faded(canvas.parties[parties[column]].colour, 0.4))
    crowd.draw(canvas, plot)
    if len(parties) == 1:  # Only one party's intervals can be told apart.
        for x, low, high in np.hstack([plot.x(scores), plot.y(shares.low), plot.y(shares.high)]).tolist():
            if np.isfinite(x + low):
                canvas.rule((x, low), (x, high), faded(canvas.parties[parties[0]].colour, 0.35), 2)

    def target(spot: Rect, place: int, column: int) -> Target:
        lines = [
            parties[column],
            f"{counted(int(shares.n[place, column]), 'instance')}, mean score {scores[place, column]:.3f}",
            f"{up.name}: {with_interval(shares[place, column])}",
            f"Calibration error over all bins: {percent(errors[column])}",
        ]
        if not result.has_instances:
            return Target(spot, "\n".join(lines), lights=parties[column])
        instances = result.instances(place, parties[column]).within(result.selection)
        lines.append(f"Click to cluster the scores from {place / 10:g} to {(place + 1) / 10:g}.")
        return Target(spot, "\n".join(lines), reveal(instances), lights=parties[column])

    canvas.nearest_targets(plot.rect.grown(6), plot.x(scores), plot.y(shares.value), target)


@preview.register
def _preview(result: Curves, canvas: Canvas, run: Run) -> None:
    roc(
        canvas, result, shown_confusions(run, result.epoch, Lineup(), result.task, result.selection), log=True
    )
