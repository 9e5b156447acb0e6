"""Compiles all kernels at the program's first use of one, so that no later tab, run or command waits.

numba compiles one function at a time in a process, so a second process works beside this one, at a low
priority. They share nothing but numba's cache on disk. The second ends with the program.
"""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from subprocess import Popen
from threading import Thread
from typing import TYPE_CHECKING

from fedvis.kernels import cache_misses
from fedvis.processes import kill, start_python
from fedvis.progress import steps

if TYPE_CHECKING:
    from fedvis.kernels.jit import Kernel

# In the reverse of the order in which the first screen needs them, so that the two processes meet halfway.
MODULES = (
    "fedvis.features.parallel_coordinates.density",
    "fedvis.kernels.paging",
    "fedvis.kernels.characters",
    "fedvis.kernels.counting",
    "fedvis.kernels.influence",
    "fedvis.features.clusters.kmeans",
    "fedvis.features.overlap.compute",
    "fedvis.kernels.multilabel",
    "fedvis.features.weights.tsne",
)


def kernels() -> Iterator["Kernel"]:
    from fedvis.kernels.jit import Kernel

    for name in MODULES:
        yield from [value for value in vars(import_module(name)).values() if isinstance(value, Kernel)]


def _finish() -> None:
    sys.stdout.flush()
    for kernel in steps(list(kernels())[::-1], "Compiling, once after installing"):
        if not kernel.store():
            return


def compile_behind() -> None:
    """This is the second process. Once the program has gone, its next write fails and ends it."""
    if hasattr(os, "nice"):
        os.nice(10)
    gc.disable()
    for kernel in kernels():
        if not kernel.store():
            return
        print(flush=True)


def _accompany(second: Popen) -> None:
    """Reap the second process. Until then put off collecting garbage, which slows the compiler."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    second.wait()
    gc.set_threshold(*thresholds)


def begin_if_cache_is_empty() -> None:
    """Begin before numba has loaded and found a kernel missing, which takes a second.

    This looks in numba's first two places. The user's cache, for a read-only package, is left to numba.
    """
    source = Path(__file__).parents[2].joinpath(*MODULES[-1].split(".")).with_suffix(".py")
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        indices = Path(chosen).glob(f"*/{source.stem}.*.nbi")
    elif os.access(source.parent, os.W_OK):
        indices = source.parent.glob(f"__pycache__/{source.stem}.*.nbi")
    else:
        return
    with suppress(OSError):
        if not any(index.stat().st_mtime >= source.stat().st_mtime for index in indices):
            cache_misses.report()


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """If a kernel is missing from the cache, compile the others meanwhile.

    A command that has done its work then helps to finish them. One that was refused or stopped leaves them.
    """
    missed, second = False, None

    def start() -> None:
        nonlocal missed, second
        if not missed:
            missed = True
            with suppress(OSError):
                second = start_python(compile_behind)
                Thread(target=_accompany, args=[second]).start()

    cache_misses.observers.append(start)
    try:
        yield
    except SystemExit as stop:
        if missed and stop.code in (0, 1):
            _finish()
        raise
    finally:
        cache_misses.observers.remove(start)
        if second:
            kill(second)
