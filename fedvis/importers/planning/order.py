"""Ask before rows are paired by their position, if anything in the source shows that their order differs."""

from itertools import pairwise, product

import numpy as np

from fedvis.importers.arrays import Arrays, NamedArray, grouped
from fedvis.importers.loading.join import label_contents
from fedvis.importers.loading.scores import ScoreScale
from fedvis.importers.loading.writer import LoadedScores
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.companions import Companions
from fedvis.importers.names.vocabulary import DataKind
from fedvis.importers.options import AmbiguousSource, Reading, reading
from fedvis.importers.planning.keys import counts_rows
from fedvis.importers.values import Values, equal
from fedvis.run.metrics import by_class
from fedvis.run.scores import probabilities

_SAMPLE, _SAMPLE_ROWS, _FEWEST_ROWS = 8, 5_000, 50
_ADVICE = "Save an id with each row."
_IN_ONE_ORDER = reading("the rows are in one order all the same", id_column="row")
_SEPARATE = reading("each has a test set of its own", id_column="row")


def check_positions(labels: Arrays, scores: Arrays, others: Arrays) -> None:
    """`others` are all the arrays that hold no scores."""
    companions = Companions(labels, scores, "label_column")
    contents = label_contents(list(dict.fromkeys(filter(None, (companions.of(s, len(s)) for s in scores)))))
    distinct = {content: label for label, content in reversed(contents.items())}
    if len(distinct) > 1:
        _check_separate_sets(distinct)
        return
    sizes, scored = {max(score.shape) for score in scores}, {score.frame for score in scores}
    others = [array for array in others if len(array) in sizes and not v.is_of_a_model(array.name)]
    named = [a for a in others if a.ndim == 1 and v.kind_of(a.name) is DataKind.LABEL and a not in contents]
    for other, content in label_contents([a for a in named if v.has_only(a.name, v.PLAIN_LABEL)]).items():
        for own, label in distinct.items():
            is_apart = other.frame != label.frame or not other.is_column
            if is_apart and _is_reordered(np.frombuffer(content, np.int32), np.frombuffer(own, np.int32)):
                is_table = other.is_column and other.frame not in scored  # All its columns have that order.
                name = "/".join(other.parent) if is_table else other.name if other.is_column else other.where
                raise _question(label, other, reading(f"{name} is not needed", ignore=name))
    for copies in grouped(others, lambda array: (array.name, array.shape, array.is_text)).values():
        _check_copies(copies)
    unlabelled = scored - {label.frame for label in labels}
    for array in others if labels else ():
        if array.frame in unlabelled and _is_permutation(array):
            question = f"{array} numbers the rows in another order, and may say which label each belongs to."
            raise AmbiguousSource(question, [reading("it does", id_column=array.name), _IN_ONE_ORDER])


def check_fit(loaded: LoadedScores, arrays: Arrays) -> None:
    """Ask about scores that have no labels beside them, and fit those elsewhere no better than chance.

    A bad model does that too. So it takes a column `correct` that says otherwise, or confident scores that
    are distributed like those of an epoch or party that fits the labels well.
    """
    labelled = {label.frame for label in loaded.instances.labels if label.is_column}
    loose = [s for s in loaded.scores if s.array.frame not in labelled and loaded.instances.ids is None]
    flags = {a.frame: a for a in arrays if a.is_column and a.name.lower() in ("correct", "is_correct")}
    known = np.flatnonzero(~np.isnan(loaded.labels))
    known = known[:: len(known) // _SAMPLE_ROWS + 1]
    fitting, unfitting = {}, {}
    for score in dict.fromkeys([*loose[:: len(loose) // _SAMPLE + 1], *loose[-2:]]):
        values, labels = loaded.values(score)[known], loaded.labels[known].astype(np.intp)
        if len(known) < _FEWEST_ROWS or np.isnan(values).any():
            continue
        values = probabilities(values) if score.scale is ScoreScale.LOGITS else values
        shares = by_class(np.asarray(values, np.float32))
        predicted, confidence = shares.argmax(axis=1), np.sort(shares.max(axis=1))
        chance = np.bincount(labels, minlength=shares.shape[1])[predicted].mean() / len(labels)
        gain = np.mean(predicted == labels) - chance
        if gain > 0.6 * (1 - chance):
            fitting[score.array] = confidence
        elif abs(gain) < 1.5 / len(labels) ** 0.5:  # three standard errors at most
            flag = flags.get(score.array.frame)
            if flag and not flag.is_text and np.mean(flag.load() == 1) > chance + 0.5 * (1 - chance):
                question = (
                    f"{flag} says that most predictions are right, but the labels in this order do not."
                )
                raise AmbiguousSource(f"{question} {_ADVICE}", [_IN_ONE_ORDER])
            if not score.is_hard and confidence.mean() > 0.8 and np.ptp(predicted):
                unfitting[score.array] = confidence
    for (bad, own), (good, other) in product(unfitting.items(), fitting.items()):
        if np.abs(own - other).mean() < 0.02:
            question = f"{bad} looks like {good} in another order: it fits the labels no better than chance."
            raise AmbiguousSource(f"{question} {_ADVICE}", [_IN_ONE_ORDER])


def _check_separate_sets(distinct: dict[bytes, NamedArray]) -> None:
    """Labels that differ mean separate test sets, unless they look shuffled or cut short."""
    by_counts: dict[bytes, NamedArray] = {}
    for content, label in distinct.items():
        other = by_counts.setdefault(np.sort(np.frombuffer(content, np.int32)).tobytes(), label)
        if other is not label:
            question = f"{label} and {other} hold the same labels in different orders, and no ids."
            raise AmbiguousSource(question, [_SEPARATE])
    for short, whole in pairwise(sorted(distinct)):  # Once sorted, a beginning is next to what it begins.
        if whole.startswith(short) and np.count_nonzero(np.diff(np.frombuffer(short, np.int32))) >= 10:
            a, b = distinct[short], distinct[whole]
            question = f"{a} holds just the first {len(a):,} of the {len(b):,} labels in {b}."
            raise AmbiguousSource(
                question, [reading("it is cut short", ignore="/".join(a.parent)), _SEPARATE]
            )


def _check_copies(copies: Arrays) -> None:
    """What comes with the same values in every file describes the instances, and so has their order."""
    first, reordered = copies[0], None
    for other in copies[1:]:
        if not first.equals(other):
            if not _is_reordered(*(np.array(a.texts()) if a.is_text else a.load() for a in (first, other))):
                return
            reordered = other
    if reordered:
        is_key = first.ndim == 1 and first.is_unique
        by_value = [reading("rows with the same value belong together", id_column=first.name)]
        raise _question(first, reordered, *(by_value if is_key else []))


def _is_reordered(one: Values, other: Values) -> bool:
    return not equal(one, other) and equal(np.sort(one, axis=0), np.sort(other, axis=0))


def _is_permutation(array: NamedArray) -> bool:
    if array.ndim > 1 or array.is_text or array.has_fractions or v.kind_of(array.name) or counts_rows(array):
        return False
    return len(array) > 3 and array.bounds in ((0, len(array) - 1), (1, len(array))) and array.is_unique


def _question(one: NamedArray, other: NamedArray, *readings: Reading) -> AmbiguousSource:
    question = f"{one} and {other} hold the same values in different orders. {_ADVICE}"
    return AmbiguousSource(question, [*readings, _IN_ONE_ORDER])
