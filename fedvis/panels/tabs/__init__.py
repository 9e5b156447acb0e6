"""One module a page, each with a function `layout`. A module loads when its page is first shown."""

from collections.abc import Callable
from importlib import import_module

from fedvis.errors import FedvisError
from fedvis.panels.panel import Panel, Split
from fedvis.run import Run
from fedvis.view.state import ViewState

# Each tab's pages: the module, which is also the name that `--tab` takes, and the title.
GROUPS = {
    "Overview": {"overview": "Overview"},
    "Clusters": {"clusters": "Details", "seeds": "Seeds"},
    "Metrics": {"threshold": "Threshold", "slices": "Slices", "time": "Over time"},
    "Explain": {"explain": "Why", "network": "Network"},
    "Parties": {"audit": "Audit", "weights": "Weights", "landscape": "Landscape", "federation": "Federation"},
}
TITLES = {name: title for group in GROUPS.values() for name, title in group.items()}


def layout_of(tab: str) -> Callable[[Run, ViewState], Panel | Split]:
    return import_module(f"{__name__}.{tab if tab in TITLES else 'overview'}").layout


def tab_named(word: str) -> str:
    """The tab that a user means by its name, its title or its group, in any letter case."""
    for group, pages in GROUPS.items():
        for name, title in pages.items():
            if word.casefold() in (name, title.casefold(), group.casefold()):
                return name
    raise FedvisError(f'There is no tab "{word}". The tabs are: {", ".join(TITLES)}.')
