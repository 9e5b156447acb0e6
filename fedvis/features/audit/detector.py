"""The neural network that detects attacks from the audit's features. `scripts/audit/fit.py` fits it."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from fedvis.errors import FedvisError
from fedvis.features.audit.blunt import (
    belies_its_counts,
    below_chance,
    drowns_its_update,
    exact_replay,
    unlearns_own_class,
)
from fedvis.features.audit.evidence import PartyEvidence, UpdateEvidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.score_shifts import ClassShifts, Values
from fedvis.kernels.threads import on_one_thread

Tensor = Any  # numpy's or torch's
# From rows, their groups and the number of groups to the groups' means and maxima.
Pool = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]

WEIGHTS_FILE = Path(__file__).with_name("detector.safetensors")
LEVELS = np.linspace(-3.2, 3.2, 33)  # A feature enters as its normal score among the training federations.
_BLUNT_MARGIN = 2  # log-odds above the threshold, for a party that shows a blunt sign
_UNLEARNING = 1.5  # log-odds that are added for unlearning a class that the party holds
_FLAGGED = -1  # the log-odds from which an epoch is held against a suspect
_CROWD = 20  # parties. Among more the odds are divided in proportion, so that a run has no more false alarms.

# A plain norm means nothing across models.
_OF_UPDATES = {feature.name.lower(): feature for feature in AuditFeature if feature is not AuditFeature.NORM}
_STANDARDISED = (  # These also enter as robust z-scores, which say how unusual a departure is in this run.
    "norm_ratio", "adjusted_norm_ratio", "peer_cosine", "global_cosine", "path_cosine", "common_share",
    "projection", "centre_distance", "layer_distance", "flatness", "profile_correlation", "input_contrast",
    "input_share", "lasting_input_contrast", "adjusted_shift_ratio", "margin_gain", "margin_ratio",
    "sharpening", "shift_peer_cosine", "true_score", "max_score_drop", "skew", "own_loss_drop", "mix_error",
)  # fmt: skip
_WITH_CONTEXT = (
    "after", "prevalence_after", "rival_gain", "relative_loss_drop", "prior_shift", "own_rise",
    "max_other_rise", "rival_excess_rise",
)  # fmt: skip
FEATURE_NAMES = {  # the columns of the two tables in `DetectorInput`
    "updates": [
        *_OF_UPDATES,
        *(f"peers/{name}" for name in _OF_UPDATES),
        *(f"z/{name}" for name in _STANDARDISED),
        *("classes", "parties", "parties_in_epoch", "epochs_of_party", "epochs_so_far"),
    ],
    "classes": [
        *ClassShifts._fields,
        *(f"{over}/{name}" for over in ("party_mean", "peers") for name in _WITH_CONTEXT),
        *("share", "share_ratio", "rival_share"),
    ],
}


class AttackType(StrEnum):
    HONEST = "honest"
    MISLABELLED = "mislabelled"
    RELABELLED = "relabelled"
    REVERSED = "reversed"
    OVERSIZED = "oversized"
    BACKDOOR = "backdoor"
    IDLE = "idle"
    REPLAY = "replay"
    NOISE = "noise"
    CRAFTED = "crafted"  # from the other parties' updates, as by ALIE, Min-Max or Min-Sum
    COPY = "copy"


ATTACKS = tuple(AttackType)[1:]


class DetectorInput(NamedTuple):
    """The features of each update, which is one party's training in one epoch. Indices have no gaps."""

    updates: Tensor  # (updates, features)
    classes: Tensor  # (rows, features): a row for each class of each update that has scores
    update_of: Tensor  # (rows,)
    party_of: Tensor  # (updates,)
    epoch_of: Tensor  # (updates,)


@dataclass(frozen=True, eq=False)
class Detection:
    """The detector's output for one party."""

    logits: dict[AttackType, float]  # Honesty's is raised by the allowance for a crowd.
    flagged: NDArray[np.bool_]  # which of its compared epochs look like an attack

    def score(self, excused: Collection[AttackType] = ()) -> float:
        """Give the log-odds of an attack. The `excused` types count as honest."""
        honest = [self.logits[kind] for kind in (AttackType.HONEST, *excused)]
        attacks = [self.logits[kind] for kind in ATTACKS if kind not in excused]
        return float(np.logaddexp.reduce(attacks) - np.logaddexp.reduce(honest))

    def probabilities(self, excused: Collection[AttackType] = ()) -> dict[AttackType, float]:
        """Give each other type's probability, given that the party attacks. The likeliest comes first."""
        kinds = sorted((kind for kind in ATTACKS if kind not in excused), key=lambda kind: -self.logits[kind])
        logits = np.array([self.logits[kind] for kind in kinds])
        return dict(zip(kinds, np.exp(logits - np.logaddexp.reduce(logits)).tolist(), strict=True))


def detect(evidence: UpdateEvidence) -> dict[int, Detection]:
    """Classify each party that was compared in some epoch. The keys are their columns in the evidence."""
    columns = np.unique(evidence.updates.columns[evidence.compared]).tolist()
    if not columns:
        return {}
    party_logits, update_logits = ensemble_logits(WEIGHTS_FILE, detector_input(evidence))
    detections, update_odds = {}, np.empty(len(evidence.compared), np.float32)
    update_odds[evidence.compared] = attack_log_odds(update_logits)
    signs = {AttackType.MISLABELLED: below_chance(evidence), AttackType.REPLAY: exact_replay(evidence)}
    unlearns = unlearns_own_class(evidence)
    for column, row in zip(columns, party_logits.tolist(), strict=True):
        record = PartyEvidence(evidence, column, evidence.compared_by_party[column])
        logits, odds = dict(zip(AttackType, row, strict=True)), update_odds[record.updates]
        flagged = odds >= min(_FLAGGED, odds.max() - 1)
        # Batch norm, or a site's own features, can do either, so they only tip the scale.
        if unlearns[record.updates].mean() >= 0.5 or belies_its_counts(record):
            logits[AttackType.RELABELLED] += _UNLEARNING
        blunt = {kind: shown[record.updates] for kind, shown in signs.items()}
        blunt[AttackType.NOISE] = np.full(len(odds), drowns_its_update(record))
        for kind in (kind for kind, shown in blunt.items() if shown.any()):
            logits[kind] = max(logits[kind], logits[AttackType.HONEST] + fitted_threshold() + _BLUNT_MARGIN)
            flagged = blunt[kind] | (odds > 0)
        detections[column] = Detection(logits, flagged)
    return detections


def attack_log_odds(logits: Values) -> Values:
    return np.logaddexp.reduce(logits[:, 1:], axis=1) - logits[:, 0]


def fitted_threshold() -> float:
    """Give the score above which a party is suspect. Few honest federations have a party that reaches it."""
    return float(_load(WEIGHTS_FILE)[2])


def ensemble_logits(path: Path, inputs: DetectorInput) -> tuple[NDArray, NDArray]:
    """Scale the features, and average `forward` over the networks in a weights file."""
    quantiles, networks, _ = _load(path)
    tables = {
        name: with_missing_indicators(normal_scores(getattr(inputs, name), quantiles[name]))
        for name in FEATURE_NAMES
    }
    with on_one_thread():
        logits = [forward(weights, inputs._replace(**tables)) for weights in networks]
    of_parties, of_updates = zip(*logits, strict=True)
    party_logits = np.mean(of_parties, axis=0)
    party_logits[:, 0] += np.log(max(len(party_logits) / _CROWD, 1))
    return party_logits, np.mean(of_updates, axis=0)


@cache
def _load(path: Path) -> tuple[dict[str, NDArray], list[dict[str, NDArray]], NDArray]:
    """Read the features' quantiles, each network's weights and the threshold, if the features are ours."""
    with safe_open(path, "numpy") as file:
        stored = json.loads((file.metadata() or {}).get("feature_names", "{}"))
        tensors = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
    for table, names in FEATURE_NAMES.items():
        for column, (old, new) in enumerate(zip_longest(stored.get(table, ()), names, fillvalue="nothing")):
            if old != new:
                raise FedvisError(
                    f"{path}: the audit's detector was fitted to other features. Column {column} of its "
                    f"{table} is {old} in the file, but {new} in the code.\n"
                    "Install fedvis again or, after changing the features, run python -m scripts.audit.fit."
                )
    quantiles = {table: tensors.pop(f"quantiles of {table}") for table in FEATURE_NAMES}
    threshold = tensors.pop("threshold")
    networks = [dict(zip(tensors, one, strict=True)) for one in zip(*tensors.values(), strict=True)]
    return quantiles, networks, threshold


def normal_scores(values: NDArray, quantiles: NDArray) -> NDArray[np.float32]:
    """Map each column through its quantiles, (features, levels), to a normal score. NaN stays NaN."""
    columns = [np.interp(column, knots, LEVELS) for column, knots in zip(values.T, quantiles, strict=True)]
    return np.array(columns, np.float32).T


def with_missing_indicators(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Replace NaN by zero, and append a column for each feature that says whether it was known."""
    known = ~np.isnan(values)
    return np.hstack([np.where(known, values, 0), known], dtype=np.float32)


def mean_max_pool(rows: NDArray, groups: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Give each group's mean and maximum of rows that are not negative. An empty group gives zeros."""
    sums, maxima = np.zeros((2, count, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    np.maximum.at(maxima, groups, rows)
    return sums / np.bincount(groups, minlength=count).clip(1)[:, None], maxima


def forward(
    weights: Mapping[str, Tensor], x: DetectorInput, pool: Pool = mean_max_pool
) -> tuple[Tensor, Tensor]:
    """Compute one network's logits over the attack types, for each party and for each update."""

    def linear(name: str, *inputs: Tensor) -> Tensor:
        return sum((part @ weights[f"{name}.{n}"] for n, part in enumerate(inputs)), weights[name])

    def dense(name: str, *inputs: Tensor) -> Tensor:
        return linear(name, *inputs).clip(0)

    updates, parties, epochs = len(x.updates), int(x.party_of.max()) + 1, int(x.epoch_of.max()) + 1
    encoded = dense("encoder", x.updates)
    classes = (linear("class", x.classes) + linear("class context", encoded)[x.update_of]).clip(0)
    update = dense("update", encoded, *pool(dense("class hidden", classes), x.update_of, updates))
    party_mean, epoch_mean = pool(update, x.party_of, parties)[0], pool(update, x.epoch_of, epochs)[0]
    update = dense("update context", update, party_mean[x.party_of], epoch_mean[x.epoch_of])
    party = dense("party", *pool(update, x.party_of, parties))
    return linear("party head", party), linear("update head", update)


def detector_input(evidence: UpdateEvidence) -> DetectorInput:
    """Gather the unscaled features of the updates that can be compared, in order of epoch and party."""
    compared, table = evidence.compared, evidence.by_class
    epochs, parties = evidence.updates.rows[compared], evidence.updates.columns[compared]
    rows, so_far = compared[table.updates], np.zeros(len(compared), int)
    for own in evidence.compared_by_party:
        so_far[own] = np.arange(1, len(own) + 1)
    updates: dict[str, NDArray] = {
        "classes": np.where(np.isnan(evidence[AuditFeature.SHIFT][compared]), np.nan, len(evidence.classes)),
        "parties": np.full(len(parties), len(np.unique(parties))),
        "parties_in_epoch": np.bincount(epochs)[epochs],
        "epochs_of_party": np.bincount(parties)[parties],
        "epochs_so_far": so_far[compared],
    }
    for name, feature in _OF_UPDATES.items():
        updates[name] = evidence[feature][compared]
        updates[f"peers/{name}"] = evidence.of_peers(feature)[compared]
    numbers = compared.cumsum() - 1
    with np.errstate(all="ignore"):
        for name in _STANDARDISED:
            spread = evidence.spreads[_OF_UPDATES[name]]
            updates[f"z/{name}"] = (updates[name] - updates[f"peers/{name}"]) / spread
        classes = _class_features(evidence, rows)
        return DetectorInput(
            np.array([updates[name] for name in FEATURE_NAMES["updates"]], np.float32).T,
            np.array([classes[name] for name in FEATURE_NAMES["classes"]], np.float32).T,
            numbers[table.updates[rows]],
            _group_numbers(parties),
            _group_numbers(epochs),
        )


def _class_features(evidence: UpdateEvidence, rows: NDArray[np.bool_]) -> dict[str, Values]:
    """Give the per-class features, and some also as means over the party's epochs and over its peers."""
    table, count = evidence.by_class, len(evidence.classes)
    cells, classes = table.updates[rows], table.classes[rows]
    epochs, parties = evidence.updates.rows[cells], evidence.updates.columns[cells]
    columns = {name: values[rows] for name, values in table.values._asdict().items()}
    own, peers = _group_numbers(parties, classes), _group_numbers(epochs, classes)
    for name in _WITH_CONTEXT:
        values = columns[name]
        columns[f"party_mean/{name}"] = (np.bincount(own, values) / np.bincount(own))[own]
        others = np.bincount(peers, values)[peers] - values
        columns[f"peers/{name}"] = others / (np.bincount(peers)[peers] - 1)
    shares = evidence.shares * count
    columns["share"], columns["rival_share"] = shares[parties, classes], shares[parties, table.rivals[rows]]
    columns["share_ratio"] = columns["share"] / evidence.pooled_shares[classes] / count
    return columns


def _group_numbers(*keys: NDArray) -> NDArray[np.int64]:
    """Number the distinct combinations of these indices from 0."""
    combined = np.ravel_multi_index(keys, [key.max(initial=0) + 1 for key in keys])
    return np.unique(combined, return_inverse=True)[1]
