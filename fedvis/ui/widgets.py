"""Rows of the toolkit's widgets, kept equal to a list of `Control`s."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dearpygui.dearpygui as dpg

from fedvis.charts import lettering
from fedvis.charts.canvas import NORMAL
from fedvis.charts.scene import Step
from fedvis.panels.controls import Button, Choice, Control, Number, Slider, TextBox, Toggle
from fedvis.ui.theme import CONTROL_HEIGHT, Look, label

_GAP = 6
_WIDEST_CHOICE = 170


@dataclass(frozen=True)
class Command:
    """A button that acts on the window, not on the view state."""

    name: str
    run: Callable[[], None] | None
    tip: str = ""
    lit: bool = False
    quiet: bool = False


Widget = Control | Command


def _labels(choice: Choice) -> list[str]:
    """The toolkit tells options apart by their text alone."""
    labels: dict[str, None] = {}
    for text in map(label, choice.labels or map(str, choice.options)):
        while text in labels:
            text += " "
        labels[text] = None
    return list(labels)


def _number_format(value: float) -> str:
    """The toolkit rounds what is dragged or typed to this too, so it has more digits near the ends."""
    return (
        ""
        if isinstance(value, int)
        else " %.3g"
        if 0.01 < value < 0.99 and value == round(value, 3)
        else " %.7g"
    )


def _width(widget: Widget) -> float:
    name = lettering.width(lettering.showable(widget.name), NORMAL)
    match widget:
        case Choice():
            longest = max(lettering.width(text, NORMAL) for text in _labels(widget)[:50])
            return min(longest + 18 + CONTROL_HEIGHT, _WIDEST_CHOICE)
        case Number():
            return name + 2 * CONTROL_HEIGHT + 30 + 7 * len(str(widget.high))
        case Slider() | TextBox():
            return widget.width
        case Toggle():
            return name + CONTROL_HEIGHT + 8
    return max(name + 17, CONTROL_HEIGHT)


def _caption(widget: Widget) -> float:
    """The room that its name takes before it."""
    return lettering.width(lettering.showable(widget.name), NORMAL) + 6 if isinstance(widget, Number) else 0


def row_width(widgets: Sequence[Widget]) -> float:
    return sum(_width(widget) + _GAP for widget in widgets) - _GAP if widgets else 0


class Row:
    def __init__(self, look: Look, parent: int, apply: Callable[[Step, Hashable], None]) -> None:
        self.items: dict[str, int] = {}
        self._look, self._parent, self._apply = look, parent, apply
        self._widgets: dict[str, Widget] = {}
        self._captions: dict[str, int] = {}
        self._gesture = object()

    def show(self, widgets: Sequence[Widget], left: float, top: float, right: float = 1e9) -> float:
        """Lay out from the left, wrapping at `right`. Returns where the last row ends."""
        before, self._widgets = self._widgets, {widget.name: widget for widget in widgets}
        for name, old in before.items():
            if type(self._widgets.get(name)) is not type(old):
                dpg.delete_item(self.items.pop(name))
                if isinstance(old, Number):
                    dpg.delete_item(self._captions.pop(name))
        x = left
        for widget in widgets:
            if x > left and x + _width(widget) > right:
                x, top = left, top + CONTROL_HEIGHT + 4
            if widget.name not in self.items:
                self.items[widget.name] = self._create(widget)
            self._update(widget, self.items[widget.name])
            if isinstance(widget, Number):
                dpg.configure_item(self._captions[widget.name], pos=self._look.px(x, top))
            dpg.configure_item(self.items[widget.name], pos=self._look.px(x + _caption(widget), top))
            x += _width(widget) + _GAP
        return top + CONTROL_HEIGHT

    @property
    def tip(self) -> str:
        return next(
            (self._widgets[name].tip for name, item in self.items.items() if dpg.is_item_hovered(item)), ""
        )

    @property
    def typing(self) -> bool:
        boxes = (
            item
            for name, item in self.items.items()
            if isinstance(self._widgets[name], TextBox | Number | Slider)
        )
        return any(dpg.is_item_active(item) for item in boxes)

    def rest(self) -> None:
        """End the gesture, unless a widget is still being dragged or typed in."""
        if not self.typing:
            self._gesture = object()

    def _create(self, widget: Widget) -> int:
        name = widget.name
        common = {"parent": self._parent, "callback": lambda _, value: self._changed(name, value)}
        match widget:
            case Choice():
                return dpg.add_combo(height_mode=dpg.mvComboHeight_Large, **common)
            case Number():
                self._captions[name] = dpg.add_text(label(name), parent=self._parent)
                return dpg.add_input_int(**common)
            case Slider(value=int()):
                return dpg.add_slider_int(no_input=True, **common)
            case Slider():
                return dpg.add_slider_float(clamped=True, **common)
            case TextBox():
                return dpg.add_input_text(hint=label(name), **common)
            case Toggle():
                return dpg.add_checkbox(label=label(name), **common)
        return dpg.add_button(label=label(name), **common)

    def _update(self, widget: Widget, item: int) -> None:
        (width,) = self._look.px(_width(widget))
        match widget:
            case Choice():
                labels = _labels(widget)
                dpg.configure_item(item, items=labels, width=width)
                dpg.set_value(
                    item, labels[widget.options.index(widget.value)] if widget.value in widget.options else ""
                )
            case Number():
                dpg.configure_item(item, width=width - self._look.px(_caption(widget))[0])
                dpg.set_value(item, int(widget.value))
            case Slider():
                text = label(widget.text).replace("%", "%%") + _number_format(widget.value)
                dpg.configure_item(
                    item, min_value=widget.low, max_value=widget.high, format=text, width=width
                )
                dpg.set_value(item, widget.value)
            case TextBox():
                dpg.configure_item(item, width=width)
                dpg.set_value(item, lettering.showable(widget.value))
            case Toggle():
                dpg.set_value(item, bool(widget.value))
            case Button() | Command():
                works, quiet = (
                    (widget.run, widget.quiet) if isinstance(widget, Command) else (widget.click, False)
                )
                dpg.configure_item(item, enabled=works is not None, width=width)
                dpg.bind_item_theme(item, self._look.lit if widget.lit else self._look.quiet if quiet else 0)

    def _changed(self, name: str, value: Any) -> None:
        match widget := self._widgets.get(name):
            case Command(run=run) if run:
                run()
            case Button(click=click) if click:
                self._apply(click, None)
            case Choice() if value in _labels(widget):
                self._apply(
                    lambda state: widget.put(state, widget.options[_labels(widget).index(value)]), None
                )
            case Number():
                self._apply(
                    lambda state: widget.put(state, min(max(value, widget.low), widget.high)), self._gesture
                )
                self._update(widget, self.items[name])  # A value out of range may leave the state as it was.
            case Slider() | TextBox() | Toggle():
                self._apply(lambda state: widget.put(state, value), self._gesture)
