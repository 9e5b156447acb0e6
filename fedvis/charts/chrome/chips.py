"""The scope, the clauses of the focus and the pins, as removable chips with counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fedvis.charts import lettering
from fedvis.charts.canvas import NORMAL, SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.scene import Colour, Rect
from fedvis.queries.chips import Chip, Chips
from fedvis.view.state import Action, ViewState, clear, pin, toggled
from fedvis.words import counted, listed


@dataclass(frozen=True)
class _Item:
    kind: str
    chip: Chip
    colour: Colour
    remove: Action
    click: Action | None = None


def selection_chips(canvas: Canvas, chips: Chips, *, dropped: tuple[str, ...]) -> None:
    theme, y, right = canvas.theme, canvas.rect.middle[1], canvas.rect.right
    for text, click, tip in _buttons(chips, dropped):
        right = canvas.button(right, y, text, click, tip, "right").left - 5
    said = f"All {counted(chips.instances, 'instance')}"
    if chips.scope or chips.focus:
        said = f"{chips.selected:,} of {chips.instances:,} selected"
    x = canvas.text(2, y, said).right + 10
    items = [_Item("scope", chips.scope, theme.text, _unscope)] if chips.scope else []
    items += [_Item("focus", chip, theme.accent, partial(_unfocus, chip)) for chip in chips.focus]
    items += [_Item("pin", c, theme.muted, partial(_unpin, c), partial(_recall, c)) for c in chips.pins]
    site = [_Item("site", chips.site, theme.warning, _leave_site)] if chips.site else []
    x = _lay_out(canvas, Rect(x, y - 10, right - 5, y + 10), site + items)
    if not items:
        canvas.note(x, y, "Click or drag in any view to select.", room=right - x)


def _buttons(chips: Chips, dropped: tuple[str, ...]) -> Iterator[tuple[str, Action, str]]:
    """From the right: the text, the action and the tooltip of each."""
    if dropped:
        name = lettering.shortened(f"without {listed(dropped, 3)}", 200, SMALL)
        yield f"{name}  ×", _put_back, "Put back: stop showing the average without them."
    if chips.scope or chips.focus:
        yield "Clear", clear, "Clear the scope and the focus (Esc)."
        yield "Pin", pin, "Keep this selection, and follow it under Over time (P)."
    if chips.focus:
        yield "Make scope", _make_scope, "Cluster only the instances in focus."


def _lay_out(canvas: Canvas, rect: Rect, items: Sequence[_Item]) -> float:
    """Long chips give up their room first; those that still do not fit are counted. Gives where they end."""
    fixed = [lettering.width(f"{item.kind}{item.chip.count:,}", SMALL) + 46 for item in items]
    wanted = [lettering.width(item.chip.words, SMALL) for item in items]
    most = 600.0
    while most > 30 and sum(fixed) + sum(min(width, most) for width in wanted) > rect.width:
        most -= 10
    x, y = rect.left, rect.middle[1]
    for index, item in enumerate(items):
        chip, room = item.chip, min(wanted[index], most)
        box = Rect(x, rect.top, x + fixed[index] + room - 5, rect.bottom)
        if box.right > rect.right:
            canvas.note(x, y, f"+{len(items) - index}", room=rect.right - x)
            return rect.right
        canvas.box(box, faded(item.colour, 0.16), faded(item.colour, 0.6), 10)
        x = canvas.text(x + 8, y, item.kind, faded(item.colour, 0.75)).right + 5
        canvas.text(x, y, chip.words, room=room)
        canvas.note(box.right - 20, y, f"{chip.count:,}", at="right")
        canvas.text(box.right - 11, y, "×", size=NORMAL, at="centre")
        tip = f"{chip.words}\n{counted(chip.count, 'instance')}"
        if item.click:
            tip += "\nClick to focus on them."
        canvas.target(box, tip=tip, click=item.click, outlined=bool(item.click))
        canvas.target(box.inset(left=box.width - 20), click=item.remove, tip="Remove")
        x = box.right + 5
    return x


def _leave_site(state: ViewState) -> ViewState:
    return state.with_site(None)


def _put_back(state: ViewState) -> ViewState:
    return state.with_dropped(())


def _make_scope(state: ViewState) -> ViewState:
    return state.with_scope(state.selected())


def _unscope(state: ViewState) -> ViewState:
    return replace(clear(state), focus=state.focus)


def _unfocus(chip: Chip, state: ViewState) -> ViewState:
    return state.with_clause(chip.source, None)


def _unpin(chip: Chip, state: ViewState) -> ViewState:
    return replace(state, pins=toggled(state.pins, chip.selection))


def _recall(chip: Chip, state: ViewState) -> ViewState:
    return clear(state).with_clause("pin", chip.selection)
