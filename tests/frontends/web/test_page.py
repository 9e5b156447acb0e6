"""The page in real Chromium."""

import csv
import io
import json
from contextlib import closing
from dataclasses import replace

import pyarrow.parquet
from PIL import Image

from fedvis import Recorder, open_run
from fedvis.app.elements import SceneView
from fedvis.app.workspace import MAIN
from fedvis.features.panel import Button, Dropdown, Number, Panel, Slider, TextBox, Toggle, into, say
from fedvis.features.tabs import GROUPS, TITLES
from fedvis.frontends.web import server as server_module
from fedvis.frontends.web.encoding import element_id
from fedvis.frontends.web.library import RunLibrary
from fedvis.importers.sources import RunSource
from fedvis.view.selection import Instances, Search
from fedvis.view.state import Setting, change, first_state
from scripts.pictures import brush, follow_guide
from tests.features.compare.sweeps import write_sweep
from tests.frontends.web.browsing import Relay
from tests.runs import write_run

EVERYTHING = """() => Object.fromEntries([...document.querySelectorAll('.element')].map(
    node => [node.elementId, node.matches('.scene') ? node.firstChild.children.length : null]))"""


def test_the_guide_can_be_followed(serve, visit, sample):
    tab, shown = visit(serve(sample)), {}
    tab.open = lambda run: None  # The server has opened it.
    follow_guide(tab, lambda name: shown.update({name: {p: tab.painted(p) for p in tab.session.slots}}))
    assert "1,000 of 4,800 selected" in shown["one-site"]["chips"]
    assert "benign; only cedar flags it" in shown["one-site-details"]["details"]
    assert "174" in shown["lost"]["chips"]
    assert shown["lost"]["values"][0] == "hyphenated"
    tab.click("chips", tab.where("chips", "Pin"))
    for name in "Metrics", "Over time":
        tab.press(name, panel="#bars")
    tab.click("table", tab.where("table", "instance "))
    tab.press("Explain", panel="#bars")
    assert len(tab.state.pins) == 1 and not tab.app.failures()
    assert f"Instance {tab.state.instance}" in tab.painted("why")
    before = tab.state
    tab.click("findings", tab.where("findings", "details"))
    assert tab.state != before


def test_every_tab_shows_every_element_and_mark_of_the_application(serve, visit, sample):
    tab, visited = visit(serve(sample)), []
    for title, pages in GROUPS.items():
        for index, page in enumerate(pages.values()):
            tab.press(page if index else title, panel="#bars")
            visited.append(tab.state.tab)
            marks = {
                element_id(key): len(view.scene.marks) if isinstance(view, SceneView) else None
                for key, (_, view, _) in tab.app.elements.items()
            }
            assert tab.page.evaluate(EVERYTHING) == marks
            assert all(tab.painted(panel) == tab.texts(panel) for panel in tab.session.slots)
    assert visited == list(TITLES)


def test_a_new_panel_appears_and_each_kind_of_control_works(serve, visit, run, monkeypatch):
    word, flag, pick = Setting("word", ""), Setting("flag", False), Setting("pick", "a")

    def controls(run, state):
        return [
            TextBox("word", word.of(state), word.put),
            Toggle("flag", flag.of(state), flag.put),
            Dropdown("pick", pick.of(state), ("a", "b"), pick.put),
            Number("rows", state.first_row, 0, 9, into("first_row")),
            Slider("groups", state.k, 1, 9, into("k"), ""),
            Button("Seeds", change(tab="seeds")),
        ]

    panel = Panel("new", "New", "", lambda context: say(f"[{word.of(context.state)}]"), controls)
    monkeypatch.setattr("fedvis.app.screen.layout_of", lambda tab: lambda run, state: panel)
    tab = visit(serve(run))
    tab.press("word")
    tab.type("tf 1")  # Each is also a command's key.
    tab.press("flag", 0.1)
    tab.choose("pick", "b")
    tab.press("rows", 0.2)
    tab.key("Control+a", "7", "7", "Enter")
    tab.press("groups", 0.99)
    tab.press("Seeds")
    settings = ("flag", True), ("pick", "b"), ("word", "tf 1")
    assert tab.state == replace(first_state(run), settings=settings, first_row=9, k=9, tab="seeds")
    assert (tab.painted("new"), tab.control("rows").input_value()) == (["[tf 1]"], "9")


def test_hovering_clicking_and_dragging(serve, visit, run):
    tab = visit(serve(run))
    row = tab.where("table", "name")
    tab.hover("table", row)
    assert "truth" in tab.popups and tab.node(*MAIN, "lines", "#chart").query_selector(".overlay polyline")
    tab.hover("portrait", tab.scene("portrait").targets[-1].rect.middle)
    tab.until(lambda: "Position" in tab.popups)  # This tooltip is a query's.
    tab.click("table", row)
    tab.page.keyboard.down("Shift")
    tab.click("table", tab.where("table", "name", 1))
    tab.page.keyboard.up("Shift")
    assert len(tab.state.clause("table").rows) == 2
    tab.key("Escape")

    steps = len(tab.session.history.past)
    brush(tab, "p1", 0.1, 0.6)
    assert (tab.state.clause("lines").party, len(tab.session.history.past)) == ("p1", steps + 1)
    tab.click("lines", tab.where("lines", "p2"), button="right")
    assert [axis.name for axis in tab.state.hidden_axes] == ["p2"]

    dot = next(mark for mark in reversed(tab.scene("performance").marks) if hasattr(mark, "centre"))
    tab.click("performance", dot.centre)
    tab.click("performance", dot.centre)
    assert tab.state.scope is None  # Two clicks are no double click.
    tab.click("performance", dot.centre, times=2)
    assert tab.state.scope is not None


def test_play_search_sliders_and_the_theme(serve, visit, run):
    tab = visit(serve(run))
    tab.key("End", "ArrowLeft")
    tab.press("Play")
    tab.until(lambda: tab.state.epoch == 4 and not tab.session.playing)
    tab.press("epoch", 0.02)
    assert tab.state.epoch == 1
    tab.page.keyboard.down("Control")
    tab.press("threshold")
    tab.page.keyboard.up("Control")
    tab.type("0.1234\n")
    assert tab.state.threshold == 0.1234
    tab.press("Search text or id")
    tab.type("name29")
    assert tab.state.clause("search") == Search("name29") and "11 of 300 selected" in tab.painted("chips")
    tab.key("Escape", "Control+z", "t")
    assert (tab.state.focus, tab.control("Search text or id").input_value()) == ((), "")
    red, green, blue = Image.open(io.BytesIO(tab.page.screenshot())).getpixel((2, 2))[:3]
    assert (red, green, blue, 255) == tab.app.theme.background and tab.state.theme == "light"


def test_the_keyboard_alone_reaches_controls_charts_and_dialogs(serve, visit, run):
    tab = visit(serve(run))

    def tab_to(name):
        for _ in range(60):
            if tab.page.evaluate("document.activeElement.ariaLabel") == name:
                return tab.settle()
            tab.page.keyboard.press("Tab")
        raise AssertionError(name)

    tab_to("File")
    tab.key("Enter")
    tab_to("Export the selection…")
    tab.key("Enter")
    assert tab.page.evaluate("document.activeElement.ariaLabel") == "CSV"
    tab.key("Escape")
    assert (tab.app.dialog, tab.page.evaluate("document.activeElement.ariaLabel")) == (None, "File")
    tab_to("epoch")
    tab.key("ArrowLeft")
    assert tab.state.epoch == 3
    tab_to("clusters chart")
    tab.key("ArrowDown")
    assert "luster 1" in tab.popups
    tab.key("Enter")
    assert (tab.state.epoch, tab.state.clause("clusters").cluster) == (3, 1)


def test_the_text_of_a_table_can_be_selected_and_copied(serve, visit, context, run):
    context.grant_permissions(["clipboard-read"])
    tab = visit(serve(run))
    label = next(mark for mark in tab.scene("table").marks if getattr(mark, "text", "").startswith("name"))
    y = label.rect.middle[1]
    tab.drag("table", (label.rect.left + 1, y), (label.rect.right - 1, y))
    tab.key("Control+c")
    assert (tab.page.evaluate("navigator.clipboard.readText()"), tab.state.focus) == (label.text, ())
    tab.drag("table", (label.rect.left + 2, y), (label.rect.left + 5.5, y))  # an unsteady click
    assert tab.state.clause("table") == Instances((int(label.text[4:-4]),))


def test_it_fits_the_window_and_a_small_one_is_still_hit_exactly(serve, visit, run):
    tab = visit(serve(run))
    tab.page.set_viewport_size({"width": 880, "height": 720})
    tab.until(lambda: tab.app.elements[MAIN].rect[2:] == (1100, 900))
    tab.settle()
    assert tab.page.locator(".stage").bounding_box() == {"x": 0, "y": 0, "width": 880, "height": 720}
    last = [text for text in tab.texts("table") if text.startswith("instance ")][-1]
    tab.click("table", tab.where("table", "instance ", -1))
    assert tab.state.clause("table") == Instances((int(last.split()[1]),))


def test_what_is_saved_is_a_download_and_nothing_stays_on_the_server(
    serve, visit, run, tmp_path, tmp_path_factory, monkeypatch
):
    tab, laptop = visit(serve(run)), tmp_path_factory.mktemp("laptop")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("fedvis.frontends.web.transfers._CHUNK_BYTES", 5_000)
    tab.press("Search text or id")
    tab.type("name29\n")

    name, content = tab.download("File", "Export the selection…", "CSV")
    rows = [int(row["instance"]) for row in csv.DictReader(content.decode().splitlines())]
    assert (name, rows) == ("run-selection.csv", [29, *range(290, 300)])
    _, content = tab.download("File", "Export the selection…", "PARQUET")
    assert pyarrow.parquet.read_table(io.BytesIO(content))["instance"].to_pylist() == rows
    name, content = tab.download("↓", "PNG", panel="overlap")
    assert name == "run-overlap.png" and len(content) > 15_000
    Image.open(io.BytesIO(content)).verify()
    assert Image.open(io.BytesIO(content)).width == 6.5 * 300
    assert b"fedvis report</title>" in tab.download("File", "Write a report…")[1]
    name, content = tab.download("File", "Save the view…")
    assert json.loads(content)["focus"][0]["selection"]["needle"] == "name29"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["given", "run.h5"]

    def upload(content):
        (laptop / name).write_bytes(content)
        tab.press("File")
        with tab.page.expect_file_chooser() as chooser:
            tab.press("Open a view…")
        chooser.value.set_files(laptop / name)

    saved = tab.state
    tab.key("Escape", "Home")
    for wrong, message in (b"\xff\0 no view", "not a saved view"), (b" " * 2_000_000, "1 MB or more"):
        upload(wrong)
        tab.until(lambda message=message: message in tab.popups)
    upload(content)
    tab.until(lambda: tab.state == saved)


def test_a_link_opens_what_its_sender_saw_and_each_tab_has_its_own_view(serve, visit, run):
    sender = visit(server := serve(run))
    sender.key("Home", "t")
    brush(sender, "p0", 0.2, 0.7)
    link = sender.page.evaluate("location.href")
    assert server.token not in link
    receiver = visit(server, link)
    assert receiver.state == sender.state and receiver.scene("lines") is sender.scene("lines")
    receiver.key("End")
    assert (sender.state.epoch, receiver.state.epoch) == (1, 4)

    cut_short = visit(server, link[:-20])
    assert cut_short.state == first_state(run) and "cut short" in cut_short.popups


def test_a_colleague_with_the_link_is_asked_for_the_token(serve, visit, context, run):
    tab = visit(server := serve(run))
    tab.key("Home")
    context.clear_cookies()
    before = list(server.viewers)
    assert tab.page.reload().status == 403
    tab.page.get_by_label("Token").click()
    tab.page.keyboard.type(server.token + "\n")
    tab.attach(before)
    assert tab.state.epoch == 1
    tab.errors.clear()  # that 403


def test_back_is_undo_and_forward_is_redo(serve, visit, run):
    tab = visit(serve(run))

    def arrives(move, epoch, undoable):
        move()
        tab.until(lambda: (tab.state.epoch, len(tab.session.history.past)) == (epoch, undoable))
        tab.until(lambda: tab.page.evaluate("history.state.index") == undoable)
        tab.settle()

    for step in (1, 2, 3):
        arrives(lambda: tab.key("ArrowLeft"), 4 - step, step)
    arrives(tab.page.go_back, 2, 2)
    arrives(lambda: tab.key("Control+z"), 3, 1)
    arrives(tab.page.go_forward, 2, 2)
    arrives(lambda: tab.key("Control+y"), 1, 3)
    tab.key("t")
    arrives(tab.page.go_back, 2, 2)
    arrives(lambda: brush(tab, "p0", 0.2, 0.7), 2, 3)
    arrives(tab.page.go_back, 2, 2)
    assert (tab.state.focus, tab.state.theme) == ((), "light")


def test_a_dropped_connection_says_so_and_comes_back_with_the_view(serve, visit, run):
    with closing(Relay(server := serve(run))) as relay:
        tab = visit(server, relay.url)
        tab.key("Home")
        brush(tab, "p0", 0.2, 0.7)
        state, before = tab.state, list(server.viewers)
        relay.cut()
        tab.page.get_by_role("alert").get_by_text("is lost").wait_for()
        relay.up = True
        tab.attach(before)
        assert tab.state == state and tab.page.get_by_role("alert").is_hidden()
        tab.key("ArrowRight")
        assert tab.state.epoch == 2

        server.token = "as after a restart"
        relay.cut()
        relay.up = True
        tab.page.get_by_role("alert").get_by_text("new token").wait_for()
        tab.page.close()
    tab.errors[:] = [
        error for error in tab.errors if not isinstance(error, str)
    ]  # The console's are expected.


def test_a_tab_too_many_says_so_and_opens_when_there_is_room(serve, visit, context, run, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_VIEWERS", 1)
    first, second = visit(server := serve(run)), context.new_page()
    second.goto(server.url)
    second.get_by_role("alert").get_by_text("Close another tab").wait_for()
    first.page.close()
    second.get_by_text("All 300 instances").wait_for()


def test_a_slow_link_drops_the_moves_of_a_drag_and_keeps_its_end(serve, visit, run):
    with closing(Relay(server := serve(run), round_trip=0.08)) as relay:
        tab = visit(server, relay.url)
        box = tab.control("threshold").bounding_box()
        tab.page.mouse.move(box["x"] + box["width"] / 2, y := box["y"] + 12)
        tab.page.mouse.down()
        tab.page.mouse.move(box["x"] - 10, y, steps=40)
        tab.page.mouse.up()
        tab.settle()
        assert (tab.state.threshold, len(tab.session.history.past)) == (0, 1)
        assert tab.control("threshold").input_value() == "0"
        tab.page.close()


def test_a_live_run_gains_its_epochs(serve, visit, tmp_path):
    with Recorder(tmp_path / "live.h5", labels=[0, 1, 1]) as recorder:
        recorder.log(1, "a", scores=[0.1, 0.9, 0.2])
        tab = visit(server := serve(open_run(tmp_path / "live.h5")))
        recorder.log(2, "a", scores=[0.1, 0.9, 0.8])
        tab.page.get_by_text("2 epochs").wait_for()
        tab.settle()
        assert visit(server, tab.page.evaluate("location.href")).state.epoch == 2


def test_the_picker_opens_results_within_the_root_and_a_reload_keeps_them(serve, visit, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "r.csv").write_text("label,north,south\n0,0.2,0.6\n1,0.7,0.9\n1,0.4,0.8\n")
    tab = visit(serve(RunLibrary(root=root)))
    tab.press("Open a run…")
    tab.press("r.csv")
    tab.press("Open")
    tab.press("Imported")
    tab.fill("global_party", "south")
    tab.key("Enter")
    run = tab.session.run
    assert run.main_global(tab.state.epoch) == "south"
    tab.load()
    assert tab.session.run is run
    tab.press("File")
    tab.press("Open a sample…")
    tab.press("dga")
    assert tab.page.title() == "dga · fedvis"
    tab.page.go_back()
    tab.until(lambda: tab.session.run is run)


def test_an_ambiguous_import_opens_on_its_readings(serve, visit, tmp_path):
    (tmp_path / "r.csv").write_text("is_fraud,vip,north\n0,1,0.2\n1,0,0.7\n1,1,0.4\n")
    tab = visit(server := serve(RunLibrary(RunSource((tmp_path / "r.csv",)))))
    tab.press('2. The true labels are "vip"')
    assert tab.session.run.labels.tolist() == [1, 0, 1]
    assert visit(server, tab.page.evaluate("location.href")).session.run is tab.session.run
    name, content = tab.download("Imported", "Save the plan…")
    assert (name, json.loads(content)["label_column"]) == ("r-plan.json", "vip")


def test_users_text_stays_text_and_nothing_is_loaded_from_elsewhere(serve, visit, context, tmp_path):
    markup, requested = "<img src=x onerror=alert(1)>&amp;", []
    context.on("request", lambda request: requested.append(request.url))
    scores, columns = {1: {markup: [0.2, 0.9], "b": [0.4, 0.6]}}, {markup: [markup, "x"]}
    run = write_run(tmp_path / "<b>.h5", [0, 1], scores, text=[markup, "漢字"], columns=columns)
    tab = visit(server := serve(RunLibrary(RunSource((run.path,)), run)))
    tab.key("f")
    tab.hover("table", tab.where("table", "<img"))
    assert markup in tab.popups and tab.page.title() == "<b> · fedvis"
    assert any(markup in text for text in tab.page.locator("option").all_text_contents())
    assert tab.page.locator("img, b").count() == 0
    assert all(url.startswith((f"http://127.0.0.1:{server.port}/", "data:")) for url in requested)


def test_a_link_to_one_run_of_a_sweep_opens_it_and_back_leads_up(serve, visit, tmp_path):
    tab = visit(serve(sweep := open_run(write_sweep(tmp_path))))
    line = next(mark for mark in tab.scene("method curves").marks if getattr(mark, "width", 0) == 1.8)
    tab.click("method curves", line.points[1])
    below = tab.state
    assert tab.session.run.parties == ["north", "all"]
    tab.page.go_back()
    tab.until(lambda: tab.state.member is None)
    assert (tab.session.run.parties, len(tab.session.history.future)) == (sweep.parties, 1)
    tab.page.go_forward()
    tab.until(lambda: tab.state == below)
    tab.settle()
    tab.load()
    assert (tab.state, tab.session.run.parties) == (below, ["north", "all"])


def test_the_start_screen_opens_a_sample_on_its_tab(serve, visit):
    tab = visit(serve(RunLibrary()))
    tab.press("sweep")
    assert (tab.page.title(), tab.state.tab) == ("sweep · fedvis", "compare")
