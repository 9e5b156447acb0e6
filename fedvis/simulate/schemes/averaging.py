"""Sharing after every epoch: FedAvg, and FedProx, whose pull is part of a member's training."""

from collections.abc import Iterator

from fedvis.run import Role
from fedvis.simulate.entries import GLOBAL, Entry, synchronised
from fedvis.simulate.federation import Federation


def each_epoch(federation: Federation) -> Iterator[list[Entry]]:
    model = federation.start
    for epoch in federation.epochs:
        sent = federation.exchange(federation.participants(epoch), model, epoch)
        model, sent = federation.aggregate(model, sent)
        yield synchronised(sent, Entry(GLOBAL, Role.GLOBAL, model))
