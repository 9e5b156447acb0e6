"""Small dense networks, as ONNX and in plain numpy."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fedvis.run import Recorder, read_run


def random_weights(widths, seed=0):
    rng, weights = np.random.default_rng(seed), {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        weights[f"{layer}.weight"] = (rng.normal(size=(outputs, inputs)) / inputs**0.5).astype(np.float32)
        weights[f"{layer}.bias"] = rng.normal(scale=0.3, size=outputs).astype(np.float32)
    return weights


def forward(weights, rows):
    """The rows, each hidden layer after its ReLU, and the logits."""
    layers, depth = [rows.reshape(len(rows), -1)], len(weights) // 2
    for layer in range(depth):
        summed = layers[-1] @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        layers.append(summed if layer == depth - 1 else np.maximum(summed, 0))
    return layers


def mlp(weights, batch=None, end=None):
    """The ONNX file of `forward`, perhaps with a fixed batch, or with the operator `end` after the logits."""
    nodes, last = [], "rows"
    for layer in range(len(weights) // 2):
        if layer:
            nodes.append(helper.make_node("Relu", [last], [last := f"hidden{layer}"]))
        inputs = [last, f"{layer}.weight", f"{layer}.bias"]
        nodes.append(helper.make_node("Gemm", inputs, [last := f"sum{layer}"], transB=1))
    if end:
        nodes.append(helper.make_node(end, [last], [last := "scores"]))
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [batch, weights["0.weight"].shape[1]])],
        [helper.make_tensor_value_info(last, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(tensor, name) for name, tensor in sorted(weights.items())],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    ).SerializeToString()


def record(path, widths, rows, epochs=2, parties=("north", "south", "federated"), **instances):
    """A run of random networks on `rows`, with scores, weights and model. Gives it and the weights."""
    members = [(epoch, party) for epoch in range(1, epochs + 1) for party in parties]
    weights = {member: random_weights(widths, seed) for seed, member in enumerate(members)}
    labels = np.arange(len(rows)) % widths[-1]
    with Recorder(path, labels=labels, model=mlp(random_weights(widths, 99)), **instances) as recorder:
        for (epoch, party), each in weights.items():
            role = "global" if party == "federated" else "local"
            recorder.log(epoch, party, role=role, logits=forward(each, rows)[-1], weights=each)
    return read_run(path), weights
