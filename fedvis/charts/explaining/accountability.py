"""The four accountability measures, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.accountability import PAIRS
from fedvis.analysis.attribution import Method
from fedvis.charts import guides
from fedvis.charts.canvas import NORMAL, Canvas
from fedvis.charts.epochs import epoch_axes, point_targets
from fedvis.charts.explaining.attributions import METHODS, caption
from fedvis.charts.guides import Entry, Span
from fedvis.charts.party_rows import HEAD, party_rows, row_scale
from fedvis.charts.scene import Colour, Rect
from fedvis.queries.explaining.accountability import Accounts, Across, Measured
from fedvis.view.explaining import MEASURED

WAYS = dict(zip(map(str, Across), ("by party", "by epoch", "against LIME's samples"), strict=True))
_SHORT = {Method.LIME: "LIME", Method.KERNEL_SHAP: "Kernel", Method.SAMPLING_SHAP: "Sampling"}


@dataclass(frozen=True)
class _Measure:
    title: str
    span: Span
    names: Sequence[str]
    colours: Sequence[Colour]
    values: NDArray  # (rows, names)


def invitation(canvas: Canvas) -> None:
    """What the measures are, and a button for each way to follow them."""
    words = (
        "How quickly explanations come, how well LIME fits, how far the three methods agree, and how much "
        "the five strongest parts hold.\n"
        "Each model explains 20 instances three times, which can take minutes."
    )
    y = canvas.paragraph(canvas.rect, words, canvas.theme.muted) + 20
    for across, label in WAYS.items():
        canvas.button(0, y, label[0].upper() + label[1:], MEASURED.to(across))
        canvas.extend(y + 12)
        y += 28


def accountability_charts(canvas: Canvas, found: Accounts, *, epoch: int) -> None:
    first = found.rows[0]
    subject = {Across.PARTIES: f"Epoch {first.epoch}", Across.EPOCHS: first.party}
    of = subject.get(found.across, f"{first.party}, epoch {first.epoch}")
    samples = f"{found.samples:,} samples" + (" for SHAP" if found.across == Across.SAMPLES else "")
    rect = caption(canvas, f"{of}, on {found.instances} instances with {samples}", found.left_out)
    for index, measure in enumerate(_measures(canvas, found.rows)):
        cell = rect.cell(0, index, 1, 4, 18)
        canvas.text(cell.left, cell.top + 7, measure.title, size=NORMAL, bold=True, room=cell.width)
        entries = [Entry(name, colour) for name, colour in zip(measure.names, measure.colours, strict=True)]
        guides.legend(canvas, cell.inset(top=18), entries)
        if found.across == Across.PARTIES:
            _by_party(canvas, cell.inset(top=52), found.rows, measure)
        else:
            _lines(canvas, cell.inset(top=52), found, measure, epoch)


def _measures(canvas: Canvas, rows: Sequence[Measured]) -> list[_Measure]:
    colours, each = canvas.theme.others, [row.measures for row in rows]
    methods = [METHODS[method] for method in Method]
    pairs = [" – ".join(_SHORT[method] for method in pair) for pair in PAIRS]
    seconds = np.array([list(one.currentness.values()) for one in each])
    fits = np.array([[one.lime_score] for one in each])
    distances = np.array([[*one.consistency.values(), one.mean_consistency] for one in each])
    shares = np.array([list(one.compacity.values()) for one in each])
    farthest = Span.around("distance: lower is closer", np.append(distances, 0), 0, 2)
    slowest = Span.around("seconds for 20", np.append(seconds, 0), 0)
    return [
        _Measure("Currentness", slowest, methods, colours[:3], seconds),
        _Measure("LIME score", Span.around("R² of the fit", fits, most=1), methods[:1], colours[:1], fits),
        _Measure("Consistency", farthest, [*pairs, "mean"], [*colours[3:6], canvas.theme.text], distances),
        _Measure("Compacity", Span.around("share of the top 5", shares, 0, 1), methods, colours[:3], shares),
    ]


def _tip(row: Measured, measure: _Measure, values: NDArray) -> str:
    lines = [
        f"{name}: {value:.3f}".replace("nan", "n/a")
        for name, value in zip(measure.names, values, strict=True)
    ]
    return "\n".join([f"{row.party}, epoch {row.epoch}, {row.lime_samples:,} samples", *lines])


def _lines(canvas: Canvas, rect: Rect, found: Accounts, measure: _Measure, epoch: int) -> None:
    rows = found.rows
    if found.across == Across.EPOCHS:
        places = [row.epoch for row in rows]
        plot = epoch_axes(canvas, rect, places, measure.span, epoch)
        point_targets(
            canvas, plot, places, measure.values, lambda at, _: _tip(rows[at], measure, measure.values[at])
        )
    else:
        places = [row.lime_samples for row in rows]
        plot = guides.axes(canvas, rect, Span.around("LIME's samples", places, log=True), measure.span)
        for row, values, x in zip(rows, measure.values, plot.x(np.array(places)).tolist(), strict=True):
            canvas.target(plot.rect._replace(left=x - 10, right=x + 10), tip=_tip(row, measure, values))
    xs = plot.x(np.array(places))
    for ys, colour in zip(plot.y(measure.values).T, measure.colours, strict=True):
        canvas.line(xs, ys, colour)
        if len(rows) <= 30:
            for x, y in np.column_stack([xs, ys])[np.isfinite(ys)].tolist():
                canvas.dot(x, y, 2.4, colour)


def _by_party(canvas: Canvas, rect: Rect, rows: Sequence[Measured], measure: _Measure) -> None:
    places = party_rows(canvas, rect.inset(top=HEAD), [row.party for row in rows], 0.36)
    plot = row_scale(canvas, places[0]._replace(bottom=places[-1].bottom).inset(right=12), measure.span)
    for row, values, place in zip(rows, measure.values, places, strict=True):
        for index, x in enumerate(plot.x(values).tolist()):
            if np.isfinite(x):  # A small offset keeps equal values apart.
                offset = (index - (len(values) - 1) / 2) * min(place.height / 7, 3)
                canvas.dot(x, place.middle[1] + offset, 3.2, measure.colours[index])
        canvas.target(place._replace(left=rect.left), tip=_tip(row, measure, values))
