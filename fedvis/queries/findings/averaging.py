"""What averaging lost: where a local model is right and the final one wrong, and what those share."""

from collections.abc import Iterator

from fedvis.analysis.metrics import rate
from fedvis.queries import selecting
from fedvis.queries.clustering.descriptions import spelling
from fedvis.queries.clustering.portraits import Characters, portrait
from fedvis.queries.findings.final import Final
from fedvis.queries.findings.finding import FEWEST, Discreet, Finding, Place, Silence, numbers, points
from fedvis.queries.findings.leads import Lead, gathered_lead
from fedvis.queries.findings.suspects import accusations
from fedvis.queries.metrics.counts import counted_parties
from fedvis.run import Role, Run
from fedvis.run.at_site import at_all_sites
from fedvis.view.answers import OnlyRight
from fedvis.view.selection import Grouping, Selection
from fedvis.words import percent


def averaging_loss(run: Run, final: Final) -> Iterator[Finding | Silence]:
    locals_ = [name for name in counted_parties(run, final.epoch) if run.party(name).role is Role.LOCAL]
    if not final.is_global or not locals_:
        return
    if run.counted:
        yield Silence("Counts cannot tell what averaging lost. Each site can see it in its own run.", False)
    elif lead := gathered_lead(run, final, [(name, final.party) for name in locals_]):
        yield _finding(run, final, lead, locals_)
    else:
        rival = "a local model" if _averaged(run, locals_) else "another model"
        yield Silence(f"In no class or slice does {rival} beat {final.party} clearly more than elsewhere.")


def _averaged(run: Run, locals_: list[str]) -> bool:
    """Among imported results, the global model may be merely the one that the others are set against."""
    sites = at_all_sites(run).site_names
    return not run.mapping or any(
        p.has_weights or p.examples or p.site in sites for p in map(run.party, locals_)
    )


def _finding(run: Run, final: Final, lead: Lead, locals_: list[str]) -> Finding:
    party, part = lead.pair[0], lead.part
    lost = OnlyRight(party, final.party, final.epoch, final.threshold) & part.selection
    (_, only, won, _), gap = lead.inside.tables[0].tolist(), lead.inside.gap[0]
    detail = (
        f"Of its {gap.n:,} instances, {party} gets {only:,} right that {final.party} gets wrong, against "
        f"{won:,} the other way round: {points(gap, 'more')}.{_looks(run, final, lost)}"
    )
    if lead.outside.sign[0] < 0:
        detail += f" Elsewhere {party} is {-100 * lead.outside.gap.value[0]:.1f} points behind."
    there = rate("accuracy", part.counts)
    rows = zip(counted_parties(run, final.epoch), there.value.tolist(), there.n, strict=True)
    accuracy = {name: value for name, value, n in rows if n >= FEWEST}
    for name, _ in accusations(run).accused:
        if accuracy.get(name, 1) < accuracy[final.party]:
            detail += (
                f" The suspect {name} may be the cause: it has {percent(accuracy[name])} accuracy there."
            )
            break
    leads = [accuracy[name] - accuracy[final.party] for name in locals_ if name in accuracy]
    alike, averaged = sum(each >= gap.value / 2 for each in leads), _averaged(run, locals_)
    if alike > max(len(leads) / 2, 1):  # What most of them know is no one's own.
        headline = (
            f"{alike:,} of {len(leads):,} {'local' if averaged else 'other'} models beat {final.party} on"
        )
    elif averaged:
        headline = f"Averaging lost what {party} knows about"
    else:
        headline = f"{party} beats {final.party} most clearly on"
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
