from pathlib import Path

import pytest

from fedvis.simulate import Settings
from tests.conftest import ROOT


@pytest.fixture(autouse=True)
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/reproduce")


def test_every_experiment_has_settings_of_its_own():
    from experiments import TOPICS

    experiments = [experiment for topic in TOPICS.values() for experiment in topic()]
    assert len({e.name for e in experiments}) == len({e.settings(Path("data")) for e in experiments}) == 63


def test_a_runs_figures_add_up():
    from measuring import measure

    figures = measure(Settings("iris", epochs=2, threads=1))
    assert figures["bytes_up"] == 2 * 3 * 4 * (4 * 8 + 8 + 8 * 3 + 3)
    assert figures["curve"][-1] == figures["accuracy"]["federated"]
