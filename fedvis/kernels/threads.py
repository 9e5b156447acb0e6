"""The one thread pool that hot passes run on. They release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from fedvis.progress import check_interrupt, deferred_interrupt

T = TypeVar("T")
R = TypeVar("R")

CHUNK = 1 << 17  # Fixed, so that sums come out the same on any number of cores.
# On a cluster, a job may use far fewer cores than its machine has.
CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)


_blas_lock = Lock()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread, since its threads slow small products many times over on busy cores."""
    with _blas_lock, _libraries().limit(limits=1, user_api="blas"):
        yield


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child needs its own, as it inherits a pool without its threads."""
    return ThreadPoolExecutor(CORES, thread_name_prefix="fedvis-kernel")


def parallel_map(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `work` on every item in parallel. The caller takes items too, so calls may nest or overlap."""
    if len(items) == 1:
        return [work(items[0])]
    results: dict[int, R] = {}
    waiting = iter(range(len(items)))

    def drain() -> None:
        for index in waiting:
            results[index] = work(items[index])

    try:
        with deferred_interrupt():  # Ctrl-C could leave one of the pool's locks held.
            others: list[Future[None]] = []
            with suppress(RuntimeError):  # No thread starts once Python is shutting down.
                others.extend(_pool(os.getpid()).submit(drain) for _ in range(min(CORES, len(items)) - 1))
        drain()
        with deferred_interrupt():
            for other in others:
                if not other.cancel():
                    _wait_for(other)
    finally:
        deque(waiting, maxlen=0)  # After an error or Ctrl-C, the others take no further item.
    return [results[index] for index in range(len(items))]


def prefetched(work: Callable[[T], R], items: Iterable[T], threads: int = CORES) -> Generator[R, None, None]:
    """Yield `work(item)` for each item in order, while other threads are at most two items each ahead."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="fedvis-prefetch") as pool:
        for item in items:
            waiting.append(pool.submit(copy_context().run, work, item))  # The context holds numpy's errstate.
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def on_new_thread(work: Callable[[], R]) -> R:
    """Run long work that Ctrl-C would damage. Ctrl-C ends the wait at once; the work runs to its end."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="fedvis-aside")
    future = thread.submit(work)
    thread.shutdown(wait=False)
    return _wait_for(future)


def _wait_for(future: Future[R]) -> R:
    while not future.done():
        wait([future], timeout=0.02)
        check_interrupt()
    return future.result()


def parallel_chunks(work: Callable[[int, int], R], size: int, chunk: int = CHUNK) -> list[R]:
    """Call `work(start, stop)` over `range(size)` in parallel, and at least once."""
    return parallel_map(lambda start: work(start, min(start + chunk, size)), range(0, max(size, 1), chunk))
