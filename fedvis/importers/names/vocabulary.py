"""The words that people use for epochs, parties, labels, scores and the rest."""

import re
from collections.abc import Set
from enum import Enum, IntEnum, auto
from functools import lru_cache

from fedvis.importers.arrays import NamedArray


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ROUND = _set("round rounds rnd")
EPOCH = ROUND | _set("epoch epochs step steps iter iteration iterations")
NAMED_EPOCH = _set("best final last latest init initial")  # Such a word stands in place of a number.
SHORT_EPOCH = _set("r e ep it t")
PARTY = _set("party parties client clients cid participant participants model models classifier classifiers")
# These may name a party, or just say where an instance comes from.
SITE = _set("site sites node nodes worker workers silo hospital clinic institution organization organisation")
SITE |= _set("org device center centre collaborator peer member bank user partition source method algorithm")
REPEAT = _set("seed fold cv split rep repeat run trial version v")
HYPERPARAMETER = _set("c k n lr mu alpha beta gamma lambda sigma eps dp noise clip dropout wd decay momentum")
HYPERPARAMETER |= _set("bs depth width size dim hidden units layers trees estimators leaves neighbors knn")
CONTAINER = _set("clients parties sites nodes models local locals results result data eval evaluation test")
CONTAINER |= _set("metrics history logs log arr values value") | EPOCH
TRAINING = _set("train training")
TESTING = _set("test testing val valid validation eval")
SPLITS = dict.fromkeys(TRAINING, "train") | dict.fromkeys(("test", "testing"), "test")
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")

LOGIT = _set("logit logits margin margins logodds")
PROBABILITY = _set("prob probs proba probas probability probabilities softmax sigmoid p")
CONFIDENCE = _set("confidence confidences conf")
PREDICTION = _set("pred preds predict predicted prediction predictions yhat hat ypred argmax scored")
SCORE = LOGIT | PROBABILITY | CONFIDENCE | PREDICTION | _set("score scores output outputs")
UNCERTAINTY = _set("std sd stdev se var variance entropy uncertainty lower upper lo hi rank error")
BOUND = _set("min minimum max maximum low high lwr upr lb ub q quantile percentile ci")
TRUTH = _set("true truth actual actuals gt gold ytrue groundtruth ground")
LABEL = (TRUTH - {"true", "ground"}) | _set("label labels target targets")
PLAIN_LABEL = LABEL | TRUTH | TESTING | TRAINING | _set("y class id")
AROUND_SCORE = SCORE | _set("y label labels class classes")
CLASS = _set("class classes category")

ID = _set("id ids uid uuid")
INDEX = _set("idx index indices indexes")
INSTANCE = _set("sample samples instance instances example examples row rows record item image img")
TEXT = _set("text texts domain domains url urls sentence sentences fqdn hostname review tweet message")
FEATURES = _set("x features feature feat feats inputs covariates attributes")
IMAGES = _set("images imgs pixels")
METADATA = _set("meta metadata info instances")
MEASURE = _set("ratio rate entropy length len frac fraction pct share weight count norm normalized scaled")
MEASURE |= _set("age flag mask embedding embeddings activations latent correct time timestamp date margin")
MEASURE |= _set("seed fold threshold")
METRIC = _set("loss losses acc accuracy accuracies auc auroc f1 precision recall fpr fnr tpr mse mae rmse")
VALUE = _set("dice dsc iou miou jaccard hausdorff hd assd psnr ssim bleu rouge wer ndcg mrr nll ppl")
METRIC |= VALUE | _set("epsilon seconds duration bytes perplexity")
CASE = _set("case patient subject scan volume study slice doc document utterance query prompt user")
TOKENS = _set("token tokens ntokens")
COUNT = _set("n num count")
# The words that say what an array is, and not whose it is.
GENERIC = AROUND_SCORE | LABEL | TRUTH | ID | INDEX | INSTANCE | TEXT | FEATURES | IMAGES | CONTAINER

_KEY_FILLER = _set("id ids name names no nr num number numbers idx index list")
_AROUND_EPOCH = EPOCH | _set("server global comm communication fl current local")
_ONLY_AN_ID = _set("sample instance example row no file filename path")
_GLOBAL = _set("global federated fed fedavg fedprox aggregate aggregated aggregator agg server avg average")
_STANDALONE = _set("standalone centralized centralised baseline solo pooled")
_RANKING = _set("rank ranks ranking decile percentile quantile top correct fold cv")
_PERSONAL = re.compile(r"(?i)^personal(i[sz]ed)?[ _/-]+|[ _/-]+personal(i[sz]ed)?$")
_PLACES = _set("site sites silo hospital clinic institution center centre")
_OWN_MODEL = r"(local[ _-]only|local|standalone|solo|personal(i[sz]ed)?)([ _-]model)?"
_MODEL = rf"(?P<model>{_OWN_MODEL}|(global|federated|fedavg|fedprox|aggregated)([ _-]model)?)"
_MODEL_AND_SITE = [
    re.compile(form, re.IGNORECASE)
    for form in (rf"{_MODEL}([ _/-]+((on|at)[ _-])?(?P<site>.+?))??", rf"(?P<site>.+?)[ _/-]+{_MODEL}")
]

# A number is one token, also as 0.5 or 1e-3.
TOKEN = re.compile(r"[Ff]1(?!\d)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+(?:\.\d+)*(?:[eE][-+]?\d+)?")
# A result that is noted in a file's name, as in `round1_val_acc0.68`. It says nothing about the contents.
RESULT = re.compile(rf"(?<=[^\W_])[_-]((val|test|train)_?)?({'|'.join(sorted(METRIC))})[=_-]?\d*\.\d+", re.I)


class DataKind(Enum):
    """What a name says that its values are."""

    EPOCH = auto()
    PARTY = auto()
    SITE = auto()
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
def tokens(name: str) -> tuple[str, ...]:
    """Split a name: `siteA_round10` gives site, a, round, 10."""
    return tuple(token.lower() for token in TOKEN.findall(RESULT.sub("", name)))


def words(*names: str) -> frozenset[str]:
    return frozenset(token for name in names for token in tokens(name))


def has_only(name: str, vocabulary: Set[str]) -> bool:
    """Whether `name` has words, and all of them are in `vocabulary`."""
    return bool(tokens(name)) and words(name) <= vocabulary


@lru_cache(maxsize=65_536)
def kind_of(name: str) -> DataKind | None:
    """The first test that holds decides."""
    has, first = words(name), tokens(name)[:1]
    core = has - _KEY_FILLER
    letters = {word for word in has if not word.isdigit()}
    is_index = letters in ({"level"}, {"key"}) and name.lower() != "level"
    is_score = has & (SCORE - {"p", "margin", "margins"}) or first == ("p",) or has_only(name, LOGIT)
    tests = {
        DataKind.EXAMPLES: has == {"examples"} or (has & {"n", "num"} and has & INSTANCE),
        DataKind.EPOCH: core & EPOCH and core <= _AROUND_EPOCH,
        DataKind.PARTY: core and core <= PARTY,
        DataKind.SITE: core and core <= SITE | {"src"},
        DataKind.ROLE: has_only(name, {"role", "roles"}),
        DataKind.CLASSES: has == {"classes"} or ("names" in has and core and core <= CLASS | LABEL),
        DataKind.FEATURE_NAMES: "names" in has and core and core <= FEATURES | {"column"},
        DataKind.METRIC: has & METRIC and PREDICTION.isdisjoint(first),
        DataKind.SCORE: is_score and not is_uncertainty(name),
        DataKind.LABEL: has & LABEL or (has & {"true", "y"} and letters <= PLAIN_LABEL) or first == ("true",),
        DataKind.ID: has & (ID | INDEX) or is_index or name == "Unnamed: 0" or has_only(name, _ONLY_AN_ID),
        DataKind.TEXT: has & TEXT and not has & MEASURE,
        DataKind.IMAGES: has & IMAGES,
        DataKind.FEATURES: has & FEATURES and letters <= FEATURES | TESTING | TRAINING | INSTANCE | {"set"},
    }
    return next((kind for kind, holds in tests.items() if holds), None)


def array_kind(array: NamedArray) -> DataKind | None:
    """Say what its name, or else that of a group such as `labels`, makes it, if its values can be that.

    A model may well be called `x` or `label_flipper`.
    """
    kind = kind_of(array.name)
    groups = {DataKind.LABEL: PLAIN_LABEL, DataKind.ID: ID | INDEX | INSTANCE, DataKind.TEXT: TEXT}
    for name in () if kind or array.is_column else array.parent:
        if (inherited := kind_of(name)) in groups and words(name) <= groups[inherited]:
            kind = inherited
    if has_only(array.name, {"margin", "margins"}) and array.has_fractions and array.in_unit_interval:
        return None  # It is the lead of the likeliest class, and no logit.
    if kind is DataKind.TEXT:
        return kind if array.is_text and array.ndim else None
    if kind in (DataKind.FEATURES, DataKind.IMAGES):
        return kind if array.ndim > 1 and not array.is_text else None
    if kind in (DataKind.LABEL, DataKind.ID, DataKind.PARTY, DataKind.SITE) and array.has_fractions:
        return None
    return kind


def is_attribute(array: NamedArray) -> bool:
    """Whether it lies in a file or group such as `features` or `metadata`."""
    about = FEATURES | METADATA
    return any(has & about and has <= about | TESTING | INSTANCE for has in map(words, array.parent))


def is_uncertainty(name: str) -> bool:
    """Whether it is a statistic of a score, such as `pred_std`."""
    return bool(words(name) & SCORE) and not UNCERTAINTY.isdisjoint(tokens(name)[-1:])


def is_of_a_model(name: str) -> bool:
    """Whether each model may give the same instances these values in another order, as it does a `rank`."""
    return bool(words(name) & _RANKING) or kind_of(name) in (DataKind.SCORE, DataKind.METRIC)


def id_rank(name: str) -> IdRank:
    has = words(name)
    if has & {"unnamed", "level"}:
        return IdRank.ROW_INDEX
    if has & INSTANCE and has != {"row"}:
        return IdRank.OF_INSTANCE
    if has <= ID:
        return IdRank.PLAIN
    return IdRank.ROW_INDEX if has <= INDEX | {"row"} else IdRank.OF_OTHER


def split_name(name: str) -> str:
    """Give one name for `Validation`, `valid` and `val_set`."""
    core = [
        word
        for word in tokens(name)
        if word not in ("set", "data", "is", "in", "flag", "mask", "used", "for")
    ]
    return SPLITS.get(" ".join(core), name.strip().lower())


def is_global(name: str) -> bool:
    has = words(name) - {"model", "models", "the"}
    return bool(has) and has <= _GLOBAL


def is_standalone(name: str) -> bool:
    return bool(_STANDALONE & words(name)) or {"local", "only"} <= words(name)


def is_own_model(name: str) -> bool:
    """Whether it is a kind of model that each site has one of, such as `local`, and names no site."""
    return bool(re.fullmatch(_OWN_MODEL, name, re.IGNORECASE))


@lru_cache(maxsize=65_536)
def model_and_site(party: str) -> tuple[str, str]:
    """Split `north/global` or `global_on_north` into `global` and `north`. Either may be empty."""
    match = next(filter(None, (form.fullmatch(party) for form in _MODEL_AND_SITE)), None)
    return (match["model"], match["site"] or "") if match else ("", party)


def site_key(name: str) -> str:
    """Give one key for `Client_03`, `site 3` and `3`."""
    core = [word for word in tokens(name) if word not in PARTY - {"model", "classifier"} | SITE]
    return " ".join(word.lstrip("0") or "0" for word in core) or name


def party_key(name: str) -> tuple[str, str]:
    """Give one key for `client_North` and `north`, and one for `global_model` and `server`."""
    if is_global(name):  # Two methods are two models, and an average may be that of the clients' metrics.
        return "global", " ".join(sorted(words(name) & {"fedavg", "fedprox", "avg", "average"}))
    model, site = model_and_site(name)
    return " ".join(word for word in tokens(model) if word != "model") or "local", site_key(site)


def names_places(name: str) -> bool:
    """Whether a column of this name says where an instance is from, as `Hospital` and `site_id` do."""
    return len(core := words(name) - _KEY_FILLER) == 1 and core <= _PLACES


def names_people(name: str) -> bool:
    """Whether its words are ids of patients rather than texts to classify."""
    return has_only(name, {"patient", "pid", "mrn", "case"})


def personal_site(name: str) -> str | None:
    """Give the site of a party that is named like `north_personal` or `personalized/client_3`."""
    site, count = _PERSONAL.subn("", name)
    return site if count and site else None


def is_party_name(name: str) -> bool:
    """Whether `name` could hardly be anything but a model's: `global`, `client_3`, `siteA`."""
    parts = tokens(name)
    numbered = len(parts) > 1 and parts[0] in PARTY | SITE and (parts[1].isdigit() or len(parts[1]) == 1)
    return numbered or is_global(name) or is_standalone(name) or bool(personal_site(name)) or "local" in parts
