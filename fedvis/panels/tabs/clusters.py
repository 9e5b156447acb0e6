"""Each cluster in detail."""

from fedvis.panels.clustering import CLUSTERS, DETAILS, TABLE
from fedvis.panels.panel import Tab, across, down

_LAYOUT = across((7, DETAILS), (3.2, down((2, CLUSTERS), (3.6, TABLE))))

TAB = Tab("clusters", "Clusters", 10, lambda run, state: _LAYOUT)
