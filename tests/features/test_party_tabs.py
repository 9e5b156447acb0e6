"""The weights, audit and landscape tabs."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import fedvis
from fedvis.errors import MissingData
from fedvis.features.audit import panels as audit
from fedvis.features.audit.charts import verdict_cards
from fedvis.features.audit.compute import Audit, Suspect
from fedvis.features.audit.features import AuditFeature
from fedvis.features.contributions.panels import CONTRIBUTIONS
from fedvis.features.landscape import panels as landscape
from fedvis.features.panel import Panel
from fedvis.features.weights import panels as weights
from fedvis.features.weights.charts import LAYER, ZOOM_TO
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import DARK, PartyStyle
from fedvis.plot.scene import Box, Label, Raster
from fedvis.run import Role, read_run
from fedvis.view.saved import load_view, save_view
from fedvis.view.selection import Damaged
from fedvis.view.state import first_state
from tests.federations import federate
from tests.networks import forward
from tests.plot.test_layout import clashes

PANELS = [
    panel
    for module in (audit, landscape, weights)
    for name, panel in vars(module).items()
    if isinstance(panel, Panel) and name not in ("PERFORMANCE", "CLASS_DISTRIBUTION", "DIVERSITY", "DROPPED")
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return federate(tmp_path_factory.mktemp("parties") / "flip.h5", "flip")


@pytest.mark.parametrize(("parties", "classes"), [(2, 2), (5, 4), (22, 8)])
def test_labels_keep_clear(tmp_path, parties, classes):
    run = federate(tmp_path / "r.h5", "scale", parties=parties, classes=classes, epochs=3)
    usual = first_state(run)
    other = landscape.SCOPE.put(weights.FORM.put(usual, "lines"), "local")
    for state, size in ((usual, (380, 250)), (other, (380, 250)), (usual, (900, 500))):
        assert {
            p.name: found[:3] for p in PANELS if (found := list(clashes(p.scene(run, state, *size))))
        } == {}


@pytest.mark.parametrize("keep", [("scores",), ("weights",), ("scores", "model")])
def test_a_panel_draws_or_says_what_to_record(tmp_path, keep):
    run = federate(tmp_path / "r.h5", keep=keep, epochs=3)
    for epoch in (0, 3):
        for panel in PANELS:
            try:
                assert panel.scene(run, replace(first_state(run), epoch=epoch)).texts
            except MissingData as error:
                assert "weights" in str(error)


def test_the_landscape_comes_coarse_and_sharpens(run):
    run = read_run(run.path)
    captions = [" ".join(landscape.LANDSCAPE.scene(run, first_state(run)).texts) for _ in range(4)]
    assert all(f"{n} × {n} points" in caption for n, caption in zip((7, 13, 25, 25), captions, strict=True))


def test_from_a_suspect_to_its_damage_and_to_dropping_it(driver, run, tmp_path):
    driver.open(run, replace(first_state(run), tab="audit"))
    driver.click("suspects", driver.where("suspects", "Drop it"))
    assert driver.state.dropped == ("p1",)
    assert "without p1" in driver.texts("performance")
    assert driver.texts("dropped")[0].startswith("Without p1, accuracy at epoch 6 ")
    driver.click("suspects", driver.where("suspects", "Damaged instances"))
    assert (driver.state.tab, driver.state.scope) == ("overview", Damaged("p1", 6, replayed=True))
    save_view(driver.state, tmp_path / "view.json")
    assert load_view(tmp_path / "view.json", run) == driver.state


def test_dropping_a_party_says_what_that_does_and_leads_to_the_instances(driver, run):
    others = [party for party in run.roster(1) if party.role == "local" and party.name != "p1"]
    shares, models = [party.examples for party in others], [run.weights(1, party.name) for party in others]
    mean = {name: np.average([each[name] for each in models], 0, shares) for name in models[0]}
    after = forward(mean, run.features)[-1].argmax(axis=1) == run.labels
    before = run.scores(1, run.main_global(1)).argmax(axis=1) == run.labels
    driver.open(run, replace(first_state(run), tab="audit", epoch=1))
    driver.click("suspects", driver.where("suspects", "Drop it"))
    *lines, corrected, broken = driver.texts("dropped")
    moves = f"goes from {before.mean():.1%} to {after.mean():.1%}"
    assert " ".join(lines) == f"Without p1, accuracy at epoch 1 {moves}."
    assert (corrected, broken) == (f"{sum(after & ~before)} turn right", f"{sum(before & ~after)} turn wrong")
    driver.click("dropped", driver.where("dropped", corrected))
    assert f"{sum(after & ~before)} of 400 selected" in driver.texts("chips")
    driver.press("Parties")
    driver.click("suspects", driver.where("suspects", "Put it back"))
    assert (driver.state.dropped, driver.state.scope, driver.window.app.failures()) == ((), None, [])


def test_a_suspect_s_card_has_its_accusation_and_then_each_fact():
    text = 'p; q seems to relabel a class: it takes "a; b: c" from 9% to 0.5%; its cosine is -0.06.'
    suspect = Suspect("p; q", "mislabelled", text, (1,), AuditFeature.MARGIN_RATIO)
    canvas = Canvas(900, 300, DARK, {"p; q": PartyStyle(DARK.text, Role.LOCAL)})
    found = Audit((suspect,), (), (), (), (), (), "Verdict.", "", "", None)
    verdict_cards(canvas, found, party="", dropped=(), threshold=0.5)
    assert canvas.scene().texts[-3:] == [
        "It seems to relabel a class.",
        'It takes "a; b: c" from 9% to 0.5%.',
        "Its cosine is -0.06.",
    ]


@pytest.mark.parametrize("size", [(760, 560), (400, 700), (1200, 300)])
def test_a_unit_is_as_long_on_both_axes_of_the_landscape(run, size):
    scene = landscape.LANDSCAPE.scene(run, first_state(run), *size)
    plot = max((mark.rect for mark in scene.marks if isinstance(mark, Raster)), key=lambda rect: rect.width)
    across, up = np.ptp(fedvis.landscape(run).plane.bounds, axis=1)
    assert plot.width / across == pytest.approx(plot.height / up)
    assert plot.middle == pytest.approx((size[0] / 2, size[1] / 2), abs=25)


def test_contributions_are_in_points_as_in_the_command(run):
    texts = CONTRIBUTIONS.scene(run, first_state(run)).texts
    assert {f"{100 * gain:+z.1f}" for gain in fedvis.contributions(run).values[:, 0, 0]} <= set(texts)
    assert "points of accuracy gained" in texts and not any("%" in text for text in texts)


def test_a_click_on_the_landscape_chooses_the_epoch(driver, run):
    driver.open(run, replace(first_state(run), tab="landscape"))
    driver.click("landscape", driver.where("landscape", "start"))
    assert driver.state.epoch < 2


def test_choosing_a_layer_and_zooming_into_it(driver, run):
    driver.open(
        run,
        weights.EMBEDDED.put(weights.FORM.put(replace(first_state(run), tab="weights"), "lines"), "updates"),
    )
    driver.click("layer-update", (150, 120))
    assert ZOOM_TO.of(driver.state) < 1
    driver.click("layers", (driver.where("layers", "p2")[0], driver.where("layers", "1.weight")[1]))
    assert (LAYER.of(driver.state), ZOOM_TO.of(driver.state)) == ("1.weight", 1)
    assert "size of 1.weight" in driver.texts("updates")


def test_blue_is_above_zero_in_every_signed_grid(run):
    for panel in (CONTRIBUTIONS, weights.SIMILARITY):
        pairs = pairwise(panel.scene(run, first_state(run)).marks)
        cells = [
            (box.fill, label.text)
            for box, label in pairs
            if isinstance(box, Box) and isinstance(label, Label)
        ]
        values = [float(text.rstrip("%")) for _, text in cells]
        (least, _), (most, _) = cells[np.argmin(values)], cells[np.argmax(values)]
        assert min(values) < 0 < max(values)
        assert least[0] > least[2] and most[2] > most[0]
