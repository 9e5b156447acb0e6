"""Split a table into named arrays: one for each column, and in a long table for each epoch and party."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from fedvis.errors import FedvisError
from fedvis.importers.arrays import (
    MOST_ARRAYS,
    Account,
    Array,
    Table,
    Values,
    folded,
    is_called,
    listed,
    same,
    spelled,
)
from fedvis.importers.formats.cells import table_of_batch
from fedvis.importers.gather import Column, Gathered, gather
from fedvis.importers.grouping import group_rows
from fedvis.importers.kinds import kind_by_name
from fedvis.importers.options import Options
from fedvis.importers.row_sets import is_of_a_log, other_sets, without_rows
from fedvis.importers.words import (
    AROUND_SCORE,
    CLASS,
    EPOCH,
    ROUND,
    ROW_INDEX,
    Kind,
    id_rank,
    is_party_name,
    kind_of,
    words,
)


def table_of_arrays(path: tuple[str, ...], arrays: Sequence[Array]) -> Table:
    columns = {}
    for array in arrays:
        values = array.load().reshape(array.shape[0], -1)
        for i, column in enumerate(values.T):
            columns[array.name if values.shape[1] == 1 else f"{array.name}_{i}"] = pa.array(column)
    return table_of_batch(path, pa.record_batch(columns))


def joined(path: tuple[str, ...], shards: Sequence[Table]) -> Table:
    def batches() -> Iterator[pa.RecordBatch]:
        names: list[str] = []
        for shard in shards:
            for batch in shard.read(list):
                names = names or batch.schema.names
                if sorted(names) != sorted(batch.schema.names):
                    raise FedvisError(f"{'/'.join(shard.path)} has other columns than the parts before it.")
                yield batch if names == batch.schema.names else batch.select(names)

    return Table(path, lambda consume: consume(batches()))


def split(table: Table, options: Options, account: Account) -> list[Array]:
    where = "/".join(table.path)

    def kind(name: str) -> Kind | None:
        path = (*table.path, name)
        return None if is_called(path, options.ignore) else kind_by_name(path, options)

    try:
        gathered: Gathered = table.read(partial(gather, kind_of=kind))
        if unwanted := other_sets(gathered, table.path, options, account):
            del gathered
            gathered = table.read(lambda batches: gather(without_rows(batches, *unwanted), kind))
    except (FedvisError, pa.ArrowException) as error:
        raise FedvisError(str(error) if table.path[-1] in str(error) else f"{where}: {error}") from None
    if not gathered.rows:
        account.leave_out(where, "no rows")
        return []
    return list(_Splitter(table.path, gathered, options, account).arrays())


class _Splitter:
    def __init__(self, path: tuple[str, ...], table: Gathered, options: Options, account: Account) -> None:
        self.path, self.table, self.options, self.account = path, table, options, account
        self.columns = []
        for column in table.columns:
            if is_called((*path, column.name), options.ignore):
                account.leave_out(column.name, "--ignore")
            elif column is not table.ids and (column.dictionary is None or len(column.dictionary)):
                self.columns.append(column)
        self.ids = table.ids
        self.has_instances = any(column.kind in (Kind.LABEL, Kind.SCORE) for column in self.columns)
        self.repeats = bool(self.ids and len(self.ids.dictionary or ()) < table.rows)
        self.account.seen += [(*path, column.name) for column in table.columns]
        self._rename_predicted_label()
        self.epoch = self._epoch_key()
        self.parties = self._party_keys()
        self.others = [column for column in self.columns if self._names_what_is_measured(column)]
        self.keys = [key for key in (self.epoch, *self.parties, *self.others) if key]
        if self.ids and self._only_counts_rows(self.ids):
            account.leave_out(self.ids.name, "a row counter")
            self.ids = None

    def _rename_predicted_label(self) -> None:
        """A `label` that changes from model to model, beside one that does not, is a prediction."""
        labels = [column for column in self.columns if kind_of(column.name) is Kind.LABEL]
        if self.repeats and any(c.kind is Kind.LABEL and c.by_id is not None for c in labels):
            for column in labels:
                if column.by_id is None and words(column.name) == ("label",):
                    column.name, column.kind = f"predicted {column.name}", Kind.SCORE

    def _varies(self, column: Column) -> bool:
        return len(column.dictionary or ()) > 1 or bool(self.table.by_row(column).min() < 0)

    def _epoch_key(self) -> Column | None:
        found = [column for column in self.columns if column.kind is Kind.EPOCH]
        found.sort(key=lambda column: (not self._varies(column), not ROUND.intersection(words(column.name))))
        for other in found[1:]:
            if self._varies(other) and not self._decides(found[0], other):
                raise FedvisError(
                    f'{"/".join(self.path)}: either "{found[0].name}" or "{other.name}" could be the epoch. '
                    "Name it with --epoch-column."
                )
            self.columns.remove(other)
            self.account.leave_out(other.name, f'"{found[0].name}" is the epoch')
        return found[0] if found else None

    def _decides(self, one: Column, other: Column) -> bool:
        """Whether rows that agree in `one` also agree in `other`."""
        codes, values = self.table.by_row(one), self.table.by_row(other)
        table = np.zeros(len(one.dictionary or ()) + 1, values.dtype)
        table[codes] = values
        return same(table[codes], values)

    def _party_keys(self) -> list[Column]:
        named = [column for column in self.columns if column.kind in (Kind.PARTY, Kind.OWNER)]
        found = [c for c in named if self.options.party_column or (self.repeats and c.by_id is None)]
        found = found or list(filter(self._is_party_key, named))
        found = [column for column in found if self._varies(column)] or found[:1]
        found.sort(key=lambda column: "name" in words(column.name), reverse=True)
        for column in found[::-1]:  # a client's id says nothing that its name does not
            complete = [
                other for other in found if other is not column and self.table.by_row(other).min() >= 0
            ]
            if any(self._decides(other, column) for other in complete):
                found.remove(column)
                self.columns.remove(column)
                self.account.leave_out(column.name, "follows from the party")
        return found

    def _is_party_key(self, column: Column) -> bool:
        """A column such as `site` may only say where an instance comes from."""
        kinds = {other.kind for other in self.columns}
        if not self.has_instances and (self.epoch or Kind.METRIC in kinds) and not self.repeats:
            return True
        scores = [other for other in self.columns if other.kind is Kind.SCORE]
        if column.kind is Kind.PARTY and any(_is_generic(other.name) for other in scores):
            return True
        if (self.ids and (self.repeats or id_rank(self.ids.name) < ROW_INDEX)) or not self._varies(column):
            return False
        witness = next((c for k in (Kind.TEXT, Kind.LABEL) for c in self.columns if c.kind is k), None)
        codes = self.table.by_row(column)
        rows = codes >= 0 if self.epoch is None else self.table.by_row(self.epoch) == 0
        if witness is None:
            return bool(scores) and np.ptp(np.bincount(codes[codes >= 0])) == 0
        a, b = (self.table.by_row(witness)[rows & (codes == code)] for code in (0, 1))
        return same(np.sort(a), np.sort(b))

    def _names_what_is_measured(self, column: Column) -> bool:
        """The `class` of a table with a row for each class, or the `metric` of one with a row for each."""
        said = set(words(column.name)) - {"id", "name", "index", "idx"}
        if said and said <= CLASS:
            return self.repeats and column.by_id is None and column not in self.parties
        return (
            (said in ({"metric"}, {"tag"}) or is_of_a_log(column, self.table))
            and column.dictionary is not None
            and not self.ids
        )

    def _only_counts_rows(self, ids: Column) -> bool:
        batched = any("batch" in words(column.name)[:1] for column in self.columns)
        unsteady = any(column.kind is Kind.LABEL and column.by_id is None for column in self.columns)
        if batched and unsteady and id_rank(ids.name) == ROW_INDEX:  # it starts again in each batch
            return not self.options.id_column
        if self.repeats or self.options.id_column or not any(map(self._varies, self.keys)):
            return False
        values = ids.decoder()(self.table.by_row(ids))
        counts = values.dtype != object and bool((np.diff(values) == 1).all())
        weak = id_rank(ids.name) == ROW_INDEX or not self.has_instances
        return weak or (
            counts and id_rank(ids.name) > 0 and self.epoch is not None and self._varies(self.epoch)
        )

    def arrays(self) -> Iterator[Array]:
        ids = None
        if self.ids:
            values = self.ids.decoder()(np.arange(len(self.ids.dictionary or ())))
            ids = Array.of((*self.path, self.ids.name), values, column=True)
        codes = {key: self._codes(key) for key in self.keys}
        order, bounds = group_rows(list(codes.values()), self.table.rows)
        if len(bounds) * len(self.columns) > MOST_ARRAYS:
            names = listed(key.name for key in self.keys)
            raise FedvisError(
                f"{'/'.join(self.path)}: {names} split it into too many pieces ({len(bounds):,})."
            )

        def ordered(column: Column) -> Values:
            values = self.table.by_row(column)
            return values if isinstance(order, slice) else values.take(order)

        starts = np.array([start for start, _ in bounds])
        firsts = starts if isinstance(order, slice) else order[starts]
        cells = {k: k.cells((codes[k] if k.dictionary else self.table.by_row(k))[firsts]) for k in codes}
        places = self._places(cells, len(bounds))
        rows = ordered(self.ids) if self.ids and (self.repeats or self.keys) else None
        is_log = len(bounds) == self.table.rows and not self.ids and bool(self.keys)
        for column in self.columns:
            if column in self.keys:
                continue
            if column.kind is Kind.ID and id_rank(column.name) != 2:
                self.account.leave_out(column.name, "an index")
                continue
            decode = column.decoder()
            path = (*self.path, column.name)
            if ids and self.repeats and column.by_id is not None and self._describes_instances(column):
                yield Array.of(path, decode(column.by_id), column=True, ids=ids)
                continue
            values = ordered(column)
            is_text = decode(values[:0]).dtype == object
            is_scalar = is_log or self._is_logged(column, values, bounds)
            for (start, stop), (epoch, party, suffix) in zip(bounds, places, strict=True):
                own = (*self.path, _suffixed(column, suffix))
                if is_scalar:
                    yield Array.of(
                        own, decode(values[start : start + 1]).reshape(()), epoch=epoch, party=party
                    )
                else:
                    load = partial(decode, values[start:stop])
                    array = Array(own, (stop - start,), is_text, load, column=True, epoch=epoch, party=party)
                    yield replace(array, ids=ids, rows=None if rows is None else rows[start:stop])

    def _describes_instances(self, column: Column) -> bool:
        by_party = column.kind in (Kind.SCORE, Kind.ROLE, Kind.EXAMPLES) or is_party_name(column.name)
        return not by_party or not self.keys

    def _is_logged(self, column: Column, values: Values, bounds: list[tuple[int, int]]) -> bool:
        """Whether the column repeats one value for each epoch and party, as a logged loss does."""
        if not self.keys or column.kind not in (Kind.METRIC, Kind.EXAMPLES, Kind.ROLE):
            return False
        return all(same(values[start : stop - 1], values[start + 1 : stop]) for start, stop in bounds)

    def _codes(self, key: Column) -> Values:
        codes = self.table.by_row(key)
        if key.dictionary is None:
            return np.unique(codes, return_inverse=True)[1]
        first: dict[str, int] = {}
        names = map(spelled, key.dictionary.values().tolist())
        merged = [first.setdefault(folded(name), code) for code, name in enumerate(names)]
        return codes if len(first) == len(merged) else np.array([*merged, -1], codes.dtype).take(codes)

    def _places(
        self, keys: dict[Column, list[object]], groups: int
    ) -> list[tuple[int | None, str | None, str]]:
        """The epoch, the party and the class or metric of each group of rows."""

        def name(columns: Sequence[Column], group: int) -> str:
            cells = (keys[column][group] for column in columns)
            parts = [spelled(cell) for cell in cells if cell is not None and cell == cell]
            text = "/".join([part for part in parts if part != "local"] or parts)
            if columns and not text:
                raise FedvisError(f'{"/".join(self.path)}: a row has nothing in "{columns[0].name}".')
            return text

        for topic, columns in (("epoch", [self.epoch] if self.epoch else []), ("party", self.parties)):
            if columns:
                self.account.say(topic, "from the column " + listed(f'"{c.name}"' for c in columns))
        return [
            (
                self._epoch_number(name([self.epoch], group)) if self.epoch else None,
                name(self.parties, group) or None,
                name(self.others, group),
            )
            for group in range(groups)
        ]

    def _epoch_number(self, cell: str) -> int:
        match = re.fullmatch(r"(?:([a-z]+)[ _-]?)?(-?[0-9]{1,18})(?:\.0*)?", cell.lower())
        if not match or (match[1] and match[1] not in EPOCH and len(match[1]) > 2):
            raise FedvisError(f'{"/".join(self.path)}: the epoch "{cell}" is not a whole number.')
        return int(match[2])


def _is_generic(name: str) -> bool:
    return not {"local", "global"} & set(words(name)) and words(name)[0] in AROUND_SCORE


def _suffixed(column: Column, suffix: str) -> str:
    if suffix and words(column.name) == ("value",):
        return suffix if not suffix.isdigit() else f"score_{suffix}"
    return f"{column.name}_{suffix}" if suffix and column.kind is not Kind.LABEL else column.name
