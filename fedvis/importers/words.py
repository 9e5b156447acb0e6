"""What people's names for files, arrays and columns say."""

import re
from enum import Enum, auto
from functools import lru_cache

from fedvis.run.positive import NEGATIVE as NEGATIVE
from fedvis.run.positive import POSITIVE as POSITIVE


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ROUND = _set("round rounds rnd")
EPOCH = ROUND | _set("epoch epochs step steps iter iteration iterations")
SHORT_EPOCH = _set("r e ep it t")
PARTY = _set("party parties client clients cid participant participants model models classifier classifiers")
# These may name a party, or just say where an instance comes from.
OWNER = _set("site sites node nodes worker workers silo hospital institution organization organisation org")
OWNER |= _set("device center centre collaborator peer member bank user partition source method algorithm")
REPEAT = _set("seed fold run trial version v")
SHARD = _set("part shard chunk batch")
CONTAINER = _set("clients parties sites nodes models local locals results result data eval evaluation test")
CONTAINER |= _set("metrics history logs log arr values value") | EPOCH
TRAINING = _set("train training")
TESTING = _set("test testing val valid validation eval")
SETS = dict.fromkeys(TRAINING, "train") | dict.fromkeys(("test", "testing"), "test")
SETS |= dict.fromkeys(("val", "valid", "validation"), "val")
SET_COLUMN = _set("split subset set phase stage mode partition dataset")

LOGIT = _set("logit logits margin margins logodds")
PROBABILITY = _set("prob probs proba probas probability probabilities softmax sigmoid p")
CONFIDENCE = _set("confidence confidences conf")
PREDICTION = _set("pred preds predict predicted prediction predictions yhat hat ypred argmax")
SCORE = LOGIT | PROBABILITY | CONFIDENCE | PREDICTION | _set("score scores output outputs")
LABEL = _set("label labels truth actual actuals target targets gt gold ytrue groundtruth")
AROUND_SCORE = SCORE | _set("y label labels class classes")
CLASS = _set("class classes category")

ID = _set("id ids uid uuid")
INDEX = _set("idx index indices indexes")
INSTANCE = _set("sample samples instance instances example examples row rows record item image img")
TEXT = _set("text texts domain domains url urls sentence sentences fqdn hostname review tweet message")
FEATURES = _set("x features feature feat feats inputs covariates attributes")
IMAGES = _set("images imgs pixels")
ABOUT = _set("meta metadata info instances")
MEASURE = _set(
    "ratio rate entropy length len frac fraction pct share weight count norm normalized scaled age"
)
MEASURE |= _set(
    "is has flag mask embedding embeddings activations latent correct time timestamp date seed fold threshold"
)
SPLIT = TRAINING | _set("split subset fold")

METRIC = _set("loss losses acc accuracy accuracies auc auroc f1 precision recall fpr fnr tpr mse mae rmse")
METRIC |= _set("epsilon seconds duration bytes perplexity")

_KEY_FILLER = _set("id ids name names no nr num number numbers idx index list")
_GLOBAL = _set("global federated fed fedavg fedprox aggregate aggregated aggregator agg server avg average")
_STANDALONE = _set("standalone centralized centralised baseline solo pooled")

WORD = re.compile(r"[Ff]1(?!\d)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
# A result that is noted in a file's name, as in `round1_val_acc0.68`. It says nothing about the contents.
FIGURE = re.compile(rf"(?<=[^\W_])[_-]((val|test|train)_?)?({'|'.join(sorted(METRIC))})[=_-]?\d*\.\d+", re.I)


class Kind(Enum):
    """What a name says that its values are."""

    EPOCH = auto()
    PARTY = auto()
    OWNER = auto()
    ROLE = auto()
    CLASSES = auto()
    ID = auto()
    LABEL = auto()
    SCORE = auto()
    METRIC = auto()
    EXAMPLES = auto()
    TEXT = auto()
    FEATURES = auto()
    FEATURE_NAMES = auto()
    IMAGES = auto()


@lru_cache(maxsize=65_536)
def words(name: str) -> tuple[str, ...]:
    """`siteA_round10` gives site, a, round, 10."""
    return tuple(word.lower() for word in WORD.findall(FIGURE.sub("", name)))


def set_named(name: str) -> str:
    """One name for `Validation`, `valid` and `val_set`."""
    said = [word for word in words(name) if word not in ("set", "data")]
    return SETS.get(" ".join(said), name.strip().lower())


@lru_cache(maxsize=65_536)
def kind_of(name: str) -> Kind | None:
    said = set(words(name))
    core = said - _KEY_FILLER
    plain = {word for word in said if not word.isdigit()}
    tests = (
        (Kind.EXAMPLES, (said & {"n", "num"} and said & INSTANCE) or said == {"examples"}),
        (
            Kind.EPOCH,
            core & EPOCH and core <= EPOCH | _set("server global comm communication fl current local"),
        ),
        (Kind.PARTY, core and core <= PARTY),
        (Kind.OWNER, core and core <= OWNER | {"src"}),
        (Kind.ROLE, said and said <= {"role", "roles"}),
        (Kind.CLASSES, said == {"classes"} or ("names" in said and core and core <= CLASS | LABEL)),
        (Kind.FEATURE_NAMES, "names" in said and core and core <= FEATURES | {"column"}),
        (Kind.METRIC, said & METRIC and not PREDICTION.intersection(words(name)[:1])),
        (Kind.SCORE, said & (SCORE - {"p"}) or "p" in words(name)[:1]),
        (
            Kind.LABEL,
            said & LABEL
            or ("true" in said and said <= {"true", "y", "class", "id"} | TESTING)
            or "y" in words(name)[:1],
        ),
        (
            Kind.ID,
            said & (ID | INDEX)
            or (plain in ({"unnamed"}, {"level"}, {"key"}) and name.lower() != "level")
            or not name,
        ),
        (
            Kind.ID,
            said and said <= {"sample", "instance", "example", "row", "no", "file", "filename", "path"},
        ),
        (Kind.TEXT, said & TEXT and not said & MEASURE),
        (Kind.IMAGES, said & IMAGES),
        (Kind.FEATURES, said & FEATURES and plain <= FEATURES | TESTING | TRAINING | INSTANCE | {"set"}),
    )
    return next((kind for kind, holds in tests if holds), None)


def id_rank(name: str) -> int:
    """How surely an id-like name identifies an instance; 0 is the surest, `ROW_INDEX` the least."""
    said = set(words(name))
    if not name or said & {"unnamed", "level"}:
        return ROW_INDEX
    if said & INSTANCE and said != {"row"}:
        return 0
    if said <= ID:
        return 1
    return ROW_INDEX if said <= INDEX | {"row"} else 2


ROW_INDEX = 3  # what pandas writes in front of a table


def is_global(name: str) -> bool:
    said = set(words(name)) - {"model", "models", "the"}
    return bool(said) and said <= _GLOBAL


def is_standalone(name: str) -> bool:
    return bool(_STANDALONE.intersection(words(name)))


def is_party_name(name: str) -> bool:
    """Whether `name` could hardly be anything but a model's: `global`, `client_3`, `siteA`."""
    said = words(name)
    numbered = len(said) > 1 and said[0] in PARTY | OWNER and (said[1].isdigit() or len(said[1]) == 1)
    return numbered or is_global(name) or is_standalone(name) or "local" in said


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts round 2 before round 10."""
    pieces = re.split(r"([0-9]+)", name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p.lower()) for i, p in enumerate(pieces)]
