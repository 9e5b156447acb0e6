"""What a front end shows: panes, scenes, text and controls, each with a key and a rectangle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from fedvis.features.panel import Control, Dropdown, Number, Slider, TextBox, Toggle
from fedvis.plot.canvas import NORMAL
from fedvis.plot.scene import Mark, Rect, Scene
from fedvis.plot.text_metrics import width

if TYPE_CHECKING:
    from fedvis.app.application import Application

CONTROL_HEIGHT = 24
GAP = 6
_MAX_DROPDOWN_WIDTH = 170


@dataclass(frozen=True)
class Pane:
    """A pane holds the elements whose keys extend its own, and takes the pointer from what it covers."""

    style: Literal["plain", "scrolling", "card", "dialog", "backdrop"] = "plain"


@dataclass(frozen=True)
class SceneView:
    """A scene scrolls if it is taller than its view. The overlay changes without a repaint of the scene."""

    scene: Scene | None
    overlay: tuple[Mark, ...] = ()


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["plain", "bold", "muted", "warning"] = "plain"
    width: float = 0  # the room that it takes in a row, if not that of its text


@dataclass(frozen=True)
class CommandButton:
    """This button acts on the application, whereas a panel's `Button` only changes the view state."""

    name: str
    run: Callable[[Application], None] | None  # None disables it
    tip: str = ""
    lit: bool = False  # it stands for the present state
    style: Literal["plain", "flat", "list item"] = "plain"
    width: float = 0  # the room that it takes in a row, if not that of its name


Widget = Control | CommandButton | Text
Key = tuple[str, ...]  # the key of its pane, then a control's name, or a word that begins with "#"


class Element(NamedTuple):
    rect: Rect  # within its pane
    content: Pane | SceneView | Widget
    autofocus: bool = False  # it takes the keyboard when it appears


Elements = dict[Key, Element]  # a pane comes before what it holds


def option_labels(dropdown: Dropdown) -> Sequence[str]:
    return dropdown.labels or [str(option) for option in dropdown.options]


def _with_captions(widget: Widget) -> list[tuple[Widget, float]]:
    """Give a widget and the text on either side of it, each with its width."""
    if isinstance(widget, Text):
        return [(widget, widget.width or width(widget.text, NORMAL))]
    name = width(widget.name, NORMAL)
    match widget:
        case Dropdown():
            longest = max(width(label, NORMAL) for label in option_labels(widget)[:50])
            return [(widget, min(longest + 18 + CONTROL_HEIGHT, _MAX_DROPDOWN_WIDTH))]
        case Number():
            return [(Text(widget.name), name), (widget, 2 * CONTROL_HEIGHT + 24 + 7 * len(str(widget.high)))]
        case Slider():  # The value has room to spare, so that nothing moves as it changes.
            value = Text(widget.text), max(width(widget.text, NORMAL) + GAP, 40)
            return [(Text(widget.name), name), (widget, widget.width), value]
        case TextBox() | CommandButton() if widget.width:
            return [(widget, widget.width)]
        case Toggle():
            return [(widget, name + CONTROL_HEIGHT + 8)]
    return [(widget, max(name + 17, CONTROL_HEIGHT))]


def row_width(widgets: Sequence[Widget]) -> float:
    return max(sum(room + GAP for widget in widgets for _, room in _with_captions(widget)) - GAP, 0)


def narrowed(widgets: Sequence[Widget], excess: float) -> list[Widget]:
    """Take `excess` off the width of a row, from each slider and text box in proportion, and at most half."""
    elastic = sum(widget.width for widget in widgets if isinstance(widget, Slider | TextBox))
    share = min(max(1 - excess / (elastic or 1), 0.5), 1)
    return [replace(w, width=int(w.width * share)) if isinstance(w, Slider | TextBox) else w for w in widgets]


def row(pane: Key, widgets: Sequence[Widget], left: float, top: float, right: float = 1e9) -> Elements:
    """Lay widgets out from the left, and wrap at `right`."""
    elements, x = {}, left
    for widget in widgets:
        if x > left and x + row_width([widget]) > right:
            x, top = left, top + CONTROL_HEIGHT + 4
        for part, room in _with_captions(widget):
            name = f"#{x:.0f},{top:.0f}" if isinstance(part, Text) else part.name
            if isinstance(part, CommandButton) and part.style == "list item":
                room = right - x
            elif isinstance(part, TextBox | Dropdown):
                room = min(room, right - x)
            elements[*pane, name] = Element(Rect(x, top, x + room, top + CONTROL_HEIGHT), part)
            x += room + GAP
    return elements
