"""What a local model knows and the global one does not."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.evaluation import TRUTH
from fedvis.evaluation.masks import count, mask
from fedvis.evaluation.scores import predictions
from fedvis.features.clusters.summaries import Characters, portrait, spelling
from fedvis.features.findings.class_prior import with_prior_of
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    PAIRED_TEST,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Redaction,
    Subgroup,
    difference_words,
    gap_words,
)
from fedvis.features.findings.leads import SliceLead, concentrated_lead, lead_basis, only_right, slice_metric
from fedvis.features.findings.significance import detectable, missable_words
from fedvis.features.findings.suspects import accusations
from fedvis.features.slices.search import SliceCondition
from fedvis.kernels.influence import mean_difference
from fedvis.kernels.statistics import Estimate, ratio
from fedvis.run import Role, Run
from fedvis.run.metrics import by_class
from fedvis.run.task import Classification
from fedvis.run.views import at_all_sites
from fedvis.view.selection import Grouping, Selection
from fedvis.words import counted


@dataclass(frozen=True)
class AveragingLoss(Evidence):
    party: str
    by: str
    slice: str
    metric: str
    lost: int  # instances that only the party gets right
    difference: Estimate
    beyond_prior: Estimate | None = None  # its lead over the global model with its own class prior


def averaging_loss(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Find a slice that a local model knows better. Favouring the classes that it holds is no knowledge."""
    results, kind = final.results(run), "averaging-loss"
    locals_ = [name for name in results.parties if run.party(name).role is Role.LOCAL]
    if not final.is_global or final.is_deployed or not locals_:
        return
    if not results.has_instances:
        yield NullResult(
            "Summaries cannot tell what averaging lost. Each site can see it in its own run.",
            False,
            kind=kind,
        )
        return
    wins, has_prior = cache(partial(_wins, run, final)), isinstance(final.task, Classification)

    def fair_lead(party: str, part: SliceCondition, searched: int) -> Estimate | None:
        return _beyond_prior(run, wins(party), part, searched)

    pairs = [(name, final.party) for name in locals_]
    lead, searched = concentrated_lead(
        run, final, pairs, lambda *test: not has_prior or fair_lead(*test) is not None
    )
    if lead:
        yield _finding(
            run, final, lead, locals_, fair_lead(lead.pair[0], lead.part, searched) if has_prior else None
        )
    elif searched:
        yield _null_result(run, final, locals_, searched)


def _wins(run: Run, final: FinalModel, party: str) -> NDArray[np.float32]:
    """For each instance, by how much a party is more often right than the final model: 1, 0, -1 or NaN.

    The first row is against that model as it is, and the second against it with the party's class prior.
    """
    own, shared = (by_class(run.scores(final.epoch, name)) for name in (party, final.party))
    rows = np.flatnonzero((run.labels >= 0) & ~np.isnan(own[:, 0] + shared[:, 0]))
    if run.binary:
        ours, theirs = (
            (scores[rows, 1] >= np.float32(final.task.threshold)).astype(int) for scores in (own, shared)
        )
    else:
        parties = final.results(run).parties
        ours, theirs = (
            predictions(run, final.epoch)[parties.index(name), rows] for name in (party, final.party)
        )
    wins = np.full((2, run.size), np.nan, np.float32)
    if len(rows):
        right = np.equal([ours, theirs, with_prior_of(shared[rows], ours)], run.labels[rows]).view(np.int8)
        wins[:, rows] = right[0] - right[1:]
    return wins


def _beyond_prior(
    run: Run, wins: NDArray[np.float32], part: SliceCondition, searched: int
) -> Estimate | None:
    """Give a lead in a slice without the class prior, if that is clear and at least half of the whole."""
    rows = np.flatnonzero(mask(run, part.selection))
    plain, fair = np.nansum(wins[:, rows], axis=1)
    if fair <= 0 or fair < plain / 2:
        return None
    weights = None if run.sample_weight is None else run.sample_weight[rows]
    groups = None if run.groups is None else run.groups[rows]
    lead, p = mean_difference(wins[1, rows], weights, groups)
    return lead if p * searched < ALPHA else None


def _null_result(run: Run, final: FinalModel, locals_: list[str], searched: int) -> NullResult:
    metric, results = slice_metric(final), final.results(run)
    rival = "a local model" if _averaged(run, locals_) else "another model"
    prior = ", beyond favouring some classes" * isinstance(final.task, Classification)
    gap = detectable(metric, results.estimate(metric, final.party), 0.1, searched)
    text = f"In no slice does {rival} beat {final.party} clearly more than elsewhere{prior}"
    text += f" ({counted(searched, 'test')})."
    if gap > 0:
        lead = f"{'about ' * (gap < np.inf)}{missable_words(metric, gap)} in {final.title(run, metric)}"
        text += f" On a tenth of the instances, a lead of {lead} could go unseen."
    return NullResult(text, kind="averaging-loss", tests=searched, missable=gap)


def _averaged(run: Run, locals_: list[str]) -> bool:
    """Say whether the global model is an average. An imported one may be merely the others' yardstick."""
    sites = at_all_sites(run).site_names
    return not run.mapping or any(
        p.has_weights or p.examples or p.site in sites for p in map(run.party, locals_)
    )


def _finding(
    run: Run, final: FinalModel, lead: SliceLead, locals_: list[str], fair: Estimate | None
) -> Finding:
    party, part, metric, gain = lead.pair[0], lead.part, lead.inside.metric, lead.inside.gain
    lost = only_right(final, party, final.party) & part.selection
    (ours, theirs), name = lead.inside.value_words, "recall" if part.by == TRUTH else final.title(run, metric)
    detail = (
        f"On {lead_basis(run, final, lead)}, the {name} is {ours} for {party} and {theirs} for "
        f"{final.party}: {difference_words(metric, gain, 'better')}."
    )
    if fair:
        detail += f" If {final.party} favours the same classes, the lead is {gap_words(metric, fair.value)}."
    detail += _spelling_words(run, final, lost)
    if lead.outside.sign < 0:
        detail += f" Elsewhere {party} is {gap_words(metric, -lead.outside.gain.value)} behind."
    sizes = lead.counts.sum(axis=1)
    rows = zip(
        final.results(run).parties, ratio(lead.counts[:, ::2].sum(axis=1), sizes).tolist(), sizes, strict=True
    )
    right = {name: share for name, share, size in rows if size >= FEWEST}
    worse = (each for each, _ in accusations(run).accused if right.get(each, 1) < right[final.party])
    if suspect := next(worse, None):
        detail += f" The suspect {suspect} may be the cause: it does worse there."
    leads = [right[name] - right[final.party] for name in locals_ if name in right]
    alike = sum(margin >= (right[party] - right[final.party]) / 2 for margin in leads)
    averaged = _averaged(run, locals_)
    if alike > max(len(leads) / 2, 1):  # What most of them know is no one's own.
        headline = (
            f"{alike:,} of {len(leads):,} {'local' if averaged else 'other'} models beat {final.party} on"
        )
    elif averaged:
        headline = f"Averaging lost what {party} knows about"
    else:
        headline = f"{party} beats {final.party} most clearly on"
    return Finding(
        "averaging-loss",
        f"{headline} {part.words}.",
        detail,
        FindingView(epoch=final.epoch, scope=lost),
        AveragingLoss(party, part.by, part.label, metric.key, count(run, lost), gain, fair),
        cost=float((fair or gain).value * gain.n / final.labelled(run)),
        test=PAIRED_TEST,
        discloses=Disclosure((party,), (Subgroup(part.by, part.label),)),
        redaction=Redaction(headline, ((part.by, part.words),), detail),
    )


def _spelling_words(run: Run, final: FinalModel, lost: Selection) -> str:
    if not run.has_text or count(run, lost) < FEWEST:
        return ""
    look = portrait(run, Grouping(final.epoch, 1, lost), None)
    words = spelling(look, 0) if isinstance(look, Characters) else ""
    return f" The lost ones tend to be {words}." if words else ""
