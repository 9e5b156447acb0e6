"""Which of several models is best, and which of them scored too few instances to be ranked."""

from collections.abc import Iterator

from fedvis.queries.findings.final import Duels, Final, duels, final_beside, ranking
from fedvis.queries.findings.finding import BAR, FEWEST, Discreet, Finding, Place, Silence, numbers, points
from fedvis.queries.findings.leads import Lead, gathered_lead
from fedvis.queries.metrics.counts import confusion, counted_parties, labelled
from fedvis.run import Run
from fedvis.run.at_site import at_all_sites
from fedvis.view.answers import OnlyRight
from fedvis.view.selection import Disagree, Selection, ValueIn
from fedvis.words import counted, listed, percent


def best_model(run: Run, final: Final) -> Iterator[Finding | Silence]:
    """The first is clearly the best only if it beats every other, which allows for having picked it."""
    if final.is_global or len(counted_parties(run, final.epoch)) < 2:
        return
    best, *rivals = ranking(run, final.epoch, final.threshold)
    found = duels([final_beside(run, final, final.epoch, name) for name in rivals])
    if not rivals or not found.gap.n[0]:
        lack = "Counts compare a model only with a global one" if run.counted else "No other scored as much"
        yield Silence(f"{lack}, so nothing tells whether {best} is the best model.", False)
        return
    second, among = rivals[0], counted(len(rivals) + 1, "model")
    ties = [name for name, sign in zip(rivals, found.sign, strict=True) if sign <= 0]
    headline = f"{best} is the most accurate of {among}, clearly ahead of {second}"
    if ties:
        headline = f"Of {among}, none is clearly the most accurate: {best} ties with {listed(ties, 4)}"
    lead = gathered_lead(run, final, [(best, second), (second, best)])
    detail = _against_second(run, final, rivals, found) + (_there(lead) if lead else "")
    if left := sorted(set(run.parties) - {best, *rivals}):
        detail += f" Not ranked, for lack of scores: {listed(left, 4)}."
    evidence = {
        "party": best,
        "second": second,
        "ties": ties,
        "difference": numbers(found.gap[0]),
        "p": float(found.p[0]),
    }
    discreet = None
    if lead:
        discreet = Discreet(lead.part.by, f"{headline}. It differs from {second} most on", detail)
        headline = f"{discreet.opening} {lead.part.words}"
        evidence |= {"by": lead.part.by, "slice": lead.part.label}
    place = Place(epoch=final.epoch, scope=_differing(run, final, second))
    yield Finding("best-model", f"{headline}.", detail, place, evidence, discreet)


def _against_second(run: Run, final: Final, rivals: list[str], found: Duels) -> str:
    (_, only, lost, _), (ours, theirs), gap = found.tables[0].tolist(), found.accuracies[0], found.gap[0]
    basis = counted(int(gap.n), "instance") + ("" if gap.n == run.labelled else " that both scored")
    picked = f", allowing for the pick among {len(rivals) + 1:,}" if rivals[1:] else ""
    p = "< 0.0001" if found.p[0] < 0.0001 else f"= {found.p[0]:.2g}"
    said = (
        f"On {basis}, {final.party} has {percent(ours)} accuracy and the second, {rivals[0]}, "
        f"{percent(theirs)}: {points(gap, 'more')}. Only {final.party} is right on {only:,}, and only "
        f"{rivals[0]} on {lost:,} (p {p}{picked})."
    )
    return said if found.sign[0] > 0 else f"{said} A clear lead takes {BAR}."


def _there(lead: Lead) -> str:
    inside, elsewhere = lead.inside.gap[0], 100 * lead.outside.gap.value[0]
    said = f" On that slice's {inside.n:,} instances {lead.pair[0]} is {points(inside, 'ahead')}"
    if not lead.outside.gap.n[0]:
        return f"{said}."
    return f"{said}, and elsewhere {abs(elsewhere):.1f} {'behind' if elsewhere < 0 else 'ahead'}."


def _differing(run: Run, final: Final, second: str) -> Selection:
    """Where just one of the two is right. With many classes, two that disagree may both be wrong."""
    judged = final.epoch, final.threshold
    if run.binary:
        return Disagree(final.party, second, *judged)
    return OnlyRight(final.party, second, *judged) | OnlyRight(second, final.party, *judged)


def partial_models(run: Run, final: Final) -> Iterator[Finding]:
    """Those that scored a part of what a model of their role did. A site may score just its own instances."""
    parties, whole = counted_parties(run, final.epoch), set(ranking(run, final.epoch, final.threshold))
    counts = confusion(run, final.epoch, final.threshold, None, None).sum(axis=1)
    scored, roles = dict(zip(parties, counts.tolist(), strict=True)), {run.party(name).role for name in whole}
    short = [name for name in parties if name not in whole and run.party(name).role in roles]
    short = [
        name for name in short if name != final.party and not _keeps_to_own(run, final, name, scored[name])
    ]
    if not short:
        return
    first = max(short, key=scored.__getitem__)
    most = f"{'at most' if short[1:] else 'only'} {scored[first]:,}" if scored[first] else "none"
    detail = "A model is compared only where it has scores."
    if not final.is_global:
        detail = "Such a model is not ranked among the others."
    if (found := duels([final_beside(run, final, final.epoch, first)])).gap.n[0] >= FEWEST:
        ours, theirs = map(percent, found.accuracies[0])
        basis = f"On the {found.gap.n[0]:,} that both scored"
        detail += f" {basis}, {first} has {theirs} accuracy and {final.party} {ours}."
    headline = f"{listed(short, 4)} scored {most} of the {run.labelled:,} labelled instances."
    evidence = {"scored": {name: scored[name] for name in short}}
    yield Finding("gap", headline, detail, Place(epoch=final.epoch), evidence)


def _keeps_to_own(run: Run, final: Final, party: str, scored: int) -> bool:
    if (site := run.party(party).site) in at_all_sites(run).site_names:
        return scored >= labelled(run, ValueIn("site", (site,)))
    return scored > 0 and not run.counted and not final_beside(run, final, final.epoch, party).any()
