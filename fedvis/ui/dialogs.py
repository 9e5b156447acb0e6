"""The windows that open over the workbench: a menu, a file picker, the import mapping and the keys."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

import dearpygui.dearpygui as dpg

from fedvis.importers.options import Options, flag
from fedvis.run import is_run_file
from fedvis.ui.theme import Look, label

_MOST_ENTRIES = 2_000

KEYS = {
    "← →   Home End": "the epoch before or after; the first or the last",
    "Space": "play through the epochs",
    "+  −": "one cluster more or fewer",
    "↑ ↓": "turn the table's page",
    "1 to 5": "go to a tab; again, to its next page",
    "Esc": "clear the focus, and then the scope",
    "Ctrl+Z   Ctrl+Y": "undo, redo",
    "Ctrl+O   Ctrl+S   Ctrl+E": "open a run, save the view, export the selection",
    "F": "parties and column values",
    "P": "pin the selection",
    "T": "dark or light theme",
    "F1 or ?": "this help",
    "Click": "in the overlap matrix: choose what is clustered (the scope); elsewhere: focus",
    "Shift-click": "add a row or a value to those chosen",
    "Drag": "along an axis: brush; by its name: move it",
    "Right-click": "on an axis's name: hide it",
    "Double-click": "on parallel coordinates: fit the scale; on a performance point: its errors",
}


class Dialogs:
    """At most one is open."""

    def __init__(self, look: Look) -> None:
        self._look = look
        self._window = 0

    @property
    def showing(self) -> bool:
        return bool(self._window and dpg.is_item_shown(self._window))

    def close(self) -> None:
        if self._window:
            dpg.delete_item(self._window)
        self._window = 0

    def _open(self, title: str, width: float, height: float) -> int:
        """A card on a veil over the window. The toolkit's own modals may not open after one another."""
        self.close()
        whole, look = (dpg.get_viewport_client_width(), dpg.get_viewport_client_height()), self._look
        width, height = (
            min(size, room - 20) for size, room in zip(look.px(width, height), whole, strict=True)
        )
        fixed = dict.fromkeys(("no_title_bar", "no_resize", "no_move", "no_scrollbar"), True)
        self._window = dpg.add_window(pos=(0, 0), width=20_000, height=20_000, **fixed)
        dpg.bind_item_theme(self._window, look.veil)
        corner = (whole[0] - width) // 2, (whole[1] - height) // 2
        card = dpg.add_child_window(pos=corner, width=width, height=height, parent=self._window)
        dpg.bind_item_theme(card, look.dialog)
        dpg.bind_item_font(dpg.add_text(label(title), parent=card), look.bold)
        dpg.add_button(
            label="×",
            pos=(width - look.px(38)[0], look.px(12)[0]),
            callback=lambda: self.close(),
            parent=card,
        )
        return card

    def _closing(self, then: Callable[[], None]) -> Callable[[], None]:
        def run() -> None:
            self.close()
            then()

        return run

    def _say(self, text: str, parent: int, trouble: bool = False) -> int:
        theme, text = self._look.theme, "\n".join(map(label, text.split("\n")))
        return dpg.add_text(text, color=theme.warning if trouble else theme.muted, wrap=0, parent=parent)

    def menu(self, entries: dict[str, Callable[[], None]], right: float, top: float) -> None:
        self.close()
        self._window = dpg.add_window(
            popup=True, pos=self._look.px(right - 220, top), min_size=self._look.px(220, 10)
        )
        dpg.bind_item_theme(self._window, self._look.dialog)
        for name, run in entries.items():
            dpg.add_selectable(label=name, callback=self._closing(run), parent=self._window)

    def keys(self) -> None:
        window = self._open("Keys and mouse", 760, 64 + 20 * len(KEYS))
        for row, (keys, effect) in enumerate(KEYS.items()):
            dpg.add_text(keys, pos=self._look.px(14, 42 + 20 * row), parent=window)
            dpg.configure_item(self._say(effect, window), pos=self._look.px(200, 42 + 20 * row))

    def mapping(
        self, lines: Sequence[str], options: Options, trouble: bool, apply: Callable[[Options], None]
    ) -> None:
        window = self._open("How the files are read", 920, 720)
        boxes: dict[str, int] = {}

        def again() -> None:
            corrected = Options(**{name: dpg.get_value(box).strip() or None for name, box in boxes.items()})
            self.close()
            apply(corrected)

        body = dpg.add_child_window(height=self._look.px(-32)[0], border=False, parent=window)
        self._say("\n".join(lines), body, trouble)
        dpg.add_separator(parent=body)
        for option in fields(Options):
            box = boxes[option.name] = dpg.add_input_text(
                label=flag(option.name), callback=again, parent=body
            )
            dpg.configure_item(box, hint=option.metadata["help"], width=self._look.px(700)[0], on_enter=True)
            dpg.set_value(box, getattr(options, option.name) or "")
        dpg.add_button(label="Read again", callback=again, parent=window)

    def pick(self, title: str, start: Path, chosen: Callable[[Path], None], saving: bool = False) -> None:
        """Choose a file or folder to open, or name a file to save. Replacing one takes a second click."""
        window, confirmed = self._open(title, 640, 470), []
        box = dpg.add_input_text(width=-1, on_enter=True, parent=window)
        listing = dpg.add_child_window(height=self._look.px(-32)[0], border=False, parent=window)
        with dpg.group(horizontal=True, parent=window) as foot:
            button = dpg.add_button(label="Save" if saving else "Open")
            dpg.add_button(label="Cancel", callback=lambda: self.close())
        warning = self._say("", foot, trouble=True)

        def typed() -> Path:
            return Path(dpg.get_value(box)).expanduser()

        def accept() -> None:
            path = typed()
            if saving and path.is_dir():
                dpg.set_value(box, str(path / start.name))
                go(path)
            elif saving and is_run_file(path):
                dpg.set_value(warning, "That file is a run, and is never replaced from here.")
            elif saving and path.exists() and path not in confirmed:
                confirmed.append(path)
                dpg.set_value(warning, "That file exists. Save again to replace it.")
            else:
                self.close()
                chosen(path)

        def go(path: Path) -> None:
            folder = path if path.is_dir() else path.parent
            shown = folder / typed().name if saving and path.is_dir() else path
            dpg.set_value(box, os.fsencode(shown).decode(errors="replace"))
            dpg.delete_item(listing, children_only=True)
            try:
                entries = sorted(
                    (not e.is_dir(), e.name) for e in os.scandir(folder) if not e.name.startswith(".")
                )
            except OSError as error:
                entries = []
                dpg.set_value(warning, error.strerror)
            for is_file, name in [(False, ".."), *entries[:_MOST_ENTRIES]]:
                target = folder.parent if name == ".." else folder / name
                text = label(name) + ("" if is_file else "/")
                dpg.add_selectable(
                    label=text,
                    default_value=target == path and is_file,
                    disable_popup_close=True,
                    callback=lambda _, __, path: go(path),
                    user_data=target,
                    parent=listing,
                )

        for item in (box, button):
            dpg.set_item_callback(item, accept)
        go(start.absolute())
        dpg.focus_item(box)
