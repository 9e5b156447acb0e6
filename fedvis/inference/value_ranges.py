"""Whether a graph gives logits or probabilities, by interval arithmetic over its operators.

No learned weight and no batch enters the verdict, so it is the same for every party. Values only ever refute
it, and then the model is refused.

A linear layer, also when scaled, gated or capped, a log-softmax and a linear `decision_function` give logits.
Whatever is bound to 0 to 1 gives probabilities, as do a mixture of those, shares of a sum and a forest. What
could be either is refused: a lone log-probability, a lone sigmoid times a learned factor, or a softmax
through a learned matrix whose rows sum to 1.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from enum import IntEnum
from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from fedvis.errors import FedvisError

_TOLERANCE = 1e-4  # for rounding in single precision
_SUM_TOLERANCE = 0.01  # for rounding in half precision
_ADVICE = (
    "End the model in a linear layer, a softmax or a sigmoid. "
    "Export one of scikit-learn that has predict_proba, without raw_scores."
)

_PRODUCTS = {"Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum"}
_SUMS = {"ReduceSum", "ReduceL1", "CumSum"}
# These move, pick or average the values of their first input.
_RANGE_PRESERVING = {
    *("Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Gather", "GatherElements", "GatherND"),
    *("ReduceMean", "ReduceMax", "ReduceMin", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
}
_BOUNDS = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax", "Binarizer"), (0, 1)),
    **dict.fromkeys(
        ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or"), (0, 1)
    ),
    **dict.fromkeys(("Tanh", "Erf", "Softsign", "Sign", "Sin", "Cos"), (-1, 1)),
    **dict.fromkeys(("Softplus", "Abs", "Sqrt", "ReduceL2", "ReduceSumSquare"), (0, inf)),
    "LogSoftmax": (-inf, 0),
}
# These give probabilities as a rule, but nothing in the graph proves it.
_PRESUMED = {"Normalizer", "SVMClassifier", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "TreeEnsemble"}


class Origin(IntEnum):
    """How a tensor depends on the instance. One that is computed from several has their highest."""

    CONSTANT = 0
    PROBABILITY = 1  # only through values that were squashed or normalised
    WEIGHTED = 2  # through a linear layer over such values
    TOTAL = 3  # through a sum of free values, such as one that normalises them
    FREE = 4


class Bounds(NamedTuple):
    """What is known of a tensor's values, whatever the instances and the learned weights are."""

    origin: Origin
    low: float = -inf
    high: float = inf

    @classmethod
    def of(cls, values: Any) -> "Bounds":
        """Return the range of a constant, given as an ONNX tensor or as numbers."""
        array = numpy_helper.to_array(values) if isinstance(values, onnx.TensorProto) else np.asarray(values)
        if array.dtype.kind not in "biuf" or not array.size:
            return LEARNED
        return cls(Origin.CONSTANT, float(array.min()), float(array.max()))

    @property
    def in_unit_interval(self) -> bool:
        return self.low >= -_TOLERANCE and self.high <= 1 + _TOLERANCE

    @property
    def is_logits(self) -> bool:
        return not self.in_unit_interval and self.origin is not Origin.PROBABILITY

    def check(self, outputs: NDArray) -> None:
        """Refuse outputs (rows, columns) that contradict the verdict, or that fit either reading."""
        single = outputs.shape[1] == 1
        if self.is_logits:
            could_mix = self.origin is Origin.WEIGHTED or self.low >= 0
            # A lone value that is never positive may be the logarithm of a probability.
            ambiguous = self.high <= 0 if single else could_mix and _are_distributions(outputs, 1e-5)
        else:
            ambiguous = single and self.low < -_TOLERANCE and self.high > 1 + _TOLERANCE
        if ambiguous:
            raise FedvisError(f"The graph does not show whether it gives logits or probabilities.\n{_ADVICE}")
        if self.is_logits:
            return
        known = outputs[~np.isnan(outputs).any(axis=1)]
        bounds_suffice = single or self.in_unit_interval
        if not (_in_unit_interval(known) if bounds_suffice else _are_distributions(known, _SUM_TOLERANCE)):
            raise FedvisError(f"The model's output is neither logits nor probabilities.\n{_ADVICE}")


LEARNED, FREE = Bounds(Origin.CONSTANT), Bounds(Origin.FREE)
_PRESUMED_PROBABILITY = Bounds(Origin.PROBABILITY, 0, inf)


def _in_unit_interval(values: NDArray) -> bool:
    return bool(((values >= -_TOLERANCE) & (values <= 1 + _TOLERANCE)).all())


def _are_distributions(rows: NDArray, tolerance: float) -> bool:
    return _in_unit_interval(rows) and bool((abs(rows.sum(axis=1) - 1) <= tolerance).all())


def infer_range(model: onnx.ModelProto, tensor: str, initializers: Mapping[str, Bounds]) -> Bounds:
    """Infer the range of the named tensor from those of the graph's initializers."""
    functions: dict[tuple[str, str], Bounds] = {}

    def visit(
        nodes: Iterable[onnx.NodeProto], known: MutableMapping[str, Bounds], outputs: Iterable[str]
    ) -> Bounds:
        for node in nodes:
            inputs = [known.get(name, FREE) if name else LEARNED for name in node.input]
            if bodies := [item.g for item in node.attribute if item.HasField("g")]:
                result = _hull(
                    [visit(g.node, ChainMap({}, known), (item.name for item in g.output)) for g in bodies]
                )
            else:
                result = functions.get((node.domain, node.op_type)) or _propagate(node, inputs)
            if result.origin and result.in_unit_interval:
                result = result._replace(origin=Origin.PROBABILITY)
            known.update(dict.fromkeys(node.output, result))
        return _hull([known.get(name, FREE) for name in outputs])

    with np.errstate(all="ignore"):
        # Each function is read once, for free inputs: following every call can take exponential time.
        for function in model.functions:
            result = visit(function.node, {}, function.output)
            if result.origin is Origin.PROBABILITY:
                functions[function.domain, function.name] = result
        return visit(model.graph.node, dict(initializers), [tensor])


def _propagate(node: onnx.NodeProto, inputs: Sequence[Bounds]) -> Bounds:
    """Infer the range of a node's outputs from those of its inputs."""
    op_type, origin = node.op_type, _hull(inputs).origin if inputs else Origin.CONSTANT
    first, second, third, *_ = *inputs, LEARNED, LEARNED, LEARNED
    unsquashed = origin and Origin.FREE
    if attribute(node, "post_transform") not in (None, 0, b"NONE"):
        return Bounds(origin, 0, 1)
    if op_type in _PRESUMED or (op_type == "LpNormalization" and attribute(node, "p") == 1):
        return _PRESUMED_PROBABILITY
    if op_type in _BOUNDS:
        return Bounds(unsquashed if op_type == "LogSoftmax" else origin, *_BOUNDS[op_type])
    if op_type in _RANGE_PRESERVING:
        return _selected(first, origin)
    if op_type in _SUMS:
        low = 0 if first.low >= 0 or op_type == "ReduceL1" else -inf
        return Bounds(first.origin if first.origin <= Origin.PROBABILITY else Origin.TOTAL, low)
    if op_type in _PRODUCTS:
        if origin > Origin.PROBABILITY:
            return FREE
        mixes = all(part.origin or part.in_unit_interval for part in inputs)
        return Bounds(origin, 0) if mixes else Bounds(origin and Origin.WEIGHTED)
    match op_type:
        case "Constant" | "ConstantOfShape":
            return Bounds.of(attribute(node, node.attribute[0].name) if node.attribute else 0)
        case "Shape" | "Size":
            return Bounds(Origin.CONSTANT, 0)
        case "Concat" | "Mean":
            return _hull(inputs)
        case "CastLike":
            return first
        case "Where":
            return _selected(_hull([second, third]), origin)
        case "ArrayFeatureExtractor":  # Isotonic calibration looks its probabilities up in a table.
            return first if first.origin else _PRESUMED_PROBABILITY
        case "ReduceProd" if first.in_unit_interval:
            return first._replace(low=0)
        case "Add" | "Sum":
            return Bounds(origin, sum(part.low for part in inputs), sum(part.high for part in inputs))
        case "Sub":
            return Bounds(origin, first.low - second.high, first.high - second.low)
        case "Neg":
            return Bounds(origin, -first.high, -first.low)
        case "Mul":
            return _product(first, second)
        case "Reciprocal":
            return _reciprocal(first)
        case "Div":
            quotient = _product(first, _reciprocal(second))
            by_total = second.origin is Origin.TOTAL or (second.origin and min(first.low, second.low) >= 0)
            return _PRESUMED_PROBABILITY if by_total and not quotient.in_unit_interval else quotient
        case "Max":
            return reduce(_maximum, inputs, Bounds(origin, -inf, -inf))
        case "Min":
            return reduce(_minimum, inputs, Bounds(origin, inf, inf))
        case "Relu":
            return _maximum(first, Bounds.of(0))
        case "Clip":
            floor = second if any(node.input[1:2]) else Bounds.of(attribute(node, "min", -inf))
            ceiling = third if any(node.input[2:3]) else Bounds.of(attribute(node, "max", inf))
            return _minimum(_maximum(first, floor), ceiling)
        case "Exp":
            return Bounds(origin and Origin.PROBABILITY, np.exp(first.low), np.exp(first.high))
        case "Log":
            return Bounds(unsquashed, -inf, np.log(first.high))
        case "Pow":
            squares = first.low >= 0 or second.low == second.high == 2
            high = 1 if first.in_unit_interval and second.low >= 0 else inf
            return Bounds(unsquashed if origin is Origin.TOTAL else origin, 0 if squares else -inf, high)
        case "LinearClassifier" | "LinearRegressor":
            return FREE
    return Bounds(origin)


def _hull(ranges: Sequence[Bounds]) -> Bounds:
    origins, lows, highs = zip(*ranges or [FREE], strict=True)
    return Bounds(max(origins), min(lows), max(highs))


def _selected(values: Bounds, chooser: Origin) -> Bounds:
    """Constants among which the instance chooses, as in an embedding, are free values."""
    return values._replace(origin=Origin.FREE) if chooser and not values.origin else values


def _maximum(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(max(a.origin, b.origin), max(a.low, b.low), max(a.high, b.high))


def _minimum(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(max(a.origin, b.origin), min(a.low, b.low), min(a.high, b.high))


def _product(a: Bounds, b: Bounds) -> Bounds:
    origin = max(a.origin, b.origin)
    if (-inf, inf) in (a[1:], b[1:]):  # A factor that is 0 in the graph may not be for every party.
        return Bounds(origin)
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Bounds(origin, min(corners), max(corners))


def _reciprocal(a: Bounds) -> Bounds:
    if a.low < 0 <= a.high:
        return Bounds(a.origin)
    return Bounds(a.origin, np.divide(1, a.high), np.divide(1, a.low + 0.0))


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of a node's attribute. In a function, one that the caller gives counts as absent."""
    matches = (item for item in node.attribute if item.name == name and not item.ref_attr_name)
    return next(map(helper.get_attribute_value, matches), default)
