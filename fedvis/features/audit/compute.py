"""The audit: which parties are suspect and which only differ, judged from what the run holds.

`evidence` tabulates the `features`, and the `detector` scores each party from them against a threshold that
`knowledge` may raise. `judgement` turns that into one of the two levels, and `groups` joins near copies.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedvis.evaluation.cache import cached
from fedvis.features.audit import rules
from fedvis.features.audit.detector import AttackType, detect
from fedvis.features.audit.evidence import PartyEvidence, UpdateEvidence, audited, evidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.groups import group_sentences, name_together
from fedvis.features.audit.judgement import MIN_UPDATES, Suspect, Unusual, accused, judge
from fedvis.features.audit.knowledge import knowledge_of
from fedvis.features.audit.observations import harm
from fedvis.features.audit.own_site import contradictions
from fedvis.features.audit.regression import inverted_predictions
from fedvis.features.federation.compute import has_failed
from fedvis.features.result import Columns, Result, attribute_columns
from fedvis.features.weights.compute import local_parties
from fedvis.run import Kind, Run
from fedvis.run.views import as_recorded
from fedvis.words import counted, listed

if TYPE_CHECKING:
    from fedvis.ledger import LedgerCheck

CAUTION = (
    "The figures sum up the epochs in question. They are a lead, not a proof: a faulty pipeline, or data of "
    "another kind, can look the same."
)


@dataclass(frozen=True)
class Audit(Result):
    """Whom the audit suspects, and whom it could judge at all."""

    suspects: tuple[Suspect, ...]
    unusual: tuple[Unusual, ...]  # the parties that differ
    judged: tuple[str, ...]  # With none, no suspects does not mean "nobody".
    unjudged: tuple[str, ...]  # They gave the federation a model, and the audit too little of it.
    screened: tuple[str, ...]  # those of the unjudged who gave enough to show a blunt attack, and showed none
    had: tuple[str, ...]  # of "scores", "weights", "class counts" and "model"
    verdict: str
    basis: str
    blind: str
    ledger: LedgerCheck | None

    @property
    def ledger_words(self) -> tuple[str, ...]:
        if self.ledger is None:
            return ()
        if faults := self.ledger.faults:
            return tuple(f"Epoch {fault.epoch}: {fault.party} {fault.reason}." for fault in faults)
        if unchecked := self.ledger.unchecked:
            return (
                f"All {self.ledger.blocks:,} blocks are signed and linked. The run is compact, so the "
                f"weights of {unchecked:,} of them cannot be checked.",
            )
        return (f"All {self.ledger.blocks:,} blocks are signed, linked and match the weights.",)

    def columns(self) -> Columns:
        return attribute_columns(self.suspects, ("party", "reason", "text", "harm"))

    def sentences(self) -> list[str]:
        suspects = [f"{each.text} {each.harm}".strip() for each in self.suspects]
        return [f"{self.verdict} {self.blind}", *suspects, *self.ledger_words]


def audit(run: Run) -> Audit:
    """Audit the parties by their scores, weights and counts. No setting that names an attacker is read."""
    return _audit(as_recorded(run))


@cached
def _audit(run: Run) -> Audit:
    from fedvis.ledger import audit_ledger  # Its cryptography is slow to import.

    knowledge, run = knowledge_of(run), audited(run)
    table = evidence(run)
    detections, blank = detect(table), rules.nan_scores(run, table)
    contradicted = contradictions(run, table) | inverted_predictions(run)
    judgements: dict[str, Suspect | Unusual] = {}
    judged: list[str] = []
    screened: list[str] = []
    for column, party in enumerate(table.parties):
        record = PartyEvidence(table, column, table.compared_by_party[column])
        if accusation := rules.non_finite_weights(record) or blank.get(party) or rules.inflated_count(record):
            judgements[party] = accused(party, accusation)
        elif party in contradicted and AttackType.MISLABELLED not in knowledge.excused(party):
            judgements[party] = replace(accused(party, contradicted[party]), harm=harm(record))
        elif column not in detections:
            continue
        elif judgement := judge(run, record, detections[column], knowledge):
            judgements[party] = judgement
        enough = len(record.updates) >= MIN_UPDATES or isinstance(judgements.get(party), Suspect)
        (judged if enough else screened).append(party)
    ledger, outcomes = audit_ledger(run), name_together(table, judgements)
    suspects = [each for each in outcomes if isinstance(each, Suspect)]
    suspects += [accused(*fault) for fault in rules.ledger_accusations(run, ledger).items()]
    unusual = [each for each in outcomes if isinstance(each, Unusual)]
    trained = {
        party.name for epoch in run.epochs for party in local_parties(run, epoch) if not has_failed(party)
    }
    unjudged = tuple(sorted(trained.difference(judged)))
    named = list(dict.fromkeys(suspect.party for suspect in suspects))
    verdict = (
        _verdict(named, judged, unjudged, screened)
        if judged or screened or named
        else _cannot_judge(run, table)
    )
    if ledger and ledger.faults:
        verdict = f"The ledger does not hold. {verdict}"
    had = _available(run, table)
    basis = [f"It had the {listed(had)}."] if had else []
    if "scores" in had and table.instances < run.labelled:
        basis.append(f"Scores were compared on {table.instances:,} instances, even by class.")
    verdict = " ".join([verdict, *group_sentences(suspects), *knowledge.sentences()])
    parties = tuple(suspects), tuple(unusual), tuple(judged), unjudged, tuple(screened)
    return Audit(*parties, had, verdict, " ".join(basis), _limitations(run, had), ledger)


def _available(run: Run, table: UpdateEvidence) -> tuple[str, ...]:
    weights = not np.isnan(table[AuditFeature.NORM]).all()
    sources = {
        "scores": not np.isnan(table[AuditFeature.SHIFT]).all(),
        "weights": weights,
        "class counts": not np.isnan(table.class_counts).all(),
        "model": weights and run.has_model and run.size > 0,
    }
    return tuple(name for name, there in sources.items() if there)


def _cannot_judge(run: Run, table: UpdateEvidence) -> str:
    logged = any(
        party.scored or party.has_weights for epoch in run.epochs for party in local_parties(run, epoch)
    )
    if run.summaries:
        lack = "The sites' summaries hold no updates. Give the server's run with them"
    elif len(table.parties) < 3:
        lack = f"It needs three local parties, and the run has {len(table.parties)}"
    elif not logged:
        lack = "It needs the local parties' scores or weights. The run has none, as with secure aggregation"
    elif len(run.epochs) == 1:
        lack = "It needs the model that the parties started from. Log it as epoch 0"
    else:
        lack = (
            "No epoch has three local parties that differ and the model that they started from, all with "
            "weights or all with scores on five labelled instances each of two classes"
        )
    return f"The audit cannot judge this run. {lack}."


def _verdict(suspects: list[str], judged: list[str], unjudged: tuple[str, ...], screened: list[str]) -> str:
    names, seen = listed(suspects, 4) or "Nobody", len(judged) + len(screened)
    if not seen:
        return f"Suspect: {names}. The run gives too little to judge the parties' training."
    among = counted(seen, "local party", "local parties")
    sentences = [f"{names} {'are' if len(suspects) > 1 else 'is'} suspect, among {among}."]
    if screened:
        who = (
            "They"
            if not judged
            else listed(screened, 4)
            if len(screened) < 5
            else f"{len(screened):,} of them"
        )
        sentences.append(f"{who} gave fewer than three updates, which can show only a blunt attack.")
    if unseen := sorted(set(unjudged).difference(screened)):
        sentences.append(f"{len(unseen):,} more gave too little to judge: {listed(unseen, 4)}.")
    return " ".join(sentences)


def _limitations(run: Run, had: tuple[str, ...]) -> str:
    sentences = ["It cannot rule out a well-hidden backdoor, and it assumes that most parties are honest."]
    if "scores" not in had and not run.size:
        sentences.append("Without a test set at the server it has no scores, and misses more wrong labels.")
    elif "scores" not in had and run.kind is Kind.CLASSIFICATION:
        sentences.append("Without class scores it misses more wrong labels (log scores=).")
    elif run.kind is Kind.REGRESSION:
        sentences.append("In a regression it misses most wrong targets, unless they are inverted.")
    elif "scores" not in had:
        sentences.append("It cannot use this task's predictions, so it misses more wrong labels.")
    elif "class counts" not in had:
        sentences.append(
            "Without class counts it may miss one relabelled class (log class_count/<class> metrics)."
        )
    if "weights" not in had:
        sentences.append(
            "Without weights it misses most backdoors, and much noise and collusion (log weights=)."
        )
    return " ".join(sentences)
