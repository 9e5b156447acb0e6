"""`Column`: a number or a category for each instance, to slice by."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Column:
    values: NDArray[Any]  # (instances,) numbers, or int32 codes into the categories with -1 for missing
    categories: tuple[str, ...] | None = None

    @classmethod
    def categorical(cls, batches: Iterable[Sequence[Hashable]]) -> "Column":
        """Code values by their names, in sorted order. None, NaN and empty text are missing."""
        seen: dict[Hashable, int] = defaultdict(count().__next__)
        codes = [np.fromiter(map(seen.__getitem__, batch), np.int32, len(batch)) for batch in batches]
        names = [name_of(value) for value in seen]
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)
        ordered = np.array(["", *names], object)[np.append(0, order + 1)]
        is_new = ordered[1:] != ordered[:-1]
        recode, categories = np.empty(len(names), np.int32), tuple(ordered[1:][is_new].tolist())
        recode[order] = np.cumsum(is_new) - 1
        return cls(recode[np.concatenate(codes)] if codes else recode, categories)

    def as_categorical(self) -> "Column":
        return Column.categorical([self.values.tolist()]) if self.categories is None else self

    @cached_property
    def group_codes(self) -> NDArray[np.int32]:
        """Number the different values from 0 on. Each missing one gets a number of its own."""
        missing = np.isnan(self.values) if self.categories is None else self.values < 0
        distinct, inverse = np.unique(self.values[~missing], return_inverse=True)
        codes = np.empty(len(missing), np.int32)
        codes[~missing], codes[missing] = inverse, len(distinct) + np.arange(np.count_nonzero(missing))
        return codes


def name_of(value: object) -> str:
    """Convert a value to text, which is empty if the value is missing."""
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas, without importing it
        return ""
    return str(value).encode(errors="replace").decode()
