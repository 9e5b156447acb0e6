"""Themes and ramps. Parties, clusters and classes each have a family of colours, and share none."""

import colorsys
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.plot.scene import Colour
from fedvis.run import Role, Run


def _from_hex(codes: str) -> Any:
    return tuple((*bytes.fromhex(code), 255) for code in codes.split())


def faded(colour: Colour, opacity: float) -> Colour:
    return colour[0], colour[1], colour[2], int(colour[3] * opacity)


@lru_cache(1 << 10)
def ink_on(colour: Colour) -> Colour:
    """Choose black or white text, whichever reads better."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in colour[:3])
    light = 0.21 * red + 0.72 * green + 0.07 * blue > 0.19
    return (12, 14, 20, 255) if light else (245, 247, 250, 255)


@dataclass(frozen=True)
class Theme:
    name: str
    background: Colour
    card: Colour
    raised: Colour  # controls, and the empty cells of a chart
    border: Colour
    text: Colour
    muted: Colour
    accent: Colour
    warning: Colour
    _: KW_ONLY
    parties: tuple[Colour, ...]  # after the first eight, each is the furthest from all before it
    clusters: tuple[Colour, ...]  # Okabe and Ito's, then Paul Tol's: both hold up under colour blindness
    classes: tuple[Colour, ...]  # pale and deep in turn, so that a pie's slices stand apart
    others: tuple[Colour, ...]  # for what only one chart tells apart, such as inputs or methods

    @property
    def cursor(self) -> Colour:
        """The band on the chosen epoch, which a figure leaves out."""
        return faded(self.text, 0.09)

    def cluster(self, number: int) -> Colour:
        return self.muted if number < 0 else self.clusters[number % len(self.clusters)]

    def party(self, index: int) -> Colour:
        return _palette_colour(self.parties, index, 0.68 if self.name == "dark" else 0.45)

    def class_(self, index: int) -> Colour:
        return self.muted if index < 0 else _palette_colour(self.classes, index, 0.32 if index % 2 else 0.8)


def _palette_colour(family: tuple[Colour, ...], index: int, lightness: float) -> Colour:
    """Past the chosen colours, hues step by the golden angle."""
    if index < len(family):
        return family[index]
    red, green, blue = colorsys.hls_to_rgb(index * 0.381966 % 1, lightness, 0.5)
    return int(255 * red), int(255 * green), int(255 * blue), 255


DARK = Theme(
    "dark",
    *_from_hex("0e1117 171b24 232936 2b313f e6e9ef 939cb0 7aa2ff ffb454"),
    parties=_from_hex(
        "b69cff ff8c9c a8d95f 4fd6c8 d9b88f 7f9cf5 f29bef 9fb8a8 089848 d06820 0890b0 "
        "a09008 90d0f8 a08078 e840a0 08f898 f8d040 f84050 389888 d0b0c0 809060 a870b0 "
        "f8a038 b8e8c0 68a808 70c080 8870f8 e09070 c07088 d0c8f8 c0b858 a88858"
    ),
    clusters=_from_hex("56b4e9 e69f00 1fbf8f dd84b6 f0e442 ee6a1f 5b7bff 99ddcc bbcc33 ffaabb b05bc4 eedd88"),
    classes=_from_hex("f3e9b0 c2385a bfeaf5 35894a f7d3dc 7a45c8 b4f2b4 93663f 1f7f8c c435b8"),
    others=_from_hex("cfb300 e0483c 19c3dc 96749e 52d452 8f8f2a"),
)
LIGHT = Theme(
    "light",
    *_from_hex("f0f2f6 ffffff e0e4ec d0d5df 1a1f2b 5d667a 2f62e0 b45309"),
    parties=_from_hex(
        "7c4dde dc3f5e 5c9410 0a8c96 a0713a 3f5bd0 bf3fbb 56766a b098b0 684858 08a8f8 "
        "085880 305810 982808 60b088 a890f8 f86830 a00860 f870b8 a8a080 d08880 585038 "
        "c09808 a86080 7080b0 784088 886860 70a8c0 707848 704808 288050 e01888"
    ),
    clusters=_from_hex("0072b2 e69f00 009e73 cc79a7 9a9100 d55e00 332288 56b4e9 117733 882255 aa4499 44aa99"),
    classes=_from_hex("e3c85a 8a1c28 93d5e0 1f4d2e f5b5c8 5e1f70 a5dc9a 5c3d22 12505c c9b6f2"),
    others=_from_hex("c4b400 e02a1e 12b5d0 8a6f9e 2fc24a 6b6b1e"),
)
THEMES = {theme.name: theme for theme in (DARK, LIGHT)}


@dataclass(frozen=True)
class PartyStyle:
    colour: Colour
    role: Role


@cached
def party_styles(run: Run, theme: Theme) -> dict[str, PartyStyle]:
    """A site's models share a hue, and the main global model has the colour of text."""
    parties = [run.party(name) for name in run.parties]
    globals_ = [party.name for party in parties if party.role is Role.GLOBAL]
    main = run.main_global(run.epochs[-1]) if run.epochs and len(globals_) < len(parties) else None
    sites = {p.site: p.name for role in (Role.PERSONAL, Role.LOCAL) for p in parties if p.role is role}
    hues: dict[str, int] = {}
    styles = {}
    for party in parties:
        owner = party.name if party.role.is_federated else sites.get(party.site, party.name)
        stands_out = party.name == main or globals_ == [party.name]
        colour = theme.text if stands_out else theme.party(hues.setdefault(owner, len(hues)))
        styles[party.name] = PartyStyle(colour, party.role)
    return styles


def _ramp(codes: str) -> NDArray[np.float32]:
    stops = np.array(_from_hex(codes)) / 255
    places, steps = np.linspace(0, 1, len(stops)), np.linspace(0, 1, 256)
    return np.column_stack([np.interp(steps, places, channel) for channel in stops.T]).astype(np.float32)


# (256, 4) ramps. Viridis is by Nathaniel Smith, Stéfan van der Walt and Eric Firing (CC0).
VIRIDIS = _ramp(
    "440154 48186a 472d7b 424086 3b528b 33638d 2c728e 26828e 21918c 1fa088 28ae80 3fbc73 5ec962 84d44b "
    "addc30 d8e219 fde725"
)
_DIVERGING = {
    "dark": _ramp("ff8c2e a84c26 262b36 2f6fb5 7cc4ff"),
    "light": _ramp("b8500a f2b27e f3f3f3 86b4de 1c5aa6"),
}


def diverging(theme: Theme) -> NDArray[np.float32]:
    """Give the ramp that is orange below zero, blue above, and near the card's colour in the middle."""
    return _DIVERGING[theme.name]


def shaded(shares: NDArray, ramp: NDArray[np.float32] = VIRIDIS) -> NDArray[np.float32]:
    """Map values from 0 to 1 to RGBA. NaN is transparent."""
    pixels = ramp[(np.clip(np.nan_to_num(shares), 0, 1) * 255).round().astype(np.uint8)]
    pixels[np.isnan(shares), 3] = 0
    return pixels


def shade(share: float, ramp: NDArray[np.float32] = VIRIDIS) -> Colour:
    red, green, blue, _ = (ramp[round(min(max(share, 0), 1) * 255)] * 255).tolist()
    return round(red), round(green), round(blue), 255
