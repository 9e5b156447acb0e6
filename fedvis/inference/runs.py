"""A run's model: its input rows, and each party's network, checked against the recorded scores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.run import Kind, Run, approximate_tensors
from fedvis.run.metrics import by_class
from fedvis.run.recording.validation import as_array

if TYPE_CHECKING:
    from fedvis.inference.model import Model, Network

OWN_MODEL = "model.onnx"  # the weight that holds a whole ONNX file, for a party with a graph of its own
NEEDS_MODEL = (
    'This run holds no model. Record one with Recorder(..., model="model.onnx"). '
    "It is run with the weights that each party logs with log(..., weights=model.state_dict())."
)
NEEDS_PREDICTIONS = (
    "This run holds a value for each instance, and no predictions. Its model cannot be run: fedvis runs "
    "classifiers, multi-label models and regressions. The weight views and the audit need no model."
)

_PROBES = 64
_TOLERANCE = 0.02  # Scores may have been computed or stored in half precision.
_BFLOAT16_TOLERANCE = 0.1  # It rounds a logit of 40 to a quarter, and the graph is run in float32.


def _load(data: bytes, kind: Kind = Kind.CLASSIFICATION) -> Model:
    """Load a model. ONNX is slow to import and most runs need none, so the worker starts meanwhile."""
    from fedvis.inference.worker import get_worker

    get_worker()
    from fedvis.inference.model import load_model

    if kind is Kind.VALUES:
        raise MissingData(NEEDS_PREDICTIONS)
    return load_model(data, kind)


def lack_of_model(run: Run) -> str | None:
    """Say why the run has no model to run, if so."""
    if run.summaries:
        whose = "Open the server's run alone" if run.server and run.server.size else "Open a site's own run"
        return f"This runs the model on instances, and the sites' counts hold none. {whose} for it."
    return NEEDS_PREDICTIONS if run.kind is Kind.VALUES else None if run.has_model else NEEDS_MODEL


def model_of(run: Run) -> Model:
    if run.model is None:
        raise MissingData(lack_of_model(run))
    return _load(run.model, run.kind)


def model_rows(run: Run, instances: NDArray[np.integer] | None = None) -> NDArray:
    """Return the model's inputs for these instances, or for all."""
    indices = np.arange(run.size) if instances is None else instances
    if run.encoding is not None and run.text is not None:
        return run.encoding([run.text[index] for index in indices.tolist()])
    for name in ("model_inputs", "features", "images"):
        if (rows := getattr(run, name)) is not None:
            return rows if instances is None else rows[instances]
    raise MissingData(
        "This run does not hold what its model takes. "
        "Record features=, images= or model_inputs=, or text= with its encoding=."
    )


def check_model(model: str | PathLike[str] | bytes, weights: Mapping[str, Any] | Iterable[Any]) -> None:
    """Check, before training, that an ONNX graph takes a model's weights and needs no others.

    Parameters
    ----------
    model : str, Path or bytes
        The ONNX file, or its content.
    weights : mapping or sequence of arrays
        A `state_dict`, or its values in order: what `Recorder.log` will get as `weights=`.

    Raises
    ------
    FedvisError
        If a weight has no place in the graph or the wrong shape, or if one is missing.

    Examples
    --------
    >>> fedvis.check_model("model.onnx", model.state_dict())
    """
    tensors = weights.items() if isinstance(weights, Mapping) else enumerate(weights)
    graph = _load(model if isinstance(model, bytes) else Path(model).read_bytes())
    graph.using({str(name): as_array(tensor, f"The weight {name}") for name, tensor in tensors}).whole()


def complete_network(run: Run, weights: Mapping[str, NDArray] | None) -> Network:
    """Build a network that may score with no recorded scores to check it by, since no weight is missing."""
    return _build_network(run, weights).whole()


def _build_network(run: Run, weights: Mapping[str, NDArray] | None) -> Network:
    if weights and OWN_MODEL in weights:
        return _load(weights[OWN_MODEL].tobytes(), run.kind).using()
    return model_of(run).using(weights)


def scores_of(run: Run, network: Network, rows: NDArray) -> NDArray[np.float32]:
    """Score the rows, and refuse a network whose classes are not the run's."""
    scores = network.scores(rows)
    classes = 2 if scores.ndim == 1 else scores.shape[1]
    if run.kind is not Kind.REGRESSION and classes != len(run.classes):
        raise FedvisError(
            f"The model tells {classes} classes apart, but the run has {len(run.classes)}. "
            "Record all of the model's classes with classes=."
        )
    return scores


def logits_of(network: Network, rows: NDArray) -> NDArray[np.float32] | None:
    """Return a classifier's logits (rows, classes), or None if there is nothing finer than the scores."""
    graph = network.model.graph
    return network.logits(rows) if graph.logits and graph.kind is Kind.CLASSIFICATION else None


def party_network(run: Run, epoch: int, party: str, source: Run | None = None) -> Network:
    """The party's network, once it has reproduced a spread of the party's recorded scores.

    A party without weights gets the graph's own, which then must pass the same check. The graph is that
    of `source`, by default the run itself.
    """
    source = source or run
    record = next((other for other in run.roster(epoch) if other.name == party), None)
    if record is None:
        ends = f" Its run ends at epoch {source.epochs[-1]}." if source is not run and source.epochs else ""
        raise MissingData(f'Party "{party}" has no model at epoch {epoch}.{ends}')
    network = _build_network(source, run.weights(epoch, party))
    recorded = run.scores(epoch, party) if record.scored else np.empty(0)
    known = np.flatnonzero(np.isfinite(recorded if recorded.ndim == 1 else recorded[:, 0]))
    if not len(known):
        if record.has_weights:
            return network.whole()
        raise _no_weights(source, epoch, party)
    probes = known[np.linspace(0, len(known) - 1, min(_PROBES, len(known))).astype(int)]
    live = scores_of(run, network, model_rows(run, probes))
    if run.has_compact_scores and not record.hard:  # Low scores are approximate, so compare the highest.
        live = np.where(
            recorded[probes] == recorded[probes].max(axis=1, keepdims=True), live, recorded[probes]
        )
    errors = _score_errors(run.kind, live, recorded[probes], record.hard)
    tolerance = _score_scale(run, recorded[probes]) * (
        _BFLOAT16_TOLERANCE if network.model.graph.bfloat16 else _TOLERANCE
    )
    if (errors <= tolerance).all():
        return network
    if not record.has_weights:
        raise _no_weights(source, epoch, party)
    if approximate_tensors(run.weights(epoch, party)):
        raise MissingData(
            f'This run is compact, and its approximate weights of epoch {epoch}, party "{party}" miss the '
            f"recorded scores by up to {errors.max():.3g}. A recorder that closes its run"
            " keeps the last global model exact."
        )
    raise FedvisError(
        f'The model does not give the recorded scores of epoch {epoch}, party "{party}": '
        f"{(errors > tolerance).sum()} of {len(probes)} checked differ, by up to {errors.max():.3g}.\n"
        "Check that the graph, its inputs and the weights are those that were scored, in eval mode."
    )


def _no_weights(run: Run, epoch: int, party: str) -> MissingData:
    lack = f'Epoch {epoch}, party "{party}" has no weights'
    if any(other.has_weights for other in run.roster(epoch)):
        return MissingData(f"{lack} of its own to run, as when it combines other models.")
    return MissingData(f"{lack}. Log them with weights=.")


def _score_scale(run: Run, recorded: NDArray) -> NDArray:
    """Probabilities range over 1. Predictions range as the targets do, and large ones round more coarsely."""
    if run.targets is None:
        return np.ones(len(recorded))
    return (run.targets[run.known].std() if run.labelled else recorded.std()) + 0.05 * np.abs(recorded)


def _score_errors(kind: Kind, live: NDArray, recorded: NDArray, hard: bool) -> NDArray:
    """Measure how far each score is from the record; for hard labels, from making that class win."""
    if kind is Kind.REGRESSION:
        return np.nan_to_num(np.abs(live - recorded), nan=np.inf)
    live, recorded = by_class(live), by_class(recorded)
    errors = np.abs(live - recorded).max(axis=1)
    if hard:
        errors = errors - 0.5 if kind is Kind.MULTILABEL else live.max(axis=1) - (live * recorded).sum(axis=1)
    return np.nan_to_num(errors, nan=1)
