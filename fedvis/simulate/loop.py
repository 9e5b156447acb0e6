"""The training loop: load the task, then train, score and record one epoch after another."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.progress import report
from fedvis.run import Recorder
from fedvis.simulate.devices import SIMULATED_METRICS
from fedvis.simulate.export import to_onnx
from fedvis.simulate.federation import Federation, PartyResult, privacy_spent
from fedvis.simulate.schemes import adapcomfl, cafaml, fedavg, kdpfedavg, one_shot
from fedvis.simulate.settings import RECONSTRUCTED, Settings
from fedvis.simulate.tasks.dataset import TaskData
from fedvis.simulate.training import choose_device

_TASK_MODULES = {
    "dga": "dga", "mnist": "images", "fashion-mnist": "images", "cifar10": "images",
    "nsl-kdd": "nsl_kdd", "iris": "toy_datasets", "digits": "toy_datasets", "diabetes": "toy_datasets",
    "route-leaks": "route_leaks",
}  # fmt: skip
_SCHEMES: dict[str, Callable[[Federation], Iterator[list[PartyResult]]]] = {
    "fedavg": fedavg.fedavg,
    "fedprox": fedavg.fedavg,
    "after-convergence": one_shot.after_convergence,
    "ensemble": one_shot.ensemble,
    "teacher-student": one_shot.teacher_student,
    "cafaml": cafaml.cafaml,
    "kdpfedavg": kdpfedavg.kdpfedavg,
    "adapcomfl": adapcomfl.adapcomfl,
    "fl-rld": fedavg.fl_rld,
}


def load_task(settings: Settings) -> TaskData:
    if settings.data is not None and not settings.data.exists():
        raise FedvisError(f"--data {settings.data} does not exist.")
    task = import_module(f"fedvis.simulate.tasks.{_TASK_MODULES[settings.task]}").load(settings)
    if settings.pretraining and not task.split.pretraining:
        raise FedvisError("The parties leave no rows for --pretraining. Lower --rows.")
    if settings.distils and (left := len(task.split.public)) < (settings.servers or 1):
        raise FedvisError(
            f"The parties leave only {left} rows for {settings.scheme}'s public set. Lower --rows."
        )
    return task


@contextmanager
def _deterministic_cuda() -> Iterator[None]:
    """Fix the order in which a GPU sums gradients, which otherwise moves a score by 0.01 in two epochs."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")  # Any mode but "default" picks the repeatable algorithms.
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)


@contextmanager
def open_federation(settings: Settings, task: TaskData) -> Iterator[Federation]:
    """Set up a federation and its threads, and stop them on leaving.

    Clients train in parallel, each on one core. That is quicker than sharing small tensors out among cores,
    and it makes the result the same for any number of them.
    """
    on_gpu = choose_device(settings.device).type == "cuda"
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if on_gpu:
            stack.enter_context(_deterministic_cuda())
        executor = ThreadPoolExecutor(settings.threads or (1 if on_gpu else cpu_count()))
        stack.callback(executor.shutdown, cancel_futures=True)
        federation = Federation(settings, task, executor)
        stack.callback(federation.trainer.stop.set)
        yield federation


def train_epochs(federation: Federation) -> Iterator[list[PartyResult]]:
    """Yield each epoch's scored results, from epoch 0, which holds the initial model."""
    settings, label = federation.settings, f"Training {federation.settings.task}"
    report(label, 0, settings.epochs + 1)
    if settings.pretraining:
        rows, rng = federation.task.split.pretraining, federation.rng("pretraining")
        federation.start, _ = federation.trainer.train(federation.start, rows, rng, settings.pretraining)
    yield federation.score([PartyResult.of_server(federation.start)])
    scheme, baselines = _SCHEMES[settings.scheme](federation), one_shot.baselines(federation)
    for epoch in federation.epochs:
        report(label, epoch, settings.epochs + 1)
        if not (results := next(scheme, None)):
            break
        *parties, global_result = results
        global_result = global_result.with_metrics(**privacy_spent(federation.clients))
        yield federation.score([*parties, *next(baselines), global_result])
    report(label, 1, 1)


def train_and_record(
    settings: Settings, path: Path, overwrite: bool, on_start: Callable[[], object] | None
) -> None:
    with open_federation(settings, load_task(settings)) as federation:
        training = train_epochs(federation)
        # An earlier run stays until there is a trained epoch to put in its place.
        ready = list(islice(training, 2 if overwrite and path.is_file() else 0))
        with new_recorder(federation, path, overwrite) as recorder:
            for epoch, results in enumerate(chain(ready, training)):
                log_epoch(recorder, federation, epoch, results)
                if epoch == 0 and on_start:
                    on_start()
                elif epoch == 1:
                    recorder.announce_size(settings.epochs)


def new_recorder(federation: Federation, path: Path, overwrite: bool) -> Recorder:
    task, instances, scheme = federation.task, federation.instances, federation.settings.scheme
    columns = {"site": instances.site, "family": instances.family}
    if federation.settings.attack == "backdoor":
        columns["triggered"] = np.where(np.arange(len(instances)) < len(task.split.evaluation), "no", "yes")
    notes = {"settings": _settings_note(federation), "simulated": list(SIMULATED_METRICS), **task.notes}
    if scheme in RECONSTRUCTED:
        notes["reconstruction"] = f"{scheme} is reconstructed from a talk's slides; its times are simulated."
    return Recorder(
        path,
        labels=instances.labels if task.classes else None,
        classes=task.classes or None,
        targets=instances.targets,
        text=None if instances.text is None else instances.text.tolist(),
        features=instances.inputs if task.tabular else None,
        feature_names=task.feature_names,
        categories=task.categories,
        images=None if task.tabular or task.encoding else instances.inputs,
        columns={name: values.tolist() for name, values in columns.items() if values is not None},
        model=to_onnx(federation.trainer.network, instances.inputs.shape[1:]),
        encoding=task.encoding,
        notes=notes,
        overwrite=overwrite,
        compact=federation.settings.compact,
    )


def _settings_note(federation: Federation) -> dict[str, Any]:
    """List the settings that apply, and what was drawn or fitted. Only here does a run name its attackers."""
    settings, clients = federation.settings, federation.clients
    note = {name: value for name, value in asdict(settings).items() if value is not None}
    for name in ("threads", "compact"):  # They change nothing in the training.
        note.pop(name, None)
    note["device"] = federation.trainer.device.type
    note["attacking"] = [client.name for client in clients if client.malicious]
    if settings.data:
        note["data"] = settings.data.name  # A run gets shared, and a whole path says too much.
    if noise := {client.name: client.privacy.noise for client in clients if client.privacy}:
        note["noise_multiplier"] = noise
    return note


def log_epoch(recorder: Recorder, federation: Federation, epoch: int, results: list[PartyResult]) -> None:
    """Log all results in one write, so that neither a viewer nor an interruption finds half an epoch."""

    def scores(result: PartyResult) -> NDArray[np.floating]:
        assert result.scores is not None
        return result.scores[:, 1] if len(federation.task.classes) == 2 else result.scores

    def weights(result: PartyResult) -> dict[str, NDArray] | None:
        if result.model is None or not federation.settings.weights:
            return None
        return federation.trainer.state_dict(result.model)

    for key, note in federation.notes.items():
        recorder.note(key, note)
    federation.notes.clear()
    outputs = [scores(result) for result in results]
    recorder.log_epoch(
        epoch,
        [result.name for result in results],
        outputs if federation.task.classes else None,
        predictions=None if federation.task.classes else outputs,
        roles=[result.role for result in results],
        hard=[result.hard for result in results],
        sites=[result.site for result in results],
        parents=[result.parent for result in results],
        weights=[weights(result) for result in results],
        examples=[result.examples for result in results],
        metrics=[result.metrics for result in results],
    )
