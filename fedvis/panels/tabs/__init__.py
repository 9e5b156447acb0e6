"""One module a tab, each with a function `layout`. A module loads when its tab is first shown."""

from collections.abc import Callable
from importlib import import_module

from fedvis.errors import FedvisError
from fedvis.panels.panel import Panel, Split
from fedvis.run import Run
from fedvis.view.state import ViewState

# Each group's tabs: the module, which is also the name that `--tab` takes, and the title.
GROUPS = {
    "Overview": {"overview": "Overview"},
    "Clusters": {"clusters": "Details", "seeds": "Seeds"},
    "Metrics": {"threshold": "Threshold", "slices": "Slices", "time": "Over time"},
    "Explain": {"explain": "Instances", "network": "Network"},
    "Parties": {"audit": "Audit", "weights": "Weights", "landscape": "Landscape", "federation": "Federation"},
}
TITLES = {name: title for group in GROUPS.values() for name, title in group.items()}


def layout_of(tab: str) -> Callable[[Run, ViewState], Panel | Split]:
    return import_module(f"{__name__}.{tab if tab in TITLES else 'overview'}").layout


def tab_named(word: str) -> str:
    """The tab that a user means by its name, its title or its group, in any letter case."""
    meanings = {group: next(iter(names)) for group, names in GROUPS.items()}
    for title, name in (*((t, n) for n, t in TITLES.items()), *meanings.items()):
        if word.casefold() in (name, title.casefold()):
            return name
    raise FedvisError(f'There is no tab "{word}". The tabs are: {", ".join(TITLES)}.')
