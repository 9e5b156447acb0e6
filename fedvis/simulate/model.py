"""A network's weights as a value."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Update = NDArray[np.float64]  # (parameters,), a model less the one that it started from


@dataclass(frozen=True, eq=False)
class Model:
    parameters: NDArray[np.float32]  # all that is learned, end to end
    buffers: Mapping[str, NDArray] = field(default_factory=dict)  # batch norm's statistics

    def __sub__(self, start: "Model") -> Update:
        return np.subtract(self.parameters, start.parameters, dtype=np.float64)

    def moved(self, update: Update, buffers: Mapping[str, NDArray] | None = None) -> "Model":
        parameters = (self.parameters + update).astype(np.float32)
        return Model(parameters, self.buffers if buffers is None else buffers)
