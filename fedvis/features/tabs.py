"""The window's tabs and their pages. A feature's panels load when its page is first shown."""

import re
from collections.abc import Callable
from importlib import import_module

from fedvis.errors import FedvisError
from fedvis.evaluation.summaries import SummaryEvaluation
from fedvis.features.panel import Panel, Split, say
from fedvis.run import Run
from fedvis.view.state import ViewState

# Each tab's pages: the name that `--tab` takes, and the title.
GROUPS = {
    "Overview": {"overview": "Overview"},
    "Clusters": {"clusters": "Details", "seeds": "Seeds"},
    "Metrics": {"threshold": "Threshold", "slices": "Slices", "time": "Over time"},
    "Explain": {"explain": "Why", "network": "Network"},
    "Parties": {"audit": "Audit", "weights": "Weights", "landscape": "Landscape", "federation": "Federation"},
    "Sites": {"sites": "Sites"},
    "Compare": {"compare": "Compare"},
}
TITLES = {name: title for group in GROUPS.values() for name, title in group.items()}
# A page is laid out by `layout` in the panels of the feature of its name, unless it is named here.
_LAYOUTS = {
    "clusters": ("parallel_coordinates", "details_page"),
    "seeds": ("parallel_coordinates", "seeds_page"),
    "threshold": ("curves", "layout"),
    "time": ("forgetting", "layout"),
}
_WITHOUT_INSTANCES = "compare", "weights", "federation"
_BY_INSTANCE = "seeds", "time"


def layout_of(tab: str) -> Callable[[Run, ViewState], Panel | Split]:
    feature, function = _LAYOUTS.get(tab, (tab if tab in TITLES else "overview", "layout"))
    layout = getattr(import_module(f"fedvis.features.{feature}.panels"), function)

    def checked(run: Run, state: ViewState) -> Panel | Split:
        if lack := _lack(run, tab):
            return Panel("nothing to show", TITLES.get(tab, "Overview"), lack[0], lambda view: say(lack[1]))
        return layout(run, state)

    return checked


def _lack(run: Run, tab: str) -> tuple[str, str] | None:
    """Say why a whole page has nothing to show, and the way out, so that its panels need not each say it."""
    go_down = "Click a run under Compare to see it here."
    if not run.size and any(each.size for each in run.compared.values()) and tab not in _WITHOUT_INSTANCES:
        return "This tab shows instances, and these runs do not share theirs.", go_down
    if tab == "audit" and len(run.compared) > 1:
        return "The audit judges the parties of one run.", go_down
    if tab in _BY_INSTANCE and run.summaries and not run.size:
        return "This tab follows single instances.", SummaryEvaluation.lack
    return None


def tab_named(word: str) -> str:
    """The tab that a user means by its name, title or group, in any letter case, hyphenated or not."""
    wanted = re.sub("[-_]", " ", word.casefold())
    for group, pages in GROUPS.items():
        for name, title in pages.items():
            if wanted in (name, title.casefold(), group.casefold()):
                return name
    raise FedvisError(f'There is no tab "{word}". The tabs are: {", ".join(TITLES)}.')
