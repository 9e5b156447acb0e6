"""The RUN argument and the mapping options, which every command that reads a run shares."""

import functools
import glob
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from fedvis.cli.terminal import printable
from fedvis.errors import FedvisError
from fedvis.importers.options import AmbiguousSource, Options, Plan, flag
from fedvis.importers.sources import RunSource
from fedvis.sample import DEFAULT_SAMPLE, SAMPLES, sample_path

Command = Callable[..., None]
Result = TypeVar("Result")

_SHELL_EXPANDS = os.name != "nt"
_SAMPLE = "--sample"
_ABOUT_RUN = (
    "RUN is a run, or a file or folder of your own results; several are set side by side. "
    "The options that correct how results are read work here too: see fedvis import --help."
)


class RunCommand(TyperCommand):
    """A command whose `--sample` may go without a name. Typer has no option whose value is optional."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_name(word: str) -> bool:
            return word in SAMPLES or not (word.startswith("-") or os.path.lexists(word))

        pairs = pairwise([*args, "-"])
        words = [f"{word}=" if word == _SAMPLE and not is_name(after) else word for word, after in pairs]
        return super().parse_args(ctx, words)


def takes_run(command: Command) -> Command:
    """Give `command` the opened `Run` as its first argument, and print how an import was mapped."""
    return _with_source(command, "RUN...", lambda source: asking(source, lambda s: s.open(print_mapping)))


def takes_source(command: Command) -> Command:
    """Give `command` an unopened `RunSource` as its first argument; None if no path was given."""
    return _with_source(command, "[RUN]...", lambda source: source if source.paths else None)


def imports_source(command: Command) -> Command:
    """Give `command` a `RunSource` as its first argument. Only its help lists the mapping options."""
    return _with_source(command, "SOURCE...", lambda source: source, shown=True)


def print_mapping(lines: list[str]) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def asking(source: RunSource, use: Callable[[RunSource], Result]) -> Result:
    """Return `use(source)`. In a terminal, let the user pick a reading of an ambiguous source."""
    while True:
        try:
            return use(source)
        except AmbiguousSource as error:
            if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
                raise
            readings = {str(number): reading for number, reading in enumerate(error.readings, 1)}
            print_mapping(
                [error.question, *(f"  {n}. {r.description}: {r.options}" for n, r in readings.items())]
            )
            answer = "?"
            while answer and answer not in readings:
                print(
                    "Which holds? Type its number, or nothing to stop: ", end="", file=sys.stderr, flush=True
                )
                answer = sys.stdin.readline().strip()
            if not answer:
                raise
            source = replace(source, options=source.options.updated(readings[answer].options))


def _expanded(typed: str) -> list[Path]:
    """The paths that a RUN stands for. The shells of Windows leave `~`, variables and wildcards to us."""
    if _SHELL_EXPANDS or os.path.lexists(typed):
        return [Path(typed)]
    pattern = os.path.expandvars(os.path.expanduser(typed))  # noqa: PTH111 (a final slash matters)
    return sorted(map(Path, glob.glob(pattern, recursive=True) or [pattern]))  # noqa: PTH207


def _with_source(
    command: Command, usage: str, prepare: Callable[[RunSource], object], shown: bool = False
) -> Command:
    """Typer reads a signature: this one has the paths, the command's own options, and those of `Options`."""

    def parameter(name: str, annotation: object, default: object = None) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    @functools.wraps(command)
    def wrapped(
        paths: list[str] | None, plan: Path | None, sample: str | None = None, **arguments: Any
    ) -> None:
        options = Options(**{option.name: arguments.pop(option.name) for option in fields(Options)})
        options = Plan.load(plan).updated(options) if plan else options
        files = tuple(path for typed in paths or () for path in _expanded(typed))
        if sample is not None:
            chosen = sample_path(sample or DEFAULT_SAMPLE)
            if sample and files:
                raise FedvisError(f"Give --sample {sample} or {files[0]}, not both.")
            files = files or (chosen,)
        if not (files or usage.startswith("[")):
            raise FedvisError("Name a run, or a file or folder of results. To try fedvis, pass --sample.")
        command(prepare(RunSource(files, options)), **arguments)

    paths = Annotated[list[str] | None, typer.Argument(metavar=usage, hidden=True)]
    parameters = [parameter("paths", paths, inspect.Parameter.empty if shown else None)]
    # The first annotation may name a class that is imported for type checkers only.
    command.__annotations__.pop(next(iter(inspect.signature(command).parameters)), None)
    for own in list(inspect.signature(command, eval_str=True).parameters.values())[1:]:
        parameters.append(parameter(own.name, own.annotation, own.default))
    if not shown:
        names = f"With no RUN, take a sample: {', '.join(SAMPLES)}. By default {DEFAULT_SAMPLE}."
        sample = typer.Option(_SAMPLE, metavar="[NAME]", help=names)
        parameters.append(parameter("sample", Annotated[str | None, sample]))
    plan = typer.Option(help="Follow a saved plan, and infer nothing.", hidden=not shown)
    parameters.append(parameter("plan", Annotated[Path | None, plan]))
    for option in fields(Options):
        spelled = typer.Option(flag(option.name), help=option.metadata["help"], hidden=not shown)
        parameters.append(parameter(option.name, Annotated[str | None, spelled]))
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {each.name: each.annotation for each in parameters}
    if not shown:
        wrapped.__doc__ = f"{inspect.getdoc(command)}\n\n{_ABOUT_RUN}"
    return wrapped
