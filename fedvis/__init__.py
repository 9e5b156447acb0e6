"""See inside federated learning: instance, party and epoch together.

Names load on first use, so that a training job that only records pays for numpy and h5py alone.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "FedvisError": "fedvis.errors",
    "Recorder": "fedvis.run",
    "Run": "fedvis.run",
    "open_run": "fedvis.importers.sources",
    "performance": "fedvis.queries.performance",
    "overlap": "fedvis.queries.overlap",
    "cluster": "fedvis.queries.clusters",
    "attribute": "fedvis.analysis.attribution",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "flower":
        return import_module("fedvis.flower")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedvis' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
