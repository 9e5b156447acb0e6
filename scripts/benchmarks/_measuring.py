"""A row of results, the stopwatch, and the gauge of memory."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

Work = Callable[[], object]


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None


def once(work: Callable[..., object], *arguments: object) -> float:
    """The milliseconds of one call."""
    began = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - began)


def milliseconds(work: Callable[..., object], arguments: Iterable[object]) -> float:
    """The median over one call for each argument."""
    return median(once(work, argument) for argument in arguments)


def in_turns(*works: Work, repeats: int) -> list[float]:
    """The median milliseconds of each. They take turns, so that all meet the same disturbances."""
    turns = [[once(work) for work in works] for _ in range(repeats)]
    return [median(times) for times in zip(*turns, strict=True)]


def python(*arguments: object) -> Callable[[], str]:
    """The work of running Python in a process of its own, which gives what it printed."""
    line = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_bytes() -> int:
    """Of this process, on Linux. `getrusage` would count the peak of the process that started it too."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
