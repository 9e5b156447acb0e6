"""Decide what the classes are: from the labels, the hard predictions, the scores' width and any names."""

from collections.abc import Sequence

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, spellings
from fedvis.importers.job import Job
from fedvis.importers.matching.instances import Classes
from fedvis.importers.names.patterns import split_option
from fedvis.importers.score import Scale, Score
from fedvis.importers.values import NO_LABEL, class_key, is_number
from fedvis.run.positive import side
from fedvis.words import listed

Spellings = dict[str, str]  # the name of each class by its key


def classes_of(scores: Sequence[Score], labels: Sequence[Array], lists: Sequence[Array], job: Job) -> Classes:
    """`lists` are the arrays that may name the classes."""
    labelled = spellings(labels)
    predicted = spellings(s.predicted or s.array for s in scores if s.width is None or s.predicted)
    stated = split_option(job.class_names) or _names_in_source(scores, labelled, lists)
    if not stated and job.scores_are != Scale.CLASSES:
        _check_predictions(labelled, predicted)
    return find_classes(labelled, predicted, max((s.width for s in scores if s.width), default=None), stated)


def find_classes(labelled: Spellings, predicted: Spellings, width: int | None, stated: list[str]) -> Classes:
    keys = _keys(stated)
    if stated and width not in (None, len(stated)):
        raise FedvisError(f"The classes are said to be {listed(stated)}, but the scores are for {width}.")
    if len(set(keys)) < len(keys):
        raise FedvisError(f"A class is named twice among {', '.join(stated)}.")
    texts = {key: name for key, name in (predicted | labelled).items() if not is_number(key)}
    if stated and (texts or set(labelled) <= set(keys)):
        return named_classes(stated)
    if texts:
        return _in_words(texts, labelled, width)
    numbers = _numbers(set(map(int, labelled)), set(map(int, predicted)), len(stated) or width)
    names = list(map(str, numbers))
    index = _positions(names)
    if numbers == [-1, 1] or not predicted.keys() - NO_LABEL <= index.keys():
        index = _positions(list(map(str, range(len(names))))) | index  # predictions may count from 0
    return Classes(stated or names, _positions(keys) | index)


def named_classes(names: list[str], guessed: bool = False) -> Classes:
    """Each is known by its name, and by its position."""
    return Classes(names, _positions(list(map(str, range(len(names))))) | _positions(_keys(names)), guessed)


def _keys(names: Sequence[str]) -> list[str]:
    return [class_key(name) or name for name in names]


def _positions(keys: Sequence[str]) -> dict[str, int]:
    return {key: position for position, key in enumerate(keys)}


def _names_in_source(scores: Sequence[Score], labelled: Spellings, lists: Sequence[Array]) -> list[str]:
    """From an array such as `classes`, or from columns such as `prob_cat` and `prob_dog`."""
    for array in lists:
        if array.ndim == 1 and array.shape[0] > 1:
            return array.texts()
    for score in scores:
        names = score.array.classes or ()
        if len(names) > 1 and not any(name.isdecimal() for name in names):
            keys = _keys(names)
            if set(labelled) <= set(keys) or all(map(is_number, labelled)):
                return [labelled.get(key, name) for key, name in zip(keys, names, strict=True)]
    return []


def _check_predictions(labelled: Spellings, predicted: Spellings) -> None:
    """Most predicted classes must occur among the labels. Numbers may still stand for names."""
    forms = set(map(is_number, labelled))
    alike = [key for key in predicted if is_number(key) in forms and key not in NO_LABEL]
    strangers = [predicted[key] for key in alike if key not in labelled]
    allowed = 1 if len(labelled) == 1 else 0  # the labels may lack one of two classes
    if len(strangers) > max(len(alike) / 2, allowed):
        raise FedvisError(
            f"The predictions ({listed(strangers, 4)}) match none of the labels "
            f"({listed(labelled.values(), 4)}).\nSpell them alike, name all classes with --class-names, "
            "or say what the scores are with --scores-are."
        )


def _in_words(texts: Spellings, labelled: Spellings, width: int | None) -> Classes:
    if labelled and not labelled.keys() & texts:
        raise FedvisError(
            f"The labels are numbers, but the predictions are names ({listed(texts.values())}).\n"
            "Name the classes in the order of their numbers with --class-names."
        )
    names = sorted([*texts.values(), *(labelled.keys() - texts.keys() - NO_LABEL)])
    if len(names) == 1 and width in (None, 2) and side(names[0]):
        name, opposite = names[0], f"not {names[0]}"
        return named_classes([opposite, name] if side(name) > 0 else [name, opposite])
    if len(names) != (width or max(len(names), 2)):
        raise FedvisError(
            f"The labels are {listed(names)}, but the scores are for {width or 2} classes.\n"
            "Name the classes in the order of the scores with --class-names."
        )
    return named_classes(names, guessed=True)


def _numbers(labelled: set[int], predicted: set[int], width: int | None) -> list[int]:
    """The number that the labels use for each class."""
    if -1 in labelled | predicted and labelled <= {-1, 1} and predicted <= {-1, 0, 1} and width in (None, 2):
        return [-1, 1]
    counts_from_minus_one = width == len(labelled) > 2 and max(labelled) < len(labelled) - 1
    if not (-1 in labelled and (-1 in predicted or counts_from_minus_one)):
        unknown = set(map(int, NO_LABEL))
        labelled, predicted = labelled - unknown, predicted - unknown
    both = labelled | predicted
    if both <= set(range(width or 2)):
        return list(range(width or 2))
    if width is None and 0 in predicted and min(labelled, default=0) == 1 and max(predicted) < max(labelled):
        raise FedvisError("The labels count classes from 1, but the predictions from 0. Make them agree.")
    if width is None and len(both) > 1:
        return sorted(both)
    if len(labelled) == width:
        return sorted(labelled)
    raise FedvisError(
        f"The labels hold {listed(sorted(labelled), 12)}, but the scores are for {width or 2} classes.\n"
        "Name the labels with --label-column, or the classes in the order of the scores with --class-names."
    )
