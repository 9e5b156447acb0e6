"""The manual's examples and links. tests/run and tests/flower_strategies run those on recording."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

import fedvis
from fedvis.cli.main import application
from fedvis.sample import sample_path

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)


def command_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fedvis ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with the files that the examples name."""
    (tmp_path / "sample_data").mkdir()
    (tmp_path / "results").mkdir()
    for name in ("run.h5", "sample_data/dga.h5"):
        shutil.copy(sample_path(), tmp_path / name)
    (tmp_path / "results/scores.csv").write_text("is_dga,north,south\n0,0.2,0.6\n1,0.7,0.9\n")
    (tmp_path / "view.json").write_text('{"fedvis_view": 1, "epoch": 3}')
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_is_understood_and_every_link_leads_somewhere(page):
    commands = typer.main.get_command(application()).commands
    for name, *arguments in command_lines(page):
        assert commands[name].make_context(name, arguments).args == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("page", ["README.md", "metrics.md", "deciding.md"])
def test_the_commands_on_a_run_work_as_written(page, folder, command):
    lines = [line for line in command_lines(page) if "run.h5" in line]
    assert lines
    for line in lines:
        assert command(*line).code == (1 if line[0] == "check" else 0)  # The sample's FPR is 8.5%.
        assert "-o" not in line or (folder / line[line.index("-o") + 1]).stat().st_size


def test_the_readme_records_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("README.md", "python"), {})
    np.testing.assert_allclose(fedvis.performance(fedvis.open_run("run.h5")).values, [[2 / 3, 1]])


def test_the_python_examples_run(folder):
    names = {"fedvis": fedvis}
    for page in ("reference.md", "metrics.md", "importing.md"):
        exec("".join(blocks(page, "python")), names)
    assert (names["point"].tpr, names["run"].parties) == (pytest.approx(0.31375), ["north", "south"])
    with pytest.raises(AssertionError):  # The sample does not pass the example's gate.
        exec(blocks("deciding.md", "python")[0], names)
    with fedvis.Recorder("costs.h5") as recorder:
        exec(blocks("federation.md", "python")[0], {"recorder": recorder, "epoch": 1})
    assert fedvis.open_run("costs.h5").party("south").metrics == {"failed": 1}
