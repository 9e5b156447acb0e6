"""The worker process that models run in. It is killed at a limit of memory or time, and restarted.

No thread can be stopped inside one of ONNX Runtime's operators, and a graph of a few bytes can make one take
hours or all memory. A process can, and a crash in it costs one result instead of the window.
"""

import os
import pickle
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, islice
from threading import Lock, Thread
from typing import Any

import psutil
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.inference.worker_main import READY, RemoteCall, WorkerResponse, serve
from fedvis.kernels.tensors import Tensors
from fedvis.kernels.threads import CORES
from fedvis.processes import kill, start_python
from fedvis.progress import report

MAX_BYTES = 4 << 30  # for all models together
MAX_SECONDS = 60  # for one call
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.5  # A call that is shorter than this is cheaper to finish than to cancel.
_TARGET_SECONDS = 0.05  # for one call: the round trip costs little beside it, and nobody waits long
_OUT_OF_MEMORY = ("is smaller than requested bytes", "bad_alloc", "bad allocation", "MemoryError")
_ADVICE = "record its scores with scores=, and leave the model out."

_keys = count()


class MemoryLimitError(FedvisError):
    """The graph asked for more memory than the limit. Fewer rows may fit."""

    def __str__(self) -> str:
        return (
            f"The model asks for more than {MAX_BYTES / 2**30:g} GB of memory, which is the limit. "
            f"Export it with a dynamic batch; or {_ADVICE}"
        )


class TimeLimitError(FedvisError):
    def __str__(self) -> str:
        return (
            f"The model was stopped after {MAX_SECONDS:g} seconds on one batch, which is the limit. "
            f"Use a smaller one; or {_ADVICE}"
        )


class RemoteObject:
    """An object that the worker builds by this call when it is first needed, and keeps while this lives."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self.key, self.call = next(_keys), (name, arguments)


class InferenceWorker:
    """Runs functions in the worker process, one call at a time, for any thread."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._process = _WorkerProcess()

    def call(self, name: str, *arguments: Any, needs: Collection[RemoteObject] = ()) -> Any:
        """Return the result of the function `name`, which is written as "module:function"."""
        with self._locked():
            if self._process.ended:
                self._process = _WorkerProcess()
            _, result, error = self._process.request((name, arguments), needs)
        if error is None:
            return result
        if any(sign in error for sign in _OUT_OF_MEMORY):
            raise MemoryLimitError
        cause = " ".join(error.rsplit("Status Message:", 1)[-1].split())
        raise FedvisError(f"ONNX Runtime cannot run the model: {cause[-300:]}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=_GRACE_SECONDS):
            report("", 1, 1)  # The caller's listener may cancel.
        try:
            yield
        finally:
            self._lock.release()


def get_worker() -> InferenceWorker:
    """Return this process's worker. The first call starts it, and does not wait for it."""
    return _worker_of(os.getpid())


@cache
def _worker_of(process: int) -> InferenceWorker:
    """Keep a worker for each process id, since a forked child must not use its parent's pipes."""
    return InferenceWorker()


class _WorkerProcess:
    def __init__(self) -> None:
        self._process = start_python(serve)
        self._kill = weakref.finalize(self, kill, self._process)
        self._monitored: psutil.Process | None = None
        self._arena = RemoteObject("fedvis.inference.runtime:register_shared_arena", MAX_BYTES)
        self._objects: dict[int, weakref.ref[RemoteObject]] = {}

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def request(self, call: RemoteCall, needs: Collection[RemoteObject]) -> WorkerResponse:
        missing = [remote for remote in (self._arena, *needs) if remote.key not in self._objects]
        dropped = [key for key, reference in self._objects.items() if reference() is None]
        responses: list[WorkerResponse] = []
        message = dropped, {remote.key: remote.call for remote in missing}, call
        thread = Thread(target=self._exchange, args=[message, responses], name="fedvis-model", daemon=True)
        try:
            thread.start()
            self._watch(thread)
            if not responses:
                raise FedvisError(f"ONNX Runtime crashed on the model. Export it again; or {_ADVICE}")
        except BaseException:
            self._kill()
            raise
        known = self._objects | {remote.key: weakref.ref(remote) for remote in missing}
        self._objects = {key: known[key] for key in responses[0].keys}
        return responses[0]

    def _exchange(self, message: tuple, responses: list[WorkerResponse]) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError, psutil.Error):  # It has ended.
            if not self._monitored:
                while (line := replies.readline()) and not line.endswith(READY):
                    pass
                self._monitored = psutil.Process(pickle.load(replies))
            pickle.dump(message, requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            responses.append(pickle.load(replies))

    def _watch(self, thread: Thread) -> None:
        """Enforce the limits until the reply comes. Counting polls leaves out the time of a system sleep."""
        for seconds in count(_POLL_SECONDS, _POLL_SECONDS):
            thread.join(_POLL_SECONDS)
            with suppress(psutil.NoSuchProcess):
                if self._monitored and self._monitored.memory_info().rss > MAX_BYTES:
                    raise MemoryLimitError
            if not thread.is_alive():
                return
            if seconds > MAX_SECONDS:
                raise TimeLimitError
            if seconds > _GRACE_SECONDS:
                report("", 1, 1)


def remote_tensors(feed: Tensors) -> RemoteObject:
    """Wrap tensors that many batches share, so that they go to the worker only once."""
    return RemoteObject("builtins:dict", feed)


class RemoteSession:
    """An ONNX Runtime session in the worker, which any thread may run."""

    def __init__(self, model: bytes, small_batches: bool) -> None:
        self._graph = RemoteObject("fedvis.inference.runtime:LoadedSession", model, small_batches)
        self._min_batches = CORES if small_batches else 1
        self._batches_per_call = self._min_batches
        self._timed_out = False

    def run(self, feed: Tensors) -> list[NDArray]:
        return next(self.stream([((), feed)]))

    def stream(self, batches: Iterable[tuple[Sequence[RemoteObject], Tensors]]) -> Iterator[list[NDArray]]:
        """Yield the outputs of each batch, given as shared tensors and a feed of its own."""
        remaining = iter(batches)
        while chunk := list(islice(remaining, self._batches_per_call)):
            began = time.perf_counter()
            outputs = self._call(chunk)
            ideal = len(chunk) * min(_TARGET_SECONDS / (time.perf_counter() - began), 4)
            self._batches_per_call = self._min_batches * max(int(ideal / self._min_batches), 1)
            yield from outputs

    def _call(self, batches: Sequence[tuple[Sequence[RemoteObject], Tensors]]) -> list[list[NDArray]]:
        if self._timed_out:  # Else each party of each epoch would wait for the limit again.
            raise TimeLimitError
        needs = {self._graph, *(part for parts, _ in batches for part in parts)}
        keyed = [([part.key for part in parts], feed) for parts, feed in batches]
        try:
            return get_worker().call("fedvis.inference.runtime:run", self._graph.key, keyed, needs=needs)
        except TimeLimitError:
            self._timed_out = True
            raise
