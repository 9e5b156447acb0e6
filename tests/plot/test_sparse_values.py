"""Charts of values that are few or far between stay readable."""

import numpy as np
import pytest

from fedvis import Recorder, open_run
from fedvis.features.curves.panels import CALIBRATION
from fedvis.features.performance.panels import PERFORMANCE
from fedvis.features.slices.panels import SLICES
from fedvis.plot.scene import Line, Rect
from fedvis.view.state import first_state
from tests.runs import write_run


def points_by_line(panel, run):
    marks = panel.scene(run, first_state(run)).marks
    return [len(mark.points) for mark in marks if isinstance(mark, Line) and len(mark.points) > 2]


def test_a_line_leads_across_the_epochs_that_a_party_sat_out(tmp_path):
    epochs = {epoch: {"a": [0, 1]} | ({"b": [1, 1]} if epoch % 2 else {}) for epoch in range(1, 6)}
    assert points_by_line(PERFORMANCE, write_run(tmp_path / "r.h5", [0, 1], epochs)) == [5, 3]


def test_a_calibration_curve_does_not_swerve_to_a_bin_of_four(tmp_path):
    scores = np.repeat([0.15, 0.25, 0.35, 0.45], [5, 5, 5, 4])
    run = write_run(tmp_path / "r.h5", np.arange(19) % 2, {1: {"a": scores}})
    assert points_by_line(CALIBRATION, run) == [3]


def test_a_narrow_cell_has_no_exponent_for_a_hundred(tmp_path):
    with Recorder(tmp_path / "r.h5", targets=[0.0, 1.0], columns={"site": ["a", "b"]}) as recorder:
        for party in "pqrstuvw":
            recorder.log(1, party, predictions=[104, 105])
    run = open_run(tmp_path / "r.h5")
    assert SLICES.scene(run, first_state(run), 480, 300).texts.count("104") == 3 * 8 + 1  # and a tick


@pytest.mark.parametrize("width, cells, grid", [(100, 1, (1, 1)), (200, 2, (1, 2)), (100, 15, (4, 4))])
def test_small_multiples_are_as_square_as_they_can_be(width, cells, grid):
    assert Rect(0, 0, width, 100).squarest_grid(cells) == grid
