"""A value's share of some instances, against its share of the whole."""

from fedvis.charts.canvas import Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import widest
from fedvis.charts.scene import Colour, Rect
from fedvis.words import percent

ROW = 19
_EXCESS = 1.25  # times its share of the whole, from which a value stands out


def against(own: float, whole: float) -> str:
    return f"{percent(own, 0)} vs {percent(whole, 0)}"


def share_bars(
    canvas: Canvas, row: Rect, label: str, own: float, whole: float | None, peak: float, colour: Colour
) -> None:
    """A labelled bar, and a grey one along its foot for the whole. A share of `peak` fills the row."""
    if own:
        canvas.box(row.inset(right=row.width * (1 - own / peak)), faded(colour, 0.28), rounding=3)
    said, ink = percent(own, 0), faded(canvas.theme.text, 0.65)
    if whole is not None:
        foot = row.inset(top=row.height - 2, right=row.width * (1 - whole / peak))
        canvas.box(foot, faded(canvas.theme.muted, 0.6))
        said, ink = against(own, whole), canvas.theme.text if own > _EXCESS * whole else ink
    y, numbers = row.middle[1] - 1, widest([said], row.width - 6, 10)
    canvas.text(row.left + 4, y, label, room=row.width - numbers - 12)
    canvas.text(row.right - 3, y, said, ink, size=10, at="right", room=numbers)
