"""Was federating worth it? The final model against each site's own models, and against other parties."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fedvis.evaluation.baselines import Baseline
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.results import counted_parties
from fedvis.features.federation.compute import group_words
from fedvis.features.findings.deployed import personal_model
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    GRAVE,
    ONE_SEED,
    PAIRED_TEST,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Subgroup,
    difference_words,
    gap_numbers,
)
from fedvis.features.findings.methods import has_seeds
from fedvis.features.findings.significance import bar_words, negated, not_ruled_out, paired_test, verdicts
from fedvis.features.sites.compute import has_one_class
from fedvis.kernels.statistics import Difference, Estimate
from fedvis.progress import steps
from fedvis.run import Party, Role, Run
from fedvis.run.metrics import Metric
from fedvis.run.task import Task
from fedvis.run.views import at_all_sites
from fedvis.view.selection import ValueIn
from fedvis.words import counted, listed

_CROWD = 100  # parties. Among more, a local model of an earlier epoch is compared only at its own site.


@dataclass(frozen=True, eq=False)
class PartyComparison:
    """The final model against one party's latest, on the instances that both scored."""

    site: str | None  # whose data the party trained on; None if the run's instances are all other sites'
    party: str
    role: Role
    epoch: int
    own: bool  # on the site's own instances, not on all
    whole: bool  # both scored every labelled instance of the run
    personal: bool  # The site's personal model stands for the final one.
    one_class: bool  # The instances are of one class, where a constant would win. There is no verdict then.
    metric: Metric  # the one that fits these instances, unless the user chose
    value: float
    final_value: float
    gain: Estimate  # by how much the final model is better
    p: float  # corrected for all that were tested with it
    verdict: int  # 1 if the final model is clearly better, -1 if clearly worse, else 0

    @property
    def verdict_words(self) -> str:
        if self.verdict:
            return "gain" if self.verdict > 0 else "loss"
        if self.one_class:
            return "one class only"
        if self.p < ALPHA:
            return "too small"
        return "within noise" if self.gain.low <= 0 <= self.gain.high else "not proven"

    @property
    def is_primary(self) -> bool:
        """Whether it tells what federating brought to the site."""
        return self.own and self.role is Role.STANDALONE


@dataclass(frozen=True)
class Gain(Evidence):
    site: str | None
    party: str
    metric: str
    gain: Estimate  # by how much the final model is better


@cached
def comparisons(run: Run, final: FinalModel) -> tuple[PartyComparison, ...]:
    """Compare the final model with each party, by site.

    The standalone models on their own sites are one family of tests, and the table's other rows another.
    """
    rivals, sites = _rivals(run, final), set(run.site_names)
    tabled = sites or {party.site for party, _ in rivals if party.site}
    rows: list[tuple[PartyComparison, Difference]] = []
    for party, epoch in steps(rivals, "Comparing the sites"):
        is_stale = len(rivals) > _CROWD and party.role is Role.LOCAL and epoch < final.epoch
        scopes = [party.site] * (party.site in sites) + [None] * (not is_stale)
        rows += _rows(run, final, party, epoch, scopes, party.site in tabled)
    judged: dict[PartyComparison, PartyComparison] = {}
    for family in {(row.is_primary, bool(row.site)) for row, _ in rows}:
        members = {row: difference for row, difference in rows if (row.is_primary, bool(row.site)) == family}
        for row, test in zip(
            members, verdicts([(row.metric, each) for row, each in members.items()]), strict=True
        ):
            judged[row] = replace(row, gain=test.gain, p=test.p, verdict=test.sign * (not row.one_class))
    return tuple(sorted((judged[row] for row, _ in rows), key=lambda row: not row.site))


@cached
def _latest_epochs(run: Run, until: int, task: Task) -> dict[str, int]:
    return {name: at for at in run.epochs if at <= until for name in counted_parties(run, at, task)}


def _rivals(run: Run, final: FinalModel) -> list[tuple[Party, int]]:
    """List the parties that the final model is compared with, site by site, each with its latest epoch."""
    latest = _latest_epochs(run, final.epoch, final.task.at(None))
    passed_over = run.main_global(final.epoch) if final.is_deployed else None
    parties = [
        party
        for party in map(run.party, latest)
        if party.role is not Role.GLOBAL or run.compared or party.name == passed_over
    ]
    sites = {site: place for place, site in enumerate(dict.fromkeys(party.site for party in parties))}
    return [
        (p, latest[p.name])
        for p in sorted(parties, key=lambda party: sites[party.site])
        if p.name != final.party and not (p.role is Role.PERSONAL and _is_personal(run, final, p.site))
    ]


def _is_personal(run: Run, final: FinalModel, site: str | None) -> bool:
    return final.is_global and personal_model(run, final.epoch, site) is not None


def _rows(
    run: Run, final: FinalModel, party: Party, epoch: int, scopes: list[str | None], shown: bool
) -> Iterator[tuple[PartyComparison, Difference]]:
    """Yield a party's comparison on its site's instances, and for None on all, each without a verdict."""
    covered = 0
    for site in scopes:
        results = final.results(run, ValueIn("site", (site,)) if site else None)
        if results.labelled <= max(covered, FEWEST - 1):
            continue
        metric = final.metric_on(results) if site else final.metric
        _, difference = paired_test(results, metric, final.at_site(run, site), Checkpoint(epoch, party.name))
        size, is_tested = int(difference.gap.n), difference.p == difference.p
        # A site that its own metric cannot judge does not come back as a part of all, under another.
        is_new, covered = size > max(covered, FEWEST - 1), size if is_tested else results.labelled
        if not (is_new and is_tested):
            continue
        row = PartyComparison(
            party.site if shown else None,
            party.name,
            party.role,
            epoch,
            own=bool(site),
            whole=size == final.labelled(run),
            personal=_is_personal(run, final, site),
            one_class=bool(site) and has_one_class(results),
            metric=metric,
            value=float(difference.second.value),
            final_value=float(difference.first.value),
            gain=difference.gap,
            p=difference.p,
            verdict=0,
        )
        yield row, difference


def _telling(rows: Iterable[PartyComparison]) -> list[PartyComparison]:
    """Keep the rows on a site's own instances. A local model is no rival to a personal one."""
    return [row for row in rows if row.own and not row.one_class and (row.is_primary or not row.personal)]


def _losses(rows: Iterable[PartyComparison]) -> list[PartyComparison]:
    """Give the clear losses on a site's own instances: to its standalone model, or else to its local one."""
    clear = [row for row in _telling(rows) if row.verdict]
    settled = {row.site for row in clear if row.is_primary}
    return [row for row in clear if row.is_primary and row.verdict < 0] or [
        row for row in clear if row.verdict < 0 and row.site not in settled
    ]


def _own_instances_lack(run: Run, final: FinalModel) -> str:
    has_models = not {party.site for party, _ in _rivals(run, final)}.isdisjoint(run.site_names)
    if run.site_names and (final.labelled(run) < FEWEST or (has_models and not run.summaries)):
        return (
            f"To tell whether federating paid takes {FEWEST} of a site's instances, scored by its own model."
        )
    if run.summaries:
        need = 'each site must log a model that it trained alone, with role="standalone"'
        return f"To tell whether federating paid, {need}."
    need = "each site's own models, and a column site that names the owner of each instance"
    return f"To tell whether federating paid on a site's own instances, record {need}."


def unjudged_sites(run: Run, rows: Iterable[PartyComparison]) -> list[str]:
    """Give the sites that have instances and a standalone model, and still no verdict."""
    judged = {row.site for row in rows if row.is_primary and not row.one_class}
    alone = {party.site for party in map(run.party, run.parties) if party.role is Role.STANDALONE}
    return [site for site in run.site_names if site in alone - judged]


def _null_result(
    run: Run, final: FinalModel, kind: str, claim: str, rows: list[PartyComparison], end: str = ""
) -> NullResult:
    """Say what was tested, and the largest lead of a rival that the intervals leave open."""
    names = " or ".join(dict.fromkeys(final.title(run, row.metric) for row in rows))
    closest = min(rows, key=lambda row: float(row.gain.low))
    lead = -float(closest.gain.low)
    text = f"{claim} in {names}{end} ({counted(len(rows), 'test')}).{not_ruled_out(closest.metric, lead)}"
    return NullResult(text, kind=kind, tests=len(rows), missable=max(lead, 0))


def losing_sites(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Find the sites whose own model is better. Only a standalone one tells what federating brought."""
    if not final.is_global or run.compared:
        return
    rows, kind = comparisons(run, final), "site-loses"
    sites = set(run.site_names)
    absent = [p.site for p, _ in _rivals(run, final) if sites and p.site and p.site not in sites]
    if absent and at_all_sites(run) is run:
        lack = f"The run holds no instance of {listed(absent, 4)}"
        yield NullResult(f"{lack}, so it cannot tell whether federating paid there.", False, kind=kind)
    if unjudged := listed(unjudged_sites(run, rows), 4):
        lack = "too few of its instances, or too few of one class"
        if run.summaries and (final.metric_is_chosen or final != final.at_default_threshold):
            lack += ", or no counts of its standalone model for this metric and threshold"
        yield NullResult(
            f"Whether federating paid for {unjudged} cannot be told: the run has {lack}.", False, kind=kind
        )
    if not any(row.own for row in rows):
        yield from [NullResult(_own_instances_lack(run, final), False, kind=kind)] * (not unjudged)
    elif losses := _losses(rows):
        worst = min(losses, key=lambda row: float(row.gain.high))
        name = final.title(run, worst.metric)
        verb = "federating did not pay for" if worst.is_primary else f"the local model beats {final.party} at"
        headline = f"By {name} on the site's own instances, {verb} {_sites(worst, losses)}."
        cost = -sum(float(row.gain.value * row.gain.n) for row in losses) / final.labelled(run)
        yield replace(_finding(run, final, kind, headline, worst), cost=cost)
    elif telling := _telling(rows):
        alone = [row for row in telling if row.is_primary]
        sort = "standalone" if alone else "own"
        claim = f"On its own instances, no site's {sort} model clearly beats {final.words}"
        null = _null_result(run, final, kind, claim, alone or telling)
        left = len(set(run.site_names) - {row.site for row in alone or telling})
        untested = f" Not tested, for lack of instances or of such a model: {counted(left, 'site')}."
        yield replace(null, text=null.text + untested * bool(left))


def gaining_sites(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Find the sites for which federating paid. One that lost is not named again."""
    rows = comparisons(run, final)
    lost = {row.site for row in _losses(rows)}
    alone = [row for row in rows if row.role is Role.STANDALONE and row.site and row.site not in lost]
    if not final.is_global or not (gains := [row for row in alone if row.verdict > 0]):
        return
    best = max(gains, key=lambda row: (row.own, float(row.gain.low)))
    name = final.title(run, best.metric)
    if best.own:
        sites = _sites(best, [row for row in gains if row.own])
        headline = f"By {name} on the site's own instances, federating paid for {sites}."
    elif final.is_deployed:  # Away from its site, a standalone model would face another site's personal one.
        return
    else:
        models = listed([row.party for row in (best, *gains)], 4)
        headline = f"On this run's instances, {final.party} has a better {name} than {models}{_where(gains)}."
    yield _finding(run, final, "site-gains", headline, best)


def better_run(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Compare runs side by side, unless they repeat methods. The final model is the last run's."""
    if not run.compared or has_seeds(run) or not (rows := list(comparisons(run, final))):
        return
    if not (clear := [row for row in rows if row.verdict]):
        null = _null_result(
            run, final, "better-run", f"No other run clearly differs from {final.party}", rows
        )
        yield replace(null, text=f"{null.text} {ONE_SEED}")
        return
    best = min(clear, key=lambda row: float(row.gain.value))
    others = listed([row.party for row in clear if row.verdict == best.verdict], 4)
    side = "better" if best.verdict > 0 else "worse"
    headline = f"{final.party} has a {side} {final.title(run, best.metric)} than {others}{_where(clear)}."
    finding = _finding(run, final, "better-run", headline, best)
    yield replace(finding, detail=f"{ONE_SEED} {finding.detail}", cost=GRAVE)


def better_party(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    if run.compared:
        return
    rows, kind = comparisons(run, final), "better-party"
    rivals = [row for row in rows if not row.own and row.epoch == final.epoch]
    better = sorted((row for row in rivals if row.verdict < 0), key=lambda row: float(row.gain.value))
    if better:
        who = f"{listed([row.party for row in better], 4)} {'have' if better[1:] else 'has'}"
        headline = f"{who} a better {final.title(run)} than {final.words}{_where(better)}."
        cost = -float(better[0].gain.value * better[0].gain.n) / final.labelled(run)
        yield replace(_finding(run, final, kind, headline, better[0]), cost=cost)
    elif rivals and final.is_global:
        who = f"{' or '.join(dict.fromkeys(row.role for row in rivals))} model"
        if any(epoch != final.epoch for _, epoch in _rivals(run, final)):
            who += f" of epoch {final.epoch}"
        claim = f"On all instances, no {who} clearly beats {final.words}"
        yield _null_result(run, final, kind, claim, rivals, _where(rivals))


def _where(rows: Iterable[PartyComparison]) -> str:
    return "" if all(row.whole for row in rows) else " where both have scores"


def _sites(first: PartyComparison, others: list[PartyComparison]) -> str:
    return listed([row.site for row in (first, *others)], 4)


def _basis(run: Run, final: FinalModel, row: PartyComparison) -> str:
    part = f"the {row.gain.n:,} of {final.labelled(run):,} instances that both scored"
    return f"all {row.gain.n:,} instances" if row.whole else part


def baseline_words(metric: Metric, baseline: Baseline) -> str:
    return f"{metric.format(baseline.value, 1)} for {baseline.words}"


def _finding(run: Run, final: FinalModel, kind: str, headline: str, row: PartyComparison) -> Finding:
    metric, scope = row.metric, ValueIn("site", (row.site,)) if row.own else None
    where = (
        f"On {'about ' * final.results(run).noisy}{row.gain.n:,} instances of {row.site}{group_words(run)}"
        if row.own
        else f"On {_basis(run, final, row)}"
    )
    model = f"the site's {row.role} model" if row.own else row.party
    model += f" of epoch {row.epoch}" if row.epoch != final.epoch else ""
    ours = "its personal one" if row.personal else final.words
    gap = difference_words(
        metric, *((row.gain, "better") if row.verdict > 0 else (negated(row.gain), "worse"))
    )
    detail = (
        f"{where}, the {final.title(run, metric)} is {metric.format(row.value, 1)} for {model} and "
        f"{metric.format(row.final_value, 1)} for {ours}, which is {gap}."
    )
    baseline = final.results(run, scope).baseline(metric) if row.verdict < 0 else None
    if is_trivial := bool(baseline and metric.sign * (row.value - baseline.value) <= 0):
        assert baseline
        detail += f" Neither beats the {baseline_words(metric, baseline)}."
    for wider in comparisons(run, final):
        if wider.party == row.party and wider.gain.n > row.gain.n and not row.personal:
            values = " and ".join(wider.metric.format(each, 1) for each in (wider.value, wider.final_value))
            detail += f" On {_basis(run, final, wider)}, their {final.title(run, wider.metric)} is {values}."
    return Finding(
        kind,
        headline,
        detail,
        FindingView(epoch=row.epoch, scope=scope, metric=metric.key),
        Gain(row.site, row.party, metric.key, row.gain),
        test=PAIRED_TEST,
        discloses=Disclosure(
            (row.party,),
            (Subgroup("site", row.site),) if row.own and row.site else (),
            by_class=final.tells_classes(metric) or (is_trivial and bool(final.task.classes)),
        ),
    )


def table_note(compared: Iterable[PartyComparison], withheld: int = 0) -> str:
    """Say how to read `site_table`. `withheld` more rows were tested, and are not shown."""
    if not (rows := [row for row in compared if row.site]):
        return ""
    note = f"A gain or loss takes {bar_words(rows[0].metric)}"
    tested = f"the {counted(len(rows), 'row')}" + (f" and {withheld:,} not shown" if withheld else "")
    if len({row.is_primary for row in rows}) > 1:
        tested += ", with the standalone models on their own sites apart"
    note += f" after correcting for {tested}." if rows[1:] or withheld else "."
    if short := sorted(row.p for row in rows if row.verdict_words == "not proven"):
        ps = listed((f"{p:.2g}" for p in short), 4)
        note += f' "Not proven" misses that bar, with p = {ps}, although its 95% interval excludes zero.'
    if len({row.metric for row in rows}) > 1:
        note += " Each row has the metric that fits the mix of classes in its instances."
    if not all(row.own for row in rows):
        note += " Only a row on a site's own instances tells how that site fares."
    if any(row.personal for row in rows):
        note += " On its own instances, a site with a personal model is judged by that."
    if any(row.role is Role.LOCAL for row in rows):
        note += (
            " A local model starts from the global one, so a gain or loss against it does not tell whether "
            "federating paid. Only a standalone model shows what the site would have had alone."
        )
    return note


def site_table(
    final: FinalModel | None, compared: Iterable[PartyComparison]
) -> tuple[list[str], list[list[str]]]:
    """Give the header and the rows that answer, for each site, whether federating was worth it."""
    if not final or not final.is_global:
        return [], []
    gain = "gain in points" if final.metric.percent else "gain"
    return ["site", "its model", "on", "instances", "metric", "its value", final.party, gain, "verdict"], [
        [
            row.site,
            row.role + ("" if row.epoch == final.epoch else f", epoch {row.epoch}"),
            "its own" if row.own else "all" if row.whole else "a part",
            f"{row.gain.n:,}",
            row.metric.title(final.task),
            row.metric.format(row.value, 1),
            row.metric.format(row.final_value, 1),
            "{} ({} to {})".format(*gap_numbers(row.metric, row.gain, "+")),
            row.verdict_words,
        ]
        for row in compared
        if row.site
    ]
