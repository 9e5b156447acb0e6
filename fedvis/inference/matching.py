"""Which of a checkpoint's tensors goes where in a graph."""

from collections import Counter
from collections.abc import Mapping

from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.words import listed

Shape = tuple[int, ...]

_EXPORT = (
    "An optimising export folds BatchNorm into the layer before it, so other weights would score wrongly.\n"
    "Export the model that was trained, in eval mode, with: torch.onnx.export(model, (example,), path, "
    "dynamo=True, optimize=False, external_data=False)"
)
_OWN_FILES = (
    "The graph has no weights that could be replaced: like scikit-learn's, it holds its values in its "
    "operators.\nSave one ONNX file for each party, as in round_1/north.onnx, and open their folder."
)


def places(weights: Mapping[str, NDArray], slots: Mapping[str, Shape]) -> dict[str, str]:
    """Map each tensor that affects the scores to a name in `slots`, the graph's weights in order of use.

    Every such tensor must find a place. Counters need none.
    """
    shapes = {
        name: tensor.shape
        for name, tensor in weights.items()
        if tensor.dtype.kind == "f" and not name.endswith("num_batches_tracked")
    }
    if weights and not shapes:
        raise FedvisError("The weights hold no floating-point tensor, so they cannot be put into the model.")
    if shapes and not slots:
        raise FedvisError(_OWN_FILES)
    unnamed = all(name.isdecimal() for name in shapes) and not shapes.keys() <= slots.keys()
    found = _by_order(shapes, slots) if unnamed else _by_name(shapes, slots)
    for name, slot in found.items():
        if _squeezed(shapes[name]) != _squeezed(slots[slot]):
            raise FedvisError(
                f'The weight "{name}" has shape {shapes[name]}, but the model wants {slots[slot]}. '
                "The weights belong to another model."
            )
    return found


def _by_name(shapes: Mapping[str, Shape], slots: Mapping[str, Shape]) -> dict[str, str]:
    """Match names, apart from one prefix such as "module." that a wrapper gave to all of either side."""

    def prefixes(names: Mapping[str, Shape]) -> set[str]:
        return {name[: at + 1] for name in names for at, letter in enumerate(name) if letter == "."}

    shifts = [
        ("", ""),
        *((p, "") for p in sorted(prefixes(shapes))),
        *(("", p) for p in sorted(prefixes(slots))),
    ]
    tries = ({name: add + name.removeprefix(drop) for name in shapes} for drop, add in shifts)
    found = max(tries, key=lambda names: len(slots.keys() & names.values()))
    if unused := [name for name, slot in found.items() if slot not in slots]:
        raise FedvisError(f"The model has no place for the weights {listed(unused, 4)}.\n{_EXPORT}")
    return found


def _by_order(shapes: Mapping[str, Shape], slots: Mapping[str, Shape]) -> dict[str, str]:
    """Match a list by shape, and tensors of one shape by the order in which the graph uses them."""
    # In a list, a counter that was averaged is known only by having no axes.
    given = {name: _squeezed(shapes[name]) for name in sorted(shapes, key=int) if shapes[name]}
    wanted = {name: _squeezed(shape) for name, shape in slots.items() if shape}
    if missing := Counter(given.values()) - Counter(wanted.values()):
        raise FedvisError(
            f"The model has no place for a listed weight of shape {next(iter(missing))}.\n{_EXPORT}"
        )
    wanted = {name: shape for name, shape in wanted.items() if shape in given.values()}
    if list(given.values()) == list(wanted.values()):
        return dict(zip(given, wanted, strict=True))
    by_shape = {shape: name for name, shape in wanted.items()}
    if len(by_shape) < len(wanted):
        raise FedvisError(
            "The weights are a list in another order than the model uses them, and some share a shape.\n"
            "Record them with their names, as in a state_dict."
        )
    return {name: by_shape[shape] for name, shape in given.items()}


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
