"""Tells the program when numba finds no kernel in its cache on disk. Importing this loads no library."""

from collections.abc import Callable
from contextlib import AbstractContextManager

observers: list[Callable[[], None]] = []


def report() -> None:
    for observer in list(observers):
        observer()


def reported() -> AbstractContextManager:
    """Report a miss whenever numba begins to compile within the block."""
    from numba.core.event import Listener, install_listener

    class CompileListener(Listener):
        def on_start(self, event: object) -> None:
            report()

        def on_end(self, event: object) -> None:
            pass

    return install_listener("numba:compile", CompileListener())
