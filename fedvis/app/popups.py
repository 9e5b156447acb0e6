"""What floats above everything: a tooltip and a notice."""

from typing import NamedTuple

from fedvis.plot import text_metrics
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import faded
from fedvis.plot.scene import Colour, Point, Rect

_LINE_HEIGHT = 16
_PAD = 9


class Notice(NamedTuple):
    text: str
    warning: bool = False


def _wrap(text: str, room: float) -> tuple[list[str], float, float]:
    lines = text_metrics.wrapped(text, room, SMALL)[:40]
    width = min(max(text_metrics.width(line, SMALL) for line in lines), room)
    return lines, width + 2 * _PAD, _LINE_HEIGHT * len(lines) + 12


def _box(canvas: Canvas, rect: Rect, lines: list[str], edge: Colour, has_heading: bool) -> None:
    canvas.box(rect.grown(3), faded((0, 0, 0, 255), 0.16), rounding=9)
    canvas.box(rect, canvas.theme.raised, edge, rounding=6)
    for index, line in enumerate(lines):
        colour = canvas.theme.muted if index and has_heading else canvas.theme.text
        y = rect.top + 14 + _LINE_HEIGHT * index
        canvas.text(rect.left + _PAD, y, line, colour, room=rect.width - 2 * _PAD)


def tooltip(canvas: Canvas, text: str, pointer: Point) -> None:
    """Draw a tooltip beside the pointer, on whichever side has room."""
    lines, width, height = _wrap(text, 440)
    x, y = pointer[0] + 16, pointer[1] + 18
    x = x if x + width < canvas.rect.right else max(x - width - 28, 0)
    y = y if y + height < canvas.rect.bottom else max(y - height - 28, 0)
    _box(canvas, Rect(x, y, x + width, y + height), lines, faded(canvas.theme.muted, 0.5), "\n" in text)


def notice(canvas: Canvas, message: Notice) -> None:
    """Draw a message at the foot of the window."""
    if not message.text:
        return
    lines, width, height = _wrap(message.text, 760)
    x, y = canvas.rect.middle[0] - width / 2, canvas.rect.bottom - 28 - height
    edge = canvas.theme.warning if message.warning else canvas.theme.accent
    _box(canvas, Rect(x, y, x + width, y + height), lines, edge, has_heading=False)
