"""Tables in which a column such as `split` says whether a row is of the training or the test set."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from fedvis.importers.flattening.gathering import Column, Gathered
from fedvis.importers.flattening.sets import check_one_set
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.words import Kind
from fedvis.words import listed

_MOST_SETS = 20

Filter = Callable[[pa.RecordBatch], pa.RecordBatch]


def row_filter(table: Gathered, path: tuple[str, ...], job: Job) -> Filter | None:
    """What drops the rows of other sets, if there are any."""
    only_describes = w.said(path[-1]) <= w.FEATURES | w.ABOUT and Kind.SCORE not in table.kinds
    for position, column in enumerate(table.columns):
        sets = _sets(column)
        skipped = job.split == "all" or is_called((*path, column.name), job.ignore)
        if not sets or skipped or names_sets_of_a_log(column, table):
            continue
        if only_describes:
            if "train" in sets.values():
                job.say("caution", f'"{column.name}" marks training instances, and any with scores count')
            continue
        wanted = {w.set_named(job.split)} if job.split else set(sets.values()) - {"train"}
        check_one_set(wanted, f'By "{column.name}", the rows')
        chosen = min(wanted, default="train")
        if chosen in sets.values():
            job.say("split", chosen)
        if others := [cell for cell, name in sets.items() if name != chosen]:
            job.leave_out(f'rows with {listed(others)} in "{column.name}"', "see --split")
            return _dropping(position, others)
    return None


def names_sets_of_a_log(column: Column, table: Gathered) -> bool:
    """In a table of metrics, the training loss is as welcome as any."""
    is_log = Kind.METRIC in table.kinds and not table.kinds & {Kind.ID, Kind.LABEL, Kind.SCORE}
    return is_log and len(_sets(column)) > 1


def _sets(column: Column) -> dict[str, str]:
    """The set that each value names. Empty for a column about something else."""
    if column.kind in (Kind.LABEL, Kind.SCORE) or column.count > _MOST_SETS:
        return {}
    sets = {cell: w.set_named(cell) for cell in column.names()}
    known = [name in w.SETS for name in sets.values()]
    return sets if all(known) or (any(known) and w.SET_COLUMN & w.said(column.name)) else {}


def _dropping(position: int, cells: list[str]) -> Filter:
    def drop(batch: pa.RecordBatch) -> pa.RecordBatch:
        names = pc.utf8_trim_whitespace(batch.column(position).cast(pa.string()))
        kept = batch.filter(pc.invert(pc.is_in(names, pa.array(cells))))
        # A dictionary would still hold the values of the rows that are gone.
        plain = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in kept.columns]
        return pa.record_batch(plain, names=batch.schema.names)

    return drop
