"""Writing HDF5 files."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t
from numpy.typing import DTypeLike, NDArray

from fedvis.run.storage.disk import write_all

FORMAT = 2


class _DeferredErrorFile(io.FileIO):
    """Hides a failed write from HDF5, which cannot close a file after one and may crash the process."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            write_all(super(), data)  # type: ignore[arg-type]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def edit_hdf5(path: Path, mode: str) -> Iterator[h5py.File]:
    """Open a temporary file that nobody reads yet for writing. The mode is h5py's "w" or "r+"."""
    with _DeferredErrorFile(path, "w+" if mode == "w" else "r+") as file:
        try:
            with h5py.File(file, mode, libver=("v108", "v110")) as hdf5:
                yield hdf5
        finally:
            if file.failure:
                raise file.failure


def write_header(file: h5py.File, identity: str, *, finished: bool, interruption: str | None = None) -> str:
    """Write the attributes of the root, and return the file's new edition."""
    edition = token_hex(8)
    file.attrs["fedvis_format"] = FORMAT
    file.attrs["id"] = fixed_strings(identity)
    file.attrs["edition"] = fixed_strings(edition)
    file.attrs["finished"] = int(finished)
    file.attrs.pop("interruption", None)
    if interruption:
        file.attrs["interruption"] = fixed_strings(interruption)
    return edition


def mark_compact(file: h5py.File, compact: bool) -> None:
    if compact:
        file.attrs["compact"] = 1


def fixed_strings(strings: str | Sequence[str]) -> NDArray[np.bytes_]:
    """Encode text as HDF5 strings of a fixed length, which are the quickest to read."""
    encoded = np.array(strings.encode() if isinstance(strings, str) else [s.encode() for s in strings], "S")
    return encoded.astype(h5py.string_dtype("utf-8", encoded.itemsize))


def link_name(name: str) -> str:
    """Spell any name as that of a member of a group."""
    return name.replace("%", "%25").replace("/", "%2F") if name != "." else "%2E"


def write_json(group: h5py.Group, name: str, value: Any) -> None:
    group.pop(name, None)
    if value:
        group[name] = fixed_strings(json.dumps(value))


def preallocate(group: h5py.Group, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Create a dataset as a hole in a sparse file, so that it takes no disk until it is filled."""
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5d.FILL_TIME_NEVER)
    kind = h5t.py_create(np.dtype(dtype))
    h5d.create(group.id, name.encode(), kind, h5s.create_simple(shape), creation)
