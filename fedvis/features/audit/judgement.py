"""The audit's two levels: a party *differs*, by a measurement, or it is *suspect*."""

from dataclasses import dataclass, replace
from typing import Literal

from fedvis.features.audit.detector import Detection, fitted_threshold
from fedvis.features.audit.evidence import Accusation, PartyEvidence
from fedvis.features.audit.explanations import explain, measurements
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.heterogeneity import benign_cause, heterogeneity
from fedvis.features.audit.knowledge import Knowledge
from fedvis.features.audit.observations import DIFFERENCES, facts, harm
from fedvis.run import Run

MIN_UPDATES = 3  # Fewer show only a blunt attack.
_NOTABLE = 2  # log-odds below the threshold, from which a party's figures are told


@dataclass(frozen=True)
class Suspect:
    """A party whose updates are unlike those of honest parties, odd ones included."""

    party: str
    reason: str  # one word, as listed in docs/auditing.md
    text: str
    epochs: tuple[int, ...]  # that are held against it
    sign: AuditFeature  # the feature that shows it best
    harm: str = ""
    group: tuple[str, ...] = ()  # the parties whose updates are near copies of each other, itself included
    level: Literal["suspect"] = "suspect"


@dataclass(frozen=True)
class Unusual:
    """A party that differs from its peers by some measurement. It is not accused."""

    party: str
    text: str
    harm: str
    sign: AuditFeature | None = None
    group: tuple[str, ...] = ()
    level: Literal["differs"] = "differs"


def accused(party: str, accusation: Accusation) -> Suspect:
    return Suspect(
        party, accusation.reason, f"{party} {accusation.words}.", accusation.epochs, accusation.feature
    )


def judge(
    run: Run, whole: PartyEvidence, detection: Detection, knowledge: Knowledge
) -> Suspect | Unusual | None:
    """Give the level that a party reaches, if any."""
    party, score = whole.party, detection.score()
    if score <= fitted_threshold() - _NOTABLE * (len(whole.updates) >= MIN_UPDATES):
        return _difference(whole) if len(whole.updates) >= MIN_UPDATES else None
    record, excused = replace(whole, updates=whole.updates[detection.flagged]), knowledge.excused(party)
    kind = next(iter(probabilities := detection.probabilities(excused)))
    if words := benign_cause(run, record, kind):
        return Unusual(party, f"{party} {words}.", harm(record))
    if detection.score(excused) > knowledge.threshold(party, kind):
        return replace(accused(party, explain(whole, record, probabilities)), harm=harm(record))
    shown = measurements(record, detection.probabilities())
    if score <= fitted_threshold():
        claim = "differs, though not enough to be suspect"
    elif detection.score(excused) <= fitted_threshold():
        claim = "differs, as what was declared of it would explain"
    else:
        claim = "differs, but no more than parties of the clean runs did"
    parts = [fact.words for fact in shown] + [f"it {words}" for words in [heterogeneity(whole)] if words]
    return Unusual(party, f"{party} {claim}: {'; '.join(parts)}.", harm(record), shown[0].feature)


def _difference(record: PartyEvidence) -> Unusual | None:
    """Tell how a party that looks honest differs, in its data or else in its updates."""
    party = record.party
    if words := heterogeneity(record):
        return Unusual(party, f"{party} {words}.", harm(record))
    if shown := facts(record, DIFFERENCES):
        words = "; ".join(fact.words for fact in shown)
        return Unusual(party, f"{party} differs in its updates: {words}.", harm(record), shown[0].feature)
    return None
