"""One party's evidence over some epochs, summed up beside its peers'."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.conduct import ByClass, Values
from fedvis.queries.audit.evidence import Evidence
from fedvis.queries.audit.signs import Sign


@dataclass(frozen=True)
class Charge:
    reason: str
    words: str  # what follows the party's name
    sign: Sign  # the one that shows it best
    epochs: tuple[int, ...]


def _median(values: Values) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


@dataclass(frozen=True, eq=False)
class Record:
    """A sign that is NaN makes every comparison false, and so is no evidence."""

    evidence: Evidence
    column: int
    rows: NDArray[np.int64]

    @property
    def party(self) -> str:
        return self.evidence.parties[self.column]

    @property
    def epochs(self) -> tuple[int, ...]:
        return tuple(self.evidence.epochs[row] for row in self.rows)

    def series(self, sign: Sign) -> Values:
        return self.evidence[sign][self.rows, self.column]

    def peers_series(self, sign: Sign) -> Values:
        return self.evidence.of_peers(sign)[self.rows, self.column]

    def __getitem__(self, sign: Sign) -> float:
        return _median(self.series(sign))

    def peers(self, sign: Sign) -> float:
        return _median(self.peers_series(sign))

    def _class_rows(self) -> NDArray[np.bool_]:
        table = self.evidence.by_class
        return (table.parties == self.column) & np.isin(table.epochs, self.rows)

    def by_class(self) -> ByClass:
        """Means over the epochs; NaN for a class that was never measured."""
        table, rows, count = self.evidence.by_class, self._class_rows(), len(self.evidence.classes)
        sizes = np.bincount(table.classes[rows], minlength=count)
        sizes = np.where(sizes > 0, sizes, np.nan)
        return ByClass(
            *(np.bincount(table.classes[rows], each[rows], count) / sizes for each in table.values)
        )

    def rival(self, index: int) -> int:
        """The class that most often gains most on this one's instances."""
        table = self.evidence.by_class
        return int(np.bincount(table.rivals[self._class_rows() & (table.classes == index)]).argmax())
