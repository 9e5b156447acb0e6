"""What a user can say about their files. The command line and the window's form are both made from it."""

from dataclasses import dataclass, field
from typing import Any


def _option(help: str) -> Any:
    return field(default=None, metadata={"help": help})


@dataclass(frozen=True)
class Options:
    """Each field overrides one guess of the importer. A "column" may also be the name of an array."""

    pattern: str | None = _option("Where the scores are, such as round_{epoch}/{party}/preds.")
    epoch_column: str | None = _option("The column or array with the epochs.")
    party_column: str | None = _option("The column or array with the parties' names.")
    id_column: str | None = _option("The column or array with ids, or 'row' for the position.")
    label_column: str | None = _option("The column or array with the true labels.")
    score_columns: str | None = _option("The columns or arrays with scores, as in 'mlp,cnn_*'.")
    text_column: str | None = _option("The column or array with each instance's text.")
    axes: str | None = _option("The axes of the score arrays in order, from: epoch,party,instance,class.")
    scores_are: str | None = _option("One of probabilities, logits, log-probabilities, percent, classes.")
    class_names: str | None = _option("The classes in the order of the scores, with commas between.")
    positive_class: str | None = _option("The class of two that a single score is for.")
    global_party: str | None = _option("The party that is the global model, or 'none'.")
    split: str | None = _option("The set of instances to show, such as test or val, or 'all'.")
    ignore: str | None = _option("Files, arrays or columns to leave out, as in 'old,*_backup'.")
    file_encoding: str | None = _option("The encoding of CSV and JSON files, if it is not UTF-8.")
    onnx_model: str | None = _option("The ONNX graph that scores a folder of checkpoints.")


def flag(name: str) -> str:
    """How the field `name` is spelled on the command line."""
    return "--" + name.replace("_", "-")
