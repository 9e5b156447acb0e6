"""From paths to a `Run`: a format 1 file as it is, anything else through a temporary run."""

from __future__ import annotations

import atexit
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

from fedvis.errors import FedvisError
from fedvis.files import atomic_write, same_file
from fedvis.importers.options import Options, Plan, flag
from fedvis.progress import deferred_interrupt

if TYPE_CHECKING:
    from fedvis.run import Run


@dataclass(frozen=True)
class RunSource:
    """What the user asked to see. Making one touches no file.

    Several runs or folders are set side by side. Several loose files are the parts of one run, and a
    folder of runs is a sweep. If `options` is a `Plan`, nothing is inferred.
    Otherwise opening may raise `AmbiguousSource`.
    """

    paths: tuple[Path, ...]
    options: Options = field(default_factory=Options)

    def open(self, tell: Callable[[list[str]], None] = lambda lines: None) -> Run:
        """`tell` is given the mapping of each source that has to be imported."""
        from fedvis.importers.sweeps import open_by_seed, open_sweep, run_files
        from fedvis.inference.scoring import with_scores
        from fedvis.privacy.matching import counts_like
        from fedvis.run import read_run, side_by_side
        from fedvis.run.counts_file import is_counts_file
        from fedvis.run.summaries import joined

        if len(self.paths) == 1 and not self.options.stated() and run_files(self.paths[0])[1:]:
            return open_sweep(self, tell)
        if self._is_results():
            if run := self._logs():
                tell(run.mapping)
                return run
            home = _private_folder(os.getpid())
            home.mkdir(0o700, exist_ok=True)  # Systems clear old temporary files, also of a long session.
            folder = tempfile.mkdtemp(dir=home)
            try:
                run = read_run(self._imported(Path(folder, f"{self._name()}.h5")))
            except FedvisError:  # Seeds that were scored on different test sets are no one run.
                if sweep := open_by_seed(self, tell):
                    return sweep
                raise
            run.sources = self.paths
            tell(run.mapping)
            return with_scores(run)
        given = list(map(flag, self.options.stated()))
        if given and not any(RunSource((path,))._is_results() for path in self.paths):
            raise FedvisError(f"{given[0]} is for results that are imported, but {self.paths[0]} is a run.")
        if counts := list(filter(is_counts_file, self.paths)):
            if len(others := [path for path in self.paths if path not in counts]) > 1:
                raise FedvisError(
                    f"Files of counts open with one run, the server's, and {others[1]} would be a second.\n"
                    "If it is a site's, make counts of it: fedvis counts RUN -o SITE.counts"
                )
            server = replace(self, paths=tuple(others)).open(tell) if others else None
            return joined(server and (server.server or server), counts, counts_like)
        if len(self.paths) > 1:
            each = [RunSource((path,)) for path in self.paths]
            each = [replace(one, options=self.options) if one._is_results() else one for one in each]
            return side_by_side([one.open(tell) for one in each])
        return joined(with_scores(read_run(self.paths[0])), (), counts_like)

    def save(self, path: Path, overwrite: bool = False) -> Run:
        """Write it all as one finished run. If that fails, nothing at `path` changes."""
        from fedvis.run import is_run_file, read_run, save_run
        from fedvis.run.counts_file import is_counts_file
        from fedvis.run.storage.disk import fsync_file

        if any(map(is_counts_file, self.paths)):
            raise FedvisError("Files of counts hold no instances to make a run of. Open them as they are.")
        if any(same_file(path, each) for each in self.paths):
            raise FedvisError(f"{path} is what is being imported. Choose another name for the run.")
        inside = any(path.resolve().is_relative_to(each.resolve()) for each in self.paths)
        if path.is_dir() or (path.exists() and inside and not is_run_file(path)):
            raise FedvisError(f"{path} is a folder, or one of the files being imported. Choose another name.")
        if path.exists() and not overwrite:
            raise FedvisError(
                f"{path} exists already. Choose another name, or pass --force to replace a run."
            )
        with atomic_write(path) as scratch:
            if run := self._logs() if self._is_results() else self.open():
                save_run(run.server or run, scratch)  # That holds the summaries that it received.
            else:
                fsync_file(self._imported(scratch))
        return read_run(path)

    def _name(self) -> str:
        first = self.paths[0].resolve()
        return (first.parent if len(self.paths) > 1 else first).stem or "run"

    def _is_results(self) -> bool:
        """Whether the paths are one source to import, rather than runs or sources to set side by side."""
        from fedvis.run import is_run_file
        from fedvis.run.counts_file import is_counts_file

        for path in self.paths:
            if not path.exists():
                raise FedvisError(f"{path}: there is no such file or folder.")
        several = len(self.paths) > 1
        return not any(is_run_file(p) or is_counts_file(p) or (several and p.is_dir()) for p in self.paths)

    def _logs(self) -> Run | None:
        """The readers of known logs take no option but the encoding, and none is ever passed over."""
        from fedvis.importers.logs.recognise import read_logs

        if self.options.stated().keys() - {"file_encoding"}:
            return None
        return read_logs(self.paths, self.options.file_encoding)

    def _imported(self, target: Path) -> Path:
        from fedvis.importers.pipeline import convert
        from fedvis.run.storage.disk import without_fsync

        with without_fsync():
            convert(self.paths, target, self.options)
        return target


def open_run(
    *paths: str | os.PathLike[str], plan: Plan | str | os.PathLike[str] | None = None, **options: str | None
) -> Run:
    """Open a run, or any source that `fedvis import` understands.

    Parameters
    ----------
    *paths : str or path-like
        A run, a folder of results, or the files of one run. Several runs or folders are set side by side.
    plan : Plan or path-like, optional
        How to read the results, as `plan_of` gave it or `--save-plan` wrote it. Nothing is then inferred.
    **options : str
        The options of `fedvis import`, with underscores, such as ``label_column="is_dga"``.

    Returns
    -------
    Run

    Raises
    ------
    AmbiguousSource
        If the results can be read in several ways. Each of its `readings` has the options that choose it.
    """
    if not paths:
        raise FedvisError("open_run needs the path of a run, or of results to import.")
    base = Options() if plan is None else plan if isinstance(plan, Plan) else Plan.load(plan)
    return RunSource(tuple(map(Path, paths)), base.updated(Options(**options))).open()


def plan_of(run: Run) -> Plan | None:
    """Give the plan by which a run was imported. Recorded runs and logs of metrics have none."""
    note = run.notes.get("import_plan")
    names = {option.name for option in fields(Plan)}
    return Plan(**{name: str(note[name]) for name in names & note.keys()}) if isinstance(note, dict) else None


@cache
def _private_folder(process: int) -> Path:
    """Only this user can read it. It goes at exit or, after a kill, when another process makes its own."""
    from psutil import pid_exists

    stem = f"fedvis-{crc32(platform.node().encode()):08x}-"  # Machines may share the temporary folder.
    for left in Path(tempfile.gettempdir()).glob(f"{stem}*"):
        owner = left.name.split("-")[2]
        if owner.isdecimal() and not pid_exists(int(owner)):
            shutil.rmtree(left, ignore_errors=True)
    with deferred_interrupt():
        folder = tempfile.mkdtemp(prefix=f"{stem}{process}-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
