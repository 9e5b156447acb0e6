"""Stage 5: record the run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.finding.logs import Log
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Conflict
from fedvis.importers.meaning import Scoring
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import split_option
from fedvis.importers.score import Scale, Score, Slot
from fedvis.importers.values import Values, same, spelled
from fedvis.progress import steps
from fedvis.run import Column, Recorder, Role
from fedvis.words import listed

_MOST_GAPS = 2**31


def write(scoring: Scoring | None, logs: dict[Slot, Log], target: Path, job: Job) -> None:
    """`scoring` is None in a run of logged metrics only."""
    scores = scoring.scores if scoring else {}
    slots = list(dict.fromkeys([*scores, *logs]))
    if not slots:
        raise FedvisError("It holds no scores and no metrics by epoch.")
    if scoring:
        _check_size(scoring)
    stated = {party: log.role for (_, party), log in logs.items() if log.role}
    roles = roles_of((party for _, party in slots), stated, job)
    epochs = defaultdict(list)
    for epoch, party in sorted(slots, key=lambda slot: slot[0]):
        epochs[epoch].append(party)
    tell_members(list(epochs), roles, job)

    with Recorder(target, **(_instances(scoring, roles) if scoring else {})) as recorder:
        recorder.note("mapping", job.mapping())
        for epoch, parties in steps(epochs.items(), "Writing the run"):
            logged = [logs.get((epoch, party), Log()) for party in parties]
            scored = [scores.get((epoch, party)) for party in parties]
            recorder.log_epoch(
                epoch,
                parties,
                [_spread(s, scoring) if s and s.scale is not Scale.LOGITS else None for s in scored],
                logits=[_spread(s, scoring) if s and s.scale is Scale.LOGITS else None for s in scored],
                roles=[roles[party] for party in parties],
                hard=[bool(score and score.is_hard) for score in scored],
                weights=[{name: a.load() for name, a in log.weights.items()} or None for log in logged],
                examples=[log.examples for log in logged],
                metrics=[log.metrics or None for log in logged],
            )


def roles_of(parties: Iterable[str], stated: Mapping[str, Role], job: Job) -> dict[str, Role]:
    """The global models are those that the option names, else those that the source or their names mark."""
    roles = {
        party: Role.STANDALONE
        if stated.get(party) is Role.STANDALONE or w.is_standalone(party)
        else Role.LOCAL
        for party in parties
    }
    wanted = job.global_party
    if not wanted:
        chosen = [p for p in roles if stated.get(p) is Role.GLOBAL or (p not in stated and w.is_global(p))]
    elif wanted in roles:
        chosen = [wanted]
    else:
        chosen = [] if wanted == "none" else split_option(wanted)
    for name in chosen:
        if name not in roles:
            raise FedvisError(f'--global-party: there is no party "{name}". There are: {listed(roles, 20)}.')
    return roles | dict.fromkeys(chosen, Role.GLOBAL)


def tell_members(epochs: list[int], roles: dict[str, Role], job: Job) -> None:
    """Put the epochs and parties before what was said about where they come from."""
    if epochs == [1] and not job.decided["epoch"]:
        shown = "none is named, so all is epoch 1"
    else:
        shown = (
            listed(epochs, 8) if len(epochs) <= 8 else f"{epochs[0]} to {epochs[-1]}, {len(epochs):,} in all"
        )
    job.decided["epoch"].insert(0, shown)
    job.decided["party"].insert(0, listed(roles))
    job.say("global model", listed(party for party in roles if roles[party] is Role.GLOBAL) or "none")


def _check_size(scoring: Scoring) -> None:
    """A run has room for every party's score of every instance, however few of them the source holds."""
    classes = len(scoring.order.classes.names)
    needed = len(scoring.scores) * scoring.instances.size * (classes if classes > 2 else 1)
    given = sum(math.prod(score.array.shape) for score in scoring.scores.values())
    if needed > max(_MOST_GAPS, 50 * given):
        raise FedvisError(
            f"Its {given:,} scores would take {needed * 4e-9:,.0f} GB as a run of {scoring.instances.size:,} "
            "instances.\nIf the ids are not those of instances, name the right ones with --id-column."
        )


def _instances(scoring: Scoring, roles: dict[str, Role]) -> dict[str, Any]:
    """The arguments of `Recorder`."""
    instances, ids = scoring.instances, scoring.instances.ids
    columns = dict(scoring.descriptions.columns)
    is_telling = ids is not None and not same(ids, np.arange(len(ids))) and "\0" not in spelled(ids[0])
    if ids is not None and is_telling:
        columns.setdefault("id", Column.categorical([ids.tolist()]) if ids.dtype == object else Column(ids))
    if instances.sets:
        sites = np.full(instances.size, None, object)
        for score in scoring.scores.values():
            if roles[score.party] is Role.LOCAL:
                sites[instances.sets[score.array]] = score.party
        columns.setdefault("site", Column.categorical([sites.tolist()]))
    own = {"labels": scoring.labels, "classes": scoring.order.final_names, "columns": columns}
    return vars(scoring.descriptions) | own


def _spread(score: Score, scoring: Scoring | None) -> Values:
    """A value for each instance, NaN where the source has none."""
    assert scoring
    try:
        return scoring.instances.spread(score.array, scoring.order.values(score))
    except Conflict as which:
        raise FedvisError(
            f"{score.array}: {which} comes twice, with different scores.\n"
            "If another column tells the two rows apart, name it with --epoch-column, --id-column or "
            "--party-column, which takes several."
        ) from None
