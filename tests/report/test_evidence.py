"""The verdict and the tables that a board decides on, read back from the page."""

import json
import re
from html import unescape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fedvis
from fedvis.features.findings.finding import Disclosure, Finding
from fedvis.report import page
from fedvis.view.selection import ValueRange
from tests.sites import POLICIES, pooled, site_run
from tests.task_runs import KINDS, task_run


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr(page, "figure", lambda *_: b"")


def text_of(html):
    return unescape(re.sub(r"<[^>]*>", " ", html)).strip()


def table(html, section):
    """A section's figures as {row: {column: text}}; empty if the page lacks it."""
    part = html.partition(f'<section id="{section}"')[2].partition("</section>")[0]
    header = list(map(text_of, re.findall(r'<th scope="col">(.*?)</th>', part)))
    rows = re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', part, re.DOTALL)
    cells = ((name, map(text_of, re.findall(r"<td.*?</td>", row, re.DOTALL))) for name, row in rows)
    return {text_of(name): dict(zip(header, own, strict=True)) for name, own in cells}


def numbers(cell):
    return [float(number.replace(",", "")) for number in re.findall(r"-?[\d,]*\.?\d+", cell)]


def report(command, run, *options):
    path = run.path.with_suffix(".html")
    outcome = command("report", run.path, "-o", path, "--force", *options)
    assert outcome.code == 0, outcome.err
    return path.read_text("utf-8")


def hospitals(path, sizes=(400, 300, 200), prevalences=(0.3, 0.5, 0.6), seed=0):
    rng = np.random.default_rng(seed)
    site = np.repeat([f"s{index}" for index in range(len(sizes))], sizes)
    labels = (rng.random(len(site)) < np.repeat(prevalences, sizes)).astype(int)
    scores = (1 / (1 + np.exp(1.5 - 3 * labels + rng.normal(0, 1.7, len(site))))).astype("f4")
    columns = {"site": site, "age": rng.integers(20, 90, len(site)), "sex": rng.choice(["f", "m"], len(site))}
    with fedvis.Recorder(path, labels=labels, classes=["well", "ill"], columns=columns) as recorder:
        for index, name in enumerate(dict.fromkeys(site.tolist())):
            recorder.log(1, name, examples=1_000 + index)
        recorder.log(1, "silent", examples=500)
        recorder.log(1, "all", role="global", scores=scores)
    return fedvis.open_run(path), labels, scores, columns


def test_each_site_s_and_subgroup_s_figures_are_those_of_its_instances(tmp_path, command):
    run, labels, scores, columns = hospitals(tmp_path / "r.h5")
    html = report(command, run, "--threshold", 0.4)
    cohort, results, calibration, subgroups = (
        table(html, section) for section in ("cohort", "results", "calibration", "subgroups")
    )
    youngest = next(name for name in subgroups if name.startswith("below"))
    groups = [
        (results["all sites"] | calibration["all sites"], labels >= 0),
        *((results[site] | calibration[site], columns["site"] == site) for site in run.site_names),
        (subgroups["f"], columns["sex"] == "f"),
        (subgroups[youngest], columns["age"] < numbers(youngest)[0]),
    ]
    for row, rows in groups:
        truth, own = labels[rows], scores[rows]
        for name, side in {"sensitivity": 1, "specificity": 0}.items():
            test = binomtest(int(np.sum((own[truth == side] >= 0.4) == side)), int(np.sum(truth == side)))
            wanted = 100 * np.array([test.statistic, *test.proportion_ci(method="wilson")])
            assert numbers(row[name]) == pytest.approx(wanted, abs=0.06)
        assert numbers(row["AUC"])[0] == pytest.approx(metrics.roc_auc_score(truth, own), abs=6e-4)
        assert numbers(row["O/E ratio"])[0] == pytest.approx(truth.sum() / own.sum(), abs=6e-3)
    for site in run.site_names:
        rows = columns["site"] == site
        fitted = LogisticRegression(C=1e12, tol=1e-8).fit(logit(scores[rows, None]), labels[rows])
        assert numbers(calibration[site]["slope"])[0] == pytest.approx(fitted.coef_[0, 0], abs=6e-3)
        shift = numbers(calibration[site]["intercept"])[0]
        assert expit(logit(scores[rows]) + shift).mean() == pytest.approx(labels[rows].mean(), abs=2e-3)
    assert "900 instances, 5 models, epoch 1." in html
    assert [numbers(cell)[0] for cell in cohort["s1"].values()][:3] == [1_001, 300, labels[400:700].sum()]
    assert numbers(cohort["all sites"]["trained on"]) == [3_503]
    assert list(cohort["silent"].values()) == ["500", "none", "", "", "", ""]
    median, low, high = np.percentile(columns["age"][400:700], [50, 25, 75])
    assert numbers(cohort["s1"]["age: median (quartiles)"]) == [median, low, high]
    women = columns["sex"][400:700] == "f"
    assert numbers(cohort["s1"]["sex: f"]) == pytest.approx([women.sum(), 100 * women.mean()], abs=0.05)


@pytest.mark.parametrize("sexes", [("f", "m"), (0, 1)])
def test_a_site_s_few_women_cannot_be_had_from_the_cohort_table(tmp_path, command, sexes):
    women, men = (f"sex: {each}" for each in sexes)
    site = np.repeat(["a", "b", "c"], [300, 200, 100])
    sex = np.repeat(sexes * 3, [150, 150, 60, 140, 3, 97])
    age = np.where(np.arange(600) < 505, 20 + np.arange(600) % 61, np.nan)
    labels, columns = np.arange(600) % 2, {"site": site, "sex": sex, "age": age}
    with fedvis.Recorder(tmp_path / "r.h5", labels=labels, columns=columns) as recorder:
        for name in "abc":
            recorder.log(1, name, examples=100)
        recorder.log(1, "all", role="global", scores=0.2 + 0.6 * labels)
    cohort = table(report(command, fedvis.open_run(tmp_path / "r.h5")), "cohort")
    assert [numbers(cohort[name][women])[:1] for name in "abc"] == [[150], [], []]
    assert [numbers(cohort[name][men])[:1] for name in "abc"] == [[150], [], []]
    assert [len(numbers(cohort[name]["age: median (quartiles)"])) for name in "abc"] == [3, 3, 0]
    own = table(report(command, fedvis.open_run(tmp_path / "r.h5"), "--site", "b"), "cohort")["b"]
    assert (own["age: median (quartiles)"], numbers(own[women])) == (
        cohort["b"]["age: median (quartiles)"],
        [60, 30],
    )


def test_at_a_sensitivity_per_site_each_has_its_threshold_and_the_page_says_where_from(tmp_path, command):
    run, labels, scores, columns = hospitals(tmp_path / "r.h5")
    html = report(command, run, "--at", "sensitivity 90% per site")
    results = table(html, "results")
    said = scores >= np.float32([numbers(results[site]["threshold"])[0] for site in columns["site"]])
    assert all(90 <= numbers(results[site]["sensitivity"])[0] < 91 for site in run.site_names)
    specificity = 100 * np.mean(~said[labels == 0])
    assert numbers(results["all sites"]["specificity"])[0] == pytest.approx(specificity, abs=0.06)
    warning = "chosen on instances that it is judged on"
    assert (warning in html, warning in report(command, run)) == (True, False)


@pytest.mark.parametrize(("bound", "tone", "passed"), [(0.5, "gain", True), (0.99, "loss", False)])
def test_it_opens_with_the_verdict_of_the_gate(tmp_path, command, bound, tone, passed):
    run, rule = hospitals(tmp_path / "r.h5")[0], f"lower bound of auc >= {bound} on each sex"
    head = report(command, run, "--require", rule).partition("</header>")[0]
    assert re.findall(r'data-verdict="(\w*)"', head.partition("</style>")[2]) == [tone] * 3
    outcome = command("report", run.path, "-o", tmp_path / "j.html", "--require", rule, "--json")
    assert json.loads(outcome.out)["passed"] is passed


def test_with_no_requirement_a_model_that_calls_everyone_ill_does_not_look_good(tmp_path, command):
    with fedvis.Recorder(tmp_path / "r.h5", labels=np.arange(600) >= 40) as recorder:
        recorder.log(1, "all", role="global", scores=np.full(600, 0.9))
    html = report(command, fedvis.open_run(tmp_path / "r.h5"))
    assert re.findall(r'class="answer" data-verdict="(\w*)"', html) == ["loss"]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(5, 150), st.floats(0.02, 0.98)), min_size=2, max_size=4),
    st.sampled_from([5, 20]),
)
def test_no_row_and_no_difference_of_rows_is_a_small_class(tmp_path_factory, sites, fewest):
    folder = tmp_path_factory.mktemp("sizes")
    run, labels, _, _ = hospitals(folder / "r.h5", *zip(*sites, strict=True))
    page.write_report(run, page.ViewState(1), folder / "r.html", min_group=fewest)
    html = (folder / "r.html").read_text("utf-8")
    sites, subgroups = table(html, "cohort"), table(html, "subgroups")
    columns = (
        [(row["evaluated on"], row["ill"]) for name, row in sites.items() if re.fullmatch(r"s\d", name)],
        [(row["instances"], row["ill"]) for name, row in subgroups.items() if name in ("f", "m")],
        [(row["instances"], row["ill"]) for name, row in subgroups.items() if re.search("below|more", name)],
    )
    for rows in columns:
        sizes = [numbers(size)[0] for size, _ in rows]
        sides = [(numbers(ill)[0], numbers(size)[0] - numbers(ill)[0]) for size, ill in rows if numbers(ill)]
        left = np.bincount(labels, minlength=2)[::-1] - np.sum(sides, axis=0) if sides else []
        assert not any(
            0 < size < fewest for size in [*sizes, len(labels) - sum(sizes), *np.ravel(sides), *left]
        )


def test_a_rule_s_figure_is_withheld_as_the_tables_is_and_its_outcome_is_not(tmp_path, command):
    run = hospitals(tmp_path / "r.h5", (400, 300, 60), (0.3, 0.5, 0.95))[0]
    rules = ["specificity > 0.01 on each site", "recall > 0.01 on age = 33", "recall > 0.01 on age < 50"]
    options = [word for rule in [*rules, "recall > 0.01 on age < 51"] for word in ("--require", rule)]
    for more, withheld in (
        ((), [False, True, True, False, True, False, True]),
        (("--min-group", 1), [False] * 7),
    ):
        rows = re.findall(
            r"<tr data-verdict=.*?</tr>", report(command, run, *options, *more).partition("</header>")[0]
        )
        assert ["withheld" in row for row in rows] == withheld
        assert all("met" in row or "unproven" in row for row in rows)


def test_a_rule_on_each_doctor_names_none(tmp_path, command):
    doctors = np.repeat(["SECRET-a", "SECRET-b"], 100)
    with fedvis.Recorder(
        tmp_path / "r.h5", labels=np.arange(200) % 2, columns={"doctor": doctors}
    ) as recorder:
        recorder.log(1, "all", role="global", scores=np.arange(200) % 2)
    run, rule = fedvis.open_run(tmp_path / "r.h5"), ("--require", "accuracy > 0.5 on each doctor")
    assert "SECRET" not in report(command, run, *rule, "--min-group", 1)
    assert "doctor = SECRET-a" in report(command, run, *rule, "--name-values", "doctor")


def test_no_band_of_age_ends_a_few_instances_from_a_finding_s(tmp_path, command, monkeypatch):
    run, _, _, columns = hospitals(tmp_path / "r.h5")
    edge = numbers(next(name for name in table(report(command, run), "subgroups") if "below" in name))[0] + 1

    def question(run, final):
        young = Disclosure(selections=(ValueRange("age", None, edge),), by_class=True)
        yield Finding("new", "The young.", "Their figures.", discloses=young)

    monkeypatch.setattr("fedvis.features.findings.compute._QUESTIONS", (question,))
    html = report(command, run)
    edges = {number for name in table(html, "subgroups") for number in numbers(name)}
    between = [np.sum((columns["age"] < edge) != (columns["age"] < other)) for other in edges]
    assert ("Their figures." in html, len(edges) > 1, min(between) >= 40) == (True, True, True)


@pytest.mark.parametrize("kind", KINDS)
def test_every_task_has_a_report_with_its_own_metric_by_site(tmp_path, command, kind):
    run = task_run(
        tmp_path / "r.h5", kind, size=2_000, epochs=2, groups=kind != "mixed", gaps=0.02 * (kind == "values")
    )
    name, key = {
        "regression": ("RMSE", "rmse"),
        "multilabel": ("micro F1", "f1"),
        "values": ("mean dice", "dice"),
    }.get(kind, ("accuracy",) * 2)
    html = report(command, run, "--require", f"{key} >= 0 among scored", "--sites")
    shown = numbers(table(html, "results")["north"][name])[0]
    wanted = fedvis.check(run, f"{key} >= 0 on site = north").verdicts[0].value
    assert shown == pytest.approx(wanted * (100 if key in ("f1", "accuracy") else 1), 3e-3)
    assert bool(table(html, "subgroups")) and ('id="benefit"' in html) == (kind in ("binary", "mixed"))


def test_many_images_of_a_few_patients_are_a_small_group(tmp_path, command):
    site = np.repeat(["s0", "s1", "s2"], [600, 400, 200])
    patients = np.where(site == "s2", 5_000 + np.arange(1_200) // 50, np.arange(1_200))
    with fedvis.Recorder(
        tmp_path / "r.h5", targets=np.arange(1_200.0), columns={"site": site}, groups=patients
    ) as recorder:
        recorder.log(1, "all", role="global", predictions=np.arange(1_200.0) + np.arange(1_200) % 7)
    html = report(command, fedvis.open_run(tmp_path / "r.h5"), "--name-values", "site")
    assert list(table(html, "results")) == ["all sites", "s0", "the other sites"]


@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.usefixtures("seeded_noise")
def test_private_summaries_have_a_report_that_withholds_nothing(tmp_path, command, kind):
    runs = {
        site: site_run(tmp_path / f"{site}.h5", site, 1_500, seed, kind) for seed, site in enumerate("ab")
    }
    files = pooled(runs, POLICIES[kind], tmp_path).sources
    assert command("report", *files, "--sites", "-o", tmp_path / "r.html").code == 0
    html = (tmp_path / "r.html").read_text("utf-8")
    assert (list(table(html, "results")), list(table(html, "subgroups"))) == (
        ["all sites", "a", "b"],
        ["F", "M"],
    )
    assert (numbers(table(html, "cohort")["a"]["shared as"]), "withheld" in html) == ([3], False)


def test_a_threshold_chosen_for_a_rate_is_no_finding_against_the_model(tmp_path, command):
    run, *_ = hospitals(tmp_path / "r.h5", prevalences=(0.3, 0.3, 0.3))
    text = text_of(report(command, run, "--at", "sensitivity 99%"))
    assert "In balanced accuracy, the model is clearly better than" in text
    assert "worst class" not in text and "a constant prediction" not in text
    assert "two models are compared at the threshold 0.5" in text


def test_summaries_at_a_threshold_that_their_subgroups_lack_say_so(tmp_path, command, seeded_noise):
    runs = {site: site_run(tmp_path / f"{site}.h5", site, 400, seed) for seed, site in enumerate("ab")}
    run, path = pooled(runs, POLICIES["binary"], tmp_path), tmp_path / "r.html"
    assert command("report", *run.sources, "-o", path, "--at", "sensitivity 88%").code == 0
    html = path.read_text("utf-8")
    assert 'id="subgroups"' not in html and "The sites counted theirs at other thresholds." in html
    assert "Against training alone, federating" in html and "cannot be told" not in html
