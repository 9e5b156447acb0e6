"""Encoding weights compactly, each model as its difference from the model that it started from.

A local model is coded against the *true* global model, so its update carries no error but its own. The
updates from one start are orthogonalised in turn (Gram-Schmidt), and only what is new in each is quantised,
at its true length. That preserves their norms and inner products, and so near copies and replayed steps.

A model that others descend from is coded against its start *as a reader will see it*, so that errors do not
pile up, and a key frame now and then bounds the work of reading it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.run.compact.frames import Bytes, as_bytes
from fedvis.run.compact.models import MAX_PEERS, Coding, Model, ModelId, checksum
from fedvis.run.compact.quantiser import deflate, quantise
from fedvis.run.tensors import dtype_code

Tensors = Mapping[str, NDArray[Any]]
Vector = NDArray[np.float32]

KEY_FRAME_EVERY = 25
_LOCAL_BITS, _CHAIN_BITS = 2.2, 4.5
_FINE_BITS, _FINE_SHARE = 6, 0.03  # for the smallest tensors, which often hold much of an update's length
_MEAN_BITS = 2.7  # over the models of a usual federation, key frames included
_SMALL_TENSOR, _SMALL_VECTOR = 256, 4096  # values. Vectors hold variances, which must not turn negative.
_PEERS_MEMORY = 512 << 20
_NEGLIGIBLE = 1e-8  # of an update's squared length
_FEEDBACK = 0.15  # of a step's length: the most of an earlier error that it makes up for
_STEP_ERROR = 0.02  # of a step's squared length
_MIN_SQUARES = 1e-30  # below which float32 underflows


class Direction(NamedTuple):
    """One of the orthogonal vectors that span a tensor's updates so far."""

    values: Vector
    squares: float
    scale: float  # times what a reader has of it


@dataclass
class Start:
    """A global model, and what was coded against it so far."""

    model: Model
    weights: Tensors  # the true ones, if this recorder logged them
    before: Model | None = None
    step: Mapping[str, Direction] = field(default_factory=dict)  # the true one, from `before`
    peers: list[tuple[Model, Mapping[str, Direction]]] = field(default_factory=list)

    @classmethod
    @np.errstate(all="ignore")
    def after(cls, earlier: "Start", decoded: Tensors, model: Model, weights: Tensors) -> "Start":
        """Keep the step from the `earlier` start, wherever that is `decoded` well enough to show it."""
        steps = {}
        for name, tensor in weights.items():
            if _is_coded_against(tensor, earlier.model, name):
                true = earlier.weights[name]
                step, error = _direction(_difference(tensor, true)), _difference(decoded[name], true)
                if step and _dot(error, error) < _STEP_ERROR * step.squares:
                    steps[name] = step
        return cls(model, weights, earlier.model, steps)


class Encoded(NamedTuple):
    model: Model
    frame: list[Bytes]


def new_id(epoch: int, party: str) -> ModelId:
    return ModelId(epoch, party, token_hex(6))


def encoded_size(weights: Tensors) -> int:
    """Estimate the bytes that a model takes."""
    return sum(int(t.size * _MEAN_BITS / 8) if _is_quantised(t) else t.nbytes for t in weights.values())


def key_frame(name: ModelId, weights: Tensors) -> Encoded:
    """Store a model exactly."""
    body = _Body()
    for key, tensor in weights.items():
        body.add(key, tensor, checksum(tensor), None, as_bytes(tensor))
    return body.encoded(Model(name, 1, body.codings))


def chained(name: ModelId, weights: Tensors, start: Model, decoded: Tensors, true: Tensors | None) -> Encoded:
    """Code a model that others may start from, given its start as `decoded` and, if known, as it was."""
    if start.cost >= KEY_FRAME_EVERY:
        return key_frame(name, weights)
    if true:
        shared = (key for key, tensor in weights.items() if _is_coded_against(tensor, start, key))
        decoded = {key: _with_feedback(weights[key], true[key], decoded[key]) for key in shared}
    body, _ = _encode(weights, Start(start, decoded), _CHAIN_BITS, keeps_length=False)
    return body.encoded(Model(name, start.cost + 1, body.codings, start.id))


@np.errstate(all="ignore")
def _with_feedback(tensor: NDArray[Any], true: NDArray[Any], decoded: NDArray[Any]) -> NDArray[Any]:
    """Give what to code against. After a long step, its error would swamp a short one if all were undone."""
    step, error = _direction(_difference(tensor, true)), _direction(_difference(decoded, true))
    if not (step and error) or (share := _FEEDBACK * (step.squares / error.squares) ** 0.5) >= 1:
        return decoded
    return true + share * error.values.reshape(true.shape)


def local(name: ModelId, weights: Tensors, start: Start) -> Encoded:
    """Code a local model. While there is room, it becomes one of the start's peers."""
    body, directions = _encode(weights, start, _LOCAL_BITS, keeps_length=True)
    before, peers = start.before, [peer.id for peer, _ in start.peers]
    cost = 1 + start.model.cost + (before.cost if before else 0)
    model = Model(name, cost, body.codings, start.model.id, before.id if before else None, peers)
    size = sum(direction.values.nbytes for direction in directions.values())
    if directions and len(peers) < min(MAX_PEERS, max(_PEERS_MEMORY // size, 1)):
        start.peers.append((model, directions))
    return body.encoded(model)


class _Body:
    def __init__(self) -> None:
        self.codings: dict[str, Coding] = {}
        self._buffers: list[Bytes] = []
        self._size = 0

    def add(
        self, name: str, tensor: NDArray[Any], crc: int, factors: Sequence[float] | None, content: Bytes
    ) -> None:
        self.codings[name] = Coding(dtype_code(tensor), tensor.shape, crc, self._size, len(content), factors)
        self._buffers.append(content)
        self._size += len(content)

    def encoded(self, model: Model) -> Encoded:
        return Encoded(model, model.pack(self._buffers))


@np.errstate(all="ignore")
def _encode(
    weights: Tensors, start: Start, bits: float, keeps_length: bool
) -> tuple[_Body, dict[str, Direction]]:
    """Code each tensor, and give the direction that each adds to those of the start."""
    body, directions, nothing = _Body(), dict[str, Direction](), as_bytes(b"")
    fine = _smallest(weights)
    for name, tensor in weights.items():
        crc = checksum(tensor)
        if not _is_coded_against(tensor, start.model, name):
            body.add(name, tensor, crc, None, as_bytes(tensor))
        elif (factors := _as_copy(name, crc, start)) is not None:
            body.add(name, tensor, crc, factors, nothing)
        elif not (update := _direction(_difference(tensor, start.weights[name]))):
            body.add(name, tensor, crc, None, as_bytes(tensor))
        else:
            basis = [start.step.get(name), *(peer.get(name) for _, peer in start.peers)]
            factors = [_remove(update.values, along) if along else 0 for along in basis]
            rest = _direction(update.values)
            if not rest or rest.squares < _NEGLIGIBLE * update.squares:
                body.add(name, tensor, crc, [*factors, 0], nothing)
                continue
            multiples = quantise(rest.values, _FINE_BITS if name in fine else bits)
            squares = _dot(multiples, multiples)
            # Along a chain, least squares takes off as much length as the error that is fed back adds.
            scale = (
                (rest.squares / squares) ** 0.5 if keeps_length else _dot(rest.values, multiples) / squares
            )
            directions[name] = rest._replace(scale=_short(scale))
            body.add(name, tensor, crc, [*factors, _short(scale)], as_bytes(deflate(multiples)))
    return body, directions


def _smallest(weights: Tensors) -> set[str]:
    names = sorted(filter(lambda name: _is_quantised(weights[name]), weights), key=lambda n: weights[n].size)
    sizes = np.cumsum([0, *(weights[name].size for name in names)])
    return set(names[: np.count_nonzero(sizes[1:] <= _FINE_SHARE * sizes[-1])])


def _as_copy(name: str, crc: int, start: Start) -> list[float] | None:
    """Give the factors of a tensor that equals the start's or a peer's, so that it is read as equal too."""
    zeros = [0.0] * (len(start.peers) + 2)
    if start.model.tensors[name].checksum == crc:
        return zeros
    for peer, _ in start.peers:
        if (coding := peer.tensors.get(name)) and coding.factors and coding.checksum == crc:
            return [*coding.factors, *zeros[len(coding.factors) :]]
    return None


def _remove(values: Vector, along: Direction) -> float:
    """Subtract the projection on a direction, and give its factor for a reader."""
    share = _dot(values, along.values) / along.squares
    values -= np.float32(share) * along.values
    return _short(share * along.scale)


def _is_quantised(tensor: NDArray[Any]) -> bool:
    return tensor.dtype.kind == "f" and tensor.size > (_SMALL_VECTOR if tensor.ndim == 1 else _SMALL_TENSOR)


def _is_coded_against(tensor: NDArray[Any], start: Model, name: str) -> bool:
    if not (_is_quantised(tensor) and (coding := start.tensors.get(name))):
        return False
    return (coding.dtype, tuple(coding.shape)) == (dtype_code(tensor), tensor.shape)


def _difference(tensor: NDArray[Any], start: NDArray[Any]) -> Vector:
    precise = np.subtract(tensor, start, dtype=np.promote_types(tensor.dtype, np.float32))
    return precise.astype(np.float32, copy=False).reshape(-1)


def _direction(values: Vector) -> Direction | None:
    """Return None for values that are not finite, or whose squares float32 cannot hold."""
    squares = _dot(values, values)
    return Direction(values, squares, 1) if _MIN_SQUARES < squares < np.inf else None


def _dot(one: Vector, other: Vector) -> float:
    return float(one @ other)


def _short(number: float) -> float:
    """Round to as many digits as float32 has, which halves a header."""
    return float(f"{number:.7g}")
