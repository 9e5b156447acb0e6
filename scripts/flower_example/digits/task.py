"""The data and the model."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.datasets import load_digits

SITES = ("north", "south", "west")
Weights = dict[str, NDArray[np.float64]]
Rows = tuple[NDArray[np.float64], NDArray[np.int64]]


def evaluation_set() -> Rows:
    """Every fourth image, which no site trains on."""
    pixels, digits = load_digits(return_X_y=True)
    return pixels[::4] / 16, digits[::4]


def training_set(site: str) -> Rows:
    """Each site holds most images of its own digits and a few of the rest."""
    pixels, digits = load_digits(return_X_y=True)
    rows = np.arange(len(digits))
    owner = np.where(rows % 7 == 0, rows, digits) % len(SITES)
    mine = (rows % 4 != 0) & (owner == SITES.index(site))
    return pixels[mine] / 16, digits[mine]


def starting_weights() -> Weights:
    return {"weight": np.zeros((64, 10)), "bias": np.zeros(10)}


def predict(weights: Weights, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    return softmax(pixels @ weights["weight"] + weights["bias"], axis=1)


def train(weights: Weights, pixels: NDArray[np.float64], digits: NDArray[np.int64]) -> Weights:
    for _ in range(50):
        error = (predict(weights, pixels) - np.eye(10)[digits]) / len(digits)
        weights = {
            "weight": weights["weight"] - pixels.T @ error,
            "bias": weights["bias"] - error.sum(axis=0),
        }
    return weights
