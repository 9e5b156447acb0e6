"""Charts for print: the options of a figure, and a canvas that leaves out what only a screen needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedvis.errors import FedvisError
from fedvis.plot.canvas import NORMAL, SMALL, Canvas, split_at_nan
from fedvis.plot.colours import THEMES, PartyStyle, Theme
from fedvis.plot.scene import Colour, DashedLine, Dot, Line, Mark, Rect, Scene
from fedvis.plot.text_metrics import wrapped

DEFAULT_SIZE = 6.5, 3.65  # inches; the width of a page's text
_MARGIN, _LINE = 3, 16
_SMALLEST = 160, 110  # the least room for a chart, in the units of a scene
# In the units of a scene, drawn and skipped in turn. The first line is solid.
_DASHES = (), (7, 3), (1.5, 2.5), (7, 2.5, 1.5, 2.5), (3.5, 3.5), (13, 3), (7, 2, 1.5, 2, 1.5, 2), (1.5, 5)


@dataclass(frozen=True)
class FigureOptions:
    """How a chart is saved. `Result.save` describes each field."""

    size: tuple[float, float] | None = None
    font_size: float = 8
    title: str = ""
    xlabel: str = ""
    ylabel: str = ""
    theme: str = "light"
    dashes: bool = True
    grey: bool = False

    def __post_init__(self) -> None:
        inches = np.ravel(np.array(DEFAULT_SIZE if self.size is None else self.size, object))
        if len(inches) != 2 or not all(isinstance(side, Real) and 1 <= float(side) <= 40 for side in inches):
            raise FedvisError(
                f"A figure's size is a width and a height from 1 to 40 inches, not {self.size}."
            )
        if not (isinstance(self.font_size, Real) and 3 <= self.font_size <= 48):
            raise FedvisError(f"A figure's font size is from 3 to 48 points, not {self.font_size}.")
        if self.theme not in THEMES:
            raise FedvisError(f'There is no theme "{self.theme}". Choose light or dark.')

    @classmethod
    def parsed(cls, size: str = "", font_size: str = "", **others: Any) -> "FigureOptions":
        """Read the numbers as a user types them, such as "3.3x2.2" and "8". An empty one is the default."""
        try:
            sides = tuple(map(float, size.lower().replace("×", "x").split("x"))) if size.strip() else None
            return cls(sides, float(font_size.strip() or cls.font_size), **others)  # type: ignore[arg-type]
        except FedvisError:
            raise
        except ValueError:
            raise FedvisError("A size reads like 3.3x2.2, in inches, and a font size like 8.") from None

    @property
    def scale(self) -> float:
        """The points on paper for each unit of a scene."""
        return self.font_size / SMALL


class PaperCanvas(Canvas):
    """Everything is drawn as vectors, the cursor is left out, and lines of different colours get dashes."""

    def __init__(
        self, width: float, height: float, parties: Mapping[str, PartyStyle], options: FigureOptions
    ) -> None:
        super().__init__(width, height, THEMES[options.theme], parties)
        self.axis_names = {"x": options.xlabel, "y": options.ylabel}
        self.named_axes: set[str] = set()
        self.swatch_width = 22 if options.dashes else 10
        self.legend_rows = int(height / 50)  # On paper, nobody can point at a line to learn its name.
        self._dashed = options.dashes
        self._series: dict[int, Line] = {}  # by their places in `marks`
        self._swatches: list[tuple[range, Rect, Colour]] = []

    def axis_name(self, axis: str, default: str) -> str:
        self.named_axes.add(axis)
        return self.axis_names[axis] or default

    def box(self, rect: Rect, fill: Colour | None = None, *args: Any, **kwargs: Any) -> None:
        if fill != self.theme.cursor:
            super().box(rect, fill, *args, **kwargs)

    def line(self, xs: ArrayLike, ys: ArrayLike, colour: Colour, width: float = 1.5) -> None:
        first = len(self.marks)
        super().line(xs, ys, colour, width)
        self._series |= {
            n: mark for n, mark in enumerate(self.marks[first:], first) if isinstance(mark, Line)
        }

    def lines(self, rect: Rect, lines: Sequence[tuple[ArrayLike, ArrayLike, Colour]]) -> None:
        for xs, ys, colour in lines:
            (self.line if len(lines) <= len(_DASHES) else super().line)(xs, ys, colour, 1)

    def band(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, colour: Colour) -> None:
        """Each stretch is one polygon, since a viewer shows seams between the pieces that a screen gets."""
        for part in split_at_nan(np.column_stack([xs, lows, highs])):
            if len(part) > 1:
                self.shape([(x, y) for x, y in np.vstack([part[:, :2], part[::-1, ::2]]).tolist()], colour)

    def swatch(self, rect: Rect, colour: Colour, draw: Callable[[], None]) -> None:
        first = len(self.marks)
        draw()
        self._swatches.append((range(first, len(self.marks)), rect, colour))

    def scene(self) -> Scene:
        thinnest = {line.points: line.width for line in sorted(self._series.values(), key=lambda m: -m.width)}
        # A wider line along the same points is a halo. Dashes are given out in the order of the legend.
        series = {n: line for n, line in self._series.items() if line.width < thinnest[line.points] + 1.5}
        drawn = dict.fromkeys(line.colour[:3] for line in series.values() if self._dashed)
        hues = dict.fromkeys([*(c[:3] for _, _, c in self._swatches if c[:3] in drawn), *drawn])
        dashes = dict(zip(hues, cycle(_DASHES)))
        marks: dict[int, Mark] = {n: mark for n, mark in enumerate(self.marks) if n not in self._buttons}
        for place, line in series.items():
            if pattern := dashes.get(line.colour[:3]):
                marks[place] = DashedLine(line.points, line.colour, line.width, pattern)
        for places, rect, colour in self._swatches:
            rings = [mark for n in places if isinstance(mark := marks[n], Dot) and mark.edge]
            if colour[:3] in dashes:
                ends = (rect.left, rect.middle[1]), (rect.right, rect.middle[1])
                marks[places[0]] = DashedLine(ends, colour, 1 if rings else 1.8, dashes[colour[:3]])
                marks |= {len(self.marks) + places[0]: replace(ring, radius=2.3) for ring in rings}
        return Scene(self.rect.width, self.rect.height, tuple(marks.values()))


@dataclass(frozen=True)
class Page:
    """A figure in the units of a scene: its frame of title and labels, and the chart at a place within."""

    frame: Scene
    chart: Scene
    place: Rect
    theme: Theme


def lay_out(
    draw: Callable[[Canvas], None], parties: Mapping[str, PartyStyle], options: FigureOptions
) -> Page:
    """Draw a chart to fill a figure. A label that no axis of the chart takes goes along the edge."""
    theme = THEMES[options.theme]
    width, height = (72 * side / options.scale for side in options.size or DEFAULT_SIZE)
    heading = wrapped(options.title, 0.85 * width, NORMAL) if options.title else []
    inner = Rect(0, 0, width, height).inset(_MARGIN, _MARGIN + _LINE * len(heading), _MARGIN, _MARGIN)

    def drawn(room: Rect) -> PaperCanvas:
        if room.width < _SMALLEST[0] or room.height < _SMALLEST[1]:
            raise FedvisError("The figure is too small for its text. Give a larger size or a smaller font.")
        draw(canvas := PaperCanvas(room.width, room.height, parties, options))
        return canvas

    chart = drawn(place := inner)
    below, beside = ("" if axis in chart.named_axes else chart.axis_names[axis] for axis in "xy")
    if below or beside:
        chart = drawn(place := inner.inset(left=_LINE * bool(beside), bottom=_LINE * bool(below)))
    if (excess := chart.rect.height - place.height) > 1:  # On a screen it would scroll.
        height += excess
        if options.size:
            raise FedvisError(
                f"At this font size the chart needs a height of {height * options.scale / 72 + 0.05:.1f} "
                "inches. Give that, a smaller font, or no size."
            )
    frame = Canvas(width, height, theme, {})
    for row, line in enumerate(heading):
        frame.text(
            width / 2, _MARGIN + _LINE * row, line, size=NORMAL, at="centre top", bold=True, room=width
        )
    frame.note(place.middle[0], height - _MARGIN, below, at="centre bottom", room=place.width)
    frame.note(_MARGIN, place.middle[1], beside, upright=True, room=place.height)
    return Page(frame.scene(), chart.scene(), place, theme)
