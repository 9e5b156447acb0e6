"""One panel on screen: its title, controls, hint and chart."""

import time
from collections.abc import Callable

import dearpygui.dearpygui as dpg

from fedvis.charts import lettering
from fedvis.charts.canvas import NORMAL, Canvas
from fedvis.charts.scene import Rect, Scene
from fedvis.errors import FedvisError
from fedvis.panels.panel import Lane, Panel
from fedvis.session.session import Session, Slot
from fedvis.ui.painter import Surface
from fedvis.ui.theme import Look, label
from fedvis.ui.widgets import Command, Row, Widget, row_width

_PAD = 12
_PATIENCE = 0.2  # seconds before a panel says that it is updating


class Card:
    """A panel with no title is a bare strip."""

    def __init__(self, look: Look, parent: int, session: Session, save: Callable[[Slot], None]) -> None:
        self._look, self._session, self._save = look, session, save
        self._window = dpg.add_child_window(
            border=False, no_scrollbar=True, no_scroll_with_mouse=True, parent=parent
        )
        self._title = dpg.add_text("", parent=self._window)
        dpg.bind_item_font(self._title, look.bold)
        self.controls, self._extras = (Row(look, self._window, session.apply) for _ in range(2))
        self.hint, self.chart = Surface(look, self._window), Surface(look, self._window)
        self._said: tuple = ()
        self._width = 0.0

    def place(self, panel: Panel, rect: Rect) -> tuple[int, int]:
        """Lay the card out for the present state, and give the size of its chart."""
        look, self._width = self._look, rect.width
        left, top, width, height = look.px(rect.left, rect.top, rect.width, rect.height)
        dpg.configure_item(
            self._window, pos=(left, top), width=max(width, 1), height=max(height, 1), show=True
        )
        body = Rect(0, 0, rect.width, rect.height)
        if panel.title:
            dpg.bind_item_theme(self._window, look.card)
            dpg.set_value(self._title, label(panel.title))
            dpg.configure_item(self._title, pos=look.px(_PAD, 7))
            bottom = self._place_controls(panel, rect.width)
            self.hint.place(Rect(_PAD, bottom + 2, rect.width - _PAD, bottom + 20))
            body = body.inset(_PAD, bottom + 23, _PAD, 9)
        else:
            self.hint.place(Rect(rect.width, 0, rect.width + 1, 1))
        self.chart.place(body.inset(right=-10))  # A scrollbar lies in the padding.
        return max(int(body.width), 40), max(int(body.height), 20)

    def _place_controls(self, panel: Panel, width: float) -> float:
        try:
            controls = list(panel.controls(self._session.run, self._session.state))
        except FedvisError:  # The chart says what is wrong.
            controls = []
        right = width - _PAD - 24 - (66 if panel.lane is Lane.SLOW else 0)
        if row_width(controls) <= right - _PAD - lettering.width(panel.title, NORMAL, True) - 10:
            return self.controls.show(controls, right - row_width(controls), 7)
        return self.controls.show(controls, _PAD, 33, width - _PAD)

    def show(self, slot: Slot) -> None:
        self.chart.show(slot.scene)
        if not slot.panel.title:
            return
        waited = time.monotonic() - slot.job.asked if slot.job else 0
        job = slot.job if waited > _PATIENCE else None
        doing, share = job.progress or ("Updating" if slot.scene else "Preparing", 0) if job else ("", 0)
        doing += "…" * bool(job) + (f" {share:.0%}" if share else f" {waited:.0f} s" if waited > 2 else "")
        said = slot.panel, self._width, self._look.theme, doing, round(share, 2), slot.stopped
        if said != self._said:
            self._said = said
            self.hint.show(self._hint(slot.panel.hint, doing, share))
            extras: list[Widget] = [
                Command("↓", lambda: self._save(slot), "Save as PNG, SVG or PDF", quiet=True)
            ]
            if slot.panel.lane is Lane.SLOW and (job or slot.stopped):
                extras.insert(0, Command("Cancel" if job else "Again", lambda: self._session.stop(slot)))
            self._extras.show(extras, self._width - 6 - row_width(extras), 7)

    def _hint(self, hint: str, doing: str, share: float) -> Scene:
        canvas = Canvas(max(self._width - 2 * _PAD, 1), 18, self._look.theme, {})
        if doing:
            canvas.text(
                0,
                7,
                doing,
                canvas.theme.accent,
                size=11,
                room=canvas.rect.width,
            )
            canvas.box(Rect(0, 16, max(canvas.rect.width * share, 24), 18), canvas.theme.accent, rounding=1)
        else:
            canvas.note(0, 7, hint, room=canvas.rect.width)
            canvas.target(
                canvas.rect,
                tip=hint if lettering.width(hint, 11) > canvas.rect.width else None,
                outlined=False,
            )
        return canvas.scene()

    @property
    def rows(self) -> tuple[Row, Row]:
        return self.controls, self._extras

    def hide(self) -> None:
        """Until it is placed again. The toolkit never frees a deleted window, so cards are used again."""
        self.hint.clear()
        self.chart.clear()
        self._said = ()
        dpg.hide_item(self._window)
