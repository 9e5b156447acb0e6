"""The one error that users are meant to read."""

from enum import StrEnum
from typing import Self


class FedvisError(ValueError):
    """Bad input or usage. The message names the thing, the cause and the way out.

    A command prints it and exits with 2; the window shows it in the panel that met it.
    """


class Lacking(FedvisError):
    """The run is sound, but lacks what a question needs. The message says what to record."""


class Choice(StrEnum):
    """Words that a user picks from, in any letter case. Any other is refused with the list of them."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        for member in cls:
            if member.lower() == str(value).lower():
                return member
        raise FedvisError(f"There is no {cls.__name__.lower()} {value!r}. Choose from: {', '.join(cls)}.")


def missing_extra(extra: str, need: str) -> FedvisError:
    """The error for `need`, a job that takes packages of an optional extra."""
    return FedvisError(
        f"{need} needs the '{extra}' extra, which is not installed.\n"
        f'In the fedvis folder, run: pip install ".[{extra}]"'
    )
