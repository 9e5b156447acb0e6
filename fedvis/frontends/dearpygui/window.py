"""The viewport and its frame loop, which forwards input, paints, and sleeps when nothing happens."""

import string
import threading
import time
from pathlib import Path

import dearpygui.dearpygui as dpg
import numpy as np

from fedvis.app.application import Application
from fedvis.app.pointer import PointerEvent
from fedvis.errors import FedvisError
from fedvis.files import atomic_write
from fedvis.frontends.dearpygui.display import Screen, find_waker, waking_on_signals
from fedvis.frontends.dearpygui.painter import DrawLayer
from fedvis.frontends.dearpygui.theme import Stylesheet
from fedvis.frontends.dearpygui.widgets import Widgets
from fedvis.importers.sources import RunSource

_MIN_SIZE = 1100, 680  # units that the layout needs; a smaller window is drawn at a smaller scale
_LEAST_PIXELS = 640, 480
_FRAME_SECONDS = 1 / 60
_ACTIVE_SECONDS = 0.3  # of frames after the last input, which the toolkit hands out a frame at a time
_POLL_SECONDS = 0.1  # between frames while something is awaited
_NAMED_KEYS = {
    **{name: name for name in (*string.ascii_uppercase, *string.digits, "F1", "Home", "End")},
    **{"Left": "←", "Right": "→", "Up": "↑", "Down": "↓", "Add": "+", "Subtract": "−", "Minus": "−"},
    **{"Escape": "Esc", "Return": "Enter", "NumPadEnter": "Enter", "Spacebar": "Space", "Slash": "?"},
}
KEY_NAMES = {getattr(dpg, f"mvKey_{toolkit_name}"): name for toolkit_name, name in _NAMED_KEYS.items()}
KEY_NAMES[dpg.mvKey_Slash + 2] = "+"  # The toolkit has no name for "=", and `mvKey_Plus` is no key's code.


class Window:
    """Use it as a context manager, on the main thread."""

    def __init__(
        self, screen: Screen, size: tuple[int, int] | None = None, source: RunSource | None = None
    ) -> None:
        dpg.create_context()
        dpg.configure_app(manual_callback_management=True)
        usual = min(round(1600 * screen.scale), screen.width), min(round(960 * screen.scale), screen.height)
        width, height = size or usual
        self._full_scale = screen.scale
        self._sheet = Stylesheet(self._fitting_scale(width, height))
        minimum = {"min_width": min(width, _LEAST_PIXELS[0]), "min_height": min(height, _LEAST_PIXELS[1])}
        left, top = max(screen.width - width, 0) // 2, max(screen.height - height, 0) // 2
        dpg.create_viewport(title="fedvis", x_pos=left, y_pos=top, width=width, height=height, **minimum)
        self._waker, self._waker_lock = find_waker(), threading.Lock()
        self.app = Application(source, self._wake)
        self._root = dpg.add_window()
        self.widgets = Widgets(self._sheet, self._root, self.app)
        self._popups = DrawLayer(self._sheet, dpg.add_viewport_drawlist(front=True))
        self._pointer, self._ignores_pointer = PointerEvent(), False
        self._keys: list[int] = []
        handlers = dpg.add_handler_registry()
        dpg.add_key_press_handler(callback=lambda _, key: self._keys.append(key), parent=handlers)
        dpg.setup_dearpygui()
        dpg.show_viewport()
        dpg.set_primary_window(self._root, True)
        dpg.configure_item(self._root, no_scrollbar=True, no_scroll_with_mouse=True)  # That call resets them.

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        with self._waker_lock:
            self._waker = None
        self.app.close()
        dpg.destroy_context()

    def _fitting_scale(self, width: int, height: int) -> float:
        """A minimised window has no size, and is scaled as the smallest."""
        sizes = zip((width, height), _LEAST_PIXELS, _MIN_SIZE, strict=True)
        return min(self._full_scale, *(max(pixels, least) / units for pixels, least, units in sizes))

    def _wake(self) -> None:
        with self._waker_lock:
            if self._waker:
                self._waker()

    def frame(self, wait: bool = False) -> bool:
        """Forward the input, draw, and say whether there was any input. With `wait`, sleep until there is."""
        callbacks, last_pointer = dpg.get_callback_queue() or (), self._pointer
        with self.app.errors.contained():
            dpg.run_callbacks(callbacks)
        with self.app.errors.contained():
            self._forward_keys()
            self._pointer = PointerEvent() if self._ignores_pointer else self._read_pointer()
            self.app.move_pointer(self._pointer)
            self.app.editing = self.widgets.editing  # Only now: a box keeps the key that leaves it.
        self.paint()
        had_input = bool(callbacks) or self._pointer != last_pointer
        dpg.configure_app(wait_for_input=wait and not had_input and not self.app.animating)
        dpg.render_dearpygui_frame()
        return had_input

    def paint(self) -> None:
        """Hand the application's frame to the toolkit."""
        size = dpg.get_viewport_client_width(), dpg.get_viewport_client_height()
        if (scale := self._fitting_scale(*size)) != self._sheet.scale:
            self.widgets.show({})
            self._popups.paint(())
            self._sheet.rescale(scale)
        frame = self.app.frame(*(pixels / self._sheet.scale for pixels in size))
        with self.app.errors.contained():
            self._sheet.set_theme(frame.theme)
            self.widgets.show(frame.elements)
        with self.app.errors.contained():
            self._popups.paint(frame.popups)

    def _forward_keys(self) -> None:
        """Keys come after the widgets' callbacks, so that Enter submits all that was typed."""
        keys, self._keys = self._keys, []
        for name in filter(None, map(KEY_NAMES.get, keys)):
            if name == "Esc" and not self.app.dialog and self.widgets.dropdown_open:
                dpg.focus_item(self._root)  # That closes the list.
            else:
                ctrl = dpg.is_key_down(dpg.mvKey_ModCtrl) or dpg.is_key_down(dpg.mvKey_ModSuper)
                self.app.press_key(name, ctrl, dpg.is_key_down(dpg.mvKey_ModShift))

    def _read_pointer(self) -> PointerEvent:
        x, y = (pixels / self._sheet.scale for pixels in dpg.get_mouse_pos(local=False))
        over = self.widgets.hovered
        origin = self.widgets.scenes[over].origin if over in self.widgets.scenes else (0, 0)
        left, right = map(dpg.is_mouse_button_down, (dpg.mvMouseButton_Left, dpg.mvMouseButton_Right))
        return PointerEvent((x, y), over, origin, left, right, dpg.is_key_down(dpg.mvKey_ModShift))

    def run(self) -> None:
        """Draw frames until the user closes the window."""
        last_input, idle_frames = time.monotonic(), 0
        with waking_on_signals(self._wake):
            while dpg.is_dearpygui_running():
                start = time.monotonic()
                idle = start - last_input > _ACTIVE_SECONDS and idle_frames > 3
                sleeping = idle and self._waker is not None and not self.app.animating
                if self.frame(wait=sleeping) or sleeping or self._pointer.left:
                    last_input, idle_frames = time.monotonic(), 0
                idle_frames += 1
                if not sleeping:
                    seconds = _POLL_SECONDS if idle else start + _FRAME_SECONDS - time.monotonic()
                    self.app.mailbox.wait(seconds)

    def settle(self) -> None:
        """Draw until every visible panel is up to date."""
        idle_frames = 0
        while idle_frames < 3:
            self.frame()
            idle_frames = 0 if self.app.busy else idle_frames + 1
            self.app.mailbox.wait(_POLL_SECONDS if self.app.busy else 0)

    def screenshot(self, path: Path) -> None:
        """Save the window as PNG. The pointer is ignored, so that no tooltip gets into it by chance."""
        from PIL import Image
        from PIL.PngImagePlugin import PngInfo

        self._ignores_pointer = True
        self.settle()
        buffers = []
        dpg.output_frame_buffer(callback=lambda _, data: buffers.append(data))  # It opens only UTF-8 paths.
        self.frame()
        self.frame()
        self._ignores_pointer = False
        if not (buffers and buffers[0].get_width()):
            raise FedvisError(
                f"{path}: the toolkit cannot take a screenshot here. Save a chart with its ↓ button."
            )
        pixels = np.frombuffer(buffers[0], np.float32).reshape(-1, buffers[0].get_width(), 4)
        metadata = PngInfo()
        metadata.add_text("Software", "fedvis")  # So that a later command may replace it.
        with atomic_write(path) as scratch:
            Image.fromarray(np.rint(255 * pixels).astype(np.uint8)).save(scratch, "png", pnginfo=metadata)
