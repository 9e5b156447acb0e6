"""Axes, labels, legends and colour bars that never overlap, whatever the room."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import VIRIDIS, faded
from fedvis.plot.scene import Colour, Rect, Step
from fedvis.plot.text_metrics import shortened, width
from fedvis.run import Role

LABEL_PITCH = 13  # the smallest distance between two lines of small text
LEAST_PITCH = 11  # that distance in the smallest font, which is tried before labels are thinned
_LEGEND_ROW = 17  # pixels


@dataclass(frozen=True)
class Span:
    """This is the named range of values along one axis."""

    name: str
    low: float
    high: float
    percent: bool = False
    whole: bool = False  # ticks at whole numbers only
    log: bool = False  # from a fourfold range up; a narrower one has no even, round ticks by logarithm

    @classmethod
    def around(
        cls, name: str, values: ArrayLike, least: float = -np.inf, most: float = np.inf, **options: bool
    ) -> "Span":
        """Span the finite values with a small margin, but stay from `least` to `most`."""
        numbers = np.asarray(values, float)
        numbers = numbers[np.isfinite(numbers)]
        if options.get("log"):
            numbers = numbers[numbers > 0]
            low, high = (numbers.min() / 1.3, numbers.max() * 1.3) if len(numbers) else (0.1, 1)
        else:
            low, high = (numbers.min(), numbers.max()) if len(numbers) else (0, 1)
            margin = 0.06 * (high - low) or 0.02 * abs(high) or 0.01
            low, high = low - margin, high + margin
        return cls(name, float(max(low, least)), float(min(high, most)), **options)

    @property
    def is_log(self) -> bool:
        return self.log and self.high >= 4 * self.low

    def share(self, values: Any) -> Any:
        """Normalise values, to 0 at `low` and 1 at `high`."""
        if self.is_log:
            return np.log(np.maximum(values, self.low) / self.low) / math.log(self.high / self.low)
        return (np.asarray(values, float) - self.low) / (self.high - self.low)

    def ticks(self, most: float) -> list[tuple[float, str]]:
        """Choose up to about `most` round values, each with its label."""
        most, scale, sign = max(most, 2), 100 if self.percent else 1, "%" if self.percent else ""
        if self.is_log:
            return [(value, f"{scale * value:,.6g}{sign}") for value in self._log_ticks(most)]
        rough = max((self.high - self.low) / most, 1 if self.whole else 1e-300)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
        digits = max(-math.floor(math.log10(step * scale) + 1e-9), 0)
        form = ".3g" if digits > 6 or step > 1e12 else f",.{digits}f"
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        values = [n * step for n in range(first, last + 1)]
        if len(values) < 2 and most < 20:  # One tick is no scale.
            finer = self.ticks(1.3 * most)
            if len(finer) > 1:
                return finer if len(finer) <= most else [finer[0], finer[-1]]
        return [(value, f"{scale * value:{form}}{sign}") for value in values]

    def _log_ticks(self, most: float) -> list[float]:
        """Space ticks evenly: doublings within a tenfold range, else 1, 3, 10, or else powers of ten."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)

        def within(*factors: float) -> list[float]:
            values = (factor * 10.0**power for power in powers for factor in factors)
            return [value for value in values if 0.9999 * self.low <= value <= 1.0001 * self.high]

        values = within(1, 3)
        if self.high < 10 * self.low:
            first = within(1, 2, 3, 5)[0]
            values = [first * times for times in (1, 2, 4, 8) if first * times <= 1.0001 * self.high]
        elif len(values) > most and len(within(1)) > 1:
            values = within(1)
        return values[:: min(math.ceil(len(values) / most), len(values) - 1)]


@dataclass(frozen=True)
class Plot:
    """The area inside a pair of axes maps values to pixels."""

    rect: Rect
    across: Span
    up: Span

    def x(self, values: Any) -> Any:
        return self.rect.left + self.across.share(values) * self.rect.width

    def y(self, values: Any) -> Any:
        return self.rect.bottom - self.up.share(values) * self.rect.height


def axes(canvas: Canvas, rect: Rect, across: Span, up: Span, one_scale: bool = False) -> Plot:
    """Draw named axes and a quiet grid inside `rect`. With `one_scale`, both have one unit, centred."""
    rows = up.ticks((rect.height - 40) / 34)
    margin = 24 + widest([label for _, label in rows])
    inner = rect.inset(margin, 8, 10, 34)
    pitch = widest([label for _, label in across.ticks(5)]) + 22
    if one_scale:
        fit = inner.fitted(across.high - across.low, up.high - up.low)
        x, y = (inner.width - fit.width) / 2, (inner.height - fit.height) / 2
        inner = inner.inset(x, y, x, y)
        rect, rows = inner.inset(-margin, -8, -10, -34), up.ticks(inner.height / pitch)
    plot = Plot(inner, across, up)
    for value, label in rows:
        y = round(float(plot.y(value)))
        canvas.rule((inner.left, y), (inner.right, y), faded(canvas.theme.border, 0.7))
        canvas.note(inner.left - 6, y, label, at="right")
    for value, label in across.ticks(inner.width / pitch):
        x, half = float(plot.x(value)), width(label, SMALL) / 2
        canvas.rule((round(x), inner.bottom), (round(x), inner.bottom + 3))
        canvas.note(min(x, rect.right - half - 1), inner.bottom + 5, label, at="centre top")
    canvas.rule((inner.left, inner.bottom), (inner.right, inner.bottom))
    below, beside = canvas.axis_name("x", across.name), canvas.axis_name("y", up.name)
    canvas.note(inner.middle[0], rect.bottom - 1, below, at="centre bottom", room=inner.width)
    canvas.note(rect.left, inner.middle[1], beside, upright=True, room=inner.height)
    return plot


def zero_line(canvas: Canvas, plot: Plot, zero: float = 0) -> None:
    """Draw a line at the value that means no change, which is 1 for a ratio."""
    y = float(plot.y(zero))
    canvas.rule((plot.rect.left, y), (plot.rect.right, y), canvas.theme.muted)


def widest(labels: Sequence[str], most: float = np.inf, size: float = SMALL) -> float:
    return min(max((width(label, size) for label in labels), default=0), most)


def _droppable_prefix(labels: Sequence[str], room: float) -> int:
    """Count the first letters to drop: as few as make the labels fit, and only those that they share."""
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
    longest, shared = max(labels, key=len), max(len(list(same)) - 1, 0)
    return next((cut for cut in range(shared) if widest([f"…{longest[cut:]}"]) <= room), shared)


def told_apart(labels: Sequence[str], room: float) -> list[str]:
    """Labels that would be cut to the same text give up their common beginning instead."""
    alike = defaultdict(list)
    for label in labels:
        alike[shortened(label, room, SMALL)].append(label)
    cuts: dict[str, int] = {}
    for group in alike.values():
        if len(set(group)) > 1:
            cuts |= dict.fromkeys(group, _droppable_prefix(group, room))
    return [f"…{label[cuts[label] :]}" if label in cuts else label for label in labels]


def thinning(pitch: float) -> tuple[int, float]:
    """Give the stride at which labels this far apart can be written, and their font size."""
    if LEAST_PITCH <= round(pitch, 6) < LABEL_PITCH:
        return 1, 9
    return math.ceil(LABEL_PITCH / pitch), SMALL


def row_labels(
    canvas: Canvas,
    x: float,
    ys: Sequence[float],
    labels: Sequence[str],
    room: float,
    colours: Sequence[Colour] = (),
) -> None:
    """Draw labels that end at `x`. Where rows are too close, only every few are named."""
    every, size = thinning(abs(ys[1] - ys[0]) if len(ys) > 1 else LABEL_PITCH)
    labels = told_apart(labels, room)
    for index in range(0, len(labels), every):
        colour = colours[index] if colours else canvas.theme.muted
        canvas.text(x, ys[index], labels[index], colour, size=size, at="right", room=room)


def _horizontal_lines(labels: Sequence[str], pitch: float) -> list[list[str]] | None:
    """Set horizontal labels clear of each other, if possible: on one line, wrapped, or staggered."""
    two_lines = [[*label.rsplit(" ", 1), ""][:2] for label in labels]
    staggered = [["", label] if index % 2 else [label, ""] for index, label in enumerate(labels)]
    for columns in ([[label] for label in labels], two_lines, staggered):
        lines = [list(line) for line in zip(*columns, strict=True)]
        spans = [[(pitch * c, widest([text])) for c, text in enumerate(line) if text] for line in lines]
        clear = all(x1 - x0 >= (w0 + w1) / 2 + 5 for line in spans for (x0, w0), (x1, w1) in pairwise(line))
        if clear and widest([text for line in lines for text in line]) <= 2.2 * pitch:
            return lines
    return None


def column_room(labels: Sequence[str], pitch: float, most: float) -> float:
    """Give the height that `column_labels` needs."""
    lines = _horizontal_lines(labels, pitch)
    return widest(labels, most) if lines is None else LABEL_PITCH * len(lines) + 1


def column_labels(
    canvas: Canvas,
    xs: Sequence[float],
    y: float,
    labels: Sequence[str],
    pitch: float,
    most: float,
    colours: Sequence[Colour] = (),
    above: bool = False,
) -> list[Rect]:
    """Draw labels below or above `y`, rotated and thinned if need be, and give the rectangle of each."""
    lines, room = _horizontal_lines(labels, pitch), column_room(labels, pitch, most)
    top = y - room if above else y
    colours = colours or [canvas.theme.muted] * len(labels)
    if lines is None:
        at, (every, size) = "centre bottom" if above else "centre top", thinning(pitch)
        for x, label, colour in list(zip(xs, told_apart(labels, room), colours, strict=True))[::every]:
            canvas.text(x, y, label, colour, size=size, at=at, room=room, upright=True)
    for depth, line in enumerate(lines or ()):
        for x, text, colour in zip(xs, line, colours, strict=True):
            half = widest([text]) / 2 + 1
            x = min(max(x, half), canvas.rect.right - half)
            canvas.text(x, top + LABEL_PITCH * depth, text, colour, at="centre top")
    return [Rect(x - pitch / 2, top, x + pitch / 2, top + room) for x in xs]


@dataclass(frozen=True)
class Entry:
    """A legend shows an entry as a swatch of `colour`, or as the marker of `party`, beside its label."""

    label: str
    colour: Colour | None = None
    party: str | None = None
    off: bool = False
    click: Step | None = None
    tip: str | None = None


def legend(canvas: Canvas, rect: Rect, entries: Sequence[Entry], most_rows: int = 2) -> Rect:
    """Draw entries along the top of `rect`, as many as fit, and give the room that is left."""
    x, row, indent = rect.left, 0, canvas.swatch_width + 5
    most_rows = max(most_rows, canvas.legend_rows)
    for index, entry in enumerate(entries):
        width = indent + widest([entry.label], min(160, rect.width - indent - 1))
        if x > rect.left and x + width > rect.right and row < most_rows - 1:
            x, row = rect.left, row + 1
        y = rect.top + _LEGEND_ROW * row + 7
        if row == most_rows - 1 and x + width + (80 if index < len(entries) - 1 else 0) > rect.right:
            canvas.note(x, y, f"+{len(entries) - index:,} more", room=rect.right - x)
            break
        place = Rect(x, y - 5, x + canvas.swatch_width, y + 5)
        if entry.party is not None:
            dot = partial(canvas.party_dot, *place.middle, entry.party, 4)
            canvas.swatch(place, canvas.parties[entry.party].colour, dot)
        elif entry.colour:
            box = partial(canvas.box, place, None if entry.off else entry.colour, entry.colour, 2)
            canvas.swatch(place, entry.colour, box)
        colour = faded(canvas.theme.muted, 0.6) if entry.off else canvas.theme.text
        canvas.text(x + indent, y, entry.label, colour, room=width - indent)
        canvas.target(
            Rect(x - 3, y - 8, x + width + 3, y + 8),
            click=entry.click,
            tip=entry.tip,
            outlined=bool(entry.click),
        )
        x += width + 12
    return rect.inset(top=_LEGEND_ROW * (row + 1) + 2) if entries else rect


def party_legend(canvas: Canvas, rect: Rect, parties: Sequence[str]) -> Rect:
    """Draw a legend of parties. Global models come first, so that they are named in any crowd."""
    names = sorted(parties, key=lambda name: canvas.parties[name].role is not Role.GLOBAL)
    entries = [Entry(name, party=name, tip=f"{name}\n{canvas.parties[name].role} model") for name in names]
    return legend(canvas, rect, entries)


def colour_bar(canvas: Canvas, rect: Rect, span: Span, ramp: NDArray[np.float32] = VIRIDIS) -> Rect:
    """Draw a named bar along the right of `rect`, and give the room that is left."""
    top, bottom = rect.top + 7, min(max(rect.bottom - 7, rect.top + 8), rect.top + 260)
    ticks = span.ticks((bottom - top) / 36)
    labels = widest([label for _, label in ticks], 70)
    bar = Rect(rect.right - labels - 28, top, rect.right - labels - 20, bottom)
    canvas.raster(bar, np.repeat(ramp[::-4, None], 2, axis=1))
    for value, label in ticks:
        canvas.note(bar.right + 4, bar.bottom - float(span.share(value)) * bar.height, label)
    canvas.note(rect.right - 1, bar.middle[1], span.name, at="right", upright=True, room=bar.height + 10)
    return rect.inset(right=labels + 38)
