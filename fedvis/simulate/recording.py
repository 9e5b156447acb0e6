"""A federation's instances, settings and entries, as a run holds them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Recorder
from fedvis.simulate.clock import SIMULATED_METRICS
from fedvis.simulate.entries import Entry
from fedvis.simulate.export import to_onnx
from fedvis.simulate.federation import Federation
from fedvis.simulate.settings import RECONSTRUCTED


def new_recorder(federation: Federation, path: Path, overwrite: bool) -> Recorder:
    task, instances, scheme = federation.task, federation.instances, federation.settings.scheme
    columns = {"site": instances.site, "family": instances.family}
    if federation.settings.attack == "backdoor":
        columns["triggered"] = np.where(np.arange(len(instances)) < len(task.split.evaluation), "no", "yes")
    notes = {"settings": _described(federation), "simulated": list(SIMULATED_METRICS), **task.notes}
    if scheme in RECONSTRUCTED:
        notes["reconstruction"] = f"{scheme} is reconstructed from a talk's slides; its times are simulated."
    return Recorder(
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


def log_epoch(recorder: Recorder, federation: Federation, epoch: int, entries: list[Entry]) -> None:
    """One write for all entries, so that neither a viewer nor an interruption finds half an epoch."""

    def scores(entry: Entry) -> NDArray[np.floating]:
        assert entry.scores is not None
        return entry.scores[:, 1] if len(federation.task.classes) == 2 else entry.scores

    def weights(entry: Entry) -> dict[str, NDArray] | None:
        if entry.model is None or not federation.settings.weights:
            return None
        return federation.trainer.tensors(entry.model)

    for key, note in federation.notes.items():
        recorder.note(key, note)
    federation.notes.clear()
    recorder.log_epoch(
        epoch,
        [entry.name for entry in entries],
        [scores(entry) for entry in entries],
        roles=[entry.role for entry in entries],
        hard=[entry.hard for entry in entries],
        sites=[entry.site for entry in entries],
        parents=[entry.parent for entry in entries],
        weights=[weights(entry) for entry in entries],
        examples=[entry.examples for entry in entries],
        metrics=[entry.metrics for entry in entries],
    )
