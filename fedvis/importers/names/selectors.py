"""How the names in an option select arrays, and the names that select given arrays."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from fedvis.errors import FedvisError
from fedvis.importers.arrays import ArrayPath, Arrays, NamedArray
from fedvis.importers.names.vocabulary import DataKind, kind_of
from fedvis.importers.options import BY_PARTY, NONE, Options, flag
from fedvis.words import listed, natural

_SUFFIXES_OF_FORMAT = {
    "hdf5": ".h5 .hdf5 .hdf .nc",
    "npy": ".npy .npz",
    "documents": ".json .jsonl .ndjson",
    "delimited": ".csv .tsv .txt",
    "parquet": ".parquet .pq",
    "xlsx": ".xlsx",
}
FORMAT_OF_SUFFIX = {suffix: name for name, each in _SUFFIXES_OF_FORMAT.items() for suffix in each.split()}
_KIND_OF_FIELD = {
    "label_column": DataKind.LABEL,
    "id_column": DataKind.ID,
    "text_column": DataKind.TEXT,
    "epoch_column": DataKind.EPOCH,
    "party_column": DataKind.PARTY,
    "value_columns": DataKind.METRIC,
}


def without_suffixes(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return without_suffixes(stem) if stem and (dot + suffix).lower() in (".gz", *FORMAT_OF_SUFFIX) else name


def split_names(option: str | None) -> list[str]:
    """Split an option's list, in which a name that holds a comma is quoted as in CSV."""
    try:
        return [name.strip() for name in next(csv.reader([option or ""], skipinitialspace=True))]
    except csv.Error:
        raise FedvisError(f"{option!r} is not a list of names with commas between.") from None


def join_names(names: Iterable[str]) -> str:
    return ",".join('"' + n.replace('"', '""') + '"' if re.search('[,"\r\n]', n) else n for n in names)


def subpaths(path: Sequence[str]) -> list[str]:
    """List every run of neighbouring parts, the longest first."""
    size = len(path)
    return ["/".join(path[at : at + n]) for n in range(size, 0, -1) for at in range(size - n + 1)]


def is_selected(path: Sequence[str], option: str | None) -> bool:
    """Whether one of the option's names is a subpath of `path`, in any letter case. Only * is a wildcard."""
    if not option:
        return False
    names = [without_suffixes(name).lower() for name in [option, *split_names(option)]]
    parts = ["/" + "/".join(path), *subpaths(path)]
    return any(fnmatchcase(p.lower(), re.sub(r"([?[])", r"[\1]", name)) for p in parts for name in names)


def select(arrays: Sequence[NamedArray], options: Options, field: str) -> Arrays:
    """Give the arrays that an option names. A name that selects nothing is refused, not passed over."""
    option = getattr(options, field)
    if option in (None, "", NONE) or (field, option) in (("id_column", "row"), ("site_column", BY_PARTY)):
        return []
    endings = _by_ending(frozenset(array.path for array in arrays))
    paths: set[ArrayPath] = set()
    for name in [option] if option in endings else split_names(option):
        kinds = (None, _KIND_OF_FIELD.get(field, DataKind.SCORE))  # A group's other members stay as they are.
        inside = (a.path for a in arrays if kind_of(a.name) in kinds and is_selected(a.path, name))
        if not (matched := _ending_in(name, endings) or set(inside)):
            raise no_such_name(field, name, arrays)
        paths |= matched
    return [array for array in arrays if array.path in paths]


def select_all(arrays: Sequence[NamedArray], options: Options, *fields: str) -> Arrays:
    return [array for field in fields for array in select(arrays, options, field)]


def selector(chosen: Iterable[NamedArray], arrays: Sequence[NamedArray]) -> str:
    """Write a short option by which `select` gives just the `chosen` ones among `arrays`."""
    paths = dict.fromkeys(array.path for array in chosen)
    endings = _by_ending(frozenset(array.path for array in arrays))
    for exact in (
        [p[-1] for p in paths],
        ["/".join(p[-2:]) for p in paths],
        ["/" + "/".join(p) for p in paths],
    ):
        names = list(dict.fromkeys(exact))
        general = list(dict.fromkeys(re.sub(r"\d+", "*", name) for name in names))
        for option in [general, names] if len(names) > len(general) + 2 else [names]:
            selected = set().union(*(_ending_in(name.strip(), endings) for name in option))
            if selected == paths.keys() and option not in ([NONE], ["row"]):
                return join_names(option) or NONE
    return join_names(names)


def no_such_name(field: str, name: str, arrays: Sequence[NamedArray]) -> FedvisError:
    names = sorted({array.name for array in arrays}, key=natural)
    known = listed([*get_close_matches(name, names), *names], 20)
    return FedvisError(f'{flag(field)}: there is no column or array "{name}". There are: {known}.')


@lru_cache(maxsize=2)
def _by_ending(paths: frozenset[ArrayPath]) -> dict[str, set[ArrayPath]]:
    """Index paths by their last parts, and by their whole behind a slash."""
    endings = defaultdict(set)
    for path in paths:
        for ending in ["/" + "/".join(path), *("/".join(path[at:]) for at in range(len(path)))]:
            endings[ending].add(path)
    return dict(endings)


def _ending_in(name: str, endings: dict[str, set[ArrayPath]]) -> set[ArrayPath]:
    """The exact spelling comes before any other letter case."""
    if name in endings:
        return endings[name]
    wildcard = re.compile("[^/]*".join(map(re.escape, re.split(r"\*+", without_suffixes(name)))), re.I)
    return {path for ending in filter(wildcard.fullmatch, endings) for path in endings[ending]}
