"""One panel on screen: its title, controls, hint and chart. A panel with no title is a bare strip."""

import time
from functools import lru_cache, partial

from fedvis.app.commands import applying
from fedvis.app.elements import CommandButton, Element, Elements, Key, Pane, SceneView, Text, row, row_width
from fedvis.app.screen import enlarge, enlarged
from fedvis.app.session import PanelSlot, Session
from fedvis.app.workers import ErrorBoundary
from fedvis.errors import FedvisError
from fedvis.features.panel import Lane, Panel
from fedvis.plot.canvas import NORMAL, SMALL, Canvas
from fedvis.plot.colours import THEMES, Theme, faded
from fedvis.plot.scene import Mark, Rect, Scene
from fedvis.plot.text_metrics import shortened, width, wrapped

_PAD, _TOP = 12, 7
_CORNER = 70  # the width of the buttons in the corner
_PROGRESS_DELAY = 0.2  # seconds before a panel says that it is updating


class Card:
    """A card is laid out once for each view state. `elements` adds what changes while the panel works."""

    def __init__(self, key: Key, panel: Panel, rect: Rect, session: Session, errors: ErrorBoundary) -> None:
        self._key, self._session, self._width = key, session, rect.width
        self._header = {key: Element(rect, Pane("card" if panel.title else "plain"))}
        self._chart = self._hint = Rect(0, 0, rect.width, rect.height)
        if panel.title:
            title = f"{panel.title}, all sites" if session.ignores_site(panel) else panel.title
            title = shortened(title, rect.width - _PAD - _CORNER, NORMAL, True)
            self._header |= row(key, [Text(title, "bold")], _PAD, _TOP)
            with errors.contained():
                self._header |= self._controls(panel, title)
            top = max(element.rect.bottom for name, element in self._header.items() if name != key) + 2
            room = max(rect.width - 2 * _PAD, 1)
            self._hint = Rect(_PAD, top, _PAD + room, top + 2 + 16 * len(wrapped(panel.hint, room, SMALL)))
            self._chart = self._chart.inset(_PAD, self._hint.bottom + 3, _PAD, 9)
        self.chart_size = max(int(self._chart.width), 40), max(int(self._chart.height), 20)

    def _controls(self, panel: Panel, title: str) -> Elements:
        """Put the controls beside the title if they fit there, or else below it."""
        try:
            controls = list(panel.controls(self._session.run, self._session.state))
        except FedvisError:  # The chart says what is wrong.
            return {}
        left = self._width - _CORNER - row_width(controls)
        if left >= _PAD + width(title, NORMAL, True) + 8:
            return row(self._key, controls, left, _TOP)
        return row(self._key, controls, _PAD, 33, self._width - _PAD)

    def elements(self, slot: PanelSlot, status: str, share: float) -> Elements:
        theme, elements = THEMES[self._session.state.theme], dict(self._header)
        veil = _veil(slot, status, theme) if status and not slot.panel.title else ()
        # A scrollbar lies in the padding.
        elements[*self._key, "#chart"] = Element(self._chart.inset(right=-10), SceneView(slot.scene, veil))
        if slot.panel.title:
            hint = _hint(self._hint, slot.panel.hint, status, share, theme)
            elements[*self._key, "#hint"] = Element(self._hint, SceneView(hint))
            buttons = [_work_button(slot, bool(status)), self._size_button(slot.panel)]
            elements |= row(self._key, buttons, self._width - 6 - row_width(buttons), _TOP)
        return elements

    def _size_button(self, panel: Panel) -> CommandButton:
        if enlarged(self._session.state) == panel.name:
            return CommandButton("↙", applying(partial(enlarge, "")), "Back (Esc)", style="flat")
        return CommandButton("↗", applying(partial(enlarge, panel.name)), "Enlarge", style="flat")


def _work_button(slot: PanelSlot, working: bool) -> CommandButton:
    """While slow work is under way there is no chart to save, so that button's place is free."""
    if slot.cancelled:
        return CommandButton("↻", lambda app: app.session.restart(slot), "Start again", lit=True)
    if working and slot.panel.lane is Lane.SLOW:
        return CommandButton("✕", lambda app: app.session.cancel(slot), "Cancel", lit=True)
    return CommandButton("↓", lambda app: app.files.save_chart(slot), "Save as a figure", style="flat")


def _veil(slot: PanelSlot, status: str, theme: Theme) -> tuple[Mark, ...]:
    """A strip has no line for a hint, so what is out of date fades, and the status lies over it."""
    canvas = Canvas(slot.width, slot.height, theme, {})
    (x, y), reach = canvas.rect.middle, width(status, SMALL) / 2 + 10
    canvas.box(canvas.rect, faded(theme.background, 0.65))
    canvas.box(Rect(x - reach, y - 10, x + reach, y + 10), theme.raised, rounding=10)
    canvas.text(x, y, status, theme.accent, at="centre")
    return tuple(canvas.marks)


@lru_cache(64)
def _hint(rect: Rect, hint: str, status: str, share: float, theme: Theme) -> Scene:
    canvas = Canvas(rect.width, rect.height, theme, {})
    if status:
        canvas.text(0, 7, status, theme.accent, room=rect.width)
        canvas.box(Rect(0, 16, max(rect.width * share, 24), 18), theme.accent, rounding=1)
    else:
        canvas.paragraph(canvas.rect.inset(top=1), hint, theme.muted, SMALL)
    return canvas.scene()


def progress(slot: PanelSlot) -> tuple[str, float]:
    """Give the status of a panel that has been at work for a while, and the share that is done."""
    waited = time.monotonic() - slot.job.requested_at if slot.job else 0
    if not slot.job or waited <= _PROGRESS_DELAY:
        return "", 0
    activity, share = slot.job.progress or ("Updating" if slot.scene else "Preparing", 0)
    if share:
        return f"{activity}… {share:.0%}", round(share, 2)
    return (f"{activity}… {waited:.0f} s" if waited > 2 else f"{activity}…"), 0
