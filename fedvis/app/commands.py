"""The one table of commands, from which the keys, the File menu, the help and the bars' buttons come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from fedvis.app import dialogs
from fedvis.app.elements import CommandButton, Text
from fedvis.app.screen import enlarge, enlarged
from fedvis.app.toolbar import stepped
from fedvis.app.welcome import show_samples
from fedvis.evaluation.masks import count
from fedvis.features.filters.panels import SIDEBAR_OPEN
from fedvis.features.instance_table.charts import rows_that_fit
from fedvis.features.tabs import GROUPS
from fedvis.view.explaining import MEASURED
from fedvis.view.state import Action, ViewState, change, clear, pin

if TYPE_CHECKING:
    from fedvis.app.application import Application


@dataclass(frozen=True)
class Command:
    name: str
    run: Callable[[Application], None]
    keys: str = ""  # with spaces between, as the help shows them
    help: str = ""  # neighbours with the same help share a line
    in_menu: bool = False
    needs_run: bool = True

    def button(self, label: str, tip: str = "", enabled: bool = True) -> CommandButton:
        """Make a button whose tooltip names the command's key."""
        tip = f"{tip or self.name} ({self.keys.split()[0]})"
        return CommandButton(label, self.run if enabled else None, tip)


def applying(action: Action) -> Callable[[Application], None]:
    """Turn a change of the view state into what a command or a `CommandButton` runs."""
    return lambda app: app.session.apply(action)


def _step_epochs(by: int, app: Application) -> None:
    app.session.apply(stepped(app.session.run, by))


def _turn_table(by: int, app: Application) -> None:
    session = app.session
    if table := next(filter(None, map(session.slots.get, ("table", "candidates", "worst-cases"))), None):
        first = max(session.state.first_row + by * rows_that_fit(table.height), 0)
        if by < 0 or first < (count.peek(session.run, session.state.selected(but="table")) or 0):
            session.apply(change(first_row=first))


def _next_page(pages: list[str], state: ViewState) -> ViewState:
    return state.with_tab(pages[(pages.index(state.tab) + 1) % len(pages) if state.tab in pages else 0])


def _back(state: ViewState) -> ViewState:
    if enlarged(state):
        return enlarge("", state)
    if SIDEBAR_OPEN.of(state):
        return SIDEBAR_OPEN.put(state, False)
    if state.tab == "explain" and MEASURED.of(state):
        return MEASURED.put(state, "")
    if state.focus:
        return replace(state, focus=(), first_row=0)
    return clear(state) if state.scope else state


def _toggle_sidebar(state: ViewState) -> ViewState:
    return SIDEBAR_OPEN.put(state, not SIDEBAR_OPEN.of(state))


def other_theme(state: ViewState) -> ViewState:
    return replace(state, theme="light" if state.theme == "dark" else "dark")


def show_menu(app: Application) -> None:
    def choose(command: Command, app: Application) -> None:
        dialogs.close(app)
        command.run(app)

    commands = [command for command in COMMANDS.values() if command.in_menu]
    rows = [[CommandButton(c.name, partial(choose, c), style="list item")] for c in commands]
    app.dialog = dialogs.Dialog("", 220, rows)


def _show_help(app: Application) -> None:
    groups = groupby((command for command in COMMANDS.values() if command.keys), lambda command: command.help)
    lines = {"  ".join(key for c in group for key in c.keys.split()): effect for effect, group in groups}
    rows = [[Text(keys, width=180), Text(effect, "muted")] for keys, effect in (lines | _MOUSE).items()]
    app.dialog = dialogs.Dialog("Keys and mouse", 760, rows)


_EPOCHS, _ENDLESS = "the epoch before or after; the first or the last", 1 << 40
_CLUSTERS = "one cluster more or fewer"
_TABLE = "turn the table's page"
_TABS = "go to a tab; again, to its next page"
_FILES = "open a run, save the view, export the selection"
_COMMANDS = (
    Command("Previous epoch", partial(_step_epochs, -1), "←", _EPOCHS),
    Command("Next epoch", partial(_step_epochs, 1), "→", _EPOCHS),
    Command("First epoch", partial(_step_epochs, -_ENDLESS), "Home", _EPOCHS),
    Command("Last epoch", partial(_step_epochs, _ENDLESS), "End", _EPOCHS),
    Command("Play", lambda app: app.session.toggle_playing(), "Space", "play through the epochs"),
    Command("More clusters", applying(lambda state: state.with_k(state.k + 1)), "+", _CLUSTERS),
    Command("Fewer clusters", applying(lambda state: state.with_k(state.k - 1)), "−", _CLUSTERS),
    Command("Previous rows", partial(_turn_table, -1), "↑", _TABLE),
    Command("Next rows", partial(_turn_table, 1), "↓", _TABLE),
    *(
        Command(title, applying(partial(_next_page, list(pages))), str(number), _TABS)
        for number, (title, pages) in enumerate(GROUPS.items(), 1)
    ),
    Command("Back", applying(_back), "Esc", "close what is open; then clear the focus, and then the scope"),
    Command("Undo", lambda app: app.session.history.undo(), "Ctrl+Z", "undo"),
    Command("Redo", lambda app: app.session.history.redo(), "Ctrl+Y Ctrl+Shift+Z", "redo"),
    Command("Open a run…", lambda app: app.files.browse(), "Ctrl+O", _FILES, in_menu=True, needs_run=False),
    Command("Open a sample…", show_samples, in_menu=True),
    Command("Save the view…", lambda app: app.files.save_view(), "Ctrl+S", _FILES, in_menu=True),
    Command("Open a view…", lambda app: app.files.open_view(), in_menu=True),
    Command("Export the selection…", lambda app: app.files.export(), "Ctrl+E", _FILES, in_menu=True),
    Command("Write a report…", lambda app: app.files.write_report(), in_menu=True),
    Command("Filter", applying(_toggle_sidebar), "F", "Filter: parties, column values and the site"),
    Command("Pin", applying(pin), "P", "pin the selection"),
    Command("Theme", applying(other_theme), "T", "dark or light theme"),
    Command("Keys and mouse", _show_help, "F1 ?", "this help", needs_run=False),
)
COMMANDS = {command.name: command for command in _COMMANDS}
KEY_BINDINGS = {key: command for command in _COMMANDS for key in command.keys.split()}
_MOUSE = {
    "Click": "in the overlap matrix: choose what is clustered (the scope); elsewhere: focus",
    "Shift-click": "add a row or a value to those chosen",
    "Drag": "along an axis: brush; by its name: move it",
    "Right-click": "on an axis's name: hide it",
    "Double-click": "on parallel coordinates: fit the scale; on a performance point: its errors",
}
