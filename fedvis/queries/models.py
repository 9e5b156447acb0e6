"""Which parties can be run, and what they say to an instance that was edited."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.inference.model import Network
from fedvis.inference.runs import party_network
from fedvis.progress import steps
from fedvis.queries.cache import remembered_by_epoch
from fedvis.queries.subjects import subject
from fedvis.run import Run
from fedvis.view.explaining import Case

T = TypeVar("T")
Member = tuple[int, str]  # epoch, party

network = remembered_by_epoch(party_network)


def lead_party(run: Run, epoch: int, party: str | None = None) -> str:
    """The party that was asked for, or else the main global model, or else the first with weights."""
    roster = sorted(run.roster(epoch), key=lambda each: not each.has_weights)
    if not roster:
        raise FedvisError(f"Epoch {epoch} has no parties.")
    return party or run.main_global(epoch) or roster[0].name


def members(run: Run, epochs: Sequence[int], parties: Sequence[str] | None) -> list[Member]:
    """Those of `parties`, or of all, that took part in each epoch."""
    for party in parties or ():
        run.party(party)
    present = {epoch: {each.name for each in run.roster(epoch)} for epoch in epochs}
    chosen = run.parties if parties is None else parties
    if found := [(epoch, party) for epoch in epochs for party in chosen if party in present[epoch]]:
        return found
    raise FedvisError("None of the chosen parties took part in this epoch.")


def for_each_model(
    run: Run, wanted: Sequence[Member], work: Callable[[int, str], T], label: str
) -> tuple[dict[Member, T], tuple[str, ...]]:
    """The result of `work` for each member whose model runs, and why the others are left out."""
    done, reasons = {}, []
    for member in steps(wanted, label):
        try:
            network(run, *member)
            done[member] = work(*member)
        except FedvisError as error:
            reasons.append(str(error))
    if not done:
        raise FedvisError(reasons[-1])
    return done, tuple(dict.fromkeys(reasons))


def explained_class(run: Run, instance: int, positive: int | None) -> int:
    """Whose score is explained: the positive or chosen class, else the instance's own.

    Where that is unknown, it is the class that the last epoch's leading model gives it.
    """
    row = subject(run, Case(instance)).row
    if run.binary or positive is not None:
        return 1 if positive is None else positive
    if run.labels[instance] >= 0:
        return int(run.labels[instance])
    return int(network(run, run.epochs[-1], lead_party(run, run.epochs[-1])).scores(row[None]).argmax())


def class_score(model: Network, target: int) -> Callable[[NDArray], NDArray]:
    def predict(rows: NDArray) -> NDArray:
        scores = model.scores(rows)
        return scores if scores.ndim == 1 else scores[:, target]

    return predict


@dataclass(frozen=True, eq=False)
class WhatIf:
    case: Case
    target: str  # the class that the scores are for
    epochs: tuple[int, ...]
    parties: tuple[str, ...]
    scores: NDArray[np.float32]  # (epochs, parties), NaN where absent
    unedited: NDArray[np.float32]  # (epochs, parties)
    left_out: tuple[str, ...]


def what_if(
    run: Run,
    case: Case,
    epoch: int | None = None,
    parties: tuple[str, ...] | None = None,
    positive: int | None = None,
) -> WhatIf:
    """Each party's score for the case, in one epoch or, by default, in all."""
    rows = np.stack([subject(run, case).row, subject(run, Case(case.instance)).row])
    target = explained_class(run, case.instance, positive)
    epochs = tuple(run.epochs) if epoch is None else (epoch,)
    done, left_out = for_each_model(
        run,
        members(run, epochs, parties),
        lambda *member: class_score(network(run, *member), target)(rows),
        "Running the models",
    )
    answered = {party for _, party in done}
    names = tuple(party for party in parties or run.parties if party in answered)
    scores = np.array(
        [[done.get((e, party), (np.nan, np.nan)) for party in names] for e in epochs], np.float32
    )
    return WhatIf(case, run.classes[target], epochs, names, scores[..., 0], scores[..., 1], left_out)
