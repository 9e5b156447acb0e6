"""The whole import, from a source's files to one run file."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Values, listed, same, spelled, split_option
from fedvis.importers.checkpoints import import_checkpoints, is_checkpoints
from fedvis.importers.files import read_files
from fedvis.importers.flatten import flatten
from fedvis.importers.instances import Conflict
from fedvis.importers.kinds import check_options
from fedvis.importers.logs import Log, Slot
from fedvis.importers.mapping import Plan, Scoring, plan_run
from fedvis.importers.options import Options
from fedvis.importers.scores import Scale, Score
from fedvis.progress import steps
from fedvis.run import Column, Recorder, Role
from fedvis.run.scores import TIED, ties_classes

_MOST_GAPS = 2**31


def convert(paths: Sequence[Path], target: Path, options: Options) -> None:
    """Write the run at `target`, which must not exist."""
    if len(paths) == 1 and is_checkpoints(paths[0], options):
        import_checkpoints(paths[0], target, options)
        return
    account = Account()
    with ExitStack() as handles, np.errstate(all="ignore"):
        try:
            found = read_files(paths, options, account, handles)
            arrays = flatten(found, options, account)
            check_options(account, options)
            plan = plan_run(arrays, options, account)
            if not plan.scoring and not plan.logs:
                raise FedvisError("It holds no scores and no metrics by epoch.")
            _write(plan, target, options, account)
        except FedvisError as error:
            name = listed(paths, 2)
            message = str(error).replace(f"{target}: ", "")
            message = message if message.startswith(name) else f"{name}: {message}"
            raise FedvisError("\n".join([message, *account.left_out()[:5]])) from None


def _write(plan: Plan, target: Path, options: Options, account: Account) -> None:
    scoring = plan.scoring
    slots = list(dict.fromkeys([*(scoring.scores if scoring else ()), *plan.logs]))
    epochs = defaultdict(list)
    for epoch, party in sorted(slots, key=lambda slot: slot[0]):
        epochs[epoch].append(party)
    if scoring:
        _check_size(scoring)
    roles = _roles(slots, plan.logs, options)
    _tell(epochs, roles, account)
    with Recorder(target, **_instances(scoring, roles)) as recorder:
        for epoch, parties in steps(epochs.items(), "Writing the run"):
            logs = [plan.logs.get((epoch, party), Log()) for party in parties]
            scores = [scoring.scores.get((epoch, party)) if scoring else None for party in parties]
            recorder.log_epoch(
                epoch,
                parties,
                [_spread(score, scoring, account) if score and scoring else None for score in scores],
                roles=[roles[party] for party in parties],
                hard=[bool(score and score.scale is Scale.CLASSES) for score in scores],
                weights=[{name: a.load() for name, a in log.weights.items()} or None for log in logs],
                examples=[log.examples for log in logs],
                metrics=[log.metrics or None for log in logs],
            )
        recorder.note("mapping", account.lines())


def _check_size(scoring: Scoring) -> None:
    """A run has room for every party's score of every instance, however few of them the source holds."""
    classes = len(scoring.order.final)
    needed = len(scoring.scores) * scoring.instances.size * (classes if classes > 2 else 1)
    given = sum(math.prod(score.array.shape) for score in scoring.scores.values())
    if needed > max(_MOST_GAPS, 50 * given):
        raise FedvisError(
            f"Its {given:,} scores would take {needed * 4e-9:,.0f} GB as a run of {scoring.instances.size:,} "
            "instances.\nIf the ids are not those of instances, name the right ones with --id-column."
        )


def _spread(score: Score, scoring: Scoring, account: Account) -> Values:
    values = scoring.order.probabilities(score)
    spread = np.full((scoring.instances.size, *values.shape[1:]), np.nan, np.float32)
    try:
        scoring.instances.spread(score.array, values, spread, again=False)
    except Conflict as which:
        raise FedvisError(
            f"{score.array}: {which} comes twice, with different scores.\n"
            "If another column tells the two rows apart, name it with --epoch-column, --id-column or "
            "--party-column, which takes several."
        ) from None
    if score.scale is Scale.LOGITS and ties_classes(spread, scoring.labels):
        account.say("caution", TIED)
    return spread


def _instances(scoring: Scoring | None, roles: dict[str, Role]) -> dict[str, Any]:
    if scoring is None:
        return {}
    instances, order = scoring.instances, scoring.order
    columns = dict(scoring.descriptions.columns)
    ids = instances.ids
    if ids is not None and not same(ids, np.arange(len(ids))) and "\0" not in spelled(ids[0]):
        columns.setdefault("id", Column.categorical([ids.tolist()]) if ids.dtype == object else Column(ids))
    if instances.sets:
        sites = np.full(instances.size, None, object)
        for (_, party), score in scoring.scores.items():
            if roles[party] is Role.LOCAL:
                sites[instances.sets[score.array]] = party
        columns.setdefault("site", Column.categorical([sites.tolist()]))
    classes = [order.classes.names[index] for index in order.final]
    return vars(scoring.descriptions) | {"labels": scoring.labels, "classes": classes, "columns": columns}


def _roles(slots: list[Slot], logs: dict[Slot, Log], options: Options) -> dict[str, Role]:
    parties = dict.fromkeys(party for _, party in slots)
    stated = {party: log.role for (_, party), log in logs.items() if log.role}
    wanted = options.global_party
    chosen = [wanted] if wanted in parties else [] if wanted == "none" else split_option(wanted)
    if strangers := [name for name in chosen if name not in parties]:
        raise FedvisError(
            f'--global-party: there is no party "{strangers[0]}". There are: {listed(parties, 20)}.'
        )

    def role(party: str) -> Role:
        if party in chosen or (
            not wanted and (stated.get(party) or w.is_global(party)) in (True, Role.GLOBAL)
        ):
            return Role.GLOBAL
        return (
            Role.STANDALONE if stated.get(party) is Role.STANDALONE or w.is_standalone(party) else Role.LOCAL
        )

    return {party: role(party) for party in parties}


def _tell(epochs: dict[int, list[str]], roles: dict[str, Role], account: Account) -> None:
    numbers = list(epochs)
    shown = (
        listed(numbers, 8) if len(numbers) <= 8 else f"{numbers[0]} to {numbers[-1]}, {len(numbers):,} in all"
    )
    if numbers == [1] and "epoch" not in account.decided:
        shown = "none is named, so all is epoch 1"
    account.decided["epoch"] = [shown, *account.decided.get("epoch", ())]
    account.decided["party"] = [listed(roles), *account.decided.get("party", ())]
    account.say(
        "global model", listed(party for party, role in roles.items() if role is Role.GLOBAL) or "none"
    )
