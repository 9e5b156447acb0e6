"""What the charts' labels, keys and scales tell a reader."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvis.features.clusters.summaries import descriptions
from fedvis.features.confusion.panels import CONFUSION
from fedvis.features.findings.compute import findings
from fedvis.features.findings.panels import FINDINGS
from fedvis.features.forgetting.panels import FLIPS
from fedvis.features.instance_table.panels import TABLE
from fedvis.features.overlap.panels import OVERLAP
from fedvis.features.slices.panels import SLICES
from fedvis.features.weights.panels import LAYER_UPDATE, LAYERS, SIMILARITY
from fedvis.plot.axes import Span
from fedvis.plot.scene import Box, Label
from fedvis.run.task import task_of
from fedvis.view.selection import Grouping
from fedvis.view.state import Lineup, PartyOrder, first_state
from tests.federations import federate
from tests.runs import random_run, write_run


def labels(scene):
    return [mark for mark in scene.marks if isinstance(mark, Label)]


def test_clusters_that_would_read_alike_give_their_mean_scores(tmp_path):
    scores = {"a": [0.9, 0.9, 0.6, 0.6, 0.1], "b": [1.0, 1.0, 0.7, 0.7, 0.1]}
    run = write_run(tmp_path / "r.h5", [1, 1, 1, 1, 0], {1: scores}, classes=["benign", "dga"])
    assert set(descriptions(run, Grouping(1, k=3), task_of(run)).words) == {
        "benign; nobody flags it",
        "mean score 0.95; dga; all flag it",
        "mean score 0.65; dga; all flag it",
    }


def test_with_many_classes_the_overlap_has_a_key_and_disagreement_is_orange(tmp_path):
    run = random_run(tmp_path / "r.h5", parties=2, classes=3)
    scene = OVERLAP.scene(run, first_state(run))
    assert any(text.startswith("✓✓ both right") for text in scene.texts)
    boxes = [mark for mark in scene.marks if isinstance(mark, Box) and mark.fill]
    orange = {}
    for label in labels(scene):
        if label.text[0] in "✓✗" and label.text.endswith("%") and int(label.text[3:-1]) > 25:
            red, _, blue, _ = [box for box in boxes if box.rect.holds(*label.rect.middle)][-1].fill
            orange[label.text[:2]] = red > blue
    assert orange == {"✓✓": False, "✓✗": True, "✗=": False, "✗≠": True}


def test_the_confusion_names_its_columns(tmp_path):
    run = write_run(tmp_path / "r.h5", [1, 1, 0, 0], {1: {"a": [0.9, 0.1, 0.9, 0.1]}}, classes=["ok", "sick"])
    marks = labels(CONFUSION.scene(run, first_state(run)))
    for cell, name in (("TP 1", "sick"), ("FN 1", "ok")):
        x, y = next(mark.rect.middle for mark in marks if mark.text == cell)
        assert [m.text for m in marks if abs(m.rect.middle[0] - x) < 2 and m.rect.bottom < y] == [name]


def test_an_instance_s_number_reads_as_it_is_typed(tmp_path):
    apart = np.where(np.arange(1_300) == 1_234, 0.9, 0.1)
    run = write_run(tmp_path / "r.h5", [0] * 1_300, {1: {"a": apart, "b": np.full(1_300, 0.1)}})
    assert "1234" in TABLE.scene(run, first_state(run)).texts


@pytest.mark.parametrize("low", np.geomspace(0.01, 0.1, 8))
@pytest.mark.parametrize("ratio", [1.7, 2.7, 19, 21, 60, 101, 5_000])
def test_a_log_scale_has_two_ticks_or_more(low, ratio):
    assert len(Span("", low, low * ratio, percent=True, log=True).ticks(2.6)) >= 2


@given(st.floats(1e-4, 1e3), st.floats(1.05, 1e7), st.floats(2, 12))
def test_ticks_stand_evenly_on_a_log_scale(low, ratio, most):
    span = Span("", low, low * ratio, log=True)
    gaps = np.diff(span.share(np.array([value for value, _ in span.ticks(most)])))
    assert gaps.max() < 1.1 * gaps.min()


def test_with_no_global_model_one_party_s_panels_show_the_most_accurate_and_name_it(tmp_path):
    says = {"poor": [1, 1, 1], "best": [0, 1, 2], "fair": [0, 1, 1]}
    epochs = {1: {name: np.eye(3)[[2, 2, 0]] for name in says}, 2: {n: np.eye(3)[s] for n, s in says.items()}}
    run = write_run(tmp_path / "r.h5", [0, 1, 2], epochs)
    usual = first_state(run)
    (choice,) = CONFUSION.controls(run, usual)
    assert choice.labels[choice.options.index(choice.value)] == "the most accurate"
    for state, party in (
        (usual, "best"),
        (usual.with_parties(("best",)), "fair"),
        (choice.put(usual, "poor"), "poor"),
    ):
        assert f"{party} says" in CONFUSION.scene(run, state).texts
        assert f"The worst for {party} come first." in SLICES.scene(run, state).texts
        assert FLIPS.scene(run, state).texts[0] == party


def test_a_long_finding_stops_after_a_whole_clause(sample):
    finding = findings(sample).findings[0]
    assert FINDINGS.scene(sample, first_state(sample), 4_000, 22).texts[-1] == finding.detail
    whole = labels(FINDINGS.scene(sample, first_state(sample), 4_000, 22))[-1].rect.right
    *_, opening, more = FINDINGS.scene(sample, first_state(sample), int(whole) - 10, 22).texts
    assert (opening[-1], more) == ("…", "details")
    assert finding.detail.removeprefix(opening[:-1])[0] in ".,;:"


def test_the_weights_follow_the_chosen_order(tmp_path):
    run = federate(tmp_path / "r.h5", "flip", parties=3, epochs=3)
    for order, expected in ((PartyOrder.RECORDED, run.parties), (PartyOrder.NAME, sorted(run.parties))):
        state = replace(first_state(run), lineup=Lineup((expected[1],), order))
        for panel in (LAYERS, SIMILARITY, LAYER_UPDATE):
            named = [text for text in panel.scene(run, state).texts if text in run.parties]
            assert list(dict.fromkeys(named)) == [expected[0], *expected[2:]]


def test_an_axis_with_room_for_four_ticks_gets_more_than_its_two_ends():
    ticks = Span("", 0.02, 0.98, percent=True).ticks(4.4)
    assert [label for _, label in ticks] == ["20%", "40%", "60%", "80%"]
