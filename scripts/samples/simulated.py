"""The samples that the simulator trains. Their networks are narrow, to keep the files small."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fedvis.run import Recorder
from fedvis.simulate import Settings, simulate
from fedvis.simulate.devices import SIMULATED_METRICS
from fedvis.simulate.federation import Federation
from fedvis.simulate.loop import load_task, log_epoch, new_recorder, open_federation, train_epochs
from fedvis.simulate.tasks.dataset import Dataset, TaskData
from scripts.samples.houses import house_prices

_on_cpu = partial(Settings, device="cpu")
_METHODS = {
    "FedAvg": {},
    "FedProx": {"scheme": "fedprox", "mu": 0.1},
    "DP-FedAvg": {"privacy": "record", "epsilon": 1.0},
}
_SEEDS = range(5)


def dga(path: Path) -> None:
    settings = _on_cpu("dga", standalone=True, width=12, rate=0.002, passes=2, instances=4_800)
    simulate(settings, path, overwrite=True)


def poisoned(path: Path) -> None:
    federation = {"parties": 6, "participation": 5 / 6, "partition": "dirichlet", "alpha": 3.0}
    training = {"width": 16, "passes": 5, "instances": 230}
    settings = _on_cpu("digits", attack="backdoor", target="0", boost=True, **federation, **training)
    simulate(settings, path, overwrite=True)


def regression(path: Path) -> None:
    """The simulator's own regression has too few rows to slice, so it lends only its settings."""
    settings = _on_cpu("diabetes", standalone=True, epochs=10, passes=2)
    with open_federation(settings, house_prices()) as federation, new_recorder(federation, path, True) as run:
        run.note("settings", {"task": "synthetic house prices", "scheme": "fedavg", "seed": settings.seed})
        _train(federation, run)


def sweep(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    federation = {"parties": 4, "partition": "dirichlet", "alpha": 1.0}
    training = {"epochs": 8, "passes": 2, "instances": 200, "weights": False}
    for method, options in _METHODS.items():
        for seed in _SEEDS:
            settings = _on_cpu("digits", seed=seed, **options, **federation, **training)
            _train_parity(settings, method, folder / f"{method.lower()}-seed{seed}.h5")


def _train_parity(settings: Settings, method: str, path: Path) -> None:
    """Tell odd digits from even ones. That takes one score for each instance, where all digits take ten."""
    digits = load_task(settings)
    instances = digits.split.evaluation
    columns = {"site": instances.site.tolist(), "digit": instances.labels.astype(str).tolist()}
    notes = {"settings": {"method": method, "seed": settings.seed}, "simulated": list(SIMULATED_METRICS)}
    task = _as_parity(digits)
    labels = task.split.evaluation.labels
    with (
        open_federation(settings, task) as federation,
        Recorder(
            path, labels=labels, classes=task.classes, columns=columns, notes=notes, overwrite=True
        ) as run,
    ):
        _train(federation, run)


def _train(federation: Federation, run: Recorder) -> None:
    for epoch, results in enumerate(train_epochs(federation)):
        log_epoch(run, federation, epoch, results)


def _as_parity(digits: TaskData) -> TaskData:
    def relabelled(rows: Dataset) -> Dataset:
        return replace(rows, labels=rows.labels % 2)

    parties = {name: relabelled(rows) for name, rows in digits.split.parties.items()}
    split = replace(digits.split, parties=parties, evaluation=relabelled(digits.split.evaluation))
    return replace(digits, classes=("even", "odd"), split=split)
