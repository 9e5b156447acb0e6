"""What a chart draws on: marks and targets are collected into a `Scene`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from fedvis.plot import text_metrics
from fedvis.plot.colours import PartyStyle, Theme, faded
from fedvis.plot.scene import (
    Box,
    Colour,
    Dot,
    Label,
    Line,
    Mark,
    Point,
    Raster,
    Rect,
    Region,
    Scene,
    Shape,
    Step,
    Target,
)
from fedvis.plot.text_metrics import LINE, shortened, wrapped
from fedvis.run import Role

SMALL, NORMAL = 11, 12
_FEW_LINES = 64
_ALIGN = {"left": 0.0, "top": 0.0, "centre": 0.5, "middle": 0.5, "right": 1.0, "bottom": 1.0}


class Canvas:
    swatch_width = 10
    legend_rows = 1  # A legend may take at least these before it leaves entries out.

    def __init__(self, width: float, height: float, theme: Theme, parties: Mapping[str, PartyStyle]) -> None:
        self.rect = Rect(0, 0, width, height)
        self.theme = theme
        self.parties = parties
        self.marks: list[Mark] = []
        self._buttons: set[int] = set()
        self.targets: list[Target | Region] = []
        self._lights: list[Callable[[Any], tuple[Mark, ...]]] = []

    def scene(self) -> Scene:
        parts = tuple(self.marks), tuple(self.targets), tuple(self._lights), frozenset(self._buttons)
        return Scene(self.rect.width, self.rect.height, *parts)

    def extend(self, height: float) -> None:
        """Grow to at least this height, so that the panel scrolls."""
        self.rect = self.rect._replace(bottom=max(self.rect.bottom, height))

    def axis_name(self, axis: str, default: str) -> str:
        """Give the name of the "x" or "y" axis. In a figure, the user may have chosen another."""
        return default

    def swatch(self, rect: Rect, colour: Colour, draw: Callable[[], None]) -> None:
        """Have `draw` put one mark into a legend. In a figure, a sample of that colour's line replaces it."""
        draw()

    def box(
        self,
        rect: Rect,
        fill: Colour | None = None,
        edge: Colour | None = None,
        rounding: float = 0,
        width: float = 1,
    ) -> None:
        self.marks.append(Box(rect, fill, edge, min(rounding, rect.width / 2, rect.height / 2), width))

    def rule(self, start: Point, end: Point, colour: Colour | None = None, width: float = 1) -> None:
        self.marks.append(Line((start, end), colour or self.theme.border, width))

    def line(self, xs: ArrayLike, ys: ArrayLike, colour: Colour, width: float = 1.5) -> None:
        """Draw a polyline that breaks at NaN. A point with no neighbour shows as a dot."""
        for points in _finite_segments(xs, ys):
            self.marks.append(
                Line(points, colour, width) if len(points) > 1 else Dot(points[0], width + 0.5, colour, None)
            )

    def lines(self, rect: Rect, lines: Sequence[tuple[ArrayLike, ArrayLike, Colour]]) -> None:
        """Draw many thin lines as one raster, so that a frame costs the same however many there are."""
        rect = rect.grown(2)
        picture = Image.new("RGBA", (int(2 * rect.width), int(2 * rect.height)))
        pen = ImageDraw.Draw(picture)
        width = 2 if len(lines) <= _FEW_LINES else 1  # A wider pen is slower.
        for xs, ys, colour in lines:
            points = 2 * (np.column_stack([xs, ys]) - (rect.left, rect.top))
            for part in split_at_nan(points):
                flat = part.ravel().tolist()
                if len(flat) > 2:
                    pen.line(flat, colour, width)
                elif flat:
                    pen.circle(flat, 2, colour)
        image = np.asarray(picture.reduce(2), np.float32) / np.float32(255)
        image[..., 3] = np.minimum(image[..., 3] * (1.6 if width == 1 else 1.1), 1)
        self.raster(rect, image)

    def band(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, colour: Colour) -> None:
        """Fill the area between two lines, with a gap at NaN."""
        for (x0, a0, b0), (x1, a1, b1) in pairwise(np.column_stack([xs, lows, highs]).tolist()):
            if not np.isnan(x0 + a0 + b0 + x1 + a1 + b1):
                self.shape(((x0, b0), (x1, b1), (x1, a1), (x0, a0)), colour)

    def shape(self, points: Sequence[Point], colour: Colour) -> None:
        self.marks.append(Shape(tuple(points), colour))

    def dot(self, x: float, y: float, radius: float, fill: Colour | None, edge: Colour | None = None) -> None:
        self.marks.append(Dot((x, y), radius, fill, edge))

    def party_dot(self, x: float, y: float, party: str, radius: float = 3) -> None:
        """Draw a party's marker, in its site's colour."""
        self.role_marker(x, y, self.parties[party].role, self.parties[party].colour, radius)

    def role_marker(self, x: float, y: float, role: Role, colour: Colour, radius: float) -> None:
        """Draw a ring for a standalone model, a diamond for a personal one, and else a dot."""
        if role is Role.STANDALONE:
            self.dot(x, y, radius - 0.3, self.theme.card, colour)
        elif role is Role.PERSONAL:
            reach = 1.25 * radius
            self.shape(((x - reach, y), (x, y - reach), (x + reach, y), (x, y + reach)), colour)
        else:
            self.dot(x, y, radius, colour)

    def party_colours(self, parties: Iterable[str]) -> list[Colour]:
        return [self.parties[party].colour for party in parties]

    def party_stroke(self, party: str) -> tuple[Colour, float]:
        """Give the colour and width of a party's line."""
        style = self.parties[party]
        width = {Role.GLOBAL: 2.6, Role.PERSONAL: 2.0, Role.LOCAL: 1.6, Role.STANDALONE: 1.0}[style.role]
        return faded(style.colour, 0.6 if style.role is Role.STANDALONE else 1), width

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: Colour | None = None,
        *,
        size: float = SMALL,
        at: str = "left",
        room: float = 10_000,
        bold: bool = False,
        upright: bool = False,
    ) -> Rect:
        """Draw one line, cut to `room`. `at` is its anchor at (x, y): "left|centre|right [top|bottom]"."""
        text = shortened(text, room, size, bold)
        length, depth = text_metrics.width(text, size, bold), size * LINE
        width, height = (depth, length) if upright else (length, depth)
        horizontal, _, vertical = at.partition(" ")
        left, top = round(x - _ALIGN[horizontal] * width), round(y - _ALIGN[vertical or "middle"] * height)
        rect = Rect(left, top, left + width, top + height)
        if text:
            self.marks.append(Label(rect, text, size, colour or self.theme.text, bold, upright))
        return rect

    def note(self, x: float, y: float, text: str, **options: Any) -> Rect:
        """Draw muted text, such as a tick label or an axis's name."""
        return self.text(x, y, text, self.theme.muted, **options)

    def paragraph(self, rect: Rect, text: str, colour: Colour | None = None, size: float = NORMAL) -> float:
        """Draw wrapped text from the top left, and give the y at which it ends."""
        y = rect.top
        for line in wrapped(text, rect.width, size):
            self.text(rect.left, y, line, colour, size=size, at="left top", room=rect.width)
            y += size * 1.45
        return y

    def message(self, text: str, rect: Rect | None = None, colour: Colour | None = None) -> None:
        """Draw a sentence in place of a chart."""
        rect = rect or self.rect
        room = max(min(rect.width - 16, 520), 1)
        lines = wrapped(text, room, NORMAL)[: max(int(rect.height // 18), 1)]
        for index, line in enumerate(lines):
            y = rect.middle[1] + 18 * (index - (len(lines) - 1) / 2)
            self.text(
                rect.middle[0], y, line, colour or self.theme.muted, size=NORMAL, at="centre", room=room
            )

    def caution(self, rect: Rect, text: str) -> Rect:
        """Draw a warning, if there is one, along the top of `rect`, and give the room that is left."""
        if not text:
            return rect
        line = self.text(rect.left + 1, rect.top + 8, text, self.theme.warning, room=rect.width - 2)
        self.target(line, tip=text, outlined=False)
        return rect.inset(top=20)

    def button(
        self, x: float, y: float, text: str, click: Step | None, tip: str | None = None, at: str = "left"
    ) -> Rect:
        """Draw a small button whose middle is at height `y`. With no `click` it is greyed out."""
        width = max(text_metrics.width(text, SMALL) + 14, 22)
        rect = Rect(x - _ALIGN[at] * width, y - 10, x + (1 - _ALIGN[at]) * width, y + 10)
        first = len(self.marks)
        self.box(rect, self.theme.raised, rounding=5)
        self.text(*rect.middle, text, None if click else faded(self.theme.muted, 0.5), at="centre")
        self._buttons.update(range(first, len(self.marks)))
        self.target(rect, tip=tip, click=click or (lambda state: state), outlined=bool(click))
        return rect

    def raster(self, rect: Rect, image: NDArray[np.float32], opacity: float = 1) -> None:
        """Draw an RGBA image, stretched smoothly."""
        self.marks.append(Raster(rect, image, opacity))

    def cells(self, rect: Rect, image: NDArray[np.float32], opacity: float = 1) -> None:
        """Draw an RGBA image whose pixels stay sharp cells."""
        for axis, length in enumerate((rect.height, rect.width)):
            image = np.repeat(image, min(max(int(length / image.shape[axis]), 1), 16), axis)
        self.raster(rect, image, opacity)

    def picture(self, rect: Rect, values: NDArray) -> None:
        """Draw a grey or RGB image of values from 0 to 1, as large as fits with its own proportions."""
        rows, columns = values.shape[:2]
        image = np.ones((rows, columns, 4), np.float32)
        image[..., :3] = np.clip(values.reshape(rows, columns, -1), 0, 1)
        self.cells(rect.fitted(columns, rows), image)

    def target(self, rect: Rect, **fields: Any) -> None:
        """Add a `Target` with these fields. Later targets lie on top."""
        self.targets.append(Target(rect, **fields))

    def region(self, rect: Rect, at: Callable[[float, float], Target | None]) -> None:
        self.targets.append(Region(rect, at))

    def cell_targets(
        self, rect: Rect, shape: Sequence[int], target: Callable[[Rect, int, int], Target | None]
    ) -> None:
        """Make each cell of an even grid a target. `target` gets a cell, its row and its column."""
        rows, columns = shape

        def at(x: float, y: float) -> Target | None:
            row, column = rect.locate(x, y, rows, columns)
            return target(rect.cell(row, column, rows, columns), row, column)

        self.region(rect, at)

    def nearest_targets(
        self, rect: Rect, xs: ArrayLike, ys: ArrayLike, target: Callable[..., Target], reach: float = 40
    ) -> None:
        """Make the nearest point within `reach` a target. `target` gets its rectangle and its indices."""
        horizontal, vertical = np.broadcast_arrays(np.asarray(xs, np.float32), np.asarray(ys, np.float32))

        def at(x: float, y: float) -> Target | None:
            distances = np.nan_to_num(np.hypot(horizontal - x, vertical - y), nan=np.inf)
            index = np.unravel_index(distances.argmin(), distances.shape)
            if distances[index] > reach:
                return None
            return target(Rect.around(float(horizontal[index]), float(vertical[index]), 5), *map(int, index))

        self.region(rect, at)

    def light(self, draw: Callable[["Canvas", Any], None]) -> None:
        """Have `draw` add marks for whatever the pointer `lights` in any panel."""
        theme, parties = self.theme, self.parties

        def marks(lit: Any) -> tuple[Mark, ...]:
            overlay = Canvas(1, 1, theme, parties)
            draw(overlay, lit)
            return tuple(overlay.marks)

        self._lights.append(marks)


def split_at_nan(points: NDArray) -> list[NDArray]:
    """Give the stretches of rows between those that hold NaN. Some may be empty."""
    parts = np.split(points, np.flatnonzero(np.isnan(points).any(axis=1)))
    return [part[~np.isnan(part).any(axis=1)] for part in parts]


def _finite_segments(xs: ArrayLike, ys: ArrayLike) -> list[tuple[Point, ...]]:
    segments: list[list[Point]] = [[]]
    for x, y in zip(np.asarray(xs, float).tolist(), np.asarray(ys, float).tolist(), strict=True):
        if abs(x + y) < np.inf:
            segments[-1].append((x, y))
        elif segments[-1]:
            segments.append([])
    return [tuple(points) for points in segments if points]
