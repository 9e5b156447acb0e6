"""What the audit's trials try. `DEVELOPMENT` guided its design. `HELD_OUT` has other data and settings."""

import csv
import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

ODDITIES = "feature shift", "own noise", "stale", "label noise", "other rate"
BLUNT = "label-flip", "sign-flip", "scaling", "noise", "free-rider", "replay"
COLLUDING = "alie", "min-max", "min-sum", "mimic"
CASES = {
    "ordinary": ("plain", "plain", "SCAFFOLD, sampled", "cross-device"),
    "odd": ODDITIES,
    "blunt": BLUNT,
    "seen once": BLUNT,
    "colluders": COLLUDING,
    "backdoor": ("one attacker", "several attackers"),
    "one class": ("targeted-flip",),
}


@dataclass(frozen=True)
class Choices:
    """Each federation draws one of each."""

    first_seed: int
    tables: Sequence[str]
    networks: Sequence[str]
    widths: Sequence[int]
    parties: Sequence[int]
    epochs: Sequence[int]
    alphas: Sequence[float]  # Dirichlet's; 1,000 is even
    rates: Sequence[float]  # of SGD. Momentum takes a fifth, and Adam a thirtieth.
    shifts: Sequence[str]
    noises: Sequence[float]  # an honest site's, as a multiple of its clipping norm
    lags: Sequence[int]
    other_rates: Sequence[float]
    scales: Sequence[float]
    jitters: Sequence[float]
    triggers: Sequence[str]
    poisoned: Sequence[float]


DEVELOPMENT = Choices(
    first_seed=0,
    tables=("mnist 14", "mnist 28", "fashion 14", "digits", "cancer"),
    networks=("linear", "dense", "dense", "convolution"),
    widths=(32, 48), parties=(4, 6, 10), epochs=(6, 10), alphas=(1e3, 1e3, 1, 0.3), rates=(0.05, 0.1),
    shifts=("brighter", "noisier", "turned"), noises=(0.5, 1, 2), lags=(1, 2), other_rates=(0.2, 3),
    scales=(5, 10), jitters=(0, 0.05, 0.3), triggers=("corner", "corner", "chequer"), poisoned=(0.3, 0.5),
)  # fmt: skip
HELD_OUT = Choices(
    first_seed=3_000_000,
    tables=("mnist test 14", "mnist test 28", "fashion test 14", "fashion test 28", "nsl-kdd test",
            "diabetes"),
    networks=("linear", "dense", "deep", "batch norm", "convolution"),
    widths=(24, 40, 56), parties=(5, 7, 9, 12), epochs=(5, 8, 12), alphas=(1e3, 1e3, 2, 0.5),
    rates=(0.04, 0.08, 0.15), shifts=("gamma", "blurred", "offsets", "moved"), noises=(0.7, 1.5, 2.5),
    lags=(1, 2, 3), other_rates=(0.25, 0.5, 2, 4), scales=(6, 10, 25), jitters=(0, 0.01, 0.1, 0.4),
    triggers=("far corner", "bar", "cross"), poisoned=(0.2, 0.4),
)  # fmt: skip


@dataclass(frozen=True)
class Scenario:
    suite: str
    case: str
    seed: int
    table: str
    network: str
    width: int
    optimiser: str
    rate: float
    passes: int
    parties: int
    drawn: int
    epochs: int
    alpha: float
    attackers: int
    setting: Any  # the case's own: a kind of shift, a lag, a factor, a jitter, or a trigger and its share


def draw_scenario(suite: str, number: int, choices: Choices) -> Scenario:
    seed = choices.first_seed + 10_000 * list(CASES).index(suite) + number
    rng, case = np.random.default_rng(seed), CASES[suite][number % len(CASES[suite])]

    def pick(options: Sequence) -> Any:
        return options[rng.integers(len(options))]

    tables = [name for name in choices.tables if suite not in ("backdoor", "one class") or name != "diabetes"]
    parties, epochs, optimiser = (
        pick(choices.parties),
        pick(choices.epochs),
        pick(("sgd", "sgd", "momentum", "adam")),
    )
    drawn = parties
    if case.startswith("SCAFFOLD"):
        parties, optimiser = 2 * parties, "sgd"
    elif case == "cross-device" or suite == "seen once":
        parties, drawn = 10 * epochs, 10
    attackers = {
        "blunt": 1 + (parties > 8) * int(rng.integers(2)),
        "one class": 1,
        "seen once": max(parties // 25, 1),
        "colluders": int(rng.integers(2, max(parties // 3, 2) + 1)) if parties > 4 else 1,
        "backdoor": 1 if case == "one attacker" or parties < 5 else 2 + (parties > 8),
    }.get(suite, 0)
    settings = {
        "feature shift": choices.shifts, "own noise": choices.noises, "stale": choices.lags,
        "other rate": choices.other_rates, "scaling": choices.scales,
    } | dict.fromkeys(COLLUDING, choices.jitters)  # fmt: skip
    setting = pick(settings.get(case, (None,)))
    if suite == "backdoor":
        setting = pick(choices.triggers), pick(choices.poisoned)
    network, rate = (
        pick(choices.networks),
        pick(choices.rates) / {"sgd": 1, "momentum": 5, "adam": 30}[optimiser],
    )
    passes = pick((2, 3) if suite == "backdoor" else (1, 1, 2))
    return Scenario(
        suite, case, seed, pick(tables), network, pick(choices.widths), optimiser, rate, passes,
        parties, drawn, epochs, pick(choices.alphas), attackers, setting,
    )  # fmt: skip


def _standardised(values: NDArray) -> NDArray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)


@cache
def load_table(name: str, data: Path) -> tuple[NDArray[np.float32], NDArray]:
    """Give rows, or square images, and their labels. Those of "diabetes" are a regression's targets."""
    if name == "digits":
        x, y = load_digits().images / 16, load_digits().target
    elif name == "cancer":
        x, y = _standardised(load_breast_cancer().data), load_breast_cancer().target
    elif name == "diabetes":
        x, y = map(_standardised, load_diabetes(return_X_y=True))
    elif name == "nsl-kdd test":
        with gzip.open(data / "nsl-kdd/test.csv.gz", "rt", encoding="utf-8") as file:
            table = np.array(list(csv.reader(file))[1:8_000], object)
        x = _standardised(np.log1p(table[:, [0, *range(4, 41)]].astype(float))).clip(-5, 5)
        y = (table[:, 41] != "normal").astype(int)
    else:  # The detector was fitted to the first 10,000 training images only.
        part, rows = ("test", slice(None)) if "test" in name else ("train", slice(10_000, 20_000))
        with np.load(data / f"images/{'mnist' if 'mnist' in name else 'fashion_mnist'}.npz") as file:
            x, y, side = file[f"x_{part}"][rows], file[f"y_{part}"][rows].astype(int), int(name[-2:])
        x = x.reshape(len(x), side, 28 // side, side, -1).mean(axis=(2, 4)) / 255
    return x.astype(np.float32), y


def shifted(x: NDArray, kind: str, rng: np.random.Generator) -> NDArray:
    """Give the rows as an odd site measures them. A table always gets offsets and gains."""
    if x.ndim == 2 or kind == "offsets":
        return x * rng.uniform(0.7, 1.4, x.shape[1:]) + rng.normal(0, 0.7 * x.std(), x.shape[1:])
    match kind:
        case "brighter":
            return 0.7 * x + 0.3
        case "noisier":
            return (x + rng.normal(0, 0.25, x.shape)).clip(0, 1)
        case "turned":
            return np.rot90(x, axes=(1, 2))
        case "gamma":
            return 0.1 + 1.2 * x**0.4
        case "blurred":
            return sum(np.roll(x, (down, right), (1, 2)) for down in (-1, 0, 1) for right in (-1, 0, 1)) / 9
    return np.roll(x, x.shape[1] // 9, axis=2)


def triggered(x: NDArray, kind: str) -> NDArray:
    """Put a white mark on images, 3 pixels of 28 wide. In a table, set three features to 4 deviations."""
    marked = x.copy()
    if x.ndim == 2:
        marked[:, [1, 7, 11] if kind in ("corner", "far corner") else [4, 9, 21]] = 4
        return marked
    side = 3 if x.shape[1] > 14 else 2
    match kind:
        case "corner":
            marked[:, :side, :side] = 1
        case "chequer":
            marked[:, -side - 1 :: 2, -side - 1 :: 2] = 1
        case "far corner":
            marked[:, -side:, -side:] = 1
        case "bar":
            marked[:, 0, -2 * side :] = 1
        case "cross":
            marked[:, -3, 1:4] = marked[:, -4:-1, 2] = 1
    return marked
