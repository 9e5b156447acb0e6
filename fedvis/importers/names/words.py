"""The words that people use for epochs, parties, labels, scores and the rest."""

import re
from collections.abc import Set
from enum import Enum, IntEnum, auto
from functools import lru_cache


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
SETTING = _set("c k n lr mu alpha beta gamma lambda sigma eps dp noise clip dropout wd decay momentum bs")
SETTING |= _set("depth width size dim hidden units layers trees estimators leaves neighbors neighbours knn")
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
PLAIN_LABEL = LABEL | TESTING | _set("y true ground class id")
AROUND_SCORE = SCORE | _set("y label labels class classes")
CLASS = _set("class classes category")

ID = _set("id ids uid uuid")
INDEX = _set("idx index indices indexes")
INSTANCE = _set("sample samples instance instances example examples row rows record item image img")
TEXT = _set("text texts domain domains url urls sentence sentences fqdn hostname review tweet message")
FEATURES = _set("x features feature feat feats inputs covariates attributes")
IMAGES = _set("images imgs pixels")
ABOUT = _set("meta metadata info instances")
MEASURE = _set("ratio rate entropy length len frac fraction pct share weight count norm normalized scaled")
MEASURE |= _set("age is has flag mask embedding embeddings activations latent correct time timestamp date")
MEASURE |= _set("seed fold threshold")
SPLIT = TRAINING | _set("split subset fold")

METRIC = _set("loss losses acc accuracy accuracies auc auroc f1 precision recall fpr fnr tpr mse mae rmse")
METRIC |= _set("epsilon seconds duration bytes perplexity")

_KEY_FILLER = _set("id ids name names no nr num number numbers idx index list")
_AROUND_EPOCH = EPOCH | _set("server global comm communication fl current local")
_ONLY_AN_ID = _set("sample instance example row no file filename path")
_GLOBAL = _set("global federated fed fedavg fedprox aggregate aggregated aggregator agg server avg average")
_STANDALONE = _set("standalone centralized centralised baseline solo pooled")

# A number is one word, also as 0.5 or 1e-3.
WORD = re.compile(r"[Ff]1(?!\d)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+(?:\.\d+)*(?:[eE][-+]?\d+)?")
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


class IdRank(IntEnum):
    """How surely an id-like name identifies an instance, the surest first."""

    OF_INSTANCE = auto()  # sample_id
    PLAIN = auto()  # id
    OF_OTHER = auto()  # patient_id
    ROW_INDEX = auto()  # what pandas writes in front of a table


@lru_cache(maxsize=65_536)
def words(name: str) -> tuple[str, ...]:
    """`siteA_round10` gives site, a, round, 10."""
    return tuple(word.lower() for word in WORD.findall(FIGURE.sub("", name)))


def said(name: str) -> frozenset[str]:
    return frozenset(words(name))


def says_only(name: str, vocabulary: Set[str]) -> bool:
    """Whether `name` has words, and all of them are in `vocabulary`."""
    return bool(words(name)) and said(name) <= vocabulary


@lru_cache(maxsize=65_536)
def kind_of(name: str) -> Kind | None:
    """The first test that holds decides."""
    has, first = said(name), words(name)[:1]
    core = has - _KEY_FILLER
    plain = {word for word in has if not word.isdigit()}
    is_index = plain in ({"unnamed"}, {"level"}, {"key"}) and name.lower() != "level"
    is_true = "true" in has and has <= TESTING | {"true", "y", "class", "id"}
    tests = {
        Kind.EXAMPLES: has == {"examples"} or (has & {"n", "num"} and has & INSTANCE),
        Kind.EPOCH: core & EPOCH and core <= _AROUND_EPOCH,
        Kind.PARTY: core and core <= PARTY,
        Kind.OWNER: core and core <= OWNER | {"src"},
        Kind.ROLE: says_only(name, {"role", "roles"}),
        Kind.CLASSES: has == {"classes"} or ("names" in has and core and core <= CLASS | LABEL),
        Kind.FEATURE_NAMES: "names" in has and core and core <= FEATURES | {"column"},
        Kind.METRIC: has & METRIC and PREDICTION.isdisjoint(first),
        Kind.SCORE: has & (SCORE - {"p"}) or first == ("p",),
        Kind.LABEL: has & LABEL or is_true or first == ("y",),
        Kind.ID: has & (ID | INDEX) or is_index or not name or says_only(name, _ONLY_AN_ID),
        Kind.TEXT: has & TEXT and not has & MEASURE,
        Kind.IMAGES: has & IMAGES,
        Kind.FEATURES: has & FEATURES and plain <= FEATURES | TESTING | TRAINING | INSTANCE | {"set"},
    }
    return next((kind for kind, holds in tests.items() if holds), None)


def id_rank(name: str) -> IdRank:
    has = said(name)
    if not name or has & {"unnamed", "level"}:
        return IdRank.ROW_INDEX
    if has & INSTANCE and has != {"row"}:
        return IdRank.OF_INSTANCE
    if has <= ID:
        return IdRank.PLAIN
    return IdRank.ROW_INDEX if has <= INDEX | {"row"} else IdRank.OF_OTHER


def set_named(name: str) -> str:
    """One name for `Validation`, `valid` and `val_set`."""
    telling = [word for word in words(name) if word not in ("set", "data")]
    return SETS.get(" ".join(telling), name.strip().lower())


def epoch_in(text: str) -> tuple[str, int] | None:
    """The word in front, if any, and the number of a value such as `3` or `round_3`."""
    match = re.fullmatch(r"(?:([a-z]+)[ _-]?)?(-?[0-9]{1,18})(?:\.0*)?", text.lower())
    return (match[1] or "", int(match[2])) if match else None


def is_global(name: str) -> bool:
    has = said(name) - {"model", "models", "the"}
    return bool(has) and has <= _GLOBAL


def is_standalone(name: str) -> bool:
    return bool(_STANDALONE & said(name))


def is_party_name(name: str) -> bool:
    """Whether `name` could hardly be anything but a model's: `global`, `client_3`, `siteA`."""
    each = words(name)
    numbered = len(each) > 1 and each[0] in PARTY | OWNER and (each[1].isdigit() or len(each[1]) == 1)
    return numbered or is_global(name) or is_standalone(name) or "local" in each
