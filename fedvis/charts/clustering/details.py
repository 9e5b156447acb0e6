"""The details of every cluster, one below another."""

from fedvis.charts.canvas import NORMAL, Canvas
from fedvis.charts.clustering.clusters import NOTHING_SCORED
from fedvis.charts.clustering.lines import distance_lines
from fedvis.charts.clustering.portraits import Subject, draw_portrait
from fedvis.charts.scene import Rect
from fedvis.queries.clustering.descriptions import Descriptions, Profile
from fedvis.queries.clustering.lines import Lines
from fedvis.queries.clustering.portraits import Portrait
from fedvis.view.selection import InCluster, Selection, all_of
from fedvis.words import counted

SOURCE = "details"
_HEIGHT = 316


def cluster_details(
    canvas: Canvas,
    found: Descriptions,
    portrait: Portrait | None,
    lines: Lines,
    means: Profile | None,
    *,
    portrayed: Selection | None,
    cell: Selection | None,
    brush: Selection | None,
    hidden: tuple[int, ...],
) -> None:
    """The portraits count the focus `portrayed`. `cell` and `brush` are the two charts' own clauses."""
    shown = [cluster for cluster in range(len(found.sizes)) if cluster not in hidden]
    if not shown:
        canvas.message("Every cluster is hidden." if len(found.sizes) else NOTHING_SCORED)
    canvas.extend(_HEIGHT * len(shown))
    for place, cluster in enumerate(shown):
        row = Rect(0, _HEIGHT * place, canvas.rect.right, _HEIGHT * (place + 1) - 12)
        if place:
            canvas.rule((0, row.top - 5), (row.right, row.top - 5))
        _heading(canvas, row, found, cluster, int(lines.focus.sizes[cluster]) if lines.focus else None)
        body, within = row.inset(top=42), InCluster(found.grouping, cluster)
        if portrait:
            left = body.inset(right=body.width * 0.58)
            draw_portrait(canvas, left, portrait, Subject(cluster, all_of(within, portrayed), within, cell))
            body = body.inset(left=left.width + 16)
        distance_lines(canvas, body, lines, cluster, SOURCE, brush, means)


def _heading(canvas: Canvas, row: Rect, found: Descriptions, cluster: int, focused: int | None) -> None:
    y, size = row.top + 11, counted(int(found.sizes[cluster]), "instance")
    canvas.box(Rect(0, y - 6, 12, y + 6), canvas.theme.cluster(cluster), rounding=3)
    x = canvas.text(19, y, f"Cluster {cluster}", size=NORMAL, bold=True).right + 12
    said = size if focused is None else f"{focused:,} of {size} in focus"
    x = canvas.text(x, y, said, size=NORMAL).right + 12
    canvas.note(x, y, f"seed: {found.seeds[cluster]}", room=row.right - x)
    canvas.note(19, y + 18, found.words[cluster], room=row.width - 19)
