"""How long work reports its progress, without knowing whether a terminal, a window or nobody listens."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, float, float], None]  # (label, done, total)

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


class Cancelled(BaseException):
    """Raised by a listener to stop work that nobody wants any more."""


def report(label: str, done: float, total: float) -> None:
    """Say how far the work called `label` has come. This is also where work can be cancelled."""
    if listener := _listener.get():
        listener(label, done, total)


def steps(items: Collection[T], label: str) -> Iterator[T]:
    """Go through `items`, reporting before each and after the last."""
    for done, item in enumerate(items):
        report(label, done, len(items))
        yield item
    report(label, len(items), len(items))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this thread's reports to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
