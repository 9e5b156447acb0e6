"""The whole import, from a source's files to one run file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.checkpoints import import_checkpoints, is_checkpoints
from fedvis.importers.finding import find
from fedvis.importers.finding.logs import read_logs
from fedvis.importers.flattening import flatten
from fedvis.importers.job import Job
from fedvis.importers.meaning import interpret
from fedvis.importers.options import Options
from fedvis.importers.reading import read_files
from fedvis.importers.writing import write
from fedvis.words import listed


def convert(paths: Sequence[Path], target: Path, options: Options) -> None:
    """Write the run at `target`, which must not exist."""
    job = Job(**vars(options))
    if len(paths) == 1 and is_checkpoints(paths[0], job):
        import_checkpoints(paths[0], target, job)
        return
    try:
        with np.errstate(all="ignore"):
            arrays = flatten(read_files(paths, job), job)
            found = find(arrays, job)
            scoring = interpret(found, job) if found.scores else None
            logs = read_logs(found.logged, list(scoring.scores) if scoring else [], found.coordinates, job)
            write(scoring, logs, target, job)
    except FedvisError as error:
        name = listed(paths, 2)
        message = str(error).replace(f"{target}: ", "")
        message = message if message.startswith(name) else f"{name}: {message}"
        raise FedvisError("\n".join([message, *job.left_out()[:5]])) from None
