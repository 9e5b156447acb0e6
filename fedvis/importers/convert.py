"""The whole import, from a source's files to one run file."""

from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.importers.sources import Source


def convert(source: Source, target: Path) -> None:
    raise FedvisError(f"{source.paths[0]} is not a run file.")
