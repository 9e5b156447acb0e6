"""The toolkit's fonts and colours, made from a `Theme`."""

import dearpygui.dearpygui as dpg

from fedvis.charts import lettering
from fedvis.charts.canvas import NORMAL
from fedvis.charts.colours import Theme, faded
from fedvis.charts.scene import Colour

CONTROL_HEIGHT = 24
_CLEAR = (0, 0, 0, 0)


class Look:
    """Layout is in units; `scale` turns them into pixels."""

    def __init__(self, scale: float) -> None:
        self.scale = scale
        with dpg.font_registry():
            size = round(NORMAL * lettering.LINE * scale)
            self.regular, self.bold = (
                dpg.add_font(str(lettering.font_file(bold)), size) for bold in (False, True)
            )
        dpg.bind_font(self.regular)
        self.textures = dpg.add_texture_registry()
        # Each style keeps its identity and is filled again when the theme changes.
        self.base, self.card, self.lit, self.quiet, self.veil, self.dialog = (
            dpg.add_theme() for _ in range(6)
        )
        dpg.bind_theme(self.base)

    def px(self, *units: float) -> list[int]:
        return [round(unit * self.scale) for unit in units]

    def wear(self, theme: Theme) -> None:
        self.theme = theme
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
            faded(theme.accent, 0.55): "SliderGrab",
            theme.accent: "SliderGrabActive CheckMark",
            _CLEAR: "ChildBg ScrollbarBg NavHighlight BorderShadow",
        }
        sizes = {
            "WindowPadding": (0, 5),
            "FramePadding": (8, 5),
            "ItemSpacing": (6, 6),
            "FrameRounding": (5,),
        }
        sizes |= {"GrabRounding": (4,), "PopupRounding": (6,), "ChildRounding": (8,), "ScrollbarSize": (8,)}
        sizes |= {"WindowBorderSize": (0,), "GrabMinSize": (10,)}
        self._fill(self.base, colours, sizes)
        self._fill(self.card, {theme.card: "ChildBg"}, {})
        self._fill(self.veil, {(0, 0, 0, 150): "WindowBg"}, {})
        self._fill(self.lit, {hover: "Button"}, {})
        self._fill(self.quiet, {_CLEAR: "Button", theme.muted: "Text"}, {})
        self._fill(
            self.dialog,
            {theme.card: "ChildBg"},
            {"WindowPadding": (14, 12), "WindowRounding": (8,)},
        )

    def _fill(self, style: int, colours: dict[Colour, str], sizes: dict[str, tuple[int, ...]]) -> None:
        dpg.delete_item(style, children_only=True)
        with dpg.theme_component(dpg.mvAll, parent=style):
            for colour, names in colours.items():
                for name in names.split():
                    dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), colour)
            for name, size in sizes.items():
                dpg.add_theme_style(getattr(dpg, f"mvStyleVar_{name}"), *self.px(*size))
        with dpg.theme_component(dpg.mvButton, enabled_state=False, parent=style):
            dpg.add_theme_color(dpg.mvThemeCol_Text, faded(self.theme.muted, 0.5))
            for name in ("Button", "ButtonHovered", "ButtonActive"):
                dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), faded(self.theme.raised, 0.5))


def label(text: str) -> str:
    """Users' text, safe for a widget: the toolkit cuts a label at "##" and crashes on a lone surrogate."""
    return lettering.showable(text).replace("#", "#\u200b")
