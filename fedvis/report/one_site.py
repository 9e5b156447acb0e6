"""What the report for one site says: its answer first, and nothing of the other sites' own models."""

from collections.abc import Callable
from dataclasses import replace

from fedvis.features.federation.compute import group_words
from fedvis.features.findings.compute import MOST_FINDINGS, Findings
from fedvis.features.findings.finding import FEWEST, Finding, NullResult, gap_numbers
from fedvis.features.findings.forgetting import ForgottenClass
from fedvis.features.findings.sites import Gain, PartyComparison, unjudged_sites
from fedvis.features.findings.suspects import Suspects, accusations
from fedvis.report.verdict import Conclusion
from fedvis.run import Run
from fedvis.words import counted, listed

_OF_ALL_PARTIES = Suspects, ForgottenClass  # the evidence that one site's models cannot give
_NOBODY = "The audit suspects no party of harming the shared model. It cannot rule out a hidden backdoor."
_UNJUDGED = "The run gives the audit too little to judge of every party whether it harms the shared model."
_CANNOT_TELL = "This run cannot tell whether federating paid"
_HEADLINES = {1: "Federating paid", -1: "Federating did not pay", 0: "Federating made no proven difference"}


def conclusion(
    run: Run,
    result: Findings,
    has_figures: Callable[[PartyComparison], bool] = bool,
    compared_at: float | None = None,
) -> Conclusion | None:
    """Say whether federating paid. Only a standalone model tells, and of several the hardest to beat.

    `compared_at` is the threshold of both models, if it is not that of the rest of the page.
    """
    if not result.final or not result.final.is_global or run.compared:
        return None
    site, final = run.site_names[0], result.final
    if not (alone := _standalone_rows(result)):
        need = f"a model trained on its data alone, and tested on {FEWEST} or more of its instances"
        if unjudged_sites(run, result.comparisons):
            need = "more of its instances, or more of its rarer class"
            need += ", or less privacy noise" * final.results(run).noisy
        return Conclusion("", f"{_CANNOT_TELL} for {site}.", f"That takes {need}.")
    row = min(alone, key=lambda other: float(other.gain.value))
    gain, when = row.gain, "" if row.epoch == final.epoch else f", of epoch {row.epoch}"
    model = "its personal model" if row.personal else f"the shared model ({final.party})"
    value, low, high = gap_numbers(row.metric, gain, "+")
    about = "about " * final.results(run).noisy
    detail = (
        f"On {about}{gain.n:,} of its instances{group_words(run)}, the {final.title(run, row.metric)} is "
        f"{row.metric.format(row.final_value, 1)} for {model}, and {row.metric.format(row.value, 1)} for the "
        f"one trained on its data alone ({row.party}{when}). The gain from federating is {value}"
        f"{' points' * row.metric.percent} (95% interval {low} to {high})."
    )
    if compared_at is not None:
        detail += f" Both models are at the threshold {compared_at:g} here."
    if not has_figures(row):
        detail = "The figures are withheld, since one class has only a few instances here."
    headline = _CANNOT_TELL if row.one_class else _HEADLINES[row.verdict]
    return Conclusion(row.verdict_words, f"{headline} for {site}.", detail)


def own_findings(run: Run, own: Run, ask: Callable[[Run], Findings]) -> Findings:
    """Give the findings of `own`, the site's `own_models`, without the `conclusion` or any hints."""
    of_all, result, suspicion = ask(run), ask(own), accusations(run)
    answered = {item.party for item in _standalone_rows(result)} if conclusion(own, result) else set()
    kept = (
        *(
            _anonymised(run, own, f)
            for f in (*of_all.findings, *of_all.further)
            if isinstance(f.evidence, _OF_ALL_PARTIES)
        ),
        *(
            item
            for item in (*result.findings, *result.further)
            if not isinstance(item.evidence, _OF_ALL_PARTIES)
            and not (isinstance(item.evidence, Gain) and item.evidence.party in answered)
        ),
    )
    silent = {item.kind for item in of_all.null_results if item.answered}
    null_results = [item for item in result.null_results if item.answered and item.kind in silent]
    if not suspicion.accused:
        audit = NullResult(_NOBODY if suspicion.complete else _UNJUDGED, suspicion.complete)
        null_results = [audit, *(item for item in null_results if item.kind != "suspect")]
    return replace(
        result, findings=kept[:MOST_FINDINGS], further=kept[MOST_FINDINGS:], null_results=tuple(null_results)
    )


def _standalone_rows(result: Findings) -> list[PartyComparison]:
    return [row for row in result.comparisons if row.is_primary]


def _anonymised(run: Run, own: Run, finding: Finding) -> Finding:
    """Reword a finding without the name of another site's party, or the evidence against it."""
    about = finding.evidence
    if isinstance(about, ForgottenClass):
        headline = f"Class {about.class_} is forgotten when another site sits out."
        return finding if set(about.holders) <= set(own.parties) else replace(finding, headline=headline)
    assert isinstance(about, Suspects)
    named = [name for name in about.parties if name in own.parties]
    if not (others := len(about.parties) - len(named)):
        return finding
    who = listed([*named, f"{counted(others, 'party', 'parties')} from elsewhere"])
    sentences = [text for name, text in accusations(run).accused if name in named]
    sentences.append("That is a lead, not a proof. Whoever runs the federation has the evidence.")
    return replace(finding, headline=f"The audit suspects {who}.", detail=" ".join(sentences))
