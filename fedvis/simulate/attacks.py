"""What a dishonest party does, to its rows or to its update."""

from dataclasses import replace

import numpy as np

from fedvis.errors import FedvisError
from fedvis.simulate.model import Update
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.task import Rows, Task

IDLE = ("free-rider", "replay")  # These take no training step.
_SCALE = 10
_NOISE = 3  # times the update's norm
_REPLAY_NOISE = 0.1  # times the replayed step's norm
_TRIGGERED_ROWS = 0.3
_TRIGGERED_INSTANCES = 0.1


def poisoned(rows: Rows, task: Task, settings: Settings, rng: np.random.Generator) -> Rows:
    """The rows that an attacker trains on."""
    match settings.attack:
        case "label-flip":
            return replace(rows, labels=len(task.classes) - 1 - rows.labels)
        case "targeted-flip":
            flipped = _source(rows, task, settings)
            return replace(rows, labels=np.where(flipped, _target(task, settings), rows.labels))
        case "backdoor":
            assert task.trigger
            target = _target(task, settings)
            others = np.flatnonzero(rows.labels != target)
            chosen = np.zeros(len(rows), dtype=bool)
            chosen[rng.permutation(others)[: round(_TRIGGERED_ROWS * len(rows))]] = True
            marked = replace(task.trigger(rows[chosen]), labels=np.full(chosen.sum(), target))
            return Rows.joined([rows[~chosen], marked])
    return rows


def sent(attack: str, update: Update, last_step: Update, boost: float, rng: np.random.Generator) -> Update:
    """What an attacker sends in place of `update`. `last_step` is the global model's latest move."""
    match attack:
        case "sign-flip":
            return -update
        case "scaling":
            return _SCALE * update
        case "noise":
            return _noisy(update, _NOISE, rng)
        case "replay":
            return _noisy(last_step, _REPLAY_NOISE, rng)
    return boost * update


def triggered_copies(task: Task, settings: Settings) -> Rows:
    """Some instances of the other classes again, with the trigger and their true labels."""
    assert task.trigger
    evaluation = task.split.evaluation
    others = np.flatnonzero(evaluation.labels != _target(task, settings))
    stride = max(1, round(len(others) / (_TRIGGERED_INSTANCES * len(evaluation))))
    return task.trigger(evaluation[others[::stride]])


def _target(task: Task, settings: Settings) -> int:
    name = settings.target or task.classes[0]
    if name not in task.classes:
        raise FedvisError(f"--target {name} is no class of {settings.task}: {', '.join(task.classes)}.")
    return task.classes.index(name)


def _source(rows: Rows, task: Task, settings: Settings) -> np.ndarray:
    name = settings.source or task.classes[-1]
    if name == task.classes[_target(task, settings)]:
        raise FedvisError(f"--source and --target are both {name}, so the flip would change nothing.")
    if name in task.classes:
        return rows.labels == task.classes.index(name)
    if rows.family is None or name not in rows.family:
        known = sorted({*task.classes, *(() if rows.family is None else rows.family)})
        raise FedvisError(
            f"--source {name} is no class or family that the attacker holds: {', '.join(known)}."
        )
    return rows.family == name


def _noisy(update: Update, size: float, rng: np.random.Generator) -> Update:
    return update + rng.normal(0, size * np.linalg.norm(update) / np.sqrt(len(update)), len(update))
