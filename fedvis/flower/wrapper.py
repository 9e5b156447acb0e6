"""Wrapping a strategy of either of Flower's APIs. Flower is imported only when that is asked for."""

import logging
import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, TypeVar

from fedvis.errors import FedvisError, missing_extra
from fedvis.flower.node_rounds import NodeRounds
from fedvis.run import Recorder, read_run
from fedvis.words import natural

StrategyT = TypeVar("StrategyT")


def record(
    strategy: StrategyT,
    recorder: Recorder | str | os.PathLike[str],
    predict: Callable[[Any], Any] | None = None,
    *,
    names: Mapping[int | str, str] | None = None,
    rounds: int | None = None,
    compact: bool = False,
) -> StrategyT:
    """Make a Flower strategy record every round: each node's model and metrics, and the global model.

    What the nodes share through `site_mod` goes into the same run.

    Parameters
    ----------
    strategy : Strategy
        A strategy of Flower's message API or of its legacy API, such as `FedAvg()`.
    recorder : Recorder or path
        The open run to write to, or the path of a new one, which is closed when the training ends.
    predict : callable, optional
        `predict(weights)` returns a model's scores on the recorder's instances, or its predictions, or a
        dict of values. It gets a dict of numpy arrays in the message API and a list in the legacy one. By
        default the recorder's ONNX model scores.
    names : dict, optional
        Party names by node id. By default a node has the name that it reports, or else a number.
    rounds : int, optional
        How many rounds the training has, if `start` is called several times, or if the strategy is of the
        legacy API. The sites report on the last, and a run that was given by its path is then closed.
    compact : bool, default False
        Record with a loss, in about a tenth of the room. A `Recorder` takes this argument itself.

    Returns
    -------
    Strategy
        The strategy to run in place of the given one, whose type and state it shares.

    Examples
    --------
    >>> fedvis.flower.record(FedAvg(), "run.h5").start(grid, initial_arrays, num_rounds=3)

    >>> with fedvis.Recorder("run.h5", labels=y_test) as recorder:
    ...     fedvis.flower.record(FedAvg(), recorder, predict).start(grid, initial_arrays, num_rounds=3)
    """
    if not find_spec("flwr"):
        raise missing_extra("flower", "Recording a Flower strategy")
    if not isinstance(recorder, Recorder | str | os.PathLike):
        raise FedvisError(f"record() needs a path or a fedvis.Recorder, not a {type(recorder).__name__}.")
    base, mixin = _classes_for(strategy)
    if not isinstance(strategy, base):
        raise FedvisError(f"record() needs a Flower strategy such as FedAvg(), not {strategy!r}.")
    if isinstance(strategy, mixin):
        raise FedvisError("This strategy is being recorded already.")
    if rounds is not None and not (isinstance(rounds, int) and rounds > 0):
        raise FedvisError(f"rounds= is the number of rounds, and cannot be {rounds!r}.")
    if compact and isinstance(recorder, Recorder) and not read_run(recorder.path).compact:
        raise FedvisError(f"{recorder.path} is being recorded exactly. Give compact=True to its Recorder.")
    owns_recorder = not isinstance(recorder, Recorder)
    if not isinstance(recorder, Recorder):
        if predict or not (rounds or hasattr(strategy, "start")):
            lack = "a Recorder that has instances for predict" if predict else "rounds=, to know when it ends"
            raise FedvisError(f"To record this strategy, record() needs {lack}.")
        recorder = Recorder(recorder, compact=compact)
        logging.getLogger("flwr").info("fedvis records to %s", recorder.path)  # Flower shows its own log.
    node_rounds = NodeRounds(recorder, predict, names or {})
    node_rounds.total = node_rounds.last_round = rounds
    node_rounds.owns_recorder = owns_recorder

    # A subclass that shares the strategy's state, so that its own `start`, type and attributes still work.
    attributes = {"_fedvis": node_rounds}
    recorded: Any = object.__new__(type(type(strategy).__name__, (mixin, type(strategy)), attributes))
    recorded.__dict__ = strategy.__dict__
    return recorded


def _classes_for(strategy: object) -> tuple[type, type]:
    """Return Flower's base class and our recording mixin, for the API that the strategy is written in."""
    from flwr import __version__ as version

    if not hasattr(strategy, "aggregate_train"):
        from fedvis.flower import legacy_api

        return legacy_api.Strategy, legacy_api.LegacyRecordingMixin
    if natural(version) < natural("1.22"):
        raise FedvisError(f"Recording the message API takes Flower 1.22 or later, and this is {version}.")
    from fedvis.flower import message_api

    return message_api.Strategy, message_api.MessageRecordingMixin
