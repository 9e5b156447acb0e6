"""Telling whether a job that closes its recorder has come to its end."""

import signal
import traceback
from collections.abc import Iterable
from types import FrameType


def interruption_cause(error: BaseException | None) -> str | None:
    """Say why the job did not come to its end, if so. An exception's message may quote data, so omit it."""
    frames = [*traceback.walk_stack(None), *traceback.walk_tb(error.__traceback__ if error else None)]
    if _in_signal_handler(frame for frame, _ in frames):
        return "its job was stopped by a signal"
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    return f"its job ended with {type(error).__name__}"


def _in_signal_handler(frames: Iterable[FrameType]) -> bool:
    handlers = (getattr(h, "func", h) for h in map(signal.getsignal, signal.valid_signals()))
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame in frames)
