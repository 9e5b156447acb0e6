"""One browser tab or notebook output: its own application, on its own thread, at the pace of its link.

Each side has at most `_WINDOW` messages on their way, and folds what happens meanwhile into the next. So a
slow link gets fewer frames, and never a queue of old ones.
"""

import json
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

from fedvis.app.application import Application
from fedvis.app.commands import KEY_BINDINGS
from fedvis.app.elements import Key
from fedvis.app.pointer import PointerEvent
from fedvis.app.session import Session
from fedvis.errors import FedvisError
from fedvis.frontends.web import events
from fedvis.frontends.web.address import ViewDocument, decode_address, encode_address
from fedvis.frontends.web.encoding import FrameEncoder, Json, element_id, encode_scene
from fedvis.frontends.web.library import RunLibrary
from fedvis.frontends.web.transfers import BrowserFileActions
from fedvis.importers.sources import RunSource
from fedvis.run import Run
from fedvis.view.state import ViewState

_WINDOW = 2  # static/client.js has the same
_MIN_SIZE, _MAX_SIZE = (1100, 680), (5120, 2880)
_TICK_SECONDS = 0.1  # between frames while something is awaited


class Viewer:
    """`send` and `on_view` are called on the viewer's thread. Its methods may be called from any other.

    Each new view goes to `on_view`, or with none to the client, for its address.
    """

    def __init__(
        self,
        library: RunLibrary,
        send: Callable[[str], None],
        on_view: Callable[[Run, ViewState], None] | None = None,
    ) -> None:
        self._library, self._send, self._on_view = library, send, on_view
        self._due, self._closed = threading.Event(), False
        self.app = Application(library.source, self._due.set, partial(BrowserFileActions, library))
        self._encoder = FrameEncoder(self.app)
        self._address_of = lru_cache(1)(encode_address)
        self._inbox: deque[Callable[[], None]] = deque()
        self._size: tuple[float, float] = _MIN_SIZE
        self._pointer = PointerEvent()
        self._received = self._handled = self._acknowledged = 0  # messages with events
        self._sent = self._painted = 0  # frames
        self._view: tuple[Session, ViewState] | None = None
        self._first_step = self._step = 0  # They count steps of undo, through all runs that it has shown.
        threading.Thread(target=self._loop, name="fedvis-viewer", daemon=True).start()

    def receive(self, text: object) -> None:
        """Take a client's message, or raise `ProtocolError`."""
        message = events.parse_message(text)
        self._received += bool(message.events)
        if self._received - self._acknowledged > _WINDOW or not 0 <= message.painted <= self._sent:
            raise events.ProtocolError("Messages came faster than they were answered.")
        self._painted = max(self._painted, message.painted)  # A notebook may deliver out of order.
        if message.events:
            self._inbox.append(partial(self._handle_all, message.events))
        self._due.set()

    def set_view(self, state: ViewState) -> None:
        self._inbox.append(lambda: self.app.session.apply(lambda _: state) if self.app.workspace else None)
        self._due.set()

    def close(self) -> None:
        self._closed = True
        self._due.set()

    def _loop(self) -> None:
        self._due.wait()
        try:
            while not self._closed:
                self._due.clear()
                for _ in range(len(self._inbox)):
                    self._inbox.popleft()()
                animating = self.app.animating  # from before the frame, so that a notice's end gets one too
                with self.app.errors.contained():
                    self._frame()
                self._due.wait(_TICK_SECONDS if animating or self.app.animating else None)
        finally:
            self.app.close()

    def _frame(self) -> None:
        self.app.frame(*self._size)
        self.app.move_pointer(self._pointer)  # A new scene may lie under it.
        frame = self.app.frame(*self._size)
        self._follow_view()
        if self._sent - self._painted >= _WINDOW:
            return
        assert isinstance(self.app.files, BrowserFileActions)
        changes = self._encoder.changes(frame, **self._status()) | self.app.files.next_transfer()
        if changes or self._handled != self._acknowledged:
            self._acknowledged, self._sent = self._handled, self._sent + 1
            self._send(json.dumps(changes | {"handled": self._handled}, separators=(",", ":")))

    def _follow_view(self) -> None:
        if not self.app.workspace or self._view == (session := self.app.session, session.state):
            return
        if not self._view or self._view[0] is not session:
            self._first_step, session.prepare = self._step + 1, encode_scene
        self._view, self._step = (session, session.state), self._first_step + session.history.position
        if self._on_view:
            self._on_view(session.recorded, session.state)

    def _status(self) -> Json:
        app = self.app
        status = {"keys": list(KEY_BINDINGS), "busy": app.busy, "title": "fedvis", "cursor": ""}
        if app.workspace:
            status["title"] = f"{app.session.run.name} · fedvis"
            if (target := app.workspace.pointer.hovered) and not app.dialog:
                status["cursor"] = "crosshair" if target.drag else "pointer" if target.click else ""
        if app.workspace and not (app.files.job or self._on_view):
            source = None if app.files.source == self._library.source else app.files.source
            with app.errors.contained():
                status["address"] = {"text": self._address_of(app.session.state, source), "step": self._step}
        return status

    def _handle_all(self, batch: tuple[events.Event, ...]) -> None:
        for event in batch:
            with self.app.errors.contained():
                self._handle(event)
        self._handled += 1

    def _handle(self, event: events.Event) -> None:
        app = self.app
        match event:
            case events.Resize(width, height):
                self._size = (
                    min(max(width, _MIN_SIZE[0]), _MAX_SIZE[0]),
                    min(max(height, _MIN_SIZE[1]), _MAX_SIZE[1]),
                )
            case events.Navigate(address):
                self._navigate(address)
            case events.KeyPress(key, ctrl, shift):
                app.press_key(key, ctrl, shift)
            case events.Editing(active):
                app.editing = active
            case events.ControlUse(name, value):
                if (control := self._key(name)) and events.accepts(app.elements[control].content, value):
                    app.use_control(control, value)
            case events.Mouse(over=name):
                self._pointer = replace(PointerEvent(**vars(event)), over=self._key(name))
                app.move_pointer(self._pointer)
            case events.Upload(name, None):
                raise FedvisError(f"{name}: a saved view of 1 MB or more cannot be sent to the server.")
            case events.Upload(name, str(text)) if app.workspace:
                state = ViewDocument(name, text).state(app.session.recorded, app.session.state.member)
                app.session.apply(lambda _: state)

    def _key(self, name: str) -> Key:
        return next((key for key in self.app.elements if element_id(key) == name), ())

    def _navigate(self, address: str) -> None:
        """A link that cannot be followed says why, and opens what the server started with."""
        self._encoder.forget("address")
        self.app.dialog = None
        try:
            document, source = decode_address(address) if address else (None, None)
            self._show(
                source or self._library.source, document.state if document else self._library.initial_view
            )
        except FedvisError:
            if address and not self.app.workspace:
                self._navigate("")
            raise

    def _show(self, source: RunSource | None, view: Callable[[Run], ViewState]) -> None:
        app = self.app
        if app.workspace and source == app.files.source:
            app.session.history.go_to(view(app.session.recorded))
        elif run := self._library.opened(source):
            app.files.source = source
            app.show(run, view(run))
        elif source:
            app.files.open(source, view)
