"""A consortium in which one site sends its instances, and the others send summaries."""

import numpy as np
import pytest

import fedvis
from fedvis.evaluation.results import evaluation
from fedvis.privacy import release
from fedvis.run.summaries import accept_summary
from fedvis.run.views import at_site
from fedvis.view.selection import ValueIn
from tests.sites import FINAL, POLICIES, site_run

pytestmark = pytest.mark.usefixtures("seeded_noise")
METRICS = {"binary": "accuracy", "multiclass": "accuracy", "regression": "rmse", "values": "dice"}


def consortium(folder, kind, owner="a", size=400):
    """The server has the instances of `owner`, and b's summary. Sites a, b and c train."""
    held, other = (site_run(folder / f"{s}.h5", s, n, n, kind) for s, n in (("a", size), ("b", 900)))
    if kind == "values":
        truth, outputs = {"ids": np.arange(size)}, {"values": {"dice": held.values(1, FINAL, "dice")}}
    elif kind == "regression":
        truth, outputs = {"targets": held.targets}, {"predictions": held.scores(1, FINAL)}
    else:
        truth, outputs = {"labels": held.labels, "classes": held.classes}, {"scores": held.scores(1, FINAL)}
    sex = np.array(held.column("sex").categories)[held.column("sex").values]
    with fedvis.Recorder(folder / "server.h5") as recorder:
        recorder.add_site(owner, **truth, columns={"sex": sex})
        for site in "abc":
            recorder.log(1, site, metrics={"loss": 1})
        recorder.log(1, FINAL, role="global", on=owner, **outputs)
        accept_summary(recorder, "b", release(other, "b", POLICIES[kind]).content, {})
    return fedvis.open_run(folder / "server.h5"), held, other


def value(run, rule):
    return fedvis.check(run, rule).verdicts[0].value


@pytest.mark.parametrize(("kind", "metric"), METRICS.items())
def test_one_sites_instances_pool_with_the_others_summaries(tmp_path, kind, metric, command):
    run, held, other = consortium(tmp_path, kind)
    assert (set(run.site_names), evaluation(run).absent_sites) == ({"a", "b"}, ("c",))
    own, theirs = (value(each, f"{metric} > 0") for each in (held, other))
    assert value(run, f"{metric} > 0 on site = a") == pytest.approx(own, rel=0.03)  # by bins
    assert value(run, f"{metric} > 0") == pytest.approx((4 * own + 9 * theirs) / 13, rel=0.04)
    assert not fedvis.check(run, f"{metric} > 0").passed
    women = sum(evaluation(each, selection=ValueIn("sex", ("F",))).size for each in (held, other))
    assert evaluation(run, selection=ValueIn("sex", ("F",))).size == pytest.approx(women, rel=0.1)
    assert at_site(run, "a").size == 400
    assert value(at_site(run, "a"), f"{metric} > 0") == pytest.approx(own)
    for words in (["findings"], ["report", "-o", tmp_path / "r.html"]):
        for site in ((), ("--site", "a"), ("--site", "b")):
            assert (outcome := command(*words, run.path, *site)).code == 0, outcome.err


@pytest.mark.parametrize("owner", ["b", "external"])
def test_a_servers_own_test_set_keeps_its_instances(tmp_path, owner):
    run, *_ = consortium(tmp_path, "binary", owner)
    assert (run.size, run.summaries) == (400, {})


def test_the_gate_takes_a_site_s_exact_counts_as_exact_beside_noisy_ones(tmp_path):
    run, held, _ = consortium(tmp_path, "binary")
    rules = [
        f"accuracy >= {value(held, 'accuracy > 0')} on site = a",
        "auc > 0.5 on site = a",
        "accuracy > 0 on site = b",
    ]
    exact, binned, noisy = fedvis.check(run, rules).verdicts
    assert (exact.passed, exact.remark, exact.basis) == (True, "", "the 400 instances with site = a")
    assert "noise" not in binned.text and "its whole interval must keep to the rule" in binned.text
    assert noisy.basis.startswith("about ") and "with the summaries' noise" in noisy.text
