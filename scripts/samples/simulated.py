"""The samples that the simulator trains. Their networks are narrow, to keep the files small."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fedvis.run import Recorder, Role
from fedvis.simulate import Settings, simulate
from fedvis.simulate.devices import SIMULATED_METRICS
from fedvis.simulate.federation import PartyResult
from fedvis.simulate.loop import load_task, log_epoch, new_recorder, open_federation, train_epochs
from fedvis.simulate.tasks.dataset import Dataset, TaskData
from scripts.samples.houses import house_prices

_on_cpu = partial(Settings, device="cpu")
_METHODS = {
    "FedAvg": {},
    "FedProx": {"scheme": "fedprox", "mu": 0.2},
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
        for epoch, results in enumerate(train_epochs(federation)):
            log_epoch(run, federation, epoch, results)


def sweep(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    federation = {"parties": 4, "partition": "dirichlet", "alpha": 1.0}
    training = {"epochs": 6, "passes": 3, "instances": 200, "width": 8}
    for method, options in _METHODS.items():
        for seed in _SEEDS:
            settings = _on_cpu("digits", seed=seed, **options, **federation, **training)
            _train_parity(settings, method, folder / f"{method.lower()}-seed{seed}.h5")


def _train_parity(settings: Settings, method: str, path: Path) -> None:
    """Tell odd digits from even ones. That takes one score for each instance, where all digits take ten."""
    digits = load_task(replace(settings, seed=0))  # The parties keep their rows, whatever the seed.
    instances = digits.split.evaluation
    columns = {"site": instances.site.tolist(), "digit": instances.labels.astype(str).tolist()}
    stated = {"method": method, "seed": settings.seed, **_METHODS[method]}
    notes = {"settings": stated, "simulated": list(SIMULATED_METRICS)}
    task = _as_parity(digits)
    labels = task.split.evaluation.labels
    with (
        open_federation(settings, task) as federation,
        Recorder(
            path, labels=labels, classes=task.classes, columns=columns, notes=notes, overwrite=True
        ) as run,
    ):
        for epoch, results in enumerate(train_epochs(federation)):
            log_epoch(run, federation, epoch, [_slimmed(each, epoch, settings.epochs) for each in results])


def _slimmed(result: PartyResult, epoch: int, last: int) -> PartyResult:
    """Keep only the weights that show the whole move, and the clients' drift in the last epoch."""
    needed = epoch in (0, last) or (epoch == last - 1 and result.role is Role.GLOBAL)
    return result if needed else replace(result, model=None)


def _as_parity(digits: TaskData) -> TaskData:
    def relabelled(rows: Dataset) -> Dataset:
        return replace(rows, labels=rows.labels % 2)

    parties = {name: relabelled(rows) for name, rows in digits.split.parties.items()}
    split = replace(digits.split, parties=parties, evaluation=relabelled(digits.split.evaluation))
    return replace(digits, classes=("even", "odd"), split=split)
