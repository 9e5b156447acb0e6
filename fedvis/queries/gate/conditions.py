"""The instances that a rule's "on" stands for."""

import math

import numpy as np

from fedvis.errors import FedvisError
from fedvis.queries.gate.rules import HOLDS, Condition, Rule, number_in
from fedvis.queries.metrics.slices import TRUTH_WORDS
from fedvis.queries.values import values
from fedvis.run import Column, Run
from fedvis.view.selection import Selection, TruthIs, ValueIn, ValueRange
from fedvis.words import listed, spelled_as

_MOST_SLICES = 1_000


def rule_slices(run: Run, rule: Rule) -> list[tuple[str | None, tuple[Condition, ...]]]:
    if rule.each is None:
        return [(None, rule.conditions)]
    names = _column(run, rule.each)[0].categories
    if not names or len(names) > _MOST_SLICES:
        raise FedvisError(
            f'"on each" takes a column of 1 to {_MOST_SLICES:,} names, and {rule.each} is not one.'
        )
    return [(f"{rule.each} = {name}", (*rule.conditions, Condition(rule.each, "=", name))) for name in names]


def _value_names(run: Run) -> list[str]:
    return [*run.column_names, *run.feature_names]


def _column(run: Run, name: str) -> tuple[Column, bool | None]:
    """Its values, and whether it is a feature; None for the true class."""
    name = spelled_as(name, _value_names(run))
    if name in run.column_names or name in run.feature_names:
        feature = name not in run.column_names
        return values(run, name, feature), feature
    if name == "site" and run.counted:
        return Column(run.labels, run.site_names), False
    if name.lower() in TRUTH_WORDS:
        return Column(run.labels, tuple(run.classes)), None
    known = ["class", "site"] if run.counted else ["class", *_value_names(run)]
    raise FedvisError(f'{run.name} has no column or feature "{name}". It has {listed(known, 20)}.')


def selection_of(run: Run, condition: Condition) -> Selection:
    name, comparison = spelled_as(condition.name, _value_names(run)), condition.comparison
    column, feature = _column(run, name)
    word = spelled_as(condition.value, column.categories or ())
    if (names := column.categories) is not None:
        if word not in names:
            raise FedvisError(f'In {run.name}, {name} is never "{word}". It is one of {listed(names, 20)}.')
        if comparison not in ("=", "!="):
            raise FedvisError(f"{name} holds names, which compare by = and != only.")
        kept = [code for code, each in enumerate(names) if HOLDS[comparison](each, word)]
        if feature is None:
            return TruthIs(tuple(kept))
        return ValueIn(name, tuple(names[code] for code in kept), feature)
    if (number := number_in(word)) is None:
        raise FedvisError(f'{name} holds numbers, and "{word}" is not one.')
    with np.errstate(over="ignore"):
        at = float(column.values.dtype.type(number)) if column.values.dtype.kind == "f" else number
    above = math.nextafter(at, math.inf)
    ends = {"<": (None, at), "<=": (None, above), "=": (at, above), ">=": (at, None), ">": (above, None)}
    ranges = {sign: ValueRange(name, *bounds, bool(feature)) for sign, bounds in ends.items()}
    return ranges["<"] | ranges[">"] if comparison == "!=" else ranges[comparison]
