"""The RUN argument and the mapping options, which every command that reads a run shares."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvis.cli.terminal import printable
from fedvis.importers.options import Options, flag
from fedvis.importers.sources import Source

Command = Callable[..., None]

_HELP = "A run, or results to import as they are. Several runs are set side by side."


def takes_run(command: Command) -> Command:
    """Give `command` the opened `Run` as its first argument, and print how an import was mapped."""

    return _with_source(command, lambda source: source.open(print_mapping), required=True)


def takes_source(command: Command) -> Command:
    """Give `command` a `Source` that is not yet opened as its first argument; None if no path was given."""
    return _with_source(command, lambda source: source if source.paths else None, required=False)


def print_mapping(lines: list[str]) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def _with_source(command: Command, prepare: Callable[[Source], object], required: bool) -> Command:
    def parameter(name: str, annotation: object, default: object = None) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    @functools.wraps(command)
    def wrapped(paths: list[Path] | None, **arguments: Any) -> None:
        options = Options(**{option.name: arguments.pop(option.name) for option in fields(Options)})
        command(prepare(Source(tuple(paths or ()), options)), **arguments)

    argument = typer.Argument(metavar="RUN..." if required else "[RUN]...", help=_HELP, show_default=False)
    parameters = [
        parameter(
            "paths", Annotated[list[Path] | None, argument], inspect.Parameter.empty if required else None
        )
    ]
    # The first annotation may name a class that is imported for type checkers only.
    command.__annotations__.pop(next(iter(inspect.signature(command).parameters)), None)
    for own in list(inspect.signature(command, eval_str=True).parameters.values())[1:]:
        parameters.append(parameter(own.name, own.annotation, own.default))
    for option in fields(Options):
        spelled = typer.Option(flag(option.name), help=option.metadata["help"], show_default=False)
        parameters.append(parameter(option.name, Annotated[str | None, spelled]))
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapped
