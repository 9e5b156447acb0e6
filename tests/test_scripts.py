"""The scripts take too long to run here, but a renamed function must not break them unnoticed."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.conftest import ROOT

pytest.importorskip("torch")

TOPICS = [each.name for each in pkgutil.iter_modules([ROOT / "scripts/benchmarks"]) if each.name[0] != "_"]
NEED_PEERS = ("stepping", "window")  # They load faiss and datashader, of the extra `benchmark`.


@pytest.mark.parametrize("topic", TOPICS)
def test_a_benchmark_loads(topic):
    if topic in NEED_PEERS and not find_spec("faiss"):
        pytest.skip("the extra `benchmark` is absent")
    assert callable(import_module(f"scripts.benchmarks.{topic}").rows)


@pytest.mark.parametrize("name", ["accountability", "landscape_trials", "audit.trials", "audit.fit"])
def test_a_script_loads(name):
    assert callable(import_module(f"scripts.{name}").main)
