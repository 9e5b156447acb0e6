"""Probabilities in the one form that the rest of fedvis sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.kinds import Kind

ONE = np.float32(1).view(np.uint32)
BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))
ROUNDING = 1e-6  # how far a sum of float32 probabilities may stray outside 0 to 1


@dataclass(frozen=True, eq=False)
class EpochScores:
    parties: tuple[str, ...]  # those that were scored
    values: NDArray[np.float32]  # C-contiguous (parties, instances), and then many classes or labels
    complete: bool  # no NaN


def score_shape(instances: int, classes: int, kind: Kind = Kind.CLASSIFICATION) -> tuple[int, ...]:
    """The shape of one party's scores, or of its predictions of a quantity."""
    return (instances, classes) if classes > 2 or kind is Kind.MULTILABEL else (instances,)


def narrow(values: NDArray[Any], out: NDArray[np.float32]) -> None:
    """Round `values` into `out`, keeping each on its own side of one half."""
    with np.errstate(over="ignore", invalid="ignore"):
        out[...] = values
    if values.itemsize > 4 and (halves := out == 0.5).any():
        out[halves & (values < 0.5)] = BELOW_HALF


def probabilities(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Apply the sigmoid to one logit, or the softmax to one for each class."""
    with np.errstate(over="ignore", invalid="ignore"):
        if logits.shape[1:] in ((), (2,)):
            margins = margin(logits)
            scores = 1 / (1 + np.exp(-margins))
            scores[(scores == 0.5) & (margins < 0)] = np.nextafter(0.5, 0)
            return scores
        powers = np.exp(shift_by_max(logits))
        return powers / powers.sum(axis=1, keepdims=True, dtype=float)


def label_probabilities(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Apply the sigmoid to each of (instances, labels) logits."""
    return probabilities(logits.reshape(-1)).reshape(logits.shape)


def margin(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Return the positive class's log-odds: one logit as it is, or the second of two less the first."""
    return logits.astype(float) if logits.ndim == 1 else logits[:, 1].astype(float) - logits[:, 0]


def shift_by_max(logits: NDArray[Any]) -> NDArray[np.floating]:
    """Subtract each instance's highest logit from all of its logits, so that `exp` cannot overflow."""
    logits = np.minimum(logits.astype(np.result_type(logits, np.float32)), np.finfo(np.float32).max)
    return logits - logits.max(axis=1, keepdims=True)


def plainly_valid(scores: NDArray[np.float32]) -> bool:
    """Whether all lie in 0 to 1. As integers, negative floats and NaN are above 1.0, so one pass tells."""
    return bool(scores.view(np.uint32).max(initial=0) <= ONE)


def settle(scores: NDArray[np.float32], place: str, first: int = 0) -> bool:
    """Check one party's scores, from instance `first` on. Tidy them in place, and say whether none is NaN."""
    if plainly_valid(scores):
        return True
    with np.errstate(invalid="ignore"):
        outside = (scores < -ROUNDING) | (scores > 1 + ROUNDING)
        if outside.any():
            at = np.unravel_index(outside.argmax(), scores.shape)
            raise FedvisError(
                f"{place} has the score {scores[at]:.7g} at instance {first + at[0]}, outside 0 to 1.\n"
                "Scores are probabilities. If these are logits, record them as logits=. A regression "
                "needs the Recorder's targets=, and a measure such as a distance goes into values=."
            )
        np.abs(scores.clip(0, 1, out=scores), out=scores)
    missing = np.isnan(scores)
    if scores.ndim == 2:
        scores[missing.any(axis=1)] = np.nan
    return not missing.any()


def saturated(scores: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark where float32 has too few values to keep scores apart: for logits above 11.5 or below -87."""
    return (scores > 1 - 1e-5) | (scores < np.finfo(np.float32).tiny)


def ties_classes(scores: NDArray[np.float32], labels: NDArray[Any]) -> bool:
    """Whether a class has one saturated score for an instance of its own and for one of another class."""
    cells = np.nonzero(saturated(scores))
    truth, scored_class = labels[cells[0]], cells[1] if scores.ndim == 2 else 1
    keys = (np.int64(scored_class) << 32) | scores[cells].view(np.uint32)  # class and score as one number
    wrong = keys[(truth != scored_class) & (truth >= 0)]
    return bool(wrong.size and np.isin(wrong, keys[truth == scored_class]).any())
