"""Guarded access to an untrusted HDF5 file: no other file is touched, and every declared size is checked.

It uses h5py's low-level calls, which open an object several times faster than the high-level ones.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s, h5t, h5z
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.epochs import StaleRead
from fedvis.run.limits import check_compression, check_unpacked
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.heap import REFERENCE, GlobalHeap, HeapCheckingFile, chunked_references
from fedvis.run.texts import BATCH, Texts

KINDS = {  # numpy's letters for each, with S for any text
    "numbers": "fiub",
    "whole numbers": "iub",
    "text": "S",
    "names": "Siu",
    "values": "Sfiub",
    "records": "V",
}
MAX_SOFT_LINKS = 8
CHUNK_COST = 2048  # bytes that HDF5 keeps for each chunk of a read, stored or not
_COMPRESSORS = (h5z.FILTER_DEFLATE, h5z.FILTER_LZF, h5z.FILTER_SZIP)
_DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, ArithmeticError, IndexError)


@contextmanager
def opened(source: FileRef) -> Iterator["Group"]:
    """Yield the root group. Reading through a file object, HDF5 takes no lock that could stop a writer."""
    with source.opened() as file:
        visit = OpenFile(source, file)
        try:
            with h5py.File(HeapCheckingFile(file, visit.heap), "r") as hdf5:
                visit.base = hdf5.userblock_size
                yield Group(h5g.open(hdf5.id, b"/"), "", visit)
        except (FedvisError, PermissionError):  # On Windows, a writer's lock stops readers.
            raise
        except MemoryError as error:
            raise FedvisError(f"{source.label} holds an array that does not fit into memory.") from error
        except _DAMAGE as error:
            raise FedvisError(f"{source.label} {_diagnosis(str(error))}") from error
        finally:
            visit.heap.collection.cache_clear()


def root_attribute(source: FileRef, name: str) -> str:
    """Read an attribute of the root as text. It is empty if it is absent or the file cannot be read."""
    with suppress(FedvisError, StaleRead), opened(source) as root:
        return root.word(name)
    return ""


def _diagnosis(error: str) -> str:
    if "signature not found" in error:
        return "is not an HDF5 file, so it is not a run."
    if "truncated file" in error:
        return "is cut off: it is shorter than its own header says.\nCopy or download it again."
    if any(sign in error for sign in ("plugin", "is not registered", "can't open directory")):
        return "is compressed with a filter that h5py lacks.\nWrite it again with gzip, lzf or none."
    return f"is damaged: {error}."


class OpenFile:
    """One opening of a file. All that it decompresses shares one budget, so many arrays cannot evade it."""

    def __init__(self, source: FileRef, file: BinaryIO) -> None:
        self.source, self.file_size, self.spent = source, file.seek(0, 2), 0
        self.heap = GlobalHeap(file, partial(self.spend, f"{source.label}: its text"))
        self.base = 0  # the size of the user block, from which addresses in the file count

    def spend(self, place: str, size: int) -> None:
        self.spent += size
        check_compression(place, self.spent, self.file_size)


@dataclass(frozen=True)
class Node:
    id: Any
    name: str  # the path within the file; empty for the root
    visit: OpenFile

    @property
    def source(self) -> FileRef:
        return self.visit.source

    @property
    def place(self) -> str:
        return f"{self.source.label}: {self.name or '/'}"

    def attribute(self, name: str) -> list[str] | None:
        """Read the values of an attribute as text, or return None if it is absent."""
        if not h5a.exists(self.id, name.encode()):
            return None
        attribute = h5a.open(self.id, name.encode())
        if attribute.shape is None or _kind(attribute.dtype) not in KINDS["values"]:
            raise FedvisError(f'{self.place}: the attribute "{name}" holds neither text nor numbers.')
        self.visit.spend(self.place, math.prod(attribute.shape) * attribute.dtype.itemsize)
        values = np.zeros(attribute.shape, attribute.dtype)
        attribute.read(values)
        return [name_of(value) for value in values.reshape(-1).tolist()]

    def word(self, name: str) -> str:
        """Read an attribute as one string, which is empty if the attribute is absent."""
        return " ".join(self.attribute(name) or ())


class Group(Node):
    @cached_property
    def members(self) -> set[bytes]:
        names: set[bytes] = set()
        self.id.links.iterate(names.add)
        return names

    def group(self, name: str | bytes) -> "Group | None":
        member = self._member(name, h5g.GroupID, "a group")
        return Group(member.id, member.name, self.visit) if member else None

    def dataset(self, name: str | bytes, kind: str, *dimensions: int) -> "Array | None":
        """Open a dataset, if present, and check its `kind` (a key of `KINDS`) and its number of axes."""
        if not (member := self._member(name, h5d.DatasetID, "a dataset")):
            return None
        array = Array(member.id, member.name, self.visit)
        array.check(kind, dimensions)
        return array

    def json(self, name: str) -> dict[str, Any]:
        """Parse the object in a dataset of JSON text. It is empty if the dataset is absent."""
        array = self.dataset(name, "text", 0)
        try:
            value = json.loads(array.strings()[0]) if array else {}
        except (json.JSONDecodeError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise FedvisError(f"{self.source.label}: {self.name}/{name} must hold one JSON object.")
        return value

    def _member(self, name: str | bytes, id_type: type, what: str) -> Node | None:
        name = name.encode() if isinstance(name, str) else name
        if name not in self.members:
            return None
        path = f"{self.name}/{name_of(name)}"
        member = Node(_follow(self.id, name, f"{self.source.label}: {path}"), path, self.visit)
        if not isinstance(member.id, id_type):
            raise FedvisError(f"{member.place} must be {what}.")
        return member


def _follow(group: Any, name: bytes, place: str) -> Any:
    """Open a member one link at a time, since a soft link may lead through an external one."""
    steps, soft = [name], 0
    while steps:
        step = steps.pop()
        kind = group.links.get_info(step).type if isinstance(group, h5g.GroupID) else None
        if kind == h5l.TYPE_HARD:
            group = h5o.open(group, step)
        elif kind == h5l.TYPE_SOFT and soft < MAX_SOFT_LINKS:
            soft += 1
            target = group.links.get_val(step)
            steps += [part for part in reversed(target.split(b"/")) if part not in (b"", b".")]
            group = h5g.open(group, b"/") if target.startswith(b"/") else group
        elif kind in (h5l.TYPE_SOFT, None):
            raise FedvisError(f"{place} is a link that leads nowhere.")
        else:
            raise _points_outside(place, "an external link")
    return group


def _points_outside(place: str, how: str) -> FedvisError:
    return FedvisError(
        f"{place} points to another file ({how}), and fedvis reads only the file it is given.\n"
        "Copy the data into the run."
    )


def _kind(dtype: np.dtype[Any]) -> str:
    return "S" if h5py.check_string_dtype(dtype) else dtype.kind


class Array(Node):
    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.id.shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.id.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_text(self) -> bool:
        return _kind(self.dtype) == "S"

    def check_axes(self, dimensions: tuple[int, ...]) -> None:
        if self.shape is None or (dimensions and len(self.shape) not in dimensions):
            wanted = " or ".join(map(str, dimensions))
            raise FedvisError(f"{self.place} has the shape {self.shape}, but its axes must number {wanted}.")

    def check(self, kind: str, dimensions: tuple[int, ...]) -> None:
        creation = self.id.get_create_plist()
        layout = creation.get_layout()
        if layout == h5d.VIRTUAL:  # Before the shape is asked for, which can open the other files.
            raise _points_outside(self.place, "a virtual dataset")
        if creation.get_external_count():
            raise _points_outside(self.place, "external storage")
        self.check_axes(dimensions)
        if _kind(self.dtype) not in KINDS[kind] and 0 not in self.shape:
            held = "text" if self.is_text else self.dtype
            raise FedvisError(f"{self.place} holds {held}, but it must hold {kind}.")
        shape, itemsize = [n or 1 for n in self.shape], self.dtype.itemsize
        size = math.prod(shape) * itemsize
        if layout == h5d.CHUNKED:
            # HDF5 unpacks a chunk to its end, whatever its shape. Each round would multiply that by 1,000.
            if sum(creation.get_filter(i)[0] in _COMPRESSORS for i in range(creation.get_nfilters())) > 1:
                raise FedvisError(f"{self.place} is compressed twice over. Write it again with one method.")
            chunk = creation.get_chunk()
            chunks = math.prod(-(-whole // part) for whole, part in zip(shape, chunk, strict=True))
            size = max(size, math.prod(chunk) * itemsize, chunks * CHUNK_COST)
        check_unpacked(self.place, size, self.visit.file_size)

    def read(self) -> NDArray[Any]:
        values = np.zeros(self.shape, self.dtype)
        self.visit.spend(self.place, values.nbytes)
        if values.size:
            self.id.read(h5s.ALL, h5s.ALL, values)
        return values

    def strings(self) -> list[str]:
        if self.dtype.kind == "O":
            return list(self.texts())
        values = self.read().reshape(-1).tolist()
        if self.is_text:
            return [value.decode(errors="replace") for value in values]
        return [str(value) for value in values]

    def texts(self) -> Texts:
        return Texts.joined(self.text_batches())

    def text_batches(self) -> Iterator[Texts]:
        """Read text of at most one axis in batches."""
        if self.dtype.kind == "S":
            yield from map(Texts.of_padded, self.batches())
        elif (references := self._references()) is None:
            yield Texts.of_bytes(self.read().reshape(-1).tolist())
        else:
            for start in range(0, len(references), 4 * BATCH):
                yield self.visit.heap.texts(references[start : start + 4 * BATCH], self.visit.base)

    def _references(self) -> NDArray[Any] | None:
        """Read the heap references of variable-length strings, or return None for a compact dataset."""
        size = math.prod(self.shape) * REFERENCE.itemsize
        if self.id.get_storage_size() == size and (offset := self.id.get_offset()):
            return np.frombuffer(self.visit.heap.bytes_at(offset, size), REFERENCE)
        dataset = h5py.Dataset(self.id, readonly=True)
        return chunked_references(dataset) if dataset.chunks and size else None

    def batches(self) -> Iterator[NDArray[Any]]:
        """Read a long array of one axis in batches."""
        dataset = h5py.Dataset(self.id, readonly=True)
        step = max(BATCH, (dataset.chunks or (0,))[0])
        return (dataset[start : start + step] for start in range(0, self.shape[0], step))

    def later(self) -> "LazyArray":
        """Return a handle on this array of numbers that outlives the open file."""
        plain = self.id.get_type() == h5t.py_create(self.dtype) and self.id.get_storage_size() == self.nbytes
        offset = self.id.get_offset() if plain else None
        if offset is not None and offset + self.nbytes > self.visit.file_size:
            raise FedvisError(f"{self.place} is cut off: it reaches beyond the end of the file.")
        return LazyArray(self.source, self.name, self.shape, self.dtype, offset)


@contextmanager
def reopen_dataset(source: FileRef, name: str) -> Iterator[Array]:
    """Open a dataset that was checked before. The file's signature vouches that it is the same."""
    with opened(source) as root:
        yield Array(h5o.open(root.id, name.encode()), name, root.visit)


@dataclass(frozen=True)
class LazyArray:
    source: FileRef
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int | None  # where its bytes lie in the file, if they lie there just as numpy holds them

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Read the rows from `start` to `stop`, in native byte order."""
        stop = self.shape[0] if stop is None else stop
        native = self.dtype.newbyteorder("=")
        if self.offset is None:
            with reopen_dataset(self.source, self.name) as array:
                return h5py.Dataset(array.id, readonly=True)[start:stop].astype(native, copy=False)
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self.read_into(rows, start)
        return rows.astype(native, copy=False)

    def read_block(self, rows: Sequence[int], start: int, stop: int) -> NDArray[Any]:
        """Read a stretch of the second axis, in some rows."""
        if self.offset is None:
            with reopen_dataset(self.source, self.name) as array:
                block = h5py.Dataset(array.id, readonly=True)[min(rows) : max(rows) + 1, start:stop]
            return block[np.subtract(rows, min(rows))]
        block = np.empty((len(rows), stop - start, *self.shape[2:]), self.dtype)
        skipped = start * math.prod(self.shape[2:]) * self.dtype.itemsize
        for row, part in zip(rows, block, strict=True):
            self.source.read_into(part, self.offset_of(row) + skipped)
        return block

    def read_into(self, out: NDArray[Any], start: int) -> None:
        """Read rows straight from the disk. `out` has this array's type, and the offset is known."""
        self.source.read_into(out, self.offset_of(start))

    def offset_of(self, row: int) -> int:
        assert self.offset is not None
        return self.offset + row * math.prod(self.shape[1:]) * self.dtype.itemsize
