"""What averaging lost: where a local model is right and the final one wrong, and what those share."""

from collections.abc import Iterator

import numpy as np

from fedvis.analysis.metrics import rate
from fedvis.analysis.statistics import ratio
from fedvis.queries import selecting
from fedvis.queries.clustering.descriptions import spelling
from fedvis.queries.clustering.portraits import Characters, portrait
from fedvis.queries.findings.final import Duels, Final, duels, paired, verdicts
from fedvis.queries.findings.finding import FEWEST, Discreet, Finding, Place, Silence, numbers, points
from fedvis.queries.findings.slicing import Slice, all_slices, other_keys
from fedvis.queries.metrics.counts import confusion, counted_parties
from fedvis.queries.metrics.slices import TRUTH
from fedvis.run import Role, Run
from fedvis.view.answers import OnlyRight
from fedvis.view.selection import Grouping, Selection

_CANDIDATES = 20


def averaging_loss(run: Run, final: Final) -> Iterator[Finding | Silence]:
    """Any two models differ by chance, so the loss must gather in a slice and outweigh what is won there."""
    locals_ = [name for name in counted_parties(run, final.epoch) if run.party(name).role is Role.LOCAL]
    if not final.is_global or not locals_:
        return
    if run.counted:
        yield Silence("Counts cannot tell what averaging lost. Each site can see it in its own run.", False)
        return
    candidates, searched = _candidates(run, final, locals_)
    for party, part in candidates:
        inside = _duel(run, final, party, part.selection, searched)
        if inside.sign[0] > 0 and inside.gap.n[0] >= FEWEST:
            outside = _duel(run, final, party, ~part.selection)
            if not outside.gap.n[0] or inside.gap.low[0] > outside.gap.high[0]:
                yield _finding(run, final, party, part, inside, outside)
                return
    yield Silence(f"In no class or slice does a local model beat {final.party} clearly more than elsewhere.")


def _candidates(run: Run, final: Final, locals_: list[str]) -> tuple[list[tuple[str, Slice]], int]:
    """The parties and slices where a large lead meets many instances, and how many were looked at."""
    keys = [TRUTH, "site"] if "site" in run.column_names else [TRUTH]
    parts = all_slices(run, final, keys + other_keys(run))
    rows = [counted_parties(run, final.epoch).index(name) for name in (*locals_, final.party)]
    table = np.array([part.counts[rows] for part in parts])
    size, accuracy = table.sum(axis=2), ratio(table[..., ::2].sum(axis=2), table.sum(axis=2))
    lead, both = accuracy[:, :-1] - accuracy[:, -1:], np.minimum(size[:, :-1], size[:, -1:])
    overall = rate("accuracy", confusion(run, final.epoch, final.threshold, None, None)[rows]).value
    lead -= np.fmax(overall[:-1] - overall[-1], 0)  # What a party wins everywhere marks no slice.
    promise = np.where((both >= FEWEST) & (lead > 0), lead**2 * both, 0)  # (slices, local parties)
    sites = [run.party(name).site for name in locals_]
    for row, part in zip(promise, parts, strict=True):
        if part.by == "site":  # A site on its own instances is a finding of its own.
            row *= [site != part.label for site in sites]
    best = [divmod(int(i), len(locals_)) for i in np.argsort(-promise, None, "stable")[:_CANDIDATES]]
    return [(locals_[p], parts[s]) for s, p in best if promise[s, p]], int(np.count_nonzero(both >= FEWEST))


def _duel(run: Run, final: Final, party: str, selection: Selection, searched: int = 1) -> Duels:
    theirs, ours = (verdicts(run, final.epoch, name, final.threshold) for name in (party, final.party))
    return duels([paired(theirs, ours, selecting.bits(run, selection))], searched)


def _finding(run: Run, final: Final, party: str, part: Slice, inside: Duels, outside: Duels) -> Finding:
    lost = OnlyRight(party, final.party, final.epoch, final.threshold) & part.selection
    (_, only, won, _), gap = inside.tables[0].tolist(), inside.gap[0]
    detail = (
        f"Of its {gap.n:,} instances, {party} gets {only:,} right that {final.party} gets wrong, against "
        f"{won:,} the other way round: {points(gap, 'more')}.{_looks(run, final, lost)}"
    )
    if outside.sign[0] < 0:
        detail += f" Elsewhere {party} is {-100 * outside.gap.value[0]:.1f} points behind."
    headline = f"Averaging lost what {party} knows about"
    evidence = {"party": party, "by": part.by, "slice": part.label, "lost": only, "difference": numbers(gap)}
    discreet = Discreet(part.by, headline, detail)
    place = Place(epoch=final.epoch, scope=lost)
    return Finding("averaging-loss", f"{headline} {part.words}.", detail, place, evidence, discreet)


def _looks(run: Run, final: Final, lost: Selection) -> str:
    if not run.has_text or selecting.count(run, lost) < FEWEST:
        return ""
    look = portrait(run, Grouping(final.epoch, 1, lost), None)
    words = spelling(look, 0) if isinstance(look, Characters) else ""
    return f" The lost ones tend to be {words}." if words else ""
