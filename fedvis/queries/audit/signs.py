"""What is measured of one local party in one epoch."""

from enum import StrEnum


class Sign(StrEnum):
    """Each value names an axis. A *change* is in log-odds, from the model that the party started from."""

    NORM = "update size"
    SIZE = "update size, × peers', for its examples"
    BARE_SIZE = "update size, × peers'"
    GROWTH = "update size, × its last"
    AGREEMENT = "cosine to the peers' update"
    NEAREST = "cosine to the nearest peer's update"
    FURTHEST = "cosine to the furthest peer's update"
    STEADINESS = "cosine to its last update"
    ECHO = "cosine to the last global step"
    YIELDING = "response of its update to the global move"
    LAYERS = "distance from the peers' shares of the layers"
    LONE = "share in weights that peers leave alone"

    CHANGE = "score change"
    REACH = "score change, × peers', for its examples"
    BARE_REACH = "score change, × peers'"
    UNTILTED = "share of the change that is no tilt"
    TEACHING = "separation of the classes gained"
    KEPT = "class distance, × start's"
    SHARPENING = "cosine of the change to the start"
    SCORE_AGREEMENT = "cosine to the peers' score change"
    SCORE_STEADINESS = "cosine to its last score change, without the tilt"
    TILT_STEADINESS = "cosine to its last score change"
    SCORE_ECHO = "cosine to the last global score change"
    RESPONSE = "response of its scores, without the tilt"
    TILT_RESPONSE = "response of its scores to the global move"
    WORST_LOSS = "largest fall in a class's score"
    SKEW = "skew toward a wrong class"
    SCORE = "mean score of the true class"

    OWN_GAIN = "loss saved on its own mix of classes"
    OWN_PULL = "slope of the loss on its own mix of classes"
    OWN_OVERSHOOT = "final slope of the loss on its own mix of classes"

    EXAMPLES = "examples"
    MORE_EXAMPLES = "examples, × peers'"
    HOLDING = "share of all examples"


def _from(first: Sign, last: Sign) -> tuple[Sign, ...]:
    signs = tuple(Sign)
    return signs[signs.index(first) : signs.index(last) + 1]


OF_WEIGHTS = _from(Sign.NORM, Sign.LONE)
OF_SCORES = _from(Sign.CHANGE, Sign.OWN_OVERSHOOT)
OF_COUNTS = _from(Sign.OWN_GAIN, Sign.OWN_OVERSHOOT)

# Those that a person can read off a chart, and that a charge may cite.
SHOWN = (
    Sign.BARE_SIZE, Sign.SIZE, Sign.NORM, Sign.AGREEMENT, Sign.NEAREST, Sign.STEADINESS, Sign.ECHO,
    Sign.YIELDING, Sign.LONE, Sign.BARE_REACH, Sign.KEPT, Sign.WORST_LOSS, Sign.SCORE, Sign.SKEW,
    Sign.SCORE_ECHO, Sign.TILT_STEADINESS, Sign.TILT_RESPONSE, Sign.OWN_GAIN, Sign.EXAMPLES,
)  # fmt: skip
