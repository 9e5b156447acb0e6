"""Who is hurting the federation, judged across the epochs from what the run holds."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from fedvis.errors import FedvisError
from fedvis.queries.cache import remembered
from fedvis.queries.dropping import as_recorded
from fedvis.queries.evidence import Sign, evidence
from fedvis.queries.records import FEWEST_EPOCHS, Federation, Record
from fedvis.queries.suspicion import charged
from fedvis.queries.turns import count_leap
from fedvis.queries.updates import locals_of
from fedvis.run import Run
from fedvis.view.words import counted, listed

if TYPE_CHECKING:
    from fedvis.simulate.ledger import Verdict

_UNUSUAL_MIX = 0.3  # the share of a party's rows that would have to change class to match the federation
_UNUSUAL_FALL = 0.25


@dataclass(frozen=True)
class Suspect:
    party: str
    reason: str  # one word, as listed in docs/auditing.md
    text: str
    epochs: tuple[int, ...]  # that it was judged on
    sign: Sign  # the measure that shows it best


@dataclass(frozen=True)
class Unusual:
    """A party whose data differs from the others'. It is not accused."""

    party: str
    text: str


@dataclass(frozen=True)
class Audit:
    suspects: tuple[Suspect, ...]
    unusual: tuple[Unusual, ...]
    judged: tuple[str, ...]  # With none, no suspects does not mean "nobody".
    unjudged: tuple[str, ...]
    had: tuple[str, ...]  # of "scores", "weights", "class counts" and "model"
    verdict: str
    basis: str
    blind: str
    ledger: Verdict | None

    @property
    def ledger_words(self) -> tuple[str, ...]:
        if self.ledger is None:
            return ()
        if faults := self.ledger.faults:
            return tuple(f"Epoch {fault.epoch}: {fault.party} {fault.reason}." for fault in faults)
        return (f"All {self.ledger.blocks:,} blocks are signed, linked and match the weights.",)


def audit(run: Run) -> Audit:
    """It reads scores, weights, example counts and class counts: no name or setting sways it."""
    return _audit(as_recorded(run))


@remembered
def _audit(run: Run) -> Audit:
    found = evidence(run)
    federation, suspects, unusual, judged = Federation(found, run.classes), [], [], []
    for column, party in enumerate(found.parties):
        whole = Record(federation, column, federation.rows(column))
        if not (made := charged(whole)) and len(whole.rows) < FEWEST_EPOCHS:
            continue
        judged.append(party)
        if made:
            record, charge = made
            epochs = record.epochs
            text = f"{party} {charge.words}." + f" This holds from epoch {epochs[0]} on." * record.late
            suspects.append(Suspect(party, charge.reason, text, epochs, charge.sign))
        elif words := _oddity(whole):
            unusual.append(Unusual(party, f"{party} {words}."))
    weighed = bool((~np.isnan(found.signs[Sign.NORM])).any())
    sources = {
        "scores": bool(found.moves),
        "weights": weighed,
        "class counts": bool(np.isfinite(found.class_counts).any()),
        "model": weighed and run.has_model and run.size > 0,
    }
    had = tuple(name for name, there in sources.items() if there)
    unjudged = tuple(sorted(set(found.parties).difference(judged)))
    basis = f"It had the {listed(had)}." if had else ""
    if found.moves and found.instances < np.count_nonzero(run.labels >= 0):
        basis += f" Scores were compared on {found.instances:,} instances, even by class."
    ledger = _ledger(run)
    suspects += _signers(run, ledger)
    named = list(dict.fromkeys(suspect.party for suspect in suspects))
    verdict = _verdict(named, judged, unjudged) if judged or named else _cannot_judge(run, federation)
    if ledger and ledger.faults:
        verdict = f"The ledger does not hold. {verdict}"
    return Audit(
        tuple(suspects),
        tuple(unusual),
        tuple(judged),
        unjudged,
        had,
        verdict,
        basis,
        _blind(had),
        ledger,
    )


def _cannot_judge(run: Run, federation: Federation) -> str:
    parties = federation.evidence.parties
    most = max((len(federation.rows(column)) for column in range(len(parties))), default=0)
    logged = any(each.scored or each.has_weights for epoch in run.epochs for each in locals_of(run, epoch))
    if len(parties) < 3:
        lack = f"It needs three local parties, and the run has {len(parties)}"
    elif not logged:
        lack = "It needs the local parties' scores or weights, and the run has neither"
    elif most or len(run.epochs) == 1:
        lack = (
            "It needs three epochs in which a party can be set against two others and the model that they "
            f"started from, and the run has {most}. Logging the starting model as epoch 0 adds the first"
        )
    else:
        lack = (
            "No epoch has three local parties and the model that they started from, all with weights or all "
            "with scores on five labelled instances each of two classes"
        )
    return f"The audit cannot judge this run. {lack}."


def _verdict(suspects: list[str], judged: list[str], unjudged: tuple[str, ...]) -> str:
    if not judged:
        return f"Suspect: {listed(suspects)}. The run gives too little to judge the parties' training."
    among = f"among {counted(len(judged), 'party', 'parties')}"
    said = (
        f"{listed(suspects)} {'is' if len(suspects) == 1 else 'are'} suspect"
        if suspects
        else "Nobody is suspect"
    )
    rest = f" {counted(len(unjudged), 'more', 'more')} took part too seldom to judge." if unjudged else ""
    return f"{said}, {among}.{rest}"


def _blind(had: tuple[str, ...]) -> str:
    unseen = ["a backdoor whose trigger no instance carries", "attackers who are half of the parties or more"]
    if "scores" not in had:
        unseen += ["wrong labels", "most negated updates (log scores=)"]
    elif "class counts" not in had:
        unseen.append("one relabelled class on uneven data (log class_count/<class> metrics)")
    if "weights" not in had:
        unseen += ["noise", "many scaled or replayed updates (log weights=)"]
    return f"It cannot rule out {'; '.join(unseen)}."


def _oddity(record: Record) -> str | None:
    if leap := count_leap(record):
        return leap[1]
    federation = record.federation
    counts, shares = federation.evidence.class_counts[record.column], federation.shares[record.column]
    if np.isnan(counts).any():
        fall = record[Sign.WORST_LOSS]
        if not fall > max(_UNUSUAL_FALL, 3 * record.peers(Sign.WORST_LOSS)):
            return None
        lost = federation.classes[int(np.nanargmax(record.of_classes("before") - record.of_classes("after")))]
        return (
            f'lowers the score of "{lost}" instances by {fall:.2f}, as a party that holds few of them would. '
            "Its class counts, which are not logged, would tell that from relabelling"
        )
    lacking = (shares < 0.1 * federation.usual) & (federation.usual > 0.5 / len(shares))
    if np.abs(shares - federation.usual).sum() / 2 < _UNUSUAL_MIX and not lacking.any():
        return None
    most = [index for index in np.argsort(-counts, kind="stable")[:3] if shares[index] >= 0.1]
    held = listed([f'{counts[index]:,.0f} "{federation.classes[index]}"' for index in most])
    few = listed([f'"{federation.classes[index]}"' for index in np.flatnonzero(lacking).tolist()])
    words = (
        f"holds {held} among {counts.sum():,.0f} examples" if most else f"holds {counts.sum():,.0f} examples"
    )
    return words + f", and {'next to ' * bool(counts[lacking].any())}no {few}" * bool(lacking.any())


def _ledger(run: Run) -> Verdict | None:
    from fedvis.simulate.ledger import Block, Fault, Verdict, verify_ledger

    def readable(blocks: object) -> bool:
        names = {each.name for each in fields(Block)}
        return isinstance(blocks, list) and all(isinstance(b, dict) and names <= b.keys() for b in blocks)

    first = run.epochs[0] if run.epochs else 0
    try:
        found = verify_ledger(run)
    except FedvisError:
        epoch = next((e for e in run.epochs if not readable(run.notes.get(f"ledger.{e}", []))), first)
        return Verdict(0, "", (Fault(epoch, "the ledger", "cannot be read"),))
    if found is None and run.epochs and str(run.notes.get("reconstruction")).startswith("fl-rld"):
        return Verdict(0, "", (Fault(first, "the ledger", "is missing, although fl-rld keeps one"),))
    return found


def _signers(run: Run, ledger: Verdict | None) -> list[Suspect]:
    """The parties whose entries are at fault. Someone else may have changed the file."""
    faults = ledger.faults if ledger else ()
    suspects = []
    for party in dict.fromkeys(fault.party for fault in faults if fault.party in run.parties):
        own = [fault for fault in faults if fault.party == party]
        text = f"{party} {own[0].reason} in epoch {own[0].epoch}. The file may have been changed since."
        suspects.append(Suspect(party, "ledger", text, tuple(sorted({f.epoch for f in own})), Sign.SIZE))
    return suspects
