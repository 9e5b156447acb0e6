"""Five synthetic hospitals train a logistic regression by FedAvg, and each sends one private summary.

The sites call `fedvis.site.log`, and the server records their replies, with the classes that Flower and
NVFlare use for it. The patients and the training are seeded. The noise of a private summary cannot be.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV

import fedvis
from fedvis.site.client import current_visit
from fedvis.site.messages import Report, Request
from fedvis.site.rounds import Reply, RoundRecorder
from fedvis.site.visit import Visit

ROUNDS, LOCAL_STEPS, RATE = 12, 4, 1.0
MEASUREMENTS = 120
CLASSES = ("not readmitted", "readmitted")
# Patients to train on and to test on, and the log-odds of readmission that no measurement shows.
HOSPITALS = {
    "central": (12_000, 5_000, -1.0),
    "east": (6_000, 5_000, -1.2),
    "north": (2_500, 4_000, -1.0),
    "south": (400, 3_000, -1.1),
    "west": (1_500, 4_000, 0.4),
}
NOTE = "All hospitals and patients in this run are synthetic."
Weights = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Patients:
    measurements: NDArray[np.float64]  # (n, MEASUREMENTS)
    labels: NDArray[np.int64]
    columns: dict[str, NDArray]

    def scores(self, model: Weights) -> NDArray[np.float64]:
        return expit(self.measurements @ model["weight"] + model["bias"])


def _patients(size: int, risk: float, effects: NDArray[np.float64], rng: np.random.Generator) -> Patients:
    """The measurements say less about patients of 75 and over."""
    age = rng.normal(64, 14, size).clip(18, 99).round()
    causes, error = rng.normal(size=(2, size, MEASUREMENTS))
    measurements = np.where(age[:, None] < 75, causes, 0.6 * causes + 0.8 * error)
    labels = (rng.logistic(size=size) < causes @ effects + risk).astype(np.int64)
    return Patients(measurements, labels, {"sex": rng.choice(["F", "M"], size), "age": age})


def _trained(model: Weights, patients: Patients) -> Weights:
    for _ in range(LOCAL_STEPS):
        errors = patients.scores(model) - patients.labels
        gradients = {"weight": errors @ patients.measurements / len(errors), "bias": errors.mean()}
        model = {name: (model[name] - RATE * gradients[name]).astype(np.float32) for name in model}
    return model


class Hospital:
    """A site's side of the federation. Its patients and its own run stay in `home`."""

    def __init__(self, name: str, effects: NDArray[np.float64], rng: np.random.Generator, home: Path) -> None:
        *sizes, risk = HOSPITALS[name]
        self.name, self._home = name, home
        self.training, self.test = (_patients(size, risk, effects, rng) for size in sizes)

    def train(self, model: Weights) -> Reply:
        model, labels = _trained(model, self.training), self.training.labels
        metrics = {"loss": log_loss(labels, self.training.scores(model))}
        return Reply(lambda: model, len(labels), metrics, _size(model))

    def evaluate(self, model: Weights, request: Request) -> tuple[dict[str, float], Report]:
        scores = self.test.scores(model)
        with self._visit(request) as visit:
            self._log(scores)
            if request.final:
                self._log(self._standalone_scores(), role="standalone")
        return {"accuracy": accuracy_score(self.test.labels, scores >= 0.5)}, Report.decode(visit.report())

    @contextmanager
    def _visit(self, request: Request) -> Iterator[Visit]:
        token = current_visit.set(visit := Visit(request, self.name, workspace=self._home))
        yield visit
        current_visit.reset(token)

    def _log(self, scores: NDArray[np.float64], role: str | None = None) -> None:
        instances = {"labels": self.test.labels, "classes": CLASSES, "columns": self.test.columns}
        fedvis.site.log(**instances, scores=scores, role=role, subgroups=["sex=F,M", "age:75"])

    def _standalone_scores(self) -> NDArray[np.float64]:
        """Give the hospital its best chance alone: the same model, with a penalty that is cross-validated."""
        model = GridSearchCV(LogisticRegression(), {"C": [0.001, 0.01, 0.1, 1]}, scoring="neg_log_loss")
        model.fit(self.training.measurements, self.training.labels)
        return model.predict_proba(self.test.measurements)[:, 1]


def _size(model: Weights) -> int:
    return sum(array.nbytes for array in model.values())


def _round(server: RoundRecorder, number: int, model: Weights, sites: list[Hospital]) -> Weights:
    server.begin_round(number, lambda: model)
    server.record_dispatch(number, {site.name: _size(model) for site in sites})
    replies = [site.train(model) for site in sites]
    for site, reply in zip(sites, replies, strict=True):
        server.record_reply(number, site.name, reply)
    counts = [reply.examples for reply in replies]
    average = {
        name: np.average([reply.model()[name] for reply in replies], 0, counts).astype(np.float32)
        for name in model
    }
    server.record_aggregate(number, lambda: average, None)
    reported = {}
    for site in sites:
        request = server.request(site.name, number, trains=False, final=number == ROUNDS)
        reported[site.name], report = site.evaluate(average, request)
        if report.problem:
            raise RuntimeError(f"{site.name} could not report: {report.problem}")
        server.reports.receive(site.name, request, report)
    server.record_evaluations(number, reported)
    return average


def hospitals(path: Path) -> None:
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.22, MEASUREMENTS)
    start = np.random.default_rng(1).normal(0, 0.4, MEASUREMENTS).astype(np.float32)
    model = {"weight": start, "bias": np.zeros(1, np.float32)}
    with (
        tempfile.TemporaryDirectory() as home,
        fedvis.Recorder(path, notes={"data": NOTE}, overwrite=True) as recorder,
    ):
        server, sites = (
            RoundRecorder(recorder),
            [Hospital(name, effects, rng, Path(home)) for name in HOSPITALS],
        )
        for number in range(1, ROUNDS + 1):
            model = _round(server, number, model, sites)
