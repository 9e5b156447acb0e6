"""Score each checkpoint on the evaluation set, and record the run."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, listed
from fedvis.importers.checkpoints import Folder
from fedvis.importers.checkpoints.evaluation import classes_of, read_evaluation
from fedvis.importers.checkpoints.weights import read_weights
from fedvis.importers.options import Options
from fedvis.importers.paths import matches, places
from fedvis.inference.model import Model, Network, load_model
from fedvis.inference.runs import OWN_MODEL
from fedvis.progress import steps
from fedvis.run import Recorder, Role

Load = Callable[[Path], tuple[Mapping[str, NDArray], Network]]  # the weights to record, and what scores


@dataclass(frozen=True)
class Entry:
    epoch: int
    party: str
    role: Role
    file: Path


def score_into(folder: Folder, target: Path, options: Options) -> None:
    account = Account()
    entries = _entries(folder, options, account)
    graph, load = (
        _from_checkpoints(folder, entries[0].file, account) if folder.checkpoints else _from_graphs(entries)
    )
    evaluation = read_evaluation(folder.root, folder.data, options, account)
    with _naming(entries[0].file):
        first = load(entries[0].file)[1]
    with _naming(f"{entries[0].file}, on {evaluation.origin}"):
        sample = first.scores(evaluation.rows[:1])
    count, stated = 2 if sample.ndim == 1 else sample.shape[1], first.model.graph
    classes, labels = classes_of(evaluation.labels, stated.classes, count, options)
    account.say(
        "score", f"computed by the model from its {'logits' if stated.gives_logits else 'probabilities'}"
    )
    if count == 2:
        account.say("positive class", classes[1])

    with Recorder(
        target, overwrite=True, labels=labels, classes=classes, model=graph, **evaluation.recorded
    ) as recorder:
        recorder.note("mapping", account.lines())
        for entry in steps(entries, "Scoring checkpoints"):
            with _naming(entry.file):
                weights, network = load(entry.file)
                scores = network.scores(evaluation.rows)
            recorder.log(entry.epoch, entry.party, role=entry.role, scores=scores, weights=weights)


def _entries(folder: Folder, options: Options, account: Account) -> list[Entry]:
    """Who each file is, by its path. Global models come last in their epoch."""
    files = {
        (*file.relative_to(folder.root).parts[:-1], file.stem): file
        for file in folder.checkpoints or folder.graphs
    }
    if len(files) < len(folder.checkpoints):
        raise FedvisError(
            f"{folder.root} holds a checkpoint in two formats. Leave one out, as with --ignore '*.pt'."
        )
    pattern = options.pattern and re.sub(r"\.(safetensors|pth?|ckpt|onnx)$", "", options.pattern)
    paths = [path for path in files if not pattern or matches(path, pattern)]
    if not paths:
        raise FedvisError(
            f"{folder.root} holds no checkpoint{f' that matches {options.pattern}' * bool(pattern)}."
        )
    found = dict(
        zip(
            paths,
            places([Array(path, (), False, lambda: np.empty(0)) for path in paths], pattern),
            strict=True,
        )
    )
    numbered = any(place.epoch is not None for place in found.values())
    entries: dict[tuple[int, str], Entry] = {}
    for path, file in files.items():
        place = found.get(path)
        if place is None or (numbered and place.epoch is None):
            account.leave_out("/".join(path), "its path names no epoch" if place else "--pattern")
            continue
        entry = Entry(1 if place.epoch is None else place.epoch, place.name, _role(place.name, options), file)
        if (other := entries.setdefault((entry.epoch, entry.party), entry)) is not entry:
            raise FedvisError(
                f"{other.file} and {file} are the same party and epoch. Tell them apart with --pattern."
            )
    ordered = sorted(entries.values(), key=lambda entry: (entry.epoch, entry.role is Role.GLOBAL))
    parties = [entry.party for entry in ordered]
    if options.global_party not in (None, "none", *parties):
        raise FedvisError(
            f'--global-party: there is no party "{options.global_party}". There are: {listed(parties)}.'
        )
    account.say(
        "epoch", f"{ordered[0].epoch} to {ordered[-1].epoch}, from the paths" if numbered else "only one"
    )
    account.say("party", listed(parties))
    account.say(
        "global model", listed(entry.party for entry in ordered if entry.role is Role.GLOBAL) or "none"
    )
    return ordered


def _role(party: str, options: Options) -> Role:
    if party == options.global_party or (not options.global_party and w.is_global(party)):
        return Role.GLOBAL
    return Role.STANDALONE if w.is_standalone(party) else Role.LOCAL


def _from_checkpoints(folder: Folder, example: Path, account: Account) -> tuple[bytes, Load]:
    """The one graph that has a place for every weight."""
    weights, fitting, refusals = read_weights(example), {}, []
    for file in folder.graphs:
        try:
            with _naming(file):
                load_model(data := file.read_bytes()).using(weights).whole()
            fitting[data] = file
        except FedvisError as error:
            refusals.append(error)
            account.leave_out(file.name, "the checkpoints do not fit this graph")
    if not fitting:
        raise refusals[0]
    if len(fitting) > 1:
        raise FedvisError(f"The checkpoints fit {listed(fitting.values())}. Choose one with --onnx-model.")
    ((graph, file),) = fitting.items()
    model = load_model(graph)
    account.say("model", file.name)

    def load(file: Path) -> tuple[Mapping[str, NDArray], Network]:
        return (weights := read_weights(file)), model.using(weights).whole()

    return graph, load


def _from_graphs(entries: Sequence[Entry]) -> tuple[bytes, Load]:
    """Files that differ only in their weights share the first one's graph. Any other keeps its own."""
    graph = entries[0].file.read_bytes()
    with _naming(entries[0].file):
        shared = load_model(graph)

    def load(file: Path) -> tuple[Mapping[str, NDArray], Network]:
        model = Model(data := file.read_bytes())
        if model.graph.classes != shared.graph.classes:
            raise FedvisError(f"Its classes differ from those of {entries[0].file}.")
        if model.graph.weights and model.graph.structure == shared.graph.structure:
            return (weights := model.graph.own_weights()), shared.using(weights)
        return {OWN_MODEL: np.frombuffer(data, np.uint8)}, model.using()

    return graph, load


@contextmanager
def _naming(file: Path | str) -> Iterator[None]:
    try:
        yield
    except FedvisError as error:
        raise FedvisError(str(error) if str(file) in str(error) else f"{file}: {error}") from error
