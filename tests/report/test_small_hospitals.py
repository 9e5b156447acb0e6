"""What the findings, the gate and the report say of summaries that are too small to tell everything."""

from dataclasses import replace

import numpy as np
import pytest

import fedvis
from fedvis.errors import FedvisError
from fedvis.features.curves.panels import LOG_AXIS, OPERATING, ROC
from fedvis.features.federation.panels import PROGRESS
from fedvis.features.findings.final_model import final_model
from fedvis.features.gate.rules import parse_target
from fedvis.features.gate.verdicts import Failure
from fedvis.privacy import Policy
from fedvis.report import page
from fedvis.report.small_groups import DisclosureControl
from fedvis.run.task import task_of
from fedvis.view.selection import ValueIn, ValueRange
from fedvis.view.state import ViewState, first_state
from tests.report.test_evidence import table
from tests.sites import FINAL, pooled, site_run

pytestmark = pytest.mark.usefixtures("seeded_noise")
SUBGROUPS = ("sex=F,M", "age:45")


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr(page, "figure", lambda *_: b"")


def hospitals(folder, policy, epochs=1, **sites):
    """Each site is a size and a prevalence."""
    runs = {
        name: site_run(folder / f"{name}.h5", name, size, seed, prevalence=prevalence, epochs=epochs)
        for seed, (name, (size, prevalence)) in enumerate(sites.items())
    }
    return pooled(runs, policy, folder), runs


def report(run, folder, site=None, **options):
    page.write_report(run, ViewState(run.epochs[-1], site=site), folder / "report.html", **options)
    return (folder / "report.html").read_text("utf-8")


def null_result(run, kind):
    return next(null for null in fedvis.findings(run).null_results if null.kind == kind and null.answered)


def test_exact_counts_of_two_subgroups_give_a_report_with_both(tmp_path):
    run, own = hospitals(tmp_path, Policy(exact=True, subgroups=SUBGROUPS), a=(600, 0.4), b=(500, 0.4))
    rows = table(report(run, tmp_path), "subgroups")
    young = sum(int((each.column("age").values < 45).sum()) for each in own.values())
    assert (rows["below 45"]["instances"], {"F", "M"} <= set(rows)) == (str(young), True)


@pytest.mark.parametrize(("edge", "admitted"), [(45, True), (55, False)])
def test_a_subgroup_whose_size_is_nearly_that_of_an_earlier_one_is_withheld(tmp_path, edge, admitted):
    """Half are women and half are below 55, so for all that the counts tell, these could be the same."""
    policy = Policy(exact=True, subgroups=("sex=F,M", f"age:{edge}"))
    run, _ = hospitals(tmp_path, policy, a=(200, 0.4))
    control = DisclosureControl(run, final_model(run, task_of(run)), ViewState(1), 20, 20)
    assert control.admit([ValueIn("sex", ("F",)), ValueIn("sex", ("M",))], by_class=False).all()
    ages = [ValueRange("age", None, edge), ValueRange("age", edge, None)]
    assert control.admit(ages, by_class=False).tolist() == [admitted] * 2


def test_exact_counts_take_a_rule_on_the_auc_and_do_not_pass_off_rounded_scores_as_exact(tmp_path):
    run, own = hospitals(tmp_path, Policy(exact=True, subgroups=SUBGROUPS), a=(150, 0.4))
    assert fedvis.check(run, "lower bound of auc >= 0.7")
    rounded, true = (fedvis.check(each, "oe_ratio > 0").verdicts[0].value for each in (run, own["a"]))
    rule = f"oe_ratio {'>' if rounded > true else '<'} {(rounded + true) / 2:.6f}"
    assert (bool(fedvis.check(own["a"], rule)), fedvis.check(run, rule).verdicts[0].failure) == (
        False,
        Failure.NOISE,
    )
    accuracy = fedvis.check(own["a"], "accuracy > 0").verdicts[0].value
    assert fedvis.check(run, f"accuracy >= {accuracy}")


def test_a_rule_is_broken_only_beyond_the_noise(tmp_path):
    run, _ = hospitals(tmp_path, Policy(), a=(150, 0.4))
    (known,) = fedvis.check(run, "oe_ratio > 0").verdicts
    near, far = (known.value + known.high) / 2, known.high + 0.01
    rules = [f"oe_ratio > {near}", f"oe_ratio between {near} and {near + 0.001}", f"oe_ratio > {far}"]
    failures = [verdict.failure for verdict in fedvis.check(run, rules).verdicts]
    assert failures == [Failure.NOISE, Failure.NOISE, Failure.VALUE]


def test_what_summaries_lack_is_explained(tmp_path):
    run, _ = hospitals(tmp_path, Policy(), a=(150, 0.4))
    assert "so compare a rate" in fedvis.check(run, "auc >= standalone - 0.02").verdicts[0].text
    with pytest.raises(FedvisError, match="Each site can see it in its own run"):
        fedvis.check(run, "calibration_slope > 0.8")


@pytest.mark.parametrize("policy", [None, Policy(exact=True, subgroups=("sex=F,M", "age:50"))])
def test_a_group_with_too_few_positives_is_not_cleared(tmp_path, policy):
    rows = np.arange(400)
    women = rows < 100
    labels = np.where(women, rows < 12, rows % 2).astype(int)
    scores = np.where(labels ^ (rows < 8) ^ (rows % 11 == 10), 0.8, 0.2)
    columns = {"sex": np.where(women, "F", "M"), "age": 40 + 20 * (rows // 2 % 2)}
    with fedvis.Recorder(tmp_path / "a.h5", labels=labels, columns=columns) as recorder:
        recorder.log(1, FINAL, role="global", scores=scores)
    run = fedvis.open_run(recorder.path)
    run = pooled({"a": run}, policy, tmp_path) if policy else run
    assert "this does not clear sensitivity by sex." in null_result(run, "worst-slice").text


def test_a_site_that_is_nearly_found_miscalibrated_is_no_all_clear(tmp_path):
    """At b, 63 of 100 are positive for 50 expected: p is about 0.01, before correcting for four tests."""
    labels = np.concatenate([np.arange(400) < 195, np.arange(100) < 63]).astype(int)
    columns = {"site": np.repeat(["a", "b"], [400, 100])}
    with fedvis.Recorder(tmp_path / "r.h5", labels=labels, columns=columns) as recorder:
        recorder.log(1, FINAL, role="global", scores=np.full(500, 0.5))
    null = null_result(recorder.path, "calibration")
    assert "no all-clear" in null.text and " at b" not in null.text
    assert null.closest.startswith("It is an O/E ratio of 1.26") and null.closest.endswith(" at b.")


def test_the_report_names_what_it_could_not_judge(tmp_path):
    run, _ = hospitals(tmp_path, Policy(), a=(150, 0.4), b=(60, 0.96))
    rule = "specificity >= 40% at sensitivity 99% per site"
    html = report(run, tmp_path, gate=fedvis.check(run, rule))
    head = html.partition("</header>")[0]
    assert "cannot be judged for b." in head and "no threshold of the summaries gives that" in head
    assert "A threshold was chosen" not in head and "the model may do poorly there" in html
    assert "Not every site has a threshold" in report(
        run, tmp_path, target=parse_target("sensitivity 99% per site")
    )
    head = report(run, tmp_path, site="b").partition("</header>")[0]
    assert "more of its rarer class" in head and "its specificity unknown" in head


def test_charts_of_summaries_show_what_was_counted(tmp_path):
    own = site_run(tmp_path / "own.h5", "a", 300)
    with fedvis.Recorder(tmp_path / "a.h5", labels=own.labels) as recorder:
        recorder.log(1, "a alone", role="standalone", site="a", scores=own.scores(1, "a alone"))
        recorder.log(4, FINAL, role="global", scores=own.scores(1, FINAL))
    run = pooled({"a": fedvis.open_run(recorder.path)}, Policy(), tmp_path)
    state = first_state(run)
    assert "0.1%" not in ROC.scene(run, state).texts
    assert "1%" in ROC.scene(run, replace(LOG_AXIS, default=False).put(state, True)).texts
    assert "0.0%" not in OPERATING.scene(run, state, 700, 300).texts
    html = report(run, tmp_path, sites=True)
    assert ("False-negative rate" in html, "Accuracy on its instances" in html, "Site a" in html) == (
        False,
        False,
        True,
    )


def test_progress_warns_of_epochs_that_only_some_sites_counted(tmp_path):
    run, _ = hospitals(tmp_path, Policy(), epochs=4, a=(150, 0.4), b=(3000, 0.4))
    assert any(
        text.startswith("Scored only a part")
        for text in PROGRESS.scene(run, first_state(run), 900, 300).texts
    )
