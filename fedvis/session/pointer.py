"""Turns the pointer's position and buttons into hovers, clicks and drags on scenes."""

import math
import time
from dataclasses import dataclass
from typing import Any

from fedvis.charts.scene import Point, Scene, Target
from fedvis.queries.cache import Query
from fedvis.session.session import Session

_SLOP = 4  # pixels that a click may wander before it is a drag
_DOUBLE = 0.4  # seconds between two clicks that make a double click; on a slow display, three frames


@dataclass(frozen=True)
class Reading:
    """The pointer in one frame."""

    position: Point
    scene: Scene | None  # the one under it
    origin: Point  # of that scene
    left: bool
    right: bool
    shift: bool

    @property
    def local(self) -> Point:
        return self.position[0] - self.origin[0], self.position[1] - self.origin[1]

    def hit(self, *abilities: str) -> Target | None:
        return self.scene.hit(*self.local, *abilities) if self.scene else None


class Pointer:
    def __init__(self, session: Session) -> None:
        self.hovered: Target | None = None
        self.tip = ""
        self.lit: Any = None
        self._session = session
        self._last = Reading((-1, -1), None, (0, 0), False, False, False)
        self._press: Reading | None = None
        self._dragging = False
        self._gesture = object()
        self._clicked: tuple[float, Point] = (0, (0, 0))
        self._frames = 0  # since the last click
        self._asked: Query | None = None

    def follow(self, now: Reading) -> bool:
        """Act on a frame's reading. Says whether anything has changed."""
        last, self._last = self._last, now
        self._frames += 1
        if now == last:
            return False
        if now.left and not last.left:
            self._press, self._dragging, self._gesture = now, False, object()
        if self._press and now.position != last.position:
            self._drag(self._press, now)
        if self._press and not now.left:
            if not self._dragging:
                self._click(self._press)
            self._press = None
        if now.right and not last.right:
            self._use(now, "right_click")
        self._hover(now)
        return True

    def _use(self, reading: Reading, *abilities: str) -> bool:
        """Apply the first of these abilities that something under the pointer has."""
        for ability in abilities:
            if target := reading.hit(ability):
                self._session.apply(getattr(target, ability))
                return True
        return False

    def _drag(self, press: Reading, now: Reading) -> None:
        if (target := press.hit("drag")) and (
            self._dragging or math.dist(press.position, now.position) > _SLOP
        ):
            assert target.drag
            self._dragging = True
            here = now.position[0] - press.origin[0], now.position[1] - press.origin[1]
            self._session.apply(target.drag(press.local, here), gesture=self._gesture)

    def _click(self, press: Reading) -> None:
        (when, where), self._clicked = self._clicked, (time.monotonic(), press.position)
        soon, self._frames = self._clicked[0] - when < _DOUBLE or (when and self._frames <= 3), 0
        again = soon and math.dist(where, press.position) <= _SLOP
        if again and self._use(press, "double_click"):
            self._clicked = (0, where)
        else:
            self._use(press, *(["shift_click"] if press.shift else []), "click")

    def _hover(self, now: Reading) -> None:
        self.hovered = None if now.left else now.hit("tip", "click", "drag")
        self.lit = (lighting := now.hit("lights")) and lighting.lights
        tip = self.hovered and self.hovered.tip
        if not isinstance(tip, Query):
            self.tip, self._asked = tip or "", None
        elif tip != self._asked:
            self._asked = tip
            self._session.look_up(tip, lambda text: self._told(tip, text))

    def _told(self, question: Query, text: str | Exception) -> None:
        if question == self._asked:
            self.tip = text if isinstance(text, str) else ""
