import dearpygui.dearpygui as dpg
import pytest

from fedvis.app.workspace import MAIN


def test_a_window_that_is_made_small_is_scaled_and_comes_back(driver, sample):
    def resize(width, height):
        driver.send("search", "--name", "^fedvis$", "windowsize", width, height)
        driver.until(lambda: dpg.get_viewport_client_width() == width)
        driver.window.settle()
        return driver.app.elements[MAIN].rect.width, dpg.get_item_rect_size(driver.item("Sites"))

    driver.open(sample)
    before = resize(1280, 800)
    try:
        units, button = resize(800, 600)
        driver.press("Sites")
        assert (units, driver.state.tab) == (pytest.approx(1100), "sites")
        assert button[0] == pytest.approx(before[1][0] * 800 / 1100, abs=1)
    finally:
        after = resize(1280, 800)
    assert after == before
