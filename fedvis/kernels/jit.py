"""The `kernel` decorator: numba's `njit`, loaded lazily and safe under Ctrl-C. It uses documented calls only.

A kernel's annotations are its one signature, so it is compiled once for every kind of run, and without data.
An array is `In1[np.float32]` to `In3[...]` by its dimensions, or `Out1` to `Out3` if the kernel writes to it.

Users wait for the compiler at their first start. It takes several times longer over allocation, array
expressions and numpy's reductions than over plain loops, so leave those to the caller.

numba caches machine code beside the source or, failing that, in the user's cache. It notices a change in a
kernel's own file only, so a kernel calls only kernels of its file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from inspect import signature
from threading import RLock, current_thread, main_thread
from typing import Annotated, Any, TypeVar, cast, get_args

import numpy as np

from fedvis.kernels import cache_misses
from fedvis.kernels.threads import on_new_thread
from fedvis.progress import deferred_interrupt

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=np.generic)


@dataclass(frozen=True)
class _Array:
    dimensions: int
    written: bool


In1 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(1, written=False)]
In2 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(2, written=False)]
In3 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(3, written=False)]
Out1 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(1, written=True)]
Out2 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(2, written=True)]
Out3 = Annotated[np.ndarray[Any, np.dtype[S]], _Array(3, written=True)]

# Sums may be reordered, so that they vectorise. NaN keeps its meaning: it marks a missing value.
_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
_compiler_lock = RLock()


def kernel(function: F) -> F:
    """Compile `function` at its first call, so that the first chart does not wait for numba to load."""
    return cast(F, Kernel(function))


class Kernel:
    """An input of another layout or of a narrower type is copied to fit. Any other mismatch is an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._dispatcher: Any = None
        self._on_disk = False

    def __call__(self, *arguments: Any) -> Any:
        """Keep Ctrl-C out of numba, which crashes if an exception is raised while it boxes an array.

        Only the main thread gets signals. There a kernel holds Ctrl-C back until it returns.
        """
        dispatcher = self.dispatcher()
        fitted = [
            value if dtype is None else value.astype(dtype, "C", "safe", copy=False)
            for value, dtype in zip(arguments, self._input_types, strict=True)
        ]
        with deferred_interrupt():
            return dispatcher(*fitted)

    def dispatcher(self) -> Any:
        """Load or compile the kernel. That takes too long to hold Ctrl-C back, so another thread does it."""
        if self._dispatcher is None and current_thread() is main_thread():
            with deferred_interrupt():
                on_new_thread(self._load)
        elif self._dispatcher is None:
            self._load()
        return self._dispatcher

    def store(self) -> bool:
        """See that the cache on disk has the kernel. Return False if it cannot be kept there."""
        self.dispatcher()
        return self._on_disk

    def _load(self) -> None:
        with _compiler_lock:
            if self._dispatcher is not None:
                return
            types = tuple(_numba_type(*parameter) for parameter in self._parameters)
            njit = partial(_numba().njit, types, nogil=True, fastmath=_FASTMATH, error_model="numpy")
            try:
                with cache_misses.reported():
                    self._dispatcher, self._on_disk = njit(cache=True)(self._function), True
            except Exception:  # No folder can be written, the disk is full, or the cache is damaged.
                self._dispatcher = njit()(self._function)

    @cached_property
    def _parameters(self) -> list[tuple[np.dtype, _Array | None]]:
        return [_declared(each.annotation) for each in signature(self._function).parameters.values()]

    @cached_property
    def _input_types(self) -> list[np.dtype | None]:
        return [dtype if array and not array.written else None for dtype, array in self._parameters]


def _declared(annotation: Any) -> tuple[np.dtype, _Array | None]:
    if not get_args(annotation):
        return np.dtype(annotation), None
    ndarray, array = get_args(annotation)
    _, dtype = get_args(ndarray)
    return np.dtype(*get_args(dtype)), array


def _numba_type(dtype: np.dtype, array: _Array | None) -> Any:
    scalar = _numba().from_dtype(dtype)
    return (
        _numba().types.Array(scalar, array.dimensions, "C", readonly=not array.written) if array else scalar
    )


@cache
def _numba() -> Any:
    """Import numba, and let kernels call kernels."""
    import numba.extending

    numba.extending.typeof_impl.register(Kernel, lambda callee, _: numba.typeof(callee.dispatcher()))
    return numba
