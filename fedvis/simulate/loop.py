"""From settings to a recorded run: load the task, then train, score and log one epoch after another."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import chain, islice
from pathlib import Path

import torch
from joblib import cpu_count

from fedvis.errors import FedvisError
from fedvis.progress import report
from fedvis.run import Role
from fedvis.simulate.entries import GLOBAL, Entry
from fedvis.simulate.federation import Federation, privacy_spent
from fedvis.simulate.recording import log_epoch, new_recorder
from fedvis.simulate.schemes import adapcomfl, alone, averaging, cafaml, fl_rld, kdpfedavg
from fedvis.simulate.settings import Settings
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
    if settings.pretraining and not task.split.pretraining:
        raise FedvisError("The parties leave no rows for --pretraining. Lower --rows.")
    if settings.distils and (left := len(task.split.public)) < (settings.servers or 1):
        raise FedvisError(
            f"The parties leave only {left} rows for {settings.scheme}'s public set. Lower --rows."
        )
    return task


@contextmanager
def _repeatable_on_a_gpu() -> Iterator[None]:
    """Left alone, a GPU sums gradients in any order, which moves a score by 0.01 within two epochs."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")  # Any mode but "default" picks the repeatable algorithms.
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)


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
            stack.enter_context(_repeatable_on_a_gpu())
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
        *parties, result = entries
        result = result.noting(**privacy_spent(federation.members))
        yield federation.scored([*parties, *next(baselines), result])
    report(label, 1, 1)


def train_and_record(settings: Settings, path: Path, overwrite: bool, on_start: Callable[[], object]) -> None:
    with assembled(settings, load_task(settings)) as federation:
        training = epochs(federation)
        # An earlier run stays until there is a trained epoch to put in its place.
        ready = list(islice(training, 2 if overwrite and path.is_file() else 0))
        with new_recorder(federation, path, overwrite) as recorder:
            for epoch, entries in enumerate(chain(ready, training)):
                log_epoch(recorder, federation, epoch, entries)
                if epoch == 0:
                    on_start()
