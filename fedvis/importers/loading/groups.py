"""Give each array the epoch and the party that key columns, or scalars beside it, state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import MAX_ARRAYS, Arrays, NamedArray, frames
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import select
from fedvis.importers.names.slots import parse_epoch
from fedvis.importers.names.vocabulary import DataKind
from fedvis.importers.options import KEEP_CASE, Options
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Factors, Values, as_text, casefold, equal, factorize
from fedvis.kernels.threads import parallel_map
from fedvis.words import listed

Keys = dict[str, Arrays]  # by what they state: epoch, party or class

_MAX_COUNTED_ROWS = 10_000_000


def group_by_keys(arrays: Arrays, plan: Options, report: ImportReport) -> tuple[Arrays, Keys]:
    """Split long tables by their keys. Also give the keys that are coordinates along an axis of a cube."""
    keys = {key: select(arrays, plan, f"{key}_column") for key in ("epoch", "party", "class")}
    counts = select(arrays, plan, "count_column")
    ids = select(arrays, plan, "id_column") if keys["class"] else []
    key_of = {array: key for key, group in keys.items() for array in group}
    result = [array for array in arrays if not array.shape and array not in key_of]
    coordinates: Keys = {key: [] for key in keys}
    for table in frames(arrays).values():
        own = {key: [a for a in table if key_of.get(a) == key and a.ndim == 1] for key in keys}
        columns = [array for array in table if array not in key_of and array not in counts]
        if (rows := _row_order(table, counts, ids if own["class"] else [], report)) is not None:
            own = {key: [array.take(rows) for array in group] for key, group in own.items()}
            columns = [column.take(rows) for column in columns]
        if any(a.is_column or len(a.distinct) < len(a) for group in own.values() for a in group):
            result += _split_table(columns, own, plan, report)
        else:
            result += columns
            coordinates = {key: coordinates[key] + own[key] for key in keys}
    for key in ("epoch", "party"):
        result = _with_scalar_key(result, key, [a for a in keys[key] if not a.shape], plan, report)
    return result, coordinates


def _row_order(table: Arrays, counts: Arrays, ids: Arrays, report: ImportReport) -> Values | None:
    """Repeat rows by their count, or sort them by id, so that the rows of each class lie side by side."""
    if not (count := next((array for array in counts if array in table), None)):
        return next((np.argsort(a.factors.codes, kind="stable") for a in ids if a in table), None)
    report.note("instances", f'each row as often as "{count.name}" says')
    times = count.load()
    are_counts = count.ndim == 1 and not (count.is_text or count.has_fractions) and (times >= 0).all()
    if not are_counts or not 0 < times.sum(dtype=float) <= _MAX_COUNTED_ROWS:
        raise FedvisError(f"{count} must hold whole numbers that add up to {_MAX_COUNTED_ROWS:,} at most.")
    return np.repeat(np.arange(len(count)), times.astype(np.intp))


def _with_scalar_key(
    arrays: Arrays, key: str, scalars: Arrays, plan: Options, report: ImportReport
) -> Arrays:
    """Let a scalar such as `"round": 3` or `"client": "north"` speak for the arrays beside and below it."""
    values, spellings = {}, dict[str, str]()
    for scalar in filter(lambda scalar: scalar.texts()[0], scalars):
        text = scalar.texts()[0]
        text = text if plan.letter_case == KEEP_CASE else spellings.setdefault(casefold(text), text)
        values[scalar.parent] = {key: parse_epoch(text, scalar) if key == "epoch" else text}
        report.note(key, f'from "{scalar.name}"')

    def keyed(array: NamedArray) -> NamedArray:
        above = (array.path[:depth] for depth in range(len(array.path), -1, -1))
        parent = next((path for path in above if path in values), None)
        return array if parent is None or getattr(array, key) else replace(array, **values[parent])  # type: ignore[arg-type]

    return list(map(keyed, arrays)) if values else arrays


def _split_table(columns: Arrays, keys: Keys, plan: Options, report: ImportReport) -> Iterator[NamedArray]:
    keeps_case = plan.letter_case == KEEP_CASE
    factors = {a: a.factors if keeps_case else _folded(a) for group in keys.values() for a in group}
    order, bounds = _group_rows(list(factors.values()))
    if len(bounds) * len(columns) > MAX_ARRAYS:
        raise FedvisError(f"{listed(factors)} split the table into too many pieces ({len(bounds):,}).")
    for key in filter(keys.get, ("epoch", "party")):
        report.note(key, "from the column " + listed(f'"{array.name}"' for array in keys[key]))

    def name(key: str, start: int) -> str:
        """The cells `local` and `north` give `north`, and `north` and `seed1` give `north/seed1`."""
        row = start if order is None else order[start]
        codes = ((factors[array].levels, factors[array].codes[row]) for array in keys[key])
        cells = [as_text(levels[code : code + 1].item()) for levels, code in codes if code >= 0]
        if keys[key] and not cells:
            raise FedvisError(f'{"/".join(keys[key][0].parent)}: a row has nothing in "{keys[key][0].name}".')
        return "/".join([cell for cell in cells if cell != "local"] or cells)

    epochs = [parse_epoch(name("epoch", at), keys["epoch"][0]) if keys["epoch"] else None for at, _ in bounds]
    groups = [(slice(*rows), name("party", rows[0]) or None, name("class", rows[0])) for rows in bounds]
    kinds = {v.kind_of(column.name) for column in columns}
    is_log = len(bounds) == bounds[-1][1] and not kinds & {DataKind.LABEL, DataKind.SCORE}
    ordered = [column.take(slice(None) if order is None else order) for column in columns]
    if order is not None:  # The pieces of a column share one reading of it, which is slow in this order.
        parallel_map(lambda a: a.factors if a.is_text and a.ndim == 1 else a.load(), ordered)
    for kind, column in zip(map(v.array_kind, columns), ordered, strict=True):
        is_logged = column.ndim == 1 and (is_log or _is_logged(column, kind, bounds))
        shared: dict[object, NamedArray] = {}  # what the rows of all classes repeat, such as ids and labels
        for epoch, (rows, party, class_name) in zip(epochs, groups, strict=True):
            piece = column.take(rows, epoch=epoch, party=party, is_column=True)
            if is_logged:
                yield piece.with_values(piece.load()[:1].reshape(()), is_column=False)
            elif class_name and column.has_fractions:
                yield replace(piece, path=(*column.parent, f"{column.name}_{class_name}"))
            elif (first := shared.setdefault((epoch, party), piece)) is piece:
                yield piece
            elif (
                kind in (DataKind.ID, DataKind.LABEL)
                and v.id_rank(column.name) is not v.IdRank.ROW_INDEX
                and not equal(first.load(), piece.load())
            ):
                raise FedvisError(f'{piece} is not the same for the class "{class_name}" as for the others.')


def _is_logged(column: NamedArray, kind: DataKind | None, bounds: list[tuple[int, int]]) -> bool:
    """Whether the column has one value for each epoch and party, as a logged loss does."""
    if kind not in (DataKind.METRIC, DataKind.EXAMPLES, DataKind.ROLE):
        return False
    values = column.load()
    return all(equal(values[start : stop - 1], values[start + 1 : stop]) for start, stop in bounds)


def _folded(key: NamedArray) -> Factors:
    """Give values that differ only in letter case one code."""
    codes, levels = key.factors
    first: dict[str, int] = {}
    merged = [
        first.setdefault(casefold(text), code) for code, text in enumerate(levels if key.is_text else ())
    ]
    return key.factors if len(first) == len(merged) else Factors(np.array([*merged, -1])[codes], levels)


def _group_rows(keys: Sequence[Factors]) -> tuple[Values | None, list[tuple[int, int]]]:
    """Give the order that brings each group together, if one is needed, and the groups' bounds in it."""
    combined, count = np.zeros(len(keys[0].codes), np.uint8), 1
    for codes, levels in keys:
        count *= len(levels) + 1
        small = np.min_scalar_type(count)  # numpy sorts up to 16 bits by radix.
        combined = combined.astype(small) * small.type(len(levels) + 1) + (
            codes.astype(small) + small.type(1)
        )
        if count > 2**31:
            combined, distinct = factorize(combined)
            count = len(distinct)

    def bounds_of(codes: Values) -> list[tuple[int, int]]:
        return list(pairwise([0, *(np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist(), len(codes)]))

    if np.count_nonzero(combined[1:] != combined[:-1]) < min(count, MAX_ARRAYS):
        bounds = bounds_of(combined)
        if len({int(combined[start]) for start, _ in bounds}) == len(bounds):
            return None, bounds
    order = np.argsort(combined, kind="stable")
    combined.sort(kind="stable")
    return order, sorted(bounds_of(combined), key=lambda bound: order[bound[0]])
