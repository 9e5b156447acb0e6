"""The lists of parties and of a column's values."""

from functools import partial

import numpy as np

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import widest
from fedvis.charts.scene import Rect
from fedvis.queries.chips import ValueCounts
from fedvis.view.selection import AnyOf, Selection
from fedvis.view.state import ViewState, focus_on, toggle_party, toggled

_ROW = 20


def matching(parties: tuple[str, ...], search: str) -> list[str]:
    return [name for name in parties if search.casefold() in name.casefold()]


def party_list(canvas: Canvas, parties: tuple[str, ...], *, search: str, hidden: tuple[str, ...]) -> None:
    found = matching(parties, search)
    if not found:
        canvas.message("No party matches.")
    canvas.extend(_ROW * len(found))
    for index, name in enumerate(found):
        row, off = Rect(0, _ROW * index, canvas.rect.right, _ROW * (index + 1)), name in hidden
        if not off:
            canvas.party_dot(8, row.middle[1], name, 4)
        role = "hidden" if off else canvas.parties[name].role
        room = canvas.note(row.right - 3, row.middle[1], role, at="right").left - 26
        canvas.text(20, row.middle[1], name, canvas.theme.muted if off else None, room=room)
        canvas.target(row, click=toggle_party(name), tip=f"{name}\nClick to {'show' if off else 'hide'} it.")


def value_list(canvas: Canvas, counts: ValueCounts, *, source: str, clause: Selection | None) -> None:
    theme, chosen = canvas.theme, _alternatives(clause)
    numbers = [f"{count:,}" for count in counts.selected.tolist()]
    canvas.extend(_ROW * len(numbers))
    order = np.arange(len(numbers)) if counts.bins.ordered else np.argsort(-counts.selected, kind="stable")
    room = canvas.rect.width - widest(numbers, 90) - 16
    for place, index in enumerate(order.tolist()):
        label, selection = counts.bins.labels[index], counts.bins.selections[index]
        row = Rect(0, _ROW * place, canvas.rect.right, _ROW * (place + 1) - 2)
        if count := counts.selected[index]:
            bar = row.inset(right=row.width * (1 - count / counts.selected.max()))
            canvas.box(bar, faded(theme.accent, 0.25), rounding=3)
        if selection in chosen:
            canvas.box(row, edge=theme.text, rounding=3)
        canvas.text(5, row.middle[1], label, room=room)
        canvas.note(row.right - 4, row.middle[1], numbers[index], at="right")
        tip = f"{label}\n{numbers[index]} selected, of {counts.whole[index]:,}\nShift-click adds it."
        canvas.target(
            row, tip=tip, click=focus_on(source, selection), shift_click=partial(_also, source, selection)
        )


def _alternatives(clause: Selection | None) -> tuple[Selection, ...]:
    if clause is None:
        return ()
    return clause.parts if isinstance(clause, AnyOf) else (clause,)


def _also(source: str, selection: Selection, state: ViewState) -> ViewState:
    parts = toggled(_alternatives(state.clause(source)), selection)
    return state.with_clause(source, AnyOf(parts) if parts else None)
