"""Which groups of instances a report may give figures for.

A small group is given away by its own figures, and as much by those of all the other groups beside their
total. So where those left out come to only a few instances, the smallest of the rest joins them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.arrays import Counts
from fedvis.analysis.metrics import rate
from fedvis.analysis.outcomes import unpack
from fedvis.errors import Lacking
from fedvis.queries import federation
from fedvis.queries.findings.final import Final, verdicts
from fedvis.queries.findings.finding import Finding
from fedvis.queries.findings.sites import Comparison
from fedvis.queries.metrics.counts import counted_parties
from fedvis.queries.metrics.performance import performance
from fedvis.queries.metrics.slices import Slices, slices
from fedvis.run import Run
from fedvis.view.selection import AnyOf, Selection
from fedvis.view.state import ViewState

_MOST_ROWS = 30


@dataclass(frozen=True, eq=False)
class Guard:
    run: Run
    final: Final | None  # None where nothing is both scored and labelled
    state: ViewState
    fewest: int  # instances in a group that is shown. With 1, nothing is withheld.

    @cached_property
    def sites(self) -> dict[str, int]:
        """Those that may have figures of their own, each with its labelled instances."""
        run, final, names = self.run, self.final, self.run.site_names
        if not (final and names):
            return {}
        if run.counted:
            sizes = self._sizes("site")
        else:  # Unlike in `slices`, the rarest stay apart. Instances of no site come last.
            right, wrong = verdicts(run, final.epoch, final.party, final.threshold)
            codes, ways = run.column("site").values % (len(names) + 1), len(names) + 1
            masks = run.labels >= 0, unpack(right | wrong, run.size)
            sizes = np.transpose([np.bincount(codes[mask], minlength=ways) for mask in masks])
        shown = self._shown(sizes, np.arange(len(sizes)) < len(names))
        return {names[row]: int(sizes[row, 0]) for row in np.flatnonzero(shown)}

    @cached_property
    def parties(self) -> tuple[str, ...]:
        """Those whose counts would give a small group away, since they scored only some instances."""
        if not self.final:
            return ()
        found = list(self.sparse(None))
        if self.run.site_names and self.run.labelled >= self.fewest:
            joined = ~self.slices_shown("site")
            sizes, finals = self._sizes("site")[joined].T
            for epoch in {self.state.epoch, self.final.epoch}:
                if parties := counted_parties(self.run, epoch):
                    scored = self._table("site", epoch).counts[joined].sum(axis=2)
                    apart = sizes @ ((scored > 0) != (finals > 0)[:, None])
                    found += compress(parties, self._few(scored.sum(axis=0)) | self._few(apart))
        return tuple(dict.fromkeys(found))

    def sparse(self, selection: Selection | None) -> tuple[str, ...]:
        """The parties that in some epoch scored only a few of these instances."""
        found = performance(self.run, threshold=self.state.threshold, selection=selection)
        few = self._few(found.scored) & (found.scored < found.labelled)
        return tuple(found.parties[column] for column in np.flatnonzero(few.any(axis=0)))

    def small_holders(self) -> tuple[str, ...]:
        """The parties whose training examples are too few to be told by class."""
        try:
            held = federation.holdings(self.run, self.state.epoch)
        except Lacking:
            return ()
        return tuple(compress(held.parties, self._few(held.counts.sum(axis=1))))

    def allows_row(self, row: Comparison) -> bool:
        return row.party not in self.parties and (not row.own or row.site in self.sites)

    def allows_figures(self, finding: Finding) -> bool:
        about = finding.evidence
        if {about.get("party"), about.get("second"), *about.get("scored", ())}.intersection(self.parties):
            return False
        if "by" in about:
            labels = self._table(about["by"], self._final.epoch).labels
            return about["slice"] not in compress(labels, ~self.slices_shown(about["by"]))
        return not ("site" in about and finding.place.scope) or about["site"] in self.sites

    def slices_shown(self, by: str) -> NDArray[np.bool_]:
        if by == "site" and self.run.site_names:
            return np.array([label in self.sites for label in self._table(by, self._final.epoch).labels])
        return self._shown(self._sizes(by))

    def worst_slices(self, by: str, party: str) -> Slices | None:
        """The party's worst slices first, and the others joined in one. None if all would be joined."""
        found = self._table(by, self.state.epoch, self.state.positive)
        accuracy = rate("accuracy", found.counts[:, found.parties.index(party)])
        worst = np.argsort(accuracy.high, kind="stable")
        kept = worst[self.slices_shown(by)[worst]][:_MOST_ROWS]
        if not len(kept):
            return None
        kept = kept[np.argsort(accuracy.value[kept], kind="stable")]
        rest = np.setdiff1d(np.flatnonzero(found.sizes), kept)
        others = AnyOf(tuple(found.selections[index] for index in rest))
        counts = np.concatenate([found.counts[kept], found.counts[rest].sum(axis=0, keepdims=True)])
        for cells in counts.swapaxes(0, 1):  # A party may have scored only a few of a row's instances.
            cells[~self._shown(cells.sum(axis=1, keepdims=True))] = 0
        return replace(
            found,
            labels=(*(found.labels[index] for index in kept), "the others"),
            selections=(*(found.selections[index] for index in kept), others),
            sizes=np.append(found.sizes[kept], found.sizes[rest].sum()),
            counts=counts,
        )

    @property
    def _final(self) -> Final:
        assert self.final
        return self.final

    def _table(self, by: str, epoch: int, positive: int | None = None) -> Slices:
        return slices(self.run, epoch, by, self.state.threshold, positive)

    def _sizes(self, by: str) -> Counts:
        """(slices, 2): the labelled instances, and those of them that the final model scored."""
        found = self._table(by, self._final.epoch)
        scored = found.counts[:, found.parties.index(self._final.party)].sum(axis=1)
        return np.transpose([found.sizes, scored])

    def _shown(self, sizes: Counts, named: NDArray[np.bool_] | bool = True) -> NDArray[np.bool_]:
        """`sizes` is (groups, ways to count them). No way leaves a small group, shown or left over."""
        shown = named & (sizes[:, 0] > 0) & ~self._few(sizes).any(axis=1)
        while len(able := np.flatnonzero(shown & sizes[:, self._few(sizes[~shown].sum(axis=0))].any(axis=1))):
            shown[able[sizes[able, 0].argmin()]] = False
        return shown

    def _few(self, sizes: NDArray[np.number]) -> NDArray[np.bool_]:
        return (sizes > 0) & (sizes < self.fewest)
