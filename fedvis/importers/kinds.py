"""Sort arrays by what their names, or the user's options, say that they are."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, is_called, listed, split_option
from fedvis.importers.options import Options, flag
from fedvis.importers.paths import is_spelled_by
from fedvis.importers.words import Kind, kind_of, words

Sorted = dict[Kind | None, list[Array]]

NAMED_BY = {
    Kind.EPOCH: "epoch_column",
    Kind.PARTY: "party_column",
    Kind.ID: "id_column",
    Kind.LABEL: "label_column",
    Kind.TEXT: "text_column",
    Kind.SCORE: "score_columns",
}
_NOTHING = ("none", "row")
PLAIN_LABEL = w.LABEL | w.TESTING | {"y", "true", "ground", "class", "id"}
# A group passes its meaning on only if its name says nothing else: `labels`, but not `label_skew`.
_GROUPS = {Kind.LABEL: PLAIN_LABEL, Kind.ID: w.ID | w.INDEX | w.INSTANCE, Kind.TEXT: w.TEXT}


def kind_by_name(path: tuple[str, ...], options: Options) -> Kind | None:
    guess = kind_of(path[-1])
    if guess is Kind.METRIC and is_spelled_by(path, options.pattern):
        guess = None
    for kind, field in NAMED_BY.items():
        names = getattr(options, field)
        inherits = guess is None or guess is kind
        if is_called(path, names) and (inherits or not is_called(path[:-1], names)):
            return kind
    if guess is None:
        groups = (
            k for name in path[-2::-1] if (k := kind_of(name)) in _GROUPS and set(words(name)) <= _GROUPS[k]
        )
        guess = next(groups, None) if not is_called(path[-1:], options.score_columns) else None
    option = NAMED_BY.get(Kind.PARTY if guess is Kind.OWNER else guess)  # type: ignore[arg-type]
    return None if option and getattr(options, option) else guess


def sort_by_kind(arrays: Sequence[Array], options: Options) -> Sorted:
    neighbours: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for array in arrays:
        neighbours[array.path[:-1]].add(array.name)
    kinds: Sorted = defaultdict(list)
    for array in arrays:
        kind = kind_by_name(array.path, options)
        stated = kind in NAMED_BY and getattr(options, NAMED_BY[kind])
        # Among the columns of labels.csv, only a lone one is sure to be the labels.
        if array.column and kind_of(array.name) is None and len(neighbours[array.path[:-1]]) > 1:
            kind = kind if stated and not is_called(array.path[:-1], stated) else None
        kinds[kind if stated or _fits(array, kind) else None].append(array)
    return kinds


def _fits(array: Array, kind: Kind | None) -> bool:
    """Whether the values can be what the name says. A model may well be called `x` or `label_flipper`."""
    if kind is Kind.TEXT:
        return array.is_text and len(array.shape) > 0
    if kind in (Kind.FEATURES, Kind.IMAGES):
        return len(array.shape) > 1 and not array.is_text
    if kind in (Kind.LABEL, Kind.ID, Kind.PARTY, Kind.OWNER):
        return len(array.shape) > 0 and not has_fractions(array)
    return True


def has_fractions(array: Array) -> bool:
    if array.is_text:
        return False
    values = array.load()
    return values.dtype.kind == "f" and any(
        (np.abs(np.modf(part)[0]) > 0).any() for part in (values.flat[:100], values)
    )


def check_options(account: Account, options: Options) -> None:
    """Refuse an option that names nothing, rather than guess after all."""
    if options.split not in (None, "", "all") and "split" not in account.decided:
        raise FedvisError(f"--split {options.split}: no path or column names such a set.")
    paths = set(account.seen)
    for field in (*NAMED_BY.values(), "ignore"):
        whole = getattr(options, field)
        if (
            not whole
            or whole.lower() in _NOTHING
            or any(is_called(p, whole.replace(",", "\0")) for p in paths)
        ):
            continue
        for name in split_option(whole):
            if not any(is_called(path, name) or whole == path[-1] for path in paths):
                known = listed(sorted({path[-1] for path in paths}, key=w.natural), 20)
                raise FedvisError(f'{flag(field)}: there is no column or array "{name}". There are: {known}.')
