"""Stops calls of ONNX Runtime that take too long, or that nobody wants any more."""

import os
import time
from contextvars import copy_context
from functools import cache
from threading import Thread
from typing import Any

from fedvis.errors import FedvisError
from fedvis.progress import Cancelled, report

MOST_SECONDS = 60  # for one batch
_TICK = 0.2


class Watched:
    """Wraps one call, which gets `options`. Another thread watches, so that the call pays next to nothing."""

    def __init__(self, options: Any) -> None:
        self._options, self._context = options, copy_context()
        self._seconds = 0.0  # counted in ticks, which stand still while the machine sleeps
        self._cause: BaseException | None = None
        self._calls = _underway(os.getpid())

    def __enter__(self) -> None:
        self._calls.add(self)

    def __exit__(self, *_: object) -> None:
        self._calls.discard(self)
        if self._cause:
            raise self._cause

    def tick(self) -> None:
        self._seconds += _TICK
        try:
            self._context.run(report, "", 1, 1)  # The caller's listener may cancel.
        except Cancelled as cancelled:
            self._cause = cancelled
        if self._seconds > MOST_SECONDS:
            self._cause = FedvisError(
                f"The model was stopped after {MOST_SECONDS:g} seconds on one batch, which is the limit. "
                "Record its scores with scores=, and leave the model out."
            )
        if self._cause:
            self._options.terminate = True


@cache
def _underway(process: int) -> set[Watched]:
    """One for each process: a forked child inherits no thread."""
    calls: set[Watched] = set()

    def watch() -> None:
        while True:
            time.sleep(_TICK)
            for call in calls.copy():
                call.tick()

    Thread(target=watch, name="fedvis-watch", daemon=True).start()
    return calls
