"""Decide what the classes are, which column of scores is for which, and which one is positive."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, Values, coded, folded, listed, spelled
from fedvis.run.limits import MOST
from fedvis.run.positive import side

_UNKNOWN = frozenset(
    {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "?", "-", "unknown", "unlabeled", "unlabelled"}
)
_IGNORED = ("-1", "-100")  # what training libraries use for "no label"


def class_key(value: object) -> str | None:
    """One spelling for 1, 1.0, "+1" and True, and for "Spam" and "spam". None if the class is unknown."""
    text = folded(spelled(value))
    if text.startswith("b'") and text.endswith("'"):
        text = text[2:-1]
    text = {"true": "1", "false": "0"}.get(text, text)
    is_short = len(text) < 16 and "_" not in text  # to Python, 0_1 is a number
    try:
        return None if text in _UNKNOWN else spelled(float(text)) if is_short else text.replace(" ", "_")
    except ValueError:
        return text.replace(" ", "_")


def spellings(arrays: Iterable[Array]) -> dict[str, str]:
    """The classes that occur, each by its key and as it is first written."""
    found: dict[str, str] = {}
    for array in arrays:
        values = coded(array.load().ravel())[1]
        if len(values) > MOST["classes"]:
            raise FedvisError(f"{array} has {len(values):,} different values, too many for classes.")
        for value in values:
            if (key := class_key(value)) is not None:
                found.setdefault(
                    key, key if _is_whole(key) else spelled(value).removeprefix("b'").removesuffix("'")
                )
    return found


def _is_whole(key: str) -> bool:
    return key.removeprefix("-").isdecimal() and len(key) < 16


@dataclass(frozen=True)
class Classes:
    names: list[str]  # in the order of the columns of scores
    index: dict[str, int]  # by key
    guessed: bool = False  # only the alphabet says that this is their order

    def indices(self, array: Array, values: Values) -> NDArray[np.float32]:
        """NaN where the class is unknown."""
        codes, distinct = coded(values)
        keys = list(map(class_key, distinct))
        if strangers := [key for key in keys if key not in self.index and key not in (None, *_IGNORED)]:
            raise FedvisError(
                f'{array} has the class "{strangers[0]}", but the classes are {listed(self.names)}.'
            )
        return np.array([*(self.index.get(key or "", np.nan) for key in keys), np.nan], np.float32)[codes]

    def columns_of(self, array: Array) -> list[int] | None:
        """The class of each column, where the columns' names tell."""
        keys = [class_key(name) or "" for name in array.classes or ()]
        if not keys or (self.guessed and all(map(_is_whole, keys))):
            return None
        found = [self.index.get(key, -1) for key in keys]
        return found if min(found) >= 0 and len(set(found)) == len(found) else None


def check_predictions(labelled: dict[str, str], predicted: dict[str, str]) -> None:
    """Most predicted classes must occur among the labels. Numbers may still stand for names."""
    forms = set(map(_is_whole, labelled))
    alike = [key for key in predicted if _is_whole(key) in forms and key not in _IGNORED]
    strangers = [predicted[key] for key in alike if key not in labelled]
    if len(strangers) > max(len(alike) / 2, len(labelled) == 1):
        raise FedvisError(
            f"The predictions ({listed(strangers, 4)}) match none of the labels "
            f"({listed(labelled.values(), 4)}).\nSpell them alike, name all classes with --class-names, "
            "or say what the scores are with --scores-are."
        )


def find_classes(
    labelled: dict[str, str], predicted: dict[str, str], width: int | None, stated: Sequence[str]
) -> Classes:
    """From the classes in the labels and in hard predictions, the scores' width and any stated names."""
    if stated and width not in (None, len(stated)):
        raise FedvisError(f"The classes are said to be {listed(stated)}, but the scores are for {width}.")
    keys = [class_key(name) or name for name in stated]
    if len(set(keys)) < len(keys):
        raise FedvisError(f"A class is named twice among {listed(stated)}.")
    texts = {key: name for key, name in (predicted | labelled).items() if not _is_whole(key)}
    if stated and (texts or set(labelled) <= set(keys)):
        return _named(list(stated), keys)
    width = len(stated) or width
    if texts and labelled and not labelled.keys() & texts:
        raise FedvisError(
            f"The labels are numbers, but the predictions are names ({listed(texts.values())}).\n"
            "Name the classes in the order of their numbers with --class-names."
        )
    if texts:
        texts |= {key: key for key in labelled if key not in texts and key not in _IGNORED}
        names = sorted(texts.values())
        if len(names) == 1 and width in (None, 2) and (step := side(names[0])):
            names = [f"not {names[0]}", names[0]][::step]
            return _named(names, [class_key(name) or name for name in names])
        if len(names) != (width or max(len(names), 2)):
            raise FedvisError(
                f"The labels are {listed(names)}, but the scores are for {width or 2} classes.\n"
                "Name the classes in the order of the scores with --class-names."
            )
        return _named(names, [class_key(name) or name for name in names], guessed=True)
    values = _numbers(set(map(int, labelled)), set(map(int, predicted)), width)
    index = {str(value): i for i, value in enumerate(values)}
    if values == [-1, 1] or not set(predicted) - set(_IGNORED) <= set(index):
        index = {str(i): i for i in range(len(values))} | index
    return Classes(
        list(stated) or list(map(str, values)), dict(zip(keys, range(len(keys)), strict=True)) | index
    )


def _named(names: list[str], keys: list[str], guessed: bool = False) -> Classes:
    by_number = {str(i): i for i in range(len(names))}
    return Classes(names, by_number | {key: i for i, key in enumerate(keys)}, guessed)


def _numbers(labelled: set[int], predicted: set[int], width: int | None) -> list[int]:
    """The number that the labels use for each class."""
    if -1 in labelled | predicted and labelled <= {-1, 1} and width in (None, 2) and predicted <= {-1, 0, 1}:
        return [-1, 1]
    if not (
        -1 in labelled and (-1 in predicted or (width == len(labelled) > 2 and max(labelled) < width - 1))
    ):
        labelled, predicted = labelled - {-1, -100}, predicted - {-1, -100}
    both = labelled | predicted
    if min(both, default=0) >= 0 and max(both, default=0) < (width or 2):
        return list(range(width or 2))
    if (
        width is None
        and 0 in predicted - labelled
        and min(labelled, default=0) == 1
        and max(predicted) < max(labelled)
    ):
        raise FedvisError("The labels count classes from 1, but the predictions from 0. Make them agree.")
    if width is None and len(both) > 1:
        return sorted(both)
    if len(labelled) == width:
        return sorted(labelled)
    raise FedvisError(
        f"The labels hold {listed(sorted(labelled), 12)}, but the scores are for {width or 2} classes.\n"
        "Name the labels with --label-column, or the classes in the order of the scores with --class-names."
    )


def reversed_classes(classes: Classes) -> Classes:
    """For scores whose second column, or only one, is for the class that the alphabet puts first."""
    names = classes.names[::-1]
    return _named(names, [class_key(name) or name for name in names], guessed=True)
