"""Draws scenes with matplotlib, as PNG, SVG or PDF."""

import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import BoxStyle, Circle, FancyBboxPatch, Polygon

from fedvis.charts import lettering
from fedvis.charts.colours import THEMES
from fedvis.charts.scene import Box, Colour, Dot, Label, Line, Mark, Raster, Scene, Shape
from fedvis.errors import FedvisError
from fedvis.files import replacing
from fedvis.panels.panel import Panel
from fedvis.run import Run
from fedvis.view.state import ViewState

FORMATS = ("png", "svg", "pdf")
_MARGIN = 12
_HEADING = 26


def save_panel(
    panel: Panel, run: Run, state: ViewState, path: Path, width: int = 720, height: int = 420
) -> None:
    """Write a panel's chart under its title, in the format that the file's name ends in."""
    form_of(path)  # before the work of drawing
    save_scene(
        panel.scene(run, state, width, height), state.theme, path, f"{panel.title}, epoch {state.epoch}"
    )


def form_of(path: Path) -> str:
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise FedvisError(f"{path}: a chart is saved as .png, .svg or .pdf.")
    return form


def save_scene(scene: Scene, theme: str, path: Path, title: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(figure(scene, theme, form_of(path), title))


def figure(scene: Scene, theme: str, form: str, title: str = "") -> bytes:
    """A unit of the scene is a point on paper, and two pixels in a PNG."""
    top, colours = _MARGIN + (_HEADING if title else 0), THEMES[theme]
    width, height = scene.width + 2 * _MARGIN, scene.height + top + _MARGIN
    drawing = Figure((width / 72, height / 72), dpi=144, facecolor=_rgba(colours.card))
    axes = drawing.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    if title:
        heading = lettering.shortened(title, scene.width, 12, True)
        axes.text(0, 10 - _HEADING, heading, **_font(heading, 12, colours.text, bold=True))
    for order, mark in enumerate(scene.marks):
        if order not in scene.buttons:
            _draw(axes, mark, order)
    axes.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - top, -top))
    out = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.hashsalt": "fedvis", "text.usetex": False}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing.savefig(out, format=form)
    return out.getvalue()


def _rgba(colour: Colour | None) -> tuple[float, float, float, float]:
    red, green, blue, alpha = colour or (0, 0, 0, 0)
    return red / 255, green / 255, blue / 255, alpha / 255


def _font(text: str, size: float, colour: Colour, bold: bool) -> dict[str, Any]:
    font = FontProperties(fname=lettering.font_file(bold, text), size=size)
    return {"fontproperties": font, "color": _rgba(colour), "parse_math": False}


def _draw(axes: Axes, mark: Mark, order: int) -> None:
    match mark:
        case Box(rect, fill, edge, rounding, width):
            style = BoxStyle("round", pad=0, rounding_size=rounding)
            box = FancyBboxPatch(rect[:2], rect.width, rect.height, style, lw=width, zorder=order)
            box.set(facecolor=_rgba(fill), edgecolor=_rgba(edge))
            axes.add_artist(box)
        case Line(points, colour, width):
            axes.add_artist(Line2D(*zip(*points, strict=True), color=_rgba(colour), lw=width, zorder=order))
        case Shape(points, colour):
            axes.add_artist(Polygon(points, fc=_rgba(colour), lw=0, zorder=order))
        case Dot(centre, radius, fill, edge):
            axes.add_artist(Circle(centre, radius, fc=_rgba(fill), ec=_rgba(edge), lw=1, zorder=order))
        case Label(rect, text, size, colour, bold, upright):
            ascent = size * lettering.ASCENT
            x, y = (rect.left + ascent, rect.bottom) if upright else (rect.left, rect.top + ascent)
            font, angle = _font(text, size, colour, bold), 90 if upright else 0
            axes.text(x, y, text, rotation=angle, rotation_mode="anchor", zorder=order, **font)
        case Raster():
            extent = mark.rect.left, mark.rect.right, mark.rect.bottom, mark.rect.top
            axes.imshow(
                mark.image.clip(0, 1) * (1, 1, 1, mark.opacity),
                extent=extent,
                aspect="auto",
                interpolation="bilinear",
                zorder=order,
            )
