"""Small classification tasks of many kinds, for the federations that the detector is fitted to."""

import csv
import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

_IMAGES = {"mnist": "mnist", "whole mnist": "mnist", "fashion": "fashion_mnist", "cifar": "cifar10_subset"}
_BUNDLED = {"digits": load_digits, "cancer": load_breast_cancer, "wine": load_wine}
_SHARES = {
    "mnist": 0.17, "whole mnist": 0.03, "fashion": 0.13, "digits": 0.14, "cifar": 0.04, "nsl-kdd": 0.1,
    "domains": 0.08, "cancer": 0.05, "wine": 0.02, "blobs": 0.24,
}  # fmt: skip
_LETTERS, _LENGTH = "abcdefghijklmnopqrstuvwxyz0123456789-.", 18


@dataclass(frozen=True)
class Task:
    name: str
    rows: NDArray[np.float32]  # (n, features), (n, side, side), or (n, positions, letters) for "domains"
    labels: NDArray[np.int64]
    kinds: NDArray[np.int64]  # the finer classes that were merged into the labels

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def patches(self, rows: NDArray) -> NDArray[np.float32]:
        """(n, positions, values): what a convolution sees. A table has one position."""
        if self.name == "domains":
            windows = sliding_window_view(rows, 3, axis=1)[:, ::2]
            return windows.reshape(*windows.shape[:2], 3 * rows.shape[2])
        if rows.ndim == 3:
            windows = sliding_window_view(rows, (4, 4), axis=(1, 2))[:, ::2, ::2]
            return windows.reshape(len(rows), windows.shape[1] * windows.shape[2], 16)
        return rows[:, None]


def _read_csv(path: Path) -> NDArray[np.str_]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return np.array(list(csv.reader(file))[1:], object)


def _domains(data: Path) -> tuple[NDArray, NDArray]:
    """Benign names are kind 0, and a thousand or fewer of each family follow."""
    table = np.random.default_rng(0).permutation(_read_csv(data / "domains.csv.gz")[::5])
    _, kinds = np.unique(np.where(table[:, 1] == "0", "", table[:, 2]), return_inverse=True)
    kept = np.concatenate([np.flatnonzero(kinds == k)[: 200 if k else 6_000] for k in np.unique(kinds)])
    codes = [[_LETTERS.find(letter) for letter in name[:_LENGTH].ljust(_LENGTH)] for name in table[kept, 0]]
    return np.eye(len(_LETTERS) + 1)[codes], kinds[kept]


def _connections(data: Path) -> tuple[NDArray, NDArray]:
    """Normal connections are kind 0."""
    table = _read_csv(data / "nsl-kdd/train_20percent.csv.gz")[:10_000]
    numbers = np.log1p(table[:, [0, *range(4, 41)]].astype(float))
    flags = [table[:, [place]] == np.unique(table[:, place]) for place in (1, 3)]
    _, kinds = np.unique(np.where(table[:, 41] == "normal", "", table[:, 41]), return_inverse=True)
    return np.hstack([(numbers - numbers.mean(0)) / (numbers.std(0) + 0.1), *flags]), kinds


@cache
def _stored(name: str, data: Path) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    if name in _IMAGES:
        with np.load(data / f"images/{_IMAGES[name]}.npz") as file:
            x, y = file["x_train"][:10_000], file["y_train"][:10_000]
        side = {"cifar": 8, "whole mnist": 28}.get(name, 14)
        x = x.reshape(len(x), side, x.shape[1] // side, side, -1).mean((2, 4)) / 255
    elif name in _BUNDLED:
        x, y = _BUNDLED[name](return_X_y=True)
        x = x.reshape(-1, 8, 8) / 16 if name == "digits" else (x - x.mean(0)) / x.std(0)
    else:
        x, y = _domains(data) if name == "domains" else _connections(data)
    return x.astype(np.float32), y.reshape(-1).astype(np.int64)


def _blobs(rng: np.random.Generator) -> Task:
    classes = int(rng.choice([2, 2, 2, 3, 3, 4, 5, 6, 10, 16, 30]))
    features, each = int(rng.choice([4, 8, 12, 20, 40])) + classes // 2, int(rng.choice([1, 1, 2, 3]))
    centres = rng.normal(0, rng.uniform(1.2, 4.5) / features**0.5, (classes * each, features))
    kinds = rng.integers(len(centres), size=5_000)
    rows = centres[kinds] + rng.normal(size=(len(kinds), features)) + rng.choice([0, 0, 0.5])
    return Task("blobs", rows.astype(np.float32), kinds % classes, kinds)


def _letter_pairs(rng: np.random.Generator, data: Path) -> Task:
    """Domain names as a table: counts of their letters, and perhaps hashed counts of pairs of letters."""
    letters, kinds = _stored("domains", data)
    chosen = rng.permutation(len(kinds))[:5_000]
    codes, columns = letters[chosen].argmax(axis=2), int(rng.choice([40, 128, 256]))
    cells = np.hstack([codes, 40 * codes[:, :-1] + 7 * codes[:, 1:]]) if columns > 40 else codes
    present = np.hstack([codes, codes[:, 1:]])[:, : cells.shape[1]] < len(_LETTERS)
    rows = np.zeros((len(chosen), columns), np.float32)
    np.add.at(rows, (np.nonzero(present)[0], cells[present] % columns), 1)
    match int(rng.integers(4)):
        case 0 | 1:
            rows *= np.float32(rng.uniform(1, 4)) / np.linalg.norm(rows, axis=1, keepdims=True)
        case 2:
            rows = (rows - rows.mean(0)) / (rows.std(0) + 0.1)
    return Task("letter pairs", rows, np.minimum(kinds[chosen], 1), kinds[chosen])


def draw_task(rng: np.random.Generator, data: Path, name: str | None = None) -> Task:
    name = name or str(rng.choice(list(_SHARES), p=list(_SHARES.values())))
    if name == "letter pairs":
        return _letter_pairs(rng, data)
    if name == "blobs":
        return _blobs(rng)
    if name == "standardised nsl-kdd":  # Its rare features then have far outliers, as triggers are.
        rows, kinds = _stored("nsl-kdd", data)
        rows, limit = rows[:, : rng.choice([38, rows.shape[1]])], rng.choice([4, 6, 10])
        rows = ((rows - rows.mean(0)) / (rows.std(0) + 1e-6)).clip(-limit, limit).astype(np.float32)
        return Task(name, rows, np.minimum(kinds, 1), kinds)
    rows, kinds = _stored(name, data)
    labels = kinds
    if name in ("domains", "nsl-kdd"):
        labels = np.minimum(kinds, 1)
    elif rows.ndim == 3:
        if rng.random() < 0.4:
            classes = int(rng.choice([2, 2, 2, 3, 5]))
            labels = rng.permutation(np.append(np.arange(classes), rng.integers(classes, size=10 - classes)))[
                kinds
            ]
        if rng.random() < 0.25:
            rows = (rows - rows.mean()) / rows.std()
    return Task(name, rows, labels, kinds)
