"""The evaluation set that lies beside checkpoints: what the model takes, and the true labels."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, Table, coded, listed, spelled, split_option
from fedvis.importers.files import read_files
from fedvis.importers.kinds import sort_by_kind
from fedvis.importers.options import Options
from fedvis.importers.tables import split
from fedvis.importers.words import Kind
from fedvis.run import TextEncoding

Kinds = dict[Array, Kind | None]

ENCODING = "encoding.json"
_LAYOUT = (
    "Put it beside the model as X.npy and y.npy, as one npz with x and y, or as a table with a label column."
)


@dataclass(frozen=True)
class Evaluation:
    rows: NDArray  # what the model takes
    origin: str  # of the rows, in words
    labels: NDArray | None  # as the file spells them
    recorded: dict[str, Any]  # the arguments of `Recorder` that describe the instances


def read_evaluation(folder: Path, files: Sequence[Path], options: Options, account: Account) -> Evaluation:
    data = [file for file in files if file.name.lower() != ENCODING]
    encoding = next((_encoding(file) for file in files if file not in data), None)
    with ExitStack() as handles:
        kinds = _arrays(data, options, account, handles)
        labels, text, inputs = (_only(kinds, kind, folder) for kind in (Kind.LABEL, Kind.TEXT, Kind.FEATURES))
        columns = [array for array, kind in kinds.items() if array.column and kind is None]
        numbers = [array for array in columns if not array.is_text]
        recorded: dict[str, Any] = {"text": [each or "" for each in text.load()]} if text else {}
        if inputs:
            rows, origin = inputs.load(), str(inputs)
            recorded |= _described(rows, bool(text))
        elif text and encoding:
            rows, origin = encoding(recorded["text"]), f"{text}, coded by {ENCODING}"
            recorded["encoding"] = encoding
        elif text:
            raise FedvisError(
                f"{folder}: say in {ENCODING} how the model reads {text}. See docs/explaining.md."
            )
        elif len({array.path[:-1] for array in numbers}) == 1:
            rows, names = np.column_stack([array.load() for array in numbers]), [a.name for a in numbers]
            recorded |= {"features": rows, "feature_names": names}
            origin = f"the columns {listed(names)}"
        else:
            raise FedvisError(f"{folder} has no evaluation set to score the models on.\n{_LAYOUT}")
        if rows.dtype == object or not rows.ndim or not rows.size:
            raise FedvisError(f"{folder}: {origin} must hold numbers, a row for each instance.")
        account.say("instances", f"{len(rows):,}, from {origin}")
        account.say("label", f"from {labels}" if labels else "none found")
        recorded["columns"] = {a.name: a.load() for a in columns if a.is_text and a.shape == rows.shape[:1]}
        return Evaluation(rows, origin, labels.load() if labels else None, recorded)


def _arrays(files: Sequence[Path], options: Options, account: Account, handles: ExitStack) -> Kinds:
    """Each array that is not training data, as labels, text, inputs, an id, or None for any other."""
    kinds: Kinds = {}
    arrays: list[Array] = []
    for item in read_files(files, options, account, handles) if files else ():
        arrays += split(item, options, account) if isinstance(item, Table) else [item]
    sorts = {array: kind for kind, some in sort_by_kind(arrays, options).items() for array in some}
    for array in arrays:
        kind = sorts[array]
        if w.TRAINING.intersection(w.words("/".join(array.path[:-1] if array.column else array.path))):
            account.leave_out(array, "training data")
        elif kind is Kind.LABEL or (not options.label_column and array.name.lower() == "class"):
            kinds[array] = Kind.LABEL
        elif kind in (Kind.FEATURES, Kind.IMAGES) and not array.column:
            kinds[array] = Kind.FEATURES
        else:
            kinds[array] = kind if kind is Kind.ID or (kind is Kind.TEXT and array.is_text) else None
    return kinds


def _only(kinds: Kinds, wanted: Kind, folder: Path) -> Array | None:
    named = [array for array, kind in kinds.items() if kind is wanted]
    if len(named) > 1:
        role = wanted.name.lower()
        raise FedvisError(
            f"{folder}: {listed(named)} could each be the {role}. Leave some out with --ignore."
        )
    return named[0] if named else None


def _described(rows: NDArray, beside_text: bool) -> dict[str, NDArray]:
    if rows.ndim == 2 and not beside_text:
        return {"features": rows}
    if rows.ndim == 4 and rows.shape[1] in (1, 3) and rows.shape[3] != 3:
        images = rows[:, 0] if rows.shape[1] == 1 else rows.transpose(0, 2, 3, 1)
        return {"images": images, "model_inputs": rows}
    if rows.ndim == 3 or rows.shape[3:] in ((1,), (3,)):
        return {"images": rows[..., 0] if rows.shape[3:] == (1,) else rows}
    return {"model_inputs": rows}


def _encoding(file: Path) -> TextEncoding:
    try:
        return TextEncoding(**json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FedvisError(f"{file} is not a text encoding: {error}") from error


def classes_of(
    labels: NDArray | None, stated: list[str] | None, count: int, options: Options
) -> tuple[list[str], list[int] | None]:
    """The names of the model's `count` outputs, and the labels as indices. A graph may have `stated` them."""
    indices = [str(index) for index in range(count)]
    names = split_option(options.class_names) or stated or indices
    if len(names) != count:
        raise FedvisError(f"--class-names lists {len(names)} classes, but the model tells {count} apart.")
    if labels is None:
        return names, None
    if labels.ndim > 1:
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    codes, distinct = coded(labels)
    present = [spelled(each) for each in distinct]
    if count == 2 and not set(present) <= set(names) and names is indices:
        names = _two_classes(present, options.positive_class) or names
    for spelling in (names, indices):
        known = {"-1": -1} | {name: index for index, name in enumerate(spelling)}
        if set(present) <= set(known):
            return names, np.array([*map(known.get, present), -1])[codes].tolist()
    raise FedvisError(
        f"The labels are {listed(sorted(present))}, and nothing says which of the {count} outputs is which.\n"
        "List them in the model's order with --class-names."
    )


def _two_classes(present: list[str], positive: str | None) -> list[str] | None:
    """The negative and the positive class, where the option or their names tell which is which."""
    for first, second in permutations(present) if len(present) == 2 else ():
        telling = (
            first.lower() in w.NEGATIVE or second.lower() in w.POSITIVE or (first, second) == ("-1", "1")
        )
        if second == positive or (telling and not positive):
            return [first, second]
    return None
