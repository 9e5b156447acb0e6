"""The options of an import, the plan that fills them all in, and the error that offers a choice of them."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fedvis.errors import FedvisError

NONE = "none"
BY_PARTY = "{party}"  # for --site-column: an instance's site is the party that scored it
EVERY_PARTY = "*"  # for --global-party: each site's results are those of the global model
KEEP_CASE, IGNORE_CASE = "keep", "ignore"


def _option(help: str) -> Any:
    return field(default=None, metadata={"help": help})


@dataclass(frozen=True)
class Options:
    """What a user states about their files. fedvis infers the fields that are None.

    The command line and the window's form are both made from it. A "column" may also be an array.
    """

    pattern: str | None = _option("Where the scores are, such as round_{epoch}/{party}/preds.")
    epoch_column: str | None = _option("The column or array with the epochs.")
    party_column: str | None = _option("The column or array with the parties' names.")
    id_column: str | None = _option("The column or array with ids, or 'row' for the position.")
    label_column: str | None = _option("The column or array with the true labels or values.")
    score_columns: str | None = _option(
        "The columns or arrays with scores or predictions, as in 'mlp,cnn_*'."
    )
    text_column: str | None = _option("The column or array with each instance's text.")
    axes: str | None = _option("The axes of the score arrays in order, from: epoch,party,instance,class.")
    scores_are: str | None = _option(
        "One of probabilities, logits, log-probabilities, percent, classes, confidence, true-class."
    )
    class_names: str | None = _option("The classes in the order of the scores, with commas between.")
    positive_class: str | None = _option("The class of two that a single score is for.")
    global_party: str | None = _option("The global model, 'none', or '*' if it gave each site's results.")
    split: str | None = _option("The set of instances to show, such as test or val, or 'all'.")
    ignore: str | None = _option("Files, arrays or columns to leave out, as in 'old,*_backup'.")
    file_encoding: str | None = _option("The encoding of CSV and JSON files, if it is not UTF-8.")
    onnx_model: str | None = _option("The ONNX graph that scores a folder of checkpoints.")
    path_epoch: str | None = _option("The word before the epoch in paths, or its rank among their numbers.")
    class_scores: str | None = _option("Those scores that are for the class in their name, as in 'prob_*'.")
    logit_columns: str | None = _option("Those scores that are logits, where the others are not.")
    class_column: str | None = _option("In a table with a row for each class, the column that names it.")
    count_column: str | None = _option("The column that says how many instances each row stands for.")
    prediction_codes: str | None = _option("How predictions spell each of the classes, as in '-1,1'.")
    split_column: str | None = _option("The column that says which set each row is of.")
    number_headers: str | None = _option("The files whose first row, 0, 1, ..., is a header, or 'none'.")
    letter_case: str | None = _option(
        "Whether to 'keep' or 'ignore' it where it alone tells two names apart."
    )
    task: str | None = _option("One of classification, regression, multilabel, values.")
    value_columns: str | None = _option(
        "The columns or arrays with a measure of each instance, such as dice."
    )
    group_column: str | None = _option("The column or array with each instance's patient or user.")
    weight_column: str | None = _option("The column or array with each instance's weight in a mean.")
    unnumbered_epoch: str | None = _option("The epoch at which to show what names none, such as epoch_best.")
    site_column: str | None = _option("The column with each instance's site, or '{party}' for who scored it.")

    def stated(self) -> dict[str, str]:
        """Return the fields that have a value."""
        return {name: value for name, value in asdict(self).items() if value}

    def updated(self, changes: "Options") -> Self:
        """Return a copy with the fields that `changes` states."""
        return replace(self, **changes.stated())

    def __str__(self) -> str:
        return " ".join(f"{flag(name)} {_quoted(value)}" for name, value in self.stated().items())


@dataclass(frozen=True)
class Plan(Options):
    """Options with every decision made: an import that is given a plan infers nothing.

    `str(plan)` spells it as options of the command line.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as JSON, for `--plan` and `open_run(plan=...)`."""
        document = json.dumps({"fedvis_plan": 1, **self.stated()}, indent=2, ensure_ascii=False)
        Path(path).write_text(document + "\n", encoding="utf-8", errors="backslashreplace")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a plan that `save` wrote."""
        try:
            document = dict(json.loads(Path(path).read_bytes()))
            if document.pop("fedvis_plan", None) != 1 or not all(type(v) is str for v in document.values()):
                raise ValueError('it must hold "fedvis_plan": 1, and options as text')
            return cls(**document)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise FedvisError(f"{path} is not a plan: {error}.\nWrite one with --save-plan.") from None


@dataclass(frozen=True)
class Reading:
    """One way to read a source, and the options that choose it when added to the user's own."""

    description: str
    options: Options


class AmbiguousSource(FedvisError):
    """The files could be misread, so the user must choose among `readings`, or confirm the only one."""

    def __init__(self, question: str, readings: Iterable[Reading]) -> None:
        self.question, self.readings = question, tuple(dict.fromkeys(readings))
        super().__init__(self.question, self.readings)

    def __str__(self) -> str:
        return "\n".join([self.question, *(f"If {r.description}, add {r.options}" for r in self.readings)])


def reading(description: str, **options: str) -> Reading:
    return Reading(description, Options(**{name: str(value) for name, value in options.items()}))


def flag(name: str) -> str:
    """Spell the field `name` as on the command line."""
    return "--" + name.replace("_", "-")


def _quoted(value: str) -> str:
    """Double quotes work in every shell, but only single ones keep a POSIX shell from expanding."""
    if re.fullmatch(r"[\w./-]+", value):
        return value
    if os.name != "nt" and re.search(r'["$`\\!]', value):
        return "'" + value.replace("'", "'\\''") + "'"
    return '"' + value.replace('"', '""') + '"'
