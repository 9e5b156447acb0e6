"""No control overprints another or leaves its pane, in the fewest units that a front end lays out."""

from dataclasses import replace
from itertools import combinations

import pytest

import fedvis
from fedvis.app.application import Application
from fedvis.app.commands import COMMANDS, show_menu
from fedvis.app.elements import Pane, Text, Widget
from fedvis.app.session import Session
from fedvis.features.filters.panels import SIDEBAR_OPEN
from fedvis.features.tabs import TITLES
from fedvis.importers.sources import RunSource
from fedvis.plot.scene import Rect
from fedvis.sample import SAMPLES, sample_path
from fedvis.view.explaining import MEASURED
from fedvis.view.state import first_state


@pytest.fixture
def app(monkeypatch):
    """The layout needs no chart, so none is computed."""
    for method in ("update", "head_start"):
        monkeypatch.setattr(Session, method, lambda self: None)
    yield (app := Application())
    assert app.failures() == []
    app.close()


def overprints(app):
    elements = app.frame(1100, 680).elements
    widgets = {key: e.rect for key, e in elements.items() if isinstance(e.content, Widget)}

    def name(key):
        return elements[key].content.text if isinstance(elements[key].content, Text) else key[-1]

    def leaves(key):
        pane, rect = elements[key[:-1]], ink(key)
        height = 1e9 if pane.content == Pane("scrolling") else pane.rect.height
        return not all(Rect(0, 0, pane.rect.width, height).holds(*at) for at in (rect[:2], rect[2:]))

    def ink(key):
        return widgets[key].inset(0.5, 5, 0.5, 5)

    pairs = [(a, b) for a, b in combinations(widgets, 2) if a[:-1] == b[:-1] and ink(a).meets(ink(b))]
    return [(a[-2], name(a), name(b)) for a, b in pairs] + [(k[-2], name(k)) for k in widgets if leaves(k)]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_page_of_a_sample_with_all_that_can_be_open(app, name, monkeypatch):
    run = fedvis.open_run(sample_path(name))
    monkeypatch.setattr(app.files, "imported_from", lambda run: RunSource((run.path,)))  # one more button
    app.show(run)
    plain = first_state(run)
    full = MEASURED.put(SIDEBAR_OPEN.put(plain, True), "epochs").with_parties(tuple(run.parties[1:3]))
    full = replace(full, site=next(iter(run.site_names), None), positive=3 if name == "poisoned" else None)
    found = {}
    for state in (plain, full.with_threshold(0.1234567)):
        for tab in TITLES:
            app.session.apply(lambda _, state=state, tab=tab: replace(state, tab=tab))
            found |= dict.fromkeys(overprints(app), tab)
    assert found == {}


def test_the_start_screen_and_the_dialogs(app, sample):
    assert overprints(app) == []
    app.show(sample)
    app.frame(1100, 680)
    openers = [
        show_menu,
        COMMANDS["Keys and mouse"].run,
        *(command.run for command in COMMANDS.values() if command.in_menu),
        lambda app: app.files.save_chart(app.session.slots["overlap"]),
        lambda app: app.files.show_import_form(RunSource((sample.path,)), sample),
    ]
    for show in openers:
        show(app)
        assert app.dialog and overprints(app) == []
