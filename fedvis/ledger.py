"""A signed hash chain over a run's models. It has no consensus, and checking it needs no PyTorch.

The note `ledger.keys` holds each party's Ed25519 public key, and `ledger.<epoch>` that epoch's blocks.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from hashlib import sha256

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from numpy.typing import NDArray
from safetensors.numpy import save

from fedvis.errors import FedvisError
from fedvis.run import Run, approximate_tensors

_PREFIX = "ledger."
KEYS = _PREFIX + "keys"
_FIRST = "0" * 64
_TEXTS = ("party", "weights", "previous", "signature")  # the fields of a block after its epoch


@dataclass(frozen=True)
class Block:
    epoch: int
    party: str
    weights: str  # SHA-256 of the weights as safetensors
    previous: str  # the hash of the block before
    signature: str = ""

    def message(self) -> bytes:
        return json.dumps([self.epoch, self.party, self.weights, self.previous]).encode()

    def hash(self) -> str:
        return sha256(self.message() + self.signature.encode()).hexdigest()

    def signed_by(self, public_key: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            key.verify(bytes.fromhex(self.signature), self.message())
        except (InvalidSignature, ValueError, TypeError):
            return False
        return True


@dataclass(frozen=True)
class Fault:
    epoch: int
    party: str
    reason: str  # the end of a sentence about the party, such as "has a block that it did not sign"


@dataclass(frozen=True)
class LedgerCheck:
    blocks: int
    head: str  # the last block's hash; a copy kept elsewhere shows up a ledger that was rewritten whole
    faults: tuple[Fault, ...]
    unchecked: int = 0  # models of a compact run, whose approximations no hash can match


def digest(weights: Mapping[str, NDArray]) -> str:
    return sha256(save({name: np.asarray(tensor, order="C") for name, tensor in weights.items()})).hexdigest()


class Chain:
    """Signs and links new blocks. `secrets` gives each party the 32 bytes of its private key."""

    def __init__(self, secrets: Mapping[str, bytes]) -> None:
        self._keys = {name: Ed25519PrivateKey.from_private_bytes(secret) for name, secret in secrets.items()}
        self.public_keys = {
            name: key.public_key().public_bytes_raw().hex() for name, key in self._keys.items()
        }
        self._head = _FIRST

    def append(self, epoch: int, party: str, weights: Mapping[str, NDArray]) -> dict[str, object]:
        block = Block(epoch, party, digest(weights), self._head)
        block = replace(block, signature=self._keys[party].sign(block.message()).hex())
        self._head = block.hash()
        return asdict(block)


class DamagedLedgerError(FedvisError):
    """The ledger's notes cannot be parsed. `epoch` is that of the note at fault, if it names one."""

    def __init__(self, run: Run, epoch: int | None) -> None:
        super().__init__(f"{run.path}: the ledger is damaged, so nothing in it can be checked.")
        self.epoch = epoch


def audit_ledger(run: Run) -> LedgerCheck | None:
    """Verify the ledger, and report as a fault that it is damaged, or gone from a run that kept one."""
    first = run.epochs[0] if run.epochs else 0
    try:
        check = verify_ledger(run)
    except DamagedLedgerError as error:
        epoch = error.epoch if error.epoch in run.epochs else first
        return LedgerCheck(0, "", (Fault(epoch, "the ledger", "cannot be read"),))
    if check is None and run.epochs and str(run.notes.get("reconstruction")).startswith("fl-rld"):
        return LedgerCheck(0, "", (Fault(first, "the ledger", "is missing, although fl-rld keeps one"),))
    return check


def verify_ledger(run: Run) -> LedgerCheck | None:
    """Check every link and signature, and every model against its block. None if the run has no ledger.

    In a view that ends at an earlier epoch, the notes of later epochs are not read.
    """
    if not any(key.startswith(_PREFIX) for key in run.notes):
        return None
    keys, blocks, newest = _read(run)
    faults, head = [], _FIRST
    for block in blocks:
        if not block.signed_by(keys.get(block.party, "")):
            faults.append(Fault(block.epoch, block.party, "has a block that it did not sign"))
        if block.previous != head:
            faults.append(Fault(block.epoch, block.party, "has a block that does not follow the one before"))
        head = block.hash()
    stored = (
        run.weights(block.epoch, block.party) for block in blocks if run.compact and block.epoch in run.epochs
    )
    unchecked = sum(bool(approximate_tensors(weights)) for weights in stored)
    return LedgerCheck(len(blocks), head, (*faults, *_mismatches(run, blocks, newest)), unchecked)


def _read(run: Run) -> tuple[dict[str, str], list[Block], int | None]:
    """Give the public keys, the blocks in view, and the newest epoch that has a note, in view or not."""
    epoch, blocks = None, []
    try:
        keys = dict(run.notes.get(KEYS, {}))
        names = [key for key in run.notes if key.startswith(_PREFIX) and key != KEYS]
        for epoch, name in sorted((int(name.removeprefix(_PREFIX)), name) for name in names):
            if run.until is None or epoch <= run.until:
                for fields in run.notes[name]:
                    blocks.append(Block(int(fields["epoch"]), *(str(fields[key]) for key in _TEXTS)))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise DamagedLedgerError(run, epoch) from None
    return keys, blocks, epoch


def _mismatches(run: Run, blocks: list[Block], newest: int | None) -> Iterator[Fault]:
    signed = {(block.epoch, block.party): block.weights for block in blocks}
    for epoch in run.epochs:
        for party in run.roster(epoch):
            if not party.role.is_federated or (weights := run.weights(epoch, party.name)) is None:
                continue
            if (expected := signed.pop((epoch, party.name), None)) is None:
                yield Fault(epoch, party.name, "has weights that are not on the ledger")
            elif not approximate_tensors(weights) and digest(weights) != expected:
                yield Fault(epoch, party.name, "has weights that differ from those it signed")
    for epoch, name in signed:
        # Blocks are written just before their weights, so an unfinished run may lack its newest.
        if run.finished or epoch != newest:
            yield Fault(epoch, name, "signed weights that are missing from the run")
