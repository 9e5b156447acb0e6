"""How kernels are compiled. numba keeps them beside the source or, failing that, in the user's cache.

It notices a change in a kernel's own file only. After editing one that another file's kernels call, delete
`__pycache__`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN keeps its meaning: it marks a missing value.
_MATH = {"reassoc", "contract", "nsz", "arcp"}


class _Kernel:
    """Stands in until the first call, so that the first chart does not wait for numba to load."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        from numba import njit

        from fedvis.analysis.kernel_cache import KernelCache

        names = self._function.__globals__
        for name in self._function.__code__.co_names:  # numba must find the real ones that this one calls.
            if isinstance(callee := names.get(name), _Kernel):
                names[name] = callee._compiled
        compiled = njit(nogil=True, fastmath=_MATH, error_model="numpy")(self._function)
        with suppress(RuntimeError):  # No folder can be written, as in some containers: compile each time.
            compiled._cache = KernelCache(self._function)
        return compiled

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._compiled(*arguments, **named)


def kernel(function: F) -> F:
    return cast(F, _Kernel(function))
