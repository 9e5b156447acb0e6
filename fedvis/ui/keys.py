"""What the keyboard does. `dialogs.KEYS` lists it for the user."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import dearpygui.dearpygui as dpg

from fedvis.charts.chips import pin
from fedvis.charts.table import rows_that_fit
from fedvis.panels.filters import SIDEBAR_OPEN
from fedvis.panels.tabs import GROUPS
from fedvis.panels.toolbar import stepped
from fedvis.queries import selecting
from fedvis.ui.workbench import Workbench
from fedvis.view.state import Action, ViewState, change


def _escape(state: ViewState) -> ViewState:
    return (
        replace(state, focus=(), first_row=0)
        if state.focus
        else state.with_scope(None)
        if state.scope
        else state
    )


def _turn(pages: list[str], state: ViewState) -> ViewState:
    return replace(state, tab=pages[(pages.index(state.tab) + 1) % len(pages) if state.tab in pages else 0])


def press(bench: Workbench, key: int, control: bool, shift: bool) -> None:
    session, run = bench.session, bench.session.run
    if control:
        history = session.history
        undoing: dict[int, Callable[[], None]] = {
            dpg.mvKey_Z: history.redo if shift else history.undo,
            dpg.mvKey_Y: history.redo,
        }
        undoing.get(key, lambda: None)()
        return
    actions: dict[int, Action] = {
        dpg.mvKey_Left: stepped(run, -1),
        dpg.mvKey_Right: stepped(run, 1),
        dpg.mvKey_Home: stepped(run, -len(run.epochs)),
        dpg.mvKey_End: stepped(run, len(run.epochs)),
        dpg.mvKey_Escape: _escape,
        dpg.mvKey_F: SIDEBAR_OPEN.to(not SIDEBAR_OPEN.of(session.state)),
        dpg.mvKey_P: pin,
        dpg.mvKey_T: change(theme="light" if session.state.theme == "dark" else "dark"),
        **dict.fromkeys(
            (dpg.mvKey_Add, dpg.mvKey_Slash + 2), lambda state: state.with_k(state.k + 1)
        ),  # "=" has no name
        **dict.fromkeys(
            (dpg.mvKey_Subtract, dpg.mvKey_Slash - 2), lambda state: state.with_k(state.k - 1)
        ),  # nor has "-"
        **{dpg.mvKey_1 + place: partial(_turn, list(group)) for place, group in enumerate(GROUPS.values())},
    }
    if table := session.slots.get("table") or session.slots.get("candidates"):
        rows, first = rows_that_fit(table.height), session.state.first_row
        total = selecting.count.peek(run, session.state.selected(but="table")) or 0
        actions[dpg.mvKey_Up] = change(first_row=max(first - rows, 0))
        actions[dpg.mvKey_Down] = change(first_row=first + rows if first + rows < total else first)
    if key == dpg.mvKey_Spacebar:
        bench.play()
    elif key in actions:
        session.apply(actions[key])
