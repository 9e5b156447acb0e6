"""Really train a federation and record it: `simulate(Settings("dga"), "run.h5")`.

Importing this package loads neither PyTorch nor numpy.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fedvis.errors import missing_extra
from fedvis.simulate.settings import Settings

if TYPE_CHECKING:
    from fedvis.run import Run

__all__ = ["Settings", "simulate"]

_EXTRA = ("torch", "opacus", "hstspreload")


def simulate(
    settings: Settings,
    path: str | Path,
    *,
    overwrite: bool = False,
    on_start: Callable[[], object] = lambda: None,
) -> "Run":
    """Train the federation that `settings` describes into a run at `path`.

    `on_start` is called once the run can be opened. An interruption leaves the epochs so far.
    """
    if not all(map(find_spec, _EXTRA)):
        raise missing_extra("simulate", "Training a federation")
    from fedvis.run import read_run
    from fedvis.simulate.loop import train_and_record

    train_and_record(settings, Path(path), overwrite, on_start)
    return read_run(Path(path))
