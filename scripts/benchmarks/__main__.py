"""Print the rows of the named topics, or of all, as Markdown tables."""

import pkgutil
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from scripts.benchmarks._measuring import Row

TOPICS = [module.name for module in pkgutil.iter_modules([Path(__file__).parent]) if module.name[0] != "_"]
_VERDICTS = {True: "yes", False: "NO", None: ""}


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(_VERDICTS.get(cell, cell) for cell in cells), "|", flush=True)


def print_topic(name: str) -> None:
    began, topic = time.monotonic(), import_module(f"{__package__}.{name}")
    columns = getattr(topic, "COLUMNS", Row._fields)
    print(f"\n## {name}\n")
    print_row(columns)
    print_row(["---"] * len(columns))
    for row in topic.rows():
        print_row(row)
    print(f"\nThis topic took {time.monotonic() - began:.0f} s.")


if unknown := set(sys.argv[1:]) - set(TOPICS):
    sys.exit(f"There is no topic {unknown.pop()}. The topics are: {', '.join(TOPICS)}.")
if len(names := sys.argv[1:] or TOPICS) == 1:
    print_topic(names[0])
else:  # A process each, since the toolkit cannot move on to a second screen.
    sys.exit(max(subprocess.run([sys.executable, "-m", __package__, name]).returncode != 0 for name in names))
