"""Explanations under several models: a table's features, a text's characters, an image's patches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution import Kind, Method
from fedvis.analysis.attribution.parts import patch_grid
from fedvis.charts import guides
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import diverging, ink_on, shade, shaded
from fedvis.charts.guides import Span
from fedvis.charts.scene import Colour, Rect, Step, Target
from fedvis.queries.explanations import Explanation, strongest
from fedvis.view.explaining import FOLLOWED, class_words, edit_feature
from fedvis.view.state import change

METHODS = {Method.SAMPLING_SHAP: "SamplingSHAP", Method.KERNEL_SHAP: "KernelSHAP", Method.LIME: "LIME"}

_LETTER = 10  # the least width of a character's cell
_ROW = 13  # the least height of a cell that holds text
_SCORE = 40  # the width of the column of scores
_SMALLEST_IMAGE = 56


@dataclass(frozen=True)
class _Models:
    """How an explanation's rows are named, coloured and clicked: as parties, or as epochs."""

    found: Explanation
    labels: Sequence[str]
    colours: Sequence[Colour]
    clicks: Sequence[Step]
    shares: NDArray  # (members, parts), from 0 to 1 on the diverging map

    def tip(self, row: int, part: int | None) -> str:
        found, (epoch, party) = self.found, self.found.members[row]
        lime = found.explainer.method == Method.LIME
        basis = f"R² {found.fit[row]:.2f}" if lime else f"from a base of {found.base[row]:.3f}"
        model = f"{party}, epoch {epoch}: score {found.scores[row]:.3f}, {basis.replace('nan', 'n/a')}"
        if part is None:
            return model
        value = found.attributions[row, part]
        name = f"“{found.names[part]}”" if found.kind is Kind.TEXT else found.names[part]
        says = (
            "The model does not read it."
            if np.isnan(value)
            else f"{value:+.3f} for {class_words(found.target)}"
        )
        return f"{name}{f' ({found.values[part]})' if found.values else ''}\n{says}\n{model}"

    def target(self, rect: Rect, row: int, part: int | None = None) -> Target:
        return Target(rect, self.tip(row, part), self.clicks[row])


def attribution_map(
    canvas: Canvas, found: Explanation, *, by_epoch: bool = False, epoch: int | None = None
) -> None:
    aside = f", {found.members[0][1]}" * by_epoch + f", {found.explainer.samples:,} samples each" * bool(
        found.among
    )
    rect = caption(canvas, found.heading + aside, found.left_out)
    if np.isnan(found.attributions).all():
        canvas.message("The model reads no character of this text.", rect)
        return
    reach = float(np.nanmax(np.abs(found.attributions))) or 1
    theme, (epochs, parties) = canvas.theme, zip(*found.members, strict=True)
    models = _Models(
        found,
        [str(each) for each in epochs] if by_epoch else parties,
        [theme.text if each == epoch else theme.muted for each in epochs]
        if by_epoch
        else [canvas.parties[party].colour for party in parties],
        [change(epoch=each) for each in epochs] if by_epoch else [FOLLOWED.to(party) for party in parties],
        0.5 + found.attributions / (2 * reach),
    )
    rect = guides.colour_bar(
        canvas, rect, Span(f"effect on {class_words(found.target)}", -reach, reach), diverging(theme)
    )
    draw = {Kind.TABLE: _features, Kind.TEXT: _characters, Kind.IMAGE: _patches}[found.kind]
    draw(canvas, rect, models, "epoch" * by_epoch)


def caption(canvas: Canvas, text: str, left_out: Sequence[str]) -> Rect:
    """A line on what is shown, with a warning if a model could not be run. Gives the room below."""
    room = canvas.rect.width
    if left_out:
        said = canvas.text(
            room, 7, f"{len(left_out):,} left out", canvas.theme.warning, size=SMALL, at="right middle"
        )
        canvas.target(said, tip="Models that could not be run\n" + "\n".join(left_out[:4]), outlined=False)
        room = said.left - 8
    canvas.text(0, 7, text, size=SMALL, room=room)
    return canvas.rect.inset(top=20)


def _grid(
    canvas: Canvas,
    rect: Rect,
    shares: NDArray,
    text: Callable[[int, int], str],
    at: Callable[[Rect, int, int], Target],
    size: float = SMALL,
) -> None:
    """Cells on the diverging map. Large ones stand apart and hold their text."""
    ramp, (rows, columns) = diverging(canvas.theme), shares.shape
    if rect.height / rows < _ROW or rect.width / columns < _LETTER:
        canvas.cells(rect, shaded(shares, ramp))
    else:
        for (row, column), share in np.ndenumerate(shares):
            cell, fill = (
                rect.cell(row, column, rows, columns, 1),
                None if np.isnan(share) else shade(share, ramp),
            )
            canvas.box(cell, fill, rounding=2)
            canvas.text(
                *cell.middle,
                text(row, column),
                ink_on(fill) if fill else canvas.theme.muted,
                size=size,
                at="centre middle",
            )

    def hit(x: float, y: float) -> Target:
        row, column = rect.locate(x, y, rows, columns)
        return at(rect.cell(row, column, rows, columns), row, column)

    canvas.region(rect, hit)


def brief(value: float, digits: int = 2) -> str:
    """A number for a small cell, with no leading zero."""
    if abs(round(value, digits)) < 1:
        return f"{value:z.{digits}f}".replace("0.", ".", 1)
    return f"{value:.{int(abs(value) < 10)}f}"


def _features(canvas: Canvas, rect: Rect, models: _Models, axis: str) -> None:
    """A row for each of the strongest features and a column for each model, with the scores below."""
    found, count = models.found, len(models.labels)
    labels = (
        [f"{name} = {value}" for name, value in zip(found.names, found.values, strict=True)]
        if found.values
        else found.names
    )
    margin = (
        guides.widest([labels[part] for part in strongest(found, 16)] + ["mean score"], rect.width * 0.46) + 8
    )
    pitch = min((rect.width - margin) / count, 90)
    above = guides.column_room(models.labels, pitch, 60) + 3
    parts = strongest(found, max(int((rect.height - above - 20) // 15), 1))
    height = min(rect.height - above - 20, 34 * len(parts))
    cells = Rect(
        rect.left + margin,
        rect.top + above,
        rect.left + margin + pitch * count,
        rect.top + above + max(height, 15),
    )
    xs = [cells.cell(0, column, 1, count).middle[0] for column in range(count)]
    guides.column_labels(canvas, xs, cells.top - 3, models.labels, pitch, 60, models.colours, above=True)
    canvas.note(cells.left - 8, cells.top - 10, axis, at="right middle")
    ys = [cells.cell(row, 0, len(parts), 1).middle[1] for row in range(len(parts))]
    guides.row_labels(canvas, cells.left - 8, ys, [labels[part] for part in parts], margin - 8)
    for y, part in zip(ys, parts.tolist(), strict=True) if found.among is None else ():
        click = edit_feature(found.names[part], found.values[part])
        canvas.target(
            Rect(rect.left, y - 7, cells.left - 4, y + 7),
            tip=f"{labels[part]}\nClick to edit it under What if.",
            click=click,
        )
    _grid(
        canvas,
        cells,
        models.shares[:, parts].T,
        lambda row, column: brief(found.attributions[column, parts[row]], 2 + (pitch >= 40)) * (pitch >= 30),
        lambda cell, row, column: models.target(cell, column, parts[row]),
    )
    if pitch >= 21:
        canvas.note(
            cells.left - 8,
            cells.bottom + 11,
            "score" if found.among is None else "mean score",
            at="right middle",
        )
        for x, score in zip(xs, found.scores.tolist(), strict=True):
            canvas.text(x, cells.bottom + 11, brief(score), size=SMALL, at="centre middle")


def _characters(canvas: Canvas, rect: Rect, models: _Models, axis: str) -> None:
    """A row for each model: the text itself, or the strongest characters of many. A long text wraps."""
    found, count = models.found, len(models.labels)
    axis = axis if found.among is None else "character"
    margin = guides.widest([*models.labels, axis], rect.width * 0.25) + 8
    width = max(rect.width - margin - _SCORE, 1)
    parts = np.arange(len(found.names))
    if found.among is not None:
        parts = strongest(found, max(int(width // 26), 1))
        parts = parts[np.argsort(-found.attributions[:, parts].mean(axis=0))]
    blocks = math.ceil(len(parts) / max(width // _LETTER, 1))
    blocks = blocks if blocks <= 4 else 1
    each = math.ceil(len(parts) / blocks)
    # All of a wrapped text stays in sight, as long as each party's row can keep its name.
    least = min((rect.height - 18) / count, 4 if axis else _ROW)
    pitch, step = min(width / each, 26), min(max((rect.height / blocks - 18) / count, least), 28)
    canvas.note(rect.left + margin - 8, rect.top + 5, axis, at="right middle")
    canvas.note(rect.left + margin + pitch * each + _SCORE - 2, rect.top + 5, "score", at="right middle")
    for block in range(blocks):
        some, top = parts[block * each : (block + 1) * each], rect.top + 14 + block * (step * count + 18)
        _character_block(
            canvas,
            Rect(rect.left + margin, top, rect.left + margin + pitch * len(some), top + step * count),
            models,
            some,
            margin,
            not block,
        )
        canvas.extend(top + step * count + 4)


def _character_block(
    canvas: Canvas, cells: Rect, models: _Models, parts: NDArray, margin: float, first: bool
) -> None:
    found, count = models.found, len(models.labels)
    ys = [cells.cell(row, 0, count, 1).middle[1] for row in range(count)]
    guides.row_labels(canvas, cells.left - 8, ys, models.labels, margin - 8, models.colours)
    if first:
        scores = [f"{score:.2f}" for score in found.scores]
        guides.row_labels(canvas, cells.right + _SCORE - 2, ys, scores, _SCORE, [canvas.theme.text] * count)
    pitch = cells.width / len(parts)
    mean = found.among is not None  # Its columns are no text, so its cells hold numbers.
    if (mean or cells.height / count < _ROW) and pitch >= _LETTER:
        for column, part in enumerate(parts):
            x = cells.left + pitch * (column + 0.5)
            canvas.text(x, cells.top - 9, found.names[part], size=SMALL, at="centre middle", bold=mean)
    _grid(
        canvas,
        cells,
        models.shares[:, parts],
        lambda row, column: (
            brief(found.attributions[row, parts[column]]) if mean else found.names[parts[column]]
        ),
        lambda cell, row, column: models.target(cell, row, parts[column]),
        10 if mean else 13 if pitch >= 13 and cells.height / count >= 17 else SMALL,
    )


def _patches(canvas: Canvas, rect: Rect, models: _Models, axis: str) -> None:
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
        name = f"{axis} {models.labels[row]}".strip()
        canvas.text(
            left + size / 2,
            top + size + 8,
            name,
            models.colours[row],
            size=SMALL,
            at="centre middle",
            room=size + 6,
        )
        canvas.note(left + size / 2, top + size + 21, f"{models.found.scores[row]:.2f}", at="centre middle")
        canvas.extend(top + size + 29)


def _tinted(canvas: Canvas, rect: Rect, models: _Models, row: int) -> None:
    picture = models.found.picture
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
