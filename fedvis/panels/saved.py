"""Opening a saved view, which may hold selections of any tab."""

from importlib import import_module
from pathlib import Path

from fedvis.panels.tabs import TITLES, layout_of
from fedvis.run import Run
from fedvis.view.saved import load_view
from fedvis.view.state import ViewState


def load_any_view(path: Path, run: Run) -> ViewState:
    """A kind of selection is known once the panel that makes it has loaded."""
    import_module("fedvis.panels.findings")
    for tab in TITLES:
        layout_of(tab)
    return load_view(path, run)
