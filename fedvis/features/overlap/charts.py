"""The overlap matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.features.overlap.compute import Overlap
from fedvis.features.result import preview
from fedvis.plot.axes import Span, colour_bar
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import VIRIDIS, diverging, faded, ink_on, shade
from fedvis.plot.heatmap import BAR, beside, labelled_grid, shade_cells
from fedvis.plot.party_charts import CROWD
from fedvis.plot.scene import Rect, Target
from fedvis.plot.text_metrics import width, wrapped
from fedvis.run import Run
from fedvis.run.task import Task
from fedvis.view.selection import Outcome, PairOutcome, PassOutcome, Selection
from fedvis.view.state import Action
from fedvis.words import percent

# Where each outcome sits in its cell, as in a confusion matrix, and its label.
_PLACES = {
    Outcome.TP: (0, 0, "TP"),
    Outcome.FN: (0, 1, "FN"),
    Outcome.FP: (1, 0, "FP"),
    Outcome.TN: (1, 1, "TN"),
    PairOutcome.BOTH_RIGHT: (0, 0, "✓✓"),
    PairOutcome.ONLY_FIRST: (0, 1, "✓✗"),
    PairOutcome.WRONG_ALIKE: (1, 0, "✗="),
    PairOutcome.WRONG_OTHERWISE: (1, 1, "✗≠"),
    PassOutcome.BOTH_PASS: (0, 0, "✓✓"),
    PassOutcome.FIRST_PASSES: (0, 1, "✓✗"),
    PassOutcome.BOTH_FAIL: (1, 0, "✗✗"),
    PassOutcome.SECOND_PASSES: (1, 1, "✗✓"),
}
_KEY = "✓✓ both right, ✓✗ only the row; below ✗= wrong alike, ✗≠ otherwise"
_DIFFERING = (
    PairOutcome.ONLY_FIRST,
    PairOutcome.WRONG_OTHERWISE,
    PassOutcome.FIRST_PASSES,
    PassOutcome.SECOND_PASSES,
)
_BINARY_KEY = "Each cell holds TP and FN over FP and TN, in %."
_SMALLEST = 36, 22  # A cell below this width or height has no room for four numbers.
_LABELLED = 96  # From this width, each of the four has room for its name too.
_LINE = 15  # the height of a line of the key
_FEW = 10  # parties. Among more, four bare numbers in each cell are too many to read.


def overlap_matrix(
    canvas: Canvas, whole: Overlap, part: Overlap | None, parties: tuple[str, ...], *, scope: Selection | None
) -> None:
    """Draw each pair's four outcomes or, where they have no room, how often the two decide alike.

    `part` counts the selection alone. It shows as a bar along the foot of each outcome.
    """
    whole, part, size = whole.among(parties), part and part.among(parties), len(parties)
    colours, rect = canvas.party_colours(parties), canvas.rect.inset(right=BAR - 10)
    paired = Outcome.TP not in whole.outcomes
    key = wrapped(_key(whole) if paired else _BINARY_KEY, canvas.rect.width, SMALL)
    rect = rect.inset(right=max(rect.width - 190 * size - 120, 0), bottom=_LINE * len(key))
    # Sites' own models may share instances with the global one alone. Their other pairs get no columns.
    columns = np.flatnonzero(np.count_nonzero(whole.compared, axis=0) > size / 2)
    columns = columns if size > CROWD and len(columns) else np.arange(size)
    names, inks = [parties[column] for column in columns], [colours[column] for column in columns]
    grid = labelled_grid(canvas, rect, parties, names, colours, inks, tallest=130, scrolls=True)
    bar, pitch = beside(grid).inset(right=10), grid.width / len(columns)
    narrow = pitch < (_SMALLEST[0] if size <= _FEW else _LABELLED) or grid.height / size < _SMALLEST[1]
    if narrow or len(columns) < size:
        agreement, digits = whole.agreement[:, columns], int(pitch >= 34)
        span = Span(
            "decided alike",
            np.floor(np.fmin.reduce(agreement, None, initial=0.95) * 20) / 20,
            1,
            percent=True,
        )
        colour_bar(canvas, bar, span)
        shade_cells(canvas, grid, span.share(agreement), text=lambda *at: _number(agreement[at], digits))
        canvas.cell_targets(grid, agreement.shape, lambda cell, row, at: _pair(whole, cell, row, columns[at]))
        return
    for row, line in enumerate(key if paired or pitch < _LABELLED else ()):
        canvas.note(0, grid.bottom + 4 + _LINE * row, line, at="left top", room=canvas.rect.width)
    if paired:
        for half, (name, outcome) in enumerate(
            [("agree", PairOutcome.BOTH_RIGHT), ("differ", _DIFFERING[0])]
        ):
            room = bar.cell(half, 0, 2, 1, gap=4)
            colour_bar(canvas, room, Span(name, 0, 1, percent=True), _ramp(canvas, outcome))
    else:
        colour_bar(canvas, bar, Span("treated alike", 0, 1, percent=True))
    for row in range(size):
        for column in range(size):
            cell = grid.cell(row, column, size, size, gap=4 if pitch > 44 else 2)
            _cell(canvas, cell, whole, part, (row, column), scope, pitch >= _LABELLED)


def _key(result: Overlap) -> str:
    if PairOutcome.BOTH_RIGHT in result.outcomes:
        return _KEY
    top, below = (result.task.condition(passes) for passes in (True, False))
    return f"The row: {top} on top, {below} below. The column agrees on the left."


def _neutral(task: Task, marks: str) -> str:
    """A value of unknown direction is high or low, and neither right nor wrong."""
    return marks if task.higher_is_better is not None else marks.replace("✓", "▲").replace("✗", "▼")


def _number(share: float, digits: int) -> str:
    """Format a share in percent for a small cell. Only all reads 100, and only none 0."""
    if np.isnan(share):
        return ""
    step = 10.0**-digits
    if 0 < 100 * share < step:
        return f"<{step:g}"
    return "100" if share == 1 else f"{min(100 * share, 100 - step):.{digits}f}"


def _ramp(canvas: Canvas, outcome: str) -> NDArray[np.float32]:
    """With many classes two of the four outcomes are disagreements: those are orange, and the others blue."""
    if isinstance(outcome, Outcome):
        return VIRIDIS
    orange, blue = np.split(diverging(canvas.theme).repeat(2, axis=0), 2)
    return orange[::-1] if outcome in _DIFFERING else blue


def _scope(selection: Callable[[], Selection]) -> Action:
    """The selection is made at the click, since making one for every cell would slow each step."""
    return lambda state: state.with_scope(None if state.scope == selection() else selection())


def _pair(result: Overlap, cell: Rect, row: int, column: int) -> Target:
    alike, compared = result.alike[row, column], result.compared[row, column]
    tip = f"{result.parties[row]} and {result.parties[column]}\n"
    tip += f"decide {alike:,} of {compared:,} alike ({percent(result.agreement[row, column])})"
    if alike == compared:
        return Target(cell, tip)
    tip += f"\nClick to cluster the other {compared - alike:,}."
    return Target(cell, tip, _scope(partial(result.disagreement, row, column)))


def _cell(
    canvas: Canvas,
    cell: Rect,
    whole: Overlap,
    part: Overlap | None,
    pair: tuple[int, int],
    scope: Selection | None,
    labelled: bool,
) -> None:
    first, second = (whole.parties[index] for index in pair)
    canvas.box(cell, faded(canvas.theme.raised, 0.5), rounding=2)
    for index, outcome in enumerate(whole.outcomes):
        count, total = int(whole.counts[pair][index]), int(whole.totals[pair][index])
        if not count:
            continue
        down, across, label = _PLACES[outcome]
        rect = cell.cell(down, across, 2, 2, gap=1 if cell.height > 26 else 0)
        colour = shade(count / total, _ramp(canvas, outcome))
        canvas.box(rect, colour, rounding=1.5)
        size = 11 if rect.height >= 17 and rect.width >= 22 else 9
        label = (
            f"{_neutral(whole.task, label)} {_number(count / total, 0)}%"
            if labelled
            else _number(count / total, 0)
        )
        size = size if width(label, size) <= rect.width else 9
        canvas.text(*rect.middle, label, ink_on(colour), size=size, at="centre", room=rect.width)
        if isinstance(outcome, Outcome):
            tip = f"{first} and {second}: {outcome}\n{count:,} of the {total:,} {outcome} of {first}"
        elif isinstance(outcome, PassOutcome):
            ours, theirs = (whole.task.condition(passes) for passes in outcome.verdicts)
            tip = f"{first} {ours}, {second} {theirs}\n{count:,} of the {total:,} with {first} {ours}"
        else:
            side = "right" if index < 2 else "wrong"
            tip = f"{first} beside {second}: {outcome}\n{count:,} of the {total:,} that {first} gets {side}"
        tip += f" ({percent(count / total)})"
        if part and (focused := int(part.counts[pair][index])):
            track = rect.grown(-2) if rect.height >= 20 else rect
            bar = track.inset(top=track.height - 2, right=track.width - max(track.width * focused / count, 2))
            canvas.box(bar, ink_on(colour))
            tip += f"\n{focused:,} of them selected (the bar)"
        selection = partial(whole.selection, *pair, index)
        if scope and selection() == scope:
            canvas.box(rect.grown(1), edge=canvas.theme.text, rounding=2, width=2)
        canvas.target(rect, tip=f"{tip}\nClick to cluster them.", click=_scope(selection))


@preview.register
def _preview(result: Overlap, canvas: Canvas, run: Run) -> None:
    overlap_matrix(canvas, result, None, tuple(result.parties), scope=None)
