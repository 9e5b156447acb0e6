"""What commands print: JSON, tables and progress bars."""

import json
import math
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import TextWrapper
from typing import Annotated, Any

import typer

from fedvis.progress import listening

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Epoch = Annotated[int | None, typer.Option(help="The epoch; the last by default.")]

_PATIENCE = 0.4  # seconds of work before a bar appears
_WIDEST = 110  # characters in a line of prose


def print_json(document: Mapping[str, Any]) -> None:
    """Print one object, with null for every undefined number. It may hold numpy values."""
    print(json.dumps(_plain(document), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_wrapped(text: str, mark: str = "") -> None:
    """A paragraph behind a mark. Only a terminal gets line breaks, so that it stays one line in a pipe."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
    wrapper = TextWrapper(width, mark, " " * len(mark), break_on_hyphens=False, break_long_words=False)
    print(wrapper.fill(printable(text)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> None:
    """Print cells as plain text, aligned right except for the columns in `left`."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1_000).print(table)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show reported progress on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    began: dict[str, float] = {}
    shown: dict[str, TaskID] = {}

    def show(label: str, done: float, total: float) -> None:
        if done >= total:
            began.pop(label, None)
            if label in shown:
                bars.remove_task(shown.pop(label))
            if not shown:
                bars.stop()
        elif time.monotonic() - began.setdefault(label, time.monotonic()) > _PATIENCE:
            if label not in shown:
                shown[label] = bars.add_task(escape(label))
                bars.start()
            bars.update(shown[label], completed=done, total=total)

    try:
        with listening(show):
            yield
    finally:
        bars.stop()
