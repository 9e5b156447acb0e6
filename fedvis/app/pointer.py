"""Turns the pointer's position and buttons into hovers, clicks and drags on scenes."""

import math
import time
from dataclasses import dataclass, replace

from fedvis.app.elements import Key
from fedvis.app.session import Session
from fedvis.app.workers import error_message
from fedvis.evaluation.cache import Query
from fedvis.plot.colours import THEMES, faded
from fedvis.plot.scene import Box, Mark, Point, Scene, Target

_DRAG_THRESHOLD = 4  # pixels that a click may wander before it is a drag
_DOUBLE_CLICK_SECONDS, _DOUBLE_CLICK_FRAMES = 0.4, 3  # The frames count on a slow display.


@dataclass(frozen=True)
class PointerEvent:
    position: Point = (-1, -1)  # in the window
    over: Key = ()  # the element under it
    origin: Point = (0, 0)  # where that element's scene begins in the window, after scrolling
    left: bool = False
    right: bool = False
    shift: bool = False
    double: bool | None = None  # A press is a double click's second; None if the front end cannot tell.
    cancelled: bool = False  # This release is no click: it ends a selection of text.

    @property
    def local(self) -> Point:
        return self.position[0] - self.origin[0], self.position[1] - self.origin[1]

    def hit(self, scene: Scene | None, *handlers: str) -> Target | None:
        return scene.hit(*self.local, *handlers) if scene else None


class Pointer:
    def __init__(self, session: Session) -> None:
        self.hovered: Target | None = None
        self.highlighter: Target | None = None  # what it `lights` stands out in every scene
        self.tip = ""
        self._session = session
        self._last: tuple[PointerEvent, Scene | None] = PointerEvent(), None
        self._press: tuple[PointerEvent, Scene | None] | None = None
        self._drag_gesture: object | None = None
        self._last_click: tuple[float, int, Point] | None = None  # its time, frame and position
        self._frame = 0
        self._tip_query: Query | None = None

    def follow(self, event: PointerEvent, scene: Scene | None) -> None:
        """Act on one frame's event, over this scene."""
        (last, last_scene), self._last = self._last, (event, scene)
        self._frame += 1
        if event == last and scene is last_scene:
            return
        if event.left and not last.left:
            self._press, self._drag_gesture = (event, scene), None
        press, self._press = self._press, self._press if event.left else None
        if press and event.position != last.position:
            self._drag(*press, event.position)
        if press and not (event.left or event.cancelled or self._drag_gesture):
            self._click(*press)
        if event.right and not last.right:
            self._trigger(event, scene, "right_click")
        self._hover(event, scene)

    def overlay(self, key: Key, scene: Scene) -> tuple[Mark, ...]:
        """Outline what the pointer is on, and highlight it wherever else it shows."""
        marks: list[Mark] = []
        if self.highlighter:
            marks += [mark for light in scene.lights for mark in light(self.highlighter.lights)]
        if self.hovered and self.hovered.outlined and key == self._last[0].over:
            rect, colour = self.hovered.rect, THEMES[self._session.state.theme].text
            rounding = min(3, rect.width / 2, rect.height / 2)
            marks.append(Box(rect, faded(colour, 0.07), faded(colour, 0.55), rounding, 1))
        return tuple(marks)

    def _trigger(self, event: PointerEvent, scene: Scene | None, handler: str) -> bool:
        """Apply this field of `Target`, and say whether anything under the pointer has it."""
        if target := event.hit(scene, handler):
            self._session.apply(getattr(target, handler))
        return target is not None

    def _drag(self, press: PointerEvent, scene: Scene | None, position: Point) -> None:
        target = press.hit(scene, "drag")
        dragging = self._drag_gesture or math.dist(press.position, position) > _DRAG_THRESHOLD
        if target and target.drag and dragging:
            self._drag_gesture = self._drag_gesture or object()
            action = target.drag(press.local, replace(press, position=position).local)
            self._session.apply(action, self._drag_gesture)

    def _click(self, press: PointerEvent, scene: Scene | None) -> None:
        last, self._last_click = self._last_click, (time.monotonic(), self._frame, press.position)
        if last and self._is_double(*last, press) and self._trigger(press, scene, "double_click"):
            self._last_click = None
        elif not (press.shift and self._trigger(press, scene, "shift_click")):
            self._trigger(press, scene, "click")

    def _is_double(self, when: float, frame: int, position: Point, press: PointerEvent) -> bool:
        if press.double is not None:
            return press.double
        soon = time.monotonic() - when < _DOUBLE_CLICK_SECONDS or self._frame - frame <= _DOUBLE_CLICK_FRAMES
        return soon and math.dist(press.position, position) <= _DRAG_THRESHOLD

    def _hover(self, event: PointerEvent, scene: Scene | None) -> None:
        self.hovered = None if event.left else event.hit(scene, "tip", "click", "drag")
        self.highlighter = event.hit(scene, "lights")
        tip = self.hovered and self.hovered.tip
        if not isinstance(tip, Query):
            self.tip, self._tip_query = tip or "", None
        elif tip != self._tip_query:
            self._tip_query = tip
            self._session.look_up(tip, lambda text: self._set_tip(tip, text))

    def _set_tip(self, query: Query, text: str | Exception) -> None:
        if query == self._tip_query:
            self.tip = text if isinstance(text, str) else error_message(text)
