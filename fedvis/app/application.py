"""The whole application behind any front end: events go in, and frames come out."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fedvis.app import dialogs, popups
from fedvis.app.commands import KEY_BINDINGS
from fedvis.app.dialogs import DIALOG, Dialog
from fedvis.app.elements import CommandButton, Element, Elements, Key, Pane, SceneView
from fedvis.app.file_actions import FileActions
from fedvis.app.pointer import PointerEvent
from fedvis.app.session import Session
from fedvis.app.welcome import welcome_elements
from fedvis.app.workers import ErrorBoundary, Mailbox, error_message
from fedvis.app.workspace import MAIN, Workspace
from fedvis.features.panel import Button, Dropdown, Number, Slider, TextBox, Toggle
from fedvis.importers.sources import RunSource
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import THEMES, Theme
from fedvis.plot.scene import Mark, Rect
from fedvis.run import Run
from fedvis.view.state import ViewState, first_state

_NOTICE_SECONDS, _WARNING_SECONDS = 5, 15


class Frame(NamedTuple):
    theme: Theme
    elements: Elements
    popups: tuple[Mark, ...]  # they lie above everything, and ignore the pointer


class Application:
    """A front end paints each `frame`, and forwards input to `press_key`, `use_control` and `move_pointer`.

    All calls come from one thread, and none raises: a fault becomes a notice. Other threads call `wake`
    when a new frame is due. While the application is `animating`, frames are due as time passes too.
    """

    def __init__(
        self,
        source: RunSource | None = None,
        wake: Callable[[], None] = lambda: None,
        files: Callable[["Application", RunSource | None], FileActions] = FileActions,
    ) -> None:
        self.mailbox = Mailbox(wake)
        self.errors = ErrorBoundary(partial(self.notify, warning=True))
        self.files: FileActions = files(self, source)
        self.workspace: Workspace | None = None
        self.dialog: Dialog | None = None
        self.editing = False  # The front end sets it while a box has the keyboard or a slider is held.
        self.elements: Elements = {}  # those of the last frame
        self._window = Rect(0, 0, 1, 1)
        self._pointer = PointerEvent()
        self._gesture = object()
        self._notice, self._notice_expires = popups.Notice(""), 0.0

    @property
    def session(self) -> Session:
        assert self.workspace, "No run is open."
        return self.workspace.session

    @property
    def theme(self) -> Theme:
        return THEMES[self.session.state.theme if self.workspace else "dark"]

    @property
    def busy(self) -> bool:
        """Whether a file or a visible panel is being worked on."""
        return bool(self.files.job or (self.workspace and self.session.busy))

    @property
    def animating(self) -> bool:
        playing = bool(self.workspace and self.session.playing)
        return self.busy or playing or time.monotonic() < self._notice_expires

    @property
    def notice(self) -> popups.Notice:
        """The message at the foot of the window. Its text is empty if there is none."""
        if self.files.job:
            return popups.Notice(self.files.status)
        if time.monotonic() < self._notice_expires:
            return self._notice
        text = self.session.notice if self.workspace else ""
        return popups.Notice(text, warning=bool(text))

    def notify(self, text: str, warning: bool = False) -> None:
        seconds = 0 if not text else _WARNING_SECONDS if warning else _NOTICE_SECONDS
        self._notice, self._notice_expires = popups.Notice(text, warning), time.monotonic() + seconds

    def failures(self) -> list[str]:
        """List the messages of the panels that have failed, and of the faults that were contained."""
        slots = self.session.slots.values() if self.workspace else ()
        errors = [*(slot.failure for slot in slots if slot.failure), *self.errors.caught.values()]
        return list(dict.fromkeys(map(error_message, errors)))

    def show(self, run: Run, state: ViewState | None = None) -> None:
        state = state or replace(first_state(run), theme=self.theme.name)
        if self.workspace:
            self.session.close()
        session, self.elements = Session(run, state, self.mailbox), {}
        self.workspace = Workspace(session, self.files.imported_from(run), self.errors)

    def close(self) -> None:
        self.files.close()
        if self.workspace:
            self.session.close()

    def press_key(self, key: str, ctrl: bool = False, shift: bool = False) -> None:
        """Act on a key, which is named as in the table of commands, or is "Enter"."""
        prefix = "Ctrl+" if ctrl else ""
        command = (shift and KEY_BINDINGS.get(f"{prefix}Shift+{key}")) or KEY_BINDINGS.get(prefix + key)
        with self.errors.contained():
            if self.dialog:
                if key == "Esc":
                    dialogs.close(self)
                elif key == "Enter" and self.editing:  # So a key that is held down confirms nothing.
                    dialogs.submit(self)
            elif command and not self.editing and (self.workspace or not command.needs_run):
                command.run(self)

    def use_control(self, key: Key, value: Any = None) -> None:
        """Act on a click of a button, or on a control's new value. A drop-down list gives an index."""
        with self.errors.contained():
            match control := self._content(key):
                case CommandButton(run=run) if run:
                    run(self)
                case Button(click=click) if click:
                    self.session.apply(click)
                case Dropdown():
                    self._put(control.put, control.options[value], None)
                case Number():
                    self._put(control.put, min(max(value, control.low), control.high), (key, self._gesture))
                case Slider() | TextBox() | Toggle():
                    self._put(control.put, value, (key, self._gesture))

    def _put(self, put: Callable[[Any, Any], Any], value: Any, gesture: tuple | None) -> None:
        if self.dialog:
            self.dialog = put(self.dialog, value)
        else:
            self.session.apply(lambda state: put(state, value), gesture)

    def move_pointer(self, event: PointerEvent) -> None:
        last, self._pointer = self._pointer, event
        if self.dialog and not self.dialog.title and event.left and not last.left:
            outside = not dialogs.dialog_rect(self.dialog, self._window).holds(*event.position)
            self.dialog = None if outside else self.dialog
        if self.workspace:
            view = self._content(event.over)
            with self.errors.contained():
                self.workspace.pointer.follow(event, view.scene if isinstance(view, SceneView) else None)

    def _content(self, key: Key) -> object:
        """Give what the last frame showed under a key. Nothing behind a dialog can be reached."""
        reachable = key in self.elements and (key[:1] == DIALOG) == bool(self.dialog)
        return self.elements[key].content if reachable else None

    def painting(self, key: Key) -> AbstractContextManager[None]:
        """Contain a fault in painting an element. Half a chart would mislead, so a message replaces it."""
        slot = self.session.slots.get(key[-2]) if key[-1] == "#chart" else None
        return self.errors.contained(partial(self.session.show_result, slot) if slot else None)

    def frame(self, width: float, height: float) -> Frame:
        """Take in finished work, start what is missing, and give what a window of this size shows."""
        self._window = window = Rect(0, 0, width, height)
        if not self.editing:
            self._gesture = object()
        with self.errors.contained():
            self.mailbox.deliver()
        if self.workspace:
            with self.errors.contained():
                self.workspace.update(window)
        main = self.workspace.elements if self.workspace else welcome_elements(MAIN, window, self.theme)
        self.elements = {MAIN: Element(window, Pane()), **main}
        if self.dialog:
            with self.errors.contained():
                self.elements |= dialogs.dialog_elements(self.dialog, window)
        return Frame(self.theme, self.elements, self._popups())

    def _popups(self) -> tuple[Mark, ...]:
        canvas = Canvas(self._window.width, self._window.height, self.theme, {})
        if self.workspace and not self.dialog and not self._pointer.left:
            with self.errors.contained():
                if tip := self.workspace.pointer.tip or getattr(self._content(self._pointer.over), "tip", ""):
                    popups.tooltip(canvas, tip, self._pointer.position)
        with self.errors.contained():
            popups.notice(canvas, self.notice)
        return tuple(canvas.marks)
