"""What a painter draws and what the pointer can hit, in pixels from the top left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import Query
from fedvis.view.state import Action

Colour = tuple[int, int, int, int]
Point = tuple[float, float]


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @staticmethod
    def around(x: float, y: float, reach: float) -> Rect:
        return Rect(x - reach, y - reach, x + reach, y + reach)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x < self.right and self.top <= y < self.bottom

    def meets(self, other: Rect) -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def inset(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> Rect:
        """Shrink by these margins, but never below one pixel."""
        x, y = self.left + left, self.top + top
        return Rect(x, y, max(self.right - right, x + 1), max(self.bottom - bottom, y + 1))

    def grown(self, by: float) -> Rect:
        return self.inset(-by, -by, -by, -by)

    def fitted(self, width: float, height: float) -> Rect:
        """Give the largest rectangle of these proportions, from the same top left corner."""
        zoom = min(self.width / width, self.height / height)
        return self.inset(right=self.width - zoom * width, bottom=self.height - zoom * height)

    def cell(self, row: int, column: int, rows: int, columns: int, gap: float = 0) -> Rect:
        """Give one cell of an even grid."""
        width, height = (self.width + gap) / columns, (self.height + gap) / rows
        x, y = self.left + column * width, self.top + row * height
        return Rect(x, y, x + max(width - gap, 1), y + max(height - gap, 1))

    def squarest_grid(self, cells: int) -> tuple[int, int]:
        """Give the rows and columns of the grid that has room for the largest squares."""
        grids = [(-(-cells // columns), columns) for columns in range(cells, 0, -1)]
        return max(grids, key=lambda grid: min(self.height / grid[0], self.width / grid[1]))

    def row_middles(self, rows: int) -> list[float]:
        return [self.top + (row + 0.5) * self.height / rows for row in range(rows)]

    def column_middles(self, columns: int) -> list[float]:
        return [self.left + (column + 0.5) * self.width / columns for column in range(columns)]

    def locate(self, x: float, y: float, rows: int, columns: int) -> tuple[int, int]:
        """Give the row and column of the cell that holds a point."""
        row, column = int((y - self.top) / self.height * rows), int((x - self.left) / self.width * columns)
        return min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)


@dataclass(frozen=True)
class Box:
    rect: Rect
    fill: Colour | None
    edge: Colour | None
    rounding: float
    width: float


@dataclass(frozen=True)
class Line:
    points: tuple[Point, ...]
    colour: Colour
    width: float


@dataclass(frozen=True)
class DashedLine(Line):
    """Only figures have these. A painter that knows no dashes draws a plain line."""

    dashes: tuple[float, ...]  # the lengths that are drawn and skipped in turn


@dataclass(frozen=True)
class Shape:
    """A shape is a filled polygon. On a screen it must be convex."""

    points: tuple[Point, ...]
    colour: Colour


@dataclass(frozen=True)
class Dot:
    centre: Point
    radius: float
    fill: Colour | None
    edge: Colour | None


@dataclass(frozen=True)
class Label:
    rect: Rect  # exactly what the text takes up
    text: str
    size: float
    colour: Colour
    bold: bool
    upright: bool  # reads from the bottom up


@dataclass(frozen=True, eq=False)
class Raster:
    rect: Rect
    image: NDArray[np.float32]  # (rows, columns, 4) RGBA from 0 to 1, the top row first
    opacity: float


# No mark is a tuple: tuples of different kinds would be compared field by field, a number with a point.
Mark = Box | Line | Shape | Dot | Label | Raster
Step = Action | Query[Action]  # a query runs off the frame thread, and its result is then applied


@dataclass(frozen=True, eq=False)
class Target:
    """A target says what the pointer can do in a rectangle."""

    rect: Rect
    tip: str | Query[str] | None = None  # its first line is a heading
    click: Step | None = None
    shift_click: Step | None = None
    right_click: Step | None = None
    double_click: Step | None = None
    drag: Callable[[Point, Point], Action] | None = None  # from where the drag began to where it is
    lights: Any = None  # shown by every scene that has a `light` while the pointer is here
    outlined: bool = True


@dataclass(frozen=True, eq=False)
class Region:
    """A region finds its targets by position, where they are too many to list, as in a heatmap."""

    rect: Rect
    at: Callable[[float, float], Target | None]


@dataclass(frozen=True, eq=False)
class Scene:
    width: float
    height: float  # may exceed the room that it was offered; it then scrolls
    marks: tuple[Mark, ...]
    targets: tuple[Target | Region, ...] = ()
    lights: tuple[Callable[[Any], tuple[Mark, ...]], ...] = ()
    buttons: frozenset[int] = frozenset()  # their places in `marks`; a picture leaves them out

    @property
    def nbytes(self) -> int:
        """This estimate for the cache counts rasters twice, for the result that their targets hold."""
        rasters = sum(2 * mark.image.nbytes for mark in self.marks if isinstance(mark, Raster))
        return rasters + 600 * (len(self.marks) + len(self.targets))

    @property
    def texts(self) -> list[str]:
        return [mark.text for mark in self.marks if isinstance(mark, Label)]

    def hit(self, x: float, y: float, *handlers: str) -> Target | None:
        """Find the topmost target at a point that has one of these fields of `Target` set."""
        for candidate in reversed(self.targets):
            if candidate.rect.holds(x, y):
                target = candidate.at(x, y) if isinstance(candidate, Region) else candidate
                if target and any(getattr(target, handler) is not None for handler in handlers):
                    return target
        return None
