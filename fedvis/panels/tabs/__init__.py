"""One module a tab, each with a `TAB`. All load when the window opens, so they import slow libraries late."""

import pkgutil
from functools import cache
from importlib import import_module

from fedvis.errors import FedvisError
from fedvis.panels.panel import Tab


@cache
def tabs() -> dict[str, Tab]:
    found = [import_module(f"{__name__}.{module.name}").TAB for module in pkgutil.iter_modules(__path__)]
    return {tab.name: tab for tab in sorted(found, key=lambda tab: tab.place)}


def tab_named(name: str) -> Tab:
    """By its name or its title, in any letter case."""
    for tab in tabs().values():
        if name.casefold() in (tab.name, tab.title.casefold()):
            return tab
    raise FedvisError(f'There is no tab "{name}". The tabs are: {", ".join(tabs())}.')
