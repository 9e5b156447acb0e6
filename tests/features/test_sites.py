"""The Sites tab, on every task and every kind of evidence."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, roc_auc_score

import fedvis
from fedvis.errors import MissingData
from fedvis.evaluation.results import metric_of
from fedvis.features.findings.compute import findings
from fedvis.features.panel import Context, placed
from fedvis.features.sites import compute
from fedvis.features.sites.compute import (
    on_each_site,
    site_gains,
    site_history,
    site_reliability,
    site_roc,
)
from fedvis.features.sites.matrix import site_matrix
from fedvis.features.sites.panels import GAINS, ROC, layout
from fedvis.plot.scene import Rect
from fedvis.privacy import Policy, release
from fedvis.run import Recorder, Role
from fedvis.run.metrics import BALANCED_ACCURACY, OE_RATIO
from fedvis.run.task import task_of
from fedvis.view.selection import HasOutcome, Outcome, ValueIn
from fedvis.view.state import first_state
from tests.plot.test_layout import clashes
from tests.sites import POLICIES, pooled, site_run
from tests.task_runs import KINDS, task_run

SITES = ("east", "north", "west")
RNG = np.random.default_rng(0)
OWNERS = np.repeat(SITES, 400)
X = RNG.normal(size=len(OWNERS))
LABELS = (RNG.logistic(size=len(X)) < 2 * X + 1.5 * (OWNERS == "west")).astype(int)
GLOBAL = {epoch: expit(2 * X + RNG.normal(0, 2 / epoch**2, len(X))) for epoch in (1, 2)}
# West's own model knows its higher risk, and north's is poor.
ALONE = expit(2 * X + 1.5 * (OWNERS == "west") + RNG.normal(0, 4, len(X)) * (OWNERS == "north"))


def accuracy(scores, site):
    return accuracy_score(LABELS[site == OWNERS], scores[site == OWNERS] >= 0.5)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One federation, known by its instances, by exact summaries and by logged metrics."""
    folder = tmp_path_factory.mktemp("sites")
    with (
        Recorder(folder / "scored.h5", labels=LABELS, columns={"site": OWNERS}) as scored,
        Recorder(folder / "logged.h5") as logged,
    ):
        for epoch, scores in GLOBAL.items():
            scored.log(epoch, "federated", role="global", scores=scores)
            for site in SITES:
                logged.log(
                    epoch, "federated", role="global", on=site, metrics={"accuracy": accuracy(scores, site)}
                )
        for site in SITES:
            own = {"epoch": 1, "party": f"{site} alone", "role": "standalone", "site": site}
            scored.log(**own, rows=site == OWNERS, scores=ALONE[site == OWNERS])
            logged.log(**own, on=site, metrics={"accuracy": accuracy(ALONE, site)})
    for site in SITES:
        release(fedvis.open_run(scored.path), site, Policy(exact=True)).save(folder / f"{site}.counts")
    return {
        "scored": fedvis.open_run(folder / "scored.h5"),
        "logged": fedvis.open_run(folder / "logged.h5"),
        "summaries": fedvis.open_run(*(folder / f"{site}.counts" for site in SITES)),
    }


def asked(run, name="accuracy"):
    return metric_of(run, name, task_of(run)), task_of(run), None


@pytest.mark.parametrize("evidence", ["scored", "summaries", "logged"])
def test_each_sites_gain_and_history_are_those_of_its_own_instances(runs, evidence):
    run = runs[evidence]
    result = site_gains(run, 2, *asked(run))
    expected = {site: accuracy(GLOBAL[2], site) - accuracy(ALONE, site) for site in SITES}
    assert [gain.site for gain in result.gains] == sorted(SITES, key=expected.get)
    assert {gain.site: gain.difference.gap.value for gain in result.gains} == pytest.approx(expected)
    assert (result.rival, result.compared, result.ahead) == (
        Role.STANDALONE,
        3,
        sum(gap > 0 for gap in expected.values()),
    )
    for gain in result.gains:
        ours, theirs = (((scores >= 0.5) == LABELS)[gain.site == OWNERS] for scores in (GLOBAL[2], ALONE))
        p = binomtest(int(np.sum(ours & ~theirs)), int(np.sum(ours != theirs))).pvalue
        assert gain.difference.p == pytest.approx(np.nan if evidence == "logged" else p, nan_ok=True)
    if evidence == "summaries":
        matrix = site_matrix(run, 2, *asked(run))
        own = [*(accuracy(ALONE, site) for site in SITES), accuracy_score(LABELS, ALONE >= 0.5)]
        assert (matrix.parties, matrix.estimate.value[:, 1].tolist()) == (
            ("federated", "its standalone"),
            pytest.approx(own),
        )
    history = site_history(run, "federated", *asked(run))
    assert history.parties == SITES
    assert history.values == pytest.approx(
        np.array([[accuracy(GLOBAL[e], site) for site in SITES] for e in (1, 2)])
    )


@pytest.mark.parametrize("evidence", ["scored", "summaries"])
def test_each_site_has_its_own_curve_and_calibration(runs, evidence):
    run, owned = runs[evidence], [site == OWNERS for site in SITES]
    curves, _ = site_roc(run, 2, "federated", task_of(run), None)
    areas = [roc_auc_score(LABELS[rows], GLOBAL[2][rows]) for rows in owned]
    assert [curves[site].auc.value for site in SITES] == pytest.approx(areas, abs=0.002)
    ratios = pytest.approx([LABELS[rows].sum() / GLOBAL[2][rows].sum() for rows in owned], abs=0.01)
    assert site_reliability(run, 2, "federated", task_of(run), None).bins.oe_ratio.value == ratios
    table = on_each_site(run, 2, "federated", OE_RATIO, task_of(run), None)
    assert [table.estimate.value[table.sites.index(site)] for site in SITES] == ratios


def drawn(run, state, size=(1280, 700)):
    panels = placed(layout(run, state), Rect(0, 0, *size))
    scenes = {
        panel.name: panel.scene(run, state, rect.width - 24, rect.height - 56) for panel, rect in panels
    }
    assert not [name for name, scene in scenes.items() if list(clashes(scene))]
    return scenes


@pytest.mark.parametrize(("evidence", "panels"), [("scored", 6), ("summaries", 6), ("logged", 3)])
def test_every_panel_that_shows_is_full(runs, evidence, panels):
    scenes = drawn(runs[evidence], first_state(runs[evidence]))
    assert len(scenes) == panels
    assert all(set(SITES) <= set(scene.texts) for scene in scenes.values())
    assert first_state(runs[evidence]).tab == ("sites" if evidence == "summaries" else "overview")


@pytest.mark.parametrize("kind", KINDS)
def test_every_task_fills_the_tab(tmp_path, kind):
    run = task_run(tmp_path / "run.h5", kind, groups=True, gaps=0.05)
    scenes = drawn(run, first_state(run))
    assert {"site-matrix", "site-gains", "site-history"} <= scenes.keys()
    assert ("site-offset" in scenes) == (kind not in ("values", "multilabel"))
    assert all({"north", "south"} <= set(scene.texts) for scene in scenes.values())


@pytest.mark.parametrize("kind", POLICIES)
def test_private_summaries_of_every_task_fill_the_tab(tmp_path, seeded_noise, kind):
    runs = {site: site_run(tmp_path / f"{site}.h5", site, 400, seed, kind) for seed, site in enumerate(SITES)}
    run = pooled(runs, POLICIES[kind], tmp_path)
    scenes = drawn(run, first_state(run))
    assert len(scenes) >= 3
    assert all(set(SITES) <= set(scene.texts) for scene in scenes.values())


def test_always_saying_the_commoner_class_does_not_win_and_no_site_goes_unlisted(tmp_path):
    labels = {
        "east": [0, 1] * 50,
        "north": [0] * 5 + [1] * 95,
        "west": [1] * 20,
        "south": [0] * 85 + [1] * 15,
    }
    with Recorder(tmp_path / "run.h5", classes=["well", "ill"]) as recorder:
        for site, own in labels.items():
            recorder.add_site(site, labels=own)
            scores = np.where(np.arange(len(own)) % 5 == 4, 1 - np.array(own), own) * 0.8 + 0.1
            recorder.log(1, "federated", role="global", on=site, scores=scores)
            recorder.log(1, f"{site} alone", role="standalone", site=site, on=site, scores=[0.9] * len(own))
    run = fedvis.open_run(recorder.path)
    (query,) = GAINS.draw(Context(run, first_state(run), 700, 400)).queries
    gains = {gain.site: gain.difference.gap.value for gain in query(run).gains}
    assert gains == pytest.approx({"east": 0.3, "north": 0.3, "south": 0.3, "west": np.nan}, nan_ok=True)
    drawn(run, first_state(run))


def test_a_lower_error_is_a_gain_and_the_local_model_stands_in_for_training_alone(tmp_path):
    run = task_run(tmp_path / "run.h5", "regression")
    result = site_gains(run, 3, *asked(run, "rmse"))
    assert (result.rival, result.ahead) == (Role.LOCAL, 2)
    assert all(gain.difference.gap.high < 0 for gain in result.gains)
    gains = [text for text in GAINS.scene(run, first_state(run)).texts if " to " in text]
    assert [text[0] for text in gains] == ["+", "+"]


def test_of_many_sites_those_that_gain_least_are_listed_and_all_are_counted(runs, monkeypatch):
    monkeypatch.setattr(compute, "MOST_SITES", 1)
    run = fedvis.open_run(runs["scored"].path)
    result = site_gains(run, 2, *asked(run))
    assert ([gain.site for gain in result.gains], result.compared) == (["west"], 3)


def test_a_site_in_focus_leaves_the_others_in_sight(runs):
    run, state = runs["scored"], first_state(runs["scored"])
    scene = GAINS.scene(run, state)
    target = next(target for target in scene.targets if "data of west" in (target.tip or ""))
    focused = replace(target.click(state), site="east")
    assert [clause.selection for clause in focused.focus] == [ValueIn("site", ("west",))]
    assert GAINS.scene(run, focused).texts == scene.texts


def test_a_selection_by_another_party_holds_in_every_panel(runs):
    run, selection = (
        runs["scored"],
        HasOutcome("north alone", Outcome.FP, 1) | ValueIn("site", ("east", "west")),
    )
    drawn(run, first_state(run).with_scope(selection))
    values = on_each_site(run, 2, "federated", *asked(run)[:2], selection)
    kept = (OWNERS == "north") & (ALONE >= 0.5) & (LABELS == 0)
    expected = accuracy_score(LABELS[kept], GLOBAL[2][kept] >= 0.5)
    assert values.estimate.value[values.sites.index("north")] == pytest.approx(expected)


@pytest.mark.parametrize("evidence", ["scored", "logged"])
def test_models_that_were_evaluated_only_at_home_share_one_column(runs, tmp_path, evidence):
    matrix = site_matrix(runs[evidence], 1, *asked(runs[evidence]), ("north alone",))
    values = dict(zip(matrix.labels, matrix.estimate.value[:, -1], strict=False))
    expected = {site: np.nan if site == "north" else accuracy(ALONE, site) for site in SITES}
    assert (matrix.parties[-1], values) == ("its standalone", pytest.approx(expected, nan_ok=True))
    everywhere = task_run(tmp_path / "run.h5", "binary")
    assert site_matrix(everywhere, 1, *asked(everywhere)).parties == ("north", "south", "federated")


def test_a_site_with_only_logged_metrics_is_named_beside_those_with_scores(tmp_path):
    with Recorder(tmp_path / "run.h5") as recorder:
        recorder.add_site("north", labels=[0, 1])
        recorder.log(1, "federated", role="global", on="north", scores=[0.2, 0.7])
        recorder.log(1, "federated", role="global", on="east", metrics={"accuracy": 0.8})
    run = fedvis.open_run(recorder.path)
    (matrix, _), *_ = placed(layout(run, first_state(run)), Rect(0, 0, 1200, 700))
    assert "east" in matrix.hint


def test_without_a_model_of_a_sites_own_there_is_no_gain(tmp_path):
    with Recorder(tmp_path / "run.h5") as recorder:
        recorder.log(1, "federated", role="global", on="north", metrics={"accuracy": 0.8})
    run = fedvis.open_run(recorder.path)
    with pytest.raises(MissingData, match="standalone"):
        GAINS.scene(run, first_state(run))


@pytest.mark.usefixtures("seeded_noise")
def test_noise_does_not_hand_a_lopsided_site_to_accuracy(tmp_path):
    sites = {
        "even": site_run(tmp_path / "even.h5", "even", 100),
        "ill": site_run(tmp_path / "ill.h5", "ill", 40, prevalence=0.95),
    }
    for _ in range(4):
        run = pooled(sites, Policy(), tmp_path)
        assert compute.fitting_metric(run, task_of(run)) is BALANCED_ACCURACY
        own = [row.metric for row in findings(run).comparisons if row.site == "ill" and row.own]
        assert all(metric is BALANCED_ACCURACY for metric in own)


def test_the_tab_names_the_metric_that_shows_a_missing_site(tmp_path):
    with Recorder(tmp_path / "r.h5", labels=LABELS, columns={"site": OWNERS}) as recorder:
        recorder.log(1, "federated", role="global", scores=GLOBAL[1])
        recorder.log(1, "federated", role="global", on="south", metrics={"val_loss": 0.3})
    run = fedvis.open_run(recorder.path)
    hints = [panel.hint for panel, _ in placed(layout(run, first_state(run)), Rect(0, 0, 1280, 800))]
    assert any("val_loss" in hint and "south" in hint for hint in hints)


def test_a_site_of_one_class_has_no_gain_as_in_the_findings(tmp_path):
    with Recorder(tmp_path / "run.h5", classes=["well", "ill"]) as recorder:
        for site, own in {"east": np.arange(100) % 2, "west": np.ones(100, int)}.items():
            recorder.add_site(site, labels=own)
            scores = np.where(np.arange(100) % 5 == 4, 1 - own, own) * 0.8 + 0.1
            recorder.log(1, "federated", role="global", on=site, scores=scores)
            recorder.log(1, f"{site} alone", role="standalone", site=site, on=site, scores=[0.9] * 100)
    run = fedvis.open_run(recorder.path)
    assert [row.verdict_words for row in findings(run).comparisons] == ["gain", "one class only"]
    texts = GAINS.scene(run, first_state(run), 900, 400).texts
    assert "one class only" in texts and not any("20.0 (" in text for text in texts)
    assert "better at 1 of 1 site and worse at none. It cannot be judged at west." in " ".join(texts)
    texts = ROC.scene(run, first_state(run), 600, 400).texts
    assert "No curve for west: too few of one class" in texts and "west" not in texts
