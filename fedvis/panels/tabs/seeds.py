"""Steering the clustering by choosing its seeds."""

from fedvis.panels.clustering import CLUSTERS, SEED_CANDIDATES, SEED_LINES, SEEDS
from fedvis.panels.panel import Tab, across, down

_LAYOUT = across((7, down((2, across((4, SEEDS), (3, CLUSTERS))), (3.4, SEED_LINES))), (4, SEED_CANDIDATES))

TAB = Tab("seeds", "Seeds", 20, lambda run, state: _LAYOUT)
