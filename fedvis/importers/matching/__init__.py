"""Decide what the instances are, and which of them each array's rows stand for. Stages 3 and 4 ask here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.matching.by_id import Join
from fedvis.importers.matching.ids import is_position
from fedvis.importers.matching.instances import Instances, Rows
from fedvis.importers.names.companions import Companions
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.values import coded, same, spelled

_TELLING_CHANGES = 10  # from one class to another: two test sets do not share so many by chance


def match_instances(
    scores: Sequence[Array], labels: Sequence[Array], ids: Sequence[Array], others: Sequence[Array], job: Job
) -> Instances:
    """By `ids`, else by one of the `others` that comes again in another order, else by position."""
    near = Companions(labels, scores, "--label-column")
    label_of = cache(lambda array: near.of(array, array.shape[0]))

    def keyed_by(keys: Sequence[Array], keep_own: bool) -> Callable[[Array], Array]:
        find = Companions(keys, scores, "--id-column").of
        return cache(lambda a: a if keep_own and a.ids else replace(a, ids=find(a, a.shape[0]), rows=None))

    keyed = keyed_by([array for array in ids if not array.column and array.ndim == 1], keep_own=True)
    with_ids = [array for array in map(keyed, [*scores, *labels]) if array.ids]
    if with_ids and (job.id_column or not all(map(is_position, with_ids))):
        return Join(scores, labels, keyed, label_of, job).instances()
    families = defaultdict(list)
    for array in others:
        if array.ndim == 1 and not job.id_column:
            families[Kind.TEXT if kind_of(array.name) is Kind.TEXT else array.name].append(array)
    for family in filter(_could_be_keys, families.values()):
        keyed = keyed_by(list(map(_as_ids, family)), keep_own=False)
        if all(keyed(score).ids for score in scores):
            return Join(scores, labels, keyed, label_of, job).instances()
    return _by_position(scores, labels, label_of, job)


def _could_be_keys(family: Sequence[Array]) -> bool:
    first, values = family[0], family[0].load()
    other = next((array for array in family[1:] if not same(array.load(), values)), None)
    if other is None or first.has_fractions:
        return False
    if kind_of(first.name) is Kind.TEXT:
        return True
    ours, theirs = set(first.texts()), set(other.texts())
    return len(ours) > max(2, 0.9 * len(values)) and len(ours & theirs) > 0.5 * min(len(ours), len(theirs))


def _as_ids(array: Array) -> Array:
    """A text that comes again is another instance, so each is numbered behind a null character."""
    seen: Counter[str] = Counter()
    keys = []
    for text in array.texts():
        keys.append(f"{text}\0{seen[text]}")
        seen[text] += 1
    return array.holding(np.array(keys, object), ids=None, rows=None)


def _by_position(
    scores: Sequence[Array], labels: Sequence[Array], label_of: Callable[[Array], Array | None], job: Job
) -> Instances:
    """Equal labels mean the same instances, and other labels mean other instances."""
    for score in scores:
        if not label_of(score) and (labels or score.shape[0] != scores[0].shape[0]):
            raise _unfitting(score, labels or scores[:1])
    used = list(dict.fromkeys(filter(None, map(label_of, scores))))
    rows = _rows_of_sets(used)
    size = max((each.stop for each in rows.values()), default=scores[0].shape[0])
    count = len({each.start for each in rows.values()})
    if count < 2:
        return Instances(
            size, lambda a: slice(None) if a.shape[:1] == (size,) else None, used, "matched by position"
        )

    def rows_of(array: Array) -> Rows | None:
        return rows.get(array if array in rows else label_of(array))  # type: ignore[arg-type]

    sets = {score: rows[label] for score in scores if (label := label_of(score))}
    how = f"in {count:,} separate sets, since their labels differ"
    for short, whole in _beginnings(used):
        cause = f"{short} holds just the first {short.shape[0]:,} of the {whole.shape[0]:,} labels in {whole}"
        changes = np.count_nonzero(np.diff(coded(short.load())[0]))
        if changes >= _TELLING_CHANGES:
            raise FedvisError(
                f"{cause}, so it seems to be cut short.\n"
                "Save it again in full, leave its file out with --ignore, or save an id with each row."
            )
        if changes:
            job.say("caution", f"{cause}, so it may be cut short")
    return Instances(size, rows_of, used, how, sets=sets)


def _beginnings(labels: Sequence[Array]) -> list[tuple[Array, Array]]:
    """The pairs in which the first is a beginning of the second. Once sorted, such pairs are neighbours."""
    numbers: dict[str, int] = {}
    contents: dict[bytes, Array] = {}
    for label in labels:
        codes, values = coded(label.load())
        shared = [numbers.setdefault(spelled(value), len(numbers)) for value in values]
        contents.setdefault(np.array([*shared, -1], np.int32)[codes].tobytes(), label)
    return [(contents[a], contents[b]) for a, b in pairwise(sorted(contents)) if b.startswith(a)]


def _rows_of_sets(labels: Sequence[Array]) -> dict[Array, slice]:
    """Sets follow each other. Labels with the same count of each class are of one set."""
    sets: dict[frozenset[tuple[str, int]], tuple[Array, object]] = {}
    rows: dict[Array, slice] = {}
    size = 0
    for label in labels:
        codes, values = coded(label.load())
        names = list(map(spelled, values))
        counts = frozenset(zip(["", *names], np.bincount(codes + 1).tolist(), strict=True))
        content = names, codes.tobytes()
        first, known = sets.setdefault(counts, (label, content))
        if content != known:
            raise FedvisError(
                f"{first} and {label} hold the same labels in different orders.\n"
                "Save an id with each row, and name it with --id-column."
            )
        rows[label] = rows.get(first) or slice(size, size + len(codes))
        size = max(size, rows[label].stop)
    return rows


def _unfitting(score: Array, others: Sequence[Array]) -> FedvisError:
    other = min(others, key=lambda array: abs(array.shape[0] - score.shape[0]))
    if other.shape[0] == score.shape[0]:
        return FedvisError(f"No labels belong to {score}. Name them with --label-column.")
    return FedvisError(
        f"{score} has {score.shape[0]:,} rows, but {other} has {other.shape[0]:,}.\n"
        "Name ids to match them by with --id-column, or leave it out with --ignore."
    )
