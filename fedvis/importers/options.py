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
    id_column: str | None = _option(
        "The column or array that identifies an instance, or 'row' for its position."
    )
    label_column: str | None = _option("The column or array with the true labels.")
    score_columns: str | None = _option(
        "The columns or arrays with scores, with commas between; * is a wildcard."
    )
    text_column: str | None = _option("The column or array with each instance's text.")
    axes: str | None = _option("The axes of the score arrays in order, from: epoch,party,instance,class.")
    scores_are: str | None = _option(
        "What the scores are: probabilities, logits, log-probabilities, percent or classes."
    )
    class_names: str | None = _option("The classes in the order of the scores, with commas between.")
    positive_class: str | None = _option(
        "The positive one of two classes: a single score is its probability."
    )
    global_party: str | None = _option("The party that is the global model, or 'none'.")
    split: str | None = _option("The set of instances to show, such as test or val, or 'all'.")
    ignore: str | None = _option(
        "Files, arrays or columns to leave out, with commas between; * is a wildcard."
    )
    file_encoding: str | None = _option("The encoding of CSV and JSON files, if it is not UTF-8.")
    onnx_model: str | None = _option("The ONNX graph that scores a folder of checkpoints.")


def flag(name: str) -> str:
    """How the field `name` is spelled on the command line."""
    return "--" + name.replace("_", "-")
