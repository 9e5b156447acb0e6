"""The real window: how soon it starts, what a frame costs, and ten million instances."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedvis.panels.toolbar import stepped
from fedvis.queries.cache import CACHE
from fedvis.run import Run
from scripts.benchmarks._inputs import MILLION, Row, large_run, milliseconds
from scripts.benchmarks.stepping import step
from tests.driving import Driver, driven_window

# Each runs in a process of its own. The first is `fedvis open --sample`, ended by the frame with the chart.
FIRST_CHART = """
import os, dearpygui.dearpygui as dpg
from fedvis.cli.main import main
draw = dpg.render_dearpygui_frame
def frame():
    import sys
    draw()
    if sys._getframe(1).f_locals["self"].bench.cards["performance"].chart.scene:
        os._exit(0)
dpg.render_dearpygui_frame = frame
main(["open", "--sample"])
"""
MEMORY = """
import re, sys, fedvis
from pathlib import Path
from fedvis.ui.display import find_screen
from fedvis.ui.window import Window
from fedvis.view.state import change
with Window(find_screen()) as window:
    window.show(run := fedvis.open_run(sys.argv[1]))
    for epoch in run.epochs:
        for tab in ("overview", "clusters"):
            window.bench.session.apply(change(epoch=epoch, tab=tab))
            window.settle()
        print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1], flush=True)
"""


def processes(*lines: list[str]) -> list[float]:
    """The median milliseconds of each, taken in turns."""

    def once(line: list[str]) -> float:
        return milliseconds(
            lambda _: subprocess.run([sys.executable, *line], check=True, capture_output=True), [0]
        )

    return np.median([[once(line) for line in lines] for _ in range(7)], axis=0).tolist()


def starts() -> Iterator[Row]:
    ours, theirs = processes(["-c", FIRST_CHART], ["-c", "import os, sklearn.cluster; os._exit(0)"])
    measured = f"{ours:,.0f} ms; `import sklearn.cluster` {theirs:,.0f} ms: {ours / theirs:.2f} times"
    yield "from the command to the first chart", measured, "below 1", ours < theirs
    base, *others = processes(
        ["-c", "import numpy, h5py"], ["-m", "fedvis", "--help"], ["-c", "from fedvis import Recorder"]
    )
    for work, ours in zip(("`fedvis --help`", "`from fedvis import Recorder`"), others, strict=True):
        yield (
            work,
            f"{ours:.0f} ms; numpy and h5py {base:.0f} ms: {ours / base:.2f} times",
            "at most 2 times",
            ours <= 2 * base,
        )


def rested(driver: Driver, run: Run) -> None:
    CACHE.forget()
    driver.open(run)
    driver.until(lambda: driver.session.resting, 300)


def frames(driver: Driver, run: Run) -> tuple[float, float, float]:
    """In milliseconds: a frame at rest; and the median and the longest while other epochs are computed."""
    rested(driver, run)
    still, busy = milliseconds(lambda _: driver.window.frame(), range(60)), []
    for _ in range(3):
        driver.session.apply(stepped(run, -2))
        driver.session.update()
        while driver.session.busy:
            busy.append(milliseconds(lambda _: driver.window.frame(), [0]))
    return still, float(np.median(busy)), max(busy)


def read_ahead(driver: Driver, run: Run) -> Row:
    rested(driver, run)
    counts = []
    for _ in range(5):
        driver.session.apply(stepped(run, -1))
        counts.append(0)
        while not counts[-1] or driver.session.busy:
            driver.window.frame()
            counts[-1] += 1
        driver.until(lambda: driver.session.resting)
    return (
        "a step to an epoch that was read ahead, 1M",
        f"{max(counts)} frame at most, in 5 steps",
        "1 frame",
        max(counts) == 1,
    )


def idling(run: Run) -> Row:
    with subprocess.Popen([sys.executable, "-m", "fedvis", "open", run.path]) as window:

        def used() -> float:
            return sum(map(int, Path(f"/proc/{window.pid}/stat").read_text().split()[13:15])) / os.sysconf(
                "SC_CLK_TCK"
            )

        time.sleep(10)
        before = used()
        time.sleep(5)
        share = (used() - before) / 5
        window.terminate()
    return "an idle window", f"{share:.1%} of a core", "next to none", share < 0.02


def memory(run: Run) -> Row:
    printed = subprocess.run(
        [sys.executable, "-c", MEMORY, run.path], check=True, stdout=subprocess.PIPE
    ).stdout
    peaks = np.array(printed.split(), float) * 1024 / 1e9
    measured = f"{peaks[-1]:.2f} GB after 25 epochs; {peaks[9]:.2f} GB after 10"
    return "peak memory, 10M with text", measured, "under 3 GB, and flat", peaks[-1] < min(3, 1.1 * peaks[9])


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, driven_window() as driver:
        yield from starts()
        small, large = (large_run(Path(name, f"{size}.h5"), size, True) for size in (10_000, MILLION))
        yield idling(small)
        yield read_ahead(driver, large)
        huge = large_run(Path(name, "huge.h5"), 10 * MILLION, True, epochs=25)
        one, ten = step(large), step(huge)
        yield (
            "a step at 10M",
            f"{ten:.0f} ms: {ten / one:.1f} times that at 1M",
            "at most 12 times",
            ten <= 12 * one,
        )
        turns = np.array([[frames(driver, run) for run in (small, huge)] for _ in range(3)])
        (low, high), busy = np.median(turns[..., 0], axis=0), np.median(turns[:, 1, 1])
        calm, longest = turns[..., 2].max(axis=0)
        measured = f"{high:.1f} ms: {high / low:.2f} times that at 10,000"
        yield "a frame at 10M", measured, "at most 1.2 times", high <= 1.2 * low
        measured = f"median {busy:.0f} ms; longest {longest:.0f} ms, and {calm:.0f} ms at 10,000"
        yield (
            "frames while a 10M step is computed",
            measured,
            "none takes a third of the step",
            longest < ten / 3,
        )
        rested(driver, small)
        yield memory(huge)
