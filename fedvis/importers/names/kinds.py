"""Sort arrays by what their names, or the user's options, say that they are."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import is_called, is_spelled_by, split_option
from fedvis.importers.names.words import Kind, kind_of
from fedvis.importers.options import flag
from fedvis.words import listed, natural

Kinds = dict[Kind | None, list[Array]]  # under None, those whose names say nothing

_NAMED_BY: dict[Kind | None, str] = {
    Kind.EPOCH: "epoch_column",
    Kind.PARTY: "party_column",
    Kind.ID: "id_column",
    Kind.LABEL: "label_column",
    Kind.TEXT: "text_column",
    Kind.SCORE: "score_columns",
}
# A group passes its meaning on only if its name says nothing else: `labels`, but not `label_skew`.
_GROUPS = {Kind.LABEL: w.PLAIN_LABEL, Kind.ID: w.ID | w.INDEX | w.INSTANCE, Kind.TEXT: w.TEXT}


def kind_by_name(path: tuple[str, ...], job: Job) -> Kind | None:
    guess = kind_of(path[-1])
    if guess is Kind.METRIC and is_spelled_by(path, job.pattern):
        guess = None
    for kind in _NAMED_BY:
        names = _stated(kind, job)
        # An option that names a group leaves alone the members whose own names say something else.
        if is_called(path, names) and (guess in (None, kind) or not is_called(path[:-1], names)):
            return kind
    guess = guess or _kind_of_group(path)
    return None if _stated(Kind.PARTY if guess is Kind.OWNER else guess, job) else guess


def sort_by_kind(arrays: Sequence[Array], job: Job) -> Kinds:
    neighbours = defaultdict(set)
    for array in arrays:
        neighbours[array.home].add(array.name)
    kinds: Kinds = defaultdict(list)
    for array in arrays:
        kind = kind_by_name(array.path, job)
        stated = _stated(kind, job)
        # Among the columns of labels.csv, only a lone one is sure to be the labels.
        one_of_many = array.column and kind_of(array.name) is None and len(neighbours[array.home]) > 1
        if one_of_many and (not stated or is_called(array.home, stated)):
            kind = None
        kinds[kind if stated or _fits(array, kind) else None].append(array)
    return kinds


def describes_instances(array: Array) -> bool:
    """Whether it lies in a file or group such as `features` or `metadata`."""
    telling = w.FEATURES | w.ABOUT
    return any(has & telling and has <= telling | w.TESTING | w.INSTANCE for has in map(w.said, array.home))


def check_names(job: Job, tables: set[tuple[str, ...]]) -> None:
    """Refuse an option that names nothing, rather than guess after all."""
    for field in (*_NAMED_BY.values(), "ignore"):
        whole = (getattr(job, field) or "").lower()
        if whole in ("", "none", "row") or any(path[-1].lower() == whole for path in job.seen):
            continue
        for name in split_option(getattr(job, field)):
            if not any(is_called(path, name) for path in job.seen):
                paths = job.seen if field == "ignore" else job.seen - tables
                names = sorted({path[-1] for path in paths}, key=natural)
                known = listed([*get_close_matches(name, names), *names], 20)
                raise FedvisError(f'{flag(field)}: there is no column or array "{name}". There are: {known}.')


def _stated(kind: Kind | None, job: Job) -> str | None:
    return getattr(job, _NAMED_BY[kind]) if kind in _NAMED_BY else None


def _kind_of_group(path: tuple[str, ...]) -> Kind | None:
    for name in reversed(path[:-1]):
        kind = kind_of(name)
        if kind in _GROUPS and w.said(name) <= _GROUPS[kind]:
            return kind
    return None


def _fits(array: Array, kind: Kind | None) -> bool:
    """Whether the values can be what the name says. A model may well be called `x` or `label_flipper`."""
    if kind is Kind.TEXT:
        return array.is_text and array.ndim > 0
    if kind in (Kind.FEATURES, Kind.IMAGES):
        return array.ndim > 1 and not array.is_text
    if kind in (Kind.LABEL, Kind.ID, Kind.PARTY, Kind.OWNER):
        return array.ndim > 0 and not array.has_fractions
    return True
