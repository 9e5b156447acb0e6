"""All kernels are compiled at the program's first use of one, and never again."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from numba.core.event import install_recorder

import fedvis
from fedvis.cli import compiling
from fedvis.errors import MissingData
from fedvis.features.panel import Lane, placed
from fedvis.features.tabs import TITLES, layout_of
from fedvis.kernels import cache_misses
from fedvis.plot.scene import Rect
from fedvis.sample import SAMPLES, sample_path
from fedvis.view.state import ViewState
from tests.runs import random_run
from tests.task_runs import KINDS, task_run

PACKAGE = Path(fedvis.__file__).parent


def test_every_kernel_of_the_package_is_compiled_ahead():
    declared = sum(path.read_text(encoding="utf-8").count("\n@kernel\n") for path in PACKAGE.rglob("*.py"))
    assert len(set(compiling.kernels())) == declared


def images(kind):
    return lambda path: random_run(
        path, classes=3, images=np.arange(300 * 16).reshape(300, 4, 4).astype(kind)
    )


RUNS = {
    **{f"sample {name}": lambda _, name=name: fedvis.open_run(sample_path(name)) for name in SAMPLES},
    **{
        kind: lambda path, kind=kind: task_run(path, kind, groups=True, weights=True, gaps=0.1)
        for kind in KINDS
    },
    **{f"images of {kind}": images(kind) for kind in ("uint8", "float16", "float64")},
}


@pytest.mark.parametrize("kind", RUNS)
def test_no_kind_of_run_and_no_tab_compiles_anything_more(tmp_path, kind):
    for kernel in compiling.kernels():
        kernel.dispatcher()
    run, drawn = RUNS[kind](tmp_path / "run.h5"), 0
    with install_recorder("numba:compile") as compiled:
        for tab in TITLES:
            state = ViewState(run.epochs[-1], tab=tab)
            for panel, _ in placed(layout_of(tab)(run, state), Rect(0, 0, 1500, 800)):
                try:
                    drawn += panel.lane is not Lane.SLOW and bool(panel.scene(run, state, 600, 400))
                except MissingData:
                    continue
    assert drawn > 5
    assert not compiled.buffer


KERNELS = """
from fedvis.kernels.jit import kernel

@kernel
def used(x: int):
    return x + 1

@kernel
def unused(x: int):
    return x + 2
"""
# The program, with two small kernels in place of its own, and with a command that prints its children.
PROGRAM = """
import sys, psutil
import fedvis.cli.commands.summary as summary
from fedvis.cli import compiling
from fedvis.cli.main import main
from fedvis.errors import FedvisError
from small import used

compiling.MODULES = ("small",)

def behind():
    import time
    time.sleep(60)

def command():
    used(1)
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    {ending}

if __name__ == "__main__":
    import program
    compiling.compile_behind, summary.command = program.behind, command
    sys.argv = ["fedvis", "summary"]
    main({arguments})
"""


def start(folder, ending="pass", arguments=""):
    """Run the program. Return its exit code, the processes that it started, and the kernels on disk."""
    (folder / "program.py").write_text(PROGRAM.format(ending=ending, arguments=arguments))
    if not (folder / "small.py").exists():
        (folder / "small.py").write_text(KERNELS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    line = [sys.executable, "-B", folder / "program.py"]
    done = subprocess.run(line, capture_output=True, text=True, env=environment, timeout=50)
    children = [int(word) for word in done.stdout.split()]
    assert not any(map(psutil.pid_exists, children))
    return done.returncode, len(children), len(list(folder.rglob("*.nbc")))


def test_the_first_command_leaves_every_kernel_and_no_process_and_the_next_starts_none(tmp_path):
    assert [start(tmp_path), start(tmp_path)] == [(0, 1, 2), (0, 0, 2)]


@pytest.mark.parametrize(
    ("ending", "code"), [("raise FedvisError('no')", 2), ("raise KeyboardInterrupt", 130)]
)
def test_a_command_that_is_refused_or_stopped_ends_at_once(tmp_path, ending, code):
    assert start(tmp_path, ending) == (code, 1, 1)


def test_a_call_from_python_starts_no_process(tmp_path):
    assert start(tmp_path, arguments='["summary"]') == (0, 0, 1)


@pytest.mark.parametrize(("listened_to", "stored"), [(True, 2), (False, 1)])
def test_the_second_process_stores_all_kernels_unless_the_program_has_gone(tmp_path, listened_to, stored):
    (tmp_path / "small.py").write_text(KERNELS)
    code = "from fedvis.cli import compiling as c; c.MODULES = ('small',); c.compile_behind()"
    path = os.pathsep.join([str(tmp_path), str(PACKAGE.parent)])
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as second:
        if not listened_to:
            second.stdout.close()
        second.wait(50)
    assert len(list(tmp_path.rglob("*.nbc"))) == stored


def test_the_window_begins_to_compile_at_once_if_the_cache_is_empty_or_older(tmp_path, monkeypatch):
    misses, index = [], tmp_path / "weights" / "tsne._forces-1.py311.nbi"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache_misses, "observers", [lambda: misses.append(index.exists())])
    compiling.begin_if_cache_is_empty()
    index.parent.mkdir()
    index.touch()
    compiling.begin_if_cache_is_empty()
    assert misses == [False]
    os.utime(index, (0, 0))
    compiling.begin_if_cache_is_empty()
    assert misses == [False, True]
