"""`PartyRecord`: one party's scores, values, weights and metrics in one epoch, ready to store."""

import json
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.epochs import SCORES, Role, role_named
from fedvis.run.limits import check_limit
from fedvis.run.recording.layers import Layer
from fedvis.run.recording.validation import as_array, as_numbers
from fedvis.run.tensors import pack


@dataclass(frozen=True)
class PartyRecord:
    place: str  # for messages
    party: str
    fields: Mapping[str, Any]  # its JSON in the index, without the extents of its arrays
    layers: Mapping[str, Layer]
    weights: list[NDArray[np.uint8]]  # as they are stored
    tensors: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the same by name
    compact: bool = False  # Its `weights` are a frame.

    @property
    def names(self) -> set[str]:
        """The names of its metrics and values."""
        return {*self.fields.get("metrics", ()), *self.layers} - {SCORES}

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """The arrays in the order in which the log stores them."""
        return [*(array for layer in self.layers.values() for array in layer.arrays), *self.weights]


def as_record(
    place: str,
    party: Any,
    layers: Mapping[str, Layer],
    hard: bool = False,
    weights: Any = None,
    role: Any = None,
    site: Any = None,
    parent: Any = None,
    examples: Any = None,
    metrics: Any = None,
    on: Any = None,
) -> PartyRecord:
    """Validate the arguments of `Recorder.log`. Defaults are left out, so that they undo no earlier call."""
    names = {"party": name_of(party), "site": name_of(site), "parent": name_of(parent), "on": name_of(on)}
    if not names["party"] or any("\0" in name for name in names.values()):
        raise FedvisError(f"{place}: a party needs a name, and a name cannot hold a NUL character.")
    if on is not None and not names["on"]:
        raise FedvisError(f"{place}: on= must name the site whose data the results are of.")
    fields: dict[str, Any] = {key: name for key, name in names.items() if name}
    role = role_named(role or "", place)
    if role is not Role.LOCAL:
        fields["role"] = role
    if scored := layers.get(SCORES):
        fields["hard"] = bool(hard or scored.hard)
        fields |= {"classes": scored.classes} if scored.classes else {}
    if examples is not None:
        fields["examples"] = whole_number(examples, f"{place}: examples=", 0)
    if metrics is not None:
        fields["metrics"] = _as_metrics(metrics, place)
    if weights is None:
        return PartyRecord(place, names["party"], fields, layers, [])
    tensors = _as_tensors(weights, place)
    return PartyRecord(place, names["party"], fields, layers, pack(tensors, place), tensors)


def _as_tensors(weights: Any, place: str) -> dict[str, NDArray[Any]]:
    if not isinstance(weights, Mapping | list | tuple):
        raise FedvisError(
            f"{place}: weights= must map names to arrays, as a state_dict() does, or be a list of arrays."
        )
    named = weights.items() if isinstance(weights, Mapping) else enumerate(weights)
    tensors = {name_of(name): as_array(tensor, f'{place}: the weight "{name}"') for name, tensor in named}
    check_limit(f"{place}: weights=", sum(tensor.nbytes for tensor in tensors.values()), "bytes in one array")
    return tensors


def as_notes(notes: Mapping[str, Any], label: str) -> dict[str, Any]:
    try:
        return json.loads(
            json.dumps(dict(notes), default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
        )
    except (TypeError, ValueError) as error:
        raise FedvisError(f"{label}: a note must be something that JSON can hold: {error}.") from error


def as_directions(directions: Any, place: str) -> dict[str, bool]:
    """Validate the argument `higher_is_better`."""
    if not hasattr(directions, "items") or any(v not in (True, False) for _, v in directions.items()):
        raise FedvisError(f"{place}: higher_is_better= must map names of values or metrics to True or False.")
    return {name_of(name): bool(value) for name, value in directions.items()}


def whole_number(value: Any, place: str, lowest: int) -> int:
    try:
        value = value.item() if hasattr(value, "item") else value
        number = operator.index(int(value) if isinstance(value, float) and value.is_integer() else value)
    except (TypeError, ValueError, RuntimeError):
        raise FedvisError(f"{place} must be a whole number, not {value!r}.") from None
    if not lowest <= number < 10**18:
        raise FedvisError(f"{place} is {number}, which is out of range.")
    return number


def _as_metrics(metrics: Any, place: str) -> dict[str, float]:
    """Convert metrics to floats. None and NaN count as not logged."""
    if not hasattr(metrics, "items"):
        raise FedvisError(f"{place}: metrics= must map names to numbers.")
    numbers = {}
    for name, value in metrics.items():
        if not isinstance(value, int | float):
            value = as_numbers(value, f'{place}: the metric "{name}"')
            if value.size != 1:
                raise FedvisError(f'{place}: the metric "{name}" must be one number, not {value.size:,}.')
            value = value.item()
        if not math.isnan(value):
            numbers[name_of(name).replace("\0", "")] = float(value)
    check_limit(f"{place}: metrics=", len(numbers), "columns")
    return numbers
