"""What an ONNX file may hold: nothing outside itself, and nothing that grows past a session's limits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from math import inf
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from fedvis.errors import FedvisError

MOST_PIECES = 65_536  # rounds of a Loop, or parts of a split
COUNT_CHECK = "fedvis count check"  # begins the names of the nodes that hold a graph to that
_FLAT = helper.make_tensor("", onnx.TensorProto.INT64, [1], [-1])
_MOST_INLINED = 2 << 20  # bytes that calls of functions add to a graph
_DAMAGED = "The model is not an ONNX file, or is damaged. Export it again."
_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}


def vetted(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise FedvisError(_DAMAGED) from error
    _refuse_outside_parts(model)
    if not all(map(_is_sound, messages(model))):
        raise FedvisError(_DAMAGED)
    if any(isinstance(part, onnx.SparseTensorProto) for part in messages(model)):
        raise FedvisError("The model holds a sparse tensor, which could unpack to any size. Export it dense.")
    if _inlined_bytes(model) > _MOST_INLINED:
        raise FedvisError(
            f"The model's calls of its own functions unfold to more than {_MOST_INLINED >> 20} MB, "
            "which is the limit. Export it without functions."
        )
    return model


def confine(model: onnx.ModelProto) -> None:
    """Change or refuse what would take memory outside the session's arena: text, and lists of tensors."""
    for index, part in enumerate(list(messages(model))):
        if isinstance(part, onnx.AttributeProto) and part.name == "classlabels_strings":
            part.strings[:] = [b"%d" % number for number in range(len(part.strings))]
        elif _is_text(part):
            raise FedvisError(
                "The model computes its scores from text tensors. Export it to work on numbers, "
                "and record text= with its encoding=."
            )
        elif isinstance(part, onnx.GraphProto | onnx.FunctionProto):
            for place in reversed(range(len(part.node))):
                for check in reversed(_count_checks(part.node[place], f"{COUNT_CHECK} {index}.{place}")):
                    part.node.insert(place, check)


def _is_text(part: Message) -> bool:
    if isinstance(part, onnx.AttributeProto):
        return "string" in part.name
    if isinstance(part, onnx.NodeProto):
        return part.op_type.startswith("String")
    return isinstance(part, onnx.TensorProto) and part.data_type == onnx.TensorProto.STRING


def _count_checks(node: onnx.NodeProto, name: str) -> list[onnx.NodeProto]:
    """Rewire `node` to fail where it would list too many tensors. Gives the nodes that must precede it."""
    # Looking past the last row of this table fails. Its rows are empty, so it is free.
    table = helper.make_tensor("", onnx.TensorProto.INT64, [MOST_PIECES + 1, 0], [])
    before: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{name}.{len(before)}"
        before.append(helper.make_node(kind, inputs, [output], output, **attributes))
        return output

    if node.op_type == "Loop":
        for body in (each.g for each in node.attribute if each.g.input):
            add("Gather", add("Constant", value=table), body.input[0].name)
            body.node.extend(before[-2:])
    elif node.op_type == "SplitToSequence":
        for index, given in enumerate(node.input):
            if given:
                looked_up = add("Gather", add("Constant", value=table), add("Shape", given))
                no_shape = add("Reshape", looked_up, add("Constant", value=_FLAT))
                node.input[index] = add("Expand", given, no_shape)  # the same, but only after the check
        return before
    return []


def _inlined_bytes(model: onnx.ModelProto) -> float:
    functions = defaultdict(list)
    for function in model.functions:
        functions[function.domain, function.name].append(function)

    def called_in(part: Message) -> int:
        return sum(size_of(node.domain, node.op_type) for node in nodes_in(part))

    @cache
    def size_of(domain: str, name: str) -> int:
        return sum(each.ByteSize() + called_in(each) for each in functions[domain, name])

    try:
        return called_in(model.graph)
    except RecursionError:
        return inf


def nodes_in(part: Message) -> Iterable[onnx.NodeProto]:
    return (each for each in messages(part) if isinstance(each, onnx.NodeProto))


def messages(message: Message) -> Iterator[Message]:
    """Everything in a model, down to the tensors in the attributes of its subgraphs and functions."""
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from messages(child)


def _is_sound(part: Message) -> bool:
    """What this module reads before ONNX Runtime has checked it."""
    if isinstance(part, onnx.TensorProto):
        try:
            numpy_helper.to_array(part)
        except (ValueError, TypeError, KeyError):
            return False
        return isinstance(part.name, str) and min(part.dims, default=0) >= 0
    texts: list[str | bytes] = []
    for field, value in part.ListFields():
        if field.type == field.TYPE_STRING:
            texts += [value] if isinstance(value, str | bytes) else value
    return all(isinstance(text, str) for text in texts)  # Protobuf gives bytes for what is not UTF-8.


def _refuse_outside_parts(model: onnx.ModelProto) -> None:
    """Opening a run must not read other files, nor load code that the model names."""
    functions = {(function.domain, function.name) for function in model.functions}
    for part in messages(model):
        if isinstance(part, onnx.TensorProto) and (part.data_location or part.external_data):
            raise FedvisError(
                "The model keeps its weights in another file, which fedvis does not follow.\n"
                "Export it as one file; in PyTorch, with external_data=False."
            )
        if isinstance(part, onnx.NodeProto) and part.domain not in _DOMAINS:
            if (part.domain, part.op_type) in functions and not part.domain.startswith("com.microsoft"):
                continue
            raise FedvisError(
                f"The model uses the custom operator {part.domain}.{part.op_type}. "
                "Export it with standard ONNX operators only."
            )
