"""The windows that open over the workbench: a menu, a file picker, the import mapping and the keys."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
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
        self.close()
        width, height = self._look.px(width, height)
        corner = (
            (dpg.get_viewport_client_width() - width) // 2,
            max((dpg.get_viewport_client_height() - height) // 2, 0),
        )
        self._window = dpg.add_window(
            pos=corner, width=width, height=height, no_title_bar=True, no_resize=True, popup=True
        )
        dpg.configure_item(self._window, min_size=(width, height), max_size=(width, height))
        dpg.bind_item_theme(self._window, self._look.dialog)
        dpg.bind_item_font(dpg.add_text(label(title), parent=self._window), self._look.bold)
        return self._window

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
        window = self._open("Keys and mouse", 760, 58 + 20 * len(KEYS))
        for row, (keys, effect) in enumerate(KEYS.items()):
            dpg.add_text(keys, pos=self._look.px(14, 42 + 20 * row), parent=window)
            dpg.configure_item(self._say(effect, window), pos=self._look.px(200, 42 + 20 * row))

    def mapping(
        self, lines: Sequence[str], options: Options, trouble: bool, apply: Callable[[Options], None]
    ) -> None:
        window = self._open("How the files are read", 900, 640)
        self._say("\n".join(lines), window, trouble)
        dpg.add_separator(parent=window)
        boxes = {}
        for option in fields(Options):
            value, name = asdict(options)[option.name] or "", flag(option.name)
            boxes[option.name] = dpg.add_input_text(
                label=name,
                hint=option.metadata["help"],
                default_value=value,
                width=self._look.px(700)[0],
                parent=window,
            )

        def again() -> None:
            corrected = Options(**{name: dpg.get_value(box).strip() or None for name, box in boxes.items()})
            self.close()
            apply(corrected)

        with dpg.group(horizontal=True, parent=window):
            dpg.add_button(label="Read again", callback=again)
            dpg.add_button(label="Close", callback=lambda: self.close())

    def pick(self, title: str, start: Path, chosen: Callable[[Path], None], saving: bool = False) -> None:
        """Choose a file or folder to open, or name a file to save. Replacing one takes a second click."""
        window, confirmed = self._open(title, 640, 470), []
        box = dpg.add_input_text(width=-1, on_enter=True, parent=window)
        listing = dpg.add_child_window(height=self._look.px(-38)[0], border=False, parent=window)
        with dpg.group(horizontal=True, parent=window) as foot:
            button = dpg.add_button(label="Save" if saving else "Open")
            dpg.add_button(label="Cancel", callback=lambda: self.close())
        warning = self._say("", foot, trouble=True)

        def typed() -> Path:
            return Path(dpg.get_value(box)).expanduser()

        def accept() -> None:
            path = typed()
            if saving and is_run_file(path):
                dpg.set_value(warning, "That file is a run, and is never replaced from here.")
            elif saving and path.exists() and path not in confirmed:
                confirmed.append(path)
                dpg.set_value(warning, "That file exists. Save again to replace it.")
            else:
                self.close()
                chosen(path)

        def go(path: Path) -> None:
            folder = path if path.is_dir() else path.parent
            dpg.set_value(
                box,
                os.fsencode(folder / typed().name if saving and path.is_dir() else path).decode(
                    errors="replace"
                ),
            )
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
