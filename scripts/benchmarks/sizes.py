"""Each feature through the window, the commands and the API, on runs that are large in different ways."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import fedvis
from fedvis.charts.table import SORT
from fedvis.panels.toolbar import stepped
from fedvis.queries.cache import CACHE
from fedvis.run import Run
from fedvis.view.selection import TextContains
from fedvis.view.state import Action, change
from scripts.benchmarks._inputs import MILLION, Row, large_run, milliseconds
from tests.driving import Driver, driven_window

# Instances, real scores, parties, epochs, classes. The first is only there to load and compile everything.
SHAPES = {
    "": (1_000, False, 5, 5, 2),
    "10k": (10_000, True, 5, 10, 2),
    "1M": (MILLION, True, 5, 10, 2),
    "1M synthetic": (MILLION, False, 5, 10, 2),
    "200 parties": (50_000, True, 200, 10, 2),
    "100 classes": (50_000, False, 5, 10, 100),
    "500 epochs": (10_000, True, 5, 500, 2),
}


def in_window(driver: Driver, run: Run) -> Iterator[tuple[str, float]]:
    """From the action until every visible panel is drawn."""

    def finish(action: Action | None) -> None:
        driver.session.apply(action) if action else driver.window.show(run)
        driver.window.frame()
        while driver.session.busy:
            driver.window.mailbox.wait(0.05)
            driver.window.mailbox.deliver()
            driver.session.update()
        driver.window.frame()
        assert not driver.window.failures()

    actions: dict[str, Action | None] = {
        "open, with the findings": None,
        "step to an uncached epoch": stepped(run, -3),
        "another k": change(k=6),
        "sort by text": SORT.to("text"),
        "search": lambda state: state.with_clause("search", TextContains("an")),
        "details": change(tab="clusters", focus=()),
        "seeds": change(tab="seeds"),
        "curves": change(tab="threshold"),
        "slices": change(tab="slices"),
        "over time": change(tab="time"),
        "audit": change(tab="audit"),
        "federation": change(tab="federation"),
        "another threshold, with the findings": change(tab="overview", threshold=0.7),
    }
    for name, action in actions.items():
        yield f"window: {name}", milliseconds(finish, [action])
        driver.until(lambda: driver.session.resting, 300)


def in_python(run: Run) -> Iterator[tuple[str, float]]:
    calls: dict[str, Callable[[Run], object]] = {
        "performance": fedvis.performance,
        "overlap": fedvis.overlap,
        "cluster": fedvis.cluster,
        "curves": lambda run: fedvis.curves(run, positive=1),
        "findings": fedvis.findings,
    }
    for name, call in calls.items():
        CACHE.forget()
        yield f"`fedvis.{name}`", milliseconds(call, [run])


def in_terminal(run: Run) -> Iterator[tuple[str, float]]:
    outputs = {"export": "out.parquet", "report": "out.html"}
    for name in ("summary", "clusters", "findings", "audit", *outputs):
        line = [sys.executable, "-m", "fedvis", name, run.path]
        line += ["-o", run.path.with_name(outputs[name])] if name in outputs else []
        yield (
            f"`fedvis {name}`",
            milliseconds(lambda line: subprocess.run(line, check=True, capture_output=True), [line]),
        )


def rows() -> Iterator[Row]:
    table: dict[str, list[str]] = {}
    with driven_window() as driver:
        for shape, arguments in SHAPES.items():
            with tempfile.TemporaryDirectory() as folder:
                run = large_run(Path(folder, "run.h5"), *arguments)
                for work, took in (
                    *in_window(driver, run),
                    *in_python(run),
                    *(in_terminal(run) if shape else ()),
                ):
                    table.setdefault(work, []).extend([f"{took:,.0f}"] if shape else [])
    yield "milliseconds for", " / ".join(filter(None, SHAPES)), "", True
    for work, cells in table.items():
        yield work, " / ".join(cells), "", True
