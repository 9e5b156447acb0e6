"""The histogram of cluster sizes."""

from numpy.typing import NDArray

from fedvis.charts import lettering
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import LABEL_PITCH, widest
from fedvis.charts.scene import Colour, Rect
from fedvis.queries.clustering.descriptions import Descriptions
from fedvis.view.selection import InCluster, Selection
from fedvis.view.state import focus_on
from fedvis.words import counted, percent

SOURCE = "clusters"
NOTHING_SCORED = "The scope has no scored instance."


def cluster_histogram(
    canvas: Canvas, found: Descriptions, focused: NDArray | None, *, clause: Selection | None
) -> None:
    """A bar for each cluster and for the rest. The part that is in focus stays bright."""
    theme, k = canvas.theme, len(found.sizes)
    sizes, words = [*found.sizes.tolist(), found.rest], [*found.words, "outside the scope, or not scored"]
    counts = [f"{size:,}" for size in sizes]
    if focused is not None:
        counts[:k] = [f"{part:,} of {size:,}" for part, size in zip(focused.tolist(), sizes, strict=False)]
    foot = 20 if k < found.grouping.k else 0
    pitch = min(max((canvas.rect.height - foot) / (k + 1), 17), 56)
    canvas.extend(pitch * (k + 1) + foot)
    room = canvas.rect.inset(32, right=widest(counts, 140) + 8)
    longest = max(sizes[:k] or sizes)
    if k and found.rest > longest:  # A large rest would leave the clusters no room, so its bar is cut.
        longest *= 1.2
    worded = pitch >= 32
    thickness = min(pitch * 0.36, 16) if worded else 11
    for index, (size, count, said) in enumerate(zip(sizes, counts, words, strict=True)):
        is_cluster = index < k
        selection = InCluster(found.grouping, index if is_cluster else -1)
        row = Rect(0, index * pitch, canvas.rect.right, (index + 1) * pitch)
        colour = theme.cluster(selection.cluster)
        if selection == clause:
            canvas.box(row, faded(theme.accent, 0.16), rounding=4)
        lines = _caption(said, canvas.rect.right - room.left, pitch - thickness - 6) if worded else []
        y = row.top + (pitch - thickness - LABEL_PITCH * len(lines) - (2 if worded else 0)) / 2
        bar = Rect(room.left, y, room.left + room.width * min(size / longest, 1), y + thickness)
        if size:
            _bar(canvas, bar, 1, colour if focused is None else faded(colour, 0.25))
        if size > longest:
            for x in (bar.right - 14, bar.right - 8):
                canvas.rule((x - 2, bar.bottom + 1), (x + 2, bar.top - 1), theme.card, 2.5)
        if focused is not None and is_cluster and focused[index]:
            _bar(canvas, bar, focused[index] / size, colour)
        number = str(index) if is_cluster else "rest"
        canvas.text(room.left - 6, bar.middle[1], number, colour, at="right", bold=is_cluster)
        canvas.text(bar.right + 7, bar.middle[1], count)
        for depth, line in enumerate(lines):
            canvas.note(room.left, bar.bottom + 2 + LABEL_PITCH * depth, line, at="left top")
        name = f"Cluster {index}" if is_cluster else "The rest"
        tip = f"{name}: {counted(size, 'instance')}, {percent(size / sum(sizes))}\n{said}"
        canvas.target(row, tip=tip, click=focus_on(SOURCE, selection) if is_cluster else None)
    if foot:
        reason = f"The scope has only {counted(k, 'distinct point')}." if k else NOTHING_SCORED
        canvas.note(0, pitch * (k + 1) + 10, reason, room=canvas.rect.width)


def _caption(text: str, width: float, height: float) -> list[str]:
    """On two lines if it needs them and they fit, and cut at the end."""
    first, *others = lettering.wrapped(text, width, SMALL)
    lines = [first, " ".join(others)] if others and height >= 2 * LABEL_PITCH else [text]
    return [lettering.shortened(line, width, SMALL) for line in lines]


def _bar(canvas: Canvas, whole: Rect, share: float, colour: Colour) -> None:
    canvas.box(whole._replace(right=whole.left + max(whole.width * share, 2)), colour, rounding=2)
