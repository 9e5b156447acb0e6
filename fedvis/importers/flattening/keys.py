"""Decide which columns of a table say whose a row is: its id, its epoch, its party, its class or metric."""

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.flattening.gathering import Column, Gathered
from fedvis.importers.flattening.row_sets import names_sets_of_a_log
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.words import IdRank, Kind, id_rank, kind_of
from fedvis.importers.values import same


class Keys:
    """`all` are the columns to split the table by, and `others` those that hold its values."""

    def __init__(self, table: Gathered, path: tuple[str, ...], job: Job) -> None:
        self._table, self._job = table, job
        self._columns: list[Column] = []
        for column in table.columns:
            if is_called((*path, column.name), job.ignore):
                job.leave_out(column.name, "--ignore")
            elif column is not table.ids and (column.dictionary is None or column.count):
                self._columns.append(column)
        self._has_instances = bool(self._of_kind(Kind.LABEL, Kind.SCORE))
        self.ids = table.ids
        self.ids_repeat = bool(self.ids and self.ids.count < table.rows)
        self._rename_predicted_label()
        self.epoch = self._epoch()
        self.parties = self._parties()
        self.measured = list(filter(self._names_what_is_measured, self._columns))
        self.all = [key for key in (self.epoch, *self.parties, *self.measured) if key]
        self.others = [column for column in self._columns if column not in self.all]
        if self.ids and not job.id_column and self._only_counts_rows(self.ids):
            job.leave_out(self.ids.name, "a row counter")
            self.ids = None

    def _of_kind(self, *kinds: Kind) -> list[Column]:
        return [column for column in self._columns if column.kind in kinds]

    def _drop(self, column: Column, reason: str) -> None:
        self._columns.remove(column)
        self._job.leave_out(column.name, reason)

    def _has_gaps(self, column: Column) -> bool:
        return bool(self._table.by_row(column).min() < 0)

    def _varies(self, column: Column) -> bool:
        return column.count > 1 or self._has_gaps(column)

    def _decides(self, one: Column, other: Column) -> bool:
        """Whether rows that agree in `one` also agree in `other`."""
        codes, values = self._table.by_row(one), self._table.by_row(other)
        by_code = np.zeros(one.count + 1, values.dtype)
        by_code[codes] = values
        return same(by_code[codes], values)

    def _rename_predicted_label(self) -> None:
        """A `label` that changes from model to model, beside one that does not, is a prediction."""
        labels = [column for column in self._columns if kind_of(column.name) is Kind.LABEL]
        if self.ids_repeat and any(c.kind is Kind.LABEL and c.by_id is not None for c in labels):
            for column in labels:
                if column.by_id is None and w.words(column.name) == ("label",):
                    column.name, column.kind = f"predicted {column.name}", Kind.SCORE

    def _epoch(self) -> Column | None:
        found = self._of_kind(Kind.EPOCH)
        found.sort(key=lambda column: (not self._varies(column), not w.ROUND & w.said(column.name)))
        for other in found[1:]:
            if self._varies(other) and not self._decides(found[0], other):
                names = f'"{found[0].name}" or "{other.name}"'
                raise FedvisError(f"either {names} could be the epoch. Name it with --epoch-column.")
            self._drop(other, f'"{found[0].name}" is the epoch')
        return found[0] if found else None

    def _parties(self) -> list[Column]:
        named = self._of_kind(Kind.PARTY, Kind.OWNER)
        found = [c for c in named if self._job.party_column or (self.ids_repeat and c.by_id is None)]
        found = found or list(filter(self._names_models, named))
        found = list(filter(self._varies, found)) or found[:1]
        found.sort(key=lambda column: "name" in w.words(column.name), reverse=True)
        for column in found[::-1]:  # a client's id says nothing that its name does not
            rivals = [other for other in found if other is not column and not self._has_gaps(other)]
            if any(self._decides(rival, column) for rival in rivals):
                found.remove(column)
                self._drop(column, "follows from the party")
        return found

    def _names_models(self, column: Column) -> bool:
        """A column such as `site` may only say where an instance comes from."""
        if not self._has_instances and not self.ids_repeat and (self.epoch or self._of_kind(Kind.METRIC)):
            return True  # a log
        scores = self._of_kind(Kind.SCORE)
        if column.kind is Kind.PARTY and any(_is_generic(score.name) for score in scores):
            return True
        has_true_ids = self.ids and (self.ids_repeat or id_rank(self.ids.name) < IdRank.ROW_INDEX)
        if has_true_ids or not self._varies(column):
            return False
        # Models have all scored the same instances: as many, with the same text or labels.
        codes = self._table.by_row(column)
        witnesses = self._of_kind(Kind.TEXT) + self._of_kind(Kind.LABEL)
        if not witnesses:
            return bool(scores) and np.ptp(np.bincount(codes[codes >= 0])) == 0
        rows = codes >= 0 if self.epoch is None else self._table.by_row(self.epoch) == 0
        first, second = (self._table.by_row(witnesses[0])[rows & (codes == code)] for code in (0, 1))
        return same(np.sort(first), np.sort(second))

    def _names_what_is_measured(self, column: Column) -> bool:
        """The `class` of a table with a row for each class, or the `metric` of one with a row for each."""
        said = w.said(column.name) - {"id", "name", "index", "idx"}
        if said and said <= w.CLASS:
            return self.ids_repeat and column.by_id is None and column not in self.parties
        if self.ids or column.dictionary is None:
            return False
        return said in ({"metric"}, {"tag"}) or names_sets_of_a_log(column, self._table)

    def _only_counts_rows(self, ids: Column) -> bool:
        rank = id_rank(ids.name)
        batched = any(w.words(column.name)[:1] == ("batch",) for column in self._columns)
        if rank is IdRank.ROW_INDEX and batched and any(c.by_id is None for c in self._of_kind(Kind.LABEL)):
            return True  # it starts again in each batch
        if self.ids_repeat or not any(map(self._varies, self.all)):
            return False
        if rank is IdRank.ROW_INDEX or not self._has_instances:
            return True
        if rank is IdRank.OF_INSTANCE or not self.epoch or not self._varies(self.epoch):
            return False
        values = ids.decoder()(ids.by_row)
        return values.dtype != object and bool((np.diff(values) == 1).all())


def _is_generic(name: str) -> bool:
    """Whether a name such as `score` leaves open whose it is."""
    return not {"local", "global"} & w.said(name) and not w.AROUND_SCORE.isdisjoint(w.words(name)[:1])
