"""A command replaces what fedvis wrote before, but no other file unless it is told to."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.errors import FedvisError
from fedvis.files import is_our_output

if TYPE_CHECKING:
    from fedvis.run import Run

Force = Annotated[bool, typer.Option("--force", help="Replace a file that fedvis did not write.")]
ForceRun = Annotated[bool, typer.Option("--force", help="Replace the run if it exists.")]


def clear_output(path: Path, run: Run | None, force: bool, endings: tuple[str, ...] = (".png",)) -> None:
    """Refuse an output before the work for it begins."""
    from fedvis.run.outputs import spare_run

    if path.suffix.lower() not in endings:
        raise FedvisError(f"{path}: the name must end in {' or '.join(endings)}.")
    spare_run(run, path)
    if not force and path.exists() and path.stat().st_size and not is_our_output(path):
        raise FedvisError(
            f"{path} exists, and fedvis did not write it. Choose another name, or pass --force."
        )
