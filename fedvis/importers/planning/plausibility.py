"""Ask about results that are too good or too bad to be true, unless the user's options vouch for them."""

import numpy as np

from fedvis.importers.arrays import Arrays, class_spellings, frames
from fedvis.importers.loading.scores import ScoreArray, ScoreScale
from fedvis.importers.loading.writer import LoadedScores
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import join_names, split_names
from fedvis.importers.names.slots import without_score_words
from fedvis.importers.options import NONE, AmbiguousSource, Options, Reading, reading
from fedvis.importers.planning.classes import listed_classes
from fedvis.importers.planning.columns import label_candidates, label_readings
from fedvis.importers.planning.order import check_fit
from fedvis.importers.values import MISSING_LABELS, Factors, class_key, determines, is_integer
from fedvis.run.positive import side
from fedvis.words import listed

_SAMPLE = 12  # arrays of scores, from the last epoch back
_SAMPLE_ROWS = 20_000


def check_plausible(loaded: LoadedScores, arrays: Arrays, plan: Options, stated: Options) -> None:
    """`stated` are the user's own options."""
    sample = sorted(loaded.scores, key=lambda score: score.epoch)[-_SAMPLE:]
    labels, names = loaded.instances.labels, loaded.classes.names
    if not (stated.party_column or stated.site_column) and len({score.party for score in loaded.scores}) == 1:
        check_site(sample[-1], arrays)
    if not stated.id_column:
        _check_repeats(loaded, sample, arrays, plan)
        check_fit(loaded, arrays)
    if not stated.label_column:
        _check_labels(loaded, sample, arrays)
    if stated.class_names or stated.prediction_codes or np.isnan(loaded.labels).all():
        return
    outputs = [s.predicted if s.scale is ScoreScale.CONFIDENCE and s.predicted else s.array for s in sample]
    are_unnamed = any(not array.is_text and not loaded.classes.column_classes(array) for array in outputs)
    are_words = not any(map(is_integer, class_spellings(labels).keys() - MISSING_LABELS))
    is_guess = are_unnamed and are_words and not listed_classes(labels, arrays)  # The order is alphabetical.
    are_plain = all(not s.is_hard and s.array in outputs and not s.array.classes for s in sample)
    is_single = are_plain and all(score.array.ndim == 1 for score in sample)
    if 2 < len(names) <= 1_000:
        _check_order(loaded, sample, is_guess)
    elif len(names) == 2 and not (stated.positive_class and (is_single or not is_guess)):
        _check_polarity(loaded, sample, split_names(plan.class_names), is_guess, is_single)


def check_site(score: ScoreArray, arrays: Arrays) -> None:
    if v.is_global(without_score_words(score.array.name)):  # Its own column names the model.
        return
    for column in (array for array in arrays if array.is_column and array.frame == score.array.frame):
        is_owner = v.array_kind(column) in (v.DataKind.SITE, v.DataKind.PARTY) and not score.array.party
        if is_owner and 1 < len(column.distinct) <= len(column) / 2:
            readings = [reading("it names the model", party_column=column.name)]
            readings.append(reading("it describes the instance", party_column=NONE))
            question = f"{column} may name the model that gave each score, or where each instance comes from."
            raise AmbiguousSource(question, readings)


def _check_repeats(loaded: LoadedScores, sample: list[ScoreArray], arrays: Arrays, plan: Options) -> None:
    """Rows of one id are copies if they agree in a probability and all else. Classes may agree by chance."""
    tables = frames(array for array in arrays if array.ndim == 1)
    for score in sample:
        rows = loaded.instances.rows_of(score.array)
        if not isinstance(rows, np.ndarray) or np.bincount(rows + 1)[1:].max(initial=0) < 2:
            continue
        loaded.values(score)  # Scores that differ have a more telling error.
        ids = Factors(rows, np.arange(loaded.instances.size))
        columns = (
            a for a in tables.get(score.array.frame, ()) if v.id_rank(a.name) is not v.IdRank.ROW_INDEX
        )
        if score.is_hard or not all(determines(ids, column.factors.codes) for column in columns):
            readings = [reading("they are one instance", id_column=plan.id_column or NONE)]
            readings.append(reading("every row is an instance of its own", id_column="row"))
            raise AmbiguousSource(f"Several rows of {score.array} have the same id.", readings)


def _check_labels(loaded: LoadedScores, sample: list[ScoreArray], arrays: Arrays) -> None:
    """Labels that equal the predictions may be the predictions."""
    labels = loaded.instances.labels
    if np.isnan(loaded.labels).all():
        raise AmbiguousSource(f"{labels[0]} is empty.", label_readings(label_candidates(arrays), arrays))
    perfect = list(filter(None, (_perfect_rows(loaded, score) for score in sample)))
    if not perfect or not np.nanstd(loaded.labels):
        return
    rivals = [a for a in label_candidates(arrays) if len(a.distinct) == len(labels[0].distinct)] + labels
    is_contested = len({array.name for array in rivals}) > 1 and not v.TRUTH & v.words(labels[0].name)
    is_exact = all(not (np.abs(loaded.predictions(score) - loaded.labels) > 0).any() for score in sample)
    if (is_contested and max(perfect) >= 8) or (is_exact and max(perfect) >= 20):
        question = f"{labels[0]} equals the predictions on every row, so it may not hold the true labels."
        raise AmbiguousSource(question, label_readings(rivals, arrays))


def _perfect_rows(loaded: LoadedScores, score: ScoreArray) -> int:
    """Count the labelled rows if the scores, at any threshold, get every one right. Otherwise it is 0."""
    values = loaded.values(score) if len(loaded.classes.names) == 2 else loaded.predictions(score)
    known = ~np.isnan(values + loaded.labels)
    values, labels = values[known], loaded.labels[known]
    if len(loaded.classes.names) > 2 or not 0 < labels.sum() < len(labels):
        return len(labels) * np.array_equal(values, labels)
    return len(labels) * bool(values[labels == 0].max() < values[labels == 1].min())


def _check_polarity(
    loaded: LoadedScores, sample: list[ScoreArray], order: list[str], is_guess: bool, is_single: bool
) -> None:
    """An order that no name supports must be borne out by the labels, and any other must not be refuted."""
    names, step = loaded.classes.names, loaded.instances.size // _SAMPLE_ROWS | 1
    correlations, rows = [], 0
    for score in sample:
        values, labels = loaded.values(score)[::step].clip(-30, 30), loaded.labels[::step]
        known = ~np.isnan(values + labels)
        if known.any() and values[known].std() and labels[known].std():
            correlations.append(np.corrcoef(values[known], labels[known])[0, 1])
            rows += int(known.sum())
    z = float(np.mean(correlations)) * min(rows, loaded.instances.size, 500) ** 0.5 if correlations else 0
    is_open = is_guess and not (names == order and any(map(side, names)))  # Sorted, or the positive one last?
    if z >= -2.5 and not (is_open and (z < 2.2 or (names != order and not is_single))):
        return
    readings = [reading(f'they are for "{name}"', positive_class=name) for name in names[::-1]]
    if not is_single:
        readings = [
            _in_order(order, positive_class=names[1]),
            _in_order(order[::-1], positive_class=names[1]),
        ]
    are_labels = class_spellings(loaded.instances.labels).keys() & set(map(class_key, names))
    if not is_guess and not is_single and all(score.array.ndim == 1 for score in sample):
        readings[1] = reading("they are the other way round", prediction_codes=join_names(order[::-1]))
    if are_labels and all(loaded.classes.column_classes(score.array) for score in sample):
        readings = [reading("the models are that bad", positive_class=names[1])]
    cause = f'could be for "{names[0]}" or for "{names[1]}"' if is_guess else "do far worse than chance"
    raise AmbiguousSource(f"The scores in {sample[-1].array} {cause}.", readings)


def _in_order(names: list[str], **options: str) -> Reading:
    return reading(f"their order is {listed(names, 12)}", class_names=join_names(names), **options)


def _check_order(loaded: LoadedScores, sample: list[ScoreArray], is_guess: bool) -> None:
    """Ask if most models predict each class for another one, more often than chance allows."""
    names, orders = loaded.classes.names, []
    for score in sample:
        predicted = loaded.predictions(score)
        known = ~np.isnan(predicted + loaded.labels)
        pairs = (predicted[known] * len(names) + loaded.labels[known]).astype(np.intp)
        counts = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)
        excess = counts - np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(len(pairs), 1)
        gain, noise = excess.max(axis=1).sum() - excess.trace(), len(pairs) ** 0.5
        if gain > max(0.1 * len(pairs), 1.8 * noise) or (is_guess and gain > max(excess.trace(), 0)):
            from scipy.optimize import linear_sum_assignment  # SciPy is slow to import.

            orders.append([names[index] for index in linear_sum_assignment(excess, maximize=True)[1]])
    if len(orders) > len(sample) / 2:
        question = f"The scores in {sample[-1].array} do not fit the classes in the order {listed(names)}."
        raise AmbiguousSource(question, [_in_order(names), _in_order(orders[-1])])
