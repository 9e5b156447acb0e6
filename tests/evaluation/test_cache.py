import gc
import threading

import numpy as np
import pytest

import fedvis
from fedvis.evaluation.cache import CACHE, Cache, cached_recent
from tests.runs import random_run


def test_the_least_recently_used_go_first():
    cache = Cache(350_000)
    for key in "abcad":
        cache.get((key,), lambda: np.zeros(100_000, np.uint8))
    assert [key for key in "abcd" if cache.find((key,))] == ["a", "c", "d"]


def test_two_threads_that_ask_the_same_compute_it_once():
    cache, calls, started, go = Cache(10**6), [], threading.Event(), threading.Event()

    def compute():
        calls.append(1)
        started.set()
        go.wait(5)

    threads = [threading.Thread(target=cache.get, args=(("key",), compute)) for _ in range(2)]
    threads[0].start()
    started.wait(5)
    threads[1].start()
    go.set()
    for thread in threads:
        thread.join()
    assert calls == [1]


def test_a_caller_cannot_spoil_a_shared_result(sample):
    with pytest.raises(ValueError, match="read-only"):
        fedvis.cluster(sample).members[0] = 2


def test_a_runs_results_go_with_it(tmp_path):
    gc.collect()
    before = CACHE.used
    run = random_run(tmp_path / "r.h5")
    fedvis.cluster(run)
    assert CACHE.used > before
    del run
    gc.collect()
    assert CACHE.used <= before


def test_a_query_of_pictures_keeps_only_its_most_recently_used(sample):
    @cached_recent(2)
    def picture(run, name):
        return name

    for name in "abac":
        picture(sample, name)
    assert [picture.peek(sample, name) for name in "abc"] == ["a", None, "c"]


def test_forgetting_one_owner_keeps_the_others_and_lowers_the_limit_again():
    cache = Cache(350_000)
    for key, size in (("a", 1), 1_000_000), (("a", 2), 10), (("b", 1), 100_000):
        cache.get(key, lambda size=size: np.zeros(size, np.uint8))
    cache.forget("a")
    assert [bool(cache.find(key)) for key in (("a", 1), ("a", 2), ("b", 1))] == [False, False, True]
    for number in range(2, 6):
        cache.get(("b", number), lambda: np.zeros(100_000, np.uint8))
    assert [number for number in range(1, 6) if cache.find(("b", number))] == [3, 4, 5]
