"""Results kept by question, under a limit in bytes, so that queries can build on each other freely."""

import functools
import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, is_dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np

from fedvis.run import Run

P = ParamSpec("P")
R = TypeVar("R")

_ENTRY = 2_048  # bytes that any entry is taken to cost


class Cache:
    """The least recently used go first. The limit yields to a few times the largest result.

    A key's first item is its owner, whose results can be dropped together.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._largest = 0
        self._entries: OrderedDict[tuple, tuple[Any, int]] = OrderedDict()
        self._keys_by_owner: defaultdict[Hashable, set[tuple]] = defaultdict(set)
        self._lock = threading.Lock()
        self._computing: weakref.WeakValueDictionary[tuple, Any] = weakref.WeakValueDictionary()

    def find(self, key: tuple) -> tuple[Any, int] | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            return entry

    def get(self, key: tuple, compute: Callable[[], R]) -> R:
        """A second thread that asks the same waits for the first one's answer."""
        if entry := self.find(key):
            return entry[0]
        with self._lock:
            turn = self._computing.setdefault(key, threading.RLock())
        with turn:
            if entry := self.find(key):
                return entry[0]
            result = compute()
            self._keep(key, result, _ENTRY + _seal(result, set()))
            return result

    def _keep(self, key: tuple, result: Any, size: int) -> None:
        with self._lock:
            self._entries[key] = result, size
            self._keys_by_owner[key[0]].add(key)
            self.used += size
            self._largest = max(self._largest, size)
            while self.used > max(self.limit, 2.5 * self._largest):
                self._remove(next(iter(self._entries)))

    def _remove(self, key: tuple) -> int:
        _, size = self._entries.pop(key)
        self.used -= size
        (siblings := self._keys_by_owner[key[0]]).remove(key)
        if not siblings:
            del self._keys_by_owner[key[0]]
        return size

    def drop(self, key: tuple) -> None:
        with self._lock:
            if key in self._entries:
                self._remove(key)

    def forget(self, owner: Hashable = None) -> None:
        """Drop one run's results, or all. The collector may call this inside the lock: it cannot wait."""
        if self._lock.acquire(blocking=owner is None):
            keys = list(self._entries if owner is None else self._keys_by_owner.get(owner, ()))
            if max(map(self._remove, keys), default=0) >= self._largest or owner is None:
                self._largest = max((size for _, size in self._entries.values()), default=0)
            self._lock.release()


def _seal(value: Any, seen: set[int]) -> int:
    """Make the arrays in a result read-only, since every caller gets the same ones, and count their bytes.

    What many rows of a result share, such as their metric, counts once.
    """
    if isinstance(value, str | int | float) or id(value) in seen:
        return 64
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if is_dataclass(value):
        value = tuple(vars(value).values())
    return sum(_seal(part, seen) for part in value) if isinstance(value, tuple | list) else 64


CACHE = Cache(800_000_000)
_owners: weakref.WeakKeyDictionary[Run, object] = weakref.WeakKeyDictionary()


def _owner(run: Run) -> object:
    if (owner := _owners.get(run)) is None:
        owner = _owners.setdefault(run, object())
        weakref.finalize(run, CACHE.forget, owner)
    return owner


class cached(Generic[P, R]):
    """Decorates a query: a pure function of a run and of hashable arguments."""

    def __init__(self, function: Callable[Concatenate[Run, P], R]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def _key(self, run: Run, args: tuple, kwargs: dict[str, Any]) -> tuple:
        return _owner(run), self, args, tuple(kwargs.items())

    def __call__(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return CACHE.get(self._key(run, args, kwargs), lambda: self._function(run, *args, **kwargs))

    def peek(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> R | None:
        """The result if it is at hand."""
        entry = CACHE.find(self._key(run, args, kwargs))
        return entry[0] if entry else None


class cached_by_epoch(cached[P, R]):
    """For a small result of one epoch, the first argument. It stays valid while a growing run adds others."""

    def _key(self, run: Run, args: tuple, kwargs: dict[str, Any]) -> tuple:
        return run.stamp(args[0]), self, args, tuple(kwargs.items())


class _CachedRecent(cached[P, R]):
    def __init__(self, function: Callable[Concatenate[Run, P], R], most: int) -> None:
        super().__init__(function)
        self._most, self._lock = most, threading.Lock()
        self._keys: OrderedDict[tuple, None] = OrderedDict()

    def __call__(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result, key = super().__call__(run, *args, **kwargs), self._key(run, args, kwargs)
        with self._lock:
            self._keys[key] = None
            self._keys.move_to_end(key)
            if len(self._keys) > self._most:
                CACHE.drop(self._keys.popitem(last=False)[0])
        return result


def cached_recent(most: int) -> Callable[[Callable[Concatenate[Run, P], R]], cached[P, R]]:
    """Keep only a query's `most` recent results. Pictures are large, and each step of Play makes new ones."""
    return lambda function: _CachedRecent(function, most)


@dataclass(frozen=True)
class Query(Generic[R]):
    """A question that is not yet answered, as a value."""

    function: Callable[..., R]
    args: tuple
    kwargs: tuple[tuple[str, Any], ...]

    def __call__(self, run: Run) -> R:
        return self.function(run, *self.args, **dict(self.kwargs))


def ask(function: Callable[Concatenate[Run, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Query[R]:
    return Query(function, args, tuple(kwargs.items()))
