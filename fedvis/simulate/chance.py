"""Random streams. Each purpose has its own, so that the variants of one seed stay comparable."""

from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError

FIXED = 0  # The seed of the evaluation rows, which all runs of a task share.


def stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(crc32(purpose.encode()), *counters)))


class Deck:
    """Row positions that can each be drawn once."""

    def __init__(self, size: int) -> None:
        self.left = np.ones(size, dtype=bool)

    def count(self, among: NDArray[np.bool_]) -> int:
        return int(np.sum(self.left & among))

    def draw(
        self, count: int, rng: np.random.Generator, among: NDArray[np.bool_] | bool = True, what: str = "rows"
    ) -> NDArray[np.int64]:
        candidates = np.flatnonzero(self.left & among)
        if count > len(candidates):
            raise FedvisError(
                f"The data has too few {what}: {count:,} more are needed and {len(candidates):,} are left.\n"
                "Lower --rows, --parties or --instances, or give more data."
            )
        drawn = rng.choice(candidates, count, replace=False)
        self.left[drawn] = False
        return drawn
