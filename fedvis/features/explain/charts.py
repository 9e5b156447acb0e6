"""Attributions over features, characters or patches; what-if scores; and the accountability measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.sparse import SparseTable
from fedvis.evaluation.values import number
from fedvis.features.explain.accountability import PAIRS, AccountabilityRow, AccountabilityTable, Across
from fedvis.features.explain.attribution import Attribution, AttributionMethod, InputKind
from fedvis.features.explain.compute import Explanation, top_parts
from fedvis.features.explain.perturbation import patch_grid
from fedvis.features.explain.what_if import WhatIf
from fedvis.features.result import preview
from fedvis.plot.axes import (
    LABEL_PITCH,
    Entry,
    Span,
    axes,
    colour_bar,
    column_labels,
    column_room,
    legend,
    row_labels,
    widest,
)
from fedvis.plot.canvas import NORMAL, SMALL, Canvas
from fedvis.plot.colours import diverging, shade
from fedvis.plot.crowds import PartyLines
from fedvis.plot.heatmap import brief, is_roomy, shade_cells
from fedvis.plot.party_charts import HEAD, epoch_axes, party_rows, point_targets, row_scale
from fedvis.plot.scene import Colour, Rect, Step, Target
from fedvis.run import Run
from fedvis.view.explaining import MEASURED, edit_feature
from fedvis.view.state import FOLLOWED, change

METHOD_LABELS = {
    AttributionMethod.SAMPLING_SHAP: "SamplingSHAP",
    AttributionMethod.KERNEL_SHAP: "KernelSHAP",
    AttributionMethod.LIME: "LIME",
}

_LETTER = 10  # the least width of a character's cell
_SCORE = 40  # the width of the column of scores
_SMALLEST_IMAGE = 56
_MAX_BARS = 15
ACROSS_LABELS = dict(zip(map(str, Across), ("by party", "by epoch", "against LIME's samples"), strict=True))
_SHORT_LABELS = {
    AttributionMethod.LIME: "LIME",
    AttributionMethod.KERNEL_SHAP: "Kernel",
    AttributionMethod.SAMPLING_SHAP: "Sampling",
}


@dataclass(frozen=True)
class _ModelRows:
    """How an explanation's rows are named, coloured and clicked: as parties, or as epochs."""

    result: Explanation
    labels: Sequence[str]
    colours: Sequence[Colour]
    clicks: Sequence[Step]
    axis: str  # what the labels count, if they are numbers
    shares: NDArray  # (models, parts), from 0 to 1 on the diverging map
    reach: float  # the size of the largest attribution

    def tip(self, row: int, part: int) -> str:
        result, (epoch, party) = self.result, self.result.models[row]
        lime = result.explainer.method == AttributionMethod.LIME
        output, fit = result.output, f"R² {result.fit[row]:.2f}".replace("nan", "n/a")
        basis = fit if lime else f"from a base of {output.format(result.base[row])}"
        model = f"{party}, epoch {epoch}: {output.noun} {output.format(result.scores[row])}, {basis}"

        value = result.attributions[row, part]
        name = f"“{result.names[part]}”" if result.kind is InputKind.TEXT else result.names[part]
        if result.values:
            name += f" ({result.values[part]})"
        if np.isnan(value):
            return f"{name}\nThe model does not read it.\n{model}"
        return f"{name}\n{output.format(value, sign='+')} for {output.subject}\n{model}"

    def brief(self, value: float, digits: int = 2) -> str:
        """Format an attribution for a small cell. Those to a quantity have the decimals of the largest."""
        if self.result.target is not None or np.isnan(value):
            return brief(value, digits)
        decimals = digits - 1 - math.floor(math.log10(self.reach))
        return f"{value:z,.{max(decimals, 0)}f}" if -5 < decimals < 6 else f"{value:z.1e}"

    def target(self, rect: Rect, row: int, part: int) -> Target:
        return Target(rect, self.tip(row, part), self.clicks[row])


def attribution_map(
    canvas: Canvas, result: Explanation, *, by_epoch: bool = False, epoch: int | None = None
) -> None:
    """Draw attributions with a row for each party or, `by_epoch`, each epoch, of which `epoch` stands out."""
    theme, (epochs, parties) = canvas.theme, zip(*result.models, strict=True)
    heading = f"{result.heading}, {parties[0]}" if by_epoch else result.heading
    if result.among:
        heading += f", {result.explainer.samples:,} samples each"
    rect = caption(canvas, heading, result.left_out)
    if np.isnan(result.attributions).all():
        canvas.message("The model reads no character of this text.", rect)
        return
    reach = float(np.nanmax(np.abs(result.attributions))) or 1
    span = Span(f"effect on {result.output.subject}", -reach, reach)
    shares = span.share(result.attributions)
    if not by_epoch:
        clicks = [FOLLOWED.to(party) for party in parties]
        models = _ModelRows(result, parties, canvas.party_colours(parties), clicks, "", shares, reach)
    else:
        colours = [theme.text if row == epoch else theme.muted for row in epochs]
        clicks = [change(epoch=row) for row in epochs]
        models = _ModelRows(result, list(map(str, epochs)), colours, clicks, "epoch", shares, reach)
    draw = {InputKind.TABLE: _features, InputKind.TEXT: _characters, InputKind.IMAGE: _patches}[result.kind]
    bar = rect.inset(top=24) if result.kind is InputKind.TABLE else rect  # below the columns' names
    draw(canvas, colour_bar(canvas, bar, span, diverging(theme))._replace(top=rect.top), models)


def caption(canvas: Canvas, text: str, left_out: Sequence[str]) -> Rect:
    """Write a caption, with a warning if a model could not be run, and give the room below it."""
    room = canvas.rect.width
    if left_out:
        warning = canvas.text(room, 7, f"{len(left_out):,} left out", canvas.theme.warning, at="right")
        canvas.target(warning, tip="Models that could not be run\n" + "\n".join(left_out[:4]), outlined=False)
        room = warning.left - 8
    canvas.text(0, 7, text, room=room)
    return canvas.rect.inset(top=20)


def _features(canvas: Canvas, rect: Rect, models: _ModelRows) -> None:
    """A row for each of the strongest features and a column for each model, with the scores below."""
    result, count = models.result, len(models.labels)
    labels, noun = list(result.names), result.output.noun
    if result.values:
        labels = [f"{name} = {value}" for name, value in zip(result.names, result.values, strict=True)]
    names = widest([*(labels[part] for part in top_parts(result, 16)), f"mean {noun}"], rect.width * 0.46)
    pitch = min((rect.width - names - 8) / count, 90)
    room = rect.inset(names + 8, column_room(models.labels, pitch, 60) + 3, bottom=17)
    parts = top_parts(result, max(int(room.height // 15), 1))
    height = max(min(room.height, 34 * len(parts)), 15)
    cells = room._replace(right=room.left + pitch * count, bottom=room.top + height)
    xs, ys = cells.column_middles(count), cells.row_middles(len(parts))
    column_labels(canvas, xs, cells.top - 3, models.labels, pitch, 60, models.colours, above=True)
    canvas.note(cells.left - 8, cells.top - 10, models.axis, at="right")
    row_labels(canvas, cells.left - 8, ys, [labels[part] for part in parts], names)
    if result.among is None:
        for y, part in zip(ys, parts.tolist(), strict=True):
            tip = f"{labels[part]}\nClick to edit it under What if."
            click = edit_feature(result.names[part], result.values[part])
            canvas.target(Rect(rect.left, y - 7, cells.left - 4, y + 7), tip=tip, click=click)
    values, digits = result.attributions[:, parts].T, 3 if pitch >= 40 else 2
    ramp = diverging(canvas.theme)
    shade_cells(
        canvas, cells, models.shares[:, parts].T, ramp, lambda *at: models.brief(values[at], digits), SMALL
    )
    canvas.cell_targets(cells, values.shape, lambda cell, row, model: models.target(cell, model, parts[row]))
    if pitch >= 21:
        y = cells.bottom + 11
        canvas.note(cells.left - 8, y, noun if result.among is None else f"mean {noun}", at="right")
        for x, score in zip(xs, result.scores.tolist(), strict=True):
            figure = result.output.format(score, 2) if result.target is None else brief(score)
            canvas.text(x, y, figure, at="centre", room=pitch)


def _characters(canvas: Canvas, rect: Rect, models: _ModelRows) -> None:
    """A row for each model: the text itself, or the strongest characters of many. A long text wraps."""
    result, count = models.result, len(models.labels)
    axis = models.axis if result.among is None else "character"
    margin = widest([*models.labels, axis], rect.width * 0.25) + 8
    width = max(rect.width - margin - _SCORE, 1)
    parts = np.arange(len(result.names))
    if result.among is not None:
        parts = top_parts(result, max(int(width // 26), 1))
        parts = parts[np.argsort(-result.attributions[:, parts].mean(axis=0))]
    blocks = math.ceil(len(parts) / max(width // _LETTER, 1))
    blocks = blocks if blocks <= 4 else 1
    per_block = math.ceil(len(parts) / blocks)
    # All of a wrapped text stays in sight, as long as each party's row can keep its name.
    least = min((rect.height - 18) / count, 4 if axis else LABEL_PITCH)
    pitch, step = min(width / per_block, 26), min(max((rect.height / blocks - 18) / count, least), 28)
    canvas.note(rect.left + margin - 8, rect.top + 5, axis, at="right")
    canvas.note(rect.left + margin + pitch * per_block + _SCORE - 2, rect.top + 5, "score", at="right")
    for block in range(blocks):
        some = parts[block * per_block : (block + 1) * per_block]
        left, top = rect.left + margin, rect.top + 14 + block * (step * count + 18)
        cells = Rect(left, top, left + pitch * len(some), top + step * count)
        ys = cells.row_middles(count)
        row_labels(canvas, left - 8, ys, models.labels, margin - 8, models.colours)
        if not block:
            scores = [result.output.format(score, 2) for score in result.scores]
            row_labels(canvas, cells.right + _SCORE - 2, ys, scores, _SCORE, [canvas.theme.text] * count)
        _character_cells(canvas, cells, models, some)
        canvas.extend(cells.bottom + 4)


def _character_cells(canvas: Canvas, cells: Rect, models: _ModelRows, parts: NDArray) -> None:
    """The cells spell the text. If they are too small, or hold the numbers of a mean, it stands above."""
    result, shares = models.result, models.shares[:, parts]
    letters, mean = [result.names[part] for part in parts], result.among is not None
    pitch, step = cells.width / len(parts), cells.height / len(shares)
    if (mean or step < LABEL_PITCH or not is_roomy(cells, shares.shape)) and pitch >= _LETTER:
        for x, letter in zip(cells.column_middles(len(parts)), letters, strict=True):
            canvas.text(x, cells.top - 9, letter, at="centre", bold=mean)

    def text(row: int, column: int) -> str:
        return models.brief(result.attributions[row, parts[column]]) if mean else letters[column]

    size = 13 if pitch >= 13 and step >= 17 else SMALL
    shade_cells(canvas, cells, shares, diverging(canvas.theme), text, 10 if mean else size)
    canvas.cell_targets(cells, shares.shape, lambda cell, row, at: models.target(cell, row, parts[at]))


def _patches(canvas: Canvas, rect: Rect, models: _ModelRows) -> None:
    """The image once for each model, tinted by what each patch does."""
    count = len(models.labels)

    def side(columns: int) -> float:
        return min((rect.width + 8) / columns - 8, rect.height / math.ceil(count / columns) - 30)

    columns = max(range(1, count + 1), key=side)
    if side(columns) < _SMALLEST_IMAGE:
        columns = max(int((rect.width + 8) // (_SMALLEST_IMAGE + 8)), 1)
    size = max(side(columns), _SMALLEST_IMAGE)
    for row in range(count):
        left, top = rect.left + row % columns * (size + 8), rect.top + row // columns * (size + 30)
        _tinted(canvas, Rect(left, top, left + size, top + size), models, row)
        name = f"{models.axis} {models.labels[row]}".strip()
        canvas.text(left + size / 2, top + size + 8, name, models.colours[row], at="centre", room=size + 6)
        canvas.note(
            left + size / 2,
            top + size + 21,
            models.result.output.format(models.result.scores[row], 2),
            at="centre",
        )
        canvas.extend(top + size + 29)


def _tinted(canvas: Canvas, rect: Rect, models: _ModelRows, row: int) -> None:
    picture = models.result.picture
    assert picture is not None
    grid = patch_grid(*picture.shape[:2])
    grey = picture.reshape(*grid.shape, -1).mean(axis=2, keepdims=True)
    ramp, signed = diverging(canvas.theme), 2 * models.shares[row][grid] - 1
    under = ramp[128] + 0.55 * grey * (np.array(canvas.theme.text) / 255 - ramp[128])
    strength = np.abs(signed)[..., None]
    tint = np.where(signed[..., None] > 0, ramp[235], ramp[20])
    canvas.cells(rect, (under + 0.92 * strength * (tint - under)).astype(np.float32))
    down, across = len(set(grid[:, 0])), len(set(grid[0]))

    def hit(x: float, y: float) -> Target:
        part = int(grid[rect.locate(x, y, *grid.shape)])
        return models.target(rect.cell(part // across, part % across, down, across), row, part)

    canvas.region(rect, hit)


def importance_bars(canvas: Canvas, values: NDArray[np.float64]) -> None:
    """Draw the strongest features of (instances, features[, scores]) values: of many, by mean magnitude."""
    rows = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
    bars, name = rows[0], "attribution"
    if len(rows) > 1:
        bars, name = np.abs(rows).mean(axis=0), "mean size of the attribution"
    order = np.argsort(-np.abs(bars), kind="stable")[:_MAX_BARS]
    plot = row_scale(canvas, canvas.rect.inset(90, HEAD, 20), Span.around(name, [0, *bars]))
    cells = [plot.rect.cell(row, 0, len(order), 1, gap=5) for row in range(len(order))]
    labels = [f"feature {index}" for index in order]
    row_labels(canvas, plot.rect.left - 8, [cell.middle[1] for cell in cells], labels, 80)
    for cell, value in zip(cells, bars[order], strict=True):
        left, right = sorted(plot.x([0, value]).tolist())
        colour = shade(0.9 if value > 0 else 0.1, diverging(canvas.theme))
        canvas.box(Rect(left, cell.top, right, cell.bottom), colour, rounding=2)


def _score_tip(result: WhatIf, row: int, column: int) -> str:
    output = result.output
    unedited = f"\n{output.format(result.unedited[row, column])} before the edit" if result.edited else ""
    score = f"{output.format(result.scores[row, column])} for {output.subject}"
    return f"{result.parties[column]}, epoch {result.epochs[row]}\n{score}{unedited}"


def _score_span(result: WhatIf) -> Span:
    return Span(result.output.name, *result.limits)


def score_bars(canvas: Canvas, result: WhatIf) -> None:
    """A bar for each party. A tick marks the score before an edit."""
    rect, count = caption(canvas, result.heading, result.left_out), len(result.parties)
    margin = widest(result.parties, rect.width * 0.36) + 8
    scores, span = [result.output.format(score, 2) for score in result.scores[0]], _score_span(result)
    room = max(widest(scores, 80) + 8, 36)
    bars = rect.inset(left=margin, right=room, bottom=16)
    bars = bars._replace(bottom=bars.top + min(bars.height, 28 * count))
    pitch = bars.height / count
    ys = bars.row_middles(count)
    row_labels(canvas, bars.left - 8, ys, result.parties, margin - 8, canvas.party_colours(result.parties))
    ends, ticks = (
        bars.left + bars.width * np.nan_to_num(span.share(each[0])).clip(0, 1)
        for each in (result.scores, result.unedited)
    )
    row_labels(canvas, rect.right, ys, scores, room, [canvas.theme.text] * count)
    half = min(pitch * 0.34, 7)
    for column, (party, y) in enumerate(zip(result.parties, ys, strict=True)):
        track = Rect(bars.left, y - half, bars.right, y + half)
        canvas.box(track, canvas.theme.raised, rounding=2)
        end, x = float(ends[column]), float(ticks[column])
        canvas.box(track._replace(right=max(end, bars.left + 1)), canvas.party_stroke(party)[0], rounding=2)
        if result.edited:
            canvas.rule((x, y - half - 2), (x, y + half + 2), canvas.theme.warning, 2)
        row = Rect(rect.left, y - pitch / 2, rect.right, y + pitch / 2)
        canvas.target(row, tip=_score_tip(result, 0, column), click=FOLLOWED.to(party))
    low, high = map(number, result.limits)
    canvas.note(bars.left, bars.bottom + 9, low)
    canvas.note(bars.right, bars.bottom + 9, high, at="right")
    between = bars.width - 2 * widest([low, high], 80) - 8
    canvas.note(bars.middle[0], bars.bottom + 9, span.name, at="centre", room=between)


def score_lines(canvas: Canvas, result: WhatIf, *, epoch: int) -> None:
    table = SparseTable.from_dense(result.epochs, result.parties, result.scores)
    span = _score_span(result)
    PartyLines.of(canvas, table, result.parties).over_epochs(
        canvas, canvas.rect, span, epoch, lambda row, party: _score_tip(result, row, table.position[party])
    )


@dataclass(frozen=True)
class _Subplot:
    title: str
    span: Span
    names: Sequence[str]
    colours: Sequence[Colour]
    values: NDArray  # (rows, names)


def accountability_prompt(canvas: Canvas) -> None:
    """Describe the accountability measures, with a button for each way to compute them."""
    words = (
        "How quickly explanations come, how well LIME fits, how far the three methods agree, and how much "
        "the five strongest parts hold.\n"
        "Each model explains 20 instances three times, which can take minutes."
    )
    y = canvas.paragraph(canvas.rect, words, canvas.theme.muted) + 20
    for across, label in ACROSS_LABELS.items():
        canvas.button(0, y, label[0].upper() + label[1:], MEASURED.to(across))
        canvas.extend(y + 12)
        y += 28


def accountability_charts(canvas: Canvas, table: AccountabilityTable, *, epoch: int) -> None:
    first = table.rows[0]
    subject = {Across.PARTIES: f"Epoch {first.epoch}", Across.EPOCHS: first.party}
    of = subject.get(table.across, f"{first.party}, epoch {first.epoch}")
    samples = f"{table.samples:,} samples" + (" for SHAP" if table.across == Across.SAMPLES else "")
    rect = caption(canvas, f"{of}, on {table.instances} instances with {samples}", table.left_out)
    for index, measure in enumerate(_measures(canvas, table.rows)):
        cell = rect.cell(0, index, 1, 4, 18)
        canvas.text(cell.left, cell.top + 7, measure.title, size=NORMAL, bold=True, room=cell.width)
        entries = [Entry(name, colour) for name, colour in zip(measure.names, measure.colours, strict=True)]
        legend(canvas, cell.inset(top=18), entries)
        if table.across == Across.PARTIES:
            _by_party(canvas, cell.inset(top=52), table.rows, measure)
        else:
            _lines(canvas, cell.inset(top=52), table, measure, epoch)


def _measures(canvas: Canvas, rows: Sequence[AccountabilityRow]) -> list[_Subplot]:
    colours, measures = canvas.theme.others, [row.measures for row in rows]
    methods = [METHOD_LABELS[method] for method in AttributionMethod]
    pairs = [" – ".join(_SHORT_LABELS[method] for method in pair) for pair in PAIRS]
    seconds = np.array([list(one.currentness.values()) for one in measures])
    fits = np.array([[one.lime_score] for one in measures])
    distances = np.array([[*one.consistency.values(), one.mean_consistency] for one in measures])
    shares = np.array([list(one.compacity.values()) for one in measures])
    farthest = Span.around("distance: lower is closer", np.append(distances, 0), 0, 2)
    slowest = Span.around("seconds for 20", np.append(seconds, 0), 0)
    return [
        _Subplot("Currentness", slowest, methods, colours[:3], seconds),
        _Subplot("LIME score", Span.around("R² of the fit", fits, most=1), methods[:1], colours[:1], fits),
        _Subplot("Consistency", farthest, [*pairs, "mean"], [*colours[3:6], canvas.theme.text], distances),
        _Subplot("Compacity", Span.around("share of the top 5", shares, 0, 1), methods, colours[:3], shares),
    ]


def _tip(row: AccountabilityRow, measure: _Subplot, values: NDArray) -> str:
    lines = [
        f"{name}: {value:.3f}".replace("nan", "n/a")
        for name, value in zip(measure.names, values, strict=True)
    ]
    return "\n".join([f"{row.party}, epoch {row.epoch}, {row.lime_samples:,} samples", *lines])


def _lines(canvas: Canvas, rect: Rect, table: AccountabilityTable, measure: _Subplot, epoch: int) -> None:
    rows = table.rows
    if table.across == Across.EPOCHS:
        places = [row.epoch for row in rows]
        plot = epoch_axes(canvas, rect, places, measure.span, epoch)
        point_targets(
            canvas, plot, places, measure.values, lambda at, _: _tip(rows[at], measure, measure.values[at])
        )
    else:
        places = [row.lime_samples for row in rows]
        plot = axes(canvas, rect, Span.around("LIME's samples", places, log=True), measure.span)
        for row, values, x in zip(rows, measure.values, plot.x(np.array(places)).tolist(), strict=True):
            canvas.target(plot.rect._replace(left=x - 10, right=x + 10), tip=_tip(row, measure, values))
    xs = plot.x(np.array(places))
    for ys, colour in zip(plot.y(measure.values).T, measure.colours, strict=True):
        canvas.line(xs, ys, colour)
        if len(rows) <= 30:
            for x, y in np.column_stack([xs, ys])[np.isfinite(ys)].tolist():
                canvas.dot(x, y, 2.4, colour)


def _by_party(canvas: Canvas, rect: Rect, rows: Sequence[AccountabilityRow], measure: _Subplot) -> None:
    places = party_rows(canvas, rect.inset(top=HEAD), [row.party for row in rows], 0.36)
    plot = row_scale(canvas, places[0]._replace(bottom=places[-1].bottom).inset(right=12), measure.span)
    for row, values, place in zip(rows, measure.values, places, strict=True):
        for index, x in enumerate(plot.x(values).tolist()):
            if np.isfinite(x):  # A small offset keeps equal values apart.
                offset = (index - (len(values) - 1) / 2) * min(place.height / 7, 3)
                canvas.dot(x, place.middle[1] + offset, 3.2, measure.colours[index])
        canvas.target(place._replace(left=rect.left), tip=_tip(row, measure, values))


@preview.register
def _preview_attribution(result: Attribution, canvas: Canvas, run: Run | None) -> None:
    importance_bars(canvas, result.values)


@preview.register
def _preview(result: Explanation, canvas: Canvas, run: Run) -> None:
    attribution_map(canvas, result, by_epoch=len({epoch for epoch, _ in result.models}) > 1)
