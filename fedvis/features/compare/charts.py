"""Methods as curves with bands, as differences with intervals, and as a table."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fedvis.features.compare import tables
from fedvis.features.compare.compute import Comparison, Disagreement, MethodSummary
from fedvis.features.compare.grouping import Trial
from fedvis.features.compare.statistics import SeedSummary, by_seed
from fedvis.features.result import preview
from fedvis.plot.axes import Entry, Span, axes, legend, widest
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded
from fedvis.plot.party_charts import HEAD, row_scale
from fedvis.plot.scene import Colour, Rect, Target
from fedvis.plot.text_metrics import shortened
from fedvis.run import Run
from fedvis.view.state import Action, Setting, reveal
from fedvis.words import counted, listed, natural

PAIR = Setting("compare.pair", "")  # the method that is set against the leader or the reference
_MAX_POINTS = 400  # of one curve
_ROW = 21


def _colours(canvas: Canvas, result: Comparison) -> dict[str, Colour]:
    """A method keeps its colour when another metric or epoch changes the ranking."""
    names = sorted((method.name for method in result.methods), key=natural)
    return {name: canvas.theme.party(index) for index, name in enumerate(names)}


def _open(trial: Trial, epoch: int) -> Action:
    return lambda state: state.with_member(trial.name, epoch)


def _run_target(rect: Rect, result: Comparison, trial: Trial, epoch: int, value: float) -> Target:
    seed = "" if trial.seed is None else f", seed {trial.seed}"
    number = f"{result.metric_name} {value:,.{tables.digits(result)}f} at epoch {epoch}"
    tip = f"{trial.name}\n{trial.method}{seed}\n{number}\nClick to open this run."
    return Target(rect, tip, _open(trial, epoch), lights=trial)


def _mean_curve(method: MethodSummary) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the epochs that all its runs have, with their means and sds. Elsewhere a mean would jump."""
    histories = [(trial, method.histories[trial].values) for trial in method.judged]
    epochs = sorted(set.intersection(*(set(values) for _, values in histories))) if histories else []
    epochs = epochs[:: -max(math.ceil(len(epochs) / _MAX_POINTS), 1)][::-1]
    summaries = [SeedSummary.of(by_seed((t, values[n]) for t, values in histories)) for n in epochs]
    return np.array(epochs), np.array([s.mean for s in summaries]), np.array([s.sd for s in summaries])


def method_curves(canvas: Canvas, result: Comparison, *, cursor: int | None = None) -> None:
    """Draw each method's mean with a band of one sd. Thin lines are runs past its end, or unfinished ones."""
    if not tables.has_curves(result):
        final_values(canvas, result)
        return
    drawn = [
        (trial, history)
        for method in result.methods
        for trial, history in method.histories.items()
        if math.isfinite(history.final) or history.cut_short
    ]
    runs, short = {t: own.values for t, own in drawn}, {t for t, own in drawn if own.cut_short}
    colours, methods = _colours(canvas, result), [m for m in result.methods if runs.keys() & m.histories]
    rect = legend(canvas, canvas.rect, [Entry(method.name, colours[method.name]) for method in methods], 3)
    curves = {method.name: _mean_curve(method) for method in methods}
    epochs, values = np.array([point for own in runs.values() for point in own.items()], float).T
    ends = [means + side * sds for _, means, sds in curves.values() for side in (-1, 1)]
    up = _span(result, np.concatenate([values, *ends]))
    plot = axes(canvas, rect, Span.around("epoch", epochs, epochs.min(), epochs.max() + 1e-9, whole=True), up)
    if cursor is not None and epochs.min() <= cursor <= epochs.max():
        x = float(plot.x(cursor))
        canvas.box(plot.rect._replace(left=x - 3, right=x + 3), canvas.theme.cursor)
    for name, (xs, means, sds) in reversed(curves.items()):
        low, high = np.clip(plot.y([means - sds, means + sds]), plot.rect.top, plot.rect.bottom)
        canvas.band(plot.x(xs), low, high, faded(colours[name], 0.2))
    for name, (xs, means, _) in reversed(curves.items()):
        canvas.line(plot.x(xs), plot.y(means), colours[name], 1.8)
    for trial, own in runs.items():
        start = -math.inf if trial in short else max(curves[trial.method][0], default=-math.inf)
        if len(later := [n for n in own if n >= start]) > 1:
            canvas.line(
                plot.x(later), plot.y([own[n] for n in later]), faded(colours[trial.method], 0.6), 0.8
            )

    def light(overlay: Canvas, lit: Any) -> None:
        if isinstance(lit, Trial) and lit in runs:
            xs, ys = plot.x(list(runs[lit])), plot.y(list(runs[lit].values()))
            overlay.line(xs, ys, overlay.theme.text, 1.2)

    @cache
    def on_screen(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
        return plot.x(list(runs[trial])), plot.y(list(runs[trial].values()))

    def nearest_run(x: float, y: float) -> Target | None:
        """Anywhere in a band leads to a run of that method, however far apart its epochs lie."""

        def distance(trial: Trial) -> float:
            xs, ys = on_screen(trial)
            gap = math.hypot(np.interp(x, xs, ys) - y, x - np.clip(x, xs[0], xs[-1]))
            return math.inf if math.isnan(gap) else gap

        def is_in_band(own: np.ndarray, means: np.ndarray, sds: np.ndarray) -> bool:
            top, bottom = (np.interp(x, plot.x(own), plot.y(means + side * sds)) for side in (1, -1))
            return bool(top <= y <= bottom and plot.x(own[0]) <= x <= plot.x(own[-1]))

        banded = {name for name, curve in curves.items() if len(curve[0]) and is_in_band(*curve)}
        trial = min([trial for trial in runs if trial.method in banded] or runs, key=distance)
        if not banded and distance(trial) > 40:
            return None
        xs, ys = on_screen(trial)
        at = int(np.where(np.isnan(ys), np.inf, np.abs(xs - x)).argmin())
        return _run_target(
            Rect.around(float(xs[at]), float(ys[at]), 5), result, trial, *list(runs[trial].items())[at]
        )

    canvas.light(light)
    canvas.region(plot.rect.grown(5), nearest_run)


def _span(result: Comparison, values: Any) -> Span:
    return Span.around(result.metric_name, values, *result.metric.bounds, percent=result.metric.percent)


def _named_rows(canvas: Canvas, rect: Rect, names: Sequence[str], colours: dict[str, Colour]) -> list[Rect]:
    """Name each row beside its method's colour, and give the rest of the rows."""
    pitch, room = min(max(rect.height / len(names), 15), 36), widest(names, 0.42 * rect.width)
    canvas.extend(int(rect.top + pitch * len(names)))
    rows = [
        Rect(rect.left, rect.top + pitch * n, rect.right, rect.top + pitch * (n + 1))
        for n in range(len(names))
    ]
    for name, row in zip(names, rows, strict=True):
        canvas.dot(row.left + 5, row.middle[1], 4, colours[name])
        canvas.text(row.left + 15, row.middle[1], name, room=room)
    return [row.inset(left=room + 25) for row in rows]


def final_values(canvas: Canvas, result: Comparison) -> None:
    """Draw a dot for each run, over a bar of its method's mean and sd."""
    colours, methods = _colours(canvas, result), result.methods
    rows = _named_rows(canvas, canvas.rect.inset(top=HEAD), [method.name for method in methods], colours)
    values = [history.final for method in methods for history in method.histories.values()]
    values += [method.mean + side * method.sd for method in methods for side in (-1, 1)]
    span = _span(result, values)
    span = Span(canvas.axis_name("x", span.name), span.low, span.high, span.percent)
    plot = row_scale(canvas, rows[0]._replace(bottom=rows[-1].bottom).inset(right=6), span)
    points = []
    for method, row in zip(methods, rows, strict=True):
        y, colour = row.middle[1], colours[method.name]
        if method.final.n > 1:
            low, high = np.clip(
                plot.x([method.mean - method.sd, method.mean + method.sd]), row.left, row.right
            )
            canvas.box(Rect(float(low), y - 5, float(high), y + 5), faded(colour, 0.25))
        for trial in method.judged:
            history = method.histories[trial]
            points.append((trial, max(history.values), history.final, y))
            canvas.dot(float(plot.x(history.final)), y, 2.6, colour)
        if method.final.n:
            x = float(plot.x(method.mean))
            canvas.rule((x, y - 6), (x, y + 6), canvas.theme.text, 1.5)
    if points:
        xs, ys = plot.x([point[2] for point in points]), [point[3] for point in points]
        canvas.nearest_targets(
            plot.rect, xs, ys, lambda spot, n: _run_target(spot, result, *points[n][:3]), 14
        )


def chosen_pair(result: Comparison, wanted: str) -> tuple[str, str] | None:
    """Give the leader or the reference, and the wanted method or else the first other one."""
    tests = result.against_anchor()
    test = tests.get(wanted) or next(iter(tests.values()), None)
    return (test.b, test.a) if test else None


def differences(canvas: Canvas, result: Comparison, *, chosen: str) -> None:
    """Draw a forest plot against the leader or the reference. A filled marker is beyond seed noise."""
    top = canvas.paragraph(canvas.rect, tables.verdict(result)) + 6
    if not (tests := result.against_anchor()) or not (pair := chosen_pair(result, chosen)):
        return
    colours, labels = _colours(canvas, result), [tables.p_value(test.p) for test in tests.values()]
    rows = _named_rows(canvas, canvas.rect.inset(top=top + HEAD), list(tests), colours)
    values = [0, *(value for test in tests.values() for value in (test.difference, test.low, test.high))]
    span = Span.around(f"difference from {pair[0]}", values, percent=result.metric.percent)
    plot = row_scale(canvas, rows[0]._replace(bottom=rows[-1].bottom).inset(right=72), span)
    canvas.note(canvas.rect.right - 2, plot.rect.top - 2, "p", at="right bottom")
    zero = float(plot.x(0))
    canvas.rule((zero, plot.rect.top), (zero, plot.rect.bottom), canvas.theme.muted)
    header, *cells = tables.pair_table(result, list(tests.values()))
    for (name, test), row, label, own in zip(tests.items(), rows, labels, cells, strict=True):
        y, colour = row.middle[1], colours[name]
        if not math.isnan(test.p):
            canvas.rule((float(plot.x(test.low)), y), (float(plot.x(test.high)), y), faded(colour, 0.7), 2)
        if not math.isnan(test.difference):
            fill = colour if test.significant else canvas.theme.card
            canvas.dot(float(plot.x(test.difference)), y, 4, fill, colour)
        canvas.text(row.right - 2, y, label, None if test.significant else canvas.theme.muted, at="right")
        lines = [f"{name} less {test.b}", *map(": ".join, list(zip(header, own, strict=True))[2:])]
        canvas.target(row._replace(left=0), tip="\n".join([*lines, "Click to ask why."]), click=PAIR.to(name))


def summary_table(canvas: Canvas, result: Comparison) -> None:
    """Draw the caveats, and below them as many columns as fit."""
    top = 0.0
    for caveat in result.caveats:
        top = canvas.paragraph(canvas.rect._replace(top=top), caveat, canvas.theme.warning, SMALL) + 2
    header, *rows = tables.method_table(result)
    ys, x = [top + 42 + _ROW * depth for depth in range(len(rows) + 1)], 15.0
    for column, title in enumerate(header):
        lines, cells = _two_lines(title), [row[column] for row in rows]
        room = widest([*lines, *cells], 0.3 * canvas.rect.width)
        if x + room > canvas.rect.right:
            canvas.note(0, ys[-1], f"No room for: {listed(header[column:])}", room=canvas.rect.width)
            canvas.extend(math.ceil(ys[-1] + 8))
            break
        anchor, at = (x + room, "right") if column else (x, "left")
        for depth, line in enumerate(lines):
            canvas.note(anchor, top + 7 + 13 * depth, line, at=at, room=room)
        for y, cell in zip(ys, cells, strict=False):
            canvas.text(anchor, y, cell, at=at, room=room)
        x += room + 16
    canvas.rule((0, top + 30), (canvas.rect.right, top + 30))
    canvas.extend(math.ceil(ys[-2] + 8))
    colours = _colours(canvas, result)
    for y, method, row in zip(ys, result.methods, rows, strict=False):
        canvas.dot(5, y, 4, colours[method.name])
        facts = [*zip(header[2:], row[2:], strict=True), *method.settings.items()]
        tip = "\n".join([method.name, *map(": ".join, facts), f"runs: {listed(method.run_names)}"])
        canvas.target(Rect(0, y - _ROW / 2, canvas.rect.right, y + _ROW / 2), tip=tip)


def _two_lines(title: str) -> list[str]:
    words = title.split(" ")
    return min(([" ".join(words[:cut]), " ".join(words[cut:])] for cut in range(len(words))), key=widest)


def reasons(canvas: Canvas, result: Comparison, instances: Sequence[Disagreement], *, chosen: str) -> None:
    """Say how two methods differ: in their settings, in their weights, and on which instances."""
    if not (pair := chosen_pair(result, chosen)):
        canvas.message("There is only one method.")
        return
    a, b = map(result.__getitem__, pair)
    y = canvas.paragraph(canvas.rect, f"{a.name} against {b.name}") + 4
    if instances:
        meaning = "Right on every seed of one, and on no seed of the other:"
        y = canvas.paragraph(canvas.rect._replace(top=y), meaning, canvas.theme.muted, SMALL) + 4
    for own in instances:
        text = f"{counted(own.instances, 'instance')} right only under {own.right}"
        click = reveal(own.selection, epoch=own.epoch) if own.instances else None
        canvas.button(0, y + 10, shortened(text, canvas.rect.width - 14, SMALL), click, own.selection.text)
        y += 26
    settings = [
        f"{key} is {a.settings[key]} against {own}"
        for key, own in b.settings.items()
        if own != a.settings[key]
    ]
    lines = [f"Settings: {'; '.join(settings)}." if settings else "No recorded setting differs."]
    lines += list(tables.explanations(result, set(pair))) or [
        "Client drift needs the weights of clients and server."
    ]
    lines += [] if instances else ["The models that are judged share no scored instances."]
    for line in lines:
        y = canvas.paragraph(canvas.rect._replace(top=y), line, size=SMALL) + 4
    canvas.extend(math.ceil(y))


@preview.register
def _preview(result: Comparison, canvas: Canvas, run: Run) -> None:
    method_curves(canvas, result)
