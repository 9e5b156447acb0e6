import json

import pytest

from fedvis import FedvisError
from fedvis.view import selection as kinds
from fedvis.view.saved import load_view, save_view
from fedvis.view.state import Axis, Clause, Lineup, PartyOrder, ViewState


def test_a_view_comes_back_whole(tmp_path, sample):
    scope = kinds.HasOutcome("atlas", kinds.Outcome.FP, 3, 0.7) & ~kinds.ValueIn("site", ("cedar", None))
    grouping = kinds.Grouping(3, 2, scope, seeds=(5, 9))
    state = ViewState(
        epoch=3,
        scope=scope,
        focus=(Clause("a", kinds.InCluster(grouping, 1) | kinds.TextContains("é%##")),),
        pins=(kinds.ValueRange("x", None, 2.5), kinds.Instances((1, 2))),
        lineup=Lineup(("delta",), PartyOrder.SIMILARITY),
        axis_order=(Axis("truth"), Axis("party", "atlas")),
        settings=(("a", True), ("b", 2), ("c", 0.5), ("d", "text"), ("e", None)),
    )
    save_view(state, tmp_path / "view.json")
    assert repr(load_view(tmp_path / "view.json", sample)) == repr(state)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"epoch": 99}, "epoch 99"),
        ({"k": 0}, "a k outside"),
        ({"instance": 10**9}, "an instance"),
        ({"theme": "pink"}, "theme"),
        ({"scope": {"kind": "os.system"}}, "not a saved view"),
        ({"scope": {"kind": "TruthIs", "classes": [7]}}, "a class"),
        ({"settings": [["a", [1]]]}, "not a saved view"),
        ({"fedvis_view": 2}, "not a saved view"),
    ],
)
def test_a_view_that_does_not_fit_is_refused(tmp_path, sample, fields, cause):
    (tmp_path / "view.json").write_text(json.dumps({"fedvis_view": 1, "epoch": 3, **fields}))
    with pytest.raises(FedvisError, match=cause):
        load_view(tmp_path / "view.json", sample)
