"""A run of logged metrics alone has a full first screen, findings, a report and a gate."""

import json

import numpy as np
import pytest

import fedvis
from fedvis.features.overview.panels import layout
from fedvis.features.panel import placed
from fedvis.features.performance.compute import site_performance
from fedvis.plot.crowds import distribution
from fedvis.plot.scene import Rect
from fedvis.run.metrics import Logged
from fedvis.view.state import first_state
from tests.plot.test_layout import clashes

SITES = {"north": 0.9, "south": 0.6, "east": 0.88, "west": 0.92}
ALONE = {"north": 0.7, "south": 0.8, "east": 0.88}


def record(path, curve, name="accuracy"):
    """The global model has `curve` times each site's own figure. The client south is slow."""
    with fedvis.Recorder(path) as recorder:
        for epoch, level in enumerate(curve, 1):
            for site, value in SITES.items():
                recorder.log(
                    epoch, site, metrics={"train_loss": 1 / epoch, "seconds": 9 if site == "south" else 2}
                )
                recorder.log(epoch, "all", role="global", on=site, metrics={name: level * value})
        for site, value in ALONE.items():
            recorder.log(
                len(curve), f"{site} alone", role="standalone", site=site, on=site, metrics={name: value}
            )
    return fedvis.open_run(path)


@pytest.fixture
def run(tmp_path):
    return record(tmp_path / "r.h5", np.linspace(0.5, 1, 8))


def by_kind(run):
    found = fedvis.findings(run)
    return {finding.kind: finding.evidence for finding in (*found.findings, *found.further)}


def test_the_findings_name_the_worst_site_the_straggler_and_whom_federating_paid(run):
    found = by_kind(run)
    assert list(found) == ["worst-site", "site-loses", "site-gains", "straggler"]
    gaps = [(found[kind].subject, found[kind].value, found[kind].reference) for kind in list(found)[:3]]
    assert gaps == [("south", 0.6, 0.9), ("south", 0.6, 0.8), ("north", 0.9, 0.7)]
    assert (found["straggler"].party, found["straggler"].slow_epochs) == ("south", 8)


def test_a_loss_is_better_when_lower_and_an_unknown_metric_is_not_judged(tmp_path):
    found = by_kind(record(tmp_path / "loss.h5", np.linspace(2, 1, 8), "test_loss"))
    assert [found[kind].subject for kind in ("site-loses", "site-gains")] == ["north", "south"]
    assert not {"site-loses", "site-gains"} & by_kind(record(tmp_path / "m.h5", [1] * 8, "Metric")).keys()


def test_a_decline_is_found_and_scatter_is_not(tmp_path):
    fallen = by_kind(record(tmp_path / "r.h5", [0.5, 0.9, 1, 1, 1, 1, 0.95, 0.9, 0.85, 0.8]))["decline"]
    mean = np.mean(list(SITES.values()))
    assert (fallen.reference, fallen.value) == pytest.approx((mean, 0.8 * mean))
    noise = np.random.default_rng(0).normal(0.9, 0.04, (20, 30))
    assert (
        sum("decline" in by_kind(record(tmp_path / f"{n}.h5", curve)) for n, curve in enumerate(noise)) <= 1
    )


def test_a_fall_of_a_few_times_the_scatter_is_not_said_to_lie_within_it(tmp_path):
    run = record(tmp_path / "r.h5", [0.99, 1.01] * 5 + [0.91])  # It falls by 4 times its scatter.
    (said,) = (null.text for null in fedvis.findings(run).null_results if "declined" in null.text)
    assert said == "The logged accuracy has not declined by both 3% and 5 times its scatter between epochs."


@pytest.mark.parametrize("on", [None, "north"])
def test_nothing_is_said_of_stragglers_unless_the_clients_were_timed(tmp_path, on):
    with fedvis.Recorder(tmp_path / "r.h5") as recorder:
        for epoch in 1, 2, 3:
            recorder.log(epoch, "all", role="global", on=on, metrics={"accuracy": 0.9, "seconds": 5})
    result = fedvis.findings(tmp_path / "r.h5")
    assert "accuracy" in result.summary
    assert not any("median time" in null.text for null in result.null_results)


def test_the_first_screen_is_full(run):
    state, drawn = first_state(run), {}
    for panel, rect in placed(layout(run, state), Rect(0, 0, 1500, 800)):
        drawn[panel.title] = scene = panel.scene(run, state, rect.width, rect.height)
        assert len(scene.marks) > 10 and not list(clashes(scene)), panel.title
    assert list(drawn) == ["Performance", "Models by site", "Spread", "Also logged", "Participation"]


def test_the_matrix_and_the_spread_hold_what_was_logged(run):
    matrix = fedvis.slices(run, by="site")
    shared = matrix.estimate.value[:, matrix.parties.index("all")].tolist()
    assert shared == pytest.approx([*(SITES[site] for site in matrix.labels), np.mean(list(SITES.values()))])
    sites = site_performance(run, Logged.named("accuracy"), "all").table
    last = distribution(sites, frozenset(sites.parties)).quantiles[-1]
    assert last == pytest.approx(np.percentile(list(SITES.values()), [0, 25, 50, 75, 100]))
    assert fedvis.performance(run, site="south").values[-1, run.parties.index("all")] == 0.6


def test_the_gate_the_summary_and_the_report_take_a_logged_metric(run, command, tmp_path):
    gate = fedvis.check(run, "accuracy >= 0.8 on each site")
    assert {each.slice: each.passed for each in gate.verdicts} == {f"site = {s}": s != "south" for s in SITES}
    paid = fedvis.check(run, [f"accuracy >= standalone on site = {site}" for site in ("north", "south")])
    assert [each.passed for each in paid.verdicts] == [True, False]
    summary = json.loads(command("summary", run.path, "--metric", "seconds", "--json").out)
    assert summary["metrics"]["logged seconds"]["8"]["south"] == 9
    assert "accuracy on south" in command("summary", run.path, "--metric", "accuracy").out
    command("report", run.path, "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(words in page for words in ("Models by site", "Spread", "The worst site is south."))
