"""From settings to a recorded run: load the task, then train, score and log one epoch after another."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count

from fedvis.errors import FedvisError
from fedvis.progress import report
from fedvis.run import Recorder, Role
from fedvis.simulate.clock import SIMULATED_METRICS
from fedvis.simulate.export import to_onnx
from fedvis.simulate.federation import GLOBAL, Entry, Federation
from fedvis.simulate.schemes import adapcomfl, alone, averaging, cafaml, fl_rld, kdpfedavg
from fedvis.simulate.settings import RECONSTRUCTED, Settings
from fedvis.simulate.tasks.task import Task
from fedvis.simulate.training import choose_device

_TASKS = {
    "dga": "dga", "mnist": "images", "fashion-mnist": "images", "cifar10": "images",
    "nsl-kdd": "nsl_kdd", "iris": "bundled", "digits": "bundled", "route-leaks": "route_leaks",
}  # fmt: skip
_SCHEMES: dict[str, Callable[[Federation], Iterator[list[Entry]]]] = {
    "fedavg": averaging.each_epoch,
    "fedprox": averaging.each_epoch,
    "after-convergence": alone.after_convergence,
    "ensemble": alone.ensemble,
    "teacher-student": alone.teacher_student,
    "cafaml": cafaml.cafaml,
    "kdpfedavg": kdpfedavg.kdpfedavg,
    "adapcomfl": adapcomfl.adapcomfl,
    "fl-rld": fl_rld.fl_rld,
}


def load_task(settings: Settings) -> Task:
    if settings.data is not None and not settings.data.exists():
        raise FedvisError(f"--data {settings.data} does not exist.")
    task = import_module(f"fedvis.simulate.tasks.{_TASKS[settings.task]}").load(settings)
    for rows, least, purpose in (
        (task.split.pretraining, bool(settings.pretraining), "--pretraining"),
        (task.split.public, settings.servers or settings.distils, f"{settings.scheme}'s public set"),
    ):
        if len(rows) < least:
            raise FedvisError(f"The parties leave only {len(rows)} rows for {purpose}. Lower --rows.")
    return task


@contextmanager
def assembled(settings: Settings, task: Task) -> Iterator[Federation]:
    """A federation ready to train.

    Parties train side by side, each on one core. That is quicker than sharing small tensors out among
    cores, and it makes the result the same for any number of them.
    """
    on_gpu = choose_device(settings.device).type == "cuda"
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if on_gpu:
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
        workers = ThreadPoolExecutor(settings.threads or (1 if on_gpu else cpu_count()))
        stack.callback(workers.shutdown, cancel_futures=True)
        federation = Federation(settings, task, workers)
        stack.callback(federation.trainer.stop.set)
        yield federation


def epochs(federation: Federation) -> Iterator[list[Entry]]:
    """Each epoch's scored entries, from epoch 0, which holds the start."""
    settings, label = federation.settings, f"Training {federation.settings.task}"
    report(label, 0, settings.epochs + 1)
    if settings.pretraining:
        rows, rng = federation.task.split.pretraining, federation.stream("pretraining")
        federation.start, _ = federation.trainer.train(federation.start, rows, rng, settings.pretraining)
    yield federation.scored([Entry(GLOBAL, Role.GLOBAL, federation.start)])
    shared, baselines = _SCHEMES[settings.scheme](federation), alone.baselines(federation)
    for epoch in federation.epochs:
        report(label, epoch, settings.epochs + 1)
        if not (entries := next(shared, None)):
            break
        yield federation.scored(
            [*entries[:-1], *next(baselines), entries[-1].noting(**federation.privacy_spent())]
        )
    report(label, 1, 1)


def train_and_record(settings: Settings, path: Path, overwrite: bool, on_start: Callable[[], object]) -> None:
    with assembled(settings, load_task(settings)) as federation:
        training, start_recording = epochs(federation), _recorder(federation, path, overwrite)
        # An earlier run stays until there is a trained epoch to put in its place.
        ready = list(islice(training, 2 if overwrite and path.is_file() else 0))
        with start_recording() as recorder:
            for epoch, entries in enumerate(chain(ready, training)):
                while federation.notes:
                    recorder.note(*federation.notes.popitem())
                _log(recorder, federation, epoch, entries)
                if epoch == 0:
                    on_start()


def _recorder(federation: Federation, path: Path, overwrite: bool) -> Callable[[], Recorder]:
    task, instances = federation.task, federation.instances
    columns = {"site": instances.site, "family": instances.family}
    if federation.settings.attack == "backdoor":
        columns["triggered"] = np.where(np.arange(len(instances)) < len(task.split.evaluation), "no", "yes")
    notes = {"settings": _described(federation), "simulated": list(SIMULATED_METRICS), **task.notes}
    if federation.settings.scheme in RECONSTRUCTED:
        notes["reconstruction"] = (
            f"{federation.settings.scheme} is reconstructed from a talk's slides; its times are simulated."
        )
    return partial(
        Recorder,
        path,
        labels=instances.labels,
        classes=task.classes,
        text=None if instances.text is None else instances.text.tolist(),
        features=instances.inputs if task.scaling else None,
        feature_names=task.feature_names,
        categories=task.categories,
        images=None if task.scaling or task.encoding else instances.inputs,
        columns={name: values.tolist() for name, values in columns.items() if values is not None},
        model=to_onnx(federation.trainer.network, instances.inputs.shape[1:]),
        encoding=task.encoding,
        notes=notes,
        overwrite=overwrite,
    )


def _described(federation: Federation) -> dict[str, Any]:
    """The settings that apply, and what was drawn or fitted. Only here does a run say who attacked."""
    settings, members = federation.settings, federation.members
    described = {name: value for name, value in asdict(settings).items() if value is not None}
    described.pop("threads", None)  # It changes nothing in the run.
    described["device"] = federation.trainer.device.type
    described["attacking"] = [member.name for member in members if member.attacks]
    if settings.data:
        described["data"] = settings.data.name  # A run gets shared, and a whole path says too much.
    if noise := {member.name: member.privacy.noise for member in members if member.privacy}:
        described["noise_multiplier"] = noise
    return described


def _log(recorder: Recorder, federation: Federation, epoch: int, entries: list[Entry]) -> None:
    """One write for the whole epoch, so that neither a viewer nor an interruption finds half of it."""
    binary, weights = len(federation.task.classes) == 2, federation.settings.weights
    recorder.log_epoch(
        epoch,
        [entry.name for entry in entries],
        [e.scores[:, 1] if binary and e.scores is not None else e.scores for e in entries],
        roles=[entry.role for entry in entries],
        hard=[entry.hard for entry in entries],
        sites=[entry.site for entry in entries],
        parents=[entry.parent for entry in entries],
        weights=[federation.trainer.tensors(e.model) if e.model and weights else None for e in entries],
        examples=[entry.examples for entry in entries],
        metrics=[entry.metrics for entry in entries],
    )
