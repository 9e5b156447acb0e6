"""The whole application, driven as a front end drives it, with no toolkit."""

import csv
import subprocess
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from fedvis.app.application import Application
from fedvis.app.commands import COMMANDS, KEY_BINDINGS
from fedvis.app.dialogs import DIALOG
from fedvis.app.elements import CommandButton, Pane, SceneView, Text, Widget
from fedvis.app.file_dialogs import readings_dialog
from fedvis.app.pointer import PointerEvent
from fedvis.app.workspace import MAIN
from fedvis.features.tabs import TITLES, layout_of
from fedvis.importers.options import AmbiguousSource, Options, Plan, reading
from fedvis.importers.sources import open_run, plan_of
from fedvis.run import Recorder, read_run
from fedvis.run.compare import members
from fedvis.sample import sample_path
from fedvis.view.saved import load_view, save_view
from fedvis.view.state import change, first_state
from tests.features.compare.sweeps import write_sweep
from tests.runs import write_run


class Headless:
    """This front end paints nothing. It knows only frames and the three kinds of event."""

    def __init__(self):
        self.app = Application()
        self.settle()

    def settle(self):
        deadline = time.monotonic() + 120
        while True:
            was_busy = self.app.busy
            self.frame = self.app.frame(1280, 800)
            if not (was_busy or self.app.busy):
                break
            assert time.monotonic() < deadline
            self.app.mailbox.wait(0.02)
        for error in self.app.errors.caught.values():
            raise error
        return self

    def show(self, run):
        self.app.show(run)
        return self.settle()

    def key_of(self, name):
        pane = DIALOG if DIALOG in self.frame.elements else MAIN
        return max((key for key in self.frame.elements if key[:1] == pane and key[-1] == name), key=len)

    def use(self, name, value=None):
        self.app.use_control(self.key_of(name), value)
        self.settle()

    def press(self, *shortcuts):
        for shortcut in shortcuts:
            key = shortcut.replace("Ctrl+", "").replace("Shift+", "")
            self.app.press_key(key, "Ctrl+" in shortcut, "Shift+" in shortcut)
            self.settle()

    def enter(self, name, text):
        self.app.editing = True
        self.use(name, str(text))
        self.press("Enter")
        self.app.editing = False

    def click(self, panel, tip):
        key = *MAIN, panel, "#chart"
        targets = self.frame.elements[key].content.scene.targets
        point = next(t.rect.middle for t in targets if str(getattr(t, "tip", "")).startswith(tip))
        for left in (True, False):
            self.app.move_pointer(PointerEvent(point, key, left=left))
        self.settle()

    def in_dialog(self, kind):
        contents = (element.content for key, element in self.frame.elements.items() if key[:1] == DIALOG)
        return [content for content in contents if isinstance(content, kind)]


@pytest.fixture
def front(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (front := Headless())
    front.app.close()


@pytest.fixture
def run(tmp_path):
    scores = {"a": [0.1, 0.9, 0.2], "b": [0.6, 0.9, 0.8]}
    return write_run(tmp_path / "r.h5", [0, 1, 1], dict.fromkeys((1, 2, 3), scores))


def export_false_negatives(path):
    front = Headless()
    front.use("dga")
    front.press("←")
    front.click("overlap", "atlas and atlas: FN")
    front.use("File")
    front.use("Export the selection…")
    front.enter("Path", path)
    assert (front.app.dialog, front.app.notice.warning, front.app.failures()) == (None, False, [])
    front.app.close()


def test_from_the_welcome_to_an_export_in_a_process_that_cannot_import_the_toolkit(sample, tmp_path):
    script = (
        "import sys; sys.modules['dearpygui'] = sys.modules['fedvis.frontends.dearpygui'] = None\n"
        "from tests.app.test_application import export_false_negatives as export; export(sys.argv[1])"
    )
    line = [sys.executable, "-c", script, tmp_path / "missed.csv"]
    subprocess.run(line, check=True, cwd=Path(__file__).parents[2], timeout=300)
    rows = csv.DictReader((tmp_path / "missed.csv").read_text("utf-8").splitlines())
    missed = np.flatnonzero((sample.scores(9, "atlas") < 0.5) & (sample.labels == 1))
    assert sorted(int(row["instance"]) for row in rows) == missed.tolist()


def test_keys_menu_and_help_come_from_the_one_table(front, run, monkeypatch):
    calls = []
    front.show(run).press("F1")
    texts = [text.text for text in front.in_dialog(Text)][1:]
    helped = {
        key: effect for keys, effect in zip(texts[::2], texts[1::2], strict=True) for key in keys.split()
    }
    bound = [(key, command) for command in COMMANDS.values() for key in command.keys.split()]
    assert len(bound) == len(KEY_BINDINGS)  # No key has two commands.
    assert all(command.help and helped.pop(key) == command.help for key, command in bound)
    assert set(helped) == {"Click", "Shift-click", "Drag", "Right-click", "Double-click"}
    front.press("Esc")

    for name, command in COMMANDS.items():
        monkeypatch.setitem(vars(command), "run", lambda app, name=name: calls.append(name))
    front.press(*KEY_BINDINGS)
    assert calls == [command.name for _, command in bound]

    calls.clear()
    front.use("File")
    entries = [button.name for button in front.in_dialog(CommandButton)]
    front.press("Esc")
    for entry in entries:
        front.use("File")
        front.use(entry)
    assert calls == entries == [name for name, command in COMMANDS.items() if command.in_menu]
    assert all(command.keys or command.in_menu for command in COMMANDS.values())


def test_with_no_run_only_the_commands_that_need_none_act(front):
    opened = set()
    for key in KEY_BINDINGS:
        front.press(key)
        opened |= {key} if front.app.dialog else set()
        front.press("Esc")
    assert opened == {"Ctrl+O", "F1", "?"}


def test_keys_and_controls_change_the_view_and_undo_takes_it_back(front, run):
    front.show(run).press("Home", "→", "+", "Shift+T", "3", "3")
    assert front.app.session.state == replace(first_state(run), epoch=2, k=4, theme="light", tab="slices")
    assert (front.frame.theme.name, front.app.notice) == ("light", ("", False))
    front.use("Overview")
    front.use("k", 1_000)
    assert front.app.session.state.k == 100
    front.press("Ctrl+Z")
    assert front.app.session.state.k == 4
    front.press("Ctrl+Shift+Z")
    assert front.app.session.state.k == 100


def test_the_arrows_turn_the_table_of_worst_cases_too(front, tmp_path):
    with Recorder(tmp_path / "r.h5", targets=np.arange(90.0)) as recorder:
        recorder.log(1, "a", predictions=np.arange(90.0) * 1.1)
    front.show(read_run(tmp_path / "r.h5")).press("3", "↓")
    assert "worst-cases" in front.app.session.slots and front.app.session.state.first_row > 0


def test_a_held_slider_is_one_undo_step_and_takes_the_keys(front, run):
    front.show(run).app.editing = True
    for threshold in (0.6, 0.7):
        front.use("threshold", threshold)
    front.press("←")
    front.app.editing = False
    front.settle().use("threshold", 0.8)
    assert [(state.epoch, state.threshold) for state in front.app.session.history.past] == [
        (3, 0.5),
        (3, 0.7),
    ]


def test_nothing_behind_a_dialog_can_be_reached(front, run):
    tab = front.show(run).key_of("Metrics")
    front.press("F1", "←")
    front.app.use_control(tab)
    front.click("overlap", "a and a: FN")
    front.press("Esc")
    assert (front.app.dialog, front.app.session.state) == (None, first_state(run))


def test_a_file_is_replaced_at_the_second_save_and_a_run_never(front, run, tmp_path):
    (view := tmp_path / "view.json").write_text("mine")
    stored = run.path.read_bytes()
    front.show(run).press("←", "Ctrl+S")
    for path in (run.path, view, run.path, run.path, view):
        front.enter("Path", path)
        assert [text.style for text in front.in_dialog(Text) if text.text] == ["bold", "warning"]
    assert (view.read_text(), run.path.read_bytes()) == ("mine", stored)
    front.use("Save")
    assert load_view(view, run) == replace(first_state(run), epoch=2)


def test_the_name_to_save_comes_along_into_a_folder(front, run, tmp_path):
    (tmp_path / "views").mkdir()
    front.show(run).press("Ctrl+S")
    front.use("Path", str(tmp_path / "mine.json"))
    front.use("views/")
    front.use("Save")
    front.press("Home")
    front.use("File")
    for name in ("Open a view…", "views/", "mine.json", "Open"):
        front.use(name)
    assert front.app.session.state == first_state(run)


def test_an_import_that_lacks_an_option_asks_on_the_form(front, tmp_path):
    (tmp_path / "r.csv").write_text("is_fraud,vip,north\n0,1,0.2\n1,0,0.7\n1,1,0.4\n")
    for name in ("Open a run…", "r.csv", "Open"):
        front.use(name)
    front.use("None of these…")
    box = next(field.metadata["help"] for field in fields(Options) if field.name == "label_column")
    front.enter(box, " vip ")
    assert front.app.session.run.labels.tolist() == [1, 0, 1]
    front.use("Imported")
    assert front.frame.elements[front.key_of(box)].content.value == "vip"


def test_a_reading_adds_to_the_users_options_and_a_long_path_is_shown_whole(front):
    chosen, path = [], "/folder" * 50
    readings = [reading("it is this", label_column=name) for name in ("is_fraud", "vip")]
    front.app.dialog = readings_dialog(AmbiguousSource(path, readings), Options(split="val"), chosen.append)
    lines = front.settle().in_dialog(Text)[1].text.split()
    assert ("".join(lines), len(lines)) == (path, 3)
    front.use("2. It is this")
    assert (chosen, front.app.dialog) == ([Options(label_column="vip", split="val")], None)


def test_the_form_shows_the_plan_and_saves_it(front, tmp_path):
    (tmp_path / "r.csv").write_text("label,north\n0,0.2\n1,0.7\n")
    for name in ("Open a run…", "r.csv", "Open", "Imported"):
        front.use(name)
    assert "--label-column label" in [text.text for text in front.in_dialog(Text)]
    front.use("Save the plan…")
    front.use("Save")
    assert Plan.load(tmp_path / "r-plan.json") == plan_of(front.app.session.run)


@pytest.mark.parametrize("tab", TITLES)
def test_every_tab_is_made_of_what_a_front_end_paints_and_lies_within_its_pane(front, run, tab):
    front.show(run).app.session.apply(change(tab=tab))
    panes = {(): (1280, 800)}
    for key, (rect, content, _) in front.settle().frame.elements.items():
        assert isinstance(content, Pane | SceneView | Widget)
        width, height = panes[key[:-1]]
        assert 0 <= rect.left < width and 0 <= rect.top < rect.bottom <= height
        if isinstance(content, Pane):
            panes[key] = rect.width, rect.height
    charts = {
        key[-2]: view.scene for key, (_, view, _) in front.frame.elements.items() if key[-1] == "#chart"
    }
    assert charts == {name: slot.scene for name, slot in front.app.session.slots.items()}
    assert all(charts.values())


def test_a_view_that_is_opened_in_one_run_of_a_sweep_leads_to_where_it_belongs(front, tmp_path, command):
    sweep = open_run(write_sweep(tmp_path / "sweep"))
    one = members(sweep)["fedavg_2"]
    down = first_state(sweep).with_member("fedavg_2", 2)
    views = {
        "down": down,
        "own": replace(first_state(one), k=5),
        "methods": first_state(sweep),
        "runs": first_state(sweep).with_tab("overview").with_parties(("fedprox_1",)),
    }
    front.show(sweep)
    for name, shown in {"down": one, "own": one, "methods": sweep, "runs": sweep}.items():
        save_view(views[name], path := tmp_path / f"{name}.json")
        front.app.session.apply(lambda _: replace(down, epoch=1))
        front.use("File")
        front.use("Open a view…")
        front.enter("Path", path)
        assert front.app.session.run is shown
        assert replace(front.app.session.state, member=None) == replace(views[name], member=None)
    for source in (tmp_path / "sweep", one.path):
        assert command("export", source, "--view", "down.json", "-o", f"{source.stem}.csv").code == 0
    assert (tmp_path / "sweep.csv").read_text() == (tmp_path / "fedavg_2.csv").read_text() != ""


@pytest.mark.parametrize("name, tab", [("hospitals", "time"), ("hospitals", "seeds"), ("sweep", "audit")])
def test_a_page_with_nothing_to_show_says_so_once(name, tab):
    run = open_run(sample_path(name))
    said = " ".join(layout_of(tab)(run, first_state(run)).scene(run, first_state(run)).texts)
    assert ("Click a run under Compare" if name == "sweep" else "Each site can see it") in said
