"""JSON to dataclasses, where a value of the wrong type is refused instead of converted."""

from typing import Any

from cattrs import Converter
from cattrs.preconf.json import make_converter


def strict_converter(**options: Any) -> Converter:
    """Left to itself, cattrs reads null as the text "None", "false" as true, and 1.5 as 1."""
    converter = make_converter(forbid_extra_keys=True, **options)
    converter.register_structure_hook(int, lambda value, _: _whole(value))
    converter.register_structure_hook(bool, lambda value, _: _exactly(bool, value))
    converter.register_structure_hook(str, lambda value, kind: kind(text_of(value)))  # also for a StrEnum
    return converter


def text_of(value: Any) -> str:
    return _exactly(str, value).encode().decode()  # JSON can spell halves of characters, which UTF-8 cannot.


def _whole(value: Any) -> int:
    return int(value) if isinstance(value, float) and value.is_integer() else _exactly(int, value)


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value
