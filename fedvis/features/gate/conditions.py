"""The instances that a rule's "on" stands for."""

import math
from collections.abc import Iterable

import numpy as np

from fedvis.errors import FedvisError
from fedvis.evaluation.evaluation import TRUTH_WORDS, sites_with
from fedvis.evaluation.results import logged_metrics
from fedvis.evaluation.values import values
from fedvis.features.gate.rules import HOLDS, Condition, Rule, number_in
from fedvis.run import Column, Role, Run
from fedvis.run.metrics import LOGGED
from fedvis.view.selection import HasLabel, Selection, TruthIs, ValueIn, ValueRange
from fedvis.words import listed, spelled_as

_MOST_SLICES = 1_000
Conditions = tuple[Condition, ...]


def rule_slices(
    run: Run, rule: Rule, party: str, others: Iterable[Run]
) -> list[tuple[str | None, Conditions]]:
    """List the labelled slices. "On each site" covers the sites of this run and those of `others`."""
    if rule.each is None:
        return [(None, rule.conditions)]
    own = run.compared.get(party, run) if run.site is None else run
    if rule.each == "site" and (sites := _sites(own, rule.metric)):
        names = tuple(
            dict.fromkeys([*sites, *(site for each in others for site in _sites(each, rule.metric))])
        )
    else:
        names = _column(run, own_name(run, party, rule.each))[0].categories or ()
    if not names or (len(names) > _MOST_SLICES and rule.each != "site"):
        raise FedvisError(
            f'"on each" takes a column of 1 to {_MOST_SLICES:,} names, and {rule.each} is not one.'
        )
    return [(f"{rule.each} = {name}", (*rule.conditions, Condition(rule.each, "=", name))) for name in names]


def sites_with_results(run: Run, metric: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*run.site_names, *sites_with(run, metric.removeprefix(LOGGED))]))


def sites_without_instances(run: Run) -> list[str]:
    """List the sites that trained or logged metrics, and have no instances or summary as others do."""
    if not run.site_names or run.site is not None:
        return []
    trained = [party.site for party in map(run.party, run.parties) if party.role is Role.LOCAL and party.site]
    trained *= not set(trained).isdisjoint(run.site_names)  # Otherwise the parties are no sites.
    logged = [site for name in logged_metrics(run) for site in sites_with(run, name)]
    return [site for site in dict.fromkeys([*logged, *trained]) if site not in run.site_names]


def _sites(run: Run, metric: str) -> list[str]:
    """List the sites that have results, and then those that trained; none without results by site."""
    if run.site is not None:
        return list(run.site_names)
    if not (sites := sites_with_results(run, metric)):
        return []
    parties = [party for party in map(run.party, run.parties) if party.role is not Role.GLOBAL]
    # With no global model, parties that are named after no site are models to compare, and not sites.
    federated = len(parties) < len(run.parties) or any(party.site in sites for party in parties)
    return [*sites, *(party.site for party in parties if party.site and federated)]


def own_name(run: Run, party: str, column: str) -> str:
    """Name the column that holds a party's values, where runs side by side differ in that column."""
    return run.split_columns.get(column, {}).get(party, column)


def _value_names(run: Run) -> list[str]:
    return [*run.column_names, *run.feature_names]


def _column(run: Run, name: str) -> tuple[Column, bool | None]:
    """Give the values that a name stands for, and whether they are a feature; None for the true class."""
    name = spelled_as(name, _value_names(run))
    if name in run.column_names or name in run.feature_names:
        feature = name not in run.column_names
        return values(run, name, feature), feature
    if name.lower() in TRUTH_WORDS:
        return Column(run.labels, tuple(run.classes)), None
    known = ["class", *_value_names(run)]
    raise FedvisError(f'{run.name} has no column or feature "{name}". It has {listed(known, 20)}.')


def selection_of(run: Run, party: str, condition: Condition) -> Selection:
    name = spelled_as(own_name(run, party, condition.name), _value_names(run))
    comparison = condition.comparison
    column, feature = _column(run, name)
    word = spelled_as(condition.value, column.categories or ())
    if (names := column.categories) is not None:
        if word not in names:
            raise FedvisError(f'In {run.name}, {name} is never "{word}". It is one of {listed(names, 20)}.')
        if comparison not in ("=", "!="):
            raise FedvisError(f"{name} holds names, which compare by = and != only.")
        kept = [code for code, each in enumerate(names) if HOLDS[comparison](each, word)]
        if feature is None and run.label_matrix is not None:
            return HasLabel(names.index(word), comparison == "=")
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
