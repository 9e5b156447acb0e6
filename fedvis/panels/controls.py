"""The controls that a panel can ask for. Each holds its value; `put` makes the state with a new one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
    """It moves in whole steps if its value is an int."""

    name: str
    value: float
    low: float
    high: float
    put: Put
    text: str  # shown on it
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


def chosen(setting: Setting, state: ViewState, options: Sequence[Any]) -> Any:
    """A setting's value, or the first option if this run does not offer it."""
    return setting.of(state) if setting.of(state) in options else options[0]


def choice(setting: Setting, state: ViewState, options: Sequence[Any], tip: str = "") -> Choice:
    return Choice(setting.name, chosen(setting, state, options), tuple(options), setting.put, tip=tip)
