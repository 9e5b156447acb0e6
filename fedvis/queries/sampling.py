"""The fixed sample of instances on which many sets of weights are scored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import Lacking
from fedvis.inference.runs import model_of, model_rows
from fedvis.queries.cache import remembered
from fedvis.run import Run

SAMPLE = 1_000


@dataclass(frozen=True, eq=False)
class Sample:
    rows: NDArray  # as the model takes them
    labels: NDArray[np.int16]


@remembered
def sample(run: Run, size: int) -> Sample:
    """At most `size` of the labelled instances, drawn evenly and always the same."""
    model_of(run)
    known = np.flatnonzero(run.labels >= 0)
    if not len(known):
        raise Lacking("A loss needs instances whose class is known. Give the Recorder labels=.")
    chosen = np.sort(np.random.default_rng(0).choice(known, min(size, len(known)), replace=False))
    return Sample(model_rows(run, chosen), run.labels[chosen])
