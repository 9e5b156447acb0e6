"""Importing a table of 10 million rows, against pyarrow's bare load of the same file."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fedvis.importers.sources import RunSource
from scripts.benchmarks._measuring import Row, in_turns, peak_bytes

ROWS, EPOCHS, PARTIES = 10_000_000, 10, ["atlas", "borealis", "cedar", "delta", "federated"]
TARGET = 1.5


class Table(NamedTuple):
    layout: str  # A long table has a row for each party, and a wide one a column.
    ids: str
    order: str
    format: str = "csv"


TABLES = [
    *map(Table._make, product(("long", "wide"), ("integer", "text"), ("sorted", "shuffled"), ["csv"])),
    Table("long", "12-digit", "sorted"),
    Table("long", "integer", "sorted", "parquet"),
    Table("long", "text", "shuffled", "parquet"),
]


def write_table(path: Path, table: Table) -> None:
    rng, is_long = np.random.default_rng(0), table.layout == "long"
    row = rng.permutation(ROWS) if table.order == "shuffled" else np.arange(ROWS)
    size = ROWS // EPOCHS // (len(PARTIES) if is_long else 1)
    ids = pa.array(rng.choice(10**12 if table.ids == "12-digit" else 10 * size, size, replace=False))
    if table.ids == "text":
        ids = pc.binary_join_element_wise("case", ids.cast(pa.string()), "_")
    labels = (row % size % 6 == 0).astype(np.int64)
    columns = {"round": row // (ROWS // EPOCHS) + 1, "sample_id": ids.take(row % size), "y_true": labels}
    if is_long:
        columns["client"] = pa.array(PARTIES).take(row // size % len(PARTIES))
    columns |= {name: 0.3 * labels + 0.7 * rng.random(ROWS) for name in (["score"] if is_long else PARTIES)}
    if table.format == "csv":
        pa.csv.write_csv(pa.table(columns), path, pa.csv.WriteOptions(quoting_style="none"))
    else:
        pa.parquet.write_table(pa.table(columns), path)
    os.sync()  # or the disk would still be at work during the timing


def load(path: Path) -> None:
    (pa.csv.read_csv if path.suffix == ".csv" else pa.parquet.read_table)(path)


def convert(path: Path) -> None:
    """Import it to a run that is safe on the disk."""
    RunSource((path,)).save(path.with_suffix(".h5"), overwrite=True)


def timings(path: Path) -> list[float]:
    return in_turns(partial(load, path), partial(convert, path), repeats=3)


def peak_megabytes(work: Callable[[Path], None], path: Path) -> float:
    work(path)
    return peak_bytes() / 1e6


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows() -> Iterator[Row]:
    for table in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"results.{table.format}")
            alone(write_table, path, table)
            bare, ours = alone(timings, path)
            bare_peak, our_peak = (alone(peak_megabytes, work, path) for work in (load, convert))
        work = f"import 10M rows, {table.format}, {table.layout}, {table.ids} ids, {table.order}"
        measured = (
            f"{ours:,.0f} ms, {our_peak:,.0f} MB; pyarrow {bare:,.0f} ms, {bare_peak:,.0f} MB: "
            f"{ours / bare:.2f} times"
        )
        target = (f"at most {TARGET} times", ours <= TARGET * bare) if table.format == "csv" else ()
        yield Row(work, measured, *target)
