"""Frames: a JSON header and a body of bytes. A party's compact arrays are frames, one after another."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fedvis.errors import FedvisError
from fedvis.run.limits import MAX_COMPRESSION
from fedvis.run.tensors import MAX_HEADER_SIZE

Bytes = NDArray[np.uint8]
ReadBytes = Callable[[int, int], Bytes]  # from a start to a stop
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, zlib.error
_PREFIX = 16  # bytes, for the sizes of the header and the body


def as_bytes(array: NDArray[Any] | bytes) -> Bytes:
    if isinstance(array, bytes):
        return np.frombuffer(array, np.uint8)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def pack_frame(header: Mapping[str, Any], body: Sequence[Bytes]) -> list[Bytes]:
    """Serialise a frame into buffers that are to be written one after another."""
    text = zlib.compress(json.dumps(header, separators=(",", ":")).encode())
    sizes = np.array([len(text), sum(map(len, body))], "<u8")
    return [as_bytes(sizes.tobytes() + text), *body]


@dataclass(frozen=True)
class Frame:
    header: Mapping[str, Any]
    source: ReadBytes
    offset: int  # of the body
    size: int

    def read(self, start: int, count: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Read `count` items from byte `start` of the body on."""
        stop = start + count * np.dtype(dtype).itemsize
        if not 0 <= start <= stop <= self.size:
            raise ValueError("outside the frame")
        return self.source(self.offset + start, self.offset + stop).view(dtype)


def read_frames(source: ReadBytes, size: int) -> Iterator[Frame]:
    position = 0
    while position < size:
        rest = Frame({}, source, position, size - position)
        header_size, body_size = rest.read(0, 2, "<u8").tolist()
        most = min(MAX_COMPRESSION * header_size + 1, MAX_HEADER_SIZE)
        text = zlib.decompressobj().decompress(rest.read(_PREFIX, header_size).data, most)
        position += _PREFIX + header_size + body_size
        if position > size:
            raise ValueError("cut off")
        yield Frame(json.loads(text), source, position - body_size, body_size)


@contextmanager
def decoding(place: str) -> Iterator[None]:
    """Turn whatever malformed frames cause into a `FedvisError`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except _MALFORMED as error:
        raise FedvisError(f"{place} are damaged.") from error
