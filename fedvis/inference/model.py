"""An ONNX model, run with any party's weights."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from onnx.helper import tensor_dtype_to_np_dtype
from scipy.special import expit, logit

from fedvis.errors import FedvisError, MissingData
from fedvis.inference.graph import Graph
from fedvis.inference.weight_matching import match_weights, missing_weights
from fedvis.inference.worker import MAX_BYTES, MemoryLimitError, RemoteObject, RemoteSession, remote_tensors
from fedvis.kernels.tensors import Tensors
from fedvis.progress import steps
from fedvis.run.kinds import Kind
from fedvis.run.metrics import by_class, cross_entropy
from fedvis.words import listed

# A convolution's activations take some twenty times the memory of its rows, and the session keeps that.
_BATCH_ROWS, _BATCH_CELLS = 512, 1 << 19
_SMALL_BATCH = 16
_MAX_CACHED_BYTES = 64 << 20  # of rows that the worker keeps
_MANY_BATCHES = 16  # More take long enough to report progress.


class Model:
    """An ONNX model. Weights are inputs of its session, so changing them costs next to nothing."""

    def __init__(self, data: bytes, kind: Kind = Kind.CLASSIFICATION) -> None:
        self.graph, self.kind = Graph(data, kind), kind
        self.session = lru_cache(8)(self._session)
        slots = self.graph.weights.items()
        self._shapes = {name: tuple(tensor.dims) for name, tensor in slots}
        self._types = {name: tensor_dtype_to_np_dtype(tensor.data_type) for name, tensor in slots}

    def _session(self, fed: frozenset[str], outputs: tuple[str, ...]) -> RemoteSession:
        batch = self.graph.batch or _BATCH_ROWS
        graph = self.graph.subgraph(fed, outputs).SerializeToString()
        return RemoteSession(graph, small_batches=batch < _SMALL_BATCH)

    def using(self, weights: Mapping[str, NDArray] | None = None) -> "Network":
        """Bind weights, named as in the graph or listed as "0", "1". Without any, the graph keeps its own."""
        tensors = {name: np.asarray(tensor) for name, tensor in (weights or {}).items()}
        matches = match_weights(tensors, self.graph)
        feed = {
            slot: np.asarray(tensors[name], self._types[slot], order="C").reshape(self._shapes[slot])
            for name, slot in matches.items()
            if slot in self._shapes
        }
        return Network(self, feed, missing_weights(set(matches.values()), self.graph) if matches else ())


@lru_cache(16)
def load_model(data: bytes, kind: Kind = Kind.CLASSIFICATION) -> Model:
    return Model(data, kind)


@dataclass(frozen=True, eq=False)
class Network:
    """A model with one party's weights. Any thread may call it."""

    model: Model
    feed: Mapping[str, NDArray]
    missing: Sequence[str] = ()  # the tensors that keep the graph's values, unless no weights were given

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.feed.values())

    def whole(self) -> "Network":
        """Return this network if the weights replaced all of the graph's own, and raise otherwise."""
        if self.missing:
            raise FedvisError(
                f"The weights lack {listed(self.missing, 4)}. "
                "The graph's own values may not be this party's.\n"
                "Give all of them, as in model.state_dict(); or record scores= too, to check the model by."
            )
        return self

    def head(self, layers: int, width: int) -> "Network":
        """Return the last `layers` dense layers as a network that takes the `width` values entering them."""
        graph = self.model.graph
        model = load_model(graph.head(graph.dense_layers[-layers].source, width), graph.kind)
        model.graph.range = graph.range  # The head alone may not show what it gives.
        return Network(model, {key: array for key, array in self.feed.items() if key in model.graph.weights})

    def scores(self, rows: NDArray) -> NDArray[np.float32]:
        """Return scores as a run holds them: (rows,) for two classes or a quantity, else (rows, classes)."""
        return self._scores(self._run(rows, [self.model.graph.output])[0])

    def logits(self, rows: NDArray) -> NDArray[np.float32]:
        """Return logits (rows, classes), also for two classes, or log probabilities if the graph has none.

        A multi-label model gives each label's log-odds, and a regression its predictions as one column.
        """
        kind, name = self.model.kind, self.model.graph.logits
        if kind is Kind.REGRESSION:
            return self.scores(rows)[:, None]
        if name is None and kind is Kind.MULTILABEL:
            return logit(self.scores(rows).clip(1e-7, 1 - 1e-7))
        if name is None:
            return np.log(np.maximum(by_class(self.scores(rows)), 1e-7))
        outputs = self._run(rows, [name])[0].astype(np.float32, copy=False)
        if kind is Kind.MULTILABEL:
            return outputs
        if self.model.graph.gives_logits:
            self.model.graph.range.check(outputs)
        return np.column_stack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs

    def losses(self, rows: NDArray, truth: NDArray) -> NDArray[np.floating]:
        """Each row's cross-entropy, its mean over the known labels, or the squared error of a regression."""
        outputs = self.logits(rows)
        if self.model.kind is Kind.CLASSIFICATION:
            return cross_entropy(outputs, truth)
        with np.errstate(all="ignore"):
            if self.model.kind is Kind.REGRESSION:
                return np.square(outputs[:, 0] - truth)
            return np.logaddexp(0, outputs * (1 - 2 * truth)).mean(axis=1, where=truth >= 0)

    def matrices(self, example: NDArray) -> list[NDArray[np.float32]]:
        """Return the weights (inputs, outputs) of the dense layers before the scores, given any one row."""
        graph = self.model.graph
        named = tuple(layer.matrix for layer in graph.dense_layers if isinstance(layer.matrix, str))
        sources = tuple(layer.source for layer in graph.dense_layers)
        batch = graph.as_batch(example[None])
        session = self.model.session(frozenset(self.feed), (*sources, *named, graph.output))
        tensors = dict(zip(sources + named, session.run({graph.input: batch, **self.feed}), strict=False))
        chain: list[NDArray[np.float32]] = []
        for layer in reversed(graph.dense_layers):
            matrix = tensors[layer.matrix] if isinstance(layer.matrix, str) else layer.matrix
            matrix = np.atleast_2d(matrix if layer.transposed else matrix.T).T
            flat = matrix.ndim == 2 and tensors[layer.source].size == len(batch) * len(matrix)
            if not flat or (chain and matrix.shape[1] != len(chain[0])):
                break
            chain.insert(0, matrix.astype(np.float32))
        if not chain:
            raise MissingData("The model does not end in dense layers, so there is no network to draw.")
        return chain

    def activations(self, rows: NDArray, layers: int) -> list[NDArray[np.float32]]:
        """Return the inputs of the last `layers` dense layers, then the scores: all (rows, nodes)."""
        graph = self.model.graph
        sources = [layer.source for layer in graph.dense_layers[-layers:]]
        *inner, last = self._run(rows, [*sources, graph.output])
        scores = self._scores(last)
        columns = scores[:, None] if self.model.kind is Kind.REGRESSION else by_class(scores)
        return [*(x.astype(np.float32, copy=False) for x in inner), columns]

    def _run(self, rows: NDArray, outputs: Sequence[str]) -> list[NDArray]:
        """Compute each of the named tensors, as (rows, values)."""
        fixed = self.model.graph.batch
        step = fixed or batch_size(rows, _BATCH_ROWS)
        try:
            return self._in_batches(rows, outputs, step)
        except MemoryLimitError:  # Attention over long texts takes thousands of times the memory of its rows.
            if fixed or min(step, len(rows)) == 1:
                raise
            return self._in_batches(rows, outputs, max(min(step, len(rows)) // 32, 1))

    def _in_batches(self, rows: NDArray, outputs: Sequence[str], step: int) -> list[NDArray]:
        graph = self.model.graph
        session = self.model.session(frozenset(self.feed), tuple(outputs))
        starts, weights = range(0, len(rows), step), remote_tensors(self.feed)
        feeds = ({graph.input: graph.as_batch(rows[at : at + step])} for at in starts)
        if rows.flags.writeable or rows.nbytes > _MAX_CACHED_BYTES or graph.batch:
            results = session.stream(([weights], feed) for feed in feeds)
        else:
            results = session.stream(
                ([weights, part], {}) for part in _cached_batches(graph, rows, step, feeds)
            )
        batches, nbytes = [], 0
        for start in steps(starts, "Running the model") if len(starts) > _MANY_BATCHES else starts:
            tensors, count = next(results), min(step, len(rows) - start)
            size = graph.batch or count
            if not all(_has_rows(tensor, size) for tensor in tensors):
                raise FedvisError("The model does not give one row of scores for each instance.")
            batches.append([tensor.reshape(size, -1)[:count] for tensor in tensors])
            nbytes += sum(tensor.nbytes for tensor in tensors)
            if nbytes > MAX_BYTES:
                raise FedvisError(
                    f"The model's outputs take more than {MAX_BYTES >> 30} GB, which is the limit."
                )
        return [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]

    def _scores(self, outputs: NDArray) -> NDArray[np.float32]:
        graph, outputs = self.model.graph, outputs.astype(np.float32, copy=False)
        if graph.kind is Kind.CLASSIFICATION:
            return self._probabilities(outputs)
        if graph.kind is Kind.MULTILABEL:
            graph.range.check(outputs.reshape(-1, 1))  # Each label is a problem of two classes.
            return expit(outputs) if graph.gives_logits else outputs.clip(0, 1)
        if outputs.shape[1] != 1:
            raise FedvisError(
                f"The model gives {outputs.shape[1]:,} numbers an instance, but a regression has one. "
                "Export it with the predicted quantity as its only output."
            )
        return outputs[:, 0]

    def _probabilities(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        self.model.graph.range.check(outputs)
        with np.errstate(invalid="ignore"):
            if self.model.graph.gives_logits:
                if outputs.shape[1] <= 2:
                    return expit(outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0])
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            outputs = outputs.clip(0, 1)
            if outputs.shape[1] > 1:
                outputs /= outputs.sum(axis=1, keepdims=True)
        return outputs if outputs.shape[1] > 2 else np.ascontiguousarray(outputs[:, -1])


_last_rows: deque[tuple[Graph, NDArray, int, list[RemoteObject]]] = deque(maxlen=1)


def _cached_batches(graph: Graph, rows: NDArray, step: int, feeds: Iterable[Tensors]) -> list[RemoteObject]:
    """Keep the latest read-only rows in the worker, since they will be scored with other weights too."""
    for last_graph, last, last_step, batches in list(_last_rows):
        if last_graph is graph and last is rows and last_step == step:
            return batches
    batches = list(map(remote_tensors, feeds))
    _last_rows.append((graph, rows, step, batches))
    return batches


def batch_size(rows: NDArray, limit: int) -> int:
    """Choose how many rows to run at a time, so that wide rows come in smaller batches."""
    return min(max(_BATCH_CELLS // rows[0].size, 1), limit)


def _has_rows(tensor: object, rows: int) -> bool:
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "biuf" or not tensor.size:
        return False
    return len(tensor) == rows if tensor.ndim > 1 else tensor.size % rows == 0
