"""Gives the results of the Python API a chart and a table. Nothing is drawn or imported before then."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any


def displayed(query: Callable[..., Any]) -> Callable[..., Any]:
    """`query`, with results that Jupyter shows as a chart, and that have `to_table()` and `to_pandas()`."""

    @wraps(query)
    def equipped(*arguments: Any, **options: Any) -> Any:
        plain = query(*arguments, **options)
        result = copy.copy(plain)  # The cache shares `plain`, and must not come to hold the run.
        vars(result).update(
            _repr_mimebundle_=_Display(plain, arguments[0] if arguments else options.get("run"), options),
            to_table=partial(_table, plain),
            to_pandas=partial(_frame, plain),
        )
        return result

    return equipped


class _Display:
    def __init__(self, result: Any, run: Any, options: dict[str, Any]) -> None:
        self._asked = result, run, options

    def __call__(self, **_: Any) -> tuple[dict, dict]:
        from fedvis.report.results import bundle

        return bundle(*self._asked)

    def __reduce__(self) -> tuple:
        """A result can be pickled, and its run cannot: the copy has no chart."""
        return type(None), ()


def _table(result: Any) -> Any:
    """A pyarrow table with a row for each value; undefined ones are null."""
    import pyarrow

    from fedvis.report.results import columns

    return pyarrow.table(
        {name: pyarrow.array(cells, from_pandas=True) for name, cells in columns(result).items()}
    )


def _frame(result: Any) -> Any:
    return _table(result).to_pandas()
