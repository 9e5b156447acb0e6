"""What the name of a column, a key or a file says about a log of metrics."""

import re
from enum import Enum
from functools import lru_cache


class Key(Enum):
    """A column that tells rows apart. Its value is the pattern of its snake-case name."""

    ROUND = r"((server|global|comm|communication|fl|current|eval|test)_)?(rounds?|rnd)|global_epoch"
    EPOCH = r"epochs?"
    STEP = r"((trainer_)?global_)?(steps?|iter|iterations?)"
    CLIENT = r"clients?|cid|party|parties|participants?|partition|workers?|collaborator"
    SITE = r"sites?|nodes?|silo|hospital|institution|center|centre"
    TEST_SET = r"(test|eval|evaluation|data)_(set|site|client)|test|evaluated_on|on"
    MODEL = r"models?"
    METHOD = r"methods?|algorithm|algo|strategy"
    RUN = r"runs?|experiment|name"
    SEED = r"(random_)?seeds?|repeat|trial"
    FOLD = r"folds?"
    PHASE = r"phase|split|stage|mode|subset|set|class"
    ROLE = r"role"
    METRIC = r"metric|key|tag|variable"
    VALUE = r"(metric_)?value|score"


TIME_KEYS = (Key.ROUND, Key.EPOCH, Key.STEP)  # The first of these that a table has gives the epochs.


def _any_word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])")


# Each of these is searched in a snake-case name.
METRIC = _any_word(
    r"loss(es)?|acc|accs|accuracy|accuracies|auc|auroc|auprc|f1|precision|recall|[ft][pn]r|r?mse|mae|r2|dice"
    r"|m?iou|error|sensitivity|specificity|kappa|mcc|bleu|perplexity|reward|metric$|^epsilon|seconds|bytes"
)
SETTING = _any_word(
    r"lr|learning|mu|alpha|beta|gamma|tau|sigma|lambda|momentum|decay|dp|epsilon|noise|clip|dropout|fraction"
    r"|smoothing|batch_size|num|n|local_epochs|dir"
)
_INSTANCE = _any_word(
    r"labels?|targets?|truth|actual|gt|ytrue|yhat|scores?|scored|probs?|probas?|probabilit(y|ies)|logits?"
    r"|y?preds?|predict(ed|ions?)?|confidence|outputs?|features|uu?id|^(y|p|ids?)|^(sample|instance|example"
    r"|image|patient|subject|case|scan|slice|doc|document|utterance|prompt|file|filename|text|domain|row)"
    r"(_id|_idx|_index|_name)?$"
)
EXAMPLES = re.compile(r"^(examples|(n|num)_(train_)?(samples|examples|instances)|(n|num)_train|train_size)$")
TRAINING = _any_word(r"train|training|fit")
CLOCK = _any_word(r"time|timestamp|date|datetime|created|duration")
OF_OWN_TRAINING = re.compile(
    rf"^loss$|{TRAINING.pattern}|{CLOCK.pattern}|{SETTING.pattern}|local|seconds|bytes"
)
INNER_LOOP = _any_word(r"epoch|step|iter|iteration|batch(?!_size)")
CLIENT = _any_word(r"(client|site|node|party|worker|hospital|silo)_?(\d+|(?<=_)[a-z])")
GLOBAL = re.compile(
    r"^(global|federated|server|aggregated?|aggregator|average|avg|mean|fed_?(avg|prox))(_model)?$"
)
OF_GLOBAL = _any_word(r"global_model")
OF_GLOBAL_IN_DOUBT = re.compile(rf"^global_(?!model)\w*{METRIC.pattern}")
STANDALONE = _any_word(r"standalone|centrali[sz]ed|pooled|solo|local_only")
PERSONAL = re.compile(r"^personal(i[sz]ed)?(_model)?$")
OWN_STANDALONE = re.compile(r"^(standalone|solo|local_only)(_model)?$")  # each site's, unlike a pooled model
ALL_SITES = re.compile(r"^(pooled|all|global|central|overall)(_test)?(_set)?$")
RUN = _any_word(
    r"fed\w*|scaffold|moon|ditto|seed|run|version|exp|experiment|trial|round|baseline|lr|\d\d_\d\d_\d\d"
)


@lru_cache(maxsize=65_536)
def snake_case(name: str) -> str:
    """Turn `Test Accuracy (%)` and `testAccuracy` into `test_accuracy`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()))


def says(name: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(snake_case(name)))


@lru_cache(maxsize=65_536)
def key_named(name: str) -> Key | None:
    bare = re.sub(r"_(ids?|names?|no|num|number|idx|index)$", "", snake_case(name))
    return next((key for key in Key if re.fullmatch(key.value, bare)), None)


def names_instances(name: str) -> bool:
    """Tell whether this is a name for labels, scores or ids, as `f1_score` and `label_smoothing` are not."""
    return says(name, _INSTANCE) and not (says(name, METRIC) or says(name, SETTING) or says(name, CLOCK))


def names_party(model: str) -> bool:
    """Tell `global` and `client_3` from the name of an architecture."""
    return says(model, GLOBAL) or says(model, CLIENT) or model.lower() == "local"


def epoch_in(value: object) -> int | None:
    """Read the number in 3, 3.0, "3" or "round_3"."""
    match = re.fullmatch(r"(?:(?:round|epoch|step|r)[ _-]?)?(-?[0-9]{1,18})(?:\.0*)?", str(value).lower())
    return int(match[1]) if match else None
