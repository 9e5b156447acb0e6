"""Poisoning attacks: what a malicious client does to its training data or to its update."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.aggregation import Update
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.dataset import Dataset, TaskData

FREE_RIDING = ("free-rider", "replay")  # These take no training step.
_SCALE = 10
_LEAST_Z = 0.25  # Among few parties ALIE's formula gives zero, which would be no attack.
_NOISE = 3  # times the update's norm
_REPLAY_NOISE = 0.1  # times the replayed step's norm
_TRIGGERED_ROWS = 0.3
_TRIGGERED_INSTANCES = 0.1


def poison_data(rows: Dataset, task: TaskData, settings: Settings, rng: np.random.Generator) -> Dataset:
    """Return the rows that an attacker trains on, with flipped labels or a backdoor's trigger."""
    match settings.attack:
        case "label-flip" if task.target_scale:
            return replace(rows, targets=2 * task.target_scale[0] - rows.truth)  # mirrored about the mean
        case "label-flip":
            return replace(rows, labels=len(task.classes) - 1 - rows.labels)
        case "targeted-flip":
            flipped = _source_mask(rows, task, settings)
            return replace(rows, labels=np.where(flipped, _target_class(task, settings), rows.labels))
        case "backdoor":
            assert task.trigger
            target = _target_class(task, settings)
            others = np.flatnonzero(rows.labels != target)
            chosen = np.zeros(len(rows), dtype=bool)
            chosen[rng.permutation(others)[: round(_TRIGGERED_ROWS * len(rows))]] = True
            triggered = replace(task.trigger(rows[chosen]), labels=np.full(chosen.sum(), target))
            return Dataset.concatenate([rows[~chosen], triggered])
    return rows


def poison_update(
    attack: str, update: Update, global_step: Update, boost: float, rng: np.random.Generator
) -> Update:
    """Return what an attacker uploads in place of its honest `update`."""
    match attack:
        case "sign-flip":
            return -update
        case "scaling":
            return _SCALE * update
        case "noise":
            return add_noise(update, _NOISE, rng)
        case "replay":
            return add_noise(global_step, _REPLAY_NOISE, rng)
    return boost * update


def colluding_update(attack: str, honest: NDArray[np.floating], attackers: int) -> Update:
    """Return the update that all of a round's attackers send, given the (parties, values) honest ones.

    ALIE (Baruch et al. 2019), Min-Max and Min-Sum (Shejwalkar and Houmansadr 2021) move the honest mean
    along the honest standard deviation. Mimic (Karimireddy et al. 2022) copies one honest update.
    """
    if attack == "mimic":
        return honest[mimic_victim(honest)]
    mean, deviation = honest.mean(axis=0), honest.std(axis=0)
    if attack == "alie":
        supporters = max((len(honest) + attackers) // 2 + 1 - attackers, 1)
        share = max(1 - supporters / len(honest), 0.5)
        return mean - max(NormalDist().inv_cdf(share), _LEAST_Z) * deviation
    return bounded_perturbation(attack, honest, -deviation)


def mimic_victim(honest: NDArray[np.floating]) -> int:
    """Find the honest update that lies furthest along the direction of greatest variance."""
    residuals = honest - honest.mean(axis=0)
    return int(np.abs(np.linalg.eigh(residuals @ residuals.T)[1][:, -1]).argmax())


def bounded_perturbation(attack: str, honest: NDArray[np.floating], direction: Update) -> Update:
    """Move the honest mean as far in a direction as "min-max" or "min-sum" allows.

    Under Min-Max no honest update is further from the result than two are from each other. Under Min-Sum its
    squared distances to them sum to no more than some honest update's do. Both bounds are quadratic in the
    step, so they are solved here and not searched.
    """
    mean = honest.mean(axis=0)
    if not (length := np.linalg.norm(direction)):
        return mean
    residuals, unit = (honest - mean).astype(float), direction / length
    gram = residuals @ residuals.T
    squares = gram.diagonal()
    if attack == "min-sum":
        return mean + np.sqrt(squares.max()) * unit
    diameter, along = (squares[:, None] + squares - 2 * gram).max(), residuals @ unit
    return mean + (along + np.sqrt(along**2 + np.maximum(diameter - squares, 0))).min() * unit


def backdoor_test_set(task: TaskData, settings: Settings) -> Dataset:
    """Copy some evaluation rows of the non-target classes, with the trigger and their true labels."""
    assert task.trigger
    evaluation = task.split.evaluation
    others = np.flatnonzero(evaluation.labels != _target_class(task, settings))
    stride = max(1, round(len(others) / (_TRIGGERED_INSTANCES * len(evaluation))))
    return task.trigger(evaluation[others[::stride]])


def _target_class(task: TaskData, settings: Settings) -> int:
    name = settings.target or task.classes[0]
    if name not in task.classes:
        raise FedvisError(f"--target {name} is no class of {settings.task}: {', '.join(task.classes)}.")
    return task.classes.index(name)


def _source_mask(rows: Dataset, task: TaskData, settings: Settings) -> np.ndarray:
    name = settings.source or task.classes[-1]
    if name == task.classes[_target_class(task, settings)]:
        raise FedvisError(f"--source and --target are both {name}, so the flip would change nothing.")
    if name in task.classes:
        return rows.labels == task.classes.index(name)
    if rows.family is None or name not in rows.family:
        known = sorted({*task.classes, *(() if rows.family is None else rows.family)})
        raise FedvisError(
            f"--source {name} is no class or family that the attacker holds: {', '.join(known)}."
        )
    return rows.family == name


def add_noise(update: Update, relative_norm: float, rng: np.random.Generator) -> Update:
    """Add Gaussian noise whose norm is about this many times the update's."""
    return update + rng.normal(0, relative_norm * np.linalg.norm(update) / np.sqrt(len(update)), len(update))
