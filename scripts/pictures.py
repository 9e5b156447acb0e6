"""Remake the manual's pictures, by following the guide in the real window: python -m scripts.pictures"""

from collections.abc import Callable
from pathlib import Path

from PIL import Image

from fedvis.run import read_run
from fedvis.sample import sample_path
from tests.driving import Driver, driven_window

FOLDER = Path(__file__).parent.parent / "docs" / "pictures"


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


def save(driver: Driver, name: str) -> None:
    driver.send("mousemove", 2, 2)
    driver.window.screenshot(path := FOLDER / f"{name}.png")
    Image.open(path).convert("RGB").save(path, optimize=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with driven_window(1440, 900) as driver:
        follow_guide(driver, lambda name: save(driver, name))
