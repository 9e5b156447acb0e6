"""The histogram of cluster sizes."""

from numpy.typing import NDArray

from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.guides import widest
from fedvis.charts.scene import Rect
from fedvis.queries.descriptions import Descriptions
from fedvis.view.selection import InCluster, Selection
from fedvis.view.state import focus_on
from fedvis.view.words import counted, percent

SOURCE = "clusters"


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
    longest = max(sizes[:k] or sizes) * (1.2 if found.rest > max(sizes[:k], default=found.rest) else 1)
    for index, (size, count, said) in enumerate(zip(sizes, counts, words, strict=True)):
        number, top = (index if index < k else -1), index * pitch
        row, colour = Rect(0, top, canvas.rect.right, top + pitch), theme.cluster(number)
        selection, thickness = InCluster(found.grouping, number), min(pitch * 0.36, 16) if pitch >= 32 else 11
        y = top + (pitch - thickness - (15 if pitch >= 32 else 0)) / 2
        if selection == clause:
            canvas.box(row, faded(theme.accent, 0.16), rounding=4)
        bar = Rect(room.left, y, room.left + room.width * min(size / longest, 1), y + thickness)
        if size:
            canvas.box(
                bar._replace(right=max(bar.right, bar.left + 2)),
                faded(colour, 1 if focused is None else 0.25),
                rounding=2,
            )
        if size > longest:  # A large rest would leave the clusters no room, so its bar is cut.
            for x in (bar.right - 14, bar.right - 8):
                canvas.rule((x - 2, bar.bottom + 1), (x + 2, bar.top - 1), theme.card, 2.5)
        if focused is not None and index < k and focused[index]:
            canvas.box(
                bar._replace(right=bar.left + max(bar.width * focused[index] / size, 2)), colour, rounding=2
            )
        canvas.text(
            room.left - 6,
            bar.middle[1],
            str(number) if index < k else "rest",
            colour,
            size=SMALL,
            at="right middle",
            bold=index < k,
        )
        canvas.text(bar.right + 7, bar.middle[1], count, size=SMALL)
        if pitch >= 32:
            canvas.note(room.left, bar.bottom + 2, said, at="left top", room=canvas.rect.right - room.left)
        name = f"Cluster {index}" if index < k else "The rest"
        tip = f"{name}: {counted(size, 'instance')}, {percent(size / sum(sizes))}\n{said}"
        canvas.target(row, tip=tip, click=focus_on(SOURCE, selection) if index < k else None)
    if foot:
        reason = (
            f"The scope has only {counted(k, 'distinct point')}."
            if k
            else "The scope has no scored instance."
        )
        canvas.note(0, pitch * (k + 1) + 10, reason, room=canvas.rect.width)
