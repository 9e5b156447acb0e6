"""A command replaces what it wrote before, but no other file unless it is told to."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.errors import FedvisError
from fedvis.files import spare_inputs

if TYPE_CHECKING:
    from fedvis.run import Run

Force = Annotated[bool, typer.Option("--force", help="Replace a file that this command did not write.")]


def spare_others(run: Run, path: Path, is_ours: Callable[[Path], bool]) -> None:
    if path.is_file() and path.stat().st_size and not is_ours(path):
        spare_inputs(path, run.sources)  # which --force would not help
        raise FedvisError(
            f"{path} exists, and this command did not write it. Choose another name, or pass --force."
        )
