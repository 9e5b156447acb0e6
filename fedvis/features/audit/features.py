"""What the audit measures of each update. `weight_features` and `score_features` take the measurements."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from fedvis.features.audit.score_shifts import ScoreShift


class AuditFeature(StrEnum):
    """What is measured of one local update. Each value names an axis; a *change* is in log-odds."""

    NORM = "update size"
    ADJUSTED_NORM_RATIO = "update size, × peers', for its examples"
    NORM_RATIO = "update size, × peers'"
    NORM_GROWTH = "update size, × its last"
    PEER_COSINE = "cosine to the peers' update"
    MAX_COSINE = "cosine to the nearest peer's update"
    MIN_COSINE = "cosine to the furthest peer's update"
    SELF_COSINE = "cosine to its last update"
    GLOBAL_COSINE = "cosine to the last global step"
    DRIFT_COSINE = "response of its update to the global move"
    LAYER_DISTANCE = "distance from the peers' shares of the layers"
    PROJECTION = "progress along the peers' update, × peers'"
    CENTRE_DISTANCE = "distance from median, × peers'"
    RESIDUAL_SELF_COSINE = "cosine to its last update, without the mean"
    RESIDUAL_MEAN_COSINE = "cosine to the mean update, without the mean"
    OLDER_COSINE = "cosine to an older global step"
    LAG_DISTANCE = "distance to an older model, × last"
    LAG_COSINE = "cosine to the step from that older model"
    PATH_COSINE = "cosine to the global model's whole path"
    PEERS_COEFFICIENT = "coefficient of the peers' update"
    STEP_COEFFICIENT = "coefficient of the last global step"
    OLDER_COEFFICIENT = "coefficient of the global step before that"
    SELF_COEFFICIENT = "coefficient of its last update"
    UNEXPLAINED = "share that these leave unexplained"
    FLATNESS = "evenness of its values"
    PROFILE_CORRELATION = "correlation of its values' sizes with the peers'"

    NEAREST_DISTANCE = "nearest update, × usual distance"
    NEAREST_SHARE = "distance to the nearest update, × its size"
    NEAREST_CORRELATION = "correlation of that difference's sizes with the peers'"
    RESIDUAL_COSINE = "cosine to the nearest update, without the mean"
    TURN_COSINE = "cosine to the nearest change of course"
    NOVELTY = "share outside the peers' span"
    COMMON_SHARE = "share of what the peers' updates have in common"
    DEVIATION_COSINE = "cosine to the parties' deviation"
    SIGN_BALANCE = "one-sidedness against the mean update"

    EXCLUSIVE_SHARE = "share in weights that peers leave alone"
    INPUT_RATIO = "focus on one input, × the usual"
    INPUT_CONTRAST = "focus on one input, × on the other inputs"
    FOURTH_INPUT_RATIO = "focus on its fourth favourite input, × the usual"
    INPUT_GAP = "widest gap among its favourite inputs"
    INPUTS_ABOVE_GAP = "inputs above that gap"
    INPUT_SPREAD = "median departure from the usual focus"
    INPUT_OUTLIER = "focus on one input, in the parties' deviations"
    FAVOURITE_SHARE = "focus on its favourite input, × an even share"
    FAVOURITE_USUAL = "usual focus on that input, × an even share"
    FAVOURITE_OFFSET = "share of that input's update that a constant value would give"
    FAVOURED_OFFSET = "share of the favoured inputs' update that constant values would give"
    INPUT_COUNT = "inputs"
    INPUT_SHARE = "share in its few favourite inputs"
    INPUT_BREADTH = "share of the inputs that it favours"
    BLANK_SHARE = "share in inputs that are blank for most"
    BLANK_BREADTH = "share of the blank inputs that it moves"
    INPUT_SELF_COSINE = "likeness of its favourite inputs to its earlier ones"
    INPUT_PEER_COSINE = "favourite inputs shared with a peer"
    LASTING_INPUT_PEER_COSINE = "lasting favourite inputs shared with a peer"
    LASTING_INPUT_RATIO = "lasting focus on one input, × the usual"
    LASTING_INPUT_CONTRAST = "lasting focus on one input, × on the other inputs"

    SHIFT = "score change"
    ADJUSTED_SHIFT_RATIO = "score change, × peers', for its examples"
    SHIFT_RATIO = "score change, × peers'"
    CENTRED_SHARE = "share of the change that is no tilt"
    MARGIN_GAIN = "separation of the classes gained"
    MARGIN_RATIO = "class distance, × start's"
    SHARPENING = "cosine of the change to the start"
    SHIFT_PEER_COSINE = "cosine to the peers' score change"
    CENTRED_SELF_COSINE = "cosine to its last score change, without the tilt"
    SHIFT_SELF_COSINE = "cosine to its last score change"
    SHIFT_GLOBAL_COSINE = "cosine to the last global score change"
    CENTRED_DRIFT_COSINE = "response of its scores, without the tilt"
    SHIFT_DRIFT_COSINE = "response of its scores to the global move"
    SHIFT_NEAREST_DISTANCE = "nearest scores, × usual distance"
    SHIFT_NEAREST_SHARE = "distance to the nearest score change, × its size"
    SHIFT_RESIDUAL_COSINE = "cosine to the nearest score change, without the mean"
    SHIFT_NOVELTY = "share that no mix of the peers' score changes gives"
    SHIFT_COMMON_SHARE = "share of what the peers' score changes have in common"
    SHIFT_PEERS_COEFFICIENT = "coefficient of the peers' score change"
    SHIFT_STEP_COEFFICIENT = "coefficient of the last global score change"
    SHIFT_SELF_COEFFICIENT = "coefficient of its last score change"
    SHIFT_UNEXPLAINED = "share of its score change that these leave unexplained"
    MAX_SCORE_DROP = "largest fall in a class's score"
    SKEW = "skew toward a wrong class"
    TRUE_SCORE = "mean score of the true class"

    OWN_LOSS_DROP = "loss saved on its own mix of classes"
    MIX_ERROR = "distance of its predicted classes from its own mix"
    MIX_CORRECTION = "share of that distance that its training closes"
    OWN_SLOPE_BEFORE = "slope of the loss on its own mix of classes"
    OWN_SLOPE_AFTER = "final slope of the loss on its own mix of classes"

    EXAMPLES = "examples"
    EXAMPLES_RATIO = "examples, × peers'"
    EXAMPLES_SHARE = "share of all examples"


# The features that a person can read off a chart, and that an accusation may cite.
CHARTED = (
    AuditFeature.NORM_RATIO, AuditFeature.ADJUSTED_NORM_RATIO, AuditFeature.NORM, AuditFeature.PEER_COSINE,
    AuditFeature.MAX_COSINE, AuditFeature.SELF_COSINE, AuditFeature.GLOBAL_COSINE, AuditFeature.DRIFT_COSINE,
    AuditFeature.EXCLUSIVE_SHARE, AuditFeature.SHIFT_RATIO, AuditFeature.MARGIN_RATIO,
    AuditFeature.MAX_SCORE_DROP, AuditFeature.TRUE_SCORE, AuditFeature.SKEW, AuditFeature.SHIFT_GLOBAL_COSINE,
    AuditFeature.SHIFT_SELF_COSINE, AuditFeature.SHIFT_DRIFT_COSINE, AuditFeature.OWN_LOSS_DROP,
    AuditFeature.EXAMPLES, AuditFeature.NEAREST_DISTANCE, AuditFeature.SHIFT_NEAREST_DISTANCE,
    AuditFeature.DEVIATION_COSINE, AuditFeature.NOVELTY, AuditFeature.FLATNESS, AuditFeature.INPUT_RATIO,
    AuditFeature.INPUT_PEER_COSINE, AuditFeature.LAG_DISTANCE, AuditFeature.CENTRE_DISTANCE,
)  # fmt: skip


class UpdateFeatures(NamedTuple):
    """The features of some updates of one epoch. Each is a number, or an array with one for each party."""

    epoch: int
    parties: Sequence[str]
    features: dict[AuditFeature, Any]
    shift: ScoreShift | None = None
    nearest: Sequence[str] = ()  # for each party, the peer whose update is most like its own
