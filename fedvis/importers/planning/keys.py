"""Infer the split, and the columns, coordinates and scalars that state epochs, parties and classes."""

from collections import defaultdict

import numpy as np

from fedvis.importers.arrays import Arrays, NamedArray, frames, grouped, without
from fedvis.importers.loading.splits import ALL, path_splits, row_splits
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import select, selector
from fedvis.importers.names.slots import names_an_epoch
from fedvis.importers.names.vocabulary import DataKind, IdRank, array_kind, id_rank
from fedvis.importers.options import NONE, AmbiguousSource, Options, reading
from fedvis.importers.values import determines, equal
from fedvis.run import Kind
from fedvis.words import listed

_COUNTS = {"count", "counts", "n", "num", "freq", "frequency", "total", "support"}
_SPLIT_COLUMNS = {"split", "subset", "set", "phase", "stage", "mode", "partition", "dataset"}


def infer_split(arrays: Arrays, plan: Options) -> Options:
    """Show the one split besides training data that the scores are of."""
    columns = select(arrays, plan, "split_column") if plan.split_column else [*filter(_names_splits, arrays)]
    by_path, shaped = path_splits(arrays), [array for array in arrays if array.shape]
    if not (columns or by_path):
        return Options(split=ALL, split_column=NONE)
    scores = select(arrays, plan, "score_columns")
    scores = scores or [a for a in shaped if array_kind(a) is DataKind.SCORE or a.has_fractions]
    labels = select(arrays, plan, "label_column") or [a for a in shaped if array_kind(a) is DataKind.LABEL]
    of_rows = {split for column in columns for split in row_splits(column).values()}
    of_scores, of_labels = set(map(by_path.get, scores)) | of_rows, set(map(by_path.get, labels))
    held_out = sorted(filter(None, of_scores - {"train"})) or sorted(filter(None, of_labels - {"train"}))
    if plan.split or (plan.pattern and not of_rows) or of_scores == {"train"}:
        held_out = []
    elif len(held_out) > 1 and of_scores - {None, "train"}:
        readings = [reading(f"you want the {split} set", split=split) for split in held_out]
        readings.append(reading("you want them together", split=ALL))
        raise AmbiguousSource(f"The scores are of several sets: {listed(held_out)}.", readings)
    elif of_labels and of_labels.isdisjoint({None, *held_out}) and (held_out or not plan.label_column):
        question = f"The labels are of the {listed(of_labels)} set, but nothing says that the scores are."
        raise AmbiguousSource(question, [reading("they are the same instances", split=ALL)])
    elif not held_out and "train" in by_path.values() and None in of_scores and of_labels != {"train"}:
        held_out = ["test"]
    return Options(split=held_out[0] if len(held_out) == 1 else ALL, split_column=selector(columns, arrays))


def _names_splits(column: NamedArray) -> bool:
    """A `split` among the features leaves nothing out, and is there to slice by."""
    is_flag = v.split_name(column.name) in v.SPLITS
    may_name_splits = column.ndim == 1 and (column.is_text or is_flag) and not v.is_attribute(column)
    if not may_name_splits or len(column.distinct) > 20:
        return False
    splits = set(row_splits(column).values())
    known = [split in v.SPLITS for split in splits]
    is_other = array_kind(column) in (DataKind.LABEL, DataKind.SCORE) or (is_flag and len(known) < 2)
    is_named = bool(_SPLIT_COLUMNS & v.words(column.name) or splits & {"dev", "holdout", "eval"})
    return any(known) and not is_other and (all(known) or is_named)


def infer_keys(arrays: Arrays, plan: Options) -> Options:
    stated = {field: select(arrays, plan, f"{field}_column") for field in ("epoch", "party", "id", "label")}
    stated["score"] = select(arrays, plan, "score_columns")
    if plan.task == Kind.VALUES:  # They stand where scores do.
        stated["score"] = [a for a in arrays if a.is_column and array_kind(a) is DataKind.METRIC]
    kinds = {array: DataKind[field.upper()] for field, group in stated.items() for array in group}
    keys = _scalar_keys([array for array in arrays if not array.shape])
    sites = select(arrays, plan, "site_column")
    for table in frames(arrays).values():
        by_kind = grouped(table, lambda array: kinds.get(array) or array_kind(array))
        for kind in (DataKind.PARTY, DataKind.SITE) if by_kind[DataKind.SCORE] else ():
            by_kind[kind] = without(by_kind[kind], sites)
        by_kind[DataKind.ID] = [a for a in by_kind[DataKind.ID] if a in kinds or not plan.id_column]
        for key, chosen in _TableKeys(table, by_kind).infer(plan).items():
            keys[key] += chosen
    fields = ("epoch", "party", "class", "count", *(["id"] if keys["id"] else []))
    return Options(**{f"{field}_column": selector(keys[field], arrays) for field in fields})


def _scalar_keys(scalars: Arrays) -> dict[str, Arrays]:
    """A scalar that is the same everywhere is a setting, and a plural such as `rounds` is a count."""
    keys: dict[str, Arrays] = defaultdict(list)
    by_name = grouped((a for a in scalars if not a.name.lower().endswith("s")), lambda array: array.name)
    for name in sorted(by_name, key=lambda name: (not v.ROUND & v.words(name), not v.PARTY & v.words(name))):
        group, key = [a for a in by_name[name] if not a.has_fractions], None
        if v.kind_of(name) is DataKind.EPOCH:
            key = "epoch"
            group = [a for a in group if not names_an_epoch(a.parent) and a.texts()[0].isdecimal()]
        elif v.kind_of(name) in (DataKind.PARTY, DataKind.SITE) or name == "name":
            key, group = "party", [array for array in group if not any(map(v.is_party_name, array.parent))]
        in_records = all(array.parent and array.parent[-1].startswith("[") for array in group)
        if key and (in_records or len({array.texts()[0] for array in group}) > 1):
            taken = {array.parent for array in keys[key]}
            keys[key] += [array for array in group if array.parent not in taken]
    return keys


class _TableKeys:
    """The keys among the columns of one table, or among arrays of one length in one group."""

    def __init__(self, table: Arrays, by_kind: dict[DataKind | None, Arrays]) -> None:
        self._table, self._rows, self._scores = table, len(table[0]), by_kind[DataKind.SCORE]
        self._columns = {kind: [a for a in by_kind[kind] if a.ndim == 1] for kind in (*DataKind, None)}
        self._has_instances = bool(self._scores or by_kind[DataKind.LABEL])
        self._ids = min(self._columns[DataKind.ID], key=lambda array: id_rank(array.name), default=None)
        self._ids_repeat = bool(self._ids and len(self._ids.distinct) < self._rows)
        self._has_true_ids = bool(self._ids and id_rank(self._ids.name) < IdRank.ROW_INDEX)

    def infer(self, plan: Options) -> dict[str, Arrays]:
        epochs, unnamed = self._columns[DataKind.EPOCH], self._columns[None]
        parties = self._columns[DataKind.PARTY] + self._columns[DataKind.SITE]
        if not self._table[0].is_column and all(len(key.distinct) == self._rows for key in epochs + parties):
            parties += [array for array in unnamed if v.tokens(array.name) == ("names",)]
            return {} if self._columns[DataKind.LABEL] else {"epoch": epochs, "party": parties}  # coordinates
        classes = [a for a in unnamed if v.has_only(a.name, v.CLASS | {"name"}) and not self._scores[1:]]
        classes = list(filter(self._varies_within_id, classes))
        counts = [a for a in unnamed + self._columns[DataKind.EXAMPLES] if _COUNTS & v.words(a.name)]
        return {
            "epoch": [] if plan.epoch_column else self._infer_epoch(epochs),
            "party": [] if plan.party_column else self._infer_parties(parties),
            "class": classes,
            "id": [self._ids] if self._ids and classes else [],  # They align the rows of the classes.
            "count": counts if len(counts) == 1 and self._is_contingency_table(counts) else [],
        }

    def _varies_within_id(self, column: NamedArray) -> bool:
        ids = self._ids
        return bool(ids and self._ids_repeat and not determines(ids.factors, column.factors.codes))

    def _infer_epoch(self, named: Arrays) -> Arrays:
        """An epoch that each fold has one of is its best epoch, and no time axis."""
        named = sorted(named, key=lambda column: (not _varies(column), not v.ROUND & v.words(column.name)))
        if not named or not _varies(epoch := named[0]):
            return named[:1]
        options = [reading(f'it is "{column.name}"', epoch_column=column.name) for column in named]
        if any(not determines(epoch.factors, other.factors.codes) for other in named[1:]):
            raise AmbiguousSource(f"Any of {listed(named)} could be the epoch.", options)
        if self._has_instances and not self._ids_repeat:
            folds = (a for a in self._table if a.ndim == 1 and v.words(a.name) & {"fold", "cv"})
            if any(determines(fold.factors, epoch.factors.codes) for fold in folds):
                return []
            is_named = self._ids and self._has_true_ids and not counts_rows(self._ids)
            # A log goes by epoch, or else gives each instance all its epochs.
            codes = epoch.factors.codes
            is_scattered = np.mean(np.diff(codes) != 0) > 0.25 and np.ptp(np.unique_counts(codes).counts) > 0
            if self._rows >= 20 and (not v.ROUND & v.words(epoch.name) if is_named else is_scattered):
                options[1:] = [reading("it only describes each row", epoch_column="none")]
                raise AmbiguousSource(f"No instance is known to come in two epochs of {epoch}.", options)
        return [epoch]

    def _infer_parties(self, named: Arrays) -> Arrays:
        parties = list(filter(self._varies_within_id, named)) or list(filter(self._names_models, named))
        parties = list(filter(_varies, parties)) or parties[:1]
        parties.sort(key=lambda column: "name" in v.tokens(column.name), reverse=True)
        for column in parties[::-1]:  # A client's id says nothing that its name does not.
            rivals = [other for other in parties if other is not column and other.factors.codes.min() >= 0]
            if any(determines(rival.factors, column.factors.codes) for rival in rivals):
                parties.remove(column)
        return parties

    def _names_models(self, column: NamedArray) -> bool:
        """A `site` may only say where an instance comes from, and a `client_id` may be a customer's."""
        is_log = self._columns[DataKind.EPOCH] or self._columns[DataKind.METRIC]
        if is_log and not (self._has_instances or self._ids_repeat):
            return True
        if any(score.ndim > 1 for score in self._scores) and not self._columns[DataKind.LABEL]:
            return True  # Each row holds all scores of a model.
        if 2 * len(column.distinct) > self._rows > 10:
            return False
        names = (v.tokens(score.name) or ("",) for score in self._scores)
        is_generic = any(n[0] in v.AROUND_SCORE | v.VALUE and not {"local", "global"} & set(n) for n in names)
        # Clients may have instances of their own, but a `model` that shares none may be a make of car.
        is_doubtful = self._has_true_ids and _varies(column) and "model" in v.words(column.name)
        if is_generic and array_kind(column) is DataKind.PARTY and not is_doubtful:
            return True
        if not _varies(column) or self._ids_repeat or self._has_true_ids:
            return False
        # Models have all scored the same instances, so they have the same texts or labels.
        witness = next(iter(self._columns[DataKind.TEXT] + self._columns[DataKind.LABEL]), None)
        first, second = (column.factors.codes == code for code in np.unique(column.factors.codes)[-2:])
        codes = witness.factors.codes if witness else np.zeros(self._rows)
        are_values = all(v.kind_of(score.name) is DataKind.METRIC for score in self._scores)
        return bool(witness or not are_values) and equal(np.sort(codes[first]), np.sort(codes[second]))

    def _is_contingency_table(self, counts: Arrays) -> bool:
        columns = without(self._table, counts + self._columns[DataKind.ID])
        kinds = (DataKind.LABEL, DataKind.SCORE, DataKind.EPOCH, DataKind.PARTY, DataKind.SITE)
        are_cells = all(c.ndim == 1 and array_kind(c) in kinds and not c.has_fractions for c in columns)
        if self._has_true_ids or not self._scores or not are_cells:
            return False
        return len(np.unique([column.factors.codes for column in columns], axis=1)[0]) == self._rows


def counts_rows(ids: NamedArray) -> bool:
    return not ids.is_text and all((np.diff(part) == 1).all() for part in (ids.load()[:10], ids.load()))


def _varies(column: NamedArray) -> bool:
    return bool(column.factors.codes.min() != column.factors.codes.max())
