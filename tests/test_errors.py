import shlex
import sys
import tomllib
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

from fedvis.errors import missing_extra

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))["project"]
PYTHON = "/my tools/bin/python"


@pytest.mark.parametrize("extra", ["simulate", "flower"])
@pytest.mark.parametrize(
    ("installer", "by_pipx", "start"),
    [
        ("pip\n", False, [PYTHON, "-m", "pip", "install"]),
        ("uv", False, ["uv", "pip", "install", "--python", PYTHON]),
        ("pip\n", True, ["pipx", "runpip", "fedvis-old", "install"]),
        ("uv", True, ["pipx", "runpip", "fedvis-old", "install"]),
    ],
)
def test_a_missing_extra_names_its_packages_and_this_environment(
    extra, installer, by_pipx, start, tmp_path, monkeypatch
):
    (prefix := tmp_path / "fedvis-old").mkdir()
    if by_pipx:
        (prefix / "pipx_metadata.json").touch()
    read = PathDistribution.read_text
    monkeypatch.setattr(
        PathDistribution, "read_text", lambda own, name: installer if name == "INSTALLER" else read(own, name)
    )
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(sys, "executable", PYTHON)
    sentence, command = str(missing_extra(extra, "This")).splitlines()
    assert f"This needs the '{extra}' extra" in sentence
    assert shlex.split(command) == [*start, *sorted(PROJECT["optional-dependencies"][extra])]
