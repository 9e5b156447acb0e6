"""Remake the manual's pictures in the real window and browser: python -m scripts.pictures"""

import io
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from fedvis import open_run
from fedvis.frontends.web.library import RunLibrary
from fedvis.importers.sources import RunSource
from fedvis.run import read_run
from fedvis.sample import sample_path
from tests.driving import Driver, driven_window
from tests.frontends.web.browsing import Tab, chromium, serving
from tests.run.manual import example

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "pictures"
WIDTH, HEIGHT = 1440, 900


def brush(driver: Driver, axis: str, low: float, high: float) -> None:
    rect = driver.target("lines", f"{axis}\nDrag along").inset(top=8, bottom=8)
    driver.drag("lines", *((rect.middle[0], rect.bottom - share * rect.height) for share in (low, high)))


def follow_guide(driver: Driver, seen: Callable[[str], None]) -> None:
    """Take the steps of docs/guide.md, and call `seen` with the name of each picture."""
    run = read_run(sample_path())
    driver.open(run)
    seen("overview")
    driver.press("Filter")
    driver.click("values", driver.where("values", "borealis"))
    for party in run.parties:
        if party.endswith("alone"):
            driver.click("parties", driver.where("parties", party))
    brush(driver, "truth", 0.2, -0.02)
    driver.click("chips", driver.where("chips", "Make scope"))
    driver.key("equal", "f")
    seen("one-site")
    driver.press("Clusters")
    seen("one-site-details")
    driver.press("Overview")
    driver.click("chips", driver.where("chips", "Clear"))
    driver.click("overlap", driver.target("overlap", "federated and federated: FN").middle)
    brush(driver, "atlas", 0.5, 1.02)
    driver.key("f")
    driver.choose("values.column", "family")
    seen("lost")


def save(png: bytes, name: str) -> None:
    """A palette of 256 colours takes about a third of the room."""
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=200).save(
        FOLDER / f"{name}.png", optimize=True
    )


def write_long_table(path: Path) -> None:
    """Write the scores of the sample's federation with the columns of the table in docs/importing.md."""
    run = read_run(sample_path())
    with path.open("w") as file:
        print("round,client,sample_id,y_true,score", file=file)
        for epoch in run.epochs[1:]:
            for party in (name for name in run.parties if not name.endswith("alone")):
                rows = np.column_stack([np.arange(run.size), run.labels, run.scores(epoch, party)])
                np.savetxt(file, rows, fmt=f"{epoch},{party},%d,%d,%.4f")


def save_window(driver: Driver, name: str) -> None:
    driver.send("mousemove", 2, 2)
    driver.window.screenshot(path := Path(f"{name}.png"))
    save(path.read_bytes(), name)


def window_pictures(driver: Driver) -> None:
    follow_guide(driver, lambda name: save_window(driver, name))
    exec(example("recording.md", "I have my own training loop"), {})
    save_window(driver.open(open_run("run.h5")), "recording")
    save_window(driver.open(open_run(sample_path("hospitals"))), "sites")
    driver.open(open_run(sample_path("sweep")))
    driver.click("differences", driver.where("differences", "DP-FedAvg"))
    save_window(driver, "comparing")
    write_long_table(table := Path("results.csv"))
    driver.app.files.open(RunSource((table,)))
    driver.until(lambda: driver.session.run.name.startswith("results"))
    save_window(driver, "importing")


def browser_pictures() -> None:
    run = open_run(sample_path("poisoned"))
    library = RunLibrary(RunSource((run.path,)), run)
    report = [
        "report",
        "--sample",
        "hospitals",
        "-o",
        "report.html",
        "--require",
        "lower bound of auc >= 0.7",
    ]
    subprocess.run([sys.executable, "-m", "fedvis", *report], check=True)
    with chromium() as browser, serving(library) as server:
        context = browser.new_context(viewport={"width": WIDTH, "height": HEIGHT})
        save(Tab(context, server).page.screenshot(), "browser")
        page = browser.new_page(viewport={"width": 1000, "height": HEIGHT})
        page.goto(Path("report.html").resolve().as_uri())
        save(page.screenshot(), "report")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        with driven_window(WIDTH, HEIGHT) as driver:
            window_pictures(driver)
        browser_pictures()
