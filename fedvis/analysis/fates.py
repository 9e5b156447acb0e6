"""What becomes of instances as the epochs pass, as bit sets. Forgetting is that of Toneva et al. 2019."""

import numpy as np
from numpy.typing import ArrayLike

from fedvis.analysis.arrays import Bits


class Memory:
    """Six bits for each party and instance, however many epochs have passed."""

    def __init__(self, parties: int, words: int) -> None:
        self._bits = np.zeros((6, parties, words), np.uint64)

    def advance(self, rows: ArrayLike, right: Bits, wrong: Bits) -> tuple[Bits, Bits]:
        """Take one epoch of the parties in `rows`, and give what they learnt and what they forgot.

        An instance that is neither right nor wrong was not scored, and keeps its last state.
        """
        learnt, forgot = np.empty((2, *right.shape), np.uint64)
        for index, row in enumerate(np.asarray(rows).tolist()):
            is_right, is_wrong, ever_right, ever_wrong, once, twice = self._bits[:, row]
            np.bitwise_and(is_wrong, right[index], out=learnt[index])
            np.bitwise_and(is_right, wrong[index], out=forgot[index])
            twice |= once & forgot[index]
            once |= forgot[index]
            ever_right |= right[index]
            ever_wrong |= wrong[index]
            is_right[:] = is_right & ~wrong[index] | right[index]
            is_wrong[:] = is_wrong & ~right[index] | wrong[index]
        return learnt, forgot

    def fates(self) -> tuple[Bits, Bits, Bits, Bits, Bits]:
        """Always right, learnt, flipping, forgotten and never right, each (parties, words)."""
        is_right, is_wrong, ever_right, ever_wrong, _, twice = self._bits
        changed = ever_right & ever_wrong & ~twice
        return (
            ever_right & ~ever_wrong,
            changed & is_right,
            twice,
            changed & is_wrong,
            ever_wrong & ~ever_right,
        )
