"""The scope, the clauses of the focus and the pins, as removable chips with counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fedvis.charts import lettering
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.scene import Colour, Rect
from fedvis.queries.chips import Chip, Chips
from fedvis.view.state import Action, ViewState, toggled
from fedvis.view.words import counted, listed


def selection_chips(canvas: Canvas, chips: Chips, *, dropped: tuple[str, ...]) -> None:
    theme, y = canvas.theme, canvas.rect.middle[1]
    right = canvas.rect.right
    if dropped:
        name, tip = (
            lettering.shortened(f"without {listed(dropped)}", 200, SMALL),
            "Stop showing the model without them.",
        )
        right = (
            canvas.button(
                right, y, f"{name}  ×", lambda s: replace(s.with_scope(None), dropped=()), tip, "right"
            ).left
            - 14
        )
    if chips.scope or chips.focus:
        right = (
            canvas.button(
                right,
                y,
                "Clear",
                lambda state: state.with_scope(None),
                "Drop the scope and the focus (Esc).",
                "right",
            ).left
            - 5
        )
        right = (
            canvas.button(
                right, y, "Pin", pin, "Keep this selection, and follow it under Over time.", "right"
            ).left
            - 5
        )
    if chips.focus:
        tip = "Cluster only the instances in focus."
        right = (
            canvas.button(
                right, y, "Make scope", lambda state: state.with_scope(state.selected()), tip, "right"
            ).left
            - 5
        )
    said = (
        f"{chips.selected:,} of {chips.instances:,} selected"
        if chips.scope or chips.focus
        else f"All {chips.instances:,} instances"
    )
    x = canvas.text(2, y, said, size=SMALL).right + 10
    items: list[tuple[str, Chip, Colour, Action, Action | None]] = []
    if chips.scope:
        items.append(
            ("scope", chips.scope, theme.warning, lambda state: replace(state, scope=None, seeds=()), None)
        )
    items += [("focus", c, theme.accent, partial(_drop, c.source), None) for c in chips.focus]
    items += [("pin", c, theme.muted, partial(_unpin, c), partial(_recall, c)) for c in chips.pins]
    if not items:
        canvas.note(x, y, "Click or drag in any view to select.", room=right - x)
    _lay_out(canvas, Rect(x, y - 10, right - 5, y + 10), items)


def _lay_out(
    canvas: Canvas, rect: Rect, items: Sequence[tuple[str, Chip, Colour, Action, Action | None]]
) -> None:
    """Long chips give up their room first; those that still do not fit are counted."""
    fixed = [lettering.width(f"{kind}{chip.count:,}", SMALL) + 46 for kind, chip, *_ in items]
    wanted = [lettering.width(lettering.showable(chip.words), SMALL) for _, chip, *_ in items]
    most = 600.0
    while most > 30 and sum(fixed) + sum(min(width, most) for width in wanted) > rect.width:
        most -= 10
    x, y = rect.left, rect.middle[1]
    for index, (kind, chip, colour, remove, click) in enumerate(items):
        room = min(wanted[index], most)
        box = Rect(x, rect.top, x + fixed[index] + room - 5, rect.bottom)
        if box.right > rect.right:
            canvas.note(x, y, f"+{len(items) - index}", room=rect.right - x)
            return
        canvas.box(box, faded(colour, 0.16), faded(colour, 0.6), 10)
        x = canvas.text(x + 8, y, kind, colour, size=SMALL).right + 5
        canvas.text(x, y, chip.words, size=SMALL, room=room)
        canvas.note(box.right - 20, y, f"{chip.count:,}", at="right middle")
        canvas.text(box.right - 11, y, "×", at="centre middle")
        tip = f"{chip.words}\n{counted(chip.count, 'instance')}" + (
            "\nClick to focus on them." if click else ""
        )
        canvas.target(box, tip=tip, click=click, outlined=bool(click))
        canvas.target(box.inset(left=box.width - 20), click=remove, tip="Remove")
        x = box.right + 5


def pin(state: ViewState) -> ViewState:
    selected = state.selected()
    return (
        state if selected is None or selected in state.pins else replace(state, pins=(*state.pins, selected))
    )


def _drop(source: str, state: ViewState) -> ViewState:
    return state.with_clause(source, None)


def _unpin(chip: Chip, state: ViewState) -> ViewState:
    return replace(state, pins=toggled(state.pins, chip.selection))


def _recall(chip: Chip, state: ViewState) -> ViewState:
    return state.with_scope(None).with_clause("pin", chip.selection)
