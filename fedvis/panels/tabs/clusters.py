"""Each cluster in detail."""

from fedvis.panels.clustering import CLUSTERS, DETAILS, TABLE
from fedvis.panels.panel import Split, across, down
from fedvis.run import Run
from fedvis.view.state import ViewState


def layout(run: Run, state: ViewState) -> Split:
    return across((7, DETAILS), (3.2, down((2, CLUSTERS), (3.6, TABLE))))
