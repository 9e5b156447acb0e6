import pytest

from fedvis.inference import runner


@pytest.fixture
def own_runner():
    """The test's first model starts a new process, with the test's limits, folder and environment."""
    runner._runner.cache_clear()
    yield
    runner._runner.cache_clear()
