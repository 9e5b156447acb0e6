"""Gives the results of the Python API a chart and a table. Nothing is drawn or imported before then."""

import copy
from functools import partial
from typing import Any

from fedvis.run import Run


def equipped(result: Any, run: Run | None) -> Any:
    """A copy that Jupyter shows as a chart, and that has `to_table()` and `to_pandas()`."""
    shown = copy.copy(result)  # The cache shares `result`, and must not come to hold the run.
    vars(shown).update(
        _repr_mimebundle_=_Display(result, run),
        to_table=partial(_table, result),
        to_pandas=partial(_frame, result),
    )
    return shown


class _Display:
    def __init__(self, result: Any, run: Run | None) -> None:
        self._result, self._run = result, run

    def __call__(self, **_: Any) -> tuple[dict, dict]:
        from fedvis.report.results import bundle

        return bundle(self._result, self._run)

    def __reduce__(self) -> tuple:
        """A result can be pickled, and its run cannot: the copy has no chart."""
        return type(None), ()


def _table(result: Any) -> Any:
    """A pyarrow table with a row for each value; undefined ones are null."""
    import pyarrow

    from fedvis.report.results import shown

    columns = shown(result).columns
    return pyarrow.table({name: pyarrow.array(cells, from_pandas=True) for name, cells in columns.items()})


def _frame(result: Any) -> Any:
    return _table(result).to_pandas()
