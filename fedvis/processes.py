"""Starts a function of fedvis in a Python process of its own."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def start_python(function: Callable[[], object]) -> subprocess.Popen:
    """Start it with pipes for its input and output. Its errors are dropped."""
    # It finds the packages that we found, and none in the current folder, which may be a stranger's.
    path, home = list(filter(os.path.isabs, sys.path)), str(Path(__file__).parents[1])
    if home not in path:
        path.insert(0, home)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {function.__module__} import {function.__name__} as run; run()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"},
    )


def kill(process: subprocess.Popen) -> None:
    with suppress(OSError), process:  # Leaving closes the pipes, and waits.
        process.kill()
