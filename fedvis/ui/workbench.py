"""An open run on screen: the bars along the top, and the cards of the chosen tab."""

import time
from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from fedvis.charts import lettering
from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.scene import Mark, Rect, Scene
from fedvis.panels.controls import Button
from fedvis.panels.filters import CHIPS, SIDEBAR, SIDEBAR_OPEN
from fedvis.panels.findings import FINDINGS
from fedvis.panels.panel import across, down, placed
from fedvis.panels.tabs import GROUPS, layout_of
from fedvis.panels.toolbar import filter_controls, shared_controls, stepped
from fedvis.queries.scores import evaluated
from fedvis.session.pointer import Pointer, Reading
from fedvis.session.session import Session, Slot
from fedvis.ui.card import Card
from fedvis.ui.painter import Surface
from fedvis.ui.theme import Look
from fedvis.ui.widgets import Command, Row, Widget, row_width
from fedvis.view.state import change
from fedvis.view.words import counted

_MARGIN = 10
_BEAT = 0.6  # seconds an epoch when playing


class Workbench:
    def __init__(
        self, look: Look, parent: int, session: Session, commands: list[Widget], save: Callable[[Slot], None]
    ) -> None:
        self.session, self.pointer = session, Pointer(session)
        self.cards: dict[str, Card] = {}
        self._hidden: dict[str, Card] = {}
        self.playing: object | None = None  # the gesture that all of its steps share
        self._look, self._commands, self._save = look, commands, save
        self._root = dpg.add_child_window(
            border=False, no_scrollbar=True, no_scroll_with_mouse=True, parent=parent
        )
        self._bars = {
            name: Row(look, self._root, session.apply)
            for name in ("tabs", "pages", "window", "shared", "filter")
        }
        self._divider = dpg.add_text("│", color=look.theme.muted, parent=self._root)  # before a tab's pages
        self._name = Surface(look, self._root)
        self._arranged: tuple = ()
        self._overlaid: tuple = ()
        self._beat = 0.0

    @property
    def rows(self) -> list[Row]:
        return [*self._bars.values(), *(row for card in self.cards.values() for row in card.rows)]

    @property
    def _surfaces(self) -> list[Surface]:
        return [self._name, *(surface for card in self.cards.values() for surface in (card.chart, card.hint))]

    def close(self) -> None:
        self.session.close()
        for surface in self._surfaces:
            surface.clear()
        dpg.delete_item(self._root)

    def play(self) -> None:
        """Start, from the beginning if at the end; or stop."""
        self.playing, self._beat = None if self.playing else object(), time.monotonic()
        if self.playing and (epochs := self.session.run.epochs) and self.session.state.epoch == epochs[-1]:
            self.session.apply(change(epoch=epochs[0]), self.playing)

    def read_pointer(self) -> bool:
        x, y = (value / self._look.scale for value in dpg.get_mouse_pos(local=False))
        under = next((surface for surface in self._surfaces if surface.hovered), None)
        left, right = (
            dpg.is_mouse_button_down(button) for button in (dpg.mvMouseButton_Left, dpg.mvMouseButton_Right)
        )
        scene, origin = (under.scene, under.origin) if under else (None, (0.0, 0.0))
        return self.pointer.follow(
            Reading((x, y), scene, origin, left, right, dpg.is_key_down(dpg.mvKey_ModShift))
        )

    def update(self, size: Rect) -> None:
        session = self.session
        if self.playing and not session.busy and time.monotonic() - self._beat > _BEAT:
            before, self._beat = session.state, time.monotonic()
            session.apply(stepped(session.run, 1), self.playing)
            self.playing = self.playing if session.state != before else None
        history = session.history
        arrangement = (
            session.run,
            session.state,
            size,
            self.playing,
            bool(history.past),
            bool(history.future),
            session.busy,
        )
        if arrangement != self._arranged:
            opening, self._arranged = not self._arranged, arrangement
            width, height = self._look.px(size.width, size.height)
            dpg.configure_item(self._root, pos=(0, 0), width=width, height=height)
            self._place_bars(size)
            self._place_cards(size.inset(_MARGIN, 72, _MARGIN, 6))
            if opening:
                session.head_start()
        session.update()
        for name, card in self.cards.items():
            card.show(session.slots[name])
        for row in self.rows:
            row.rest()
        self._overlay()

    def _place_bars(self, size: Rect) -> None:
        run, state, history = self.session.run, self.session.state, self.session.history
        other = "light" if state.theme == "dark" else "dark"
        window: list[Widget] = [
            Command("↶", history.undo if history.past else None, "Undo (Ctrl+Z)"),
            Command("↷", history.redo if history.future else None, "Redo (Ctrl+Y)"),
            Button("◐", change(theme=other), f"The {other} theme (T)"),
            *self._commands,
        ]
        names = [
            Command(title, partial(self._go, next(iter(group))), lit=state.tab in group, quiet=True)
            for title, group in GROUPS.items()
        ]
        group = next((group for group in GROUPS.values() if state.tab in group and len(group) > 1), {})
        pages = [
            Command(text, partial(self._go, n), lit=n == state.tab, quiet=True) for n, text in group.items()
        ]
        right = size.right - _MARGIN
        self._bars["window"].show(window, right - row_width(window), 8)
        self._bars["tabs"].show(names, _MARGIN, 8)
        self._bars["pages"].show(pages, left := _MARGIN + row_width(names) + 26, 8)
        dpg.configure_item(self._divider, show=bool(pages), pos=self._look.px(left - 18, 8))
        play = Command(
            "Pause" if self.playing else "Play",
            self.play,
            "Go through the epochs (Space)",
        )
        shared, filters = (
            [*[play] * (len(run.epochs) > 1), *shared_controls(run, state)],
            filter_controls(run, state),
        )
        self._bars["shared"].show(shared, _MARGIN, 42)
        self._bars["filter"].show(filters, right - row_width(filters), 42)
        room = Rect(left + row_width(pages), 8, right - row_width(window), 32).inset(12, 0, 12, 0)
        self._name.place(room)
        self._name.show(self._run_name(room))

    def _go(self, name: str) -> None:
        self.session.apply(change(tab=name))

    def _run_name(self, room: Rect) -> Scene:
        run, canvas = self.session.run, Canvas(int(room.width), room.height, self._look.theme, {})
        counts = (
            (evaluated(run), "instance", None),
            (len(run.parties), "party", "parties"),
            (len(run.epochs), "epoch", None),
        )
        about = ", ".join(counted(*count) for count in counts)
        right = canvas.rect.right
        if not run.finished:
            right = (
                canvas.text(right, 12, "unfinished", canvas.theme.warning, size=11, at="right middle").left
                - 10
            )
        if lettering.width(f"{about} {lettering.showable(run.name)}", 12) < right:
            right = canvas.note(right, 12, about, at="right middle").left - 10
        canvas.text(right, 12, run.name, bold=True, at="right middle", room=right)
        canvas.target(
            canvas.rect, tip="\n".join([run.name, about, *run.notes.get("mapping", ())]), outlined=False
        )
        return canvas.scene()

    def _place_cards(self, room: Rect) -> None:
        run, state = self.session.run, self.session.state
        layout = layout_of(state.tab)(run, state)
        if SIDEBAR_OPEN.of(state):
            layout = across((1, layout), (236, SIDEBAR))
        places = list(placed(down((22, CHIPS), (1, layout), (22, FINDINGS)), room, gap=7))
        for name in self.cards.keys() - {panel.name for panel, _ in places}:
            self._hidden[name] = self.cards.pop(name)
            self._hidden[name].hide()
        for panel, _ in places:
            if panel.name in self._hidden:
                self.cards[panel.name] = self._hidden.pop(panel.name)
            elif panel.name not in self.cards:
                self.cards[panel.name] = Card(self._look, self._root, self.session, self._save)
        self.session.arrange([(panel, *self.cards[panel.name].place(panel, rect)) for panel, rect in places])

    def _overlay(self) -> None:
        """Outline what the pointer is on, and light it wherever else it shows."""
        hovered, lit, surfaces = self.pointer.hovered, self.pointer.lit, self._surfaces
        if (now := (hovered, lit, [surface.scene for surface in surfaces])) == self._overlaid:
            return
        self._overlaid = now
        for surface in surfaces:
            marks: list[Mark] = []
            if surface.scene and lit is not None:
                marks += [mark for light in surface.scene.lights for mark in light(lit)]
            if hovered and hovered.outlined and surface.hovered:
                canvas = Canvas(1, 1, self._look.theme, {})
                canvas.box(hovered.rect, faded(canvas.theme.text, 0.07), faded(canvas.theme.text, 0.55), 3)
                marks += canvas.marks
            surface.overlay.paint(tuple(marks))
