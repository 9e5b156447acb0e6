"""Reading compact weights. A model is stored whole, or as what it adds to the model that it started from.

That difference is a weighted sum of the start's own last step, the codes of some peers, and its own codes.
"""

import math
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.run.compact.frames import Bytes, Frame, as_bytes, pack_frame, read_frames
from fedvis.run.compact.quantiser import Codes, inflate
from fedvis.run.epochs import Blob, Epoch
from fedvis.run.tensors import DTYPES

MAX_COST, MAX_PEERS = 64, 12
_BLOCK = 1 << 16  # values that are summed together
_MIN_CACHE, _MAX_CACHE = 128 << 20, 2 << 30
_CACHED_MODELS = 7  # An epoch needs two starts and its peers' codes, which take a byte for each value.


class ModelId(NamedTuple):
    epoch: int
    party: str
    token: str  # tells the model from one that a resumed job logged under the same names


class Coding(NamedTuple):
    """How one tensor is stored."""

    dtype: str  # a key of `DTYPES`
    shape: Sequence[int]
    checksum: int  # of the tensor as it was logged
    offset: int  # of its bytes in the frame's body
    size: int
    # The factors of the start's step, of each peer's codes and of its own. None if the bytes are the tensor.
    factors: Sequence[float] | None


@dataclass(frozen=True)
class Model:
    id: ModelId
    cost: int  # how many models are decoded to read this one, peers aside. It is 1 for a key frame.
    tensors: Mapping[str, Coding]
    start: ModelId | None = None
    before: ModelId | None = None  # the start's own start
    peers: Sequence[ModelId] = ()

    def pack(self, body: Sequence[Bytes]) -> list[Bytes]:
        return pack_frame(vars(self), body)

    @classmethod
    def parse(cls, header: Mapping[str, Any]) -> "Model":
        start, before = (header[key] and ModelId(*header[key]) for key in ("start", "before"))
        tensors = {name: Coding(*fields) for name, fields in header["tensors"].items()}
        peers = [ModelId(*peer) for peer in header["peers"]]
        if header["cost"] not in range(1, MAX_COST + 1) or len(peers) > MAX_PEERS:
            raise ValueError("too much to decode")
        return cls(ModelId(*header["id"]), header["cost"], tensors, start, before, peers)


class StoredModel(NamedTuple):
    model: Model
    frame: Frame
    nbytes: int  # of its tensors, once decoded


def checksum(tensor: NDArray[Any]) -> int:
    """Take the CRC-32 of a tensor as float32, which is what a checkpoint of a float64 average keeps."""
    with np.errstate(over="ignore"):
        return zlib.crc32(
            as_bytes(tensor.astype("<f4", copy=False) if tensor.dtype.kind == "f" else tensor).data
        )


class DecodeCache:
    """What was decoded most recently, within a few times the size of the largest model."""

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size, self._limit, self._lock = 0, _MIN_CACHE, Lock()

    def make_room(self, model_size: int) -> None:
        self._limit = max(self._limit, min(_CACHED_MODELS * model_size, _MAX_CACHE))

    def get(self, key: Hashable) -> Any:
        return self._items.get(key, (None,))[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        if not self._lock.acquire(blocking=False):  # A signal handler would wait for its own thread.
            return
        try:
            self._size += size - self._items.get(key, (None, 0))[1]
            self._items[key] = value, size
            self._items.move_to_end(key)
            while self._size > self._limit and self._items:
                self._size -= self._items.popitem(last=False)[1][1]
        finally:
            self._lock.release()


class ModelStore:
    """The compact models in a run's epochs and in its abandoned ones, from which others may have started."""

    def __init__(self, attempts: Sequence[Mapping[int, Epoch]], cache: DecodeCache) -> None:
        self._attempts, self._cache = attempts, cache

    def logged(self, epoch: Epoch, party: str) -> list[StoredModel]:
        """List all that was logged as the party's weights. The last counts."""
        if (models := self._cache.get((epoch, party))) is None:
            size = epoch.blob_size(Blob.COMPACT_WEIGHTS, party) if party in epoch.names else 0
            models = []
            for frame in read_frames(partial(epoch.read_blob, Blob.COMPACT_WEIGHTS, party), size):
                model = Model.parse(frame.header)
                sizes = (math.prod(t.shape) * DTYPES[t.dtype].itemsize for t in model.tensors.values())
                models.append(StoredModel(model, frame, sum(sizes)))
        self._cache.put((epoch, party), models, 1024 * (1 + sum(len(m.model.tensors) for m in models)))
        return models

    def find(self, wanted: ModelId) -> StoredModel:
        for epochs in self._attempts:
            if epoch := epochs.get(wanted.epoch):
                for stored in reversed(self.logged(epoch, wanted.party)):
                    if stored.model.id == wanted:
                        return stored
        raise LookupError("a model that another was made from is missing")

    def tensor(self, model: ModelId, name: str) -> NDArray[Any]:
        stored = self.find(model)
        self._cache.make_room(stored.nbytes)
        known = self._cache.get((model, stored.model.cost, name))
        return self._decode(stored, name, keeps=True) if known is None else known.copy()

    def _origin(self, stored: StoredModel, name: str, keeps: bool) -> NDArray[Any]:
        """Decode a model that another adds to. If a whole chain were kept, it would flush the cache."""
        key = stored.model.id, stored.model.cost, name
        if (tensor := self._cache.get(key)) is None:
            tensor = self._decode(stored, name, keeps=False)
        if keeps:
            self._cache.put(key, tensor, tensor.nbytes)
        return tensor

    def _decode(self, stored: StoredModel, name: str, keeps: bool) -> NDArray[Any]:
        model, coding = stored.model, stored.model.tensors[name]
        dtype = DTYPES[coding.dtype]
        if coding.factors is None:
            return stored.frame.read(coding.offset, coding.size).view(dtype).reshape(coding.shape)
        along_step, *factors = coding.factors
        origins = [self.find(origin) for origin in (model.before, model.start) if origin]
        if sum(origin.model.cost for origin in origins) >= model.cost:
            raise ValueError("the models start from each other")
        before = self._origin(origins[-2], name, keeps).reshape(-1) if along_step else None
        start = self._origin(origins[-1], name, keeps)
        if (start.dtype, start.shape) != (dtype, tuple(coding.shape)):
            raise ValueError("not the tensor that it started from")
        terms = zip(factors, (*model.peers, model.id), strict=True)
        codes = [(factor, self._codes(owner, name, start.size, keeps)) for factor, owner in terms if factor]
        if not (codes or along_step):
            return start.copy()
        update = _weighted_sum(codes, start.size)
        if before is not None:
            update += along_step * (start.reshape(-1) - before).astype(np.float32, copy=False)
        return (start + update.reshape(start.shape)).astype(dtype, copy=False)

    def _codes(self, owner: ModelId, name: str, count: int, keeps: bool) -> Codes:
        if (codes := self._cache.get((owner, name))) is None:
            model, frame, _ = self.find(owner)
            codes = inflate(frame.read(model.tensors[name].offset, model.tensors[name].size), count)
        if keeps:
            self._cache.put((owner, name), codes, codes.nbytes)
        return codes


def _weighted_sum(terms: Sequence[tuple[float, Codes]], size: int) -> NDArray[np.float32]:
    total = np.zeros(size, np.float32)
    for start in range(0, size, _BLOCK):
        block = slice(start, start + _BLOCK)
        for factor, codes in terms:
            total[block] += codes[block].astype(np.float32) * np.float32(factor)
    return total


class CompactWeights(Mapping[str, NDArray[Any]]):
    """A compact model's tensors in logged order. Each is decoded when it is asked for."""

    def __init__(self, model: Model, decode: Callable[[ModelId, str], NDArray[Any]]) -> None:
        self._model, self._decode = model, decode

    @property
    def approximate(self) -> set[str]:
        return {name for name, coding in self._model.tensors.items() if coding.factors is not None}

    def was_logged_as(self, name: str, tensor: NDArray[Any]) -> bool:
        """Whether an approximate tensor was made of this one."""
        coding = self._model.tensors[name]
        return (tuple(coding.shape), coding.checksum) == (tensor.shape, checksum(tensor))

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise KeyError(name)
        return self._decode(self._model.id, name)

    def __contains__(self, name: object) -> bool:
        return name in self._model.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.tensors)

    def __len__(self) -> int:
        return len(self._model.tensors)


def approximate_tensors(weights: Mapping[str, NDArray[Any]] | None) -> set[str]:
    """Name those of the tensors that `Run.weights` gave which may differ from what was logged."""
    return weights.approximate if isinstance(weights, CompactWeights) else set()
