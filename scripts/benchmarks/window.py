"""The real window: how soon it starts, what a frame costs, and ten million instances."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedvis.app.toolbar import stepped
from fedvis.evaluation.cache import CACHE
from fedvis.run import Run
from fedvis.sample import SAMPLES, sample_path
from scripts.benchmarks._inputs import MILLION, large_run
from scripts.benchmarks._measuring import Row, in_turns, once, python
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
    if sys._getframe(1).f_locals["self"].app.session.slots["performance"].scene:
        os._exit(0)
dpg.render_dearpygui_frame = frame
main(["open", "--sample"])
"""
# `fedvis open`, which prints a line and closes once every panel is drawn.
ALL_PANELS = """
import sys, dearpygui.dearpygui as dpg
from fedvis.cli.main import main
draw = dpg.render_dearpygui_frame
def frame():
    draw()
    session = sys._getframe(1).f_locals["self"].app.session
    if session.slots and not session.busy:
        print(flush=True)
        dpg.stop_dearpygui()
dpg.render_dearpygui_frame = frame
sys.argv[0] = "fedvis"
main()
"""
MEMORY = """
import sys, fedvis
from fedvis.frontends.dearpygui.display import find_screen
from fedvis.frontends.dearpygui.window import Window
from fedvis.view.state import change
from scripts.benchmarks._measuring import peak_bytes
with Window(find_screen()) as window:
    window.app.show(run := fedvis.open_run(sys.argv[1]))
    for epoch in run.epochs:
        for tab in ("overview", "clusters"):
            window.app.session.apply(change(epoch=epoch, tab=tab))
            window.settle()
        print(peak_bytes(), flush=True)
"""


def starts() -> Iterator[Row]:
    peer = python("-c", "import os, sklearn.cluster; os._exit(0)")
    ours, theirs = in_turns(python("-c", FIRST_CHART), peer, repeats=7)
    measured = f"{ours:,.0f} ms; `import sklearn.cluster` {theirs:,.0f} ms: {ours / theirs:.2f} times"
    yield Row("from the command to the first chart", measured, "below 1", ours < theirs)
    ours, base = in_turns(python("-m", "fedvis", "--help"), python("-c", "import numpy, h5py"), repeats=7)
    measured = f"{ours:.0f} ms; numpy and h5py {base:.0f} ms: {ours / base:.2f} times"
    yield Row("`fedvis --help`", measured, "at most 2 times", ours <= 2 * base)


def until_drawn(cache: Path, *arguments: object) -> float:
    """The milliseconds from the command until every panel is drawn, with numba's cache in this folder."""
    line = [sys.executable, "-c", ALL_PANELS, "open", *map(str, arguments)]
    environment, began = os.environ | {"NUMBA_CACHE_DIR": str(cache)}, time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=environment) as window:
        drawn, took = window.stdout.readline(), 1000 * (time.perf_counter() - began)
    assert drawn == b"\n"
    assert window.returncode == 0
    return took


def first_start(folder: Path) -> Iterator[Row]:
    caches = [folder / f"kernels {turn}" for turn in range(5)]
    turns = [[until_drawn(cache, "--sample") for _ in range(2)] for cache in caches]
    first, later = np.median(turns, axis=0)
    measured = f"{first:,.0f} ms; a later one {later:,.0f} ms: {first / later:.1f} times"
    yield Row("the first start, until every panel is drawn", measured, "at most 3 times", first <= 3 * later)

    cache, environment = caches[0], os.environ | {"NUMBA_CACHE_DIR": str(caches[0])}
    before = set(cache.rglob("*.nbc"))
    for sample in SAMPLES.values():
        for tab in "overview", "clusters", sample.tab:
            until_drawn(cache, sample.path, "--tab", tab)
    for command in ["clusters"], ["findings"], ["report", "-o", folder / "report.html"]:
        line = [sys.executable, "-m", "fedvis", *command, sample_path("poisoned")]
        subprocess.run(line, env=environment, stdout=subprocess.DEVNULL, check=True)
    more = set(cache.rglob("*.nbc")) - before
    work = "kernels compiled later, by every sample and three commands"
    yield Row(work, f"{len(more)}, after {len(before)} at the first start", "none", not more)


def rested(driver: Driver, run: Run) -> None:
    CACHE.forget()
    driver.open(run)
    driver.until(lambda: driver.session.resting, 300)


def frames(driver: Driver, run: Run) -> tuple[float, float, float]:
    """In milliseconds: a frame at rest; and the median and the longest while other epochs are computed."""
    rested(driver, run)
    still, busy = in_turns(driver.window.frame, repeats=60)[0], []
    for _ in range(3):
        driver.session.apply(stepped(run, -2))
        driver.session.update()
        while driver.session.busy:
            busy.append(once(driver.window.frame))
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
    measured = f"{max(counts)} frame at most, in 5 steps"
    return Row("a step to an epoch that was read ahead, 1M", measured, "1 frame", max(counts) == 1)


def idling(run: Run) -> Row:
    with subprocess.Popen([sys.executable, "-m", "fedvis", "open", run.path]) as window:

        def used() -> float:
            user, system = Path(f"/proc/{window.pid}/stat").read_text().split()[13:15]
            return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        time.sleep(10)
        before = used()
        time.sleep(5)
        share = (used() - before) / 5
        window.terminate()
    return Row("an idle window", f"{share:.1%} of a core", "next to none", share < 0.02)


def memory(run: Run) -> Row:
    peaks = np.array(python("-c", MEMORY, run.path)().split(), float) / 1e9
    measured = f"{peaks[-1]:.2f} GB after 25 epochs; {peaks[9]:.2f} GB after 10"
    met = peaks[-1] < min(3, 1.1 * peaks[9])
    return Row("peak memory, 10M with text", measured, "under 3 GB, and flat", met)


def ten_million(driver: Driver, small: Run, large: Run, huge: Run) -> Iterator[Row]:
    one, ten = step(large), step(huge)
    measured = f"{ten:.0f} ms: {ten / one:.1f} times that at 1M"
    yield Row("a step at 10M", measured, "at most 12 times", ten <= 12 * one)
    turns = np.array([[frames(driver, run) for run in (small, huge)] for _ in range(3)])
    still, busy, worst = turns.T  # each (runs, turns)
    low, high = np.median(still, axis=1)
    measured = f"{high:.1f} ms: {high / low:.2f} times that at 10,000"
    yield Row("a frame at 10M", measured, "at most 1.2 times", high <= 1.2 * low)
    calm, longest = worst.max(axis=1)
    measured = f"median {np.median(busy[1]):.0f} ms; longest {longest:.0f} ms, and {calm:.0f} ms at 10,000"
    target = "none takes a third of the step"
    yield Row("frames while a 10M step is computed", measured, target, longest < ten / 3)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, driven_window() as driver:
        yield from starts()
        yield from first_start(Path(name))
        small, large = (large_run(Path(name, f"{size}.h5"), size, True) for size in (10_000, MILLION))
        yield idling(small)
        yield read_ahead(driver, large)
        huge = large_run(Path(name, "huge.h5"), 10 * MILLION, True, epochs=25)
        yield from ten_million(driver, small, large, huge)
        rested(driver, small)
        yield memory(huge)
