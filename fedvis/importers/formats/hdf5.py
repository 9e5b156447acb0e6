"""HDF5 in any layout. Nothing that points outside the file is followed."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array, check_size, plain
from fedvis.importers.files import File
from fedvis.importers.words import natural

_DEEPEST = 32
_BEST_COMPRESSION = 2_000  # gzip reaches 1,032 to 1
_SMALL = 2**26  # bytes that are read without asking whether the file really holds them


def read(file: File) -> Iterator[Array]:
    handle = file.handles.enter_context(h5py.File(file.location, "r", locking=False))
    yield from _walk(handle, file.path, (), file)


def _walk(group: h5py.Group, path: tuple[str, ...], above: tuple[Any, ...], file: File) -> Iterator[Array]:
    if "pandas_type" in group.attrs:
        raise FedvisError(
            f"{file.location} is in pandas' own HDF5 layout. Save it with to_parquet or to_csv."
        )
    yield from _attributes(group, path)
    for name in sorted(group, key=lambda name: natural(str(name))):
        where = (*path, str(name))
        if group.get(name, getclass=True, getlink=True) is not h5py.HardLink:
            file.account.leave_out("/".join(where), "a link, which is never followed")
        elif isinstance(node := group[name], h5py.Dataset):
            yield from _dataset(node, where, file)
        elif isinstance(node, h5py.Group) and node.id not in above and len(above) < _DEEPEST:
            yield from _walk(node, where, (*above, group.id), file)


def _dataset(dataset: h5py.Dataset, path: tuple[str, ...], file: File) -> Iterator[Array]:
    where = "/".join(path)
    if dataset.is_virtual or dataset.external:
        raise FedvisError(f"{file.location}: {where} is stored in other files, which are never followed.")
    if dataset.shape is None:
        return
    check_size(f"{file.location}: {where}", dataset.shape, dataset.dtype.itemsize)
    stored = min(dataset.id.get_storage_size(), file.location.stat().st_size)
    if dataset.nbytes > max(_SMALL, stored * _BEST_COMPRESSION):
        raise FedvisError(
            f"{file.location}: {where} declares the shape {dataset.shape}, but was never filled."
        )
    axes = _axes(dataset)
    for field in dataset.dtype.names or (None,):
        dtype = dataset.dtype if field is None else dataset.dtype[field]
        is_text = h5py.check_string_dtype(dtype.base) is not None
        if not is_text and dtype.base.kind not in "biuf":
            file.account.leave_out(where, "neither numbers nor text")
            continue
        yield Array(
            path if field is None else (*path, field),
            dataset.shape + dtype.shape,
            is_text,
            lambda field=field: plain(np.asarray(dataset[()] if field is None else dataset[field]), where),  # type: ignore[misc]
            axes=axes,
        )
    yield from _attributes(dataset, path)


def _attributes(node: h5py.HLObject, path: tuple[str, ...]) -> Iterator[Array]:
    for name in node.attrs:
        if str(name).startswith("_") or (str(name).isupper() and len(name) > 1) or name in ("axes", "dims"):
            continue  # the format's own
        values = np.asarray(node.attrs[name])
        if values.dtype.kind in "biufSU" or (values.size and isinstance(values.flat[0], str | bytes)):
            yield Array.of((*path, str(name)), values)


def _axes(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    for key in ("DIMENSION_LABELS", "axes", "dims"):
        if key in dataset.attrs:
            names = (
                ",".join(map(str, plain(np.atleast_1d(dataset.attrs[key]), key))).replace(",", " ").split()
            )
            if len(names) == dataset.ndim:
                return tuple(names)
    return None
