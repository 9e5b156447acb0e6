"""The datasets of scores, values and log-odds: a row for each party, or only each party's span of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.kernels.threads import CHUNK, parallel_chunks
from fedvis.run.epochs import Span, StaleRead
from fedvis.run.scores import narrow
from fedvis.run.storage.hdf5 import Array, LazyArray
from fedvis.run.storage.hdf5_writer import preallocate

_WORTH_SPANS = 1 << 16  # values that are saved. Below that, the plain matrix is kinder to other programs.


@dataclass(frozen=True)
class LayerDataset:
    array: LazyArray
    rows: Mapping[str, int]  # by party
    size: int  # instances
    spans: Sequence[Span] | None = None  # If so, the array holds them one after another.
    starts: Sequence[int] = ()  # of those in the array

    @classmethod
    def open(cls, array: Array, parties: Sequence[str], size: int) -> "LayerDataset | None":
        """Return None if the array does not have a row of `size` instances for each party."""
        rows = {name: row for row, name in enumerate(parties)}
        if (bounds := array.attribute("spans")) is None:
            return cls(array.later(), rows, size) if array.shape[:2] == (len(parties), size) else None
        if len(bounds) == 2 * len(parties) and all(bound.isdecimal() for bound in bounds):
            spans = [
                Span(int(start), int(stop)) for start, stop in zip(bounds[::2], bounds[1::2], strict=True)
            ]
            *starts, total = accumulate((span.size for span in spans), initial=0)
            if total == array.shape[0] and all(span.start <= span.stop <= size for span in spans):
                return cls(array.later(), rows, size, spans, starts)
        raise FedvisError(f'{array.place}: "spans" must give each party its share of these instances.')

    @property
    def axes(self) -> tuple[int, ...]:
        """The shape of what one party has for one instance."""
        return self.array.shape[2 if self.spans is None else 1 :]

    def span(self, name: str) -> Span:
        return Span(0, self.size) if self.spans is None else self.spans[self.rows[name]]

    def offset_of(self, name: str) -> int:
        return self.array.offset_of(self.rows[name] if self.spans is None else self.starts[self.rows[name]])

    def read_exactly(self, name: str) -> NDArray[Any]:
        """Read a party's span in the type in which it is stored."""
        row = self.rows[name]
        if self.spans is None:
            return self.array.read(row, row + 1)[0]
        return self.array.read(self.starts[row], self.starts[row] + self.spans[row].size)

    def read(self, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        """Fill (parties, instances, ...) `out` from the instance `first` on.

        Sites add their instances at the end. So an older epoch has not scored them, and an older snapshot
        ends before them.
        """
        if any(name not in self.rows for name in names):
            raise StaleRead
        rows = [self.rows[name] for name in names]
        if self.spans is not None:
            for row, own in zip(rows, out, strict=True):
                part = self.spans[row].within(first, len(own))
                part.blank_around(own, first)
                if part.size:
                    start = self.starts[row] + part.start - self.spans[row].start
                    narrow_last(self.array.read(start, start + part.size), part.cut(own, first))
        elif (first, out.shape[1]) == (0, self.size):
            self._read_whole(rows, out)
        else:
            part = Span(0, self.size).within(first, out.shape[1])
            out[:, part.size :] = np.nan
            if part.size:
                narrow_last(self.array.read_block(rows, *part), out[:, : part.size])

    def _read_whole(self, rows: list[int], out: NDArray[np.float32]) -> None:
        array, done = self.array, 0
        as_stored = array.dtype == np.float32 and array.shape[1:] == out.shape[1:]
        for _, neighbours in groupby(row - i for i, row in enumerate(rows)):
            first, count = rows[done], len(list(neighbours))
            block = out[done : done + count]
            if as_stored and array.offset is not None:
                _read_in_parallel(array, first, block)
            else:
                narrow_last(array.read(first, first + count), block)
            done += count


def _read_in_parallel(array: LazyArray, first: int, out: NDArray[np.float32]) -> None:
    """Share out several large rows. The recorder reads one at a time, and so starts no thread."""
    flat, offset = out.reshape(-1), array.offset_of(first)
    chunk = max(len(flat), 1) if len(out) == 1 else 5 * CHUNK
    parallel_chunks(
        lambda a, b: array.source.read_into(flat[a:b], offset + a * flat.itemsize), len(flat), chunk
    )


def narrow_last(stored: NDArray[Any], out: NDArray[np.float32]) -> None:
    """Round to float32. With two classes, keep only the last column of a stored axis of classes."""
    narrow(stored[..., -1] if stored.ndim > out.ndim else stored, out)


def lay_out_layer(group: h5py.Group, name: str, spans: Sequence[Span | None], shape: tuple[int, ...]) -> None:
    """Make the hole for a layer whose whole rows have this shape. None is a party that lacks the layer."""
    total, whole = sum(span.size for span in spans if span), shape[0] * sum(map(bool, spans))
    if 2 * total > whole or (whole - total) * math.prod(shape[1:]) < _WORTH_SPANS:
        preallocate(group, name, (len(spans), *shape), np.float32)
    else:
        preallocate(group, name, (total, *shape[1:]), np.float32)
        group[name].attrs["spans"] = [span or Span(0, 0) for span in spans]
