"""What a query gains when it is called as `fedvis.<name>`: plainer arguments, and a notebook display."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import numpy as np

from fedvis.errors import FedvisError
from fedvis.report.notebook import equipped
from fedvis.run import Run
from fedvis.view.selection import Instances, Selection


def public(query: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(query)
    selections = [
        name for name, each in signature.parameters.items() if Selection in get_args(each.annotation)
    ]

    @wraps(query)
    def checked(*arguments: Any, **options: Any) -> Any:
        call = signature.bind(*arguments, **options)
        run: Any = call.arguments.get("run")
        if "run" in call.arguments and not isinstance(run, Run):
            raise FedvisError(
                f"{query.__name__} takes a run, not a path. Open it first with fedvis.open_run."
            )
        for name in selections:
            if not isinstance(given := call.arguments.get(name), Selection | None):
                call.arguments[name] = _instances(run, name, np.asarray(given))
        return equipped(query(*call.args, **call.kwargs), run)

    return checked


def _instances(run: Run, name: str, given: np.ndarray) -> Instances:
    if given.dtype == bool and given.shape == (run.size,):
        given = np.flatnonzero(given)
    positions = given.dtype.kind in "iu" and ((given >= 0) & (given < run.size)).all()
    if given.ndim != 1 or (given.size and not positions):
        raise FedvisError(
            f"{name}= takes a Selection, a mask of {run.size:,} booleans, or positions of instances."
        )
    return Instances(tuple(given.tolist()))
