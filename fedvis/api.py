"""What a query gains when it is called as `fedvis.<name>`: plainer arguments, and a notebook display."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.report.notebook import displayed
from fedvis.run import Run
from fedvis.view.selection import Instances, Selection


def public(query: Callable[..., Any]) -> Callable[..., Any]:
    shown = displayed(query)

    @wraps(query)
    def checked(*arguments: Any, **options: Any) -> Any:
        run = arguments[0] if arguments else options.get("run")
        if isinstance(run, str | os.PathLike):
            raise FedvisError(
                f"{query.__name__} takes a run, not a path. Open it first with fedvis.open_run."
            )
        for name in ("selection", "scope"):
            if isinstance(run, Run) and not isinstance(options.get(name), Selection | str | None):
                options[name] = _instances(run, name, np.asarray(options[name]))
        return shown(*arguments, **options)

    return checked


def _instances(run: Run, name: str, given: np.ndarray) -> Instances:
    if given.dtype == bool and given.shape == (run.size,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or (
        given.size and not (given.dtype.kind in "iu" and 0 <= given.min() <= given.max() < run.size)
    ):
        raise FedvisError(
            f"{name}= takes a Selection, a mask of {run.size:,} booleans, or positions of instances."
        )
    return Instances(tuple(given.tolist()))
