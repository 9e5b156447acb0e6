"""Every feature, timed once through the window, the browser, the command and the API."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from playwright.sync_api import Browser

import fedvis
from fedvis.app.file_actions import FileActions
from fedvis.app.file_dialogs import FilePicker
from fedvis.app.toolbar import stepped
from fedvis.evaluation.cache import CACHE
from fedvis.evaluation.evaluation import slice_keys
from fedvis.features.contributions.compute import ContributionMethod
from fedvis.features.instance_table.charts import SORT
from fedvis.features.tabs import tab_named
from fedvis.frontends.web.library import RunLibrary
from fedvis.importers.sources import RunSource
from fedvis.run import Run
from fedvis.run.kinds import Kind
from fedvis.view.explaining import Case
from fedvis.view.selection import TextContains
from fedvis.view.state import Action, change
from scripts.benchmarks._measuring import once
from scripts.benchmarks.browser import PAINTED
from tests.driving import Driver, driven_window
from tests.frontends.web.browsing import Tab, chromium, serving

Shape = Callable[[Path], Sequence[Path]]  # It fills a folder, and gives what a user would open.
HEADING = "milliseconds: window / browser / command / Python"


@dataclass(frozen=True)
class Feature:
    """The ways to one feature. In a command, RUN stands for the sources."""

    name: str
    applies: Callable[[Run], object]
    action: Callable[[Run], Action] | None = None  # in the window and in the browser
    menu: Callable[[FileActions, Path], object] | None = None  # in the window, given the run's folder
    command: str | None = None
    call: Callable[[Run], object] | None = None


def _always(run: Run) -> bool:
    return True


def _has_instances(run: Run) -> bool:
    return run.size > 0


def _has_model(run: Run) -> bool:
    return run.has_model


def _is_single(run: Run) -> bool:
    return not run.compared


def _is_classifier(run: Run) -> bool:
    return _has_instances(run) and run.kind is Kind.CLASSIFICATION and _is_single(run)


def _tab(title: str) -> Callable[[Run], Action]:
    return lambda run: change(tab=tab_named(title), focus=())


def _saving(action: Callable[[FileActions], None], name: str) -> Callable[[FileActions, Path], None]:
    """Take an action of the File menu, with the file picker answered at once."""

    def save(files: FileActions, folder: Path) -> None:
        with patch.object(FilePicker, "show", lambda picker, _: picker.on_choose(folder / name)):
            action(files)

    return save


def _importing(name: str, applies: Callable[[Run], object]) -> Feature:
    return Feature(
        f"import {name}",
        applies,
        menu=lambda files, folder: files.open(RunSource((folder / name,))),
        command=f"import {name} -o {name}.h5",
        call=lambda run: fedvis.open_run(run.path.with_name(name)),
    )


OPEN = Feature("open; summary", _always, command="summary RUN", call=fedvis.performance)
# A front end goes through these in order and keeps what it has computed, as it does for a user.
FEATURES = (
    OPEN,
    Feature("another epoch", _always, lambda run: stepped(run, -3)),
    Feature("overlap", _has_instances, call=fedvis.overlap),
    Feature(
        "another k; clusters",
        _has_instances,
        lambda run: change(k=6),
        command="clusters RUN -k 6",
        call=partial(fedvis.cluster, k=6),
    ),
    Feature("sort by text", lambda run: run.has_text, lambda run: SORT.to("text")),
    Feature(
        "search",
        lambda run: run.has_text,
        lambda run: lambda state: state.with_clause("search", TextContains("an")),
    ),
    Feature("Details", _has_instances, _tab("clusters")),
    Feature("Seeds", _has_instances, _tab("seeds")),
    Feature("Threshold", _has_instances, _tab("threshold")),
    Feature("curves", _is_classifier, call=partial(fedvis.curves, positive=1)),
    Feature(
        "Slices",
        _has_instances,
        _tab("slices"),
        call=lambda run: fedvis.slices(run, by=[*slice_keys(run)][-1]),
    ),
    Feature("Over time", _has_instances, _tab("time")),
    Feature(
        "Explain",
        _has_model,
        _tab("explain"),
        command="explain RUN --instance 3",
        call=lambda run: fedvis.explain(run, Case(3), run.epochs[-1]),
    ),
    Feature("Network", _has_model, _tab("network")),
    Feature("Audit", _has_instances, _tab("audit"), command="audit RUN", call=fedvis.audit),
    Feature("Weights", _has_model, _tab("weights"), call=lambda run: fedvis.updates(run, run.epochs[-1])),
    Feature(
        "Landscape", _has_model, _tab("landscape"), command="landscape RUN -o out.png", call=fedvis.landscape
    ),
    Feature("Federation", _always, _tab("federation")),
    Feature("Sites", _is_single, _tab("sites")),
    Feature("Compare", lambda run: run.compared, command="compare RUN", call=fedvis.compare),
    Feature("another threshold", _has_instances, lambda run: change(tab="overview", threshold=0.7)),
    Feature("findings", _is_single, command="findings RUN", call=fedvis.findings),
    Feature(
        "check",
        _is_classifier,
        command="check RUN --require 'accuracy >= 0.1' --require 'no suspects'",
        call=partial(fedvis.check, rules=["accuracy >= 0.1", "no suspects"]),
    ),
    Feature(
        "Shapley contributions",
        _has_model,
        command="audit RUN --shapley",
        call=partial(fedvis.contributions, method=ContributionMethod.SHAPLEY),
    ),
    Feature(
        "export",
        _has_instances,
        menu=_saving(FileActions.export, "out.parquet"),
        command="export RUN -o out.parquet",
    ),
    Feature(
        "report",
        _is_single,
        menu=_saving(FileActions.write_report, "out.html"),
        command="report RUN -o out.html",
    ),
    _importing("scores", lambda run: run.path.with_name("scores").exists()),
    _importing("checkpoints", _has_model),
)


def with_loose_files(make: Callable[[Path], Run]) -> Shape:
    """A run, and the same as a folder of scores and, with a model, as one of checkpoints."""

    def shape(folder: Path) -> list[Path]:
        _write_loose_files(run := make(folder / "run.h5"))
        return [run.path]

    return shape


def _write_loose_files(run: Run) -> None:
    def beside(name: str) -> Path:
        path = run.path.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    np.save(beside("scores/labels.npy"), run.labels)
    if run.has_model:
        np.savez(beside("checkpoints/test.npz"), x=run.features, y=run.labels)
        beside("checkpoints/model.onnx").write_bytes(run.model)
    for epoch in run.epochs:
        for party, scores in zip(run.roster(epoch), run.epoch_scores(epoch).values, strict=True):
            np.save(beside(f"scores/round_{epoch}/{party.name}.npy"), scores)
            if run.has_model:
                np.savez(
                    beside(f"checkpoints/round_{epoch}/{party.name}.npz"), **run.weights(epoch, party.name)
                )


def _in_window(driver: Driver, source: RunSource, run: Run, feature: Feature) -> float | None:
    """From the action until every visible panel is drawn."""
    window, app = driver.window, driver.app
    if feature is OPEN:
        begin = partial(app.files.open, source)
    elif feature.menu:
        begin = partial(feature.menu, app.files, source.paths[0].parent)
    elif feature.action:
        begin = partial(app.session.apply, feature.action(run))
    else:
        return None

    def finish() -> None:
        begin()
        window.frame()
        while app.busy:
            app.mailbox.wait(0.05)
            app.mailbox.deliver()
            if app.workspace:
                app.session.update()
            if not app.busy:
                window.frame()  # It may lay out panels that then have work to do.

    took = once(finish)
    message, trouble = app.notice
    assert not (trouble or app.failures() or app.dialog), (message, app.failures())
    driver.until(lambda: driver.session.resting, 300)
    return took


@contextmanager
def _in_browser(browser: Browser, source: RunSource, run: Run) -> Iterator[Callable[[Feature], float | None]]:
    """Give the stopwatch of a page: from loading it, or from a new view, until that is painted."""
    tabs: list[Tab] = []

    def show(action: Action) -> None:
        tab = tabs[0]
        server.viewers[-1].set_view(state := action(tab.state))
        tab.until(lambda: tab.state == state)
        tab.page.evaluate(PAINTED)  # By now its panels have begun their work.
        while tab.app.busy:
            tab.page.evaluate(PAINTED)

    def measure(feature: Feature) -> float | None:
        if feature is OPEN:
            took = once(lambda: tabs.append(Tab(context, server)))
        elif feature.action:
            took = once(show, feature.action(run))
        else:
            return None
        assert not tabs[0].app.failures(), tabs[0].app.failures()
        tabs[0].until(lambda: tabs[0].session.resting, 300)
        return took

    with (
        serving(RunLibrary(source)) as server,
        browser.new_context(viewport={"width": 1280, "height": 800}) as context,
    ):
        yield measure


def _in_terminal(source: RunSource, feature: Feature) -> float | None:
    if not feature.command:
        return None
    words = shlex.split(feature.command.replace("RUN", shlex.join(map(str, source.paths))))

    def finish() -> None:
        line = [sys.executable, "-m", "fedvis", *words]
        done = subprocess.run(line, cwd=source.paths[0].parent, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr  # 1 is a gate that the run does not pass.

    return once(finish)


def _in_python(source: RunSource, feature: Feature) -> float | None:
    CACHE.forget()
    return once(lambda: feature.call(source.open())) if feature.call else None


def _cells(driver: Driver, browser: Browser, source: RunSource, with_commands: bool) -> dict[str, str]:
    run = source.open()
    features = [feature for feature in FEATURES if feature.applies(run)]

    def column(measure: Callable[[Feature], float | None]) -> list[str]:
        CACHE.forget()
        return ["–" if took is None else f"{took:,.0f}" for took in map(measure, features)]

    columns = [column(partial(_in_window, driver, source, run))]
    with _in_browser(browser, source, run) as measure:
        columns.append(column(measure))
    columns.append(column(partial(_in_terminal, source) if with_commands else lambda feature: None))
    columns.append(column(partial(_in_python, source)))
    return {feature.name: " / ".join(times) for feature, *times in zip(features, *columns, strict=True)}


def tables(warm_up: Shape, kinds: Mapping[str, Sequence[Shape]]) -> Iterator[list[str]]:
    """Give a row for each kind of run and feature, with a cell for each shape. `warm_up` loads the code."""
    with driven_window() as driver, chromium() as browser:

        def cells(shape: Shape) -> dict[str, str]:
            with tempfile.TemporaryDirectory() as folder:
                return _cells(driver, browser, RunSource(tuple(shape(Path(folder)))), shape is not warm_up)

        cells(warm_up)
        for kind, shapes in kinds.items():
            columns = list(map(cells, shapes))
            for name in columns[0]:
                yield [f"{kind}: {name}" if kind else name, *(column.get(name, "–") for column in columns)]
