"""What the user knows beyond the run: the declared traits of sites, and how high their clean runs score.

Both are kept in the run's note "audit", so that the window, the findings and the gate all go by them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from fedvis.errors import FedvisError
from fedvis.features.audit.detector import ATTACKS, AttackType, detect, fitted_threshold
from fedvis.features.audit.evidence import audited, evidence
from fedvis.features.federation.compute import local_party_names
from fedvis.run import Run
from fedvis.run.views import at_all_sites, with_note
from fedvis.words import counted, listed

NOTE = "audit"
_MARGIN = 1.5  # log-odds, by which at least a suspect must exceed the highest of the clean runs
_WRONG_LABELS = AttackType.MISLABELLED, AttackType.RELABELLED
TRAITS: dict[str, tuple[AttackType, ...]] = {  # the attacks that an honest site with each can be taken for
    "noise": (AttackType.NOISE,),
    "rate": (AttackType.OVERSIZED, AttackType.IDLE),
    "stale": (AttackType.REPLAY, AttackType.REVERSED),
    "features": (AttackType.BACKDOOR, *_WRONG_LABELS),
    "labels": _WRONG_LABELS,
    "shared-data": (AttackType.COPY, AttackType.CRAFTED),
}
Known = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Knowledge:
    known: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each party's traits
    clean_runs: int = 0
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by type of attack, where it is raised
    party_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # the same, by party

    def excused(self, party: str) -> set[AttackType]:
        return {kind for trait in self.known.get(party, ()) for kind in TRAITS[trait]}

    def threshold(self, party: str, kind: AttackType) -> float:
        """Give the score above which the party is suspect, if this type of attack is its likeliest."""
        raised = self.thresholds, self.party_thresholds.get(party, {})
        return max([fitted_threshold(), *(table[kind] for table in raised if kind in table)])

    def sentences(self) -> list[str]:
        traits = [f"{party} ({', '.join(traits)})" for party, traits in self.known.items()]
        sentences = [f"It allows for what was declared of {listed(traits, 4)}."] if traits else []
        if self.clean_runs:
            raised = sorted(
                {*self.thresholds, *(kind for own in self.party_thresholds.values() for kind in own)}
            )
            effect = f"raised its threshold for: {', '.join(raised)}" if raised else "changed nothing"
            sentences.append(
                f"Calibration on {counted(self.clean_runs, 'clean run', 'clean runs')} {effect}."
            )
        return sentences


def knowledge_of(run: Run) -> Knowledge:
    """Read the run's note, if it has one that speaks to the audit."""
    note = run.notes.get(NOTE)
    if not (isinstance(note, Mapping) and "known" in note):
        return Knowledge()
    try:
        return Knowledge(
            _traits_by_party(run, note["known"]),
            int(note.get("clean_runs", 0)),
            _thresholds(note.get("thresholds", {})),
            {party: _thresholds(own) for party, own in note.get("party_thresholds", {}).items()},
        )
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        form = '{"known": {"SITE": "TRAIT"}}'
        raise FedvisError(f'{run.name}: its note "{NOTE}" cannot be read. Write it as {form}.') from error


def _thresholds(table: Mapping[str, float]) -> dict[str, float]:
    return {str(AttackType(kind)): float(value) for kind, value in table.items()}


def _traits_by_party(run: Run, known: Known) -> dict[str, list[str]]:
    """Check the traits, and give those of a site to each of its local parties."""
    by_name = {name: [traits] if isinstance(traits, str) else list(traits) for name, traits in known.items()}
    for name, traits in by_name.items():
        if unknown := [trait for trait in traits if trait not in TRAITS]:
            raise FedvisError(
                f'"{unknown[0]}", declared of {name}, is no trait. Choose from {", ".join(TRAITS)}.'
            )
    by_party = {
        party: sorted({*by_name.get(party, ()), *by_name.get(str(run.party(party).site), ())})
        for party in (local_party_names(run) if by_name else ())
    }
    return {party: traits for party, traits in by_party.items() if traits}


def _is_declaration(known: object) -> bool:
    return isinstance(known, Mapping) and all(isinstance(traits, Iterable) for traits in known.values())


def informed(run: Run, known: Known | None = None, clean: Iterable[Run] = ()) -> Run:
    """Give the run with these declarations added to its own, and calibrated on runs without attackers."""
    clean = list(clean)
    if not (known or clean):
        return run
    if known and not _is_declaration(known):
        raise FedvisError(
            f'known is {known!r}, but must give sites their traits, as in {{"north": "noise"}}.'
        )
    parties, earlier = local_party_names(run), knowledge_of(run)
    for name in sorted((known or {}).keys() - {*parties, *(run.party(party).site for party in parties)}):
        raise FedvisError(
            f'{run.name} has no local party or site "{name}". It has {listed(parties, 20) or "none"}.'
        )
    traits = dict(earlier.known)
    for party, own in _traits_by_party(run, known or {}).items():
        traits[party] = sorted({*own, *traits.get(party, ())})
    if any(other.path == run.path for other in clean):
        raise FedvisError(f"{run.name} cannot vouch for itself. Calibrate on other runs, known to be clean.")
    for other in clean:
        if (other.kind, len(other.classes)) != (run.kind, len(run.classes)):
            raise FedvisError(
                f"{other.name} has another task than {run.name}, so it cannot calibrate its audit."
            )
    calibrated = _calibrated(Knowledge(traits), clean) if clean else earlier
    return with_note(run, NOTE, asdict(calibrated) | {"known": traits})


def _calibrated(declared: Knowledge, clean: Sequence[Run]) -> Knowledge:
    """Raise the threshold of each type of attack above the clean parties that were taken for it.

    A party that stands out in every one of several runs is odd in itself, and only its own is raised.
    """
    scores = defaultdict(list)
    for run in clean:
        table = evidence(audited(at_all_sites(run)))
        if not (detections := detect(table)):
            raise FedvisError(f"The audit can judge no party of {run.name}, so it cannot calibrate on it.")
        for column, detection in detections.items():
            excused = declared.excused(party := table.parties[column])
            score = detection.score(excused)  # The higher it is, the more it varies from run to run.
            scores[party].append((detection.probabilities(excused), score + max(_MARGIN, score)))
    shared: dict[str, float] = {}
    by_party: dict[str, dict[str, float]] = {}
    for party, own in scores.items():
        high = [(kinds, score) for kinds, score in own if score > fitted_threshold()]
        raised = by_party.setdefault(party, {}) if 1 < len(own) == len(high) else shared
        for kinds, score in high:
            for kind in (kind for kind in ATTACKS if kinds.get(kind, 0) > 1 / len(ATTACKS) / 2):
                raised[str(kind)] = max(score, raised.get(kind, score))
    return Knowledge(declared.known, len(clean), shared, by_party)
