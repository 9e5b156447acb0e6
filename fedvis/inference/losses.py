"""Cross-entropy of one sample under many weights, from logits: probabilities round off to 0 and 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

import numpy as np
import onnx
from numpy.typing import NDArray

from fedvis.inference.graph import Graph
from fedvis.inference.model import Model, Network, _shaped, load_model

_PRODUCTS = {"Gemm", "MatMul", "Conv"}
_REARRANGING = {"Gather", "Transpose", "Reshape", "Flatten", "Identity", "Squeeze", "Unsqueeze"}
_MOST_KEPT = 256 << 20  # bytes of a first layer's outputs
_LEAST_INPUTS = 32  # Below this many inputs a unit, computing a layer is quicker than reading it back.
_KNOTS = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1)], float)


def logits(network: Network, rows: NDArray) -> NDArray[np.float32]:
    """(rows, classes), also with two classes."""
    graph = network.model.graph
    last = graph.makers.get(graph.output)
    if graph.gives_logits or (last is not None and last.op_type == "Softmax"):
        return _by_class(network._run(rows, [graph.output if graph.gives_logits else last.input[0]])[0])  # type: ignore[union-attr]
    if last is not None and last.op_type == "Sigmoid":
        given = network._run(rows, [last.input[0]])[0]
        if given.shape[1] == 1:
            return _by_class(given)
    scores = network.scores(rows)
    return np.log(np.maximum(np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores, 1e-7))


def _by_class(given: NDArray) -> NDArray[np.float32]:
    given = given.astype(np.float32, copy=False)
    return np.column_stack([np.zeros_like(given), given]) if given.shape[1] == 1 else given


def cross_entropy(logits: NDArray[np.float32], labels: NDArray) -> NDArray[np.float32]:
    """Of each row."""
    by_class = np.ascontiguousarray(logits.T)  # numpy sums long rows far faster than short ones.
    with np.errstate(all="ignore"):
        by_class = by_class - by_class.max(axis=0)
        return np.log(np.exp(by_class).sum(axis=0)) - by_class[labels, np.arange(len(labels))]


@dataclass(frozen=True, eq=False)
class _Front:
    """The graph up to its first nonlinear step. On a plane of weights its output is a polynomial."""

    outputs: NDArray[np.float32]  # (knots, rows, ...)
    rest: Model

    def at(self, a: float, b: float) -> NDArray[np.float32]:
        count = len(self.outputs)
        mix = np.linalg.solve(_powers(*_KNOTS[:count].T)[:count], _powers(a, b)[:count])
        return np.einsum("k,k...->...", mix.astype(self.outputs.dtype), self.outputs)


def _powers(a: NDArray | float, b: NDArray | float) -> NDArray[np.float64]:
    return np.array([a**0, a, b, a * a, b * b, a * b])


class PlaneLoss:
    """The mean loss at `origin + a * first + b * second`. It is most exact for a and b near -1 to 1."""

    def __init__(
        self,
        model: Model,
        origin: Mapping[str, NDArray],
        first: Mapping[str, NDArray],
        second: Mapping[str, NDArray],
        rows: NDArray,
        labels: NDArray,
    ) -> None:
        self._model, self._rows, self._labels = model, rows, labels
        self._feeds = [model.using(each).feed for each in (origin, first, second)]
        nodes = model.graph.proto.graph.node
        self._variances = {node.input[4] for node in nodes if node.op_type == "BatchNormalization"}
        self._front = self._cut()

    @property
    def nbytes(self) -> int:
        held = sum(tensor.nbytes for feed in self._feeds for tensor in feed.values())
        return held + self._rows.nbytes + (self._front.outputs.nbytes if self._front else 0)

    def __call__(self, a: float, b: float) -> float:
        model, rows = (self._front.rest, self._front.at(a, b)) if self._front else (self._model, self._rows)
        given = logits(Network(model, self._feed(model, a, b)), rows)
        return float(cross_entropy(given, self._labels).mean(dtype=np.float64))

    def _feed(self, model: Model, a: float, b: float) -> dict[str, NDArray]:
        origin, first, second = self._feeds
        feed = {
            name: np.asarray(tensor + float(a) * first[name] + float(b) * second[name])
            for name, tensor in origin.items()
            if name in model.graph.weights
        }
        return feed | {name: np.maximum(feed[name], 0) for name in self._variances & feed.keys()}

    def _cut(self) -> _Front | None:
        model, graph = self._model, self._model.graph
        name, degree = _last_polynomial(graph, set(self._feeds[0]))
        if not degree or graph.batch or name == graph.output:
            return None
        head = onnx.load_model_from_string(graph.head(name, 1))
        if any(graph.input in node.input for node in head.graph.node):
            return None
        head.graph.input[0].type.tensor_type.ClearField("shape")
        rest, rows = load_model(head.SerializeToString()), _shaped(self._rows, graph)
        session = model.session(frozenset(self._feeds[0]), (name,))

        def outputs(rows: NDArray, a: float, b: float) -> NDArray:
            return session.run({graph.input: rows, **self._feed(model, a, b)})[0]

        knots, probe = _KNOTS[: 3 * int(degree)], outputs(rows[:3], 0, 0)
        saved = sum(tensor.size for key, tensor in self._feeds[0].items() if key not in rest.graph.weights)
        if probe.ndim < 2 or len(probe) != 3 or saved < _LEAST_INPUTS * probe.shape[1]:
            return None
        if len(knots) * len(rows) * probe[0].nbytes > _MOST_KEPT:
            return None
        return _Front(np.stack([outputs(rows, a, b) for a, b in knots]), rest)


def _last_polynomial(graph: Graph, moving: set[str]) -> tuple[str, float]:
    """The last tensor of the rows that is of degree 1 or 2 in the moving weights and feeds a further step."""
    degrees: dict[str, float] = dict.fromkeys(moving, 1)
    varying, found = {graph.input}, ("", 0.0)
    for node in graph.proto.graph.node:
        given = [degrees.get(name, 0) for name in node.input]
        if node.op_type in _PRODUCTS:
            degree = max([given[0] + given[1], *given[2:]])
        elif node.op_type == "Add" or (node.op_type in _REARRANGING and not any(given[1:])):
            degree = max(given)
        else:
            degree = inf if any(given) else 0
        degrees.update(dict.fromkeys(node.output, degree))
        if any(attribute.HasField("g") for attribute in node.attribute):  # A subgraph hides what it reads.
            return "", 0
        if varying.intersection(node.input):
            varying.update(node.output)
            if 0 < degree <= 2 and graph.output not in node.output:
                found = node.output[0], degree
    return found
