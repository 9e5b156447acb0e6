"""Groups or servers on a ring, each with its parties around it."""

import re
from string import digits

import numpy as np

from fedvis.charts import lettering
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.scene import Point, Rect
from fedvis.queries.federation import Topology, has_failed
from fedvis.view.words import counted

_HUB = 9
_MOST_NAMES = 40
_MOST_HUB_NAMES = 4  # More, if numbered, show only their numbers.


def topology_graph(canvas: Canvas, graph: Topology) -> None:
    theme, rect = canvas.theme, canvas.rect
    named = sum(len(served) for _, served in graph.hubs) <= _MOST_NAMES
    if graph.remark:
        canvas.note(0, rect.bottom - 1, "A reconstruction", at="left bottom", room=rect.width)
    rect = rect.inset(*((70, 22, 70, 30) if named else (14, 8, 14, 22)))

    def place(turn: float, reach: float) -> Point:
        x, y = np.sin(2 * np.pi * turn) * rect.width / 2, np.cos(2 * np.pi * turn) * rect.height / 2
        return rect.middle[0] + reach * x, rect.middle[1] - reach * y

    seats = np.cumsum([0, *(len(served) + 1 for _, served in graph.hubs)])
    hubs: dict[str, Point] = {}
    parties: list[tuple[str, str, float]] = []
    for (hub, served), start in zip(graph.hubs, seats - seats[1] / 2, strict=False):
        hubs[hub] = place((start + (len(served) + 1) / 2) / seats[-1], 0.5 if len(graph.hubs) > 1 else 0)
        parties += [(name, hub, (start + seat) / seats[-1]) for seat, name in enumerate(served, 1)]
    for a, b in graph.links:
        canvas.rule(hubs[a], hubs[b], faded(theme.muted, 0.8), 2)
    for name, hub, turn in parties:
        canvas.rule(hubs[hub], place(turn, 1), faded(theme.muted, 0.45 if name in graph.roster else 0.15))
    taken: list[Rect] = []
    for hub, served in graph.hubs:
        _node(
            canvas,
            graph,
            hub,
            hubs[hub],
            _HUB,
            f"serves {counted(len(served), 'party', 'parties')}",
        )
        taken.append(Rect(*hubs[hub], *hubs[hub]).grown(_HUB))
    for name, hub, turn in parties:
        _node(canvas, graph, name, place(turn, 1), 5 if len(parties) < 80 else 2.5, f"belongs to {hub}")
    stem = graph.hubs[0][0].rstrip(digits)
    if numbered := len(hubs) > _MOST_HUB_NAMES and all(
        re.fullmatch(re.escape(stem) + r"\d\d?", hub) for hub in hubs
    ):
        canvas.note(
            canvas.rect.right,
            canvas.rect.bottom - 1,
            f"{graph.hubs[0][0][len(stem) :]} is {graph.hubs[0][0]}",
            at="right bottom",
            room=rect.width,
        )
    for hub, (x, y) in hubs.items():
        if numbered:
            ink = canvas.theme.card if hub in graph.roster else None
            canvas.text(x, y, hub[len(stem) :], ink, size=SMALL, at="centre middle", bold=True)
        else:
            spots = ((x, y + _HUB + 10), (x, y - _HUB - 10), (x + 56, y), (x - 56, y))
            any(_name(canvas, taken, hub, spot, 90, bold=True) for spot in spots)
    for name, _, turn in parties if named else ():
        (x, y), out = place(turn, 1), np.sin(2 * np.pi * turn)
        half, up = min(lettering.width(lettering.showable(name), SMALL), 61) / 2, np.cos(2 * np.pi * turn)
        _name(canvas, taken, name, (x + np.clip(2 * out, -1, 1) * (half + 8), y - 13 * up), 61)


def _node(canvas: Canvas, graph: Topology, name: str, point: Point, radius: float, tie: str) -> None:
    """Hollow if it gave no model in this epoch."""
    party, style = graph.roster.get(name), canvas.parties.get(name)
    colour = style.colour if style else canvas.theme.muted
    state = "took no part" if party is None else "failed" if has_failed(party) else ""
    canvas.dot(*point, radius, canvas.theme.card if state else colour, colour)
    said = [name, tie, *([f"{state} in this epoch"] if state else [])]
    said += [f"{party.examples:,} examples"] if party and party.examples is not None else []
    canvas.target(Rect(*point, *point).grown(radius + 3), tip="\n".join(said))


def _name(
    canvas: Canvas, taken: list[Rect], name: str, middle: Point, room: float, bold: bool = False
) -> bool:
    """Left out where it would cover another; the tooltip still has it."""
    half = lettering.width(lettering.shortened(name, room, SMALL, bold), SMALL, bold) / 2 + 2
    box = Rect(middle[0] - half, middle[1] - 7, middle[0] + half, middle[1] + 7)
    if free := not any(
        box.left < o.right and o.left < box.right and box.top < o.bottom and o.top < box.bottom for o in taken
    ):
        taken.append(box)
        canvas.box(box, faded(canvas.theme.card, 0.85), rounding=3)
        canvas.text(
            *middle,
            name,
            None if bold else canvas.theme.muted,
            size=SMALL,
            at="centre middle",
            room=room,
            bold=bold,
        )
    return free
