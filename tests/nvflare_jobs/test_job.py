"""NVFlare jobs: once in its simulator, and otherwise its tasks and its Client API driven in this process."""

import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import accuracy_score

import fedvis
from fedvis.errors import FedvisError
from fedvis.run import Recorder, Role, read_run
from tests.conftest import ROOT
from tests.run.manual import examples

flare = pytest.importorskip("nvflare.client")
from nvflare.apis.dxo import DXO, DataKind  # noqa: E402
from nvflare.apis.fl_constant import ReturnCode  # noqa: E402
from nvflare.apis.shareable import make_copy, make_reply  # noqa: E402
from nvflare.app_common.np.recipes import NumpyFedAvgRecipe  # noqa: E402
from nvflare.app_common.utils.fl_model_utils import FLModelUtils  # noqa: E402
from nvflare.client.in_process.api import TOPIC_GLOBAL_RESULT, InProcessClientAPI  # noqa: E402
from nvflare.recipe.utils import add_cross_site_evaluation  # noqa: E402

from fedvis.nvflare.job import RecordedJob  # noqa: E402

STEPS = {"east": 1.0, "west": 3.0}  # what each site adds to the one weight
X = np.linspace(-3, 3, 200)
LABELS = (np.random.default_rng(0).logistic(size=len(X)) < X).astype(int)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(share="exact"):
    """A usual client's script, for one task. It reports the weight that it received as its accuracy."""
    weight = flare.receive().params["w"]
    fedvis.site.log(labels=LABELS, scores=expit(X + weight / 10), share=share)
    if flare.is_evaluate():
        return flare.send(flare.FLModel(metrics={"accuracy": weight[0]}))
    metrics, meta = {"accuracy": weight[0], "train_loss": 0.5}, {"NUM_STEPS_CURRENT_ROUND": 40}
    update = {"w": weight + STEPS[flare.get_site_name()]}
    return flare.send(flare.FLModel(params=update, metrics=metrics, meta=meta))


class Federation:
    """Hands tasks to a script, with a new Client API for each as if the site had restarted."""

    def __init__(self, monkeypatch, transfer="FULL", script=script, **options):
        self.monkeypatch, self.transfer, self.script = monkeypatch, transfer, script
        self.job = RecordedJob(Recorder("run.h5", **options))

    def ask(self, site, task, data, answer=None):
        data, results = make_copy(data), []
        self.job.task_assigned(site, task, data)
        self.job.add_request(site, data)
        exchange = {"train_task_name": "train", "eval_task_name": "validate", "transfer_type": self.transfer}
        exchange |= {"exchange_format": "numpy", "server_expected_format": "numpy"}
        api = InProcessClientAPI(
            {"site_name": site, "job_id": "job", "TASK_NAME": task, "TASK_EXCHANGE": exchange}
        )
        api.init()
        api.event_manager.fire_event(TOPIC_GLOBAL_RESULT, data)
        api.event_manager = SimpleNamespace(fire_event=lambda topic, result: results.append(result))
        self.monkeypatch.setattr("nvflare.client.api.default_context", SimpleNamespace(api=api, rank="0"))
        try:
            result = answer or self.script() or results[0]
        finally:
            api.close()
        self.job.result_received(site, task, result)
        return result

    def train(self, rounds=2, start=0.0, failing=()):
        """The global model moves by 2 in each round."""
        for number in range(rounds):
            model = flare.FLModel(params={"w": np.array([start + 2 * number])}, current_round=number)
            for site in STEPS:
                error = make_reply(ReturnCode.EXECUTION_EXCEPTION) if (number, site) in failing else None
                result = self.ask(site, "train", FLModelUtils.to_shareable(model), error)
                assert error or not any(key.startswith("fedvis") for key in result["DXO"]["meta"])
            self.job.aggregated({"w": np.array([start + 2 * number + 2])})

    def validate(self, owner, weight):
        data = DXO(DataKind.WEIGHTS, {"w": np.array([weight], np.float32)}).to_shareable()
        data.set_header("_model_owner_", owner)
        for site in STEPS:
            self.ask(site, "validate", data)

    def finish(self):
        closing = self.job.begin_final_evaluation()
        self.last_results = [self.ask(site, *closing) for site in STEPS if self.job.awaits(site)]
        self.job.close(aborted=False)
        return fedvis.open_run("run.h5")


def on_sites(run, epoch, party="federated"):
    return next(p for p in run.roster(epoch) if p.name == party).site_metrics["evaluate/accuracy"]


def home(site):
    (path,) = Path("fedvis-site", site).glob("*.h5")
    return read_run(path)


@pytest.mark.parametrize("transfer", ["FULL", "DIFF"])
def test_each_round_has_whole_models_and_each_metric_its_owner(monkeypatch, transfer):
    (federation := Federation(monkeypatch, transfer)).train()
    run = federation.finish()
    assert (run.epochs, run.finished) == ([0, 1, 2], True)
    weights = {(e, p.name): run.weights(e, p.name)["w"][0] for e in run.epochs for p in run.roster(e)}
    assert weights == {
        **{(epoch, "federated"): 2 * epoch for epoch in (0, 1, 2)},
        **{(epoch, site): 2 * epoch - 2 + step for epoch in (1, 2) for site, step in STEPS.items()},
    }
    assert [on_sites(run, epoch) for epoch in run.epochs] == [dict.fromkeys(STEPS, 2 * e) for e in run.epochs]
    west = run.party("west")
    assert (west.examples, west.parent, west.metrics["train_loss"]) == (40, "federated", 0.5)


def test_the_final_model_is_evaluated_and_no_further_update_leaves(monkeypatch):
    (federation := Federation(monkeypatch)).train()
    run = federation.finish()
    assert [result["DXO"]["kind"] for result in federation.last_results] == [DataKind.METRICS] * 2
    assert {site: summary.final for site, summary in run.summaries.items()} == dict.fromkeys(
        STEPS, (2, "federated")
    )
    assert (home("east").epochs, home("east").finished) == ([0, 1, 2], True)
    assert_allclose(home("east").scores(2, "federated"), expit(X + 0.4), rtol=1e-6)


@pytest.mark.parametrize("share", ["private", "instances"])
def test_cross_site_evaluation_fills_the_matrix_and_needs_no_further_task(monkeypatch, share):
    (federation := Federation(monkeypatch, script=lambda: script(share))).train()
    models = {"SRV_best": 2, "east": 3, "SRV_final": 4, "west": 5, "SRV_other": 9}
    for owner, weight in models.items():
        federation.validate(owner, weight)
    run = federation.finish()
    assert federation.last_results == []
    places = (1, "federated"), (2, "east"), (2, "federated"), (2, "west"), (2, "SRV_other")
    assert [on_sites(run, *place) for place in places] == [dict.fromkeys(STEPS, w) for w in models.values()]
    assert (run.main_global(2), run.party("SRV_other").role) == ("federated", Role.STANDALONE)
    assert (run.size, list(run.summaries)) == ((400, []) if share == "instances" else (0, list(STEPS)))
    assert (home("east").finished, home("east").abandoned) == (True, [])
    for each in (home("east"), *[run] * (share == "instances")):
        assert_allclose(each.scores(2, "west")[:200], expit(X + 0.5), rtol=1e-6)


def test_an_error_is_a_failure_and_an_aborted_job_is_unfinished(monkeypatch):
    (federation := Federation(monkeypatch)).train(failing=[(0, "west")])
    model = flare.FLModel(params={"w": np.array([4.0])}, current_round=2)
    federation.job.task_assigned("east", "train", FLModelUtils.to_shareable(model))
    federation.job.close(aborted=True)
    run = read_run("run.h5")
    failed = [(epoch, p.name) for epoch in run.epochs for p in run.roster(epoch) if p.metrics.get("failed")]
    assert (failed, run.finished) == ([(1, "west"), (3, "east"), (3, "federated")], False)


def test_a_resumed_job_goes_on_from_its_checkpoint_at_the_sites_too(monkeypatch):
    (federation := Federation(monkeypatch)).train(rounds=4)
    federation.job.close(aborted=True)
    (federation := Federation(monkeypatch, resume=True)).train(rounds=1, start=2.0)
    run = federation.finish()
    assert (run.epochs, home("west").epochs, run.summaries["west"].final[0]) == ([0, 1, 2], [0, 1, 2], 2)


def test_another_sites_model_is_not_taken_for_the_global_one(monkeypatch):
    federation = Federation(monkeypatch)
    for site, weight in (("east", 0.0), ("west", 1.0)):  # cyclic training
        model = flare.FLModel(params={"w": np.array([weight])}, current_round=0)
        federation.ask(site, "train", FLModelUtils.to_shareable(model))
    federation.job.aggregated({"w": np.array([4.0])})
    assert (on_sites(federation.finish(), 0), home("east").epochs) == ({"east": 0}, [0, 1])


def test_the_lines_in_the_manual_make_a_job_that_brings_no_copy_of_fedvis(monkeypatch):
    on_server, on_client = examples("nvflare.md", "I use NVFlare")[:2]
    Path("client.py").write_text("import fedvis\n")
    recipe = NumpyFedAvgRecipe(model=[0.0], min_clients=2, train_script="client.py")
    exec(on_server, {"recipe": recipe})
    add_cross_site_evaluation(recipe)
    with pytest.raises(FedvisError, match="already"):
        fedvis.nvflare.record(recipe, "other.h5")
    recipe.export("exported")
    (config,) = Path("exported").rglob("config_fed_server.json")
    workflows = [each["path"].rpartition(".")[2] for each in json.loads(config.read_text())["workflows"]]
    assert workflows == ["FedAvg", "CrossSiteModelEval", "FinalEvaluation"]
    assert [path.name for path in Path("exported").rglob("*.py")] == ["client.py"]

    def manual():
        model = flare.receive()
        exec(on_client, {"y_test": LABELS, "probabilities": expit(X)})
        flare.send(flare.FLModel(params=model.params))

    (federation := Federation(monkeypatch, script=manual)).train(rounds=1)
    assert [summary.epsilon for summary in federation.finish().summaries.values()] == [3, 3]


def test_a_job_carries_compact_to_its_server_and_is_told_its_size_for_all_rounds(monkeypatch, caplog):
    caplog.set_level("INFO", "fedvis")
    Path("client.py").write_text("import fedvis\n")
    recipe = NumpyFedAvgRecipe(model=[0.0], min_clients=2, train_script="client.py")
    fedvis.nvflare.record(recipe, "run.h5", compact=True).export("exported")
    assert '"compact": true' in next(Path("exported").rglob("config_fed_server.json")).read_text()
    federation = Federation(monkeypatch, compact=True)
    model = flare.FLModel(params={"w": np.zeros(1)}, current_round=0, total_rounds=7)
    federation.ask("east", "train", FLModelUtils.to_shareable(model))
    federation.job.aggregated({"w": np.ones(1)})
    federation.job.close(aborted=False)
    assert caplog.text.count("so 7 epochs will take") == 1


def test_what_cannot_be_recorded_is_refused_before_the_job_runs():
    Path("run.h5").touch()
    with pytest.raises(FedvisError, match="exists already"):
        fedvis.nvflare.record(NumpyFedAvgRecipe(model=[0.0], min_clients=2, train_script="c.py"), "run.h5")
    with pytest.raises(FedvisError, match="needs an NVFlare recipe"):
        fedvis.nvflare.record("job", "new.h5")


def test_the_example_runs_in_the_simulator_on_loopback_and_trains_as_plain_fedavg(monkeypatch, command):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from hospitals import write_sites

    line = [sys.executable, ROOT / "scripts/nvflare_example/job.py", "heart.h5", "--rounds", "2"]
    addresses = set()
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            for process in job.children(recursive=True):
                addresses |= _addresses_of(process)
            time.sleep(0.5)
    assert (job.returncode, addresses) == (0, {"127.0.0.1"})

    data = {site: np.load(f"{site}.npz") for site in write_sites(Path(), None)}
    weights = np.zeros(8)
    for _ in range(2):
        updates = [_fit(weights, own["x_train"], own["y_train"]) for own in data.values()]
        weights = np.average(updates, axis=0, weights=[len(own["y_train"]) for own in data.values()])
    run = fedvis.open_run("heart.h5")
    assert_allclose(run.weights(2, "federated")["numpy_key"], weights, rtol=1e-5)
    assert (run.size, run.finished, sorted(run.summaries)) == (0, True, list(data))
    labels, x = (np.concatenate([own[name] for own in data.values()]) for name in ("y_test", "x_test"))
    measured = fedvis.performance(run, "accuracy")
    accuracy = measured.values[-1, measured.parties.index("federated")]
    assert accuracy == pytest.approx(accuracy_score(labels, x @ weights[1:] + weights[0] >= 0), abs=0.04)
    rules = [f"--require={rule}" for rule in ("accuracy >= 0.6", "accuracy >= standalone - 0.5 on each site")]
    assert command("check", "heart.h5", *rules).code == 0


def _fit(weights, x, y):
    design = np.column_stack([np.ones(len(x)), x])
    for _ in range(5):
        weights = weights - 0.5 * design.T @ (expit(design @ weights) - y) / len(y)
    return weights


def _addresses_of(process):
    try:
        return {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    except psutil.Error:
        return set()
