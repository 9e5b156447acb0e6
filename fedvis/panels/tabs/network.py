"""Inside one party's dense layers."""

from fedvis.panels.explaining import lacks_model, no_model
from fedvis.panels.networks import MERGED, SCATTERPLOTS, network_panel
from fedvis.panels.panel import Panel, Split, across, down
from fedvis.run import Run
from fedvis.view.state import ViewState

_NO_MODEL = no_model("no-network", "Network", "What each node of a party's network does.")


def layout(run: Run, state: ViewState) -> Panel | Split:
    if lacks_model(run):
        return _NO_MODEL
    return across((8, network_panel(state)), (4.6, down((1.2, SCATTERPLOTS), (1, MERGED))))
