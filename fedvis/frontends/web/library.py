"""The runs that viewers may open. They share each `Run`, and with it the cache."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedvis.app.file_actions import InitialView
from fedvis.errors import FedvisError
from fedvis.importers.sources import RunSource
from fedvis.run import Run
from fedvis.sample import SAMPLES
from fedvis.view.state import first_state

_KEPT_RUNS = 4  # beside the one that it started with


@dataclass(eq=False)
class RunLibrary:
    """Viewers may read what is within `source` and `root`, and the samples."""

    source: RunSource | None = None
    run: Run | None = None  # that of `source`, unless the user must still say how to import it
    initial_view: InitialView = first_state
    root: Path | None = None  # resolved; the picker browses it
    _recent: dict[RunSource | None, Run] = field(default_factory=dict)  # the oldest first
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def opened(self, source: RunSource | None) -> Run | None:
        """Give the newest state of a source's run, if some viewer has opened it already."""
        run = self._recent.get(source) or (self.run if source == self.source else None)
        with suppress(FedvisError, OSError):  # The viewer's session reports a file that has gone bad.
            run = run and self._keep(source, run.refreshed())
        return run

    def open(self, source: RunSource) -> Run:
        """Read a source afresh, as its files may have changed."""
        return self._keep(source, source.open())

    def _keep(self, source: RunSource | None, run: Run) -> Run:
        with self._lock:
            others = [item for item in self._recent.items() if item[0] != source]
            self._recent = dict([*others, (source, run)][-_KEPT_RUNS:])
        return run

    def check(self, source: RunSource) -> RunSource:
        """Refuse a source that reaches outside. The importer itself follows no link out of a folder."""
        first, *_ = map(self._within, source.paths)
        model, own = source.options.onnx_model, self.source
        if not model or (own and (source.paths, model) == (own.paths, own.options.onnx_model)):
            return source
        folder = first if first.is_dir() else self._within(first.parent)  # A model takes the data beside it.
        return replace(source, options=replace(source.options, onnx_model=str(self._within(folder / model))))

    def _within(self, path: Path) -> Path:
        """Resolve a path. The refusal is the same whether or not it exists."""
        given = (
            *(self.source.paths if self.source else ()),
            self.root,
            *(each.path for each in SAMPLES.values()),
        )
        real = Path(os.path.realpath(path)) if "\0" not in str(path) else None
        if not (real and any(real.is_relative_to(place.resolve()) for place in given if place)):
            raise FedvisError(f"{path} is outside the paths that fedvis was started with, so it is not read.")
        return real
