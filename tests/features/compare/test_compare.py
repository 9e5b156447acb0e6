import csv
import io
import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import fedvis
from fedvis import FedvisError, Recorder
from fedvis.evaluation.masks import mask
from fedvis.features.compare import panels
from fedvis.features.compare.compute import ONE_SEED, Question, disagreements, unsound
from fedvis.features.compare.tables import explanations, verdict
from fedvis.features.tabs import layout_of
from fedvis.view.saved import load_view, save_view
from fedvis.view.state import first_state
from tests.features.compare.sweeps import write_logged, write_sweep
from tests.plot.test_layout import clashes
from tests.runs import write_run
from tests.task_runs import task_run

AVG, PROX = [0.7, 0.6, 0.65], [0.9, 0.85, 0.8]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.mark.parametrize(
    ("folder", "runs", "digits", "answers"),
    [
        ("flamby-heart", 5, 4, {"FedAvg100": (0.7480, 0.0268), "Pooled Training": (0.7953, 0.0028)}),
        ("flamby-ixi", 5, 4, {"FedAvg100": (0.7734, 0.0209)}),
        ("flower-fednova", 6, 2, {"vanilla_fedavg": (62.35, 1.82), "vanilla_fednova": (67.04, 1.28)}),
        ("flower-fednova", 6, 2, {"momentum_fedavg": (70.78, 1.40), "momentum_fednova": (73.01, 0.44)}),
        ("pfllib", 10, 4, {"FedALA": (0.8543, 0.0138), "FedAvg": (0.2896, 0.1191)}),
    ],
)
def test_real_sweeps_give_their_right_answers(command, shared, folder, runs, digits, answers):
    methods = json.loads(command("compare", shared / "frameworks" / folder, "--json").out)["methods"]
    assert {method["runs"] for method in methods} == {runs}
    assert (
        answers.items()
        <= {m["name"]: (round(m["mean"], digits), round(m["sd"], digits)) for m in methods}.items()
    )


@pytest.mark.parametrize("shared_instances", [True, False])
def test_each_figure_is_a_mean_over_seeds(tmp_path, shared_instances):
    result = fedvis.compare(write_sweep(tmp_path, shared_instances), target=0.7, last=2)
    prox, avg = result.methods
    assert (prox.name, prox.settings, avg.settings, avg.seeds) == (
        "FedProx",
        {"mu": "0.1"},
        {"mu": "0"},
        (*"123",),
    )
    assert (avg.mean, avg.sd, avg.last_few.mean, avg.best.mean) == pytest.approx((0.65, 0.05, 0.6, 0.65))
    assert prox.worst_sites.mean == pytest.approx((0.8 + 0.8 + 0.7) / 3)
    costs = prox.epochs_to_target, prox.bytes_to_target, prox.seconds_to_target
    assert [cost.mean for cost in costs] == pytest.approx([5 / 3, 5e6, (1 + 2 * 2 + 2 * 3) / 3])
    assert (avg.epochs_to_target.n, avg.epochs_to_target.mean) == (1, 3)
    assert result.pairs[0].p == pytest.approx(stats.ttest_rel(PROX, AVG).pvalue)
    assert bool(result.caveats) != shared_instances
    assert pickle.loads(pickle.dumps(result)).to_table() == result.to_table()


def test_a_site_an_epoch_and_a_metric_with_its_direction(sweep):
    assert fedvis.compare(sweep, site="north")["FedProx"].mean == pytest.approx((1 + 0.9 + 0.9) / 3)
    assert fedvis.compare(sweep, epoch=1)["FedAvg"].mean == pytest.approx(0.45)
    result = fedvis.compare(sorted(sweep.iterdir()), "fnr")
    assert (result.higher_is_better, result.methods[0].name) == (False, "FedProx")
    assert result["FedProx"].worst_sites.mean == pytest.approx((0.2 + 0.2 + 0.4) / 3)


def test_no_method_is_better_unless_the_direction_is_known_or_given(tmp_path):
    values = {
        "a_s1": [9, 5],
        "a_s2": [9, 6],
        "a_s3": [9, 5.5],
        "b_s1": [0, 1],
        "b_s2": [0, 2.1],
        "b_s3": [0, 1.4],
    }
    unknown = fedvis.compare(write_logged(tmp_path, values, "score"))
    assert (verdict(unknown), unknown["a"].best.n, math.isnan(unknown.target)) == (
        "In score, a is higher than b.",
        0,
        1,
    )
    assert verdict(fedvis.compare(tmp_path, higher_is_better=False)) == "In score, b is better than a."
    assert (
        verdict(fedvis.compare(tmp_path, higher_is_better=False, reference="a"))
        == "In score, a is worse than b."
    )
    with pytest.raises(FedvisError, match="direction"):
        fedvis.compare(tmp_path, target=3)


def test_p_is_corrected_for_the_pairs_that_are_tested(tmp_path):
    finals = {"a": [0.9, 0.8, 0.87], "b": [0.7, 0.65, 0.66], "c": [0.3, 0.35, 0.2]}
    write_logged(
        tmp_path, {f"{m}/seed{n}": value for m, own in finals.items() for n, value in enumerate(own)}
    )
    for reference, count in ((None, 3), ("b", 2)):
        pairs = fedvis.compare(tmp_path, reference=reference).pairs
        raw = sorted(stats.ttest_rel(finals[pair.a], finals[pair.b]).pvalue for pair in pairs)
        assert sorted(pair.p for pair in pairs) == pytest.approx(
            np.maximum.accumulate(raw * np.arange(count, 0, -1))
        )


def test_one_seed_gives_no_p_and_says_why(command, sweep):
    again = sweep / "fedavg_1.h5"
    document = json.loads(command("compare", again, again, sweep / "fedprox_1.h5", "--json").out)
    assert [(method["runs"], method["sd"]) for method in document["methods"]] == [(1, None)] * 2
    assert (document["pairs"][0]["difference"], document["pairs"][0]["p"]) == (pytest.approx(0.2), None)
    assert ONE_SEED in command("compare", again, sweep / "fedprox_1.h5").out


def test_runs_of_one_seed_count_once(tmp_path):
    settings = {name: {"method": "A", "seed": 1, "lr": lr} for lr, name in enumerate("xyz")}
    result = fedvis.compare(
        write_logged(tmp_path, {"x": 0.1, "y": 0.2, "z": 0.6}, settings=settings), by="method"
    )
    assert (result["A"].runs, result["A"].final.n, result["A"].mean) == (3, 1, pytest.approx(0.3))


def test_runs_may_differ_in_length_and_one_that_diverged_is_named(tmp_path):
    write_logged(tmp_path, {"a_s1": [0.1, 0.2], "a_s2": [0.3, 0.4, 0.6], "a_s3": [0.9, math.inf]})
    result = fedvis.compare(tmp_path)
    assert (result["a"].runs, result["a"].final.n, result["a"].mean) == (3, 2, pytest.approx(0.4))
    assert ("a_s3" in result.caveats[0], "from 2 to 3" in result.caveats[1]) == (True, True)
    assert fedvis.compare(tmp_path, epoch=2)["a"].mean == pytest.approx(0.3)
    assert fedvis.compare(tmp_path, epoch=3)["a"].final.n == 1


def test_clients_alone_give_their_mean_and_their_worst_tenth(tmp_path):
    rows = [f"m,{seed},1,client_{n},{n / 100 + seed / 2}" for seed in (0, 1) for n in range(25)]
    (tmp_path / "log.csv").write_text("\n".join(["method,seed,round,client,accuracy", *rows]))
    (method,) = fedvis.compare(tmp_path).methods
    assert (method.runs, method.mean, method.worst_sites.mean) == pytest.approx((2, 0.37, 0.26))


@pytest.mark.parametrize("ending", ["/predictions.csv", ".csv"])
def test_scores_on_different_test_sets_are_opened_apart(tmp_path, ending):
    for name, size in {"a/seed1": 2, "a/seed2": 4, "b/seed1": 5, "b/seed2": 10}.items():
        (path := tmp_path / (name + ending)).parent.mkdir(parents=True, exist_ok=True)
        rows = [f"{n % 2},{0.9 if n % 2 or not n else 0.1}" for n in range(size)]
        path.write_text("\n".join(["label,score", *rows]))
    assert {m.name: m.mean for m in fedvis.compare(tmp_path).methods} == pytest.approx(
        {"a": 0.625, "b": 0.85}
    )


def test_the_models_of_one_source_are_methods_of_one_seed_unless_a_pattern_says_more(tmp_path):
    run = write_run(tmp_path / "r.h5", [0, 1], {1: {"net_1": [0, 1], "net_2": [1, 1]}})
    assert {m.name: (m.mean, m.runs) for m in fedvis.compare(run).methods} == {
        "net_1": (1, 1),
        "net_2": (0.5, 1),
    }
    assert fedvis.compare(run, by="{method}_{seed}")["net"].mean == 0.75


def test_the_weights_give_client_drift_and_whether_two_methods_moved_alike(tmp_path):
    for name, spread, move in (("calm", 1, (3, 4, 0)), ("wild", 4, (0, 4, 0))):
        for seed, start in ((1, 0), (2, 7), (3, -2)):
            start = np.full(3, start + (name == "wild" and seed == 3), float)
            with Recorder(tmp_path / f"{name}_seed{seed}.h5") as recorder:
                recorder.log(0, "global", role="global", weights={"w": start})
                for client, side in (("a", 1), ("b", -1)):
                    recorder.log(
                        1, client, weights={"w": start + move + (0, 0, side * spread * (1 + seed / 10))}
                    )
                metrics = {"accuracy": 0.9 - spread / 10 + seed / 100}
                recorder.log(1, "global", role="global", weights={"w": start + move}, metrics=metrics)
    result = fedvis.compare(tmp_path)
    assert [method.drift.mean for method in result.methods] == pytest.approx([1.2, 4.8])
    apart = 4 * np.array([1.1, 1.2, 1.3])
    assert result["wild"].client_cosine.mean == pytest.approx(np.mean((16 - apart**2) / (16 + apart**2)))
    cosine = result.path_cosines["calm", "wild"]
    assert (cosine.mean, cosine.n) == (pytest.approx(0.8), 2)  # The third seed has two starts.
    assert next(explanations(result, {"calm", "wild"})).startswith("Clients drift less under calm")
    assert fedvis.compare(tmp_path, weights=False)["calm"].drift.n == 0


def test_the_instances_that_only_one_method_gets_right_on_every_seed(sweep, tmp_path):
    run = fedvis.open_run(sweep)
    ours, theirs = disagreements(run, Question(), "FedProx", "FedAvg")
    assert [np.flatnonzero(mask(run, own.selection)).tolist() for own in (ours, theirs)] == [[0, 1], [15]]
    save_view(state := first_state(run).with_scope(ours.selection), tmp_path / "view.json")
    assert load_view(tmp_path / "view.json", run) == state
    apart = fedvis.open_run(write_sweep(tmp_path / "apart", shared=False))
    assert disagreements(apart, Question(), "FedProx", "FedAvg") == ()
    assert "Click a run" in layout_of("slices")(apart, state).scene(apart, first_state(apart)).texts[0]


def test_tables_keep_names_as_text(command, tmp_path):
    names = {"a": "＝1+1|<b>", "b": r"\x_50% & {y}"}
    settings = {f"{m}{n}": {"method": names[m], "seed": n} for m in names for n in (1, 2)}
    write_logged(tmp_path / "sweep", {"a1": 0.8, "a2": 0.9, "b1": 0.5, "b2": 0.7}, settings=settings)
    outputs = [word for ending in ("tex", "md", "csv", "pdf") for word in ("-o", tmp_path / f"t.{ending}")]
    assert command("compare", tmp_path / "sweep", *outputs, "--size", "3x2").code == 0
    assert (
        r"\textbackslash{}x\_50\% \& \{y\} & 2 & 0.6000 $\pm$ 0.1414 \\" in (tmp_path / "t.tex").read_text()
    )
    assert r"| ＝1+1\|\<b\> | 2 | 0.8500 ± 0.0707 |" in (tmp_path / "t.md").read_text("utf-8")
    first, second = csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text()))
    assert (first["method"], first["p"], float(second["difference"])) == (
        "'＝1+1|<b>",
        "",
        pytest.approx(-0.25),
    )
    assert b"/MediaBox [ 0 0 216 144 ]" in (tmp_path / "t.pdf").read_bytes()
    (tmp_path / "paper.tex").write_text("mine")
    assert command("compare", tmp_path / "sweep", "-o", tmp_path / "paper.tex").code == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "dice"}, 'no metric "dice"'),
        ({"reference": "MOON"}, "FedProx and FedAvg"),
        ({"site": "east"}, "at east"),
        ({"epoch": 4}, "at epoch 4"),
        ({"last": 0}, "1 or more"),
        ({"threshold": 7}, "from 0 to 1"),
    ],
)
def test_a_bad_argument_gets_its_cause(sweep, options, cause):
    with pytest.raises(FedvisError, match=cause):
        fedvis.compare(sweep, **options)


@pytest.mark.parametrize(("methods", "epochs"), [(1, 1), (2, 5), (14, 1), (14, 5)])
def test_labels_keep_clear(tmp_path, methods, epochs):
    rng = np.random.default_rng(0)
    cells = [(m, s, e) for m in range(methods) for s in (1, 2) for e in range(epochs - (s == 2 < epochs))]
    rows = [f"a rather long method {m},{s},{e},{rng.random()}" for m, s, e in cells]
    (tmp_path / "log.csv").write_text("\n".join(["method,seed,round,accuracy", *rows]))
    run = fedvis.open_run(tmp_path)
    assert (state := first_state(run)).tab == "compare"
    for panel in (panels.CURVES, panels.DIFFERENCES, panels.SUMMARY, panels.REASONS):
        assert not list(clashes(panel.scene(run, state, 400, 250))), panel.name


def test_tables_in_the_sweeps_folder_are_no_runs_and_can_be_written_again(command, tmp_path):
    for name, value in {"a_seed1": 0.5, "a_seed2": 0.7, "b_seed1": 0.8, "b_seed2": 0.9}.items():
        (tmp_path / f"{name}.csv").write_text(f"round,accuracy\n1,{value}\n")
    outputs = [part for ending in ("csv", "md", "tex") for part in ("-o", tmp_path / f"table.{ending}")]
    assert [command("compare", tmp_path, *outputs).code for _ in range(2)] == [0, 0]
    assert {m.name: m.mean for m in fedvis.compare(tmp_path).methods} == pytest.approx({"a": 0.6, "b": 0.85})
    assert command("compare", tmp_path, "-o", tmp_path / "a_seed1.csv", "--force").code == 2


@pytest.mark.parametrize("scored", [True, False])
def test_a_personalised_sweep_is_judged_by_what_each_site_deploys(scored, tmp_path):
    sites, labels = np.array(["north"] * 10 + ["south"] * 30), np.arange(40) % 2

    def log(recorder, epoch, party, accuracies, **options):
        """The model is wrong on all instances of the sites that are not named."""
        if not scored:
            for site, value in accuracies.items():
                recorder.log(epoch, party, on=site, metrics={"accuracy": value}, **options)
            return
        right = np.zeros(40, bool)
        for site, value in accuracies.items():
            rows = np.flatnonzero(sites == site)
            right[rows[: round(value * len(rows))]] = True
        recorder.log(epoch, party, scores=np.where(right, labels, 1 - labels), **options)

    for method in ("fedavg", "ditto"):
        instances = {"labels": labels, "columns": {"site": sites}} if scored else {}
        with Recorder(tmp_path / f"{method}_seed1.h5", **instances) as recorder:
            for epoch, site, value in [(1, "south", 0.9), (2, "north", 1.0)]:  # One site is sampled in each.
                log(recorder, epoch, "all", {"north": 0.4, "south": 0.8}, role="global")
                if method == "ditto":
                    log(recorder, epoch, f"{site} personal", {site: value}, role="personal", site=site)
    result = fedvis.compare(tmp_path)
    assert (result["ditto"].mean, result["fedavg"].mean) == pytest.approx((0.95, 0.6))
    assert result["ditto"].worst_sites.mean == pytest.approx(0.9)
    assert "mean accuracy over sites, last epoch" in result.to_latex()
    assert not list(unsound(result.methods, None))
    assert fedvis.compare(tmp_path, epoch=1)["ditto"].mean == pytest.approx(0.65)
    assert fedvis.compare(tmp_path, site="south")["ditto"].mean == pytest.approx(0.9)
    assert fedvis.compare(tmp_path, personal=False)["ditto"].mean == pytest.approx(0.7 if scored else 0.6)


@pytest.mark.parametrize(("kind", "metric"), [("regression", "rmse"), ("values", "dice")])
def test_other_tasks_are_compared_and_a_pass_rate_needs_one_line_for_all(kind, metric, tmp_path):
    runs = [task_run(tmp_path / f"{m}_seed{s}.h5", kind, seed=s) for m in "ab" for s in (1, 2)]
    if kind == "regression":
        finals = [np.sqrt(np.mean((run.scores(3, "federated") - run.targets) ** 2)) for run in runs]
    else:
        finals = [run.values(3, "federated", "dice").mean() for run in runs]
    result = fedvis.compare(tmp_path)
    assert (result.metric.key, result["a"].mean) == (metric, pytest.approx(np.mean(finals[:2]), 1e-5))
    rate = "within_tolerance" if kind == "regression" else "dice_pass_rate"
    with pytest.raises(FedvisError, match="--threshold"):
        fedvis.compare(tmp_path, rate)
    assert 0 < fedvis.compare(tmp_path, rate, threshold=0.7)["a"].mean < 1


def test_a_pass_line_is_for_the_value_that_the_metric_names(tmp_path):
    runs = [task_run(tmp_path / f"{method}_seed1.h5", "mixed") for method in "ab"]
    passing = np.mean(runs[0].values(3, "federated", "hd95") <= 5)
    assert fedvis.compare(tmp_path, "hd95_pass_rate", threshold=5)["a"].mean == pytest.approx(passing)


def test_rounding_hides_neither_a_small_cost_nor_that_an_interval_holds_zero(tmp_path):
    finals = {"a": [5.0, 6.0, 7.0], "b": [4.9997, 5.9995, 6.9999]}
    for method, values in finals.items():
        for seed, value in enumerate(values):
            with Recorder(tmp_path / f"{method}_seed{seed}.h5") as recorder:
                for epoch in (1, 2):
                    recorder.log(
                        epoch, "north", metrics={"bytes_up": 600, "bytes_down": 600, "seconds": 0.017}
                    )
                    recorder.log(epoch, "all", role="global", metrics={"psnr": value * (epoch - 1)})
    text = fedvis.compare(tmp_path, "psnr", higher_is_better=True, target=1).to_markdown()
    assert stats.ttest_rel(*finals.values()).confidence_interval().low < 0
    assert "| -0.000 to +0.001 |" in text
    assert "\n| a | 3 of 3 | 2.0 ± 0.0 | 0.0024 ± 0.0000 | 0.034 ± 0.000 |\n" in text
