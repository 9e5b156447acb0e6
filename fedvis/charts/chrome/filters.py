"""The lists of parties and of a column's values."""

from functools import partial

import numpy as np

from fedvis.charts.canvas import Canvas
from fedvis.charts.guides import widest
from fedvis.charts.scene import Rect
from fedvis.charts.shares import share_bars
from fedvis.queries.chips import ValueCounts
from fedvis.view.selection import AnyOf, Selection
from fedvis.view.state import ViewState, focus_on, toggle_party, toggled
from fedvis.words import percent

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
    """Each value's count and share of the selection, against its share of the whole."""
    theme, chosen = canvas.theme, _alternatives(clause)
    numbers = [f"{count:,}" for count in counts.selected.tolist()]
    own, whole = (each / max(each.sum(), 1) for each in (counts.selected, counts.whole))
    is_part, peak = counts.selected.sum() < counts.whole.sum(), max(own.max(), whole.max())
    order = np.arange(len(numbers)) if counts.bins.ordered else np.argsort(-counts.selected, kind="stable")
    order = order[counts.whole[order] > 0]
    canvas.extend(_ROW * len(order))
    margin = widest(numbers, 90) + 8
    for place, index in enumerate(order.tolist()):
        label, selection = counts.bins.labels[index], counts.bins.selections[index]
        row = Rect(0, _ROW * place, canvas.rect.right, _ROW * (place + 1) - 2)
        beside = whole[index] if is_part else None
        share_bars(canvas, row.inset(right=margin), label, own[index], beside, peak, theme.accent)
        if selection in chosen:
            canvas.box(row, edge=theme.text, rounding=3)
        canvas.note(row.right - 3, row.middle[1] - 1, numbers[index], at="right")
        lines = [
            label,
            f"{numbers[index]} selected, {percent(own[index])} of the selection",
            f"{counts.whole[index]:,} in all, {percent(whole[index])} of the whole",
            "Shift-click adds it.",
        ]
        also = partial(_also, source, selection)
        canvas.target(row, tip="\n".join(lines), click=focus_on(source, selection), shift_click=also)


def _alternatives(clause: Selection | None) -> tuple[Selection, ...]:
    if clause is None:
        return ()
    return clause.parts if isinstance(clause, AnyOf) else (clause,)


def _also(source: str, selection: Selection, state: ViewState) -> ViewState:
    parts = toggled(_alternatives(state.clause(source)), selection)
    return state.with_clause(source, AnyOf(parts) if parts else None)
