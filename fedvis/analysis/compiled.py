"""How kernels are compiled. numba keeps them beside the source or, failing that, in the user's cache.

It notices a change in a kernel's own file only. After editing one that another file's kernels call, delete
`__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN keeps its meaning: it marks a missing value.
_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: F) -> F:
    return njit(nogil=True, cache=True, fastmath=_MATH, error_model="numpy")(function)
