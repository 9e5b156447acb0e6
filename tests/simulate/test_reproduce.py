from pathlib import Path

import pytest

from fedvis.simulate import Settings
from fedvis.simulate.loop import load_task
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


def test_the_script_prints_the_tables_of_the_page(capsys):
    """Each experiment is given the figures of one small run, so only headers and row names are compared."""
    from experiments import TOPICS
    from measuring import measure
    from tables import PRINTERS, Results

    small = {"epochs": 1, "rows": 20, "instances": 200, "width": 4, "pretraining": 0, "threads": 1}
    figures = measure(Settings("dga", standalone=True, pooled=True, membership=True, **small))
    figures["accuracy"]["repository"] = 1
    figures["deployment"] = load_task(Settings("route-leaks")).notes["deployment"]
    results = Results({e.name: [figures] * 2 for topic in TOPICS.values() for e in topic()})
    for printer in PRINTERS.values():
        printer(results)
    page = (ROOT / "scripts/reproduce/results.md").read_text("utf-8")
    tables = capsys.readouterr().out.strip().split("\n\n")
    assert len(tables) == 10
    for table in tables:
        ours = table.splitlines()
        theirs = page[page.index(ours[0]) :].split("\n\n")[0].splitlines()
        assert [(line.split("|")[1], line.count("|")) for line in ours] == [
            (line.split("|")[1], line.count("|")) for line in theirs
        ]
