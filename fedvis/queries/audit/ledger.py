"""The check of a run's signed ledger, if it has one."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING

from fedvis.errors import FedvisError
from fedvis.queries.audit.record import Charge
from fedvis.queries.audit.signs import Sign
from fedvis.run import Run

if TYPE_CHECKING:
    from fedvis.simulate.ledger import Verdict


def checked_ledger(run: Run) -> Verdict | None:
    """A ledger that is damaged, or gone from a run that kept one, is a fault too."""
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


def signers(run: Run, ledger: Verdict | None) -> dict[str, Charge]:
    """The parties whose entries are at fault. Someone else may have changed the file."""
    faults, charges = ledger.faults if ledger else (), {}
    for party in dict.fromkeys(fault.party for fault in faults if fault.party in run.parties):
        own = [fault for fault in faults if fault.party == party]
        words = f"{own[0].reason} in epoch {own[0].epoch}. The file may have been changed since"
        charges[party] = Charge("ledger", words, Sign.SIZE, tuple(sorted({fault.epoch for fault in own})))
    return charges
