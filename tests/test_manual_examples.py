"""Every example in the README and docs/ runs, each in a folder of its own with the files that it names.

An example is a block of Python, a line of a shell block, a `$` line with its output, or a CI step that calls
fedvis. One that names a new file needs an entry in `manual_files.MAKERS`, and a new variable one in `given`.
"""

import re
import shlex
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import fedvis
from fedvis import open_run
from tests.conftest import ROOT
from tests.flower_strategies.conftest import grid  # noqa: F401
from tests.manual_files import MAKERS, Files

torch = pytest.importorskip("torch")

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
NOT_RUN = {
    "pip install": "it installs packages; tests/site/test_light_install.py tries the light install",
    "scripts/benchmark": "it takes minutes",
    "python scripts/reproduce": "it takes hours; tests/simulate/test_reproduce.py runs its parts",
}
RESULTS = {  # Words of a Python example, and what holds of its variables afterwards.
    "in place of your models": lambda _: open_run("run.h5").parties == ["north", "south", "federated"],
    "strategy.start(grid": lambda _: open_run("run.h5").epochs == [0, 1, 2, 3],
    "flare.receive()": lambda _: list(open_run("run.h5").summaries) == ["east", "west"],
    "point.tpr": lambda names: np.isclose(names["point"].tpr, 0.31375),
    "label_column=": lambda names: names["run"].parties == ["north", "global"],
    '"failed": 1': lambda _: open_run("given.h5").party("south").metrics == {"failed": 1},
}
ADDED = {
    "simulate": ["--epochs", "1", "--rows", "40", "--instances", "100"],
    "serve": ["--port", "0"],
    "open": ["--screenshot", "window.png"],  # It ends once every panel is drawn, and fails if one does.
}


@dataclass
class Example:
    page: str
    code: str
    is_python: bool = False
    output: str | None = None


def examples_of(page):
    text = PAGES[page].read_text("utf-8")
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            yield Example(page, block, is_python=True)
        elif language == "sh":
            lines = block.replace("\\\n", " ").splitlines()
            yield from (Example(page, line) for line in lines if shlex.split(line, comments=True))
        elif language == "yaml":
            steps = re.findall(r"run:[\s>]+(fedvis .*(?:\n +--.*)*)", block)
            yield from (Example(page, step) for step in steps)
        elif block.startswith("$ "):
            line, _, output = block[2:].partition("\n")
            yield Example(page, line, output=output)


EXAMPLES = [example for page in PAGES for example in examples_of(page)]
RUN = [example for example in EXAMPLES if not any(words in example.code for words in NOT_RUN)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("files"))


@pytest.fixture
def provide(files, tmp_path, monkeypatch):
    """Work in an empty folder, and copy into it the files that some code reads."""
    monkeypatch.chdir(tmp_path)

    def copy_for(code):
        written = re.findall(r'(?:-o |--save-plan |Recorder\("|File\("|record\(\S+, ")([\w.]+)', code)
        named = set(re.findall(r"[\w*+./-]+", code)) - set(written)
        for name in MAKERS:
            if any(fnmatch(name, re.sub("/$", "/*", word)) for word in named if re.search(r"\w", word)):
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if name.endswith("/") else shutil.copy)(files[name], name)

    return copy_for


@pytest.fixture
def given(tmp_path):
    """The variables that the manual leaves to the reader."""
    x, y, model = torch.eye(4), np.array([0, 1, 2, 0]), torch.nn.Linear(4, 3)
    with fedvis.Recorder(tmp_path / "given.h5") as recorder:
        yield {
            "fedvis": fedvis,
            "torch": torch,
            "recorder": recorder,
            "epoch": 1,
            "model": model,
            "example": x[:1],
            "X": x,
            "y": y,
            "x_test": x,
            "y_test": y,
            "rounds": [np.full((4, 3), 1 / 3)] * 2,
            "sites": {"north": (x, y)},
            "train_one_round": lambda: ({"north": torch.nn.Linear(4, 3)}, model),
            "predict": lambda rows: rows.sum(axis=1),
            "instances": np.eye(4),
            "background": np.zeros((2, 4)),
        }


@pytest.fixture
def window(request, monkeypatch):
    """Let `fedvis open` use the tests' window, since starting one for each example would take minutes."""

    def share():
        driver = request.getfixturevalue("driver")
        stand_in = Mock(return_value=nullcontext(driver.window))
        monkeypatch.setattr("fedvis.frontends.dearpygui.window.Window", stand_in)
        driver.app.dialog = None
        return driver

    return share


def in_flower(code, given, request):
    """Three nodes answer in this process."""
    make_grid = request.getfixturevalue("grid")
    from tests.flower_strategies.test_message_api import NODES, arrays, reply

    given |= {"grid": make_grid(NODES, reply), "initial_arrays": arrays(w=[0.0, 0.0])}
    exec(code, given | {"x_test": np.eye(2), "y_test": [0, 1]})


def in_nvflare_job(code, given, _):
    from tests.nvflare_jobs.test_job import NumpyFedAvgRecipe

    Path("client.py").touch()
    exec(code, given | {"recipe": NumpyFedAvgRecipe(model=[0.0], min_clients=2, train_script="client.py")})


def in_nvflare_client(code, given, request):
    """Two sites train for one round in this process."""
    from tests.nvflare_jobs.test_job import LABELS, Federation, flare

    def script():
        model = flare.receive()
        exec(code, given | {"y_test": LABELS, "probabilities": 0.1 + 0.8 * LABELS})
        flare.send(flare.FLModel(params=model.params))

    federation = Federation(request.getfixturevalue("monkeypatch"), script=script)
    federation.train(rounds=1)
    federation.finish()


FRAMEWORKS = {"from flwr": in_flower, "record(recipe": in_nvflare_job, "flare.receive()": in_nvflare_client}


def cases(is_python):
    found = [example for example in RUN if example.is_python == is_python]
    return [pytest.param(example, id=example.page) for example in found]


@pytest.mark.parametrize("example", cases(is_python=False))
def test_a_command_works_as_written(example, provide, command, window, monkeypatch):
    provide(example.code)
    program, *words = shlex.split(example.code, comments=True)
    words = [name for word in words for name in (sorted(Path().glob(word)) if "*" in word else [word])]
    assert program == "fedvis"
    if words[0] == "open":
        window()
    monkeypatch.setattr(
        "fedvis.cli.commands.simulate._open_window", lambda path: window().open(open_run(path))
    )
    monkeypatch.setattr("fedvis.cli.commands.serve.time", Mock(sleep=Mock(side_effect=KeyboardInterrupt)))
    outcome = command(*words, *ADDED.get(words[0], []))
    if example.output:
        assert (outcome.out, outcome.code) == (example.output, 1 if "FAIL" in example.output else 0)
    else:
        assert outcome.code == 0, outcome
    if "-o" in words:
        assert Path(words[words.index("-o") + 1]).stat().st_size


@pytest.mark.parametrize("example", cases(is_python=True))
def test_python_works_as_written(example, provide, given, request):
    provide(example.code)
    if framework := next((run for words, run in FRAMEWORKS.items() if words in example.code), None):
        framework(example.code, given, request)
    else:
        exec(example.code, given)
    for words, holds in RESULTS.items():
        assert words not in example.code or holds(given)


@pytest.mark.parametrize("words", NOT_RUN | RESULTS | FRAMEWORKS)
def test_what_is_listed_here_is_still_in_the_manual(words):
    assert any(words in example.code for example in EXAMPLES)
