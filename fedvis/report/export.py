"""The selected instances as a table in a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv, parquet

from fedvis.errors import FedvisError
from fedvis.evaluation.masks import mask
from fedvis.evaluation.results import require_scores
from fedvis.evaluation.scores import (
    epoch_scores,
    hard_parties,
    party_row,
    party_scores,
    predictions,
    scored_parties,
)
from fedvis.features.clusters.compute import clustering
from fedvis.features.parties.compute import shown_order
from fedvis.files import atomic_write
from fedvis.progress import steps
from fedvis.run import Kind, Run, Texts
from fedvis.run.outputs import spare_run
from fedvis.run.task import Binary, Multiclass, Regression, Task, has_scores, task_of
from fedvis.spreadsheets import escape_formulas
from fedvis.view.state import ViewState

Cells = Callable[[NDArray[np.intp]], pa.Array]  # of some rows
Field = tuple[str, Cells]

SUFFIXES = (".csv", ".parquet")
_CELLS = 1 << 22  # in one batch


def export_instances(run: Run, state: ViewState, path: Path) -> int:
    """Write the selected instances with the state's epoch and clusters, and give their number."""
    is_csv = path.suffix.lower() == ".csv"
    if path.suffix.lower() not in SUFFIXES:
        raise FedvisError(f"{path}: the name must end in .csv or .parquet.")
    spare_run(run, path)
    require_scores(run, state.epoch, state.task(run))
    rows = np.flatnonzero(mask(run, state.selected()))
    fields = [*_own_fields(run), *_score_fields(run, state)]
    names = [name for name, _ in fields]
    names = _distinct(escape_formulas(pa.array(names)).to_pylist() if is_csv else names)

    def table(part: NDArray[np.intp]) -> pa.Table:
        columns = [cells(part) for _, cells in fields]
        columns = [escape_formulas(column) for column in columns] if is_csv else columns
        return pa.table(columns, names, metadata={"made with": "fedvis"})

    batch, writer = max(_CELLS // len(fields), 1_024), csv.CSVWriter if is_csv else parquet.ParquetWriter
    with (
        atomic_write(path) as scratch,
        scratch.open("wb") as file,
        writer(file, table(rows[:0]).schema) as out,
    ):
        for start in steps(range(0, len(rows), batch), "Exporting"):
            out.write_table(table(rows[start : start + batch]))
    return len(rows)


def _distinct(names: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def _cells(values: NDArray, categories: Sequence[str] | None = None) -> Cells:
    """Make cells of numbers, or of codes into `categories`. NaN and a code of -1 are empty."""
    if categories is None:
        return lambda rows: pa.array(values[rows], from_pandas=True)
    names = pa.array(categories, pa.string())

    def cells(rows: NDArray[np.intp]) -> pa.Array:
        codes = np.nan_to_num(values[rows], nan=-1).astype(np.int32)
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), names)

    return cells


def _whole_numbers(values: NDArray) -> Cells:
    """Make cells in which a negative number is empty."""
    return lambda rows: pa.array(values[rows], mask=values[rows] < 0)


def _strings(text: Texts) -> pa.Array:
    buffers = [None, pa.py_buffer(text.offsets), pa.py_buffer(text.data)]
    try:
        return pa.Array.from_buffers(pa.large_binary(), len(text), buffers).cast(pa.large_string())
    except pa.ArrowInvalid:  # Bytes that are not UTF-8 are replaced, as they are on screen.
        return pa.array(text, pa.large_string(), size=len(text))


def _own_fields(run: Run) -> Iterator[Field]:
    yield "instance", pa.array
    if run.text is not None:
        yield "text", _strings(run.text).take
    if run.label_matrix is not None:
        for name, labels in zip(run.classes, run.label_matrix.T, strict=True):
            yield f"truth for {name}", _whole_numbers(labels)
    elif run.kind is not Kind.VALUES:
        yield "truth", _cells(run.labels, run.classes) if run.targets is None else _cells(run.targets)
    if run.groups is not None:
        yield "group", _cells(run.groups)
    if run.sample_weight is not None:
        yield "sample weight", _cells(run.sample_weight)
    columns = {
        name: _cells(run.column(name).values, run.column(name).categories) for name in run.column_names
    }
    yield from columns.items()
    if run.features is not None:
        for name, values in zip(run.feature_names, run.features.T, strict=True):
            cells = _cells(values, run.categories.get(name))
            if name not in columns or not _spelled(run, cells).equals(_spelled(run, columns[name])):
                yield name, cells


def _spelled(run: Run, cells: Cells) -> pa.Array:
    return cells(np.arange(run.size)).cast(pa.large_string())


def _score_fields(run: Run, state: ViewState) -> Iterator[Field]:
    """The cluster, each shown party's outputs, and then each of the values."""
    epoch, task = state.epoch, state.task(run)
    yield "cluster", _whole_numbers(clustering(run, state.grouping).members)
    order = shown_order(run, epoch, state.lineup)
    if run.kind is not Kind.VALUES and has_scores(run):
        task = task_of(run) if task.value else task
        yield from (
            field
            for party in order
            if party in scored_parties(run, epoch, task)
            for field in _outputs(run, epoch, party, task)
        )
    for name in run.value_names:
        values = party_scores(run, epoch, task_of(run, value=name))
        rows = dict(zip(values.parties, values.values, strict=True))
        yield from ((f"{name} of {party}", _cells(rows[party])) for party in order if party in rows)


def _outputs(run: Run, epoch: int, party: str, task: Task) -> Iterator[Field]:
    row = party_row(run, epoch, party, task)
    if isinstance(task, Binary):
        of = "" if task.positive is None else f" for {run.classes[task.positive]}"
        yield f"score of {party}{of}", _cells(party_scores(run, epoch, task).values[row])
    elif isinstance(task, Regression):
        yield f"prediction of {party}", _cells(epoch_scores(run, epoch).values[row])
        yield f"residual of {party}", _cells(party_scores(run, epoch, task).values[row])
    else:
        if isinstance(task, Multiclass):
            yield f"prediction of {party}", _cells(predictions(run, epoch)[row], run.classes)
        if not (isinstance(task, Multiclass) and party in hard_parties(run, epoch)):
            for name, scores in zip(run.classes, epoch_scores(run, epoch).values[row].T, strict=True):
                yield f"score of {party} for {name}", _cells(scores)
