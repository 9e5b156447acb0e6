"""What the README and docs/ point to exists."""

import re
from importlib.util import find_spec

import pytest
import typer

import fedvis
from fedvis.cli.main import application
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_script_and_benchmark_topic_exists(page):
    text = page.read_text("utf-8")
    for script in re.findall(r"\bscripts/[\w/.]*\w", text):
        assert (ROOT / script).exists()
    for module in re.findall(r"-m (scripts[\w.]*\w)", text):
        assert find_spec(module)
    for topics in re.findall(r"scripts/benchmark((?: [a-z]+)+)", text):
        for topic in topics.split():
            assert (ROOT / f"scripts/benchmarks/{topic}.py").exists()


def test_the_reference_lists_every_command_and_public_name():
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE)
    listed = set(re.findall(r"`(\w+)", " ".join(first_cells)))
    commands = typer.main.get_command(application()).commands
    assert {*commands, *fedvis.__all__} - listed == {"FedvisError", "Run"}  # The text has these two.


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    texts = [page.read_text("utf-8") for page in PAGES]
    assert set(re.findall(r"\(docs/(\w+\.md)", texts[0])) == {page.name for page in PAGES[1:]}
    shown = set(re.findall(r"pictures/([\w.-]+)\)", "".join(texts)))
    assert shown == {picture.name for picture in (ROOT / "docs/pictures").iterdir()}
