"""A model's weights as one byte string in the safetensors layout, read without that library."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.limits import MOST

DTYPES = {"BOOL": np.dtype(bool), "C64": np.dtype("<c8")} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
MAX_HEADER_SIZE = 64 << 20


def dtype_code(tensor: NDArray[Any]) -> str:
    """The key in `DTYPES` of a tensor that `pack` has taken."""
    return _CODES[tensor.dtype.newbyteorder("<")]


def pack(tensors: Mapping[str, NDArray[Any]], place: str) -> list[NDArray[np.uint8]]:
    """Serialise `tensors` into buffers that are to be written one after another."""
    header, buffers, end = {}, [], 0
    for name, tensor in tensors.items():
        dtype = tensor.dtype.newbyteorder("<")
        if dtype not in _CODES:
            raise FedvisError(f'{place}: the weight "{name}" is not an array of numbers ({tensor.dtype}).')
        buffers.append(np.ascontiguousarray(tensor, dtype).reshape(-1).view(np.uint8))
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _CODES[dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *buffers]


class _TensorInfo(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int
    stop: int


class Weights(Mapping[str, NDArray[Any]]):
    """Packed weights in logged order. Each tensor is read when it is asked for."""

    def __init__(self, read: Callable[[int, int], NDArray[np.uint8]], size: int, place: str) -> None:
        self._read = read
        body = 8 + int.from_bytes(read(0, min(8, size)).tobytes(), "little")
        header = read(8, body).tobytes() if body <= min(size, MAX_HEADER_SIZE) else b""
        try:
            self._infos = {
                name: _tensor_info(entry, body, size) for name, entry in json.loads(header).items()
            }
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise FedvisError(f"{place}: the table of its weights is damaged.") from error

    def __getitem__(self, name: str) -> NDArray[Any]:
        info = self._infos[name]
        return self._read(info.start, info.stop).view(info.dtype).reshape(info.shape)

    def __contains__(self, name: object) -> bool:
        return name in self._infos

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)


def _tensor_info(entry: Mapping[str, Any], body: int, size: int) -> _TensorInfo:
    dtype, shape = DTYPES[entry["dtype"]], tuple(entry["shape"])
    start, stop = entry["data_offsets"]
    if len(shape) > 32 or not all(type(n) is int and n >= 0 for n in (*shape, start, stop)):
        raise ValueError("not a size")
    if math.prod(n or 1 for n in shape) > MOST["bytes in one array"]:  # even if an empty axis makes it 0
        raise ValueError("too large")
    if body + stop > size or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("the sizes disagree")
    return _TensorInfo(dtype, shape, body + start, body + stop)
