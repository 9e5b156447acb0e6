"""Score each checkpoint on the evaluation set, and record the run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers.arrays import NamedArray
from fedvis.importers.checkpoints.evaluation import infer_output_classes, read_evaluation
from fedvis.importers.checkpoints.folder import CheckpointFolder
from fedvis.importers.checkpoints.reversal import with_classes_reversed
from fedvis.importers.checkpoints.weights import read_weights
from fedvis.importers.loading.classes import ClassEncoder, flat_labels
from fedvis.importers.loading.numbers import as_numbers
from fedvis.importers.loading.writer import import_notes, party_roles, silent_recorder
from fedvis.importers.names.selectors import split_names
from fedvis.importers.names.slots import Slot, match_pattern, place_in_slots
from fedvis.importers.options import AmbiguousSource, Options, flag, reading
from fedvis.importers.planning.layout import infer_path_epoch
from fedvis.importers.planning.planner import Planner, infer_global_party
from fedvis.importers.report import ImportReport
from fedvis.inference.model import Model, Network, load_model
from fedvis.inference.runs import OWN_MODEL, logits_of
from fedvis.kernels.threads import prefetched
from fedvis.progress import steps
from fedvis.run import Role
from fedvis.run.kinds import Kind, kind_named
from fedvis.words import listed


def score_into(folder: CheckpointFolder, target: Path, planner: Planner, report: ImportReport) -> None:
    files = _files_by_slot(folder, planner, report)
    roles = party_roles(files, {}, planner.decide(infer_global_party, [p for _, p in files], {}), report)
    slots = sorted(files, key=lambda slot: (slot[0], roles[slot[1]] is Role.GLOBAL))
    first = files[slots[0]]
    graph = _fitting_graph(folder, first, report) if folder.checkpoints else first.read_bytes()
    evaluation = read_evaluation(folder, planner, report)
    rows = evaluation.rows.view()
    rows.flags.writeable = False  # so that they go to the model's process only once
    kind = _kind(planner.plan)
    with _naming(first):
        network = _load(first, graph, graph, kind)[1]
    with _naming(f"{first}, on {evaluation.origin}"):
        sample = network.scores(rows[:1])
    if kind is Kind.CLASSIFICATION:
        truth, is_reversed = _classes(evaluation.labels, network, sample, planner, report)
    else:
        truth, is_reversed = _numbers(kind, evaluation.labels, planner.plan), False
        report.note("task", kind)

    model = with_classes_reversed(graph) if is_reversed else graph
    notes = import_notes(planner.plan, report)

    def scored() -> Iterator[dict[str, Any]]:
        for epoch, party in steps(slots, "Scoring checkpoints"):
            with _naming(files[epoch, party]):
                weights, network = _load(files[epoch, party], graph, model, kind)
                logits = logits_of(network, rows)
                name = "predictions" if kind is Kind.REGRESSION else "scores"
                outputs = {name: network.scores(rows)} if logits is None else {"logits": logits}
            yield {"epoch": epoch, "party": party, "role": roles[party], "weights": weights, **outputs}

    with silent_recorder(target, model=model, notes=notes, **truth, **evaluation.recorded) as recorder:
        # One is recorded while the next is scored. Scoring stays on this thread, where Ctrl-C stops it.
        list(prefetched(lambda arguments: recorder.log(**arguments), scored(), threads=1))


def _kind(plan: Options) -> Kind:
    kind = kind_named(plan.task or Kind.CLASSIFICATION, "--task")
    unused = {"value_columns", "group_column", "weight_column", "site_column"} & plan.stated().keys()
    if unused or kind is Kind.VALUES:
        option = flag(min(unused)) if unused else "--task values"
        raise FedvisError(f"{option} is for saved results, and these are models to score. Leave it out.")
    return kind


def _classes(
    labels: NamedArray | None, network: Network, sample: NDArray, planner: Planner, report: ImportReport
) -> tuple[dict[str, Any], bool]:
    """Give the truth as arguments of `Recorder`, and whether the model has the positive class first."""
    labels, graph = labels and flat_labels(labels), network.model.graph
    count = 2 if sample.ndim == 1 else sample.shape[1]
    classes = ClassEncoder(
        [labels] if labels else [], planner.decide(infer_output_classes, labels, graph, count)
    )
    if len(classes.names) != count:
        raise FedvisError(f"The classes are said to be {listed(classes.names)}, but the model has {count}.")
    indices = labels and np.nan_to_num(classes.labels(labels), nan=-1).astype(np.int16)
    report.note(
        "score", f"computed by the model from its {'logits' if graph.gives_logits else 'probabilities'}"
    )
    if count == 2:
        report.note("positive class", classes.names[1])
    return {"labels": indices, "classes": classes.names}, classes.positive == 0


def _numbers(kind: Kind, labels: NamedArray | None, plan: Options) -> dict[str, Any]:
    """Give the truth of a regression or of a multi-label task as arguments of `Recorder`."""
    if labels is None:
        raise FedvisError(f"A {kind} needs the truth. Name it with --label-column.")
    return {
        "task": kind,
        "labels": as_numbers(labels).load(),
        "classes": split_names(plan.class_names) or None,
    }


def _files_by_slot(folder: CheckpointFolder, planner: Planner, report: ImportReport) -> dict[Slot, Path]:
    """Whose each file is, by its path."""
    models = folder.checkpoints or folder.graphs
    files = {(*file.relative_to(folder.root).parts[:-1], file.stem): file for file in models}
    if len(files) < len(folder.checkpoints):
        raise FedvisError(
            f"{folder.root} holds a checkpoint in two formats. Leave one out, as with --ignore '*.pt'."
        )
    pattern = planner.plan.pattern and re.sub(r"\.(safetensors|pth?|ckpt|onnx)$", "", planner.plan.pattern)
    paths = [path for path in files if not pattern or match_pattern(path, pattern)]
    if not paths:
        which = f" that matches {planner.plan.pattern}" if pattern else ""
        raise FedvisError(f"{folder.root} holds no checkpoint{which}.")
    arrays = [NamedArray.of(path, np.zeros(1)) for path in paths]
    plan = replace(planner.decide(infer_path_epoch, arrays), pattern=pattern)
    for path in sorted(files.keys() - paths):
        report.leave_out("/".join(path), "--pattern")
    slots: dict[Slot, Path] = {}
    for array, slot in place_in_slots(arrays, lambda a: _fingerprint(files[a.path]), plan, report).items():
        other = slots.setdefault(slot, file := files[array.path])
        if other != file:
            raise FedvisError(
                f"{other} and {file} are the same party and epoch. Tell them apart with --pattern."
            )
    return slots


def _fingerprint(file: Path) -> int:
    """Hash the weights and not the file, in which PyTorch notes its name."""
    if file.suffix.lower() == ".onnx":
        return hash(file.read_bytes())
    return hash(tuple(hash(tensor.tobytes()) for tensor in read_weights(file).values()))


def _fitting_graph(folder: CheckpointFolder, example: Path, report: ImportReport) -> bytes:
    """Find the one graph that has a place for every weight."""
    weights, fitting, refusals = read_weights(example), {}, []
    for file in folder.graphs:
        try:
            with _naming(file):
                data = file.read_bytes()
                load_model(data).using(weights).whole()
            fitting[data] = file
        except FedvisError as error:
            refusals.append(error)
            report.leave_out(file.name, "the checkpoints do not fit this graph")
    if not fitting:
        raise refusals[0]
    if len(fitting) > 1:
        names = [file.relative_to(folder.root).as_posix() for file in fitting.values()]
        readings = [reading(f"it is {name}", onnx_model=name) for name in names]
        raise AmbiguousSource(f"The checkpoints fit more than one graph in {folder.root}.", readings)
    ((graph, file),) = fitting.items()
    report.note("model", file.name)
    return graph


def _load(file: Path, graph: bytes, recorded: bytes, kind: Kind) -> tuple[Mapping[str, NDArray], Network]:
    """Give the weights to record, and what scores. `recorded` is the first `graph` as the run keeps it.

    ONNX files that differ only in their weights share that graph. Any other keeps its own.
    """
    if file.suffix.lower() != ".onnx":
        weights = read_weights(file)
        return weights, load_model(recorded, kind).using(weights).whole()
    data, shared = file.read_bytes(), load_model(graph, kind).graph
    own = Model(data, kind).graph
    if own.classes != shared.classes:
        raise FedvisError("Its classes differ from those of the first model.")
    if own.weights and own.structure == shared.structure:
        weights = own.own_weights()
        return weights, load_model(recorded, kind).using(weights)
    data = data if recorded == graph else with_classes_reversed(data)
    return {OWN_MODEL: np.frombuffer(data, np.uint8)}, Model(data, kind).using()


@contextmanager
def _naming(file: Path | str) -> Iterator[None]:
    try:
        yield
    except FedvisError as error:
        raise FedvisError(str(error) if str(file) in str(error) else f"{file}: {error}") from error
