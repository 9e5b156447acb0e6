"""Tables in which a column such as `split` says whether a row is of the training or the test set."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from fedvis.importers import words as w
from fedvis.importers.arrays import Account, is_called, listed, spelled
from fedvis.importers.gather import Column, Gathered
from fedvis.importers.options import Options
from fedvis.importers.splits import chosen_set
from fedvis.importers.words import Kind, set_named, words

_MOST_SETS = 20


def _sets(column: Column) -> dict[str, str]:
    """The set that each value names. Empty for a column about something else."""
    if (
        column.kind in (Kind.LABEL, Kind.SCORE)
        or not column.dictionary
        or len(column.dictionary) > _MOST_SETS
    ):
        return {}
    sets = {cell: set_named(cell) for cell in map(spelled, column.dictionary.values().tolist())}
    known = [name in w.SETS for name in sets.values()]
    return sets if (any if w.SET_COLUMN.intersection(words(column.name)) else all)(known) else {}


def is_of_a_log(column: Column, table: Gathered) -> bool:
    """Whether it names the sets in a table of metrics, where the training loss is as welcome as any."""
    kinds = {other.kind for other in table.columns}
    is_log = Kind.METRIC in kinds and not kinds & {Kind.ID, Kind.LABEL, Kind.SCORE}
    return is_log and len(_sets(column)) > 1


def other_sets(
    table: Gathered, path: tuple[str, ...], options: Options, account: Account
) -> tuple[int, list[str]] | None:
    """The position of the column, and its values in the rows to leave out."""
    for position, column in enumerate(table.columns):
        sets = _sets(column)
        skipped = options.split == "all" or is_called((*path, column.name), options.ignore)
        if not sets or skipped or is_of_a_log(column, table):
            continue
        if set(words(path[-1])) <= w.FEATURES | w.ABOUT and all(
            c.kind is not Kind.SCORE for c in table.columns
        ):
            if "train" in sets.values():
                account.say("caution", f'"{column.name}" marks training instances, and any with scores count')
            continue
        chosen = chosen_set(sets.values(), f'By "{column.name}", the rows', options)
        if chosen in sets.values():
            account.say("split", chosen)
        if others := [cell for cell, name in sets.items() if name != chosen]:
            account.leave_out(f'rows with {listed(others)} in "{column.name}"', "see --split")
            return position, others
    return None


def without_rows(
    batches: Iterator[pa.RecordBatch], column: int, cells: list[str]
) -> Iterator[pa.RecordBatch]:
    """As plain values, since a dictionary would keep those of the rows that are left out."""
    for batch in batches:
        names = pc.utf8_trim_whitespace(batch.column(column).cast(pa.string()))
        kept = batch.filter(pc.invert(pc.is_in(names, pa.array(cells))))
        plain = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in kept.columns]
        yield pa.record_batch(plain, names=batch.schema.names)
