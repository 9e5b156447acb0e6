"""Groups or servers on a ring, each with its parties around it."""

import re
from string import digits

import numpy as np

from fedvis.charts import lettering
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import faded
from fedvis.charts.scene import Point, Rect
from fedvis.queries.federation import Topology, has_failed
from fedvis.words import counted

_HUB = 9
_MOST_NAMES = 40
_MOST_HUB_NAMES = 4  # More, if numbered, show only their numbers.


def topology_graph(canvas: Canvas, graph: Topology) -> None:
    theme, rect = canvas.theme, canvas.rect
    named = sum(len(served) for _, served in graph.hubs) <= _MOST_NAMES
    if graph.remark:
        canvas.note(0, rect.bottom - 1, "A reconstruction", at="left bottom", room=rect.width)
    rect = rect.inset(70, 22, 70, 30) if named else rect.inset(14, 8, 14, 22)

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
    for hub, served in graph.hubs:
        _node(canvas, graph, hub, hubs[hub], _HUB, f"serves {counted(len(served), 'party', 'parties')}")
    for name, hub, turn in parties:
        _node(canvas, graph, name, place(turn, 1), 5 if len(parties) < 80 else 2.5, f"belongs to {hub}")
    taken = [Rect.around(*point, _HUB) for point in hubs.values()]
    _name_hubs(canvas, graph, hubs, taken, rect.width)
    if named:
        for name, _, turn in parties:
            (x, y), half = place(turn, 1), min(lettering.width(name, SMALL), 61) / 2
            out, up = np.sin(2 * np.pi * turn), np.cos(2 * np.pi * turn)
            _name(canvas, taken, name, (x + np.clip(2 * out, -1, 1) * (half + 8), y - 13 * up), 61)


def _name_hubs(
    canvas: Canvas, graph: Topology, hubs: dict[str, Point], taken: list[Rect], room: float
) -> None:
    first = graph.hubs[0][0]
    stem = first.rstrip(digits)
    if len(hubs) > _MOST_HUB_NAMES and all(re.fullmatch(re.escape(stem) + r"\d\d?", hub) for hub in hubs):
        key = f"{first.removeprefix(stem)} is {first}"
        canvas.note(canvas.rect.right, canvas.rect.bottom - 1, key, at="right bottom", room=room)
        for hub, point in hubs.items():
            ink = canvas.theme.card if hub in graph.roster else None
            canvas.text(*point, hub.removeprefix(stem), ink, at="centre", bold=True)
        return
    for hub, (x, y) in hubs.items():
        for spot in ((x, y + _HUB + 10), (x, y - _HUB - 10), (x + 56, y), (x - 56, y)):
            if _name(canvas, taken, hub, spot, 90, bold=True):
                break


def _node(canvas: Canvas, graph: Topology, name: str, point: Point, radius: float, tie: str) -> None:
    """Hollow if it gave no model in this epoch."""
    party, style = graph.roster.get(name), canvas.parties.get(name)
    colour = style.colour if style else canvas.theme.muted
    state = "took no part" if party is None else "failed" if has_failed(party) else ""
    canvas.dot(*point, radius, canvas.theme.card if state else colour, colour)
    said = [name, tie, *([f"{state} in this epoch"] if state else [])]
    said += [f"{party.examples:,} examples"] if party and party.examples is not None else []
    canvas.target(Rect.around(*point, radius + 3), tip="\n".join(said))


def _name(
    canvas: Canvas, taken: list[Rect], name: str, middle: Point, room: float, bold: bool = False
) -> bool:
    """Left out where it would cover another; the tooltip still has it."""
    half = lettering.width(lettering.shortened(name, room, SMALL, bold), SMALL, bold) / 2 + 2
    box = Rect(middle[0] - half, middle[1] - 7, middle[0] + half, middle[1] + 7)
    if any(map(box.meets, taken)):
        return False
    taken.append(box)
    canvas.box(box, faded(canvas.theme.card, 0.85), rounding=3)
    canvas.text(*middle, name, None if bold else canvas.theme.muted, at="centre", room=room, bold=bold)
    return True
