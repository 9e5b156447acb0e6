"""Opening the runs of an experiment, which need not share their instances."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedvis.errors import FedvisError
from fedvis.files import is_our_output
from fedvis.importers.paths import files_under
from fedvis.progress import steps
from fedvis.run import Run, is_run_file, read_run
from fedvis.run.compare import as_sweep

if TYPE_CHECKING:
    from fedvis.importers.sources import RunSource

_MAX_RUNS = 2_000
_SUFFIXES = ".h5", ".hdf5"
_REST = 20  # After listing a folder, wait this many times as long, so that a large one takes little CPU.
_SEED = re.compile(r"(?i)seed[_= -]?\d")


def run_files(folder: Path) -> list[Path]:
    """List the runs below a folder. Those that were imported from results beside them make no sweep."""
    files = files_under(folder) if folder.is_dir() else []
    runs = [path for path in files if path.suffix.lower() in _SUFFIXES and is_run_file(path)]
    if len(runs) > _MAX_RUNS:
        raise FedvisError(f"{folder} holds more than {_MAX_RUNS:,} runs. Name those to compare.")
    has_results = any(not is_our_output(path) for path in set(files) - set(runs))
    return [] if has_results and all(read_run(path).mapping for path in runs) else runs


def open_sweep(source: "RunSource", tell: Callable[[list[str]], None] = lambda lines: None) -> Run:
    """Open any number of runs, folders of runs and folders of results as one."""
    paths = [each for path in source.paths for each in run_files(path) or [path]]
    if paths[1:] and any(path.is_dir() or is_run_file(path) for path in paths):
        return _opened_apart(source, paths, tell)
    return replace(source, paths=tuple(paths)).open(tell)


def open_by_seed(source: "RunSource", tell: Callable[[list[str]], None]) -> Run | None:
    """Open each file, or else folder, whose name has a seed as a run. None if some have no such name."""
    runs: dict[Path | None, None] = {}
    for root in source.paths:
        for file in files_under(root) if root.is_dir() else [root]:
            top = root if root.is_dir() else file.parent
            places = (place for place in (file.parent, file) if _SEED.search(str(place.relative_to(top))))
            if file.suffix.lower() != ".md" and not is_our_output(file):
                runs[next(places, None)] = None
    if None in runs or not 1 < len(runs) <= _MAX_RUNS:
        return None
    try:
        return _opened_apart(source, list(filter(None, runs)), tell)
    except FedvisError:  # The caller has the error of reading them together.
        return None


def _opened_apart(source: "RunSource", paths: list[Path], tell: Callable[[list[str]], None]) -> Run:
    def opened(path: Path) -> Run:
        return (type(source)((path,)) if is_run_file(path) else replace(source, paths=(path,))).open(tell)

    folder = source.paths[0] if len(source.paths) == 1 else None
    distinct = list({path.resolve(): path for path in paths}.values())  # A run named twice is no repeat.
    runs = [opened(path) for path in steps(distinct, "Opening the runs")]
    if all(map(Path.is_dir, source.paths)) and all(map(is_run_file, distinct)):
        return as_sweep(runs, folder, _FolderWatcher(source.paths, opened).current)
    return as_sweep(runs, folder)


class _FolderWatcher:
    """It follows the run files that come to some folders, or leave them."""

    def __init__(self, folders: Sequence[Path], opened: Callable[[Path], Run]) -> None:
        self._folders, self._opened = folders, opened
        self._files: dict[Path, Path] = {}  # by their resolved paths
        self._next_listing = 0.0

    def current(self, runs: Sequence[Run]) -> list[Run]:
        """Keep the runs whose files remain, and add each new one once it has an epoch."""
        known = {run.path.resolve(): run for run in runs}
        found = []
        for place, path in self._listed().items():
            if place in known:
                found.append(known[place])
                continue
            with suppress(FedvisError, OSError):  # It may be half copied, and is tried again.
                if is_run_file(path) and (run := self._opened(path)).epochs:
                    found.append(run)
        return found if 0 < len(found) <= _MAX_RUNS else list(runs)

    def _listed(self) -> dict[Path, Path]:
        if time.monotonic() >= self._next_listing:
            start = time.thread_time()
            files = (path for folder in self._folders for path in files_under(folder))
            self._files = {path.resolve(): path for path in files if path.suffix.lower() in _SUFFIXES}
            self._next_listing = time.monotonic() + _REST * (time.thread_time() - start)
        return self._files
