"""The start screen of an empty window, and the list of samples that it shares with the File menu."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import TYPE_CHECKING

from fedvis.app.dialogs import Dialog
from fedvis.app.elements import CommandButton, Element, Elements, Key, Pane, SceneView, Text, Widget, row
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import Theme
from fedvis.plot.scene import Rect, Scene
from fedvis.sample import SAMPLES

if TYPE_CHECKING:
    from fedvis.app.application import Application

_WIDTH, _HEADING_HEIGHT = 600, 110
_PAD, _ROW_HEIGHT, _NAME_WIDTH = 18, 32, 96


def _open_sample(name: str, app: Application) -> None:
    app.files.open_sample(name)


def _sample_rows() -> list[list[Widget]]:
    return [
        [CommandButton(name, partial(_open_sample, name), width=_NAME_WIDTH), Text(sample.summary, "muted")]
        for name, sample in SAMPLES.items()
    ]


def show_samples(app: Application) -> None:
    app.dialog = Dialog("Open a sample", _WIDTH, _sample_rows())


def _heading(theme: Theme) -> Scene:
    canvas = Canvas(_WIDTH, _HEADING_HEIGHT, theme, {})
    canvas.text(_WIDTH / 2, 30, "fedvis", size=34, bold=True, at="centre")
    purpose = "See inside federated learning: instance, party and epoch together."
    canvas.text(_WIDTH / 2, 72, purpose, size=14, at="centre")
    return canvas.scene()


@lru_cache(1)
def welcome_elements(pane: Key, window: Rect, theme: Theme) -> Elements:
    """Lay out the heading, a card for the user's own results, and one for the samples."""
    browse = CommandButton("Open a run…", lambda app: app.files.browse(), lit=True, width=_NAME_WIDTH)
    formats = Text("Or results as you have them: HDF5, npz, CSV, Parquet or a folder.", "muted")
    cards: dict[str, list[list[Widget]]] = {"Your results": [[browse, formats]], "Samples": _sample_rows()}
    left, top = (window.width - _WIDTH) // 2, (window.height - 520) // 2
    heading = Rect(left, top, left + _WIDTH, top := top + _HEADING_HEIGHT)
    elements = {(*pane, "#heading"): Element(heading, SceneView(_heading(theme)))}
    for title, rows in cards.items():
        card, bottom = (*pane, title), top + _ROW_HEIGHT * (len(rows) + 1) + _PAD
        elements[card] = Element(Rect(left, top, left + _WIDTH, bottom), Pane("card"))
        elements |= row(card, [Text(title, "bold")], _PAD, 10)
        for index, widgets in enumerate(rows, 1):
            elements |= row(card, widgets, _PAD, 10 + _ROW_HEIGHT * index)
        top = bottom + 10
    return elements
