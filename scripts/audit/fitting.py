"""Training the audit's detector on federations whose attackers are known."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.stats import norm
from torch.nn.functional import cross_entropy

from fedvis.features.audit.detector import (
    FEATURE_NAMES,
    LEVELS,
    AttackType,
    DetectorInput,
    attack_log_odds,
    ensemble_logits,
    forward,
    normal_scores,
    with_missing_indicators,
)
from fedvis.features.audit.features import AuditFeature

UNKNOWN = -100  # the label that torch's losses pass over
_NARROW, _WIDE = 32, 64
_BATCH = 24  # federations
_RATE, _MOST_PARTIES = 3e-3, 20
# How often a federation is shown without its weights, its scores, its class counts.
_HIDDEN = 0.18, 0.17, 0.65
# What a miss costs, against a false alarm. These attacks have honest twins, which would otherwise prevail.
_COSTS = {"mislabelled": 2.5, "relabelled": 2.5, "reversed": 2.5, "oversized": 3, "noise": 3, "backdoor": 2.5}
# Log-odds that are added once it is fitted. They spend the false alarms where they buy the most detections.
_LEANINGS = {
    "mislabelled": 0.7,
    "relabelled": 0.5,
    "reversed": 0.5,
    "oversized": 0.7,
    "noise": 0.3,
    "backdoor": -0.4,
}
# The most honest runs with a suspect, by whether a site is odd. These federations are harsher than usual
# ones, on which the rates come out at about half.
FALSE_ALARMS = {False: 0.02, True: 0.06}


def _columns(first: AuditFeature, last: AuditFeature) -> list[int]:
    """Find the update's columns that are made from the features `first` to `last`."""
    features = list(AuditFeature)
    names = [feature.name.lower() for feature in features[features.index(first) : features.index(last) + 1]]
    return [at for at, name in enumerate(FEATURE_NAMES["updates"]) if name.rpartition("/")[2] in names]


_WEIGHTS = _columns(AuditFeature.NORM, AuditFeature.LASTING_INPUT_CONTRAST)
_SCORES = [
    *_columns(AuditFeature.SHIFT, AuditFeature.OWN_SLOPE_AFTER),
    FEATURE_NAMES["updates"].index("classes"),
]
_COUNTS = _columns(AuditFeature.OWN_LOSS_DROP, AuditFeature.OWN_SLOPE_AFTER)
_CLASS_COUNTS = [FEATURE_NAMES["classes"].index(name) for name in ("share", "share_ratio", "rival_share")]


class Example(NamedTuple):
    """One federation to learn from."""

    inputs: DetectorInput
    labels: NDArray[np.int64]  # (updates,), indices of `AttackType`
    odd: bool = False  # Some honest party differs from the rest by more than its share of the data.


def quantiles(tables: Sequence[NDArray]) -> NDArray[np.float32]:
    values = np.concatenate(tables)
    finite = (column[np.isfinite(column)] for column in values[:: len(values) // 200_000 + 1].T)
    return np.array([np.quantile(column, norm.cdf(LEVELS)) for column in finite], np.float32)


def masked(inputs: DetectorInput, weights: bool, scores: bool, counts: bool) -> DetectorInput:
    """Hide the features that a run would lack without its weights, its scores or its class counts."""
    updates, classes, update_of = inputs.updates.copy(), inputs.classes.copy(), inputs.update_of
    if counts:
        updates[:, _COUNTS] = classes[:, _CLASS_COUNTS] = np.nan
    if weights and len(classes):
        updates[:, _WEIGHTS] = np.nan
    elif scores and not np.isnan(updates[:, _WEIGHTS]).all():
        updates[:, _SCORES], classes, update_of = np.nan, classes[:0], update_of[:0]
    return inputs._replace(updates=updates, classes=classes, update_of=update_of)


def collate(inputs: Sequence[DetectorInput]) -> DetectorInput:
    """Join several federations into one batch, in which their parties and epochs stay apart."""

    def renumbered(indices: list[NDArray], counts: list[int]) -> NDArray:
        return np.concatenate(
            [own + first for own, first in zip(indices, np.cumsum([0, *counts]), strict=False)]
        )

    updates, classes, update_of, party_of, epoch_of = map(list, zip(*inputs, strict=True))
    return DetectorInput(
        with_missing_indicators(np.concatenate(updates)),
        with_missing_indicators(np.concatenate(classes)),
        renumbered(update_of, [len(table) for table in updates]),
        renumbered(party_of, [parties.max() + 1 for parties in party_of]),
        renumbered(epoch_of, [epochs.max() + 1 for epochs in epoch_of]),
    )


def party_labels(labels: NDArray, party_of: NDArray) -> NDArray[np.int64]:
    """Label each party with its type of attack, however few of its updates show it."""
    of_parties = np.zeros(party_of.max() + 1, np.int64)
    of_parties[party_of[labels != 0]] = labels[labels != 0]
    return of_parties


def _mean_max_pool(rows: torch.Tensor, groups: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    zeros = rows.new_zeros(count, rows.shape[1])
    means = zeros.index_add(0, groups, rows) / torch.bincount(groups, minlength=count).clip(1)[:, None]
    with torch.no_grad():
        maxima = zeros.scatter_reduce(0, groups[:, None].expand_as(rows), rows, "amax")
        highest = rows == maxima[groups]
    through = zeros.index_add(0, groups, rows * highest)  # It carries the maxima's gradient.
    return means, maxima + (through - through.detach())


def _initial_weights() -> dict[str, torch.Tensor]:
    layers = {
        "encoder": ([2 * len(FEATURE_NAMES["updates"])], _WIDE),
        "class": ([2 * len(FEATURE_NAMES["classes"])], _NARROW),
        "class context": ([_WIDE], _NARROW),
        "class hidden": ([_NARROW], _NARROW),
        "update": ([_WIDE, _NARROW, _NARROW], _WIDE),
        "update context": ([_WIDE] * 3, _WIDE),
        "party": ([_WIDE] * 2, _WIDE),
        "party head": ([_WIDE], len(AttackType)),
        "update head": ([_WIDE], len(AttackType)),
    }
    weights = {}
    for name, (inputs, outputs) in layers.items():
        weights[name] = torch.zeros(outputs)
        weights |= {
            f"{name}.{n}": torch.randn(size, outputs) / sum(inputs) ** 0.5 for n, size in enumerate(inputs)
        }
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def _continued(weights: dict[str, torch.Tensor], path: Path, network: int) -> None:
    """Start from one network of an earlier file. Features that it lacks begin with no say."""
    with safe_open(path, "numpy") as file:
        names = json.loads(file.metadata()["feature_names"])
    earlier, tables = load_file(path), {"encoder.0": "updates", "class.0": "classes"}
    for name, tensor in weights.items():
        old = torch.from_numpy(earlier[name][network % len(earlier[name])].astype(np.float32))
        if table := tables.get(name):
            rows = [FEATURE_NAMES[table].index(feature) for feature in names[table]]
            tensor.data.zero_()[rows + [row + len(tensor) // 2 for row in rows]] = old
        else:
            tensor.data[..., : old.shape[-1]] = old  # Newer types of attack come last.


def _scaled(example: Example, scales: dict[str, NDArray]) -> Example:
    tables = {name: normal_scores(getattr(example.inputs, name), scales[name]) for name in scales}
    return example._replace(inputs=example.inputs._replace(**tables))


def fit(
    examples: Sequence[Example],
    passes: int,
    seed: int,
    start: Path | None,
    decay: float = 0.05,
    jitter: float = 0.1,
) -> dict[str, NDArray]:
    """Train one network on scaled examples. Each pass hides other features from each of them."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    weights, batches = _initial_weights(), len(examples) // _BATCH
    if start:
        _continued(weights, start, seed)
    costs = torch.tensor([float(_COSTS.get(kind, 1)) for kind in AttackType])
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _RATE, total_steps=max(passes * batches, 1), pct_start=0.1
    )
    for _ in range(passes):
        for chosen in np.array_split(rng.permutation(len(examples)), batches):
            lacks = rng.random((len(chosen), 3)) < _HIDDEN
            batch = collate(
                [masked(examples[n].inputs, *lack) for n, lack in zip(chosen, lacks, strict=True)]
            )
            labels = np.concatenate([examples[n].labels for n in chosen])
            tensors = DetectorInput(*map(torch.from_numpy, batch))
            # One offset for all of a party's updates, so that no party can be known by heart.
            offsets = jitter * torch.randn(int(batch.party_of.max()) + 1, batch.updates.shape[1])
            jittered = tensors._replace(updates=tensors.updates + offsets[tensors.party_of])
            parties, updates = forward(weights, jittered, _mean_max_pool)
            truth = torch.from_numpy(party_labels(labels, batch.party_of))
            # A crowd counts for no more than `_MOST_PARTIES` would.
            counts = torch.tensor([examples[n].inputs.party_of.max() + 1 for n in chosen])
            shares = (_MOST_PARTIES / counts).clip(max=1).repeat_interleave(counts)
            loss = cross_entropy(parties, truth, costs, reduction="none") @ shares / shares.sum()
            loss += 0.5 * cross_entropy(updates, torch.from_numpy(labels), costs)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            optimiser.step()
            schedule.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def _write(tensors: dict[str, NDArray], threshold: float, path: Path) -> None:
    save_file(
        tensors | {"threshold": np.array(threshold)}, path, {"feature_names": json.dumps(FEATURE_NAMES)}
    )


def fit_ensemble(
    examples: Sequence[Example], networks: int, passes: int, path: Path, start: Path | None = None
) -> None:
    """Write a weights file: the networks, stacked on each tensor's first axis, and the features' names."""
    scales = {name: quantiles([getattr(one.inputs, name) for one in examples]) for name in FEATURE_NAMES}
    examples = [_scaled(example, scales) for example in examples]
    fitted = [fit(examples, passes, seed, start) for seed in range(networks)]
    for weights in fitted:
        weights["party head"] += [_LEANINGS.get(kind, 0) for kind in AttackType]
    tensors = {name: np.array([weights[name] for weights in fitted], np.float16) for name in fitted[0]}
    _write(tensors | {f"quantiles of {name}": table for name, table in scales.items()}, 0, path)


def calibrate(honest: Sequence[Example], path: Path) -> float:
    """Store the least threshold that keeps to `FALSE_ALARMS`, on honest federations that were not fitted to.

    Each counts by its highest-scoring party, so the rates are those of runs.
    """
    lacks = np.random.default_rng(0).random((len(honest), 3)) < _HIDDEN
    inputs = (masked(example.inputs, *lack) for example, lack in zip(honest, lacks, strict=True))
    highest = np.array([attack_log_odds(ensemble_logits(path, own)[0]).max() for own in inputs])
    odd = np.array([example.odd for example in honest])
    threshold = max(
        np.quantile(highest[odd == kind], 1 - rate, method="higher") for kind, rate in FALSE_ALARMS.items()
    )
    _write(load_file(path), threshold, path)
    return float(threshold)
