"""The notebook widget. Each output that shows it is a viewer, as a browser's tab is."""

import re
import tempfile
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import numpy as np
import traitlets
from numpy.typing import ArrayLike, NDArray

from fedvis.errors import FedvisError
from fedvis.evaluation.masks import mask
from fedvis.features.shown import shown_run
from fedvis.frontends.web.address import ViewDocument
from fedvis.frontends.web.events import ProtocolError
from fedvis.frontends.web.library import RunLibrary
from fedvis.frontends.web.viewer import Viewer
from fedvis.importers.sources import RunSource
from fedvis.plot.text_metrics import font_file
from fedvis.run import Run
from fedvis.view.saved import load_view
from fedvis.view.selection import Instances, Selection
from fedvis.view.state import ViewState, first_state

if TYPE_CHECKING:
    import pandas

_STATIC = Path(__file__).with_name("static")
_MAX_OUTPUTS = 4  # A page that is reloaded never says that its outputs are gone, so the oldest are closed.


def _single_module() -> str:
    """A notebook loads one module, which cannot import others, so ours are joined."""
    sources = [
        (_STATIC / f"{name}.js").read_text("utf-8")
        for name in ("painter", "elements", "input", "client", "widget")
    ]
    return re.sub(r"^import .*$", "", "\n".join(sources), flags=re.MULTILINE)


class NotebookApp(anywidget.AnyWidget):
    """The application as a widget. `fedvis.show` makes one."""

    _esm = _single_module()
    _css = (_STATIC / "app.css").read_text("utf-8")
    height = traitlets.Int().tag(sync=True)

    def __init__(
        self, run: Run, source: RunSource | None, view: ViewState | str | PathLike[str] | None, height: int
    ) -> None:
        self._viewers: dict[str, Viewer] = {}
        self._closed_outputs: set[str] = set()
        super().__init__(height=height)
        self._run, self._state = run, first_state(run)
        self._library = RunLibrary(source, run, self._initial_view)
        if view is not None:
            self.view = view
        self.on_msg(self._on_message)

    @property
    def view(self) -> ViewState:
        """What the application shows. Set it to a `ViewState`, or to the path of a saved view."""
        return self._state

    @view.setter
    def view(self, view: ViewState | str | PathLike[str]) -> None:
        if isinstance(view, ViewState):  # It is checked against the run as a saved one is.
            self._show(ViewDocument.of(view, "view").state(self._run))
        else:
            self._show(load_view(Path(view), self._run, self._state.member))

    @property
    def selection(self) -> Selection | None:
        """What is selected, or None for all. Setting a `Selection`, a mask or positions sets the scope."""
        return self._state.selected()

    @selection.setter
    def selection(self, selection: Selection | ArrayLike | None) -> None:
        if not isinstance(selection, Selection | None):
            rows, size = np.asarray(selection), self._shown.size
            rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (size,) else rows
            if rows.ndim != 1 or (
                rows.size and not (rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < size)
            ):
                raise FedvisError(f"selection takes a Selection, a mask of {size:,} booleans, or positions.")
            selection = Instances(tuple(rows.tolist()))
        mask(self._shown, selection)  # A mistake in it is raised here, and not shown in every panel.
        self._show(self._state.with_scope(selection))

    @property
    def rows(self) -> NDArray[np.intp]:
        """The numbers of the selected instances."""
        return np.flatnonzero(mask(self._shown, self.selection))

    def to_pandas(self) -> "pandas.DataFrame":
        """Give the selected instances as a data frame, with the columns of `fedvis export`."""
        from pyarrow import parquet

        from fedvis.report.export import export_instances

        with tempfile.TemporaryDirectory() as folder:
            export_instances(self._shown, self._state, path := Path(folder, "selection.parquet"))
            return parquet.read_table(path).to_pandas()

    def close(self) -> None:
        """Remove the outputs, and end their threads."""
        while self._viewers:
            self._viewers.popitem()[1].close()
        super().close()

    @property
    def _shown(self) -> Run:
        return shown_run(self._run, self._state)

    def _show(self, state: ViewState) -> None:
        self._state = state
        for viewer in list(self._viewers.values()):
            viewer.set_view(state)

    def _initial_view(self, run: Run) -> ViewState:
        """A new output starts on the present view, unless that is of the sample, which was opened since."""
        return self._state if (run.name, run.size) == (self._run.name, self._run.size) else first_state(run)

    def _on_view(self, run: Run, state: ViewState) -> None:
        self._run, self._state = run, state

    def _on_message(self, _: object, content: dict[str, Any], buffers: object) -> None:
        """Every output hears every message, so each names the one that it is from or for."""
        output = str(content.get("output"))
        match content.get("type"):
            case "fonts":
                self.send(
                    {"output": output, "fonts": True},
                    [font_file(bold).read_bytes() for bold in (False, True)],
                )
            case "input" if output not in self._closed_outputs:
                if output not in self._viewers:
                    self._open_output(output)
                try:
                    self._viewers[output].receive(content.get("text"))
                except ProtocolError as error:
                    self._close_output(output, str(error))
            case "close":
                self._close_output(output)

    def _open_output(self, output: str) -> None:
        if len(self._viewers) >= _MAX_OUTPUTS:
            self._close_output(next(iter(self._viewers)), "This app is now shown in newer outputs.")
        self._viewers[output] = Viewer(
            self._library, lambda text: self.send({"output": output, "frame": text}), self._on_view
        )

    def _close_output(self, output: str, reason: str = "") -> None:
        self._closed_outputs.add(output)
        if viewer := self._viewers.pop(output, None):
            viewer.close()
            if reason:
                self.send({"output": output, "closed": reason})
