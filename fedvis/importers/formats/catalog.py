"""All files of a source as one list of named arrays."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import call
from pathlib import Path

import numpy as np

from fedvis.errors import FedvisError
from fedvis.files import is_our_output
from fedvis.importers.arrays import MAX_ARRAYS, ArrayPath, Arrays, NamedArray, grouped, without
from fedvis.importers.formats.file import DataFile, NamedTable
from fedvis.importers.names.selectors import (
    FORMAT_OF_SUFFIX,
    is_selected,
    join_names,
    no_such_name,
    select,
    split_names,
    without_suffixes,
)
from fedvis.importers.options import AmbiguousSource, Options, reading
from fedvis.importers.paths import is_note, scan
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Factors, Values
from fedvis.progress import steps
from fedvis.run import is_run_file
from fedvis.run.limits import check_compression
from fedvis.words import natural

OUTSIDE = "a link that leads outside the folder: name it to have it read"
_KEPT_VALUES = 2**24  # Arrays past so many are read again each time that they are needed.
_PICKLES = (".pkl", ".pickle", ".joblib")
_CHECKPOINTS = (".pt", ".pth", ".ckpt")
_SHARD = re.compile(r"(^|[_. -])(batch|chunk|part|shard)[_-]?\d+(-.*)?$", re.IGNORECASE)


def read_arrays(paths: Sequence[Path], options: Options, report: ImportReport) -> Arrays:
    """Read one folder, or files."""
    in_folder = paths[0].is_dir()
    root = paths[0].absolute() if in_folder else os.path.commonpath([p.absolute().parent for p in paths])
    locations, links = scan(paths[0]) if in_folder else (sorted(paths, key=lambda p: natural(str(p))), [])
    for link in links:
        report.leave_out(link.absolute().relative_to(root).as_posix(), OUTSIDE)
    arrays: Arrays = []
    values, size = 0, sum(location.stat().st_size for location in locations)
    levels: dict[str, Values] = {}
    latest = lru_cache(1)(call)  # Several questions in a row are often about one array.
    for location in steps(locations, "Reading files"):
        name = location.absolute().relative_to(root)
        file = DataFile(
            location, (*name.parts[:-1], without_suffixes(name.name)), options.file_encoding, report
        )
        if reason := _reason_to_skip(file, in_folder, options):
            report.leave_out(name.as_posix(), reason)
            continue
        for array in _arrays_or_question(file, name, options) if locations[1:] else _arrays_in(file):
            values += 0 if array.is_column else math.prod(array.shape)
            check_compression(f"The source, up to {location},", 4 * values, size)  # as in a run
            if array.is_column and array.is_text:
                array = _with_shared_levels(array, levels)
            if 0 in array.shape:
                report.leave_out(array.where, "empty")
            else:
                load = cache(array.load) if values < _KEPT_VALUES else partial(latest, array.load)
                arrays.append(replace(array, load=load))
            if len(arrays) > MAX_ARRAYS:
                raise FedvisError(f"{location}: the limit is {MAX_ARRAYS:,} arrays in one source.")
    return arrays


def without_ignored(arrays: Arrays, options: Options, report: ImportReport) -> Arrays:
    ignored = [array for array in arrays if is_selected(array.path, options.ignore)]
    for array in ignored:
        report.leave_out(array.where, "--ignore")
    unread = [(*name.split("/")[:-1], without_suffixes(name.split("/")[-1])) for name in report.left_out]
    paths = [array.path for array in ignored] + unread
    for name in split_names(options.ignore):
        if not any(is_selected(path, name) or path[-1] == options.ignore for path in paths):
            raise no_such_name("ignore", name, arrays)
    return without(arrays, ignored)


def without_headers(arrays: Arrays, plan: Options, report: ImportReport) -> Arrays:
    headed = {array for array in select(arrays, plan, "number_headers") if array.may_have_header}
    for array in filter(headed.__contains__, arrays):
        report.leave_out(f"the first row of {array.where}", "a header of numbers")
    return [array.take(slice(1, None)) if array in headed else array for array in arrays]


def join_shards(arrays: Sequence[NamedArray]) -> Arrays:
    """Concatenate `batch_0`, `batch_1`, ... under the path that they have in common."""
    shards = grouped(arrays, lambda a: _whole_path(a.path) if any(map(_SHARD.search, a.path)) else a)
    tables = grouped((a for a in arrays if a.is_column and a not in shards), lambda array: array.parent)
    columns: dict[ArrayPath, set[str]] = {}
    for path, table in tables.items():
        names = {column.name for column in table if not _SHARD.search(column.name)}
        if columns.setdefault(_whole_path(path), names) != names:
            raise FedvisError(f"{'/'.join(path)} has other columns than the parts before it.")
    return [_concatenated(key, parts) if isinstance(key, tuple) else key for key, parts in shards.items()]


def _arrays_in(file: DataFile) -> Iterator[NamedArray]:
    for item in file.read():
        if isinstance(item, NamedTable):
            from fedvis.importers.formats.columns import columns_of  # Arrow is slow to import.

            with file.errors_named():
                yield from columns_of(item, file.report)
        else:
            yield replace(item, load=file.errors_named()(item.load))


def _arrays_or_question(file: DataFile, name: Path, options: Options) -> Iterator[NamedArray]:
    """Offer to go on without a damaged file. The slash keeps its namesakes in other folders."""
    try:
        yield from _arrays_in(file)
    except AmbiguousSource:
        raise
    except FedvisError as error:
        ignore = join_names([*split_names(options.ignore), f"/{name.as_posix()}"])
        raise AmbiguousSource(str(error), [reading("you can do without that file", ignore=ignore)]) from None


def _with_shared_levels(column: NamedArray, latest: dict[str, Values]) -> NamedArray:
    """Keep once the texts that each file repeats, such as its ids. `latest` has them by column name."""
    codes, levels = column.factors
    if not np.array_equal(levels, latest.setdefault(column.name, levels)):
        latest[column.name] = levels
    return column.with_texts(Factors(codes, latest[column.name]))


def _reason_to_skip(file: DataFile, in_folder: bool, options: Options) -> str | None:
    if is_selected(file.path, options.ignore):
        return "--ignore"
    if file.suffix in _CHECKPOINTS:
        return "a pickle can run code: save scores with numpy.save, or open checkpoints with an ONNX graph"
    if file.suffix in _PICKLES:
        return "a pickle can run code, so it is never opened: save the arrays with numpy.save"
    if not file.location.is_file() or file.suffix not in FORMAT_OF_SUFFIX:
        return "not HDF5, NumPy, JSON, CSV, TSV, Excel or Parquet"
    if in_folder and is_note(file.location) and not is_selected(file.path, options.label_column):
        return "a note about the results"
    if in_folder and (is_our_output(file.location) or _is_plan(file)):
        return "fedvis wrote it"
    if FORMAT_OF_SUFFIX[file.suffix] == "hdf5" and is_run_file(file.location):
        return "already a run: open it by its own name"
    return None


def _is_plan(file: DataFile) -> bool:
    with file.errors_named(), file.location.open("rb") as stream:
        return file.suffix == ".json" and b'"fedvis_plan"' in stream.read(40)


def _whole_path(path: ArrayPath) -> ArrayPath:
    return tuple(filter(None, (_SHARD.sub("", part) for part in path))) or ("scores",)


def _concatenated(path: ArrayPath, parts: Arrays) -> NamedArray:
    first, *others = parts = sorted(parts, key=lambda part: natural(part.where))
    if not others or not first.shape:
        return replace(first, path=path)
    for part in others:
        if not part.shape or (part.shape[1:], part.is_text) != (first.shape[1:], first.is_text):
            raise FedvisError(f"{part} differs in shape or type, so it cannot follow {first}.")

    def load() -> np.ndarray:
        return np.concatenate([part.load() for part in parts])

    shape = (sum(map(len, parts)), *first.shape[1:])
    return replace(first, path=path, shape=shape, load=cache(load) if first.is_column else load, encode=None)
