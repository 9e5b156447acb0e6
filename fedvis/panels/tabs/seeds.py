"""Steering the clustering by choosing its seeds."""

from fedvis.panels.clustering import CLUSTERS, SEED_CANDIDATES, SEED_LINES, SEEDS
from fedvis.panels.panel import Split, across, down
from fedvis.run import Run
from fedvis.view.state import ViewState


def layout(run: Run, state: ViewState) -> Split:
    return across((7, down((2, across((4, SEEDS), (3, CLUSTERS))), (3.4, SEED_LINES))), (4, SEED_CANDIDATES))
