"""The toolkit's fonts and colours, made from a `Theme`."""

from pathlib import Path

import dearpygui.dearpygui as dpg

from fedvis.plot.canvas import NORMAL
from fedvis.plot.colours import Theme, faded
from fedvis.plot.scene import Colour
from fedvis.plot.text_metrics import LINE, font_file, showable, system_font

_CLEAR = (0, 0, 0, 0)
_TALL_LINE = 1.33  # the line height of an East Asian font, in sizes
_SIZES: dict[str, tuple[int, ...]] = {
    "WindowPadding": (0, 5),
    "FramePadding": (8, 5),
    "ItemSpacing": (6, 6),
    "FrameRounding": (5,),
    "GrabRounding": (4,),
    "PopupRounding": (6,),
    "ChildRounding": (8,),
    "ScrollbarSize": (8,),
    "WindowBorderSize": (0,),
    "GrabMinSize": (10,),
}


class Stylesheet:
    """Layout is in units, and `scale` turns them into pixels."""

    def __init__(self, scale: float) -> None:
        self.textures = dpg.add_texture_registry()
        self._fonts = dpg.add_font_registry()
        self._loaded: dict[tuple[Path, int], int] = {}  # fonts, by file and pixels
        self._styles: dict[str, int] = {}  # Each keeps its identity, and is filled again for a new theme.
        self.rescale(scale)

    def rescale(self, scale: float) -> None:
        """Change the scale. Whatever is on screen must then be made again."""
        self.scale = scale
        self._theme: Theme | None = None  # Its sizes are in pixels.
        dpg.bind_font(self._font(font_file()))
        self.bold = self._font(font_file(bold=True))

    def _font(self, file: Path, line: float = LINE) -> int:
        """The toolkit sizes a font by the height of its line."""
        pixels = round(NORMAL * line * self.scale)
        if (file, pixels) not in self._loaded:
            self._loaded[file, pixels] = dpg.add_font(str(file), pixels, parent=self._fonts)
        return self._loaded[file, pixels]

    def bind(self, item: int, style: str = "plain", text: str = "") -> None:
        """Give a widget the colours of a style, and a font that has the characters of its text."""
        file = system_font(text)
        dpg.bind_item_font(
            item, self._font(file, _TALL_LINE) if file else self.bold if style == "bold" else 0
        )
        dpg.bind_item_theme(item, self._styles.get(style, self._styles["plain"]))

    def px(self, *units: float) -> list[int]:
        return [round(unit * self.scale) for unit in units]

    def set_theme(self, theme: Theme) -> None:
        if theme is self._theme:
            return
        self._theme = theme
        hover, pressed = faded(theme.accent, 0.25), faded(theme.accent, 0.4)
        colours = {
            theme.background: "WindowBg",
            theme.text: "Text InputTextCursor",
            theme.muted: "TextDisabled ScrollbarGrabHovered ScrollbarGrabActive",
            theme.card: "PopupBg TitleBg TitleBgActive",
            theme.border: "Border Separator ScrollbarGrab",
            theme.raised: "FrameBg Button",
            hover: "FrameBgHovered ButtonHovered Header HeaderHovered",
            pressed: "FrameBgActive ButtonActive HeaderActive TextSelectedBg",
            faded(theme.accent, 0.8): "SliderGrab",
            theme.accent: "SliderGrabActive CheckMark",
            _CLEAR: "ChildBg ScrollbarBg NavHighlight BorderShadow",
        }
        self._fill("base", theme, colours, _SIZES)
        self._fill("card", theme, {theme.card: "ChildBg"}, {})
        self._fill("dialog", theme, {theme.card: "ChildBg"}, {"ChildRounding": (8,)})
        self._fill("plain", theme, {_CLEAR: "ChildBg"}, {})
        self._fill("backdrop", theme, {(0, 0, 0, 150): "ChildBg"}, {"ChildRounding": (0,)})
        self._fill("lit", theme, {hover: "Button"}, {})
        self._fill("flat", theme, {_CLEAR: "Button", theme.muted: "Text"}, {})
        self._fill("muted", theme, {theme.muted: "Text"}, {})
        self._fill("warning", theme, {theme.warning: "Text"}, {})
        dpg.bind_theme(self._styles["base"])

    def _fill(self, name: str, theme: Theme, colours: dict[Colour, str], sizes: dict[str, tuple]) -> None:
        style = self._styles[name] = self._styles.get(name) or dpg.add_theme()
        dpg.delete_item(style, children_only=True)
        with dpg.theme_component(dpg.mvAll, parent=style):
            for colour, parts in colours.items():
                for part in parts.split():
                    dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{part}"), colour)
            for part, size in sizes.items():
                dpg.add_theme_style(getattr(dpg, f"mvStyleVar_{part}"), *self.px(*size))
        with dpg.theme_component(dpg.mvButton, enabled_state=False, parent=style):
            dpg.add_theme_color(dpg.mvThemeCol_Text, faded(theme.muted, 0.5))
            for part in ("Button", "ButtonHovered", "ButtonActive"):
                dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{part}"), faded(theme.raised, 0.5))


def escaped(text: str) -> str:
    """Make users' text safe: the toolkit cuts a label at "##", and crashes on a lone surrogate."""
    return showable(text).replace("#", "#\u200b")
