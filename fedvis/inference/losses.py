"""Cross-entropy from logits, since probabilities round off to 0 and 1."""

import numpy as np
from numpy.typing import NDArray

from fedvis.inference.graph import Graph
from fedvis.inference.model import Network


def logit_tensor(graph: Graph) -> str | None:
    """The output, or what enters the softmax or the one sigmoid that makes it."""
    if graph.gives_logits:
        return graph.output
    last, sizes = graph.makers.get(graph.output), graph.proto.graph.output[0].type.tensor_type.shape.dim
    several = len(sizes) > 1 and sizes[-1].dim_value > 1
    return (
        last.input[0]
        if last and (last.op_type == "Softmax" or (last.op_type == "Sigmoid" and not several))
        else None
    )


def logits(network: Network, rows: NDArray) -> NDArray[np.float32]:
    """(rows, classes), also with two classes."""
    if name := logit_tensor(network.model.graph):
        given = network._run(rows, [name])[0].astype(np.float32, copy=False)
        return np.column_stack([np.zeros_like(given), given]) if given.shape[1] == 1 else given
    scores = network.scores(rows)
    return np.log(np.maximum(np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores, 1e-7))


def cross_entropy(logits: NDArray[np.float32], labels: NDArray) -> NDArray[np.float32]:
    """Of each row."""
    by_class = np.ascontiguousarray(logits.T)  # numpy sums long rows far faster than short ones.
    with np.errstate(all="ignore"):
        by_class = by_class - by_class.max(axis=0)
        return np.log(np.exp(by_class).sum(axis=0)) - by_class[labels, np.arange(len(labels))]
