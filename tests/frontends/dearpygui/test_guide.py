import re
from pathlib import Path

from scripts.pictures import follow_guide

DOCS = Path(__file__).parents[3] / "docs"


def test_the_guide_can_be_followed_and_its_figures_show(driver):
    shown = {}
    follow_guide(
        driver, lambda name: shown.update({name: {p: driver.texts(p) for p in driver.session.slots}})
    )
    assert set(shown) == set(re.findall(r"pictures/(.+)\.png", (DOCS / "guide.md").read_text("utf-8")))
    assert "1,000 of 4,800 selected" in shown["one-site"]["chips"]
    assert "benign; only cedar flags it" in shown["one-site-details"]["details"]
    assert "174" in shown["lost"]["chips"]
    assert shown["lost"]["values"][0] == "hyphenated"
