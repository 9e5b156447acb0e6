"""A site's counts as JSON, so that whoever must approve it can read what leaves the site."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from fedvis.errors import FedvisError
from fedvis.files import atomic_write
from fedvis.run.epochs import Role
from fedvis.run.kinds import Kind
from fedvis.run.limits import MOST
from fedvis.run.site_counts import ModelCounts, SiteCounts
from fedvis.run.tables import RIGHT_LEVELS, SIDE_LEVELS, CountTable, TableAxis, Variable

if TYPE_CHECKING:
    from cattrs import Converter

SUFFIX = ".counts"
MOST_BYTES = MOST["bytes in a site's summary"]
MOST_TABLES, MOST_CELLS, MOST_CUTS = 1_000, 500_000, 150
LEAST_EPSILON, MOST_EPSILON = 1e-6, 1e9  # of one table
_MARK = "fedvis_counts"
# By format: the fields of a file in their order. Each item of the last takes a line.
_FIELDS = {
    1: ("site", "classes", "instances", "labelled", "thresholds", "finished", "models"),
    2: (
        "site",
        "kind",
        "classes",
        "ranges",
        "epsilon",
        "grouped",
        "weighted",
        "finished",
        "models",
        "tables",
    ),
}


def is_counts_file(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX and path.is_file()


def read_counts(path: Path) -> SiteCounts:
    _check_size(path.stat().st_size, str(path))
    return parse_counts(path.read_bytes(), str(path))


def write_counts(content: bytes, path: Path) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


def dump_counts(counts: SiteCounts) -> bytes:
    """Write format 1 with a model on each line, or format 2 with a table on each."""
    version = 2 if counts.tables else 1
    converter = _converter(brief=version == 2)
    fields = {name: converter.unstructure(getattr(counts, name)) for name in _FIELDS[version]}
    last, items = fields.popitem()
    lines = ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)
    return f'{json.dumps({_MARK: version, **fields})[:-1]}, "{last}": [\n{lines}\n]}}\n'.encode()


def parse_counts(content: bytes, label: str) -> SiteCounts:
    """Read and check a file's bytes, which may come from anyone. `label` names it in errors."""
    from cattrs import BaseValidationError, transform_error

    _check_size(len(content), label)
    try:
        fields = json.loads(content)
        if not isinstance(fields, dict) or _MARK not in fields:
            raise ValueError(f'it lacks "{_MARK}"')
        if (version := fields.pop(_MARK)) not in tuple(_FIELDS):
            raise ValueError(f"it has format {version!r}, and this fedvis reads formats 1 and 2")
        if odd := sorted((fields.keys() ^ _FIELDS[version]) - {"finished"}):
            raise ValueError(f'it {"has" if odd[0] in fields else "lacks"} the field "{odd[0]}"')
        counts = _converter(brief=False).structure(fields, SiteCounts)
        faults = _common_faults(counts), (_array_faults if version == 1 else _table_faults)(counts)
        fault = next((fault for each in faults for fault in each), None)
    except BaseValidationError as error:
        fault = transform_error(error)[0]
    except (ValueError, RecursionError) as error:
        fault = str(error)
    if fault:
        raise FedvisError(
            f"{label} cannot be read as counts: {fault}.\nAsk the site to write it again with fedvis counts."
        )
    return counts.with_totals() if counts.tables else counts


def _check_size(size: int, label: str) -> None:
    if size > MOST_BYTES:
        raise FedvisError(f"{label} has {size:,} bytes, and a file of counts may have {MOST_BYTES:,}.")


@cache
def _converter(brief: bool) -> "Converter":
    from fedvis.run.strict import strict_converter, text_of

    converter = strict_converter(omit_if_default=brief)
    converter.register_unstructure_hook(np.ndarray, np.ndarray.tolist)
    converter.register_structure_hook(np.ndarray, lambda values, _: _whole_numbers(values))
    converter.register_structure_hook(float, lambda value, _: _finite(value))
    # Sites on macOS may store an accent apart from its letter. A name must still be one name.
    converter.register_structure_hook(str, lambda value, _: normalize("NFC", text_of(value)))
    for choice in (Kind, Role, Variable):
        converter.register_structure_hook(choice, lambda value, kind: kind(value))
    return converter


def _whole_numbers(values: Any) -> np.ndarray:
    array = np.array(values)
    is_whole = array.dtype.kind == "i" or (array.dtype.kind == "f" and (array == array.round()).all())
    if not is_whole or array.min() < -MOST["instances"] or array.max() > MOST["instances"]:
        raise ValueError
    return array.astype(np.int64, copy=False)


def _finite(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e38:
        raise ValueError
    return float(value)


def _common_faults(counts: SiteCounts) -> Iterator[str]:
    least = {Kind.CLASSIFICATION: 2, Kind.MULTILABEL: 1}.get(counts.kind, 0)
    if not least <= len(counts.classes) <= (least and MOST["classes"]) or not counts.models:
        yield "it lacks a model, or has the wrong number of classes"
    if any(abs(model.epoch) >= 2**53 for model in counts.models):
        yield "the number of an epoch is too large"
    if len({model.key for model in counts.models}) < len(counts.models):
        yield "it has a party twice in one epoch"


def _array_faults(counts: SiteCounts) -> Iterator[str]:
    steps = np.array(counts.thresholds)
    if len(steps) < 2 or steps[0] != 0 or steps[-1] != 1 or not (np.diff(steps) > 0).all():
        yield "its thresholds do not rise from 0 to 1"
    if not 0 <= counts.labelled <= counts.instances <= MOST["instances"]:
        yield "its numbers of instances are impossible"
    for model in counts.models:
        if fault := _model_fault(model, len(counts.classes), len(steps), counts.labelled):
            yield f'the counts of "{model.party}" in epoch {model.epoch} {fault}'


def _arrays(model: ModelCounts) -> list[np.ndarray]:
    return [each for each in (model.histograms, model.confusion, model.beside_final) if each is not None]


def _model_fault(model: ModelCounts, classes: int, steps: int, labelled: int) -> str | None:
    histograms, confusion, beside = model.histograms, model.confusion, model.beside_final
    if histograms is None:
        return "lack their histograms" if _arrays(model) else None
    for_many = (classes, 2, steps), (classes, classes), (1, 4)
    shapes = ((1, 2, steps), None, (steps, 4)) if classes == 2 else for_many
    given = histograms.shape, getattr(confusion, "shape", None), getattr(beside, "shape", shapes[2])
    if given != shapes:
        return "have the wrong shape"
    if any(array.min() < 0 for array in _arrays(model)):
        return "are negative"
    totals = {*histograms.sum(axis=(1, 2)).tolist(), *([] if confusion is None else [confusion.sum()])}
    shared = {0} if beside is None else set(beside.sum(axis=1).tolist())
    adds_up = len(totals) == len(shared) == 1 and min(shared) <= min(totals) <= labelled
    return None if adds_up else "do not add up"


def _table_faults(counts: SiteCounts) -> Iterator[str]:
    tables = counts.tables
    if not 0 < len(tables) <= MOST_TABLES:
        yield f"it needs 1 to {MOST_TABLES:,} tables"
    for number, table in enumerate(tables, 1):
        if fault := _table_fault(table, counts):
            yield f"its table {number} {fault}"
    counted = {model for table in tables for model in table.models}
    if counted != {model.key for model in counts.models} or any(map(_arrays, counts.models)):
        yield "its models are not those of its tables"
    if counts.kind is Kind.CLASSIFICATION and not any(table.find(Variable.LABEL) for table in tables):
        yield "no table counts its labels"
    for stated in counts.ranges:
        is_residual = counts.kind is Kind.REGRESSION and stated.low < -stated.line < 0
        if not (
            stated.low < stated.line < stated.high and (stated.name or (stated.name is None and is_residual))
        ):
            yield "a range in it is impossible"
    if counts.epsilon is not None:
        spent = math.fsum(table.epsilon or 0 for table in tables)
        if spent > counts.epsilon * (1 + 1e-9):
            yield "its tables take more than its epsilon"


def _table_fault(table: CountTable, counts: SiteCounts) -> str | None:
    if table.counts.shape != tuple(axis.size for axis in table.axes):
        return "has the wrong shape"
    if table.counts.size > MOST_CELLS or any(len(axis.cuts) >= MOST_CUTS for axis in table.axes):
        return f"has over {MOST_CELLS:,} cells, or over {MOST_CUTS} bins on an axis"
    if (table.epsilon is None) != (counts.epsilon is None):
        return "must have an epsilon if the file has one, and else none"
    if table.epsilon is None and table.counts.min() < 0:
        return "is exact and has a negative count"
    if table.epsilon is not None and not LEAST_EPSILON <= table.epsilon <= MOST_EPSILON:
        return "has an impossible epsilon"
    if table.counts.clip(0).sum() > 2 * MOST["instances"]:
        return "has too many instances"
    if len({(axis.variable, axis.model, axis.name) for axis in table.axes}) < len(table.axes):
        return "has an axis twice"
    odd = next((axis for axis in table.axes if not _is_sound(axis, table, counts)), None)
    return f"has an impossible axis of the {odd.variable}" if odd else None


def _is_sound(axis: TableAxis, table: CountTable, counts: SiteCounts) -> bool:
    """Whether the axis is one that a site can have made, so that readers need check nothing."""
    if (np.diff(axis.edges) <= 0).any() or len(set(axis.levels)) < len(axis.levels):
        return False
    classes, plain = counts.classes, TableAxis(axis.variable, missing=axis.missing)
    classifier, multilabel = counts.kind is Kind.CLASSIFICATION, counts.kind is Kind.MULTILABEL
    multiclass = classifier and len(classes) > 2
    of_model = replace(plain, model=axis.model or (0, ""))
    binned = replace(of_model, cuts=axis.cuts, bounds=(0, 1), rounded=axis.rounded)
    match axis.variable:
        case Variable.LABEL:
            return classifier and axis == TableAxis(axis.variable, levels=classes)
        case Variable.COLUMN:
            shapes = replace(plain, levels=axis.levels), replace(plain, cuts=axis.cuts)
            return axis.name not in (None, "", "site") and replace(axis, name=None) in shapes
        case Variable.SCORE:
            return counts.kind.has_probabilities and not multiclass and axis == binned
        case Variable.CONFIDENCE:
            return multiclass and axis == binned
        case Variable.PREDICTED:
            return multiclass and axis == replace(of_model, levels=classes)
        case Variable.RIGHT:
            return (multiclass or multilabel) and axis == replace(of_model, levels=RIGHT_LEVELS)
        case Variable.CLASS:
            return multilabel and axis == replace(plain, levels=classes) and bool(table.find(Variable.SIDE))
        case Variable.SIDE:
            return multilabel and axis == replace(plain, levels=SIDE_LEVELS)
        case Variable.VALUE if stated := counts.range_of(table.value):
            return axis == replace(binned, name=stated.name, bounds=(stated.low, stated.high))
    return False
