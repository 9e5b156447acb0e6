"""Matching a checkpoint's tensors to a graph's initializers. An ambiguous match is refused."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from fedvis.errors import FedvisError
from fedvis.inference.graph import Graph
from fedvis.words import listed

Shape = tuple[int, ...]

_COUNTER = "num_batches_tracked"
_EXPORT = (
    "An optimising export transposes weights and folds BatchNorm into the layer before it, so other weights "
    "would score wrongly.\n"
    "Export the model that was trained, in eval mode, with: torch.onnx.export(model, (example,), path, "
    "dynamo=True, optimize=False, external_data=False)"
)
_OWN_FILES = (
    "The graph has no weights that could be replaced: like scikit-learn's, it holds its values in its "
    "operators.\nSave one ONNX file for each party, as in round_1/north.onnx, and open their folder."
)
_NAME_THEM = "Record them with their names, as in a state_dict."
_OTHER_ORDER = (
    f"The weights are a list in another order than the model uses them, and some share a shape.\n{_NAME_THEM}"
)


def match_weights(weights: Mapping[str, NDArray], graph: Graph) -> dict[str, str]:
    """Map the tensors to their names in the model. Each one that affects the scores must find a place."""
    if not weights:
        return {}
    floats = [
        name for name, array in weights.items() if array.dtype.kind == "f" and not name.endswith(_COUNTER)
    ]
    if not floats:
        raise FedvisError("The weights hold no floating-point tensor, so they cannot be put into the model.")
    if not graph.weights:
        raise FedvisError(_OWN_FILES)
    if all(name.isdecimal() for name in floats) and not graph.weights.keys() >= set(floats):
        shapes = {name: weights[name].shape for name in sorted(filter(str.isdecimal, weights), key=int)}
        slots = _match_by_signature(shapes, graph) or _match_by_shape(
            {n: shapes[n] for n in sorted(floats, key=int)}, graph
        )
    else:
        slots = _match_by_name(
            weights, {*graph.initializers, *(graph.signature.state if graph.signature else ())}
        )
    unused = graph.signature.unused if graph.signature else set()
    placed = {name: slots[name] for name in floats if name in slots and not slots[name].endswith(_COUNTER)}
    if lost := [slot for slot in placed.values() if slot not in graph.initializers and slot not in unused]:
        raise FedvisError(f"The model has no place for the weights {listed(lost, 4)}.\n{_EXPORT}")
    for name, slot in slots.items():
        if slot in graph.initializers and not slot.endswith(_COUNTER):
            _check_compatible(name, weights[name], slot, graph)
    return slots


def missing_weights(matched: Collection[str], graph: Graph) -> list[str]:
    """List the model's tensors that affect the scores and are not among those matched.

    A scalar is taken for a constant of the graph, unless the graph's signature says otherwise.
    """
    needed = [name for name, tensor in graph.weights.items() if tensor.dims]
    if signature := graph.signature:
        needed += [
            name for name in signature.state if name in graph.weights or name not in graph.initializers
        ]
        matched = {*matched, *signature.constants, *signature.unused}
    return [name for name in dict.fromkeys(needed) if name not in matched and not name.endswith(_COUNTER)]


def _check_compatible(name: str, tensor: NDArray, slot: str, graph: Graph) -> None:
    initializer = graph.initializers[slot]
    if _squeezed(tensor.shape) != _squeezed(initializer.dims):
        raise FedvisError(
            f'The weight "{name}" has shape {tensor.shape}, but the model wants {tuple(initializer.dims)}. '
            "The weights belong to another model."
        )
    is_fixed = slot not in graph.weights and tensor.dtype.kind in "biu"
    if is_fixed and not np.array_equal(tensor.ravel(), numpy_helper.to_array(initializer).ravel()):
        raise FedvisError(
            f'The tensor "{name}" differs from the model\'s own, and only floating-point ones are replaced.\n'
            "Keep it as floats in the model, or save one ONNX file for each party."
        )


def _match_by_name(checkpoint: Collection[str], known: set[str]) -> dict[str, str]:
    """Match names, apart from one prefix such as "module." that a wrapper gave to all of either side."""

    def prefixes(names: Collection[str]) -> list[str]:
        return sorted({name[: at + 1] for name in names for at, letter in enumerate(name) if letter == "."})

    shifts = [("", ""), *((p, "") for p in prefixes(checkpoint)), *(("", p) for p in prefixes(known))]
    candidates = ({name: add + name.removeprefix(drop) for name in checkpoint} for drop, add in shifts)
    return max(candidates, key=lambda names: len(known.intersection(names.values())))


def _match_by_signature(shapes: Mapping[str, Shape], graph: Graph) -> dict[str, str] | None:
    """Name the values of a whole state_dict by the one order of its modules that their shapes allow."""
    if not graph.signature or len(shapes) != len(graph.signature.state):
        return None
    listed_shapes, (placed, loose) = list(shapes.values()), graph.signature.modules()

    def fits(names: Sequence[str], start: int) -> bool:
        pairs = ((graph.initializers.get(name), listed_shapes[at]) for at, name in enumerate(names, start))
        return all(slot is None or _squeezed(slot.dims) == _squeezed(shape) for slot, shape in pairs)

    orders: dict[int, list[list[str]]] = {0: [[]]}  # at most two for each number of loose modules taken
    for taken in range(len(placed) + len(loose)):
        before, orders = orders, {}
        for count, starts in before.items():
            for sequence, at, after in ((placed, taken - count, count), (loose, count, count + 1)):
                if at < len(sequence) and fits(sequence[at], len(starts[0])):
                    orders[after] = [*orders.get(after, ()), *(order + sequence[at] for order in starts)][:2]
    complete = orders.get(len(loose), [])
    if len(complete) > 1:
        raise FedvisError(f"The weights are a list that fits the model in more than one order.\n{_NAME_THEM}")
    return dict(zip(shapes, complete[0], strict=True)) if complete else None


def _match_by_shape(shapes: Mapping[str, Shape], graph: Graph) -> dict[str, str]:
    """Match a list by shape, and tensors of one shape by the order in which the graph uses them."""
    slots = {name: tuple(tensor.dims) for name, tensor in graph.weights.items() if _is_original(name, graph)}
    # In a list, a counter that was averaged is known only by having no axes.
    counters = sum(node.op_type == "BatchNormalization" for node in graph.proto.graph.node)
    if () in slots.values() and list(shapes.values()).count(()) > counters:
        raise FedvisError(f"The weights are a list with a lone number, whose place is unknown.\n{_NAME_THEM}")
    listed_shapes = {name: _squeezed(shape) for name, shape in shapes.items() if shape}
    wanted = {name: _squeezed(shape) for name, shape in slots.items() if shape}
    if missing := Counter(listed_shapes.values()) - Counter(wanted.values()):
        raise FedvisError(
            f"The model has no place for a listed weight of shape {next(iter(missing))}.\n{_EXPORT}"
        )
    wanted = {name: shape for name, shape in wanted.items() if shape in listed_shapes.values()}
    _refuse_ambiguous(wanted, graph)
    if list(listed_shapes.values()) == list(wanted.values()):
        return dict(zip(listed_shapes, wanted, strict=True))
    by_shape = {shape: name for name, shape in wanted.items()}
    if len(by_shape) < len(wanted):
        raise FedvisError(_OTHER_ORDER)
    return {name: by_shape[shape] for name, shape in listed_shapes.items()}


def _is_original(name: str, graph: Graph) -> bool:
    """Whether a stored tensor is the model's own. An exporter makes up names for those that it derives."""
    if graph.signature:
        return name in graph.signature.state
    return not name.startswith("onnx::") and not name.isdecimal()


def _refuse_ambiguous(wanted: Mapping[str, Shape], graph: Graph) -> None:
    """Refuse where shapes show neither the order of equal tensors nor a square matrix's orientation."""
    if graph.signature or graph.proto.producer_name == "pytorch":
        declared = [
            n for n in (graph.signature.parameters if graph.signature else graph.initializers) if n in wanted
        ]
        used = [name for name in wanted if name in declared]
        if sorted(declared, key=wanted.__getitem__) != sorted(used, key=wanted.__getitem__):
            raise FedvisError(_OTHER_ORDER)
    elif any(len(shape) == 2 and shape[0] == shape[1] for shape in wanted.values()) and graph.may_transpose:
        raise FedvisError(
            "The weights are a list with a square matrix, which the graph may hold transposed.\n"
            "Record them as the graph names and holds them, or save one ONNX file for each party."
        )


def _squeezed(shape: Sequence[int]) -> Shape:
    """Drop a vector's axes of size 1. A matrix keeps them, since moving them comes with a transposition."""
    sizes = tuple(size for size in shape if size != 1)
    return sizes if len(sizes) < 2 else tuple(shape)
