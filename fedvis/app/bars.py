"""The two bars along the top: the tabs, the run's name, and the controls that every tab obeys."""

from fedvis.app.commands import COMMANDS, applying, other_theme, show_menu
from fedvis.app.elements import (
    GAP,
    CommandButton,
    Element,
    Elements,
    Key,
    Pane,
    SceneView,
    Text,
    narrowed,
    row,
    row_width,
)
from fedvis.app.session import Session
from fedvis.app.toolbar import filter_controls, shared_controls
from fedvis.features.federation.compute import compaction, size_summary
from fedvis.features.tabs import GROUPS
from fedvis.importers.sources import RunSource
from fedvis.plot.canvas import NORMAL, Canvas
from fedvis.plot.colours import THEMES, Theme
from fedvis.plot.scene import Rect, Scene
from fedvis.plot.text_metrics import width
from fedvis.run import Run

BARS_HEIGHT = 72
_UPPER, _LOWER = 8, 42  # the top of each bar


def bar_elements(key: Key, rect: Rect, session: Session, imported_from: RunSource | None) -> Elements:
    run, state, right = session.run, session.state, rect.width
    group = next((group for group in GROUPS.values() if state.tab in group), {})
    tabs = [_tab(title, next(iter(pages)), pages is group) for title, pages in GROUPS.items()]
    pages = [_tab(title, name, name == state.tab) for name, title in group.items()]
    navigation: list[CommandButton | Text] = [*tabs]
    if len(pages) > 1:
        navigation += [Text("│", "muted", 12), *pages]
    buttons, filters = _window_buttons(session, imported_from), filter_controls(run, state)
    play = COMMANDS["Play"].button("Pause" if session.playing else "Play", "Go through the epochs")
    shared = [*[play] * (len(run.epochs) > 1), *shared_controls(run, state)]
    lower = narrowed([*shared, *filters], row_width([*shared, *filters]) + GAP - right)
    leading, trailing = lower[: len(shared)], lower[len(shared) :]
    name = Rect(row_width(navigation), _UPPER, right - row_width(buttons), 32).inset(12, 0, 12)
    return {
        key: Element(rect, Pane()),
        **row(key, navigation, 0, _UPPER),
        (*key, "#name"): Element(name, SceneView(_run_name(run, name, THEMES[state.theme]))),
        **row(key, buttons, right - row_width(buttons), _UPPER),
        **row(key, leading, 0, _LOWER),
        **row(key, trailing, right - row_width(trailing), _LOWER),
    }


def _tab(title: str, page: str, lit: bool) -> CommandButton:
    return CommandButton(title, applying(lambda state: state.with_tab(page)), lit=lit, style="flat")


def _window_buttons(session: Session, source: RunSource | None) -> list[CommandButton]:
    buttons = [
        COMMANDS["Undo"].button("↶", enabled=bool(session.history.past)),
        COMMANDS["Redo"].button("↷", enabled=bool(session.history.future)),
        COMMANDS["Theme"].button("◐", f"The {other_theme(session.state).theme} theme"),
    ]
    if source:
        form = source, session.run
        tip = "See how the files were read, and correct it"
        buttons.append(CommandButton("Imported", lambda app: app.files.show_import_form(*form), tip, True))
    return [*buttons, CommandButton("File", show_menu), COMMANDS["Keys and mouse"].button("?")]


def _run_name(run: Run, room: Rect, theme: Theme) -> Scene:
    canvas = Canvas(int(room.width), room.height, theme, {})
    summary, right = size_summary(run), canvas.rect.right
    if not run.finished:
        right = canvas.text(right, 12, "unfinished", theme.warning, at="right").left - 10
    if run.compact:
        right = canvas.text(right, 12, "compact", theme.warning, at="right").left - 10
    if width(f"{summary} {run.name}", NORMAL) < right:
        right = canvas.note(right, 12, summary, at="right").left - 10
    canvas.text(right, 12, run.name, size=NORMAL, bold=True, at="right", room=right)
    canvas.target(
        canvas.rect,
        tip="\n".join(filter(None, [run.name, summary, compaction(run), *run.mapping])),
        outlined=False,
    )
    return canvas.scene()
