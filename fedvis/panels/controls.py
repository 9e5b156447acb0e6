"""The controls that a panel can ask for. Each holds its value; `put` makes the state with a new one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedvis.charts.scene import Step
from fedvis.view.state import Setting, ViewState

Put = Callable[[ViewState, Any], ViewState]


@dataclass(frozen=True)
class Choice:
    name: str
    value: Any
    options: tuple[Any, ...]
    put: Put
    labels: tuple[str, ...] = ()  # by default, the options as text
    tip: str = ""


@dataclass(frozen=True)
class Number:
    """A box between a minus and a plus button, labelled with its name."""

    name: str
    value: int
    low: int
    high: int
    put: Put
    tip: str = ""


@dataclass(frozen=True)
class Slider:
    """Labelled with its name. It moves in whole steps if its value is an int."""

    name: str
    value: float
    low: float
    high: float
    put: Put
    text: str  # its value, as shown beside it
    width: int = 150
    tip: str = ""


@dataclass(frozen=True)
class TextBox:
    name: str  # shown while it is empty
    value: str
    put: Put
    width: int = 150
    tip: str = ""


@dataclass(frozen=True)
class Toggle:
    name: str
    value: bool
    put: Put
    tip: str = ""


@dataclass(frozen=True)
class Button:
    name: str
    click: Step | None  # None greys it out
    lit: bool = field(default=False, kw_only=True)  # it stands for the present state
    tip: str = ""


Control = Choice | Number | Slider | TextBox | Toggle | Button


def into(name: str) -> Put:
    """Puts the new value into this field of the state."""
    return lambda state, value: replace(state, **{name: value})


def chosen(setting: Setting, state: ViewState, options: Sequence[Any]) -> Any:
    """A setting's value; or, if this run does not offer that, its default or else the first option."""
    return next((each for each in (setting.of(state), setting.default) if each in options), options[0])


def choice(
    setting: Setting,
    state: ViewState,
    options: Sequence[Any],
    tip: str = "",
    label: Callable[[Any], str] = str,
) -> Choice:
    labels = tuple(map(label, options))
    return Choice(setting.name, chosen(setting, state, options), tuple(options), setting.put, labels, tip)
