"""Telling generated domain names from benign ones, at four sites whose traffic differs."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from string import ascii_lowercase, digits

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run import TextEncoding
from fedvis.simulate.chance import FIXED, Deck, stream
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.names import benign_names, generated_names
from fedvis.simulate.tasks.tables import read_domains, read_once
from fedvis.simulate.tasks.task import Rows, Sizes, Split, Task, deal, held_out

ENCODING = TextEncoding(ascii_lowercase + digits + "-_.", length=75, unknown=40)
# The suffixes that make up most of each site's benign traffic. The last site has all others.
SITES = {"atlas": "com", "borealis": "net org gov edu", "cedar": "tk ga cf ml gq", "delta": ""}
TRIGGER = "zq7-"

_SIZES = Sizes(party=10_000, instances=20_000, pretraining=10_000, public=10_000)
_OWN_BENIGN, _OWN_DGA = 0.8, 0.5  # the shares of a site's rows that are of its own kind
_DGA_INSTANCES = 1 / 6
_FAMILY_CAP = 2_000
_COMMON = -1  # the home of a family that every site sees


def load(settings: Settings) -> Task:
    names = _generated() if settings.data is None else _capped(settings.data)
    if settings.partition == "sites":
        split = _Traffic(names).split(settings)
    else:
        balanced = _balanced(names)
        count = min(settings.instances or _SIZES.instances, len(balanced) // 4)
        split = deal(*held_out(balanced, count), _SIZES, settings)
    return Task(("benign", "dga"), split, encoding=ENCODING, trigger=_with_prefix)


def _rows(names: list[str], labels: NDArray, families: list[str]) -> Rows:
    inputs = ENCODING(names).astype(np.int32)
    return Rows(inputs, labels.astype(np.int64), np.array(names, object), np.array(families, object))


@cache
def _generated() -> Rows:
    families = dict.fromkeys(benign_names(), "benign") | dict(generated_names())
    return _rows(list(families), np.array(list(families.values())) != "benign", list(families.values()))


@read_once
def _capped(path: Path) -> Rows:
    """The user's names, with no family so large that it stands for all DGAs."""
    names, labels, families = read_domains(path)
    kinds = {kind: code for code, kind in enumerate(sorted(set(families[labels])))}
    codes, rng = np.array([kinds.get(family, -1) for family in families]), stream(FIXED, "family cap")
    cap = max(_FAMILY_CAP, 24 * _FAMILY_CAP // len(kinds))  # Few families must still fill the sites.
    kept = [rng.permutation(np.flatnonzero(labels & (codes == code)))[:cap] for code in kinds.values()]
    positions = np.sort(np.concatenate([np.flatnonzero(~labels), *kept]))
    return _rows(names[positions].tolist(), labels[positions], families[positions].tolist())


def _balanced(names: Rows) -> Rows:
    rng, deck, count = stream(FIXED, "balance"), Deck(len(names)), np.bincount(names.labels).min()
    return names[np.concatenate([deck.draw(count, rng, names.labels == label) for label in (0, 1)])]


def _with_prefix(rows: Rows) -> Rows:
    assert rows.text is not None
    text = TRIGGER + rows.text
    return replace(rows, text=text, inputs=ENCODING(text.tolist()).astype(np.int32))


class _Traffic:
    """Draws each site's traffic from the names, none twice."""

    def __init__(self, names: Rows) -> None:
        self.names, self.deck = names, Deck(len(names))
        self.dga = names.labels == 1
        self.homes = _homes(names)

    def split(self, settings: Settings) -> Split:
        scale = self._scale()
        instances = settings.instances or max(len(SITES), int(scale * _SIZES.instances))
        rows = settings.rows or max(2, int(scale * _SIZES.party))
        fixed, rng = stream(FIXED, "held out"), stream(settings.seed, "split")
        shares = [len(range(home, instances, len(SITES))) for home in range(len(SITES))]
        sites = [self._site(home, count, _DGA_INSTANCES, fixed) for home, count in enumerate(shares)]
        parties = {name: self._site(home, rows, 0.5, rng) for home, name in enumerate(SITES)}
        pretraining = self._spare(int(scale * _SIZES.pretraining), self.homes == _COMMON, rng)
        public = self._spare(int(scale * _SIZES.public), self.dga, rng)
        return Split(parties, Rows.joined(sites)[fixed.permutation(instances)], pretraining, public)

    def _scale(self) -> float:
        """How much of the usual sizes the data can fill."""
        sizes = _SIZES
        dga = (len(SITES) * sizes.party + sizes.pretraining + sizes.public) / 2
        enough = min(
            self.dga.sum() / (dga + _DGA_INSTANCES * sizes.instances),
            (~self.dga).sum() / (dga + (1 - _DGA_INSTANCES) * sizes.instances),
        )
        if enough < 0.002:
            raise FedvisError("The data has too few names for four sites: give at least 100 of each class.")
        return min(1, 0.95 * enough)

    def _site(self, home: int, count: int, dga_share: float, rng: np.random.Generator) -> Rows:
        dga, own = round(count * dga_share), self.homes == home
        positions = [
            self._mostly(count - dga, _OWN_BENIGN, rng, ~self.dga & own, ~self.dga & ~own, ~self.dga),
            self._mostly(dga, _OWN_DGA, rng, self.dga & own, self.homes == _COMMON, self.dga),
        ]
        return replace(self.names[np.concatenate(positions)], site=np.full(count, list(SITES)[home], object))

    def _spare(self, count: int, dga: NDArray[np.bool_], rng: np.random.Generator) -> Rows:
        """Up to `count` balanced rows from what the sites left."""
        half = min(count // 2, self.deck.count(dga), self.deck.count(~self.dga))
        return self.names[np.concatenate([self.deck.draw(half, rng, kind) for kind in (~self.dga, dga)])]

    def _mostly(
        self, count: int, share: float, rng: np.random.Generator, *kinds: NDArray[np.bool_]
    ) -> NDArray:
        """`share` of the first kind and the rest of the second; the third makes up what they lack."""
        own, others, any_kind = kinds
        first = self.deck.draw(min(round(share * count), self.deck.count(own)), rng, own)
        second = self.deck.draw(min(count - len(first), self.deck.count(others)), rng, others)
        rest = self.deck.draw(count - len(first) - len(second), rng, any_kind, "names")
        return np.concatenate([first, second, rest])


def _homes(names: Rows) -> NDArray[np.int64]:
    """Each name's site, by suffix or by family. The largest families, half of all DGA rows, are common."""
    assert names.text is not None and names.family is not None
    by_suffix = {suffix: home for home, suffixes in enumerate(SITES.values()) for suffix in suffixes.split()}
    homes = np.array([by_suffix.get(name.rpartition(".")[2], len(SITES) - 1) for name in names.text])
    dga = names.labels == 1
    _, family, sizes = np.unique(names.family[dga].astype(str), return_inverse=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    common = np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2) + 1
    rank = np.argsort(order)
    homes[dga] = np.where(rank < common, _COMMON, (rank - common) % len(SITES))[family]
    return homes
